//! What is known of the streams before their messages are read.

use gannet_config::JetStreamOptions;
use gannet_formats::folder::{Contents, Described, Findings, Keys, Size, Store};
use gannet_schema::Compression;
use gannet_stream::Definition;

use super::settle;

/// The journal's first files, and the reserve at its smallest.
const STORE_OVERHEAD: u64 = 4 << 20;
/// A stream's last block of the file system, and its share of both copies of the checkpoints and of the reserve.
const STREAM_OVERHEAD: u64 = 16 << 10;
const CONSUMER_OVERHEAD: u64 = 4 << 10;
/// What encryption adds to a record.
const ENCRYPTED_RECORD: u64 = 40;

/// A stream that gannet can serve.
pub(super) struct Candidate<'a> {
    pub described: Described<'a>,
    pub definition: Definition,
}

impl Candidate<'_> {
    pub fn name(&self) -> &str {
        &self.definition.config.name
    }

    pub fn label(&self) -> String {
        format!("{} > {}", self.definition.account, self.name())
    }
}

/// Reads each stream's configuration.
pub(super) fn describe<'a>(
    store: &'a Store,
    keys: &'a Keys,
    keeps_replicas: bool,
    findings: &mut Findings,
) -> Vec<Candidate<'a>> {
    let candidates = store.streams.iter().filter_map(|folder| {
        let described = folder.describe(keys, findings)?;
        let config =
            settle::stream(described.stream.config.clone(), keeps_replicas, folder.path(), findings)?;
        let created = Some(described.stream.created.0).filter(|&time| time != 0).unwrap_or_else(crate::now);
        Some(Candidate {
            described,
            definition: Definition { account: folder.account.clone(), created, revision: 1, config },
        })
    });
    candidates.collect()
}

/// A stream whose indexes and consumers have been read.
pub(super) struct Plan<'a> {
    pub stream: &'a Candidate<'a>,
    pub contents: Contents<'a>,
}

impl<'a> Plan<'a> {
    pub fn open(stream: &'a Candidate<'a>, findings: &mut Findings) -> Self {
        let mut contents = stream.described.open(findings);
        contents.consumers.retain_mut(|consumer| {
            let path = stream.described.folder.path().join("obs").join(&consumer.config.name);
            let config = std::mem::take(&mut consumer.config);
            let config = settle::consumer(config, &stream.definition.config, &path, findings);
            config.map(|config| consumer.config = config).is_some()
        });
        Self { stream, contents }
    }

    /// What its segments take, and how much of that compression then gives back.
    fn space(&self, is_encrypted: bool) -> (u64, u64) {
        let Size { messages, bytes } = self.contents.messages.expected();
        let plain =
            bytes.saturating_add(if is_encrypted { messages.saturating_mul(ENCRYPTED_RECORD) } else { 0 });
        // gannet compresses in smaller blocks than nats-server, and so less well.
        let compressed = self.stream.described.folder.size().saturating_mul(2);
        let is_compressed = self.stream.definition.config.compression == Compression::S2;
        (plain, if is_compressed { plain.saturating_sub(compressed) } else { 0 })
    }
}

pub(super) fn total(plans: &[Plan<'_>]) -> Size {
    let mut total = Size::default();
    plans.iter().for_each(|plan| total.add(plan.contents.messages.expected()));
    total
}

/// An estimate of the disk space that these streams take in gannet's store.
pub(super) fn space_needed(plans: &[Plan<'_>], jetstream: &JetStreamOptions) -> u64 {
    let (mut needed, mut saved) = (STORE_OVERHEAD, 0_u64);
    for plan in plans {
        let (plain, spared) = plan.space(jetstream.encryption.is_some());
        let state = STREAM_OVERHEAD + CONSUMER_OVERHEAD * plan.contents.consumers.len() as u64;
        needed = needed.saturating_add(plain - spared).saturating_add(state);
        saved = saved.saturating_add(spared);
    }
    // A fiftieth is for the indexes of subjects. Segments wait for a checkpoint to go once they are compressed.
    let waiting = saved.min(super::copy::LEGS_UNDER_WAY * super::copy::leg_size(total(plans)));
    needed.saturating_add(needed / 50).saturating_add(waiting)
}
