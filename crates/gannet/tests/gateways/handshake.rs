//! Who is admitted, and what the others are told.

use gannet_testkit::RawClient;
use gannet_testkit::links::Plan;
use serde_json::json;

use crate::{expect_link, gannet, last_words, pairings, pose_as, site};

#[test]
fn the_port_says_what_it_is_and_refuses_clients() {
    pairings(|a, _| {
        let a = site("A", a, "advertise: front").start();
        let mut client = RawClient::open(a.plan.gateway_addr(0));
        let (info, url) = (client.info(), format!("front:{}", a.plan.gateway_addr(0).port()));
        let shown =
            ["gateway", "gateway_url", "gateway_urls", "gateway_iom", "gateway_nrp"].map(|key| &info[key]);
        assert_eq!(json!(shown), json!(["A", url, [url], true, true]));
        assert_eq!(a[0].client().info()["cluster"], "A");
        client.send("CONNECT {\"lang\":\"rust\",\"verbose\":false}\r\n");
        assert_eq!(last_words(&mut client), "-ERR 'attempted to connect to gateway port'");
    });
}

#[test]
fn a_login_comes_from_the_url_or_else_from_the_own_authorization() {
    pairings(|a, b| {
        let login = |password| format!("authorization {{ user: peer, password: {password} }}");
        let (a, c) = (site("A", a, &login("shared")).start(), site("C", b, &login("other")));
        let b = site("B", b, &login("shared")).gateway_to("A", a.plan.gateway_urls(), "").start();
        expect_link(&a[0], &b[0]);

        let url = |password| [format!("nats://peer:{password}@{}", a.plan.gateway_addr(0))];
        let mut c = c.gateway_to("A", url("s3cret"), "").start();
        a[0].wait_for_log("authentication error");
        c[0].wait_for_log("Authorization Violation");
        assert!(!a[0].log().contains("from \"C\"") && !(a[0].log() + &c[0].log()).contains("s3cret"));
        c[0].kill();
        let _c = c.plan.clone().gateway_to("A", url("shared"), "").start();
        a[0].wait_for_log("Inbound gateway connection from \"C\"");
    });
}

#[test]
fn a_wrong_name_or_port_is_explained_at_both_ends() {
    pairings(|kind, b| {
        let a = site("A", kind, "").start();
        let b = site("B", b, "")
            .gateway_to("X", a.plan.gateway_urls(), "")
            .gateway_to("Y", [a[0].url()], "")
            .start();
        b[0].wait_for_log("Failing connection to gateway \"X\", remote gateway name is \"A\"");
        b[0].wait_for_log("Attempt to connect to gateway \"Y\" using wrong port");
        // nats-server takes any line before CONNECT for a failed login.
        a[0].wait_for_log(if kind.is_gannet() {
            "rejected, wanted to connect to"
        } else {
            "authentication error"
        });
    });
}

#[test]
fn two_servers_of_one_name_are_not_linked() {
    pairings(|a, b| {
        let a = site("A", a, "").start();
        let entry = format!("{{ name: A, url: '{}' }}", a.plan.gateway_urls()[0]);
        let config =
            format!("server_name: A0, gateway {{ name: B, listen: '127.0.0.1:-1', gateways: [{entry}] }}");
        b.server(&config).start().wait_for_log("Remote server has a duplicate name: \"A0\"");
    });
}

#[test]
fn a_caller_that_breaks_the_rules_costs_only_itself() {
    let a = Plan::new("A", gannet()).gateway("authorization { timeout: 60 }").start();
    let b = Plan::new("B", gannet()).gateway_to("A", a.plan.gateway_urls(), "").start();
    for (cluster, fields, reason) in [
        ("A", json!({}), "this cluster's own"),
        ("a b", json!({}), "is no name"),
        ("C", json!({"gateway": "D"}), "is no name"),
        ("C", json!({"gateway_iom": false}), "older than nats-server 2.9"),
        ("C", json!({"server_name": "A0"}), "duplicate name"),
        ("C", json!({"gateway_urls": 5}), "Unknown Protocol Operation"),
    ] {
        let error = last_words(&mut pose_as(cluster, &a.plan, fields));
        assert!(error.contains(reason), "{cluster}: {error}");
    }
    for (line, reason) in [("RS+ $G a", "interest on its outbound"), ("INFO {\"gateway\":\"D\"}", "rejected")]
    {
        let mut peer = pose_as("C", &a.plan, json!({}));
        peer.send(format!("{line}\r\n"));
        assert!(last_words(&mut peer).contains(reason), "{line}");
    }
    expect_link(&a[0], &b[0]);
}

#[test]
fn a_caller_that_says_nothing_is_timed_out_and_costs_only_itself() {
    let a = Plan::new("A", gannet()).gateway("authorization { timeout: 0.5 }").start();
    let b = Plan::new("B", gannet()).gateway_to("A", a.plan.gateway_urls(), "").start();
    let mut silent = RawClient::open(a.plan.gateway_addr(0));
    assert_eq!(last_words(&mut silent), "-ERR 'Authentication Timeout'");
    expect_link(&a[0], &b[0]);
}

#[test]
fn a_peer_that_answers_no_ping_is_dropped() {
    pairings(|a, _| {
        let a = site("A", a, "ping_interval: '100ms', ping_max: 2").start();
        assert_eq!(last_words(&mut pose_as("C", &a.plan, json!({}))), "-ERR 'Stale Connection'");
    });
}

#[test]
fn a_peer_that_reads_nothing_is_dropped_at_the_blocks_write_deadline() {
    let a = Plan::new("A", gannet()).gateway("write_deadline: '200ms'").start();
    let (_peer, mut client) = (pose_as("C", &a.plan, json!({})), a[0].client());
    a[0].wait_for_log("Inbound gateway connection from \"C\"");
    // It is told of all this interest, which is more than the sockets hold.
    (0..3000).for_each(|number| client.subscribe(&format!("{number:x>4000}"), &number.to_string()));
    a[0].wait_for_log("WriteDeadline of 200ms exceeded");
    client.flush();
}

#[test]
fn an_open_port_is_warned_of() {
    let start = |keys: &str| gannet().config(format!("gateway {{ name: A, port: -1, {keys} }}")).start();
    let (open, closed) = (start(""), start("authorization { user: u, password: p }"));
    assert!(open.log().contains("(gateways)") && !closed.log().contains("(gateways)"));
}

#[test]
fn a_side_channel_needs_the_login_too() {
    let hash = "$2a$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm";
    let login = format!("authorization {{ user: peer, password: '{hash}', timeout: 20 }}");
    let a = Plan::new("A", gannet()).gateway(&login).start();
    for (pass, answer) in [("hunter2", "+OK"), (hash, "-ERR 'Authorization Violation'")] {
        let mut peer = RawClient::open(a.plan.gateway_addr(0));
        let connect = json!({"gateway": "B", "user": "peer", "pass": pass, "gannet_side_channel": true});
        peer.send(format!("CONNECT {connect}\r\n"));
        peer.expect_line(answer);
    }
}
