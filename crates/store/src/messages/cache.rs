//! Reading records, and the tables and buffers that are kept to make that quick.

use std::io;

use super::parcels::Image;
use super::segment::{Slot, Table};
use super::{MessageLog, SubjectIndex};
use crate::header::{HEADER_LEN, Header};
use crate::record::{self, Digest, Found, Record};

const MOST_READ_AHEAD: usize = 256 << 10;

/// The bytes that were read last.
#[derive(Default)]
pub(super) struct Window {
    file: u64,
    offset: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn bytes_from(&self, file: u64, slot: Slot) -> Option<&[u8]> {
        let start = u64::from(slot.offset).checked_sub(self.offset).filter(|_| file == self.file)?;
        self.bytes.get(start as usize..)
    }
}

impl MessageLog {
    /// The message with this sequence, if there is one and it is whole. The `ahead` messages that
    /// follow it are read along, for a caller that will want them next.
    pub fn read(&mut self, seq: u64, ahead: usize) -> io::Result<Option<Record<'_>>> {
        let Some((index, place)) = self.slot_of(seq)? else { return Ok(None) };
        if self.is_in_memory {
            return Ok(self.read_in_memory(index, place));
        }
        if self.segments[index].layout.has_parcels() {
            return self.read_from_parcel(index, place, ahead);
        }
        if self.bytes_of(index, place).is_none() {
            self.fill_window(index, place, ahead)?;
        }
        let found = self.bytes_of(index, place).and_then(|bytes| Found::at(bytes, self.group));
        if !found.is_some_and(|found| found.record.seq == seq && found.is_whole(self.group)) {
            self.lose(self.located(index, place))?;
            return Ok(None);
        }
        Ok(self.bytes_of(index, place).and_then(Found::unchecked).map(|found| found.record))
    }

    fn bytes_of(&self, index: usize, place: usize) -> Option<&[u8]> {
        let slot = self.segments[index].slots()[place];
        self.bytes_from(index, slot)?.get(..slot.len as usize)
    }

    /// What memory has of a segment from a slot's offset on.
    pub(super) fn bytes_from(&self, index: usize, slot: Slot) -> Option<&[u8]> {
        let segment = &self.segments[index];
        match self
            .tail
            .as_ref()
            .filter(|tail| tail.file == segment.file && u64::from(slot.offset) >= tail.written)
        {
            Some(tail) => tail.buffer.get(slot.offset as usize - tail.written as usize..),
            None => self.window.bytes_from(segment.file, slot),
        }
    }

    pub(super) fn fill_window(&mut self, index: usize, place: usize, ahead: usize) -> io::Result<()> {
        let (name, written) = (self.name(self.segments[index].file), self.written_len(index));
        let segment = &mut self.segments[index];
        let slots = &segment.slots()[place..];
        let (first, last) = (slots[0], slots[ahead.min(slots.len() - 1)]);
        let end = written.min(u64::from(last.offset) + segment.stored_len(last) as u64);
        let len = (end as usize - first.offset as usize).min(MOST_READ_AHEAD).max(segment.stored_len(first));
        (self.window.file, self.window.offset) = (0, first.offset.into());
        let Some(table) = &mut segment.table else { return Ok(()) };
        if table.reader.is_none() {
            table.reader = self.disk.open_if_present(name)?;
        }
        if let Some(reader) = &table.reader {
            reader.read_into(&mut self.window.bytes, self.window.offset, len)?;
            self.window.file = segment.file;
        }
        Ok(())
    }

    fn written_len(&self, index: usize) -> u64 {
        self.tail
            .as_ref()
            .filter(|_| self.is_tail(index))
            .map_or(self.segments[index].len, |tail| tail.written)
    }

    /// All of a segment. What its file lacks reads as zeroes, and so as damage.
    pub(super) fn read_segment(&self, index: usize) -> io::Result<Image> {
        let (name, written) = (self.name(self.segments[index].file), self.written_len(index) as usize);
        let mut bytes =
            self.disk.open_if_present(name)?.map_or(Ok(Vec::new()), |file| file.read(0, written))?;
        let header = Header::decode(&bytes, name).map_err(io::Error::other)?;
        if header.is_some_and(|header| header.layout != self.segments[index].layout) {
            return Err(io::Error::other(format!(
                "{name} has another key or compression than its checkpoint says. Restore the whole folder \
                 from one backup, or remove that file to give up its messages"
            )));
        }
        bytes.resize(written, 0);
        bytes.extend_from_slice(
            self.tail.as_ref().filter(|_| self.is_tail(index)).map_or(&[], |tail| &tail.buffer),
        );
        self.image_of(&self.segments[index], bytes)
    }

    /// The records in a segment that have not been removed, with their offsets in its image.
    pub(super) fn live_records<'a>(
        &'a self,
        index: usize,
        image: &'a Image,
    ) -> impl Iterator<Item = (usize, Found<'a>)> {
        let (segment, mut last) = (&self.segments[index], 0);
        record::scan(&image.bytes[HEADER_LEN..], self.group)
            .filter(move |(_, found)| {
                let is_next = found.record.seq > last && segment.holds(found.record.seq);
                last = if is_next { found.record.seq } else { last };
                is_next
            })
            .map(|(offset, found)| (HEADER_LEN + offset, found))
    }

    /// Reads the files back, and sums up their whole records behind `seq`, whether those count or not.
    pub fn digest_behind(&self, seq: u64) -> io::Result<Digest> {
        let mut digest = Digest::default();
        for index in self.segment_index(seq.saturating_add(1))..self.segments.len() {
            record::scan(&self.read_segment(index)?.bytes[HEADER_LEN..], self.group)
                .filter(|(_, found)| found.record.seq > seq && found.is_whole(self.group))
                .for_each(|(_, found)| digest.add(found.bytes));
        }
        Ok(digest)
    }

    /// The segment and the place in its table.
    pub(super) fn slot_of(&mut self, seq: u64) -> io::Result<Option<(usize, usize)>> {
        while let Some(index) = self.segment_holding(seq) {
            if self.load_table(index)? {
                return Ok(Some((index, self.segments[index].slot_index(seq))));
            }
        }
        Ok(None)
    }

    /// False if damage was found instead, and segments may have gone.
    pub(super) fn load_table(&mut self, index: usize) -> io::Result<bool> {
        if let Some(table) = &mut self.segments[index].table {
            table.mark_used();
            return Ok(true);
        }
        let (image, segment) = (self.read_segment(index)?, &self.segments[index]);
        let mut slots = Vec::with_capacity(segment.live.len() as usize);
        for (offset, Found { record, bytes }) in self.live_records(index, &image) {
            let same = slots
                .last()
                .map(|slot: &Slot| slot.subject)
                .filter(|&id| self.subjects.name(id) == record.subject);
            if let Some(subject) = same.or_else(|| self.subjects.find(record.subject)) {
                let (offset, len) = (image.stored_at(offset) as u32, bytes.len() as u32);
                slots.push(Slot {
                    time: record.time,
                    relative: segment.relative(record.seq),
                    offset,
                    len,
                    subject,
                });
            }
        }
        if (slots.len() as u64) < segment.live.len() {
            self.lose_missing(index)?;
            return Ok(false);
        }
        // One call may walk the whole stream, and cannot wait for its owner to trim the caches.
        while self.disk.cache_excess() > 0 && self.cached().count() > 2 {
            self.cached().min().into_iter().for_each(|(stamp, _)| self.evict_through(stamp));
        }
        self.segments[index].table = Some(Table::new(&self.disk, slots));
        Ok(true)
    }

    /// For each cached table: when it was last used, as a rising stamp, and its bytes.
    pub fn cached(&self) -> impl Iterator<Item = (u64, u64)> + use<'_> {
        let segments = self.segments.iter().take_while(|_| !self.is_in_memory);
        segments.flat_map(|segment| &segment.table).map(|table| (table.stamp, table.cost()))
    }

    /// Drops the tables that have not been used since `stamp`.
    pub fn evict_through(&mut self, stamp: u64) {
        self.segments
            .iter_mut()
            .take_while(|_| !self.is_in_memory)
            .for_each(|segment| drop(segment.table.take_if(|table| table.stamp <= stamp)));
    }

    /// Gives back buffers and descriptors. Tables stay until the budget needs their room.
    pub fn rest(&mut self) {
        (self.window, self.unwrapped) = Default::default();
        for table in self.segments.iter_mut().flat_map(|segment| &mut segment.table) {
            if !std::mem::take(&mut table.was_used) {
                table.reader = None;
            }
        }
        if self.flush().is_ok() {
            self.tail.iter_mut().for_each(|tail| (tail.handle, tail.buffer) = (None, Vec::new()));
            self.next.iter_mut().for_each(|next| next.handle = None);
        }
    }

    /// Whether [`MessageLog::rest`] has nothing left to give back.
    pub fn is_at_rest(&self) -> bool {
        !self.write_failed
            && self.segments.iter().flat_map(|segment| &segment.table).all(|table| table.reader.is_none())
    }
}
