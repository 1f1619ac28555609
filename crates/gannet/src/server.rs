//! Starting a server's parts in order, and stopping them in reverse.

mod exposure;
mod fixed;
mod reload;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::Options;
use gannet_jetstream::JetStream;
use gannet_links::{ClientUrls, Mesh};
use gannet_monitor::{Monitor, Phase, ReloadRequest};
use gannet_mqtt::Mqtt;
use gannet_resolver::Trust;
use gannet_router::{NATS_VERSION, Router};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use crate::listen::{announce, client_urls, host_port, listen, websocket_urls};
use crate::process_files::{Ports, PortsFile, write_pid_file};
use crate::{Config, Error};

/// Beyond this, one message holds up a connection for long.
const ADVISED_MAX_PAYLOAD: usize = 8 << 20;

const NO_MQTT_PORT: &str = "Unable to listen for MQTT connections";
const NO_WEBSOCKET_PORT: &str = "Unable to listen for websocket connections";
const NO_ROUTE_PORT: &str = "Error listening on router port";
const NO_MONITOR_PORT: &str = "Can't start monitoring: can't listen to the monitor port";

/// A running server.
///
/// End it with [`Server::shutdown`]. Dropping it only closes its ports to new connections, drops its routes
/// and stops JetStream.
pub struct Server {
    router: Arc<Router>,
    trust: Trust,
    mesh: Option<Mesh>,
    jetstream: Option<Arc<JetStream>>,
    mqtt: Option<Arc<Mqtt>>,
    monitor: Arc<Monitor>,
    ports: Ports,
    /// The accept loops, which end when this is dropped.
    listeners: JoinSet<()>,
    ports_file: Option<PortsFile>,
}

impl Server {
    /// Starts a server on the current tokio runtime, and returns once clients can use it.
    pub async fn start(Config(mut options): Config) -> Result<Self, Error> {
        // Ports come first: a second server started by mistake fails before it touches any file.
        let (clients, client_addr) = listen(&options.host, &mut options.port, "Error listening on port")?;
        let (devices, mqtt_addr) =
            options.mqtt.as_mut().map(|it| listen(&it.host, &mut it.port, NO_MQTT_PORT)).transpose()?.unzip();
        let (browsers, websocket) = options
            .transport
            .websocket
            .as_mut()
            .map(|it| listen(&it.host, &mut it.port, NO_WEBSOCKET_PORT))
            .transpose()?
            .unzip();
        let (peers, routes) = options
            .cluster
            .as_mut()
            .map(|it| listen(&it.host, &mut it.port, NO_ROUTE_PORT))
            .transpose()?
            .unzip();
        let (watchers, monitor) = options
            .monitor
            .as_mut()
            .map(|it| listen(&it.host, &mut it.port, NO_MONITOR_PORT))
            .transpose()?
            .unzip();
        let ports = Ports { client: client_addr, monitor, routes, websocket };
        let router = Router::new(&options);
        log_identity(&router, &options);
        router.keyring().install(router.keyring().load(&options).await.map_err(Error::new)?);
        let listeners = JoinSet::new();
        let mut server = Self {
            trust: Trust::start(router.clone()).await.map_err(Error::new)?,
            monitor: Monitor::new(router.clone()),
            router,
            mesh: None,
            jetstream: None,
            mqtt: None,
            ports,
            listeners,
            ports_file: None,
        };
        server.start_monitor(&options, watchers);
        options.pid_file.as_deref().map(write_pid_file).transpose()?;
        server.start_routes(&options, peers);

        // Clients that connect meanwhile wait in the listener's backlog, and /healthz says that the
        // server is starting.
        server.start_jetstream(&options).await?;
        server.start_mqtt(&options, devices).await;

        server.listeners.spawn(server.router.clone().serve(clients));
        if let Some(listener) = browsers {
            let welcome = server.mqtt.clone().map(|mqtt| move |visitor| mqtt.welcome(visitor));
            server.listeners.spawn(server.router.clone().serve_websockets(listener, welcome));
        }
        announce(&options);
        exposure::warn_of_open_ports(&server.router, &server.ports, mqtt_addr);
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
        // Routes go last, with what the clients sent.
        if let Some(mesh) = self.mesh.take() {
            mesh.shutdown().await;
        }
        self.listeners.shutdown().await;
        self.router.keyring().save_cache();
        self.ports_file = None;
        log::info!("Server Exiting..");
    }

    /// Returns when a certificate is revoked, and the OCSP mode says to stop then.
    pub(crate) async fn revoked(&self) {
        self.router.keyring().revoked().await
    }

    /// Those that come from the system account.
    pub(crate) fn take_reload_requests(&self) -> mpsc::Receiver<ReloadRequest> {
        self.monitor.take_reload_requests()
    }

    /// Sends the clients away gradually. The future ends when none is left.
    pub(crate) fn lame_duck(&self) -> impl Future<Output = ()> + use<> {
        log::info!("Entering lame duck mode, stop accepting new clients");
        self.monitor.set_phase(Phase::Leaving);
        self.monitor.announce_lame_duck();
        self.mesh.iter().for_each(Mesh::enter_lame_duck);
        let router = self.router.clone();
        async move { router.lame_duck().await }
    }

    fn start_routes(&mut self, options: &Options, listener: Option<TcpListener>) {
        let (Some(cluster), Some(listener)) = (&options.cluster, listener) else { return };
        let (mesh, routes) =
            Mesh::new(options, cluster, advertised_urls(options), self.router.clone(), listener);
        log::info!("Cluster name is {}", mesh.cluster_name());
        if cluster.name.is_none() {
            log::warn!("Cluster name was dynamically generated, consider setting one");
        }
        log::info!("Listening for route connections on {}", host_port(&cluster.host, cluster.port));
        self.listeners.spawn(routes);
        self.monitor.watch_routes(mesh.clone());
        self.mesh = Some(mesh);
    }

    async fn start_jetstream(&mut self, options: &Options) -> Result<(), Error> {
        let Some(settings) = options.jetstream.clone() else { return Ok(()) };
        let (options, router, mesh) = (options.clone(), self.router.clone(), self.mesh.clone());
        let gauge = self.monitor.import_gauge().clone();
        let started = spawn_blocking(move || JetStream::start(&options, &settings, router, mesh, &gauge))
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
        let (Some(settings), Some(listener), Some(jetstream)) = (&options.mqtt, listener, &self.jetstream)
        else {
            return;
        };
        let mqtt = Mqtt::start(options, settings, self.router.clone(), jetstream).await;
        self.monitor.watch_mqtt(mqtt.clone());
        self.listeners.spawn(mqtt.clone().serve(listener));
        let scheme = if settings.tls.is_some() { "tls" } else { "mqtt" };
        log::info!("Listening for MQTT clients on {scheme}://{}", host_port(&settings.host, settings.port));
        self.mqtt = Some(mqtt);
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

fn advertised_urls(options: &Options) -> ClientUrls {
    ClientUrls { nats: client_urls(options), websocket: websocket_urls(options), ..ClientUrls::default() }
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
