//! Keys that the blocks of routes, leaf nodes and gateways share.

use std::time::Duration;

use super::server::write_timeout;
use super::users::BEYOND_HANDSHAKE;
use super::{Block, Checked, Field, set};
use crate::syntax::Value;
use crate::{Compression, TlsOptions, Upkeep};

/// What a login has by default, without TLS.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(2);
/// It stands for "no cluster" on the wire.
const RESERVED_CLUSTER: &str = "_";

pub(super) const UPKEEP_KEYS: &str = "ping_interval ping_max write_deadline write_timeout";

const UPKEEP: Block<Upkeep> = Block {
    keys: &[
        ("ping_interval", |u, f| set(&mut u.ping_interval, f.interval()?)),
        ("ping_max", |u, f| set(&mut u.ping_max, f.positive_limit()?)),
        ("write_deadline", |u, f| set(&mut u.write_deadline, f.interval()?)),
        ("write_timeout", |u, f| set(&mut u.write_timeout, write_timeout(f)?)),
    ],
    not_built: "",
};

/// The mode, and the thresholds.
const COMPRESSION: Block<(String, Vec<Duration>)> = Block {
    keys: &[
        ("mode", |c, f| set(&mut c.0, mode(f)?)),
        ("rtt_thresholds thresholds rtts rtt", |c, f| set(&mut c.1, thresholds(f)?)),
    ],
    not_built: "",
};

/// Reads one of [`UPKEEP_KEYS`].
pub(super) fn upkeep(upkeep: &mut Upkeep, field: Field) -> Checked<()> {
    UPKEEP.read_key(upkeep, field)
}

/// One URL or an array of them, without repeats. None is quoted, since it may hold a password.
pub(super) fn urls<T: PartialEq>(field: Field, parse: fn(&str) -> Option<T>, form: &str) -> Checked<Vec<T>> {
    let mut urls = Vec::new();
    for item in field.one_or_many() {
        match parse(item.text()?).ok_or_else(|| item.must_be(form))? {
            url if urls.contains(&url) => item.warn("Duplicate URL entry detected"),
            url => urls.push(url),
        }
    }
    Ok(urls)
}

pub(super) fn login_timeout(given: Option<Duration>, tls: Option<&TlsOptions>) -> Duration {
    given.or(tls.map(|tls| tls.timeout + BEYOND_HANDSHAKE)).unwrap_or(LOGIN_TIMEOUT)
}

/// What is wrong with the name of a cluster, if anything.
pub(super) fn name_flaw(name: &str) -> Option<&'static str> {
    if name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Some("name cannot contain spaces or control characters");
    }
    (name == RESERVED_CLUSTER).then_some("name \"_\" is reserved: choose another")
}

/// A flag, a mode or a block. `on` is the mode that `true` stands for; `None` leaves the default.
pub(super) fn compression(field: Field, on: &str) -> Checked<Option<Compression>> {
    let mut given = (String::new(), Vec::new());
    match field.value() {
        Value::Map(_) => COMPRESSION.read(&mut given, field)?,
        _ => given.0 = mode(field)?,
    }
    let (mode, thresholds) = given;
    let mode = if matches!(&*mode, "on" | "enabled" | "true") { on } else { &mode };
    if !thresholds.is_empty() && !matches!(mode, "auto" | "s2_auto") {
        field.warn("RTT thresholds count only with mode: s2_auto");
    }
    Ok(Some(match mode {
        "" => return Ok(None),
        "not supported" | "not_supported" => Compression::NotSupported,
        "off" | "disabled" | "false" => Compression::Off,
        "accept" => Compression::Accept,
        "fast" | "s2_fast" => Compression::Fast,
        "better" | "s2_better" => Compression::Better,
        "best" | "s2_best" => Compression::Best,
        "auto" | "s2_auto" if thresholds.is_empty() => Compression::auto(),
        "auto" | "s2_auto" => Compression::Auto(thresholds),
        _ => {
            let modes = "off, accept, s2_fast, s2_better, s2_best or s2_auto";
            return Err(field.error(format!("unsupported compression mode {mode:?}: use {modes}")));
        }
    }))
}

fn mode(field: Field) -> Checked<String> {
    match field.value() {
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Text(text) => Ok(text.to_ascii_lowercase()),
        _ => Err(field.mismatch("true, false or a mode such as s2_auto")),
    }
}

fn thresholds(field: Field) -> Checked<Vec<Duration>> {
    // A negative one skips its level, as 0 does.
    let read = |item: Field| Ok(Duration::from_nanos(item.signed_nanos()?.try_into().unwrap_or(0)));
    let mut thresholds: Vec<_> = field.items()?.map(read).collect::<Checked<_>>()?;
    let is_given = !thresholds.is_empty();
    thresholds.truncate(thresholds.iter().rposition(|time| !time.is_zero()).map_or(0, |last| last + 1));
    match () {
        () if !thresholds.iter().filter(|time| !time.is_zero()).is_sorted() => {
            Err(field.error("RTT threshold values should be in ascending order"))
        }
        () if thresholds.len() > 4 => Err(field.error("s2_auto should have no more than 4 RTT thresholds")),
        () if is_given && thresholds.is_empty() => {
            Err(field.error("s2_auto requires at least one RTT threshold above zero"))
        }
        () => Ok(thresholds),
    }
}
