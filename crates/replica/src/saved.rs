//! A replica's share of its group's checkpoint. It is a stored format.

use gannet_store::{Entry, decode};
use serde::{Deserialize, Serialize};

use crate::MemberId;
use crate::members::{Members, Reshuffle};

/// The kind of an entry that holds a [`Reshuffle`]. It is Raft's number for a change of members.
pub(crate) const RESHUFFLE: u8 = 1;

/// What a replica must not forget, and how far its state machine has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedReplica {
    pub(crate) id: MemberId,
    /// Rises when the group is founded again. Logs of different eras have nothing in common.
    pub(crate) era: u64,
    pub(crate) term: u64,
    pub(crate) vote: u64,
    pub(crate) applied: u64,
    pub(crate) applied_term: u64,
    pub(crate) members: Members,
    pub(crate) standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Standing {
    /// The state machine is what the log makes it.
    Whole,
    /// It keeps its log and its vote, but its state machine waits for a copy of the leader's.
    Copying,
    /// It has no log and no vote, and asks to be let in. What it still holds shortens its copy.
    Outside,
}

impl SavedReplica {
    /// The only member of a new group.
    pub fn founder(store_id: u64) -> Self {
        let id = MemberId::of_store(store_id);
        let (members, standing) = (Members::voting(vec![id]), Standing::Whole);
        Self { id, era: 0, term: 1, vote: 0, applied: 0, applied_term: 0, members, standing }
    }

    pub(crate) fn is_sole_voter(&self) -> bool {
        self.members.voters == [self.id]
    }

    /// Takes note of the next entry. Gives the change of members that it has made, if any.
    pub(crate) fn apply(&mut self, entry: &Entry) -> Option<Reshuffle> {
        (self.applied, self.applied_term) = (entry.index, entry.term);
        let reshuffle = (entry.kind == RESHUFFLE).then(|| decode(&entry.control))?.ok()?;
        let has_changed = match reshuffle {
            Reshuffle::Found { era, ref founders } if entry.index == 1 => {
                let members = Members::voting(founders.clone());
                self.id =
                    members.all().find(|id| id.node() == self.id.node()).filter(|_| members.is_sound())?;
                (self.era, self.members) = (era, members);
                true
            }
            Reshuffle::Found { .. } => false,
            Reshuffle::Change { member, role, revision } => self.members.change(member, role, revision),
        };
        has_changed.then_some(reshuffle)
    }

    /// The same replica under a new id, with no part in its group.
    pub(crate) fn outside(&self, random: u64) -> Self {
        let (id, members) = (self.id.another(random), Members::default());
        Self { id, vote: 0, members, standing: Standing::Outside, ..*self }
    }
}
