//! Random configurations, which both servers must refuse or complete in the same way.

use serde_json::{Value, json};

use super::{Agreed, Run, agree};
use crate::support::*;

pub const STREAMS: [&str; 3] = ["S", "T", "U"];
const STEPS: usize = 100;

impl Run {
    pub(super) fn configure(&mut self) -> Agreed {
        for _ in 0..STEPS {
            let name = self.pick(&STREAMS);
            let (operation, body) = match self.rng.u8(..10) {
                0..3 => (format!("STREAM.CREATE.{name}"), self.any_stream(name)),
                3..6 => (format!("STREAM.UPDATE.{name}"), self.any_stream(name)),
                6 => (format!("STREAM.DELETE.{name}"), Value::Null),
                _ => (format!("CONSUMER.CREATE.{name}.C"), self.any_consumer(name)),
            };
            self.story.push(format!("{operation} {body}"));
            let answers = self.sessions.each_mut().map(|js| {
                let mut reply = masked(js.api(&operation, body.clone()));
                json!([reply["error"].take(), reply["config"].take()])
            });
            // Of a cycle of origins and a bad transform, nats-server names the first and gannet the second.
            let [ours, theirs] =
                answers.each_ref().map(|answer| answer[0]["description"].as_str().unwrap_or_default());
            if !(theirs == "detected cycle" && (ours.contains("transform") || ours.contains("republish"))) {
                agree(answers)?;
            }
        }
        Ok(())
    }

    /// `base` with up to `most` of the changes in the array `choices`.
    fn varied(&mut self, base: Value, choices: &Value, most: usize) -> Value {
        let choices: Vec<_> = choices.as_array().unwrap().iter().collect();
        (0..self.rng.usize(..=most)).fold(base, |config, _| merged(config, self.pick(&choices).clone()))
    }

    fn any_origin(&mut self, own_name: &str) -> Value {
        let choices = json!([
            {"opt_start_seq": 2},
            {"filter_subject": format!("{}.a", self.pick(&STREAMS))},
            {"subject_transforms": [{"src": "S.*", "dest": "x.$1"}, {"src": self.pick(&["T.>", "S.a", "*.b"])}]},
            {"subject_transforms": [{"src": self.pick(&["S.>", "a..b", "a"]), "dest": "x"}]},
            {"external": {"api": self.pick(&["x", "$JS.API", "x.*"]), "deliver": self.pick(&["", "d", "d.>"])}},
            {"consumer": {"name": "D", "deliver_subject": self.pick(&["out", "out.*"])}},
        ]);
        let others: Vec<_> = STREAMS.into_iter().filter(|&name| name != own_name).collect();
        let base = json!({"name": self.pick(&others)});
        self.varied(base, &choices, 2)
    }

    fn any_stream(&mut self, name: &str) -> Value {
        let choices = json!([
            {"mirror": self.any_origin(name), "subjects": null},
            {"mirror": self.any_origin(name)},
            {"sources": [self.any_origin(name)]},
            {"sources": [self.any_origin(name), self.any_origin(name)], "subjects": null},
            {"subject_transform": {"src": format!("{name}.>"), "dest": self.pick(&["x.>", "x", "x..>"])}},
            {"republish": {"src": self.pick(&["", ">", "*.a"]), "dest": self.pick(&[">", "r.>", "r.$1"])}},
            {"subject_delete_marker_ttl": self.pick(&[-1, 1, SECOND, HOUR])},
            {"allow_msg_ttl": true}, {"allow_msg_counter": true}, {"allow_msg_schedules": true},
            {"allow_atomic": true}, {"allow_batched": true}, {"allow_direct": true}, {"allow_rollup_hdrs": true},
            {"storage": "memory"}, {"compression": "s2"}, {"persist_mode": "async"}, {"discard": "new"},
            {"retention": "interest"}, {"deny_purge": true}, {"max_age": SECOND}, {"first_seq": 5},
            {"pedantic": true},
        ]);
        self.varied(json!({"name": name, "subjects": [format!("{name}.>")]}), &choices, 3)
    }

    fn any_consumer(&mut self, stream: &str) -> Value {
        let policy = self.pick(&["overflow", "pinned_client", "prioritized"]);
        let choices = json!([
            {"priority_policy": policy, "priority_groups": ["g"]},
            {"priority_policy": policy, "priority_groups": ["g", self.pick(&["h", "", "a b"])]},
            {"priority_policy": policy}, {"priority_groups": ["g"]},
            {"priority_timeout": SECOND},
            {"ack_policy": "flow_control", "deliver_subject": "nobody"},
            {"ack_policy": "flow_control"}, {"deliver_subject": "nobody"},
            {"flow_control": true, "idle_heartbeat": self.pick(&[SECOND, HOUR])},
            {"max_ack_pending": -1}, {"ack_wait": HOUR}, {"max_deliver": 3},
        ]);
        let config = self.varied(consumer_config(json!({})), &choices, 3);
        json!({"stream_name": stream, "config": config, "pedantic": self.rng.u8(..5) == 0})
    }
}
