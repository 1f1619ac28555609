//! What outlives the process. `beyond` runs the same scenes with a kill in place of the clean stop.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::support::*;

/// Ends the server, one way or another.
pub type End = fn(&mut Server);

pub fn stop(server: &mut Server) {
    assert!(server.stop().success());
}

pub fn again(server: &mut Server, end: End) -> Session {
    end(server);
    server.restart_on_new_port();
    Session(server.client())
}

pub fn stream_survives(end: End) {
    let (mut server, mut js) = start_with_stream(json!({"metadata": {"k": "v"}}));
    js.fill("abcabcabc");
    js.purge(json!({"seq": 3}));
    js.purge(json!({"filter": "s.a"}));
    js.delete(5);
    js.fill("a");
    js.update_stream(json!({"max_msgs_per_subject": 2, "metadata": {"k": "w"}}));
    js.try_put("s.d", &[("Nats-Msg-Id", "last")], "payload");
    let describe = |js: &mut Session| {
        let mut info = js.ok("STREAM.INFO.S", json!({"deleted_details": true, "subjects_filter": ">"}));
        (["config", "created", "state"].map(|part| info[part].take()), js.held(), js.get(json!({"seq": 11})))
    };
    let before = describe(&mut js);
    assert_eq!(before.1, [6, 8, 9, 10, 11]);
    for _ in 0..2 {
        js = again(&mut server, end);
        assert_eq!(describe(&mut js), before);
    }
    assert_eq!(
        js.try_put("s.d", &[("Nats-Msg-Id", "last")], ""),
        json!({"stream": "S", "seq": 11, "duplicate": true})
    );
    assert_eq!(js.try_put("s.c", &[("Nats-Expected-Last-Msg-Id", "last")], "")["seq"], 12);
    assert_eq!(js.held(), [8, 9, 10, 11, 12]);
}

pub fn sequences_are_never_reused(end: End) {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.fill("abc");
    js.purge(Value::Null);
    js = again(&mut server, end);
    assert_eq!(js.span(), [0, 4, 3]);
    js.fill("de");
    js.delete(5);
    js = again(&mut server, end);
    assert_eq!((js.put("s.a", ""), js.held()), (6, vec![4, 6]));
}

pub fn deletions_survive(end: End) {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.create_stream(json!({"name": "T", "subjects": ["t"]}));
    js.fill("abc");
    js.consumer(json!({}));
    js.ok("STREAM.DELETE.T", Value::Null);
    js.ok("STREAM.DELETE.S", Value::Null);
    js.create_stream(json!({}));
    js.fill("z");
    for name in ["D", "E"] {
        js.consumer(json!({"durable_name": name}));
    }
    js.ok("CONSUMER.DELETE.S.D", Value::Null);
    js = again(&mut server, end);
    assert_eq!(js.ok("STREAM.NAMES", Value::Null)["streams"], json!(["S"]));
    assert_eq!(js.ok("CONSUMER.NAMES.S", Value::Null)["consumers"], json!(["E"]));
    assert_eq!(js.span(), [1, 1, 1]);
}

pub fn consumer_survives(end: End) {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.fill("abcdef");
    let created = js.consumer(json!({"ack_wait": HOUR}));
    let messages = js.take(4);
    js.answer(&messages[1], "-NAK");
    js.take(1);
    js.ack(&messages[0]);
    js.ack(&messages[2]);
    let before = Progress { delivered: (5, 4), floor: (1, 1), unacked: 2, redelivered: 1, pending: 2 };
    assert_eq!(js.progress(), before);

    js = again(&mut server, end);
    assert_eq!(js.progress(), before);
    assert_eq!(js.consumer_info()["config"], created["config"]);
    js.ack(&messages[3]);
    js.answer(&messages[1], "-NAK");
    let next: Vec<_> = js.take(2).iter().map(delivery).map(|next| (next.stream_seq, next.count)).collect();
    assert_eq!(next, [(2, 3), (5, 1)]);
}

pub fn work_queue_survives(end: End) {
    let (mut server, mut js) = start_with_stream(json!({"retention": "workqueue"}));
    js.fill("abc");
    js.consumer(json!({"ack_wait": 200 * MILLISECOND}));
    let messages = js.take(3);
    js.ack(&messages[1]);
    js = again(&mut server, end);
    let mut redelivered = sequences(&js.take(2));
    redelivered.sort_unstable();
    assert_eq!((redelivered, js.held()), (vec![1, 3], vec![1, 3]));
}

#[test]
fn a_stream_survives_a_stop() {
    stream_survives(stop);
}

#[test]
fn sequences_are_not_reused_after_a_stop() {
    sequences_are_never_reused(stop);
}

