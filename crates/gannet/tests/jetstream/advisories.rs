//! What is announced on `$JS.EVENT.>`.

use serde_json::{Value, json};

use crate::support::*;

/// Asserts the next advisory on the subscription `events`. `fields` come beside those that all have.
#[track_caller]
pub fn expect(js: &mut Session, topic: &str, kind: &str, fields: Value) {
    let message = js.next_message_on("events");
    let advisory = masked(message.json());
    assert!(advisory["id"].as_str().is_some_and(|id| !id.is_empty()));
    let common = json!({
        "type": format!("io.nats.jetstream.advisory.v1.{kind}"), "id": advisory["id"], "timestamp": "TIME", "stream": "S",
    });
    assert_eq!((message.subject, advisory), (format!("$JS.EVENT.ADVISORY.{topic}"), merged(common, fields)));
}

#[test]
fn a_streams_life_is_announced() {
    let (_server, mut js) = start();
    js.subscribe("$JS.EVENT.ADVISORY.STREAM.>", "events");
    js.create_stream(json!({}));
    js.update_stream(json!({"max_msgs": 1}));
    js.ok("STREAM.DELETE.S", Value::Null);
    for (verb, action) in [("CREATED", "create"), ("UPDATED", "modify"), ("DELETED", "delete")] {
        expect(&mut js, &format!("STREAM.{verb}.S"), "stream_action", json!({"action": action}));
    }
}

#[test]
fn a_consumers_life_is_announced() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.subscribe("$JS.EVENT.ADVISORY.CONSUMER.>", "events");
    js.consumer(json!({}));
    expect(&mut js, "CONSUMER.CREATED.S.C", "consumer_action", json!({"consumer": "C", "action": "create"}));
    js.ok("CONSUMER.PAUSE.S.C", json!({"pause_until": FAR_FUTURE}));
    let pause = json!({"consumer": "C", "paused": true, "pause_until": FAR_FUTURE});
    expect(&mut js, "CONSUMER.PAUSE.S.C", "consumer_pause", pause);
    js.ok("CONSUMER.DELETE.S.C", Value::Null);
    expect(&mut js, "CONSUMER.DELETED.S.C", "consumer_action", json!({"consumer": "C", "action": "delete"}));
}

#[test]
fn naks_terms_and_exhausted_messages_are_announced() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    js.consumer(json!({"max_deliver": 1}));
    js.subscribe("$JS.EVENT.ADVISORY.CONSUMER.>", "events");
    let messages = js.take(2);
    js.answer(&messages[1], "+TERM no such order");
    let term = json!({"consumer": "C", "consumer_seq": 2, "stream_seq": 2, "deliveries": 1, "reason": "no such order"});
    expect(&mut js, "CONSUMER.MSG_TERMINATED.S.C", "terminated", term);
    js.answer(&messages[0], "-NAK");
    let first = json!({"consumer": "C", "stream_seq": 1, "deliveries": 1});
    expect(&mut js, "CONSUMER.MSG_NAKED.S.C", "nak", merged(first.clone(), json!({"consumer_seq": 1})));
    js.expect_idle();
    expect(&mut js, "CONSUMER.MAX_DELIVERIES.S.C", "max_deliver", first);
}

#[test]
fn a_stream_can_collect_advisories_as_dead_letters() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.create_stream(json!({"name": "DEAD", "subjects": ["$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>"]}));
    js.fill("a");
    js.consumer(json!({"max_deliver": 1, "ack_wait": 50 * MILLISECOND}));
    js.take(1);
    eventually(json!(1), || js.ok("STREAM.INFO.DEAD", Value::Null)["state"]["messages"].take());
}

#[test]
fn sampled_acks_are_reported() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.consumer(json!({"sample_freq": "100%"}));
    js.subscribe("$JS.EVENT.METRIC.CONSUMER.ACK.S.C", "metrics");
    let messages = js.take(1);
    js.ack(&messages[0]);
    let metric = masked(js.next_message_on("metrics").json());
    assert!(metric["ack_time"].as_i64().unwrap() > 0);
    let expected = json!({
        "type": "io.nats.jetstream.metric.v1.consumer_ack", "timestamp": "TIME", "stream": "S", "consumer": "C",
        "consumer_seq": 1, "stream_seq": 1, "deliveries": 1,
    });
    assert_eq!(merged(metric, json!({"id": null, "ack_time": null})), expected);
}

#[test]
fn each_api_request_is_reported_with_its_answer_and_its_client() {
    let server = crate::accounts::with_limits("max_streams: 9");
    let mut js = Session::login(&server, "a");
    js.subscribe("$JS.EVENT.ADVISORY.API", "events");
    for (operation, body) in [("STREAM.CREATE.S", stream_config(json!({}))), ("STREAM.INFO.T", Value::Null)] {
        let reply = js.call(operation, body.clone());
        let mut audit = masked(js.next_message_on("events").json());
        let client = audit["client"].take();
        assert_eq!(
            ["acc", "user", "host", "kind"].map(|name| &client[name]),
            ["A", "a", "127.0.0.1", "Client"]
        );
        let expected = json!({
            "type": "io.nats.jetstream.advisory.v1.api_audit", "timestamp": "TIME", "server": js.info()["server_name"],
            "subject": format!("$JS.API.{operation}"), "response": reply.text(),
        });
        let request = json!({"request": body.is_object().then(|| body.to_string())});
        assert_eq!(merged(audit, json!({"id": null})), merged(expected, request));
    }
}

#[test]
fn the_end_of_a_pause_is_announced_with_nobody_asking() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({}));
    js.subscribe("$JS.EVENT.ADVISORY.CONSUMER.PAUSE.>", "events");
    let until = jiff::Timestamp::now() + std::time::Duration::from_secs(1);
    js.ok("CONSUMER.PAUSE.S.C", json!({"pause_until": until.to_string()}));
    let mut advisories = std::iter::repeat_with(|| js.next_message_on("events").json());
    let end = advisories.find(|advisory| advisory["paused"] == false).unwrap();
    assert_eq!(end["pause_until"], until.to_string());
    assert!(jiff::Timestamp::now() >= until);
}
