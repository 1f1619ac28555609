//! The leaf links in figures, for monitoring and for JetStream.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use gannet_auth::Identity;
use gannet_router::LinkGauge;

use crate::Vitals;

#[derive(Clone, Default)]
pub struct LeavesReport {
    /// In order of id.
    pub links: Vec<LeafReport>,
    pub remotes: Vec<RemoteReport>,
    /// Links closed at `max_pending` or `write_deadline`.
    pub slow_links: u64,
    /// Links closed for not answering PINGs.
    pub stale_links: u64,
}

/// A link at one moment.
#[derive(Clone)]
pub struct LeafReport {
    pub facts: Arc<LeafFacts>,
    pub vitals: Vitals,
    pub gauge: LinkGauge,
}

/// What the handshake has settled. The names are the peer's own words, cut to 256 bytes.
pub struct LeafFacts {
    /// From the same sequence as the clients' numbers.
    pub id: u64,
    pub address: SocketAddr,
    pub name: String,
    pub server_id: String,
    pub cluster: String,
    pub domain: String,
    pub version: String,
    /// The account on this server, and the one on the peer.
    pub account: String,
    pub remote_account: String,
    /// Whom the peer has logged in as; `None` if this server has dialled.
    pub identity: Option<Arc<Identity>>,
    /// This server is the spoke, and the peer its hub.
    pub is_spoke: bool,
    pub is_isolated: bool,
    pub is_websocket: bool,
    pub tls: Option<gannet_tls::Peer>,
}

impl LeafFacts {
    pub fn has_dialled(&self) -> bool {
        self.identity.is_none()
    }
}

/// An entry of `remotes`.
#[derive(Clone, Debug, Default)]
pub struct RemoteReport {
    /// Without their logins.
    pub urls: Vec<String>,
    pub account: String,
    pub is_disabled: bool,
    /// The id of its link, if that is up.
    pub link: Option<u64>,
    pub down_since: Option<SystemTime>,
    /// Attempts that have failed in a row.
    pub failures: u32,
    /// Why the last attempt or link ended, with the fix.
    pub last_fault: Option<String>,
}

pub enum LeafEvent {
    /// In either role, as is the next.
    Connected(LeafReport),
    /// With nats-server's words for the reason.
    Disconnected(LeafReport, &'static str),
    /// A caller's login has failed.
    Refused { id: u64, address: SocketAddr, name: String, user: String, reason: &'static str },
}

/// What JetStream follows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeavesView {
    /// The accounts that have a remote with `jetstream_cluster_migrate` which has been down for its delay.
    pub cut_off: BTreeSet<String>,
}
