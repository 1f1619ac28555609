//! Promises that hold under more load than the server can take at once.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use gannet_testkit::{RawClient, Server};
use serde_json::{Value, json};

use crate::restart;
use crate::support::*;

/// Runs `body` while `frames` are written to the client's socket, as fast as the server takes them.
fn while_sending<T>(
    client: &mut RawClient,
    frames: impl Iterator<Item = Vec<u8>> + Send,
    body: impl FnOnce(&mut RawClient) -> T,
) -> T {
    let (mut socket, is_over) = (client.socket().try_clone().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            frames.take_while(|_| !is_over.load(Relaxed)).all(|frame| socket.write_all(&frame).is_ok())
        });
        let outcome = body(client);
        is_over.store(true, Relaxed);
        outcome
    })
}

fn last_checkpoint(server: &Server) -> Option<SystemTime> {
    let files = fs::read_dir(server.store_dir().join("gannet")).unwrap().flatten();
    let second_copies = files.filter(|file| {
        file.file_name().to_str().is_some_and(|name| name.starts_with("checkpoints-") && name.ends_with("-1"))
    });
    second_copies.filter_map(|file| file.metadata().ok()?.modified().ok()).max()
}

#[test]
fn acknowledged_messages_survive_kills_just_after_checkpoints() {
    const LEN: usize = 20_000;
    const MOST_IN_A_ROUND: usize = 1000;
    let payload = |seq: u64| format!("{seq:010}").repeat(LEN / 10);
    let (mut server, mut js) = start_with_stream(json!({}));
    for round in 0..4 {
        let (first, mut publisher) = (js.span()[2] + 1, server.client());
        publisher.subscribe("acks", "acks");
        js.create_stream(json!({"name": "T", "subjects": ["t"]}));
        let frames = (first..).map(|seq| format!("PUB s.a acks {LEN}\r\n{}\r\n", payload(seq)).into_bytes());
        let acknowledged = while_sending(&mut publisher, frames.take(MOST_IN_A_ROUND), |publisher| {
            let mut acks =
                (0..MOST_IN_A_ROUND).map(|_| publisher.next_message().json()["seq"].as_u64().unwrap());
            acks.nth(10 + 20 * round);
            let before = last_checkpoint(&server);
            // A deletion asks for a checkpoint, besides those that the journal asks for.
            js.publish_with("$JS.API.STREAM.DELETE.T", Some("deleted"), &[], "");
            eventually(true, || last_checkpoint(&server) > before);
            let acknowledged = js.span()[2];
            assert!(acks.any(|seq| seq >= acknowledged));
            server.kill();
            acknowledged
        });
        js = restart::again(&mut server, Server::kill);
        let [count, _, last] = js.span();
        assert!(count == last && last >= acknowledged, "{count} of {last}, {acknowledged} acknowledged");
        assert!(!server.log().contains("[ERR]"));
    }
    js.consumer(json!({"ack_policy": "none"}));
    for seq in 1..=js.span()[2] {
        assert!(
            js.call("CONSUMER.MSG.NEXT.S.C", Value::Null).text() == payload(seq),
            "message {seq} differs"
        );
    }
}

#[test]
fn a_flood_of_batched_direct_gets_does_not_close_its_client_as_a_slow_consumer() {
    const GETS: usize = 30;
    let server = builder().config("max_pending: 8MB").start();
    let mut js = Session(server.client());
    js.create_stream(json!({"allow_direct": true}));
    (0..100).for_each(|_| _ = js.put("s.a", [0; 20_000]));
    let (inbox, body) = (js.new_inbox(), r#"{"seq": 1, "batch": 100}"#);
    // Whole answers to them all would be seven times max_pending.
    js.send(format!("PUB $JS.API.DIRECT.GET.S {inbox} {}\r\n{body}\r\n", body.len()).repeat(GETS));
    for _ in 0..GETS {
        let answers = std::iter::repeat_with(|| js.next_message_on(&inbox));
        let (count, end) = answers.enumerate().find(|(_, answer)| answer.status().is_some()).unwrap();
        assert!(count > 0 && end.status() == Some("204 EOB"), "{end:?} after {count}");
        assert_eq!(end.header("Nats-Num-Pending"), Some((100 - count).to_string().as_str()));
    }
}

#[test]
fn publishes_that_wait_for_each_other_do_not_starve_a_schedule() {
    const HELD: u64 = 200;
    let (_server, mut js) = start_with_stream(json!({"allow_msg_schedules": true}));
    let frame = |subject: &str, headers: &str| {
        let block = format!("NATS/1.0\r\n{headers}\r\n\r\n");
        format!("HPUB {subject} {0} {0}\r\n{block}\r\n", block.len())
    };
    let schedule = frame("s.plan", "Nats-Schedule: @at 2000-01-01T00:00:00Z\r\nNats-Schedule-Target: s.tick");
    // An expectation about a wildcard waits for whatever is in flight.
    let expectation =
        "Nats-Expected-Last-Subject-Sequence: 0\r\nNats-Expected-Last-Subject-Sequence-Subject: s.none.*";
    js.send(schedule + &frame("s.a", expectation).repeat(HELD as usize));
    eventually(HELD + 2, || js.span()[2]);
    let fired = js.get(json!({"last_by_subj": "s.tick"}))["message"]["seq"].as_u64().unwrap();
    assert!(fired < HELD / 2, "the schedule fired as message {fired}");
}
