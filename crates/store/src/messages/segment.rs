//! What is known of one segment file, and the table of its messages that is cached while it is in use.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::SubjectId;
use crate::Disk;
use crate::fs::File;

/// A file of records in the order of their sequences.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    pub file: u64,
    /// No message in the file lies before this sequence.
    pub base: u64,
    /// The messages that have not been removed, counted from `base`.
    pub live: RoaringBitmap,
    pub live_bytes: u64,
    /// What `live_bytes` would be if nothing had been removed.
    pub held_bytes: u64,
    /// The file's length. Bytes behind it mean nothing.
    pub len: u64,
    pub last_time: i64,
    /// The length that the last checkpoint recorded; 0 if none names the file.
    #[serde(skip)]
    pub saved_len: u64,
    #[serde(skip)]
    pub table: Option<Table>,
    /// Stands for the file, in a log in memory.
    #[serde(skip)]
    pub records: Vec<u8>,
}

impl Segment {
    /// One without messages.
    pub fn new(file: u64, base: u64, len: u64, table: Option<Table>) -> Self {
        Self {
            file,
            base,
            live: RoaringBitmap::new(),
            live_bytes: 0,
            held_bytes: 0,
            len,
            last_time: 0,
            saved_len: 0,
            table,
            records: Vec::new(),
        }
    }

    /// No message lies behind this sequence.
    pub fn last_seq(&self) -> u64 {
        self.absolute(self.live.max().unwrap_or(0))
    }

    /// `seq` counted from the base, or the nearest number that can be.
    pub fn relative(&self, seq: u64) -> u32 {
        u32::try_from(seq.saturating_sub(self.base)).unwrap_or(u32::MAX)
    }

    /// Whether the file could hold `seq`. `u32::MAX` stays free, as `relative` gives it for the rest.
    pub fn reaches(&self, seq: u64) -> bool {
        seq >= self.base && self.relative(seq) < u32::MAX
    }

    pub fn holds(&self, seq: u64) -> bool {
        self.reaches(seq) && self.live.contains(self.relative(seq))
    }

    pub fn absolute(&self, relative: u32) -> u64 {
        self.base + u64::from(relative)
    }

    /// The first message at or behind `seq`.
    pub fn next(&self, seq: u64) -> Option<u64> {
        let from = self.relative(seq);
        if self.live.contains(from) {
            return Some(self.absolute(from));
        }
        self.live.range(from..).next().map(|relative| self.absolute(relative))
    }

    pub fn slots(&self) -> &[Slot] {
        self.table.as_ref().map_or(&[], |table| &table.slots)
    }

    /// The place in the table of the first slot at or behind `seq`.
    pub fn slot_index(&self, seq: u64) -> usize {
        let (slots, relative) = (self.slots(), self.relative(seq));
        let if_gapless = relative.saturating_sub(slots.first().map_or(0, |slot| slot.relative)) as usize;
        match slots.get(if_gapless) {
            Some(slot) if slot.relative == relative => if_gapless,
            _ => slots.partition_point(|slot| slot.relative < relative),
        }
    }
}

/// One record of a segment. It stays when its message is removed, and its subject then means nothing.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub time: i64,
    pub relative: u32,
    pub offset: u32,
    /// As it is counted.
    pub len: u32,
    pub subject: SubjectId,
}

/// A segment's slots and its open file. Both count against the cache's budget.
pub(super) struct Table {
    slots: Vec<Slot>,
    pub reader: Option<Box<dyn File>>,
    pub stamp: u64,
    pub was_used: bool,
    /// Whose budget it counts against. `None` in a log in memory, where it is no cache.
    disk: Option<Arc<Disk>>,
}

impl Table {
    /// What an open file is charged, so that the budget bounds descriptors too.
    const FILE_COST: u64 = 4096;

    pub fn new(disk: &Arc<Disk>, slots: Vec<Slot>) -> Self {
        let table =
            Self { slots, reader: None, stamp: disk.cache_stamp(), was_used: true, disk: Some(disk.clone()) };
        disk.cache_grew(table.cost());
        table
    }

    pub fn resident(slots: Vec<Slot>) -> Self {
        Self { slots, reader: None, stamp: 0, was_used: true, disk: None }
    }

    pub fn cost(&self) -> u64 {
        Self::FILE_COST + (self.slots.capacity() * size_of::<Slot>()) as u64
    }

    pub fn push(&mut self, slot: Slot) {
        if self.slots.len() == self.slots.capacity() {
            self.resize(|slots| slots.reserve(1));
        }
        self.slots.push(slot);
    }

    pub fn shrink(&mut self) {
        self.resize(Vec::shrink_to_fit);
    }

    fn resize(&mut self, change: impl FnOnce(&mut Vec<Slot>)) {
        self.disk.iter().for_each(|disk| disk.cache_shrank(self.cost()));
        change(&mut self.slots);
        self.disk.iter().for_each(|disk| disk.cache_grew(self.cost()));
    }

    pub fn mark_used(&mut self) {
        if !std::mem::replace(&mut self.was_used, true) {
            self.stamp = self.disk.as_ref().map_or(0, |disk| disk.cache_stamp());
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.disk.iter().for_each(|disk| disk.cache_shrank(self.cost()));
    }
}
