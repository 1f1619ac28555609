//! MQTT state in nats-server's forms, which the tests write through the API while MQTT is off.

use base64::prelude::*;

use crate::support::*;

fn without_mqtt() -> (Server, RawClient) {
    let server = builder("", "").config("").start();
    let client = server.client();
    (server, client)
}

fn switch_on(server: &mut Server, mqtt: &str) {
    server.set_config(&config(mqtt, ""));
    server.restart_on_new_port();
}

pub fn legacy(topic: &str, value: &str) -> String {
    json!({"subject": topic.replace('/', "."), "topic": topic, "msg": BASE64_STANDARD.encode(value), "flags": 3}).to_string()
}

/// As nats-server 2.9 leaves it.
fn with_legacy_records(records: impl IntoIterator<Item = String>) -> Server {
    let (server, mut client) = without_mqtt();
    api(&server, "STREAM.CREATE.$MQTT_rmsgs", json!({"name": "$MQTT_rmsgs", "subjects": ["$MQTT.rmsgs"]}));
    records.into_iter().for_each(|record| client.publish("$MQTT.rmsgs", record));
    client.flush();
    server
}

fn await_migration(server: &Server, topics: u64) {
    wait_until("the limit for each subject", || {
        api(server, "STREAM.INFO.$MQTT_rmsgs", Value::Null)["config"]["max_msgs_per_subject"] == 1
    });
    await_state(server, "$MQTT_rmsgs", topics, 0);
}

#[test]
fn the_later_record_wins_and_one_that_cannot_be_read_is_named() {
    let records = [
        legacy("a", "old"),
        "\u{7}not JSON".into(),
        legacy("a", "new"),
        "{}".into(),
        legacy("b/c", "v"),
        legacy("gone", "v"),
    ];
    let mut server = with_legacy_records(records.into_iter().chain([legacy("gone", "")]));
    switch_on(&mut server, "");
    let got = subscriber(&server, Hello::clean(4, ""), "b/#", 2).receive();
    assert_eq!((&*got.topic, got.qos, got.retain), ("b/c", 1, true));
    server.wait_for_log("Processed 7 messages from '$MQTT.rmsgs', successfully transferred 5 in ");
    assert_eq!(retained(&server, "#"), values(&[("a", "new"), ("b/c", "v")]));
    await_migration(&server, 2);
    let warned =
        [1, 2, 3, 4].map(|seq| server.log().contains(&format!("retained message with sequence {seq},")));
    assert_eq!(warned, [false, true, false, true]);
}

