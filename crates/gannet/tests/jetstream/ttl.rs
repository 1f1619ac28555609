//! Lifetimes of single messages, and the markers that stay when a subject ages out.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::restart::again;
use crate::support::*;

fn marker(seq: u64, subject: &str, ttl: &str) -> String {
    format!("{seq} {subject} [Nats-Marker-Reason: MaxAge, Nats-TTL: {ttl}, Nats-Rollup: sub]")
}

fn put(js: &mut Session, subject: &str, ttl: &str) -> u64 {
    js.put_with(subject, &[("Nats-TTL", ttl)], "x")
}

#[test]
fn a_lifetime_must_be_allowed_and_readable() {
    let (_server, mut js) = start_with_stream(json!({}));
    for ttl in ["1s", "never"] {
        assert_eq!(
            error(&js.try_put("s.a", &[("Nats-TTL", ttl)], "")),
            (10166, "per-message TTL is disabled")
        );
    }
    assert_eq!(error(&js.try_put("s.a", &[("Nats-TTL", "soon")], "")).0, 10165);
    js.update_stream(json!({"allow_msg_ttl": true}));
    for ttl in ["0", "999ms", "-5", "1d", "soon"] {
        assert_eq!(error(&js.try_put("s.a", &[("Nats-TTL", ttl)], "")), (10165, "invalid per-message TTL"));
    }
    assert_eq!(["3600", "1h30m", "NEVER"].map(|ttl| put(&mut js, "s.a", ttl)), [1, 2, 3]);
    assert_eq!(error(&js.try_update(json!({}))), (10052, "message TTL status can not be disabled"));
}

#[test]
fn markers_switch_on_what_they_need_unless_pedantic() {
    let (_server, mut js) = start();
    for (changes, text) in [
        (json!({"subject_delete_marker_ttl": -1}), "TTL must not be negative"),
        (json!({"subject_delete_marker_ttl": SECOND - 1}), "TTL must be at least 1 second"),
        (json!({"pedantic": true}), "cannot be set if message TTLs are disabled"),
        (json!({"pedantic": true, "allow_msg_ttl": true}), "cannot be set if roll-ups are disabled"),
    ] {
        let reply = js.try_stream(merged(json!({"subject_delete_marker_ttl": SECOND}), changes));
        assert_eq!(error(&reply), (10052, format!("subject delete marker {text}").as_str()));
    }
    let config =
        js.create_stream(json!({"subject_delete_marker_ttl": SECOND, "deny_purge": true}))["config"].take();
    assert_eq!(
        ["allow_msg_ttl", "allow_rollup_hdrs", "deny_purge"].map(|name| &config[name]),
        [true, true, false]
    );
    assert_eq!(config["metadata"]["_nats.req.level"], "1");
}

#[test]
fn a_message_goes_when_its_time_is_up_and_consumers_notice() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_ttl": true}));
    js.consumer(json!({}));
    for ttl in ["1h", "1", "never", "1s"] {
        put(&mut js, "s.a", ttl);
    }
    js.await_listing("S", &["1 s.a [Nats-TTL: 1h] x", "3 s.a [Nats-TTL: never] x"]);
    eventually(2, || js.progress().pending);
    assert_eq!((js.span(), sequences(&js.take(2))), ([2, 1, 4], vec![1, 3]));
}

#[test]
fn only_never_outlives_max_age() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_ttl": true, "max_age": 300 * MILLISECOND}));
    put(&mut js, "s.a", "never");
    put(&mut js, "s.b", "1h");
    js.fill("c");
    js.await_listing("S", &["1 s.a [Nats-TTL: never] x"]);
}

#[test]
fn the_last_message_of_a_subject_leaves_a_marker_with_nobody_asking() {
    let (_server, mut js) =
        start_with_stream(json!({"subject_delete_marker_ttl": HOUR, "max_age": 2 * SECOND}));
    js.subscribe("out", "out");
    js.consumer(json!({"deliver_subject": "out"}));
    js.fill("a");
    let delivered = js.receive("out", 2).remove(1);
    let headers = "NATS/1.0\r\nNats-Marker-Reason: MaxAge\r\nNats-TTL: 1h0m0s\r\nNats-Rollup: sub\r\n\r\n";
    assert_eq!((&*delivered.subject, &*delivered.headers, delivered.text()), ("s.a", headers, ""));
    // `max_age` takes the marker too, and a marker leaves none.
    eventually([0, 3, 2], || js.span());
}

