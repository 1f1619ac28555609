//! The defaults and rules of a stream's configuration.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_bad_value_is_refused_in_nats_servers_words() {
    let (_server, mut js) = start();
    for (changes, text) in [
        (json!({"name": "n".repeat(256)}), "stream name is too long, maximum allowed is 255"),
        (json!({"description": "d".repeat(4097)}), "stream description is too long, maximum allowed is 4096"),
        (
            json!({"metadata": {"k": "v".repeat(131_056)}}),
            "stream metadata exceeds maximum size of 131072 bytes",
        ),
        (json!({"num_replicas": 6}), "maximum replicas is 5"),
        (json!({"max_age": -1}), "max age can not be negative"),
        (json!({"max_age": 100 * MILLISECOND - 1}), "max age needs to be >= 100ms"),
        (json!({"duplicate_window": -1}), "duplicates window can not be negative"),
        (json!({"duplicate_window": 1}), "duplicates window needs to be >= 100ms"),
        (
            json!({"duplicate_window": HOUR, "max_age": SECOND}),
            "duplicates window can not be larger then max age",
        ),
        (json!({"deny_purge": true, "allow_rollup_hdrs": true}), "roll-ups require the purge permission"),
        (
            json!({"discard_new_per_subject": true}),
            "discard new per subject requires discard new policy to be set",
        ),
        (
            json!({"discard_new_per_subject": true, "discard": "new"}),
            "discard new per subject requires max msgs per subject > 0",
        ),
        (json!({"sealed": true}), "stream configuration for create can not be sealed"),
        (json!({"mirror_direct": true}), "stream has no mirror but does have mirror direct"),
        (json!({"placement": {"preferred": "n1"}}), "preferred server not permitted in placement"),
        (json!({"subjects": ["a..b"]}), "invalid subject"),
        (json!({"subjects": ["a.>.b"]}), "invalid subject"),
        (json!({"subjects": ["a b"]}), "invalid subject"),
        (json!({"subjects": [null]}), "invalid subject"),
        (json!({"subjects": ["a", "b", "a"]}), r#"subject "a" overlaps with "a""#),
        (json!({"subjects": ["b", "a.b", "a.*", "a.>"]}), r#"subject "a.b" overlaps with "a.*""#),
        (json!({"subjects": [">"]}), "capturing all subjects requires no-ack to be true"),
        (json!({"subjects": ["*.a"]}), "subjects that overlap with jetstream api require no-ack to be true"),
        (json!({"subjects": ["$SYS.a"]}), "subjects that overlap with system api require no-ack to be true"),
    ] {
        assert_eq!(error(&js.try_stream(changes)), (10052, text));
    }
    for (changes, code) in [
        (json!({"num_replicas": 3}), 10074),
        (json!({"num_replicas": -1}), 10133),
        (json!({"name": "a/b"}), 10128),
        (json!({"name": "a\\b"}), 10128),
    ] {
        assert_eq!(error(&js.try_stream(changes)).0, code);
    }
    assert_eq!(error(&js.api("STREAM.CREATE.S", json!({"name": "T"}))).0, 10056);
    assert_eq!(error(&js.api("STREAM.CREATE.S", Value::Null)).0, 10056);
    assert_eq!(js.ok("STREAM.NAMES", Value::Null)["total"], 0);
}

#[test]
fn zero_values_and_nulls_mean_unset() {
    let (_server, mut js) = start();
    let plain = js.create_stream(json!({}));
    let body = r#"{"Name": "S", "SUBJECTS": ["s.>"], "max_msgs": 0, "max_bytes": -7, "num_replicas": 0,
        "placement": {"cluster": ""}, "mirror": null, "sources": null, "description": null, "discard": "OLD",
        "persist_mode": "", "consumer_limits": null, "metadata": {"_nats.ver": "1", "_nats.req.level": "9"}}"#;
    assert_eq!(js.ok("STREAM.CREATE.S", body.into())["config"], plain["config"]);
}

