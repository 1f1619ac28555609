//! The JSON of a gateway's `INFO` and `CONNECT`. The fields' names are those on the wire.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::Streamer;
use crate::plumbing::{from_json, json_line};

/// The `gateway_cmd` of an `INFO` about a third cluster. The other commands frame an account's interest.
pub(super) const GOSSIP: u8 = 1;

/// What a server says of itself and its cluster, or passes on about another cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Info {
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    /// Empty for nats-server.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gannet_version: String,
    pub proto: u8,
    pub host: String,
    pub port: u16,
    pub headers: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub auth_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub tls_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub tls_verify: bool,
    pub max_payload: i64,
    /// The cluster's name.
    pub gateway: String,
    /// The gateway port of each of its servers, as `host:port`.
    pub gateway_urls: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gateway_url: String,
    pub gateway_cmd: u8,
    /// It routes replies by the prefix `_GR_`.
    #[serde(skip_serializing_if = "Not::not")]
    pub gateway_nrp: bool,
    /// It tells of all its interest, so nothing is sent to it on the off chance.
    #[serde(skip_serializing_if = "Not::not")]
    pub gateway_iom: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gannet_streamers: Vec<Streamer>,
}

/// The login of the server that dialled. It holds a secret, so it has no `Debug`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Connect {
    /// Both are sent as false, since nats-server takes their absence for true.
    pub verbose: bool,
    pub pedantic: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pass: String,
    pub tls_required: bool,
    /// The server's id.
    pub name: String,
    /// Its cluster's name, which neither a client nor a route sends.
    pub gateway: String,
    /// The connection is no gateway: after `+OK` it belongs to another protocol.
    #[serde(skip_serializing_if = "Not::not")]
    pub gannet_side_channel: bool,
}

impl Info {
    pub fn parse(json: &[u8]) -> Option<Self> {
        from_json(json)
    }

    pub fn to_line(&self) -> Vec<u8> {
        json_line("INFO", self)
    }

    pub fn is_gannet(&self) -> bool {
        !self.gannet_version.is_empty()
    }
}

impl Connect {
    pub fn parse(json: &[u8]) -> Option<Self> {
        from_json(json)
    }

    pub fn to_line(&self) -> Vec<u8> {
        json_line("CONNECT", self)
    }
}
