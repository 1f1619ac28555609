//! The store's encryption.
//!
//! Each stream, consumer and block has a random key, which a `.key` file holds as nonce, ciphertext and tag.
//! That is encrypted with the HMAC-SHA256 of its account and its own name, under the configured key. No file
//! says which cipher it has.

use aes::Aes256;
use aes::cipher::consts::U16;
use aes::cipher::{KeyIvInit, StreamCipher};
use aes_gcm::AesGcm;
use aes_gcm::aead::{Aead, KeyInit};
use chacha20::XChaCha20;
use chacha20poly1305::XChaCha20Poly1305;
use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::Fault;

type Secret = [u8; 32];

/// The configured keys that a file may be under.
#[derive(Clone, Default)]
pub struct Keys(Vec<Vec<u8>>);

impl Keys {
    /// From `key` and `prev_key`. None at all read a store that is not encrypted.
    pub fn new(keys: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self(keys.into_iter().map(Into::into).collect())
    }

    /// Whether no key is configured.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads a `.key` file. Its `owner` is `STREAM`, `STREAM.CONSUMER` or `STREAM:BLOCK`.
    pub fn unwrap(&self, account: &str, owner: &str, file: &[u8]) -> Result<FileKey, Fault> {
        let unwrap = |key: &[u8], cipher: Cipher| {
            let hmac = <Hmac<Sha256> as Mac>::new_from_slice(key).ok()?;
            let wrapping = hmac.chain_update(account).chain_update(owner).finalize().into_bytes().into();
            let (nonce, sealed) = file.split_at_checked(cipher.nonce_size())?;
            let secret = cipher.open(&wrapping, nonce, sealed)?.try_into().ok()?;
            Some(FileKey { cipher, secret, nonce: nonce.to_vec() })
        };
        if file.len() < Cipher::Aes.nonce_size() + size_of::<Secret>() + TAG_SIZE {
            return Err(Fault::Truncated);
        }
        let mut choices = self.0.iter().flat_map(|key| [(key, Cipher::ChaCha), (key, Cipher::Aes)]);
        choices.find_map(|(key, cipher)| unwrap(key, cipher)).ok_or(Fault::Key)
    }
}

const TAG_SIZE: usize = 16;

#[derive(Clone, Copy)]
enum Cipher {
    ChaCha,
    Aes,
}

impl Cipher {
    fn nonce_size(self) -> usize {
        match self {
            Self::ChaCha => 24,
            Self::Aes => 16,
        }
    }

    /// `nonce` has the cipher's size.
    fn open(self, secret: &Secret, nonce: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::ChaCha => XChaCha20Poly1305::new(secret.into()).decrypt(nonce.into(), sealed).ok(),
            Self::Aes => AesGcm::<Aes256, U16>::new(secret.into()).decrypt(nonce.into(), sealed).ok(),
        }
    }
}

/// The key of one stream, consumer or block.
pub struct FileKey {
    cipher: Cipher,
    secret: Secret,
    /// That of the `.key` file, which a block and its `.idx` use again.
    nonce: Vec<u8>,
}

impl FileKey {
    /// Decrypts a file that begins with its own nonce: `meta.inf`, `o.dat` or `index.db`.
    pub fn decrypt(&self, file: &[u8]) -> Result<Vec<u8>, Fault> {
        let (nonce, sealed) = file.split_at_checked(self.cipher.nonce_size()).ok_or(Fault::Truncated)?;
        self.cipher.open(&self.secret, nonce, sealed).ok_or(Fault::Checksum)
    }

    /// Decrypts an `.idx`.
    pub fn decrypt_block_index(&self, file: &[u8]) -> Result<Vec<u8>, Fault> {
        self.cipher.open(&self.secret, &self.nonce, file).ok_or(Fault::Checksum)
    }

    /// A block has no tag: only its records' checksums tell whether this gave the right bytes.
    pub(super) fn decrypt_block(&self, bytes: &mut [u8]) {
        let (secret, nonce) = (&self.secret.into(), &self.nonce[..]);
        match self.cipher {
            Cipher::ChaCha => XChaCha20::new(secret, nonce.into()).apply_keystream(bytes),
            Cipher::Aes => ctr::Ctr128BE::<Aes256>::new(secret, nonce.into()).apply_keystream(bytes),
        }
    }
}
