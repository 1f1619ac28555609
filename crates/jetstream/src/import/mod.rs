//! Moves in from nats-server: copies `<store_dir>/jetstream` into gannet's store, once, before it is served.
//!
//! Messages go straight to segments, and checkpoints make them last; no journal and no thread of the server
//! runs yet. A stream is listed in the catalog by the checkpoint that finishes it. A marker file says
//! whether all are, and what the originals looked like.

mod check;
mod copy;
mod error;
mod marker;
mod plan;
mod progress;
mod settle;
mod target;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gannet_config::{JetStreamOptions, Options};
use gannet_formats::folder::{Findings, Keys, Kind, Store};
use gannet_store::fs::{Folder, OsFolder};

use crate::start::open_disk;
pub use check::{Report, check};
pub use error::{Error, Verdict};
use marker::{Marker, State};
use plan::Plan;
pub use progress::{Gauge, Standing};
use target::Target;

/// What the operator has agreed to. A server's start has agreed to nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Consent {
    /// Leave out what is damaged or unknown.
    pub skip_damaged: bool,
    /// Take one server's share of a cluster's streams as a lone server's.
    pub from_cluster: bool,
}

impl Consent {
    fn takes_a_clusters(self, options: &Options) -> bool {
        crate::is_clustered(options) || self.from_cluster
    }

    /// Whether a replicated stream stays so, and waits for the copies of its other servers.
    fn keeps_replicas(self, options: &Options) -> bool {
        crate::is_clustered(options) && !self.from_cluster
    }

    /// The weightiest kind of finding that does not stop the import.
    fn accepted(self) -> Kind {
        if self.skip_damaged { Kind::Damage } else { Kind::Notice }
    }
}

/// The two stores.
#[derive(Clone, Debug)]
pub struct Folders {
    theirs: PathBuf,
    ours: PathBuf,
}

impl Folders {
    pub(crate) fn within(store_dir: &Path) -> Self {
        Self { theirs: store_dir.join("jetstream"), ours: store_dir.join("gannet") }
    }

    pub(crate) fn ours(&self) -> &Path {
        &self.ours
    }

    fn list_theirs(&self) -> Result<Store, Error> {
        Store::list(&self.theirs).map_err(|error| Error::Unlisted { folders: self.clone(), error })
    }
}

/// Imports as a start would, and serves nothing. It blocks. False if there was nothing to do.
pub fn run(options: &Options, jetstream: &JetStreamOptions, consent: Consent) -> Result<bool, Error> {
    let folders = Folders::within(&jetstream.store_dir);
    let files = Arc::new(OsFolder::lock(&folders.ours)?);
    move_in(&files, options, jetstream, consent, &Gauge::default())
}

/// If a start would import, says whether that has begun. It writes nothing.
pub(crate) fn pending(folders: &Folders) -> Result<Option<bool>, Error> {
    let store = folders.list_theirs()?;
    Ok(match marker::state(folders, &store)? {
        State::Nothing => None,
        State::Finished(marker) => marker.confirm(folders, &store).map(|_| None)?,
        State::Unfinished(_) => Some(true),
        State::NotBegun => Some(false),
    })
}

/// Returns once the store in `files` may be served. False if there was nothing to do.
pub(crate) fn move_in(
    files: &Arc<OsFolder>,
    options: &Options,
    jetstream: &JetStreamOptions,
    consent: Consent,
    gauge: &Gauge,
) -> Result<bool, Error> {
    let folders = Folders::within(&jetstream.store_dir);
    let mut store = folders.list_theirs()?;
    let earlier = match marker::state(&folders, &store)? {
        State::Nothing => {
            store
                .findings
                .0
                .iter()
                .for_each(|finding| log::warn!("JetStream finds no stream to import in {finding}"));
            return Ok(false);
        }
        State::Finished(marker) => {
            if let Some(renewed) = marker.confirm(&folders, &store)? {
                // Only a speed-up for the next start, which a full disk must not prevent.
                let _ = renewed.write(&**files, marker::FINISHED);
            }
            log::info!("  nats-server's store in {:?} was imported earlier, and is not used", folders.theirs);
            return Ok(false);
        }
        State::Unfinished(marker) => Some(marker),
        State::NotBegun => None,
    };
    if store.is_clustered && !consent.takes_a_clusters(options) {
        return Err(Error::Clustered(folders));
    }
    log::info!("Importing nats-server's store from {:?}, which is only read", folders.theirs);
    let (keys, mut findings) = (keys_of(jetstream), std::mem::take(&mut store.findings));
    let streams = plan::describe(&store, &keys, consent.keeps_replicas(options), &mut findings);
    // Before our store is founded, or it would be founded under a wrong key.
    judge(&mut findings, &folders, consent)?;

    let mut target = Target::open(files.clone(), open_disk(files.clone(), jetstream))?;
    if earlier.is_none() && target.has_streams() {
        return Err(Error::Occupied(folders));
    }
    target.keep_only(|account, name| {
        earlier.as_ref().is_some_and(|marker| marker.still_has(&store, account, name))
    })?;
    let marker = Marker::of(&store);
    marker.write(&**files, marker::UNFINISHED)?;

    log::info!("  Reading the streams' indexes. A stream without one that is up to date is read twice");
    let pending =
        streams.iter().filter(|stream| !target.is_finished(&stream.described.folder.account, stream.name()));
    let plans: Vec<_> = pending.map(|stream| Plan::open(stream, &mut findings)).collect();
    judge(&mut findings, &folders, consent)?;
    let needed = plan::space_needed(&plans, jetstream).saturating_sub(target.unfinished_bytes());
    let free = files.free_bytes()?;
    if needed > free {
        return Err(Error::NoSpace { folders, needed, free });
    }
    if streams.len() > plans.len() || target.unfinished_bytes() > 0 {
        log::info!("  Resuming an earlier import, which finished {} streams", streams.len() - plans.len());
    }
    let held = copy::copy_all(plans, target, gauge, |findings| judge(findings, &folders, consent))?;
    settle::remarks(options, &held).iter().for_each(|remark| log::warn!("  {remark}"));

    if !marker.has_stamps_of(&folders.list_theirs()?) {
        return Err(Error::InUse(folders));
    }
    marker::finish(&**files)?;
    log::info!(
        "Imported nats-server's store: {} streams. It stays as it was in {:?}",
        held.len(),
        folders.theirs
    );
    Ok(true)
}

fn keys_of(jetstream: &JetStreamOptions) -> Keys {
    let keys =
        jetstream.encryption.iter().flat_map(|given| std::iter::once(&given.key).chain(&given.previous_key));
    Keys::new(keys.map(|key| key.expose()))
}

/// Logs the findings, and stops at any that the operator has not accepted.
fn judge(findings: &mut Findings, folders: &Folders, consent: Consent) -> Result<(), Error> {
    let findings = std::mem::take(&mut findings.0);
    let accepted = consent.accepted();
    for finding in &findings {
        log::log!(if finding.kind > accepted { log::Level::Error } else { log::Level::Warn }, "  {finding}");
    }
    let stopping = findings.into_iter().filter(|finding| finding.kind > accepted).collect();
    Error::of_findings(folders, stopping).map_or(Ok(()), Err)
}
