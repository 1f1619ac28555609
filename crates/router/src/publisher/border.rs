//! The headers that a message may not take from one account into another.

use std::borrow::Cow;

use crate::account::{CALLER_HEADER, Caller};
use crate::path_trace;

/// With these, MQTT would look for the message in the streams of an account that never stored it, or
/// answer it on a subject of the wrong account.
const MQTT_MARKS: [&str; 7] = [
    "Nmqtt-Response-Topic",
    "Nmqtt-Pub",
    "Nmqtt-Retain",
    "Nmqtt-RFlags",
    "Nmqtt-Confirm",
    "Nmqtt-Origin",
    "Nmqtt-Subject",
];

const LAP_MARK: &str = "Gannet-Lap";

const ROLLUP: &str = "Nats-Rollup";
/// With these, the stream that stores the message reads, writes or purges other subjects than its own.
const REACHING_FURTHER: [&str; 4] =
    ["Nats-Schedule-Target", "Nats-Schedule-Source", "Nats-Scheduler", ROLLUP];
/// It is no subject and no kind of rollup, so the stream refuses the message.
const NOT_IMPORTED: &[u8] = b"not imported";

/// What becomes of the headers that ask for a path trace, whose destination means something else over there.
#[derive(Clone, Copy)]
pub(super) enum Tracing<'a> {
    /// They are switched off, if there are any.
    Off,
    /// The trace ends here, even one that a `traceparent` began.
    Ended,
    /// It goes on, and is reported to this subject.
    To(&'a [u8]),
}

/// Each line after the first, with its name. Clients' parsers differ on broken blocks, so this one is lenient.
fn lines(block: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    block.split(|&byte| byte == b'\n').skip(1).filter_map(|line| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        Some((line[..memchr::memchr(b':', line)?].trim_ascii(), line))
    })
}

/// The trimmed values of the headers with this name, in any letter case.
fn values<'a>(block: &'a [u8], header: &str) -> impl Iterator<Item = &'a [u8]> {
    let named = lines(block).filter(move |(name, _)| is(name, header));
    named.filter_map(|(_, line)| Some(line[memchr::memchr(b':', line)? + 1..].trim_ascii()))
}

fn is(name: &[u8], wanted: &str) -> bool {
    name.eq_ignore_ascii_case(wanted.as_bytes())
}

/// The block in its proper form, so that every parser reads what is added, and reads it alone under its name.
fn rewritten(block: &[u8], is_dropped: impl Fn(&[u8]) -> bool, added: &[(&str, Option<&[u8]>)]) -> Vec<u8> {
    let mut out = Vec::with_capacity(block.len() + 128);
    let status = block.split(|byte| matches!(byte, b'\r' | b'\n')).next();
    out.extend_from_slice(status.filter(|status| status.starts_with(b"NATS/1.0")).unwrap_or(b"NATS/1.0"));
    for (_, line) in lines(block).filter(|(name, line)| !is_dropped(name) && !line.contains(&b'\r')) {
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(line);
    }
    for (name, value) in added.iter().filter_map(|(name, value)| Some((name, (*value)?))) {
        [b"\r\n", name.as_bytes(), b": ", value].iter().for_each(|part| out.extend_from_slice(part));
    }
    out.extend_from_slice(b"\r\n\r\n");
    out
}

pub(super) fn has_lap_mark(block: &[u8], mark: u64) -> bool {
    let mut digits = itoa::Buffer::new();
    values(block, LAP_MARK).any(|value| value == digits.format(mark).as_bytes())
}

/// The marks of other imports stay.
pub(super) fn with_lap_mark(block: &[u8], mark: u64) -> Vec<u8> {
    rewritten(block, |_| false, &[(LAP_MARK, Some(mark.to_string().as_bytes()))])
}

pub(super) fn names_a_caller(block: &[u8]) -> bool {
    lines(block).any(|(name, _)| is(name, CALLER_HEADER))
}

/// For a client, on whom no other header has any effect.
pub(super) fn without_caller(block: &[u8]) -> Cow<'_, [u8]> {
    if names_a_caller(block) {
        rewritten(block, |name| is(name, CALLER_HEADER), &[]).into()
    } else {
        block.into()
    }
}

/// A leaf speaks only for the account that it is in, whichever of its own it names.
pub(crate) fn with_caller_of<'a>(block: &'a [u8], account: &str) -> Cow<'a, [u8]> {
    let Some(json) = values(block, CALLER_HEADER).next() else { return block.into() };
    let caller = serde_json::from_slice(json).ok().map(|caller| Caller {
        acc: account.into(),
        svc: String::new(),
        ..caller
    });
    let json = caller.map(|caller| serde_json::to_vec(&caller).expect("every key is a string"));
    rewritten(block, |name| is(name, CALLER_HEADER), &[(CALLER_HEADER, json.as_deref())]).into()
}

