//! The headers that a stream leaves out, and the order in which it checks the others.

use serde_json::{Value, json};

use crate::atomic;
use crate::support::*;

fn stored_blocks(js: &mut Session, stream: &str) -> Vec<String> {
    js.messages_of(stream)
        .iter()
        .map(|message| String::from_utf8(decoded(&message["hdrs"])).unwrap())
        .collect()
}

#[test]
fn a_status_and_a_requesters_details_are_not_stored() {
    let (_server, mut js) = start_with_stream(json!({}));
    let (given, stored): (Vec<_>, Vec<_>) = [
        ("NATS/1.0 409 Consumer Deleted\r\n\r\n", ""),
        ("NATS/1.0 100\r\nk: v\r\n\r\n", "NATS/1.0\r\nk: v\r\n\r\n"),
        ("NATS/1.0\r\nNats-Request-Info: {}\r\n\r\n", ""),
        ("NATS/1.0\r\nNats-Request-Info: {}\r\nk: v\r\n\r\n", "NATS/1.0\r\nk: v\r\n\r\n"),
        ("NATS/1.0\nk: v\n\n", "NATS/1.0\nk: v\n\n"),
        ("NATS/1.0\r\n\r\n", "NATS/1.0\r\n\r\n"),
    ]
    .into_iter()
    .unzip();
    for block in given {
        let inbox = js.new_inbox();
        js.send(format!("HPUB s.a {inbox} {0} {0}\r\n{block}\r\n", block.len()));
        succeeded(js.next_message_on(&inbox).json());
    }
    assert_eq!(stored_blocks(&mut js, "S"), stored);
}

#[test]
fn a_fast_batch_does_not_store_the_required_level() {
    let (_server, mut js) = start_with_stream(json!({"allow_batched": true}));
    js.publish_with("s.a", Some("fast.b.10.ok.1.2.$FI"), &[("Nats-Required-Api-Level", "1")], "");
    eventually(vec![String::new()], || stored_blocks(&mut js, "S"));
}

#[test]
fn a_mirror_leaves_out_the_headers_of_a_batch() {
    let (_server, mut js) = start_with_stream(json!({"allow_atomic": true}));
    js.create_stream(json!({"name": "M", "subjects": Value::Null, "mirror": {"name": "S"}}));
    succeeded(atomic::batch(&mut js, &[("s.a", &[]), ("s.b", &[("k", "v")])]));
    eventually(["", "NATS/1.0\r\nk: v\r\n\r\n"].map(String::from).into(), || stored_blocks(&mut js, "M"));
}

#[test]
fn of_two_faults_a_batch_names_another_than_a_single_message() {
    let (_server, mut js) = start_with_stream(json!({"allow_atomic": true, "allow_msg_ttl": true}));
    js.put_with("s.a", &[("Nats-Msg-Id", "1")], "");
    let wrong_sequence = ("Nats-Expected-Last-Sequence", "9");
    for (other, alone, in_batch) in [
        (("Nats-TTL", "soon"), 10071, 10165),
        (("Nats-Msg-Id", "1"), 10071, 10201),
        (("Nats-Expected-Last-Subject-Sequence-Subject", "s.a"), 10193, 10071),
    ] {
        assert_eq!(error(&js.try_put("s.a", &[wrong_sequence, other], "")).0, alone);
        assert_eq!(error(&atomic::batch(&mut js, &[("s.a", &[wrong_sequence, other])])).0, in_batch);
    }
}
