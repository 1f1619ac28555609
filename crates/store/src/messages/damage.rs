//! Messages that cannot be read back are removed, and the figures are made true again.

use std::io;

use roaring::RoaringBitmap;

use super::subjects::Recount;
use super::{Located, MessageLog, SubjectIndex};
use crate::record::Found;

impl MessageLog {
    /// The sequences of the messages that damage has cost since the last call.
    pub fn take_lost(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.lost)
    }

    pub(super) fn lose(&mut self, message: Located) -> io::Result<()> {
        self.disk.check_undoubted(self.group)?;
        self.lost.push(message.seq);
        self.remove(message);
        Ok(())
    }

    /// Reads every segment, drops the messages that are not found, and counts the rest anew. It is
    /// the only way when a record's head is damaged, since nothing else tells its subject.
    pub(super) fn recount(&mut self) -> io::Result<()> {
        self.disk.check_undoubted(self.group)?;
        let (mut found, mut tallies) = (Vec::new(), Recount::default());
        for (index, segment) in self.segments.iter().enumerate() {
            let (mut live, mut live_bytes) = (RoaringBitmap::new(), 0);
            for (_, Found { record, bytes }) in self.live_records(index, &self.read_segment(index)?) {
                if let Some(id) = self.subjects.find(record.subject) {
                    tallies.add(id, record.seq);
                    live.insert(segment.relative(record.seq));
                    live_bytes += bytes.len() as u64;
                }
            }
            live.optimize();
            found.push((live, live_bytes));
        }
        self.subjects.adopt(&tallies);
        for (segment, (live, live_bytes)) in self.segments.iter_mut().zip(found) {
            self.lost.extend((&segment.live - &live).iter().map(|relative| segment.absolute(relative)));
            (segment.live, segment.live_bytes) = (live, live_bytes);
        }
        self.count = self.segments.iter().map(|segment| segment.live.len()).sum();
        self.bytes = self.segments.iter().map(|segment| segment.live_bytes).sum();
        (0..self.segments.len()).rev().for_each(|index| self.drop_if_empty(index));
        Ok(())
    }
}
