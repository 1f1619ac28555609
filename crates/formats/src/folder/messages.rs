//! A stream's messages, a block at a time, and the judgement of what is missing from them.

use std::collections::BTreeMap;

use gannet_schema::{Retention, StreamConfig};

use super::atomic::{Staged, Unfinished};
use super::blocks::{Blocks, INDEX};
use super::{Described, Findings};
use crate::Message;
use crate::filestore::block::{Block, Harm, Record, record_size};
use crate::filestore::ledger::Ledger;

/// How much a stream holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Its messages.
    pub messages: u64,
    /// Their records, uncompressed.
    pub bytes: u64,
}

impl Size {
    /// Adds another to it.
    pub fn add(&mut self, other: Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// The messages that are left in one block. Their checksums have been verified.
#[derive(Default)]
pub struct Batch {
    block: Option<Block>,
    offsets: Vec<u32>,
    staged: Vec<Staged>,
}

impl Batch {
    /// In the order of their sequences.
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.offsets.iter().map(|&offset| self.at(offset)).chain(self.staged.iter().map(Staged::message))
    }

    /// No fewer bytes than their records have.
    pub fn size(&self) -> usize {
        let staged = self.staged.iter().map(|staged| record_size(&staged.message()) as usize);
        self.block.as_ref().map_or(0, Block::size) + staged.sum::<usize>()
    }

    #[inline]
    fn at(&self, offset: u32) -> Message<'_> {
        match self.block.as_ref().map(|block| block.trusted_record_at(offset as usize)) {
            Some(Ok((Record::Message(message), _))) => message,
            _ => unreachable!("a message was read there"),
        }
    }
}

/// Reads a stream's messages in order.
pub struct Messages<'a> {
    blocks: Blocks<'a>,
    config: StreamConfig,
    ledger: Ledger,
    /// The blocks that have yet to be read, missing ones too. Each has its last sequence, if that is known.
    unread: BTreeMap<u32, Option<u64>>,
    /// The last sequence that an index knows of, and its time. After a power cut the blocks may end earlier.
    promised: (u64, i64),
    expected: Size,
    /// Messages up to this sequence are not given out.
    skipped_through: u64,
    previous_seq: u64,
    found: u64,
    /// Of the messages that the index counts: how many a limit or an ack may have removed since.
    excused: u64,
    /// The first block that has fewer messages than the index says, and has no excuse.
    short_block: Option<u32>,
    /// Damage has been reported, which accounts for messages that are missing.
    is_damaged: bool,
    has_ended: bool,
    /// If the last message so far leaves an atomic batch open.
    unfinished: Option<Unfinished>,
}

impl<'a> Messages<'a> {
    pub(super) fn open(stream: &Described<'a>, blocks: Blocks<'a>, findings: &mut Findings) -> Self {
        blocks.report_unknown(findings);
        let index = blocks.stream_index(stream.key.as_ref(), findings);
        let mut messages = Self {
            unread: blocks.files.keys().map(|&number| (number, None)).collect(),
            blocks,
            config: stream.stream.config.clone(),
            ledger: Ledger::default(),
            promised: index.as_ref().map_or((0, 0), |index| (index.last_seq, index.last_time)),
            expected: Size::default(),
            skipped_through: 0,
            previous_seq: 0,
            found: 0,
            excused: 0,
            short_block: None,
            is_damaged: false,
            has_ended: false,
            unfinished: None,
        };
        messages.ledger.note_start(&messages.config);
        match index.filter(|index| messages.ends_in(index.last_block)) {
            Some(index) => {
                messages.expected = Size { messages: index.messages, bytes: index.bytes };
                messages.ledger.believe(index);
            }
            None => messages.survey(findings),
        }
        for (&number, index) in &messages.ledger.block_indexes {
            messages.unread.entry(number).or_default().get_or_insert(index.last_seq);
        }
        messages
    }

    /// What is wrong with the block is told when its messages are read.
    fn load_quietly(&self, number: u32) -> Option<Block> {
        self.blocks.load(number, &mut Findings::default())
    }

    fn ends_in(&self, (number, checksum): (u32, [u8; 8])) -> bool {
        self.blocks.files.keys().next_back() == Some(&number)
            && self.load_quietly(number).is_some_and(|block| block.last_checksum() == checksum)
    }

