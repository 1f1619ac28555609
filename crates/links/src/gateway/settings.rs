//! What a reload may change, as one value: a handshake sees the old settings or the new.

use std::sync::Arc;
use std::time::Duration;

use gannet_config::{Address, GatewayOptions, RouteUrl, User};
use gannet_router::{NATS_VERSION, Router};
use gannet_tls::{Role, Tls};

use super::Streamer;
use super::hello::Info;
use crate::node::WITH_TRACES;
use crate::plumbing::{Gate, Timing};

const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(15);

pub(super) struct Settings {
    pub options: GatewayOptions,
    pub timing: Timing,
    /// What callers must show.
    pub gate: Gate,
    /// One for each of `options.remotes`.
    remote_tls: Vec<Option<Arc<Tls>>>,
    /// All but what concerns the other servers of the cluster.
    pub info: Info,
    /// This server, if it has JetStream.
    pub streamer: Option<Streamer>,
}

impl Settings {
    /// From the router's options and certificates. Other clusters reach this server at `address`.
    pub fn new(router: &Router, address: &Address) -> Self {
        let (server, keyring) = (router.options(), router.keyring());
        let options = server.gateway.clone().expect("only a restart takes the gateway block away");
        let (tls, timing) = (keyring.get(Role::Gateway), Timing::new(&options.upkeep, &server));
        assert_eq!(tls.is_some(), options.tls.is_some(), "certificates are loaded before gateways use them");
        let urls = options.remotes.iter().flat_map(|remote| &remote.urls);
        let info = Info {
            server_id: router.server_id().into(),
            server_name: router.server_name().into(),
            version: NATS_VERSION.into(),
            gannet_version: env!("CARGO_PKG_VERSION").into(),
            proto: WITH_TRACES,
            host: address.host.clone(),
            port: address.port,
            headers: !server.no_header_support,
            auth_required: !options.login.name.is_empty(),
            tls_required: tls.is_some(),
            tls_verify: tls.is_some(),
            max_payload: server.max_payload as i64,
            gateway: options.name.clone(),
            gateway_url: address.to_string(),
            gateway_nrp: true,
            gateway_iom: true,
            ..Info::default()
        };
        Self {
            timing: Timing { ping_interval: timing.ping_interval.min(LONGEST_PING_INTERVAL), ..timing },
            gate: Gate::new(tls, &options.login, urls),
            remote_tls: (0..options.remotes.len()).map(|at| keyring.get(Role::RemoteGateway(at))).collect(),
            streamer: server.jetstream.as_ref().map(|jetstream| Streamer {
                id: info.server_id.clone(),
                domain: jetstream.domain.clone().unwrap_or_default(),
                url: info.gateway_url.clone(),
            }),
            info,
            options,
        }
    }

    /// What a server of that cluster must show when it is dialled.
    pub fn gate_to(&self, cluster: &str) -> Gate {
        let own = self.position(cluster).and_then(|at| self.remote_tls[at].clone());
        Gate::new(own.or(self.gate.tls.clone()), &User::default(), [])
    }

    /// How long a whole handshake may take.
    pub fn patience(&self, gate: &Gate) -> Duration {
        self.options.login_timeout + gate.tls.as_ref().map_or(Duration::ZERO, |tls| tls.options().timeout)
    }

    /// Whether this server has JetStream, and the peer's cluster may have one that it is no part of.
    pub fn is_foreign_jetstream(&self, peer: &Info) -> bool {
        let (Some(own), theirs) = (&self.streamer, &peer.gannet_streamers) else { return false };
        !peer.is_gannet()
            || (!theirs.is_empty() && theirs.iter().all(|streamer| streamer.domain != own.domain))
    }

    /// Empty unless the cluster is in `gateways`.
    pub fn configured(&self, cluster: &str) -> &[RouteUrl] {
        self.position(cluster).map_or(&[], |at| &self.options.remotes[at].urls)
    }

    pub fn is_configured(&self, cluster: &str) -> bool {
        self.position(cluster).is_some()
    }

    fn position(&self, cluster: &str) -> Option<usize> {
        self.options.remotes.iter().position(|remote| remote.name == cluster)
    }
}
