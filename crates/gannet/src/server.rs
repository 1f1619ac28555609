//! Starting a server's parts in order, and stopping them in reverse.

mod exposure;
mod fixed;
mod links;
mod ports;
mod reload;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::Options;
use gannet_jetstream::JetStream;
use gannet_monitor::{Monitor, Phase, ReloadRequest};
use gannet_mqtt::{Mqtt, Taps};
use gannet_resolver::Trust;
use gannet_router::{NATS_VERSION, Router};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use crate::listen::{announce, host_port};
use crate::process_files::{PortsFile, write_pid_file};
use crate::{Config, Error};
use links::Links;
pub(crate) use ports::Ports;

/// Beyond this, one message holds up a connection for long.
const ADVISED_MAX_PAYLOAD: usize = 8 << 20;

/// A running server.
///
/// End it with [`Server::shutdown`]. Dropping it only closes its ports to new connections, drops its links
/// to other servers and stops JetStream.
pub struct Server {
    router: Arc<Router>,
    trust: Trust,
    links: Links,
    jetstream: Option<Arc<JetStream>>,
    mqtt: Option<Arc<Mqtt>>,
    /// Those of an MQTT that a reload has ended.
    mqtt_taps: Taps,
    monitor: Arc<Monitor>,
    ports: Ports<SocketAddr>,
    /// The accept loops, which end when this is dropped.
    listeners: JoinSet<()>,
    ports_file: Option<PortsFile>,
}

impl Server {
    /// Starts a server on the current tokio runtime, and returns once clients can use it.
    pub async fn start(Config(options): Config) -> Result<Self, Error> {
        Self::start_with(options, None).await
    }

    /// `reloads` gets the system account's requests for one.
    pub(crate) async fn start_with(
        mut options: Options,
        reloads: Option<mpsc::Sender<ReloadRequest>>,
    ) -> Result<Self, Error> {
        // Ports come first: a second server started by mistake fails before it touches any file.
        let (open, ports) = ports::open(&mut options)?;
        let router = Router::new(&options);
        log_identity(&router, &options);
        router.keyring().install(router.keyring().load(&options).await.map_err(Error::new)?);
        let listeners = JoinSet::new();
        let mut server = Self {
            trust: Trust::start(router.clone()).await.map_err(Error::new)?,
            monitor: Monitor::new(router.clone()),
            router,
            links: Links::default(),
            jetstream: None,
            mqtt: None,
            mqtt_taps: Taps::default(),
            ports,
            listeners,
            ports_file: None,
        };
        if let Some(reloads) = reloads {
            server.monitor.pass_reloads_to(reloads);
        }
        server.start_monitor(&options, open.monitor);
        options.pid_file.as_deref().map(write_pid_file).transpose()?;
        server.start_clusters(&options, open.routes, open.gateways);

        // Clients that connect meanwhile wait in the listener's backlog, and /healthz says that the
        // server is starting.
        server.start_jetstream(&options).await?;
        server.start_leaves(&options, open.leaves);
        server.follow_leaves();
        server.start_mqtt(&options, open.mqtt).await;

        server.listeners.spawn(server.router.clone().serve(open.client));
        if let Some(listener) = open.websocket {
            let mqtt = server.mqtt.clone().filter(|_| options.mqtt.is_some());
            let welcome = mqtt.map(|mqtt| move |visitor| mqtt.welcome(visitor));
            let hub = server.links.leaves.clone().filter(|_| ports.leaves.is_some());
            let welcome_leaf = hub.map(|leaves| move |socket, arrival| leaves.welcome(socket, arrival));
            server.listeners.spawn(server.router.clone().serve_websockets_and_leaves(
                listener,
                welcome,
                welcome_leaf,
            ));
        }
        announce(&options);
        exposure::warn_of_open_ports(&server.router, &server.ports);
        server.monitor.set_phase(Phase::Ready);
        server.write_ports_file(&options);
        log::info!("Server is ready");
        Ok(server)
    }

    /// The address that the client port is bound to.
    pub fn client_addr(&self) -> SocketAddr {
        self.ports.client
    }

    /// Closes the clients and the ports, and returns when all has stopped.
    pub async fn shutdown(mut self) {
        log::info!("Initiating Shutdown...");
        self.monitor.set_phase(Phase::Leaving);
        // MQTT's wills and sessions need JetStream.
        if let Some(mqtt) = self.mqtt.take() {
            mqtt.shutdown().await;
        }
        // JetStream goes next, while its last replies can still reach their clients.
        self.stop_jetstream().await;
        self.monitor.announce_shutdown();
        self.router.shutdown().await;
        // Links go last, with what the clients sent.
        self.links.shutdown().await;
        self.listeners.shutdown().await;
        self.router.keyring().save_cache();
        self.ports_file = None;
        log::info!("Server Exiting..");
    }

