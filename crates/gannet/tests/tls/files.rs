//! Certificates and keys as people save them, and as they damage them.

use std::fs::read_to_string;

use base64::prelude::{BASE64_STANDARD, Engine};
use gannet_testkit::certs::{Authority, Leaf};
use gannet_testkit::{Builder, wait_for_route};

use crate::{admits, assert_has, gannet, refusal, tls};

fn with_files(cert: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Builder {
    gannet("tls { cert_file: c.pem, key_file: k.pem }").file("c.pem", cert).file("k.pem", key)
}

fn texts(leaf: &Leaf) -> (String, String) {
    (read_to_string(&leaf.cert_file).unwrap(), read_to_string(&leaf.key_file).unwrap())
}

fn section(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

#[test]
fn untidy_files_read_like_clean_ones() {
    let ca = Authority::new("ca");
    let leaf = ca.leaf("CN=branch").issue_authority().server();
    let (cert, key) = texts(&leaf);
    let habits: [fn(&str) -> String; 4] = [
        |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n").replace("\n-----BEGIN", "\n\u{feff}-----BEGIN"))
        },
        |text| text.replace('\n', "  \n\n    "),
        |text| format!("Bag Attributes\n  friendlyName: é\n{text}\nthe end"),
        |text| text.replace("-----\n-----BEGIN", "----------BEGIN").trim_end().into(),
    ];
    let mut files: Vec<_> = habits.iter().map(|habit| (habit(&cert), habit(&key))).collect();
    files.extend([format!("{key}{cert}"), format!("{cert}{key}")].map(|both| (both.clone(), both)));
    // In PKCS #8 on P-256, the SEC 1 key follows 29 bytes of wrapping.
    let sec1 = section("EC PRIVATE KEY", &leaf.key.serialize_der()[29..]);
    // As Java writes it, without the public point: the algorithm, and then a version and the secret alone.
    let der = leaf.key.serialize_der();
    let bare = [b"\x30\x41", &der[3..27], b"\x04\x27\x30\x25", &der[31..68]].concat();
    files.push((cert.clone(), section("PRIVATE KEY", &bare)));
    files.push((cert, section("EC PARAMETERS", b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07") + &sec1));
    for (index, (cert, key)) in files.into_iter().enumerate() {
        assert!(admits(&with_files(cert, key).start(), &ca, None), "case {index}");
    }
}

#[test]
fn one_self_signed_rsa_certificate_serves_a_whole_cluster() {
    let config = "cluster { name: C, listen: '127.0.0.1:-1', tls { cert_file: a.pem, key_file: a.pem, ca_file: a.pem } }";
    let server = || crate::server(config).file("a.pem", include_str!("self_signed_rsa.pem"));
    let seed = server().start();
    let caller = server().args(["--routes", &format!("tls://{}", seed.route_addr())]).start();
    wait_for_route(&mut seed.client(), &mut caller.client());
}

#[test]
fn the_check_and_the_start_name_what_is_wrong_with_a_file() {
    let ca = Authority::new("ca");
    let leaf = ca.server();
    let ((cert, key), (_, other_key)) = (texts(&leaf), texts(&ca.server()));
    let utf16: Vec<u8> = format!("\u{feff}{cert}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let legacy = key.replace("KEY-----\nM", "KEY-----\nProc-Type: 4,ENCRYPTED\n\nM");
    let secret = key.lines().nth(2).unwrap().to_owned();
    for (builder, expected) in [
        (gannet("tls { cert_file: none.pem, key_file: none.pem }"), "cannot read cert_file \"none.pem\""),
        (gannet("tls { cert_file: '.', key_file: '.' }"), "cannot read cert_file \".\""),
        (with_files(&*cert, other_key), "key_file \"k.pem\" is not the key of \"CN=server\""),
        (with_files(&*key, &*cert), "cert_file \"c.pem\" has no section that starts -----BEGIN CERTIFICATE"),
        (with_files(&*cert, &*cert), "has no private key"),
        (with_files(&*cert, key.replace("PRIVATE", "ENCRYPTED PRIVATE")), "\"k.pem\" is encrypted"),
        (with_files(&*cert, legacy), "\"k.pem\" is encrypted"),
        (with_files(&*cert, &key[..key.len() - 40]), "is cut short"),
        (with_files(&*cert, section("PRIVATE KEY", b"no key")), "none of the kinds that serve"),
        (with_files(&cert[..200], &*key), "certificate 1 of cert_file \"c.pem\": its PEM is cut short"),
        (with_files(section("CERTIFICATE", b"junk"), &*key), "not valid X.509"),
        (with_files(leaf.chain[0].to_vec(), &*key), "is binary (DER"),
        (with_files(utf16, &*key), "is UTF-16"),
        (gannet("tls { verify: true }"), "there is no certificate"),
        (gannet(&tls(&leaf, "ocsp_peer: true")), "requires TLS verify"),
        (
            gannet(&format!("cluster {{ port: -1, {} }}", tls(&leaf, "ca_file: no.pem"))),
            "TLS for routes: cannot read ca_file",
        ),
    ] {
        for output in [refusal(builder.clone().args(["-t"])), refusal(builder)] {
            assert_has(&output, expected);
            assert!(!output.contains(&secret));
        }
    }
}

#[test]
fn a_certificate_that_has_expired_is_served_with_a_warning() {
    let leaf = Authority::new("ca").leaf("CN=old").expired().issue();
    assert_has(&gannet(&tls(&leaf, "")).start().wait_for_log("expired on Jan  1 00:00:00 2001"), "[WRN]");
}
