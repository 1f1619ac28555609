//! How a replica comes to be: as a founder, from outside, or by founding a group again that has lost its
//! majority for good.

use std::collections::VecDeque;
use std::task::Waker;

use gannet_store::{Entry, GroupId, Journal, encode};
use serde::{Deserialize, Serialize};

use crate::copy::Install;
use crate::members::{Members, Reshuffle};
use crate::saved::{RESHUFFLE, Standing};
use crate::{MemberId, Node, Replica, SavedReplica};

/// What a replica that finds no leader has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survivor {
    pub(crate) id: MemberId,
    pub(crate) era: u64,
    /// The term and the index of its last entry.
    pub(crate) last: (u64, u64),
    /// Empty if it is no member.
    pub(crate) voters: Vec<MemberId>,
}

impl Survivor {
    pub fn node(&self) -> Node {
        self.id.node()
    }

    /// The higher, the less is lost if it founds the group again.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.era, self.last, self.id)
    }
}

impl Replica {
    /// The only replica of a new group.
    pub fn found(group: GroupId, store_id: u64) -> Self {
        Self::start(group, SavedReplica::founder(store_id), VecDeque::new())
    }

    /// As [`Replica::found`], for a group that is gone when the server stops.
    pub fn found_in_memory(group: GroupId, store_id: u64) -> Self {
        Self { is_in_memory: true, ..Self::found(group, store_id) }
    }

    /// One of the founders of a group. `id` must never have been used in it. Without a journal it is in memory.
    pub(crate) fn found_among(
        group: GroupId,
        id: MemberId,
        era: u64,
        founders: Vec<MemberId>,
        journal: Option<(&Journal, &Waker)>,
    ) -> Self {
        let control = encode(&Reshuffle::Found { era, founders }).into();
        let entry = Entry { term: 1, index: 1, kind: RESHUFFLE, control, bulk: Default::default() };
        let mut saved = SavedReplica::founder(id.0);
        saved.apply(&entry);
        let mut replica =
            Self { is_in_memory: journal.is_none(), ..Self::start(group, saved, VecDeque::new()) };
        if let Some((journal, waker)) = journal {
            // Until a checkpoint, this is how a start learns who the members are. All else waits behind it.
            replica.last_ticket = journal.append(&mut vec![replica.item(&entry)], waker);
            replica.vote_ticket = replica.last_ticket;
        }
        replica
    }

    /// A replica that asks a group's leader to let it in. `id` must never have been used in it.
    pub(crate) fn outside(group: GroupId, id: MemberId, is_in_memory: bool) -> Self {
        let (members, standing) = (Members::default(), Standing::Outside);
        let saved = SavedReplica { members, standing, ..SavedReplica::founder(id.0) };
        Self { is_in_memory, ..Self::start(group, saved, VecDeque::new()) }
    }

    /// Gives up its log and its vote, and asks to be let in under a new id.
    pub(crate) fn leave(&mut self, random: u64) {
        self.resign();
        self.restart(self.saved().outside(random), VecDeque::new());
    }

    /// Asks to be let in to another group under this one's id, which has nothing in common with the one that it was in.
    pub fn defect(&mut self, random: u64) {
        self.resign();
        let saved =
            SavedReplica { era: 0, term: 1, applied: 0, applied_term: 0, ..self.saved().outside(random) };
        self.restart(saved, VecDeque::new());
    }

    /// Whether it has no part in its group.
    pub fn is_outside(&self) -> bool {
        self.saved().standing == Standing::Outside && self.copy.install.is_none()
    }

    pub fn survivor(&self) -> Survivor {
        let (saved, log) = (self.saved(), &self.node.raft.raft_log);
        let (last, voters) = ((log.last_term(), log.last_index()), saved.members.voters.clone());
        Survivor { id: saved.id, era: saved.era, last, voters }
    }

    /// Becomes the only member of the next era, for a group that no catalog can say that of.
    pub fn found_again(&mut self, random: u64) {
        self.enter_era(self.saved().era + 1, Some(self.id().another(random)), random);
    }

    /// Follows the word that the group has been founded again, by this replica if it is given an id.
    /// The founder takes all that its log holds for committed.
    pub(crate) fn enter_era(&mut self, era: u64, founder: Option<MemberId>, random: u64) {
        let is_entering =
            matches!(&self.copy.install, Some(Install::Adopted { saved, .. }) if saved.era >= era);
        if self.saved().era >= era || is_entering {
            return;
        }
        match founder {
            Some(id) => {
                self.resign();
                let (members, standing, term) =
                    (Members::voting(vec![id]), Standing::Whole, self.node.raft.term);
                let saved = SavedReplica { id, era, term, vote: 0, members, standing, ..*self.saved() };
                // Changes of members concern the era that has ended.
                let neutral = |entry: &Entry| match entry.kind {
                    RESHUFFLE => Entry { kind: 0, control: Default::default(), ..entry.clone() },
                    _ => entry.clone(),
                };
                let is_exact = self.saved().standing == Standing::Whole;
                let unapplied = self.node.store().unapplied().filter(|_| is_exact).map(neutral).collect();
                self.begin_install(saved, unapplied, None);
            }
            None if self.is_outside() => {}
            None => self.leave(random),
        }
    }
}