    /// Returns when a certificate is revoked, and the OCSP mode says to stop then.
    pub(crate) async fn revoked(&self) {
        self.router.keyring().revoked().await
    }

    /// Sends the clients away gradually. The future ends when none is left.
    pub(crate) fn lame_duck(&self) -> impl Future<Output = ()> + use<> {
        log::info!("Entering lame duck mode, stop accepting new clients");
        self.monitor.set_phase(Phase::Leaving);
        self.monitor.announce_lame_duck();
        let (router, leaves) = (self.router.clone(), self.links.lame_duck());
        async move { _ = tokio::join!(router.lame_duck(), leaves) }
    }

    async fn start_jetstream(&mut self, options: &Options) -> Result<(), Error> {
        let Some(settings) = options.jetstream.clone() else { return Ok(()) };
        let (options, router, mesh) = (options.clone(), self.router.clone(), self.links.mesh.clone());
        let (gateways, gauge) = (self.links.gateways.clone(), self.monitor.import_gauge().clone());
        let started =
            spawn_blocking(move || JetStream::start(&options, &settings, router, mesh, gateways, &gauge))
                .await
                .map_err(Error::new)?;
        let jetstream =
            Arc::new(started.map_err(|error| Error::new(format!("Can't start JetStream: {error}")))?);
        self.monitor.watch_jetstream(Some(jetstream.clone()));
        self.jetstream = Some(jetstream);
        Ok(())
    }

    async fn stop_jetstream(&mut self) {
        let Some(jetstream) = self.jetstream.take() else { return };
        self.monitor.watch_jetstream(None);
        _ = spawn_blocking(move || jetstream.stop()).await;
    }

    async fn start_mqtt(&mut self, options: &Options, listener: Option<TcpListener>) {
        let (router, taps) = (self.router.clone(), std::mem::take(&mut self.mqtt_taps));
        self.mqtt = Mqtt::start_if_needed(options, router, self.jetstream.as_ref(), taps).await;
        let Some(mqtt) = &self.mqtt else { return };
        self.monitor.watch_mqtt(mqtt.clone());
        let (Some(settings), Some(listener)) = (&options.mqtt, listener) else { return };
        self.listeners.spawn(mqtt.clone().serve(listener));
        let scheme = if settings.tls.is_some() { "tls" } else { "mqtt" };
        log::info!("Listening for MQTT clients on {scheme}://{}", host_port(&settings.host, settings.port));
    }

    fn start_monitor(&mut self, options: &Options, listener: Option<TcpListener>) {
        if let (Some(http), Some(listener)) = (&options.monitor, listener) {
            let scheme = if options.tls.https { "https" } else { "http" };
            log::info!("Starting {scheme} monitor on {}", host_port(&http.host, http.port));
            self.listeners.spawn(self.monitor.clone().serve(listener));
        }
        if let Some(requests) = self.monitor.clone().serve_system_account() {
            self.listeners.spawn(requests);
        }
    }

    fn write_ports_file(&mut self, options: &Options) {
        let Some(folder) = &options.ports_file_dir else { return };
        match PortsFile::create(folder, self.ports, options) {
            Ok(file) => self.ports_file = Some(file),
            Err(error) => log::error!("Error writing ports file in {folder:?}: {error}"),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("client_addr", &self.ports.client).finish_non_exhaustive()
    }
}

fn log_identity(router: &Router, options: &Options) {
    log::info!("Starting gannet {}", env!("CARGO_PKG_VERSION"));
    log::info!("  Version:  {NATS_VERSION}");
    log::info!("  Name:     {}", router.server_name());
    log::info!("  ID:       {}", router.server_id());
    if let Some(path) = &options.config_file {
        log::info!("Using configuration file: {} ({})", path.display(), options.config_digest);
    }
    for flag in &options.unknown_feature_flags {
        log::warn!("Unsupported feature flag {flag:?}: it has no effect");
    }
    if options.max_payload > ADVISED_MAX_PAYLOAD {
        log::warn!(
            "Maximum payloads over 8.00 MB are generally discouraged and could lead to poor performance"
        );
    }
}
