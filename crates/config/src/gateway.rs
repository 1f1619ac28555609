//! The settings of the `gateway` block.

use std::time::Duration;

use crate::{Address, RouteUrl, TlsOptions, Upkeep, User};

/// The `gateway` block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayOptions {
    /// The name of this server's cluster. Never empty.
    pub name: String,
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// Where other clusters reach this server, if not at the listener's address. Port 0 stands for the listener's.
    pub advertise: Option<Address>,
    /// What other clusters log in with. Its name is empty if they need not.
    pub login: User,
    /// How long a handshake may take. Never zero.
    pub login_timeout: Duration,
    /// TLS on the listener, and towards each remote that has none of its own.
    pub tls: Option<TlsOptions>,
    /// How often to dial again a cluster that is only known from others.
    pub connect_retries: u32,
    /// Let the pause between attempts to dial grow to 30 seconds.
    pub connect_backoff: bool,
    /// Link only with the clusters in `remotes`.
    pub reject_unknown: bool,
    pub upkeep: Upkeep,
    /// The `gateways` array. Names are unique, and one may be this cluster's own.
    pub remotes: Vec<RemoteGateway>,
}

/// Another cluster to dial, for as long as this server runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteGateway {
    /// Never empty.
    pub name: String,
    /// Never empty.
    pub urls: Vec<RouteUrl>,
    /// In place of the gateway's own.
    pub tls: Option<TlsOptions>,
}
