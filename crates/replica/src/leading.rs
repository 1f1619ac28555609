//! What a leader does unasked: it repeats what followers have missed, steps down without a majority, and
//! lets go of entries that everyone has.

use raft::{Progress, ProgressState, ReadState};

use crate::around::MILLISECOND;
use crate::letter::{Kind, Note, RaftNote};
use crate::members::is_majority;
use crate::{Machine, MemberId, Moment, Node, Peers, Replica};

/// Followers that lack anything are reminded after this, and after twice as long while nothing moves.
const FIRST_REMINDER: i64 = 50 * MILLISECOND;
const LAST_REMINDER: i64 = 1600 * MILLISECOND;
/// Entries that a follower leaves unanswered are sent again after a quarter of its silence, or after this.
const LONGEST_SILENCE_PAUSE: i64 = 1000 * MILLISECOND;
const HAND_OVER_TIME: i64 = 1000 * MILLISECOND;
/// A leader that cannot apply its log for this long lets another try.
const MOST_CUT_SHORT: i64 = 2000 * MILLISECOND;
/// The applied entries that a group keeps for a replica that is up, and for one that is down or while the
/// server is short of memory. One that lags further is given a copy.
const MOST_KEPT: usize = 32 << 20;
const LEAST_KEPT: usize = 2 << 20;

/// What only a leader knows.
#[derive(Default)]
pub(crate) struct Lead {
    term: u64,
    /// The ids under which servers have asked to be let in.
    pub claims: Vec<MemberId>,
    /// The members that are installing a copy, each with its index.
    pub installing: Vec<(MemberId, u64)>,
    reminder: Option<Reminder>,
    silences: Vec<Silence>,
    hand_over_until: Option<i64>,
    cut_short_since: Option<i64>,
}

struct Reminder {
    due: i64,
    pause: i64,
    /// Changes when a follower moves.
    progress: u64,
}

/// A follower that answers heartbeats and not the entries that it is probed with, as on a full disk.
struct Silence {
    id: MemberId,
    since: i64,
    repeat_at: i64,
}

impl Lead {
    pub fn end_silence(&mut self, id: MemberId) {
        self.silences.retain(|silence| silence.id != id);
    }

    pub fn forget_claim(&mut self, node: Node) {
        self.claims.retain(|claim| claim.node() != node);
    }
}

/// The rounds in which a majority confirms the lead.
#[derive(Default)]
pub(crate) struct Reads {
    asked: u64,
    confirmed: u64,
}

impl Reads {
    pub fn confirm(&mut self, states: &[ReadState]) {
        let rounds = states.iter().filter_map(|state| state.request_ctx[..].try_into().ok());
        self.confirmed = rounds.map(u64::from_le_bytes).fold(self.confirmed, u64::max);
    }
}

/// Another server's replica, as this one sees it.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub node: Node,
    pub is_voter: bool,
    /// It is being sent entries as they come. Only the leader knows this, and the lag.
    pub is_current: bool,
    pub lag: u64,
}

impl Replica {
    pub(crate) fn progress(&self, id: MemberId) -> Option<&Progress> {
        self.node.raft.prs().get(id.0)
    }

    /// Whether its server is up, and has not said that this member is no more.
    pub(crate) fn is_alive(&self, id: MemberId, peers: &Peers) -> bool {
        let is_superseded = self.lead.claims.iter().any(|&claim| claim.node() == id.node() && claim != id);
        id == self.id() || (peers.is_up(id.node()) && !is_superseded)
    }

    /// The other members, and the servers that are wanted and have none yet.
    pub fn seats(&self, peers: &Peers) -> Vec<Seat> {
        let (committed, members) = (self.node.raft.raft_log.committed, &self.saved().members);
        let seat = |id: MemberId| {
            let progress = self.progress(id).filter(|_| self.is_elected());
            let (is_voter, is_fed) = (
                members.voters.contains(&id),
                progress.is_some_and(|to| to.state == ProgressState::Replicate),
            );
            let lag = progress.map_or(0, |progress| committed.saturating_sub(progress.matched));
            Seat {
                node: id.node(),
                is_voter,
                is_current: is_voter && is_fed && self.is_alive(id, peers),
                lag,
            }
        };
        self.others().chain(self.missing().map(Node::anyone)).map(seat).collect()
    }

