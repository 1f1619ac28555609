//! What a leaf link is told not to carry.

use gannet_testkit::Server;
use gannet_testkit::links::{Kind, Plan, Site, wait_for_interest, wait_for_link};

use crate::support::{NOTHING, answered, cluster, leaf, pairings, plan, seen, settle, shares, url_as};

/// Of `open.a`, `open.secret` and `closed.a`, those that get from one server to the other: the same for
/// subscriptions by name, by wildcard and in a group.
#[track_caller]
fn passing(from: &Server, to: &Server) -> Vec<String> {
    const SUBJECTS: [&str; 3] = ["closed.a", "open.a", "open.secret"];
    let (mut publisher, mut subscriber) = (from.client(), to.client());
    let styles = [&SUBJECTS[..], &["open.*", "closed.*"], &["open.* q", "closed.* q"]];
    let [by_name, by_wildcard, in_group] = styles.map(|filters| {
        filters.iter().enumerate().for_each(|(sid, filter)| subscriber.subscribe(filter, &sid.to_string()));
        wait_for_link(&mut publisher, &mut subscriber);
        SUBJECTS.iter().for_each(|subject| publisher.publish(subject, ""));
        let lines = seen(&mut publisher, &mut subscriber);
        (0..filters.len()).for_each(|sid| subscriber.send(format!("UNSUB {sid}\r\n")));
        wait_for_interest(&mut publisher, &mut subscriber);
        let mut subjects: Vec<_> = lines.iter().map(|line| line[2..].to_owned()).collect();
        subjects.sort();
        subjects
    });
    assert_eq!((&by_wildcard, &in_group), (&by_name, &by_name));
    by_name
}

const ALL: [&str; 3] = ["closed.a", "open.a", "open.secret"];
const DENIED: &str = "['closed.>', 'open.secret']";

#[test]
fn a_remotes_deny_lists_hold_for_their_direction_only() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let deaf = plan("L", b).remote([hub.leaf_url(0)], &format!("deny_imports: {DENIED}")).start();
        let mute = plan("M", b).remote([hub.leaf_url(0)], &format!("deny_exports: {DENIED}")).start();
        assert_eq!(passing(&hub[0], &deaf[0]), ["open.a"]);
        assert_eq!(passing(&deaf[0], &hub[0]), ALL);
        assert_eq!(passing(&mute[0], &hub[0]), ["open.a"]);
        assert_eq!(passing(&hub[0], &mute[0]), ALL);
        assert_eq!(passing(&deaf[0], &mute[0]), ALL);
        assert_eq!(passing(&mute[0], &deaf[0]), ["open.a"]);
        assert_eq!(passing(&deaf[0], &deaf[0]), ALL);
    });
}

/// A hub whose user `limited` has these permissions. Clients without credentials have none.
pub fn limiting(kind: &Kind, permissions: &str) -> Plan {
    let config = format!(
        "authorization {{ users: [
           {{ user: free, password: free }}
           {{ user: limited, password: limited, permissions: {{ {permissions} }} }}
         ] }}
         no_auth_user: free"
    );
    Plan::new("H", kind.server(&config)).hub("")
}

fn limited_leaf(kind: &Kind, hub: &Site, keys: &str) -> Site {
    plan("L", kind).remote(url_as("limited", hub.plan.leaf_addr(0)), keys).start()
}

#[test]
fn a_leaf_may_publish_and_subscribe_as_its_user_may() {
    pairings(|a, b| {
        for rule in [format!("deny: {DENIED}"), "allow: ['open.*', '_INBOX.>'], deny: open.secret".to_owned()]
        {
            let hub = limiting(a, &format!("publish: {{ {rule} }}")).start();
            let leaf = limited_leaf(b, &hub, "");
            assert_eq!(passing(&leaf[0], &hub[0]), ["open.a"], "{rule}");
            assert_eq!(passing(&hub[0], &leaf[0]), ALL, "{rule}");

            let hub = limiting(a, &format!("subscribe: {{ {rule} }}")).start();
            let leaf = limited_leaf(b, &hub, "");
            assert_eq!(passing(&hub[0], &leaf[0]), ["open.a"], "{rule}");
            assert_eq!(passing(&leaf[0], &hub[0]), ALL, "{rule}");
        }
    });
}

