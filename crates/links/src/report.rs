//! The routes in figures, for monitoring.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use gannet_router::{LinkGauge, LinkStats};

#[derive(Clone, Default)]
pub struct MeshReport {
    /// With a pool, one for each of its connections.
    pub routes: Vec<RouteReport>,
    /// Routes closed at `max_pending` or `write_deadline`.
    pub slow_routes: u64,
    /// Routes closed for not answering PINGs.
    pub stale_routes: u64,
}

#[derive(Clone)]
pub struct RouteReport {
    pub server_id: String,
    pub name: String,
    /// The other end of the connection.
    pub address: SocketAddr,
    pub has_dialled: bool,
    /// A configured route leads to this peer.
    pub is_configured: bool,
    /// The account that has this connection to itself.
    pub account: Option<String>,
    pub vitals: Vitals,
    pub stats: LinkStats,
    pub gauge: LinkGauge,
}

#[derive(Clone, Copy, Debug)]
pub struct Vitals {
    pub start: SystemTime,
    /// When the peer last sent anything.
    pub last_heard: SystemTime,
    pub round_trip: Option<Duration>,
    /// The mode in which this end sends, such as `off` or `s2_fast`.
    pub compression: &'static str,
}

impl Vitals {
    pub(crate) fn new() -> Self {
        let start = SystemTime::now();
        Self { start, last_heard: start, round_trip: None, compression: "off" }
    }
}
