//! TLS between servers.

use gannet_testkit::certs::{Authority, Leaf};
use gannet_testkit::ocsp::{Reply, Responder, Staplers};
use gannet_testkit::{Builder, Dial, RawClient, Server, wait_for_route, wait_until};

use crate::{gannet, tls};

type Kind = fn(&str) -> Builder;

/// Two gannets, and each order with nats-server if there is one.
fn pairings() -> Vec<(Kind, Kind)> {
    const VARIABLE: &str = "GANNET_REFERENCE_SERVER";
    let reference: Kind = |config| Builder::exactly(std::env::var_os(VARIABLE).unwrap()).config(config);
    let mixed = std::env::var_os(VARIABLE).map(|_| [(reference, gannet as Kind), (gannet, reference)]);
    [(gannet as Kind, gannet as Kind)].into_iter().chain(mixed.into_iter().flatten()).collect()
}

fn cluster(keys: &str) -> String {
    format!("cluster {{ name: C, listen: '127.0.0.1:-1', {keys} }}\n")
}

fn dialling(seed: &Server, host: &str, keys: &str) -> String {
    cluster(&format!("routes: ['tls://{host}:{}'], {keys}", seed.route_addr().port()))
}

fn routes(server: &Server) -> u64 {
    server.get("/routez").json()["num_routes"].as_u64().unwrap()
}

#[track_caller]
fn expect_traffic(from: &Server, to: &Server) {
    let (mut sender, mut receiver, large) = (from.client(), to.client(), "x".repeat(900_000));
    receiver.subscribe("news", "1");
    wait_for_route(&mut sender, &mut receiver);
    (0..8).for_each(|_| sender.publish("news", &large));
    (0..8).for_each(|_| assert!(receiver.next_message_on("1").text() == large));
}

/// The log of `judge` gives the reason, and it has no route.
#[track_caller]
fn expect_refusal(judge: &Server, reason: &str) {
    judge.wait_for_log(reason);
    assert_eq!(routes(judge), 0);
}

#[test]
fn a_seed_introduces_servers_whose_certificates_name_no_address() {
    let ca = Authority::new("ca");
    let keys = tls(&ca.leaf("CN=node").dns("localhost").issue(), "");
    for (first, second) in pairings() {
        let seed = first(&cluster(&keys)).start();
        let [a, b] = [second, first].map(|kind| kind(&dialling(&seed, "localhost", &keys)).start());
        for (from, to) in [(&seed, &a), (&a, &seed), (&a, &b), (&b, &a)] {
            expect_traffic(from, to);
        }
    }
}

#[test]
fn the_route_port_says_that_it_requires_tls_and_only_over_tls() {
    let ca = Authority::new("ca");
    let seed = crate::server(&cluster(&tls(&ca.server(), ""))).start();
    let dial = |identity| Dial::from(seed.route_addr()).tls(ca.client_config(identity)).tls_first();
    let (leaf, info) = (ca.server(), |caller: RawClient| caller.info().clone());
    let greeting = info(RawClient::open(dial(Some(&leaf))));
    assert_eq!([&greeting["tls_required"], &greeting["tls_verify"]], [true, true]);
    assert!(RawClient::try_open(dial(None)).is_err());
}

#[test]
fn both_ends_check_the_other() {
    let (ca, other) = (Authority::new("ca"), Authority::new("other"));
    let (good, trusting) = (tls(&ca.server(), ""), format!("ca_file: {:?}", ca.file()));
    let (stranger, misnamed) = (other.server(), ca.leaf("CN=elsewhere").dns("elsewhere.test").issue());
    let (stranger_keys, misnamed_keys) = (tls(&stranger, &trusting), tls(&misnamed, ""));
    let pin = |leaf: &Leaf| tls(&ca.server(), &format!("pinned_certs: [{:?}]", leaf.pin()));
    for (listens, dials, judge, reason) in [
        (&stranger_keys, &good, 1, "signed by an unknown authority"),
        (&misnamed_keys, &good, 1, "is not valid for \"127.0.0.1\""),
        (&good, &pin(&misnamed), 1, "certificate not pinned"),
        (&String::new(), &good, 1, "first record does not look like a TLS handshake"),
        (&good, &stranger_keys, 0, "signed by an unknown authority"),
        (&pin(&misnamed), &good, 0, "certificate not pinned"),
        (&good, &"authorization { timeout: 0.2 }".into(), 1, "both ends or neither have TLS"),
    ] {
        let seed = gannet(&cluster(listens)).monitoring().start();
        let caller = gannet(&dialling(&seed, "127.0.0.1", dials)).monitoring().start();
        expect_refusal([&seed, &caller][judge], reason);
    }
    let seed = gannet(&cluster(&stranger_keys)).start();
    let careless = gannet(&dialling(&seed, "127.0.0.1", &tls(&ca.server(), "insecure: true"))).start();
    careless.wait_for_log("insecure is set");
    expect_traffic(&seed, &careless);
}

