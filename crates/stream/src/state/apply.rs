//! Applies the entries of a stream's log.

use std::io;
use std::iter::Peekable;
use std::ops::Range;

use gannet_schema::{AckPolicy, Retention};
use gannet_store::record::{self, Found};
use gannet_store::{Filter, SubjectIndex, decode_next};

use super::ids::{IdHash, Seen};
use super::remove::Cause;
use super::{Progress, Stream};
use crate::headers::{Directives, Rollup};
use crate::op::{ConsumerDefinition, ConsumerId, Definition, Op, Step};
use crate::{MAX_SEQ, limit};

impl Stream {
    /// Applies one entry. After an error, which is the disk's, apply the same entry again.
    pub fn apply(&mut self, mut control: &[u8], bulk: &[u8]) -> io::Result<()> {
        if control.is_empty() {
            return Ok(());
        }
        self.time = self.time.max(decode_next(&mut control)?);
        self.expire()?;
        let mut records = record::scan(bulk, self.log.group()).map(|(_, found)| found).peekable();
        while !control.is_empty() {
            match decode_next(&mut control)? {
                Op::Configure(definition) => self.configure(*definition)?,
                Op::Append { first, count } => self.append_run(first..first + count, &mut records)?,
                Op::Purge { filter, below } => self.purge(&filter, below)?,
                Op::Delete { seq, erase } => self.delete(seq, erase)?,
                Op::PutConsumer { definition, start } => {
                    self.put_consumer(*definition, start.map(|start| *start))?
                }
                Op::DeleteConsumer(id) => self.delete_consumer(id)?,
                Op::Step(id, step) => self.step(id, step)?,
            }
        }
        self.mind_losses();
        Ok(())
    }

    fn configure(&mut self, definition: Definition) -> io::Result<()> {
        if self.definition.revision == 0 {
            self.log.skip_to(definition.config.first_seq.min(MAX_SEQ).saturating_sub(1));
            self.was_purged = definition.config.first_seq > 0;
        }
        self.definition = definition;
        self.trim()?;
        if let Some(most) = limit(self.config().max_msgs_per_subject) {
            let crowded = self.log.subjects().iter().filter(|(.., tally)| tally.count > most);
            for subject in crowded.map(|(id, ..)| id).collect::<Vec<_>>() {
                self.trim_subject(subject, most, Cause::Limit)?;
            }
        }
        self.expire()?;
        self.drop_unwanted(&Filter::default())
    }

    fn append_run<'a>(
        &mut self,
        seqs: Range<u64>,
        records: &mut Peekable<impl Iterator<Item = Found<'a>>>,
    ) -> io::Result<()> {
        let mut lost = Vec::new();
        for seq in seqs {
            let found = records.next_if(|found| found.record.seq == seq);
            match found.filter(|found| found.is_whole(self.log.group())) {
                _ if seq < self.log.last_seq() => {}
                Some(found) => self.append(&found)?,
                None => {
                    self.log.skip_to(seq);
                    lost.push(seq);
                }
            }
        }
        self.report_lost(&lost);
        Ok(())
    }

    /// If the message is the last already, an error has cut this short, and only the removals remain.
    fn append(&mut self, found: &Found<'_>) -> io::Result<()> {
        let (record, directives) = (found.record, Directives::read(found.record.headers));
        let mut subject = None;
        if record.seq > self.log.last_seq() {
            if self.config().retention != Retention::Interest
                || self.consumers.any_logged(record.subject, |_| true)
            {
                subject = Some(self.log.append(found)?);
                self.tell_consumers(record.subject, record.seq);
            }
            self.log.skip_to(record.seq);
            self.last_msg_id.clear();
            if !directives.msg_id.is_empty() {
                self.last_msg_id.extend_from_slice(directives.msg_id);
                self.ids.insert(Seen {
                    id: IdHash::of(directives.msg_id, self.log.group()),
                    seq: record.seq,
                    time: record.time,
                });
            }
        }
        let most = match directives.rollup() {
            Ok(Some(Rollup::All)) => return self.purge("", record.seq),
            Ok(Some(Rollup::Subject)) => Some((u64::from(self.log.contains(record.seq)), Cause::Purge)),
            _ => limit(self.config().max_msgs_per_subject).map(|most| (most, Cause::Limit)),
        };
        if let Some((most, cause)) = most
            && let Some(subject) = subject.or_else(|| self.log.subjects().find(record.subject))
        {
            self.trim_subject(subject, most, cause)?;
        }
        self.trim()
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

    fn put_consumer(&mut self, definition: ConsumerDefinition, start: Option<Progress>) -> io::Result<()> {
        let (id, is_led) = (definition.id, self.news.is_some());
        self.consumers.last_id = self.consumers.last_id.max(id.0);
        let Some(old) = self.consumers.remove(id) else {
            if let Some(start) = start {
                self.consumers.insert(definition, Some(start.clone()), is_led.then_some(start));
            }
            return Ok(());
        };
        let filters_differ = old.config().filters() != definition.config.filters();
        self.consumers.insert(definition, old.logged.or(start), old.view.map(|view| view.progress));
        if filters_differ { self.drop_unwanted(&old.filter) } else { Ok(()) }
    }

    fn delete_consumer(&mut self, id: ConsumerId) -> io::Result<()> {
        let filter = self.consumers.remove(id).map(|consumer| consumer.filter);
        self.drop_unwanted(&filter.unwrap_or_default())
    }

    fn step(&mut self, id: ConsumerId, step: Step) -> io::Result<()> {
        let Some(consumer) = self.consumers.by_id.get_mut(&id) else { return Ok(()) };
        let wants_acks = consumer.config().ack_policy != AckPolicy::None;
        let Some(progress) = &mut consumer.logged else { return Ok(()) };
        let awaits_ack = |seq| wants_acks && self.log.contains(seq);
        if self.definition.config.retention == Retention::Limits {
            progress.take(step, self.time, awaits_ack, &mut ());
            return Ok(());
        }
        let mut finished = Vec::new();
        progress.take(step, self.time, awaits_ack, &mut finished);
        for seq in finished {
            if let Some(message) = self.log.locate(seq)? {
                self.drop_if_unneeded(message);
            }
        }
        Ok(())
    }
}
