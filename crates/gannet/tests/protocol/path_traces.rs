//! Tracing a message's path through mappings to clients.

use std::io::Read;

use gannet_testkit::{Message, RawClient, Server};
use serde_json::{Value, json};

use crate::{expect_error, expect_log, start};

const TO_TRACES: (&str, &str) = ("Nats-Trace-Dest", "traces");
const DRY_RUN: (&str, &str) = ("Nats-Trace-Only", "true");
const SAMPLED: (&str, &str) = ("TraceParent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01");

fn named(server: &Server, name: &str) -> RawClient {
    RawClient::connect_with(server.addr(), json!({"name": name}))
}

fn collector(server: &Server) -> RawClient {
    let mut client = server.client();
    client.subscribe("traces", "traces");
    client.flush();
    client
}

/// A trace's events, without their times.
#[track_caller]
fn events(trace: &Message) -> Vec<Value> {
    let mut events: Vec<Value> = serde_json::from_value(trace.json()["events"].take()).unwrap();
    for event in &mut events {
        assert!(event.as_object_mut().unwrap().remove("ts").unwrap().as_str().unwrap().starts_with("20"));
    }
    events
}

fn ingress(client: &RawClient, subject: &str) -> Value {
    json!({"type": "in", "kind": 0, "cid": client.info()["client_id"], "name": "sender", "acc": "$G", "subj": subject})
}

#[test]
fn a_trace_names_the_server_the_request_the_mapping_and_each_receiver() {
    let server =
        start("server_name: one, server_tags: [east], server_metadata { k: v }, mappings { a: b.c }");
    let (mut traces, mut sender, mut receiver) =
        (collector(&server), named(&server, "sender"), named(&server, "r"));
    receiver.send("SUB b.* 1\r\nSUB b.c workers 2\r\nSUB b.c workers 3\r\nSUB a 4\r\n");
    receiver.flush();
    sender.publish_with("a", None, &[TO_TRACES, ("k", "1"), ("Empty", ""), ("k", "2")], "hello");

    let trace = traces.next_message();
    let cid = &receiver.info()["client_id"];
    let expected = [
        ingress(&sender, "a"),
        json!({"type": "sm", "to": "b.c"}),
        json!({"type": "eg", "kind": 0, "cid": cid, "name": "r", "sub": "b.*"}),
        json!({"type": "eg", "kind": 0, "cid": cid, "name": "r", "sub": "b.c", "queue": "workers"}),
    ];
    assert_eq!((events(&trace), trace.headers.as_str()), (expected.into(), ""));
    let delivered = [receiver.next_message(), receiver.next_message()];
    assert!(delivered.iter().all(|message| message.header(TO_TRACES.0) == Some("traces")));
    let header = json!({"Nats-Trace-Dest": ["traces"], "k": ["1", "2"]});
    assert_eq!(trace.json()["request"], json!({"header": header, "msgsize": delivered[0].headers.len() + 5}));

    let mut about = trace.json()["server"].take();
    let varying = ["ver", "seq", "time"].map(|field| about.as_object_mut().unwrap().remove(field).unwrap());
    assert!(varying[0] == sender.info()["version"] && varying[1].as_u64() > Some(0), "{varying:?}");
    let flags = json!({
        "js_ack_fc_v2": false, "js_api_reply_v2": false, "js_raft_delete_range": true, "js_snapshot_sources": false
    });
    let expected = json!({
        "name": "one", "host": "127.0.0.1", "id": sender.info()["server_id"], "tags": ["east"],
        "metadata": {"k": "v"}, "feature_flags": flags, "jetstream": false, "flags": 0
    });
    assert_eq!(about, expected);
}

#[test]
fn a_dry_run_is_traced_to_its_receivers_and_costs_them_nothing() {
    let server = start("");
    let (mut traces, mut client) = (collector(&server), named(&server, "sender"));
    client.send("SUB a 1\r\nUNSUB 1 1\r\nSUB inbox 2\r\n");
    for value in ["1", "TRUE", "on"] {
        client.publish_with("a", Some("inbox"), &[TO_TRACES, (DRY_RUN.0, value)], "");
        assert_eq!(events(&traces.next_message())[1]["sub"], "a");
    }
    assert_eq!(client.drain(), []);
    client.publish_with("nobody", Some("inbox"), &[TO_TRACES, DRY_RUN], "");
    assert_eq!(events(&traces.next_message()), [ingress(&client, "nobody")]);
    assert_eq!(client.next_message().status(), Some("503"));
    client.publish_with("a", None, &[TO_TRACES, (DRY_RUN.0, "yes")], "real");
    assert_eq!(client.next_message().text(), "real");
}

