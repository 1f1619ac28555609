//! Writing to the last segment, and taking disk space for it ahead.

use std::io;
use std::sync::atomic::Ordering;

use super::segment::{Segment, Slot, Table};
use super::subjects::SAVED_ENTRY;
use super::{MessageLog, SubjectId, SubjectIndex};
use crate::crypto::Encryptor;
use crate::fs::{File, Mode};
use crate::header::{HEADER_LEN, Header, Layout};
use crate::name::Name;
use crate::record::{Found, Record};
use crate::{Disk, GroupId, parcel};

/// A segment is ended at a quarter of its stream's size, within these bounds: space comes back a
/// segment at a time, and a small stream should not sit on much more than it holds.
pub(super) const SMALLEST_SEGMENT: u64 = 512 << 10;
pub(super) const LARGEST_SEGMENT: u64 = 8 << 20;
/// Records gather up to this size before they go to the page cache. The journal has them meanwhile.
const BUFFERED: usize = 32 << 10;
const SMALLEST_STEP: u64 = 16 << 10;
const LARGEST_STEP: u64 = 2 << 20;

/// A segment file that is being written, or is about to be.
pub(super) struct Growing {
    pub file: u64,
    group: GroupId,
    pub layout: Layout,
    encryptor: Option<Encryptor>,
    pub handle: Option<Box<dyn File>>,
    /// How much disk space the file has taken. `None` until it has been cut back to `written`.
    allocated: Option<u64>,
    /// The file's length once every message that has a reservation in it has come.
    promised: u64,
    pub written: u64,
    /// The bytes behind `written`.
    pub buffer: Vec<u8>,
}

impl Growing {
    fn new(group: GroupId, file: u64, layout: Layout, encryptor: Option<Encryptor>, len: u64) -> Self {
        let (handle, allocated, buffer) = (None, None, Vec::new());
        Self { file, group, layout, encryptor, handle, allocated, promised: len, written: len, buffer }
    }

    /// A file with only a header. The first write makes it.
    pub fn create(disk: &Disk, group: GroupId, file: u64, is_compressed: bool) -> io::Result<Self> {
        let encryptor = disk.new_encryptor()?;
        let layout = Layout::of(encryptor.as_ref(), is_compressed);
        let buffer = Header { seed: 0, size: 0, layout }.encode(Name::Segment { group, file }).to_vec();
        Ok(Self { buffer, ..Self::new(group, file, layout, encryptor, 0) })
    }

    /// Goes on behind a segment's good bytes.
    pub fn resume(disk: &Disk, group: GroupId, segment: &Segment) -> io::Result<Self> {
        let name = Name::Segment { group, file: segment.file };
        let key = disk.key_for(segment.layout.mark, name).map_err(io::Error::other)?;
        let encryptor = key.map(|key| Encryptor::new(disk, key)).transpose()?;
        Ok(Self::new(group, segment.file, segment.layout, encryptor, segment.len))
    }

    /// Buffers a record for a file that is not compressed, and says how many bytes that took.
    fn push(&mut self, record: &[u8]) -> usize {
        let before = self.buffer.len();
        match &mut self.encryptor {
            Some(encryptor) => parcel::wrap(record, self.group.0, Some(encryptor), &mut self.buffer),
            None => self.buffer.extend_from_slice(record),
        }
        self.buffer.len() - before
    }

