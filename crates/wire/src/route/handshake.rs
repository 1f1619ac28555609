//! The JSON of a route's `INFO` and `CONNECT`.

use serde::{Deserialize, Serialize};

use crate::handshake::is_false;

/// What a server tells its peers about itself, or passes on about a third. The fields' names are those on
/// the wire. Without `route_pool_size`, nats-server keeps one connection.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Info {
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    /// Empty for nats-server.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gannet_version: String,
    pub proto: u8,
    pub host: String,
    pub port: u16,
    /// The URL of its route port, if it advertises one or this is passed on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ip: String,
    pub headers: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub auth_required: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub tls_required: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub tls_verify: bool,
    pub max_payload: i64,
    #[serde(skip_serializing_if = "is_false")]
    pub jetstream: bool,
    pub cluster: String,
    /// It made its cluster's name up, and will take another.
    #[serde(skip_serializing_if = "is_false")]
    pub cluster_dynamic: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub domain: String,
    /// Where clients reach it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connect_urls: Vec<String>,
    /// Where WebSocket clients do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ws_connect_urls: Vec<String>,
    /// Where leaf nodes do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leafnode_urls: Vec<String>,
    /// Where other clusters do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_url: Option<String>,
    /// Its setting in a first `INFO`, and then the mode that it has chosen.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub compression: String,
    /// The further connections that it wants to a gannet. `None` if it takes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gannet_pool: Option<Pool>,
    /// What it takes from its peers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<Rule>,
    /// What it gives them. It forgets their interest in anything else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export: Option<Rule>,
    /// It reads a leaf's cluster in `LS+` and `LMSG`...
    #[serde(skip_serializing_if = "is_false")]
    pub lnoc: bool,
    /// ...and in `LS-`...
    #[serde(skip_serializing_if = "is_false")]
    pub lnocu: bool,
    /// ...and `_` there for none.
    #[serde(skip_serializing_if = "is_false")]
    pub ln: bool,
    /// It is in lame duck mode.
    #[serde(skip_serializing_if = "is_false")]
    pub ldm: bool,
    /// The connection is meant for this account alone.
    #[serde(skip_serializing)]
    pub route_account: String,
    /// This is about a gateway, and not about a member of the cluster.
    #[serde(skip_serializing)]
    pub gateway: String,
    /// Where that gateway's servers are.
    #[serde(skip_serializing)]
    pub gateway_urls: Vec<String>,
}

/// Further connections between two gannets, each for some of the accounts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Pool {
    /// How many the accounts are spread over.
    pub size: usize,
    /// Those that have one each.
    pub accounts: Vec<String>,
    /// It stays on the route's first connection.
    pub system_account: String,
}

/// One direction of a server's route permissions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Rule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
}

/// The login of the server that dialled. It holds a secret, so it has no `Debug`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Connect {
    /// Both are sent as false, since nats-server takes their absence for true.
    pub verbose: bool,
    pub pedantic: bool,
    pub echo: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pass: String,
    pub headers: bool,
    /// The server's id.
    pub name: String,
    pub cluster: String,
    #[serde(skip_serializing_if = "is_false")]
    pub cluster_dynamic: bool,
    /// As in [`Info`].
    pub lnoc: bool,
    pub lnocu: bool,
    pub ln: bool,
    /// Only clients send this.
    #[serde(skip_serializing)]
    pub lang: String,
    /// Only gateways send this.
    #[serde(skip_serializing)]
    pub gateway: String,
    /// The connection is no route: after `+OK` it belongs to another protocol.
    #[serde(skip_serializing_if = "is_false")]
    pub gannet_side_channel: bool,
    /// The further connections that this route will have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gannet_pool: Option<Pool>,
    /// Which of them this is, from 1 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gannet_lane: Option<usize>,
}

fn line(verb: &str, body: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(body).expect("plain fields always serialize");
    format!("{verb} {json}\r\n").into_bytes()
}

impl Info {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub fn to_line(&self) -> Vec<u8> {
        line("INFO", self)
    }
}

impl Connect {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub fn to_line(&self) -> Vec<u8> {
        line("CONNECT", self)
    }
}
