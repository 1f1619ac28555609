//! The thread that makes checkpoints, in steps between which the other threads run.

use std::time::Duration;

use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::{FileChanges, GroupCheckpoint, GroupId, Keeper, Round, Ticket, encode};

use crate::worker::{Mail, Worker};

/// Its checkpoint says how many of the catalog's changes a server has applied, and its id as a founder.
pub const CATALOG: GroupId = GroupId(u64::MAX);
const RETRY: i64 = 100 * MILLISECOND;

/// What the groups add to a checkpoint.
pub struct Share {
    pub groups: Vec<(GroupCheckpoint, Ticket)>,
    pub deleted: Vec<(GroupId, FileChanges)>,
    pub is_incomplete: bool,
}

enum Phase {
    Idle,
    Begun(Round),
    HasCatalog(Round),
    Gathering(Round),
    Gathered(Round),
}

pub struct KeeperThread {
    keeper: Keeper,
    phase: Phase,
    is_wanted: bool,
    pub due: Option<i64>,
}

impl KeeperThread {
    pub fn new(keeper: Keeper) -> Self {
        Self { keeper, phase: Phase::Idle, is_wanted: false, due: Some(0) }
    }

    /// Takes note of what other threads have asked for or handed in.
    pub fn listen(&mut self, worker: &Worker, soon: i64) {
        self.is_wanted |= self.keeper.wait(Duration::ZERO);
        if worker.share.is_some() || (self.is_wanted && matches!(self.phase, Phase::Idle)) {
            self.due = Some(self.due.map_or(soon, |due| due.min(soon)));
        }
    }

    pub fn step(&mut self, worker: &mut Worker, catalog_applied: usize, now: i64, soon: i64) {
        (self.phase, self.due) = match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle => {
                self.keeper.tidy();
                let erases =
                    worker.groups.values().any(|hosted| hosted.group.stream.messages().holds_erased_files());
                match std::mem::take(&mut self.is_wanted) {
                    _ if erases => (Phase::Begun(self.keeper.begin_erasing().unwrap()), Some(soon)),
                    true => (Phase::Begun(self.keeper.begin()), Some(soon)),
                    false => (Phase::Idle, Some(now + SECOND)),
                }
            }
            Phase::Begun(mut round) => {
                let (head, parts, files) =
                    (encode(&(catalog_applied, worker.founders.file)), Vec::new(), Default::default());
                round.add(GroupCheckpoint { group: CATALOG, head, parts, replaces_parts: true, files });
                (Phase::HasCatalog(round), Some(soon))
            }
            Phase::HasCatalog(round) => {
                worker.mail.push(Mail::Checkpoint(round.covers()));
                (Phase::Gathering(round), None)
            }
            Phase::Gathering(mut round) => {
                let Share { groups, deleted, is_incomplete } = worker.share.take().unwrap();
                for (group, ticket) in groups {
                    round.add(group);
                    round.wait_for(ticket);
                }
                deleted.into_iter().for_each(|(group, files)| round.delete(group, files));
                if is_incomplete {
                    (Phase::Begun(round), Some(now + RETRY))
                } else {
                    (Phase::Gathered(round), Some(soon))
                }
            }
            Phase::Gathered(mut round) => match self.keeper.commit(&mut round) {
                Ok(()) => {
                    log::debug!("has made a checkpoint");
                    worker.mail.push(Mail::CheckpointIsOnDisk);
                    (Phase::Idle, Some(soon))
                }
                Err(_) => (Phase::Gathered(round), Some(now + RETRY)),
            },
        };
    }
}
