//! Routes in S2, also with nats-server.

use gannet_testkit::certs::Authority;
use gannet_testkit::links::{Cable, Kind, Way, pairings, wait_for_link};
use gannet_testkit::{RawClient, Server, wait_until};

use crate::{block, gannet};

const TEXT_BYTES: usize = 2 * 900_000;

fn each_pairing(body: impl Fn(&Kind, &Kind) + Sync) {
    pairings(env!("CARGO_BIN_EXE_gannet"), body);
}

/// The mode of a server's only route, and its id.
fn route(server: &Server) -> (String, u64) {
    let route = &server.get("/routez").json()["routes"][0];
    (route["compression"].as_str().unwrap_or_default().into(), route["rid"].as_u64().unwrap_or(0))
}

/// Large text, noise and small messages.
fn expect_traffic(from: &Server, to: &Server) {
    let (mut publisher, mut subscriber) = (from.client(), to.client());
    subscriber.subscribe("news", "1");
    wait_for_link(&mut publisher, &mut subscriber);
    let noise = (0..20_000u32).flat_map(|n| n.wrapping_mul(n ^ 0x9e37_79b9).to_be_bytes()).collect();
    let text = "all quiet ".repeat(TEXT_BYTES / 20).into_bytes();
    let sent = [text.clone(), Vec::new(), noise, b"brief".into(), text];
    sent.iter().for_each(|payload| publisher.publish("news", payload));
    assert!(sent.iter().all(|payload| subscriber.next_message_on("1").payload == *payload));
}

fn keys(mode: &str, more: &str) -> String {
    format!("name: C, pool_size: -1, compression: {mode}, {more}")
}

#[test]
fn each_end_sends_in_the_mode_that_both_wishes_come_to() {
    each_pairing(|a, b| {
        for (wishes, modes) in [
            (["accept", "accept"], ["off", "off"]),
            (["s2_fast", "off"], ["off", "off"]),
            (["off", "s2_best"], ["off", "off"]),
            (["accept", "s2_better"], ["s2_better", "s2_better"]),
            (["s2_best", "on"], ["s2_best", "s2_fast"]),
            (["{ mode: s2_auto, rtt_thresholds: ['1m'] }", "accept"], ["s2_uncompressed", "s2_fast"]),
        ] {
            let seed = a.server(&block(&[], &keys(wishes[0], ""))).monitoring().start();
            let cable = Cable::to(seed.route_addr());
            let routes = format!("routes: ['{}']", cable.url());
            let caller = b.server(&block(&[], &keys(wishes[1], &routes))).monitoring().start();
            expect_traffic(&seed, &caller);
            expect_traffic(&caller, &seed);
            for (server, way, mode) in [(&seed, Way::Back, modes[0]), (&caller, Way::Out, modes[1])] {
                assert_eq!(route(server).0, mode, "{wishes:?}");
                assert_eq!(
                    cable.carried(way) > TEXT_BYTES,
                    matches!(mode, "off" | "s2_uncompressed"),
                    "{wishes:?}"
                );
            }
            assert_eq!(cable.connections(), 1);
        }
    });
}

#[test]
fn it_works_inside_tls_and_a_wrong_password_is_still_told() {
    let authority = Authority::new("ca");
    let certificate = authority.server();
    let tls = format!("tls {{ {} }}, authorization {{ user: u, password: p }}", certificate.config());
    each_pairing(|a, b| {
        let seed = a.server(&block(&[], &keys("on", &tls))).start();
        let caller = |password| {
            let more = format!("{tls}, routes: ['tls://u:{password}@{}']", seed.route_addr());
            b.server(&block(&[], &keys("on", &more))).start()
        };
        let (right, wrong) = (caller("p"), caller("q"));
        expect_traffic(&seed, &right);
        expect_traffic(&right, &seed);
        if b.is_gannet() {
            wrong.wait_for_log("Authorization Violation");
        }
    });
}

#[test]
fn a_reload_changes_the_level_in_place_and_makes_a_new_route_to_switch_it_off() {
    each_pairing(|a, b| {
        let config = |mode| block(&[], &keys(mode, ""));
        let mut seed = a.server(&config("s2_fast")).monitoring().start();
        let caller = b.server(&block(&[&seed], &keys("accept", ""))).start();
        expect_traffic(&seed, &caller);
        let (_, id) = route(&seed);
        seed.reload(&config("s2_better"));
        expect_traffic(&seed, &caller);
        assert_eq!(route(&seed), ("s2_better".into(), id));
        seed.reload(&config("off"));
        wait_until("a plain route", || route(&seed).0 == "off" && route(&seed).1 != id);
        expect_traffic(&caller, &seed);
    });
}

#[test]
fn the_automatic_level_rises_with_the_round_trip() {
    let automatic = "{ mode: s2_auto, rtt_thresholds: ['1ns', '1m'] }";
    let seed = gannet(&block(&[], &keys(automatic, ""))).monitoring().start();
    let caller = gannet(&block(&[&seed], &keys("accept", ""))).start();
    expect_traffic(&seed, &caller);
    assert_eq!(route(&seed).0, "s2_fast");
}

#[test]
fn a_peer_that_names_no_mode_or_sends_no_stream_is_refused() {
    let server = gannet(&block(&[], "name: C")).start();
    for (mode, cause) in [("lz4", "unsupported compression mode \"lz4\""), ("s2_fast", "sends no S2 stream")]
    {
        let mut peer = RawClient::open(server.route_addr());
        let info = format!(r#"INFO {{"server_id":"P","proto":3,"compression":"{mode}"}}"#);
        peer.send(format!("CONNECT {{\"cluster\":\"C\"}}\r\n{info}\r\n{info}\r\n"));
        server.wait_for_log(cause);
    }
}
