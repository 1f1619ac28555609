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
