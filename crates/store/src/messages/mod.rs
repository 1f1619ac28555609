//! One stream's committed messages: its segments, which of their records still count, and its subjects.
//!
//! Memory holds a few numbers and a set of runs for each segment, and an entry for each subject. The
//! table of a segment's records is a cache, which is built by reading the segment.

mod cache;
mod chains;
mod compact;
mod convert;
mod damage;
mod memory;
mod outline;
mod parcels;
mod save;
mod search;
mod segment;
mod subjects;
mod tail;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::name::Name;
use crate::{Disk, FileChanges, GroupId};
use cache::Window;
pub use damage::{Damaged, Loan};
pub use outline::Outline;
use parcels::Unwrapped;
pub use save::SavedMessages;
pub use search::Filter;
use segment::Segment;
use subjects::MemoryIndex;
pub use subjects::{SubjectId, SubjectIndex, Tally};
use tail::Growing;

/// A message that has not been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    pub seq: u64,
    pub time: i64,
    /// What it adds to [`MessageLog::bytes`].
    pub len: u64,
    pub subject: SubjectId,
}

/// A stream's messages. Any call that reads may find damage: the messages that it costs are then
/// removed, and [`MessageLog::take_lost`] names them; or, if the log is mendable, the call fails with
/// [`Damaged`]. An error changes nothing, and can be retried.
pub struct MessageLog {
    disk: Arc<Disk>,
    group: GroupId,
    is_in_memory: bool,
    compresses: bool,
    /// In the order of their sequences. Only the tail's may be empty.
    segments: VecDeque<Segment>,
    /// The last segment's file, if it still grows.
    tail: Option<Growing>,
    /// The file that follows it, if that has reservations.
    next: Option<Growing>,
    last_file: u64,
    write_failed: bool,
    subjects: MemoryIndex,
    /// The index was started anew, so its saved changes no longer apply.
    subjects_replaced: bool,
    count: u64,
    bytes: u64,
    last_seq: u64,
    last_time: i64,
    window: Window,
    unwrapped: Unwrapped,
    files: FileChanges,
    lost: Vec<u64>,
    is_mendable: bool,
    damaged: RoaringTreemap,
}

impl MessageLog {
    /// A log without messages. It has no files until it needs them.
    pub fn new(disk: Arc<Disk>, group: GroupId) -> Self {
        Self {
            disk,
            group,
            is_in_memory: false,
            compresses: false,
            segments: VecDeque::new(),
            tail: None,
            next: None,
            last_file: 0,
            write_failed: false,
            subjects: MemoryIndex::default(),
            subjects_replaced: false,
            count: 0,
            bytes: 0,
            last_seq: 0,
            last_time: 0,
            window: Window::default(),
            unwrapped: Unwrapped::default(),
            files: FileChanges::default(),
            lost: Vec::new(),
            is_mendable: false,
            damaged: RoaringTreemap::new(),
        }
    }

