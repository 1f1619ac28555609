//! The JetStream API, the catalog and the threads that run streams. Internal to gannet, with no stable API.
//!
//! Network threads only carry its frames between servers, so a stalled disk leaves core messaging running.
//!
//! | Thread | Owns |
//! |---|---|
//! | `js-catalog` | Which servers and streams exist. It parses API requests and passes them on |
//! | `js-streams`, one or more | Streams with their consumers |
//! | `js-journal` | Writing and syncing the journal |
//! | `js-keeper` | Checkpoints and spare files |
//! | `js-backup` | One snapshot or restore |
//! | `js-import` | Reading ahead for an [`import`], or its checkpoints, before the others start |

mod backup;
mod bridge;
mod catalog;
pub mod checkup;
mod cluster;
mod context;
pub mod import;
mod inside;
mod inventory;
mod keeper;
mod mailbox;
mod recover;
mod reload;
mod start;
mod tenant;
mod worker;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use gannet_schema::Storage;
use gannet_store::fs::OsFolder;
use parking_lot::Mutex;

pub use cluster::CatalogInfo;
use context::Context;
pub use inside::{Insider, Reply, StreamHandle};
pub use inventory::Holdings;
pub use start::StartError;

/// How long a stop waits for the disk at each step.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// How long a stop tries to hand its leads to other servers.
const HAND_OVER_PATIENCE: i64 = 2 * gannet_schema::SECOND;

/// Whether other servers may share this one's streams. A single server with gateways is a cluster too.
pub fn is_clustered(options: &gannet_config::Options) -> bool {
    options.cluster.is_some() || options.gateway.is_some()
}

/// A running JetStream. Dropping it stops it.
pub struct JetStream {
    context: Arc<Context>,
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    journal: Thread,
    keeper: Thread,
    others: Vec<Thread>,
    files: Arc<OsFolder>,
    network: Option<tokio::task::JoinHandle<()>>,
}

/// The server's JetStream in figures.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub folder: PathBuf,
    pub max_memory: u64,
    pub max_storage: u64,
    pub memory: u64,
    pub storage: u64,
    /// The sums of the streams' `max_bytes`.
    pub reserved_memory: u64,
    pub reserved_storage: u64,
    pub accounts: usize,
    pub replicated_streams: usize,
    pub requests: u64,
    pub refusals: u64,
    /// `None` for a lone server.
    pub catalog: Option<CatalogInfo>,
}

/// What a health check found wrong.
#[derive(Clone, Debug)]
pub enum Trouble {
    AccountNotFound,
    StreamNotFound,
    ConsumerNotFound,
    Stream { account: String, stream: String, error: String },
    Store(String),
}

/// What a health check is about: everything, an account, a stream of it, or a consumer of that.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub account: Option<String>,
    pub stream: Option<String>,
    pub consumer: Option<String>,
}

impl Scope {
    pub fn includes(&self, trouble: &Trouble) -> bool {
        let Trouble::Stream { account, stream, .. } = trouble else { return true };
        self.account.as_ref().is_none_or(|wanted| wanted == account)
            && self.stream.as_ref().is_none_or(|wanted| wanted == stream)
    }
}

impl JetStream {
    /// Calls `answer` with the present figures, on another thread.
    pub fn usage(&self, answer: impl FnOnce(Usage) + Send + 'static) {
        let Context { tenants, folder, file_storage, memory_storage, .. } = &*self.context;
        let tenants = tenants.all();
        let usage = Usage {
            folder: folder.clone(),
            max_memory: memory_storage.limit(),
            max_storage: file_storage.limit(),
            memory: memory_storage.used(),
            storage: file_storage.used(),
            reserved_memory: 0,
            reserved_storage: 0,
            accounts: tenants.iter().filter(|tenant| tenant.is_served()).count(),
            requests: tenants.iter().map(|tenant| tenant.requests.load(Ordering::Relaxed)).sum(),
            refusals: tenants.iter().map(|tenant| tenant.refusals.load(Ordering::Relaxed)).sum(),
            replicated_streams: 0,
            catalog: None,
        };
        let own = self.context.cluster.node();
        let examine = move |catalog: &catalog::Catalog| {
            let held = catalog.listings().load(own).replicas;
            answer(Usage {
                reserved_memory: held.reserved(Storage::Memory),
                reserved_storage: held.reserved(Storage::File),
                replicated_streams: held.replicated as usize,
                catalog: catalog.describe(),
                ..usage
            })
        };
        self.context.catalog.post(catalog::Mail::Examine(Box::new(examine)));
    }

