//! Creating, describing, listing and deleting streams.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_new_stream_is_described_field_for_field() {
    let (server, mut js) = start();
    let stream = json!({
        "config": {
            "name": "S", "subjects": ["S"], "retention": "limits", "max_consumers": -1, "max_msgs": -1,
            "max_bytes": -1, "max_age": 0, "max_msgs_per_subject": -1, "max_msg_size": -1, "discard": "old",
            "storage": "file", "num_replicas": 1, "duplicate_window": 120 * SECOND, "compression": "none",
            "allow_direct": false, "mirror_direct": false, "sealed": false, "deny_delete": false,
            "deny_purge": false, "allow_rollup_hdrs": false, "consumer_limits": {}, "allow_msg_ttl": false,
            "metadata": {"_nats.level": "5", "_nats.req.level": "0", "_nats.ver": "2.15"},
        },
        "created": "TIME",
        "state": {
            "messages": 0, "bytes": 0, "first_seq": 0, "first_ts": UNSET_TIME, "last_seq": 0,
            "last_ts": UNSET_TIME, "consumer_count": 0,
        },
        "ts": "TIME",
    });
    let created = json!({"type": "io.nats.jetstream.api.v1.stream_create_response", "did_create": true});
    assert_eq!(masked(js.api("STREAM.CREATE.S", json!({"name": "S"}))), merged(stream.clone(), created));

    let info = json!({
        "type": "io.nats.jetstream.api.v1.stream_info_response", "total": 0, "offset": 0, "limit": 0,
        "cluster": {"leader": server.client().info()["server_name"]},
    });
    assert_eq!(masked(js.api("STREAM.INFO.S", Value::Null)), merged(stream, info));
}

#[test]
fn creating_it_again_succeeds_only_with_the_same_settings() {
    let (_server, mut js) = start();
    let first = js.create_stream(json!({"max_msgs": 5, "metadata": {"owner": "me"}}));
    js.fill("a");
    let again = js.create_stream(first["config"].clone());
    assert_eq!((&again["created"], &again["state"]["messages"]), (&first["created"], &json!(1)));
    for other in [json!({"max_msgs": 6, "metadata": {"owner": "me"}}), json!({"max_msgs": 5})] {
        let reply = js.try_stream(other);
        assert_eq!(error(&reply), (10058, "stream name already in use with a different configuration"));
    }
}

#[test]
fn subjects_may_not_overlap_another_streams() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.create_stream(json!({"name": "T", "subjects": ["t.*.x"]}));
    for subject in ["s.a", "*.a", "t.a.*", "t.>"] {
        let reply = js.try_stream(json!({"name": "U", "subjects": ["u", subject]}));
        assert_eq!(error(&reply).0, if subject == "*.a" { 10052 } else { 10065 }, "{subject}");
    }
    assert_eq!(error(&js.try_update(json!({"subjects": ["t.a.x"]}))).0, 10065);
    js.create_stream(json!({"name": "U", "subjects": ["s", "t.*.y"]}));
}

#[test]
fn an_update_moves_the_subjects_and_keeps_the_messages() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    let reply = js.update_stream(json!({"subjects": ["t.*"], "description": "moved"}));
    assert_eq!(reply["type"], "io.nats.jetstream.api.v1.stream_update_response");
    assert_eq!(reply["config"]["description"], "moved");
    assert_eq!(js.request("s.a", "").status(), Some("503"));
    assert_eq!(js.put("t.a", ""), 2);
    js.create_stream(json!({"name": "T"}));
    assert_eq!(js.try_put("s.a", &[], ""), json!({"stream": "T", "seq": 1}));
    assert_eq!(js.held(), [1, 2]);
}

#[test]
fn deleting_a_stream_frees_its_name_subjects_and_consumers() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.try_put("s.a", &[("Nats-Msg-Id", "1")], "");
    js.consumer(json!({}));
    assert_eq!(
        error(&js.api("STREAM.DELETE.S", json!({"now": true}))),
        (10038, "expected an empty request payload")
    );
    assert_eq!(
        js.api("STREAM.DELETE.S", Value::Null),
        json!({"type": "io.nats.jetstream.api.v1.stream_delete_response", "success": true})
    );
    assert_eq!(js.request("s.a", "").status(), Some("503"));
    assert_eq!(js.create_stream(json!({}))["state"]["consumer_count"], 0);
    assert_eq!(js.try_put("s.a", &[("Nats-Msg-Id", "1")], ""), json!({"stream": "S", "seq": 1}));
}

