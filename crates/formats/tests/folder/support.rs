//! A fixture on disk, and all that can be read of one of its streams.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gannet_formats::folder::{Finding, Findings, Keys, Kind, Store};
use serde_json::Value;
use tempfile::TempDir;

pub struct Fixture {
    root: TempDir,
    /// What its server said of it.
    pub account: Value,
}

#[derive(Default)]
pub struct Reading {
    /// Each one's time and bytes, by its sequence.
    pub messages: BTreeMap<u64, (i64, Vec<u8>)>,
    pub last_seq: u64,
    pub consumers: usize,
    pub findings: Vec<Finding>,
}

impl Reading {
    pub fn sequences(&self) -> Vec<u64> {
        self.messages.keys().copied().collect()
    }

    pub fn worst(&self) -> Option<Kind> {
        self.findings.iter().map(|finding| finding.kind).max()
    }
}

impl Fixture {
    pub fn unpack(name: &str) -> Self {
        let path = |ending| {
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/stores/{name}.{ending}"))
        };
        let (root, archive) = (TempDir::new().unwrap(), fs::File::open(path("tar.s2")).unwrap());
        tar::Archive::new(minlz::s2::Reader::new(archive)).unpack(&root).unwrap();
        Self { root, account: serde_json::from_slice(&fs::read(path("json")).unwrap()).unwrap() }
    }

    pub fn path(&self, stream: &str, file: &str) -> PathBuf {
        self.root.path().join("$G/streams").join(stream).join(file)
    }

    pub fn read(&self, stream: &str) -> Reading {
        self.read_behind(stream, 0)
    }

    pub fn read_behind(&self, stream: &str, seq: u64) -> Reading {
        let (store, keys) = (Store::list(self.root.path()).unwrap(), Keys::new(["right"]));
        let (mut findings, mut messages) = (Findings::default(), BTreeMap::new());
        let folder = store.streams.iter().find(|folder| folder.name == stream).unwrap();
        let mut contents = folder.describe(&keys, &mut findings).unwrap().open(&mut findings);
        contents.messages.skip_through(seq);
        while let Some(batch) = contents.messages.next_batch(&mut findings) {
            for message in batch.messages() {
                messages.insert(
                    message.seq,
                    (message.time, [message.subject, message.headers, message.payload].concat()),
                );
            }
        }
        let (last_seq, consumers) = (contents.messages.last().0, contents.consumers.len());
        Reading { messages, last_seq, consumers, findings: findings.0 }
    }
}
