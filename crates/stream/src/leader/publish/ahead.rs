//! What the messages in flight add to the stream, so that a publish need not wait for those before it.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use gannet_store::GroupId;

use super::counter::Counter;
use crate::state::IdHash;

#[derive(Default)]
pub(in crate::leader) struct Ahead {
    /// How many there are; in a mirror, at most.
    pub count: u64,
    pub last_seq: u64,
    pub last_time: i64,
    pub last_msg_id: Vec<u8>,
    /// The sequence that the stream had applied when these were last brought up to date.
    applied: u64,
    ids: HashMap<IdHash, u64>,
    /// The last sequence for each subject's hash. A collision only makes a publish wait.
    subjects: HashMap<u64, u64>,
    hasher: RandomState,
    counters: HashMap<Vec<u8>, (u64, Counter)>,
}

/// Prunes only a map that is mostly stale, so that a message pays for a few visits at most.
fn prune<K: Eq + Hash, V>(map: &mut HashMap<K, V>, in_flight: u64, is_in_flight: impl Fn(&V) -> bool) {
    if map.len() as u64 > in_flight.saturating_mul(2) {
        map.retain(|_, value| is_in_flight(value));
        map.shrink_to(2048.max(4 * map.len()));
    }
}

impl Ahead {
    pub fn catch_up(&mut self, applied: u64) {
        (self.applied, self.count) = (applied, self.count.min(self.last_seq.saturating_sub(applied)));
        prune(&mut self.ids, self.count, |&seq| seq > applied);
        prune(&mut self.subjects, self.count, |&seq| seq > applied);
        prune(&mut self.counters, self.count, |&(seq, _)| seq > applied);
    }

    pub fn add(&mut self, seq: u64, subject: &[u8], msg_id: &[u8], group: GroupId) {
        (self.count, self.last_seq) = (self.count + 1, seq);
        self.subjects.insert(self.hasher.hash_one(subject), seq);
        self.last_msg_id.clear();
        if !msg_id.is_empty() {
            self.last_msg_id.extend_from_slice(msg_id);
            self.ids.insert(IdHash::of(msg_id, group), seq);
        }
    }

    /// Keeps the value that the last message gives its subject.
    pub(super) fn add_counter(&mut self, subject: &[u8], counter: Counter) {
        self.counters.insert(subject.to_vec(), (self.last_seq, counter));
    }

    pub(super) fn counter(&self, subject: &[u8]) -> Option<&Counter> {
        self.counters.get(subject).filter(|(seq, _)| *seq > self.applied).map(|(_, counter)| counter)
    }

    pub fn seq_of_id(&self, id: IdHash) -> Option<u64> {
        self.ids.get(&id).copied().filter(|&seq| seq > self.applied)
    }

    pub fn last_of(&self, subject: &[u8]) -> Option<u64> {
        let last = || self.subjects.get(&self.hasher.hash_one(subject)).copied();
        (self.count > 0).then(last).flatten().filter(|&seq| seq > self.applied)
    }
}
