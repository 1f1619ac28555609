//! Who made a request, as the header `Nats-Request-Info` tells a service in another account.

use std::time::UNIX_EPOCH;

use gannet_config::ConnectionType;
use gannet_schema::Timestamp;
use serde::{Deserialize, Serialize};

use super::Account;
use crate::client::Client;
use crate::logins::Login;
use crate::shared::Shared;
use crate::values::nanos;

pub(crate) const CALLER_HEADER: &str = "Nats-Request-Info";

/// Named as on the wire. Unless the import shares more, there are only `acc`, `svc` and `rtt`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Caller {
    /// When it connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Timestamp>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub host: String,
    #[serde(skip_serializing_if = "is_default")]
    pub id: u64,
    /// The account in which the request was published.
    pub acc: String,
    /// The last account between that and the service's, if there was one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub svc: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub lang: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ver: String,
    /// Nanoseconds; 0 until it is measured.
    #[serde(skip_serializing_if = "is_default")]
    pub rtt: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub server: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub issuer_key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name_tag: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub client_type: String,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Caller {
    /// Without a client, it is the server that asks on the account's behalf.
    pub fn new(shared: &Shared, account: &Account, client: Option<&Client>, in_detail: bool) -> Self {
        let mut caller = Self { acc: account.name().into(), ..Self::default() };
        if in_detail {
            caller.add_server(shared);
        }
        let Some(client) = client else { return caller };
        caller.rtt = client.ledger.round_trip().map_or(0, nanos);
        if in_detail {
            caller.add_client(client);
        }
        caller
    }

    /// Not its JWT, which may be all that it takes to log in.
    fn add_client(&mut self, client: &Client) {
        let (profile, login) = (client.profile.lock().clone(), client.login.lock().clone());
        self.start = client.ledger.start.duration_since(UNIX_EPOCH).ok().map(|since| Timestamp(nanos(since)));
        (self.host, self.id) = (client.peer.address.ip().to_string(), client.peer.id);
        [self.name, self.lang, self.ver] = [profile.name, profile.lang, profile.version].map(String::from);
        let Some(Login { applicant, identity }) = login else { return };
        let client_type = match applicant.arrival.connection_type {
            ConnectionType::Websocket => "websocket",
            ConnectionType::Mqtt | ConnectionType::MqttWs => "mqtt",
            _ => "nats",
        };
        [self.user, self.kind, self.client_type] =
            [identity.principal.name(), "Client", client_type].map(String::from);
        if let Some(jwt) = &identity.jwt {
            (self.issuer_key, self.name_tag, self.tags) =
                (jwt.issuer_key.clone(), jwt.name_tag.clone(), jwt.tags.clone());
        }
    }

    pub fn add_server(&mut self, shared: &Shared) {
        self.server = shared.server_name().into();
        self.cluster = shared.membership().cluster.clone().unwrap_or_default();
    }

    /// The texts that a client chooses.
    pub fn bytes(&self) -> usize {
        [&self.user, &self.name, &self.lang, &self.ver, &self.name_tag]
            .into_iter()
            .chain(&self.tags)
            .map(String::len)
            .sum()
    }
}