#[test]
fn what_is_accepted_comes_back() {
    let (_server, mut js) = start();
    let given = json!({
        "description": "<b>\u{e9}\n", "subjects": ["$JS.EVENT.ADVISORY.X.>", "$SYS.ACCOUNT.x"], "retention": "interest",
        "max_consumers": 3, "max_msgs": i64::MAX, "max_bytes": 1000, "max_age": HOUR, "max_msgs_per_subject": 2,
        "max_msg_size": i32::MAX, "discard": "new", "discard_new_per_subject": true, "no_ack": true,
        "duplicate_window": HOUR, "placement": {"cluster": "c", "tags": ["t"]}, "first_seq": 7, "allow_direct": true,
        "deny_delete": true, "deny_purge": true, "persist_mode": "async",
        "consumer_limits": {"inactive_threshold": HOUR, "max_ack_pending": 9},
    });
    let config = js.create_stream(given.clone())["config"].take();
    assert_eq!(merged(config.clone(), given), config);
    assert_eq!(config["metadata"]["_nats.req.level"], "2");
}

#[test]
fn the_duplicate_window_shrinks_to_max_age_unless_pedantic() {
    let (_server, mut js) = start();
    for (changes, text) in [
        (json!({"max_age": SECOND}), "pedantic mode: duplicate window cannot be bigger than max age"),
        (json!({"max_msgs": -2}), "pedantic mode: max_msgs must be set to -1"),
        (json!({"max_msg_size": -2}), "pedantic mode: max_msg_size must be set to -1"),
    ] {
        assert_eq!(error(&js.try_stream(merged(changes, json!({"pedantic": true})))), (10157, text));
    }
    assert_eq!(js.create_stream(json!({"max_age": SECOND}))["config"]["duplicate_window"], SECOND);
}

#[test]
fn some_settings_cannot_change() {
    let (_server, mut js) = start();
    let base = json!({"deny_delete": true, "deny_purge": true});
    js.create_stream(base.clone());
    for (changes, change) in [
        (json!({"retention": "workqueue"}), "change retention policy to/from workqueue"),
        (json!({"deny_delete": false}), "cancel deny message deletes"),
        (json!({"deny_purge": false}), "cancel deny purge"),
        (json!({"persist_mode": "async"}), "change persist mode"),
    ] {
        let text = format!("stream configuration update can not {change}");
        assert_eq!(error(&js.try_update(merged(base.clone(), changes))), (10052, text.as_str()));
    }
    assert_eq!(error(&js.try_update(merged(base.clone(), json!({"storage": "memory"})))).0, 10052);
    assert_eq!(error(&js.try_update(merged(base.clone(), json!({"num_replicas": 3})))).0, 10074);
    assert_eq!(error(&js.try_update(merged(base, json!({"name": "T"})))).0, 10056);
}

#[test]
fn bad_json_is_refused_and_unknown_fields_only_while_strict() {
    let (_server, mut js) = start();
    let reply = js.try_stream(json!({"colour": "red"}));
    assert_eq!(error(&reply), (10025, r#"invalid JSON: json: unknown field "colour""#));
    let reply = js.try_stream(json!({"retention": "forever"}));
    assert_eq!(error(&reply), (10025, r#"invalid JSON: can not unmarshal "\"forever\"""#));
    for body in
        ["{", "[]", "7", r#"{"name":"S","max_age":"1h"}"#, r#"{"name":"S","max_msg_size":3000000000}"#]
    {
        assert_eq!(error(&js.api("STREAM.CREATE.S", body.into())).0, 10025, "{body}");
    }

    let lenient = builder().config("jetstream { strict: false }").start();
    Session(lenient.client()).create_stream(json!({"colour": "red"}));
}

#[test]
fn the_servers_limits_bound_and_fill_in_configurations() {
    let limits =
        "jetstream { limits { duplicate_window: '1m', max_ack_pending: 10, max_request_batch: 20 } }";
    let server = builder().config(limits).start();
    let mut js = Session(server.client());
    let reply = js.try_stream(json!({"duplicate_window": HOUR}));
    assert_eq!(error(&reply), (10052, "duplicates window can not be larger then server limit of 1m0s"));
    assert_eq!(js.create_stream(json!({}))["config"]["duplicate_window"], 60 * SECOND);

    let reply = js.try_consumer(json!({"max_ack_pending": 11}));
    assert_eq!(error(&reply), (10121, "consumer max ack pending exceeds system limit of 10"));
    let reply = js.try_consumer(json!({"max_batch": 21}));
    assert_eq!(error(&reply), (10125, "consumer max request batch exceeds server limit of 20"));
    let config = js.consumer(json!({}))["config"].take();
    assert_eq!([&config["max_ack_pending"], &config["max_batch"]], [10, 20]);
}