    /// A tombstone may stand in any block behind its message, so all must be known before the first is read.
    fn survey(&mut self, findings: &mut Findings) {
        for (number, _) in self.blocks.ending_in("idx") {
            let Some(index) = self.blocks.block_index(number, findings) else { continue };
            self.promised = self.promised.max((index.last_seq, index.last_time));
            if index.surplus > 0 {
                let text = format_args!(
                    "it counts {} more messages than it leaves, and the import goes by what it leaves",
                    index.surplus
                );
                findings.notice(&self.blocks.path(&format!("{number}.idx")), text);
            }
            if index.messages == 0 {
                self.ledger.note_sequence(index.last_seq, index.last_time);
            }
            self.ledger.block_indexes.insert(number, index);
        }
        let last = self.blocks.files.keys().next_back().copied();
        for &number in self.blocks.files.keys() {
            // The versions that write an `.idx` write no tombstones, and a newer one adds them to the last block.
            if let Some(index) = self.ledger.block_indexes.get(&number).filter(|_| Some(number) != last) {
                self.expected.add(Size { messages: index.messages, bytes: index.bytes });
                continue;
            }
            let (Some(block), mut last_seq) = (self.load_quietly(number), 0) else { continue };
            block.walk(|_, record| {
                self.ledger.note_record(record);
                if let Record::Message(message) = record {
                    last_seq = message.seq.max(last_seq);
                    self.expected.add(Size { messages: 1, bytes: record_size(&message) });
                }
            });
            self.unread.insert(number, Some(last_seq));
        }
    }

    /// Takes over the last sequence of the blocks that a purge has removed.
    pub(super) fn follow(&mut self, (seq, time): (u64, i64)) {
        self.ledger.note_sequence(seq, time);
    }

    /// What there is to read. Without an index that is up to date, it counts deleted messages too.
    pub fn expected(&self) -> Size {
        self.expected
    }

    /// The last sequence that the stream gave out, and when. It is final after the last batch.
    pub fn last(&self) -> (u64, i64) {
        // A mirror copies what it has lost again. Any other stream must not use a sequence twice.
        if self.config.mirror.is_some() { self.ledger.last } else { self.ledger.last.max(self.promised) }
    }

    /// Leaves out the messages up to `seq`, which the caller has from an earlier reading.
    pub fn skip_through(&mut self, seq: u64) {
        self.skipped_through = seq;
        // The last block is read in any case, since its index may lag behind it.
        while self.unread.len() > 1
            && let Some(block) = self.unread.first_entry()
            && block.get().is_some_and(|last_seq| last_seq <= seq)
        {
            let indexed = self.ledger.block_indexes.get(block.key()).map(|index| index.messages);
            // An `.idx` may lag too, and only the next block's first sequence shows where this one ends.
            let next = self.ledger.block_indexes.range(block.key()..).nth(1);
            let may_lag = self.ledger.indexed_messages.is_none() && indexed.is_some();
            if may_lag && next.is_none_or(|(_, next)| next.first_seq > seq.saturating_add(1)) {
                break;
            }
            self.found = self.found.saturating_add(indexed.unwrap_or(0));
            block.remove();
        }
    }

    /// The next block's messages, which may be none. `None` at the end.
    pub fn next_batch(&mut self, findings: &mut Findings) -> Option<Batch> {
        while let Some((number, _)) = self.unread.pop_first() {
            if !self.blocks.files.contains_key(&number) {
                self.compare_with_index(number, 0, 0);
            } else if let Some(block) = self.blocks.load(number, findings) {
                return Some(self.select(number, block, findings));
            } else {
                self.is_damaged = true;
            }
        }
        if !std::mem::replace(&mut self.has_ended, true) {
            self.report_missing(findings);
        }
        let unfinished = self.unfinished.take().filter(|unfinished| unfinished.seq == self.last().0)?;
        let staged = unfinished.rest(&self.config, self.blocks.keys, findings);
        let last = staged.last()?.message();
        self.ledger.note_sequence(last.seq, last.time);
        (last.seq > self.skipped_through).then(|| Batch { staged, ..Batch::default() })
    }

    fn select(&mut self, number: u32, block: Block, findings: &mut Findings) -> Batch {
        let (mut offsets, mut found, mut last_seq, mut refused) = (Vec::new(), 0, 0, None);
        let mut last_live = None;
        let harm = block.walk(|offset, record| match record {
            Record::Tombstone { .. } => {}
            Record::Erased { seq, time } => {
                last_seq = last_seq.max(seq);
                self.ledger.note_sequence(seq, time);
            }
            Record::Message(message) => {
                last_seq = last_seq.max(message.seq);
                self.ledger.note_sequence(message.seq, message.time);
                match self.ledger.is_live(number, &message, self.previous_seq, found) {
                    Ok(true) => {
                        (self.previous_seq, found, last_live) = (message.seq, found + 1, Some(offset));
                        offsets.extend((message.seq > self.skipped_through).then_some(offset as u32));
                    }
                    Ok(false) => {}
                    Err(fault) => refused.get_or_insert((message.seq, fault, 0_u64)).2 += 1,
                }
            }
        });
        if let Some((seq, fault, count)) = refused {
            let text = format_args!("message {seq}: {fault}. Going on loses {count} such messages");
            findings.damage(&self.blocks.block_path(number), text);
            self.is_damaged = true;
        }
        match harm {
            Some(harm) => self.report_harm(number, &block, &harm, findings),
            None => self.compare_with_index(number, found, last_seq),
        }
        self.found = self.found.saturating_add(found);
        if let Some(Ok((Record::Message(last), _))) = last_live.map(|offset| block.trusted_record_at(offset))
            && self.config.allow_atomic
        {
            self.unfinished = Unfinished::after(last, self.blocks.stream);
        }
        Batch { block: Some(block), offsets, staged: Vec::new() }
    }

