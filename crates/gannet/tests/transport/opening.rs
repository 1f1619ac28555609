//! The order of `INFO` and TLS on the client port, and TLS on the MQTT port.

use gannet_testkit::mqtt::{Hello, MqttClient};
use gannet_testkit::{RawClient, wait_for};
use serde_json::json;

use crate::{CONNECT, Certificates, configured, exchange, gannet, websocket_block};

fn tls_flags(client: &RawClient) -> [bool; 3] {
    ["tls_required", "tls_available", "tls_verify"].map(|flag| client.info()[flag] == json!(true))
}

#[test]
fn tls_follows_a_plain_info() {
    let certificates = Certificates::new();
    let server = configured(certificates.block("")).start();
    let client = RawClient::connect(certificates.dial(server.addr()));
    assert_eq!(tls_flags(&client), [true, false, false]);
    server.wait_for_log("TLS required for client connections");
}

#[test]
fn a_plain_client_is_closed_without_a_word_and_served_nothing() {
    let certificates = Certificates::new();
    let server = configured(certificates.block("")).start();
    let mut watcher = RawClient::connect(certificates.dial(server.addr()));
    watcher.subscribe(">", "1");
    watcher.flush();
    let answer = exchange(server.addr(), format!("{CONNECT}PUB a 0\r\n\r\nPING\r\n"));
    assert_eq!(answer.split_once('\n').unwrap().1, "");
    assert_eq!(watcher.drain(), []);
}

#[test]
fn the_log_names_a_client_without_tls_but_no_health_check() {
    let certificates = Certificates::new();
    let mut server = gannet(certificates.block("")).start();
    exchange(server.addr(), "GET / HTTP/1.0\r\n\r\n");
    // The line could follow the closing of the connection, but not the end of the server.
    server.stop();
    assert!(!server.log().contains("TLS handshake error"));
    server.restart_on_new_port();
    exchange(server.addr(), CONNECT);
    server.wait_for_log("does not look like a TLS handshake; switch TLS on in the client");
}

#[test]
fn a_silent_or_half_done_handshake_times_out() {
    let certificates = Certificates::new();
    let server = configured(certificates.block("timeout: 0.1")).start();
    assert_eq!(exchange(server.addr(), "").lines().count(), 1);
    assert_eq!(exchange(server.addr(), b"\x16\x03\x01\x02\x00\x01").lines().count(), 1);
}

#[test]
fn allow_non_tls_takes_both_kinds_of_client() {
    let certificates = Certificates::new();
    let mqtt = format!("server_name: a\nmqtt {{\n listen: \"127.0.0.1:-1\"\n {} }}", certificates.block(""));
    let server =
        configured(format!("allow_non_tls: true\n{}{mqtt}", certificates.block(""))).jetstream().start();
    assert_eq!(tls_flags(&server.client()), [false, true, false]);
    RawClient::connect(certificates.dial(server.addr()));
    MqttClient::connect(server.mqtt_addr(), &Hello::clean(4, "plain"));
    MqttClient::connect(certificates.dial(server.mqtt_addr()), &Hello::clean(4, "secure"));
}

#[test]
fn a_client_that_may_choose_and_stays_silent_is_taken_as_plain() {
    let certificates = Certificates::new();
    let config =
        format!("allow_non_tls: true\nping_interval: \"50ms\"\n{}", certificates.block("timeout: 0.1"));
    let server = configured(config).start();
    RawClient::open(server.addr()).expect_line("PING");
}

#[test]
fn the_mqtt_port_with_tls_serves_no_plain_client() {
    let certificates = Certificates::new();
    let mqtt = format!("server_name: a\nmqtt {{\n listen: \"127.0.0.1:-1\"\n {} }}", certificates.block(""));
    let server = configured(mqtt).jetstream().start();
    assert_eq!(exchange(server.mqtt_addr(), Hello::clean(4, "plain").encode()), "");
    MqttClient::connect(certificates.dial(server.mqtt_addr()), &Hello::clean(4, "secure")).ping();
}

#[test]
fn with_handshake_first_nothing_is_said_in_plain_text_even_if_plain_is_allowed() {
    let certificates = Certificates::new();
    let server =
        configured(format!("allow_non_tls: true\n{}", certificates.block("handshake_first: true"))).start();
    let client = RawClient::connect(certificates.dial(server.addr()).tls_first());
    assert_eq!(client.info()["tls_required"], true);
    assert_eq!(exchange(server.addr(), format!("{CONNECT}PING\r\n")), "");
}

#[test]
fn with_a_fallback_a_client_that_waits_gets_its_info() {
    let certificates = Certificates::new();
    let server = configured(certificates.block("handshake_first: \"1s\"")).start();
    RawClient::connect(certificates.dial(server.addr()).tls_first());
    RawClient::connect(certificates.dial(server.addr()));
}

#[test]
fn handshakes_beyond_the_rate_limit_are_turned_away_until_the_next_second() {
    let certificates = Certificates::new();
    let server = configured(certificates.block("connection_rate_limit: 2")).start();
    let throttled = "-ERR 'Connection throttling is active. Please try again later.'\r\n";
    assert!(!exchange(server.addr(), CONNECT).ends_with(throttled));
    assert!((0..100).any(|_| exchange(server.addr(), CONNECT).ends_with(throttled)));
    server.wait_for_log("due to TLS rate limiting");
    wait_for("a handshake", || RawClient::try_open(certificates.dial(server.addr())).ok());
}

#[test]
fn a_full_server_says_so_within_tls_and_websocket() {
    let certificates = Certificates::new();
    let server =
        gannet(format!("max_connections: 1\n{}{}", certificates.block(""), websocket_block(""))).start();
    let _only = RawClient::connect(server.websocket());
    for dial in [certificates.dial(server.addr()), server.websocket()] {
        let mut client = RawClient::open(dial);
        client.expect_line("-ERR 'maximum connections exceeded'");
        client.expect_closed();
    }
}

#[tokio::test]
async fn the_official_client_connects_in_both_orders() {
    let certificates = Certificates::new();
    for is_first in [false, true] {
        let server = configured(certificates.block(&format!("handshake_first: {is_first}"))).start();
        let options =
            async_nats::ConnectOptions::new().tls_client_config(certificates.authority.client_config(None));
        let options = if is_first { options.tls_first() } else { options };
        let client = options.connect(format!("tls://localhost:{}", server.port())).await.unwrap();
        let error = client.request("nobody", "".into()).await.unwrap_err();
        assert_eq!(error.kind(), async_nats::RequestErrorKind::NoResponders);
    }
}
