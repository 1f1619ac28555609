//! Compression, TLS, WebSocket and proxies.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::time::Duration;

use gannet_testkit::certs::Authority;

use super::*;

#[test]
fn both_ends_wishes_decide_on_compression() {
    pairings(|a, b| {
        for (of_hub, cases) in [
            (
                "s2_fast",
                &[("s2_best", "s2_fast", "s2_best"), ("accept", "s2_fast", "s2_fast"), ("off", "off", "off")]
                    [..],
            ),
            ("accept", &[("s2_better", "s2_better", "s2_better"), ("accept", "off", "off")]),
            ("off", &[("s2_auto", "off", "off")]),
            (
                "{ mode: s2_auto, rtt_thresholds: ['30s', '40s'] }",
                &[("accept", "s2_uncompressed", "s2_fast"), ("s2_fast", "s2_uncompressed", "s2_fast")],
            ),
        ] {
            let hub = hub(a.server(""), &format!("compression: {of_hub}"));
            for (number, (of_leaf, at_hub, at_leaf)) in cases.iter().enumerate() {
                let leaf = leaf(
                    &format!("L{number}"),
                    b.server(""),
                    hub.leaf_url(0),
                    &format!("compression: {of_leaf}"),
                );
                exchange(&hub[0], &leaf[0]);
                let found = [link_to(&hub[0], &format!("L{number}0")), link_to(&leaf[0], "H0")];
                assert_eq!(
                    found.map(|link| link["compression"].clone()),
                    [*at_hub, *at_leaf],
                    "{of_hub}, {of_leaf}"
                );
            }
        }
    });
}

#[test]
fn tls_comes_after_info_or_first() {
    pairings(|a, b| {
        let authority = Authority::new("ca");
        let (own, trust) = (authority.server(), format!("ca_file: {:?}", authority.file()));
        for (of_hub, of_leaves) in [("false", &[false][..]), ("true", &[true]), ("'300ms'", &[true, false])] {
            let hub = hub(a.server(""), &format!("tls {{ {}, handshake_first: {of_hub} }}", own.config()));
            for is_first in of_leaves {
                let keys = format!("tls {{ {trust}, handshake_first: {is_first} }}");
                exchange(&hub[0], &leaf(&format!("L{is_first}"), b.server(""), hub.leaf_url(0), &keys)[0]);
            }
        }
    });
}

#[test]
fn a_leaf_logs_in_only_where_it_trusts_the_certificate() {
    pairings(|a, b| {
        let (authority, other) = (Authority::new("ca"), Authority::new("other"));
        let secured = hub(a.server(""), &format!("tls {{ {} }}", authority.server().config()));
        let (misnamed, plain) = (authority.leaf("CN=x").dns("x.test").issue(), hub(a.server(""), ""));
        let misnamed = hub(a.server(""), &format!("tls {{ {} }}", misnamed.config()));
        let trusting = |authority: &Authority| format!("tls {{ ca_file: {:?} }}", authority.file());
        for (hub, keys, complaint) in [
            (&secured, String::new(), "handshake error"),
            (&secured, trusting(&other), "handshake error"),
            (&misnamed, trusting(&authority), "handshake error"),
            (
                &plain,
                trusting(&authority),
                if b.is_gannet() { "offers none" } else { "TLS Handshake Failure" },
            ),
        ] {
            leaf("L", b.server(""), hub.leaf_url(0), &keys)[0].wait_for_log(complaint);
            assert!(links(&hub[0]).is_empty());
        }
        exchange(&misnamed[0], &leaf("L", b.server(""), misnamed.leaf_url(0), "tls { insecure: true }")[0]);
    });
}

#[test]
fn a_leafs_certificate_names_its_user() {
    pairings(|a, b| {
        let authority = Authority::new("ca");
        let tls = format!("tls {{ {}, verify_and_map: true }}", authority.server().config());
        let [known, unknown] = ["CN=edge", "CN=stranger"].map(|name| authority.leaf(name).issue());
        for (config, logins) in [
            ("accounts { A {} }", "authorization { users: [{ user: 'CN=edge', account: A }] }"),
            ("accounts { A { users: [{ user: 'CN=edge' }] } }", ""),
        ] {
            let hub = hub(a.server(config), &format!("{tls}\n{logins}"));
            let start =
                |name, keys: String| leaf(name, b.server(""), hub.leaf_url(0), &format!("tls {{ {keys} }}"));
            start("U", unknown.config())[0].wait_for_log("Authorization Violation");
            let _bare = start("N", format!("ca_file: {:?}", authority.file()));
            hub[0].wait_for_log("handshake error");
            let _leaf = start("K", known.config());
            assert_eq!(link_to(&hub[0], "K0")["account"], "A");
            assert_eq!(links(&hub[0]).len(), 1);
        }
    });
}

#[test]
fn a_leaf_comes_by_websocket() {
    pairings(|a, b| {
        let authority = Authority::new("ca");
        let (own, trust) = (authority.server(), format!("tls {{ ca_file: {:?} }}", authority.file()));
        for (scheme, of_hub, of_leaf) in
            [("ws", "no_tls: true".into(), ""), ("wss", format!("tls {{ {} }}", own.config()), &*trust)]
        {
            let hub = hub(
                a.server(&format!("websocket {{ listen: '127.0.0.1:-1', compression: true, {of_hub} }}")),
                "",
            );
            for (name, path, keys) in [
                ("P", "", "compression: s2_fast"),
                ("D", "/behind/a/proxy", "ws_compression: true"),
                ("U", "/x/", "ws_no_masking: true, compression: off"),
            ] {
                let url = format!("{scheme}://{}{path}", hub[0].websocket_addr());
                let leaf = leaf(name, b.server(""), url, &format!("{keys}\n{of_leaf}"));
                exchange(&hub[0], &leaf[0]);
                let compression = if name == "P" { "s2_fast" } else { "off" };
                assert_has(&link_to(&leaf[0], "H0"), json!({"websocket": true, "compression": compression}));
            }
        }
    });
}

