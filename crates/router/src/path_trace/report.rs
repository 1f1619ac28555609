//! A finished trace as a message: JSON, compressed if its reader accepts that.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use gannet_schema::{PathTrace, TraceStep, TracedRequest};
use serde::Serialize;
use snap::write::FrameEncoder;

use super::{hop_name, is_hop};
use crate::description::Description;
use crate::shared::Shared;
use crate::values::text;

/// JSON as a message.
pub struct Encoded {
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

#[derive(Serialize)]
struct Body<'a> {
    server: Description<'a>,
    request: &'a TracedRequest,
    /// How many other servers will report too.
    #[serde(skip_serializing_if = "Option::is_none")]
    hops: Option<usize>,
    events: Vec<Event<'a>>,
}

#[derive(Serialize)]
struct Event<'a> {
    #[serde(flatten)]
    step: &'a TraceStep,
    /// Ties a step to the report of the server that it led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<String>,
}

impl Encoded {
    /// `accepted` is the value of its reader's `Accept-Encoding`.
    pub fn new(json: Vec<u8>, accepted: &[u8]) -> Self {
        Self::encode(json, &text(accepted).to_ascii_lowercase()).expect("a vector takes any write")
    }

    pub(crate) fn of_trace(shared: &Shared, trace: &PathTrace) -> Self {
        let mut hops = 0;
        let number = |step| {
            let hop = is_hop(step).then(|| {
                hops += 1;
                hop_name(trace, hops)
            });
            Event { step, hop }
        };
        let events = trace.steps.iter().map(number).collect();
        let (server, hops) = (Description::new(shared), Some(hops).filter(|&hops| hops > 0));
        let body = Body { server, request: &trace.request, hops, events };
        let json = serde_json::to_vec(&body).expect("every key is a string");
        Self::new(json, &trace.accepted_encodings)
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