#[test]
fn a_certificate_stands_in_for_the_password_if_it_names_the_user_or_a_known_host() {
    let ca = Authority::new("ca");
    let (named, unnamed) =
        (ca.leaf("CN=peer,O=Acme").dns("localhost").issue(), ca.leaf("CN=peer").dns("x.test").issue());
    let by_user = tls(&ca.server(), "verify_and_map: true") + "authorization { user: 'CN=peer,O=Acme' }";
    let vacant = gannet_testkit::ReservedPort::any();
    let known = format!("routes: ['tls://localhost:{}']", vacant.number);
    for keys in [by_user, tls(&ca.server(), "verify_cert_and_check_known_urls: true") + &known] {
        for (first, second) in pairings() {
            let seed = first(&cluster(&keys)).monitoring().start();
            let refused = second(&dialling(&seed, "127.0.0.1", &tls(&unnamed, ""))).start();
            expect_refusal(&seed, "authentication error");
            drop(refused);
            expect_traffic(&seed, &second(&dialling(&seed, "127.0.0.1", &tls(&named, ""))).start());
        }
    }
}

#[test]
fn a_reload_keeps_a_route_until_it_is_plain_or_unpinned() {
    let ca = Authority::new("ca");
    let own = ca.server();
    let pinning = |leaf: &Leaf| cluster(&tls(&ca.server(), &format!("pinned_certs: [{:?}]", leaf.pin())));
    let mut seed = gannet(&cluster("")).monitoring().start();
    let mut caller = gannet(&dialling(&seed, "127.0.0.1", "")).start();
    expect_traffic(&seed, &caller);
    seed.reload(&pinning(&own));
    seed.wait_for_log("this connection is plain");
    caller.reload(&dialling(&seed, "127.0.0.1", &tls(&own, "")));
    expect_traffic(&seed, &caller);

    let route = seed.get("/routez").json()["routes"][0]["rid"].clone();
    seed.reload(&pinning(&own));
    expect_traffic(&seed, &caller);
    assert_eq!(seed.get("/routez").json()["routes"][0]["rid"], route);
    seed.reload(&pinning(&ca.server()));
    seed.wait_for_log("out of pinned_certs");
    wait_until("the route's end", || routes(&seed) == 0);
}

#[test]
fn a_server_that_staples_takes_no_peer_that_is_revoked_or_has_no_staple() {
    let ca = Authority::new("ca");
    let Staplers { responder, good, revoked, bare } = Staplers::issue(&ca);
    let [good, revoked, bare] = [good, revoked, bare].map(|own| tls(&own, ""));
    for (listens, dials, judge, reason) in [
        (&bare, &good, 1, "peer missing OCSP Staple"),
        (&revoked, &good, 1, "its status is revoked"),
        (&good, &revoked, 0, "its status is revoked"),
    ] {
        let seed = gannet(&cluster(listens)).monitoring().start();
        let caller = gannet(&dialling(&seed, "127.0.0.1", dials)).monitoring().start();
        expect_refusal([&seed, &caller][judge], reason);
    }
    let unlisted = ca.server();
    responder.set(&unlisted, Reply::Revoked);
    let stapling = format!("ocsp {{ url: {:?} }}", responder.url);
    let seed = gannet(&(cluster(&good) + &stapling)).monitoring().start();
    let _caller = gannet(&dialling(&seed, "127.0.0.1", &tls(&unlisted, ""))).start();
    expect_refusal(&seed, "its status is revoked");

    // nats-server demands a staple of a server that dials it, which gannet cannot send.
    let seed = gannet(&cluster(&good)).start();
    for (_, kind) in pairings() {
        expect_traffic(&seed, &kind(&dialling(&seed, "127.0.0.1", &good)).start());
    }
}

#[test]
fn ocsp_peer_refuses_a_revoked_server_whichever_end_dials() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let [good, revoked] = [(); 2].map(|()| responder.name_in(ca.leaf("CN=node").loopback()).issue());
    responder.set(&revoked, Reply::Revoked);
    let (checking, revoked) = (tls(&good, "ocsp_peer: true"), tls(&revoked, ""));
    let pair = |listens: &str, dials: &str| {
        let start = |config: String| gannet(&(config + "ocsp_cache: false")).monitoring().start();
        let seed = start(cluster(listens));
        let caller = start(dialling(&seed, "127.0.0.1", dials));
        [seed, caller]
    };
    expect_refusal(&pair(&checking, &revoked)[0], "Invalid OCSP response status: revoked");
    expect_refusal(&pair(&revoked, &checking)[1], "Invalid OCSP response status: revoked");
    let [seed, caller] = pair(&checking, &checking);
    expect_traffic(&seed, &caller);
}
