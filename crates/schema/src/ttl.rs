//! The lifetime of one message.

use gannet_reason::{Code, Refusal};

use crate::{SECOND, parse_duration};

/// The value of `Nats-TTL` or `Nats-Schedule-TTL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// It is removed after this many seconds; at least 1.
    Seconds(u64),
    /// Not even `max_age` removes it.
    Never,
}

impl Ttl {
    /// Reads seconds, a duration of at least `1s` (cut to whole seconds) or `never`, or refuses with 10165.
    /// An empty value sets no lifetime.
    pub fn parse(value: &[u8]) -> Result<Option<Self>, Refusal> {
        let text = String::from_utf8_lossy(value);
        if text.eq_ignore_ascii_case("never") {
            return Ok(Some(Self::Never));
        }
        match parse_duration(&text) {
            Some(nanos @ SECOND..) => Ok(Some(Self::Seconds((nanos / SECOND) as u64))),
            // nats-server refuses `0`, which is a duration, and takes `00` for none.
            None if value.iter().all(|&digit| digit == b'0') => Ok(None),
            None if value.iter().all(u8::is_ascii_digit) => {
                Ok(Some(Self::Seconds(text.parse().unwrap_or(u64::MAX))))
            }
            _ => Err(Refusal::new(Code::MessageTtlInvalid)
                .cause(format_args!("{text:?} is not a lifetime of a second or more"))),
        }
    }

    /// When a message that was stored at `time` expires.
    pub fn deadline(self, time: i64) -> Option<i64> {
        match self {
            Self::Seconds(seconds) => {
                Some(time.saturating_add_unsigned(seconds.saturating_mul(SECOND as u64)))
            }
            Self::Never => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, ttl) in [
            ("", None),
            ("00", None),
            ("7", Some(Ttl::Seconds(7))),
            ("1.9s", Some(Ttl::Seconds(1))),
            ("1h1m", Some(Ttl::Seconds(3660))),
            ("NeVer", Some(Ttl::Never)),
            ("99999999999999999999999", Some(Ttl::Seconds(u64::MAX))),
        ] {
            assert_eq!(Ttl::parse(text.as_bytes()), Ok(ttl), "{text}");
        }
        for text in ["0", "0s", "999ms", "-1", "-1s", "+1", "1.5", "1d", "soon"] {
            assert_eq!(Ttl::parse(text.as_bytes()).unwrap_err().code(), Code::MessageTtlInvalid, "{text}");
        }
    }

    #[test]
    fn a_far_deadline_does_not_wrap() {
        assert_eq!(Ttl::Seconds(2).deadline(1), Some(2 * SECOND + 1));
        assert_eq!(Ttl::Seconds(u64::MAX).deadline(1), Some(i64::MAX));
        assert_eq!(Ttl::Never.deadline(1), None);
    }
}
