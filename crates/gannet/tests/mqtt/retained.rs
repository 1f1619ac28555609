//! Retained messages.

use crate::support::*;

#[test]
fn the_latest_value_is_kept_until_it_is_cleared_also_across_a_crash() {
    let mut server = start();
    let mut client = guest(&server);
    for (topic, value, qos) in
        [("a", "1", 0), ("a/b", "1", 1), ("gone", "1", 2), ("a/b", "2", 2), ("gone", "", 1), ("$x", "1", 1)]
    {
        client.publish(message(topic, value, qos).retained());
    }
    client.publish(message("a", "not retained", 1));
    crash(&mut server);
    assert_eq!(retained(&server, "#"), values(&[("a", "1"), ("a/b", "2")]));
    assert_eq!(retained(&server, "a/+"), values(&[("a/b", "2")]));
    assert_eq!(retained(&server, "$x/#"), values(&[("$x", "1")]));
    let info = api(&server, "STREAM.INFO.$MQTT_rmsgs", json!({"subjects_filter": ">"}));
    assert_eq!(
        info["state"]["subjects"],
        json!({"$MQTT.rmsgs.a": 1, "$MQTT.rmsgs.a.b": 1, "$MQTT.rmsgs.$x": 1})
    );
}

#[test]
fn a_large_set_arrives_whole_within_the_clients_window() {
    let server = start();
    let mut publisher = guest(&server);
    (0..5000)
        .for_each(|number| _ = publisher.send(&message(&format!("t/{number}"), [b'v'; 100], 1).retained()));
    (0..5000).for_each(|_| _ = publisher.expect(PUBACK));
    let mut client = subscriber(&server, Hello::clean(5, "").with(Property::Number(0x21, 50)), "t/#", 2);
    for number in 0..5000 {
        let got = client.receive();
        assert_eq!((got.topic, got.qos, got.retain), (format!("t/{number}"), 1, true));
    }
    // So many filters of one shape have the subjects sorted, and what changes afterwards is still found.
    for number in 0..20 {
        assert_eq!(retained(&server, &format!("+/{number}")).len(), 1);
        assert_eq!(retained(&server, &format!("t/{number}/#")).len(), 1);
    }
    publisher.publish(message("t/18", "", 1).retained());
    publisher.publish(message("u/19", "v", 1).retained());
    assert_eq!([18, 19].map(|number| retained(&server, &format!("+/{number}")).len()), [0, 2]);
    publisher.publish(message("t/17/new", "v", 1).retained());
    publisher.publish(message("t/17", "", 1).retained());
    assert_eq!(retained(&server, "t/17/#"), values(&[("t/17/new", "v")]));
}

#[test]
fn a_subscriber_ends_with_the_latest_value_whenever_it_subscribes() {
    let server = start();
    let addr = server.mqtt_addr();
    for qos in [0, 1] {
        let topic = format!("t/{qos}");
        let mut publisher = guest(&server);
        let watchers: Vec<_> = std::thread::scope(|scope| {
            let watch = |pause| {
                let mut client = MqttClient::connect(addr, &Hello::clean(4, ""));
                (0..pause).for_each(|_| client.ping());
                client.subscribe(&topic, qos);
                while client.receive().text() != "200" {}
                client
            };
            let threads: Vec<_> = (0..10).map(|number| scope.spawn(move || watch(number * 10))).collect();
            (1..=200)
                .for_each(|number| publisher.publish(message(&topic, number.to_string(), qos).retained()));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        publisher.publish(message(&topic, "end", qos));
        for mut watcher in watchers {
            let later = until_end(&mut watcher);
            assert!(later.last().is_none_or(|text| text == "200"), "{later:?} after the latest");
        }
    }
}

#[test]
fn a_resumed_session_is_sent_again_the_retained_messages_that_it_has_not_acknowledged() {
    let server = start();
    let mut publisher = guest(&server);
    ["1", "2", "3"].into_iter().for_each(|name| publisher.publish(message(name, name, 1).retained()));
    let narrow = || Hello::kept(5, "d").with(Property::Number(0x21, 1));
    let mut device = subscriber(&server, narrow(), "+", 1);
    device.receive();
    let second = device.expect(PUBLISH);
    device.disconnect();
    let mut device = connect(&server, narrow());
    assert_eq!(device.receive(), Packet { dup: true, ..second });
    assert_eq!(device.receive().text(), "3");
}

#[test]
fn retain_handling_and_retain_as_published_are_followed() {
    let server = start();
    let mut client = guest(&server);
    client.publish(message("t", "kept", 1).retained());
    let mut sent_for = |options| {
        client.subscribe("t", options);
        client.send(&message("t", "end", 0));
        until_end(&mut client).len()
    };
    assert_eq!([0x10, 0x10, 0x20, 0x00].map(&mut sent_for), [1, 0, 0, 1]);
    for (options, keeps_flag) in [(0x20, false), (0x28, true), (0x29, true), (0x21, false)] {
        client.subscribe("t", options);
        client.publish(message("t", "new", 1).retained());
        assert_eq!(client.receive().retain, keeps_flag);
    }
}
