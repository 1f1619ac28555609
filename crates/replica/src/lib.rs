//! Drives Raft over the shared journal, for any state machine. Internal to gannet, with no stable API.
//!
//! The owner of a [`Replica`] calls, in each of its turns: `receive` for letters and `propose` for new
//! entries; `tend`; `advance` to exchange work with the journal; `next_committed` and `mark_applied` for
//! each entry to apply; and `take_letters`.
//!
//! Raft is never ticked. Its timers are replaced by [`Peers`], and by retries that run only while
//! something is unfinished.

mod around;
mod assignment;
mod copy;
mod election;
mod founding;
mod leading;
mod letter;
mod log;
mod members;
mod mend;
mod receive;
mod replay;
mod reshuffle;
mod saved;
mod survivors;

use std::collections::VecDeque;
use std::task::Waker;

use bytes::Bytes;
use gannet_store::{Body, Entry, GroupId, Item, Journal, Ticket};
use raft::eraftpb::{self, MessageType};
use raft::{Config, RawNode, StateRole};

pub use around::{Machine, Moment, Peers};
pub use assignment::Assignment;
pub use founding::Survivor;
pub use leading::Seat;
pub use letter::Letter;
pub use members::{MemberId, Node};
pub use replay::Replay;
pub use saved::SavedReplica;
pub use survivors::Survivors;

use crate::letter::Note;
use crate::log::{Log, from_raft, to_raft};
use crate::members::Wanted;
use crate::saved::{RESHUFFLE, Standing};

/// A follower is sent at most this many letters, of about this size, ahead of its answers.
const MOST_IN_FLIGHT: usize = 256;
const LETTER_BYTES: u64 = 1 << 20;

/// The replica is not the leader, or has yet to apply an entry of its own term.
#[derive(Debug)]
pub struct NotLeading;

/// One member of one group.
pub struct Replica {
    group: GroupId,
    node: RawNode<Log>,
    /// Raft's batches that the journal has yet to sync, oldest first.
    syncing: VecDeque<Syncing>,
    /// The entries of those batches but the last of each. A write may end among them.
    unsynced: VecDeque<Unsynced>,
    /// Of the last item that it has given the journal, and of the last with a term or a vote.
    last_ticket: Ticket,
    vote_ticket: Ticket,
    last_saved: Option<(MemberId, u64, u64, u64, Standing)>,
    committed: u64,
    is_in_memory: bool,
    shares_commits_at_once: bool,

    wanted: Wanted,
    /// The servers that are no longer wanted, and may still hold a replica.
    former: Vec<Node>,
    letters: Vec<Letter>,
    peers_version: u64,
    /// Every member has the entries through this one, or needs a copy.
    spread: u64,
    /// The first entry that it has proposed, or will, after applying a change of members as the leader.
    seal: u64,
    reads: leading::Reads,
    lead: leading::Lead,
    search: election::Search,
    copy: copy::Copy,
    mending: Option<Box<mend::Mending>>,
}

struct Syncing {
    number: u64,
    ticket: Ticket,
    /// Those that make a promise about the batch.
    letters: Vec<Letter>,
}

struct Unsynced {
    ticket: Ticket,
    index: u64,
    term: u64,
}

