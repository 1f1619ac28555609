//! Who may issue a certificate, and the odd ones that openssl's defaults make.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use gannet_testkit::Server;
use gannet_testkit::certs::rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose as Usage, GeneralSubtree, IsCa,
    KeyUsagePurpose, NameConstraints,
};
use gannet_testkit::certs::rustls::pki_types::pem::PemObject;
use gannet_testkit::certs::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use gannet_testkit::certs::rustls::sign::{CertifiedKey, SingleCertAndKey};
use gannet_testkit::certs::rustls::{ALL_VERSIONS, ClientConfig};
use gannet_testkit::certs::{Authority, Leaf, provider};

use crate::{admits, enter, gannet, secure, server, socket};

/// From `openssl req -new | openssl x509 -req -days 36500 -CA version_1_ca.pem …`, with its key.
const VERSION_1: &[u8] = include_bytes!("version_1.pem");
/// Its subject is `CN=ca`.
const VERSION_1_CA: &str = include_str!("version_1_ca.pem");

type Change = fn(&mut CertificateParams);

fn block(own: &Leaf, ca_file: &Path) -> String {
    let files = format!("cert_file: {:?}, key_file: {:?}, ca_file: {ca_file:?}", own.cert_file, own.key_file);
    format!("tls {{ {files}, verify: true, timeout: 10 }}")
}

/// A server with a certificate from `ca`, whose `ca_file` has `listed` alone.
fn trusting(ca: &Authority, listed: &Leaf) -> Server {
    let pem = std::fs::read_to_string(&listed.cert_file).unwrap();
    let first = pem.split_inclusive("-----END CERTIFICATE-----").next().unwrap();
    server(&block(&ca.server(), "listed.pem".as_ref())).file("listed.pem", first).start()
}

fn issuer(ca: &Authority, change: Change) -> Authority {
    let mut request = ca.leaf("CN=issuer");
    request.params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut request.params);
    request.issue_as_issuer()
}

fn client(ca: &Authority, change: Change) -> Leaf {
    let mut request = ca.leaf("CN=ada").dns("ada.test");
    change(&mut request.params);
    request.issue()
}

const PLAIN: Change = |_| {};
const MARKED_AS_AUTHORITY: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
const FOR_ANY_USE: Change = |params| params.extended_key_usages = vec![Usage::Any];
const FOR_SERVERS: Change = |params| params.extended_key_usages = vec![Usage::ServerAuth];
const FOR_OTHER_NAMES: Change = |params| {
    let permitted_subtrees = vec![GeneralSubtree::DnsName("other.test".into())];
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
};

#[test]
fn only_a_certificate_that_may_issue_vouches_for_others() {
    let ca = Authority::new("ca");
    let issuers: [(Change, bool); 6] = [
        (PLAIN, true),
        (|params| params.is_ca = IsCa::NoCa, false),
        (|params| params.is_ca = IsCa::ExplicitNoCa, false),
        (|params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature], false),
        (FOR_SERVERS, false),
        (FOR_OTHER_NAMES, false),
    ];
    let under_root = trusting(&ca, &ca.own);
    for (index, (change, may_issue)) in issuers.into_iter().enumerate() {
        let issuer = issuer(&ca, change);
        assert_eq!(admits(&under_root, &ca, Some(&client(&issuer, PLAIN))), may_issue, "case {index}");
        let server = trusting(&ca, &issuer.own);
        for kind in [PLAIN, MARKED_AS_AUTHORITY, FOR_ANY_USE] {
            assert_eq!(admits(&server, &ca, Some(&client(&issuer, kind))), may_issue, "case {index}");
        }
    }
}

