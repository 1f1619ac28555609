//! What every route of one server can see.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use gannet_config::{Address, ClusterOptions, Options, User};
use gannet_reason::Throttle;
use gannet_router::{NATS_VERSION, Router};
use gannet_wire::route::{Connect, Info};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};

use crate::dial::Lead;
use crate::fault::Fault;
use crate::members::Members;
use crate::mesh::SideChannels;

/// The versions of the route protocol that brought accounts, and path traces.
pub(crate) const WITH_ACCOUNTS: u8 = 2;
pub(crate) const WITH_TRACES: u8 = 3;
const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(30);

type SideSender = mpsc::Sender<(String, TcpStream)>;

pub(crate) struct Node {
    pub options: ClusterOptions,
    pub router: Arc<Router>,
    pub members: Members,
    pub ping_interval: Duration,
    pub ping_max: u32,
    pub write_deadline: Duration,
    pub max_pending: usize,
    /// Peers to dial that no configured route leads to.
    pub leads: mpsc::Sender<Lead>,
    pub side_channels: SideSender,
    pub untaken_side_channels: Mutex<Option<SideChannels>>,
    /// One thread at a time compares bcrypt hashes.
    pub slow_logins: Arc<Semaphore>,
    /// Routes that were closed for these reasons.
    pub slow_routes: AtomicU64,
    pub stale_routes: AtomicU64,
    /// All but the cluster's name and lame duck mode.
    info: Info,
    is_lame_duck: AtomicBool,
    started: Instant,
    /// One for each kind of fault.
    throttles: Mutex<Vec<(std::mem::Discriminant<Fault>, Throttle)>>,
}

impl Node {
    pub fn new(
        server: &Options,
        options: &ClusterOptions,
        client_urls: Vec<String>,
        router: Arc<Router>,
        leads: mpsc::Sender<Lead>,
        (side_channels, untaken): (SideSender, SideChannels),
    ) -> Self {
        let client_urls = if options.no_advertise { Vec::new() } else { client_urls };
        Self {
            members: Members::new(options, client_urls.clone(), router.clone()),
            ping_interval: options.ping_interval.unwrap_or(server.ping_interval).min(LONGEST_PING_INTERVAL),
            ping_max: options.ping_max.unwrap_or(server.ping_max),
            write_deadline: options.write_deadline.unwrap_or(server.write_deadline),
            max_pending: server.max_pending,
            leads,
            side_channels,
            untaken_side_channels: Mutex::new(Some(untaken)),
            slow_logins: Arc::new(Semaphore::new(1)),
            info: own_info(server, options, client_urls, &router),
            slow_routes: 0.into(),
            stale_routes: 0.into(),
            is_lame_duck: false.into(),
            started: Instant::now(),
            throttles: Mutex::default(),
            options: options.clone(),
            router,
        }
    }

    pub fn info(&self) -> Info {
        let (cluster, ldm) = (self.members.cluster(), self.is_lame_duck.load(Ordering::SeqCst));
        Info { cluster: cluster.name, cluster_dynamic: cluster.is_made_up, ldm, ..self.info.clone() }
    }

    pub fn takes_headers(&self) -> bool {
        self.info.headers
    }

    pub fn connect(&self, login: &User) -> Connect {
        let cluster = self.members.cluster();
        Connect {
            echo: true,
            user: login.name.clone(),
            pass: login.password.expose().into(),
            headers: self.info.headers,
            name: self.info.server_id.clone(),
            cluster: cluster.name,
            cluster_dynamic: cluster.is_made_up,
            ..Connect::default()
        }
    }

    /// The login for a peer that no configured route leads to. A hash would be of no use there.
    pub fn usual_login(&self) -> User {
        let ClusterOptions { login, routes, .. } = &self.options;
        let logins = [login].into_iter().chain(routes.iter().map(|url| &url.login));
        let mut usable =
            logins.filter(|login| !login.name.is_empty() && !gannet_auth::is_bcrypt(&login.password));
        usable.next().cloned().unwrap_or_default()
    }

    pub fn enter_lame_duck(&self) {
        self.is_lame_duck.store(true, Ordering::SeqCst);
        self.members.tell_all(&self.info().to_line());
    }

    /// Logs one line a second for each kind of fault, so that no caller can flood the log.
    pub fn report(&self, who: impl Display, fault: &Fault) {
        let (mut throttles, kind) = (self.throttles.lock(), std::mem::discriminant(fault));
        let position = throttles.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            throttles.push((kind, Throttle::default()));
            throttles.len() - 1
        });
        match throttles[position].1.admit(self.started.elapsed()) {
            None => log::debug!("{who} - {fault}"),
            Some(0) => log::error!("{who} - {fault}"),
            Some(left_out) => log::error!("{who} - {fault} ({left_out} more like this not logged)"),
        }
    }
}

fn own_info(server: &Options, options: &ClusterOptions, connect_urls: Vec<String>, router: &Router) -> Info {
    let advertised = options
        .advertise
        .clone()
        .map(|Address { host, port }| Address { host, port: if port == 0 { options.port } else { port } });
    let listener = || Address { host: options.host.clone(), port: options.port };
    let Address { host, port } = advertised.clone().unwrap_or_else(listener);
    Info {
        server_id: router.server_id().into(),
        server_name: router.server_name().into(),
        version: NATS_VERSION.into(),
        gannet_version: env!("CARGO_PKG_VERSION").into(),
        proto: WITH_TRACES,
        host,
        port,
        ip: advertised.map(|address| format!("nats-route://{address}/")).unwrap_or_default(),
        headers: !server.no_header_support,
        auth_required: !options.login.name.is_empty(),
        max_payload: server.max_payload as i64,
        jetstream: server.jetstream.is_some(),
        domain: server.jetstream.as_ref().and_then(|jetstream| jetstream.domain.clone()).unwrap_or_default(),
        connect_urls,
        ..Info::default()
    }
}
