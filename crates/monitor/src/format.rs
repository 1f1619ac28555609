//! Values as nats-server writes them.

use std::time::{Duration, SystemTime};

use gannet_config::WriteTimeout;
use gannet_router::census::Flow;
use gannet_schema::{Timestamp, format_duration};
use serde_json::{Map, Value, json};

/// A field that is `null` is left out, as nats-server leaves out empty ones.
pub(crate) fn present_fields(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { unreachable!("every part is an object") };
    fields.retain(|_, value| !value.is_null());
    fields
}

/// The same for those that are false, zero or empty too.
pub(crate) fn set_fields(object: Value) -> Map<String, Value> {
    let mut fields = present_fields(object);
    fields.retain(|_, value| match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => *value != false && *value != 0,
    });
    fields
}

/// The fields of `always` that are present, and those of `if_set` that are set.
pub(crate) fn object(always: Value, if_set: Value) -> Value {
    Value::Object(present_fields(always).into_iter().chain(set_fields(if_set)).collect())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn moment(time: SystemTime) -> Timestamp {
    Timestamp(nanos(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
}

pub(crate) fn now() -> Timestamp {
    moment(SystemTime::now())
}

pub(crate) fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// To the microsecond. Only one that has not been measured is zero.
pub(crate) fn round_trip(time: Option<Duration>) -> String {
    format_duration(time.map_or(0, |time| nanos(time).max(1000) / 1000 * 1000))
}

/// Go writes 2.0 as `2`, and some readers take the field for an integer.
pub(crate) fn number(value: f64) -> Value {
    if value.fract() == 0.0 { json!(value as u64) } else { json!(value) }
}

pub(crate) fn flow(Flow { messages, bytes }: Flow) -> Value {
    json!({ "msgs": messages, "bytes": bytes })
}

pub(crate) fn write_timeout(policy: WriteTimeout) -> Option<&'static str> {
    match policy {
        WriteTimeout::Default => None,
        WriteTimeout::Close => Some("close"),
        WriteTimeout::Retry => Some("retry"),
    }
}

/// Such as `1d0h3m4s`: every unit from the largest that is not zero.
pub(crate) fn uptime(elapsed: Duration) -> String {
    let seconds = elapsed.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    let larger = [(days / 365, 'y'), (days % 365, 'd'), (hours % 24, 'h'), (minutes % 60, 'm')];
    let shown = larger.into_iter().skip_while(|(count, _)| *count == 0).chain([(seconds % 60, 's')]);
    shown.map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uptime_starts_at_its_largest_unit() {
        for (seconds, text) in [(0, "0s"), (60, "1m0s"), (86_584, "1d0h3m4s"), (31_536_001, "1y0d0h0m1s")] {
            assert_eq!(uptime(Duration::from_secs(seconds)), text);
        }
    }
}
