//! API levels, and the `_nats.*` metadata that announces them.

use std::collections::BTreeMap;

use gannet_reason::{Code, Refusal};

/// The level of nats-server's API that gannet speaks. Clients switch features by it.
pub const API_LEVEL: u32 = 5;

/// The nats-server version that gannet stands in for.
pub const COMPATIBLE_VERSION: &str = "2.15.3";

/// Users' own notes on a stream or consumer.
pub type Metadata = BTreeMap<String, String>;

pub(crate) const MAX_METADATA_BYTES: usize = 128 * 1024;

const REQUIRED_LEVEL_KEY: &str = "_nats.req.level";
const SERVER_LEVEL_KEY: &str = "_nats.level";
const SERVER_VERSION_KEY: &str = "_nats.ver";

/// Checks the value of a request's `Nats-Required-Api-Level` header.
pub fn check_required_level(value: &[u8]) -> Result<(), Refusal> {
    let level = String::from_utf8_lossy(value);
    if level.is_empty() || level.parse::<i64>().is_ok_and(|level| level <= API_LEVEL.into()) {
        return Ok(());
    }
    Err(Refusal::new(Code::RequiredApiLevel)
        .cause(format_args!("the request needs API level {level}, and this server has {API_LEVEL}")))
}

/// Makes metadata fit for storing. Clients send back the keys that describe the server; those are dropped.
pub(crate) fn set_required_level(metadata: &mut Metadata, level: u32) {
    metadata.remove(SERVER_LEVEL_KEY);
    metadata.remove(SERVER_VERSION_KEY);
    metadata.insert(REQUIRED_LEVEL_KEY.to_owned(), level.to_string());
}

/// Makes stored metadata fit for a reply.
pub(crate) fn add_server_keys(metadata: &mut Metadata) {
    metadata.insert(SERVER_LEVEL_KEY.to_owned(), API_LEVEL.to_string());
    metadata.insert(SERVER_VERSION_KEY.to_owned(), COMPATIBLE_VERSION.to_owned());
}

pub(crate) fn size(metadata: &Metadata) -> usize {
    metadata.iter().map(|(key, value)| key.len() + value.len()).sum()
}
