//! Through a real client library.

use gannet_testkit::PATIENCE;

use crate::support::start;

#[test]
fn rumqttc_sends_and_receives_at_each_qos_in_version_3() {
    use rumqttc::{Client, Event, MqttOptions, Packet, QoS};
    let server = start();
    let mut options = MqttOptions::new("rumqttc 3", "127.0.0.1", server.mqtt_addr().port());
    options.set_clean_session(false);
    let (client, mut connection) = Client::new(options, 10);
    client.subscribe("rooms/+/temperature", QoS::ExactlyOnce).unwrap();
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        client.publish("rooms/living room/temperature", qos, false, "21").unwrap();
        let got = loop {
            if let Event::Incoming(Packet::Publish(got)) = connection.recv_timeout(PATIENCE).unwrap().unwrap()
            {
                break got;
            }
        };
        assert_eq!(
            (&*got.topic, got.qos, &got.payload[..]),
            ("rooms/living room/temperature", qos, &b"21"[..])
        );
    }
}

#[test]
fn rumqttc_sends_and_receives_properties_in_version_5() {
    use rumqttc::v5::mqttbytes::QoS;
    use rumqttc::v5::mqttbytes::v5::{Packet, PublishProperties};
    use rumqttc::v5::{Client, Event, MqttOptions};
    let server = start();
    let (client, mut connection) =
        Client::new(MqttOptions::new("rumqttc 5", "127.0.0.1", server.mqtt_addr().port()), 10);
    let properties = PublishProperties {
        response_topic: Some("answers".into()),
        correlation_data: Some(vec![0, 255].into()),
        user_properties: vec![("unit".into(), "°C".into())],
        ..PublishProperties::default()
    };
    client.subscribe("t", QoS::ExactlyOnce).unwrap();
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        client.publish_with_properties("t", qos, false, "21", properties.clone()).unwrap();
        let got = loop {
            if let Event::Incoming(Packet::Publish(got)) = connection.recv_timeout(PATIENCE).unwrap().unwrap()
            {
                break got;
            }
        };
        assert_eq!((got.qos, got.properties.as_ref()), (qos, Some(&properties)));
    }
}
