//! Streams whose subjects are counters.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::restart::again;
use crate::support::*;

fn add(js: &mut Session, subject: &str, amount: &str) -> Value {
    js.try_put(subject, &[("Nats-Incr", amount)], "")
}

#[test]
fn a_counter_stream_has_no_feature_that_could_lose_a_total() {
    let (_server, mut js) = start();
    for (changes, rule) in [
        (json!({"discard": "new"}), "cannot use discard new"),
        (json!({"allow_msg_ttl": true}), "cannot use message TTLs"),
        (json!({"allow_msg_schedules": true}), "cannot use message schedules"),
        (json!({"retention": "interest"}), "can only use limits retention"),
    ] {
        let reply = js.try_stream(merged(changes, json!({"allow_msg_counter": true})));
        assert_eq!(error(&reply), (10052, format!("counter stream {rule}").as_str()));
    }
    js.create_stream(json!({}));
    assert_eq!(error(&add(&mut js, "s.a", "1")), (10168, "message counters is disabled"));
    let reply = js.try_update(json!({"allow_msg_counter": true, "subject_delete_marker_ttl": SECOND}));
    assert_eq!(error(&reply), (10052, "counter stream cannot use message TTLs"));
    let reply = js.try_update(json!({"allow_msg_counter": true}));
    assert_eq!(error(&reply), (10052, "stream configuration update can not change message counter setting"));
}

#[test]
fn each_subject_has_its_own_total_of_any_size() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_counter": true}));
    assert_eq!(js.info_of("S")["config"]["metadata"]["_nats.req.level"], "2");
    assert_eq!(add(&mut js, "s.a", "+5"), json!({"stream": "S", "seq": 1, "val": "5"}));
    assert_eq!(add(&mut js, "s.b", "0")["val"], "0");
    assert_eq!(add(&mut js, "s.a", "-007")["val"], "-2");
    let listing = [
        r#"1 s.a [Nats-Incr: +5] {"val":"5"}"#,
        r#"2 s.b [Nats-Incr: 0] {"val":"0"}"#,
        r#"3 s.a [Nats-Incr: -007] {"val":"-2"}"#,
    ];
    assert_eq!(js.listing("S"), listing);
    assert_eq!(add(&mut js, "s.a", &format!("1{}", "0".repeat(50)))["val"], format!("{}8", "9".repeat(49)));
    js.purge(json!({"filter": "s.a"}));
    assert_eq!(add(&mut js, "s.a", "1")["val"], "1");
}

#[test]
fn only_a_plain_increment_is_taken() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_counter": true, "allow_rollup_hdrs": true}));
    assert_eq!(error(&js.try_put("s.a", &[], "")), (10169, "message counter increment is missing"));
    assert_eq!(error(&js.try_put("s.a", &[("Nats-Incr", "1")], "x")), (10170, "message counter has payload"));
    for amount in ["one", "1.5", "1_000", "0x1", "+", "--1"] {
        assert_eq!(
            error(&add(&mut js, "s.a", amount)),
            (10171, "message counter increment is invalid"),
            "{amount}"
        );
    }
    for header in [
        ("Nats-Rollup", "sub"),
        ("Nats-Expected-Stream", "S"),
        ("Nats-Expected-Last-Sequence", "0"),
        ("Nats-Expected-Last-Subject-Sequence", "0"),
    ] {
        assert_eq!(error(&js.try_put("s.a", &[("Nats-Incr", "1"), header], "")).0, 10171, "{header:?}");
    }
    assert_eq!(js.span(), [0, 0, 0]);
}

#[test]
fn a_repeated_id_counts_once_and_the_total_must_fit_max_msg_size() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_counter": true, "max_msg_size": 60}));
    let once = [("Nats-Incr", "1"), ("Nats-Msg-Id", "1")];
    js.put_with("s.a", &once, "");
    assert_eq!(js.try_put("s.a", &once, ""), json!({"stream": "S", "seq": 1, "duplicate": true}));
    assert_eq!(error(&add(&mut js, "s.a", &"9".repeat(20))).0, 10054);
    assert_eq!(add(&mut js, "s.a", "1")["val"], "2");
    assert_eq!(js.listing("S")[0], r#"1 s.a [Nats-Incr: 1, Nats-Msg-Id: 1] {"val":"1"}"#);
}

#[test]
fn increments_in_flight_build_on_each_other_and_survive_a_kill() {
    let (mut server, mut js) =
        start_with_stream(json!({"allow_msg_counter": true, "max_msgs_per_subject": 1}));
    let inbox = js.new_inbox();
    (0..200).for_each(|_| js.publish_with("s.a", Some(&inbox), &[("Nats-Incr", "1")], ""));
    for (ack, total) in js.receive(&inbox, 200).iter().zip(1..) {
        assert_eq!(ack.json()["val"], total.to_string());
    }
    js = again(&mut server, Server::kill);
    assert_eq!(add(&mut js, "s.a", "1"), json!({"stream": "S", "seq": 201, "val": "201"}));
}

#[test]
fn sourced_counters_add_up_and_name_each_share() {
    let (_server, mut js) = start();
    let sources = ["A", "B"].map(|name| {
        js.create_stream(json!({"name": name, "subjects": [name], "allow_msg_counter": true}));
        json!({"name": name, "subject_transforms": [{"src": name, "dest": "s.sum"}]})
    });
    add(&mut js, "A", "1");
    add(&mut js, "A", "2");
    js.ok("STREAM.MSG.DELETE.A", json!({"seq": 1}));
    js.create_stream(json!({"allow_msg_counter": true, "sources": sources}));
    eventually(1, || js.span()[2]);
    add(&mut js, "B", "10");
    eventually(2, || js.span()[2]);
    assert_eq!(add(&mut js, "s.sum", "100")["val"], "113");
    let listing = js.listing("S");
    let shares = r#"Nats-Counter-Sources: {"A":{"A":"3"},"B":{"B":"10"}}]"#;
    // The first increment is the whole total so far, though the origin's was 2.
    assert!(
        listing[0].starts_with("1 s.sum [Nats-Incr: 3, Nats-Stream-Source: A 2 A s.sum A"),
        "{listing:?}"
    );
    assert!(listing[1].ends_with(&format!(r#"{shares} {{"val":"13"}}"#)), "{listing:?}");
    assert_eq!(listing[2], format!(r#"3 s.sum [Nats-Incr: 100, {shares} {{"val":"113"}}"#));
}

#[test]
fn in_a_batch_a_missing_increment_is_named_before_a_wrong_expectation() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_counter": true, "allow_atomic": true}));
    let headers = [
        ("Nats-Batch-Id", "b"),
        ("Nats-Batch-Sequence", "1"),
        ("Nats-Batch-Commit", "1"),
        ("Nats-Expected-Last-Sequence", "4"),
    ];
    assert_eq!(error(&js.try_put("s.a", &headers, "")).0, 10169);
}