#[test]
fn the_path_length_of_a_listed_authority_holds() {
    let ca = Authority::new("ca");
    let last = issuer(&ca, |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let server = trusting(&ca, &last.own);
    assert!(admits(&server, &ca, Some(&client(&last, PLAIN))));
    assert!(!admits(&server, &ca, Some(&client(&last.leaf("CN=below").issue_authority(), PLAIN))));
}

#[test]
fn a_certificate_that_is_itself_listed_serves_only_for_its_own_use() {
    let ca = Authority::new("ca");
    for (change, is_admitted) in [(PLAIN, true), (FOR_SERVERS, false)] {
        let leaf = client(&ca, change);
        assert_eq!(admits(&trusting(&ca, &leaf), &ca, Some(&leaf)), is_admitted);
    }
}

#[test]
fn one_marked_as_an_authority_needs_a_genuine_signature_and_its_dates() {
    let (ca, twin) = (Authority::new("ca"), Authority::new("ca"));
    let server = trusting(&ca, &ca.own);
    assert!(!admits(&server, &ca, Some(&client(&twin, MARKED_AS_AUTHORITY))));
    assert!(!admits(&server, &ca, Some(&ca.leaf("CN=old").expired().issue_authority().own)));
}

#[test]
fn each_flaw_gets_the_alert_that_nats_server_sends() {
    let (ca, twin) = (Authority::new("ca"), Authority::new("ca"));
    let below = |change| client(&issuer(&ca, change), PLAIN);
    let last = issuer(&ca, |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let flaws = [
        ("twin", client(&twin, PLAIN), "UnknownCA"),
        ("twin's CA:TRUE", client(&twin, MARKED_AS_AUTHORITY), "UnknownCA"),
        ("twin's intermediate", client(&issuer(&twin, PLAIN), PLAIN), "UnknownCA"),
        ("stranger", client(&Authority::new("other"), PLAIN), "UnknownCA"),
        ("no issuer", below(|params| params.is_ca = IsCa::ExplicitNoCa), "UnknownCA"),
        (
            "keyUsage",
            below(|params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
            "UnknownCA",
        ),
        ("expired", ca.leaf("CN=old").expired().issue(), "CertificateExpired"),
        (
            "lapsed issuer",
            client(&ca.leaf("CN=old").expired().issue_authority(), PLAIN),
            "CertificateExpired",
        ),
        ("for servers", client(&ca, FOR_SERVERS), "BadCertificate"),
        ("issuer for servers", below(FOR_SERVERS), "BadCertificate"),
        ("other names", below(FOR_OTHER_NAMES), "BadCertificate"),
        ("path length", client(&last.leaf("CN=below").issue_authority(), PLAIN), "BadCertificate"),
    ];
    let expect = |server: &Server, flaw: &str, leaf: &Leaf, alert: &str| {
        let socket = socket(server.addr()).unwrap();
        BufReader::new(&socket).read_line(&mut String::new()).unwrap();
        // It only reads, since a write might meet the closed socket before the alert is seen.
        let error = secure(socket, ca.client_config(Some(leaf)), "localhost").read(&mut [0]).unwrap_err();
        assert!(error.to_string().contains(&format!("fatal alert: {alert}")), "{flaw}: {error}");
    };
    let server = trusting(&ca, &ca.own);
    flaws.iter().for_each(|(flaw, leaf, alert)| expect(&server, flaw, leaf, alert));

    let (too_deep, for_servers) =
        (client(&last.leaf("CN=below").issue_authority(), PLAIN), issuer(&ca, FOR_SERVERS));
    expect(&trusting(&ca, &last.own), "listed path length", &too_deep, "BadCertificate");
    expect(
        &trusting(&ca, &for_servers.own),
        "listed for servers",
        &client(&for_servers, PLAIN),
        "BadCertificate",
    );
}

/// Whether the holder of `key` gets in with [`VERSION_1`], for each version of TLS.
fn admits_version_1(server: &Server, ca: &Authority, key: &PrivateKeyDer) -> Vec<bool> {
    let key = provider().key_provider.load_private_key(key.clone_key()).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_slice(VERSION_1).unwrap()], key);
    let identity = Arc::new(SingleCertAndKey::from(identity));
    let outcomes = ALL_VERSIONS.iter().map(|version| {
        let config = ClientConfig::builder_with_provider(provider().into());
        let config = config.with_protocol_versions(&[version]).unwrap().with_root_certificates(ca.roots());
        enter(server, config.with_client_cert_resolver(identity.clone()), "localhost").is_ok()
    });
    outcomes.collect()
}

#[test]
fn version_1_serves_the_holder_of_its_key_if_its_issuer_is_listed() {
    let (twin, key) = (Authority::new("ca"), PrivateKeyDer::from_pem_slice(VERSION_1).unwrap());
    let own = twin.server();
    let server = server(&block(&own, "ca.pem".as_ref())).file("ca.pem", VERSION_1_CA).start();
    assert_eq!(admits_version_1(&server, &twin, &key), [true; 2]);
    assert_eq!(admits_version_1(&server, &twin, &own.private_key()), [false; 2]);
    let server = gannet(&block(&own, twin.file())).start();
    assert_eq!(admits_version_1(&server, &twin, &key), [false; 2]);
    server.wait_for_log("another authority of the same name");
}
