//! What is known of one segment file, and the table of its messages that is cached while it is in use.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::SubjectId;
use super::chains::Chains;
use crate::checkpoint::Unsynced;
use crate::crypto::FileKey;
use crate::fs::File;
use crate::header::Layout;
use crate::{Disk, GroupId, parcel};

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
    /// As in the file's header, so that damage there costs nothing.
    pub layout: Layout,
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
            layout: Layout::default(),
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

    /// What has been written since the last checkpoint.
    pub fn unsynced(&self, group: GroupId) -> Unsynced {
        let (bytes, has_parcels) = (self.saved_len..self.len, self.layout.has_parcels());
        Unsynced { group, file: self.file, bytes, has_parcels }
    }

    pub fn key(&self) -> Option<&FileKey> {
        self.table.as_ref()?.key.as_ref()
    }

    /// At most how many bytes, from its offset, must be read for a slot.
    pub fn stored_len(&self, slot: Slot) -> usize {
        match self.layout {
            Layout { is_compressed: true, .. } => parcel::longest_compressed(slot.len as usize),
            Layout { mark: Some(_), .. } => parcel::OVERHEAD + slot.len as usize,
            Layout { mark: None, .. } => slot.len as usize,
        }
    }

    /// The place in the table of a subject's oldest message. None of them lies before `seq`.
    pub fn first_place_of(&mut self, subject: SubjectId, seq: u64) -> Option<usize> {
        let start = self.slot_index(seq);
        let table = self.table.as_mut()?;
        let is_it = |slot: &Slot| slot.subject == subject && self.live.contains(slot.relative);
        if is_it(table.slots.get(start)?) {
            return Some(start);
        }
        if table.scanned < Table::SCANS_BEFORE_CHAINS * table.slots.len() {
            let passed = table.slots[start..].iter().position(is_it);
            table.scanned += passed.unwrap_or(table.slots.len() - start).saturating_sub(Table::SHORT_SCAN);
            return passed.map(|passed| start + passed);
        }
        // Once there are chains they stay in use, however the table grows.
        table.scanned = usize::MAX;
        if table.chains.len() < table.slots.len() {
            table.resize(|table| table.chains.catch_up(&table.slots));
        }
        table.chains.first(subject, &table.slots, &self.live)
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

/// A segment's slots, its key and its open file. They count against the cache's budget.
pub(super) struct Table {
    slots: Vec<Slot>,
    /// Empty until scans for subjects have cost more than making them does.
    chains: Chains,
    /// How many slots those scans have passed.
    scanned: usize,
    pub key: Option<FileKey>,
    pub reader: Option<Box<dyn File>>,
    pub stamp: u64,
    pub was_used: bool,
    /// Whose budget it counts against. `None` in a log in memory, where it is no cache.
    disk: Option<Arc<Disk>>,
}

impl Table {
    /// What an open file is charged, so that the budget bounds descriptors too.
    const FILE_COST: u64 = 4096;
    const SCANS_BEFORE_CHAINS: usize = 8;
    /// A scan of so many slots is as quick as a chain.
    const SHORT_SCAN: usize = 32;

    pub fn new(disk: &Arc<Disk>, slots: Vec<Slot>) -> Self {
        let mut table = Self::resident(slots);
        (table.stamp, table.disk) = (disk.cache_stamp(), Some(disk.clone()));
        disk.cache_grew(table.cost());
        table
    }

    pub fn resident(slots: Vec<Slot>) -> Self {
        Self {
            slots,
            chains: Chains::default(),
            scanned: 0,
            key: None,
            reader: None,
            stamp: 0,
            was_used: true,
            disk: None,
        }
    }

    pub fn cost(&self) -> u64 {
        Self::FILE_COST + (self.slots.capacity() * size_of::<Slot>() + self.chains.cost()) as u64
    }

    pub fn push(&mut self, slot: Slot) {
        if self.slots.len() == self.slots.capacity() {
            self.resize(|table| table.slots.reserve(1));
        }
        self.slots.push(slot);
    }

    pub fn shrink(&mut self) {
        self.resize(|table| table.slots.shrink_to_fit());
    }

    fn resize(&mut self, change: impl FnOnce(&mut Self)) {
        self.disk.iter().for_each(|disk| disk.cache_shrank(self.cost()));
        change(self);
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
