//! Who may log in.

mod permissions;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Secret;
pub use permissions::{Permissions, ResponseRule, SubjectRule};

/// The `authorization` block. At most one of `token`, `user` and `users` is set.
#[derive(Clone, Debug, PartialEq)]
pub struct Authorization {
    /// The token that every client must give.
    pub token: Option<Secret>,
    /// The single user of `user` and `password`.
    pub user: Option<User>,
    /// Users of the global account.
    pub users: Vec<User>,
    /// For those of `users` who have no permissions of their own.
    pub default_permissions: Option<Permissions>,
    /// The token or the single user counts only through a trusted proxy.
    pub proxy_required: bool,
    /// The public keys of `proxies`.
    pub trusted_proxies: Vec<String>,
    /// How long a client has to log in. Never zero.
    pub timeout: Duration,
    /// The file gives `timeout`, so it does not follow that of TLS.
    pub timeout_defined: bool,
    /// The file has this block, even an empty one. Without it, a server whose only configured account
    /// is the system account lets clients without credentials into the global account.
    pub block_defined: bool,
}

impl Default for Authorization {
    fn default() -> Self {
        Self {
            token: None,
            user: None,
            users: Vec::new(),
            default_permissions: None,
            proxy_required: false,
            trusted_proxies: Vec::new(),
            timeout: Duration::from_secs(2),
            timeout_defined: false,
            block_defined: false,
        }
    }
}

/// The `authorization` and `no_auth_user` of `mqtt` or `websocket`. A user, a token or a `no_auth_user` here
/// takes the place of all three of the server's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListenerLogin {
    /// The single user. Its name is empty if there is none.
    pub user: User,
    /// The token, which MQTT's clients give as their password.
    pub token: Option<Secret>,
    /// How long a client has to log in, in place of the server's time.
    pub timeout: Option<Duration>,
    /// The configured user that a client without credentials becomes.
    pub no_auth_user: Option<String>,
}

/// A name and its password, or a public key, and what goes with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    /// The name or the public key; never empty.
    pub name: String,
    /// The name is a public key, and the user logs in by signing a nonce.
    pub is_nkey: bool,
    /// The password; empty if the user has none.
    pub password: Secret,
    /// `None` for the default permissions of its block, if that has any.
    pub permissions: Option<Permissions>,
    /// How it may connect; empty for any way.
    pub connection_types: Vec<ConnectionType>,
    /// It may connect only through a trusted proxy.
    pub proxy_required: bool,
}

impl User {
    /// One that may do anything.
    pub fn new(name: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self { name: name.into(), password: password.into(), ..Self::default() }
    }
}

/// How a connection reaches the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConnectionType {
    #[default]
    Standard,
    Websocket,
    Leafnode,
    LeafnodeWs,
    Mqtt,
    MqttWs,
    InProcess,
}

impl ConnectionType {
    const NAMES: [(Self, &str); 7] = [
        (Self::Standard, "STANDARD"),
        (Self::Websocket, "WEBSOCKET"),
        (Self::Leafnode, "LEAFNODE"),
        (Self::LeafnodeWs, "LEAFNODE_WS"),
        (Self::Mqtt, "MQTT"),
        (Self::MqttWs, "MQTT_WS"),
        (Self::InProcess, "IN_PROCESS"),
    ];

    /// Whether it is a leaf node's, with WebSocket or without.
    pub fn is_leaf(self) -> bool {
        matches!(self, Self::Leafnode | Self::LeafnodeWs)
    }

    /// Whether it is MQTT, with WebSocket or without.
    pub fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt | Self::MqttWs)
    }
}

impl FromStr for ConnectionType {
    type Err = String;

    /// Reads a name in any letter case.
    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|&(known, _)| known).ok_or_else(|| {
            let names = Self::NAMES.map(|(_, name)| name).join(", ");
            format!("invalid connection type {text:?}: use one of {names}")
        })
    }
}

impl fmt::Display for ConnectionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}