    /// Whether a crash can have left this block unfinished.
    fn was_being_written(&self, number: u32) -> bool {
        self.ledger.indexed_messages.is_none()
            && self.blocks.files.range(number..).skip(1).all(|(_, &size)| size == 0)
    }

    fn report_harm(&mut self, number: u32, block: &Block, harm: &Harm, findings: &mut Findings) {
        let (Harm { offset, fault, bytes, .. }, path) = (harm, self.blocks.block_path(number));
        // A record that an index knows of was written whole once. Only the file's length can have been lost.
        let was_whole = self.promised.0 > self.ledger.last.0 && !harm.is_cut;
        let index = self.ledger.block_indexes.get(&number);
        let ends_as_indexed = index.is_some_and(|index| index.last_checksum == Some(block.last_checksum()));
        if harm.is_tail && !was_whole && !ends_as_indexed && self.was_being_written(number) {
            let text = format_args!(
                "it ends in {bytes} bytes that are no whole record, as after a crash. Like nats-server, the import drops them"
            );
            return findings.notice(&path, text);
        }
        let text = format_args!(
            "{fault}, in the record at byte {offset}. Going on loses the messages in {bytes} bytes of it"
        );
        findings.damage(&path, text);
        self.is_damaged = true;
    }

    /// `last_seq` is the block's last, deleted or not.
    fn compare_with_index(&mut self, number: u32, found: u64, last_seq: u64) {
        let Some(index) = self.ledger.block_indexes.get(&number) else { return };
        // An `.idx` may not know of the latest deletions, but its block must reach as far as it does.
        let is_sound = self.ledger.indexed_messages.is_none()
            && (last_seq >= index.last_seq
                || (self.blocks.files.contains_key(&number) && self.was_being_written(number)));
        if found >= index.messages || is_sound {
            return;
        }
        // These removals write nothing, so after a crash an index that lacks them still looks up to date.
        let StreamConfig { max_age, allow_msg_ttl, retention, .. } = self.config;
        let was_last_ack = retention != Retention::Limits && index.messages == 1;
        if allow_msg_ttl || (max_age > 0 && self.found == 0) || was_last_ack {
            self.excused = self.excused.saturating_add(index.messages - found);
        } else {
            self.short_block.get_or_insert(number);
        }
    }

    fn report_missing(&self, findings: &mut Findings) {
        let (found, folder) = (self.found, self.blocks.path(""));
        // `index.db` is judged by its total, which nats-server keeps better than each block's count.
        let lacking = self.ledger.indexed_messages.map(|indexed| indexed.saturating_sub(found));
        let is_short = lacking.map_or(self.short_block.is_some(), |lacking| lacking > self.excused);
        if is_short && (self.short_block.is_some() || !self.is_damaged) {
            let (path, state) = match self.short_block {
                Some(number) if self.blocks.files.contains_key(&number) => {
                    (self.blocks.block_path(number), "it lacks messages that its index lists")
                }
                Some(number) => (self.blocks.block_path(number), "the file is missing"),
                None => (self.blocks.path(INDEX), "it lists messages that no block has"),
            };
            let text = format_args!(
                "{state}. The stream should have {} messages, and going on keeps {found}",
                self.expected.messages
            );
            findings.damage(&path, text);
        } else if self.excused > 0 && lacking != Some(0) {
            let text = format_args!(
                "{} messages that the index lists are gone, as when they expire or are acknowledged just before a crash",
                self.excused
            );
            findings.notice(&folder, text);
        }
        let ((promised, _), (last, _)) = (self.promised, self.ledger.last);
        if promised > last && !self.is_damaged {
            let text = format_args!(
                "the index knows of sequences up to {promised}, and the blocks end at {last}, as after a power cut"
            );
            findings.notice(&folder, text);
        }
    }
}
