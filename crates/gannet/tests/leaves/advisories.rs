//! The kinds of fault that nats-server's advisories have found on its leaf port.

use gannet_testkit::mqtt::{Hello, MqttClient};

use super::*;

/// Sends these bytes to a hub whose clients need no login, and expects nothing of them to count.
fn assert_nothing_is_served(inputs: &[&[u8]]) {
    let config = "authorization { users: [{ user: guest }] }, no_auth_user: guest";
    let hub = hub(gannet(config), "authorization { user: edge, password: edge, timeout: 60 }");
    let mut client = hub[0].client();
    client.subscribe(">", "1");
    client.flush();
    for input in inputs {
        let mut caller = RawClient::open(hub.plan.leaf_addr(0));
        _ = caller.try_send(input);
        let lines: Vec<_> = std::iter::from_fn(|| caller.try_read_line()).collect();
        assert!(!lines.iter().any(|line| line.contains("connect_info") || line.contains("LS+")), "{lines:?}");
    }
    assert_eq!((client.drain().len(), links(&hub[0]).len()), (0, 0));
    assert!(!hub[0].log().contains("panicked") && !hub[0].log().contains("Authentication Timeout"));
    exchange(&hub[0], &leaf("L", gannet(""), url_as(&hub, "edge:edge"), "")[0]);
}

/// `text` as an S2 stream, after the `INFO` that asks for compression.
fn compressed(text: &str) -> Vec<u8> {
    let mut encoder = snap::write::FrameEncoder::new(b"INFO {\"compression\":\"s2_fast\"}\r\n".to_vec());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.into_inner().unwrap()
}

/// nats-server advisory 2026-04: compression let frames through before the login.
#[test]
fn compression_does_not_stand_in_for_a_login() {
    let garbled = [&compressed("CONNECT {}\r\n")[..44], &[0xff; 64]].concat();
    let endless = compressed(&"x".repeat(1 << 20));
    assert_nothing_is_served(&[
        &compressed("LS+ news\r\n"),
        &compressed("LMSG news 2\r\nhi\r\n"),
        &garbled,
        &endless,
    ]);
}

/// nats-server advisory 2026-10.
#[test]
fn a_malformed_line_before_the_login_costs_only_its_connection() {
    assert_nothing_is_served(&[
        b"INFO {\"remote_account\":\"A\",\"connect_info\":true,\"import\":{}}\r\nLS+ news\r\n",
        b"INFO {\"compression\":\"s2_best_of_all\"}\r\n",
        b"INFO null\r\n",
        b"CONNECT null\r\n",
        b"CONNECT {\"deny_pub\":[null],\"protocol\":-1}\r\n",
        b"LS- news\r\n",
        b"-ERR 'Loop detected'\r\n",
        b"\xff\x06\0\0S2sTwO\r\n",
    ]);
}

/// nats-server advisory 2026-16: `no_auth_user` let a caller skip its `CONNECT`.
#[test]
fn the_clients_guest_is_no_leaf() {
    assert_nothing_is_served(&[
        b"LMSG news 2\r\nhi\r\n",
        b"PING\r\nLS+ >\r\n",
        b"CONNECT {\"user\":\"guest\"}\r\n",
    ]);
}

/// nats-server advisory 2026-19.
#[test]
fn a_second_info_before_the_login_is_refused() {
    let second = "INFO {\"compression\":\"s2_fast\",\"connect_info\":true,\"remote_account\":\"$G\"}\r\n";
    assert_nothing_is_served(&[&compressed(second), format!("INFO {{}}\r\n{second}").as_bytes()]);
}

/// A leaf that has logged in to account A, as a user who may not publish `private`.
fn admitted(hub: &Site) -> RawClient {
    let mut mock =
        knock(hub, |_| json!({"user": "edge", "pass": "edge", "name": "L", "remote_account": "X"}));
    answer(&mut mock).unwrap();
    mock
}

fn send_with_header(mock: &mut RawClient, subject_and_reply: &str, header: &str) {
    let headers = format!("NATS/1.0\r\n{header}\r\n\r\n");
    mock.send(format!("HMSG {subject_and_reply} {0} {0}\r\n{headers}\r\nPING\r\n", headers.len()));
    while mock.read_line() != "PONG" {}
}

const SHARING: &str = "accounts {
    A {
        users: [{ user: a, password: a }, { user: edge, password: edge, permissions: { publish: { deny: private } } }]
        imports: [{ service: { account: B, subject: help }, share: true }]
    }
    B { users: [{ user: b, password: b }], exports: [{ service: help }] }
}";

/// nats-server advisory 2026-08.
#[test]
fn a_leaf_cannot_say_who_asks_a_service() {
    let hub = hub(gannet(SHARING), "");
    let (mut mock, mut service) = (admitted(&hub), user(&hub[0], "b"));
    service.subscribe("help", "1");
    service.flush();
    send_with_header(&mut mock, "help reply", r#"Nats-Request-Info: {"acc":"ADMIN","user":"root"}"#);
    let request = service.next_message();
    let caller: Value = serde_json::from_str(request.header("Nats-Request-Info").unwrap()).unwrap();
    assert_eq!(caller["acc"], "A");
    assert!(!request.headers.contains("ADMIN") && !request.headers.contains("root"), "{request:?}");
}

/// nats-server advisory 2026-20.
#[test]
fn a_leaf_has_no_trace_sent_where_it_may_not_publish() {
    let hub = hub(gannet(SHARING), "");
    let (mut mock, mut subscriber) = (admitted(&hub), user(&hub[0], "a"));
    subscriber.subscribe("private", "1");
    subscriber.subscribe("public", "2");
    subscriber.flush();
    for destination in ["private", "public"] {
        send_with_header(&mut mock, "news", &format!("Nats-Trace-Dest: {destination}\r\nNats-Trace-Hop: 1"));
    }
    assert_eq!(subscriber.next_message().subject, "public");
    assert!(subscriber.drain().is_empty());
}

/// nats-server advisory 2026-22.
#[test]
fn an_mqtt_filter_puts_no_line_of_its_own_on_a_link() {
    let hub = hub(gannet("mqtt { listen: '127.0.0.1:-1' }").jetstream(), "");
    let mut mock = knock(&hub, |_| json!({}));
    answer(&mut mock).unwrap();
    let mut device = MqttClient::connect(hub[0].mqtt_addr(), &Hello::clean(4, "device"));
    for filter in ["a\r\nLMSG forged 0\r\n", "a\nLS-\tforged", "a\tforged\t1", "a forged 1", "honest"] {
        assert_eq!(device.subscribe(filter, 0), 0, "{filter:?}");
    }
    let lines = std::iter::repeat_with(|| mock.read_line()).take_while(|line| line != "LS+ honest");
    let words = |line: String| line.split_ascii_whitespace().count();
    assert_eq!(lines.filter(|line| line.contains("forged")).map(words).collect::<Vec<_>>(), [2; 4]);
}
