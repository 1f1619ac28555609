//! Opens the store and starts the threads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gannet_config::{Encryption, JetStreamOptions, Options, SyncInterval};
use gannet_replica::Replica;
use gannet_router::Router;
use gannet_schema::{Reply, Storage};
use gannet_store::fs::OsFolder;
use gannet_store::{Cipher, Disk, GroupId, Keys, OpenError};
use gannet_stream::{Call, Request, Stream};

use crate::catalog::{Catalog, Listings};
use crate::context::Context;
use crate::import::{self, Consent, Folders};
use crate::mailbox::Mailbox;
use crate::recover::{Restored, restore};
use crate::tenant::{Quota, Tenant};
use crate::worker::{Mail, Newcomer, Worker};
use crate::{JetStream, Thread, Threads, keeper};

/// A start waits this long for its streams' first journal write, and then serves clients regardless.
const START_PATIENCE: Duration = Duration::from_secs(15);

/// Why JetStream could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{}the store in {folder:?} cannot be opened: {error}", headline(.error))]
    Store { folder: PathBuf, error: OpenError },
    #[error("the import of nats-server's store has stopped: {0}")]
    Import(#[from] import::Error),
}

/// nats-server's words, where launchers look for them.
fn headline(error: &OpenError) -> &'static str {
    match error {
        OpenError::Io(error) if error.kind() == std::io::ErrorKind::NotADirectory => {
            "storage directory is not a directory: "
        }
        _ => "",
    }
}

impl JetStream {
    /// Imports nats-server's store if that is due, recovers its own, and returns once its streams take
    /// messages. It blocks.
    pub fn start(
        options: &Options,
        jetstream: &JetStreamOptions,
        router: Arc<Router>,
    ) -> Result<Self, StartError> {
        log::info!("Starting JetStream");
        let folder = Folders::within(&jetstream.store_dir).ours().to_owned();
        let failed = |error| StartError::Store { folder: folder.clone(), error };
        let files = Arc::new(OsFolder::lock(&folder).map_err(failed)?);
        import::move_in(&files, options, jetstream, Consent::default())?;
        Self::start_in(&folder, open_disk(files, jetstream), options, jetstream, router).map_err(failed)
    }

    fn start_in(
        folder: &Path,
        disk: Arc<Disk>,
        options: &Options,
        jetstream: &JetStreamOptions,
        router: Arc<Router>,
    ) -> Result<Self, OpenError> {
        let started = Instant::now();
        let Restored { store, store_id, catalog: (catalog_replica, listings), streams } = restore(&disk)?;
        let stored: u64 = streams.values().map(|(_, stream)| stream.messages().bytes()).sum();
        // The server's own data is part of what it may use, or each restart would shrink the limit.
        let max_storage =
            jetstream.max_file_store.unwrap_or(disk.free_bytes()?.saturating_add(stored) / 4 * 3);
        let max_memory = jetstream.max_memory_store.unwrap_or_else(|| total_memory() / 4 * 3);
        log_settings(jetstream, folder, max_storage, stored);

        // The other half of the cores is for the network and the journal.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let tenants = Tenant::all(&router, options, jetstream);
        let context = Arc::new(Context {
            options: jetstream.clone(),
            system: tenants
                .iter()
                .find(|tenant| Some(tenant.name()) == options.system_account_name())
                .cloned(),
            tenants,
            router,
            disk,
            journal: store.journal,
            member_id: store_id,
            folder: folder.to_owned(),
            file_storage: Quota::new(Some(max_storage)),
            memory_storage: Quota::new(Some(max_memory)),

            catalog: Mailbox::new(),
            workers: (0..jetstream
                .stream_threads
                .unwrap_or((cores / 2).clamp(1, 16).min(jetstream.most_stream_threads())))
                .map(|_| Mailbox::new())
                .collect(),
            erasures: Default::default(),
            troubles: Default::default(),
            loss_watcher: Default::default(),
            has_met_full_disk: Default::default(),
            is_closed: Default::default(),
        });
        let count = streams.len();
        let ready = hand_out(&context, &listings, streams);

        // Inboxes get their batches in the order of registration, and a request must not overtake the
        // publishes before it. So the catalog's comes last.
        let workers: Vec<_> =
            context.workers.iter().map(|mailbox| Worker::new(context.clone(), mailbox.clone())).collect();
        let catalog = Catalog::new(context.clone(), GroupId(store_id), catalog_replica, listings);
        let mut others = vec![Thread::spawn("js-catalog", || catalog.run())?];
        for worker in workers {
            others.push(Thread::spawn("js-streams", || worker.run())?);
        }
        let (journal, for_keeper) = (context.journal.clone(), context.clone());
        let threads = Threads {
            journal: Thread::spawn("js-journal", move || journal.run())?,
            keeper: Thread::spawn("js-keeper", move || keeper::run(store.keeper, &for_keeper))?,
            others,
        };
        if ready.recv_timeout(START_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            log::warn!("JetStream's streams still wait for the disk, and take messages once it has answered");
        } else if count > 0 {
            log::info!("  Restored {count} streams with {stored} bytes in {:.1?}", started.elapsed());
        }
        Ok(Self { context, threads: Some(threads).into() })
    }
}

