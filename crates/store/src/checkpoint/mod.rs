//! Checkpoints: the whole state of every group at one place in the journal.

mod keeper;
pub(crate) mod log;

use std::ops::Range;

use crate::GroupId;
use crate::journal::{Position, Ticket};
use crate::name::Name;
pub use keeper::Keeper;

/// What one group adds to a checkpoint. A group that has not changed adds nothing.
pub struct GroupCheckpoint {
    pub group: GroupId,
    /// Replaces the group's earlier head.
    pub head: Vec<u8>,
    /// State too large to write each time. Parts are kept in order behind the group's earlier ones.
    pub parts: Vec<Vec<u8>>,
    /// The new parts are the whole, and the earlier ones go.
    pub replaces_parts: bool,
    pub files: FileChanges,
}

/// What must happen to a group's segments before and after a checkpoint is written.
#[derive(Default)]
pub struct FileChanges {
    pub(crate) unsynced: Vec<Unsynced>,
    /// Named by an earlier checkpoint, and not by this one.
    pub(crate) obsolete: Vec<Name>,
    /// As `obsolete`, and to be zeroed first.
    pub(crate) erased: Vec<Name>,
}

pub(crate) struct Unsynced {
    pub group: GroupId,
    pub file: u64,
    pub bytes: Range<u64>,
    pub has_parcels: bool,
}

/// One checkpoint in the making. It must be committed before the next is begun, since its groups
/// have handed over changes that they will not give again.
pub struct Round {
    pub(crate) position: Position,
    /// Every item up to this one lies before `position`.
    pub(crate) ticket: Ticket,
    pub(crate) erases: bool,
    /// The growth of state that it saves.
    pub(crate) unsaved_bytes: u64,
    /// A segment could not be synced at the first attempt.
    pub(crate) sync_failed: bool,
    pub(crate) groups: Vec<GroupCheckpoint>,
    pub(crate) deleted: Vec<GroupId>,
    pub(crate) files: FileChanges,
    pub(crate) needs: Ticket,
}

impl Round {
    /// A start from this checkpoint replays no item up to this ticket.
    pub fn covers(&self) -> Ticket {
        self.ticket
    }

    /// Adds a group that has applied, or written again, every entry that was durable when the round began.
    pub fn add(&mut self, mut checkpoint: GroupCheckpoint) {
        self.add_files(std::mem::take(&mut checkpoint.files));
        self.groups.push(checkpoint);
    }

    /// Forgets a group whose deletion is on disk.
    pub fn delete(&mut self, group: GroupId, files: FileChanges) {
        self.add_files(files);
        self.deleted.push(group);
    }

    /// Makes the round wait for entries that a group has written again.
    pub fn wait_for(&mut self, ticket: Ticket) {
        self.needs = self.needs.max(ticket);
    }

    /// About what it adds to each copy of the log.
    fn size(&self) -> u64 {
        let pieces = self.groups.iter().flat_map(|group| group.parts.iter().chain([&group.head]));
        pieces.map(|piece| (log::FRAME_OVERHEAD + piece.len()) as u64).sum()
    }

    fn add_files(&mut self, files: FileChanges) {
        self.files.unsynced.extend(files.unsynced);
        self.files.obsolete.extend(files.obsolete);
        self.files.erased.extend(files.erased);
    }
}