#[test]
fn a_trace_says_why_a_message_was_not_delivered() {
    let server = start("max_payload: 1000");
    let mut traces = collector(&server);
    let mut client = RawClient::connect_with(server.addr(), json!({"echo": false}));
    client.subscribe("a", "1");
    client.publish_with("a", None, &[TO_TRACES], "");
    assert_eq!(events(&traces.next_message())[1]["error"], "Not delivered because of no echo");

    for (subject, reply, error) in [
        ("_GR_.a", None, "Permissions Violation for Publish to \"_GR_.a\""),
        ("a", Some("_R_.a"), "Permissions Violation for Publish with Reply of \"_R_.a\""),
    ] {
        client.publish_with(subject, reply, &[TO_TRACES], "");
        expect_error(&mut client, error);
        assert_eq!(
            events(&traces.next_message()).iter().map(|event| &event["error"]).collect::<Vec<_>>(),
            [error]
        );
    }
    client.publish_with("a", None, &[TO_TRACES], [0; 1000]);
    expect_error(&mut client, "Maximum Payload Violation");
    let trace = traces.next_message();
    assert_eq!(events(&trace)[0]["error"], "maximum payload exceeded");
    assert_eq!(trace.json()["request"]["msgsize"], 1037);
}

#[test]
fn a_trace_goes_only_where_its_client_could_publish() {
    let server = start("");
    let mut client = server.client();
    client.subscribe(">", "1");
    client.publish_with("a", None, &[(TO_TRACES.0, "$NRG.x")], "");
    expect_error(&mut client, "Permissions Violation for Publish to \"$NRG.x\"");
    for destination in ["a.*", "a..b", "a b"] {
        client.publish_with("a", None, &[(TO_TRACES.0, destination), DRY_RUN], "dry");
        client.publish_with("a", None, &[(TO_TRACES.0, destination)], "real");
        assert_eq!(client.drain().iter().map(Message::text).collect::<Vec<_>>(), ["real"]);
    }
    expect_log(&server, &["Destination \"a.*\" is not valid", "Nats-Trace-Dest"]);
}

#[test]
fn other_headers_ask_for_no_trace() {
    let server = start("");
    let (mut traces, mut client) = (collector(&server), server.client());
    client.subscribe("a", "1");
    for header in [
        SAMPLED,
        ("nats-trace-dest", "traces"),
        ("k", "Nats-Trace-Dest: traces"),
        (TO_TRACES.0, "trace disabled"),
    ] {
        client.publish_with("a", None, &[header, DRY_RUN], "");
        assert_eq!(client.next_message().header(header.0), Some(header.1));
    }
    client.publish_with("last", None, &[TO_TRACES], "");
    assert_eq!(events(&traces.next_message())[0]["subj"], "last");
}

#[test]
fn a_trace_is_compressed_as_its_message_accepts() {
    let server = start("");
    let mut client = collector(&server);
    for (accepted, encoding) in
        [("GZIP", "gzip"), ("gzip, snappy", "snappy"), ("s2", "snappy"), ("br", "identity")]
    {
        client.publish_with("a", None, &[TO_TRACES, ("Accept-Encoding", accepted)], "");
        let (trace, mut payload) = (client.next_message(), Vec::new());
        assert_eq!(trace.header("Content-Encoding"), Some(encoding));
        let mut decoder: Box<dyn Read> = match encoding {
            "gzip" => Box::new(flate2::read::GzDecoder::new(&trace.payload[..])),
            "snappy" => Box::new(snap::read::FrameDecoder::new(&trace.payload[..])),
            _ => Box::new(&trace.payload[..]),
        };
        decoder.read_to_end(&mut payload).unwrap();
        assert_eq!(events(&Message { payload, ..Message::default() })[0]["subj"], "a");
    }
}

fn tracing_account(setting: &str) -> (Server, RawClient, RawClient) {
    let server = start(&format!("accounts {{ A {{ users: [{{ user: a }}], {setting} }} }}, no_auth_user: a"));
    let (traces, mut client) = (collector(&server), server.client());
    client.subscribe("a", "1");
    (server, traces, client)
}

#[test]
fn an_account_traces_messages_whose_traceparent_is_sampled() {
    let (_server, mut traces, mut client) = tracing_account("trace_dest: traces");
    for parent in ["00-1-2-00", "00-1-2-1", "00-1-2-01-3", "00-1-01", "00-1-2-zz"] {
        client.publish_with("unsampled", None, &[("traceparent", parent)], "");
    }
    client.publish_with("elsewhere", None, &[SAMPLED, (TO_TRACES.0, "other")], "");
    client.publish_with("a", None, &[SAMPLED, DRY_RUN], "");
    let events = events(&traces.next_message());
    assert_eq!([&events[0]["acc"], &events[0]["subj"], &events[1]["sub"]], ["A", "a", "a"]);
    assert_eq!(client.next_message().header(TO_TRACES.0), None);
}

#[test]
fn an_account_traces_its_share_and_marks_the_rest() {
    let (_server, mut traces, mut client) = tracing_account("msg_trace { dest: traces, sampling: 30% }");
    (0..1000).for_each(|_| client.publish_with("a", None, &[SAMPLED], ""));
    let (delivered, marked) = (
        client.drain(),
        format!("NATS/1.0\r\n{}: {}\r\nNats-Trace-Dest: trace disabled\r\n\r\n", SAMPLED.0, SAMPLED.1),
    );
    let traced = delivered.iter().filter(|message| message.headers != marked).count();
    // The margin is over six standard deviations.
    assert!(delivered.len() == 1000 && traced.abs_diff(300) < 100, "{traced} traced");
    client.publish_with("last", None, &[TO_TRACES], "");
    let subjects = std::iter::repeat_with(|| events(&traces.next_message())[0]["subj"].take());
    assert_eq!(subjects.take_while(|subject| subject == "a").count(), traced);
}
