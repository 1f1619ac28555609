//! Tells a stream's messages from the leftovers in its blocks.

use std::collections::BTreeMap;

use gannet_schema::StreamConfig;
use roaring::RoaringTreemap;

use super::block::Record;
use super::index::{BlockIndex, StreamIndex};
use crate::{Fault, Message, limits};

/// What a stream's indexes and tombstones say.
#[derive(Default)]
pub(crate) struct Ledger {
    pub block_indexes: BTreeMap<u32, BlockIndex>,
    /// How many messages `index.db` counts, if it is up to date.
    pub indexed_messages: Option<u64>,
    tombstones: RoaringTreemap,
    /// The last sequence given out, and when.
    pub last: (u64, i64),
}

impl Ledger {
    pub fn note_sequence(&mut self, seq: u64, time: i64) {
        self.last = self.last.max((seq, time));
    }

    pub fn note_start(&mut self, config: &StreamConfig) {
        self.note_sequence(config.first_seq.saturating_sub(1).min(limits::SEQUENCE), 0);
    }

    #[inline]
    pub fn note_record(&mut self, record: Record<'_>) {
        match record {
            Record::Message(Message { seq, time, .. }) | Record::Erased { seq, time } => {
                self.note_sequence(seq, time)
            }
            Record::Tombstone { seq, time } => {
                self.tombstones.insert(seq);
                self.note_sequence(seq, time);
            }
        }
    }

    /// Goes by an index that is up to date, and by nothing else.
    pub fn believe(&mut self, index: StreamIndex) {
        self.note_sequence(index.last_seq, index.last_time);
        self.block_indexes = index.blocks;
        self.indexed_messages = Some(index.messages);
    }

    /// Whether the stream has this message of this block. `previous_seq` is the last that it has before
    /// it, and `found` how many of them are in the same block.
    #[inline]
    pub fn is_live(
        &self,
        block: u32,
        message: &Message<'_>,
        previous_seq: u64,
        found: u64,
    ) -> Result<bool, Fault> {
        // A write that was tried again leaves a sequence twice in a block. nats-server keeps the first.
        let is_repeat = found > 0 && message.seq <= previous_seq;
        if is_repeat || self.is_deleted(block, message.seq) {
            return Ok(false);
        }
        message.check(previous_seq).map(|()| true)
    }

    fn is_deleted(&self, block: u32, seq: u64) -> bool {
        let index = self.block_indexes.get(&block);
        if self.indexed_messages.is_some() {
            return index.is_none_or(|index| index.is_deleted(seq) || seq > index.last_seq);
        }
        index.is_some_and(|index| index.is_deleted(seq)) || self.tombstones.contains(seq)
    }
}