    /// The other servers that are wanted, and have no member.
    fn missing(&self) -> impl Iterator<Item = Node> + use<'_> {
        let is_missing = |&node: &Node| self.saved().members.all().all(|id| id.node() != node);
        self.wanted.nodes.iter().copied().filter(|&node| node != self.id().node()).filter(is_missing)
    }

    /// Begins a round. Once it is confirmed in the same term, no other leader had been elected when this was called.
    pub fn confirm_lead(&mut self) -> u64 {
        self.reads.asked += 1;
        self.node.read_index(self.reads.asked.to_le_bytes().to_vec());
        self.reads.asked
    }

    pub fn is_confirmed(&self, round: u64) -> bool {
        round <= self.reads.confirmed
    }

    /// Has the most advanced of the voters that `may_lead` take over. False if there is none.
    pub fn hand_over(&mut self, at: &Moment<'_>, may_lead: impl Fn(Node) -> bool) -> bool {
        let is_fit = |&id: &MemberId| id != self.id() && may_lead(id.node()) && self.is_alive(id, at.peers);
        let standing = |&id: &MemberId| {
            let progress = self.progress(id).map(|to| (to.state == ProgressState::Replicate, to.matched));
            (progress, id.0 ^ at.random)
        };
        let heir = self.saved().members.voters.iter().copied().filter(is_fit).max_by_key(standing);
        let Some(heir) = heir.filter(|_| self.is_elected()) else { return false };
        self.node.transfer_leader(heir.0);
        self.lead.hand_over_until = Some(at.now + HAND_OVER_TIME);
        true
    }

    /// Steps down, and says so: its followers would refuse their votes to everyone else.
    pub(crate) fn resign(&mut self) {
        if self.is_elected() {
            self.forget_leader();
            self.others().collect::<Vec<_>>().into_iter().for_each(|id| self.post(id, Note::Resigned));
        }
    }

    /// Hears from a replica that knows no leader.
    pub(crate) fn hear_stray(&mut self, id: MemberId) {
        match self.saved().members.contains(id) {
            _ if !self.is_elected() => {}
            true => self.probe(id),
            false if self.is_sealed() => self.post(id, Note::Dismissed { applied: self.applied() }),
            false => {}
        }
    }

    /// Finds out anew what a follower has.
    pub(crate) fn probe(&mut self, id: MemberId) {
        self.lead.reminder = None;
        if self.suspend(id) {
            self.node.raft.send_append(id.0);
            self.tell_if_behind(id);
        }
    }

    /// Stops sending a follower entries ahead of its answers. False if it is no member.
    pub(crate) fn suspend(&mut self, id: MemberId) -> bool {
        let Some(progress) = self.node.raft.mut_prs().get_mut(id.0) else { return false };
        if progress.state == ProgressState::Replicate {
            progress.become_probe();
        }
        progress.resume();
        true
    }

    /// Raft goes on probing a follower that confirms only what it was known to have, as in an idle group.
    pub(crate) fn end_probe(&mut self, id: MemberId, confirmed: u64) {
        let is_elected = self.is_elected();
        let Some(progress) = self.node.raft.mut_prs().get_mut(id.0).filter(|_| is_elected) else { return };
        if progress.state == ProgressState::Probe && progress.matched == confirmed && confirmed > 0 {
            progress.become_replicate();
            self.node.raft.send_append(id.0);
        }
    }

    /// Raft repeats an unanswered probe, of up to a letter's worth of entries, at each answer to a heartbeat.
    /// True if it is too soon for that.
    pub(crate) fn withholds_probe(&mut self, id: MemberId, now: i64) -> bool {
        let is_unanswered = |to: &Progress| to.state == ProgressState::Probe && to.paused;
        if !self.is_elected() || !self.progress(id).is_some_and(is_unanswered) {
            return false;
        }
        match self.lead.silences.iter_mut().find(|silence| silence.id == id) {
            Some(silence) if now < silence.repeat_at => return true,
            Some(silence) => silence.repeat_at = now + LONGEST_SILENCE_PAUSE.min((now - silence.since) / 4),
            None => self.lead.silences.push(Silence { id, since: now, repeat_at: now }),
        }
        false
    }

    fn tell_if_behind(&mut self, id: MemberId) {
        let (index, term) = self.node.store().base;
        if self.progress(id).is_some_and(|progress| progress.next_idx <= index) {
            self.post(id, Note::Behind { index, term });
        }
    }

    /// `seen` is the version of the peers at the last call.
    pub(crate) fn tend_lead(&mut self, at: &Moment<'_>, seen: u64, machine: &impl Machine) -> Option<i64> {
        if self.lead.term != self.node.raft.term {
            self.lead = Lead { term: self.node.raft.term, ..Lead::default() };
            self.reads.confirmed = self.reads.asked;
            self.end_search();
        }
        if seen != at.peers.version {
            self.lead.claims.retain(|claim| !at.peers.has_changed(claim.node(), seen));
            self.lead.installing.retain(|(id, _)| !at.peers.has_changed(id.node(), seen));
            let changed: Vec<_> = self.others().filter(|id| at.peers.has_changed(id.node(), seen)).collect();
            changed.into_iter().for_each(|id| self.probe(id));
        }
        let has_majority = is_majority(&self.saved().members.voters, |id| self.is_alive(id, at.peers));
        if !has_majority || (at.peers.is_stalled && !self.is_sole_voter()) {
            self.resign();
            return None;
        }
        if self.lead.hand_over_until.take_if(|&mut until| until <= at.now).is_some() {
            self.node.raft.abort_leader_transfer();
        }
        let since = &mut self.lead.cut_short_since;
        *since = machine.is_cut_short().then(|| since.unwrap_or(at.now));
        if since.take_if(|&mut since| since + MOST_CUT_SHORT <= at.now).is_some() {
            self.hand_over(at, |_| true);
        }
        self.reshuffle(at);
        let impatience = self.lead.cut_short_since.map(|since| since + MOST_CUT_SHORT);
        [self.remind(at), self.lead.hand_over_until, impatience].into_iter().flatten().min()
    }

    fn remind(&mut self, at: &Moment<'_>) -> Option<i64> {
        let log = &self.node.raft.raft_log;
        let (mut is_unfinished, mut progress) =
            (self.reads.confirmed < self.reads.asked, self.reads.confirmed);
        for to in self.others().filter(|id| at.peers.is_up(id.node())).filter_map(|id| self.progress(id)) {
            is_unfinished |= to.matched < log.last_index() || to.committed_index < log.committed;
            progress = progress.wrapping_add(to.matched).wrapping_add(to.committed_index);
        }
        let missing: Vec<_> = self.missing().filter(|&node| at.peers.is_up(node)).collect();
        if !is_unfinished && missing.is_empty() {
            self.lead.reminder = None;
            return None;
        }
        let first = || Reminder { due: at.now + FIRST_REMINDER, pause: FIRST_REMINDER, progress };
        let reminder = self.lead.reminder.get_or_insert_with(first);
        if std::mem::replace(&mut reminder.progress, progress) != progress {
            (reminder.pause, reminder.due) = (FIRST_REMINDER, reminder.due.min(at.now + FIRST_REMINDER));
        }
        if at.now < reminder.due {
            return Some(reminder.due);
        }
        reminder.due = at.now + reminder.pause;
        reminder.pause = LAST_REMINDER.min(2 * reminder.pause);
        let due = reminder.due;
        self.node.ping();
        self.others().collect::<Vec<_>>().into_iter().for_each(|id| self.tell_if_behind(id));
        // One of them may have slept through its removal, and would never ask to be let in again.
        for node in missing {
            self.post(node.anyone(), Note::Raft(RaftNote { kind: Kind::Heartbeat, ..RaftNote::appended(0) }));
        }
        Some(due)
    }

    pub(crate) fn trim(&mut self, at: &Moment<'_>) {
        if self.is_elected() {
            let log = self.node.store();
            let waits_for_the_absent = !at.is_short_of_memory && log.kept_bytes <= LEAST_KEPT;
            let has = |id: MemberId| match self.progress(id)? {
                _ if !at.peers.is_up(id.node()) && !waits_for_the_absent => None,
                progress if progress.next_idx > log.base.0 => Some(progress.matched),
                _ => self
                    .lead
                    .installing
                    .iter()
                    .find(|(other, index)| *other == id && *index >= log.base.0)
                    .map(|&(_, index)| index),
            };
            self.spread = self.others().filter_map(has).min().unwrap_or(self.last_index());
        }
        let (spread, most) = (self.spread, if at.is_short_of_memory { LEAST_KEPT } else { MOST_KEPT });
        self.node.mut_store().trim(spread, most);
    }
}
