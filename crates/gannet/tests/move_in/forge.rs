//! Writes nats-server's files, for stores that are too large to keep or too hard to catch a server leaving.

use std::path::{Path, PathBuf};

use highway::{HighwayHash, HighwayHasher, Key};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Store, put};

/// In 2023.
pub const TIME: i64 = 1_700_000_000_000_000_000;

fn checksum(key: &str, parts: &[&[u8]]) -> [u8; 8] {
    let digest = Sha256::digest(key);
    let mut hasher =
        HighwayHasher::new(Key(std::array::from_fn(|at| u64::from_le_bytes(digest.as_chunks().0[at]))));
    parts.iter().for_each(|part| hasher.append(part));
    hasher.finalize64().to_le_bytes()
}

fn put_meta(folder: &Path, key: &str, config: &Value) {
    let json = config.to_string();
    put(&folder.join("meta.inf"), &json);
    put(&folder.join("meta.sum"), format!("{:016x}", u64::from_be_bytes(checksum(key, &[json.as_bytes()]))));
}

/// A stream's folder. It has no index, as after a crash.
pub struct Forged {
    pub folder: PathBuf,
    name: String,
    /// Of its messages.
    pub time: i64,
}

impl Forged {
    /// Its subjects are those under its name in lower case.
    pub fn stream(store: &Store, account: &str, name: &str, mut config: Value) -> Self {
        config["subjects"] =
            config.get("subjects").cloned().unwrap_or(json!([format!("{}.>", name.to_lowercase())]));
        Self::at(store.theirs().join(account).join("streams"), name, config)
    }

    pub fn at(parent: PathBuf, name: &str, mut config: Value) -> Self {
        let created = config.get("Created").cloned().unwrap_or(json!("2023-01-01T00:00:00Z"));
        (config["name"], config["Created"]) = (json!(name), created);
        put_meta(&parent.join(name), name, &config);
        Self { folder: parent.join(name), name: name.to_owned(), time: TIME }
    }

    pub fn consumer(&self, name: &str, config: Value) {
        put_meta(&self.folder.join("obs").join(name), &format!("{}/{name}", self.name), &config);
    }

    /// Each message is a sequence, header lines and a payload. Gives the file's path.
    pub fn block(&self, number: u32, messages: impl IntoIterator<Item = (u64, String, Vec<u8>)>) -> PathBuf {
        let (key, subject, mut block) =
            (format!("{}-{number}", self.name), self.name.to_lowercase() + ".a", Vec::new());
        for (seq, lines, payload) in messages {
            let headers = if lines.is_empty() { lines } else { format!("NATS/1.0\r\n{lines}\r\n\r\n") };
            let (flag, length) = match headers.len() as u32 {
                0 => (0, Vec::new()),
                length => (1 << 31, length.to_le_bytes().to_vec()),
            };
            let size = (30 + subject.len() + length.len() + headers.len() + payload.len()) as u32;
            let (stamp, subject) =
                ([seq.to_le_bytes(), self.time.to_le_bytes()].concat(), subject.as_bytes());
            let sum = checksum(&key, &[&stamp, subject, headers.as_bytes(), &payload]);
            let (size, subject_size) = ((size | flag).to_le_bytes(), (subject.len() as u16).to_le_bytes());
            for part in
                [&size[..], &stamp, &subject_size, subject, &length, headers.as_bytes(), &payload, &sum]
            {
                block.extend_from_slice(part);
            }
        }
        let path = self.folder.join(format!("msgs/{number}.blk"));
        put(&path, block);
        path
    }

    /// Messages without headers, whose payloads are `size` times the low byte of their sequence.
    pub fn plain_block(&self, number: u32, seqs: std::ops::RangeInclusive<u64>, size: usize) -> PathBuf {
        self.block(number, seqs.map(|seq| (seq, String::new(), vec![seq as u8; size])))
    }
}
