//! The store's checksum: 64 bits of HighwayHash, keyed with the SHA-256 of a name.

use highway::{HighwayHash, HighwayHasher, Key};
use sha2::{Digest, Sha256};

#[derive(Clone)]
pub(super) struct Checksum(HighwayHasher);

impl Checksum {
    pub fn keyed(name: &str) -> Self {
        let digest = Sha256::digest(name);
        let (words, _) = digest.as_chunks();
        Self(HighwayHasher::new(Key(std::array::from_fn(|index| u64::from_le_bytes(words[index])))))
    }

    #[inline]
    pub fn of(&self, parts: &[&[u8]]) -> [u8; 8] {
        let mut hasher = self.0.clone();
        for part in parts.iter().filter(|part| !part.is_empty()) {
            hasher.append(part);
        }
        hasher.finalize64().to_le_bytes()
    }
}
