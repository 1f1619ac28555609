//! Times requests to an exported service (ADR-3).
//!
//! The requester's server keeps the [`Measure`] and reports it. If the responder is elsewhere, that server
//! times it with a [`Stopwatch`] and sends its half through the system account, as nats-server does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gannet_config::Latency;
use gannet_schema::Timestamp;
use gannet_wire::headers;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Account, Caller};
use crate::values::{nanos, now, text};

/// Ends a timed request's reply subject, behind a token that names the requester's server.
pub(crate) const TIMED_SUFFIX: &[u8] = b".T";
pub(crate) const TIMED_REPLIES: &[u8] = b"_R_.*.*.*.T";
/// That token follows.
pub(crate) const REMOTE_HALVES: &str = "$SYS.LATENCY.M2.";
/// The reply subjects that one account's stopwatch keeps, in each of its two generations.
const STOPWATCH_BYTES: usize = 4 << 20;

type Headers = BTreeMap<String, Vec<String>>;

/// How a request ended, if no response came.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    WithoutReply,
    Abandoned,
    Unavailable,
    TimedOut,
}

/// A result on its way to the exporting account.
pub(crate) struct Report {
    pub account: Arc<Account>,
    pub subject: String,
    pub payload: Vec<u8>,
}

/// One sampled request.
pub(crate) struct Measure {
    exporter: Arc<Account>,
    subject: String,
    requestor: Caller,
    headers: Headers,
    started: Timestamp,
    sent_at: Instant,
    /// How long the response took to get here, and who gave it if that was on this server.
    answered: Option<(Duration, Option<Caller>)>,
    remote: Option<RemoteHalf>,
}

/// What the responder's server has measured, in nanoseconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RemoteHalf {
    status: u16,
    responder: Option<Caller>,
    service: i64,
}

/// A [`RemoteHalf`] as it travels.
#[derive(Serialize, Deserialize)]
pub(crate) struct AddressedHalf {
    pub account: String,
    pub req_id: String,
    pub m2: RemoteHalf,
}

#[derive(Serialize)]
struct Metric<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    id: String,
    timestamp: Timestamp,
    status: u16,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'static str,
    requestor: &'a Caller,
    #[serde(skip_serializing_if = "Option::is_none")]
    responder: Option<&'a Caller>,
    #[serde(skip_serializing_if = "Headers::is_empty")]
    header: &'a Headers,
    start: Timestamp,
    service: i64,
    system: i64,
    total: i64,
}

impl RemoteHalf {
    /// How long an answered request waits for it, before it is reported without.
    pub const PATIENCE: Duration = Duration::from_secs(1);

    pub fn new(responder: Option<Caller>, taken: Duration) -> Self {
        let service = (nanos(taken) - responder.as_ref().map_or(0, |responder| responder.rtt)).max(0);
        Self { status: 200, responder, service }
    }
}

impl Measure {
    /// `None` unless the request is drawn, or its headers ask for it.
    pub fn sample(
        exporter: &Arc<Account>,
        latency: &Latency,
        block: &[u8],
        requestor: impl FnOnce() -> Caller,
    ) -> Option<Box<Self>> {
        let headers =
            if fastrand::u8(..100) < latency.sampling { Headers::new() } else { tracing_headers(block)? };
        Some(Box::new(Self {
            exporter: exporter.clone(),
            subject: latency.subject.clone(),
            requestor: requestor(),
            headers,
            started: Timestamp(now()),
            sent_at: Instant::now(),
            answered: None,
            remote: None,
        }))
    }

    /// About the memory that it holds. It does not change.
    pub fn bytes(&self) -> usize {
        let texts = self.headers.iter().flat_map(|(name, values)| values.iter().chain([name]));
        size_of::<Self>()
            + self.subject.len()
            + self.requestor.bytes()
            + texts.map(|text| 48 + text.len()).sum::<usize>()
    }

    pub fn is_answered(&self) -> bool {
        self.answered.is_some()
    }

    /// Says whether the responder's server has been heard too.
    pub fn stop(&mut self, responder: Option<Caller>) -> bool {
        self.answered = Some((self.sent_at.elapsed(), responder));
        self.remote.is_some()
    }

    pub fn add_remote_half(&mut self, half: RemoteHalf) {
        self.remote = Some(half);
    }

