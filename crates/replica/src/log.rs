//! The part of a group's log that Raft can still ask for: the entries that are not applied yet.

use std::collections::VecDeque;

use gannet_store::Entry;
use raft::eraftpb::{self, ConfState, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::SavedReplica;

pub(crate) struct Log {
    pub saved: SavedReplica,
    /// Without gaps, from the index behind `saved.applied`.
    pub unapplied: VecDeque<Entry>,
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

fn to_raft(entry: &Entry) -> eraftpb::Entry {
    let kinds = [EntryType::EntryConfChange, EntryType::EntryConfChangeV2];
    eraftpb::Entry {
        term: entry.term,
        index: entry.index,
        entry_type: kinds
            .into_iter()
            .find(|&kind| kind as u8 == entry.kind)
            .unwrap_or(EntryType::EntryNormal),
        context: entry.control.clone(),
        data: entry.bulk.clone(),
        ..Default::default()
    }
}

impl Log {
    pub fn new(saved: SavedReplica, unapplied: VecDeque<Entry>) -> Self {
        Self { saved, unapplied }
    }

    /// Adds an entry, in place of any with its index or a higher one.
    pub fn append(&mut self, entry: Entry) {
        self.unapplied.truncate((entry.index - self.saved.applied - 1) as usize);
        self.unapplied.push_back(entry);
    }

    pub fn drop_first(&mut self) {
        if let Some(entry) = self.unapplied.pop_front() {
            (self.saved.applied, self.saved.applied_term) = (entry.index, entry.term);
        }
    }

    fn get(&self, index: u64) -> raft::Result<&Entry> {
        let place = index.checked_sub(self.saved.applied + 1).ok_or(StorageError::Compacted)?;
        Ok(self.unapplied.get(place as usize).ok_or(StorageError::Unavailable)?)
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let SavedReplica { term, vote, applied, ref voters, ref learners, .. } = self.saved;
        let members = ConfState::from((voters.clone(), learners.clone()));
        Ok(RaftState::new(HardState { term, vote, commit: applied, ..Default::default() }, members))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let mut entries =
            (low..high).map(|index| self.get(index).map(to_raft)).collect::<raft::Result<_>>()?;
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.saved.applied { Ok(self.saved.applied_term) } else { Ok(self.get(index)?.term) }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.saved.applied + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.saved.applied + self.unapplied.len() as u64)
    }

    /// Raft asks only on behalf of a follower, and a group of one has none.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
