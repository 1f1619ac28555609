//! HTTP monitoring routes, and the system account's requests for the same answers.
//! Internal to gannet, with no stable API.

mod accountz;
mod connz;
mod console;
mod consumers;
mod doctor;
mod format;
mod gatewayz;
mod healthz;
mod http;
mod jetstream;
mod jsz;
mod leafz;
mod links;
mod listeners;
mod metrics;
mod page;
mod query;
mod raftz;
mod reports;
mod response;
mod routes;
mod routez;
mod statsz;
mod subsz;
mod system;
mod usage;
mod varz;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gannet_links::Mesh;
use gannet_links::gateway::Gateways;
use gannet_links::leaf::Leaves;
use gannet_mqtt::Mqtt;
use gannet_router::Router;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc};

pub use doctor::{Finding, Report, Severity, judge_store};
pub use jetstream::{Answer, JetStreamProbe};
pub use system::ReloadRequest;
use usage::CpuMeter;

/// Where a server is in its life. Only a ready one is healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Recovering its streams; clients wait.
    Starting,
    /// Serving clients.
    Ready,
    /// In lame duck mode, or shutting down.
    Leaving,
}

/// Answers monitoring requests from the snapshots of a server's parts.
pub struct Monitor {
    mesh: OnceLock<Mesh>,
    leaves: OnceLock<Leaves>,
    gateways: OnceLock<Gateways>,
    peers: system::Peers,
    router: Arc<Router>,
    jetstream: Mutex<Option<Arc<dyn JetStreamProbe>>>,
    mqtt: OnceLock<Arc<Mqtt>>,
    phase: Mutex<Phase>,
    start: Timestamp,
    /// When the configuration was last loaded.
    configured: Mutex<Timestamp>,
    reloaded: Notify,
    started: Instant,
    looks: doctor::Looks,
    cpu: Mutex<CpuMeter>,
    /// How often each route was asked for.
    requests: Mutex<BTreeMap<&'static str, u64>>,
    long_reports: Arc<Semaphore>,
    reloads: OnceLock<mpsc::Sender<ReloadRequest>>,
}

impl Monitor {
    /// Watches a server that is starting.
    pub fn new(router: Arc<Router>) -> Arc<Self> {
        let start = Timestamp::now();
        Arc::new(Self {
            mesh: OnceLock::new(),
            leaves: OnceLock::new(),
            gateways: OnceLock::new(),
            peers: system::Peers::default(),
            router,
            jetstream: Mutex::new(None),
            mqtt: OnceLock::new(),
            phase: Mutex::new(Phase::Starting),
            start,
            configured: Mutex::new(start),
            reloaded: Notify::new(),
            started: Instant::now(),
            looks: doctor::Looks::default(),
            cpu: Mutex::new(CpuMeter::new()),
            requests: Mutex::default(),
            long_reports: Semaphore::new(reports::LONG_REPORTS_AT_ONCE).into(),
            reloads: OnceLock::new(),
        })
    }

    /// Notes that the server has moved on.
    pub fn set_phase(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    /// Includes the routes in the answers. Only the first call counts.
    pub fn watch_routes(&self, mesh: Mesh) {
        self.mesh.get_or_init(|| mesh);
    }

    /// Includes the leaf nodes in the answers and the events. It is called once, before their task runs.
    pub fn watch_leaves(&self, leaves: Leaves) {
        tokio::spawn(leafz::pass_on(leaves.take_events(), self.router.clone()));
        self.leaves.get_or_init(|| leaves);
    }

    /// Includes the gateways in the answers. Only the first call counts.
    pub fn watch_gateways(&self, gateways: Gateways) {
        self.gateways.get_or_init(|| gateways);
    }

    /// Includes MQTT's streams in health checks. Only the first call counts.
    pub fn watch_mqtt(&self, mqtt: Arc<Mqtt>) {
        self.mqtt.get_or_init(|| mqtt);
    }

    /// Includes JetStream in the answers once it has started, and leaves it out when it stops.
    pub fn watch_jetstream(&self, probe: Option<Arc<dyn JetStreamProbe>>) {
        *self.jetstream.lock() = probe;
    }

    /// Notes that the configuration has just been reloaded.
    pub fn note_reload(&self) {
        *self.configured.lock() = Timestamp::now();
        self.reloaded.notify_one();
    }

    fn jetstream(&self) -> Option<Arc<dyn JetStreamProbe>> {
        self.jetstream.lock().clone()
    }
}
