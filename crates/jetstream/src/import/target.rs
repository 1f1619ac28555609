//! gannet's store while it is filled: its catalog, its unfinished streams, and the checkpoints that save both.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::thread::JoinHandle;

use gannet_replica::{Assignment, MemberId, SavedReplica};
use gannet_store::fs::OsFolder;
use gannet_store::{Disk, FileChanges, GroupCheckpoint, GroupId, Keeper, MessageLog, OpenError, encode};
use gannet_stream::{Definition, Stream};

use super::settle::Held;
use crate::catalog::{self, Listing, Listings};
use crate::recover::{Restored, restore};

/// With more streams than this in one checkpoint, one sync of the file system is quicker than one for each.
const MANY_STREAMS: usize = 32;

/// What one checkpoint adds.
#[derive(Default)]
struct Leg {
    groups: Vec<GroupCheckpoint>,
    deleted: Vec<(GroupId, FileChanges)>,
}

pub(super) struct Target {
    disk: Arc<Disk>,
    store_id: u64,
    founder: MemberId,
    catalog: SavedReplica,
    listings: Listings,
    is_catalog_changed: bool,
    /// What the store had when it was opened, and nobody has taken yet.
    found: BTreeMap<GroupId, (SavedReplica, Stream)>,
    held: BTreeMap<GroupId, Held>,
    leg: Leg,
    /// `None` once it has been closed. It takes a leg only when it has saved the one before.
    saver: Option<(mpsc::SyncSender<Leg>, JoinHandle<io::Result<()>>)>,
}

impl Target {
    pub fn open(files: Arc<OsFolder>, disk: Arc<Disk>) -> Result<Self, OpenError> {
        let Restored { store, store_id, founder, catalog: (mut catalog, listings), streams } =
            restore(&disk, false)?;
        // A replay has applied every entry, so none is written to the journal again.
        let catalog = catalog.save(&store.journal, Waker::noop()).0;
        let found = streams
            .into_iter()
            .map(|(group, (mut replica, stream))| {
                (group, (replica.save(&store.journal, Waker::noop()).0, stream))
            })
            .collect();
        let (sender, legs) = mpsc::sync_channel(0);
        let thread = std::thread::Builder::new().name("js-import".to_owned());
        let saver = Some((sender, thread.spawn(move || save(store.keeper, &files, legs))?));
        let (held, leg) = Default::default();
        Ok(Self {
            disk,
            store_id,
            founder,
            catalog,
            listings,
            is_catalog_changed: true,
            found,
            held,
            leg,
            saver,
        })
    }

    pub fn has_streams(&self) -> bool {
        self.listings.iter().next().is_some()
    }

    /// Deletes what an earlier attempt has made of the other streams, and returns once that is on disk.
    pub fn keep_only(&mut self, is_kept: impl Fn(&str, &str) -> bool) -> io::Result<()> {
        for (group, (replica, mut stream)) in std::mem::take(&mut self.found) {
            let Definition { account, config, .. } = stream.definition();
            let listing = self.listings.get(account, &config.name).filter(|listing| listing.group == group);
            let is_ours = listing.is_some() || stream.is_restoring();
            if self.listings.was_deleted(group) || (is_ours && !is_kept(account, &config.name)) {
                if let Some(deletion) = listing.map(Listing::deletion) {
                    self.listings.apply(&encode(&deletion))?;
                }
                self.leg.deleted.push((group, stream.into_messages().into_files()));
                continue;
            }
            if listing.is_some() {
                self.held.insert(group, Held { account: account.clone(), bytes: stream.messages().bytes() });
            }
            // The checkpoint frees the journal, so it must have all that was replayed.
            self.leg.groups.push(stream.save(encode(&replica))?);
            if stream.is_restoring() {
                self.found.insert(group, (replica, stream));
            }
        }
        self.checkpoint()?;
        // The saver takes this one when it has saved the other.
        self.send(Leg::default())
    }

    pub fn is_finished(&self, account: &str, name: &str) -> bool {
        self.listings.get(account, name).is_some()
    }

    /// What an earlier attempt has copied of the streams that it did not finish.
    pub fn unfinished_bytes(&self) -> u64 {
        self.found.values().map(|(_, stream)| stream.messages().bytes()).sum()
    }

    /// The stream as an earlier attempt left it, or else a new one.
    pub fn begin(&mut self, definition: &Definition) -> io::Result<Stream> {
        let names = |definition: &Definition| (definition.account.clone(), definition.config.name.clone());
        let earlier = self
            .found
            .extract_if(.., |_, (_, stream)| names(stream.definition()) == names(definition))
            .next();
        if let Some((_, (_, stream))) = earlier {
            return Ok(stream);
        }
        let log = MessageLog::new(self.disk.clone(), GroupId(self.disk.random()?));
        Stream::begin_loading(log, definition, crate::now())
    }

    /// Adds the stream, as far as it has come, to the next checkpoint. That lists it if it is whole.
    pub fn add(&mut self, stream: &mut Stream) -> io::Result<()> {
        self.leg.groups.push(stream.save(encode(&SavedReplica::founder(self.store_id)))?);
        if !stream.is_restoring() {
            let (group, definition) = (stream.messages().group(), stream.definition().clone());
            self.held.insert(
                group,
                Held { account: definition.account.clone(), bytes: stream.messages().bytes() },
            );
            self.listings.insert(Listing::new(group, definition, Assignment::founded_by(vec![self.founder])));
            self.is_catalog_changed = true;
        }
        Ok(())
    }

    /// Has what was added saved in the background.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_catalog_changed) {
            self.leg.groups.push(catalog::checkpoint(&self.catalog, self.founder, &self.listings));
        }
        let leg = std::mem::take(&mut self.leg);
        self.send(leg)
    }

    fn send(&mut self, leg: Leg) -> io::Result<()> {
        if self.saver.as_ref().is_some_and(|(sender, _)| sender.send(leg).is_ok()) {
            return Ok(());
        }
        self.close().and(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn close(&mut self) -> io::Result<()> {
        let Some((sender, thread)) = self.saver.take() else { return Ok(()) };
        drop(sender);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Returns, once all is on disk, the streams that are listed.
    pub fn finish(mut self) -> io::Result<Vec<Held>> {
        self.checkpoint()?;
        self.close()?;
        Ok(std::mem::take(&mut self.held).into_values().collect())
    }
}

impl Drop for Target {
    /// The folder's lock must outlast the last write.
    fn drop(&mut self) {
        // The error that has stopped the import is the one to tell.
        let _ = self.close();
    }
}

fn save(mut keeper: Keeper, files: &OsFolder, legs: mpsc::Receiver<Leg>) -> io::Result<()> {
    for Leg { groups, deleted } in legs.iter().filter(|leg| !leg.groups.is_empty()) {
        if groups.len() > MANY_STREAMS {
            files.write_back()?;
        }
        let mut round = keeper.begin();
        groups.into_iter().for_each(|group| round.add(group));
        deleted.into_iter().for_each(|(group, files)| round.delete(group, files));
        keeper.commit(&mut round)?;
        keeper.tidy();
    }
    Ok(())
}
