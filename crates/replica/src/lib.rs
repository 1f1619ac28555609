//! Drives Raft over the shared journal, for any state machine. Internal to gannet, with no stable API.
//!
//! The owner of a [`Replica`] calls, in each of its turns: `propose` for new entries, `advance` to
//! exchange work with the journal, then `next_committed` and `mark_applied` for each entry to apply.

mod log;
mod replay;

use std::collections::VecDeque;
use std::task::Waker;

use bytes::Bytes;
use gannet_store::{Body, Entry, GroupId, Item, Journal, Ticket};
use raft::eraftpb::{self, MessageType};
use raft::{Config, RawNode, StateRole};
use serde::{Deserialize, Serialize};

use crate::log::{Log, from_raft};
pub use replay::Replay;

/// A replica's share of its group's checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedReplica {
    id: u64,
    term: u64,
    vote: u64,
    applied: u64,
    applied_term: u64,
    voters: Vec<u64>,
    learners: Vec<u64>,
}

impl SavedReplica {
    /// The only member of a new group. Raft reserves the id 0.
    pub fn founder(id: u64) -> Self {
        let id = id.max(1);
        Self { id, term: 1, vote: 0, applied: 0, applied_term: 0, voters: vec![id], learners: Vec::new() }
    }

    fn is_sole_voter(&self) -> bool {
        self.voters == [self.id]
    }
}

/// The replica is not the leader, or has yet to apply an entry of its own term.
#[derive(Debug)]
pub struct NotLeading;

/// One member of one group.
pub struct Replica {
    group: GroupId,
    node: RawNode<Log>,
    /// Raft's batches that the journal has yet to sync, oldest first.
    syncing: VecDeque<(u64, Ticket)>,
    /// The entries of those batches but the last of each. A write may end among them.
    unsynced: VecDeque<Unsynced>,
    committed: u64,
    is_in_memory: bool,
}

struct Unsynced {
    ticket: Ticket,
    index: u64,
    term: u64,
}

impl Replica {
    /// The first replica of a new group.
    pub fn found(group: GroupId, id: u64) -> Self {
        Self::start(group, SavedReplica::founder(id), VecDeque::new())
    }

    /// As [`Replica::found`], for a group that is gone when the server stops. It leaves the journal alone.
    pub fn found_in_memory(group: GroupId, id: u64) -> Self {
        Self { is_in_memory: true, ..Self::found(group, id) }
    }

    /// Whether it was made by [`Replica::found_in_memory`].
    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    fn start(group: GroupId, saved: SavedReplica, unapplied: VecDeque<Entry>) -> Self {
        let config = Config {
            id: saved.id,
            applied: saved.applied,
            pre_vote: true,
            check_quorum: true,
            ..Config::default()
        };
        let (committed, is_alone) = (saved.applied, saved.is_sole_voter());
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node =
            RawNode::new(&config, Log::new(saved, unapplied), &logger).expect("the settings are fixed");
        if is_alone {
            node.campaign().expect("a voter may always campaign");
        }
        let (syncing, unsynced) = Default::default();
        Self { group, node, syncing, unsynced, committed, is_in_memory: false }
    }

    /// Whether the state machine has every committed entry, so that it may decide and propose.
    pub fn is_leading(&self) -> bool {
        self.node.raft.state == StateRole::Leader
            && self.node.store().saved.applied_term == self.node.raft.term
    }

    /// The index of the last entry that was applied.
    pub fn applied(&self) -> u64 {
        self.node.store().saved.applied
    }

    /// The index of the last entry that was proposed.
    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// Appends an entry, whose index is one above [`Replica::last_index`].
    pub fn propose(&mut self, control: Bytes, bulk: Bytes) -> Result<(), NotLeading> {
        if !self.is_leading() {
            return Err(NotLeading);
        }
        // `RawNode::propose` takes vectors, and a follower would forward the proposal.
        let mut message = eraftpb::Message { from: self.node.raft.id, ..Default::default() };
        message.set_msg_type(MessageType::MsgPropose);
        message.entries.push(eraftpb::Entry { context: control, data: bulk, ..Default::default() });
        self.node.raft.step(message).map_err(|_| NotLeading)
    }

