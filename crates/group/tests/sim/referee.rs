//! Sees every letter and every replica, and holds them to Raft's rules at each step.

use std::collections::{BTreeMap, BTreeSet};

use gannet_group::Group;
use gannet_store::{GroupId, decode, encode};

use crate::wire::{Kind, Note, OpenLetter};

/// What has happened to a group since it was last whole.
#[derive(Default)]
pub struct Harm {
    /// The servers that have lost a replica.
    pub servers: BTreeSet<usize>,
    /// Since it was last whole it has never had fewer.
    pub fewest_voters: usize,
}

impl Harm {
    pub fn may_have_cost_the_majority(&self) -> bool {
        !self.servers.is_empty() && 2 * self.servers.len() >= self.fewest_voters
    }
}

/// The first and the last sequence, and the number and the size of the messages.
type Figures = (Option<u64>, u64, u64, u64);

/// Each key starts with a group and an era.
#[derive(Default)]
pub struct Referee {
    /// By term.
    leaders: BTreeMap<(GroupId, u64, u64), u64>,
    /// By voter and term.
    votes: BTreeMap<(GroupId, u64, u64, u64), u64>,
    /// By index.
    states: BTreeMap<(GroupId, u64, u64), Figures>,
    pub harm: BTreeMap<GroupId, Harm>,
}

impl Referee {
    pub fn see_letter(&mut self, group: GroupId, &OpenLetter { era, from, to, term, ref note }: &OpenLetter) {
        let Note::Raft(note) = note else { return };
        let choice = match note.kind {
            Kind::Append | Kind::Heartbeat => return self.see_leader(group, era, term, from),
            Kind::Vote => from,
            Kind::VoteAnswer if note.refusal.is_none() => to,
            _ => return,
        };
        let first = *self.votes.entry((group, era, from, term)).or_insert(choice);
        assert!(first == choice, "{from:x} has given its vote twice in term {term} of {group}");
    }

    fn see_leader(&mut self, group: GroupId, era: u64, term: u64, leader: u64) {
        let first = *self.leaders.entry((group, era, term)).or_insert(leader);
        assert!(first == leader, "{group} has two leaders in era {era} and term {term}");
    }

    pub fn see_group(&mut self, group: &Group) {
        let (id, replica, messages) = (group.id(), group.replica(), group.stream.messages());
        let (member, (era, term)) = (decode(&encode(&replica.id())).unwrap(), replica.reign());
        if replica.is_leading() {
            self.see_leader(id, era, term, member);
        }
        let later_vote = self.votes.range((id, era, member, term + 1)..=(id, era, member, u64::MAX)).next();
        assert!(
            later_vote.is_none(),
            "{member:x} is back in term {term} of {id}, and has forgotten its vote"
        );
        if !replica.is_whole() || group.stream.is_cut_short() {
            return;
        }
        let figures = (messages.first_seq(), messages.last_seq(), messages.count(), messages.bytes());
        let first = *self.states.entry((id, era, replica.applied())).or_insert(figures);
        assert!(first == figures, "replicas of {id} differ at {}: {first:?}, {figures:?}", replica.applied());
        let fewest = &mut self.harm.get_mut(&id).unwrap().fewest_voters;
        *fewest = replica.voter_count().min(*fewest);
    }
}