#[test]
fn passes_follow_each_other_through_kills_and_what_clients_publish_meanwhile_wins() {
    const COUNT: u64 = 30_000;
    let mut server = with_legacy_records((0..COUNT).map(|number| legacy(&format!("t/{number}"), "old")));
    switch_on(&mut server, r#"retained_msgs_migration_timeout: "1ms""#);
    // The oldest records are the last to be moved.
    let mut client = guest(&server);
    client.publish(message("t/0", "new", 1).retained());
    client.publish(message("t/1", "", 1).retained());
    let notice =
        server.wait_for_log("timed out while transferring retained messages from '$MQTT.rmsgs' after ");
    assert!(notice.ends_with(" successfully transferred"), "{notice}");
    crash(&mut server);
    crash(&mut server);
    wait_until("the end", || {
        api(&server, "STREAM.INFO.$MQTT_rmsgs", Value::Null)["config"]["max_msgs_per_subject"] == 1
    });
    let all = retained(&server, "#");
    assert_eq!(
        (all.len() as u64, &*all["t/0"], all.get("t/1"), &*all["t/2"]),
        (COUNT - 1, "new", None, "old")
    );
}

#[test]
fn a_topic_that_a_nats_client_clears_before_the_migration_has_begun_stays_cleared() {
    let mut server = with_legacy_records([legacy("cleared", "old"), legacy("kept", "old")]);
    switch_on(&mut server, "");
    let headers = [("Nmqtt-Retain", "true"), ("Nmqtt-Confirm", "true")];
    assert_eq!(server.client().request_with("cleared", &headers, "").status(), None);
    server.wait_for_log("Processed 2 messages");
    assert_eq!(retained(&server, "#"), values(&[("kept", "old")]));
}

#[test]
fn what_an_interrupted_nats_server_has_left_is_served() {
    let (mut server, mut client) = without_mqtt();
    let subjects = ["$MQTT.rmsgs", "$MQTT.rmsgs.>"];
    api(
        &server,
        "STREAM.CREATE.$MQTT_rmsgs",
        json!({"name": "$MQTT_rmsgs", "subjects": subjects, "max_msgs_per_subject": 1}),
    );
    client.request("$MQTT.rmsgs", legacy("left", "1"));
    client.request("$MQTT.rmsgs.moved", legacy("moved", "2"));
    client.request_with("$MQTT.rmsgs.current", &[("Nmqtt-RFlags", "1")], "3");
    client.request_with("$MQTT.rmsgs.cleared", &[("Nmqtt-RFlags", "-1")], "");
    switch_on(&mut server, "");
    await_migration(&server, 3);
    assert_eq!(retained(&server, "#"), values(&[("left", "1"), ("moved", "2"), ("current", "3")]));
}

#[test]
fn a_session_of_nats_servers_keeps_its_queue_and_its_qos_2_exchanges() {
    const HASH: &str = "cwF43AJy";
    let (mut server, mut client) = without_mqtt();
    let create = |name: &str, subject: &str, retention: &str| {
        api(
            &server,
            &format!("STREAM.CREATE.{name}"),
            json!({"name": name, "subjects": [subject], "retention": retention}),
        );
    };
    let consumer = |stream: &str, name: &str, filter: &str| {
        let config = json!({"durable_name": name, "filter_subject": filter, "ack_policy": "explicit"});
        api(
            &server,
            &format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"),
            json!({"stream_name": stream, "config": config}),
        );
        config
    };
    create("$MQTT_sess", "$MQTT.sess.>", "limits");
    create("$MQTT_msgs", "$MQTT.msgs.>", "interest");
    create("$MQTT_qos2in", "$MQTT.qos2.in.>", "limits");
    create("$MQTT_out", "$MQTT.out.>", "interest");
    let cons = json!({"a.>": consumer("$MQTT_msgs", "one", "$MQTT.msgs.a.>"), "a fwc": consumer("$MQTT_msgs", "two", "$MQTT.msgs.a")});
    let of_a_clean_session = json!({"b": consumer("$MQTT_msgs", "three", "$MQTT.msgs.b")});
    consumer("$MQTT_out", &format!("$MQTT_PUBREL_{HASH}"), &format!("$MQTT.out.pubrel.{HASH}"));
    client.request(
        &format!("$MQTT.sess.{HASH}"),
        json!({"id": "device", "subs": {"a.>": 2}, "cons": cons}).to_string(),
    );
    client.request(
        "$MQTT.sess.AAAAAAAA",
        json!({"id": "x", "clean": true, "subs": {"b": 1}, "cons": of_a_clean_session}).to_string(),
    );
    for (subject, text) in [("a.b", "done"), ("a.b", "1"), ("b", "of nobody"), ("a", "2")] {
        client.request_with(&format!("$MQTT.msgs.{subject}"), &[("Nmqtt-Pub", "1")], text);
    }
    let done = client.request("$JS.API.CONSUMER.MSG.NEXT.$MQTT_msgs.one", "");
    client.request(done.reply.as_deref().unwrap(), "");
    client.request("$JS.API.CONSUMER.MSG.NEXT.$MQTT_msgs.one", "");
    client.request_with(&format!("$MQTT.out.pubrel.{HASH}"), &[("Nmqtt-PubRel", "7")], "");
    client.request_with("$MQTT.qos2.in.device.9", &[("Nmqtt-Pub", "25"), ("Nmqtt-Subject", "a.held")], "end");

    switch_on(&mut server, "");
    let mut device = connect(&server, Hello::kept(4, "device"));
    assert!(device.connack.session_present);
    assert_eq!(device.expect(PUBREL).id, 7);
    device.ack(PUBCOMP, 7);
    device.ack(PUBREL, 9);
    assert_eq!(until_end(&mut device), ["1", "2"]);
    assert_eq!(retained(&server, "#"), values(&[("a/held", "end")]));
    [("$MQTT_msgs", 0, 1), ("$MQTT_out", 0, 1), ("$MQTT_sess", 1, 0), ("$MQTT_qos2in", 0, 0)]
        .into_iter()
        .for_each(|(stream, messages, consumers)| await_state(&server, stream, messages, consumers));
}
