//! The HTTP request that opens a WebSocket, and what a client is told of the server.

use gannet_testkit::websocket::KEY;
use gannet_testkit::{Cluster, RawClient, wait_until};
use serde_json::json;

use crate::{Certificates, configured, exchange, gannet, greeted, websocket_block, websocket_server};

#[test]
fn a_request_that_is_no_upgrade_gets_its_status() {
    let server = websocket_server("");
    let good = format!(
        "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: close, Upgrade\r\n\
         Sec-WebSocket-Key: {KEY}\r\nSec-WebSocket-Version: 13\r\n\r\n"
    );
    let cases = [
        ("GET", "POST", 405),
        ("Host: a\r\n", "", 400),
        ("Upgrade: websocket", "Upgrade: h2c", 400),
        (", Upgrade", "", 400),
        (KEY, "c2hvcnQ=", 400),
        ("Version: 13", "Version: 8", 400),
        ("GET / HTTP/1.1", "CONNECT {}", 400),
    ];
    for (right, wrong, status) in cases {
        let answer = exchange(server.websocket_addr(), good.replace(right, wrong));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{wrong:?}: {answer}");
    }
    server.wait_for_log("websocket handshake error: request method must be GET");
}

#[test]
fn a_leaf_node_is_refused_without_a_leaf_port() {
    let server = gannet(websocket_block("")).start();
    assert!(server.websocket().upgrade("/leafnode").err().unwrap().to_string().starts_with("HTTP/1.1 404 "));
    server.wait_for_log("leafnode websocket endpoint not enabled");
}

#[test]
fn the_response_has_the_configured_headers() {
    let server = websocket_server("headers { Strict-Transport-Security: \"max-age=60; preload\" }");
    assert_eq!(greeted(&server.websocket()).header("Strict-Transport-Security"), Some("max-age=60; preload"));
}

#[test]
fn the_ports_file_and_info_describe_the_port_that_the_client_uses() {
    let certificates = Certificates::new();
    for (client_tls, websocket_tls, schemes) in [(true, false, ["tls", "ws"]), (false, true, ["nats", "wss"])]
    {
        let block = |is_on| if is_on { certificates.block("") } else { String::new() };
        let server = configured(block(client_tls) + &websocket_block(&block(websocket_tls))).start();
        let client = RawClient::connect(if websocket_tls {
            certificates.dial(server.websocket())
        } else {
            server.websocket()
        });
        assert_eq!(client.info()["port"], server.websocket_addr().port());
        assert_eq!(client.info()["tls_required"] == true, websocket_tls);
        let mut files = std::fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
        let ports = std::fs::read_to_string(
            files.find(|path| path.extension().is_some_and(|it| it == "ports")).unwrap(),
        );
        let urls = [(schemes[0], server.addr()), (schemes[1], server.websocket_addr())];
        assert!(
            urls.iter()
                .all(|(scheme, addr)| ports.as_ref().unwrap().contains(&format!("\"{scheme}://{addr}\"")))
        );
    }
}

#[test]
fn a_tls_block_wins_over_no_tls() {
    let server = websocket_server(&Certificates::new().block(""));
    assert!(server.websocket().upgrade("/").err().unwrap().to_string().starts_with("HTTP/1.0 400 "));
}

#[test]
fn each_kind_of_client_learns_the_clusters_addresses_of_its_kind() {
    let block = |number| websocket_block(&format!("advertise: \"ws{number}.example:443\""));
    let cluster = Cluster::start(2, |number| configured(block(number)));
    let urls = |client: RawClient| client.info()["connect_urls"].clone();
    let expected = json!(["ws0.example:443", "ws1.example:443"]);
    wait_until("both addresses", || urls(RawClient::open(cluster[0].websocket())) == expected);
    let plain = RawClient::open(cluster[0].addr());
    assert!(!plain.info().to_string().contains(".example"), "{}", plain.info());
}

#[test]
fn a_reload_renews_the_certificate_and_changes_nothing_else() {
    let (old, new) = (Certificates::new(), Certificates::new());
    let mut server = gannet(websocket_block(&old.block(""))).start();
    let mut earlier = RawClient::connect(old.dial(server.websocket()));
    server.reload(&websocket_block(&new.block("")));
    RawClient::connect(new.dial(server.websocket()));
    assert!(RawClient::try_open(old.dial(server.websocket())).is_err());
    earlier.flush();
    for keys in [String::new(), new.block("") + "compression: true"] {
        assert!(server.refused_reload(&websocket_block(&keys)).to_lowercase().contains("websocket"));
    }
}
