//! How far a consumer has come.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::op::Step;

/// A place, counted in deliveries and in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

/// A delivery that awaits its ack.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unacked {
    /// Of its first delivery.
    pub consumer_seq: u64,
    pub deliveries: u64,
    /// The ack wait counts from here.
    pub since: i64,
}

/// Hears of each change to the unacknowledged messages.
pub(crate) trait Watcher {
    fn changed(&mut self, _seq: u64, _before: Option<Unacked>, _after: Option<Unacked>) {}
    /// The consumer has no more use for the message.
    fn finished(&mut self, _seq: u64) {}
}

impl Watcher for () {}

impl Watcher for Vec<u64> {
    fn finished(&mut self, seq: u64) {
        self.push(seq);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub delivered: Place,
    pub ack_floor: Place,
    pub unacked: BTreeMap<u64, Unacked>,
    /// Out of deliveries and never acknowledged. They keep their messages in a work queue.
    pub given_up: BTreeSet<u64>,
    /// Behind `delivered`, and not to be delivered.
    pub acked_ahead: BTreeSet<u64>,
    /// Up to `selected_through`, only these are delivered: the last of each subject at the start.
    pub selected: BTreeSet<u64>,
    pub selected_through: u64,
}

impl Progress {
    /// Nothing at or before `seq` will be delivered.
    pub fn after(seq: u64) -> Self {
        let place = Place { consumer_seq: 0, stream_seq: seq };
        Self { delivered: place, ack_floor: place, ..Self::default() }
    }

    /// Whether a message that matches the filter has yet to be delivered.
    pub fn will_deliver(&self, seq: u64) -> bool {
        seq > self.delivered.stream_seq
            && (seq > self.selected_through || self.selected.contains(&seq))
            && !self.acked_ahead.contains(&seq)
    }

    /// Whether a message that matches the filter must be kept for this consumer.
    pub fn needs(&self, seq: u64) -> bool {
        self.will_deliver(seq) || self.unacked.contains_key(&seq) || self.given_up.contains(&seq)
    }

    /// `awaits_ack` says whether a newly delivered message needs one: not if the policy is `none`,
    /// nor if the message was removed while its delivery was on the way to the log.
    pub fn take(
        &mut self,
        step: Step,
        time: i64,
        awaits_ack: impl Fn(u64) -> bool,
        watcher: &mut impl Watcher,
    ) {
        match step {
            Step::Deliver { first, count, first_consumer_seq } => {
                for (seq, consumer_seq) in
                    (first..=u64::MAX).take(count as usize).zip(first_consumer_seq..=u64::MAX)
                {
                    self.deliver(Place { consumer_seq, stream_seq: seq }, time, awaits_ack(seq), watcher);
                }
            }
            Step::Redeliver { seq, consumer_seq, deliveries } => {
                self.delivered.consumer_seq = self.delivered.consumer_seq.max(consumer_seq);
                self.change(seq, watcher, |unacked| Unacked { deliveries, since: time, ..unacked });
            }
            Step::Rewait { seq, since } => self.change(seq, watcher, |unacked| Unacked { since, ..unacked }),
            Step::Ack { first, count } => {
                (first..=u64::MAX).take(count as usize).for_each(|seq| self.ack(seq, watcher))
            }
            Step::AckThrough { seq } => self.ack_through(seq, watcher),
            Step::AckAhead { seq } => {
                if self.will_deliver(seq) {
                    self.selected.remove(&seq);
                    self.acked_ahead.insert(seq);
                }
                watcher.finished(seq);
            }
            Step::GiveUp { seq } => {
                if self.settle(seq, watcher).is_some() {
                    self.given_up.insert(seq);
                }
            }
        }
    }

    fn deliver(&mut self, place: Place, time: i64, awaits_ack: bool, watcher: &mut impl Watcher) {
        let Place { consumer_seq, stream_seq: seq } = place;
        if consumer_seq > self.delivered.consumer_seq {
            self.delivered.consumer_seq = consumer_seq;
            self.pass(seq);
            if awaits_ack {
                let unacked = Unacked { consumer_seq, deliveries: 1, since: time };
                watcher.changed(seq, self.unacked.insert(seq, unacked), Some(unacked));
            } else if self.unacked.is_empty() {
                self.ack_floor = self.delivered;
            }
        }
        if !awaits_ack {
            watcher.finished(seq);
        }
    }

    fn pass(&mut self, seq: u64) {
        self.delivered.stream_seq = self.delivered.stream_seq.max(seq);
        for ahead in [&mut self.selected, &mut self.acked_ahead] {
            while ahead.first().is_some_and(|&first| first <= seq) {
                ahead.pop_first();
            }
        }
    }

    fn change(&mut self, seq: u64, watcher: &mut impl Watcher, change: impl FnOnce(Unacked) -> Unacked) {
        if let Some(unacked) = self.unacked.get_mut(&seq) {
            let before = std::mem::replace(unacked, change(*unacked));
            watcher.changed(seq, Some(before), Some(*unacked));
        }
    }

    /// Stops waiting for one ack, and raises the floor if that was the oldest.
    fn settle(&mut self, seq: u64, watcher: &mut impl Watcher) -> Option<Unacked> {
        let unacked = self.unacked.remove(&seq)?;
        watcher.changed(seq, Some(unacked), None);
        self.ack_floor = match self.unacked.first_key_value() {
            None => self.delivered,
            Some((&next, oldest)) if next > seq => {
                Place { consumer_seq: oldest.consumer_seq.saturating_sub(1), stream_seq: next - 1 }
            }
            Some(_) => self.ack_floor,
        };
        Some(unacked)
    }

    fn ack(&mut self, seq: u64, watcher: &mut impl Watcher) {
        self.settle(seq, watcher);
        self.given_up.remove(&seq);
        watcher.finished(seq);
    }

    fn ack_through(&mut self, seq: u64, watcher: &mut impl Watcher) {
        let own = self
            .unacked
            .get(&seq)
            .map(|unacked| Place { consumer_seq: unacked.consumer_seq, stream_seq: seq });
        let oldest = |progress: &Self| {
            progress.unacked.keys().next().into_iter().chain(progress.given_up.first()).copied().min()
        };
        while let Some(earlier) = oldest(self).filter(|&earlier| earlier <= seq) {
            self.ack(earlier, watcher);
        }
        if !self.unacked.is_empty() {
            self.ack_floor = own.unwrap_or(self.ack_floor);
        }
    }

    /// Takes note that the stream has removed a message. Gives its delivery, if that awaited an ack.
    pub fn forget(&mut self, seq: u64, watcher: &mut impl Watcher) -> Option<Unacked> {
        for set in [&mut self.given_up, &mut self.selected, &mut self.acked_ahead] {
            set.remove(&seq);
        }
        self.settle(seq, watcher)
    }

    /// Takes note that the stream has nothing for this consumer at or before `seq`.
    pub fn skip_through(&mut self, seq: u64, watcher: &mut impl Watcher) {
        self.pass(seq);
        while let Some(earlier) = self.unacked.keys().next().copied().filter(|&earlier| earlier <= seq) {
            self.settle(earlier, watcher);
        }
        self.given_up = self.given_up.split_off(&seq.saturating_add(1));
        self.ack_floor.stream_seq = self.ack_floor.stream_seq.max(seq);
        if self.unacked.is_empty() {
            self.ack_floor = self.delivered;
        }
    }
}
