//! Accounts: separate streams, and limits of their own.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::support::*;

/// The account `A` has these limits, `B` has none, and `OFF` has no JetStream.
pub fn with_limits(limits: &str) -> Server {
    let config = format!(
        "accounts {{
            A {{ jetstream {{ {limits} }}, users: [{{user: a, password: pw}}] }}
            B {{ jetstream: enabled, users: [{{user: b, password: pw}}] }}
            OFF {{ users: [{{user: plain, password: pw}}] }}
        }}"
    );
    builder().config(config).start()
}

#[test]
fn the_account_info_counts_usage_and_requests() {
    let (_server, mut js) = start_with_stream(json!({"max_bytes": 5000}));
    js.fill("ab");
    js.consumer(json!({}));
    js.api("STREAM.INFO.T", Value::Null);
    let expected = json!({
        "type": "io.nats.jetstream.api.v1.account_info_response",
        "memory": 0, "storage": 68, "reserved_memory": 0, "reserved_storage": 5000, "streams": 1, "consumers": 1,
        "limits": {
            "max_memory": -1, "max_storage": -1, "max_streams": -1, "max_consumers": -1, "max_ack_pending": -1,
            "memory_max_stream_bytes": -1, "storage_max_stream_bytes": -1, "max_bytes_required": false,
        },
        "api": {"level": 5, "total": 3, "errors": 1},
    });
    assert_eq!(js.api("INFO", Value::Null), expected);
}

#[test]
fn accounts_share_no_stream_consumer_ack_or_advisory() {
    let mut server = with_limits("max_streams: 9");
    let [mut a, mut b] = ["a", "b"].map(|user| Session::login(&server, user));
    b.subscribe("$JS.EVENT.ADVISORY.STREAM.>", "events");
    b.flush();
    a.create_stream(json!({}));
    a.fill("aa");
    assert_eq!(error(&b.api("STREAM.DELETE.S", Value::Null)).0, 10059);
    assert_eq!(b.request("s.a", "").status(), Some("503"));
    assert_eq!(b.drain(), []);

    b.create_stream(json!({}));
    b.fill("b");
    for js in [&mut a, &mut b] {
        js.consumer(json!({}));
    }
    let (for_a, for_b) = (a.take(1).remove(0), b.take(1).remove(0));
    assert_eq!([&for_a.subject, &for_b.subject], ["s.a", "s.b"]);
    b.ack(&for_a);
    assert_eq!(a.progress().unacked, 1);

    server.restart_on_new_port();
    assert_eq!(["a", "b"].map(|user| Session::login(&server, user).span()), [[2, 1, 2], [1, 1, 1]]);
}

#[test]
fn an_account_without_jetstream_is_told_so() {
    let server = with_limits("max_streams: 9");
    let reply = Session::login(&server, "plain").api("INFO", Value::Null);
    assert_eq!(error(&reply), (10039, "JetStream not enabled for account"));
}

#[test]
fn a_server_without_jetstream_has_no_responder() {
    let server = Server::builder(env!("CARGO_BIN_EXE_gannet")).start();
    assert_eq!(Session(server.client()).call("STREAM.NAMES", Value::Null).status(), Some("503"));
}

#[test]
fn streams_and_consumers_are_counted() {
    let server = with_limits("max_streams: 1, max_consumers: 1, max_ack_pending: 7");
    let mut js = Session::login(&server, "a");
    js.create_stream(json!({}));
    js.create_stream(json!({}));
    assert_eq!(
        error(&js.try_stream(json!({"name": "T", "subjects": ["t"]}))),
        (10027, "maximum number of streams reached")
    );
    assert_eq!(js.consumer(json!({}))["config"]["max_ack_pending"], 7);
    assert_eq!(error(&js.try_consumer(json!({"durable_name": "D"}))).0, 10026);
}

#[test]
fn max_bytes_reserves_the_accounts_storage() {
    let server = with_limits("max_file: 10000, max_bytes_required: true, disk_max_stream_bytes: 8000");
    let mut js = Session::login(&server, "a");
    let other = |max_bytes| json!({"name": "T", "subjects": ["t"], "max_bytes": max_bytes});
    assert_eq!(error(&js.try_stream(json!({}))).0, 10113);
    assert_eq!(error(&js.try_stream(json!({"max_bytes": 8001}))).0, 10122);
    js.create_stream(json!({"max_bytes": 6000}));
    assert_eq!(error(&js.try_stream(other(4001))), (10047, "insufficient storage resources available"));
    js.create_stream(other(4000));
    assert_eq!(error(&js.try_update(json!({"max_bytes": 6001}))).0, 10047);
    js.ok("STREAM.DELETE.T", Value::Null);
    js.update_stream(json!({"max_bytes": 8000}));
}

#[test]
fn max_bytes_reserves_the_servers_storage() {
    let server = builder().config("jetstream { max_file_store: 100MB }").start();
    let mut js = Session(server.client());
    js.create_stream(json!({"max_bytes": 60 << 20}));
    assert_eq!(
        error(&js.try_stream(json!({"name": "T", "subjects": ["t"], "max_bytes": 60 << 20}))).0,
        10047
    );
}

#[test]
fn a_full_account_is_refused_alone_and_until_it_makes_room() {
    let mut server = with_limits("max_file: 10000");
    let [mut a, mut b] = ["a", "b"].map(|user| Session::login(&server, user));
    a.create_stream(json!({}));
    a.create_stream(json!({"name": "T", "subjects": ["t"]}));
    b.create_stream(json!({}));
    for _ in 0..9 {
        a.put("s.a", [0; 1000]);
    }
    let full = (10002, "resource limits exceeded for account");
    assert_eq!(error(&a.try_put("s.a", &[], [0; 1000])), full);
    assert_eq!(error(&a.try_put("t", &[], [0; 1000])), full);
    assert_eq!(b.put("s.a", [0; 20_000]), 1);

    server.restart_on_new_port();
    let mut a = Session::login(&server, "a");
    assert_eq!(error(&a.try_put("t", &[], [0; 1000])), full);
    assert_eq!(a.purge(Value::Null), 9);
    assert_eq!(a.put("s.a", [0; 1000]), 10);
}

#[test]
fn the_system_account_alone_can_purge_an_account() {
    let mut server = builder()
        .config(
            "accounts {
                A { jetstream: enabled, users: [{user: a, password: pw}] }
                B { jetstream: enabled, users: [{user: b, password: pw}] }
                SYS { users: [{user: sys, password: pw}] }
            }
            system_account: SYS",
        )
        .start();
    let [mut a, mut b, mut system] = ["a", "b", "sys"].map(|user| Session::login(&server, user));
    a.create_stream(json!({}));
    a.create_stream(json!({"name": "T", "subjects": ["t"], "storage": "memory"}));
    a.consumer(json!({}));
    b.create_stream(json!({}));
    a.publish_with("$JS.API.ACCOUNT.PURGE.B", Some("nowhere"), &[], "");
    a.fill("a");
    for account in ["A", "UNKNOWN"] {
        assert_eq!(
            system.api(&format!("ACCOUNT.PURGE.{account}"), Value::Null),
            json!({"type": "io.nats.jetstream.api.v1.account_purge_response", "initiated": true})
        );
    }
    let streams = |server: &Server| {
        ["a", "b"].map(|user| Session::login(server, user).api("STREAM.NAMES", Value::Null)["total"].take())
    };
    assert_eq!(streams(&server), [0, 1]);
    crate::restart::stop(&mut server);
    server.restart_on_new_port();
    assert_eq!(streams(&server), [0, 1]);
}
