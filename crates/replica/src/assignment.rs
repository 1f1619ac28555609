//! Where a group is to be, as the catalog has it. It is a stored format.

use std::task::Waker;

use gannet_store::{GroupId, Journal};
use serde::{Deserialize, Serialize};

use crate::members::{Wanted, is_majority};
use crate::{MemberId, Node, Replica, Survivor};

/// The catalog only says this. The group's leader changes the members, and reports when they fit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    wanted: Wanted,
    /// Those that were wanted since the members last fitted. They keep what they have until then.
    former: Vec<Node>,
    is_moving: bool,
    era: u64,
    /// Forgotten before any server drops its replica, so that none founds the group twice.
    founders: Vec<MemberId>,
}

impl Assignment {
    /// For a new group. The first founder is asked first to lead.
    pub fn founded_by(founders: Vec<MemberId>) -> Self {
        let wanted = Wanted { revision: 1, nodes: founders.iter().map(|id| id.node()).collect() };
        Self { wanted, founders, ..Self::default() }
    }

    /// For a group whose only replica exists already.
    pub fn held_by(node: Node, earlier: &Replica) -> Self {
        let wanted = Wanted { revision: earlier.saved().members.revision + 1, nodes: vec![node] };
        Self { wanted, era: earlier.saved().era, ..Self::default() }
    }

    pub fn wanted(&self) -> &[Node] {
        &self.wanted.nodes
    }

    pub fn former(&self) -> &[Node] {
        &self.former
    }

    /// Every server that may hold a replica.
    pub fn holders(&self) -> impl Iterator<Item = Node> + use<'_> {
        self.wanted.nodes.iter().chain(&self.former).copied()
    }

    /// Whether the leader has yet to report that the members fit.
    pub fn is_moving(&self) -> bool {
        self.is_moving
    }

    pub fn want(&mut self, nodes: Vec<Node>) {
        if nodes != self.wanted.nodes {
            self.former = self.holders().filter(|node| !nodes.contains(node)).collect();
            (self.wanted, self.is_moving) = (Wanted { revision: self.wanted.revision + 1, nodes }, true);
        }
    }

    /// Takes a leader's [`Replica::settled_revision`]. False if that changes nothing.
    pub fn settle(&mut self, revision: u64) -> bool {
        let is_news = self.is_moving && revision == self.wanted.revision;
        if is_news {
            (self.former, self.founders, self.is_moving) = Default::default();
        }
        is_news
    }

    /// The server that should found the group again, because no majority can come back. Every holder that
    /// is up must be among the survivors. One that is down may come back unless it `is_written_off`.
    pub fn choose_founder(
        &self,
        survivors: &[Survivor],
        is_up: impl Fn(Node) -> bool,
        is_written_off: impl Fn(Node) -> bool,
    ) -> Option<Node> {
        let is_unheard = |&node: &Node| survivors.iter().all(|survivor| survivor.node() != node);
        if self.holders().filter(is_unheard).any(is_up) {
            return None;
        }
        let absent: Vec<_> =
            self.holders().filter(is_unheard).filter(|&node| !is_written_off(node)).collect();
        let members =
            survivors.iter().filter(|survivor| survivor.era == self.era && !survivor.voters.is_empty());
        // One that was outside when it reported may have been let in since, under the same id.
        let may_vote =
            |id: MemberId| absent.contains(&id.node()) || survivors.iter().any(|survivor| survivor.id == id);
        let may_come_back = match members.max_by_key(|member| member.last) {
            Some(member) => is_majority(&member.voters, may_vote),
            None => 2 * absent.len() > self.wanted.nodes.len(),
        };
        let best = survivors.iter().filter(|survivor| self.holders().any(|node| node == survivor.node()));
        best.max_by_key(|survivor| survivor.rank()).map(Survivor::node).filter(|_| !may_come_back)
    }

    /// Ends the present era, whose members all give up their logs but for the founder's.
    pub fn found_again(&mut self, founder: MemberId) {
        (self.era, self.founders, self.is_moving) = (self.era + 1, vec![founder], true);
        self.wanted.revision += 1;
    }

    /// The replica for a holder that has none. `own` is the id under which the server founds such groups:
    /// it must change whenever the server may have lost one. Without a journal the replica is in memory.
    pub fn begin(
        &self,
        group: GroupId,
        own: MemberId,
        journal: Option<(&Journal, &Waker)>,
        random: u64,
    ) -> Replica {
        match self.founders.contains(&own) {
            true => Replica::found_among(group, own, self.era, self.founders.clone(), journal),
            false => Replica::outside(group, own.another(random), journal.is_none()),
        }
    }

    /// Whether it is no older than what the replica has heard through its own log.
    pub fn is_current_for(&self, replica: &Replica) -> bool {
        (self.era, self.wanted.revision) >= (replica.saved().era, replica.saved().members.revision)
    }

    pub fn era(&self) -> u64 {
        self.era
    }

    /// Has a replica follow it.
    pub fn guide(&self, replica: &mut Replica, own: MemberId, random: u64) {
        replica.want(self.wanted.clone(), self.former.clone());
        replica.enter_era(self.era, self.founders.contains(&own).then_some(own), random);
    }
}
