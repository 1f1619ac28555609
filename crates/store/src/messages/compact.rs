//! Gives space back by copying what is left of mostly dead segments into new files, and by compressing.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering;

use roaring::RoaringBitmap;

use super::segment::Segment;
use super::tail::{LARGEST_SEGMENT, SMALLEST_SEGMENT};
use super::{Located, MessageLog};
use crate::journal::SHORT_OF_SPACE;
use crate::parcel;

/// One rewrite reads at most this much, which bounds the pause that it causes.
const MOST_READ: u64 = 4 * LARGEST_SEGMENT;
/// One call compresses segments until it has read this much, for the same reason.
const MOST_COMPRESSED: u64 = 2 * LARGEST_SEGMENT;
/// An empty last segment below this size is cheaper to keep than to make again.
const WORTH_DROPPING: u64 = 64 << 10;

fn is_sparse(segment: &Segment) -> bool {
    3 * segment.live_bytes < segment.held_bytes
}

impl MessageLog {
    /// Whether [`MessageLog::compact`] compresses the segments that have ended. One that is compressed
    /// stays so until it is rewritten for another reason. A log in memory is never compressed.
    pub fn set_compression(&mut self, compresses: bool) {
        self.compresses = compresses;
    }

    /// Rewrites one run of sparse or tiny segments, and compresses some. True if it did either, and
    /// there may be more to do.
    pub fn compact(&mut self) -> io::Result<bool> {
        if self.is_in_memory {
            return Ok(self.compact_in_memory());
        }
        let has_joined = self.join_wasteful()?;
        Ok(self.compress_some()? || has_joined)
    }

    /// Compressing can wait, so it never takes the last of the disk.
    fn compress_some(&mut self) -> io::Result<bool> {
        let mut read = 0;
        while self.compresses && read < MOST_COMPRESSED {
            let is_plain = |segment: &Segment| !segment.layout.is_compressed;
            let Some(index) = self.segments.range(..self.sealed_count()).position(is_plain) else { break };
            let segment = &self.segments[index];
            if self.disk.free_bytes()? < self.copy_len(segment) + self.left_for_others() {
                break;
            }
            read += segment.len;
            self.rewrite(index..index + 1, None)?.iter().for_each(|old| self.retire(old));
        }
        Ok(read > 0)
    }

    fn sealed_count(&self) -> usize {
        self.segments.len() - usize::from(self.tail.is_some())
    }

    /// About the most that a copy of what is left of a segment takes.
    fn copy_len(&self, segment: &Segment) -> u64 {
        if !self.compresses {
            return segment.live_bytes + segment.live.len() * self.record_overhead();
        }
        // Two parcels in a row hold more than a block's worth, and S2 adds next to nothing.
        let incompressible = segment.live_bytes + segment.live_bytes / 256 + 2 * parcel::OVERHEAD as u64;
        if segment.layout.is_compressed { incompressible.min(2 * segment.len) } else { incompressible }
    }

    fn join_wasteful(&mut self) -> io::Result<bool> {
        if self.tail.as_ref().is_some_and(|tail| tail.len() >= WORTH_DROPPING) {
            self.drop_empty_tail();
        }
        let has_sparse_tail = self.tail.as_ref().is_some_and(|tail| !tail.has_promises())
            && self.segments.back().is_some_and(|last| last.len >= WORTH_DROPPING && is_sparse(last));
        if !has_sparse_tail && self.run_to_compact(u64::MAX).is_none() {
            return Ok(false);
        }
        let free = self.disk.free_bytes()?;
        if has_sparse_tail && free < SHORT_OF_SPACE {
            self.seal()?;
        }
        let room = (free + self.disk.reserve().held).saturating_sub(self.left_for_others());
        let Some(run) = self.run_to_compact(room) else { return Ok(false) };
        let kept: u64 = self.segments.range(run.clone()).map(|segment| self.copy_len(segment)).sum();
        if free < kept + self.left_for_others() {
            self.disk.spend_reserve();
        }
        self.rewrite(run, None)?.iter().for_each(|old| self.retire(old));
        Ok(true)
    }

    /// The space that a copy must leave free. The old files go only with a checkpoint, which needs some.
    fn left_for_others(&self) -> u64 {
        self.disk.reserve().wanted / 2 + self.disk.replay_bytes.load(Ordering::Relaxed)
    }

