//! Messages with several faults at once, which show the order of a stream's checks, and traces of them.

use serde_json::{Value, json};

use super::features::Header;
use super::{Agreed, Run, STEPS, SUBJECTS};
use crate::support::*;

impl Run {
    pub(super) fn break_rules(&mut self) -> Agreed {
        self.fixed = merged(json!({"retention": "limits"}), self.fixed_features());
        let config = self.stream(true);
        self.call(
            "STREAM.CREATE.S",
            merged(
                config,
                json!({"max_msg_size": null, "max_bytes": null, "max_msgs": null, "republish": null}),
            ),
        )?;
        for _ in 0..STEPS {
            let messages: Vec<_> =
                (0..self.rng.u8(1..3)).map(|_| (self.pick(&SUBJECTS), self.faults())).collect();
            match self.rng.u8(..4) {
                0 => self.store(messages[0].0, &borrowed(&messages[0].1), 0)?,
                1 => self.trace(messages[0].0, &messages[0].1)?,
                2 => self.atomic_batch(&messages)?,
                _ => self.fast_batch(messages)?,
            }
        }
        self.compare_contents()
    }

    fn faults(&mut self) -> Vec<Header> {
        let choices: [(_, &[&str]); 11] = [
            ("Nats-Incr", &["1", "1", "x"]),
            ("Nats-Expected-Stream", &["S", "T"]),
            ("Nats-TTL", &["3h", "soon"]),
            ("Nats-Expected-Last-Subject-Sequence", &["0", "9999"]),
            ("Nats-Expected-Last-Subject-Sequence-Subject", &["s.none"]),
            ("Nats-Expected-Last-Sequence", &["9998"]),
            ("Nats-Schedule", &["@every 24h", "often"]),
            ("Nats-Stream-Source", &["T 1 > >"]),
            ("Nats-Msg-Id", &["1", "2"]),
            ("Nats-Rollup", &["some"]),
            ("Nats-Request-Info", &["{}"]),
        ];
        let mut headers = Vec::new();
        for (name, values) in choices {
            if self.rng.u8(..5) == 0 {
                headers.push((name, self.pick(values).to_owned()));
            }
        }
        headers
    }

    fn trace(&mut self, subject: &str, headers: &[Header]) -> Agreed {
        let mut headers = borrowed(headers);
        // nats-server's dry run ends before it reads the lifetime.
        if self.rng.bool() && !headers.contains(&("Nats-TTL", "soon")) {
            headers.push(("Nats-Trace-Only", "true"));
        }
        self.both(format!("trace {subject} {headers:?}"), |js| {
            js.subscribe("traces", "traces");
            js.publish_with(subject, None, &[&headers[..], &[("Nats-Trace-Dest", "traces")]].concat(), "");
            let mut trace = masked(js.next_message_on("traces").json());
            trace["events"][0]["cid"] = Value::Null;
            json!([trace["request"], trace["events"]])
        })?;
        Ok(())
    }
}

pub(super) fn borrowed(headers: &[Header]) -> Vec<(&str, &str)> {
    headers.iter().map(|(name, value)| (*name, value.as_str())).collect()
}
