//! While every server is up.

use super::*;

#[test]
fn messages_cross_between_any_two_servers_as_soon_as_the_subscription_is_acknowledged() {
    let servers = cluster();
    let mut publishers: Vec<_> = servers.iter().map(guest).collect();
    for (index, server) in servers.iter().enumerate() {
        for qos in 0..=2 {
            let topic = format!("t/{index}/{qos}");
            let mut listener = subscriber(server, Hello::kept(4 + qos % 2, &topic), &topic, qos);
            for (from, publisher) in publishers.iter_mut().enumerate() {
                publisher.publish(message(&topic, from.to_string(), qos).retained());
                let got = listener.receive();
                assert_eq!((got.text(), got.qos, got.retain), (&*from.to_string(), qos, false));
            }
        }
    }
    for server in servers.iter() {
        assert_eq!(retained(server, "t/+/1"), values(&[("t/0/1", "2"), ("t/1/1", "2"), ("t/2/1", "2")]));
    }
    await_contents(&servers[0], "$MQTT_msgs", 0, 6);
    STREAMS.iter().for_each(|stream| await_replicas(&servers[0], stream, 3));
}

#[test]
fn a_second_connection_on_another_server_takes_the_session_with_what_is_in_flight() {
    let servers = cluster();
    let (mut publisher, mut mourner) =
        (guest(&servers[2]), subscriber(&servers[2], Hello::clean(5, ""), "wills", 1));
    let mut first = subscriber(&servers[0], with_will(Hello::kept(5, "device"), "first"), "t", 2);
    publisher.publish(message("t", "unanswered", 1));
    let sent = first.expect(PUBLISH);
    let held = first.send(&message("wills", "held", 2));
    first.expect(PUBREC);

    let mut second = connect(&servers[1], Hello::kept(5, "device"));
    assert!(second.connack.session_present);
    assert_eq!(first.expect(DISCONNECT).code, 0x8e);
    let again = second.receive();
    assert_eq!((again.text(), again.id, again.dup), ("unanswered", sent.id, true));
    second.ack(PUBREL, held);
    second.expect(PUBCOMP);
    publisher.publish(message("wills", "end", 1));
    assert_eq!(until_end(&mut mourner), ["first", "held"]);

    let third = connect(&servers[2], Hello::clean(4, "device"));
    assert_eq!((third.connack.session_present, second.expect(DISCONNECT).code), (false, 0x8e));
    await_contents(&servers[0], "$MQTT_msgs", 0, 1);
}

#[test]
fn of_clients_that_race_for_one_id_on_all_servers_one_stays() {
    let servers = cluster();
    let hello = Hello::kept(5, "device");
    let mut clients: Vec<_> =
        (0..9).map(|index| MqttClient::open(servers[index % 3].mqtt_addr(), 5)).collect();
    clients.iter_mut().for_each(|client| client.write(&hello.encode()));
    clients.iter_mut().for_each(|client| assert_eq!(client.expect(CONNACK).code, 0));
    wait_until("all but one to be sent away", || {
        clients.retain_mut(|client| {
            client.write(&frame(0xc0, b""));
            client.try_expect(PINGRESP).is_some()
        });
        clients.len() <= 1
    });
    assert_eq!(clients[0].subscribe("t", 1), 1);
}

#[test]
fn a_shared_subscription_spans_servers_and_ends_with_its_last_member() {
    let servers = cluster();
    let member = |index: usize| {
        let hello = Hello::kept(5, &format!("m{index}")).with(Property::Number(0x21, 1));
        subscriber(&servers[index], hello, "$share/g/t", 1)
    };
    let (mut leaving, mut staying, mut publisher) = (member(0), member(1), guest(&servers[2]));
    (0..2).for_each(|number| publisher.publish(message("t", number.to_string(), 1)));
    let (left, kept) = (leaving.expect(PUBLISH), staying.receive());
    assert_ne!(left.text(), kept.text());
    leaving.disconnect();
    assert_eq!(staying.receive().text(), left.text());

    // The absent member keeps the queue.
    staying.unsubscribe("$share/g/t");
    publisher.publish(message("t", "queued", 1));
    let mut back = connect(&servers[2], Hello::kept(5, "m0"));
    assert_eq!(back.receive().text(), "queued");
    back.unsubscribe("$share/g/t");
    assert_eq!(info(&servers[0], "$MQTT_msgs")["state"]["consumer_count"], 0);
}

