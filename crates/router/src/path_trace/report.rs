//! A finished trace as a message: JSON, compressed if its reader accepts that.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use gannet_schema::{PathTrace, Timestamp, TraceStep, TracedRequest};
use serde::Serialize;
use snap::write::FrameEncoder;

use super::{now, text};
use crate::NATS_VERSION;
use crate::shared::Shared;

pub(crate) struct Report {
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

#[derive(Serialize)]
struct Body<'a> {
    server: Server<'a>,
    request: &'a TracedRequest,
    events: &'a [TraceStep],
}

#[derive(Serialize)]
struct Server<'a> {
    name: &'a str,
    host: &'a str,
    id: &'a str,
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

impl Report {
    pub fn new(shared: &Shared, trace: &PathTrace) -> Self {
        let options = &shared.options;
        let server = Server {
            name: shared.server_name(),
            host: &options.host,
            id: &shared.server_id,
            domain: options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_deref()),
            ver: NATS_VERSION,
            tags: &options.server_tags,
            metadata: &options.server_metadata,
            feature_flags: options.feature_flags.named().into(),
            jetstream: options.jetstream.is_some(),
            flags: options.jetstream.is_some().into(),
            seq: shared.counters.reports.increment(),
            time: Timestamp(now()),
        };
        let body = Body { server, request: &trace.request, events: &trace.steps };
        let json = serde_json::to_vec(&body).expect("every key is a string");
        Self::encode(json, &text(&trace.accepted_encodings).to_ascii_lowercase())
            .expect("a vector takes any write")
    }

    fn encode(json: Vec<u8>, accepted: &str) -> io::Result<Self> {
        let (encoding, payload) = if accepted.is_empty() {
            return Ok(Self { headers: Vec::new(), payload: json });
        } else if accepted.contains("snappy") || accepted.contains("s2") {
            let mut encoder = FrameEncoder::new(Vec::new());
            encoder.write_all(&json)?;
            ("snappy", encoder.into_inner().map_err(|error| error.into_error())?)
        } else if accepted.contains("gzip") {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&json)?;
            ("gzip", encoder.finish()?)
        } else {
            ("identity", json)
        };
        Ok(Self {
            headers: format!("NATS/1.0\r\nContent-Encoding: {encoding}\r\n\r\n").into_bytes(),
            payload,
        })
    }
}
