//! Batches that are stored as they come, with an ack now and then.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::restart::again;
use crate::support::*;

const START: u8 = 0;
const APPEND: u8 = 1;
const COMMIT: u8 = 2;
const COMMIT_WITHOUT: u8 = 3;
const PING: u8 = 4;

/// One batch, named `b`.
struct Batch {
    server: Server,
    js: Session,
    /// The flow and the gap mode.
    options: &'static str,
}

impl Batch {
    fn new(options: &'static str) -> Self {
        let (server, mut js) = start_with_stream(json!({"allow_batched": true}));
        js.subscribe("fast.>", "fast");
        Self { server, js, options }
    }

    fn send_with(&mut self, seq: u64, operation: u8, headers: &[(&str, &str)]) {
        let reply = format!("fast.b.{}.{seq}.{operation}.$FI", self.options);
        self.js.publish_with("s.a", Some(&reply), headers, seq.to_string());
    }

    fn send(&mut self, seq: u64, operation: u8) {
        self.send_with(seq, operation, &[]);
    }

    fn reply(&mut self) -> Value {
        self.js.next_message_on("fast").json()
    }

    /// Starts it, and waits for the first ack.
    fn start(&mut self) -> Value {
        self.send(1, START);
        self.reply()
    }
}

fn ack(seq: u64, msgs: u64) -> Value {
    json!({"type": "ack", "seq": seq, "msgs": msgs})
}

fn end(seq: u64, count: u64) -> Value {
    json!({"stream": "S", "seq": seq, "batch": "b", "count": count})
}

#[test]
fn a_batch_must_be_allowed_well_formed_and_known() {
    let Batch { server: _server, mut js, .. } = Batch::new("");
    assert_eq!(js.info_of("S")["config"]["metadata"]["_nats.req.level"], "4");
    let code = |js: &mut Session, tokens: &str| {
        js.publish_with("s.a", Some(&format!("fast.{tokens}.$FI")), &[], "");
        error(&js.next_message_on("fast").json()).0
    };
    for tokens in ["b.5.ok.1.9", "b.5.ok.2.0", "b.5.ok.1.1", "b.5.ok.1.3", "b.5.maybe.1.0", "5.ok.1.0"] {
        assert_eq!(code(&mut js, tokens), 10206, "{tokens}");
    }
    assert_eq!(code(&mut js, &format!("{}.5.ok.1.0", "b".repeat(65))), 10207);
    assert_eq!(["b.5.ok.2.1", "b.5.ok.1.4"].map(|tokens| code(&mut js, tokens)), [10208; 2]);
    js.update_stream(json!({}));
    assert_eq!((code(&mut js, "b.5.ok.1.0"), js.span()), (10205, [0, 0, 0]));
}

#[test]
fn an_ack_comes_at_the_start_at_each_flow_and_at_the_end() {
    let mut batch = Batch::new("2.fail");
    batch.js.fill("x");
    assert_eq!(batch.start(), ack(0, 2));
    for seq in [2, 4] {
        batch.send(seq, APPEND);
        assert_eq!(batch.reply(), ack(seq, 2));
        assert_eq!(batch.js.span()[2], seq + 1);
        batch.send(seq + 1, if seq == 4 { COMMIT } else { APPEND });
    }
    assert_eq!(batch.reply(), end(6, 5));
    assert_eq!(batch.js.listing("S")[4..], ["5 s.a 4", "6 s.a 5"]);
    batch.send(6, APPEND);
    assert_eq!(error(&batch.reply()), (10208, "batch publish ID unknown"));
}

#[test]
fn a_batch_may_be_one_message_or_end_without_one() {
    let mut batch = Batch::new("10.fail");
    batch.send(1, COMMIT);
    assert_eq!(batch.reply(), end(1, 1));
    batch.start();
    batch.send(2, APPEND);
    batch.send(3, COMMIT_WITHOUT);
    assert_eq!((batch.reply(), batch.js.span()), (end(3, 2), [3, 1, 3]));
}

#[test]
fn a_gap_ends_the_batch_unless_gaps_are_allowed() {
    for (options, last) in [("10.fail", end(1, 1)), ("10.ok", end(2, 4))] {
        let mut batch = Batch::new(options);
        batch.start();
        batch.send(4, COMMIT);
        assert_eq!([batch.reply(), batch.reply()], [json!({"type": "gap", "last_seq": 2, "seq": 4}), last]);
    }
}

#[test]
fn a_refused_message_ends_the_batch_unless_gaps_are_allowed() {
    let refused = [("Nats-Expected-Stream", "T")];
    let refusal = json!({"code": 400, "err_code": 10060, "description": "expected stream does not match"});
    for (options, last) in [("10.fail", end(1, 1)), ("10.ok", end(2, 3))] {
        let mut batch = Batch::new(options);
        batch.start();
        batch.send_with(2, APPEND, &refused);
        batch.send(3, COMMIT);
        assert_eq!(
            [batch.reply(), batch.reply()],
            [json!({"type": "err", "seq": 2, "error": refusal}), last]
        );
    }
    let mut batch = Batch::new("10.fail");
    batch.send_with(1, COMMIT, &refused);
    assert_eq!(batch.reply(), json!({"error": refusal, "stream": "S", "seq": 0}));
}

#[test]
fn a_repeated_id_is_passed_over_in_silence() {
    let mut batch = Batch::new("10.fail");
    batch.js.put_with("s.a", &[("Nats-Msg-Id", "1")], "");
    batch.start();
    batch.send_with(2, APPEND, &[("Nats-Msg-Id", "1")]);
    batch.send(3, COMMIT);
    assert_eq!(batch.reply(), end(3, 3));
}

#[test]
fn a_ping_repeats_the_last_ack_and_reveals_a_lost_tail() {
    let mut batch = Batch::new("2.fail");
    batch.start();
    batch.send(2, APPEND);
    assert_eq!(batch.reply(), ack(2, 2));
    batch.send(2, PING);
    assert_eq!(batch.reply(), ack(2, 2));
    batch.send(3, PING);
    assert_eq!([batch.reply(), batch.reply()], [json!({"type": "gap", "last_seq": 3, "seq": 4}), end(2, 2)]);
}

#[test]
fn what_an_ack_covers_survives_a_kill() {
    let mut batch = Batch::new("100.fail");
    batch.start();
    (2..=150).for_each(|seq| batch.send(seq, APPEND));
    assert_eq!(batch.reply(), ack(100, 100));
    batch.js = again(&mut batch.server, Server::kill);
    assert_eq!(batch.js.listing("S")[99], "100 s.a 100");
    batch.js.subscribe("fast.>", "fast");
    batch.send(151, APPEND);
    assert_eq!(error(&batch.reply()).0, 10208);
}
