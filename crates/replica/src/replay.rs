//! Rebuilds a replica from its checkpoint and its items in the journal.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use gannet_store::{Body, Entry, GroupId, Item};

use crate::saved::{RESHUFFLE, Standing};
use crate::{Replica, SavedReplica};

/// A replica during recovery. It gives out each entry behind the checkpoint exactly once.
pub struct Replay {
    saved: SavedReplica,
    /// May have gaps, since entries that were written again come after younger ones.
    waiting: BTreeMap<u64, Entry>,
    commit: u64,
    /// The runs of indexes that were passed over.
    gaps: Vec<RangeInclusive<u64>>,
    /// The state machine could not apply an entry, which waits for the running replica.
    is_held_up: bool,
}

impl Replay {
    /// Starts from a checkpoint, or from [`SavedReplica::founder`] for a group that has none.
    pub fn new(saved: SavedReplica) -> Self {
        Self { commit: saved.applied, saved, waiting: BTreeMap::new(), gaps: Vec::new(), is_held_up: false }
    }

    /// Takes the group's next item from the journal.
    pub fn push(&mut self, item: Item) {
        if self.saved.standing == Standing::Outside {
            return;
        }
        self.commit = self.commit.max(item.commit);
        match item.body {
            Body::Vote { term, vote } => self.note_vote(term, vote),
            Body::Entry(entry) if entry.index > self.saved.applied => {
                self.note_vote(entry.term, 0);
                // An entry before the others either replaces them, or is being written again with them.
                // Only damage parts a sole voter's entries, and nothing replaces those.
                let replaces = self.waiting.range(entry.index..).next().is_some_and(|(&index, other)| {
                    match index == entry.index {
                        true => other.term != entry.term,
                        false => other.term < entry.term || !self.saved.is_sole_voter(),
                    }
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

    /// Has the committed entries applied, until one fails. In a group with other members that one is left
    /// to the running replica, since they may hold what it needs. `apply` is told whether there are any.
    pub fn apply(
        &mut self,
        is_at_end: bool,
        mut apply: impl FnMut(&Entry, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        while let Some(entry) = self.next(is_at_end).cloned() {
            let has_others = self.has_others();
            match apply(&entry, has_others) {
                Ok(()) => self.mark_applied(),
                Err(_) if has_others => self.is_held_up = true,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn has_others(&self) -> bool {
        !self.saved.is_sole_voter() || !self.saved.members.learners.is_empty()
    }

    /// Nobody can replace what a sole voter has on disk, so at the journal's end all of that is committed;
    /// and nobody can fill a gap that damage has left.
    fn next(&mut self, is_at_end: bool) -> Option<&Entry> {
        loop {
            let (&index, entry) = self.waiting.first_key_value()?;
            let is_next = index == self.saved.applied + 1 && index <= self.commit;
            let is_due = is_next || (is_at_end && self.saved.is_sole_voter());
            if !is_due || self.is_held_up || self.saved.standing != Standing::Whole {
                return None;
            } else if entry.kind != RESHUFFLE {
                return self.waiting.get(&index);
            }
            self.mark_applied();
        }
    }

    fn mark_applied(&mut self) {
        let Some((index, entry)) = self.waiting.pop_first() else { return };
        if index > self.saved.applied + 1 {
            self.gaps.push(self.saved.applied + 1..=index - 1);
        }
        self.saved.apply(&entry);
    }

    /// Takes note that damage has cost the journal writes, which may have been this replica's promises.
    /// Call it before the last entries are applied. True if the group is left to other servers.
    pub fn doubt(&mut self, is_clustered: bool) -> bool {
        // Without its first entry, a group that has no checkpoint only looks as if it had one member.
        let is_unknown = is_clustered && self.saved.applied == 0 && !self.waiting.contains_key(&1);
        let is_shared = is_unknown || self.has_others();
        if is_shared {
            self.saved.standing = Standing::Outside;
            self.waiting.clear();
        }
        is_shared
    }

    /// Starts the replica. What follows a gap in its log is left for a leader to send again.
    pub fn finish(self, group: GroupId, random: u64) -> Replica {
        if self.saved.standing == Standing::Outside {
            return Replica::start(group, self.saved.outside(random), Default::default());
        }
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
