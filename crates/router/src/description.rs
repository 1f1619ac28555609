//! The `server` object with which a server signs its reports and its answers to the system account.

use std::collections::BTreeMap;

use gannet_schema::Timestamp;
use serde::Serialize;

use crate::NATS_VERSION;
use crate::shared::Shared;
use crate::values::now;

/// Each has the next number.
#[derive(Serialize)]
pub struct Description<'a> {
    name: &'a str,
    host: &'a str,
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    ver: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
    feature_flags: BTreeMap<&'a str, bool>,
    jetstream: bool,
    /// The lowest bit is JetStream. The others tell nats-server's peers which encodings they may use.
    flags: u8,
    seq: u64,
    time: Timestamp,
}

impl<'a> Description<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        let (options, current) = (&shared.options, shared.current());
        Self {
            name: shared.server_name(),
            host: &options.host,
            id: &shared.server_id,
            cluster: shared.membership().cluster.clone(),
            domain: current.jetstream.as_ref().and_then(|jetstream| jetstream.domain.clone()),
            ver: NATS_VERSION,
            tags: current.server_tags.clone(),
            metadata: current.server_metadata.clone(),
            feature_flags: options.feature_flags.named().into(),
            jetstream: current.jetstream.is_some(),
            flags: current.jetstream.is_some().into(),
            seq: shared.counters.reports.increment(),
            time: Timestamp(now()),
        }
    }
}
