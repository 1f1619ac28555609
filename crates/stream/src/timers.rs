//! One timer for each of many things.

use std::collections::{BTreeMap, BTreeSet};

/// Timers by key. One that fires early must be harmless to its owner, so a timer is only ever brought
/// forward: the common case, a deadline that moves away, then costs one look-up.
pub struct Timers<K> {
    by_key: BTreeMap<K, i64>,
    by_time: BTreeSet<(i64, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Copy + Ord> Timers<K> {
    /// Has `key` fire at `due` at the latest. `i64::MAX` is never.
    pub fn set_by(&mut self, key: K, due: i64) {
        if due < self.by_key.get(&key).copied().unwrap_or(i64::MAX) {
            self.cancel(key);
            self.by_key.insert(key, due);
            self.by_time.insert((due, key));
        }
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(due) = self.by_key.remove(&key) {
            self.by_time.remove(&(due, key));
        }
    }

    /// When the earliest is due.
    pub fn next(&self) -> Option<i64> {
        self.by_time.first().map(|&(due, _)| due)
    }

    /// Takes out a timer that has fired.
    pub fn pop_due(&mut self, now: i64) -> Option<K> {
        let &(_, key) = self.by_time.first().filter(|&&(due, _)| due <= now)?;
        self.cancel(key);
        Some(key)
    }
}
