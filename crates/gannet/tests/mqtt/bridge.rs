//! Between MQTT and NATS.

use crate::support::*;

fn listener(server: &Server, subject: &str) -> RawClient {
    let mut client = server.client();
    client.subscribe(subject, "1");
    client.flush();
    client
}

#[test]
fn nats_subscribers_get_mqtt_messages_with_their_properties_as_headers() {
    let server = builder("", r#"mappings { "old.*": "new.{{wildcard(1)}}" }"#).start();
    let mut backend = listener(&server, "new.>");
    guest(&server).publish(message("old/living room", "21", 1).with(Property::user("Unit", "°C")));
    let got = backend.next_message();
    assert_eq!((&*got.subject, got.text()), ("new.living/20room", "21"));
    assert_eq!((got.header("Nmqtt-Pub"), got.header("Unit")), (Some("1"), Some("°C")));
}

#[test]
fn a_plain_nats_message_reaches_mqtt_at_qos_0_with_its_headers_as_properties() {
    let server = start();
    let mut device = subscriber(&server, Hello::clean(5, ""), "a/#", 2);
    let mut backend = server.client();
    backend.send(b"PUB a.\xff 0\r\n\r\n");
    backend.publish_with("a.b//c", None, &[("K", "1"), ("Bell", "\x07"), ("K", "2")], "v");
    let got = device.receive();
    assert_eq!((&*got.topic, got.qos), ("a/b.c", 0));
    assert_eq!(got.properties, [Property::user("K", "1"), Property::user("K", "2")]);
}

#[test]
fn a_nats_publisher_reaches_a_sleeping_device_and_retains_by_header() {
    let mut server = start();
    subscriber(&server, Hello::kept(4, "d"), "cmd/d", 1).disconnect();
    let mut backend = server.client();
    backend.publish_with("cmd.d", None, &[("Nmqtt-Pub", "1")], "first");
    let headers = [("Nmqtt-Pub", "1"), ("Nmqtt-Retain", "true"), ("Nmqtt-Confirm", "true")];
    assert_eq!(backend.request_with("cmd.d", &headers, "second").status(), None);
    let refusal = backend.request_with("cmd.*", &headers, "");
    assert!(
        refusal.status() == Some("503 Not Stored")
            && refusal.header("Gannet-Reason").unwrap().contains("wildcard")
    );
    crash(&mut server);
    let mut device = connect(&server, Hello::kept(4, "d"));
    let got = [device.receive(), device.receive()];
    assert_eq!(got.each_ref().map(|message| (message.text(), message.qos)), [("first", 1), ("second", 1)]);
    assert_eq!(retained(&server, "#"), values(&[("cmd/d", "second")]));
}

#[test]
fn requests_are_answered_across_the_bridge_in_both_directions() {
    let server = start();
    let mut device = subscriber(&server, Hello::clean(5, ""), "device/#", 1);
    let mut backend = listener(&server, "service");
    device.publish(message("service", "?", 1).with(Property::text(0x08, "device/answers")));
    let request = backend.next_message();
    backend.publish(request.reply.as_deref().unwrap(), "!");
    assert_eq!(device.receive().text(), "!");
    for headers in [&[][..], &[("Nmqtt-Pub", "1")]] {
        let inbox = backend.new_inbox();
        backend.publish_with("device.status", Some(&inbox), headers, "?");
        let [Property::Text(0x08, topic)] = &device.receive().properties[..] else {
            panic!("no response topic")
        };
        device.publish(message(topic, "fine", 0));
        assert_eq!(backend.next_message_on(&inbox).text(), "fine");
    }
}

#[test]
fn a_stream_has_a_message_by_its_puback_and_what_it_sends_on_reaches_mqtt_once() {
    let server = start();
    let republish = json!({"src": "in.>", "dest": "out.>"});
    api(&server, "STREAM.CREATE.LOG", json!({"name": "LOG", "subjects": ["in.>"], "republish": republish}));
    let mut device = subscriber(&server, Hello::clean(4, ""), "out/#", 1);
    device.subscribe("pushed", 0);
    api(
        &server,
        "CONSUMER.CREATE.LOG",
        json!({"stream_name": "LOG", "config": {"deliver_subject": "pushed"}}),
    );
    let mut publisher = guest(&server);
    ["1", "end"].into_iter().for_each(|text| publisher.publish(message("in/a", text, 1)));
    assert_eq!(until_end(&mut device), ["1"]);
}

#[test]
fn a_header_that_speaks_to_streams_is_only_a_property_to_those_of_mqtt() {
    let server = start();
    subscriber(&server, Hello::kept(5, "absent"), "t/#", 1).disconnect();
    let (ttl, mut publisher) = (Property::user("Nats-TTL", "1"), guest(&server));
    publisher.publish(message("t/mqtt", "kept", 1).retained().with(ttl.clone()));
    let headers =
        [("Nmqtt-Pub", "1"), ("Nmqtt-Retain", "true"), ("Nmqtt-Confirm", "true"), ("Nats-TTL", "1")];
    assert_eq!(server.client().request_with("t.nats", &headers, "kept").status(), None);
    // Once this one has gone, the others' second has passed too.
    publisher.publish(message("t/expires", "", 1).with(Property::Number(0x02, 2)));
    await_state(&server, "$MQTT_msgs", 2, 1);
    assert_eq!(retained(&server, "#"), values(&[("t/mqtt", "kept"), ("t/nats", "kept")]));
    let mut device = connect(&server, Hello::kept(5, "absent"));
    for topic in ["t/mqtt", "t/nats"] {
        let got = device.receive();
        assert_eq!((&*got.topic, &got.properties[..]), (topic, std::slice::from_ref(&ttl)));
    }
}
