//! The server's limits and the accounts'.

use gannet_testkit::{RawClient, Server, wait_until};
use serde_json::json;

use crate::{expect_closed_with, expect_error, expect_log, next_line, start};

const ACCOUNTS: &str = "accounts {
    SMALL { users: [{user: small, password: p}], limits { max_conn: 1, max_subs: 1, max_payload: 10 } }
    FREE { users: [{user: free, password: p}] }
}";

fn log_in(server: &Server, user: &str) -> RawClient {
    let mut client = RawClient::open(server.addr());
    client.send(format!("CONNECT {}\r\nPING\r\n", json!({"verbose": false, "user": user, "pass": "p"})));
    client
}

#[test]
fn max_payload_counts_headers_and_costs_only_the_sender() {
    let server = start("max_payload: 100");
    let (mut sender, mut other) = (server.client(), server.client());
    other.subscribe("a", "1");
    other.flush();
    sender.publish("a", [b'x'; 100]);
    sender.publish_with("a", None, &[("k", "v")], [b'x'; 83]);
    expect_closed_with(&mut sender, "Maximum Payload Violation");
    assert_eq!(other.drain().len(), 1);
    expect_log(&server, &["maximum payload exceeded", "101 vs 100", "raise max_payload"]);
}

#[test]
fn the_error_reaches_a_client_that_is_still_sending() {
    let server = start("max_payload: 100");
    let mut client = server.client();
    let _ = client.try_send([&b"PUB a 1000000\r\n"[..], &vec![b'x'; 1_000_000]].concat());
    expect_closed_with(&mut client, "Maximum Payload Violation");
}

#[test]
fn a_line_is_refused_once_it_passes_max_control_line() {
    let server = start("max_control_line: 100");
    let mut client = server.client();
    client.subscribe(&"a".repeat(98), "1");
    client.flush();
    client.send(format!("SUB {}", "a".repeat(101)));
    expect_closed_with(&mut client, "maximum control line exceeded");
    expect_log(&server, &["maximum control line exceeded", "100 bytes", "raise max_control_line"]);
}

#[test]
fn a_place_under_max_connections_is_free_again_after_a_close() {
    let server = start("max_connections: 1");
    let first = server.client();
    expect_closed_with(&mut RawClient::open(server.addr()), "maximum connections exceeded");
    expect_log(&server, &["maximum connections exceeded", "all 1", "raise max_connections"]);
    drop(first);
    wait_until("a free place", || {
        let mut client = RawClient::open(server.addr());
        client.try_send("PING\r\n").is_ok() && next_line(&mut client).as_deref() == Some("PONG")
    });
}

#[test]
fn refused_subscriptions_leave_the_connection_open() {
    let server = start("max_subscriptions: 2, max_sub_tokens: 2");
    let mut client = server.client();
    client.send("SUB a.b.c 0\r\nSUB a 1\r\nSUB a.b 2\r\nSUB c 3\r\n");
    expect_error(&mut client, "Permissions Violation for Subscription to \"a.b.c\", too many tokens");
    expect_error(&mut client, "maximum subscriptions exceeded");
    client.send("UNSUB 1 1\r\nPUB a 0\r\n\r\nSUB c 3\r\nPUB c 0\r\n\r\n");
    assert_eq!(client.drain().iter().map(|message| &*message.sid).collect::<Vec<_>>(), ["1", "3"]);
    expect_log(&server, &["maximum subscriptions exceeded", "its 2", "raise max_subscriptions"]);
    expect_log(&server, &["Too Many Tokens", "has 3", "limit of 2", "raise max_sub_tokens"]);
}

#[test]
fn an_accounts_limits_bind_only_its_own_clients() {
    let server = start(ACCOUNTS);
    let mut small = log_in(&server, "small");
    small.expect_line("PONG");
    expect_closed_with(&mut log_in(&server, "small"), "maximum account active connections exceeded");
    small.send("SUB a 1\r\nSUB b 2\r\nPUB c 11\r\n");
    expect_error(&mut small, "maximum subscriptions exceeded");
    expect_closed_with(&mut small, "Maximum Payload Violation");
    expect_log(&server, &["maximum payload exceeded", "11 vs 10", "account \"SMALL\""]);
    wait_until("a free place", || next_line(&mut log_in(&server, "small")).as_deref() == Some("PONG"));

    let mut free = log_in(&server, "free");
    free.send("SUB a 1\r\nSUB b 2\r\nPUB b 11\r\nhello world\r\n");
    assert_eq!(free.next_message().text(), "hello world");
}

#[test]
fn a_client_is_told_its_accounts_max_payload() {
    let server = start(ACCOUNTS);
    let mut client =
        RawClient::connect_with(server.addr(), json!({"user": "small", "pass": "p", "protocol": 1}));
    assert!(client.read_line().contains("\"max_payload\":10,"));
}
