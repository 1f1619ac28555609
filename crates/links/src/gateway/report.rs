//! The gateways as JetStream and monitoring see them.

use std::net::SocketAddr;
use std::time::SystemTime;

use gannet_router::LinkGauge;
use gannet_tls::Peer;
use serde::{Deserialize, Serialize};

use crate::Vitals;

/// The other clusters at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GatewayView {
    /// Those that this server has an outbound link to, in order of name.
    pub clusters: Vec<RemoteCluster>,
    /// The names of the configured ones that it has none to.
    pub awaited: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteCluster {
    pub name: String,
    /// Whether the server at the other end of the link is.
    pub is_gannet: bool,
    pub streamers: Vec<Streamer>,
}

/// A gannet with JetStream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Streamer {
    pub id: String,
    /// Empty if it has none.
    pub domain: String,
    /// Its gateway port, as `host:port`.
    pub url: String,
}

#[derive(Clone, Default)]
pub struct GatewaysReport {
    /// One at most for each cluster.
    pub outbound: Vec<GatewayReport>,
    pub inbound: Vec<GatewayReport>,
    /// Every other cluster that this server knows of.
    pub remotes: Vec<RemoteGateway>,
    /// Links closed at `max_pending` or `write_deadline`.
    pub slow_links: u64,
    /// Links closed for not answering PINGs.
    pub stale_links: u64,
}

#[derive(Clone)]
pub struct GatewayReport {
    pub cluster: String,
    pub server_id: String,
    pub server_name: String,
    /// The other end of the connection.
    pub address: SocketAddr,
    /// The cluster is in `gateways`.
    pub is_configured: bool,
    pub tls: Option<Peer>,
    pub vitals: Vitals,
    pub gauge: LinkGauge,
}

#[derive(Clone, Debug)]
pub struct RemoteGateway {
    pub name: String,
    /// The configured ones and those that were learnt, as `host:port`.
    pub urls: Vec<String>,
    pub is_configured: bool,
    /// There is an outbound link to it.
    pub is_up: bool,
    pub down_since: Option<SystemTime>,
    /// Attempts in a row.
    pub failures: u32,
    pub last_fault: Option<String>,
}
