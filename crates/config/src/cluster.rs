//! The settings of the `cluster` block.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::draft::{port_number, split_host_port};
use crate::{Compression, SubjectRule, TlsOptions, Upkeep, User};

/// The port of a route URL that names none.
const DEFAULT_ROUTE_PORT: u16 = 6222;

/// The `cluster` block.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterOptions {
    /// Without one, the servers agree on a name that one of them made up.
    pub name: Option<String>,
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// Where peers reach this server, if not at the listener's address. Port 0 stands for the listener's.
    pub advertise: Option<Address>,
    /// Tell nobody where clients reach this server, and tell clients of no other.
    pub no_advertise: bool,
    /// The servers to dial, for as long as this one runs.
    pub routes: Vec<RouteUrl>,
    /// What peers log in with. Its name is empty if they need not.
    pub login: User,
    /// What may cross a route.
    pub permissions: RoutePermissions,
    /// TLS on every connection between servers.
    pub tls: Option<TlsOptions>,
    /// How long a handshake may take. Never zero.
    pub login_timeout: Duration,
    /// How often to dial again a server that is only known from its peers.
    pub connect_retries: u32,
    /// Let the pause between attempts to dial grow to 30 seconds instead of one.
    pub connect_backoff: bool,
    pub upkeep: Upkeep,
    pub compression: Compression,
    /// `None` if this server keeps one connection to each peer, whatever that wants.
    pub pool: Option<RoutePool>,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self {
            name: None,
            host: "0.0.0.0".into(),
            port: 0,
            advertise: None,
            no_advertise: false,
            routes: Vec::new(),
            login: User::default(),
            permissions: RoutePermissions::default(),
            tls: None,
            login_timeout: Duration::from_secs(2),
            connect_retries: 0,
            connect_backoff: false,
            upkeep: Upkeep::default(),
            compression: Compression::Accept,
            pool: Some(RoutePool::default()),
        }
    }
}

/// The further connections that a server wants to each peer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutePool {
    /// How many the accounts are spread over.
    pub size: usize,
    /// The accounts that get one each. None is there twice.
    pub accounts: Vec<String>,
}

impl RoutePool {
    /// The most of either kind that one server may ask for.
    pub const MOST: usize = 128;
}

/// The cluster's `permissions`, which hold for every account. No entry names a queue group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutePermissions {
    /// The subjects that this server takes from its peers.
    pub import: SubjectRule,
    /// Those that it gives them.
    pub export: SubjectRule,
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// An IP address without brackets, or a name.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host`, `host:port` or `[host]:port`. A port of -1 becomes 0.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match split_host_port(text) {
            Some((host, port)) => (host, port_number(port).ok()?.unwrap_or(default_port)),
            None if text.starts_with('[') => (text[1..].strip_suffix(']')?, default_port),
            None if text.contains(':') => return None,
            None => (text, default_port),
        };
        let is_host = host.chars().all(|c| c.is_alphanumeric() || ".-_:%".contains(c));
        is_host.then(|| Self { host: host.into(), port })
    }

    /// Whether it has both a host and a port.
    pub fn can_be_dialled(&self) -> bool {
        !self.host.is_empty() && self.port != 0
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Where a peer listens, and how to log in there. It is shown without its credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct RouteUrl {
    pub address: Address,
    /// Its name is empty if the URL has none.
    pub login: User,
}

impl RouteUrl {
    /// What to tell someone whose URL was refused. It must not be quoted, since it may hold a password.
    pub const FORM: &str = "a URL such as nats-route://host:6222 or nats-route://user:password@host:6222";

    /// Reads the URL of a peer. As in nats-server, the scheme means nothing.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_with_port(text, DEFAULT_ROUTE_PORT)
    }

    pub(crate) fn parse_with_port(text: &str, default_port: u16) -> Option<Self> {
        Self::parse_any(text, default_port).filter(|url| url.address.can_be_dialled())
    }

    /// Like [`RouteUrl::parse`], but the host may be empty and the port -1.
    pub(crate) fn parse_listener(text: &str) -> Option<Self> {
        Self::parse_any(text, DEFAULT_ROUTE_PORT)
    }

    fn parse_any(text: &str, default_port: u16) -> Option<Self> {
        let (_, login, address) = split_url(text)?;
        Some(Self { address: Address::parse(address.trim_end_matches('/'), default_port)?, login })
    }
}

/// A URL's scheme, its credentials, and what follows them.
pub(crate) fn split_url(text: &str) -> Option<(&str, User, &str)> {
    let (scheme, rest) = text.trim().split_once("://")?;
    let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (name, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let decode = |part| percent_decode_str(part).decode_utf8().ok();
    Some((scheme, User::new(decode(name)?, decode(password)?), rest))
}

impl fmt::Display for RouteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nats-route://{}", self.address)
    }
}
