//! Which journal files are live and which are free, and how large the next should be.

use std::collections::VecDeque;
use std::io;

use super::{Position, Ticket};
use crate::fs::File;
use crate::name::Name;

/// Small enough for a whole store to work in 4 MiB.
pub(crate) const SMALLEST_FILE: u64 = 512 << 10;
pub(super) const LARGEST_FILE: u64 = 16 << 20;
/// A file takes at most this share of the free disk.
const DISK_SHARE: u64 = 64;
/// A checkpoint is asked for when this many files are full.
const CHECKPOINT_AT: usize = 3;
/// Writes wait for a checkpoint when this many files are full. This bounds the time of recovery.
const MOST_LIVE: usize = 16;
const MOST_FREE: usize = 6;
/// With less free space than this, the journal makes do with two files, and leaves the rest to messages.
pub(crate) const SHORT_OF_SPACE: u64 = 8 * SMALLEST_FILE;

/// A file that the journal may use next.
pub(crate) struct FreeFile {
    pub name: Name,
    pub size: u64,
    /// How far it may still hold messages from an earlier use.
    pub soiled: u64,
}

impl FreeFile {
    /// One that does not exist yet.
    pub(super) fn unmade(id: u64) -> Self {
        Self { name: Name::Spare(id), size: 0, soiled: 0 }
    }

    pub(super) fn grow(&mut self, file: &dyn File, size: u64) -> io::Result<()> {
        if size > self.size {
            file.allocate(self.size, size).inspect_err(|_| drop(file.truncate(self.size)))?;
            self.size = size;
        }
        Ok(())
    }
}

pub(crate) struct Files {
    /// Oldest first, the present one included: number, and what the file will be once it is free.
    live: VecDeque<(u64, FreeFile)>,
    free: Vec<FreeFile>,
    /// Where the next write goes, and the ticket of everything before it.
    head: (Position, Ticket),
    wanted_size: u64,
    /// Filling a file ahead doubles the bytes written, which pays only if its writes are small.
    fill_ahead: bool,
    /// A checkpoint waits for entries to be written again, so writes must not wait for it.
    pub is_awaited: bool,
}

impl Files {
    pub fn new(live: VecDeque<(u64, FreeFile)>, free: Vec<FreeFile>, head: Position) -> Self {
        Self {
            live,
            free,
            head: (head, Ticket::default()),
            wanted_size: SMALLEST_FILE,
            fill_ahead: true,
            is_awaited: false,
        }
    }

    pub fn head(&self) -> Position {
        self.head.0
    }

    pub fn head_ticket(&self) -> Ticket {
        self.head.1
    }

    pub(super) fn advance(&mut self, head: Position, ticket: Ticket) {
        self.head = (head, ticket);
        if let Some((_, file)) = self.live.back_mut().filter(|(number, _)| *number == head.file) {
            file.soiled = file.soiled.max(head.offset);
        }
    }

    /// After a failed write, any part of the present file may hold messages.
    pub(super) fn soil_present(&mut self) {
        if let Some((_, file)) = self.live.back_mut() {
            file.soiled = file.size;
        }
    }

    /// Learns from a file that has filled up: a busy journal gets larger ones, a quiet one smaller.
    pub(super) fn adapt(&mut self, was_quick: bool, writes_were_small: bool, free_bytes: u64) {
        let wanted = if was_quick { self.wanted_size * 4 } else { self.wanted_size / 2 };
        let affordable = 1 << (free_bytes / DISK_SHARE).max(1).ilog2();
        self.wanted_size = wanted.min(affordable).clamp(SMALLEST_FILE, LARGEST_FILE);
        self.fill_ahead = writes_were_small;
    }

    /// Small writes sync quicker in a file that was filled ahead than in what would be added to it.
    pub(super) fn wanted_size(&self, free: &FreeFile) -> u64 {
        if self.fill_ahead && free.size >= SMALLEST_FILE { free.size } else { self.wanted_size }
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.live.len() > CHECKPOINT_AT
    }

    /// Whether the next file would be a new one, though a checkpoint could free an old one.
    pub(super) fn can_wait_for_file(&self) -> bool {
        !self.live.is_empty() && !self.is_awaited && self.free.iter().all(|file| file.size < SMALLEST_FILE)
    }

    pub(super) fn is_at_limit(&self) -> bool {
        self.live.len() >= MOST_LIVE && !self.is_awaited
    }

    /// The size of the file that the keeper should fill ahead, if one is needed.
    pub fn spare_wanted(&self, free_bytes: u64) -> Option<u64> {
        if self.sizes().filter(|&size| size >= SMALLEST_FILE).count() < 2 {
            // A full disk needs one to write to while a checkpoint frees the other.
            return (free_bytes >= SMALLEST_FILE).then_some(SMALLEST_FILE);
        }
        let has_one = self.free.iter().any(|file| file.size >= self.wanted_size);
        (self.fill_ahead && !has_one && free_bytes >= SHORT_OF_SPACE.max(2 * self.wanted_size))
            .then_some(self.wanted_size)
    }

    /// Whether a checkpoint would free a file.
    pub fn has_full_file(&self) -> bool {
        self.live.len() > 1
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = u64> {
        self.live.iter().map(|(_, file)| file).chain(&self.free).map(|file| file.size)
    }

    pub(super) fn take_largest(&mut self) -> Option<FreeFile> {
        self.free.sort_by_key(|file| file.size);
        self.free.pop()
    }

    pub(super) fn start(&mut self, number: u64, file: FreeFile) {
        self.live.push_back((number, file));
    }

    /// Takes the files that a checkpoint at `position` has made needless.
    pub fn take_before(&mut self, position: Position) -> Vec<FreeFile> {
        let count = self.live.partition_point(|(number, _)| *number < position.file);
        self.live.drain(..count).map(|(_, file)| file).collect()
    }

    pub fn take_soiled(&mut self) -> Vec<FreeFile> {
        self.free.extract_if(.., |file| file.soiled > 0).collect()
    }

    pub fn put_back(&mut self, file: FreeFile) {
        self.free.push(file);
    }

    /// Takes the free files that are not worth their space. The largest stays, and two files in all, so
    /// that a full disk still has a journal.
    pub fn take_surplus(&mut self, is_short: bool) -> Vec<FreeFile> {
        self.free.sort_by_key(|file| std::cmp::Reverse(file.size));
        let useful = self.free.iter().take_while(|file| file.size >= self.wanted_size).count();
        let keep = if is_short { 1 + usize::from(self.live.is_empty()) } else { useful.clamp(2, MOST_FREE) };
        self.free.split_off(keep.min(self.free.len()))
    }
}
