//! The JSON of a leaf link's `INFO` and `CONNECT`. The fields' names are those on the wire.

use gannet_wire::route::Rule;
use serde::{Deserialize, Serialize};

use crate::plumbing::{from_json, json_line};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What the listening server says: before the login, in answer to it, and whenever its cluster changes.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Info {
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    /// Empty for nats-server.
    #[serde(skip_serializing_if = "is_default")]
    pub gannet_version: String,
    pub proto: u8,
    pub host: String,
    pub port: i32,
    pub headers: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub auth_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tls_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tls_verify: bool,
    pub max_payload: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub jetstream: bool,
    pub api_lvl: u32,
    /// Its own leaf port, as `host:port`.
    #[serde(skip_serializing_if = "is_default")]
    pub ip: String,
    #[serde(skip_serializing_if = "is_default")]
    pub client_id: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub nonce: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    #[serde(skip_serializing_if = "is_default")]
    pub compression: String,
    /// The leaf ports of its cluster, as `host:port`.
    #[serde(skip_serializing_if = "is_default")]
    pub leafnode_urls: Vec<String>,
    /// Its cluster's WebSocket ports.
    #[serde(skip_serializing_if = "is_default")]
    pub ws_connect_urls: Vec<String>,
    /// It answers a login with an `INFO`...
    #[serde(skip_serializing_if = "is_default")]
    pub info_on_connect: bool,
    /// ...and this is that answer.
    #[serde(skip_serializing_if = "is_default")]
    pub connect_info: bool,
    /// The account that the login has led to.
    #[serde(skip_serializing_if = "is_default")]
    pub remote_account: String,
    #[serde(skip_serializing_if = "is_default")]
    pub acc_is_sys: bool,
    /// What the leaf may subscribe to.
    #[serde(skip_serializing_if = "is_default")]
    pub import: Option<Rule>,
    /// What it may publish.
    #[serde(skip_serializing_if = "is_default")]
    pub export: Option<Rule>,
}

/// The login of the server that dialled. It holds secrets, so it has no `Debug`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Connect {
    pub server_id: String,
    pub name: String,
    pub version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub gannet_version: String,
    pub protocol: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub pass: String,
    #[serde(skip_serializing_if = "is_default")]
    pub auth_token: String,
    #[serde(skip_serializing_if = "is_default")]
    pub nkey: String,
    #[serde(skip_serializing_if = "is_default")]
    pub jwt: String,
    #[serde(skip_serializing_if = "is_default")]
    pub sig: String,
    /// A trusted proxy adds this.
    #[serde(skip_serializing)]
    pub proxy_sig: String,
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    /// Its own account for this link.
    pub remote_account: String,
    pub headers: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub jetstream: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_hub: bool,
    /// It wants none of the other leaves' interest.
    #[serde(skip_serializing_if = "is_default")]
    pub isolate: bool,
    /// Its `deny_imports`.
    #[serde(skip_serializing_if = "is_default")]
    pub deny_pub: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub compress_mode: String,
    /// Only clients send this.
    #[serde(skip_serializing)]
    pub lang: String,
    /// Only gateways send this.
    #[serde(skip_serializing)]
    pub gateway: String,
}

impl Info {
    pub fn parse(json: &[u8]) -> Option<Self> {
        from_json(json)
    }

    pub fn to_line(&self) -> Vec<u8> {
        json_line("INFO", self)
    }

    /// No other port's first `INFO` has both a number for the connection and one of these.
    pub fn is_of_leaf_port(&self) -> bool {
        self.client_id != 0 && (self.info_on_connect || !self.leafnode_urls.is_empty())
    }
}

impl Connect {
    pub fn parse(json: &[u8]) -> Option<Self> {
        from_json(json)
    }

    pub fn to_line(&self) -> Vec<u8> {
        json_line("CONNECT", self)
    }

    /// Whatever is no number counts as 0.
    pub fn version_numbers(&self) -> [u32; 3] {
        let mut numbers = self.version.trim_start_matches('v').split(['.', '-', '+']);
        [(); 3].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
    }
}
