//! Work queues and interest streams, where acks remove messages.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_work_queue_keeps_a_message_until_it_is_acknowledged_or_terminated() {
    let (_server, mut js) = start_with_stream(json!({"retention": "workqueue"}));
    js.fill("abcd");
    js.consumer(json!({}));
    let messages = js.take(4);
    for (at, body) in [(1, "+ACK"), (2, "+TERM"), (3, "-NAK")] {
        js.answer(&messages[at], body);
    }
    eventually(vec![1, 4], || js.held());
    js.ok("CONSUMER.DELETE.S.C", Value::Null);
    js.consumer(json!({}));
    assert_eq!(sequences(&js.take(2)), [1, 4]);
}

#[test]
fn a_work_queue_keeps_a_message_that_ran_out_of_deliveries() {
    let (_server, mut js) = start_with_stream(json!({"retention": "workqueue"}));
    js.fill("ab");
    js.consumer(json!({"max_deliver": 1}));
    let first = js.take(1);
    js.answer(&first[0], "-NAK");
    let second = js.take(1);
    js.ack(&second[0]);
    eventually(vec![1], || js.held());
}

#[test]
fn each_message_of_a_work_queue_has_one_consumer() {
    let (_server, mut js) = start_with_stream(json!({"retention": "workqueue"}));
    js.consumer(json!({"filter_subject": "s.a.*"}));
    for (changes, code) in [
        (json!({"ack_policy": "none"}), 10084),
        (json!({"ack_policy": "all"}), 10098),
        (json!({"deliver_policy": "new"}), 10101),
        (json!({}), 10099),
        (json!({"filter_subject": "s.*.b"}), 10100),
        (json!({"filter_subjects": ["s.b", "s.a.a"]}), 10100),
    ] {
        assert_eq!(error(&js.try_consumer(merged(json!({"durable_name": "D"}), changes))).0, code);
    }
    js.consumer(json!({"durable_name": "D", "filter_subject": "s.b"}));
    js.consumer(json!({"filter_subject": "s.a.>"}));
    assert_eq!(error(&js.try_consumer(json!({"filter_subject": "s.>"}))).0, 10100);
}

#[test]
fn without_interest_a_message_takes_a_sequence_and_is_gone() {
    let (_server, mut js) = start_with_stream(json!({"retention": "interest"}));
    assert_eq!(js.try_put("s.a", &[("Nats-Msg-Id", "1")], "")["seq"], 1);
    assert_eq!(js.span(), [0, 2, 1]);
    assert_eq!(js.try_put("s.a", &[("Nats-Msg-Id", "1")], "")["duplicate"], true);
    js.consumer(json!({"filter_subject": "s.a"}));
    js.fill("abab");
    assert_eq!((js.held(), js.span()), (vec![2, 4], [2, 2, 5]));
}

#[test]
fn an_interest_stream_waits_for_every_consumer_that_matches() {
    let (_server, mut js) = start_with_stream(json!({"retention": "interest"}));
    js.consumer(json!({}));
    js.consumer(json!({"durable_name": "D", "filter_subject": "s.a"}));
    js.fill("aba");
    for message in js.take(3) {
        js.ack(&message);
    }
    eventually(vec![1, 3], || js.held());
    let messages = js.take_from("D", 2);
    js.ack(&messages[1]);
    eventually(vec![1], || js.held());
    js.ok("CONSUMER.DELETE.S.D", Value::Null);
    eventually([0, 4, 3], || js.span());
}

#[test]
fn every_ack_policy_releases_interest() {
    for policy in ["all", "none"] {
        let (_server, mut js) = start_with_stream(json!({"retention": "interest"}));
        js.consumer(json!({"ack_policy": policy}));
        js.fill("abcd");
        let messages = js.take(3);
        if policy == "all" {
            js.ack(&messages[2]);
        }
        eventually(vec![4], || js.held());
    }
}

#[test]
fn switching_to_interest_drops_what_is_already_acknowledged() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({}));
    js.fill("abc");
    for message in js.take(2) {
        js.ack(&message);
    }
    js.update_stream(json!({"retention": "interest"}));
    eventually(vec![3], || js.held());
}

#[test]
fn a_full_interest_stream_still_takes_what_nobody_wants() {
    let (_server, mut js) =
        start_with_stream(json!({"retention": "interest", "discard": "new", "max_msgs": 1}));
    js.consumer(json!({"filter_subject": "s.a"}));
    js.fill("ab");
    assert_eq!((error(&js.try_put("s.a", &[], "")).0, js.span()), (10077, [1, 1, 2]));
}
