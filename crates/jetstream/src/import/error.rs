//! Why an import stops, each reason with what the operator can do.

use std::io;

use gannet_formats::folder::{Finding, Kind};
use gannet_store::OpenError;

use super::Folders;

/// The streams that a message names one by one.
const MOST_NAMED: usize = 10;

/// How an import ends, for an exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It imports everything, or has nothing to import.
    Ready,
    /// It stops at a file that is damaged, unknown, under another key or not to be read.
    Unreadable,
    /// It stops for lack of disk space.
    NoSpace,
    /// It stops until the operator has chosen between two stores, or accepted a cluster's.
    Undecided,
    /// It stops for another reason.
    Failed,
}

/// Why an import has stopped. nats-server's files are as they were, and nothing half imported is served.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{finding}{}. Nothing is served. Choose: (1) mend it from a copy, or move it or its stream's \
         folder out of {:?}, and start again; (2) run `gannet import --skip-damaged` with this server's flags, \
         which imports all the rest, and start again; or (3) go on with nats-server. `gannet import --check` lists \
         all that cannot be read",
        others(*.more), .folders.theirs
    )]
    Damaged { folders: Folders, finding: Box<Finding>, more: usize },
    #[error(
        "{finding}{}. Nothing is changed. Set `key` in the jetstream block to the key that nats-server used, or give \
         that as `prev_key`. To do without a stream, move its folder out of {:?}",
        others(*.more), .folders.theirs
    )]
    Key { folders: Folders, finding: Box<Finding>, more: usize },
    #[error("{finding}{}. Nothing is changed. Let this user read it, and start again", others(*.more))]
    Access { finding: Box<Finding>, more: usize },
    #[error(
        "{error}. Nothing is changed. Let this user read all of {:?}, or move that folder away to do without it",
        .folders.theirs
    )]
    Unlisted { folders: Folders, error: io::Error },
    #[error(
        "it needs about {needed} bytes in {:?}, and {free} are free. Make room, or make that folder a link to one \
         on a larger disk, and start again",
        .folders.ours
    )]
    NoSpace { folders: Folders, needed: u64, free: u64 },
    #[error(
        "{:?} is from a server of a cluster, and the configuration has no `cluster` block. It has only the streams \
         that were placed on that server, and they may lag behind their other replicas. Choose: (1) start gannet with \
         the `cluster` block on every server's store, which takes the most advanced copy of each stream; (2) run \
         `gannet import --from-cluster` with this server's flags, which takes them as they are here, with one \
         replica each, and start again; or (3) move that folder away, and restore backups from the running cluster",
        .0.theirs
    )]
    Clustered(Folders),
    #[error(
        "{:?} has changed since it was imported, so each store may have what the other lacks. Changed: {changes}. {}",
        .folders.theirs, choice_of_one(.folders)
    )]
    Changed { folders: Folders, changes: String },
    #[error(
        "{:?} has streams that were never imported, and {:?} has streams of its own. {}",
        .0.theirs, .0.ours, choice_of_one(.0)
    )]
    Occupied(Folders),
    #[error(
        "{:?} changed while it was read. Stop nats-server, and start again: what has changed is then imported anew",
        .0.theirs
    )]
    InUse(Folders),
    #[error(
        "{:?} holds half of an import, and {:?} has no streams any more. Choose: (1) put nats-server's files back, \
         and start again; or (2) remove the former folder to start empty",
        .0.ours, .0.theirs
    )]
    Orphaned(Folders),
    #[error(
        "{:?} tells what was imported, and {problem}. Choose: (1) run the release that wrote it; or (2) {}",
        .folders.ours.join(.file), without_marker(.folders, .file)
    )]
    Marker { folders: Folders, file: &'static str, problem: String },
    #[error(
        "{:?} cannot be looked at: {error}. Nothing is changed. If this user lacks rights, give it all of {:?} with \
         chown -R and chmod -R u+rwX",
        .folders.ours.join(.file), .folders.ours
    )]
    MarkerUnread { folders: Folders, file: &'static str, error: io::Error },
    #[error(
        "the messages of stream '{stream}' behind {behind} did not read back as they were written. Check the disk and the memory, and \
         start again"
    )]
    Mismatch { stream: String, behind: u64 },
    #[error("gannet's store cannot be opened: {0}")]
    Store(#[from] OpenError),
    #[error("gannet's store cannot be written: {0}. Mend that and start again, and the import goes on")]
    Write(#[from] io::Error),
}

fn others(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" (and {count} more)") }
}

fn choice_of_one(Folders { theirs, ours }: &Folders) -> String {
    format!(
        "Nothing is served or changed. Choose, and start again: (1) to go on with gannet's streams, move {theirs:?} \
         away; or (2) to import nats-server's in their place, move {ours:?} away. To keep streams of both, serve one \
         store, back them up, and restore them into the other"
    )
}

fn without_marker(Folders { theirs, ours }: &Folders, file: &str) -> String {
    if file == super::marker::FINISHED {
        format!("to go on with gannet's streams, move {theirs:?} away")
    } else {
        format!("remove {ours:?}, which was never served, to import anew")
    }
}

impl Error {
    /// Its kind.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Damaged { .. } | Self::Key { .. } | Self::Access { .. } | Self::Unlisted { .. } => {
                Verdict::Unreadable
            }
            Self::NoSpace { .. } => Verdict::NoSpace,
            Self::Write(error) if gannet_store::fs::is_full(error) => Verdict::NoSpace,
            Self::Clustered(_)
            | Self::Changed { .. }
            | Self::Occupied(_)
            | Self::Orphaned(_)
            | Self::Marker { .. } => Verdict::Undecided,
            Self::InUse(_)
            | Self::MarkerUnread { .. }
            | Self::Mismatch { .. }
            | Self::Store(_)
            | Self::Write(_) => Verdict::Failed,
        }
    }

    /// For the first of the weightiest.
    pub(super) fn of_findings(folders: &Folders, findings: Vec<Finding>) -> Option<Self> {
        let (folders, more) = (folders.clone(), findings.len().saturating_sub(1));
        let finding = Box::new(findings.into_iter().rev().max_by_key(|finding| finding.kind)?);
        Some(match finding.kind {
            Kind::Key => Self::Key { folders, finding, more },
            Kind::Access => Self::Access { finding, more },
            Kind::Damage | Kind::Notice => Self::Damaged { folders, finding, more },
        })
    }

    pub(super) fn changed(folders: &Folders, changed: &[String], gone: usize) -> Self {
        let mut changes: Vec<_> = changed.iter().take(MOST_NAMED).map(|name| format!("'{name}'")).collect();
        changes.extend(changed.len().checked_sub(MOST_NAMED + 1).map(|more| format!("{} more", more + 1)));
        changes.extend((gone > 0).then(|| format!("{gone} streams that are gone")));
        Self::Changed { folders: folders.clone(), changes: changes.join(", ") }
    }
}
