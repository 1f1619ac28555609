//! The ways in which messages leave a stream.

use std::io;

use gannet_schema::{Discard, Retention};
use gannet_store::{Filter, Located, SubjectId, SubjectIndex, fs};

use super::Stream;
use crate::limit;

const ERASED_REMEMBERED: usize = 1024;

/// A removal that takes a message from under a consumer is announced, unless it is one of a purge.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Limit,
    Purge,
}

impl Stream {
    pub(super) fn oldest(&mut self) -> io::Result<Option<Located>> {
        while let Some(seq) = self.log.first_seq() {
            if let Some(oldest) = self.log.locate(seq)? {
                return Ok(Some(oldest));
            }
        }
        Ok(None)
    }

    pub(super) fn remove(&mut self, message: Located, cause: Cause) {
        self.withdraw(message, cause);
        self.log.remove(message);
    }

    /// Takes a message that goes out of everything but the log.
    fn withdraw(&mut self, message: Located, cause: Cause) {
        let subject = self.log.subjects().name(message.subject);
        self.lifetimes.remove(message.seq);
        self.overdue.remove(&message.seq);
        if self.schedules.of(subject) == Some(message.seq) {
            self.schedules.cancel(subject);
        }
        for id in self.consumers.matching(subject) {
            let Some(consumer) = self.consumers.by_id.get_mut(&id) else { continue };
            if let (Some(unacked), Some(news)) = (consumer.forget(message.seq), &mut self.news) {
                news.woken.insert(id);
                news.orphaned.extend((cause == Cause::Limit).then_some((id, message.seq, unacked)));
            }
        }
    }

    /// Enforces `max_msgs` and `max_bytes`. With `discard: new` they refuse messages, and remove none.
    pub(super) fn trim(&mut self) -> io::Result<()> {
        if self.config().discard == Discard::New {
            return Ok(());
        }
        let [most, most_bytes] =
            [self.config().max_msgs, self.config().max_bytes].map(|most| limit(most).unwrap_or(u64::MAX));
        while (self.log.count() > most || self.log.bytes() > most_bytes)
            && let Some(oldest) = self.oldest()?
        {
            self.remove(oldest, Cause::Limit);
        }
        Ok(())
    }

    pub(super) fn trim_subject(&mut self, subject: SubjectId, most: u64, cause: Cause) -> io::Result<()> {
        while self.log.subjects().tally(subject).count > most
            && let Some(oldest) = self.log.first_of(subject)?
            // The search may have found damage, which lowers the count.
            && self.log.subjects().tally(subject).count > most
        {
            self.rescue(oldest.seq)?;
            self.remove(oldest, cause);
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, seq: u64, erase: bool) -> io::Result<()> {
        let Some(message) = self.log.locate(seq)? else { return Ok(()) };
        if !erase {
            self.remove(message, Cause::Limit);
            return Ok(());
        }
        // An error may have cut an earlier attempt short.
        if self.erased.back() != Some(&seq) {
            self.erased.drain(..self.erased.len().saturating_sub(ERASED_REMEMBERED - 1));
            self.erased.push_back(seq);
        }
        self.withdraw(message, Cause::Limit);
        let outcome = self.log.erase(seq);
        let is_full = outcome.as_ref().is_err_and(fs::is_full);
        if let Some(news) = &mut self.news {
            news.erasure_failed = is_full;
        }
        if !is_full {
            return outcome.inspect_err(|_| self.recount_consumers());
        }
        // Waiting for room would hold up the removals that make it.
        if let Some(message) = self.log.locate(seq)? {
            self.log.remove(message);
        }
        Ok(())
    }

    pub(super) fn forget_times_of_missing(&mut self) {
        let log = &self.log;
        self.lifetimes.retain(|seq| log.contains(seq));
        self.schedules.retain(|seq| log.contains(seq));
        self.overdue.retain(|&seq| log.contains(seq));
    }

    pub(super) fn purge(&mut self, subjects: &[u8], below: u64) -> io::Result<()> {
        let (filter, before) = (Filter::new([subjects]), self.log.count());
        if filter.is_all() && below > self.log.last_seq() {
            self.log.clear();
            self.log.skip_to(below - 1);
            self.was_purged = true;
            self.forget_times_of_missing();
            self.recount_consumers();
        }
        let mut from = 0;
        while let Some(message) = self.log.next_matching(from, &filter)?.filter(|message| message.seq < below)
        {
            from = message.seq;
            self.remove(message, Cause::Purge);
        }
        self.move_consumers_past(subjects, &filter)?;
        if let Some(news) = &mut self.news {
            news.purged = before - self.log.count();
        }
        Ok(())
    }

    /// After a purge, consumers stand just before the first message that is left for them.
    fn move_consumers_past(&mut self, purged: &[u8], filter: &Filter) -> io::Result<()> {
        let purged = if purged.is_empty() { b">" } else { purged };
        let first_left =
            self.log.next_matching(0, filter)?.map_or(self.log.last_seq() + 1, |message| message.seq);
        let first = self.first_seq();
        for (&id, consumer) in &mut self.consumers.by_id {
            let start = match () {
                _ if consumer.filters().all(|own| gannet_subject::covers(purged, own)) => first_left,
                _ if consumer.filters().any(|own| gannet_subject::overlap(purged, own)) => first,
                _ => continue,
            };
            consumer.skip_through(start.saturating_sub(1));
            if let Some(news) = &mut self.news {
                news.woken.insert(id);
            }
        }
        Ok(())
    }

    pub(super) fn drop_if_unneeded(&mut self, message: Located) {
        let subject = self.log.subjects().name(message.subject);
        if !self.consumers.any_logged(subject, |progress| progress.needs(message.seq)) {
            self.remove(message, Cause::Purge);
        }
    }

    /// On an interest stream, removes the messages in the filter that no consumer needs.
    pub(super) fn drop_unwanted(&mut self, filter: &Filter) -> io::Result<()> {
        let mut from = 0;
        while self.config().retention == Retention::Interest
            && let Some(message) = self.log.next_matching(from, filter)?
        {
            from = message.seq + 1;
            self.drop_if_unneeded(message);
        }
        Ok(())
    }
}