    /// `outcome` counts only if there was no response.
    pub fn report(&self, outcome: Outcome) -> Report {
        let (status, description) = match outcome {
            _ if self.is_answered() => (200, ""),
            Outcome::WithoutReply => (400, "Bad Request"),
            Outcome::Abandoned => (408, "Request Timeout"),
            Outcome::Unavailable => (503, "Service Unavailable"),
            Outcome::TimedOut => (504, "Service Timeout"),
        };
        let (mut responder, mut service, mut system, mut total) = (None, 0, 0, 0);
        if let Some((taken, here)) = &self.answered {
            responder = self.remote.as_ref().map_or(here, |remote| &remote.responder).as_ref();
            let beyond_the_wire =
                nanos(*taken).saturating_sub(responder.map_or(0, |caller| caller.rtt)).max(0);
            service = self.remote.as_ref().map_or(beyond_the_wire, |remote| remote.service.max(0));
            system = (beyond_the_wire - service).max(0);
            total = nanos(*taken).saturating_add(self.requestor.rtt);
        }
        let metric = Metric {
            kind: "io.nats.server.metric.v1.service_latency",
            id: std::iter::repeat_with(fastrand::alphanumeric).take(22).collect(),
            timestamp: Timestamp(now()),
            status,
            description,
            requestor: &self.requestor,
            responder,
            header: &self.headers,
            start: Timestamp(self.started.0 - self.requestor.rtt),
            service,
            system,
            total,
        };
        let payload = serde_json::to_vec(&metric).expect("every key is a string");
        Report { account: self.exporter.clone(), subject: self.subject.clone(), payload }
    }
}

/// As Go writes a header's name: `X-B3-Traceid`.
fn canonical(name: &[u8]) -> String {
    let capitalised = |word: &[u8]| {
        let mut word = word.to_ascii_lowercase();
        word.iter_mut().take(1).for_each(u8::make_ascii_uppercase);
        text(&word)
    };
    name.split(|&byte| byte == b'-').map(capitalised).collect::<Vec<_>>().join("-")
}

/// The headers of Jaeger, Zipkin or W3C tracing, if they say that the request is sampled.
fn tracing_headers(block: &[u8]) -> Option<Headers> {
    let mut all = Headers::new();
    headers::iter(block).for_each(|(name, value)| all.entry(canonical(name)).or_default().push(text(value)));
    let first = |name: &str| all.get(name).map(|values| values[0].as_str());
    let has_flag = |value: &str, separator: char| match value.split(separator).collect::<Vec<_>>()[..] {
        [_, _, _, flags] => u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & 1 == 1),
        _ => false,
    };
    let (is_sampled, prefixes): (_, &[&str]) = if let Some(id) = first("Uber-Trace-Id") {
        (has_flag(id, ':'), &["Uber-Trace-Id", "Uberctx-"])
    } else if matches!(first("X-B3-Sampled"), Some("0" | "1")) || first("X-B3-Traceid").is_some() {
        (
            first("X-B3-Sampled") != Some("0"),
            &["X-B3-Sampled", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid"],
        )
    } else if let Some(state) = first("B3") {
        (state != "0" && state.split('-').nth(2) != Some("0"), &["B3"])
    } else {
        (has_flag(first("Traceparent")?, '-'), &["Traceparent", "Tracestate"])
    };
    all.retain(|name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
    is_sampled.then_some(all)
}

/// When timed requests came in over routes. The older of two generations is dropped when the newer is full.
#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<Laps>);

#[derive(Default)]
struct Laps {
    generations: [HashMap<Box<[u8]>, Instant>; 2],
    newer_bytes: usize,
}

impl Stopwatch {
    pub fn start(&self, reply: &[u8]) {
        let Laps { generations: [newer, older], newer_bytes } = &mut *self.0.lock();
        *newer_bytes += reply.len() + 64;
        if *newer_bytes > STOPWATCH_BYTES {
            (*older, *newer_bytes) = (std::mem::take(newer), 0);
        }
        newer.insert(reply.into(), Instant::now());
    }

    pub fn stop(&self, reply: &[u8]) -> Option<Duration> {
        let started = self.0.lock().generations.iter_mut().find_map(|laps| laps.remove(reply))?;
        Some(started.elapsed())
    }
}
