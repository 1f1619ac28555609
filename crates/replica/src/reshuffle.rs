//! Brings a group's members to the servers that the catalog wants, one change at a time. A voter goes only
//! when it is down or its successors vote, so the group never has fewer working copies than before.

use gannet_store::encode;
use raft::ProgressState;
use raft::eraftpb::{ConfChange, ConfChangeType};

use crate::members::{Reshuffle, Role, Wanted, is_majority};
use crate::saved::RESHUFFLE;
use crate::{MemberId, Moment, Node, Peers, Replica};

/// A learner votes once it lacks no more entries than this.
const CAUGHT_UP: u64 = 64;

impl Replica {
    /// `former` are other servers that may still hold a replica.
    pub(crate) fn want(&mut self, wanted: Wanted, former: Vec<Node>) {
        (self.wanted, self.former) = (wanted, former);
    }

    /// The revision that is wanted, if it leads a group whose members are just that.
    pub fn settled_revision(&self) -> Option<u64> {
        let members = &self.saved().members;
        let is_settled = self.is_sealed()
            && !self.node.raft.has_pending_conf()
            && members.revision <= self.wanted.revision
            && members.learners.is_empty()
            && members.voters.len() == self.wanted.nodes.len()
            && self.wanted.nodes.iter().all(|&node| self.has_voter_on(node));
        is_settled.then_some(self.wanted.revision)
    }

    /// Whether it leads, and a majority would know the present members after a power cut. A change counts once
    /// it is committed, and the journal learns of that only with a later entry. Otherwise:
    ///
    /// 1. A commits the removal of B, its only peer, and B gives up its vote.
    /// 2. A restarts, takes the removal for uncommitted, and waits for B's vote for ever.
    pub(crate) fn is_sealed(&self) -> bool {
        self.is_leading() && self.applied() >= self.seal
    }

    /// How many voters it knows of.
    pub fn voter_count(&self) -> usize {
        self.saved().members.voters.len()
    }

    fn has_voter_on(&self, node: Node) -> bool {
        self.saved().members.voters.iter().any(|id| id.node() == node)
    }

    /// Hears from a replica that asks to be let in.
    pub(crate) fn hear_claim(&mut self, id: MemberId) {
        if self.is_elected() && self.acquaintances().contains(&id.node()) {
            self.lead.forget_claim(id.node());
            match self.saved().members.contains(id) {
                true => self.probe(id),
                false => self.lead.claims.push(id),
            }
        }
    }

    pub(crate) fn reshuffle(&mut self, at: &Moment<'_>) {
        if self.is_leading() && self.last_index() < self.seal {
            self.propose(Default::default(), Default::default()).expect("it leads");
        }
        let (members, wanted) = (&self.saved().members, &self.wanted.nodes);
        if !self.is_leading()
            || self.node.raft.has_pending_conf()
            || wanted.is_empty()
            || members.revision > self.wanted.revision
        {
            return;
        }
        if let Some((member, role)) = self.next_change(at.peers) {
            let reshuffle = Reshuffle::Change { member, role, revision: self.wanted.revision };
            self.propose_entry(RESHUFFLE, encode(&reshuffle).into(), Default::default()).expect("it leads");
        } else if !wanted.contains(&self.id().node()) && wanted.iter().all(|&node| self.has_voter_on(node)) {
            // A leader that is removed would still answer reads.
            let wanted = wanted.clone();
            self.hand_over(at, |node| wanted.contains(&node));
        }
    }

    fn next_change(&self, peers: &Peers) -> Option<(MemberId, Option<Role>)> {
        let members = &self.saved().members;
        let is_wanted = |id: MemberId| self.wanted.nodes.contains(&id.node());
        let is_dead = |id: MemberId| peers.is_up(id.node()) && !self.is_alive(id, peers);
        let is_complete = || self.wanted.nodes.iter().all(|&node| self.has_voter_on(node));
        let is_caught_up = |id: MemberId| {
            let keeps_up = |to: &raft::Progress| {
                to.state == ProgressState::Replicate && to.matched + CAUGHT_UP >= self.last_index()
            };
            id == self.id() || (self.is_alive(id, peers) && self.progress(id).is_some_and(keeps_up))
        };
        let can_be_spared = |id: MemberId| {
            let rest: Vec<_> = members.voters.iter().copied().filter(|&other| other != id).collect();
            is_majority(&rest, is_caught_up)
        };
        let must_go = |&id: &MemberId| match members.voters.contains(&id) {
            true => {
                (is_dead(id) || (!is_wanted(id) && (!peers.is_up(id.node()) || is_complete())))
                    && can_be_spared(id)
            }
            false => is_dead(id) || !is_wanted(id),
        };
        let has_a_place =
            |&id: &MemberId| is_wanted(id) && members.all().all(|other| other.node() != id.node());
        (self.others().find(must_go).map(|id| (id, None)))
            .or_else(|| {
                self.lead.claims.iter().copied().find(has_a_place).map(|id| (id, Some(Role::Learner)))
            })
            .or_else(|| {
                members.learners.iter().find(|&&id| is_caught_up(id)).map(|&id| (id, Some(Role::Voter)))
            })
    }

    /// Tells Raft of a change that has been applied.
    pub(crate) fn follow_reshuffle(&mut self, reshuffle: &Reshuffle) {
        let &Reshuffle::Change { member, role, .. } = reshuffle else { return };
        let change_type = match role {
            Some(Role::Learner) => ConfChangeType::AddLearnerNode,
            Some(Role::Voter) => ConfChangeType::AddNode,
            None => ConfChangeType::RemoveNode,
        };
        if member == self.id() && role != Some(Role::Voter) {
            self.resign();
            self.forget_leader();
        }
        let change = ConfChange { change_type, node_id: member.0, ..ConfChange::default() };
        self.node.apply_conf_change(&change).expect("the members stay sound, and one changes");
        self.lead.installing.retain(|&(id, _)| id != member);
        if self.is_elected() {
            self.seal = self.last_index() + 1;
        }
        if self.is_elected() && role == Some(Role::Learner) {
            self.probe(member);
        }
    }
}