#[test]
fn a_marker_comes_only_for_a_subject_that_ages_out_and_then_goes() {
    let (_server, mut js) = start_with_stream(json!({"subject_delete_marker_ttl": SECOND}));
    js.fill("abc");
    js.delete(2);
    js.purge(json!({"filter": "s.c"}));
    js.subscribe("out", "out");
    js.consumer(json!({"deliver_subject": "out", "deliver_policy": "new"}));
    put(&mut js, "s.a", "1s");
    put(&mut js, "s.d", "1s");
    let last = js.receive("out", 3).remove(2);
    assert_eq!((&*last.subject, last.header("Nats-Marker-Reason")), ("s.d", Some("MaxAge")));
    eventually([1, 1, 6], || js.span());
}

#[test]
fn a_lifetime_below_the_markers_is_raised_unless_a_subject_has_one_message() {
    let (_server, mut js) = start_with_stream(json!({"subject_delete_marker_ttl": HOUR}));
    for ttl in ["1s", "2h", "never"] {
        put(&mut js, "s.a", ttl);
    }
    assert_eq!(
        js.listing("S"),
        ["1 s.a [Nats-TTL: 3600] x", "2 s.a [Nats-TTL: 2h] x", "3 s.a [Nats-TTL: never] x"]
    );
    js.update_stream(json!({"subject_delete_marker_ttl": HOUR, "max_msgs_per_subject": 1}));
    put(&mut js, "s.a", "1s");
    js.await_listing("S", &[&marker(5, "s.a", "1h0m0s")]);
}

#[test]
fn a_mirror_keeps_the_header_and_heeds_it_only_if_allowed() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_ttl": true}));
    for (name, allowed) in [("KEEPS", false), ("HEEDS", true)] {
        js.create_stream(
            json!({"name": name, "subjects": null, "mirror": {"name": "S"}, "allow_msg_ttl": allowed}),
        );
    }
    js.fill("a");
    js.await_listing("KEEPS", &["1 s.a x"]);
    js.await_listing("HEEDS", &["1 s.a x"]);
    put(&mut js, "s.b", "2s");
    js.fill("c");
    js.await_listing("HEEDS", &["1 s.a x", "3 s.c x"]);
    js.await_listing("KEEPS", &["1 s.a x", "2 s.b [Nats-TTL: 2s] x", "3 s.c x"]);
}

#[test]
fn lifetimes_and_markers_survive_a_kill() {
    let config = json!({"subject_delete_marker_ttl": HOUR, "max_msgs_per_subject": 1});
    let (mut server, mut js) = start_with_stream(config);
    put(&mut js, "s.a", "1s");
    let first = marker(2, "s.a", "1h0m0s");
    js.await_listing("S", &[&first]);
    put(&mut js, "s.b", "never");
    put(&mut js, "s.c", "2s");
    let expected = [&first, "3 s.b [Nats-TTL: never] x", &marker(5, "s.c", "1h0m0s")];
    for _ in 0..2 {
        js = again(&mut server, Server::kill);
        js.await_listing("S", &expected);
    }
    assert_eq!(js.ok("STREAM.INFO.S", Value::Null)["state"]["last_seq"], 5);
}

#[test]
fn allowing_lifetimes_gives_them_to_the_messages_that_a_mirror_has() {
    let (_server, mut js) = start_with_stream(json!({"allow_msg_ttl": true}));
    let mirror = json!({"name": "M", "mirror": {"name": "S"}});
    js.ok("STREAM.CREATE.M", mirror.clone());
    put(&mut js, "s.long", "1h");
    eventually(json!(1), || js.info_of("M")["state"]["messages"].take());
    put(&mut js, "s.short", "2s");
    js.put("s.plain", "x");
    eventually(json!(3), || js.info_of("M")["state"]["last_seq"].take());
    js.ok("STREAM.UPDATE.M", merged(mirror, json!({"allow_msg_ttl": true})));
    eventually(json!(2), || js.info_of("M")["state"]["messages"].take());
    assert_eq!(error(&js.api("STREAM.MSG.GET.M", json!({"seq": 2}))).0, 10037);
}
