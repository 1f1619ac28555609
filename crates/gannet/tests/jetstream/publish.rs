//! What a stream does with one publish: acknowledgements, duplicates, expectations and roll-ups.

use serde_json::{Value, json};

use crate::support::*;

const ID: &str = "Nats-Msg-Id";
const LAST: &str = "Nats-Expected-Last-Sequence";
const LAST_ID: &str = "Nats-Expected-Last-Msg-Id";
const LAST_OF_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence";
const WHICH_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence-Subject";

#[test]
fn an_acknowledgement_is_these_bytes() {
    let (_server, mut js) = start_with_stream(json!({}));
    let ack = js.request("s.a", "x");
    assert_eq!((ack.headers.as_str(), ack.text(), &ack.reply), ("", r#"{"stream":"S","seq":1}"#, &None));
    assert_eq!(
        js.request_with("s.a", &[("Nats-Expected-Stream", "T")], "").text(),
        r#"{"error":{"code":400,"err_code":10060,"description":"expected stream does not match"},"stream":"S","seq":0}"#
    );
}

#[test]
fn pipelined_publishes_are_stored_and_acknowledged_in_order() {
    let (_server, mut js) = start_with_stream(json!({}));
    let inbox = js.new_inbox();
    for number in 0..2000 {
        js.publish_with("s.a", Some(&inbox), &[(LAST, &number.to_string())], "x");
    }
    for (ack, seq) in js.receive(&inbox, 2000).iter().zip(1..) {
        assert_eq!(ack.json(), json!({"stream": "S", "seq": seq}));
    }
}

#[test]
fn checks_see_the_publishes_that_are_still_on_their_way_to_the_disk() {
    let (_server, mut js) = start_with_stream(json!({"max_msgs": 3, "discard": "new"}));
    let inbox = js.new_inbox();
    let publishes = [
        ("s.a", (ID, "1")),
        ("s.a", (ID, "1")),
        ("s.a", (LAST_OF_SUBJECT, "0")),
        ("s.b", (LAST_ID, "1")),
        ("s.b", (LAST_OF_SUBJECT, "2")),
        ("s.c", (ID, "2")),
    ];
    for (subject, header) in publishes {
        js.publish_with(subject, Some(&inbox), &[header], "");
    }
    let outcome = |ack: Value| (ack["seq"].as_u64().unwrap(), ack["error"]["err_code"].as_u64());
    let outcomes: Vec<_> = js.receive(&inbox, 6).iter().map(|ack| outcome(ack.json())).collect();
    assert_eq!(outcomes, [(1, None), (1, None), (0, Some(10071)), (2, None), (3, None), (0, Some(10077))]);
}

#[test]
fn a_publish_needs_no_reply_subject_and_subscribers_get_it_too() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.subscribe("s.*", "listener");
    js.publish("s.a", "hello");
    assert_eq!(js.next_message_on("listener").text(), "hello");
    eventually([1, 1, 1], || js.span());
}

#[test]
fn a_no_ack_stream_stores_in_silence() {
    let (_server, mut js) = start_with_stream(json!({"no_ack": true, "max_msg_size": 5}));
    let inbox = js.new_inbox();
    js.publish_with("s.a", Some(&inbox), &[], "too large");
    js.publish_with("s.a", Some(&inbox), &[], "x");
    eventually([1, 1, 1], || js.span());
    assert_eq!(js.drain(), []);
}

#[test]
fn a_repeated_id_gets_the_first_sequence_even_when_that_message_is_gone() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    assert_eq!(js.try_put("s.a", &[(ID, "x")], "first"), json!({"stream": "S", "seq": 2}));
    let duplicate = json!({"stream": "S", "seq": 2, "duplicate": true});
    assert_eq!(js.try_put("s.b", &[(ID, "x")], "second"), duplicate);
    js.purge(Value::Null);
    assert_eq!(js.try_put("s.a", &[(ID, "x")], "third"), duplicate);
    for (header, seq) in [((ID, "X"), 3), (("nats-msg-id", "x"), 4), ((ID, ""), 5), ((ID, ""), 6)] {
        assert_eq!(js.try_put("s.a", &[header], ""), json!({"stream": "S", "seq": seq}));
    }
    assert_eq!(js.try_put("s.a", &[("My-Nats-Msg-Id", "x"), ("Note", "Nats-Msg-Id: x")], "")["seq"], 7);
}

#[test]
fn an_id_is_forgotten_after_the_window() {
    let (_server, mut js) = start_with_stream(json!({"duplicate_window": 100 * MILLISECOND}));
    js.try_put("s.a", &[(ID, "x")], "");
    eventually(json!({"stream": "S", "seq": 2}), || js.try_put("s.a", &[(ID, "x")], ""));
}

