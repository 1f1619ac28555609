//! Push consumers: interest, groups, heartbeats, flow control and pace.

use std::time::{Duration, Instant};

use gannet_testkit::Message;
use serde_json::{Value, json};

use crate::support::*;

fn push(changes: Value) -> Value {
    merged(json!({"deliver_subject": "out"}), changes)
}

fn next_delivery(js: &mut Session, sid: &str) -> Message {
    std::iter::repeat_with(|| js.next_message_on(sid)).find(|message| message.status().is_none()).unwrap()
}

#[test]
fn it_delivers_only_while_somebody_listens() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    assert_eq!(js.consumer(push(json!({}))).get("push_bound"), None);
    assert_eq!(js.progress().pending, 2);

    js.subscribe("out", "1");
    let messages = js.receive("1", 2);
    assert_eq!((sequences(&messages), messages[1].subject.as_str()), (vec![1, 2], "s.b"));
    assert_eq!(js.consumer_info()["push_bound"], true);

    js.send("UNSUB 1\r\n");
    eventually(Value::Null, || js.consumer_info()["push_bound"].take());
    js.fill("c");
    js.subscribe("out", "2");
    assert_eq!(
        delivery(&js.next_message_on("2")),
        Delivery { count: 1, stream_seq: 3, consumer_seq: 3, pending: 0 }
    );
}

#[test]
fn a_closed_connection_unbinds_it() {
    let (server, mut js) = start_with_stream(json!({}));
    let mut listener = server.client();
    listener.subscribe("out", "1");
    listener.flush();
    assert_eq!(js.consumer(push(json!({})))["push_bound"], true);
    drop(listener);
    eventually(Value::Null, || js.consumer_info()["push_bound"].take());
}

#[test]
fn a_wildcard_subscriber_hears_deliveries_but_does_not_start_them() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.subscribe("out.*", "wild");
    assert_eq!(js.consumer(json!({"deliver_subject": "out.a"})).get("push_bound"), None);
    js.subscribe("out.a", "exact");
    assert_eq!([js.next_message_on("exact").subject, js.next_message_on("wild").subject], ["s.a", "s.a"]);
}

#[test]
fn a_delivery_is_not_a_publish_on_its_stored_subject() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.subscribe("s.a", "bystander");
    js.subscribe("out", "1");
    js.consumer(push(json!({})));
    js.next_message_on("1");
    assert_eq!((js.span(), js.drain()), ([1, 1, 1], vec![]));
}

#[test]
fn a_deliver_group_shares_the_messages_and_waits_for_its_own_members() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.send("SUB out strangers 0\r\n");
    assert_eq!(js.consumer(push(json!({"deliver_group": "workers"}))).get("push_bound"), None);
    js.send("UNSUB 0\r\nSUB out workers 1\r\nSUB out workers 2\r\n");
    js.fill(&"a".repeat(60));
    let messages: Vec<_> = (0..60).map(|_| js.next_message()).collect();
    assert_eq!(sequences(&messages), (1..=60).collect::<Vec<_>>());
    assert!(["1", "2"].iter().all(|sid| messages.iter().any(|message| message.sid == *sid)));
}

#[test]
fn the_deliver_subject_changes_only_while_nobody_listens() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.subscribe("out", "old");
    js.subscribe("elsewhere", "new");
    js.consumer(push(json!({})));
    let moved = json!({"deliver_subject": "elsewhere"});
    assert_eq!(error(&js.try_consumer(moved.clone())), (10013, "consumer name already in use"));
    js.send("UNSUB old\r\n");
    js.consumer(moved);
    js.fill("a");
    assert_eq!(sequences(&js.receive("new", 1)), [1]);
}

