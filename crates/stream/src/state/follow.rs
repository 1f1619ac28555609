//! Changes a consumer's filters so that they count only for what is published from then on.

use std::collections::BTreeSet;
use std::io;

use gannet_store::{Filter, SubjectIndex};

use super::{Progress, Stream};
use crate::op::{ConsumerDefinition, ConsumerId};

/// A longer backlog is listed message by message only if it has to be.
const SHORT_BACKLOG: usize = 1024;

impl Stream {
    /// The `absorbed` consumers are deleted by operations of their own.
    pub(super) fn follow(
        &mut self,
        definition: ConsumerDefinition,
        absorbed: &[ConsumerId],
    ) -> io::Result<()> {
        let (id, wanted, end) =
            (definition.id, Filter::new(definition.config.filters()), self.log.last_seq());
        self.consumers.last_id = self.consumers.last_id.max(id.0);
        if !self.consumers.by_id.contains_key(&id) {
            let selected = self.needed_by(absorbed, &wanted)?;
            let before_first = selected.first().map_or(end, |first| first - 1);
            let start = Progress { selected, selected_through: end, ..Progress::after(before_first) };
            self.consumers.insert(definition, Some(start.clone()), self.news.is_some().then_some(start));
            return Ok(());
        }
        let backlog = self.backlog_within(id, &wanted)?;
        let Some(old) = self.consumers.remove(id) else { return Ok(()) };
        // A session may have thousands of filters, and nearly all of them stay.
        let new: BTreeSet<&[u8]> = definition.config.filters().iter().map(String::as_bytes).collect();
        let wide: Vec<_> = new.iter().filter(|filter| gannet_subject::has_wildcards(filter)).collect();
        let is_narrower = old.filters().any(|filter| {
            !new.contains(filter) && !wide.iter().any(|new| gannet_subject::covers(new, filter))
        });
        let select = |progress: Progress| match &backlog {
            Some(backlog) => {
                let selected = backlog.iter().copied().filter(|&seq| progress.will_deliver(seq)).collect();
                Progress { selected, selected_through: end, ..progress }
            }
            None => progress,
        };
        self.consumers.insert(definition, old.logged.map(select), old.view.map(|view| select(view.progress)));
        if is_narrower { self.drop_unwanted(&old.filter) } else { Ok(()) }
    }

    /// The messages in `wanted` that any of these consumers still needs.
    fn needed_by(&mut self, consumers: &[ConsumerId], wanted: &Filter) -> io::Result<BTreeSet<u64>> {
        let mut needed = BTreeSet::new();
        for consumer in consumers.iter().filter_map(|id| self.consumers.by_id.get(id)) {
            let Some(progress) = &consumer.logged else { continue };
            let mut from = progress.unacked.keys().next().map_or(progress.delivered.stream_seq, |&seq| seq);
            while let Some(found) = self.log.next_matching(from, &consumer.filter)? {
                if progress.needs(found.seq) && wanted.matches(self.log.subjects().name(found.subject)) {
                    needed.insert(found.seq);
                }
                from = found.seq + 1;
            }
        }
        Ok(needed)
    }

    /// What the consumer has yet to deliver of the messages in `wanted`. `None` if that is much, and the
    /// filter alone tells it from the rest.
    fn backlog_within(&mut self, id: ConsumerId, wanted: &Filter) -> io::Result<Option<Vec<u64>>> {
        let Some((filter, progress)) =
            self.consumers.by_id.get(&id).and_then(|found| Some((&found.filter, found.logged.as_ref()?)))
        else {
            return Ok(None);
        };
        let (mut backlog, mut has_strangers) = (Vec::new(), false);
        for &seq in &progress.selected {
            match self.log.locate(seq)? {
                Some(found) if wanted.matches(self.log.subjects().name(found.subject)) => backlog.push(seq),
                _ => has_strangers = true,
            }
        }
        let mut from = progress.delivered.stream_seq.max(progress.selected_through).saturating_add(1);
        while let Some(found) = self.log.next_matching(from, wanted)? {
            if filter.matches(self.log.subjects().name(found.subject)) {
                backlog.push(found.seq);
            } else {
                has_strangers = true;
            }
            from = found.seq + 1;
        }
        Ok((has_strangers || backlog.len() <= SHORT_BACKLOG).then_some(backlog))
    }
}
