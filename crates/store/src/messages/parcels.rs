//! Reading segments that are compressed or encrypted. A slot's offset there is that of its parcel.

use std::io;

use super::MessageLog;
use super::segment::{Segment, Slot};
use crate::crypto::FileKey;
use crate::header::HEADER_LEN;
use crate::parcel::{self, Parcel};
use crate::record::{Found, Record};

/// A segment as it would be without compression and encryption, less its damaged parcels.
pub(super) struct Image {
    pub bytes: Vec<u8>,
    /// For each parcel: where its records start in `bytes`, and where it starts in the file.
    parcels: Vec<(usize, usize)>,
}

impl Image {
    /// The offset in the file from which the record at `offset` is read.
    pub fn stored_at(&self, offset: usize) -> usize {
        let before = self.parcels.partition_point(|&(start, _)| start <= offset);
        self.parcels[..before].last().map_or(offset, |&(_, stored_at)| stored_at)
    }
}

/// The records of the parcel that was read last.
#[derive(Default)]
pub(super) struct Unwrapped {
    /// Its file, and its offset there.
    place: Option<(u64, u32)>,
    records: Vec<u8>,
    /// Where the record starts that was found last, since the next read is likely to follow it.
    cursor: usize,
}

impl Unwrapped {
    /// Moves the cursor to a record, if it is there.
    fn seek(&mut self, seq: u64) -> Option<Found<'_>> {
        let at = |offset: usize| Found::unchecked(&self.records[offset..]);
        if at(self.cursor).is_none_or(|found| found.record.seq > seq) {
            self.cursor = 0;
        }
        loop {
            let found = at(self.cursor)?;
            if found.record.seq == seq {
                return Some(found);
            }
            self.cursor += found.bytes.len();
        }
    }
}

impl MessageLog {
    fn key_of(&self, segment: &Segment) -> io::Result<Option<FileKey>> {
        self.disk.key_for(segment.layout.mark, self.name(segment.file)).map_err(io::Error::other)
    }

    pub(super) fn image_of(&self, segment: &Segment, stored: Vec<u8>) -> io::Result<Image> {
        if !segment.layout.has_parcels() {
            return Ok(Image { bytes: stored, parcels: Vec::new() });
        }
        let mut image = Image { bytes: vec![0; HEADER_LEN], parcels: Vec::new() };
        let mut parcels = parcel::scan(&stored[HEADER_LEN..], self.group.0).peekable();
        // A file that is lost must not keep the store shut for want of a key that has been replaced.
        let key = if parcels.peek().is_some() { self.key_of(segment)? } else { None };
        for (offset, parcel) in parcels {
            image.parcels.push((image.bytes.len(), HEADER_LEN + offset));
            parcel.unwrap_onto(key.as_ref(), segment.layout.is_compressed, &mut image.bytes);
        }
        Ok(image)
    }

    pub(super) fn read_from_parcel(
        &mut self,
        index: usize,
        place: usize,
        ahead: usize,
    ) -> io::Result<Option<Record<'_>>> {
        let (message, group) = (self.located(index, place), self.group);
        let segment = &self.segments[index];
        if self.unwrapped.place != Some((segment.file, segment.slots()[place].offset)) {
            self.unwrap_parcel(index, place, ahead)?;
        }
        if !self.unwrapped.seek(message.seq).is_some_and(|found| found.is_whole(group)) {
            self.lose(message)?;
            return Ok(None);
        }
        Ok(self.unwrapped.seek(message.seq).map(|found| found.record))
    }

    fn parcel_of(&self, index: usize, slot: Slot) -> Option<Parcel<'_>> {
        Parcel::at(self.bytes_from(index, slot)?, self.group.0)
    }

    fn unwrap_parcel(&mut self, index: usize, place: usize, ahead: usize) -> io::Result<()> {
        let slot = self.segments[index].slots()[place];
        if self.parcel_of(index, slot).is_none() {
            self.fill_window(index, place, ahead)?;
        }
        if self.segments[index].key().is_none() {
            let key = self.key_of(&self.segments[index])?;
            self.segments[index].table.as_mut().expect("it has the slot").key = key;
        }
        let (segment, mut records) = (&self.segments[index], std::mem::take(&mut self.unwrapped.records));
        records.clear();
        if let Some(parcel) = self.parcel_of(index, slot) {
            parcel.unwrap_onto(segment.key(), segment.layout.is_compressed, &mut records);
        }
        self.unwrapped = Unwrapped { place: Some((segment.file, slot.offset)), records, cursor: 0 };
        Ok(())
    }
}