#[test]
fn acks_open_the_window_and_silence_brings_redelivery() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abc");
    js.subscribe("out", "1");
    js.consumer(push(json!({"max_ack_pending": 1})));
    let first = js.next_message_on("1");
    assert_eq!(js.progress().pending, 2);
    js.ack(&first);
    assert_eq!(sequences(&js.receive("1", 1)), [2]);
    js.consumer(push(json!({"max_ack_pending": 1, "ack_wait": 50 * MILLISECOND})));
    assert_eq!(
        delivery(&js.next_message_on("1")),
        Delivery { count: 2, stream_seq: 2, consumer_seq: 3, pending: 1 }
    );
}

#[test]
fn heartbeats_carry_the_last_sequences() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ba");
    js.subscribe("out", "1");
    js.consumer(push(json!({"filter_subject": "s.a", "idle_heartbeat": 100 * MILLISECOND})));
    next_delivery(&mut js, "1");
    let heartbeat = js.next_message_on("1");
    assert_eq!(
        heartbeat.headers,
        "NATS/1.0 100 Idle Heartbeat\r\nNats-Last-Consumer: 1\r\nNats-Last-Stream: 2\r\n\r\n"
    );
    assert_eq!((heartbeat.subject.as_str(), heartbeat.reply), ("out", None));
}

#[test]
fn flow_control_stalls_a_silent_client_and_says_what_to_answer() {
    const COUNT: u64 = 80;
    let (_server, mut js) = start_with_stream(json!({}));
    for _ in 0..COUNT {
        js.put("s.a", vec![0; 512 * 1024]);
    }
    js.subscribe("out", "1");
    js.consumer(push(
        json!({"ack_policy": "none", "flow_control": true, "idle_heartbeat": 100 * MILLISECOND}),
    ));
    let (mut delivered, mut stalls, mut request) = (0, 0, None);
    while delivered < COUNT {
        let message = js.next_message_on("1");
        match (message.status(), message.header("Nats-Consumer-Stalled")) {
            (None, _) => {
                delivered += 1;
                assert_eq!(delivery(&message).stream_seq, delivered);
            }
            (Some("100 FlowControl Request"), _) => request = message.reply,
            (_, Some(awaited)) if request.as_deref() == Some(awaited) => {
                assert!(awaited.starts_with("$JS.FC.S.C."), "{awaited}");
                js.publish(awaited, "");
                stalls += 1;
            }
            (status, _) => assert_eq!(status, Some("100 Idle Heartbeat")),
        }
    }
    assert!(stalls > 0);
}

#[test]
fn original_replay_keeps_the_gaps() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    // The gap is the input here, not a wait for the server.
    std::thread::sleep(Duration::from_millis(300));
    js.fill("b");
    js.subscribe("out", "1");
    let asked = Instant::now();
    js.consumer(push(json!({"replay_policy": "original"})));
    assert_eq!(sequences(&js.receive("1", 2)), [1, 2]);
    assert!(asked.elapsed() >= Duration::from_millis(290));
}

#[test]
fn a_rate_limit_paces_what_exceeds_a_burst_of_one_largest_message() {
    let (_server, mut js) = start_with_stream(json!({"max_msg_size": 11_000}));
    for _ in 0..5 {
        js.put("s.a", [0; 10_000]);
    }
    js.subscribe("out", "1");
    let asked = Instant::now();
    js.consumer(push(json!({"rate_limit_bps": 8 * 100_000})));
    assert_eq!(sequences(&js.receive("1", 5)), [1, 2, 3, 4, 5]);
    assert!(asked.elapsed() >= Duration::from_millis(300));
}

#[test]
fn what_is_unacknowledged_follows_a_new_deliver_subject_at_once() {
    let (_server, mut js) = start_with_consumer("ab", push(json!({"ack_wait": HOUR})));
    js.subscribe("out", "1");
    js.receive("1", 2);
    js.send("UNSUB 1\r\n");
    js.subscribe("moved", "2");
    eventually(None, || js.consumer_info().get("push_bound").cloned());
    js.consumer(json!({"deliver_subject": "moved", "ack_wait": HOUR}));
    assert_eq!(sequences(&js.receive("2", 2)), [1, 2]);
}
