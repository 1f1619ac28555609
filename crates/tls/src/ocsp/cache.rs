//! Answers about peers' certificates, kept in memory and saved to a file.
//!
//! An answer is verified each time that it is used, so the file need not be trusted.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use gannet_config::OcspCache;
use parking_lot::Mutex;

use super::answer::{Answer, Status};

/// Room for some 30,000 answers. When it is full, all but the revocations are forgotten.
const MAX_BYTES: usize = 64 << 20;
/// A line for each certificate: its SHA-256, its status, and the answer in base 64. The name has the format's
/// version, so a file of another is neither read nor replaced.
const FILE_NAME: &str = "answers.v1.txt";

/// The cache in figures, for monitoring.
#[derive(Clone, Copy, Debug)]
pub struct CacheStats {
    pub hits: u64,
    pub misses: u64,
    /// Answers kept, by what they say.
    pub good: usize,
    pub revoked: usize,
    pub unknown: usize,
}

pub(crate) struct Cache {
    options: OcspCache,
    answers: Mutex<Answers>,
    /// Held while the file is written.
    file: Mutex<PathBuf>,
}

#[derive(Clone, Default)]
struct Answers {
    by_certificate: HashMap<String, Entry>,
    bytes: usize,
    is_unsaved: bool,
    hits: u64,
    misses: u64,
}

#[derive(Clone)]
struct Entry {
    answer: Arc<[u8]>,
    status: Status,
}

impl Cache {
    /// Goes on from the cache that is in force, if there is one, and else from the file.
    pub fn open(options: &OcspCache, in_force: Option<Arc<Self>>) -> Arc<Self> {
        let path = options.folder.join(FILE_NAME);
        let answers = match in_force {
            Some(cache) if cache.options == *options => return cache,
            Some(cache) => Answers { is_unsaved: true, ..cache.answers.lock().clone() },
            None => File::open(&path).map(Answers::read).unwrap_or_default(),
        };
        Arc::new(Self { options: options.clone(), answers: answers.into(), file: path.into() })
    }

    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.answers.lock().by_certificate.get(key).map(|entry| entry.answer.to_vec())
    }

    pub(super) fn put(&self, key: String, answer: &Answer) {
        let entry = Entry { answer: answer.bytes[..].into(), status: answer.status };
        self.answers.lock().insert(key, entry);
    }

    pub(super) fn note_hit(&self) {
        self.answers.lock().hits += 1;
    }

    /// What is kept under `key` has expired.
    pub(super) fn note_miss(&self, key: &str) {
        let mut answers = self.answers.lock();
        answers.misses += 1;
        let is_preserved = |entry: &Entry| entry.status == Status::Revoked && self.options.preserve_revoked;
        if answers.by_certificate.get(key).is_some_and(|entry| !is_preserved(entry)) {
            answers.remove(key);
        }
    }

    pub fn stats(&self) -> CacheStats {
        let Answers { by_certificate, hits, misses, .. } = &*self.answers.lock();
        let count = |status| by_certificate.values().filter(|entry| entry.status == status).count();
        let [good, revoked, unknown] = Status::ALL.map(count);
        CacheStats { hits: *hits, misses: *misses, good, revoked, unknown }
    }

    pub async fn save_regularly(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.options.save_interval).await;
            let cache = self.clone();
            _ = tokio::task::spawn_blocking(move || cache.save()).await;
        }
    }

    pub fn save(&self) {
        let path = self.file.lock();
        if !std::mem::take(&mut self.answers.lock().is_unsaved) {
            return;
        }
        let entries = self.answers.lock().by_certificate.clone();
        let line = |(key, entry): (String, Entry)| {
            format!("{key} {} {}\n", entry.status, BASE64_STANDARD.encode(entry.answer))
        };
        if let Err(error) =
            super::replace_file(&path, entries.into_iter().map(line).collect::<String>().as_bytes())
        {
            log::error!("Unable to save the OCSP cache in {:?}: {error}; see local_store", *path);
            self.answers.lock().is_unsaved = true;
        }
    }
}

impl Answers {
    /// A damaged line costs only a question to the responder.
    fn read(file: File) -> Self {
        let mut answers = Self::default();
        for line in BufReader::new(file.take(2 * MAX_BYTES as u64)).lines().map_while(Result::ok) {
            if let [key, word, answer] = line.split_whitespace().collect::<Vec<_>>()[..]
                && let Some(status) = Status::ALL.into_iter().find(|status| status.to_string() == word)
                && let Ok(answer) = BASE64_STANDARD.decode(answer)
            {
                answers.insert(key.into(), Entry { answer: answer.into(), status });
            }
        }
        Self { is_unsaved: false, ..answers }
    }

    fn insert(&mut self, key: String, entry: Entry) {
        self.remove(&key);
        if self.bytes + entry.answer.len() > MAX_BYTES {
            self.by_certificate.retain(|_, kept| kept.status == Status::Revoked);
            self.bytes = self.by_certificate.values().map(|kept| kept.answer.len()).sum();
        }
        if self.bytes + entry.answer.len() <= MAX_BYTES {
            self.bytes += entry.answer.len();
            self.by_certificate.insert(key, entry);
        }
    }

    fn remove(&mut self, key: &str) {
        self.bytes -= self.by_certificate.remove(key).map_or(0, |entry| entry.answer.len());
        self.is_unsaved = true;
    }
}
