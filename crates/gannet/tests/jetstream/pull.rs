//! Pull requests, and the statuses that end them.

use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn expect_end(js: &mut Session, inbox: &str, status: &str, messages: usize, bytes: usize) {
    let end = js.next_message_on(inbox);
    let block = format!(
        "NATS/1.0 {status}\r\nNats-Pending-Messages: {messages}\r\nNats-Pending-Bytes: {bytes}\r\n\r\n"
    );
    assert_eq!((plain_headers(&end), end.subject.as_str(), end.text()), (block, inbox, ""));
}

#[track_caller]
fn expect_status(js: &mut Session, body: Value, status: &str) {
    let inbox = js.pull(body);
    assert_eq!(plain_headers(&js.next_message_on(&inbox)), format!("NATS/1.0 {status}\r\n\r\n"));
}

/// What a delivery of `fill` counts against `max_bytes`: its subject, reply subject and payload.
const DELIVERY_BYTES: usize = "s.a$JS.ACK.S.C.1.1.1.1700000000000000000.0x".len();

#[test]
fn the_body_may_be_empty_a_number_or_json() {
    let (_server, mut js) = start_with_consumer("aaaaaaaaaaaa", json!({}));
    let mut delivered = 0;
    for (body, count) in
        [("", 1), (" 3 ", 3), (r#"{"Batch":2,"other":1}"#, 2), ("{}", 1), ("0", 1), ("some", 1)]
    {
        let inbox = js.pull(body.into());
        js.receive(&inbox, count);
        delivered += count as u64;
        assert_eq!(js.progress().delivered.0, delivered, "{body}");
    }
    assert_eq!(js.drain(), []);
}

#[test]
fn a_pull_waits_for_messages() {
    let (_server, mut js) = start_with_consumer("a", json!({}));
    let inbox = js.pull(json!({"batch": 3}));
    js.receive(&inbox, 1);
    assert_eq!(js.consumer_info()["num_waiting"], 1);
    js.fill("bcd");
    assert_eq!(sequences(&js.receive(&inbox, 2)), [2, 3]);
    assert_eq!(js.consumer_info()["num_waiting"], 0);
}

#[test]
fn waiting_pulls_take_turns() {
    let (_server, mut js) = start_with_consumer("", json!({}));
    let inboxes = [js.pull(json!({"batch": 2})), js.pull(json!({"batch": 2}))];
    eventually(json!(2), || js.consumer_info()["num_waiting"].take());
    js.fill("abcd");
    assert_eq!(inboxes.map(|inbox| sequences(&js.receive(&inbox, 2))), [[1, 3], [2, 4]]);
}

#[test]
fn no_wait_ends_with_404_once_nothing_is_left() {
    let (_server, mut js) = start_with_consumer("ab", json!({}));
    let inbox = js.pull(json!({"batch": 5, "no_wait": true}));
    assert_eq!(sequences(&js.receive(&inbox, 2)), [1, 2]);
    assert_eq!(plain_headers(&js.next_message_on(&inbox)), "NATS/1.0 404 No Messages\r\n\r\n");
    expect_status(&mut js, json!({"batch": 5, "no_wait": true}), "404 No Messages");
}

#[test]
fn no_wait_does_not_queue_behind_pulls_that_want_everything() {
    let (_server, mut js) = start_with_consumer("abc", json!({"max_ack_pending": 1}));
    js.take(1);
    js.pull(json!({"batch": 3}));
    expect_status(&mut js, json!({"batch": 1, "no_wait": true}), "408 Requests Pending");
}

#[test]
fn no_wait_with_an_expiry_waits_for_the_first_message() {
    let (_server, mut js) = start_with_consumer("", json!({}));
    let inbox = js.pull(json!({"batch": 5, "no_wait": true, "expires": HOUR}));
    eventually(json!(1), || js.consumer_info()["num_waiting"].take());
    js.fill("a");
    js.receive(&inbox, 1);
    assert_eq!(plain_headers(&js.next_message_on(&inbox)), "NATS/1.0 404 No Messages\r\n\r\n");
}

#[test]
fn an_expired_pull_says_what_was_left_of_it() {
    let (_server, mut js) = start_with_consumer("a", json!({}));
    let inbox = js.pull(json!({"batch": 3, "max_bytes": 1000, "expires": 500 * MILLISECOND}));
    js.receive(&inbox, 1);
    expect_end(&mut js, &inbox, "408 Request Timeout", 2, 1000 - DELIVERY_BYTES);
    assert_eq!(js.consumer_info()["num_waiting"], 0);
}

#[test]
fn max_bytes_ends_a_pull_before_the_message_that_does_not_fit() {
    let (_server, mut js) = start_with_consumer("abcd", json!({}));
    let inbox = js.pull(json!({"batch": 9, "max_bytes": 2 * DELIVERY_BYTES - 1}));
    js.receive(&inbox, 1);
    expect_end(&mut js, &inbox, "409 Message Size Exceeds MaxBytes", 8, DELIVERY_BYTES - 1);
    let inbox = js.pull(json!({"batch": 1, "max_bytes": 1000}));
    assert_eq!(
        delivery(&js.next_message_on(&inbox)),
        Delivery { count: 1, stream_seq: 2, consumer_seq: 2, pending: 2 }
    );
    expect_end(&mut js, &inbox, "409 Batch Completed", 0, 1000 - DELIVERY_BYTES);
    let inbox = js.pull(json!({"batch": 9, "max_bytes": DELIVERY_BYTES}));
    js.receive(&inbox, 1);
    assert_eq!((js.progress().pending, js.drain()), (1, vec![]));
}

#[test]
fn a_waiting_pull_gets_heartbeats() {
    let (_server, mut js) = start_with_consumer("ab", json!({}));
    let inbox = js.pull(json!({"batch": 3, "expires": HOUR, "idle_heartbeat": 100 * MILLISECOND}));
    js.receive(&inbox, 2);
    for heartbeat in js.receive(&inbox, 2) {
        assert_eq!(
            heartbeat.headers,
            "NATS/1.0 100 Idle Heartbeat\r\nNats-Last-Consumer: 2\r\nNats-Last-Stream: 2\r\n\r\n"
        );
    }
}

#[test]
fn a_pull_beyond_the_consumers_limits_is_refused() {
    let (_server, mut js) = start_with_consumer(
        "",
        json!({"max_batch": 5, "max_expires": 90 * SECOND, "max_bytes": 100, "max_waiting": 1}),
    );
    for (body, status) in [
        (json!({"batch": 6}), "409 Exceeded MaxRequestBatch of 5"),
        (json!({"batch": 1, "expires": HOUR}), "409 Exceeded MaxRequestExpires of 1m30s"),
        (json!({"batch": 1, "max_bytes": 101}), "409 Exceeded MaxRequestMaxBytes of 100"),
        (json!({"batch": 1, "idle_heartbeat": SECOND}), "400 Bad Request - heartbeat value too large"),
        (json!({"batch": 1, "min_pending": 1}), "400 Bad Request - Not a Overflow Priority consumer"),
        (json!({"batch": 1, "priority": 10}), "400 Bad Request - Priority must be between 0 and 9"),
    ] {
        expect_status(&mut js, body, status);
    }
    let inbox = js.pull("{".into());
    assert!(js.next_message_on(&inbox).status().unwrap().starts_with("400 Bad Request - "));
    js.pull(json!({"batch": 1}));
    expect_status(&mut js, json!({"batch": 1}), "409 Exceeded MaxWaiting");
}

#[test]
fn a_push_consumer_takes_no_pulls() {
    let (_server, mut js) = start_with_consumer("", json!({"deliver_subject": "out"}));
    expect_status(&mut js, Value::Null, "409 Consumer is push based");
}

#[test]
fn a_pull_whose_inbox_is_gone_gets_nothing() {
    let (server, mut js) = start_with_consumer("", json!({}));
    let mut other = Session(server.client());
    let inbox = other.pull(json!({"batch": 5}));
    eventually(json!(1), || js.consumer_info()["num_waiting"].take());
    other.send(format!("UNSUB {inbox}\r\n"));
    other.flush();
    js.fill("a");
    assert_eq!(delivery(&js.take(1)[0]), Delivery { count: 1, stream_seq: 1, consumer_seq: 1, pending: 0 });
}

#[test]
fn deleting_the_consumer_or_its_stream_ends_waiting_pulls() {
    for operation in ["CONSUMER.DELETE.S.C", "STREAM.DELETE.S"] {
        let (_server, mut js) = start_with_consumer("", json!({}));
        let inbox = js.pull(json!({"batch": 1}));
        eventually(json!(1), || js.consumer_info()["num_waiting"].take());
        js.ok(operation, Value::Null);
        assert_eq!(js.next_message_on(&inbox).status(), Some("409 Consumer Deleted"));
    }
}

#[test]
fn a_pull_from_no_consumer_has_no_responder() {
    let (_server, mut js) = start_with_stream(json!({}));
    let inbox = js.pull(Value::Null);
    assert_eq!(js.next_message_on(&inbox).status(), Some("503"));
}

#[test]
fn a_clean_stop_ends_waiting_pulls() {
    let (mut server, mut js) = start_with_consumer("", json!({}));
    let inbox = js.pull(json!({"batch": 1}));
    eventually(json!(1), || js.consumer_info()["num_waiting"].take());
    server.stop();
    assert_eq!(js.next_message_on(&inbox).status(), Some("409 Server Shutdown"));
}

#[test]
fn a_served_no_wait_pull_that_is_stuck_ends_at_its_first_heartbeat() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({"max_ack_pending": 2}));
    js.fill("abcd");
    let inbox =
        js.pull(json!({"batch": 20, "no_wait": true, "expires": HOUR, "idle_heartbeat": 100 * MILLISECOND}));
    assert_eq!(sequences(&js.receive(&inbox, 2)), [1, 2]);
    assert_eq!(js.next_message_on(&inbox).status(), Some("404 No Messages"));
}
