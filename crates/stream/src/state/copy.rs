//! Brings a replica that the log no longer reaches level with its leader.
//!
//! It is given the records behind its last one, a piece at a time, while the leader goes on. Messages
//! never come back, so once it has reached the leader's last record it has every message that the leader
//! has, and some that have been removed meanwhile. A summary of that moment settles the rest.

use std::io;

use gannet_store::{Outline, decode, encode, record};
use serde::{Deserialize, Serialize};

use super::Stream;
use super::save::{Head, Parts};
use crate::MAX_SEQ;

/// A piece ends once it has this much.
pub(super) const PIECE_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Summary<'a> {
    head: Head<'a>,
    parts: Vec<Vec<u8>>,
    messages: Outline,
}

impl Stream {
    /// The next records behind `seq`, and the summary if they are the last.
    pub fn give_copy(&mut self, mut seq: u64) -> io::Result<(Vec<u8>, Option<Vec<u8>>)> {
        let (mut records, group) = (Vec::new(), self.log.group());
        while let Some(next) = self.log.next_seq(seq.saturating_add(1)) {
            if records.len() >= PIECE_BYTES {
                return Ok((records, None));
            }
            self.log.read(next, usize::MAX)?.inspect(|record| record.encode(group, &mut records));
            seq = next;
        }
        self.mind_losses();
        let parts = self.ids.parts(0).into_iter().chain(self.lifetimes.parts(0)).collect();
        let summary = Summary { head: self.head(Default::default()), parts, messages: self.log.outline() };
        Ok((records, Some(encode(&summary))))
    }

    /// From the first call until [`Stream::adopt`], the state is that of no place in the log.
    pub fn take_copy(&mut self, records: &[u8]) -> io::Result<()> {
        self.exports.clear();
        let group = self.log.group();
        for (_, found) in record::scan(records, group) {
            if !found.is_whole(group) || found.record.seq > MAX_SEQ {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "a record was damaged on its way"));
            }
            self.log.append_copy(&found)?;
        }
        self.log.flush()
    }

    /// False if this replica's messages do not fit the summary, and it must [`Stream::start_over`].
    pub fn adopt(&mut self, summary: &[u8]) -> io::Result<bool> {
        let Summary { head, parts, messages } = decode(summary)?;
        if messages.last_seq() > MAX_SEQ {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut loaded = Parts::new(&head);
        parts.iter().try_for_each(|part| loaded.load(part))?;
        for &seq in head.erased.iter().filter(|&&seq| !messages.contains(seq)) {
            // Where there is no room to erase it, it is removed below.
            _ = self.log.erase(seq);
        }
        if !self.log.conform_to(&messages)? {
            return Ok(false);
        }
        *self = Self::assemble(self.log.take(), head, loaded);
        self.log.set_compression(self.is_compressed());
        self.saved_bytes = usize::MAX;
        Ok(true)
    }

    /// Forgets everything.
    pub fn start_over(&mut self) {
        self.log.start_over();
        *self = Self { saved_bytes: usize::MAX, ..Self::new(self.log.take()) };
    }
}