#[test]
fn each_error_reply_has_the_fields_that_clients_expect() {
    let (_server, mut js) = start();
    let page = json!({"total": 0, "offset": 0, "limit": 0});
    let no_consumers = merged(page.clone(), json!({"consumers": []}));
    for (operation, body, name, beside) in [
        ("STREAM.INFO.S", Value::Null, "stream_info", page),
        ("STREAM.UPDATE.S", json!({"name": "S"}), "stream_update", json!({})),
        ("STREAM.DELETE.S", Value::Null, "stream_delete", json!({})),
        ("STREAM.PURGE.S", Value::Null, "stream_purge", json!({"purged": 0})),
        ("STREAM.MSG.GET.S", json!({"seq": 1}), "stream_msg_get", json!({})),
        ("STREAM.MSG.DELETE.S", json!({"seq": 1}), "stream_msg_delete", json!({})),
        ("CONSUMER.CREATE.S", json!({"stream_name": "S"}), "consumer_create", json!({})),
        ("CONSUMER.INFO.S.C", Value::Null, "consumer_info", json!({})),
        ("CONSUMER.DELETE.S.C", Value::Null, "consumer_delete", json!({})),
        ("CONSUMER.NAMES.S", Value::Null, "consumer_names", no_consumers.clone()),
        ("CONSUMER.LIST.S", Value::Null, "consumer_list", no_consumers),
        (
            "CONSUMER.PAUSE.S.C",
            Value::Null,
            "consumer_pause",
            json!({"paused": false, "pause_until": UNSET_TIME}),
        ),
    ] {
        let envelope = json!({
            "type": format!("io.nats.jetstream.api.v1.{name}_response"),
            "error": {"code": 404, "err_code": 10059, "description": "stream not found"},
        });
        assert_eq!(js.api(operation, body), merged(envelope, beside));
    }
}

#[test]
fn names_and_lists_are_sorted_filtered_and_paged() {
    let (_server, mut js) = start();
    let names = "io.nats.jetstream.api.v1.stream_names_response";
    assert_eq!(
        js.api("STREAM.NAMES", Value::Null),
        json!({"type": names, "total": 0, "offset": 0, "limit": 1024, "streams": null})
    );
    assert_eq!(js.api("STREAM.LIST", Value::Null)["streams"], json!([]));
    for (name, subject) in [("b", "x.b.>"), ("C", "y"), ("a", "x.a")] {
        js.create_stream(json!({"name": name, "subjects": [subject]}));
    }
    for (request, total, offset, streams) in [
        (json!({}), 3, 0, json!(["C", "a", "b"])),
        (json!({"offset": 2}), 3, 2, json!(["b"])),
        (json!({"offset": -1}), 3, 0, json!(["C", "a", "b"])),
        (json!({"offset": 9}), 3, 3, Value::Null),
        (json!({"subject": "x.>"}), 2, 0, json!(["a", "b"])),
        (json!({"subject": "x.b.c"}), 1, 0, json!(["b"])),
    ] {
        let expected =
            json!({"type": names, "total": total, "offset": offset, "limit": 1024, "streams": streams});
        assert_eq!(js.api("STREAM.NAMES", request), expected);
    }
    js.put("x.a", "");
    let list = js.ok("STREAM.LIST", json!({"subject": "x.>"}));
    assert_eq!([&list["total"], &list["limit"], &list["streams"][0]["state"]["messages"]], [2, 256, 1]);
    assert_eq!(list["streams"][1]["config"]["name"], "b");
}

#[test]
fn the_state_counts_bytes_subjects_and_gaps() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abba");
    js.try_put("s.c.d", &[("K", "v")], "12345");
    js.delete(2);
    let with_headers = 30 + 5 + 5 + 4 + "NATS/1.0\r\nK: v\r\n\r\n".len();
    let state = json!({
        "messages": 4, "bytes": 3 * 34 + with_headers, "first_seq": 1, "first_ts": "TIME", "last_seq": 5,
        "last_ts": "TIME", "num_subjects": 3, "num_deleted": 1, "consumer_count": 0,
    });
    assert_eq!(masked(js.ok("STREAM.INFO.S", Value::Null))["state"], state);
    assert_eq!(masked(js.state()), merged(state, json!({"deleted": [2]})));

    let info = js.ok("STREAM.INFO.S", json!({"subjects_filter": "s.*"}));
    assert_eq!(info["state"]["subjects"], json!({"s.a": 2, "s.b": 1}));
    assert_eq!([&info["total"], &info["limit"]], [2, 100_000]);
    let rest = js.ok("STREAM.INFO.S", json!({"subjects_filter": ">", "offset": 1}));
    assert_eq!(rest["state"]["subjects"], json!({"s.b": 1, "s.c.d": 1}));
    assert_eq!(js.ok("STREAM.INFO.S", json!({"subjects_filter": "t"}))["state"].get("subjects"), None);
}

