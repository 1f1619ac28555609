//! What a reload does to the gateway block. nats-server takes up only its certificates.

use gannet_testkit::links::Plan;

use crate::{expect_link, gannet};

#[test]
fn clusters_are_added_and_shut_out_without_breaking_the_other_links() {
    let [b, c] = ["B", "C"].map(|name| Plan::new(name, gannet()).gateway("").start());
    let bare = Plan::new("A", gannet()).gateway("reject_unknown: true");
    let with_b = bare.gateway_to("B", b.plan.gateway_urls(), "");
    let mut a = with_b.clone().start();
    expect_link(&a[0], &b[0]);
    a.reload(|plan| plan.gateway_to("C", c.plan.gateway_urls(), ""));
    expect_link(&a[0], &c[0]);
    a.reload(|_| with_b);
    for way in ["inbound", "outbound"] {
        a[0].wait_for_log(&format!("\"C0\", {way}) - Gateway connection closed: Rejecting connection"));
    }
    expect_link(&a[0], &b[0]);
    assert!(!a[0].log().contains("(server \"B0\""), "{}", a[0].log());
}

#[test]
fn a_new_password_closes_the_links_that_gave_the_old() {
    let login = |password: &str| format!("authorization {{ user: peer, password: {password} }}");
    let mut a = Plan::new("A", gannet()).gateway(&login("old")).start();
    let mut b =
        Plan::new("B", gannet()).gateway(&login("old")).gateway_to("A", a.plan.gateway_urls(), "").start();
    expect_link(&a[0], &b[0]);
    a.reload(|plan| plan.gateway(&login("new")));
    a[0].wait_for_log("Gateway connection closed: authentication error");
    b.reload(|plan| plan.gateway(&login("new")));
    expect_link(&a[0], &b[0]);
}

#[test]
fn names_and_addresses_need_a_restart() {
    let listening = "gateway { name: A, listen: '127.0.0.1:-1' }\n";
    let mut server = gannet().config(listening).start();
    server.reload(listening);
    for (config, key) in [
        (listening.replace("A", "B"), "gateway name"),
        (listening.replace("name", "advertise: front, name"), "gateway advertise"),
        (listening.replace("-1", "1"), "gateway (from"),
        (String::new(), "gateway (from"),
        (format!("{listening} leafnodes {{ port: -1 }}, system_account: '$SYS'"), "leafnodes (from"),
    ] {
        let reason = server.refused_reload(&config);
        assert!(reason.contains(key), "{reason}");
    }
}
