//! The steps that use a stream's optional features. None of them starts a timer that runs out in a test.

use serde_json::{Value, json};

use super::headers::borrowed;
use super::{Agreed, CONSUMERS, FILTERS, Run, SUBJECTS, describe};
use crate::support::*;
use crate::{atomic, direct_batches};

pub(super) type Header = (&'static str, String);

impl Run {
    /// What an update cannot change.
    pub(super) fn fixed_features(&mut self) -> Value {
        let family = match self.rng.u8(..4) {
            0 => json!({"allow_msg_counter": true, "retention": "limits", "discard": "old"}),
            1 => json!({"allow_msg_schedules": true, "allow_msg_ttl": true, "discard": "old"}),
            2 => json!({"subject_delete_marker_ttl": 2 * HOUR}),
            _ => json!({}),
        };
        merged(family, json!({"storage": self.pick(&["file", "file", "memory"])}))
    }

    pub(super) fn changing_features(&mut self) -> Value {
        let transform = json!({"src": "s.*.x", "dest": self.pick(&["s.$1", "s.c", "s.{{partition(2,1)}}"])});
        let republish = json!({"src": "s.*", "dest": "r.$1", "headers_only": self.rng.bool()});
        json!({
            "allow_atomic": self.rng.u8(..8) > 0,
            "allow_batched": self.rng.u8(..8) > 0,
            "compression": self.pick(&["none", "s2"]),
            "subject_transform": self.rng.bool().then_some(transform),
            "republish": self.rng.bool().then_some(republish),
        })
    }

    pub(super) fn use_feature(&mut self) -> Agreed {
        match self.rng.u8(..12) {
            0..5 => self.publish_with_feature(),
            choice @ 5..8 => {
                let messages = self.messages();
                if choice < 7 { self.atomic_batch(&messages) } else { self.fast_batch(messages) }
            }
            8..11 => self.get_batch(),
            _ => self.reset(),
        }
    }

    /// Mostly what the stream takes.
    fn headers(&mut self) -> Vec<Header> {
        let mut headers = Vec::new();
        if (self.fixed["allow_msg_counter"] == true) == (self.rng.u8(..20) > 0) {
            headers.push(("Nats-Incr", self.rng.i8(..).to_string()));
        }
        match self.rng.u8(..16) {
            0..2 => headers.push(("Nats-Msg-Id", self.rng.u8(..12).to_string())),
            2..4 => headers.push(("Nats-TTL", self.pick(&["1h", "9000", "never"]).to_owned())),
            // nats-server does not read the lifetime of a message that no consumer has interest in.
            6 if self.fixed["retention"] != "interest" => headers.push(("Nats-TTL", "0".to_owned())),
            4 => headers.push(("Nats-Expected-Last-Sequence", self.last_seq.to_string())),
            5 => headers.push(("Nats-Expected-Last-Subject-Sequence", (self.sequence() - 1).to_string())),
            _ => {}
        }
        headers
    }

    fn publish_with_feature(&mut self) -> Agreed {
        let (subject, mut headers) = (self.pick(&SUBJECTS), self.headers());
        if self.rng.u8(..5) == 0 {
            // A schedule rolls up its subject.
            self.acknowledge_everything();
            let when = self.pick(&["@at 2200-01-01T00:00:00Z", "@every 24h", "@every 1ms"]);
            headers.push(("Nats-Schedule", when.to_owned()));
            headers.push(("Nats-Schedule-Target", self.pick(&SUBJECTS).to_owned()));
        }
        self.store(subject, &borrowed(&headers), 0)
    }

    pub(super) fn atomic_batch(&mut self, messages: &[(&str, Vec<Header>)]) -> Agreed {
        let headers: Vec<_> = messages.iter().map(|(_, headers)| borrowed(headers)).collect();
        let messages: Vec<_> =
            messages.iter().zip(&headers).map(|((subject, _), headers)| (*subject, &headers[..])).collect();
        let ack = self.both(format!("atomic batch {messages:?}"), |js| atomic::batch(js, &messages))?;
        self.note(&ack);
        Ok(())
    }

    /// Gaps are allowed, so that each batch runs to its commit.
    pub(super) fn fast_batch(&mut self, mut messages: Vec<(&str, Vec<Header>)>) -> Agreed {
        // Here nats-server may compare with a last sequence that the stream has not reached.
        for (_, headers) in &mut messages {
            headers.retain(|(name, _)| *name != "Nats-Expected-Last-Sequence");
        }
        let replies = self.both(format!("fast batch {messages:?}"), |js| {
            let inbox = js.new_inbox();
            js.subscribe(&format!("{inbox}.>"), &format!("{inbox}.fast"));
            let reply = |seq, operation| format!("{inbox}.b.100.ok.{seq}.{operation}.$FI");
            for ((subject, headers), seq) in messages.iter().zip(1..) {
                js.publish_with(subject, Some(&reply(seq, u8::from(seq > 1))), &borrowed(headers), "");
            }
            js.publish_with("s.a", Some(&reply(messages.len() + 1, 3)), &[], "");
            let mut replies = Vec::new();
            loop {
                let message = js.next_message_on(&format!("{inbox}.fast"));
                replies.push(message.json());
                if message.json().get("type").is_none()
                    && (message.subject.ends_with(".3.$FI") || message.json().get("batch").is_some())
                {
                    return replies.into();
                }
            }
        })?;
        self.note(replies.as_array().unwrap().last().unwrap());
        Ok(())
    }

    fn messages(&mut self) -> Vec<(&'static str, Vec<Header>)> {
        (0..self.rng.u8(1..5)).map(|_| (self.pick(&SUBJECTS), self.headers())).collect()
    }

    fn get_batch(&mut self) -> Agreed {
        let (seq, filter) = (self.sequence(), self.pick(&FILTERS));
        let request = match self.rng.u8(..4) {
            0 => json!({"seq": seq}),
            1 => json!({"seq": seq, "next_by_subj": filter}),
            2 => json!({"multi_last": [filter, self.pick(&SUBJECTS)]}),
            // nats-server's file store finds nothing up to a sequence that it does not hold.
            _ => {
                json!({"multi_last": [filter], "up_to_seq": self.sessions[1].held().iter().find(|&&held| held >= seq)})
            }
        };
        let request =
            merged(request, json!({"batch": self.rng.u8(1..6), "max_bytes": self.pick(&[0, 0, 60])}));
        self.both(format!("DIRECT.GET.S {request}"), |js| {
            direct_batches::replies(js, &request).iter().map(describe).collect()
        })?;
        Ok(())
    }

    fn reset(&mut self) -> Agreed {
        let name = self.pick(&CONSUMERS);
        // nats-server does not answer for a consumer that is not there.
        if self.sessions[1].api(&format!("CONSUMER.INFO.S.{name}"), Value::Null).get("error").is_some() {
            return Ok(());
        }
        self.acknowledge_everything();
        self.compare_state()?;
        // After a reset to the first sequence, nats-server may report the state from before it.
        let request = json!({"seq": self.sequence().clamp(2, self.last_seq.max(2))});
        self.both(format!("CONSUMER.RESET.S.{name} {request}"), |js| {
            let mut reply = js.api(&format!("CONSUMER.RESET.S.{name}"), request.clone());
            json!([reply["error"].take(), reply["reset_seq"].take()])
        })?;
        Ok(())
    }
}