    fn run_to_compact(&self, room: u64) -> Option<Range<usize>> {
        let sealed = self.sealed_count();
        let is_wasteful = |segment: &Segment| {
            is_sparse(segment) || segment.held_bytes.max(segment.len) < SMALLEST_SEGMENT / 2
        };
        (0..sealed).find_map(|start| {
            let (first, mut read, mut kept, mut copied) = (&self.segments[start], 0, 0, 0);
            let run = self.segments.range(start..sealed).take_while(|segment| {
                let is_first = read == 0;
                read += segment.held_bytes.max(segment.len);
                kept += segment.live_bytes;
                copied += self.copy_len(segment);
                let fits = copied <= room && (is_first || (read <= MOST_READ && kept <= LARGEST_SEGMENT));
                fits && is_wasteful(segment) && first.reaches(segment.last_seq())
            });
            let count = run.count();
            (count > 1 || (count == 1 && is_sparse(first))).then_some(start..start + count)
        })
    }

    /// Removes a message, and has the next checkpoint zero the file that held it.
    /// That takes room for a copy of the rest of the file. If the disk is full, the caller should remove
    /// the message instead, and say so: waiting would hold up the removals that make room.
    pub fn erase(&mut self, seq: u64) -> io::Result<()> {
        while let Some((index, place)) = self.slot_of(seq)? {
            if self.is_in_memory {
                self.erase_in_memory(index, place);
                return Ok(());
            }
            if self.disk.free_bytes()? < self.copy_len(&self.segments[index]) + self.left_for_others() {
                if self.disk.replay_bytes.load(Ordering::Relaxed) == 0 {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                // An erasure that is replayed was never confirmed, and must not keep the store shut.
                log::warn!(
                    "JetStream has no room to erase message {seq} of group {}, and only removes it",
                    self.group
                );
                self.locate(seq)?.into_iter().for_each(|message| self.remove(message));
                return Ok(());
            }
            if self.is_tail(index) {
                self.seal_early()?;
            }
            let message = self.locate(seq)?;
            for old in self.rewrite(index..index + 1, message)? {
                self.files.erased.push(self.name(old.file));
            }
        }
        Ok(())
    }

    /// Replaces sealed segments by one, and returns them. If it finds damage instead, it deals with
    /// that and returns none.
    fn rewrite(&mut self, run: Range<usize>, without: Option<Located>) -> io::Result<Vec<Segment>> {
        let (mut file, mut records) = (self.new_file(self.compresses)?, Vec::new());
        let (base, last_time) = (self.segments[run.start].base, self.segments[run.end - 1].last_time);
        let (mut live, mut damaged) = (RoaringBitmap::new(), Vec::new());
        for index in run.clone() {
            let mut found = 0;
            for (_, record) in self.live_records(index, &self.read_segment(index)?) {
                found += 1;
                if without.is_some_and(|message| message.seq == record.record.seq) {
                    continue;
                } else if !record.is_whole(self.group) {
                    damaged.push(record.record.seq);
                }
                live.insert((record.record.seq - base) as u32);
                records.extend_from_slice(record.bytes);
            }
            if found < self.segments[index].live.len() {
                return self.lose_missing(index).map(|()| Vec::new());
            }
        }
        for &seq in &damaged {
            self.locate(seq)?.into_iter().try_for_each(|message| self.lose(message))?;
        }
        if !damaged.is_empty() {
            return Ok(Vec::new());
        }

        file.push_all(&records)?;
        let len = file.len();
        if !live.is_empty() {
            file.flush(&self.disk).inspect_err(|_| self.disk.discard(self.name(file.file)))?;
        }
        let old = self.segments.drain(run.clone()).collect();
        without.into_iter().for_each(|message| self.uncount(message));
        if !live.is_empty() {
            live.optimize();
            let (live_bytes, layout) = (records.len() as u64, file.layout);
            let empty = Segment::new(file.file, base, len, None);
            let segment = Segment { live, live_bytes, held_bytes: live_bytes, last_time, layout, ..empty };
            self.segments.insert(run.start, segment);
        }
        Ok(old)
    }
}
