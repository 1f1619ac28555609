//! Rebuilds a replica from its checkpoint and its items in the journal.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gannet_store::{Body, Entry, GroupId, Item};

use crate::{Replica, SavedReplica};

/// A replica during recovery. It gives out each entry behind the checkpoint exactly once.
pub struct Replay {
    saved: SavedReplica,
    /// May have gaps, since entries that were written again come after younger ones.
    waiting: BTreeMap<u64, Entry>,
    commit: u64,
    /// The runs of indexes that were passed over.
    gaps: Vec<RangeInclusive<u64>>,
}

impl Replay {
    /// Starts from a checkpoint, or from [`SavedReplica::founder`] for a group that has none.
    pub fn new(saved: SavedReplica) -> Self {
        Self { commit: saved.applied, saved, waiting: BTreeMap::new(), gaps: Vec::new() }
    }

    /// Takes the group's next item from the journal.
    pub fn push(&mut self, item: Item) {
        self.commit = self.commit.max(item.commit);
        match item.body {
            Body::Vote { term, vote } => self.note_vote(term, vote),
            Body::Entry(entry) if entry.index > self.saved.applied => {
                self.note_vote(entry.term, 0);
                let replaces = self.waiting.range(entry.index..).next().is_some_and(|(&index, other)| {
                    other.term < entry.term || (index == entry.index && other.term != entry.term)
                });
                if replaces {
                    self.waiting.split_off(&entry.index);
                }
                self.waiting.insert(entry.index, entry);
            }
            Body::Entry(_) => {}
        }
    }

    fn note_vote(&mut self, term: u64, vote: u64) {
        if term > self.saved.term || (term == self.saved.term && vote != 0) {
            (self.saved.term, self.saved.vote) = (term, vote);
        }
    }

    /// The next entry that is known to be committed. The caller must apply it.
    pub fn pop_committed(&mut self) -> Option<Entry> {
        let next = self.saved.applied + 1;
        if next <= self.commit && self.waiting.contains_key(&next) { self.pop() } else { None }
    }

    /// As [`Replay::pop_committed`], once the journal has ended. Nobody can replace what a sole voter
    /// has on disk, so all of that is committed; and nobody can fill a gap that damage has left.
    pub fn pop_at_end(&mut self) -> Option<Entry> {
        if self.saved.is_sole_voter() { self.pop() } else { self.pop_committed() }
    }

    fn pop(&mut self) -> Option<Entry> {
        let (index, entry) = self.waiting.pop_first()?;
        if index > self.saved.applied + 1 {
            self.gaps.push(self.saved.applied + 1..=index - 1);
        }
        (self.saved.applied, self.saved.applied_term) = (index, entry.term);
        Some(entry)
    }

    /// Starts the replica. What follows a gap in its log is left for a leader to send again.
    pub fn finish(self, group: GroupId) -> Replica {
        for gap in &self.gaps {
            log::error!(
                "JetStream journal damage: entries {} to {} of group {group} are missing. It goes on without \
                 the messages and changes that they held",
                gap.start(),
                gap.end()
            );
        }
        let indexes = self.saved.applied + 1..;
        let unapplied =
            self.waiting.into_values().zip(indexes).take_while(|(entry, index)| entry.index == *index);
        let unapplied = unapplied.map(|(entry, _)| entry).collect();
        Replica::start(group, self.saved, unapplied)
    }
}
