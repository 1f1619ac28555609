//! The settings of the `leafnodes` block.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::split_url;
use crate::{Address, Compression, GLOBAL_ACCOUNT, Secret, TlsOptions, Upkeep, User};

/// The port of a URL that names none, even a WebSocket's.
const DEFAULT_PORT: u16 = 7422;
const SECOND: Duration = Duration::from_secs(1);

/// The `leafnodes` block. A server may listen, have remotes, both or neither.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafOptions {
    /// Where leaf nodes connect to, if anywhere.
    pub listener: Option<LeafListener>,
    /// The servers to dial. No two have the same [`LeafRemote::identity`].
    pub remotes: Vec<LeafRemote>,
    /// The pause before a remote is dialled again. Never zero.
    pub reconnect: Duration,
    /// Tell no leaf node of the interest of another.
    pub isolate: bool,
    pub upkeep: Upkeep,
}

impl Default for LeafOptions {
    fn default() -> Self {
        Self {
            listener: None,
            remotes: Vec::new(),
            reconnect: SECOND,
            isolate: false,
            upkeep: Upkeep::default(),
        }
    }
}

/// The port for leaf nodes, and who is admitted there.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafListener {
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// Where leaf nodes reach this server, if not at the listener's address. Port 0 stands for the listener's.
    pub advertise: Option<Address>,
    /// Tell leaf nodes of no address to dial.
    pub no_advertise: bool,
    pub tls: Option<TlsOptions>,
    pub compression: Compression,
    /// The oldest nats-server admitted, as major, minor and patch. At least 2.8.0.
    pub min_version: Option<[u32; 3]>,
    pub login: LeafLogin,
    /// How long a leaf node has to log in. Never zero.
    pub login_timeout: Duration,
}

impl Default for LeafListener {
    fn default() -> Self {
        Self {
            host: "0.0.0.0".into(),
            port: 0,
            advertise: None,
            no_advertise: false,
            tls: None,
            compression: Compression::auto(),
            min_version: None,
            login: LeafLogin::default(),
            login_timeout: 2 * SECOND,
        }
    }
}

/// The `authorization` block. With no `user`, `nkey` or `users`, a leaf node logs in as a client does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeafLogin {
    /// The single user. Its name is empty if there is none.
    pub user: User,
    /// The public key of a single user who signs a nonce.
    pub nkey: Option<String>,
    /// The account of `user` or `nkey`; the global one when `None`.
    pub account: Option<String>,
    /// `user` or `nkey` counts only through a trusted proxy.
    pub proxy_required: bool,
    /// Empty if there is a `user` or an `nkey`. Names are unique.
    pub users: Vec<LeafUser>,
}

/// An entry of `users`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeafUser {
    /// Its name, password and `proxy_required`.
    pub user: User,
    /// The global account when `None`.
    pub account: Option<String>,
}

/// An entry of `remotes`.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafRemote {
    /// Never empty. All are WebSocket URLs, or none.
    pub urls: Vec<LeafUrl>,
    /// Try them in their order.
    pub no_randomize: bool,
    /// The local account that the link serves.
    pub account: String,
    /// A creds file. There is no `seed` beside it.
    pub credentials: Option<PathBuf>,
    /// A user's nkey seed.
    pub seed: Option<Secret>,
    pub tls: Option<TlsOptions>,
    /// This side is the hub, although it dials.
    pub is_hub: bool,
    /// Subjects not to take from the link. Placeholders such as `{{account-hash()}}` are not filled in yet.
    pub deny_imports: Vec<String>,
    /// Subjects not to give to it, likewise.
    pub deny_exports: Vec<String>,
    pub compression: Compression,
    /// How long to wait for the peer's INFO. Never zero.
    pub first_info_timeout: Duration,
    /// Its own, else the block's. Never zero.
    pub dial_timeout: Duration,
    /// Do not dial it.
    pub is_disabled: bool,
    /// Dial only `urls`, whatever others the peer tells of.
    pub ignore_discovered_servers: bool,
    /// Tell this peer nothing of other leaf nodes' interest.
    pub isolate: bool,
    /// Ask the peer to do that for this server.
    pub request_isolation: bool,
    /// Hand the account's JetStream leaders to other servers once the link has been down for so long.
    pub migrate_after: Option<Duration>,
    /// Offer `permessage-deflate`.
    pub ws_compression: bool,
    /// Ask to leave WebSocket frames unmasked.
    pub ws_no_masking: bool,
    pub proxy: Option<HttpProxy>,
}

impl Default for LeafRemote {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            no_randomize: false,
            account: GLOBAL_ACCOUNT.into(),
            credentials: None,
            seed: None,
            tls: None,
            is_hub: false,
            deny_imports: Vec::new(),
            deny_exports: Vec::new(),
            compression: Compression::auto(),
            first_info_timeout: SECOND,
            dial_timeout: SECOND,
            is_disabled: false,
            ignore_discovered_servers: false,
            isolate: false,
            request_isolation: false,
            migrate_after: None,
            ws_compression: false,
            ws_no_masking: false,
            proxy: None,
        }
    }
}

impl LeafRemote {
    /// What tells it from the other remotes, and finds it again after a reload.
    pub fn identity(&self) -> impl PartialEq + '_ {
        (&self.urls, &self.account, &self.credentials, &self.seed)
    }
}

/// An HTTP proxy to reach a remote through.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpProxy {
    pub address: Address,
    /// Its name is empty if the proxy wants none.
    pub login: User,
    /// How long the proxy may take, in place of the dial's time. Never zero.
    pub timeout: Option<Duration>,
    /// There is one if, and only if, the URL is `https`.
    pub tls: Option<TlsOptions>,
}

/// Where a remote listens, and how to log in there. It is shown without its credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafUrl {
    /// In lower case. Only `tls`, `ws` and `wss` mean anything.
    pub scheme: String,
    pub address: Address,
    /// Empty, or with a leading `/`.
    pub path: String,
    /// Its name is empty if the URL has none. A name without a password may be a token.
    pub login: User,
}

impl LeafUrl {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, login, rest) = split_url(text)?;
        let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let address = Address::parse(address, DEFAULT_PORT).filter(Address::can_be_dialled)?;
        let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic());
        is_plain.then(|| Self { scheme: scheme.to_ascii_lowercase(), address, path: path.into(), login })
    }

    pub fn is_websocket(&self) -> bool {
        matches!(&*self.scheme, "ws" | "wss")
    }

    pub fn is_tls(&self) -> bool {
        matches!(&*self.scheme, "tls" | "wss")
    }
}

impl fmt::Display for LeafUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A query may hold a token.
        write!(f, "{}://{}{}", self.scheme, self.address, self.path.split('?').next().unwrap_or_default())
    }
}