    /// Buffers all the records that a file will have.
    pub fn push_all(&mut self, records: &[u8]) -> io::Result<()> {
        let (seed, buffer) = (self.group.0, &mut self.buffer);
        match (self.layout.is_compressed, self.encryptor.as_mut()) {
            (true, encryptor) => parcel::wrap_compressed(records, seed, encryptor, buffer)?,
            (false, Some(encryptor)) => parcel::wrap_each(records, seed, encryptor, buffer),
            (false, None) => buffer.extend_from_slice(records),
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn open(&mut self, disk: &Disk) -> io::Result<&dyn File> {
        let handle = match self.handle.take() {
            Some(handle) => handle,
            None => disk.open(Name::Segment { group: self.group, file: self.file }, Mode::Create)?,
        };
        if self.allocated.is_none() {
            // What lies behind was written after the checkpoint, and replay may lay it out differently.
            handle.truncate(self.written)?;
            self.allocated = Some(self.written);
        }
        Ok(&**self.handle.insert(handle))
    }

    fn promise(&mut self, disk: &Disk, bytes: u64) -> io::Result<()> {
        let needed = self.promised.max(self.len()) + bytes;
        let has = self.allocated.unwrap_or(self.written);
        if needed > has {
            disk.check_reserve()?;
            let ample = needed + has.clamp(SMALLEST_STEP, LARGEST_STEP);
            let file = self.open(disk)?;
            // A failed attempt may have taken part of the space, which others need more.
            let take = |end| file.allocate(has, end).map(|()| end).inspect_err(|_| drop(file.truncate(has)));
            self.allocated = Some(take(ample).or_else(|_| take(needed))?);
        }
        self.promised = needed;
        Ok(())
    }

    fn write(&mut self, disk: &Disk, bytes: &[u8]) -> io::Result<()> {
        let offset = self.written;
        self.open(disk)?.write_all_at(bytes, offset)?;
        self.written += bytes.len() as u64;
        self.allocated = self.allocated.max(Some(self.written));
        Ok(())
    }

    pub fn flush(&mut self, disk: &Disk) -> io::Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let result = self.write(disk, &buffer);
        if result.is_ok() {
            buffer.clear();
            buffer.shrink_to(2 * BUFFERED);
        }
        self.buffer = buffer;
        result
    }

    /// Writes what is buffered, and gives back the space that was taken ahead.
    fn finish(&mut self, disk: &Disk) -> io::Result<()> {
        self.flush(disk)?;
        let len = self.written;
        self.open(disk)?.truncate(len)
    }

    pub fn has_promises(&self) -> bool {
        self.promised > self.len()
    }
}

impl MessageLog {
    /// Takes disk space for a record that will be appended, in turn, after those reserved before it.
    pub fn reserve(&mut self, len: usize) -> io::Result<()> {
        if self.is_in_memory {
            return Ok(());
        }
        if self.write_failed {
            self.flush()?;
        }
        let (full, len) = (self.segment_size(), len as u64 + self.record_overhead());
        if let Some(tail) =
            self.tail.as_mut().filter(|tail| self.next.is_none() && tail.promised.max(tail.len()) < full)
        {
            return tail.promise(&self.disk, len);
        }
        let next = self.take_next()?;
        self.next.insert(next).promise(&self.disk, len)
    }

    /// What a record takes in a new file that is not compressed, besides its own bytes.
    pub(super) fn record_overhead(&self) -> u64 {
        if self.disk.keys.is_some() { parcel::OVERHEAD as u64 } else { 0 }
    }

    fn segment_size(&self) -> u64 {
        (self.bytes / 4).clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT)
    }

    pub(super) fn new_file(&mut self, is_compressed: bool) -> io::Result<Growing> {
        self.last_file += 1;
        Growing::create(&self.disk, self.group, self.last_file, is_compressed)
    }

    fn take_next(&mut self) -> io::Result<Growing> {
        self.next.take().map_or_else(|| self.new_file(false), Ok)
    }

    /// Adds a committed message. Its sequence is above all before it; those between count as removed.
    /// A write that fails is kept in memory and tried again, and refuses reservations meanwhile.
    pub fn append(&mut self, found: &Found<'_>) -> io::Result<SubjectId> {
        let (record, len) = (found.record, found.bytes.len() as u64);
        assert!(record.seq > self.last_seq);
        if self.is_in_memory {
            return Ok(self.append_in_memory(found));
        }
        if self.needs_new_segment(record.seq) {
            self.start_segment(record.seq)?;
        }
        let tail = self.tail.as_mut().expect("a segment was started if there was none");
        let stored = tail.push(found.bytes);
        if tail.buffer.len() >= BUFFERED && !self.write_failed {
            self.write_failed = tail.flush(&self.disk).is_err();
        }
        let subject = self.count_appended(&record, len, stored);
        if self.subjects.tally(subject).count == 1 {
            self.disk.unsaved_bytes.fetch_add((record.subject.len() + SAVED_ENTRY) as u64, Ordering::Relaxed);
        }
        Ok(subject)
    }

