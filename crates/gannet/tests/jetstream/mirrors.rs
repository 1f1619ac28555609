//! Streams that are copies of another, with its sequences and times.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::restart::again;
use crate::support::*;

/// Creates `M` as a mirror of `S`.
fn mirror(js: &mut Session, origin: Value) -> Value {
    js.create_stream(json!({"name": "M", "subjects": null, "mirror": merged(json!({"name": "S"}), origin)}))
}

#[track_caller]
fn await_copy(js: &mut Session) {
    eventually(js.messages_of("S"), || js.messages_of("M"));
}

pub fn external() -> Value {
    json!({"api": "at.a", "deliver": "to.copy"})
}

/// Runs `configure`, and passes the consumer's creation that follows from [`external`]'s prefix on to the
/// API, as an import from another account would.
pub fn relay_request(server: &Server, configure: impl FnOnce()) {
    let mut relay = server.client();
    relay.subscribe("at.a.CONSUMER.CREATE.>", "requests");
    relay.flush();
    configure();
    let request = relay.next_message();
    assert!(request.json()["config"]["deliver_subject"].as_str().unwrap().starts_with("to.copy."));
    let subject = request.subject.replacen("at.a", "$JS.API", 1);
    let headers: Vec<_> = request.headers.lines().filter_map(|line| line.split_once(": ")).collect();
    relay.publish_with(&subject, request.reply.as_deref(), &headers, &request.payload);
    relay.flush();
}

#[test]
fn a_mirror_has_its_origins_messages_sequences_times_and_gaps() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcd");
    js.delete(1);
    js.delete(3);
    mirror(&mut js, json!({}));
    js.put_with("s.e", &[("K", "v"), ("Nats-Msg-Id", "1")], "later");
    await_copy(&mut js);
    let mut info = js.info_of("M");
    assert_eq!(
        ["messages", "first_seq", "last_seq", "num_deleted"].map(|name| &info["state"][name]),
        [3, 2, 5, 1]
    );
    assert!(info["mirror"]["active"].as_i64().unwrap() >= 0);
    assert_eq!(merged(info["mirror"].take(), json!({"active": null})), json!({"name": "S", "lag": 0}));
    assert_eq!(js.state()["consumer_count"], 0);
    assert_eq!(js.ok("CONSUMER.NAMES.S", Value::Null)["total"], 0);
}

#[test]
fn removals_are_not_copied_but_rollups_are() {
    let (_server, mut js) = start_with_stream(json!({"allow_rollup_hdrs": true}));
    js.create_stream(
        json!({"name": "M", "subjects": null, "mirror": {"name": "S"}, "allow_rollup_hdrs": true}),
    );
    js.fill("ab");
    await_copy(&mut js);
    js.purge(Value::Null);
    js.put_with("s.b", &[("Nats-Expected-Stream", "S"), ("Nats-Rollup", "sub")], "");
    js.await_listing("M", &["1 s.a x", "3 s.b [Nats-Rollup: sub]"]);
}

#[test]
fn a_mirror_starts_filters_and_transforms_as_told() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcab");
    let time = js.get(json!({"seq": 5}))["message"]["time"].take();
    let transforms = json!([{"src": "s.b", "dest": "t.b"}, {"src": "s.c", "dest": ""}]);
    for (origin, listing) in [
        (json!({"opt_start_seq": 4}), &["4 s.a x", "5 s.b x"][..]),
        (json!({"opt_start_time": time}), &["5 s.b x"]),
        (json!({"filter_subject": "s.a"}), &["1 s.a x", "4 s.a x"]),
        (json!({"subject_transforms": transforms}), &["2 t.b x", "3 s.c x", "5 t.b x"]),
    ] {
        mirror(&mut js, origin.clone());
        js.await_listing("M", listing);
        let info = js.info_of("M")["mirror"].take();
        assert!(
            ["filter_subject", "subject_transforms"].iter().all(|name| info[name] == origin[name]),
            "{info}"
        );
        js.ok("STREAM.DELETE.M", Value::Null);
    }
}

#[test]
fn a_mirror_waits_for_an_origin_that_is_not_there_yet() {
    let (_server, mut js) = start();
    mirror(&mut js, json!({}));
    let missing = json!({"code": 404, "err_code": 10059, "description": "stream not found"});
    eventually(json!({"name": "S", "lag": 0, "active": -1, "error": missing}), || {
        js.info_of("M")["mirror"].take()
    });
    js.create_stream(json!({}));
    js.fill("a");
    await_copy(&mut js);
    assert_eq!(js.info_of("M")["mirror"].get("error"), None);
}

