//! Path tracing (ADR-41): a message's headers ask for a report of what the server did with it.
//!
//! This module reads that wish and writes the report. The steps between are in the `traced` modules of
//! the session and the publisher, so that other messages pay only for [`may_be_wished`].

mod report;

use std::collections::BTreeMap;

use gannet_schema::{PathTrace, TraceEvent, TraceStep, TracedConnection, TracedRequest};
use gannet_wire::headers;

use crate::account::Account;
use crate::client::{Client, Kind};
use crate::values::text;
pub use report::Encoded;

pub(crate) const DESTINATION: &str = "Nats-Trace-Dest";
/// As a destination, it keeps every later server from tracing the message.
pub(crate) const DISABLED: &str = "trace disabled";

/// Numbers the links that a traced message took.
pub(crate) const HOP: &str = "Nats-Trace-Hop";
/// The `kind` of a connection that is no link.
const CLIENT: u8 = 0;

/// What a message's headers ask for.
pub(crate) enum Wish {
    Nothing,
    /// It is not traced here, and must not be elsewhere.
    Declined,
    Trace(Box<PathTrace>),
}

/// False for nearly every block for which [`Wish::read`] would give nothing.
#[inline(always)]
pub(crate) fn may_be_wished(account: &Account, block: &[u8]) -> bool {
    // In a short block, one rare byte is found much sooner than a whole name.
    let ends_name = |at: usize| block[at..].starts_with(b"Dest:");
    !block.is_empty()
        && (memchr::memchr_iter(b'D', block).any(ends_name)
            || (account.samples_traces() && has_sampled_parent(block)))
}

/// Whether a W3C `traceparent` has its `sampled` flag set.
fn has_sampled_parent(block: &[u8]) -> bool {
    let is_sampled = |value: &[u8]| {
        let mut fields = value.split(|&byte| byte == b'-').skip(3);
        let flags = fields.next().filter(|flags| flags.len() == 2 && fields.next().is_none());
        flags.and_then(|flags| u8::from_str_radix(&text(flags), 16).ok()).is_some_and(|flags| flags & 1 == 1)
    };
    headers::iter(block).any(|(name, value)| name.eq_ignore_ascii_case(b"traceparent") && is_sampled(value))
}

impl Wish {
    /// `size` is that of the whole message.
    pub fn read(account: &Account, block: &[u8], size: usize) -> Self {
        Self::read_sampled(account, block, size, fastrand::u8(..100))
    }

    /// Only a trace that the peer has begun goes on, and the peer has done the sampling.
    pub fn read_routed(account: &Account, block: &[u8], size: usize) -> Self {
        if headers::get(block, HOP).is_some() {
            Self::read_sampled(account, block, size, 0)
        } else {
            Self::Nothing
        }
    }

    fn read_sampled(account: &Account, block: &[u8], size: usize, percentile: u8) -> Self {
        let given = || headers::iter(block).filter(|(name, value)| !name.is_empty() && !value.is_empty());
        let first = |name: &str| given().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value);
        let settings = account.settings();
        let (destination, is_dry_run) = match (first(DESTINATION), &settings.msg_trace) {
            _ if !block.starts_with(b"NATS/1.0\r\n") => return Self::Nothing,
            (Some(destination), _) if destination == DISABLED.as_bytes() => return Self::Nothing,
            (Some(destination), _) => {
                let is_on = |value: &[u8]| matches!(&*value.to_ascii_lowercase(), b"1" | b"true" | b"on");
                (destination, first("Nats-Trace-Only").is_some_and(is_on))
            }
            (None, Some(default)) if has_sampled_parent(block) => {
                if percentile >= default.sampling {
                    return Self::Declined;
                }
                (default.destination.as_bytes(), false)
            }
            (None, _) => return Self::Nothing,
        };
        let mut header = BTreeMap::<_, Vec<_>>::new();
        given().for_each(|(name, value)| header.entry(text(name)).or_default().push(text(value)));
        Self::Trace(Box::new(PathTrace {
            destination: destination.to_vec(),
            accepted_encodings: first("Accept-Encoding").unwrap_or_default().to_vec(),
            is_dry_run,
            request: TracedRequest { header, msgsize: size },
            steps: Vec::new(),
        }))
    }
}

/// The block with tracing switched off, for a message that goes on where its trace does not.
pub(crate) fn disabled(block: &[u8]) -> Vec<u8> {
    with_header(block, DESTINATION, DISABLED)
}

/// The block for the link that the trace takes next.
pub(crate) fn with_next_hop(block: &[u8], trace: &PathTrace) -> Vec<u8> {
    with_header(block, HOP, &hop_name(trace, trace.steps.iter().filter(|step| is_hop(step)).count() + 1))
}

/// A hop's number follows those of the hops that led here.
fn hop_name(trace: &PathTrace, number: usize) -> String {
    let first = trace.steps.first().map(|step| &step.event);
    let is_from_link = matches!(first, Some(TraceEvent::Ingress { from, .. }) if from.kind != CLIENT);
    match trace.request.header.get(HOP).and_then(|values| values.first()) {
        Some(earlier) if is_from_link => format!("{earlier}.{number}"),
        _ => number.to_string(),
    }
}

/// Whether the step leads to a server that reports too.
fn is_hop(step: &TraceStep) -> bool {
    matches!(&step.event, TraceEvent::Egress { to, error: "", .. } if to.kind != CLIENT)
}

fn with_header(block: &[u8], name: &str, value: &str) -> Vec<u8> {
    let (name, line) = (format!("\r\n{name}:"), format!("\r\n{name}: {value}"));
    let find = |within: &[u8], wanted: &[u8]| memchr::memmem::find(within, wanted);
    let (before, after) = match find(block, name.as_bytes()) {
        Some(start) => {
            let rest = &block[start + name.len()..];
            (&block[..start], &rest[find(rest, b"\r\n").unwrap_or(rest.len())..])
        }
        None => (block.trim_ascii_end(), &b"\r\n\r\n"[..]),
    };
    [before, line.as_bytes(), after].concat()
}

pub(crate) fn connection(client: &Client) -> TracedConnection {
    let kind = match client.kind {
        Kind::Nats | Kind::Visitor => CLIENT,
        Kind::Route => 1,
        Kind::Gateway => 2,
        Kind::Leaf => 4,
    };
    TracedConnection { kind, cid: client.peer.id, name: client.profile.lock().name.to_string() }
}
