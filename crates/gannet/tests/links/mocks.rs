//! Remotes that are played by a raw socket, and that keep to the protocol or do not.

use std::io::{Read, Write};
use std::net::TcpListener;

use gannet_testkit::links::{Cable, Site, supercluster};
use gannet_testkit::{PATIENCE, RawClient, wait_for};
use serde_json::json;

use crate::accounts::accounts;
use crate::permissions::limiting;
use crate::support::{NOTHING, login, pairings, plan, seen, settle};

pub fn mock_leaf(hub: &Site, name: &str, user: Option<&str>) -> RawClient {
    let mut leaf = RawClient::open(hub.plan.leaf_addr(0));
    let connect = json!({"server_id": name, "name": name, "cluster": name, "headers": true, "user": user, "pass": user});
    leaf.send(format!("CONNECT {connect}\r\n"));
    lines(&mut leaf);
    leaf
}

/// The inbound connection of a cluster that has no address, so that nothing is dialled back.
fn mock_gateway(site: &Site, name: &str) -> RawClient {
    let mut gateway = RawClient::open(site.plan.gateway_addr(0));
    let info = json!({"server_id": name, "server_name": name, "gateway": "MOCK", "headers": true, "gateway_iom": true});
    gateway.send(format!("CONNECT {}\r\nINFO {info}\r\n", json!({"name": name, "gateway": "MOCK"})));
    lines(&mut gateway);
    gateway
}

/// The lines that have come once all that was sent has taken effect, but for the server's own business.
#[track_caller]
pub fn lines(mock: &mut RawClient) -> Vec<String> {
    let is_own = |line: &str| line.starts_with("INFO ") || line.contains(" $SYS.") || line.contains(" $LDS.");
    mock.drain_lines().into_iter().filter(|line| !is_own(line)).collect()
}

#[test]
fn a_leaf_is_told_of_each_filter_once_and_of_each_weight() {
    pairings(|a, _| {
        let hub = plan("H", a).hub("").start();
        let (mut client, mut leaf) = (hub[0].client(), mock_leaf(&hub, "M", None));
        client.send(
            "SUB a 1\r\nSUB a 2\r\nSUB b q 3\r\nSUB b q 4\r\nUNSUB 1\r\nUNSUB 3\r\nUNSUB 4\r\nUNSUB 2\r\n",
        );
        client.flush();
        assert_eq!(lines(&mut leaf), ["LS+ a", "LS+ b q 1", "LS+ b q 2", "LS+ b q 1", "LS- b q", "LS- a"]);
    });
}

#[test]
fn a_leaf_gets_back_neither_its_interest_nor_its_messages() {
    pairings(|a, _| {
        let hub = plan("H", a).hub("").start();
        let mut leaf = mock_leaf(&hub, "M", None);
        leaf.send("LS+ a\r\nLS+ a q 3\r\nLMSG a 1\r\nx\r\nLMSG a | q 1\r\nx\r\n");
        assert_eq!(lines(&mut leaf), NOTHING);
    });
}

#[test]
fn only_the_groups_that_a_remote_names_get_its_message() {
    pairings(|a, _| {
        let site = plan("H", a).hub("").gateway("").start();
        let mut client = site[0].client();
        client.send("SUB a plain\r\nSUB a q q\r\nSUB a r r\r\n");
        client.flush();
        for (mut mock, verb) in [(mock_leaf(&site, "M", None), "LMSG"), (mock_gateway(&site, "G"), "RMSG $G")]
        {
            mock.send(format!(
                "{verb} a 1\r\n1\r\n{verb} a + back other r 1\r\n2\r\n{verb} a | q r 1\r\n3\r\n"
            ));
            lines(&mut mock);
            let expected = ["plain a 1", "plain a 2", "plain a 3", "q a 3", "r a 2", "r a 3"];
            assert_eq!(seen(&mut site[0].client(), &mut client), expected);
        }
    });
}

#[test]
fn a_hub_enforces_the_permissions_that_a_leaf_ignores() {
    pairings(|a, _| {
        let hub = limiting(a, "publish: { deny: 'secret.>' }, subscribe: { deny: 'secret.>' }").start();
        let mut client = hub[0].client();
        client.send("SUB secret.in 1\r\nSUB *.in q 2\r\n");
        client.flush();

        let mut leaf = mock_leaf(&hub, "M", Some("limited"));
        leaf.send("LS+ *.out\r\nLS+ *.out q 1\r\n");
        lines(&mut leaf);
        ["secret.out", "open.out"].iter().for_each(|subject| client.publish(subject, "x"));
        client.flush();
        assert_eq!(lines(&mut leaf), ["LMSG open.out | q 1", "x"]);

        // Whether these end the link is the server's choice. A line that is no frame does, behind them.
        for (name, frame) in [("N", "LMSG secret.in 1\r\nx\r\n"), ("O", "LMSG secret.in | q 1\r\nx\r\n")] {
            let mut leaf = mock_leaf(&hub, name, Some("limited"));
            leaf.send(format!("{frame}?\r\n"));
            while leaf.try_read_line().is_some() {}
        }
        assert_eq!(client.drain(), []);
    });
}

