//! The part of a group's log that Raft can still ask for: the entries that are not applied yet, and the
//! latest of those that are, while another replica may lack them.

use std::collections::VecDeque;

use gannet_store::Entry;
use raft::eraftpb::{self, ConfState, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::members::Reshuffle;
use crate::saved::RESHUFFLE;
use crate::{MemberId, SavedReplica};

/// What an entry takes in memory besides its bytes.
const ENTRY_OVERHEAD: usize = 160;

pub(crate) struct Log {
    pub saved: SavedReplica,
    /// Without gaps, from the index behind `base`.
    entries: VecDeque<Entry>,
    /// The index and the term of the last entry that it no longer has.
    pub base: (u64, u64),
    /// Of the entries that are applied.
    pub kept_bytes: usize,
}

pub(crate) fn from_raft(entry: eraftpb::Entry) -> Entry {
    Entry {
        term: entry.term,
        index: entry.index,
        kind: entry.entry_type as u8,
        control: entry.context,
        bulk: entry.data,
    }
}

pub(crate) fn to_raft(entry: Entry) -> eraftpb::Entry {
    eraftpb::Entry {
        term: entry.term,
        index: entry.index,
        entry_type: if entry.kind == RESHUFFLE { EntryType::EntryConfChange } else { EntryType::EntryNormal },
        context: entry.control,
        data: entry.bulk,
        ..Default::default()
    }
}

fn size_of_entry(entry: &Entry) -> usize {
    ENTRY_OVERHEAD + entry.control.len() + entry.bulk.len()
}

impl Log {
    pub fn new(saved: SavedReplica, unapplied: VecDeque<Entry>) -> Self {
        Self { base: (saved.applied, saved.applied_term), saved, entries: unapplied, kept_bytes: 0 }
    }

    /// Adds an entry, in place of any with its index or a higher one.
    pub fn append(&mut self, entry: Entry) {
        self.entries.truncate((entry.index - self.base.0 - 1) as usize);
        self.entries.push_back(entry);
    }

    /// The entries behind an index that is applied or in the log.
    pub fn behind(&self, index: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range((index - self.base.0) as usize..)
    }

    pub fn unapplied(&self) -> impl Iterator<Item = &Entry> {
        self.behind(self.saved.applied)
    }

    /// Gives the change of members that the entry has made, if any.
    pub fn mark_applied(&mut self) -> Option<Reshuffle> {
        let entry = self.entries.get((self.saved.applied - self.base.0) as usize)?;
        self.kept_bytes += size_of_entry(entry);
        self.saved.apply(entry)
    }

    /// Drops the applied entries through `index`, and more until at most `most_bytes` of them are left.
    pub fn trim(&mut self, index: u64, most_bytes: usize) {
        while self.base.0 < self.saved.applied
            && (self.base.0 < index || self.kept_bytes > most_bytes)
            && let Some(entry) = self.entries.pop_front()
        {
            self.kept_bytes -= size_of_entry(&entry);
            self.base = (entry.index, entry.term);
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(4);
        }
    }

    fn get(&self, index: u64) -> raft::Result<&Entry> {
        let place = index.checked_sub(self.base.0 + 1).ok_or(StorageError::Compacted)?;
        Ok(self.entries.get(place as usize).ok_or(StorageError::Unavailable)?)
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let SavedReplica { term, vote, applied, ref members, .. } = self.saved;
        let ids = |ids: &[MemberId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        let members = ConfState::from((ids(&members.voters), ids(&members.learners)));
        Ok(RaftState::new(HardState { term, vote, commit: applied, ..Default::default() }, members))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let (mut entries, mut size, most) = (Vec::new(), 0, max_size.into().unwrap_or(u64::MAX));
        for index in low..high {
            let entry = self.get(index)?;
            size += size_of_entry(entry) as u64;
            if size > most && !entries.is_empty() {
                break;
            }
            entries.push(to_raft(entry.clone()));
        }
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.base.0 { Ok(self.base.1) } else { Ok(self.get(index)?.term) }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    /// A follower that the log no longer reaches is given a copy, without Raft.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
