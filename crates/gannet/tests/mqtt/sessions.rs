//! Sessions that outlive their connections.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn after_a_reconnect_an_unacknowledged_message_comes_at_once_before_newer_ones() {
    for (version, crashes) in [(4, false), (5, false), (4, true)] {
        let mut server = start();
        let mut device = subscriber(&server, Hello::kept(version, "valve"), "cmd", 1);
        guest(&server).publish(message("cmd", "open", 1));
        let open = device.expect(PUBLISH);
        drop(device);
        guest(&server).publish(message("cmd", "close", 1));
        if crashes {
            crash(&mut server);
        }
        let mut device = connect(&server, Hello::kept(version, "valve"));
        assert!(device.connack.session_present);
        assert_eq!(device.receive(), Packet { dup: true, ..open });
        assert_eq!(device.receive().text(), "close");
    }
}

#[test]
fn subscriptions_with_their_options_and_queued_messages_survive_a_crash() {
    let mut server = start();
    let mut device = subscriber(&server, Hello::kept(5, "d"), "live", 0);
    device.subscribe_with("queued/#", 2 | 8, &[Property::Number(0x0b, 7)]);
    device.disconnect();
    guest(&server).publish(message("queued", "1", 2).retained());
    crash(&mut server);
    let mut device = connect(&server, Hello::kept(5, "d"));
    let got = device.receive();
    assert_eq!((got.text(), got.qos, got.retain, got.dup, got.number(0x0b)), ("1", 2, true, false, Some(7)));
    guest(&server).publish(message("live", "2", 1));
    assert_eq!(device.receive().text(), "2");
}

#[test]
fn a_clean_start_discards_the_session() {
    let server = start();
    subscriber(&server, Hello::kept(4, "d"), "t", 1).disconnect();
    guest(&server).publish(message("t", "stale", 1));
    let mut device = connect(&server, Hello { clean: true, ..Hello::kept(5, "d") });
    assert!(!device.connack.session_present);
    await_state(&server, "$MQTT_msgs", 0, 0);
    device.subscribe("t", 1);
    guest(&server).publish(message("t", "fresh", 1));
    assert_eq!(device.receive().text(), "fresh");
    assert!(!connect(&server, Hello::clean(4, "d")).connack.session_present);
    await_state(&server, "$MQTT_sess", 0, 0);
}

#[test]
fn a_crash_leaves_nothing_of_a_session_that_was_not_to_be_kept() {
    let mut server = start();
    let mut client = subscriber(&server, Hello::clean(4, "c"), "t", 1);
    client.publish(message("t", "unacknowledged", 1));
    client.send(&message("t", "unreleased", 2));
    client.expect(PUBREC);
    crash(&mut server);
    await_state(&server, "$MQTT_msgs", 0, 0);
    await_state(&server, "$MQTT_qos2in", 0, 0);
}

#[test]
fn a_second_connection_takes_the_session_over() {
    let server = start();
    let mut first = subscriber(&server, Hello::kept(5, "d"), "t", 1);
    guest(&server).publish(message("t", "v", 1));
    let sent = first.expect(PUBLISH);
    let mut second = connect(&server, Hello::kept(5, "d"));
    assert_eq!(first.expect(DISCONNECT).code, 0x8e);
    assert_eq!(second.receive(), Packet { dup: true, ..sent });
}

#[test]
fn of_many_connections_with_one_id_the_last_keeps_a_working_session() {
    let server = start();
    let addr = server.mqtt_addr();
    let rivals: Vec<_> = (0..20).map(|_| MqttClient::open(addr, 4)).collect();
    for (number, mut rival) in rivals.into_iter().enumerate() {
        rival.write(&Hello { clean: number % 2 == 0, ..Hello::kept(4, "d") }.encode());
        rival.write(&frame(0x82, &[&[0, 1], &field("t")[..], &[1]].concat()));
    }
    // A rival that is accepted only later would take the session from the device.
    wait_until("the rivals to have come and gone", || {
        let varz = server.get("/varz").json();
        varz["total_connections"] == 20 && varz["connections"] == 0
    });
    let mut device = subscriber(&server, Hello::kept(4, "d"), "t", 1);
    guest(&server).publish(message("t", "v", 1));
    assert_eq!(device.receive().text(), "v");
    await_state(&server, "$MQTT_msgs", 0, 1);
}

#[test]
fn a_session_ends_by_itself_at_its_expiry_also_across_a_crash() {
    let mut server = start();
    let brief = |id| Hello { properties: vec![Property::Number(0x11, 1)], ..Hello::kept(5, id) };
    subscriber(&server, brief("left"), "t", 1).disconnect();
    subscriber(&server, Hello::kept(5, "stays"), "other", 1).disconnect();
    let _connected = subscriber(&server, brief("connected"), "t", 1);
    guest(&server).publish(message("t", "v", 1));
    crash(&mut server);
    await_state(&server, "$MQTT_msgs", 0, 1);
    await_state(&server, "$MQTT_sess", 1, 0);
    assert!(!connect(&server, brief("left")).connack.session_present);
}

#[test]
fn disconnect_can_end_a_session_but_not_keep_one_that_was_not_to_be_kept() {
    let server = start();
    let leave = |mut client: MqttClient, expiry: u8| {
        client.write(&frame(0xe0, &[0, 5, 0x11, 0, 0, 0, expiry]));
        client.rest()
    };
    assert!(leave(connect(&server, Hello::kept(5, "d")), 0).is_empty());
    assert!(!connect(&server, Hello::kept(5, "d")).connack.session_present);
    assert_eq!(leave(guest(&server), 9)[0].code, 0x82);
}

