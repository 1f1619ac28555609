//! `ocsp_peer` and its cache.

use gannet_testkit::certs::rcgen::ExtendedKeyUsagePurpose::OcspSigning;
use gannet_testkit::certs::{Authority, Leaf};
use gannet_testkit::ocsp::{Reply, Responder};
use gannet_testkit::{Dial, RawClient, Server, wait_until};
use serde_json::json;

use crate::{admits, server, tls};

fn checking(ca: &Authority, rules: &str, cache: &str) -> Server {
    let block = tls(&ca.server(), &format!("verify: true, ocsp_peer {{ verify: true, {rules} }}"));
    server(&format!("{block} ocsp_cache: {cache}")).start()
}

fn client(ca: &Authority, responder: &Responder) -> Leaf {
    responder.name_in(ca.leaf("CN=ada")).issue()
}

#[test]
fn each_answer_admits_or_refuses_as_the_rules_say() {
    use Reply::*;
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let (ada, replies) =
        (client(&ca, &responder), [Good, Revoked, Unknown, Stale, Misdirected, Garbage, Down]);
    for (rules, admitted) in [
        ("", &[Good][..]),
        ("unknown_is_good: true", &[Good, Unknown]),
        ("allow_when_ca_unreachable: true", &[Good, Down]),
        ("allowed_clockskew: '2h'", &[Good, Stale]),
        ("warn_only: true", &replies),
    ] {
        let server = checking(&ca, rules, "false");
        for reply in replies {
            responder.state().reply = reply;
            assert_eq!(
                admits(&server, &ca, Some(&ada)),
                admitted.contains(&reply),
                "{reply:?} with {rules:?}"
            );
        }
        assert!(admits(&server, &ca, Some(&ca.leaf("CN=names no responder").issue())));
    }
}

#[test]
fn only_the_issuer_and_its_delegate_are_believed() {
    let (ca, twin) = (Authority::new("ca"), Authority::new("ca"));
    let delegate = |ca: &Authority| {
        let mut request = ca.leaf("CN=responder");
        request.params.extended_key_usages = vec![OcspSigning];
        request.issue()
    };
    let server = checking(&ca, "", "true");
    for (signer, is_believed) in
        [(&delegate(&ca), true), (&delegate(&twin), false), (&ca.server(), false), (&twin.own, false)]
    {
        assert_eq!(admits(&server, &ca, Some(&client(&ca, &Responder::start(signer)))), is_believed);
    }
}

#[test]
fn a_revoked_intermediate_takes_its_clients_with_it() {
    let ca = Authority::new("ca");
    let (responder, server) = (Responder::start(&ca.own), checking(&ca, "", "false"));
    let branch = responder.name_in(ca.leaf("CN=branch")).issue_authority();
    let ada = branch.leaf("CN=ada").issue();
    assert!(admits(&server, &ca, Some(&ada)));
    responder.set(&branch.own, Reply::Revoked);
    assert!(!admits(&server, &ca, Some(&ada)));
}

#[test]
fn a_responder_that_hangs_or_floods_costs_only_its_own_clients() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let [stuck, flooded, ada] = [(); 3].map(|()| client(&ca, &responder));
    responder.set(&stuck, Reply::Silent);
    responder.set(&flooded, Reply::Huge);
    let server = checking(&ca, "ca_timeout: 2", "true");
    std::thread::scope(|scope| {
        let waiting = [(); 8].map(|()| scope.spawn(|| admits(&server, &ca, Some(&stuck))));
        wait_until("their questions", || responder.state().questions >= 8);
        assert!(admits(&server, &ca, Some(&ada)) && !admits(&server, &ca, Some(&flooded)));
        assert_eq!(waiting.map(|client| client.join().unwrap()), [false; 8]);
    });
}

#[test]
fn answers_are_kept_across_reloads_and_restarts() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    responder.state().takes_post = false;
    let [ada, eve] = [(); 2].map(|()| client(&ca, &responder));
    responder.set(&eve, Reply::Revoked);
    let config = tls(&ca.server(), "verify: true, ocsp_peer: true");
    let mut server = server(&config).start();
    let verdicts = |server: &Server| [&ada, &eve].map(|leaf| admits(server, &ca, Some(leaf)));
    assert_eq!(verdicts(&server), [true, false]);
    let asked = responder.state().questions;
    server.reload(&config);
    assert_eq!(verdicts(&server), [true, false]);
    server.restart_on_new_port();
    assert_eq!((verdicts(&server), responder.state().questions), ([true, false], asked));
}

#[test]
fn a_preserved_revocation_outlasts_its_answer_while_the_responder_is_down() {
    let ca = Authority::new("ca");
    for is_preserved in [true, false] {
        let responder = Responder::start(&ca.own);
        let (eve, cache) = (client(&ca, &responder), format!("{{ preserve_revoked: {is_preserved} }}"));
        let own = ca.server();
        let config = |skew| {
            let rules = format!("verify: true, allow_when_ca_unreachable: true, allowed_clockskew: {skew}");
            format!("{} ocsp_cache: {cache}", tls(&own, &format!("verify: true, ocsp_peer {{ {rules} }}")))
        };
        // The answer has ended already, which only the first allowance for skew forgives.
        responder.state().lifetime = -600;
        responder.state().reply = Reply::Revoked;
        let mut server = server(&config(3600)).start();
        assert!(!admits(&server, &ca, Some(&eve)));
        responder.state().reply = Reply::Down;
        server.reload(&config(1));
        assert_eq!([(); 2].map(|()| admits(&server, &ca, Some(&eve))), [false, !is_preserved]);
    }
}

#[test]
fn the_system_account_hears_of_a_refusal_and_varz_counts_the_cache() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let [ada, eve] = ["CN=ada", "CN=eve"].map(|name| responder.name_in(ca.leaf(name)).issue());
    responder.set(&eve, Reply::Revoked);
    let accounts = "accounts { $SYS { users: [{ user: admin }] } }, no_auth_user: admin";
    let server = server(&(tls(&ca.server(), "verify: true, ocsp_peer: true") + accounts)).start();
    let mut admin = RawClient::connect(Dial::from(server.addr()).tls(ca.client_config(Some(&ada))));
    admin.subscribe("$SYS.SERVER.*.OCSP.PEER.LINK.INVALID", "link");
    admin.subscribe("$SYS.SERVER.*.OCSP.PEER.CONN.REJECT", "peer");
    admin.flush();
    assert!(admits(&server, &ca, Some(&ada)) && !admits(&server, &ca, Some(&eve)));
    let [link, peer] = ["link", "peer"].map(|sid| admin.next_message_on(sid).json());
    assert_eq!(
        [&link["link"]["subject"], &link["reason"]],
        ["CN=eve", "Invalid OCSP response status: revoked"]
    );
    assert_eq!([&peer["peer"]["issuer"], &peer["reason"]], ["CN=ca", "client not OCSP valid"]);
    let expected = json!({
        "cache_type": "local", "cache_hits": 1, "cache_misses": 2,
        "cached_responses": 2, "cached_good_responses": 1, "cached_revoked_responses": 1,
    });
    assert_eq!(admin.request("$SYS.REQ.SERVER.PING.VARZ", "").json()["data"]["ocsp_peer_cache"], expected);
}
