//! MQTT in accounts that change, and what its clients must not reach.

use gannet_testkit::mqtt::*;

use crate::support::*;

const ON: &str = "jetstream: enabled";

fn mqtt(keys: &str) -> String {
    format!("\nmqtt {{ listen: \"127.0.0.1:-1\", {keys} }}\n")
}

fn with_mqtt(all: &[(&str, &str)]) -> String {
    accounts(all) + &mqtt("")
}

#[track_caller]
fn connect(server: &Server, user: &str, hello: Hello) -> MqttClient {
    MqttClient::connect(server.mqtt_addr(), &hello.login(user, "pw"))
}

#[test]
fn sessions_and_retained_messages_wait_while_their_account_has_no_jetstream() {
    let mut server = builder(&with_mqtt(&[("B", ON)])).start();
    server.reload(&with_mqtt(&[("A", ON), ("B", ON)]));
    let mut away = connect(&server, "a", Hello::kept(4, "away"));
    away.subscribe("news", 1);
    away.disconnect();
    let mut other = connect(&server, "b", Hello::clean(5, "here"));
    for gone in [&[("A", ""), ("B", ON)][..], &[("B", ON)]] {
        let mut here = connect(&server, "a", Hello::kept(5, "here"));
        here.publish(message("news", "queued", 1));
        here.publish(message("state", "retained", 1).retained());

        server.reload(&with_mqtt(gone));
        let farewell = here.expect(DISCONNECT);
        assert!(
            farewell.code >= 0x80 && (gone.len() == 1 || farewell.reason().contains("JetStream")),
            "{farewell:?}"
        );
        assert_ne!(
            MqttClient::knock(server.mqtt_addr(), &Hello::clean(5, "").login("a", "pw")).connack.code,
            0
        );
        other.publish(message("news", "elsewhere", 1));
        assert_eq!(server.get("/healthz").status, 200);

        server.reload(&with_mqtt(&[("A", ON), ("B", ON)]));
        let mut away = connect(&server, "a", Hello::kept(4, "away"));
        assert!(away.connack.session_present);
        assert_eq!(away.receive().text(), "queued");
        away.subscribe("state", 0);
        assert_eq!(away.receive().text(), "retained");
        away.unsubscribe("state");
        away.disconnect();
    }
    // What NATS clients publish for MQTT is stored again too.
    let headers = [("Nmqtt-Pub", "1"), ("Nmqtt-Confirm", "true")];
    assert_eq!(Session::login(&server, "a").request_with("news", &headers, "bridged").status(), None);
    assert_eq!(connect(&server, "a", Hello::kept(4, "away")).receive().text(), "bridged");
}

fn bearer(site: &Site, id: &str) -> Hello {
    Hello::kept(5, id).login("ignored", &site.account.user(json!({"nats": {"bearer_token": true}})).jwt)
}

#[test]
fn a_just_loaded_account_has_mqtt_from_its_first_connect() {
    let site = Site::new();
    let mut server =
        builder(&(site.operator.memory_config(&[&site.jwt(on_disk(-1, json!({})))]) + &mqtt(""))).start();
    let mut away = MqttClient::connect(server.mqtt_addr(), &bearer(&site, "away"));
    away.subscribe("news", 1);
    away.disconnect();
    MqttClient::connect(server.mqtt_addr(), &bearer(&site, "here")).publish(message("news", "queued", 1));
    server.kill();
    server.restart_on_new_port();
    assert_eq!(MqttClient::connect(server.mqtt_addr(), &bearer(&site, "away")).receive().text(), "queued");
}

#[test]
fn in_a_cluster_a_pushed_account_gains_loses_and_regains_mqtt() {
    let site = Site::new();
    let config = site.config() + &mqtt("");
    let servers = cluster(|_| config.clone());
    let limits = json!({"tiered_limits": {"R3": on_disk(-1, json!({}))}});
    site.push(&servers, limits.clone());
    let mut away = MqttClient::connect(servers[0].mqtt_addr(), &bearer(&site, "away"));
    away.subscribe("news", 1);
    away.disconnect();
    let mut here = MqttClient::connect(servers[1].mqtt_addr(), &bearer(&site, "here"));
    here.publish(message("news", "queued", 1));
    site.push(&servers, json!({}));
    assert!(here.expect(DISCONNECT).reason().contains("JetStream"));
    site.push(&servers, limits);
    assert_eq!(
        MqttClient::connect(servers[2].mqtt_addr(), &bearer(&site, "away")).receive().text(),
        "queued"
    );
}