/// Gives each stream to its worker. The receiver is disconnected once all are led and follow the catalog.
fn hand_out(
    context: &Context,
    listings: &Listings,
    mut streams: BTreeMap<GroupId, (Replica, Stream)>,
) -> mpsc::Receiver<()> {
    let (waiting, ready) = mpsc::channel();
    for (group, definition) in listings.iter().map(|listing| (listing.group, &listing.definition)) {
        let (worker, tenant) = (context.worker_of(group), context.tenant(&definition.account).cloned());
        let is_served = tenant.is_some();
        worker.post(Mail::Adopt(Newcomer {
            group,
            tenant,
            storage: Storage::File,
            restored: streams.remove(&group).map(Box::new),
        }));
        if !is_served {
            let (account, name) = (&definition.account, &definition.config.name);
            log::warn!(
                "JetStream keeps stream '{account} > {name}' but cannot serve it: no such account has JetStream"
            );
            continue;
        }
        let waiting = waiting.clone();
        // A crash may have come between the catalog's entry and the stream's.
        let call = Call::Configure(Box::new(definition.clone()));
        worker.post(Mail::Request(group, Request { reply: Box::default(), kind: Reply::StreamUpdate, call }));
        context.inspect(group, move |_| drop(waiting));
    }
    for (group, restored) in streams {
        // Nobody was told of a restore that a crash cut short, nor of a group that nothing has defined.
        let is_deleted = listings.was_deleted(group)
            || restored.1.is_restoring()
            || restored.1.messages().last_seq() + restored.1.definition().revision == 0;
        if !is_deleted {
            log::warn!(
                "JetStream keeps the files of '{}' (group {group}), which its catalog does not know",
                restored.1.label()
            );
        }
        context.worker_of(group).post(Mail::Adopt(Newcomer {
            group,
            tenant: None,
            storage: Storage::File,
            restored: Some(Box::new(restored)),
        }));
        if is_deleted {
            context.worker_of(group).post(Mail::Delete { group, reply: Box::default() });
        }
    }
    ready
}

pub(crate) fn open_disk(files: Arc<OsFolder>, jetstream: &JetStreamOptions) -> Arc<Disk> {
    match &jetstream.encryption {
        None => Disk::new(files, jetstream.max_cache),
        Some(encryption) => Disk::encrypted(files, jetstream.max_cache, keys(encryption)),
    }
}

fn keys(Encryption { key, previous_key, cipher }: &Encryption) -> Keys {
    let cipher = match cipher {
        gannet_config::Cipher::ChaCha => Cipher::ChaCha,
        gannet_config::Cipher::Aes => Cipher::Aes,
    };
    Keys {
        key: key.expose().into(),
        previous_key: previous_key.as_ref().map(|key| key.expose().into()),
        cipher,
    }
}

fn log_settings(jetstream: &JetStreamOptions, folder: &Path, max_storage: u64, stored: u64) {
    log::info!("  Max Storage:     {max_storage} bytes");
    log::info!("  Store Directory: {folder:?}");
    if let Some(encryption) = &jetstream.encryption {
        log::info!("  Encryption:      {:?}", encryption.cipher);
    }
    if let Some(domain) = &jetstream.domain {
        log::info!("  Domain:          {domain}");
    }
    if let SyncInterval::Every(interval) = jetstream.sync_interval {
        log::info!(
            "  sync_interval is {interval:?}, and gannet does better: it syncs before each acknowledgement. \
             For acknowledgements that do not wait, give a stream persist_mode: async"
        );
    }
    if stored > max_storage {
        log::warn!(
            "JetStream holds {stored} bytes, above its max_file_store of {max_storage}. \
             Publishes are refused until messages are removed or the limit is raised"
        );
    }
}

#[cfg(target_os = "linux")]
fn total_memory() -> u64 {
    let figures = rustix::system::sysinfo();
    figures.totalram as u64 * u64::from(figures.mem_unit)
}

/// What nats-server assumes where it cannot ask.
#[cfg(not(target_os = "linux"))]
fn total_memory() -> u64 {
    256 << 20
}
