//! The `server` object with which a server signs its reports and its answers to the system account.

use std::collections::BTreeMap;

use gannet_schema::Timestamp;
use serde::Serialize;

use crate::NATS_VERSION;
use crate::path_trace::now;
use crate::shared::Shared;

/// Each has the next number.
#[derive(Serialize)]
pub struct Description<'a> {
    name: &'a str,
    host: &'a str,
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<&'a str>,
    ver: &'a str,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    tags: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: &'a BTreeMap<String, String>,
    feature_flags: BTreeMap<&'a str, bool>,
    jetstream: bool,
    /// The lowest bit is JetStream. The others tell nats-server's peers which encodings they may use.
    flags: u8,
    seq: u64,
    time: Timestamp,
}

impl<'a> Description<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        let options = &shared.options;
        Self {
            name: shared.server_name(),
            host: &options.host,
            id: &shared.server_id,
            cluster: shared.membership().cluster.clone(),
            domain: options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_deref()),
            ver: NATS_VERSION,
            tags: &options.server_tags,
            metadata: &options.server_metadata,
            feature_flags: options.feature_flags.named().into(),
            jetstream: options.jetstream.is_some(),
            flags: options.jetstream.is_some().into(),
            seq: shared.counters.reports.increment(),
            time: Timestamp(now()),
        }
    }
}
