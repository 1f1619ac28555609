//! Brings a restored log's segments under the configured key.
//!
//! Each is replaced by a copy of the same name, so the work needs room for only one, and no checkpoint.
//! Until the next checkpoint only the copy itself knows its key mark and its length. So its header has
//! them, with the group's id as the seed, and is stored again behind its end.

use std::io;

use super::MessageLog;
use super::tail::Growing;
use crate::header::{HEADER_LEN, Header};

impl MessageLog {
    /// True if the last segment is a copy, which cannot grow.
    pub(super) fn convert(&mut self) -> io::Result<bool> {
        let mut is_copy = false;
        for index in 0..self.segments.len() {
            is_copy = self.adopt_copy(index)?;
            if !self.disk.is_current(self.segments[index].layout.mark) {
                self.replace_by_copy(index)?;
                is_copy = true;
            }
        }
        Ok(is_copy)
    }

    /// Takes over what an earlier start made of a segment, if anything.
    fn adopt_copy(&mut self, index: usize) -> io::Result<bool> {
        let name = self.name(self.segments[index].file);
        let Some(file) = self.disk.open_if_present(name)? else { return Ok(false) };
        let header_at = |at| Header::decode(&file.read(at, HEADER_LEN)?, name).map_err(io::Error::other);
        let header = match header_at(0)? {
            None => header_at(file.size()?.saturating_sub(HEADER_LEN as u64))?,
            header => header,
        };
        let Some(header) = header.filter(|header| header.seed == self.group.0 && header.size > 0) else {
            return Ok(false);
        };
        self.adopt(index, header);
        Ok(true)
    }

    fn adopt(&mut self, index: usize, header: Header) {
        let segment = &mut self.segments[index];
        (segment.layout, segment.len, segment.saved_len) = (header.layout, header.size, header.size);
    }

    /// What is damaged is left out or copied as it is, and is reported by its first reader.
    fn replace_by_copy(&mut self, index: usize) -> io::Result<()> {
        let (segment, mut records) = (&self.segments[index], Vec::new());
        for (_, found) in self.live_records(index, &self.read_segment(index)?) {
            records.extend_from_slice(found.bytes);
        }
        let mut copy = Growing::create(&self.disk, self.group, segment.file, segment.layout.is_compressed)?;
        copy.push_all(&records)?;
        let name = self.name(segment.file);
        let header = Header { seed: self.group.0, size: copy.len(), layout: copy.layout };
        copy.buffer[..HEADER_LEN].copy_from_slice(&header.encode(name));
        copy.buffer.extend_from_within(..HEADER_LEN);
        self.disk.replace(name, &copy.buffer, copy.len())?;
        self.adopt(index, header);
        Ok(())
    }
}
