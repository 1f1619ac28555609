//! Encryption at rest: each file has its own key, derived from the configured one with HKDF-SHA256.
//!
//! What is encrypted is stored as `nonce, ciphertext, tag`. Nonces count up from 96 random bits that are
//! drawn whenever a writer begins. They never depend on an offset or a sequence, which come again when
//! a file is cut back or a write is retried.

use std::io;

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf;
use serde::{Deserialize, Serialize};

use crate::name::Name;
use crate::{Disk, OpenError};

const TAG_LEN: usize = 16;
/// What encryption adds to the bytes that it is given.
pub(crate) const OVERHEAD: usize = NONCE_LEN + TAG_LEN;

/// The cipher of a file. The numbers are those in its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cipher {
    /// ChaCha20-Poly1305.
    ChaCha = 1,
    /// AES-256-GCM.
    Aes = 2,
}

/// How a store is encrypted.
#[derive(Clone)]
pub struct Keys {
    /// Every file is under this key once the store has been opened.
    pub key: Vec<u8>,
    /// A key that files may still be under.
    pub previous_key: Option<Vec<u8>>,
    /// The cipher that every file has once the store has been opened.
    pub cipher: Cipher,
}

/// Tells how to derive a file's key, and whether that gave the right one. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyMark {
    pub cipher: Cipher,
    pub salt: [u8; 16],
    pub check: [u8; 16],
}

/// One file's key.
#[derive(Clone)]
pub(crate) struct FileKey {
    pub mark: KeyMark,
    key: Box<LessSafeKey>,
}

impl FileKey {
    fn derive(secret: &[u8], cipher: Cipher, salt: [u8; 16]) -> Self {
        const FITS: &str = "HKDF gives 32 bytes";
        let algorithm = match cipher {
            Cipher::ChaCha => &aead::CHACHA20_POLY1305,
            Cipher::Aes => &aead::AES_256_GCM,
        };
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, &salt).extract(secret);
        let key = root.expand(&[b"gannet file key", &[cipher as u8]], algorithm).expect(FITS).into();
        let mut check = [0; 32];
        root.expand(&[b"gannet key check", &[cipher as u8]], hkdf::HKDF_SHA256)
            .and_then(|bytes| bytes.fill(&mut check))
            .expect(FITS);
        let mark = KeyMark { cipher, salt, check: std::array::from_fn(|at| check[at]) };
        Self { mark, key: Box::new(LessSafeKey::new(key)) }
    }

    fn for_mark(secret: &[u8], mark: KeyMark) -> Option<Self> {
        Some(Self::derive(secret, mark.cipher, mark.salt)).filter(|key| key.mark == mark)
    }

    /// Appends what was encrypted. False, with nothing appended, if `stored` or `context` has changed.
    pub fn decrypt(&self, stored: &[u8], context: &[u8], out: &mut Vec<u8>) -> bool {
        let Some((nonce, rest)) = stored.split_first_chunk() else { return false };
        let start = out.len();
        out.extend_from_slice(rest);
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let len = self.key.open_in_place(nonce, Aad::from(context), &mut out[start..]).map(|text| text.len());
        out.truncate(start + len.unwrap_or(0));
        len.is_ok()
    }
}

/// A file's key, with nonces that nobody else has.
pub(crate) struct Encryptor {
    pub key: FileKey,
    nonce: u128,
}

impl Encryptor {
    pub fn new(disk: &Disk, key: FileKey) -> io::Result<Self> {
        Ok(Self { key, nonce: disk.random_128()? })
    }

    /// One with the same nonces, for a second copy of the file. It must be given exactly the same bytes.
    pub fn twin(&self) -> Self {
        Self { key: self.key.clone(), nonce: self.nonce }
    }

    /// Appends `text`, encrypted. `context` is not stored, and must be the same to decrypt it.
    pub fn encrypt(&mut self, text: &[u8], context: &[u8], out: &mut Vec<u8>) {
        self.nonce = self.nonce.wrapping_add(1);
        let counter = self.nonce.to_le_bytes();
        let nonce: [u8; NONCE_LEN] = *counter.first_chunk().expect("a nonce is shorter than the counter");
        out.extend_from_slice(&nonce);
        let start = out.len();
        out.extend_from_slice(text);
        let (nonce, context) = (Nonce::assume_unique_for_key(nonce), Aad::from(context));
        let tag = self.key.key.seal_in_place_separate_tag(nonce, context, &mut out[start..]);
        out.extend_from_slice(tag.expect("both ciphers take 64 GiB at once").as_ref());
    }
}

impl Disk {
    fn random_128(&self) -> io::Result<u128> {
        Ok(u128::from(self.random()?) << 64 | u128::from(self.random()?))
    }

    /// For a new file, or a new use of one. `None` if the store is not encrypted.
    pub(crate) fn new_encryptor(&self) -> io::Result<Option<Encryptor>> {
        let Some(keys) = &self.keys else { return Ok(None) };
        let salt = self.random_128()?.to_le_bytes();
        Encryptor::new(self, FileKey::derive(&keys.key, keys.cipher, salt)).map(Some)
    }

    /// The key of a file that exists. `None` if it has no mark, and so is not encrypted.
    pub(crate) fn key_for(&self, mark: Option<KeyMark>, name: Name) -> Result<Option<FileKey>, OpenError> {
        let Some(mark) = mark else { return Ok(None) };
        let keys = self.keys.as_ref().ok_or_else(|| OpenError::NoKey { file: name.to_string() })?;
        let mut secrets = std::iter::once(&keys.key).chain(&keys.previous_key);
        let key = secrets.find_map(|secret| FileKey::for_mark(secret, mark));
        key.map(Some).ok_or_else(|| OpenError::WrongKey { file: name.to_string() })
    }

    /// Whether a file is encrypted as a new one would be.
    pub(crate) fn is_current(&self, mark: Option<KeyMark>) -> bool {
        match (&self.keys, mark) {
            (Some(keys), Some(mark)) => {
                mark.cipher == keys.cipher && FileKey::for_mark(&keys.key, mark).is_some()
            }
            (keys, mark) => keys.is_none() && mark.is_none(),
        }
    }
}
