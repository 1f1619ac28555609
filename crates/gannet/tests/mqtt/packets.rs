//! Bad input costs only its own connection.

use crate::support::*;

#[test]
fn a_bad_packet_ends_its_connection_with_the_reason_after_what_came_before() {
    let server = start();
    let mut bystander = subscriber(&server, Hello::clean(4, ""), "t", 1);
    let publish = |first, topic: &[u8], rest: &[u8]| frame(first, &[&field(topic)[..], rest].concat());
    let subscribe = |rest: &[u8]| frame(0x82, &[&[0, 1, 0][..], rest].concat());
    for (bytes, code) in [
        (vec![0x00, 0], 0x81),
        (vec![0x30, 0xff, 0xff, 0xff, 0xff, 0x01], 0x81),
        (vec![0x30, 0xff, 0xff, 0xff, 0x7f], 0x95),
        (vec![0xc0, 1, 0], 0x81),
        (vec![0xd0, 0], 0x82),
        (vec![0xf0, 0], 0x82),
        (frame(0x60, &[0, 1]), 0x81),
        (frame(0x40, &[0, 0]), 0x81),
        (frame(0x30, &[0, 9, b't']), 0x81),
        (publish(0x36, b"t", &[0, 1, 0]), 0x81),
        (publish(0x38, b"t", &[0]), 0x81),
        (publish(0x30, b"\xff", &[0]), 0x81),
        (publish(0x30, b"a\0", &[0]), 0x81),
        (publish(0x30, b"", &[0]), 0x82),
        (publish(0x30, b"a/#", &[0]), 0x90),
        (publish(0x30, &[b'/'; 3000], &[0]), 0x90),
        (publish(0x30, b"t", &[4, 1, 0, 1, 0]), 0x82),
        (publish(0x30, b"t", &[2, 0x0b, 1]), 0x82),
        (publish(0x30, b"t", &[2, 0x7f, 1]), 0x81),
        (subscribe(b""), 0x82),
        (subscribe(&[0, 1, b't', 0x40]), 0x81),
        (subscribe(&[&field("$share/g/t")[..], &[4]].concat()), 0x82),
        (Hello::clean(5, "again").encode(), 0x82),
    ] {
        let mut client = guest(&server);
        client.write(&[publish(0x32, b"t", &[0, 1, 0]), bytes.clone()].concat());
        let answers = client.rest();
        let summary: Vec<_> = answers.iter().map(|packet| (packet.kind, packet.code)).collect();
        assert_eq!(summary, [(PUBACK, 0), (DISCONNECT, code)], "{bytes:x?}");
        assert_ne!(answers[1].reason(), "");
        bystander.receive();
    }
}

#[test]
fn a_bad_connect_gets_the_code_that_its_version_has_or_nothing() {
    let server = start();
    let v3 = |flags: u8, rest: &[u8]| frame(0x10, &[&field("MQTT")[..], &[4, flags, 0, 0], rest].concat());
    for (bytes, version, expected) in [
        (Hello::clean(6, "c").encode(), 4, Some(1)),
        (frame(0x10, &[&field("MQIsdp")[..], &[3, 2, 0, 0], &field("c")].concat()), 4, Some(1)),
        (Hello::kept(4, "").encode(), 4, Some(2)),
        (v3(0x82, &[field("c"), field(b"\xff")].concat()), 4, Some(4)),
        (v3(0x03, &field("c")), 4, None),
        (v3(0x42, &[field("c"), field("secret")].concat()), 4, None),
        (Hello::clean(4, "c").will(message("a/+", "", 0)).encode(), 4, None),
        (Hello::clean(5, "c").will(message("a/+", "", 0)).encode(), 5, Some(0x90)),
        (Hello::clean(5, "c").with(Property::text(0x15, "SCRAM")).encode(), 5, Some(0x8c)),
        (Hello::clean(5, "c").with(Property::Number(0x21, 0)).encode(), 5, Some(0x82)),
        (vec![0x10, 0xff, 0xff, 0xff, 0x7f], 4, None),
        (b"CONNECT {}\r\n".to_vec(), 4, None),
    ] {
        let mut client = MqttClient::open(server.mqtt_addr(), version);
        client.write(&bytes);
        assert_eq!(client.rest().first().map(|connack| connack.code), expected, "{bytes:x?}");
    }
}

#[test]
fn packets_may_arrive_a_byte_at_a_time() {
    let server = start();
    let mut client = MqttClient::open(server.mqtt_addr(), 4);
    let subscribe = frame(0x82, &[&[0, 1], &field("t")[..], &[1]].concat());
    let publish = frame(0x32, &[&field("t")[..], &[0, 1], &[b'v'; 300]].concat());
    [Hello::clean(4, "c").encode(), subscribe, publish]
        .concat()
        .chunks(1)
        .for_each(|byte| client.write(byte));
    assert_eq!(client.receive().payload, [b'v'; 300]);
}

#[test]
fn the_servers_own_subjects_and_limits_are_kept() {
    let server = builder("", "max_payload: 1KB, max_subscriptions: 1").start();
    let mut client = guest(&server);
    client.send(&message("$MQTT/sess/x", "", 1));
    assert_eq!(client.expect(PUBACK).code, 0x87);
    assert_eq!(
        ["$MQTT/#", "a/#/b", "a", "b", "a"].map(|filter| client.subscribe(filter, 0)),
        [0x87, 0x8f, 0, 0x97, 0]
    );

    let mut old = connect(&server, Hello::clean(4, "line\nbreak"));
    assert_eq!(old.subscribe("$MQTT/#", 0), 0x80);
    old.publish(message("t", [0; 1024], 1));
    old.send(&message("t", [0; 1025], 1));
    assert_eq!(old.rest(), []);
    server.wait_for_log(r#""line\nbreak" - maximum payload exceeded: 1025 vs 1024"#);
}