#[test]
fn a_mirror_answers_direct_gets_for_an_origin_that_is_gone() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.create_stream(json!({"name": "M", "subjects": null, "mirror": {"name": "S"}, "allow_direct": true}));
    js.fill("a");
    await_copy(&mut js);
    js.ok("STREAM.DELETE.S", Value::Null);
    for operation in ["DIRECT.GET.S.s.a", "DIRECT.GET.M.s.a"] {
        let message = js.call(operation, Value::Null);
        assert_eq!((message.header("Nats-Stream"), message.text()), (Some("M"), "x"));
    }
}

#[test]
fn a_mirror_can_become_a_stream_of_its_own() {
    let (_server, mut js) = start_with_stream(json!({}));
    mirror(&mut js, json!({}));
    js.fill("ab");
    await_copy(&mut js);
    let promoted = js.ok("STREAM.UPDATE.M", json!({"name": "M", "subjects": ["m"]}));
    assert_eq!(promoted.get("mirror"), None);
    js.fill("c");
    js.put("m", "own");
    assert_eq!(js.listing("M"), ["1 s.a x", "2 s.b x", "3 m own"]);
}

#[test]
fn mirroring_a_work_queue_acknowledges_what_is_copied() {
    let (_server, mut js) = start_with_stream(json!({"retention": "workqueue"}));
    js.fill("ab");
    mirror(&mut js, json!({}));
    js.await_listing("M", &["1 s.a x", "2 s.b x"]);
    js.await_listing("S", &[]);
}

#[test]
fn a_mirror_reads_through_the_users_own_consumer() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("aba");
    js.consumer(json!({"ack_policy": "flow_control", "deliver_subject": "copy", "filter_subject": "s.a"}));
    mirror(&mut js, json!({"consumer": {"name": "C", "deliver_subject": "copy"}}));
    js.await_listing("M", &["1 s.a x", "3 s.a x"]);
    eventually(3, || js.progress().floor.1);
}

#[test]
fn a_mirror_reads_through_external_prefixes() {
    let (server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    relay_request(&server, || drop(mirror(&mut js, json!({"external": external()}))));
    // More than flow control lets through unanswered.
    (3..=42).for_each(|seq| assert_eq!(js.put("s.big", [0; 200_000]), seq));
    eventually(json!(42), || js.info_of("M")["state"]["messages"].take());
    assert_eq!(js.api("STREAM.MSG.GET.M", json!({"seq": 2})), js.get(json!({"seq": 2})));
    assert_eq!(js.info_of("M")["mirror"]["external"], external());
}

#[test]
fn a_mirror_goes_on_after_a_kill() {
    let (mut server, mut js) = start_with_stream(json!({}));
    mirror(&mut js, json!({}));
    for _ in 0..3 {
        (0..100).for_each(|number| js.publish("s.a", number.to_string()));
        js.fill("b");
        js = again(&mut server, Server::kill);
    }
    js.fill("c");
    await_copy(&mut js);
    assert_eq!(js.span(), [304, 1, 304]);
}

#[test]
fn a_copy_that_loses_its_only_header_has_no_header_block() {
    let (_server, mut js) = start_with_stream(json!({}));
    mirror(&mut js, json!({}));
    js.put_with("s.a", &[("Nats-Expected-Stream", "S")], "x");
    js.await_listing("M", &["1 s.a x"]);
    assert_eq!(js.info_of("M")["state"]["bytes"], 34);
}

#[test]
fn a_mirror_of_an_emptied_stream_has_its_last_sequence() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abc");
    js.purge(Value::Null);
    mirror(&mut js, json!({}));
    eventually(json!(3), || js.info_of("M")["state"]["last_seq"].take());
    js.fill("d");
    js.await_listing("M", &["4 s.d x"]);
}

#[test]
fn a_mirror_applies_its_own_subject_transform() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    let transform = json!({"src": "s.>", "dest": "m.>"});
    js.create_stream(
        json!({"name": "M", "subjects": null, "mirror": {"name": "S"}, "subject_transform": transform}),
    );
    js.await_listing("M", &["1 m.a x"]);
}
