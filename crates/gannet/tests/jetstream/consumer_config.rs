//! Creating, updating, listing and deleting consumers.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_new_consumer_is_described_field_for_field() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    let consumer = json!({
        "stream_name": "S", "name": "C", "created": "TIME", "ts": "TIME",
        "config": {
            "durable_name": "C", "name": "C", "deliver_policy": "all", "ack_policy": "explicit",
            "ack_wait": 30 * SECOND, "max_deliver": -1, "replay_policy": "instant", "max_waiting": 512,
            "max_ack_pending": 1000, "num_replicas": 0,
            "metadata": {"_nats.level": "5", "_nats.req.level": "0", "_nats.ver": "2.15"},
        },
        "delivered": {"consumer_seq": 0, "stream_seq": 0}, "ack_floor": {"consumer_seq": 0, "stream_seq": 0},
        "num_ack_pending": 0, "num_redelivered": 0, "num_waiting": 0, "num_pending": 2,
    });
    let typed =
        |name| merged(consumer.clone(), json!({"type": format!("io.nats.jetstream.api.v1.{name}_response")}));
    assert_eq!(masked(js.consumer(json!({}))), typed("consumer_create"));
    assert_eq!(masked(js.consumer_info()), typed("consumer_info"));
    let listed = masked(js.ok("CONSUMER.LIST.S", Value::Null))["consumers"][0].take();
    assert_eq!(listed["config"]["max_waiting"], 512);
    assert_eq!(merged(listed, json!({"config": null})), merged(consumer, json!({"config": null})));
    assert_eq!(js.state()["consumer_count"], 1);
}

#[test]
fn an_ephemeral_consumer_gets_a_name_and_a_threshold() {
    let (_server, mut js) = start_with_stream(json!({}));
    let info = js.ok("CONSUMER.CREATE.S", json!({"stream_name": "S", "config": {}}));
    let config = json!({
        "deliver_policy": "all", "ack_policy": "none", "max_deliver": -1,
        "replay_policy": "instant", "max_waiting": 512, "inactive_threshold": 5 * SECOND, "num_replicas": 0,
    });
    assert_eq!(merged(info["config"].clone(), json!({"metadata": null, "name": null})), config);
    assert_ne!(js.ok("CONSUMER.CREATE.S", json!({"stream_name": "S", "config": {}}))["name"], info["name"]);
}

#[test]
fn a_bad_value_is_refused_with_nats_servers_code() {
    let (_server, mut js) = start_with_stream(json!({}));
    let push = |changes| merged(json!({"deliver_subject": "out"}), changes);
    for (changes, code) in [
        (json!({"num_replicas": 2}), 10074),
        (json!({"num_replicas": -1}), 10133),
        (json!({"backoff": [1, -1]}), 10184),
        (json!({"ack_wait": -1}), 10183),
        (json!({"backoff": [1, 2, 3], "max_deliver": 2}), 10116),
        (json!({"description": "d".repeat(4097)}), 10107),
        (json!({"metadata": {"k": "v".repeat(131_072)}}), 10135),
        (json!({"durable_name": "n".repeat(256)}), 10102),
        (json!({"durable_name": "a/b"}), 10127),
        (json!({"durable_name": "a*"}), 10052),
        (json!({"rate_limit_bps": 1}), 10086),
        (json!({"idle_heartbeat": SECOND}), 10088),
        (json!({"flow_control": true}), 10089),
        (json!({"max_expires": MILLISECOND - 1}), 10115),
        (json!({"filter_subject": "s.a", "filter_subjects": ["s.b"]}), 10136),
        (json!({"filter_subjects": ["s.a", ""]}), 10139),
        (json!({"filter_subjects": ["s.a", "s.*"]}), 10138),
        (json!({"filter_subjects": ["s.a", "s.a"]}), 10138),
        (json!({"filter_subject": "s..a"}), 10052),
        (json!({"ack_policy": "sometimes"}), 10025),
        (json!({"deliver_subject": "out.*"}), 10079),
        (json!({"deliver_subject": "out..a"}), 10112),
        (json!({"deliver_subject": "$JS.API.STREAM.PURGE.S"}), 10112),
        (json!({"deliver_subject": "s.a"}), 10081),
        (push(json!({"max_waiting": 1})), 10080),
        (push(json!({"ack_policy": "none", "max_ack_pending": 1})), 10082),
        (push(json!({"idle_heartbeat": 99 * MILLISECOND})), 10083),
        (push(json!({"flow_control": true})), 10108),
    ] {
        assert_eq!(error(&js.try_consumer(changes.clone())).0, code, "{changes}");
    }
    for (given, problem) in [("half", r#"strconv.Atoi: parsing "half": invalid syntax"#), ("-1%", "<nil>")] {
        let text = format!("failed to parse consumer sampling configuration: {problem}");
        assert_eq!(error(&js.try_consumer(json!({"sample_freq": given}))), (10095, text.as_str()));
    }
    assert_eq!(js.state()["consumer_count"], 0);
}

#[test]
fn a_start_must_fit_the_deliver_policy() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (policy, seq, time, complaint) in [
        ("all", 1, None, "start sequence is also set"),
        ("new", 0, Some(FAR_FUTURE), "start time is also set"),
        ("last_per_subject", 0, None, "filter subject is not set"),
        ("by_start_sequence", 0, None, "start sequence is not set"),
        ("by_start_sequence", 1, Some(FAR_FUTURE), "start time is also set"),
        ("by_start_time", 1, None, "start time is not set"),
        ("by_start_time", 1, Some(FAR_FUTURE), "start start sequence is also set"),
    ] {
        let reply =
            js.try_consumer(json!({"deliver_policy": policy, "opt_start_seq": seq, "opt_start_time": time}));
        let text = format!(
            "consumer delivery policy is deliver {}, but optional {complaint}",
            policy.replace('_', " ")
        );
        assert_eq!(error(&reply), (10094, text.as_str()));
    }
}

