//! Certificates between clusters.

use gannet_testkit::certs::{Authority, Leaf};
use gannet_testkit::links::{Plan, Site};

use crate::{expect_link, gannet, pairings, site};

fn tls(own: &Leaf, keys: &str) -> String {
    format!("tls {{ {}, {keys} }}\n", own.config())
}

fn by_name(plan: &Plan) -> [String; 1] {
    [format!("tls://localhost:{}", plan.gateway_addr(0).port())]
}

#[track_caller]
fn expect_refusal(judge: &Site, caller: &str, reason: &str) {
    judge[0].wait_for_log(reason);
    assert!(!judge[0].log().contains(&format!("connection from {caller:?}")));
}

#[test]
fn a_configured_name_serves_for_servers_that_are_known_by_address() {
    let ca = Authority::new("ca");
    let (named, addressed) = (tls(&ca.leaf("CN=a").dns("localhost").issue(), ""), tls(&ca.server(), ""));
    pairings(|a, b| {
        let mut a = site("A", a, &named).servers(2).start();
        let b = site("B", b, &addressed).gateway_to("A", by_name(&a.plan), "").start();
        expect_link(&a[1], &b[0]);
        a[0].kill();
        expect_link(&a[1], &b[0]);
    });
}

#[test]
fn a_remote_has_a_block_of_its_own_and_strangers_are_refused() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (ours, theirs) = (tls(&ours.server(), ""), tls(&theirs.server(), ""));
    pairings(|a, b| {
        let plan = site("B", b, &theirs);
        let a = site("A", a, &ours).gateway_to("B", plan.gateway_urls(), &theirs).start();
        let stranger = site("C", b, &theirs).gateway_to("A", a.plan.gateway_urls(), "").start();
        let b = plan.gateway_to("A", a.plan.gateway_urls(), &ours).start();
        expect_link(&a[0], &b[0]);
        stranger[0].wait_for_log("handshake error");
        expect_refusal(&a, "C", "handshake error");
    });
}

#[test]
fn a_certificate_may_stand_in_for_the_login() {
    let ca = Authority::new("ca");
    let fitting = ca.leaf("CN=x").loopback().dns("localhost").email("peer@example.com").issue();
    let other = ca.leaf("CN=y").dns("elsewhere").issue();
    pairings(|a, b| {
        for key in ["verify_and_map", "verify_cert_and_check_known_urls"] {
            let keys = tls(&fitting, &format!("{key}: true")) + "authorization { user: 'peer@example.com' }";
            let plan = site("B", b, &tls(&fitting, ""));
            let a = site("A", a, &keys).gateway_to("B", by_name(&plan), "").start();
            let _c = site("C", b, &tls(&other, "")).gateway_to("A", by_name(&a.plan), "").start();
            expect_link(&a[0], &plan.start()[0]);
            expect_refusal(&a, "C", "authentication error");
        }
    });
}

#[test]
fn a_reload_brings_new_certificates_and_closes_links_that_are_no_longer_pinned() {
    let ca = Authority::new("ca");
    let (own, old, new) = (ca.server(), ca.server(), ca.server());
    let pinning = |peer: &Leaf| tls(&own, &format!("pinned_certs: ['{}']", peer.pin()));
    let mut a = Plan::new("A", gannet()).gateway(&pinning(&old)).start();
    let mut b =
        Plan::new("B", gannet()).gateway(&tls(&old, "")).gateway_to("A", by_name(&a.plan), "").start();
    expect_link(&a[0], &b[0]);
    a.reload(|plan| plan.gateway(&pinning(&new)));
    a[0].wait_for_log("inbound) - Gateway connection closed: certificate not pinned");
    a[0].wait_for_log("outbound) - Gateway connection closed: certificate not pinned");
    b.reload(|plan| plan.gateway(&tls(&new, "")));
    expect_link(&a[0], &b[0]);
}
