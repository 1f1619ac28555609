//! What a reload may change, as one value: a handshake sees the old settings or the new.

use std::time::Duration;

use gannet_config::{Address, ClusterOptions, Options, RoutePool, User};
use gannet_router::{NATS_VERSION, Router};
use gannet_tls::Role;
use gannet_transport::s2::wish;
use gannet_wire::route::{Info, Pool};

use crate::node::WITH_TRACES;
use crate::plumbing::{Gate, Timing, names_for, wire_rule};

const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(30);

/// Where clients reach a server, as `host:port`.
#[derive(Clone, Debug, Default)]
pub struct ClientUrls {
    pub nats: Vec<String>,
    pub websocket: Vec<String>,
    /// Where leaf nodes do, unless their block says `no_advertise`.
    pub leaf: Option<String>,
    /// Where other clusters do.
    pub gateway: Option<String>,
}

pub(crate) struct Settings {
    pub options: ClusterOptions,
    pub gate: Gate,
    pub timing: Timing,
    /// All but the cluster's name and lame duck mode.
    pub info: Info,
}

impl Settings {
    /// The router's keyring must hold the certificates of `options`.
    pub fn new(server: &Options, options: &ClusterOptions, urls: ClientUrls, router: &Router) -> Self {
        let tls = router.keyring().get(Role::Cluster);
        assert_eq!(tls.is_some(), options.tls.is_some(), "certificates are loaded before routes use them");
        let urls = if options.no_advertise {
            ClientUrls { nats: Vec::new(), websocket: Vec::new(), ..urls }
        } else {
            urls
        };
        let timing = Timing::new(&options.upkeep, server);
        Self {
            gate: Gate::new(tls, &options.login, &options.routes),
            timing: Timing { ping_interval: timing.ping_interval.min(LONGEST_PING_INTERVAL), ..timing },
            info: own_info(server, options, urls, router),
            options: options.clone(),
        }
    }

    /// How long a whole handshake may take.
    pub fn patience(&self) -> Duration {
        self.options.login_timeout + self.options.tls.as_ref().map_or(Duration::ZERO, |tls| tls.timeout)
    }

    /// The login for a peer that no configured route leads to. A hash would be of no use there.
    pub fn usual_login(&self) -> User {
        let ClusterOptions { login, routes, .. } = &self.options;
        let logins = [login].into_iter().chain(routes.iter().map(|url| &url.login));
        let mut usable =
            logins.filter(|login| !login.name.is_empty() && !gannet_auth::is_bcrypt(&login.password));
        usable.next().cloned().unwrap_or_default()
    }

    /// The names of which the certificate at `host` must have one.
    pub fn names_for(&self, host: &str) -> Vec<String> {
        names_for(host, self.options.routes.iter().map(|url| url.address.host.as_str()))
    }
}

fn own_info(server: &Options, options: &ClusterOptions, urls: ClientUrls, router: &Router) -> Info {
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
        tls_required: options.tls.is_some(),
        tls_verify: options.tls.is_some(),
        max_payload: server.max_payload as i64,
        jetstream: server.jetstream.is_some(),
        domain: server.jetstream.as_ref().and_then(|jetstream| jetstream.domain.clone()).unwrap_or_default(),
        connect_urls: urls.nats,
        ws_connect_urls: urls.websocket,
        leafnode_urls: urls.leaf.into_iter().collect(),
        gateway_url: urls.gateway,
        // JetStream's requests between servers must stay behind every account's messages.
        gannet_pool: options.pool.clone().filter(|_| server.jetstream.is_none()).map(
            |RoutePool { size, accounts }| Pool {
                size,
                accounts,
                system_account: server.system_account_name().unwrap_or_default().into(),
            },
        ),
        compression: wish(&options.compression).into(),
        import: wire_rule(&options.permissions.import),
        export: wire_rule(&options.permissions.export),
        ..Info::default()
    }
}