impl Replica {
    fn start(group: GroupId, saved: SavedReplica, unapplied: VecDeque<Entry>) -> Self {
        let config = Config {
            id: saved.id.0,
            applied: saved.applied,
            pre_vote: true,
            check_quorum: true,
            skip_bcast_commit: true,
            max_inflight_msgs: MOST_IN_FLIGHT,
            max_size_per_msg: LETTER_BYTES,
            ..Config::default()
        };
        let (committed, search) = (saved.applied, election::Search::new(saved.term));
        let is_alone = saved.is_sole_voter() && saved.standing == Standing::Whole;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, Log::new(saved, unapplied), &logger)
            .expect("the members have been checked");
        if is_alone {
            node.campaign().expect("a voter may always campaign");
        }
        Self {
            group,
            node,
            syncing: VecDeque::new(),
            unsynced: VecDeque::new(),
            last_ticket: Ticket::default(),
            vote_ticket: Ticket::default(),
            last_saved: None,
            committed,
            is_in_memory: false,
            shares_commits_at_once: false,
            wanted: Wanted::default(),
            former: Vec::new(),
            letters: Vec::new(),
            peers_version: 0,
            spread: 0,
            seal: 0,
            reads: Default::default(),
            lead: Default::default(),
            search,
            copy: Default::default(),
            mending: None,
        }
    }

    /// Goes on from another state, as after a restart.
    fn restart(&mut self, saved: SavedReplica, unapplied: VecDeque<Entry>) {
        let (wanted, former) = (std::mem::take(&mut self.wanted), std::mem::take(&mut self.former));
        let letters = std::mem::take(&mut self.letters);
        let Self { last_ticket, is_in_memory, shares_commits_at_once, peers_version, .. } = *self;
        let fresh = Self::start(self.group, saved, unapplied);
        *self = Self { last_ticket, is_in_memory, wanted, former, letters, peers_version, ..fresh };
        if shares_commits_at_once {
            self.share_commits_at_once();
        }
    }

    /// Has followers told of each commit. Otherwise they hear of it with the next entry, or soon after.
    pub fn share_commits_at_once(&mut self) {
        self.shares_commits_at_once = true;
        self.node.skip_bcast_commit(false);
    }

    /// Whether it leaves the journal alone, and is gone when the server stops.
    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    fn saved(&self) -> &SavedReplica {
        &self.node.store().saved
    }

    pub fn id(&self) -> MemberId {
        self.saved().id
    }

    /// Its era and its term. A leader with higher ones is the later.
    pub fn reign(&self) -> (u64, u64) {
        (self.saved().era, self.node.raft.term)
    }

    fn others(&self) -> impl Iterator<Item = MemberId> + use<'_> {
        self.saved().members.all().filter(|&id| id != self.id())
    }

    /// Whether it is its group's only member.
    pub fn is_alone(&self) -> bool {
        self.is_sole_voter() && self.saved().members.learners.is_empty()
    }

    pub fn is_sole_voter(&self) -> bool {
        self.saved().is_sole_voter()
    }

    /// Whether it is a member whose state machine follows the log.
    pub fn is_whole(&self) -> bool {
        self.saved().standing == Standing::Whole && self.copy.install.is_none()
    }

    fn is_elected(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    /// Whether the state machine has every committed entry, so that it may decide and propose.
    pub fn is_leading(&self) -> bool {
        self.is_elected()
            && self.saved().applied_term == self.node.raft.term
            && self.node.raft.lead_transferee.is_none()
    }

    /// Whether it knows a leader, and has applied what was committed before that was elected.
    pub fn is_current(&self) -> bool {
        self.is_whole() && self.leader().is_some() && self.saved().applied_term == self.node.raft.term
    }

    /// The server that it knows to lead.
    pub fn leader(&self) -> Option<Node> {
        Some(self.node.raft.leader_id).filter(|&id| id != raft::INVALID_ID).map(|id| MemberId(id).node())
    }

    /// The index of the last entry that it knows a majority to have.
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// The index of the last entry that was applied.
    pub fn applied(&self) -> u64 {
        self.saved().applied
    }

    /// The index of the last entry that was proposed.
    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// The memory of the applied entries that it keeps for other replicas.
    pub fn kept_bytes(&self) -> usize {
        self.node.store().kept_bytes
    }

    /// Appends an entry, whose index is one above [`Replica::last_index`].
    pub fn propose(&mut self, control: Bytes, bulk: Bytes) -> Result<(), NotLeading> {
        self.propose_entry(0, control, bulk)
    }

    fn propose_entry(&mut self, kind: u8, control: Bytes, bulk: Bytes) -> Result<(), NotLeading> {
        if !self.is_leading() {
            return Err(NotLeading);
        }
        // `RawNode::propose` takes vectors, and a follower would forward the proposal.
        let mut message = eraftpb::Message { from: self.node.raft.id, ..Default::default() };
        message.set_msg_type(MessageType::MsgPropose);
        message.entries.push(to_raft(Entry { term: 0, index: 0, kind, control, bulk }));
        self.node.raft.step(message).map_err(|_| NotLeading)
    }

    /// Does what is due in a group with several servers. Gives the time by which to call it again.
    pub fn tend(&mut self, at: &Moment<'_>, machine: &mut impl Machine) -> Option<i64> {
        let own = self.id().node();
        let is_at_rest = self.is_alone() && self.is_elected() && self.seal <= self.last_index();
        if is_at_rest && self.wanted.nodes.iter().all(|&node| node == own) {
            return None;
        }
        if self.copy.install.is_some() {
            return None;
        }
        // One that has been removed keeps its vote, and asks until it is dismissed. See `is_sealed`.
        if self.leader().is_some() && !self.saved().members.contains(self.id()) {
            self.forget_leader();
        }
        let seen = std::mem::replace(&mut self.peers_version, at.peers.version);
        let led = if self.is_elected() { self.tend_lead(at, seen, machine) } else { None };
        let followed = match self.is_elected() {
            true => None,
            false => self.tend_copy(at, seen, machine).or_else(|| self.seek_a_leader(at, seen, machine)),
        };
        self.trim(at);
        [led, followed, self.tend_mending(at, machine)].into_iter().flatten().min()
    }

    fn post(&mut self, to: MemberId, note: Note) {
        let letter = Letter { era: self.saved().era, from: self.id(), to, term: self.node.raft.term, note };
        self.letters.push(letter);
    }

    pub fn has_letters(&self) -> bool {
        !self.letters.is_empty()
    }

    /// What it has for other servers. Call it after [`Replica::advance`].
    pub fn take_letters(&mut self) -> impl Iterator<Item = Letter> + use<> {
        std::mem::take(&mut self.letters).into_iter()
    }

    /// Tells Raft what the journal has synced, and gives the journal what Raft has appended.
    /// `waker` is woken when that can be applied, which in memory is before this returns.
    pub fn advance(&mut self, journal: &Journal, waker: &Waker) {
        let committed = self.committed;
        loop {
            let durable = journal.durable();
            self.note_synced(durable);
            // Between two states it must give the journal nothing of either.
            if !self.node.has_ready() || self.copy.install.is_some() {
                break;
            }
            let mut ready = self.node.ready();
            self.committed = ready.committed_entries().last().map_or(self.committed, |entry| entry.index);
            self.reads.confirm(ready.read_states());
            let vote = ready.hs().map(|state| (state.term, state.vote));
            let ticket = self.store(vote, ready.take_entries(), journal, waker);

            let (era, spread) = (self.saved().era, self.spread);
            let letters = |messages: Vec<eraftpb::Message>| {
                messages.into_iter().filter_map(move |message| Letter::from_raft(message, era, spread))
            };
            let mut held: Vec<_> = letters(ready.take_persisted_messages()).collect();
            // A sole voter leads before its term is on disk. After a crash it would lead that term again,
            // with other entries than its learners were sent.
            let sent = if self.vote_ticket > durable { &mut held } else { &mut self.letters };
            sent.extend(letters(ready.take_messages()));
            self.syncing.push_back(Syncing { number: ready.number(), ticket, letters: held });
            self.node.advance_append_async(ready);
        }
        if self.is_in_memory && self.committed > committed {
            waker.wake_by_ref();
        }
    }

    /// Raft hears of each entry that is on disk, even if the rest of its batch is not. Such an entry can
    /// then be applied and saved. Otherwise a checkpoint would have to write it again before it frees its
    /// file, and on a full disk the journal and the checkpoint would wait for each other.
    fn note_synced(&mut self, durable: Ticket) {
        while let Some(batch) = self.syncing.pop_front_if(|batch| batch.ticket <= durable) {
            self.node.on_persist_ready(batch.number);
            self.letters.extend(batch.letters);
        }
        while let Some(entry) = self.unsynced.pop_front_if(|entry| entry.ticket <= durable) {
            self.node.raft.on_persist_entries(entry.index, entry.term);
        }
    }

    /// Gives the ticket that the batch has to wait for.
    fn store(
        &mut self,
        vote: Option<(u64, u64)>,
        entries: Vec<eraftpb::Entry>,
        journal: &Journal,
        waker: &Waker,
    ) -> Ticket {
        let (mut items, saved) = (Vec::new(), &mut self.node.mut_store().saved);
        let vote = vote.filter(|&vote| vote != (saved.term, saved.vote));
        if let Some((term, vote)) = vote {
            (saved.term, saved.vote) = (term, vote);
            items.push(Item { group: self.group, commit: 0, body: Body::Vote { term, vote } });
        }
        let all_but_last = entries.iter().take(entries.len().saturating_sub(1));
        let places: Vec<_> = all_but_last.map(|entry| (entry.index, entry.term)).collect();
        for entry in entries.into_iter().map(from_raft) {
            if !self.is_in_memory {
                items.push(self.item(&entry));
            }
            self.node.mut_store().append(entry);
        }
        if items.is_empty() || self.is_in_memory {
            return self.syncing.back().map_or(self.vote_ticket, |batch| batch.ticket);
        }
        let last = journal.append(&mut items, waker);
        for (from_end, &(index, term)) in (1..=places.len() as u64).rev().zip(&places) {
            self.unsynced.push_back(Unsynced { ticket: last.earlier_by(from_end), index, term });
        }
        self.last_ticket = last;
        self.vote_ticket = if vote.is_some() { last } else { self.vote_ticket };
        last
    }

    fn item(&self, entry: &Entry) -> Item {
        // A higher commit index could cover entries that later items are about to replace.
        let commit = self.node.raft.raft_log.committed.min(entry.index);
        Item { group: self.group, commit, body: Body::Entry(entry.clone()) }
    }

    /// The next entry to apply. It stays next until [`Replica::mark_applied`]. An entry without
    /// control bytes is Raft's own, and means nothing to the state machine.
    pub fn next_committed(&mut self) -> Option<&Entry> {
        while self.peek().is_some_and(|entry| entry.kind == RESHUFFLE) {
            self.mark_applied();
        }
        self.peek()
    }

    fn peek(&self) -> Option<&Entry> {
        self.node.store().unapplied().next().filter(|entry| entry.index <= self.committed && self.is_whole())
    }

    /// Takes note that the entry from [`Replica::next_committed`] was applied.
    pub fn mark_applied(&mut self) {
        if let Some(reshuffle) = self.node.mut_store().mark_applied() {
            self.follow_reshuffle(&reshuffle);
        }
        self.node.advance_apply_to(self.applied());
        if self.is_alone() {
            self.node.mut_store().trim(u64::MAX, 0);
        }
    }

    /// Whether it has work once the journal has written, or has entries to apply.
    pub fn is_busy(&self) -> bool {
        !self.syncing.is_empty() || self.peek().is_some()
    }

    /// Gives back the buffers that it does not need while it is idle.
    pub fn rest(&mut self) {
        self.node.raft.maybe_free_inflight_buffers();
        self.syncing.shrink_to_fit();
        self.unsynced.shrink_to_fit();
    }

    /// Whether every entry has been synced and applied.
    pub fn is_settled(&self) -> bool {
        self.applied() == self.last_index() && self.syncing.is_empty()
    }

    /// Whether [`Replica::save`] would give something else than it last did, or has entries to write again.
    pub fn is_unsaved(&self) -> bool {
        let SavedReplica { id, term, vote, applied, standing, .. } = *self.saved();
        self.last_saved != Some((id, term, vote, applied, standing)) || !self.is_settled()
    }

    /// The state for a checkpoint. Call it after [`Replica::advance`].
    ///
    /// The checkpoint frees journal files, which may hold entries that are not applied yet. Those are
    /// appended again, and the checkpoint must wait for the ticket that is returned.
    pub fn save(&mut self, journal: &Journal, waker: &Waker) -> (SavedReplica, Ticket) {
        let log = self.node.store();
        let mut ticket = Ticket::default();
        if !self.is_in_memory && log.saved.applied < self.node.raft.raft_log.persisted {
            ticket = journal.append(&mut log.unapplied().map(|entry| self.item(entry)).collect(), waker);
            self.last_ticket = ticket;
        }
        let saved = self.saved().clone();
        self.last_saved = Some((saved.id, saved.term, saved.vote, saved.applied, saved.standing));
        (saved, ticket)
    }
}