#[test]
fn a_delayed_will_is_called_off_on_any_server_and_a_session_ends_in_time() {
    let servers = cluster();
    let mut mourner = subscriber(&servers[2], Hello::clean(5, ""), "wills", 1);
    let device = |id: &str, delay| {
        let hello = Hello { properties: vec![Property::Number(0x11, 2)], ..Hello::kept(5, id) };
        subscriber(
            &servers[0],
            hello.will(message("wills", id, 1).with(Property::Number(0x18, delay))),
            "t",
            1,
        )
    };
    drop(device("back", 60));
    let back = connect(&servers[1], Hello::kept(5, "back"));
    assert!(back.connack.session_present);
    drop(device("end", 60));
    assert_eq!(until_end(&mut mourner), [""; 0]);
    await_contents(&servers[1], "$MQTT_sess", 2, 0);
    await_contents(&servers[1], "$MQTT_msgs", 0, 2);
}

#[test]
fn an_acknowledgement_waits_for_a_stream_that_another_server_leads() {
    let servers = cluster();
    ask(&servers[0], "STREAM.CREATE.S", json!({"name": "S", "subjects": ["t"], "num_replicas": 3}));
    make_leader(&servers[0], "S", 1);
    let (mut publisher, mut own, mut other) = (guest(&servers[0]), servers[0].client(), servers[1].client());
    gannet_testkit::wait_for_route(&mut own, &mut other);
    // Monitoring shows what is applied, and does not wait for what is on its way.
    let stored = || {
        let streams =
            servers[1].get("/jsz?streams=true").json()["account_details"][0]["stream_detail"].take();
        streams.as_array().unwrap().iter().find(|stream| stream["name"] == "S").unwrap()["state"]["messages"]
            .clone()
    };
    for count in 1..=20 {
        publisher.publish(message("t", [0; 500_000], 1));
        assert_eq!(stored(), count);
    }
}

#[test]
fn a_nats_client_of_any_server_queues_a_message_once() {
    let servers = cluster();
    subscriber(&servers[0], Hello::kept(4, "device"), "t", 2).disconnect();
    for (server, text) in servers.iter().zip(["0", "1", "end"]) {
        let headers = [("Nmqtt-Pub", "2"), ("Nmqtt-Confirm", "true")];
        assert_eq!(server.client().request_with("t", &headers, text).status(), None);
    }
    assert_eq!(until_end(&mut connect(&servers[1], Hello::kept(4, "device"))), ["0", "1"]);
}

#[test]
fn a_full_account_does_not_keep_a_client_from_emptying_its_queue() {
    let account = "accounts { A { jetstream: { max_file: 300000 }, users: [{ user: a, password: a }] } }, no_auth_user: a";
    let servers = Cluster::start(3, |_| builder("", account));
    servers.iter().for_each(await_health);
    let mut device = insist(&servers[0], Hello::kept(5, "device"));
    device.subscribe("t", 1);
    device.disconnect();
    let (mut publisher, mut stored) = (insist(&servers[1], Hello::clean(5, "")), 0);
    for size in [10_000, 100, 1] {
        let is_taken = |_: &u32| {
            publisher.send(&message("t", "x".repeat(size), 1));
            let answer = publisher.expect(PUBACK);
            assert!(answer.code == 0 || answer.reason().contains("max_file"), "{}", answer.reason());
            answer.code == 0
        };
        stored += (0..1000).take_while(is_taken).count();
    }
    assert!((1..1000).contains(&stored));
    let mut device = connect(&servers[2], with_will(Hello::kept(5, "device"), "gone"));
    let record = ask(&servers[0], "STREAM.MSG.GET.$MQTT_sess", json!({"last_by_subj": "$MQTT.sess.>"}));
    let record = base64::Engine::decode(
        &base64::prelude::BASE64_STANDARD,
        record["message"]["data"].as_str().unwrap(),
    );
    assert!(String::from_utf8_lossy(&record.unwrap()).contains("last_will"));
    (0..stored).for_each(|_| _ = device.receive());
    await_contents(&servers[0], "$MQTT_msgs", 0, 1);
}
