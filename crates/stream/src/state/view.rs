//! A consumer as its leader sees it: with the steps that are still on their way to the log.

use std::collections::BTreeSet;
use std::io;

use gannet_schema::{AckPolicy, ConsumerConfig};
use gannet_store::{Filter, MessageLog};

use super::progress::{Progress, Unacked, Watcher};
use crate::limit;
use crate::op::Step;

/// When each unacknowledged message is due.
#[derive(Default)]
pub(crate) struct Deadlines {
    /// The wait after each delivery; the last repeats.
    waits: Vec<i64>,
    max_deliver: u64,
    /// Time and sequence of those that will be delivered again,
    pub redeliveries: BTreeSet<(i64, u64)>,
    /// and of those that will be given up.
    pub last_chances: BTreeSet<(i64, u64)>,
    /// How many have been delivered more than once.
    pub redelivered: u64,
}

impl Deadlines {
    pub fn new(config: &ConsumerConfig, progress: &Progress) -> Self {
        let waits = match config.ack_policy {
            // Nothing comes again by itself: its reader resets the consumer.
            AckPolicy::FlowControl => vec![i64::MAX],
            _ if config.backoff.is_empty() => vec![config.ack_wait],
            _ => config.backoff.clone(),
        };
        let mut deadlines =
            Self { waits, max_deliver: limit(config.max_deliver).unwrap_or(u64::MAX), ..Self::default() };
        progress.unacked.iter().for_each(|(&seq, &unacked)| deadlines.changed(seq, None, Some(unacked)));
        deadlines
    }

    pub fn wait_after(&self, deliveries: u64) -> i64 {
        self.waits[(deliveries as usize).clamp(1, self.waits.len()) - 1]
    }

    /// When the last of them is due.
    pub fn latest(&self) -> Option<i64> {
        self.redeliveries.last().max(self.last_chances.last()).map(|&(due, _)| due)
    }

    fn place_of(&mut self, seq: u64, unacked: Unacked) -> (&mut BTreeSet<(i64, u64)>, (i64, u64)) {
        let key = (unacked.since.saturating_add(self.wait_after(unacked.deliveries)), seq);
        (
            if unacked.deliveries < self.max_deliver {
                &mut self.redeliveries
            } else {
                &mut self.last_chances
            },
            key,
        )
    }
}

impl Watcher for Deadlines {
    fn changed(&mut self, seq: u64, before: Option<Unacked>, after: Option<Unacked>) {
        if let Some(before) = before {
            let (set, key) = self.place_of(seq, before);
            set.remove(&key);
            self.redelivered -= u64::from(before.deliveries > 1);
        }
        if let Some(after) = after {
            let (set, key) = self.place_of(seq, after);
            set.insert(key);
            self.redelivered += u64::from(after.deliveries > 1);
        }
    }
}

pub(crate) struct View {
    pub progress: Progress,
    pub deadlines: Deadlines,
    wants_acks: bool,
    /// How many messages are yet to be delivered. `None` until someone asks.
    backlog: Option<u64>,
    /// The search for the next message starts no earlier. It saves passing over others' messages again.
    search_from: u64,
}

impl View {
    pub fn new(config: &ConsumerConfig, progress: Progress) -> Self {
        let (deadlines, wants_acks) =
            (Deadlines::new(config, &progress), config.ack_policy != AckPolicy::None);
        Self { progress, deadlines, wants_acks, backlog: None, search_from: 0 }
    }

    /// Takes a step of the leader's, which is about one message unless it is `AckThrough`.
    pub fn take(&mut self, step: Step, time: i64) {
        if matches!(step, Step::Deliver { .. } | Step::AckAhead { .. }) {
            self.count_down();
        }
        self.progress.take(step, time, |_| self.wants_acks, &mut self.deadlines);
    }

    fn count_down(&mut self) {
        self.backlog = self.backlog.and_then(|backlog| backlog.checked_sub(1));
    }

    /// Takes note of a new message that matches the filter.
    pub fn appended(&mut self, seq: u64) {
        if let Some(backlog) = self.backlog.as_mut().filter(|_| self.progress.will_deliver(seq)) {
            if *backlog == 0 {
                self.search_from = seq;
            }
            *backlog += 1;
        }
    }

    /// Takes note of the removal of a message that matches the filter.
    pub fn removed(&mut self, seq: u64) -> Option<Unacked> {
        if self.progress.will_deliver(seq) {
            self.count_down();
        }
        self.progress.forget(seq, &mut self.deadlines)
    }

    /// Messages have gone without a note of each.
    pub fn doubt_backlog(&mut self) {
        self.backlog = None;
    }

    fn unselected_from(&self) -> u64 {
        self.progress.delivered.stream_seq.max(self.progress.selected_through).saturating_add(1)
    }

    /// How many messages are yet to be delivered for the first time.
    pub fn backlog(&mut self, log: &mut MessageLog, filter: &Filter) -> io::Result<u64> {
        if let Some(backlog) = self.backlog {
            return Ok(backlog);
        }
        let from = self.unselected_from();
        let unselected = log
            .count_matching(from, filter)?
            .saturating_sub(self.progress.acked_ahead.range(from..).count() as u64);
        Ok(*self.backlog.insert(self.progress.selected.len() as u64 + unselected))
    }

    /// The next message to deliver for the first time.
    pub fn next(&mut self, log: &mut MessageLog, filter: &Filter) -> io::Result<Option<u64>> {
        if self.backlog(log, filter)? == 0 {
            return Ok(None);
        }
        if let Some(&seq) = self.progress.selected.first() {
            return Ok(Some(seq));
        }
        loop {
            let from = self.unselected_from().max(self.search_from);
            let found = if filter.is_all() {
                log.next_seq(from)
            } else {
                log.next_matching(from, filter)?.map(|next| next.seq)
            };
            match found {
                Some(seq) if self.progress.acked_ahead.contains(&seq) => self.search_from = seq + 1,
                Some(seq) => self.search_from = seq,
                None => self.backlog = Some(0),
            }
            if found.is_none_or(|seq| seq == self.search_from) {
                return Ok(found);
            }
        }
    }
}