#[test]
fn a_user_may_be_for_websocket_leaves_only() {
    pairings(|a, b| {
        let config = "websocket { listen: '127.0.0.1:-1', no_tls: true, no_auth_user: guest }, accounts {
            A { users: [{ user: web, password: web, allowed_connection_types: [LEAFNODE_WS] }
                        { user: tcp, password: tcp, allowed_connection_types: [LEAFNODE, WEBSOCKET] }] }
            B { users: [{ user: guest }] }
        }";
        let hub = hub(a.server(config), "");
        let start =
            |name, login| leaf(name, b.server(""), format!("ws://{login}{}", hub[0].websocket_addr()), "");
        start("T", "tcp:tcp@")[0].wait_for_log("Authorization Violation");
        let _leaves = [start("W", "web:web@"), start("G", "")];
        assert_eq!(["W0", "G0"].map(|name| link_to(&hub[0], name)["account"].clone()), ["A", "B"]);
        assert_eq!(account_for(&hub, |_| json!({})).unwrap_err(), VIOLATION);
    });
}

#[test]
fn a_leaf_goes_through_an_http_proxy() {
    pairings(|a, b| {
        let authority = Authority::new("ca");
        let (hub, proxy) =
            (hub(a.server(""), &format!("tls {{ {} }}", authority.server().config())), MockPort::new());
        let keys = format!(
            "tls {{ ca_file: {:?} }}, proxy {{ url: 'http://{}', username: u, password: p, timeout: '20s' }}",
            authority.file(),
            proxy.addr()
        );
        let leaf = leaf("L", b.server(""), hub.leaf_url(0), &keys);
        let ask = |answer| {
            let mut end = proxy.accept();
            let head: Vec<_> =
                std::iter::repeat_with(|| end.read_line()).take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], format!("CONNECT {} HTTP/1.1", hub.plan.leaf_addr(0)));
            assert!(head.contains(&"Proxy-Authorization: Basic dTpw".into()), "{head:?}");
            end.send(answer);
            end.0.into_inner()
        };
        ask("HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n");
        leaf[0].wait_for_log("proxy CONNECT failed");
        let ends = [ask("HTTP/1.1 200 OK\r\n"), TcpStream::connect(hub.plan.leaf_addr(0)).unwrap()];
        for [mut from, mut to] in [[0, 1], [1, 0]].map(|way| way.map(|at| ends[at].try_clone().unwrap())) {
            std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        }
        exchange(&hub[0], &leaf[0]);
    });
}

/// Passes on what has come, and says whether both ends are still there.
fn pass_on(from: &mut impl Read, to: &mut impl Write) -> bool {
    let mut buffer = [0; 1 << 16];
    match from.read(&mut buffer) {
        Ok(count) => count > 0 && to.write_all(&buffer[..count]).and_then(|()| to.flush()).is_ok(),
        Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
    }
}

#[test]
fn a_leaf_goes_through_an_https_proxy_that_it_trusts() {
    pairings(|a, b| {
        let [of_proxy, of_hub] = ["proxy", "hub"].map(Authority::new);
        let trusting = |authority: &Authority| format!("tls {{ ca_file: {:?} }}", authority.file());
        for (hub_keys, leaf_keys) in [
            (String::new(), String::new()),
            (format!("tls {{ {} }}", of_hub.server().config()), trusting(&of_hub)),
        ] {
            let (hub, proxy) = (hub(a.server(""), &hub_keys), MockPort::new());
            let keys = format!("url: 'https://{}', timeout: '20s', {}", proxy.addr(), trusting(&of_proxy));
            let leaf = leaf("L", b.server(""), hub.leaf_url(0), &format!("proxy {{ {keys} }}\n{leaf_keys}"));
            assert!(proxy.accept().secure(&of_hub.server()).read_line(&mut String::new()).is_err());
            if b.is_gannet() {
                leaf[0].wait_for_log(&format!("no connection to the proxy at {}: TLS", proxy.addr()));
            }
            let mut near = proxy.accept().secure(&of_proxy.server());
            let head: Vec<_> =
                near.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], format!("CONNECT {} HTTP/1.1", hub.plan.leaf_addr(0)));
            let (mut near, mut far) = (near.into_inner(), TcpStream::connect(hub.plan.leaf_addr(0)).unwrap());
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for socket in [&near.sock, &far] {
                socket.set_read_timeout(Some(Duration::from_millis(2))).unwrap();
            }
            std::thread::spawn(move || while pass_on(&mut near, &mut far) && pass_on(&mut far, &mut near) {});
            exchange(&hub[0], &leaf[0]);
        }
    });
}

#[test]
fn a_remote_that_has_had_tls_does_not_log_in_without() {
    let authority = Authority::new("ca");
    let mut hub = hub(gannet(""), &format!("tls {{ {} }}", authority.server().config()));
    let leaf = leaf("L", gannet("").env("SSL_CERT_FILE", authority.file()), hub.leaf_url(0), "");
    exchange(&hub[0], &leaf[0]);
    hub.reload(|plan| plan.hub(""));
    hub[0].kill();
    hub[0].restart();
    leaf[0].wait_for_log("the other end offers none");
    assert!(links(&hub[0]).is_empty());
}
