//! The internal streams come back.

use crate::support::*;

#[test]
fn each_deleted_or_purged_stream_is_restored_and_connected_clients_carry_on() {
    let server = start();
    let mut device = subscriber(&server, Hello::kept(4, "device"), "t", 2);
    let mut publisher = connect(&server, Hello::kept(4, "publisher"));
    for stream in STREAMS {
        let config = api(&server, &format!("STREAM.INFO.{stream}"), Value::Null)["config"].take();
        for operation in ["DELETE", "PURGE"] {
            api(&server, &format!("STREAM.{operation}.{stream}"), Value::Null);
            let value = format!("{operation} {stream}");
            publisher.publish(message("t", &value, 2).retained());
            assert_eq!(device.receive().text(), value);
            assert_eq!(retained(&server, "t"), values(&[("t", &value)]));
        }
        server.wait_for_log(&format!("MQTT stream '$G > {stream}' is back"));
        assert_eq!(api(&server, &format!("STREAM.INFO.{stream}"), Value::Null)["config"], config);
    }
    server.wait_for_log("'$G > $MQTT_rmsgs' was deleted, and is being made again. Lost: 1 retained messages");
    await_state(&server, "$MQTT_sess", 2, 0);
    assert_eq!(server.get("/healthz").status, 200);
}

#[test]
fn all_streams_come_back_with_no_client_asking() {
    let server = start();
    guest(&server).disconnect();
    STREAMS.iter().for_each(|stream| _ = api(&server, &format!("STREAM.DELETE.{stream}"), Value::Null));
    wait_until("the streams", || api(&server, "STREAM.NAMES", Value::Null)["streams"] == json!(STREAMS));
}

#[test]
fn an_absent_session_gets_what_is_acknowledged_right_after_its_queue_was_deleted() {
    let server = start();
    subscriber(&server, Hello::kept(4, "absent"), "t", 1).disconnect();
    let mut publisher = guest(&server);
    let consumer = api(&server, "CONSUMER.NAMES.$MQTT_msgs", Value::Null)["consumers"][0].take();
    for deletion in [
        "STREAM.DELETE.$MQTT_msgs".to_owned(),
        format!("CONSUMER.DELETE.$MQTT_msgs.{}", consumer.as_str().unwrap()),
    ] {
        api(&server, &deletion, Value::Null);
        publisher.publish(message("t", &deletion, 1));
        let mut device = connect(&server, Hello::kept(4, "absent"));
        assert_eq!(device.receive().text(), deletion);
        device.disconnect();
    }
}

#[test]
fn a_device_whose_record_is_lost_gets_in_at_once_and_is_told_the_truth() {
    let server = start();
    for operation in ["PURGE", "DELETE"] {
        subscriber(&server, Hello::kept(4, "absent"), "t", 1).disconnect();
        let present = subscriber(&server, Hello::kept(4, "present"), "t", 1);
        guest(&server).publish(message("t", "queued", 1));
        await_state(&server, "$MQTT_sess", 2, 0);
        api(&server, &format!("STREAM.{operation}.$MQTT_sess"), Value::Null);
        let mut absent = connect(&server, Hello::kept(4, "absent"));
        assert!(!absent.connack.session_present);
        absent.subscribe("t", 1);
        guest(&server).publish(message("t", "end", 1));
        assert!(until_end(&mut absent).is_empty());
        drop(present);
        let mut present = connect(&server, Hello::kept(4, "present"));
        assert!(present.connack.session_present);
        assert_eq!(until_end(&mut present), ["queued"]);
    }
}

#[test]
fn a_held_message_is_released_although_its_stream_was_deleted() {
    let server = start();
    let mut client = subscriber(&server, Hello::kept(4, "c"), "t", 1);
    let id = client.send(&message("t", "held", 2));
    client.expect(PUBREC);
    api(&server, "STREAM.DELETE.$MQTT_qos2in", Value::Null);
    client.ack(PUBREL, id);
    assert_eq!((client.expect(PUBCOMP).id, client.receive().text()), (id, "held"));
}

