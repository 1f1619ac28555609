//! A stream's subject transform, and republishing.

use gannet_testkit::Server;
use serde_json::json;

use crate::restart::again;
use crate::support::*;

#[test]
fn a_bad_transform_or_republish_is_refused() {
    let (_server, mut js) = start();
    let mapping = "stream transform: invalid mapping destination";
    for (src, dest, code, text) in [
        ("s..a", "t", 10155, "stream transform source: invalid subject s..a".to_owned()),
        ("s.>", "t", 10156, "stream transform: invalid subject".to_owned()),
        ("s.*", "t.*", 10156, "stream transform: invalid subject".to_owned()),
        ("s.*", "t..u", 10156, format!("{mapping}: invalid transform")),
        ("s.*", "{{up(1)}}", 10156, format!("{mapping}: unknown function in {{{{up(1)}}}}")),
        ("s.*", "t.$2", 10156, format!("{mapping}: wildcard index out of range in $2: [2]")),
    ] {
        let reply = js.try_stream(json!({"subject_transform": {"src": src, "dest": dest}}));
        assert_eq!(error(&reply), (code, text.as_str()));
    }
    for (republish, text) in [
        (json!({"dest": ">"}), "destination forms a cycle"),
        (json!({"src": "s.a", "dest": "s.b"}), "destination forms a cycle"),
        (json!({"dest": "r"}), "with transform from '>' to 'r' not valid"),
    ] {
        let text = format!("stream configuration for republish {text}");
        assert_eq!(error(&js.try_stream(json!({"republish": republish}))), (10052, text.as_str()));
    }
    let reply = js.try_stream(json!({"republish": {"dest": "r.>"}, "pedantic": true}));
    assert_eq!(error(&reply), (10157, "pedantic mode: republish source can not be empty"));
}

#[test]
fn a_matching_subject_is_stored_under_its_new_name() {
    let transform = json!({"src": "s.*.*", "dest": "t.{{wildcard(2)}}.$1.{{partition(3,1)}}"});
    let (mut server, mut js) = start_with_stream(json!({"subject_transform": transform}));
    js.put("s.a.b", "1");
    js.put("s.a", "2");
    js = again(&mut server, Server::kill);
    js.put("s.c.d", "3");
    js.update_stream(json!({"subject_transform": {"dest": "u.>"}}));
    js.put("s.a.b", "4");
    js.update_stream(json!({}));
    js.put("s.a.b", "5");
    assert_eq!(js.listing("S"), ["1 t.b.a.1 1", "2 s.a 2", "3 t.d.c.2 3", "4 u.s.a.b 4", "5 s.a.b 5"]);
    js.consumer(json!({"filter_subject": "t.d.>"}));
    assert_eq!(js.take(1)[0].subject, "t.d.c.2");
}

#[test]
fn limits_and_conditions_see_the_new_subject() {
    let transform = json!({"src": "s.*", "dest": "one"});
    let (_server, mut js) =
        start_with_stream(json!({"subject_transform": transform, "max_msgs_per_subject": 1}));
    js.fill("ab");
    let expecting = |seq| [("Nats-Expected-Last-Subject-Sequence", seq)];
    assert_eq!(error(&js.try_put("s.c", &expecting("0"), "")), (10071, "wrong last sequence: 2"));
    js.put_with("s.c", &expecting("2"), "");
    assert_eq!(js.held(), [3]);
}

