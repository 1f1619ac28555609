//! The messages that have times of their own: a TTL, or a schedule.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use gannet_store::{decode_next, encode_onto};
use serde::{Deserialize, Serialize};

/// The first byte of the checkpoint parts that hold lifetimes.
pub(super) const LIFETIMES_PART: u8 = 2;
const LIFETIMES_IN_A_PART: usize = 16_384;
/// The end of a message that `max_age` must spare too.
pub(super) const NEVER: i64 = i64::MAX;

/// When each message with a TTL ends.
#[derive(Default)]
pub(crate) struct Lifetimes {
    by_seq: BTreeMap<u64, i64>,
    by_end: BTreeSet<(i64, u64)>,
    /// Those up to this sequence are in a checkpoint.
    saved_through: u64,
}

impl Lifetimes {
    pub fn insert(&mut self, seq: u64, end: i64) {
        self.by_seq.insert(seq, end);
        if end != NEVER {
            self.by_end.insert((end, seq));
        }
    }

    pub fn remove(&mut self, seq: u64) {
        if let Some(end) = self.by_seq.remove(&seq) {
            self.by_end.remove(&(end, seq));
        }
    }

    /// Stops watching a message whose end has come, and which stays for now.
    pub fn pass(&mut self, seq: u64) {
        if let Some(&end) = self.by_seq.get(&seq) {
            self.by_end.remove(&(end, seq));
        }
    }

    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.by_seq.retain(|&seq, _| keep(seq));
        self.by_end.retain(|&(_, seq)| keep(seq));
    }

    pub fn is_immortal(&self, seq: u64) -> bool {
        self.by_seq.get(&seq) == Some(&NEVER)
    }

    /// The earliest end, and whose it is.
    pub fn first(&self) -> Option<(i64, u64)> {
        self.by_end.first().copied()
    }

    pub fn saved_size(&self) -> usize {
        self.by_seq.len() * size_of::<(u64, i64)>()
    }

    /// Those that came since the last call, or all of them.
    pub fn save(&mut self, everything: bool) -> Vec<Vec<u8>> {
        let parts = self.parts(if everything { 0 } else { self.saved_through.saturating_add(1) });
        self.saved_through = self.by_seq.keys().next_back().map_or(0, |&seq| seq).max(self.saved_through);
        parts
    }

    /// Those at or behind a sequence.
    pub fn parts(&self, from: u64) -> Vec<Vec<u8>> {
        let unsaved: Vec<_> = self.by_seq.range(from..).collect();
        let part = |chunk: &[(&u64, &i64)]| {
            chunk.iter().fold(vec![LIFETIMES_PART], |part, lifetime| encode_onto(lifetime, part))
        };
        unsaved.chunks(LIFETIMES_IN_A_PART).map(part).collect()
    }

    /// Takes in a saved part, which may name messages that have gone since.
    pub fn load(&mut self, mut part: &[u8]) -> io::Result<()> {
        while !part.is_empty() {
            let (seq, end) = decode_next(&mut part)?;
            self.insert(seq, end);
            self.saved_through = seq;
        }
        Ok(())
    }
}

/// When each schedule is next due. A subject has at most one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schedules {
    by_subject: BTreeMap<Vec<u8>, (i64, u64)>,
    by_due: BTreeSet<(i64, u64)>,
}

impl Schedules {
    pub fn insert(&mut self, subject: &[u8], seq: u64, due: i64) {
        self.cancel(subject);
        self.by_subject.insert(subject.to_vec(), (due, seq));
        self.by_due.insert((due, seq));
    }

    /// The sequence of the subject's schedule.
    pub fn of(&self, subject: &[u8]) -> Option<u64> {
        self.by_subject.get(subject).map(|&(_, seq)| seq)
    }

    pub fn cancel(&mut self, subject: &[u8]) {
        if let Some(key) = self.by_subject.remove(subject) {
            self.by_due.remove(&key);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.by_subject.retain(|_, &mut (_, seq)| keep(seq));
        self.by_due.retain(|&(_, seq)| keep(seq));
    }

    pub fn contains(&self, due_and_seq: (i64, u64)) -> bool {
        self.by_due.contains(&due_and_seq)
    }

    /// Each one's time and sequence, the earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (i64, u64)> {
        self.by_due.iter().copied()
    }
}
