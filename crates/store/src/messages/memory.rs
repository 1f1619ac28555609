//! Logs without files. Each segment holds its own records and keeps its table, and none is a tail.

use std::ops::Range;
use std::sync::Arc;

use super::segment::{Segment, Slot, Table};
use super::subjects::MemoryIndex;
use super::{MessageLog, SubjectId};
use crate::record::{self, Found, Record};
use crate::{Disk, GroupId};

/// What nats-server's memory store counts for a message, besides subject, headers and payload.
const COUNTED_OVERHEAD: usize = 16;
/// A segment is ended at an eighth of its stream's size, within these bounds.
const SMALLEST_SEGMENT: u64 = 64 << 10;
const LARGEST_SEGMENT: u64 = 2 << 20;
/// Fewer dead bytes than this are not worth a copy in the middle of a removal.
const WORTH_PACKING: u64 = 4 << 10;
/// One upkeep copies about this much at most, which bounds the pause that it causes.
const MOST_COPIED: u64 = 32 << 20;

impl MessageLog {
    /// A log that has no files, and is gone when the server stops.
    pub fn in_memory(disk: Arc<Disk>, group: GroupId) -> Self {
        Self { is_in_memory: true, ..Self::new(disk, group) }
    }

    /// Whether it was made by [`MessageLog::in_memory`].
    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    /// What a message adds to [`MessageLog::bytes`].
    pub fn counted_len(&self, subject: &[u8], headers: &[u8], payload: &[u8]) -> u64 {
        if self.is_in_memory {
            (COUNTED_OVERHEAD + subject.len() + headers.len() + payload.len()) as u64
        } else {
            record::stored_len(subject, headers, payload) as u64
        }
    }

    /// The bytes that a log in memory has taken for its records and their tables.
    pub fn resident_bytes(&self) -> u64 {
        let resident = self.segments.iter().filter(|_| self.is_in_memory);
        resident.map(|segment| (segment.records.capacity() + size_of_val(segment.slots())) as u64).sum()
    }

    pub(super) fn append_in_memory(&mut self, found: &Found<'_>) -> SubjectId {
        let Record { seq, subject, headers, payload, .. } = found.record;
        let full = (self.bytes / 8).clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT);
        let has_room = |last: &Segment| last.reaches(seq) && last.len + found.bytes.len() as u64 <= full;
        if !self.segments.back().is_some_and(has_room) {
            if let Some(last) = self.segments.back_mut() {
                last.records.shrink_to_fit();
                last.table.iter_mut().for_each(Table::shrink);
            }
            self.segments.push_back(Segment::new(0, seq, 0, Some(Table::resident(Vec::new()))));
        }
        let last = self.segments.len() - 1;
        self.segments[last].records.extend_from_slice(found.bytes);
        self.count_appended(&found.record, self.counted_len(subject, headers, payload), found.bytes.len())
    }

    pub(super) fn read_in_memory(&self, index: usize, place: usize) -> Option<Record<'_>> {
        let segment = &self.segments[index];
        Found::unchecked(bytes_of(segment, segment.slots()[place])).map(|found| found.record)
    }

    pub(super) fn erase_in_memory(&mut self, index: usize, place: usize) {
        let (message, segment) = (self.located(index, place), &mut self.segments[index]);
        let slot = segment.slots()[place];
        let len = bytes_of(segment, slot).len();
        segment.records[slot.offset as usize..][..len].fill(0);
        self.remove(message);
    }

    /// Waits until three quarters are dead, so that removing from the front copies little.
    pub(super) fn pack_if_mostly_dead(&mut self, index: usize) {
        let Segment { live_bytes, held_bytes, .. } = self.segments[index];
        if live_bytes > 0 && held_bytes >= 4 * live_bytes + WORTH_PACKING {
            self.pack(index..index + 1);
        }
    }

    /// Packs segments that are half dead, and joins small ones. True if there may be more to do.
    pub(super) fn compact_in_memory(&mut self) -> bool {
        if self.count == 0 {
            self.subjects = MemoryIndex::default();
        }
        let (mut start, mut copied) = (0, 0);
        while start < self.segments.len() && copied < MOST_COPIED {
            let (first, mut kept) = (&self.segments[start], 0);
            let small = self.segments.range(start..).take_while(|segment| {
                kept += segment.live_bytes;
                kept <= SMALLEST_SEGMENT / 2 && first.reaches(segment.last_seq())
            });
            let count = small.count().max(1);
            if count > 1 || first.held_bytes > 2 * first.live_bytes {
                self.pack(start..start + count);
                copied += self.segments[start].len;
            }
            start += 1;
        }
        self.segments.shrink_to(2 * self.segments.len());
        copied >= MOST_COPIED
    }

    /// Replaces segments by one that holds only what is left of them.
    fn pack(&mut self, run: Range<usize>) {
        let mut packed = Segment::new(0, self.segments[run.start].base, 0, None);
        let mut slots = Vec::new();
        for segment in self.segments.range(run.clone()) {
            for &slot in segment.slots().iter().filter(|slot| segment.live.contains(slot.relative)) {
                let relative = packed.relative(segment.absolute(slot.relative));
                slots.push(Slot { relative, offset: packed.records.len() as u32, ..slot });
                packed.records.extend_from_slice(bytes_of(segment, slot));
                packed.live.insert(relative);
            }
            packed.live_bytes += segment.live_bytes;
            packed.last_time = segment.last_time;
        }
        packed.records.shrink_to_fit();
        packed.live.optimize();
        slots.shrink_to_fit();
        (packed.len, packed.held_bytes) = (packed.records.len() as u64, packed.live_bytes);
        packed.table = Some(Table::resident(slots));
        self.segments.drain(run.start + 1..run.end);
        self.segments[run.start] = packed;
    }
}

fn bytes_of(segment: &Segment, slot: Slot) -> &[u8] {
    Found::unchecked(&segment.records[slot.offset as usize..]).expect("a live slot has its record").bytes
}
