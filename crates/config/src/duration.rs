//! Go's duration syntax, such as `1m30s`.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;

/// Reads numbers with the units `ns`, `us`, `ms`, `s`, `m` and `h`. `None` if the text is
/// malformed, negative, or beyond the 292 years that the wire's signed nanoseconds can hold.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        nanos += scale(number, unit_nanos(unit)?)?;
        let total = i64::try_from(nanos).ok()?;
        if after.is_empty() {
            return Some(Duration::from_nanos(total.unsigned_abs()));
        }
        rest = after;
    }
}

fn unit_nanos(unit: &str) -> Option<u128> {
    Some(match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    })
}

/// A decimal number times `unit`, rounded down.
fn scale(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    let part = fraction.bytes().rev().fold(0, |sum, digit| (sum + u128::from(digit - b'0') * unit) / 10);
    Some(u128::from(whole) * unit + part)
}
