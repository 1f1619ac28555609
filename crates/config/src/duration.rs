//! Go's duration syntax, such as `1m30s`.

use std::time::Duration;

/// Reads numbers with the units `ns`, `us`, `ms`, `s`, `m` and `h`. `None` if the text is
/// malformed, negative, or beyond the 292 years that the wire's signed nanoseconds can hold.
pub fn parse_duration(text: &str) -> Option<Duration> {
    gannet_schema::parse_duration(text)?.try_into().ok().map(Duration::from_nanos)
}
