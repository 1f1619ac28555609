//! The lines of the handshake, and who is turned away.

use super::*;

#[test]
fn a_hub_introduces_itself_and_tells_a_leaf_its_account_and_permissions() {
    pairings(|kind, _| {
        let config = "max_payload: 5000, jetstream { domain: core }, system_account: S, accounts {
            A { users: [{ user: a, password: a, permissions: { publish: 'up.>', subscribe: { deny: secret } } }] }
            S { users: [{ user: s, password: s }] }
        }";
        let hub = hub(kind.server(config).jetstream(), "");
        let address = hub.plan.leaf_addr(0);
        let mut mock = knock(&hub, |_| json!({"user": "a", "pass": "a"}));
        let always = json!({
            "server_name": "H0", "version": "2.15.3", "proto": 3, "host": "127.0.0.1", "port": address.port(),
            "headers": true, "auth_required": true, "max_payload": 5000, "jetstream": true, "api_lvl": 5,
            "domain": "core", "ip": address, "leafnode_urls": [address], "info_on_connect": true,
            "client_id": mock.info()["client_id"].as_u64().unwrap(), "tls_required": null, "cluster": null,
        });
        assert_has(mock.info(), merged(always.clone(), json!({"compression": "s2_auto"})));
        assert_eq!(mock.info()["nonce"].as_str().unwrap().len(), 15);
        let welcome = answer(&mut mock).unwrap();
        assert_has(&welcome, always);
        let terms = json!({
            "connect_info": true, "remote_account": "A", "acc_is_sys": null, "nonce": null, "compression": null,
            "export": {"allow": ["up.>"]}, "import": {"deny": ["secret"]},
        });
        assert_has(&welcome, terms);
        let welcome = answer(&mut knock(&hub, |_| json!({"user": "s", "pass": "s"}))).unwrap();
        assert_has(&welcome, json!({"acc_is_sys": true, "import": null, "export": null}));
    });
}

#[test]
fn a_leaf_introduces_itself() {
    pairings(|kind, _| {
        let port = MockPort::new();
        let config = "jetstream { domain: edge }, accounts { A { jetstream: enabled } }";
        let keys = "account: A, hub: true, request_isolation: true, deny_imports: ['no.>']";
        let _leaf =
            leaf("L", kind.server(config).jetstream(), format!("nats://u:p%40@{}", port.addr()), keys);
        let wanted = json!({
            "name": "L0", "cluster": "L0", "version": "2.15.3", "protocol": 3, "user": "u", "pass": "p@",
            "auth_token": null, "domain": "edge", "jetstream": true, "headers": true, "is_hub": true,
            "isolate": true, "deny_pub": ["no.>"], "remote_account": "A", "compress_mode": "not supported",
        });
        assert_has(&port.greet().1, wanted);
    });
}

