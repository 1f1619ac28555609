//! The other side of a login: proving with a seed who this server is.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::{KeyPair, KeyPairType};

/// What is wrong with a creds file or a seed. No text repeats any of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCredentials {
    #[error(
        "it holds no user JWT; use the .creds file that nsc or nats auth wrote, with its JWT and its seed"
    )]
    NoJwt,
    #[error("it holds no seed; use the .creds file that nsc or nats auth wrote, with its JWT and its seed")]
    NoSeed,
    #[error("it has a malformed seed; give all 58 characters of a user's seed, which starts with SU")]
    BadSeed,
}

/// A user's key. It holds a secret, so it has no `Debug`.
pub struct Signer(KeyPair);

impl Signer {
    pub fn from_seed(seed: &str) -> Result<Self, BadCredentials> {
        let key = KeyPair::from_seed(seed.trim()).ok().filter(|key| key.key_pair_type() == KeyPairType::User);
        key.map(Self).ok_or(BadCredentials::BadSeed)
    }

    /// The user's JWT and its key. They are known by their own form, so the lines round them do not matter.
    pub fn from_creds(file: &str) -> Result<(&str, Self), BadCredentials> {
        let words = || file.split(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        let jwt = words().find(|word| word.starts_with("eyJ") && word.split('.').count() == 3);
        let is_seed = |word: &&str| word.starts_with('S') && word.len() > 40 && !word.contains('.');
        let jwt = jwt.ok_or(BadCredentials::NoJwt)?;
        Ok((jwt, Self::from_seed(words().find(is_seed).ok_or(BadCredentials::NoSeed)?)?))
    }

    pub fn public_key(&self) -> String {
        self.0.public_key()
    }

    /// The `sig` of a `CONNECT`.
    pub fn sign(&self, nonce: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0.sign(nonce.as_bytes()).expect("it was made from a seed"))
    }
}