#[test]
fn the_users_rules_and_the_remotes_lists_add_up() {
    pairings(|a, b| {
        let hub = limiting(a, "publish: { deny: 'closed.>' }, subscribe: { deny: 'closed.>' }").start();
        let leaf = limited_leaf(b, &hub, "deny_imports: open.secret, deny_exports: open.secret");
        assert_eq!(passing(&hub[0], &leaf[0]), ["open.a"]);
        assert_eq!(passing(&leaf[0], &hub[0]), ["open.a"]);
    });
}

#[test]
fn a_leafs_rules_hold_for_what_comes_by_a_route() {
    pairings(|a, b| {
        let rules = format!("publish: {{ deny: {DENIED} }}, subscribe: {{ deny: {DENIED} }}");
        let hub = limiting(a, &rules).servers(2).start();
        let leaf = limited_leaf(b, &hub, "");
        assert_eq!(passing(&hub[1], &leaf[0]), ["open.a"]);
        assert_eq!(passing(&leaf[0], &hub[1]), ["open.a"]);
    });
}

#[test]
fn work_that_one_leaf_may_not_have_goes_to_another() {
    pairings(|a, b| {
        let hub = limiting(a, "subscribe: { deny: jobs.secret }").start();
        let barred = limited_leaf(b, &hub, "");
        let open = plan("M", b).remote(url_as("free", hub.plan.leaf_addr(0)), "").start();
        let [mut publisher, mut one, mut other] = [&hub[0], &barred[0], &open[0]].map(|each| each.client());
        [&mut one, &mut other].into_iter().for_each(|client| client.send("SUB jobs.* q 1\r\n"));
        settle([&mut publisher, &mut one, &mut other]);
        if a.is_gannet() {
            assert_eq!(shares(&mut publisher, "jobs.secret", 50, [&mut one, &mut other]), [0, 50]);
        } else {
            // nats-server picks the member first, and drops the message if that may not have it.
            (0..50).for_each(|_| publisher.publish("jobs.secret", ""));
            assert_eq!(seen(&mut publisher, &mut one), NOTHING);
        }
    });
}

/// The hub's clients and each leaf's reach each other, but what `isolated` publishes does not reach `other`.
#[track_caller]
fn expect_isolation(hub: &Server, isolated: &Server, other: &Server) {
    let [mut central, mut alone, mut neighbour] = [hub, isolated, other].map(|server| server.client());
    neighbour.send("SUB east 1\r\nSUB east q 2\r\n");
    central.subscribe("north", "1");
    alone.subscribe("south", "1");
    wait_for_link(&mut central, &mut neighbour);
    wait_for_link(&mut central, &mut alone);
    assert_eq!(alone.request("east", "").status(), Some("503"));
    assert_eq!(answered(&mut alone, "north", &mut central), "north");
    assert_eq!(answered(&mut central, "south", &mut alone), "south");
    assert_eq!(seen(&mut central, &mut neighbour), NOTHING);
    central.send("UNSUB 1\r\n");
    alone.send("UNSUB 1\r\n");
    wait_for_link(&mut central, &mut alone);
}

#[test]
fn a_hub_can_keep_its_leaves_interest_from_each_other() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, a]).hub("isolate_leafnode_interest: true").start();
        let [one, beside, across] = [("L", 0), ("M", 0), ("N", 1)].map(|(name, at)| leaf(name, b, &hub, at));
        expect_isolation(&hub[0], &one[0], &beside[0]);
        expect_isolation(&hub[0], &one[0], &across[0]);

        // Also interest that is older than the link.
        let mut early = beside[0].client();
        early.subscribe("east", "1");
        wait_for_interest(&mut hub[0].client(), &mut early);
        expect_isolation(&hub[0], &leaf("O", b, &hub, 0)[0], &beside[0]);
    });
}

#[test]
fn a_leaf_can_ask_to_be_spared_the_others_interest() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let asking = plan("L", b).remote([hub.leaf_url(0)], "request_isolation: true").start();
        let other = leaf("M", b, &hub, 0);
        expect_isolation(&hub[0], &asking[0], &other[0]);
        wait_for_interest(&mut other[0].client(), &mut asking[0].client());
    });
}

#[test]
fn a_hub_that_dials_can_isolate_one_leaf() {
    pairings(|a, b| {
        let [one, other] = ["L", "M"].map(|name| plan(name, b).hub("").start());
        let hub = plan("H", a).remote([one.leaf_url(0)], "hub: true, isolate: true");
        let hub = hub.remote([other.leaf_url(0)], "hub: true").start();
        expect_isolation(&hub[0], &one[0], &other[0]);
        wait_for_interest(&mut other[0].client(), &mut one[0].client());
    });
}