#[test]
fn a_caller_that_does_not_belong_is_told_why() {
    pairings(|kind, _| {
        let plan = Plan::new("H", kind.server("")).cluster("");
        let hub = plan.hub("min_version: '2.10.2', authorization { timeout: 60 }").start();
        for (fields, text) in [
            (json!({"lang": "go"}), "attempted to connect to leaf node port"),
            (json!({"gateway": "G"}), r#"Rejecting connection from gateway "G" on the leafnode port"#),
            (json!({"cluster": "H"}), "remote leafnode has same cluster name"),
            (json!({"cluster": "a b"}), "cluster name cannot contain spaces"),
            (json!({"cluster": "_"}), "cluster name is reserved"),
            (
                json!({"version": "2.9.30"}),
                r#"connection rejected since minimum version required is "2.10.2""#,
            ),
            (json!({"version": null}), r#"connection rejected since minimum version required is "2.10.2""#),
        ] {
            assert_eq!(last_words(&mut knock(&hub, |_| fields)), [format!("-ERR '{text}'")]);
        }
        assert_eq!(account_for(&hub, |_| json!({"version": "2.10.2-dev"})).unwrap(), "$G");
        if kind.is_gannet() {
            hub[0].wait_for_log(r#"and the leaf has "2.9.30"; upgrade it"#);
            // Routes would carry these in their lines.
            for name in ["a\r\nRS+\t$G\t>".to_owned(), "x".repeat(257)] {
                assert!(account_for(&hub, |_| json!({"cluster": name})).is_err());
            }
        }
    });
}

#[test]
fn a_caller_that_says_nothing_is_timed_out() {
    pairings(|kind, _| {
        let hub = hub(kind.server(""), "authorization { timeout: 1 }");
        let mut silent = RawClient::open(hub.plan.leaf_addr(0));
        assert_eq!(last_words(&mut silent), ["-ERR 'Authentication Timeout'"]);
    });
}

#[test]
fn a_leaf_that_connects_again_replaces_its_old_link_and_no_other() {
    pairings(|kind, _| {
        let hub = hub(kind.server(""), "");
        let join = |name: &str, account: &str| {
            let mut mock = knock(&hub, |_| json!({"name": name, "cluster": "L", "remote_account": account}));
            answer(&mut mock).unwrap();
            mock
        };
        let (mut old, _others) = (join("L0", "A"), [join("L1", "A"), join("L0", "B")]);
        let _new = join("L0", "A");
        assert_eq!(last_words(&mut old), ["-ERR 'Duplicate Remote LeafNode Connection'"]);
        wait_for_links(&hub[0], 3);
    });
}

/// The caller sends no probe, as when both links come about at once.
#[test]
fn a_caller_from_the_cluster_of_the_servers_own_hub_is_a_loop() {
    let hub = Plan::new("H", gannet("")).cluster("").hub("").start();
    let middle = Plan::new("M", gannet("").monitoring()).hub("").remote([hub.leaf_url(0)], "").start();
    let first = link_to(&middle[0], "H0")["id"].take();
    let errors = last_words(&mut knock(&middle, |_| json!({"name": "H1", "cluster": "H"})));
    assert!(matches!(&errors[..], [error] if error.contains("Loop detected")), "{errors:?}");
    wait_for_links(&middle[0], 1);
    assert_eq!(link_to(&middle[0], "H0")["id"], first);
}

#[test]
fn a_remote_that_names_another_port_gets_no_login() {
    pairings(|a, b| {
        let other = Plan::new("H", a.server("")).cluster("").start();
        for address in [other[0].addr(), other[0].route_addr()] {
            let leaf = leaf("L", b.server(""), format!("nats://u:hunter2@{address}"), "");
            leaf[0].wait_for_log("attempted to connect to wrong port");
            assert!(!leaf[0].log().contains("hunter2"));
        }
    });
}

#[test]
fn a_hub_that_says_nothing_is_given_up_and_tried_again() {
    pairings(|kind, _| {
        let port = MockPort::new();
        let leaf = leaf("L", kind.server(""), port.url(), "first_info_timeout: '100ms'");
        for _ in 0..2 {
            assert_eq!(port.accept().read_line(), "");
        }
        if kind.is_gannet() {
            leaf[0].wait_for_log("no INFO came within 100ms");
        }
    });
}

/// The remote whose login is merely refused serves as the clock.
#[test]
fn a_mistake_that_lasts_is_not_tried_again_soon() {
    pairings(|kind, _| {
        let errors = [
            r#"Loop detected for leafnode account="$G". Delaying attempt to reconnect for 30s"#,
            "remote leafnode has same cluster name",
            r#"connection rejected since minimum version required is "9.0.0""#,
        ];
        let (ports, clock) = (errors.map(|_| MockPort::new()), MockPort::new());
        let remote = |plan: Plan, port: &MockPort| plan.remote([port.url()], "first_info_timeout: '20s'");
        let _leaf = ports.iter().chain([&clock]).fold(Plan::new("L", kind.server("")), remote).start();
        for (port, error) in ports.iter().zip(errors) {
            let mut end = port.greet().0;
            end.send_info(json!({"connect_info": true, "remote_account": "$G"}));
            end.send(&format!("-ERR '{error}'"));
            end.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
            while !end.read_line().is_empty() {}
        }
        (0..5).for_each(|_| clock.greet().0.send(VIOLATION));
        assert_eq!(ports.map(|port| port.is_called()), [false; 3]);
    });
}

#[test]
fn an_error_that_the_hub_survives_does_not_end_the_link() {
    pairings(|kind, _| {
        let port = MockPort::new();
        let leaf = leaf("L", kind.server(""), port.url(), "");
        let mut end = port.greet().0;
        end.send_info(json!({"connect_info": true, "remote_account": "$G"}));
        end.send("-ERR 'maximum subscriptions exceeded'");
        leaf[0].wait_for_log("maximum subscriptions exceeded");
        end.ping();
    });
}
