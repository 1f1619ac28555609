//! The authority's word on the server's own certificate.

use std::sync::{Arc, Mutex};

use gannet_testkit::certs::rustls::client::WebPkiServerVerifier;
use gannet_testkit::certs::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use gannet_testkit::certs::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use gannet_testkit::certs::rustls::{DigitallySignedStruct, Error, SignatureScheme};
use gannet_testkit::certs::{Authority, provider};
use gannet_testkit::ocsp::{Reply, Responder, must_staple};
use gannet_testkit::{Server, wait_until};

use crate::{admits, assert_has, enter, gannet, refusal, server, tls};

/// Verifies as usual, and keeps the staple.
#[derive(Debug)]
struct Keeper(Arc<WebPkiServerVerifier>, Mutex<Vec<u8>>);

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Keeper {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        others: &[CertificateDer],
        host: &ServerName,
        staple: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        *self.1.lock().unwrap() = staple.into();
        self.0.verify_server_cert(leaf, others, host, staple, now)
    }

    fn verify_tls12_signature(&self, text: &[u8], by: &CertificateDer, it: &DigitallySignedStruct) -> Signed {
        self.0.verify_tls12_signature(text, by, it)
    }

    fn verify_tls13_signature(&self, text: &[u8], by: &CertificateDer, it: &DigitallySignedStruct) -> Signed {
        self.0.verify_tls13_signature(text, by, it)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// Empty if there is none.
fn staple(server: &Server, ca: &Authority) -> Vec<u8> {
    let usual = WebPkiServerVerifier::builder_with_provider(ca.roots().into(), provider().into());
    let (keeper, mut config) =
        (Arc::new(Keeper(usual.build().unwrap(), Mutex::default())), ca.client_config(None));
    config.dangerous().set_certificate_verifier(keeper.clone());
    enter(server, config, "localhost").unwrap();
    keeper.1.lock().unwrap().clone()
}

#[test]
fn the_mode_and_the_certificate_decide_whether_there_is_a_staple() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let request = || responder.name_in(ca.leaf("CN=server").loopback());
    let leaves = [request().issue(), must_staple(request()).issue()];
    for (setting, expected) in [
        ("", [false, true]),
        ("ocsp: true", [false, true]),
        ("ocsp: false", [false, false]),
        ("ocsp { mode: must }", [false, true]),
        ("ocsp { mode: ALWAYS }", [true, true]),
    ] {
        let has_staple = |leaf| !staple(&server(&(tls(leaf, "") + setting)).start(), &ca).is_empty();
        assert_eq!(leaves.each_ref().map(has_staple), expected, "{setting}");
    }
}

#[test]
fn a_staple_is_renewed_and_a_revocation_stops_the_server_if_the_mode_says_so() {
    let ca = Authority::new("ca");
    for (mode, stops) in [("auto", false), ("must", true)] {
        let responder = Responder::start(&ca.own);
        responder.state().lifetime = 3;
        let leaf = must_staple(ca.leaf("CN=server").loopback()).issue();
        let mut server =
            server(&format!("{} ocsp {{ mode: {mode}, url: {:?} }}", tls(&leaf, ""), responder.url)).start();
        let first = staple(&server, &ca);
        wait_until("a new staple", || staple(&server, &ca) != first);
        responder.state().reply = Reply::Revoked;
        server.wait_for_log(": revoked");
        if stops {
            server.wait_for_exit();
        } else {
            assert!(!staple(&server, &ca).is_empty());
        }
    }
}

#[test]
fn a_server_that_must_staple_does_not_start_without_a_good_answer() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let leaf = responder.name_in(ca.leaf("CN=server").loopback()).issue();
    for (reply, expected) in [
        (Reply::Revoked, ": revoked"),
        (Reply::Down, "bad OCSP status update"),
        (Reply::Stale, "bad OCSP status update"),
        (Reply::Misdirected, "bad OCSP status update"),
    ] {
        responder.state().reply = reply;
        assert_has(&refusal(server(&(tls(&leaf, "") + "ocsp { mode: always }"))), expected);
    }
}

#[test]
fn a_saved_staple_lets_the_server_start_while_the_responder_is_down() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    let leaf = must_staple(responder.name_in(ca.leaf("CN=server").loopback())).issue();
    let mut server = server(&(tls(&leaf, "") + "store_dir: '{dir}/store'")).start();
    let first = staple(&server, &ca);
    responder.state().reply = Reply::Down;
    server.restart_on_new_port();
    assert!(!first.is_empty() && staple(&server, &ca) == first);
}

#[test]
fn nobody_is_served_between_a_staples_end_and_the_next_answer() {
    let ca = Authority::new("ca");
    let responder = Responder::start(&ca.own);
    // Thirty seconds are forgiven for skew.
    responder.state().lifetime = -22;
    let server =
        gannet(&tls(&must_staple(responder.name_in(ca.leaf("CN=server").loopback())).issue(), "")).start();
    responder.state().reply = Reply::Down;
    wait_until("the staple's end", || !admits(&server, &ca, None));
    responder.state().lifetime = 3600;
    responder.state().reply = Reply::Good;
    wait_until("a new staple", || admits(&server, &ca, None));
}