#[test]
fn deletions_survive_a_stop() {
    deletions_survive(stop);
}

#[test]
fn a_consumer_survives_a_stop() {
    consumer_survives(stop);
}

#[test]
fn a_work_queue_survives_a_stop() {
    work_queue_survives(stop);
}

#[test]
fn ephemeral_paused_and_push_consumers_come_back() {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.consumer(json!({"pause_until": FAR_FUTURE}));
    js.consumer(json!({"durable_name": null, "name": "E", "inactive_threshold": HOUR}));
    js.consumer(json!({"durable_name": "P", "deliver_subject": "out"}));
    js.consumer(json!({
        "durable_name": null, "name": "M", "mem_storage": true, "ack_policy": "none", "inactive_threshold": HOUR,
    }));
    js = again(&mut server, stop);
    assert_eq!(js.ok("CONSUMER.NAMES.S", Value::Null)["consumers"], json!(["C", "E", "P"]));
    assert_eq!(js.consumer_info()["paused"], true);
    js.subscribe("out", "1");
    assert_eq!(sequences(&js.receive("1", 1)), [1]);
}

#[test]
fn messages_go_on_ageing_after_a_restart() {
    let (mut server, mut js) = start_with_stream(json!({"max_age": SECOND}));
    js.fill("ab");
    js = again(&mut server, stop);
    eventually([0, 3, 2], || js.span());
}

#[test]
fn a_kill_under_load_loses_nothing_acknowledged() {
    let payload = |seq: u64| format!("{seq:0width$}", width = seq as usize % 900);
    let (mut server, mut js) = start_with_stream(json!({}));
    for _ in 0..3 {
        let last = js.span()[2];
        let inbox = js.new_inbox();
        for seq in last + 1..=last + 2000 {
            js.publish_with("s.a", Some(&inbox), &[], payload(seq));
        }
        assert_eq!(js.receive(&inbox, 1000)[999].json()["seq"], last + 1000);
        js = again(&mut server, Server::kill);
        assert!(js.span()[2] >= last + 1000);
    }
    let count = js.span()[2];
    js.consumer(json!({"ack_policy": "none"}));
    for (message, seq) in js.take(count as usize).iter().zip(1..) {
        assert_eq!((delivery(message).stream_seq, message.text()), (seq, &*payload(seq)));
    }
}

/// Every file under `dir` that holds `text`, with each offset.
pub fn copies(dir: &std::path::Path, text: &str) -> Vec<(std::path::PathBuf, usize)> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(copies(&path, text));
        } else if let Ok(bytes) = std::fs::read(&path) {
            found.extend(memchr::memmem::find_iter(&bytes, text).map(|offset| (path.clone(), offset)));
        }
    }
    found
}

/// Stores 100 messages, flips a byte in every copy of the 50th, and reads them all through a new consumer.
pub fn read_past_damage() -> Server {
    let payload = |seq: u64| format!("the payload of message {seq:03}");
    let (mut server, mut js) = start_with_stream(json!({}));
    for seq in 1..=100 {
        js.put("s.a", payload(seq));
    }
    stop(&mut server);
    let stored = copies(&server.store_dir(), &payload(50));
    assert!(!stored.is_empty());
    for (path, offset) in stored {
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[offset + 5] ^= 0x10;
        std::fs::write(&path, bytes).unwrap();
    }
    js = again(&mut server, |_| {});
    js.consumer(json!({"ack_policy": "none"}));
    let delivered: Vec<_> = js.take(99).iter().map(|message| message.text().to_owned()).collect();
    assert_eq!(delivered, (1..=100).filter(|&seq| seq != 50).map(payload).collect::<Vec<_>>());
    assert_eq!(js.get(json!({"seq": 50})).get("message"), None);
    assert_eq!(js.put("s.a", ""), 101);
    server
}

#[test]
fn a_flipped_byte_costs_one_message_and_is_never_delivered() {
    read_past_damage();
}

#[test]
fn an_erased_message_is_gone_from_the_disk() {
    let (mut server, mut js) = start_with_stream(json!({}));
    for payload in ["the one before", "a secret to forget", "the one after"] {
        js.put("s.a", payload);
    }
    assert_ne!(copies(&server.store_dir(), "a secret to forget"), []);
    js.ok("STREAM.MSG.DELETE.S", json!({"seq": 2}));
    assert_eq!(copies(&server.store_dir(), "a secret to forget"), []);
    js = again(&mut server, Server::kill);
    assert_eq!(js.held(), [1, 3]);
    assert_eq!(decoded(&js.get(json!({"seq": 3}))["message"]["data"]), b"the one after");
}
