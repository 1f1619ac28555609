//! Moving a consumer to another place in its stream.

use serde_json::{Value, json};

use crate::restart::{End, again};
use crate::support::*;

fn reset(js: &mut Session, seq: u64) -> Value {
    js.api("CONSUMER.RESET.S.C", json!({"seq": seq}))
}

/// A consumer that has delivered nothing, and goes on after `stream_seq`.
fn fresh(stream_seq: u64, pending: u64) -> Progress {
    Progress { delivered: (0, stream_seq), floor: (0, stream_seq), pending, ..Progress::default() }
}

#[test]
fn a_reset_forgets_deliveries_and_counts_from_one_again() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcde");
    js.consumer(json!({}));
    let messages = js.take(4);
    js.ack(&messages[0]);
    js.ack(&messages[2]);
    js.answer(&messages[3], "-NAK");

    let reply = js.ok("CONSUMER.RESET.S.C", Value::Null);
    assert_eq!(reply["type"], "io.nats.jetstream.api.v1.consumer_reset_response");
    assert_eq!([&reply["reset_seq"], &reply["num_pending"], &reply["num_ack_pending"]], [2, 4, 0]);
    assert_eq!((&reply["name"], js.progress()), (&json!("C"), fresh(1, 4)));
    let messages = js.take(4);
    assert_eq!(delivery(&messages[0]), Delivery { count: 1, stream_seq: 2, consumer_seq: 1, pending: 3 });
    assert_eq!(sequences(&messages), [2, 3, 4, 5]);
}

#[test]
fn it_goes_back_forward_or_past_the_end() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ababab");
    js.consumer(json!({"filter_subject": "s.a"}));
    for (seq, pending, next) in [(4, 1, 5), (2, 2, 3)] {
        assert_eq!(reset(&mut js, seq)["reset_seq"], seq);
        assert_eq!(js.progress(), fresh(seq - 1, pending));
        assert_eq!(sequences(&js.take(1)), [next]);
    }
    assert_eq!(reset(&mut js, 8)["reset_seq"], 8);
    js.fill("aa");
    assert_eq!(sequences(&js.take(1)), [8]);
}

#[test]
fn a_waiting_pull_and_a_push_subscriber_get_the_messages_again() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    js.consumer(json!({}));
    let inbox = js.pull(json!({"batch": 4}));
    js.subscribe("out", "out");
    js.consumer(json!({"durable_name": "P", "deliver_subject": "out"}));
    for (consumer, sid) in [("C", inbox.as_str()), ("P", "out")] {
        assert_eq!(sequences(&js.receive(sid, 2)), [1, 2]);
        js.ok(&format!("CONSUMER.RESET.S.{consumer}"), json!({"seq": 1}));
        assert_eq!(sequences(&js.receive(sid, 2)), [1, 2]);
    }
}

#[test]
fn it_stays_within_the_deliver_policy() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcd");
    let time = js.get(json!({"seq": 3}))["message"]["time"].take();
    for (config, problem, allowed) in [
        (json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 3}), "below start seq", 3),
        (json!({"deliver_policy": "by_start_time", "opt_start_time": time}), "below start time", 3),
        (json!({"deliver_policy": "last"}), "not allowed", 0),
        (json!({"deliver_policy": "new"}), "not allowed", 0),
    ] {
        js.consumer(config);
        assert_eq!(error(&reset(&mut js, 2)), (10204, format!("invalid reset: {problem}").as_str()));
        succeeded(reset(&mut js, allowed));
        js.ok("CONSUMER.DELETE.S.C", Value::Null);
    }
}

#[test]
fn an_interest_stream_lets_go_of_what_is_passed_over() {
    let (_server, mut js) = start_with_stream(json!({"retention": "interest"}));
    js.consumer(json!({}));
    js.fill("abcd");
    succeeded(reset(&mut js, 3));
    eventually(vec![3, 4], || js.held());
}

pub fn reset_survives(end: End) {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.fill("abcd");
    js.consumer(json!({}));
    js.take(4).iter().for_each(|message| js.ack(message));
    succeeded(reset(&mut js, 2));
    js = again(&mut server, end);
    assert_eq!(js.progress(), fresh(1, 3));
    assert_eq!(sequences(&js.take(3)), [2, 3, 4]);
}

#[test]
fn a_reset_survives_a_restart() {
    reset_survives(crate::restart::stop);
}
