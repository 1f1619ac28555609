//! Moments, as the API writes them.

use std::fmt;

use jiff::civil;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::SECOND;

const UNSET_TEXT: &str = "0001-01-01T00:00:00Z";
const UNSET_NANOS: i128 = -62_135_596_800 * SECOND as i128;

/// Nanoseconds since the Unix epoch. 0 is unset, which the API writes as the year 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// No time at all.
    pub const UNSET: Self = Self(0);

    /// Reads RFC 3339. Times before 1677 or after 2262 become the nearest that fits.
    pub fn parse(text: &str) -> Option<Self> {
        // In pieces, because the last day of 9999, a common "never", is beyond jiff's own instants.
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time()?);
        let since_epoch = local.duration_since(civil::datetime(1970, 1, 1, 0, 0, 0, 0));
        let nanos =
            (since_epoch - pieces.to_numeric_offset()?.duration_since(jiff::tz::Offset::UTC)).as_nanos();
        if nanos == UNSET_NANOS {
            return Some(Self::UNSET);
        }
        Some(Self(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
    }
}

/// RFC 3339 in UTC, with as many fractional digits as are needed.
impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::UNSET {
            return formatter.write_str(UNSET_TEXT);
        }
        let instant =
            jiff::Timestamp::from_nanosecond(self.0.into()).expect("every i64 is within jiff's range");
        write!(formatter, "{instant}")
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| de::Error::custom(format_args!("parsing time {text:?} as RFC 3339")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_written_as_go_writes_it() {
        for (nanos, text) in [
            (0, "0001-01-01T00:00:00Z"),
            (1, "1970-01-01T00:00:00.000000001Z"),
            (1_700_000_000 * SECOND, "2023-11-14T22:13:20Z"),
            (1_700_000_000_120_000_000, "2023-11-14T22:13:20.12Z"),
            (i64::MAX, "2262-04-11T23:47:16.854775807Z"),
            (i64::MIN, "1677-09-21T00:12:43.145224192Z"),
        ] {
            assert_eq!(Timestamp(nanos).to_string(), text);
            assert_eq!(Timestamp::parse(text), Some(Timestamp(nanos)));
        }
    }

    #[test]
    fn offsets_count_and_far_times_saturate() {
        assert_eq!(Timestamp::parse("2023-11-14T23:43:20+01:30"), Some(Timestamp(1_700_000_000 * SECOND)));
        assert_eq!(Timestamp::parse("9999-12-31T23:59:59.999999999Z"), Some(Timestamp(i64::MAX)));
        assert_eq!(Timestamp::parse("1000-01-01T00:00:00Z"), Some(Timestamp(i64::MIN)));
    }

    #[test]
    fn a_moment_needs_a_date_a_time_and_a_zone() {
        for text in ["", "now", "2023-11-14", "2023-11-14T22:13:20", "2023-02-30T00:00:00Z"] {
            assert_eq!(Timestamp::parse(text), None, "{text}");
        }
    }
}
