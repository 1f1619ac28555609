//! What a client answers to a delivery.

use serde::Deserialize;

use crate::{json, parse_duration};

/// The body of a message to a delivery's reply subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack<'a> {
    /// Empty, `+ACK` or `+OK`: done.
    Done,
    /// `-NAK`: deliver it again after `delay` nanoseconds. A delay that is absent or unreadable is 0.
    Nak { delay: i64 },
    /// `+WPI`: start the ack wait again.
    Progress,
    /// `+TERM`: never deliver it again.
    Term { reason: &'a [u8] },
    /// `+NXT`: done, and a [pull](crate::PullRequest) to the reply subject, which gets no other answer.
    Next { pull: &'a [u8] },
    /// Anything else. It has no effect, but is answered like the others.
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NakOptions {
    delay: i64,
}

impl<'a> Ack<'a> {
    /// Reads the payload.
    #[inline]
    pub fn parse(body: &'a [u8]) -> Self {
        match body {
            b"" | b"+ACK" => Self::Done,
            _ => Self::parse_rare(body),
        }
    }

    fn parse_rare(body: &'a [u8]) -> Self {
        match body {
            b"+OK" => Self::Done,
            b"+WPI" => Self::Progress,
            [b'+', b'N', b'X', b'T', pull @ ..] => Self::Next { pull },
            [b'+', b'T', b'E', b'R', b'M', reason @ ..] => Self::Term { reason: reason.trim_ascii() },
            [b'-', b'N', b'A', b'K', delay @ ..] => {
                Self::Nak { delay: parse_delay(delay.trim_ascii()).unwrap_or(0).max(0) }
            }
            _ => Self::Unknown,
        }
    }
}

fn parse_delay(text: &[u8]) -> Option<i64> {
    match text {
        [b'{', ..] => json::parse_frequent(text).ok().map(|NakOptions { delay }| delay),
        _ => parse_duration(str::from_utf8(text).ok()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        for (body, ack) in [
            ("", Ack::Done),
            ("+ACK", Ack::Done),
            ("+OK", Ack::Done),
            ("+WPI", Ack::Progress),
            ("-NAK", Ack::Nak { delay: 0 }),
            ("-NAK 1.5ms", Ack::Nak { delay: 1_500_000 }),
            (r#"-NAK {"Delay": 7, "why": "busy"}"#, Ack::Nak { delay: 7 }),
            ("-NAK -1s", Ack::Nak { delay: 0 }),
            ("-NAK soon", Ack::Nak { delay: 0 }),
            ("+TERM", Ack::Term { reason: b"" }),
            ("+TERM  too late ", Ack::Term { reason: b"too late" }),
            ("+NXT 5", Ack::Next { pull: b" 5" }),
            ("+ACK ", Ack::Unknown),
            ("+ack", Ack::Unknown),
        ] {
            assert_eq!(Ack::parse(body.as_bytes()), ack, "{body}");
        }
    }
}
