//! Links that are down, refused or flapping, as each end sees them.

use gannet_testkit::certs::Authority;
use gannet_testkit::links::{Cable, Plan, Site};

use crate::support::*;

fn plan(name: &str) -> Plan {
    Plan::new(name, Builder::exactly(env!("CARGO_BIN_EXE_gannet")).monitoring())
}

const LOGIN: &str = "authorization { user: edge, password: right-s3cret }";

fn await_metric(server: &Server, series: &str, value: f64) {
    wait_until(series, || metric(server, series) == Some(value));
}

#[track_caller]
fn assert_no_secret(server: &Server) {
    for path in ["/doctor?all=1", "/metrics", "/console/links", "/varz"] {
        assert!(!server.get(path).body.contains("s3cret"), "{path}");
    }
}

#[test]
fn a_leaf_whose_hub_is_away_says_so_once() {
    let hub = plan("H").hub("");
    let leaf = plan("L").remote([hub.leaf_url(0)], "").start();
    let about = format!("warning link-down: the leaf remote of account $G at {}", hub.leaf_url(0));
    expect(&leaf[0], USUAL, &[&about, "refused", "start the server there"]);
    assert_eq!(findings(&leaf[0], USUAL).len(), 1);
    assert_eq!(metric(&leaf[0], r#"gannet_links_down{kind="leaf"}"#), Some(1.0));
    assert_eq!(leaf[0].get("/console/links").json()["rows"][0]["state"], "down");
    let hub = hub.start();
    await_metric(&hub[0], r#"gannet_links{kind="leaf"}"#, 1.0);
    [&hub[0], &leaf[0]].into_iter().for_each(|server| expect_none(server, USUAL));
    assert_eq!(leaf[0].get("/console/links").json()["rows"][0]["state"], "outbound");
}

#[test]
fn a_cluster_that_has_only_started_later_leaves_no_finding() {
    let west = plan("W").gateway("");
    let east = plan("E").gateway_to("W", west.gateway_urls(), "").start();
    expect(&east[0], USUAL, &["warning link-down: the gateway to cluster \"W\"", "refused"]);
    let west = west.start();
    await_metric(&east[0], r#"gannet_links{kind="gateway"}"#, 2.0);
    [&east[0], &west[0]].into_iter().for_each(|server| expect_none(server, USUAL));
}

#[test]
fn a_leafs_wrong_password_shows_at_both_ends() {
    let hub = plan("H").hub(LOGIN).start();
    let url = |password| [format!("nats://edge:{password}@{}", hub.plan.leaf_addr(0))];
    let mut leaf = plan("L").remote(url("wrong-s3cret"), "").start();
    expect(&hub[0], USUAL, &["warning refusals: leaf-login-refused, for leaf nodes", "\"edge\"", "L0"]);
    expect(&leaf[0], USUAL, &["link-down", "Authorization Violation", "fix: correct the user and password"]);
    [&hub[0], &leaf[0]].into_iter().for_each(assert_no_secret);
    leaf.reload(|plan| plan.without_remotes().remote(url("right-s3cret"), ""));
    [&hub[0], &leaf[0]].into_iter().for_each(|server| expect_none(server, BRIEF));
}

#[test]
fn a_hubs_untrusted_certificate_and_its_end_are_reported() {
    let authority = Authority::new("ca");
    let certificate = authority.leaf("CN=hub").loopback().ending_in_days(7).issue();
    let hub = plan("H").hub(&format!("tls {{ {} }}", certificate.config())).start();
    let mut leaf = plan("L").remote([hub.leaf_url(0)], "").start();
    expect(&hub[0], USUAL, &["warning certificate", "CN=hub"]);
    expect(&leaf[0], USUAL, &["link-down", "TLS handshake error", "ca_file"]);
    let trust = format!("tls {{ ca_file: {:?} }}", authority.file());
    leaf.reload(|plan| plan.without_remotes().remote([hub.leaf_url(0)], &trust));
    await_metric(&hub[0], r#"gannet_links{kind="leaf"}"#, 1.0);
    expect_none(&leaf[0], BRIEF);
}

#[test]
fn a_gateways_wrong_password_shows_at_both_ends() {
    let west = plan("W").gateway(LOGIN).start();
    let east = |password| {
        plan("E")
            .gateway_to("W", [format!("nats://edge:{password}@{}", west.plan.gateway_addr(0))], "")
            .start()
    };
    let wrong = east("wrong-s3cret");
    expect(&west[0], USUAL, &["warning refusals: gateway-login-refused, for gateways", "\"edge\""]);
    expect(
        &wrong[0],
        USUAL,
        &["link-down: the gateway to cluster \"W\"", "fix: correct the user and password"],
    );
    [&west[0], &wrong[0]].into_iter().for_each(assert_no_secret);
    drop(wrong);
    let right = east("right-s3cret");
    await_metric(&west[0], r#"gannet_links{kind="gateway"}"#, 2.0);
    [&west[0], &right[0]].into_iter().for_each(|server| expect_none(server, BRIEF));
}

/// Breaks the link from `caller` to `called` three times, and then leaves the cable alone.
fn flap(cable: &Cable, kind: &str, caller: (&Site, &str), called: (&Site, &str)) {
    let has_link = |site: &Site, state: &str| {
        site[0].get(&format!("/console/links?filter={kind}+{state}")).json()["total"] == 1
    };
    let await_link =
        || wait_until("the link", || has_link(caller.0, "outbound") && has_link(called.0, "inbound"));
    for count in 1..=3 {
        await_link();
        assert!(!findings(&caller.0[0], USUAL).concat().contains("flapping"));
        cable.cut();
        for (site, _) in [caller, called] {
            await_metric(&site[0], &format!("gannet_link_breaks_total{{kind=\"{kind}\"}}"), count.into());
        }
        cable.restore();
    }
    await_link();
    for (site, peer) in [caller, called] {
        let about = format!("warning flapping-link: the {kind} link with {peer}");
        expect(&site[0], USUAL, &[&about, "broken 3 times", "mend the network"]);
        expect_none(&site[0], BRIEF);
    }
}

#[test]
fn a_leaf_link_that_flaps_shows_at_both_ends() {
    let hub = plan("H").hub("no_advertise: true").start();
    let cable = Cable::to(hub.plan.leaf_addr(0));
    let leaf = plan("L").remote([cable.url()], "").start();
    flap(&cable, "leaf", (&leaf, "\"H0\" in account $G"), (&hub, "\"L0\" in account $G"));
}

#[test]
fn a_gateway_that_flaps_shows_at_both_ends() {
    let west = plan("W");
    let cable = Cable::to(west.gateway_addr(0));
    let west = west.gateway(&format!("advertise: '{}'", cable.addr())).start();
    let east = plan("E").gateway_to("W", [cable.url()], "").start();
    flap(&cable, "gateway", (&east, "\"W\""), (&west, "\"E\""));
}

#[test]
fn only_the_busiest_links_get_series_and_their_names_stay_text() {
    let hub = plan("H").hub("").start();
    let join = |name: &str, id: u8| {
        let mut leaf = RawClient::open(hub.plan.leaf_addr(0));
        leaf.send(format!("CONNECT {}\r\n", json!({ "name": name, "server_id": format!("ID{id}") })));
        leaf
    };
    let (mut busy, _quiet) = (join("a\"}\n\u{1b}", 1), join("quiet", 2));
    await_metric(&hub[0], r#"gannet_links{kind="leaf"}"#, 2.0);
    busy.send("LMSG a 3\r\nabc\r\n");
    let series =
        "gannet_link_received_bytes_total{kind=\"leaf\",server=\"a\\\"}\\n\u{1b}\",scope=\"$G\",way=\"in\"}";
    await_metric(&hub[0], series, 3.0);
    let quiet = |query| hub[0].get(&format!("/metrics{query}")).body.contains("\"quiet\"");
    assert_eq!(["", "?top=1"].map(quiet), [true, false]);
}

#[test]
fn a_token_in_a_hubs_url_is_not_shown() {
    let hub = plan("H").hub("");
    let url = format!("ws://{}/path", hub.leaf_addr(0));
    let leaf = plan("L").remote([format!("{url}?token=s3cret")], "").start();
    expect(&leaf[0], USUAL, &["link-down", &url]);
    assert_no_secret(&leaf[0]);
}