#[test]
fn consumer_inactive_threshold_bounds_a_sessions_absence() {
    let server = builder(r#"consumer_inactive_threshold: "100ms""#, "").start();
    subscriber(&server, Hello::kept(4, "d"), "t", 1).disconnect();
    await_state(&server, "$MQTT_sess", 0, 0);
    await_state(&server, "$MQTT_msgs", 0, 0);
    assert_eq!(connect(&server, Hello::kept(5, "d")).connack.number(0x11), Some(1));
}

#[test]
fn a_sessions_consumer_shows_consumer_memory_storage_and_consumer_replicas_is_named() {
    let server = builder("consumer_memory_storage: true, consumer_replicas: 3", "").start();
    server.wait_for_log("consumer_replicas has no effect");
    subscriber(&server, Hello::kept(4, "d"), "t", 1).disconnect();
    let listed = api(&server, "CONSUMER.LIST.$MQTT_msgs", serde_json::Value::Null);
    assert_eq!(listed["consumers"][0]["config"]["mem_storage"], true);
}

#[test]
fn sessions_are_capped_only_by_a_limit_that_is_set() {
    let server = builder("", "jetstream { limits { default_max_consumers: 1 } }").start();
    let _many: Vec<_> = (0..3).map(|_| subscriber(&server, Hello::clean(4, ""), "t", 1)).collect();

    let accounts = "accounts { A { jetstream { max_consumers: 1 }, users: [{ user: a }] } }\nno_auth_user: a";
    let server = builder("", accounts).start();
    let _first = subscriber(&server, Hello::clean(4, ""), "t", 1);
    let mut second = connect(&server, Hello::kept(5, "d"));
    let refusal = second.subscribe_with("t", 1, &[]);
    assert!(refusal.payload == [0x97] && refusal.reason().contains("max_consumers"), "{refusal:?}");
    assert_eq!(second.subscribe("t", 0), 0);
    guest(&server).publish(message("t", "v", 1));
    assert_eq!(second.receive().qos, 0);
}

#[test]
fn a_silent_client_is_closed_after_one_and_a_half_keep_alives() {
    let server = start();
    // The first client waits for the streams, which must not count as its silence.
    guest(&server).disconnect();
    let start = Instant::now();
    let mut client = connect(&server, Hello { keep_alive: 1, ..Hello::clean(5, "quiet") });
    assert_eq!(client.expect(DISCONNECT).code, 0x8d);
    assert!(start.elapsed() >= Duration::from_millis(1500), "{:?}", start.elapsed());
}

#[test]
fn a_session_in_a_newer_format_is_refused_and_left_alone() {
    let server = start();
    subscriber(&server, Hello::kept(5, "d"), "t", 1).disconnect();
    let stored = api(&server, "STREAM.MSG.GET.$MQTT_sess", json!({"last_by_subj": "$MQTT.sess.*"}));
    server.client().request(
        stored["message"]["subject"].as_str().unwrap(),
        r#"{"id":"d","gannet_version":2,"gannet":[]}"#,
    );
    let refused = MqttClient::knock(server.mqtt_addr(), &Hello::clean(5, "d"));
    assert!(refused.connack.reason().contains("newer gannet"), "{:?}", refused.connack);
    await_state(&server, "$MQTT_sess", 1, 0);
}

#[test]
fn a_session_with_very_many_filters_can_still_change_them() {
    const COUNT: usize = 25_000;
    let server = start();
    let mut client = connect(&server, Hello::kept(4, "hub"));
    let filters = (0..COUNT).flat_map(|number| [field(format!("home/{number}/state")), vec![1]].concat());
    client.write(&frame(0x82, &[0, 1].into_iter().chain(filters).collect::<Vec<_>>()));
    assert_eq!(client.expect(SUBACK).payload, [1; COUNT]);
    assert_eq!(client.subscribe("late", 1), 1);
    client.unsubscribe("home/7/state");
    let mut publisher = guest(&server);
    for (topic, text) in [("home/7/state", "7"), ("home/8/state", "8"), ("late", "end")] {
        publisher.publish(message(topic, text, 1));
    }
    assert_eq!(until_end(&mut client), ["8"]);
}

#[test]
fn a_subscription_that_drops_to_qos_0_still_gets_what_was_queued() {
    let mut server = start();
    let hello = || Hello::kept(5, "device").with(Property::Number(0x21, 1));
    subscriber(&server, hello(), "t", 1).disconnect();
    let mut publisher = guest(&server);
    ["1", "2", "3"].into_iter().for_each(|text| publisher.publish(message("t", text, 1)));
    // Its Receive Maximum holds the others back until the subscription has changed.
    let mut device = connect(&server, hello());
    let first = device.expect(PUBLISH);
    assert_eq!(device.subscribe("t", 0), 0);
    device.ack(PUBACK, first.id);
    publisher.publish(message("t", "end", 1));
    assert_eq!(until_end(&mut device), ["2", "3"]);
    await_state(&server, "$MQTT_msgs", 0, 1);
    device.disconnect();
    server.stop();
    server.restart_on_new_port();
    let (mut device, mut publisher) = (connect(&server, hello()), guest(&server));
    for (text, qos) in [("a", 1), ("b", 0), ("c", 2)] {
        publisher.publish(message("t", text, qos));
        assert_eq!(device.receive(), message("t", text, 0));
    }
}
