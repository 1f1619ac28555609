//! Applies the entries of a stream's log.

use std::io;

use gannet_schema::{AckPolicy, Compression, Retention};
use gannet_store::{Filter, SubjectIndex, decode_next, record};

use super::remove::Cause;
use super::{Progress, Stream};
use crate::headers::source_key;
use crate::op::{ConsumerDefinition, ConsumerId, Definition, Op, Step};
use crate::{MAX_SEQ, limit};

const SOURCES_REMEMBERED: usize = 1024;

impl Stream {
    /// Applies one entry. After an error, which is the disk's, apply the same entry again.
    pub fn apply(&mut self, mut control: &[u8], bulk: &[u8]) -> io::Result<()> {
        if control.is_empty() {
            return Ok(());
        }
        self.time = self.time.max(decode_next(&mut control)?);
        if !self.is_restoring {
            self.expire()?;
        }
        let mut records = record::scan(bulk, self.log.group()).map(|(_, found)| found).peekable();
        while !control.is_empty() {
            match decode_next(&mut control)? {
                Op::Configure(definition) => self.configure(*definition)?,
                Op::Append { first, count } => self.append_run(first..first + count, &mut records)?,
                Op::Purge { filter, below } => self.purge(filter.as_bytes(), below)?,
                Op::Delete { seq, erase } => self.delete(seq, erase)?,
                Op::PutConsumer { definition, start } => {
                    self.put_consumer(*definition, start.map(|start| *start))?
                }
                Op::DeleteConsumer(id) => self.delete_consumer(id)?,
                Op::Step(id, step) => self.step(id, step)?,
                Op::Reset(id, start) => self.reset(id, *start)?,
                Op::Claim(claim) => _ = self.claims.insert(claim),
                Op::Unclaim(claim) => _ = self.claims.remove(&claim),
                Op::Follow { definition, absorbed } => self.follow(*definition, &absorbed)?,
                Op::BeginRestore => self.is_restoring = true,
                Op::SkipTo(seq) => self.log.skip_to(seq.min(MAX_SEQ)),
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
        self.log.set_compression(definition.config.compression == Compression::S2);
        self.definition = definition;
        self.is_restoring = false;
        let keys: Vec<String> = self.config().sources.iter().map(source_key).collect();
        // The place in a source that is dropped is kept while there are few, in case it comes back.
        if self.sourced.len() > keys.len() + SOURCES_REMEMBERED {
            self.sourced.retain(|key, _| keys.contains(key));
        }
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

    fn reset(&mut self, id: ConsumerId, start: Progress) -> io::Result<()> {
        let Some(consumer) = self.consumers.by_id.get_mut(&id) else { return Ok(()) };
        consumer.logged = Some(start);
        let filter = consumer.filter.clone();
        self.drop_unwanted(&filter)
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
