//! Removes messages whose time is up: by `max_age`, or by their own TTL.

use std::io;

use gannet_store::{Located, SubjectIndex};

use super::Stream;
use super::remove::Cause;
use crate::headers::is_marker;

impl Stream {
    /// Enforces ages, TTLs and the duplicate window, by the log's time.
    pub(super) fn expire(&mut self) -> io::Result<()> {
        self.ids.expire(self.time.saturating_sub(self.config().duplicate_window));
        let cutoff = self.time.saturating_sub(self.config().max_age);
        while let Some(oldest) = self.oldest_mortal()?.filter(|oldest| oldest.time <= cutoff) {
            self.end_life(oldest)?;
        }
        while let Some((_, seq)) = self.lifetimes.first().filter(|&(end, _)| end <= self.time) {
            match self.log.locate(seq)? {
                Some(message) => self.end_life(message)?,
                None => self.lifetimes.remove(seq),
            }
        }
        Ok(())
    }

    /// The oldest message that `max_age` has yet to deal with.
    fn oldest_mortal(&mut self) -> io::Result<Option<Located>> {
        while self.config().max_age > 0
            && let Some(seq) = self.log.next_seq(self.ageing_from)
        {
            self.ageing_from = seq;
            if self.lifetimes.is_immortal(seq) || self.overdue.contains(&seq) {
                self.ageing_from += 1;
            } else if let Some(oldest) = self.log.locate(seq)? {
                return Ok(Some(oldest));
            }
        }
        Ok(None)
    }

    /// A subject's last message waits for its delete marker, which needs a sequence from the leader.
    fn end_life(&mut self, message: Located) -> io::Result<()> {
        if self.config().subject_delete_marker_ttl > 0
            && self.log.subjects().tally(message.subject).count == 1
        {
            let Some(record) = self.log.read(message.seq, 0)? else { return Ok(()) };
            if !is_marker(record.headers) {
                self.overdue.insert(message.seq);
                self.lifetimes.pass(message.seq);
                return Ok(());
            }
        }
        self.remove(message, Cause::Limit);
        Ok(())
    }

    /// When the log's time must have moved for something to expire.
    pub(crate) fn next_expiry(&mut self) -> io::Result<Option<i64>> {
        let by_age = self.oldest_mortal()?.map(|oldest| oldest.time.saturating_add(self.config().max_age));
        let ids = self.ids.newest_time().map(|time| time.saturating_add(self.config().duplicate_window));
        Ok([by_age, ids, self.lifetimes.first().map(|(end, _)| end)].into_iter().flatten().min())
    }

    /// Whether a message may be due to go, so that a reader must let the log's time catch up.
    pub(crate) fn may_expire(&self) -> bool {
        self.config().max_age > 0 || self.lifetimes.first().is_some()
    }
}
