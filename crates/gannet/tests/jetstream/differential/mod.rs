//! The same random requests to gannet and to nats-server, whose answers must agree.
//!
//! `GANNET_REFERENCE_SERVER` names nats-server's binary. `GANNET_SEEDS=100..200` tries other seeds.

mod configs;
mod features;
mod headers;

use std::time::{Duration, Instant};

use fastrand::Rng;
use gannet_testkit::{Builder, Message};
use serde_json::{Value, json};

use crate::support::*;

const STEPS: usize = 150;
const SUBJECTS: [&str; 5] = ["s.a", "s.b", "s.c", "s.a.x", "s.b.x"];
const FILTERS: [&str; 6] = ["s.a", "s.b", "s.*", "s.*.x", "s.a.>", "s.>"];
const CONSUMERS: [&str; 2] = ["C", "D"];

/// How long nats-server gets to finish, in the background, what it has already confirmed.
const SETTLING: Duration = Duration::from_secs(3);

#[test]
fn random_requests_get_the_same_answers() {
    compare(|run| run.play(false));
}

#[test]
fn random_uses_of_optional_features_get_the_same_answers() {
    compare(|run| run.play(true));
}

#[test]
fn random_configurations_get_the_same_answers() {
    compare(Run::configure);
}

#[test]
fn random_faults_in_headers_get_the_same_answers_and_traces() {
    compare(Run::break_rules);
}

fn compare(play: fn(&mut Run) -> Agreed) {
    let Some(reference) = std::env::var_os("GANNET_REFERENCE_SERVER") else {
        eprintln!("skipped: GANNET_REFERENCE_SERVER is not set");
        return;
    };
    let servers = [builder().start(), Builder::exactly(reference).jetstream().start()];
    let mut failures = Vec::new();
    for seed in gannet_testkit::seeds(20) {
        let sessions = servers.each_ref().map(|server| Session(server.client()));
        let mut run = Run {
            sessions,
            rng: Rng::with_seed(seed),
            story: Vec::new(),
            unanswered: Vec::new(),
            last_seq: 0,
            fixed: json!({}),
        };
        if let Err(difference) = play(&mut run) {
            eprintln!("--- seed {seed} ---\n{}\n{difference}", run.story.join("\n"));
            failures.push(seed);
        }
        for session in &mut run.sessions {
            for name in configs::STREAMS {
                session.api(&format!("STREAM.DELETE.{name}"), Value::Null);
            }
        }
    }
    assert_eq!(failures, [0; 0], "the servers differ with these seeds");
}

type Agreed<T = ()> = Result<T, String>;

struct Run {
    /// The server under test, and the reference.
    sessions: [Session; 2],
    rng: Rng,
    story: Vec<String>,
    /// Deliveries, as each server made them.
    unanswered: Vec<[Message; 2]>,
    last_seq: u64,
    /// The part of the stream's configuration that stays.
    fixed: Value,
}

/// A server that does not answer ends the test with a panic, which needs its story too.
impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.story.join("\n"));
        }
    }
}