    /// Calls `answer` with what is wrong in the scope, on another thread.
    pub fn check(&self, scope: Scope, answer: impl FnOnce(Vec<Trouble>) + Send + 'static) {
        self.context
            .catalog
            .post(catalog::Mail::Examine(Box::new(move |catalog| catalog.check_health(scope, answer))));
    }

    /// Stores what clients have sent, writes a last checkpoint, and releases the store. It blocks.
    /// Another JetStream can then be started in the same server, even while this one is still held.
    pub fn stop(&self) {
        let Some(Threads { journal, keeper, others, files, network }) = self.threads.lock().take() else {
            return;
        };
        log::info!("Initiating JetStream Shutdown...");
        let Context { catalog, workers, .. } = &*self.context;
        // Nothing is ever sent: each thread drops its sender when it has drained.
        let drain = |post: &dyn Fn(mpsc::Sender<()>)| {
            let (sender, drained) = mpsc::channel();
            post(sender);
            _ = drained.recv_timeout(STOP_PATIENCE);
        };
        drain(&|sender| catalog.post(catalog::Mail::Drain(sender)));
        drain(&|sender| workers.iter().for_each(|worker| worker.post(worker::Mail::Drain(sender.clone()))));
        network.inspect(|task| task.abort());
        self.context.journal.close();
        let journal_ended = journal.join();
        self.context.is_closed.store(true, Ordering::Release);
        self.context.disk.wake_keeper();
        if !(journal_ended && keeper.join()) {
            return log::warn!(
                "JetStream stops without waiting longer for the disk. Nothing acknowledged is lost"
            );
        }
        catalog.post(catalog::Mail::Exit);
        workers.iter().for_each(|worker| worker.post(worker::Mail::Exit));
        others.into_iter().for_each(|thread| _ = thread.join());
        catalog.close();
        backup::wait_for_all(&self.context, STOP_PATIENCE);
        if let Err(error) = files.unlock() {
            log::warn!("JetStream cannot release the lock on its store: {error}");
        }
        log::info!("JetStream Shutdown");
    }
}

impl Drop for JetStream {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A thread that can be waited for with a limit.
struct Thread {
    handle: JoinHandle<()>,
    ended: mpsc::Receiver<()>,
}

impl Thread {
    fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Self> {
        let (alive, ended) = mpsc::channel();
        let handle = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            let _alive = alive;
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err() {
                // Its streams would hang for ever, and its state cannot be trusted. The store can.
                log::error!("JetStream has hit a bug and ends the process. Nothing acknowledged is lost: start it again");
                std::process::abort();
            }
        })?;
        Ok(Self { handle, ended })
    }

    /// False if it has not ended in time.
    fn join(self) -> bool {
        self.ended.recv_timeout(STOP_PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected)
            && self.handle.join().is_ok()
    }
}

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds on a clock that nobody sets.
fn steady() -> i64 {
    START.elapsed().as_nanos() as i64
}

/// A time on that clock. `None` if it is too far off to come.
fn instant_of(steady: i64) -> Option<Instant> {
    START.checked_add(Duration::from_nanos(steady.max(0) as u64))
}

/// Nanoseconds since 1970.
fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| i64::try_from(since.as_nanos()).unwrap_or(i64::MAX))
}
