//! What MQTT 5 adds.

use crate::support::*;

#[test]
fn properties_arrive_unchanged_at_each_qos_and_when_retained() {
    let server = start();
    let properties = vec![
        Property::Number(0x01, 1),
        Property::text(0x03, "text/plain; charset=utf-8"),
        Property::text(0x08, "answers/for me"),
        Property::text(0x09, "\0\r\n%41"),
        Property::user("k", "1"),
        Property::user("", ""),
        Property::user("k", "2"),
        Property::user("odd: name=", " line\r\nbreak "),
        Property::user("Nmqtt-Pub", "0"),
        Property::user("Nats-Stream", "S"),
        Property::user("Nats-Expected-Stream", "OTHER"),
        Property::user("größe", "ü"),
    ];
    let (mut client, mut old) =
        (subscriber(&server, Hello::clean(5, ""), "t", 2), subscriber(&server, Hello::clean(4, ""), "t", 2));
    for qos in 0..3 {
        guest(&server)
            .publish(Packet { properties: properties.clone(), ..message("t", "v", qos).retained() });
        let got = client.receive();
        assert_eq!((got.qos, &got.properties, old.receive().text()), (qos, &properties, "v"));
        assert_eq!(subscriber(&server, Hello::clean(5, ""), "t", 0).receive().properties, properties);
    }
}

#[test]
fn a_message_expires_in_queues_and_as_a_retained_one_and_tells_what_time_is_left() {
    let server = start();
    subscriber(&server, Hello::kept(5, "d"), "+", 1).disconnect();
    let mut publisher = guest(&server);
    publisher.publish(message("lasting", "v", 1).retained().with(Property::Number(0x02, 1000)));
    publisher.publish(message("brief", "v", 1).retained().with(Property::Number(0x02, 1)));
    await_state(&server, "$MQTT_msgs", 1, 1);
    await_state(&server, "$MQTT_rmsgs", 1, 0);
    let got = connect(&server, Hello::kept(5, "d")).receive();
    assert!(matches!(got.properties[..], [Property::Number(0x02, 900..1000)]), "{got:?}");
}

#[test]
fn topic_aliases_work_both_ways_and_a_wrong_one_ends_the_connection() {
    let server = start();
    let alias = |number| Property::Number(0x23, number);
    let mut client = subscriber(&server, Hello::clean(5, "").with(Property::Number(0x22, 1)), "+", 1);
    let mut publisher = guest(&server);
    for (topic, expected) in
        [("a", ("a", Some(1))), ("", ("", Some(1))), ("b", ("b", None)), ("", ("b", None))]
    {
        publisher.publish(message(topic, "", 1).with(alias(5)));
        let got = client.receive();
        assert_eq!((&*got.topic, got.number(0x23)), expected);
    }
    let most = publisher.connack.number(0x22).unwrap();
    for (topic, number, code) in [("t", 0, 0x94), ("t", most + 1, 0x94), ("", 5, 0x82)] {
        let mut client = guest(&server);
        client.send(&message(topic, "", 0).with(alias(number)));
        assert_eq!(client.expect(DISCONNECT).code, code);
    }
}

#[test]
fn a_message_names_every_subscription_that_it_matches() {
    let server = start();
    let mut client = guest(&server);
    client.subscribe_with("a/#", 1, &[Property::Number(0x0b, 2)]);
    client.subscribe_with("a", 0, &[Property::Number(0x0b, 3)]);
    client.subscribe("+", 0);
    for qos in [0, 1] {
        client.publish(message("a", "", qos));
        let ids = client.receive().properties;
        assert!(
            ids.len() == 2 && [2, 3].iter().all(|&id| ids.contains(&Property::Number(0x0b, id))),
            "{ids:?}"
        );
    }
}

#[test]
fn no_local_keeps_a_client_from_its_own_messages() {
    let server = start();
    for qos in [0, 1] {
        let mut client = guest(&server);
        client.subscribe("t", 4 | qos);
        client.publish(message("t", "own", qos));
        guest(&server).publish(message("t", "end", qos));
        assert!(until_end(&mut client).is_empty());
    }
}

#[test]
fn a_client_is_sent_no_more_than_its_receive_maximum_and_nothing_above_its_packet_size() {
    let server = start();
    let limits = Hello::clean(5, "").with(Property::Number(0x21, 2)).with(Property::Number(0x27, 100));
    let (mut client, mut publisher) = (subscriber(&server, limits, "t", 1), guest(&server));
    for payload in ["1", &"x".repeat(100), "2", "3"] {
        publisher.publish(message("t", payload, 1));
    }
    let [first, second] = [(); 2].map(|()| client.expect(PUBLISH));
    publisher.publish(message("t", "at QoS 0", 0));
    assert_eq!([first.text(), second.text(), client.receive().text()], ["1", "2", "at QoS 0"]);
    client.ack(PUBACK, first.id);
    assert_eq!(client.receive().text(), "3");
}

#[test]
fn connack_gives_an_id_and_a_response_topic_when_asked() {
    let server = start();
    let client = connect(&server, Hello::kept(5, "").with(Property::Number(0x19, 1)));
    let text = |wanted| {
        let is_wanted = |property: &&Property| matches!(property, Property::Text(id, _) if *id == wanted);
        let Some(Property::Text(_, text)) = client.connack.properties.iter().find(is_wanted) else {
            panic!("no {wanted}")
        };
        text.clone()
    };
    assert!(text(0x1a).starts_with("_INBOX/"));
    assert!(connect(&server, Hello::kept(5, &text(0x12))).connack.session_present);
}

#[test]
fn a_message_that_cannot_be_stored_is_refused_with_the_reason_and_reaches_nobody() {
    let server = builder("", "jetstream { max_file_store: 100KB }").start();
    let mut watcher = subscriber(&server, Hello::clean(5, ""), "t", 0);
    let large = message("t", vec![0; 200_000], 1).retained();
    let mut client = guest(&server);
    client.send(&large);
    let refusal = client.expect(PUBACK);
    assert!(refusal.code == 0x97 && refusal.reason().contains("max_file_store"), "{refusal:?}");

    let mut terse = connect(&server, Hello::clean(5, "").with(Property::Number(0x17, 0)));
    terse.send(&large);
    assert_eq!(terse.expect(PUBACK).properties, []);

    let mut old = connect(&server, Hello::clean(4, "old"));
    old.send(&large);
    assert_eq!(old.rest(), []);
    client.publish(message("t", "end", 1));
    assert!(until_end(&mut watcher).is_empty());
}
