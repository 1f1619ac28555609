//! Snapshots and restores. Each has a thread of its own, which visits the stream a piece at a time.

mod restore;
mod snapshot;

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gannet_formats::api::{BackupAdvisory, BackupEvent};
use gannet_reason::{Code, Refusal};
use gannet_router::{Batch, Inbox, InboxHandle, InternalSubscription, Publisher};
use gannet_schema::{ClientInfo, Timestamp};
use gannet_store::GroupId;
use gannet_stream::Stream;

use crate::catalog::Asker;
use crate::context::Context;
use crate::tenant::unique_id;
pub(crate) use restore::saved;

/// The snapshots and restores that one account may have under way.
const MOST_TRANSFERS: usize = 16;
/// How much of a stream is copied in one visit.
const PIECE: usize = 1 << 20;
/// The batches that may wait for a transfer's thread. A client sends a chunk and waits for its answer.
const MOST_BATCHES: usize = 64;
/// How soon a transfer notices that JetStream has stopped.
const POLL: Duration = Duration::from_millis(100);

fn busy() -> Refusal {
    Refusal::new(Code::StreamTooManyRequests).fix("try again when another has ended")
}

struct Door(mpsc::SyncSender<Batch>);

impl Inbox for Door {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        // What is dropped here shows as a stall, or as an archive that is cut short.
        _ = self.0.try_send(batch);
    }

    fn is_congested(&self) -> bool {
        false
    }
}

/// Waits for the transfers to notice that JetStream has stopped.
pub(crate) fn wait_for_all(context: &Context, patience: Duration) {
    let (began, tenants) = (Instant::now(), context.tenants.all());
    while tenants.iter().any(|tenant| tenant.transfers.load(Ordering::Relaxed) > 0)
        && began.elapsed() < patience
    {
        std::thread::sleep(POLL / 10);
    }
}

/// One snapshot or restore under way.
pub(crate) struct Transfer {
    client: ClientInfo,
    context: Arc<Context>,
    asker: Asker,
    stream: String,
    group: GroupId,
    id: String,
    started: Timestamp,
    publisher: Publisher,
}

impl Transfer {
    pub fn new(
        context: &Arc<Context>,
        asker: &Asker,
        client: ClientInfo,
        stream: &str,
        group: GroupId,
    ) -> Result<Self, Refusal> {
        let running = asker.tenant.transfers.fetch_add(1, Ordering::Relaxed);
        let transfer = Self {
            client,
            context: context.clone(),
            asker: asker.clone(),
            stream: stream.to_owned(),
            group,
            id: unique_id(),
            started: Timestamp(crate::now()),
            publisher: context.router.publisher(),
        };
        if running >= MOST_TRANSFERS {
            return Err(busy().cause("too many snapshots and restores are under way").limit(
                "transfers",
                MOST_TRANSFERS as u64,
                running as u64,
            ));
        }
        Ok(transfer)
    }

    fn spawn(self, body: impl FnOnce(Self) + Send + 'static) -> Result<(), Refusal> {
        let spawned = std::thread::Builder::new().name("js-backup".to_owned()).spawn(|| body(self));
        spawned.map(drop).map_err(|error| busy().cause(format_args!("no thread could be started: {error}")))
    }

    fn listen(&self, filter: &str) -> ((InboxHandle, InternalSubscription), mpsc::Receiver<Batch>) {
        let (sender, batches) = mpsc::sync_channel(MOST_BATCHES);
        let inbox = self.context.router.register_inbox(Arc::new(Door(sender)));
        let subscription = self.asker.tenant.account.subscribe(filter.as_bytes(), &[], &inbox, 0);
        ((inbox, subscription), batches)
    }

    /// Runs `look` on the stream's thread, and waits for it.
    fn visit<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Stream) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (sender, answer) = mpsc::channel();
        self.context.inspect(self.group, move |stream| _ = sender.send(look(stream)));
        self.wait(&answer, Duration::MAX, "the stream was deleted, or its leader has changed")
    }

    /// Why it cannot go on, if that is so whatever its client does.
    fn check_is_served(&self) -> Result<(), String> {
        match () {
            () if self.context.is_closed.load(Ordering::Acquire) => Err("JetStream is stopping".to_owned()),
            () if !self.asker.tenant.is_served() => Err("the account has lost JetStream".to_owned()),
            () => Ok(()),
        }
    }

    /// The next item. The error is `silence` if none comes in time, or ever.
    fn wait<T>(&self, items: &mpsc::Receiver<T>, patience: Duration, silence: &str) -> Result<T, String> {
        let began = Instant::now();
        loop {
            match items.recv_timeout(POLL) {
                Ok(item) => return Ok(item),
                Err(mpsc::RecvTimeoutError::Timeout) if began.elapsed() < patience => {
                    self.check_is_served()?
                }
                Err(_) => return Err(silence.to_owned()),
            }
        }
    }

    fn send(&mut self, to: &[u8], headers: &[u8], payload: &[u8]) {
        self.asker.tenant.reply(&mut self.publisher, to, headers, payload);
        self.publisher.flush();
    }

    fn answer(&mut self, answer: Result<Vec<u8>, Refusal>) {
        self.asker.answer(&mut self.publisher, answer);
        self.publisher.flush();
    }

    fn announce(&mut self, event: BackupEvent<'_>) {
        let (tenant, timestamp) = (self.asker.tenant.clone(), Timestamp(crate::now()));
        let advisory = BackupAdvisory {
            id: &unique_id(),
            timestamp,
            stream: &self.stream,
            event,
            client: &self.client,
            domain: &tenant.domain,
        };
        let (subject, payload) = (advisory.subject(), advisory.payload());
        self.send(subject.as_bytes(), b"", &payload);
    }

    fn label(&self) -> String {
        format!("{} > {}", self.asker.tenant.name(), self.stream)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.asker.tenant.transfers.fetch_sub(1, Ordering::Relaxed);
    }
}
