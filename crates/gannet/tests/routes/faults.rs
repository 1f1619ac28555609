//! Peers that are slow, silent or wrong, played by a raw socket.

use gannet_testkit::{RawClient, Server, wait_until};

use crate::{block, gannet};

fn server(top: &str, in_block: &str) -> Server {
    gannet(&format!("no_system_account: true\n{top}\n{}", block(&[], &format!("name: C, {in_block}"))))
        .monitoring()
        .start()
}

/// Logs in as a nats-server whose route port nobody dials, since it has no address.
fn peer(server: &Server, id: &str) -> RawClient {
    let mut peer = RawClient::open(server.route_addr());
    let info = format!(r#"{{"server_id":"{id}","server_name":"{id}","proto":3,"headers":true}}"#);
    peer.send(format!("CONNECT {{\"cluster\":\"C\"}}\r\nINFO {info}\r\n"));
    peer
}

#[test]
fn interest_is_sent_once_for_each_filter_and_with_each_weight() {
    let server = server("", "");
    let mut client = server.client();
    client.send("SUB a 1\r\nSUB a 2\r\n");
    client.flush();
    let mut peer = peer(&server, "P");
    assert_eq!(peer.drain_lines(), ["RS+ $G a"]);
    client.send("SUB b q 3\r\nSUB b q 4\r\nUNSUB 1\r\nUNSUB 3\r\nUNSUB 4\r\nUNSUB 2 1\r\nPUB a 0\r\n\r\n");
    client.flush();
    assert_eq!(
        peer.drain_lines(),
        ["RS+ $G b q 1", "RS+ $G b q 2", "RS+ $G b q 1", "RS- $G b q", "RS- $G a"]
    );
}

#[test]
fn neither_a_peers_messages_nor_its_interest_are_passed_on() {
    let server = server("", "");
    let (mut first, mut second) = (peer(&server, "P"), peer(&server, "Q"));
    second.send("RS+ $G a\r\nRS+ $G a q 5\r\n");
    second.drain_lines();
    first.send("RMSG $G a 1\r\nx\r\nRMSG $G a | q 1\r\nx\r\n");
    for peer in [&mut first, &mut second] {
        let lines = peer.drain_lines();
        assert!(lines.iter().all(|line| line.starts_with("INFO ")), "{lines:?}");
    }
}

#[test]
fn only_the_queue_groups_that_a_peer_names_get_its_message() {
    let server = server("", "");
    let (mut client, mut peer) = (server.client(), peer(&server, "P"));
    client.send("SUB a plain\r\nSUB a q q\r\nSUB a r r\r\n");
    client.flush();
    peer.send("RMSG $G a 1\r\n1\r\nRMSG NOBODY a 1\r\n2\r\nRMSG $G a + back other r 1\r\n3\r\n");
    let got =
        [(); 3].map(|()| client.next_message()).map(|message| format!("{} {}", message.sid, message.text()));
    assert_eq!(got, ["plain 1", "plain 3", "r 3"]);
    assert_eq!(client.drain().len(), 0);
}

#[test]
fn a_peer_that_reads_nothing_is_dropped_at_max_pending_or_the_write_deadline() {
    for (top, in_block, cause) in [
        ("max_pending: 2MB", "write_deadline: '1h'", "MaxPending of 2097152 Exceeded"),
        ("max_pending: 1GB", "write_deadline: '200ms'", "WriteDeadline of 200ms exceeded"),
    ] {
        let server = server(top, in_block);
        let (mut publisher, mut peer) = (server.client(), peer(&server, "P"));
        peer.send("RS+ $G flood\r\n");
        peer.drain_lines();
        (0..400).for_each(|_| publisher.publish("flood", [0; 64 << 10]));
        server.wait_for_log(cause);
        wait_until("its interest to go", || server.get("/varz").json()["subscriptions"] == 0);
        assert_eq!(publisher.request("flood", "").status(), Some("503"));
        assert_eq!(server.get("/varz").json()["slow_consumer_stats"]["routes"], 1);
    }
}

#[test]
fn a_silent_peer_goes_stale() {
    let server = server("", "ping_interval: '50ms', ping_max: 2");
    let mut peer = peer(&server, "P");
    let heard: Vec<_> = std::iter::from_fn(|| peer.try_read_line()).collect();
    assert_eq!(heard, ["PING", "PING", "PING", "-ERR 'Stale Connection'"]);
    assert_eq!(server.get("/varz").json()["stale_connection_stats"]["routes"], 1);
}

#[test]
fn a_peer_that_has_started_again_takes_its_old_place() {
    let server = server("", "");
    let join = |id: &str| {
        let mut peer = RawClient::open(server.route_addr());
        peer.send(format!("CONNECT {{\"cluster\":\"C\"}}\r\nINFO {{\"server_id\":\"{id}\",\"server_name\":\"n\",\"proto\":3}}\r\n"));
        peer.drain_lines();
        peer
    };
    let (mut old, _new) = (join("OLD"), join("NEW"));
    old.expect_closed();
    let routez = server.get("/routez").json();
    assert!(routez["num_routes"] == 1 && routez["routes"][0]["remote_id"] == "NEW", "{routez}");
}

#[test]
fn a_bad_frame_costs_only_its_route() {
    let server = server("", "");
    let mut client = server.client();
    client.subscribe(">", "1");
    client.flush();
    let endless = "x".repeat(2 << 20);
    let frames = [
        "RMSG $G a\r\n",
        "RMSG $G a 1\r\nxyz\r\n",
        "RMSG $G a 999999999\r\n",
        "RMSG $G a ? q 0\r\n\r\n",
        "HMSG $G a 9 1\r\nx\r\n",
        "RS+ $G a q\r\n",
        "RS+ $G a q -1\r\n",
        "INFO [\r\n",
        "PUB a 0\r\n\r\n",
        &endless,
    ];
    for (number, frame) in frames.iter().enumerate() {
        let mut peer = peer(&server, &number.to_string());
        peer.send("RS+ $G a..b\r\nRS- $G never\r\nRMSG $G before 0\r\n\r\n");
        _ = peer.try_send(frame);
        let last = std::iter::from_fn(|| peer.try_read_line()).last();
        assert_eq!(last.as_deref(), Some("-ERR 'Unknown Protocol Operation'"), "frame {number}");
        assert_eq!(client.next_message().subject, "before");
    }
    assert_eq!(client.drain().len(), 0);
}
