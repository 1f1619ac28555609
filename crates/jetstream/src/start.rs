//! Opens the store and starts the threads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gannet_config::{Encryption, JetStreamOptions, Options, SyncInterval};
use gannet_links::Mesh;
use gannet_links::gateway::Gateways;
use gannet_replica::Replica;
use gannet_router::Router;
use gannet_store::fs::{Folder, OsFolder};
use gannet_store::{Cipher, Disk, GroupId, Keys, OpenError};
use gannet_stream::Stream;

use crate::catalog::{Catalog, Listings, Server};
use crate::cluster::homeward::Homeward;
use crate::cluster::{Cluster, Profile, network};
use crate::context::Context;
use crate::import::{self, Consent, Folders};
use crate::mailbox::Mailbox;
use crate::recover::{Restored, restore};
use crate::tenant::{Quota, Roster};
use crate::worker::{Order, Worker};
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
    #[error(
        "jetstream cluster requires `server_name` to be set: it is how a server is known again after a lost disk"
    )]
    NoServerName,
    #[error("jetstream cluster requires a system account: take `no_system_account` out of the configuration")]
    NoSystemAccount,
    #[error(
        "the store in {0:?} belongs to a cluster, and the configuration has no `cluster` block, nor one for a `gateway`. Nothing was changed. \
         Put the block back. To make this a lone server, first remove the others from the running cluster"
    )]
    BelongsToCluster(PathBuf),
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
    /// messages. It blocks. With a `mesh` or `gateways` it must be called within a tokio runtime, which then runs its links.
    pub fn start(
        options: &Options,
        jetstream: &JetStreamOptions,
        router: Arc<Router>,
        mesh: Option<Mesh>,
        gateways: Option<Gateways>,
        import_gauge: &import::Gauge,
    ) -> Result<Self, StartError> {
        log::info!("Starting JetStream");
        let is_clustered = crate::is_clustered(options);
        if is_clustered && options.server_name.is_none() {
            return Err(StartError::NoServerName);
        } else if is_clustered && options.system_account_name().is_none() {
            return Err(StartError::NoSystemAccount);
        }
        let pool = options.cluster.as_ref().and_then(|cluster| cluster.pool.as_ref());
        if pool.is_some_and(|pool| pool.size > 0 || !pool.accounts.is_empty()) {
            log::warn!(
                "The cluster's pool_size and accounts have no effect with JetStream, whose requests between servers \
                 must stay behind every account's messages. One connection to each peer carries all accounts"
            );
        }
        let folder = Folders::within(&jetstream.store_dir).ours().to_owned();
        let failed = |error| StartError::Store { folder: folder.clone(), error };
        let files = Arc::new(OsFolder::lock(&folder).map_err(failed)?);
        import::move_in(&files, options, jetstream, Consent::default(), import_gauge)?;
        let locked = files.clone();
        let (started, disk) = (Instant::now(), open_disk(files, jetstream));
        let restored = restore(&disk, is_clustered).map_err(failed)?;
        let is_shared = |replica: &Replica| !replica.is_sole_voter();
        if !is_clustered
            && (is_shared(&restored.catalog.0)
                || restored.streams.values().any(|(replica, _)| is_shared(replica)))
        {
            return Err(StartError::BelongsToCluster(folder));
        }
        Self::start_in(
            &folder,
            (locked, disk, restored, started),
            options,
            jetstream,
            router,
            (mesh, gateways),
        )
        .map_err(failed)
    }

    fn start_in(
        folder: &Path,
        (files, disk, restored, started): (Arc<OsFolder>, Arc<Disk>, Restored, Instant),
        options: &Options,
        jetstream: &JetStreamOptions,
        router: Arc<Router>,
        (mesh, gateways): (Option<Mesh>, Option<Gateways>),
    ) -> Result<Self, OpenError> {
        let Restored { store, store_id, founder, catalog: (catalog_replica, listings), streams } = restored;
        let stored: u64 = streams.values().map(|(_, stream)| stream.messages().bytes()).sum();
        // The server's own data is part of what it may use, or each restart would shrink the limit.
        let max_storage =
            jetstream.max_file_store.unwrap_or(disk.free_bytes()?.saturating_add(stored) / 4 * 3);
        let max_memory = jetstream.max_memory_store.unwrap_or_else(|| total_memory() / 4 * 3);
        log_settings(jetstream, folder, max_storage, stored);

        // The other half of the cores is for the network and the journal.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let homeward = Homeward::new(&router, founder.node(), options.system_account_name());
        let tenants = Roster::new(router.clone(), jetstream.clone(), homeward);
        let (name, tags) = (router.server_name().to_owned(), options.server_tags.clone());
        let boot = founder.another(disk.random()?);
        let (cluster, has_gateways) = (options.cluster_name.clone().unwrap_or_default(), gateways.is_some());
        let server = Server { name, cluster, has_gateways, tags, max_file: max_storage, max_memory, boot };
        let cluster = Cluster::new(
            Profile { server, file_founder: founder, memory_founder: boot },
            options.system_account_name().unwrap_or_default().to_owned(),
            mesh.clone(),
        );
        let context = Arc::new(Context {
            options: jetstream.clone(),
            system: options.system_account_name().and_then(|name| tenants.enrol(&router.account(name)?)),
            tenants,
            router,
            disk,
            journal: store.journal,
            store_id,
            cluster,
            folder: folder.to_owned(),
            file_storage: Quota::new(max_storage),
            memory_storage: Quota::new(max_memory),

            catalog: Mailbox::new(),
            workers: (0..jetstream
                .stream_threads
                .unwrap_or((cores / 2).clamp(1, 16).min(jetstream.most_stream_threads())))
                .map(|_| Mailbox::new())
                .collect(),
            erasures: Default::default(),
            must_erase: Default::default(),
            has_deletions: Default::default(),
            troubles: Default::default(),
            insider: Default::default(),
            has_met_full_disk: Default::default(),
            is_closed: Default::default(),
        });
        let count = streams.len();
        let hosted = hand_out(&context, &listings, streams);

        // Inboxes get their batches in the order of registration, and a request must not overtake the
        // publishes before it. So the catalog's comes last.
        let workers: Vec<_> =
            context.workers.iter().map(|mailbox| Worker::new(context.clone(), mailbox.clone())).collect();
        let catalog = Catalog::new(context.clone(), catalog_replica, listings, hosted);
        // It is disconnected once each stream that this server leads alone follows the catalog.
        let (waiting, ready) = mpsc::channel::<()>();
        for listing in catalog.listings().iter() {
            let waiting = waiting.clone();
            context.inspect(listing.group, move |_| drop(waiting));
        }
        drop(waiting);
        let mut others = vec![Thread::spawn("js-catalog", || catalog.run())?];
        for shift in workers.into_iter().flat_map(Worker::into_shifts) {
            others.push(Thread::spawn("js-streams", shift)?);
        }
        let (journal, for_keeper) = (context.journal.clone(), context.clone());
        let threads = Threads {
            journal: Thread::spawn("js-journal", move || journal.run())?,
            keeper: Thread::spawn("js-keeper", move || keeper::run(store.keeper, &for_keeper))?,
            others,
            files,
            network: context
                .cluster
                .is_clustered()
                .then(|| tokio::spawn(network::run(context.clone(), mesh, gateways))),
        };
        if ready.recv_timeout(START_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            log::warn!("JetStream's streams still wait for the disk, and take messages once it has answered");
        } else if count > 0 {
            log::info!("  Restored {count} streams with {stored} bytes in {:.1?}", started.elapsed());
        }
        Ok(Self { context, threads: Some(threads).into() })
    }
}

/// Gives each stream to its worker, and says which those keep.
fn hand_out(
    context: &Context,
    listings: &Listings,
    streams: BTreeMap<GroupId, (Replica, Stream)>,
) -> BTreeSet<GroupId> {
    let hand_out = |(group, (replica, stream)): (GroupId, (Replica, Stream))| {
        // Nobody was told of a restore that a crash cut short, nor of a group that nothing has defined.
        let is_blank = stream.messages().last_seq() + stream.definition().revision == 0;
        let is_unfinished =
            (stream.is_restoring() && replica.is_alone()) || (is_blank && !context.cluster.is_clustered());
        context.order(group, Order::Keep(Box::new((replica, stream))));
        if is_unfinished && listings.of_group(group).is_none() {
            context.order(group, Order::Delete);
            return None;
        }
        Some(group)
    };
    streams.into_iter().filter_map(hand_out).collect()
}

pub(crate) fn open_disk(files: Arc<dyn Folder>, jetstream: &JetStreamOptions) -> Arc<Disk> {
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
