//! MQTT 3.1.1 and 5. Internal to gannet, with no stable API.
//!
//! A message at QoS 0 is a core message. Everything else is kept in five ordinary streams of the client's
//! account, which a supervisor keeps in order:
//!
//! - A `connection` gathers what its client's packets change into a `round`, and answers when that is on disk.
//! - A `session` is a record, and a consumer for its subscriptions above QoS 0.
//! - A `tenant` is an account, for as long as the `roster` finds that it has JetStream. Its gate holds
//!   rounds back while the `supervisor` mends a stream.
//! - The `bridge` stores what NATS clients publish with MQTT's headers.
//! - In a `cluster`, each server has a tenure, and a session's record says which of them holds it.
//! - A leaf may keep all that in its `hub`, and may have `neighbours` that keep their own.

mod bridge;
mod cluster;
mod connection;
mod fault;
pub mod headers;
pub mod hub;
mod neighbours;
pub mod packet;
mod publication;
mod reload;
mod retained;
mod roster;
mod round;
mod session;
pub mod sparkplug;
mod stores;
mod supervisor;
mod tenant;
pub mod topic;
mod vitals;

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use gannet_config::{MqttOptions, Options};
use gannet_jetstream::{Insider, JetStream, Reply, Trouble};
use gannet_router::Router;
use gannet_stream::errand::Loss;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use fault::FaultLog;
use roster::Roster;
pub use roster::Taps;
use tenant::Tenant;
pub use vitals::SessionVitals;

/// How long a stop waits for connections to publish their wills and save their sessions.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// A server's MQTT. Dropping it ends its background work.
pub struct Mqtt {
    broker: Arc<Broker>,
    tenants: Arc<Roster>,
    /// Each connection holds a receiver.
    connections: watch::Sender<()>,
    taking_up: AbortHandle,
}

/// What all accounts share.
struct Broker {
    /// These two are as at the start. A hub without an `mqtt` block has the defaults.
    options: MqttOptions,
    server: Options,
    current: Mutex<Arc<MqttOptions>>,
    /// As in `current`, for each turn of a connection.
    max_ack_pending: AtomicU16,
    router: Arc<Router>,
    jetstream: Weak<JetStream>,
    faults: FaultLog,
    runtime: Handle,
}

impl Broker {
    /// Otherwise it leaves an account alone until a leaf asks for it.
    fn has_a_port(&self) -> bool {
        self.server.mqtt.is_some()
    }

    /// The `mqtt` block as last reloaded. It takes a lock: not for each message.
    fn current(&self) -> Arc<MqttOptions> {
        self.current.lock().clone()
    }

    fn max_ack_pending(&self) -> u16 {
        self.max_ack_pending.load(Relaxed)
    }
}

impl Mqtt {
    /// Takes up the accounts that have used MQTT before. The others start with their first client. `None` if the
    /// server has no `mqtt` block, and keeps no state for leaves either.
    pub async fn start_if_needed(
        server: &Options,
        router: Arc<Router>,
        jetstream: Option<&Arc<JetStream>>,
        taps: Taps,
    ) -> Option<Arc<Self>> {
        let options = server.mqtt.clone().or_else(|| hub::lends(server).then(MqttOptions::default))?;
        let broker = Arc::new(Broker {
            options: options.clone(),
            server: server.clone(),
            current: Arc::new(options.clone()).into(),
            max_ack_pending: options.max_ack_pending.into(),
            router: router.clone(),
            jetstream: jetstream.map_or_else(Weak::new, Arc::downgrade),
            faults: FaultLog::default(),
            runtime: Handle::current(),
        });
        let tenants = Roster::open(broker.clone(), taps);
        let unused = tenants.take_up_fresh().await;
        let mqtt = Arc::new(Self {
            broker,
            taking_up: tokio::spawn(tenants.clone().keep_taking_up(unused)).abort_handle(),
            tenants,
            connections: watch::Sender::new(()),
        });
        jetstream.inspect(|jetstream| jetstream.admit(Arc::<Self>::downgrade(&mqtt)));
        Some(mqtt)
    }

    /// Accepts clients until lame duck mode or a shutdown begins.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        self.broker.router.serve_visitors(listener, "MQTT", |visitor| self.welcome(visitor)).await;
    }

    /// Serves a connection, in a task of its own.
    pub fn welcome(self: &Arc<Self>, visitor: gannet_router::Visitor) {
        tokio::spawn(connection::run(self.clone(), visitor));
    }

    /// `None` unless the account may use JetStream, here or in a hub.
    fn tenant(&self, account: &str) -> Option<Arc<Tenant>> {
        self.tenants.get(account)
    }

    /// The streams that are missing now.
    pub fn troubles(&self) -> Vec<Trouble> {
        self.tenants.all().iter().flat_map(|tenant| tenant.troubles()).collect()
    }

    /// Ends every connection. JetStream must still be running.
    pub async fn shutdown(&self) {
        if self.broker.has_a_port() {
            self.broker.router.dismiss_visitors().await;
        }
        _ = tokio::time::timeout(STOP_PATIENCE, self.connections.closed()).await;
        self.stop();
    }

    /// For the MQTT that may start after this one's [`Mqtt::shutdown`].
    pub fn take_taps(&self) -> Taps {
        self.tenants.take_taps()
    }

    fn stop(&self) {
        self.tenants.all().iter().for_each(|tenant| tenant.retire());
        self.taking_up.abort();
    }
}

impl Insider for Mqtt {
    fn handle_loss(&self, account: &str, stream: &str, loss: Loss) {
        if let Some((tenant, store)) = self.tenants.of_the_cluster(account).zip(stores::Store::named(stream))
        {
            tenant.handle_loss(store, &loss);
        }
    }

    fn handle_call(&self, request: &[u8]) -> Option<Reply> {
        cluster::answer(&self.tenants, request)
    }
}

impl Drop for Mqtt {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Nanoseconds since 1970.
fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
