//! Logins, accounts and the configuration.

use crate::support::*;

fn code_for(server: &Server, hello: Hello) -> u8 {
    MqttClient::knock(server.mqtt_addr(), &hello).connack.code
}

const ACCOUNTS: &str = r#"accounts {
    A { jetstream: enabled, users: [{ user: a, password: a-secret }], limits { max_connections: 2 } }
    B { jetstream: enabled, users: [{ user: b, password: b-secret }] }
    PLAIN { users: [{ user: plain, password: p }] }
}"#;

#[test]
fn a_login_decides_the_account_and_accounts_share_nothing() {
    let server = builder("", ACCOUNTS).start();
    let hello = |user: &str| Hello::kept(5, "same id").login(user, &format!("{user}-secret"));
    let (mut a, mut b) = (subscriber(&server, hello("a"), "#", 1), connect(&server, hello("b")));
    assert!(!b.connack.session_present);
    b.publish(message("t", "of b", 1).retained());
    a.subscribe("t", 1);
    a.publish(message("t", "end", 1));
    assert!(until_end(&mut a).is_empty());

    assert_eq!(code_for(&server, Hello::clean(4, "c")), 5);
    let wrong = MqttClient::knock(server.mqtt_addr(), &Hello::clean(5, "c").login("a", "guessed-secret"));
    assert_eq!((wrong.connack.code, wrong.connack.reason()), (0x87, ""));
    assert_eq!(code_for(&server, Hello::clean(4, "c").login("plain", "p")), 3);
    server.wait_for_log(r#"JetStream not enabled for account "PLAIN""#);
    let _second = connect(&server, Hello::clean(4, "2").login("a", "a-secret"));
    assert_eq!(code_for(&server, Hello::clean(5, "3").login("a", "a-secret")), 0x97);
    assert!(!server.log().contains("secret"));
}

#[test]
fn the_mqtt_block_can_have_a_login_of_its_own() {
    let server = builder("authorization { token: device }", "authorization { token: backend }").start();
    assert_eq!(
        ["device", "backend"].map(|token| code_for(&server, Hello::clean(4, "c").login("any", token))),
        [0, 5]
    );
    let server = builder("authorization { user: u, password: p }", "").start();
    assert_eq!(
        [Hello::clean(4, "c").login("u", "p"), Hello::clean(4, "c")].map(|hello| code_for(&server, hello)),
        [0, 5]
    );
    let server = builder("no_auth_user: b", ACCOUNTS).start();
    assert_eq!(code_for(&server, Hello::clean(4, "c")), 0);
}

#[test]
fn a_client_that_says_nothing_is_closed() {
    let server = builder("authorization { timeout: 0.05 }", "").start();
    assert_eq!(MqttClient::open(server.mqtt_addr(), 4).rest(), []);
    server.wait_for_log("no CONNECT came within 50ms");
}

#[test]
fn what_cannot_work_is_refused_at_the_start() {
    for (mqtt, rest, expected) in [
        ("stream_replicas: 3", "", "in no cluster"),
        ("stream_replicas: 6", "", "from 1 to 5"),
        ("js_domain: hub", "", "no link leads to another"),
        ("max_ack_pending: 65536", "", "from 1 to 65535"),
        ("no_auth_user: nobody", "", "no_auth_user"),
        ("authorization { user: u }", ACCOUNTS, "not compatible with presence of users"),
    ] {
        let (status, log) = builder(mqtt, rest).run_to_exit();
        assert!(!status.success() && log.contains(expected), "{log}");
    }
    let (_, log) = Server::builder(env!("CARGO_BIN_EXE_gannet")).config(config("", "")).run_to_exit();
    assert!(log.contains("mqtt requires JetStream"), "{log}");
}

#[test]
fn a_stop_tells_clients_why_and_monitoring_counts_them() {
    let mut server = builder("", "jetstream { domain: edge }").start();
    let mut client = subscriber(&server, Hello::kept(5, "c"), "t", 0);
    client.publish(message("t", "12345", 0));
    client.receive();
    let counted = || Some(server.get("/varz").json()).filter(|varz| varz["in_bytes"] != 0);
    let varz = gannet_testkit::wait_for("the counters", counted);
    assert_eq!(
        [&varz["connections"], &varz["in_bytes"], &varz["mqtt"]["port"]],
        [1, 5, server.mqtt_addr().port()]
    );
    assert_eq!(
        api(&server, "STREAM.INFO.$MQTT_sess", Value::Null)["config"]["subjects"],
        json!(["$MQTT.sess.edge.>"])
    );
    assert!(server.stop().success());
    assert_eq!(client.expect(DISCONNECT).code, 0x8b);
}
