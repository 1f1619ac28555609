//! OCSP staples at the ports for other servers.

use std::io::Read;
use std::net::{Shutdown, SocketAddr, TcpStream};

use gannet_testkit::certs::rustls::version::TLS12;
use gannet_testkit::certs::rustls::{ClientConfig, ClientConnection};
use gannet_testkit::certs::{Authority, Leaf, provider};
use gannet_testkit::links::{Plan, wait_for_link};
use gannet_testkit::ocsp::Staplers;
use gannet_testkit::{Builder, PATIENCE};

/// `id-pkix-ocsp-basic` in DER, which a responder's answer has and a certificate has not.
const BASIC_ANSWER: &[u8] = b"\x06\x09\x2b\x06\x01\x05\x05\x07\x30\x01\x01";

fn plan(name: &str) -> Plan {
    Plan::new(name, Builder::exactly(env!("CARGO_BIN_EXE_gannet")))
}

fn tls(own: &Leaf, keys: &str) -> String {
    format!("tls {{ {}, timeout: 20, {keys} }}", own.config())
}

/// In TLS 1.2 the certificate and its staple come in the clear, before the caller has to show its own.
#[track_caller]
fn staples(port: SocketAddr, ca: &Authority, own: &Leaf) -> bool {
    let config = ClientConfig::builder_with_provider(provider().into()).with_protocol_versions(&[&TLS12]);
    let config = config.unwrap().with_root_certificates(ca.roots()).with_no_client_auth();
    let mut hello = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let (mut socket, mut answer) = (TcpStream::connect(port).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    hello.write_tls(&mut socket).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_end(&mut answer).unwrap();
    let has = |bytes: &[u8]| memchr::memmem::find(&answer, bytes).is_some();
    assert!(has(&own.chain[0]), "{port} has shown no certificate");
    has(BASIC_ANSWER)
}

#[test]
fn the_route_gateway_and_leaf_ports_staple_a_certificate_that_asks_for_it() {
    let ca = Authority::new("ca");
    let Staplers { good, bare, .. } = Staplers::issue(&ca);
    for (own, expected) in [(bare, false), (good, true)] {
        let plan = plan("A").each(|_, server| server.config("accounts { SYS {} }, system_account: SYS"));
        let plan = plan.cluster(&tls(&own, "")).gateway(&tls(&own, ""));
        let site = plan.hub(&tls(&own, "handshake_first: true")).start();
        let ports = [site[0].route_addr(), site.plan.gateway_addr(0), site.plan.leaf_addr(0)];
        assert_eq!(ports.map(|port| staples(port, &ca, &own)), [expected; 3]);
    }
}

#[test]
fn a_gateway_that_staples_takes_no_peer_that_is_revoked_or_has_no_staple() {
    let Staplers { good, revoked, bare, .. } = Staplers::issue(&Authority::new("ca"));
    let pair = |listens: &Leaf, dials: &Leaf| {
        let seed = plan("A").gateway(&tls(listens, "")).start();
        let caller = plan("B").gateway(&tls(dials, "")).gateway_to("A", seed.plan.gateway_urls(), "").start();
        [seed, caller]
    };
    for (listens, dials, judge, reason) in [
        (&bare, &good, 1, "peer missing OCSP Staple"),
        (&revoked, &good, 1, "its status is revoked"),
        (&good, &revoked, 0, "its status is revoked"),
    ] {
        let sites = pair(listens, dials);
        sites[judge][0].wait_for_log(reason);
        assert!(!sites[0][0].log().contains("Inbound gateway connection from"), "{reason}");
    }
    let [seed, caller] = pair(&good, &good);
    wait_for_link(&mut seed[0].client(), &mut caller[0].client());
}