#[test]
fn a_reload_changes_the_window_and_the_wait_of_connected_clients() {
    let config = |keys| accounts(&[("A", ON)]) + &mqtt(keys);
    let mut server = builder(&config("max_ack_pending: 1, ack_wait: \"1h\"")).start();
    let [mut reader, mut writer] = ["r", "w"].map(|id| connect(&server, "a", Hello::clean(4, id)));
    reader.subscribe("news", 1);
    server.reload(&config("max_ack_pending: 2, ack_wait: \"200ms\""));
    ["1", "2", "3"].into_iter().for_each(|text| writer.publish(message("news", text, 1)));
    let mut firsts = Vec::new();
    // Nothing is acknowledged, so the window stays full until they come again.
    while let Packet { dup: false, payload, .. } = reader.expect(PUBLISH) {
        firsts.push(payload);
    }
    assert_eq!(firsts, [b"1", b"2"]);
    let reason = server.refused_reload(&config("reject_qos2_publish: true"));
    assert!(is_overridden() || reason.contains("mqtt reject_qos2_publish (from false to true)"), "{reason}");
}

/// nats-server advisory 2026-25.
#[test]
fn before_connect_nothing_is_served_and_nothing_large_is_kept() {
    let server = builder(&with_mqtt(&[("A", ON)])).start();
    let mut listener = Session::login(&server, "a");
    listener.subscribe("news", "news");
    listener.flush();
    let hello = Hello::clean(4, "early").login("a", "pw").encode();
    let publish = frame(0x30, &[field("news"), b"early".into()].concat());
    let subscribe = frame(0x82, &[vec![0, 1], field("#"), vec![0]].concat());
    // The last declares 256 MiB, and is turned away before any of it has come.
    for opening in [
        [&publish[..], &hello].concat(),
        [&subscribe[..], &hello].concat(),
        vec![0x10, 0xff, 0xff, 0xff, 0x7f],
    ] {
        let mut client = MqttClient::open(server.mqtt_addr(), 4);
        client.write(&opening);
        assert_eq!(client.rest(), []);
    }
    server.wait_for_log("CONNECT has 268435460 bytes, above the limit");
    assert_eq!(listener.discard("news"), 0);
}

/// nats-server advisory 2026-22.
#[test]
fn topics_and_client_ids_carry_no_protocol_over_a_route() {
    let servers = cluster(|_| with_mqtt(&[("A", ON), ("B", ON)]));
    let mut victim = Session::login(&servers[1], "b");
    victim.subscribe("stolen", "stolen");
    victim.flush();
    let mut listener = Session::login(&servers[1], "a");
    listener.subscribe("in.>", "in");
    listener.flush();
    let routes = |server: &Server| {
        let routez = server.get("/routez").json();
        routez["routes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|route| route["rid"].as_u64())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let before = routes(&servers[0]);
    for text in ["x\r\nRMSG B stolen 1\r\nx\r\nRS+ B >", "x y\tz", "x.>", "*", ">"] {
        let (topic, shared) =
            (format!("in/{text}").replace('+', "-"), format!("$share/{text}/out").replace('+', "-"));
        let mut reader = connect(&servers[0], "a", Hello::kept(5, text).will(message(&topic, "will", 0)));
        assert_eq!([reader.subscribe(&topic, 0), reader.subscribe(&shared, 1)], [0, 1]);
        let mut writer = connect(&servers[1], "a", Hello::clean(5, ""));
        writer.publish(message("in/other", "not for the reader", 1));
        writer.publish(
            message(&topic, "for the reader", 1)
                .with(Property::text(0x08, &topic))
                .with(Property::user(text, text)),
        );
        let received = reader.receive();
        assert_eq!((&received.topic, received.text()), (&topic, "for the reader"));
        drop(reader);
        let seen: Vec<_> = (0..3).map(|_| listener.next_message_on("in")).collect();
        assert!(seen.iter().all(|message| message.subject.split('.').count() == 2), "{seen:?}");
        assert_eq!(seen[2].text(), "will");
    }
    assert_eq!(victim.discard("stolen"), 0);
    assert_eq!(routes(&servers[0]), before);
}