#[test]
fn a_stream_that_cannot_be_made_is_named_by_healthz_and_nothing_is_acknowledged_for_it() {
    let server = builder(r#"js_api_timeout: "1s""#, "").start();
    let (mut client, mut operator) = (subscriber(&server, Hello::clean(5, ""), "t", 1), server.client());
    // Sent together, so that the subjects are taken before the stream can come back.
    let squatter = r#"{"name":"SQUATTER","subjects":["$MQTT.rmsgs.x"]}"#;
    operator.send(format!(
        "PUB $JS.API.STREAM.DELETE.$MQTT_rmsgs 0\r\n\r\nPUB $JS.API.STREAM.CREATE.SQUATTER {}\r\n{squatter}\r\n",
        squatter.len()
    ));
    server.wait_for_log("'$G > $MQTT_rmsgs' is missing, and cannot be made");
    let health = server.get("/healthz");
    assert!(
        health.status == 503 && health.body.contains("$MQTT_rmsgs") && health.body.contains("SQUATTER"),
        "{health:?}"
    );
    client.send(&message("other", "v", 1).retained());
    let refusal = client.expect(PUBACK);
    assert!(refusal.code == 0x80 && refusal.reason().contains("SQUATTER"), "{refusal:?}");
    client.publish(message("t", "not retained", 1));
    assert_eq!(client.receive().text(), "not retained");

    api(&server, "STREAM.DELETE.SQUATTER", Value::Null);
    wait_until("health", || server.get("/healthz").status == 200);
    client.publish(message("other", "v", 1).retained());
}

#[test]
fn deletions_that_race_with_clients_leave_every_session_working() {
    let server = start();
    let addr = server.mqtt_addr();
    guest(&server).disconnect();
    let devices: Vec<_> = std::thread::scope(|scope| {
        let work = |number: u8| {
            let (id, topic) = (format!("d{number}"), format!("t/{number}"));
            for round in 0..15 {
                let mut device = MqttClient::connect(addr, &Hello::kept(4, &id));
                assert_eq!(device.subscribe(&topic, 1), 1);
                device.publish(message("elsewhere", [round], 1 + round % 2).retained());
            }
            let mut device = MqttClient::connect(addr, &Hello::kept(4, &id));
            device.subscribe(&topic, 1);
            (device, topic)
        };
        let workers: Vec<_> = (0..4).map(|number| scope.spawn(move || work(number))).collect();
        let (mut operator, mut random) = (server.client(), fastrand::Rng::with_seed(5));
        for _ in 0..60 {
            let (operation, stream) =
                (random.choice(["DELETE", "PURGE"]).unwrap(), random.choice(STREAMS).unwrap());
            try_api(&mut operator, &format!("STREAM.{operation}.{stream}"), Value::Null);
        }
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    for (mut device, topic) in devices {
        guest(&server).publish(message(&topic, "works", 1));
        assert_eq!(device.receive().text(), "works");
    }
    await_state(&server, "$MQTT_sess", 4, 0);
}

#[test]
fn a_session_that_is_resumed_while_its_record_is_purged_works_if_it_is_said_to_be_present() {
    let server = start();
    let hellos: Vec<_> = (0..100).map(|number| Hello::kept(4, &format!("d{number}"))).collect();
    let (mut operator, mut publisher) = (server.client(), guest(&server));
    for _ in 0..3 {
        hellos.iter().for_each(|hello| subscriber(&server, hello.clone(), "t", 1).disconnect());
        let mut devices: Vec<_> =
            hellos[1..].iter().map(|_| MqttClient::open(server.mqtt_addr(), 4)).collect();
        // Whichever way the others' race goes, this one is present.
        let first = connect(&server, hellos[0].clone());
        for (place, (device, hello)) in devices.iter_mut().zip(&hellos[1..]).enumerate() {
            device.write(&hello.encode());
            if place == hellos.len() / 2 {
                operator.publish("$JS.API.STREAM.PURGE.$MQTT_sess", "");
            }
        }
        devices.retain_mut(|device| device.expect(CONNACK).session_present);
        try_api(&mut operator, "STREAM.INFO.$MQTT_sess", Value::Null);
        publisher.publish(message("t", "works", 1));
        for mut device in devices.into_iter().chain([first]) {
            assert_eq!(device.receive().text(), "works");
            device.disconnect();
        }
    }
}

#[test]
fn an_operators_settings_stay_and_those_that_mqtt_needs_are_set_again() {
    let mut server = start();
    guest(&server).disconnect();
    let mut config = api(&server, "STREAM.INFO.$MQTT_sess", Value::Null)["config"].take();
    (config["max_bytes"], config["max_msgs_per_subject"]) = (json!(1 << 20), json!(5));
    (config["discard"], config["discard_new_per_subject"]) = (json!("new"), json!(true));
    config["retention"] = json!("interest");
    api(&server, "STREAM.UPDATE.$MQTT_sess", config);
    server.restart_on_new_port();
    guest(&server);
    let config = &api(&server, "STREAM.INFO.$MQTT_sess", Value::Null)["config"];
    assert_eq!([&config["max_bytes"], &config["max_msgs_per_subject"]], [1 << 20, 1]);
    assert_eq!([&config["retention"], &config["discard_new_per_subject"]], [&json!("limits"), &Value::Null]);
}

#[test]
fn a_transform_diverts_no_queued_message_and_is_taken_off_with_delete_markers() {
    let server = start();
    subscriber(&server, Hello::kept(5, "device"), "t", 1).disconnect();
    let config = || api(&server, "STREAM.INFO.$MQTT_msgs", Value::Null)["config"].take();
    let mut changed = config();
    changed["subject_transform"] = json!({"src": "$MQTT.msgs.>", "dest": "elsewhere.>"});
    changed["subject_delete_marker_ttl"] = json!(1_000_000_000);
    api(&server, "STREAM.UPDATE.$MQTT_msgs", changed);
    guest(&server).publish(message("t", "queued", 1));
    assert_eq!(connect(&server, Hello::kept(5, "device")).receive().text(), "queued");
    wait_until("both to be taken off", || {
        ["subject_transform", "subject_delete_marker_ttl"].iter().all(|key| config()[key].is_null())
    });
}