#[test]
fn a_stored_message_is_republished_with_its_place() {
    let (_server, mut js) = start_with_stream(json!({"republish": {"src": "s.*", "dest": "r.$1"}}));
    js.subscribe("r.>", "r");
    js.put("s.a", "first");
    js.put("s.not.matched", "");
    js.put_with("s.a", &[("Nats-Msg-Id", "1")], "third");
    js.put_with("s.a", &[("Nats-Msg-Id", "1")], "duplicate");
    js.try_put("s.a", &[("Nats-Expected-Stream", "T")], "refused");
    js.put("s.b", "fourth");
    for (token, own, seq, last, payload) in
        [("a", "", 1, 0, "first"), ("a", "Nats-Msg-Id: 1\r\n", 3, 1, "third"), ("b", "", 4, 0, "fourth")]
    {
        let time = js.get(json!({"seq": seq}))["message"]["time"].take();
        let headers = format!(
            "NATS/1.0\r\n{own}Nats-Stream: S\r\nNats-Subject: s.{token}\r\nNats-Sequence: {seq}\r\n\
             Nats-Time-Stamp: {}\r\nNats-Last-Sequence: {last}\r\n\r\n",
            time.as_str().unwrap()
        );
        let message = js.next_message_on("r");
        assert_eq!((&message.subject, &message.headers), (&format!("r.{token}"), &headers));
        assert_eq!((message.text(), &message.reply), (payload, &None));
    }
}

#[test]
fn nothing_is_republished_to_the_servers_own_subjects_or_to_wildcards() {
    let (server, mut js) = start_with_stream(json!({}));
    let republish = json!({"src": "t.*.>", "dest": "{{split(1,-)}}.>"});
    js.create_stream(json!({"name": "T", "subjects": ["t.*.>"], "republish": republish}));
    js.subscribe("_R_.>", "1");
    js.subscribe("r.>", "2");
    for subject in ["t.$JS-API.STREAM.DELETE.S", "t._R_.a", "t.r.*", "t.r.last"] {
        js.put(subject, "");
    }
    assert_eq!(js.next_message().subject, "r.last");
    js.create_stream(json!({"name": "U", "subjects": ["u"]}));
    assert_eq!(js.put("s.a", ""), 1);
    server.wait_for_log("suppressing republish with invalid subject \"$JS.API.STREAM.DELETE.S\"");
}

#[test]
fn republishing_is_added_by_an_update_and_may_leave_the_payload_out() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.subscribe("r.>", "r");
    js.fill("a");
    let updated = js.update_stream(json!({"republish": {"dest": "r.>", "headers_only": true}}));
    assert_eq!(updated["config"]["republish"], json!({"src": ">", "dest": "r.>", "headers_only": true}));
    js.put("s.a", "12345");
    let message = js.next_message_on("r");
    let headers =
        "Nats-Stream: S, Nats-Subject: s.a, Nats-Sequence: 2, Nats-Last-Sequence: 1, Nats-Msg-Size: 5";
    assert_eq!((&*message.subject, &*header_line(&message.headers), message.text()), ("r.s.a", headers, ""));
}

#[test]
fn republishing_everything_means_the_transformed_subjects() {
    let (_server, mut js) = start();
    let config = json!({"subject_transform": {"src": "s.>", "dest": "t.>"}, "republish": {"dest": ">"}});
    assert_eq!(js.create_stream(config)["config"]["republish"], json!({"src": "t.>", "dest": "t.>"}));
    js.subscribe("t.>", "t");
    js.fill("a");
    let message = js.next_message_on("t");
    assert_eq!((&*message.subject, message.header("Nats-Subject")), ("t.a", Some("t.a")));
}

#[test]
fn another_stream_can_store_what_is_republished() {
    let (_server, mut js) = start_with_stream(json!({"republish": {"src": "s.>", "dest": "t.>"}}));
    js.create_stream(json!({"name": "T", "subjects": ["t.>"]}));
    js.fill("a");
    js.await_listing(
        "T",
        &["1 t.a [Nats-Stream: S, Nats-Subject: s.a, Nats-Sequence: 1, Nats-Last-Sequence: 0] x"],
    );
}

#[test]
fn a_message_that_an_interest_stream_drops_is_not_republished() {
    let (_server, mut js) = start_with_stream(json!({"retention": "interest", "republish": {"dest": "r.>"}}));
    js.subscribe("r.>", "r");
    js.consumer(json!({"filter_subject": "s.b"}));
    js.fill("ab");
    assert_eq!(js.next_message_on("r").subject, "r.s.b");
}