    /// Moves the log out, and leaves one without messages or files.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.disk.clone(), self.group))
    }

    pub fn group(&self) -> GroupId {
        self.group
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The highest sequence that was ever used.
    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    /// The time of the last message that was ever appended.
    pub fn last_time(&self) -> i64 {
        self.last_time
    }

    /// The sequence of the oldest message.
    pub fn first_seq(&self) -> Option<u64> {
        self.segments.front().and_then(|segment| Some(segment.absolute(segment.live.min()?)))
    }

    pub fn subjects(&self) -> &impl SubjectIndex {
        &self.subjects
    }

    /// Uses up the sequences through `seq`.
    pub fn skip_to(&mut self, seq: u64) {
        self.last_seq = self.last_seq.max(seq);
    }

    /// As [`MessageLog::skip_to`], for a last message that is gone and whose time is known.
    pub fn end_at(&mut self, seq: u64, time: i64) {
        if seq > self.last_seq && time != 0 {
            self.last_time = time;
        }
        self.skip_to(seq);
    }

    fn name(&self, file: u64) -> Name {
        Name::Segment { group: self.group, file }
    }

    /// The last segment that starts at or before `seq`, or else the first.
    fn segment_index(&self, seq: u64) -> usize {
        self.segments.partition_point(|segment| segment.base <= seq).saturating_sub(1)
    }

    fn segment_holding(&self, seq: u64) -> Option<usize> {
        let index = self.segment_index(seq);
        self.segments.get(index)?.holds(seq).then_some(index)
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.segment_holding(seq).is_some()
    }

    /// The first message at or behind `seq`.
    pub fn next_seq(&self, seq: u64) -> Option<u64> {
        self.segments.range(self.segment_index(seq)..).find_map(|segment| segment.next(seq))
    }

    /// The last message at or before `seq`.
    pub fn previous_seq(&self, seq: u64) -> Option<u64> {
        let end = self.segments.partition_point(|segment| segment.base <= seq);
        self.segments.range(..end).rev().find_map(|segment| {
            Some(segment.absolute(segment.live.range(..=segment.relative(seq)).next_back()?))
        })
    }

    /// The number of messages at or behind `seq`.
    pub fn count_from(&self, seq: u64) -> u64 {
        let segments = self.segments.range(self.segment_index(seq)..);
        segments.map(|segment| segment.live.range_cardinality(segment.relative(seq)..)).sum()
    }

    /// Every message's sequence, in order.
    pub fn seqs(&self) -> impl Iterator<Item = u64> {
        self.segments
            .iter()
            .flat_map(|segment| segment.live.iter().map(|relative| segment.absolute(relative)))
    }

    /// The message with this sequence, if there is one.
    pub fn locate(&mut self, seq: u64) -> io::Result<Option<Located>> {
        Ok(self.slot_of(seq)?.map(|(index, place)| self.located(index, place)))
    }

    fn located(&self, index: usize, place: usize) -> Located {
        let segment = &self.segments[index];
        let slot = segment.slots()[place];
        Located {
            seq: segment.absolute(slot.relative),
            time: slot.time,
            len: slot.len.into(),
            subject: slot.subject,
        }
    }

    /// Removes a message that was located since the last removal.
    pub fn remove(&mut self, message: Located) {
        let Some(index) = self.segment_holding(message.seq) else { return };
        let segment = &mut self.segments[index];
        segment.live.remove(segment.relative(message.seq));
        // A record that a peer has lent may be longer than the one that was counted.
        segment.live_bytes = segment.live_bytes.saturating_sub(message.len);
        self.uncount(message);
        if self.is_in_memory {
            self.pack_if_mostly_dead(index);
        }
        self.drop_if_empty(index);
    }

    fn uncount(&mut self, message: Located) {
        if !self.damaged.is_empty() {
            self.damaged.remove(message.seq);
        }
        self.count -= 1;
        self.bytes = self.bytes.saturating_sub(message.len);
        self.subjects.set(message.subject, self.subjects.tally(message.subject).without(message.seq));
    }

    /// Removes every message.
    pub fn clear(&mut self) {
        // A tail with reservations stays, and its table's subjects are about to mean nothing.
        for segment in &mut self.segments {
            (segment.live, segment.live_bytes, segment.table) = (Default::default(), 0, None);
        }
        (0..self.segments.len()).rev().for_each(|index| self.drop_if_empty(index));
        self.drop_empty_tail();
        (self.subjects, self.subjects_replaced) = (MemoryIndex::default(), true);
        (self.count, self.bytes) = (0, 0);
        self.damaged.clear();
    }

    fn is_tail(&self, index: usize) -> bool {
        self.tail.is_some() && index + 1 == self.segments.len()
    }

    fn drop_if_empty(&mut self, index: usize) {
        if self.segments[index].live.is_empty()
            && !self.is_tail(index)
            && let Some(segment) = self.segments.remove(index)
        {
            self.retire(&segment);
        }
    }

    fn drop_empty_tail(&mut self) {
        let is_empty = self.segments.back().is_some_and(|segment| segment.live.is_empty());
        if is_empty && self.tail.take_if(|tail| !tail.has_promises()).is_some() {
            self.drop_if_empty(self.segments.len() - 1);
        }
    }

    /// A file that a checkpoint names must outlive that checkpoint. Any other keeps its space as long,
    /// since replay may need that to make it again.
    fn retire(&mut self, segment: &Segment) {
        if !self.is_in_memory {
            self.files.obsolete.push(self.name(segment.file));
        }
    }

    /// Whether a checkpoint would give disk space back.
    pub fn holds_obsolete_files(&self) -> bool {
        !self.files.obsolete.is_empty()
    }

    /// Whether the next checkpoint must be one that erases.
    pub fn holds_erased_files(&self) -> bool {
        !self.files.erased.is_empty()
    }

    /// All the files, for the checkpoint that records the group's deletion.
    pub fn into_files(mut self) -> FileChanges {
        if self.is_in_memory {
            return FileChanges::default();
        }
        self.disk.deleted.lock().insert(self.group);
        let files =
            self.segments.iter().map(|segment| segment.file).chain(self.next.iter().map(|next| next.file));
        let names: Vec<_> = files.map(|file| self.name(file)).collect();
        self.files.obsolete.extend(names);
        self.files
    }
}