#[test]
fn the_subject_and_the_body_must_agree() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (operation, config, code) in [
        ("CREATE.T.C", json!({}), 10056),
        ("CREATE.S", json!({"durable_name": "C"}), 10020),
        ("CREATE.S.C", json!({"durable_name": "D"}), 10017),
        ("DURABLE.CREATE.S.C", json!({}), 10018),
        ("DURABLE.CREATE.S.C", json!({"durable_name": "D"}), 10017),
        ("CREATE.S.C.s.a", json!({"filter_subject": "s.b"}), 10131),
        ("CREATE.S.C.s.a", json!({"filter_subjects": ["s.a"]}), 10137),
    ] {
        let reply = js.api(&format!("CONSUMER.{operation}"), json!({"stream_name": "S", "config": config}));
        assert_eq!(error(&reply).0, code, "{operation}");
    }
    for (operation, config, name) in [
        ("CREATE.S", json!({"name": "A"}), "A"),
        ("CREATE.S.B.s.*.>", json!({"name": "other", "filter_subject": "s.*.>"}), "B"),
        ("DURABLE.CREATE.S.C", json!({"durable_name": "C"}), "C"),
    ] {
        let info = js.ok(&format!("CONSUMER.{operation}"), json!({"stream_name": "S", "config": config}));
        assert_eq!([&info["name"], &info["config"]["name"]], [name, name]);
    }
}

#[test]
fn the_action_says_whether_it_may_or_must_exist() {
    let (_server, mut js) = start_with_stream(json!({}));
    let mut send = |action: &str, config: Value| {
        js.api(
            "CONSUMER.CREATE.S.C",
            json!({"stream_name": "S", "action": action, "config": consumer_config(config)}),
        )
    };
    assert_eq!(error(&send("update", json!({}))), (10149, "consumer does not exist"));
    let first = succeeded(send("create", json!({})));
    assert_eq!(succeeded(send("create", first["config"].clone()))["created"], first["created"]);
    assert_eq!(error(&send("create", json!({"max_deliver": 3}))), (10148, "consumer already exists"));
    assert_eq!(send("update", json!({"max_deliver": 3}))["config"]["max_deliver"], 3);
    assert_eq!(send("", json!({"max_deliver": 4}))["config"]["max_deliver"], 4);
}

#[test]
fn some_settings_cannot_change() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({}));
    for (changes, text) in [
        (json!({"deliver_policy": "new"}), "deliver policy can not be updated"),
        (json!({"mem_storage": true}), "storage type can not be updated"),
        (json!({"ack_policy": "all"}), "ack policy can not be updated"),
        (json!({"replay_policy": "original"}), "replay policy can not be updated"),
        (json!({"max_waiting": 1}), "max waiting can not be updated"),
        (json!({"deliver_subject": "out"}), "can not update pull consumer to push based"),
    ] {
        assert_eq!(error(&js.try_consumer(changes)), (10012, text));
    }
}