impl Run {
    fn play(&mut self, has_features: bool) -> Agreed {
        self.fixed = json!({"retention": self.pick(&["limits", "limits", "interest", "workqueue"])});
        if has_features {
            self.fixed = merged(self.fixed.clone(), self.fixed_features());
        }
        self.sessions.iter_mut().for_each(|js| js.subscribe("r.>", "republished"));
        let config = self.stream(has_features);
        self.call("STREAM.CREATE.S", config)?;
        for _ in 0..STEPS {
            match self.rng.u8(..100) {
                10..40 if has_features => self.use_feature()?,
                0..40 => self.publish()?,
                40..55 => self.pull()?,
                55..72 => self.answer(),
                72..80 => self.change_consumer()?,
                80..89 => self.get()?,
                89..94 => self.delete()?,
                94..98 => self.purge()?,
                _ => {
                    let config = self.stream(has_features);
                    self.call("STREAM.UPDATE.S", config)?;
                }
            }
            self.compare_state()?;
        }
        self.compare_contents()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Mostly a recent sequence; now and then one that is not given out yet.
    fn sequence(&mut self) -> u64 {
        self.rng.u64(self.last_seq.saturating_sub(10).max(1)..=self.last_seq + 1)
    }

    fn stream(&mut self, has_features: bool) -> Value {
        let features = if has_features { self.changing_features() } else { json!({}) };
        let limits = json!({
            "max_msgs": self.pick(&[0, 0, 5, 12]),
            "max_bytes": self.pick(&[0, 0, 0, 700]),
            "max_msgs_per_subject": self.pick(&[0, 0, 1, 3]),
            "max_msg_size": self.pick(&[0, 0, 70]),
            "discard": self.pick(&["old", "old", "new"]),
            "allow_rollup_hdrs": self.rng.bool(),
            "allow_direct": true,
        });
        stream_config(merged(merged(limits, features), self.fixed.clone()))
    }

    fn publish(&mut self) -> Agreed {
        let (subject, size) = (self.pick(&SUBJECTS), self.rng.usize(..50));
        let header = match self.rng.u8(..20) {
            0..3 => Some(("Nats-Msg-Id", self.rng.u8(..12).to_string())),
            3 => Some(("Nats-Expected-Last-Sequence", (self.last_seq + self.rng.u64(..2)).to_string())),
            4 => Some(("Nats-Expected-Last-Subject-Sequence", (self.sequence() - 1).to_string())),
            5 => {
                self.acknowledge_everything();
                self.delete_snapshot_readers()?;
                Some(("Nats-Rollup", self.pick(&["sub", "sub", "sub", "all"]).to_owned()))
            }
            _ => None,
        };
        let headers: Vec<_> = header.iter().map(|(name, value)| (*name, value.as_str())).collect();
        self.store(subject, &headers, size)
    }

    fn store(&mut self, subject: &str, headers: &[(&str, &str)], size: usize) -> Agreed {
        let ack = self.both(format!("publish {subject} {headers:?}, {size} bytes"), |js| {
            js.try_put(subject, headers, "x".repeat(size))
        })?;
        self.note(&ack);
        Ok(())
    }

    fn note(&mut self, ack: &Value) {
        self.last_seq = self.last_seq.max(ack["seq"].as_u64().unwrap());
    }

    fn get(&mut self) -> Agreed {
        let request = match self.rng.u8(..3) {
            0 => json!({"seq": self.sequence()}),
            1 => json!({"last_by_subj": self.pick(&FILTERS)}),
            _ => json!({"seq": self.sequence(), "next_by_subj": self.pick(&FILTERS)}),
        };
        self.call("STREAM.MSG.GET.S", request.clone())?;
        self.both(format!("DIRECT.GET.S {request}"), |js| {
            describe(&js.call("DIRECT.GET.S", request.clone()))
        })?;
        Ok(())
    }

    /// Which error a missing message gets depends on how nats-server's blocks lie, so only success counts.
    fn delete(&mut self) -> Agreed {
        let request = json!({"seq": self.sequence(), "no_erase": self.rng.u8(..5) > 0});
        self.both(format!("STREAM.MSG.DELETE.S {request}"), |js| {
            js.api("STREAM.MSG.DELETE.S", request.clone())["success"].take()
        })?;
        Ok(())
    }

    fn purge(&mut self) -> Agreed {
        let mut request = match self.rng.u8(..3) {
            0 => json!({}),
            1 => json!({"seq": self.sequence()}),
            _ => json!({"keep": self.rng.u8(1..4)}),
        };
        if self.rng.u8(..3) > 0 {
            request["filter"] = self.pick(&FILTERS).into();
        }
        self.acknowledge_everything();
        self.compare_state()?;
        if self.purges_one_by_wildcard(&request) {
            return Ok(());
        }
        self.delete_snapshot_readers()?;
        self.call("STREAM.PURGE.S", request)
    }

    /// nats-server then takes the filter for the message's subject, and tells the wrong consumers.
    fn purges_one_by_wildcard(&mut self, request: &Value) -> bool {
        let Some(filter) = request["filter"].as_str().filter(|filter| filter.contains(['*', '>'])) else {
            return false;
        };
        let end = request["seq"].as_u64().unwrap_or(u64::MAX);
        let matching = self.sessions[1].matching("S", filter);
        let count = matching.iter().filter(|message| message["seq"].as_u64().unwrap() < end).count();
        count as u64 == request["keep"].as_u64().unwrap_or(0) + 1
    }

    /// After a purge or roll-up, nats-server miscounts and skips messages of a consumer that began `last_per_subject`.
    fn delete_snapshot_readers(&mut self) -> Agreed {
        for name in CONSUMERS {
            let info = self.sessions[1].api(&format!("CONSUMER.INFO.S.{name}"), Value::Null);
            if info["config"]["deliver_policy"] == "last_per_subject" {
                self.call(&format!("CONSUMER.DELETE.S.{name}"), Value::Null)?;
            }
        }
        Ok(())
    }

    fn change_consumer(&mut self) -> Agreed {
        let name = self.pick(&CONSUMERS);
        if self.rng.u8(..4) == 0 {
            let prefix = format!("$JS.ACK.S.{name}.");
            self.unanswered.retain(|[message, _]| !message.reply.as_ref().unwrap().starts_with(&prefix));
            return self.call(&format!("CONSUMER.DELETE.S.{name}"), Value::Null);
        }
        let mut config = json!({
            "durable_name": name,
            "ack_policy": self.pick(&["explicit", "explicit", "explicit", "all", "none"]),
            "deliver_policy": self.pick(&["all", "all", "all", "last", "new", "by_start_sequence", "last_per_subject"]),
            "ack_wait": HOUR,
        });
        if config["deliver_policy"] == "by_start_sequence" {
            config["opt_start_seq"] = self.sequence().into();
        }
        match self.rng.u8(..4) {
            0 => {}
            1 => config["filter_subjects"] = json!(["s.c", self.pick(&FILTERS)]),
            _ => config["filter_subject"] = self.pick(&FILTERS).into(),
        }
        let request = json!({"stream_name": "S", "action": "create", "config": config});
        self.both(format!("CONSUMER.CREATE.S.{name} {request}"), |js| {
            let mut reply = masked(js.api(&format!("CONSUMER.CREATE.S.{name}"), request.clone()));
            json!([reply["error"].take(), reply["config"].take(), reply["num_pending"].take()])
        })?;
        Ok(())
    }

    fn pull(&mut self) -> Agreed {
        let (name, batch) = (self.pick(&CONSUMERS), self.rng.usize(1..5));
        let info = self.sessions[1].api(&format!("CONSUMER.INFO.S.{name}"), Value::Null);
        if info.get("error").is_some() {
            return Ok(());
        }
        let mut answers = Vec::new();
        self.both(format!("pull {batch} from {name}"), |js| {
            let inbox = js.pull_from(name, json!({"batch": batch, "no_wait": true}));
            let mut messages: Vec<Message> = Vec::new();
            while messages.len() < batch && messages.last().is_none_or(|last| last.status().is_none()) {
                messages.push(js.next_message_on(&inbox));
            }
            let described = messages.iter().map(describe).collect();
            answers.push(messages);
            described
        })?;
        let pairs = answers.remove(0).into_iter().zip(answers.remove(0));
        let mut deliveries = pairs.filter(|(message, _)| message.reply.is_some()).map(<[Message; 2]>::from);
        match info["config"]["ack_policy"].as_str() {
            Some("explicit") => self.unanswered.extend(deliveries),
            // At once, since nats-server takes the removal of one such message as an ack of all before it.
            Some("all") => {
                if let Some(last) = deliveries.next_back() {
                    self.send_answer(&last, "+ACK");
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn answer(&mut self) {
        if self.unanswered.is_empty() {
            return;
        }
        let messages = self.unanswered.remove(self.rng.usize(..self.unanswered.len()));
        let body = self.pick(&["+ACK", "+ACK", "+ACK", "-NAK", "+TERM", "+WPI"]);
        self.send_answer(&messages, body);
        if matches!(body, "-NAK" | "+WPI") {
            self.unanswered.push(messages);
        }
    }

    /// Comes before a purge or roll-up, in which nats-server forgets naks and goes on counting purged
    /// messages as unacknowledged.
    fn acknowledge_everything(&mut self) {
        for messages in std::mem::take(&mut self.unanswered) {
            self.send_answer(&messages, "+ACK");
        }
    }

    fn send_answer(&mut self, messages: &[Message; 2], body: &str) {
        self.story.push(format!("{body} to {}", messages[1].reply.as_ref().unwrap()));
        for (session, message) in self.sessions.iter_mut().zip(messages) {
            session.answer(message, body);
        }
    }

    fn compare_state(&mut self) -> Agreed {
        let deadline = Instant::now() + SETTLING;
        loop {
            let outcome = agree(self.sessions.each_mut().map(snapshot));
            if outcome.is_ok() || Instant::now() > deadline {
                return outcome.map(drop);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// What is stored in the end, and all that was republished on the way.
    fn compare_contents(&mut self) -> Agreed {
        self.both("list the stream".to_owned(), |js| js.listing("S").into())?;
        let expected = self.sessions[1].drain().into_iter().filter(|message| message.sid == "republished");
        for message in expected {
            agree([describe(&self.sessions[0].next_message_on("republished")), describe(&message)])?;
        }
        Ok(())
    }

    fn call(&mut self, operation: &str, body: Value) -> Agreed {
        let without_state = json!({"state": null});
        self.both(format!("{operation} {body}"), |js| {
            merged(masked(js.api(operation, body.clone())), without_state.clone())
        })?;
        Ok(())
    }

    fn both(&mut self, step: String, ask: impl FnMut(&mut Session) -> Value) -> Agreed<Value> {
        self.story.push(step);
        agree(self.sessions.each_mut().map(ask))
    }
}

fn agree([ours, theirs]: [Value; 2]) -> Agreed<Value> {
    if ours == theirs { Ok(ours) } else { Err(format!("under test: {ours}\n reference: {theirs}")) }
}

/// The stream's state, and of each consumer what does not depend on when nats-server last looked.
fn snapshot(js: &mut Session) -> Value {
    let mut state =
        js.ok("STREAM.INFO.S", json!({"deleted_details": true, "subjects_filter": ">"}))["state"].take();
    if state["last_seq"] == 0 {
        // nats-server lists the sequence 0 as deleted in a stream that never had a message.
        state = merged(state, json!({"deleted": null, "num_deleted": null}));
    }
    let consumers = CONSUMERS.map(|name| {
        let info = js.api(&format!("CONSUMER.INFO.S.{name}"), Value::Null);
        json!({
            "deliveries": info["delivered"]["consumer_seq"],
            "num_ack_pending": info["num_ack_pending"],
            "num_pending": info["num_pending"],
        })
    });
    json!({"state": merged(state, json!({"first_ts": null, "last_ts": null})), "consumers": consumers})
}

fn describe(message: &Message) -> Value {
    let headers = plain_headers(message);
    let headers: Vec<_> = headers.lines().filter(|line| !line.starts_with("Nats-Time-Stamp:")).collect();
    let delivery = message.reply.as_ref().map(|_| format!("{} {:?}", message.subject, delivery(message)));
    json!([delivery, headers, message.text()])
}
