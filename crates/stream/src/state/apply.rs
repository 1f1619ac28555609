//! Applies the entries of a stream's log.

use std::io;
use std::iter::Peekable;

use gannet_schema::{AckPolicy, Retention};
use gannet_store::record::{self, Found};
use gannet_store::{Filter, SubjectIndex, decode_next};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::remove::Cause;
use super::{Progress, Stream};
use crate::headers::source_key;
use crate::op::{ConsumerDefinition, ConsumerId, Definition, Op, Step};
use crate::{MAX_SEQ, limit};

const SOURCES_REMEMBERED: usize = 1024;
/// More records than damage to the journal can take out of one entry.
const MOST_MISSING: u64 = 1 << 16;
/// More deliveries and acks than one entry holds.
const MOST_STEPPED: u64 = 1 << 25;

fn are_sequences(first: u64, count: u64) -> bool {
    first.saturating_add(count) <= MAX_SEQ + 1
}

/// What an error has left undone, so that replicas end up equal wherever each was cut short.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Unfinished {
    /// The hash of the entry's operations, and how many of them are done.
    entry: Option<(u64, usize)>,
    /// The messages that a consumer has finished with, and that may have to go.
    finished: Vec<u64>,
}

impl Stream {
    /// Whether an entry can be applied, and in bounded time and memory. Any other number in it is safe.
    pub fn understands(mut control: &[u8], bulk: &[u8]) -> bool {
        let mut left = Some((MOST_MISSING + (bulk.len() / record::OVERHEAD) as u64, MOST_STEPPED));
        if !control.is_empty() && decode_next::<i64>(&mut control).is_err() {
            return false;
        }
        while let Some((records, steps)) = left.filter(|_| !control.is_empty()) {
            left = match decode_next(&mut control) {
                Ok(Op::Append { first, count }) if are_sequences(first, count) => {
                    records.checked_sub(count).zip(Some(steps))
                }
                Ok(Op::Append { .. }) | Err(_) => None,
                Ok(Op::Step(_, Step::Deliver { count, .. } | Step::Ack { count, .. })) => {
                    Some(records).zip(steps.checked_sub(count))
                }
                Ok(_) => left,
            };
        }
        left.is_some()
    }

    /// Applies one entry. After an error, which is the disk's, apply the same entry again.
    pub fn apply(&mut self, control: &[u8], bulk: &[u8]) -> io::Result<()> {
        if control.is_empty() {
            return Ok(());
        }
        let resumed = self.unfinished.entry.take().filter(|&(hash, _)| hash == xxh3_64(control));
        let mut done = resumed.map_or(0, |(_, done)| done);
        self.apply_rest(control, bulk, resumed.is_some(), &mut done)
            .inspect_err(|_| self.unfinished.entry = Some((xxh3_64(control), done)))?;
        self.gaps.clear();
        self.mind_losses();
        Ok(())
    }

    /// Whether an error has left it in the middle of an entry.
    pub fn is_cut_short(&self) -> bool {
        self.unfinished.entry.is_some()
    }

    fn apply_rest(
        &mut self,
        mut control: &[u8],
        bulk: &[u8],
        is_resumed: bool,
        done: &mut usize,
    ) -> io::Result<()> {
        self.time = self.time.max(decode_next(&mut control)?);
        if !self.is_restoring && *done == 0 {
            self.expire()?;
        }
        if is_resumed {
            self.drop_finished()?;
            self.drop_unwanted(&Filter::default())?;
        }
        for _ in 0..*done {
            decode_next::<Op>(&mut control)?;
        }
        let mut records = record::scan(bulk, self.log.group()).map(|(_, found)| found).peekable();
        while !control.is_empty() {
            self.carry_out(decode_next(&mut control)?, &mut records)?;
            *done += 1;
        }
        Ok(())
    }

    fn carry_out<'a>(
        &mut self,
        op: Op,
        records: &mut Peekable<impl Iterator<Item = Found<'a>>>,
    ) -> io::Result<()> {
        match op {
            Op::Configure(definition) => self.configure(*definition)?,
            Op::Append { first, count } if are_sequences(first, count) => {
                self.append_run(first..first + count, records)?
            }
            Op::Append { .. } => return Err(io::ErrorKind::InvalidData.into()),
            Op::Purge { filter, below } => self.purge(filter.as_bytes(), below.min(MAX_SEQ + 1))?,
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
        Ok(())
    }

    fn configure(&mut self, definition: Definition) -> io::Result<()> {
        if self.definition.revision == 0 {
            self.log.skip_to(definition.config.first_seq.min(MAX_SEQ).saturating_sub(1));
            self.was_purged = definition.config.first_seq > 0;
        }
        let has_copies = self.config().origins().next().is_some() || !self.sourced.is_empty();
        if has_copies && definition.config.allow_msg_ttl && !self.config().allow_msg_ttl {
            self.note_stored_lifetimes()?;
        }
        self.definition = definition;
        self.log.set_compression(self.is_compressed());
        self.is_restoring = false;
        let keys: Vec<String> = self.config().sources.iter().map(source_key).collect();
        // The place in a source that is dropped is kept while there are few, in case it comes back.
        if self.sourced.len() > keys.len() + SOURCES_REMEMBERED {
            self.sourced.retain(|key, _| keys.contains(key));
        }
        self.sourced_until.retain(|key, _| keys.contains(key) && !self.sourced.contains_key(key));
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
        let Some(mut old) = self.consumers.remove(id) else {
            if let Some(start) = start {
                self.consumers.insert(definition, Some(start.clone()), is_led.then_some(start));
            }
            return Ok(());
        };
        old.carry_deadlines_over(&definition.config, self.time);
        let filters_differ = old.config().filters() != definition.config.filters();
        self.consumers.insert(definition, old.logged.or(start), old.view.map(|view| view.progress));
        if filters_differ {
            self.drop_unwanted(&old.filter)?;
        }
        // A removal is told only to the consumers whose filters match by then.
        self.consumers.by_id.get_mut(&id).into_iter().for_each(|consumer| consumer.forget_missing(&self.log));
        Ok(())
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
        progress.take(step, self.time, awaits_ack, &mut self.unfinished.finished);
        self.drop_finished()
    }

    fn drop_finished(&mut self) -> io::Result<()> {
        for place in 0..self.unfinished.finished.len() {
            if let Some(message) = self.log.locate(self.unfinished.finished[place])? {
                self.drop_if_unneeded(message);
            }
        }
        self.unfinished.finished.clear();
        self.unfinished.finished.shrink_to(64);
        Ok(())
    }
}
