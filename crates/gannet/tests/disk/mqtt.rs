//! MQTT on a disk that loses its power, fills up and stalls.

use gannet_testkit::Server;
use gannet_testkit::mqtt::*;
use serde_json::json;

use crate::disk::{Disk, MIB};
use crate::{api, cut_power, last_seq};

fn start(disk: &Disk, settings: &str) -> Server {
    let config = format!("mqtt {{ listen: \"127.0.0.1:-1\", {settings} }}");
    Server::builder(env!("CARGO_BIN_EXE_gannet"))
        .config(config)
        .jetstream_in(disk.path().join("store"))
        .start()
}

fn connect(server: &Server, id: &str) -> MqttClient {
    MqttClient::connect(server.mqtt_addr(), &Hello::kept(5, id))
}

#[test]
fn what_mqtt_has_acknowledged_survives_a_power_cut() {
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let mut server = start(&disk, "");
    api(&mut server.client(), "STREAM.CREATE.LOG", json!({"name": "LOG", "subjects": ["log.>"]}));
    connect(&server, "device").subscribe("cmd", 2);
    cut_power(&mut server, &disk);

    let mut publisher = connect(&server, "publisher");
    (0..2000).for_each(|number| _ = publisher.send(&message("cmd", number.to_string(), 1)));
    (0..1000).for_each(|_| _ = publisher.expect(PUBACK));
    cut_power(&mut server, &disk);
    let mut device = connect(&server, "device");
    (0..1000).for_each(|number| assert_eq!(device.receive().text(), number.to_string()));

    // No session wants this one, so only the stream's own sync keeps it.
    connect(&server, "publisher").publish(message("log/a", "v", 1));
    assert_eq!(last_seq(&mut cut_power(&mut server, &disk)), 1);

    let mut publisher = connect(&server, "publisher");
    let id = publisher.send(&message("state", "held", 2).retained());
    publisher.expect(PUBREC);
    cut_power(&mut server, &disk);
    let mut publisher = connect(&server, "publisher");
    publisher.ack(PUBREL, id);
    publisher.expect(PUBCOMP);
    cut_power(&mut server, &disk);
    let mut reader = connect(&server, "reader");
    reader.subscribe("state", 0);
    assert_eq!(reader.receive().text(), "held");
}

#[test]
fn on_a_full_disk_publishes_are_refused_and_a_device_can_empty_its_queue() {
    let Some(disk) = Disk::new(32 * MIB) else { return };
    let server = start(&disk, "");
    let mut device = connect(&server, "device");
    device.subscribe("cmd", 2);
    device.disconnect();
    let (mut publisher, large) = (connect(&server, "publisher"), message("cmd", vec![7; 100_000], 1));
    disk.fill(2 * MIB);
    let mut answers =
        std::iter::repeat_with(|| (publisher.send(&large), publisher.expect(PUBACK)).1).take(400).enumerate();
    let (stored, refusal) = answers.find(|(_, answer)| answer.code != 0).expect("a refusal");
    assert!(refusal.reason().contains("no space left"), "{refusal:?}");
    let mut device = connect(&server, "device");
    (0..stored).for_each(|_| assert_eq!(device.receive().payload, large.payload));
    disk.free();
    gannet_testkit::wait_until("room", || (publisher.send(&large), publisher.expect(PUBACK)).1.code == 0);
}

#[test]
fn a_stalled_disk_acknowledges_nothing_and_leaves_qos_0_running() {
    let Some((outer, disk)) = Disk::nested() else { return };
    let server = start(&disk, r#"js_api_timeout: "2s""#);
    let (mut device, mut publisher) = (connect(&server, "device"), connect(&server, "publisher"));
    device.subscribe("t", 1);
    // Its retained messages have been looked for once it has had a message.
    device.publish(message("t", "before", 0));
    device.receive();
    outer.frozen(|| {
        publisher.send(&message("t", "stalled", 1));
        let farewell = publisher.expect(DISCONNECT);
        assert!(farewell.reason().contains("did not answer within 2s"), "{farewell:?}");
        assert_eq!(publisher.rest(), []);
        device.publish(message("t", "live", 0));
        assert_eq!(device.receive().text(), "live");
    });
}
