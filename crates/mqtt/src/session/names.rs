//! The subjects and consumers that belong to a session.

use std::fmt::Display;

use gannet_subject::short_hash;

use crate::stores::Store;
use crate::tenant::Tenant;

/// The consumer that keeps the messages of `$MQTT_out`, which has interest retention. It delivers none.
pub(crate) const KEEPER: &str = "session_releases_keeper";
/// A longer client id is not put in subjects.
const LONGEST_TOKEN: usize = 256;

pub(crate) fn is_our_consumer(name: &str) -> bool {
    let hash = name.strip_prefix("session_").or(name.strip_prefix("shared_"));
    name == KEEPER || hash.is_some_and(|hash| Key::parse(hash.as_bytes()).is_some())
}

/// nats-server's hash of a client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key([u8; 8]);

impl Key {
    pub fn of(client_id: &str) -> Self {
        Self::parse(short_hash(client_id).as_bytes()).expect("a hash is eight letters and digits")
    }

    pub fn parse(hash: &[u8]) -> Option<Self> {
        hash.try_into().ok().filter(|_| hash.iter().all(u8::is_ascii_alphanumeric)).map(Self)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub fn consumer(self) -> String {
        format!("session_{}", self.as_str())
    }

    pub fn of_consumer(name: &str) -> Option<Self> {
        Self::parse(name.strip_prefix("session_")?.as_bytes())
    }

    pub fn subject(self, tenant: &Tenant) -> String {
        [tenant.prefix(Store::Sessions), self.as_str()].concat()
    }

    /// `last` is a packet id, or `*`.
    pub fn release_subject(self, last: impl Display) -> String {
        format!("{}pubrel.{}.{last}", Store::Releases.prefix(), self.as_str())
    }

    /// The session of a subject in `$MQTT_qos2in`.
    pub fn of_held(subject: &[u8]) -> Option<Self> {
        let tokens: Vec<_> =
            str::from_utf8(subject).ok()?.strip_prefix(Store::Held.prefix())?.split('.').collect();
        match tokens[..] {
            [id, _] => Some(Self::of(id)),
            ["/", hash, _] => Self::parse(hash.as_bytes()),
            _ => None,
        }
    }
}

/// `last` is a packet id, or `*`. A client id that is no token is replaced by `/` and its hash.
pub(crate) fn held_subject(id: &str, last: impl Display) -> String {
    let prefix = Store::Held.prefix();
    if id.len() <= LONGEST_TOKEN && !id.contains('.') && gannet_subject::is_valid_subject(id.as_bytes()) {
        format!("{prefix}{id}.{last}")
    } else {
        format!("{prefix}/.{}.{last}", short_hash(id))
    }
}