    /// Tells Raft what the journal has synced, and gives the journal what Raft has appended.
    /// `waker` is woken when that can be applied, which in memory is before this returns.
    pub fn advance(&mut self, journal: &Journal, waker: &Waker) {
        let committed = self.committed;
        loop {
            self.note_synced(journal.durable());
            if !self.node.has_ready() {
                break;
            }
            let mut ready = self.node.ready();
            self.committed = ready.committed_entries().last().map_or(self.committed, |entry| entry.index);
            let mut items = Vec::new();
            let saved = &mut self.node.mut_store().saved;
            if let Some(state) =
                ready.hs().filter(|state| (state.term, state.vote) != (saved.term, saved.vote))
            {
                (saved.term, saved.vote) = (state.term, state.vote);
                items.push(Item {
                    group: self.group,
                    commit: 0,
                    body: Body::Vote { term: state.term, vote: state.vote },
                });
            }
            for entry in ready.take_entries().into_iter().map(from_raft) {
                if !self.is_in_memory {
                    items.push(self.item(&entry));
                }
                self.node.mut_store().append(entry);
            }
            let earlier = self.syncing.back().map_or(Ticket::default(), |&(_, ticket)| ticket);
            let is_stored = !items.is_empty() && !self.is_in_memory;
            let ticket = if is_stored { self.store(items, journal, waker) } else { earlier };
            self.syncing.push_back((ready.number(), ticket));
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
        while let Some((number, _)) = self.syncing.pop_front_if(|(_, ticket)| *ticket <= durable) {
            self.node.on_persist_ready(number);
        }
        while let Some(entry) = self.unsynced.pop_front_if(|entry| entry.ticket <= durable) {
            self.node.raft.on_persist_entries(entry.index, entry.term);
        }
    }

    fn store(&mut self, mut items: Vec<Item>, journal: &Journal, waker: &Waker) -> Ticket {
        let places = items.iter().rev().zip(0..).skip(1).filter_map(|(item, from_end)| match &item.body {
            Body::Entry(entry) => Some((from_end, entry.index, entry.term)),
            Body::Vote { .. } => None,
        });
        let places: Vec<_> = places.collect();
        let last = journal.append(&mut items, waker);
        for (from_end, index, term) in places.into_iter().rev() {
            self.unsynced.push_back(Unsynced { ticket: last.earlier_by(from_end), index, term });
        }
        last
    }

    fn item(&self, entry: &Entry) -> Item {
        // A higher commit index could cover entries that later items are about to replace.
        Item { group: self.group, commit: self.committed.min(entry.index), body: Body::Entry(entry.clone()) }
    }

    /// The next entry to apply. It stays next until [`Replica::mark_applied`]. An entry without
    /// control bytes is Raft's own, and means nothing to the state machine.
    pub fn next_committed(&self) -> Option<&Entry> {
        self.node.store().unapplied.front().filter(|entry| entry.index <= self.committed)
    }

    /// Takes note that the entry from [`Replica::next_committed`] was applied.
    pub fn mark_applied(&mut self) {
        self.node.mut_store().drop_first();
        self.node.advance_apply_to(self.applied());
    }

    /// Whether every entry has been synced and applied.
    pub fn is_settled(&self) -> bool {
        self.applied() == self.last_index() && self.syncing.is_empty()
    }

    /// The state for a checkpoint. Call it after [`Replica::advance`].
    ///
    /// The checkpoint frees journal files, which may hold entries that are not applied yet. Those are
    /// appended again, and the checkpoint must wait for the ticket that is returned.
    pub fn save(&mut self, journal: &Journal, waker: &Waker) -> (SavedReplica, Ticket) {
        let log = self.node.store();
        let mut ticket = Ticket::default();
        if !self.is_in_memory && log.saved.applied < self.node.raft.raft_log.persisted {
            ticket = journal.append(&mut log.unapplied.iter().map(|entry| self.item(entry)).collect(), waker);
        }
        (log.saved.clone(), ticket)
    }
}
