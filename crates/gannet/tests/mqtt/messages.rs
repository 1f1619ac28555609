//! Publishing and subscribing.

use crate::support::*;

#[test]
fn a_message_arrives_at_the_lower_of_the_two_qos_and_leaves_nothing_behind() {
    let server = start();
    for version in VERSIONS {
        let mut publisher = connect(&server, Hello::clean(version, "publisher"));
        for granted in 0..3 {
            let mut client = subscriber(&server, Hello::clean(version, ""), "t", granted);
            for qos in 0..3 {
                publisher.publish(message("t", [0, 255, qos], qos));
                let got = client.receive();
                assert_eq!(
                    (got.qos, got.dup, got.retain, got.payload),
                    (qos.min(granted), false, false, vec![0, 255, qos])
                );
            }
            client.disconnect();
        }
    }
    await_state(&server, "$MQTT_msgs", 0, 0);
    await_state(&server, "$MQTT_qos2in", 0, 0);
    await_state(&server, "$MQTT_sess", 0, 0);
}

#[test]
fn any_topic_and_client_id_is_taken_and_comes_back_unchanged() {
    let server = start();
    let long = "x".repeat(40_000);
    for name in [
        "home/living room/t",
        " ",
        "a.b",
        "/",
        "a//b/",
        "*",
        "a/>",
        "tab\there",
        "größe",
        "a/20b",
        "\x7f",
        &long,
    ] {
        let mut client = subscriber(&server, Hello::kept(4, name), name, 2);
        let mut publisher = connect(&server, Hello::kept(4, &format!("{name} 2")));
        // It would match if * or > were a wildcard.
        publisher.publish(message("a/other", "", 2));
        publisher.publish(message("other", "", 2));
        publisher.publish(message(name, "v", 2).retained());
        assert_eq!(client.receive().topic, name);
        assert_eq!(retained(&server, name), values(&[(name, "v")]));
    }
}

#[test]
fn wildcards_match_as_specified_and_not_dollar_topics() {
    let server = start();
    let topics = ["a", "a/b", "a/b/c", "/a", "$sys/b"];
    for qos in [0, 1] {
        for (filter, expected) in [
            ("#", &["a", "a/b", "a/b/c", "/a"][..]),
            ("a/#", &["a", "a/b", "a/b/c"]),
            ("+/+", &["a/b", "/a"]),
            ("+", &["a"]),
            ("$sys/#", &["$sys/b"]),
        ] {
            let (mut client, mut publisher) =
                (subscriber(&server, Hello::clean(4, ""), filter, qos), guest(&server));
            client.subscribe("$end", qos);
            topics.iter().for_each(|topic| publisher.publish(message(topic, topic, qos)));
            publisher.publish(message("$end", "end", qos));
            assert_eq!(until_end(&mut client), expected, "{filter} at QoS {qos}");
        }
    }
}

#[test]
fn overlapping_subscriptions_get_one_copy_at_their_highest_qos() {
    let server = start();
    let (mut client, mut publisher) = (subscriber(&server, Hello::clean(4, ""), "a/#", 0), guest(&server));
    client.subscribe("a/+", 2);
    client.subscribe("a/b", 1);
    for qos in [0, 2] {
        publisher.publish(message("a/b", "one", qos));
        publisher.publish(message("a/b", "end", qos));
        assert_eq!(client.receive().qos, qos);
        assert!(until_end(&mut client).is_empty());
    }
}

#[test]
fn a_new_filter_gets_nothing_that_was_queued_before_it() {
    let server = start();
    subscriber(&server, Hello::kept(4, "away"), "#", 1).disconnect();
    let (mut client, mut publisher) = (subscriber(&server, Hello::kept(5, "c"), "a", 1), guest(&server));
    publisher.publish(message("b", "too early", 1));
    client.subscribe("b", 1);
    publisher.publish(message("a", "a", 1));
    client.unsubscribe("a");
    publisher.publish(message("a", "too late", 1));
    publisher.publish(message("b", "end", 1));
    assert!(until_end(&mut client).iter().all(|text| text == "a"));
    assert_eq!(client.unsubscribe("a").payload, [0x11]);
}

#[test]
fn a_backlog_survives_a_change_of_filters() {
    let server = start();
    let narrow = || Hello::kept(5, "c").with(Property::Number(0x21, 1));
    subscriber(&server, Hello::kept(4, "away"), "#", 1).disconnect();
    subscriber(&server, narrow(), "a", 1).disconnect();
    let mut publisher = guest(&server);
    for (topic, text) in [("a", "1"), ("b", "early"), ("a", "2"), ("a", "3")] {
        publisher.publish(message(topic, text, 1));
    }
    let mut client = connect(&server, narrow());
    client.subscribe("+", 1);
    publisher.publish(message("b", "4", 1));
    publisher.publish(message("b", "end", 1));
    assert_eq!(until_end(&mut client), ["1", "2", "3", "4"]);
}