#[test]
fn first_seq_sets_where_sequences_start() {
    let (_server, mut js) = start_with_stream(json!({"first_seq": 100}));
    assert_eq!(js.span(), [0, 100, 99]);
    js.consumer(json!({}));
    assert_eq!(js.try_put("s.a", &[("Nats-Expected-Last-Sequence", "99")], "")["seq"], 100);
    assert_eq!(js.span(), [1, 100, 100]);
    assert_eq!(sequences(&js.take(1)), [100]);
}

#[test]
fn a_sealed_stream_is_read_only_for_good() {
    let (_server, mut js) = start_with_stream(json!({"max_age": HOUR, "allow_rollup_hdrs": true}));
    js.fill("a");
    let config =
        js.update_stream(json!({"sealed": true, "max_age": HOUR, "allow_rollup_hdrs": true}))["config"]
            .take();
    let implied = json!({"max_age": 0, "discard": "new", "deny_delete": true, "deny_purge": true, "allow_rollup_hdrs": false});
    assert_eq!(merged(config.clone(), implied), config);

    let sealed = (10109, "invalid operation on sealed stream");
    assert_eq!(error(&js.try_put("s.a", &[], "")), sealed);
    assert_eq!(error(&js.api("STREAM.PURGE.S", Value::Null)), sealed);
    assert_eq!(error(&js.api("STREAM.MSG.DELETE.S", json!({"seq": 1}))), sealed);
    assert_eq!(
        error(&js.try_update(json!({}))),
        (10052, "stream configuration update can not unseal a sealed stream")
    );
    js.consumer(json!({}));
    assert_eq!(sequences(&js.take(1)), [1]);
    js.ok("STREAM.DELETE.S", Value::Null);
}

#[test]
fn names_that_a_file_system_would_confuse_are_different_streams() {
    let (mut server, mut js) = start();
    let names = ["a", "A", "\u{e9}\u{1f426}", "con:\"<|?", "%2e%2e", &"n".repeat(255)];
    for (at, name) in names.iter().enumerate() {
        js.create_stream(json!({"name": name, "subjects": [format!("n{at}")]}));
    }
    server.restart_on_new_port();
    let mut js = Session(server.client());
    for (at, name) in names.iter().enumerate() {
        assert_eq!(js.try_put(&format!("n{at}"), &[], ""), json!({"stream": name, "seq": 1}));
    }
}

#[test]
fn a_request_may_demand_an_api_level() {
    let (_server, mut js) = start();
    let mut demand =
        |level| js.request_with("$JS.API.INFO", &[("Nats-Required-Api-Level", level)], "").json();
    assert_eq!(demand("5")["api"]["level"], 5);
    assert_eq!(error(&demand("6")), (10185, "JetStream minimum api level required"));
    assert_eq!(error(&demand("many")).0, 10185);
}

#[test]
fn a_pull_or_a_direct_get_may_demand_an_api_level() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.put("s.a", "here");
    js.consumer(json!({}));
    for subject in ["$JS.API.CONSUMER.MSG.NEXT.S.C", "$JS.API.DIRECT.GET.S.s.a"] {
        let mut demand = |level| js.request_with(subject, &[("Nats-Required-Api-Level", level)], "");
        assert_eq!(demand("6").status(), Some("412 Required Api Level"));
        assert_eq!(demand("5").text(), "here");
    }
}

#[test]
fn a_lone_server_refuses_what_needs_a_cluster() {
    let (_server, mut js) = start_with_stream(json!({}));
    for operation in ["STREAM.LEADER.STEPDOWN.S", "CONSUMER.LEADER.STEPDOWN.S.C", "STREAM.PEER.REMOVE.S"] {
        assert_eq!(error(&js.api(operation, Value::Null)), (10010, "JetStream clustering support required"));
    }
}
