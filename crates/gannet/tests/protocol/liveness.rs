//! Pings, slow consumers and the ways that the server stops.

use gannet_testkit::{RawClient, Server, Signal, is_overridden, wait_until};
use serde_json::json;

use crate::{builder, expect_closed_with, expect_log, next_line, start};

fn subscriber(server: &Server, subject: &str) -> RawClient {
    let mut client = server.client();
    client.subscribe(subject, "1");
    client.flush();
    client
}

/// Publishes to a subscriber that never reads until it is dropped, while another gets everything.
fn outrun_a_stuck_subscriber(config: &str) -> Server {
    let server = builder(config).monitoring().start();
    let (_stuck, mut healthy) = (subscriber(&server, "a"), subscriber(&server, "a"));
    let mut publisher = server.client();
    let mut number = 0_u8;
    wait_until("the slow consumer to be closed", || {
        for _ in 0..16 {
            number = number.wrapping_add(1);
            publisher.publish("a", [number; 30_000]);
            assert_eq!(healthy.next_message().payload, [number; 30_000]);
        }
        let varz = server.get("/varz").json();
        // nats-server keeps the connection until its blocked write ends.
        varz["slow_consumers"] == 1 && (varz["connections"] == 2 || is_overridden())
    });
    server
}

#[test]
fn a_subscriber_that_never_reads_is_closed_at_max_pending() {
    let server = outrun_a_stuck_subscriber("max_pending: 1MB, write_deadline: \"1m\"");
    expect_log(&server, &["Slow Consumer Detected", "MaxPending of 1048576 Exceeded", "raise max_pending"]);
}

#[test]
fn a_subscriber_that_never_reads_is_closed_at_the_write_deadline() {
    let server = outrun_a_stuck_subscriber("max_pending: 1GB, write_deadline: \"500ms\"");
    expect_log(&server, &["Slow Consumer Detected", "WriteDeadline of 500ms", "raise write_deadline"]);
}

#[test]
fn without_stalling_a_slow_subscriber_loses_messages_but_stays() {
    let server = start("max_pending: 2MB, write_deadline: \"1m\", no_fast_producer_stall: true");
    let (mut slow, mut publisher) = (subscriber(&server, "a"), server.client());
    (0..4000).for_each(|_| publisher.publish("a", [b'x'; 10_000]));
    publisher.flush();
    assert!((1..4000).contains(&slow.drain().len()));
}

#[test]
fn a_backlog_arrives_whole_and_in_order_once_the_subscriber_reads() {
    let server = start("write_deadline: \"1m\"");
    let mut late = [subscriber(&server, "a"), subscriber(&server, "a")];
    let mut random = fastrand::Rng::with_seed(1);
    let payload = |number: usize| vec![number as u8; [7, 1000, 20_000, 300_000][random.usize(..4)] + number];
    let payloads: Vec<_> = (0..300).map(payload).collect();
    let mut publisher = server.client();
    payloads.iter().for_each(|payload| publisher.publish("a", payload));
    publisher.flush();
    for client in &mut late {
        assert!(client.drain().iter().map(|message| &message.payload).eq(&payloads));
    }
}

#[test]
fn a_client_that_answers_no_ping_is_stale() {
    let server = start("ping_interval: \"100ms\", ping_max: 2");
    let mut silent = RawClient::open(server.addr());
    silent.expect_bytes("PING\r\nPING\r\n");
    expect_closed_with(&mut silent, "Stale Connection");
    expect_log(&server, &["Stale Client Connection", "2 PINGs", "ping_max"]);
}

#[test]
fn a_client_that_answers_pings_stays() {
    let server = start("ping_interval: \"250ms\", ping_max: 10");
    let mut client = RawClient::open(server.addr());
    for _ in 0..12 {
        client.expect_line("PING");
        client.send("PONG\r\n");
    }
}

#[test]
fn lame_duck_mode_warns_clients_and_serves_them_until_it_closes_them() {
    let mut server = start("lame_duck_duration: \"30s\", lame_duck_grace_period: \"2s\"");
    let mut client = RawClient::connect_with(server.addr(), json!({"protocol": 1}));
    assert!(!client.read_line().contains("\"ldm\""));
    server.signal(Signal::USR2);
    assert!(next_line(&mut client).unwrap().contains("\"ldm\":true"));
    assert_eq!(client.request("nobody", "").status(), Some("503"));
    assert_eq!(next_line(&mut client), None);
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_shutdown_writes_what_is_pending() {
    if is_overridden() {
        return;
    }
    let mut server = start("");
    let (mut late, mut publisher) = (subscriber(&server, "a"), server.client());
    (0..8).for_each(|_| publisher.publish("a", vec![b'x'; 1 << 20]));
    publisher.flush();
    server.signal(Signal::INT);
    // Answering a PING could reset the connection, so the frames are read as they are.
    for _ in 0..8 {
        assert_eq!(next_line(&mut late).as_deref(), Some("MSG a 1 1048576"));
        late.read_bytes((1 << 20) + 2);
    }
    assert_eq!(next_line(&mut late), None);
}
