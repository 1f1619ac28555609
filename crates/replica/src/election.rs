//! Finding a leader. Voters campaign in a fixed order, so that they seldom split the vote.

use crate::around::MILLISECOND;
use crate::letter::Note;
use crate::members::is_majority;
use crate::{Machine, MemberId, Moment, Node, Replica};

/// Between the turns of two voters.
const STAGGER: i64 = 40 * MILLISECOND;
/// A trial that has found no majority is repeated after this, and after twice as long each time.
const FIRST_RETRY: i64 = 4 * MILLISECOND;
const MOST_DOUBLINGS: u32 = 9;
/// After so many trials, a voter also asks every server that may hold a replica.
const QUIET_TRIALS: u32 = 4;
/// An election waits for two disks. Each that fails in a row is given twice as long, four times at most.
const ELECTION_TIME: i64 = 300 * MILLISECOND;
/// A replica that cannot apply its log lets the others go first.
const HANDICAP: i64 = 2000 * MILLISECOND;

pub(crate) struct Search {
    term: u64,
    /// `None` while it knows a leader.
    since: Option<i64>,
    next_at: i64,
    tries: u32,
    elections: u32,
}

impl Search {
    pub fn new(term: u64) -> Self {
        Self { term, since: None, next_at: 0, tries: 0, elections: 0 }
    }

    /// For a replica that expects to hear from a leader at once.
    pub fn patient() -> Self {
        Self::new(0)
    }
}

impl Replica {
    /// A follower that knows a leader refuses its vote to everyone else.
    pub(crate) fn forget_leader(&mut self) {
        self.node.raft.become_follower(self.node.raft.term, raft::INVALID_ID);
    }

    pub(crate) fn end_search(&mut self) {
        self.search = Search::new(self.node.raft.term);
    }

    /// Since when it has known no leader, if it knows none.
    pub fn leaderless_since(&self) -> Option<i64> {
        self.search.since.filter(|_| self.leader().is_none() && self.copy.install.is_none())
    }

    /// The other servers that may hold a replica.
    pub(crate) fn acquaintances(&self) -> Vec<Node> {
        let guides = self.leader().into_iter().chain(self.source().map(MemberId::node));
        let listed = self.wanted.nodes.iter().chain(&self.former).copied().chain(guides);
        let mut nodes: Vec<_> = self.others().map(MemberId::node).chain(listed).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes.retain(|&node| node != self.id().node());
        nodes
    }

    /// `seen` is the version of the peers at the last call.
    pub(crate) fn seek_a_leader(
        &mut self,
        at: &Moment<'_>,
        seen: u64,
        machine: &impl Machine,
    ) -> Option<i64> {
        if let Some(leader) = self.leader() {
            if at.peers.is_up(leader) && !at.peers.has_changed(leader, seen) {
                self.end_search();
                return None;
            }
            self.forget_leader();
        }
        let (own, term, voters) = (self.id(), self.node.raft.term, &self.saved().members.voters);
        let is_up = |id: MemberId| id == own || at.peers.is_up(id.node());
        let may_campaign =
            self.is_whole() && !at.peers.is_stalled && voters.contains(&own) && is_majority(voters, is_up);
        let rank = voters.iter().take_while(|&&id| id != own).filter(|&&id| is_up(id)).count() as i64;
        let turn =
            if may_campaign { rank * STAGGER + i64::from(machine.is_cut_short()) * HANDICAP } else { 0 };

        let search = &mut self.search;
        let is_new = search.since.is_none();
        search.since.get_or_insert(at.now);
        if std::mem::replace(&mut search.term, term) != term {
            search.next_at = at.now + (ELECTION_TIME << search.elections.min(4)) + turn;
            search.elections += 1;
        } else if is_new || seen != at.peers.version {
            (search.next_at, search.tries) = (at.now + turn, 0);
        }
        if at.now < search.next_at {
            return Some(search.next_at);
        }
        let pause = FIRST_RETRY << search.tries.min(MOST_DOUBLINGS);
        search.next_at = at.now + pause + (at.random % pause as u64) as i64 / 4;
        search.tries += 1;
        // Raft asserts that a new leader's log is on disk.
        if may_campaign && self.node.raft.raft_log.persisted == self.last_index() {
            self.node.campaign().expect("a voter may always campaign");
        }
        // The voters that it knows of may all have been replaced, and only the leader can tell it that.
        if may_campaign && self.search.tries <= QUIET_TRIALS {
            return Some(self.search.next_at);
        }
        let mut nodes = self.acquaintances();
        nodes.retain(|&node| at.peers.is_up(node));
        nodes.iter().for_each(|node| self.post(node.anyone(), Note::Here { is_outside: self.is_outside() }));
        (may_campaign || !nodes.is_empty()).then_some(self.search.next_at)
    }
}
