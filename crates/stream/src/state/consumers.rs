//! A stream's consumers, by id, by name and by the subjects that they want.

use std::collections::{BTreeMap, BTreeSet};

use gannet_schema::{AckPolicy, ConsumerConfig};
use gannet_store::{Filter, MessageLog};
use gannet_subject::Trie;
use smallvec::SmallVec;

use super::progress::{Progress, Unacked};
use super::view::{Deadlines, View};
use crate::op::{ConsumerDefinition, ConsumerId};

pub(crate) struct Consumer {
    pub definition: ConsumerDefinition,
    pub filter: Filter,
    /// What the log says. `None` for a consumer that lives only on the leader.
    pub logged: Option<Progress>,
    /// `logged` is only what the leader has proposed.
    pub awaits_its_entry: bool,
    /// Only on the leader.
    pub view: Option<View>,
}

impl Consumer {
    pub fn config(&self) -> &ConsumerConfig {
        &self.definition.config
    }

    /// Takes note that a message has gone. Gives the leader's delivery of it, if that awaited an ack.
    pub fn forget(&mut self, seq: u64) -> Option<Unacked> {
        if let Some(progress) = &mut self.logged {
            progress.forget(seq, &mut ());
        }
        self.view.as_mut()?.removed(seq)
    }

    /// Readies its deliveries for an update. What is due stays due, however long the new wait, and all that
    /// went to an earlier deliver subject becomes so.
    pub fn carry_deadlines_over(&mut self, new: &ConsumerConfig, time: i64) {
        let old = &self.definition.config;
        let has_moved =
            old.deliver_subject != new.deliver_subject && new.ack_policy != AckPolicy::FlowControl;
        let [before, after] = [old, new].map(|config| Deadlines::new(config, &Progress::default()));
        let both = self.logged.iter_mut().chain(self.view.as_mut().map(|view| &mut view.progress));
        for unacked in both.flat_map(|progress| progress.unacked.values_mut()) {
            let due = unacked.since.saturating_add(before.wait_after(unacked.deliveries));
            if due <= time || has_moved {
                unacked.since =
                    unacked.since.min(due.min(time).saturating_sub(after.wait_after(unacked.deliveries)));
            }
        }
    }

    /// Stops waiting for the acks of messages that have gone.
    pub fn forget_missing(&mut self, log: &MessageLog) {
        let both = self.logged.iter().chain(self.view.as_ref().map(|view| &view.progress));
        let owed = both.flat_map(|progress| progress.unacked.keys().chain(&progress.given_up));
        let missing: Vec<u64> = owed.copied().filter(|&seq| !log.contains(seq)).collect();
        missing.into_iter().for_each(|seq| _ = self.forget(seq));
    }

    /// Takes note that the stream has nothing for it at or before `seq`.
    pub fn skip_through(&mut self, seq: u64) {
        if let Some(progress) = &mut self.logged {
            progress.skip_through(seq, &mut ());
        }
        if let Some(view) = &mut self.view {
            view.progress.skip_through(seq, &mut view.deadlines);
        }
    }

    /// Its filters, with one for all subjects if it has none.
    pub fn filters(&self) -> impl Iterator<Item = &[u8]> {
        let filters = self.config().filters();
        filters.iter().map(String::as_bytes).chain(filters.is_empty().then_some(&b">"[..]))
    }
}

#[derive(Default)]
pub(crate) struct Consumers {
    /// Boxed, since a map takes room for eleven values at once.
    pub by_id: BTreeMap<ConsumerId, Box<Consumer>>,
    pub by_name: BTreeMap<String, ConsumerId>,
    by_filter: Trie<BTreeSet<ConsumerId>>,
    /// The highest id that the log has given out.
    pub last_id: u64,
}

impl Consumers {
    pub fn named(&self, name: &str) -> Option<&Consumer> {
        self.by_id.get(self.by_name.get(name)?).map(Box::as_ref)
    }

    /// Adds a consumer, in place of any with its id.
    pub fn insert(
        &mut self,
        definition: ConsumerDefinition,
        logged: Option<Progress>,
        ahead: Option<Progress>,
    ) {
        let id = definition.id;
        self.remove(id);
        let (filter, view) = (
            Filter::new(definition.config.filters()),
            ahead.map(|ahead| View::new(&definition.config, ahead)),
        );
        let consumer = Consumer { definition, filter, logged, awaits_its_entry: false, view };
        for filter in consumer.filters() {
            self.by_filter.update(filter, |ids| ids.get_or_insert_default().insert(id));
        }
        self.by_name.insert(consumer.config().name.clone(), id);
        self.by_id.insert(id, Box::new(consumer));
    }

    pub fn remove(&mut self, id: ConsumerId) -> Option<Box<Consumer>> {
        let consumer = self.by_id.remove(&id)?;
        self.by_name.remove(&consumer.config().name);
        for filter in consumer.filters() {
            self.by_filter.update(filter, |ids| ids.take_if(|ids| ids.remove(&id) && ids.is_empty()));
        }
        Some(consumer)
    }

    /// Those whose filter matches, each once.
    pub fn matching(&self, subject: &[u8]) -> SmallVec<[ConsumerId; 8]> {
        let mut found = SmallVec::new();
        if !self.by_id.is_empty() {
            self.by_filter.visit_matches(subject, |ids| found.extend(ids.iter().copied()));
            found.sort_unstable();
            found.dedup();
        }
        found
    }

    /// Whether the log has a consumer that wants this subject and of which `test` holds.
    pub fn any_logged(&self, subject: &[u8], test: impl Fn(&Progress) -> bool) -> bool {
        let mut is_found = false;
        self.by_filter.visit_matches(subject, |ids| {
            // Consumers are served in the order of their ids, so the last is the likeliest to need a message.
            let mut logged = ids.iter().rev().filter_map(|id| self.by_id.get(id)?.logged.as_ref());
            is_found = is_found || logged.any(&test);
        });
        is_found
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn each_ack_of_a_message_for_many_consumers_asks_few_of_them() {
        const COUNT: u64 = 1000;
        let (mut consumers, asked) = (Consumers::default(), Cell::new(0));
        for id in (1..=COUNT).map(ConsumerId) {
            let config = ConsumerConfig { name: id.0.to_string(), ..ConsumerConfig::default() };
            consumers.insert(ConsumerDefinition { id, created: 0, config }, Some(Progress::after(0)), None);
        }
        for id in (1..=COUNT).map(ConsumerId) {
            consumers.by_id.get_mut(&id).unwrap().logged = Some(Progress::after(1));
            let is_needed = consumers.any_logged(b"a", |progress| {
                asked.set(asked.get() + 1);
                progress.needs(1)
            });
            assert_eq!(is_needed, id.0 < COUNT);
        }
        assert!(asked.get() < 2 * COUNT, "{} were asked", asked.get());
    }
}
