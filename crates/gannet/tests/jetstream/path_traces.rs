//! What a stream adds to the trace of a message's path.

use serde_json::{Value, json};

use crate::support::*;

const TO_TRACES: (&str, &str) = ("Nats-Trace-Dest", "traces");
const DRY_RUN: (&str, &str) = ("Nats-Trace-Only", "true");

/// The stream's event in the next trace, without its type and time.
#[track_caller]
fn stream_event(js: &mut Session) -> Value {
    let trace = js.next_message_on("traces").json();
    let event = trace["events"].as_array().unwrap().iter().find(|event| event["type"] == "js");
    merged(event.unwrap_or_else(|| panic!("no stream in {trace}")).clone(), json!({"type": null, "ts": null}))
}

#[track_caller]
fn trace(js: &mut Session, subject: &str, headers: &[(&str, &str)], payload: &str) -> Value {
    js.publish_with(subject, Some("acks"), &[&[TO_TRACES], headers].concat(), payload);
    stream_event(js)
}

fn start_tracing(config: Value) -> (gannet_testkit::Server, Session) {
    let (server, mut js) = start_with_stream(config);
    js.subscribe("traces", "traces");
    js.subscribe("acks", "acks");
    (server, js)
}

#[test]
fn a_stored_message_is_traced_once_and_a_dry_run_stores_nothing() {
    let (_server, mut js) = start_tracing(json!({"subject_transform": {"src": "s.a", "dest": "t.a"}}));
    let (stored, id) = (json!({"stream": "S", "subject": "t.a"}), ("Nats-Msg-Id", "1"));
    js.subscribe("s.a", "core");
    assert_eq!(trace(&mut js, "s.a", &[DRY_RUN, id], "dry"), stored);
    assert_eq!(trace(&mut js, "s.a", &[id], "real"), stored);
    assert_eq!(js.next_message_on("acks").json(), json!({"stream": "S", "seq": 1}));
    assert_eq!(js.next_message_on("core").header(TO_TRACES.0), Some("traces"));
    assert_eq!(js.listing("S"), ["1 t.a [Nats-Trace-Dest: trace disabled, Nats-Msg-Id: 1] real"]);
    js.consumer(json!({}));
    js.take(1);
    assert_eq!(js.drain(), []);
}

#[test]
fn a_trace_says_when_no_consumer_wants_the_message() {
    let (_server, mut js) = start_tracing(json!({"retention": "interest"}));
    js.consumer(json!({"filter_subject": "s.a"}));
    assert_eq!(trace(&mut js, "s.a", &[DRY_RUN], ""), json!({"stream": "S", "subject": "s.a"}));
    assert_eq!(
        trace(&mut js, "s.b", &[DRY_RUN], ""),
        json!({"stream": "S", "subject": "s.b", "nointerest": true})
    );
}

#[test]
fn a_refusal_is_traced_and_answered_in_a_dry_run_too() {
    let (_server, mut js) = start_tracing(json!({"max_msg_size": 200, "max_msgs": 1, "discard": "new"}));
    js.put_with("s.a", &[("Nats-Msg-Id", "1")], "");
    for (header, error) in [
        (("Pad", &*padding(201)), "maximum payload exceeded"),
        (("Nats-Msg-Id", "1"), "msgid is duplicate"),
        (("Nats-Expected-Stream", "T"), "expected stream does not match"),
        (("Nats-Expected-Last-Sequence", "7"), "last sequence mismatch: 7 vs 1"),
        (("Nats-Expected-Last-Subject-Sequence", "7"), "last sequence by subject mismatch: 7 vs 1"),
        (("Nats-Expected-Last-Msg-Id", "7"), r#"last msgid mismatch: "7" vs "1""#),
        (("Nats-Rollup", "sub"), "rollup not permitted"),
        (("Nats-TTL", "1m"), "message TTL disabled"),
        (("Nats-Incr", "1"), "message counters is disabled (10168)"),
    ] {
        for headers in [&[header][..], &[header, DRY_RUN]] {
            assert_eq!(trace(&mut js, "s.a", headers, ""), json!({"stream": "S", "error": error}));
            let ack = js.next_message_on("acks").json();
            assert!(ack["error"].is_object() || ack["duplicate"] == true, "{ack}");
        }
    }
    let full = json!({"stream": "S", "subject": "s.a", "error": "maximum messages exceeded"});
    assert_eq!(trace(&mut js, "s.a", &[], ""), full);
}

#[test]
fn traces_keep_their_place_among_messages_that_wait_for_each_other() {
    let (_server, mut js) = start_tracing(json!({}));
    let frame = |seq: usize| {
        let trace = if seq % 2 == 1 { "Nats-Trace-Dest: traces\r\n" } else { "" };
        let block = format!("NATS/1.0\r\n{trace}Nats-Expected-Last-Subject-Sequence: {seq}\r\n\r\n");
        format!("HPUB s.a {0} {0}\r\n{block}\r\n", block.len())
    };
    js.send((0..20).map(frame).collect::<String>());
    (0..10).for_each(|_| assert_eq!(stream_event(&mut js), json!({"stream": "S", "subject": "s.a"})));
    assert_eq!(js.span(), [20, 1, 20]);
}

#[test]
fn a_dry_run_of_an_api_request_does_nothing() {
    let (_server, mut js) = start_tracing(json!({}));
    js.publish_with("$JS.API.STREAM.DELETE.S", Some("acks"), &[TO_TRACES, DRY_RUN], "");
    assert_eq!(js.next_message_on("traces").json()["events"][0]["subj"], "$JS.API.STREAM.DELETE.S");
    assert_eq!(js.next_message_on("acks").status(), Some("503"));
    js.create_stream(json!({"name": "T", "subjects": ["t"]}));
    assert_eq!(js.put("s.a", ""), 1);
}
