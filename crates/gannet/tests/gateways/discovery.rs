//! Finding the other clusters and their servers, and finding them again.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use gannet_testkit::links::{Cable, Plan};
use gannet_testkit::{PATIENCE, RawClient, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{expect_link, gannet, last_words, pairings, pose_as, site};

fn first_url(plan: &Plan) -> [String; 1] {
    [plan.gateway_urls().remove(0)]
}

#[test]
fn one_url_links_every_server_of_three_clusters() {
    pairings(|a, b| {
        let seed = site("A", a, "").servers(2).start();
        let join =
            |name, kind| site(name, kind, "").servers(2).gateway_to("A", first_url(&seed.plan), "").start();
        let (b, c) = (join("B", b), join("C", a));
        for (one, other) in [(&seed, &b), (&seed, &c), (&b, &c)] {
            (0..2).for_each(|index| expect_link(&one[index], &other[index]));
        }
    });
}

#[test]
fn a_server_that_joins_later_learns_of_the_clusters_by_its_routes() {
    pairings(|a, b| {
        let plan = site("A", a, "").servers(2);
        let first = a.server(&plan.config(0)).start();
        let other = site("B", a, "").gateway_to("A", first_url(&plan), "").start();
        expect_link(&first, &other[0]);
        expect_link(&b.server(&plan.config(1)).start(), &other[0]);
    });
}

#[test]
fn a_link_moves_to_a_server_that_was_only_told_of() {
    pairings(|a, b| {
        let plan = site("A", a, "").servers(2);
        let mut first = a.server(&plan.config(0)).start();
        let other = site("B", b, "").gateway_to("A", first_url(&plan), "").start();
        expect_link(&first, &other[0]);
        let second = a.server(&plan.config(1)).start();
        expect_link(&second, &other[0]);
        first.kill();
        expect_link(&second, &other[0]);
        let urls = || RawClient::open(plan.gateway_addr(1)).info()["gateway_urls"].clone();
        wait_until("the lost server to be left out", || urls() == json!([plan.gateway_addr(1)]));
    });
}

#[test]
fn either_side_may_start_late_or_again() {
    pairings(|a, b| {
        let late = site("A", a, "");
        let mut b = site("B", b, "").gateway_to("A", late.gateway_urls(), "").start();
        b[0].wait_for_log("Error connecting to explicit gateway \"A\"");
        let mut a = late.start();
        expect_link(&a[0], &b[0]);
        a[0].kill();
        a[0].restart();
        expect_link(&a[0], &b[0]);
        assert!(b[0].stop().success());
        a[0].wait_for_log("Error connecting to implicit gateway \"B\"");
        b[0].restart();
        expect_link(&a[0], &b[0]);
    });
}

#[test]
fn reject_unknown_cluster_admits_only_those_listed() {
    pairings(|a, b| {
        let known = site("B", b, "");
        let a =
            site("A", a, "reject_unknown_cluster: true").gateway_to("B", known.gateway_urls(), "").start();
        let b = known.start();
        expect_link(&a[0], &b[0]);
        let error = last_words(&mut pose_as("C", &a.plan, json!({})));
        assert_eq!(error, "-ERR 'Connection to gateway \"A\" rejected'");
        a[0].wait_for_log("Rejecting connection from gateway \"C\"");
    });
}

#[test]
fn a_cluster_that_is_only_hearsay_is_dialled_as_often_as_connect_retries_says() {
    let a = Plan::new("A", gannet().config("connect_error_reports: 1, reconnect_error_reports: 1"));
    let a = a.gateway("connect_retries: 1").start();
    let mut b = Plan::new("B", gannet()).gateway_to("A", a.plan.gateway_urls(), "").start();
    expect_link(&a[0], &b[0]);
    b[0].kill();
    a[0].wait_for_log("Gateway \"B\" is forgotten");
    assert_eq!(a[0].log().matches("Error connecting to implicit gateway").count(), 2);
}

#[test]
fn two_clusters_that_lost_each_other_are_introduced_again() {
    let seed = Plan::new("A", gannet()).gateway("ping_interval: '100ms', ping_max: 100").start();
    let [(b, to_b), (c, to_c)] = ["B", "C"].map(|name| {
        let plan = Plan::new(name, gannet()).gateway_to("A", seed.plan.gateway_urls(), "");
        let cable = Cable::to(plan.gateway_addr(0));
        (plan.gateway(&format!("advertise: '{}'", cable.addr())).start(), cable)
    });
    expect_link(&b[0], &c[0]);
    [&to_b, &to_c].into_iter().for_each(Cable::cut);
    b[0].wait_for_log("Gateway \"C\" is forgotten");
    c[0].wait_for_log("Gateway \"B\" is forgotten");
    [&to_b, &to_c].into_iter().for_each(Cable::restore);
    expect_link(&b[0], &c[0]);
}

#[test]
fn the_login_for_one_cluster_goes_to_no_address_that_another_names() {
    let absent = Plan::new("B", gannet()).gateway_addr(0);
    let a = Plan::new("A", gannet()).gateway_to("B", [format!("nats://peer:s3cret@{absent}")], "").start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _caller = pose_as("B", &a.plan, json!({"gateway_urls": [listener.local_addr().unwrap()]}));
    listener.set_nonblocking(true).unwrap();
    let (mut socket, _) = wait_for("a call", || listener.accept().ok());
    socket.set_nonblocking(false).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "INFO {}\r\n", json!({"server_id": "X", "gateway": "B", "gateway_iom": true})).unwrap();
    let line = BufReader::new(&socket).lines().next().unwrap().unwrap();
    let connect: Value = serde_json::from_str(line.strip_prefix("CONNECT ").unwrap()).unwrap();
    assert_eq!((&connect["gateway"], &connect["pass"]), (&json!("A"), &Value::Null));
}