#[test]
fn a_leaf_cannot_name_another_account() {
    pairings(|a, _| {
        let hub = gannet_testkit::links::Plan::new("H", a.server(&accounts("", ""))).hub("").start();
        let mut victim = login(&hub[0], "b");
        victim.subscribe(">", "1");
        victim.flush();
        for (name, frame) in [("M", "RMSG B secret 1\r\nx\r\n"), ("N", "LMSG origin B secret 1\r\nx\r\n")] {
            let mut leaf = mock_leaf(&hub, name, Some("a"));
            leaf.send(format!("{frame}?\r\n"));
            while leaf.try_read_line().is_some() {}
        }
        assert_eq!(victim.drain(), []);
    });
}

/// Frames that no server sends, given how one begins a message and a subscription.
fn garbage(message: &str, with_headers: &str, subscription: &str) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = [b'?'].into_iter().chain(std::iter::repeat_with(|| random.u8(..)).take(5000)).collect();
    let frames = [
        format!("{message} a\r\n"),
        format!("{message} a 1\r\nxyz\r\n"),
        format!("{message} a -1\r\n\r\n"),
        format!("{message} a 99999999999999999999\r\n"),
        format!("{message} a ? q 0\r\n\r\n"),
        format!("{with_headers} a 9 1\r\nx\r\n"),
        format!("{subscription} a q\r\n"),
        format!("{subscription} a q 1 more\r\n"),
        "INFO [\r\n".to_owned(),
        "x".repeat(2 << 20),
    ];
    frames.into_iter().map(String::into_bytes).chain([noise]).collect()
}

/// Has `play` send each frame on a connection of its own and return when that is closed.
#[track_caller]
fn expect_contained(site: &Site, other: &Site, frames: Vec<Vec<u8>>, mut play: impl FnMut(&str, &[u8])) {
    let (mut near, mut far) = (site[0].client(), other[0].client());
    near.subscribe("a", "1");
    far.send("SUB a 1\r\nSUB steady 2\r\n");
    settle([&mut near, &mut far]);
    for (number, frame) in frames.iter().enumerate() {
        eprintln!("frame {number}");
        play(&format!("M{number}"), frame);
        near.publish("steady", "");
        assert_eq!(seen(&mut near, &mut far), ["2 steady"]);
    }
    assert_eq!(near.drain(), []);
}

fn send_and_expect_close(mut mock: RawClient, frame: &[u8]) {
    _ = mock.try_send(frame);
    while mock.try_read_line().is_some() {}
}

#[test]
fn garbage_from_a_leaf_costs_only_its_link() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("no_advertise: true").start();
        let cable = Cable::to(hub.plan.leaf_addr(0));
        let leaf = plan("L", b).remote([cable.url()], "").start();
        let play = |name: &str, frame: &[u8]| send_and_expect_close(mock_leaf(&hub, name, None), frame);
        expect_contained(&hub, &leaf, garbage("LMSG", "HMSG", "LS+"), play);
        assert_eq!(cable.connections(), 1);
    });
}

#[test]
fn garbage_from_a_gateway_costs_only_its_link() {
    pairings(|a, b| {
        let [east, west] = supercluster([plan("E", a), plan("W", b)]);
        let play = |name: &str, frame: &[u8]| send_and_expect_close(mock_gateway(&east, name), frame);
        expect_contained(&east, &west, garbage("RMSG $G", "HMSG $G", "RS+ $G"), play);
    });
}

#[test]
fn garbage_from_a_hub_costs_only_its_link() {
    pairings(|a, b| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (hub, mock) =
            (plan("H", b).hub("").start(), format!("nats://{}", listener.local_addr().unwrap()));
        let leaf = plan("L", a).remote([hub.leaf_url(0)], "");
        let leaf = leaf.remote([mock], "compression: off, first_info_timeout: '20s'").start();
        let play = |name: &str, frame: &[u8]| {
            let (mut socket, _) = wait_for("the leaf to dial", || listener.accept().ok());
            socket.set_nonblocking(false).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
            let info = json!({"server_id": name, "server_name": name, "headers": true, "client_id": 1,
                              "leafnode_urls": [listener.local_addr().unwrap().to_string()]});
            socket.write_all(format!("INFO {info}\r\n").as_bytes()).unwrap();
            socket.read_exact(&mut [0; b"CONNECT".len()]).unwrap();
            _ = socket.write_all(&[b"PONG\r\n", frame].concat());
            let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
        };
        expect_contained(&leaf, &hub, garbage("LMSG", "HMSG", "LS+"), play);
    });
}