#[test]
fn pipelined_publishes_are_acknowledged_and_delivered_in_order_past_the_last_packet_id() {
    const COUNT: usize = 52_000;
    let server = start();
    let (mut client, mut publisher) = (subscriber(&server, Hello::kept(4, "c"), "t", 1), guest(&server));
    for start in (0..COUNT).step_by(1000) {
        let ids: Vec<_> = (start..start + 1000)
            .map(|number| publisher.send(&message("t", number.to_string(), 1)))
            .collect();
        ids.into_iter().for_each(|id| assert_eq!(publisher.expect(PUBACK).id, id));
    }
    // The first stays unacknowledged, so the message that would have its id waits.
    let first = client.expect(PUBLISH);
    (1..49_152).for_each(|number| assert_eq!(client.receive().text(), number.to_string()));
    client.ping();
    publisher.publish(message("t", "needs no id", 0));
    assert_eq!(client.receive().text(), "needs no id");
    client.ack(PUBACK, first.id);
    (49_152..COUNT).for_each(|number| assert_eq!(client.receive().text(), number.to_string()));
    await_state(&server, "$MQTT_msgs", 0, 1);
}

#[test]
fn a_subscriber_at_qos_0_gets_a_publishers_messages_in_order_whatever_their_qos() {
    let server = start();
    let (mut client, mut publisher) = (subscriber(&server, Hello::clean(4, ""), "t", 0), guest(&server));
    for number in 0..300 {
        publisher.send(&Packet {
            retain: number % 7 == 0,
            ..message("t", number.to_string(), u8::from(number % 3 == 0))
        });
    }
    (0..300).for_each(|number| assert_eq!(client.receive().text(), number.to_string()));
}

#[test]
fn version_3_is_sent_a_message_again_after_ack_wait_within_max_ack_pending() {
    let server = builder(r#"ack_wait: "50ms", max_ack_pending: 1"#, "").start();
    let (mut client, mut publisher) = (subscriber(&server, Hello::clean(4, ""), "t", 1), guest(&server));
    ["1", "2"].into_iter().for_each(|text| publisher.publish(message("t", text, 1)));
    let first = client.expect(PUBLISH);
    assert_eq!(client.receive(), Packet { dup: true, ..first });
    let next = std::iter::repeat_with(|| client.expect(PUBLISH)).find(|message| !message.dup);
    assert_eq!(next.unwrap().text(), "2");
}

#[test]
fn qos_2_can_be_refused_and_downgraded() {
    let server = builder("reject_qos2_publish: true, downgrade_qos2_subscribe: true", "").start();
    let mut client = guest(&server);
    assert_eq!((client.connack.number(0x24), client.subscribe("t", 2)), (Some(1), 1));
    client.send(&message("t", "", 2));
    assert_eq!(client.expect(DISCONNECT).code, 0x9b);
    let with_will = Hello::clean(4, "c").will(message("t", "", 2));
    assert_eq!(MqttClient::knock(server.mqtt_addr(), &with_will).connack.code, 0x10);
}

#[test]
fn a_subscriber_that_does_not_read_is_closed_and_costs_nobody_else() {
    let server = builder("", "max_pending: 1MB, max_payload: 64KB").start();
    let _stuck = subscriber(&server, Hello::clean(4, "stuck"), "t", 0);
    let (mut client, mut publisher) = (subscriber(&server, Hello::clean(4, ""), "t", 0), guest(&server));
    wait_until("the slow consumer to be closed", || {
        for _ in 0..20 {
            publisher.send(&message("t", [0; 60_000], 0));
            client.receive();
        }
        server.log().contains(r#""stuck" - Slow Consumer Detected"#)
    });
}

#[test]
fn sparkplug_births_are_retained_as_certificates_and_deaths_get_the_time() {
    let server = start();
    for (kind, place) in [("N", "n"), ("D", "n/device")] {
        let (birth, death) =
            (format!("spBv1.0/g/{kind}BIRTH/{place}"), format!("spBv1.0/g/{kind}DEATH/{place}"));
        let (mut client, mut node) = (subscriber(&server, Hello::clean(4, ""), &death, 0), guest(&server));
        node.publish(message(&birth, "birth", 0));
        let filter = format!("$sparkplug/+/+/+/{kind}BIRTH/#");
        assert_eq!(
            retained(&server, &filter),
            values(&[(&format!("$sparkplug/certificates/{birth}"), "birth")])
        );
        node.publish(message(&death, [0x08, 1, 0x12, 1, b'x'], 1));
        let death = client.receive().payload;
        assert!(matches!(death[..], [0x08, _, _, _, _, _, _, 0x12, 1, b'x']), "{death:?}");
    }
}
