//! Adds committed messages, and does what their headers ask.

use std::io;
use std::iter::Peekable;
use std::ops::Range;

use gannet_schema::{Retention, Schedule, Timestamp, Ttl};
use gannet_store::record::{Found, Record};
use gannet_store::{Damaged, SubjectId, SubjectIndex};

use super::Stream;
use super::ids::{IdHash, Seen};
use super::mend::Gap;
use super::remove::Cause;
use super::timed::NEVER;
use crate::headers::{Directives, Provenance};
use crate::limit;

impl Stream {
    pub(super) fn append_run<'a>(
        &mut self,
        seqs: Range<u64>,
        records: &mut Peekable<impl Iterator<Item = Found<'a>>>,
    ) -> io::Result<()> {
        let (mut lost, mut first_gap, group) = (Vec::new(), None, self.log.group());
        for seq in seqs {
            while records.next_if(|found| found.record.seq < seq).is_some() {}
            let found = records.next_if(|found| found.record.seq == seq);
            match found.filter(|found| found.is_whole(group)) {
                _ if seq < self.log.last_seq() => {}
                Some(_) if first_gap.is_some() => {}
                Some(found) => self.append(&found)?,
                None => match (self.gaps.get(&seq), first_gap) {
                    (Some(Gap::Filled(_) | Gap::Forgone), Some(_)) => {}
                    (Some(Gap::Filled(bytes)), None) => {
                        Found::at(&bytes.clone(), group).map_or(Ok(()), |found| self.append(&found))?
                    }
                    (None | Some(Gap::Open), _) if self.log.is_mendable() => {
                        self.gaps.insert(seq, Gap::Open);
                        first_gap.get_or_insert(seq);
                    }
                    _ => {
                        self.log.skip_to(seq);
                        lost.push(seq);
                    }
                },
            }
        }
        self.report_lost(&lost);
        first_gap.map_or(Ok(()), |seq| Err(io::Error::other(Damaged(seq))))
    }

    /// If the message is the last already, an error has cut this short, and only the removals remain.
    pub(crate) fn append(&mut self, found: &Found<'_>) -> io::Result<()> {
        let (record, directives) = (found.record, Directives::read(found.record.headers));
        let mut subject = None;
        if record.seq > self.log.last_seq() {
            if self.would_keep(record.subject) {
                subject = Some(self.log.append(found)?);
                self.tell_consumers(record.subject, record.seq);
                self.note_times(&record, &directives);
            } else {
                self.log.forgo(found.bytes.len());
            }
            self.log.skip_to(record.seq);
            self.note_origin(&record, &directives);
            self.note_firing(&directives);
        }
        // A backup holds what was left after these had acted.
        if self.is_restoring { Ok(()) } else { self.make_room(&record, &directives, subject) }
    }

    /// An interest stream drops what no consumer wants.
    pub(crate) fn would_keep(&self, subject: &[u8]) -> bool {
        self.config().retention != Retention::Interest
            || self.is_restoring
            || self.consumers.any_logged(subject, |_| true)
    }

    fn tell_consumers(&mut self, subject: &[u8], seq: u64) {
        let Some(news) = &mut self.news else { return };
        for id in self.consumers.matching(subject) {
            if let Some(view) = self.consumers.by_id.get_mut(&id).and_then(|consumer| consumer.view.as_mut())
            {
                view.appended(seq);
                news.woken.insert(id);
            }
        }
    }

    fn note_origin(&mut self, record: &Record<'_>, directives: &Directives<'_>) {
        self.last_msg_id.clear();
        self.last_msg_id.extend_from_slice(directives.msg_id);
        if !directives.msg_id.is_empty() && self.config().duplicate_window > 0 {
            self.ids.insert(Seen {
                id: IdHash::of(directives.msg_id, self.log.group()),
                seq: record.seq,
                time: record.time,
            });
        }
        if !self.config().sources.is_empty()
            && let Some(provenance) = Provenance::parse(directives.source)
        {
            self.sourced.insert(provenance.key(), (provenance.seq, provenance.identity.to_owned()));
        } else if self.is_restoring && !directives.source.is_empty() {
            self.note_early_provenance(directives.source);
        }
    }

    fn note_times(&mut self, record: &Record<'_>, directives: &Directives<'_>) {
        if self.config().allow_msg_ttl
            && let Some(end) = end_of_life(record, directives)
        {
            self.lifetimes.insert(record.seq, end);
        }
        if !self.config().allow_msg_schedules {
            return;
        }
        let parse = || {
            Schedule::parse(directives.schedule, directives.time_zone(), record.time).ok()?.first(record.time)
        };
        match (!directives.schedule.is_empty()).then(parse).flatten() {
            Some(due) => self.schedules.insert(record.subject, record.seq, due),
            None if directives.scheduler.is_empty() => self.schedules.cancel(record.subject),
            None => {}
        }
    }

    /// Copies bring `Nats-TTL` headers that a publisher would be refused.
    pub(super) fn note_stored_lifetimes(&mut self) -> io::Result<()> {
        let (mut ends, mut from) = (Vec::new(), 0);
        while let Some(seq) = self.log.next_seq(from) {
            let record = self.log.read(seq, usize::MAX)?;
            let end = record.and_then(|record| end_of_life(&record, &Directives::read(record.headers)));
            ends.extend(end.map(|end| (seq, end)));
            from = seq + 1;
        }
        // Only now, so that an error leaves the state as it was.
        ends.into_iter().for_each(|(seq, end)| self.lifetimes.insert(seq, end));
        Ok(())
    }

    /// A message that a schedule has made, or that cancels one, acts even if nobody wants it stored.
    fn note_firing(&mut self, directives: &Directives<'_>) {
        if directives.scheduler.is_empty() {
            return;
        }
        let next = str::from_utf8(directives.schedule_next).ok().and_then(Timestamp::parse);
        if let (Some(Timestamp(due)), Some(seq)) = (next, self.schedules.of(directives.scheduler)) {
            self.schedules.insert(directives.scheduler, seq, due);
        } else if directives.schedule_next == b"purge" {
            self.schedules.cancel(directives.scheduler);
        }
    }

    /// Removes what is over the limits with the message, and then what it replaces.
    fn make_room(
        &mut self,
        record: &Record<'_>,
        directives: &Directives<'_>,
        subject: Option<SubjectId>,
    ) -> io::Result<()> {
        if let Some(most) = limit(self.config().max_msgs_per_subject)
            && let Some(subject) = subject.or_else(|| self.log.subjects().find(record.subject))
        {
            self.trim_subject(subject, most, Cause::Limit)?;
        }
        self.trim()?;
        if record.headers.is_empty() || !self.config().allow_rollup_hdrs || self.config().deny_purge {
            return Ok(());
        }
        if let Some(filter) = directives.purged_by(record.subject) {
            self.purge(filter, record.seq)?;
        } else if let (Ok(Some(_)), Some(subject)) =
            (directives.rollup(), self.log.subjects().find(record.subject))
        {
            self.trim_subject(subject, self.log.contains(record.seq).into(), Cause::Purge)?;
        }
        match self.log.subjects().find(directives.scheduler).filter(|_| directives.schedule_next == b"purge")
        {
            Some(schedule) => self.trim_subject(schedule, 0, Cause::Purge),
            None => Ok(()),
        }
    }
}

fn end_of_life(record: &Record<'_>, directives: &Directives<'_>) -> Option<i64> {
    let ttl = Ttl::parse(directives.ttl).ok()??;
    Some(ttl.deadline(record.time).map_or(NEVER, |end| end.min(NEVER - 1)))
}