/// For an account as a whole, with its streams and its peers. `caller` is JSON.
pub(super) fn cleared<'a>(block: &'a [u8], caller: Option<&[u8]>, tracing: Tracing<'_>) -> Cow<'a, [u8]> {
    let is_dropped = |name: &[u8]| {
        [CALLER_HEADER, path_trace::DESTINATION, path_trace::HOP]
            .iter()
            .chain(&MQTT_MARKS)
            .any(|own| is(name, own))
    };
    if caller.is_none() && matches!(tracing, Tracing::Off) && !lines(block).any(|(name, _)| is_dropped(name))
    {
        return block.into();
    }
    let destination = match tracing {
        Tracing::Off if !lines(block).any(|(name, _)| is(name, path_trace::DESTINATION)) => None,
        Tracing::Off | Tracing::Ended => Some(path_trace::DISABLED.as_bytes()),
        Tracing::To(subject) => Some(subject),
    };
    rewritten(block, is_dropped, &[(path_trace::DESTINATION, destination), (CALLER_HEADER, caller)]).into()
}

/// Whether the header would have a stream reach beyond what the two accounts share, or is there twice.
fn reaches_too_far(block: &[u8], header: &str, is_shared: impl Fn(&[u8]) -> bool) -> bool {
    let mut values = values(block, header);
    match (values.next(), values.next()) {
        (None, _) => false,
        (Some(_), Some(_)) => true,
        (Some(kind), None) if header == ROLLUP => !is(kind, "sub"),
        (Some(subject), None) => !is_shared(subject),
    }
}

/// Spoils each header that reaches too far.
pub(super) fn confined<'a>(block: Cow<'a, [u8]>, is_shared: impl Fn(&[u8]) -> bool) -> Cow<'a, [u8]> {
    let spoiled = REACHING_FURTHER
        .map(|header| (header, reaches_too_far(&block, header, &is_shared).then_some(NOT_IMPORTED)));
    if spoiled.iter().all(|(_, value)| value.is_none()) {
        return block;
    }
    let is_dropped = |name: &[u8]| spoiled.iter().any(|(header, value)| value.is_some() && is(name, header));
    rewritten(&block, is_dropped, &spoiled).into()
}

#[test]
fn no_block_brings_a_second_caller_across() {
    let pieces: [&[u8]; 10] = [
        b"NATS/1.0",
        b"\r\n",
        b"\n",
        b"\r",
        b" ",
        b":",
        b"Nats-Request-Info",
        b"nats-request-info: x",
        b"A: b",
        b"\r\n\r\n",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let block: Vec<u8> =
            (0..random.usize(..9)).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect();
        let out = cleared(&block, Some(b"{}"), Tracing::Off);
        let text = String::from_utf8_lossy(&out).to_lowercase();
        let names = text.split(['\r', '\n']).skip(1).filter_map(|line| line.split_once(':'));
        let callers: Vec<_> = names.filter(|(name, _)| name.trim() == "nats-request-info").collect();
        assert_eq!(callers, [("nats-request-info", " {}")], "{}", block.escape_ascii());
        assert_eq!(text.find("\r\n\r\n"), Some(text.len() - 4), "{}", block.escape_ascii());
        assert!(!names_a_caller(&without_caller(&block)), "{}", block.escape_ascii());
    }
}

#[test]
fn only_the_headers_that_reach_too_far_are_spoiled() {
    let block = |lines: &str| format!("NATS/1.0\r\n{}\r\n\r\n", lines.replace('|', "\r\n"));
    for (given, expected) in [
        ("Nats-Rollup: sub|Nats-Schedule-Target: shared", "Nats-Rollup: sub|Nats-Schedule-Target: shared"),
        ("Nats-Rollup: all|A: b", "A: b|Nats-Rollup: not imported"),
        ("nats-scheduler: own|Nats-Rollup: sub", "Nats-Rollup: sub|Nats-Scheduler: not imported"),
        ("Nats-Schedule-Source: shared|Nats-Schedule-Source: shared", "Nats-Schedule-Source: not imported"),
    ] {
        let out = confined(block(given).into_bytes().into(), |subject| subject == b"shared");
        assert_eq!(String::from_utf8_lossy(&out), block(expected));
    }
}