    /// Takes note of a message that counts as `len` bytes, and has made the last segment `stored` longer.
    #[inline(always)]
    pub(super) fn count_appended(&mut self, record: &Record<'_>, len: u64, stored: usize) -> SubjectId {
        let segment = self.segments.back_mut().expect("the message is in a segment");
        let subject = self.subjects.add(record.subject, record.seq);
        let relative = segment.relative(record.seq);
        if let Some(table) = &mut segment.table {
            let (offset, len) = (segment.len as u32, len as u32);
            table.push(Slot { time: record.time, relative, offset, len, subject });
        }
        // As a range, so that the set starts as one run and stays one.
        segment.live.insert_range(relative..=relative);
        segment.live_bytes += len;
        segment.held_bytes += len;
        segment.len += stored as u64;
        segment.last_time = record.time;
        self.count += 1;
        self.bytes += len;
        (self.last_seq, self.last_time) = (record.seq, record.time);
        subject
    }

    fn needs_new_segment(&self, seq: u64) -> bool {
        let (Some(tail), Some(segment)) = (&self.tail, self.segments.back()) else { return true };
        let is_full = self.next.is_some() || tail.len() >= self.segment_size();
        !segment.reaches(seq) || (is_full && !tail.has_promises() && !self.write_failed)
    }

    fn start_segment(&mut self, base: u64) -> io::Result<()> {
        if let Err(error) = self.seal() {
            self.write_failed = true;
            return if self.segments.back().is_some_and(|last| last.reaches(base)) {
                Ok(())
            } else {
                Err(error)
            };
        }
        let tail = self.take_next()?;
        let table = Table::new(&self.disk, Vec::new());
        let segment = Segment::new(tail.file, base, HEADER_LEN as u64, Some(table));
        self.segments.push_back(Segment { layout: tail.layout, ..segment });
        self.tail = Some(tail);
        Ok(())
    }

    /// Ends the last segment.
    pub(super) fn seal(&mut self) -> io::Result<()> {
        let (Some(tail), Some(segment)) = (&mut self.tail, self.segments.back_mut()) else { return Ok(()) };
        tail.finish(&self.disk)?;
        if segment.saved_len == segment.len {
            // What was cut off may be a message that is erased later, so the cut must reach the disk.
            self.files.unsynced.push(segment.unsynced(self.group));
        }
        segment.table.iter_mut().for_each(Table::shrink);
        self.tail = None;
        self.drop_if_empty(self.segments.len() - 1);
        Ok(())
    }

    /// Ends the last segment while messages may still have reservations in it. They move to the next.
    pub(super) fn seal_early(&mut self) -> io::Result<()> {
        let owed = self.tail.as_ref().map_or(0, |tail| tail.promised.saturating_sub(tail.len()));
        if owed == 0 {
            return self.seal();
        }
        let next = self.take_next()?;
        self.next.insert(next).promise(&self.disk, owed)?;
        self.tail.iter_mut().for_each(|tail| tail.promised = 0);
        self.seal()
    }

    /// Hands buffered records to the page cache.
    pub fn flush(&mut self) -> io::Result<()> {
        let result = self.tail.as_mut().map_or(Ok(()), |tail| tail.flush(&self.disk));
        self.write_failed = result.is_err();
        result
    }

    /// Gives up the oldest reservation, whose message is not to be kept.
    pub fn forgo(&mut self, len: usize) {
        let mut left = len as u64 + self.record_overhead();
        for file in self.tail.iter_mut().chain(&mut self.next) {
            let given = left.min(file.promised.saturating_sub(file.len()));
            (file.promised, left) = (file.promised - given, left - given);
        }
    }

    /// Forgets all reservations, when their messages will not come.
    pub fn cancel_reservations(&mut self) {
        self.tail.iter_mut().chain(&mut self.next).for_each(|file| file.promised = 0);
    }
}