#[test]
fn expected_sequences_are_checked_before_the_id_and_the_expected_id_after() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.try_put("s.a", &[(ID, "x"), (LAST, "0")], "");
    assert_eq!(error(&js.try_put("s.a", &[(ID, "x"), (LAST, "0")], "")).0, 10071);
    assert_eq!(js.try_put("s.a", &[(ID, "x"), (LAST_ID, "other")], "")["duplicate"], true);
}

#[test]
fn the_expected_last_sequence_is_the_last_given_out() {
    let (_server, mut js) = start_with_stream(json!({}));
    assert_eq!(error(&js.try_put("s.a", &[(LAST, "1")], "")), (10071, "wrong last sequence: 0"));
    js.fill("ab");
    js.delete(2);
    for wrong in ["0", "1", "3", "two"] {
        assert_eq!(
            error(&js.try_put("s.a", &[(LAST, wrong)], "")),
            (10071, "wrong last sequence: 2"),
            "{wrong}"
        );
    }
    assert_eq!(js.try_put("s.a", &[(LAST, "2"), ("Nats-Expected-Stream", "S")], "")["seq"], 3);
}

#[test]
fn the_expected_sequence_of_a_subject_is_that_of_its_last_stored_message() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("aab");
    assert_eq!(error(&js.try_put("s.a", &[(LAST_OF_SUBJECT, "0")], "")), (10071, "wrong last sequence: 2"));
    assert_eq!(error(&js.try_put("s.c", &[(LAST_OF_SUBJECT, "3")], "")), (10071, "wrong last sequence: 0"));
    js.delete(2);
    js.delete(3);
    assert_eq!(js.try_put("s.a", &[(LAST_OF_SUBJECT, "1")], "")["seq"], 4);
    assert_eq!(js.try_put("s.b", &[(LAST_OF_SUBJECT, "0")], "")["seq"], 5);
}

#[test]
fn the_expectation_may_name_another_subject_or_a_filter() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    assert_eq!(js.try_put("s.c", &[(LAST_OF_SUBJECT, "1"), (WHICH_SUBJECT, "s.a")], "")["seq"], 3);
    let reply = js.try_put("s.a", &[(LAST_OF_SUBJECT, "1"), (WHICH_SUBJECT, "s.*")], "");
    assert_eq!(error(&reply), (10071, "wrong last sequence: 3"));
    assert_eq!(error(&js.try_put("s.a", &[(WHICH_SUBJECT, "s.a")], "")).0, 10193);
}

#[test]
fn the_expected_id_is_that_of_the_very_last_message() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.try_put("s.a", &[(ID, "x")], "");
    assert_eq!(error(&js.try_put("s.a", &[(LAST_ID, "y")], "")), (10070, "wrong last msg ID: x"));
    assert_eq!(js.try_put("s.a", &[(LAST_ID, "x")], "")["seq"], 2);
    assert_eq!(error(&js.try_put("s.a", &[(LAST_ID, "x")], "")), (10070, "wrong last msg ID: "));
}

#[test]
fn a_rollup_replaces_its_subject_or_everything() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abab");
    assert_eq!(error(&js.try_put("s.a", &[("Nats-Rollup", "sub")], "")), (10111, "rollup not permitted"));
    js.update_stream(json!({"allow_rollup_hdrs": true}));
    let reply = js.try_put("s.a", &[("Nats-Rollup", "some")], "");
    assert_eq!(error(&reply), (10111, r#"rollup value invalid: "some""#));
    assert_eq!(js.try_put("s.a", &[("Nats-Rollup", "SUB")], "")["seq"], 5);
    assert_eq!(js.held(), [2, 4, 5]);
    js.try_put("s.c", &[("Nats-Rollup", "all")], "");
    assert_eq!(js.span(), [1, 6, 6]);
}

#[test]
fn a_header_for_a_feature_that_the_stream_lacks_is_refused() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (headers, code) in [
        (&[("Nats-TTL", "5s")][..], 10166),
        (&[("Nats-Incr", "+1")], 10168),
        (&[("Nats-Batch-Id", "b"), ("Nats-Batch-Sequence", "1")], 10174),
        (&[("Nats-Schedule", "@hourly")], 10188),
        (&[("Nats-Scheduler", "s.b")], 10212),
        (&[("Nats-Stream-Source", "T 1")], 10227),
    ] {
        assert_eq!(error(&js.try_put("s.a", headers, "")).0, code, "{headers:?}");
    }
    assert_eq!(js.span(), [0, 0, 0]);
}