#[test]
fn adjustments_are_silent_unless_pedantic() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (changes, field, adjusted, text) in [
        (json!({"max_deliver": -2}), "max_deliver", -1, "max_deliver must be set to -1"),
        (json!({"max_ack_pending": -2}), "max_ack_pending", -1, "max_ack_pending must be set to -1"),
        (json!({"max_waiting": -1}), "max_waiting", 512, "max_waiting must not be negative"),
        (json!({"backoff": [SECOND]}), "ack_wait", SECOND, "first backoff value has to equal batch AckWait"),
    ] {
        let request =
            json!({"stream_name": "S", "pedantic": true, "config": consumer_config(changes.clone())});
        let text = format!("pedantic mode: {text}");
        assert_eq!(error(&js.api("CONSUMER.CREATE.S.C", request)), (10157, text.as_str()));
        assert_eq!(js.consumer(changes)["config"][field], adjusted);
    }
}

#[test]
fn a_streams_consumer_limits_are_defaults_and_ceilings() {
    let limits =
        |pending| json!({"consumer_limits": {"max_ack_pending": pending, "inactive_threshold": HOUR}});
    let (_server, mut js) = start_with_stream(limits(5));
    assert_eq!(error(&js.try_consumer(json!({"max_ack_pending": 6}))).0, 10121);
    let reply = js.try_consumer(json!({"inactive_threshold": 2 * HOUR}));
    assert_eq!(error(&reply), (10153, "consumer inactive threshold exceeds system limit of 1h0m0s"));
    let config = js.consumer(json!({}))["config"].take();
    assert_eq!([&config["max_ack_pending"], &config["inactive_threshold"]], [5, HOUR]);
    assert_eq!(error(&js.try_update(limits(4))), (10069, "change to limits violates consumers: C"));
}

#[test]
fn max_consumers_counts_only_new_ones() {
    let (_server, mut js) = start_with_stream(json!({"max_consumers": 1}));
    js.consumer(json!({}));
    js.consumer(json!({"description": "updated"}));
    assert_eq!(
        error(&js.try_consumer(json!({"durable_name": "D"}))),
        (10026, "maximum consumers limit reached")
    );
    assert_eq!(
        js.api("CONSUMER.DELETE.S.C", Value::Null),
        json!({"type": "io.nats.jetstream.api.v1.consumer_delete_response", "success": true})
    );
    for operation in ["CONSUMER.DELETE.S.C", "CONSUMER.INFO.S.C", "CONSUMER.PAUSE.S.C"] {
        assert_eq!(error(&js.api(operation, Value::Null)), (10014, "consumer not found"));
    }
    js.consumer(json!({"durable_name": "D"}));
}

#[test]
fn lists_are_sorted_and_paged() {
    let (_server, mut js) = start_with_stream(json!({}));
    assert_eq!(js.ok("CONSUMER.NAMES.S", Value::Null)["consumers"], json!([]));
    for number in (0..260).rev() {
        js.consumer(json!({"durable_name": format!("c{number:03}"), "mem_storage": true}));
    }
    let first = js.ok("CONSUMER.LIST.S", Value::Null);
    assert_eq!([&first["total"], &first["limit"]], [260, 256]);
    assert_eq!(
        (first["consumers"].as_array().unwrap().len(), &first["consumers"][255]["name"]),
        (256, &json!("c255"))
    );
    assert_eq!(js.ok("CONSUMER.LIST.S", json!({"offset": 256}))["consumers"][0]["name"], "c256");
    assert_eq!(js.ok("CONSUMER.NAMES.S", json!({"offset": 258}))["consumers"], json!(["c258", "c259"]));
}

#[test]
fn an_idle_consumer_is_deleted_but_not_one_that_is_in_use() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.subscribe("heard", "heard");
    let threshold = json!({"inactive_threshold": SECOND});
    js.consumer(threshold.clone());
    let inbox = js.pull(json!({"batch": 1}));
    js.consumer(merged(threshold, json!({"durable_name": "heard", "deliver_subject": "heard"})));
    js.consumer(
        json!({"durable_name": "unheard", "deliver_subject": "unheard", "inactive_threshold": 2 * SECOND}),
    );
    js.consumer(json!({"durable_name": null, "inactive_threshold": SECOND}));
    js.consumer(json!({"durable_name": "kept"}));
    let names = |js: &mut Session| js.ok("CONSUMER.NAMES.S", Value::Null)["consumers"].take();
    eventually(json!(["C", "heard", "kept"]), || names(&mut js));
    js.send(format!("UNSUB heard\r\nUNSUB {inbox}\r\n"));
    eventually(json!(["kept"]), || names(&mut js));
}
