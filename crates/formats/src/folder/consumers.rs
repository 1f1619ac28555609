//! `obs`, the folder of a stream's consumers.

use std::collections::BTreeSet;

use super::meta::{self, Owner};
use super::tree::Tree;
use super::{Findings, Keys, StreamFolder};
use crate::filestore::consumer_state;
use crate::filestore::crypto::FileKey;
use crate::filestore::meta::parse_consumer;
use crate::{Consumer, Fault, Position, Progress, limits};

const STATE: &str = "o.dat";

pub(super) fn read(stream: &StreamFolder, keys: &Keys, findings: &mut Findings) -> Vec<Consumer> {
    let Some(all) = stream.tree.folders.get("obs") else { return Vec::new() };
    findings.unknown_files(all, |_| false);
    let read_one = |(name, tree): (&String, &Tree)| {
        let owner = Owner { account: &stream.account, stream: &stream.name, consumer: Some(name) };
        let ((config, created), key) = owner.read(tree, keys, |json| parse_consumer(name, json), findings)?;
        findings.unknown_files(tree, |file| file == STATE || meta::FILES.contains(&file));
        findings.unknown_folders(tree, &[]);
        let progress = read_progress(tree, key.as_ref(), findings).unwrap_or_else(|| {
            let start = Position {
                consumer_seq: 0,
                stream_seq: config.opt_start_seq.saturating_sub(1).min(limits::SEQUENCE),
            };
            Progress { delivered: start, ack_floor: start, ..Progress::default() }
        });
        Some(Consumer { config, created, progress })
    };
    all.folders.iter().filter_map(read_one).collect()
}

/// The consumers without a state file. nats-server applies their `deliver_policy` when it starts.
pub(super) fn unstarted(stream: &StreamFolder) -> BTreeSet<String> {
    let all = stream.tree.folders.get("obs").into_iter().flat_map(|all| &all.folders);
    all.filter(|(_, tree)| !tree.files.contains_key(STATE)).map(|(name, _)| name.clone()).collect()
}

/// `None` if there is none to be had.
fn read_progress(tree: &Tree, key: Option<&FileKey>, findings: &mut Findings) -> Option<Progress> {
    let path = tree.path.join(STATE);
    let parse = |stored: Vec<u8>| -> Result<_, Fault> {
        if stored.is_empty() {
            findings.notice(&path, "it is empty, as after a crash. The consumer starts from its beginning");
            return Ok(None);
        }
        let decrypted = key.map(|key| key.decrypt(&stored)).transpose()?;
        consumer_state::parse(&decrypted.unwrap_or(stored)).map(Some)
    };
    let progress = tree.read(STATE, limits::CONSUMER).and_then(|stored| stored.map_or(Ok(None), parse));
    progress.map_err(|fault| findings.fault(&path, &fault, "starts the consumer from its beginning")).ok()?
}
