//! Makes one replica's log equal to another's, once it has been given the records that it lacked.

use std::io;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::MessageLog;
use crate::record::Found;

/// Which messages a log has, and where it ends.
#[derive(Serialize, Deserialize)]
pub struct Outline {
    live: RoaringTreemap,
    last_seq: u64,
    last_time: i64,
}

impl Outline {
    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.live.contains(seq)
    }
}

impl MessageLog {
    pub fn outline(&self) -> Outline {
        let mut live = RoaringTreemap::new();
        for segment in &self.segments {
            let mut seqs = segment.live.iter();
            while let Some(run) = seqs.next_range() {
                live.insert_range(segment.absolute(*run.start())..=segment.absolute(*run.end()));
            }
        }
        Outline { live, last_seq: self.last_seq, last_time: self.last_time }
    }

    /// Adds a record from another replica, unless it lies at or before the last sequence. It needs room
    /// like any other: left in memory, it would hold up every checkpoint.
    pub fn append_copy(&mut self, found: &Found<'_>) -> io::Result<()> {
        if found.record.seq > self.last_seq {
            self.reserve(found.bytes.len())?;
            self.append(found)?;
        }
        Ok(())
    }

    /// Removes the messages that the outline does not have. False, with nothing changed, if that would not
    /// make the two equal.
    pub fn conform_to(&mut self, outline: &Outline) -> io::Result<bool> {
        let own = self.outline().live;
        if self.last_seq > outline.last_seq || !outline.live.is_subset(&own) {
            return Ok(false);
        }
        let extra = own - &outline.live;
        if outline.live.is_empty() {
            self.clear();
        } else if extra.is_disjoint(&self.damaged) {
            for seq in extra {
                self.locate(seq)?.into_iter().for_each(|message| self.remove(message));
            }
        } else {
            self.recount(&extra)?;
            self.lost.clear();
        }
        (self.last_seq, self.last_time) = (outline.last_seq, outline.last_time);
        Ok(true)
    }

    /// Makes it a log that has never had a message.
    pub fn start_over(&mut self) {
        self.cancel_reservations();
        self.clear();
        (self.last_seq, self.last_time) = (0, 0);
    }
}
