//! Links that break, stall and come back.

use gannet_testkit::links::{
    Cable, Kind, Plan, Site, delivered, supercluster, wait_for_link, wait_for_no_interest,
};
use gannet_testkit::{Server, wait_until};

use crate::support::{SYSTEM, behind_cable, cluster, leaf, pairings, plan, seen, settle, shares};

/// `near` and `far` with cables between them, and `beside` as a direct leaf of `near`.
struct Linked {
    near: Site,
    far: Site,
    beside: Site,
    cables: Vec<Cable>,
}

type Link = fn(&Kind, &Kind, &str) -> Linked;

fn near_plan(kind: &Kind, config: &str) -> Plan {
    Plan::new("N", kind.server(&format!("{SYSTEM}\n{config}")).monitoring())
        .hub("no_advertise: true, compression: off")
}

fn hub_to_leaf(a: &Kind, b: &Kind, config: &str) -> Linked {
    let near = near_plan(a, config).start();
    let cable = Cable::to(near.plan.leaf_addr(0));
    let far = plan("F", b).remote([cable.url()], "").start();
    Linked { beside: leaf("B", b, &near, 0), near, far, cables: vec![cable] }
}

fn leaf_to_hub(a: &Kind, b: &Kind, config: &str) -> Linked {
    let far = plan("F", b).hub("no_advertise: true, compression: off").start();
    let cable = Cable::to(far.plan.leaf_addr(0));
    let near = near_plan(a, config).remote([cable.url()], "").start();
    Linked { beside: leaf("B", b, &near, 0), near, far, cables: vec![cable] }
}

fn gateways(a: &Kind, b: &Kind, config: &str) -> Linked {
    let ((near, to_near), (far, to_far)) = (behind_cable(near_plan(a, config)), behind_cable(plan("F", b)));
    let far = far.gateway_to("N", [to_near.url()], "").start();
    let near = near.gateway_to("F", [to_far.url()], "").start();
    Linked { beside: leaf("B", b, &near, 0), near, far, cables: vec![to_near, to_far] }
}

/// Both sides work alone during the outage, and afterwards each knows the other's interest as it then is.
#[track_caller]
fn expect_recovery(linked: &Linked, fail: fn(&Cable)) {
    let [mut near, mut far, mut beside] =
        [&linked.near, &linked.far, &linked.beside].map(|site| site[0].client());
    near.send("SUB near.kept 1\r\nSUB near.dropped 2\r\nSUB near.jobs q 3\r\n");
    far.send("SUB far.kept 1\r\nSUB far.dropped 2\r\nSUB far.jobs q 3\r\n");
    settle([&mut near, &mut far, &mut beside]);

    linked.cables.iter().for_each(fail);
    wait_for_no_interest(&mut near, "far.dropped");
    wait_for_no_interest(&mut beside, "far.dropped");
    linked.cables.iter().for_each(Cable::cut);
    wait_for_no_interest(&mut far, "near.dropped");
    for (name, client) in [("near", &mut near), ("far", &mut far)] {
        client.send(format!("UNSUB 2\r\nSUB {name}.new 4\r\n"));
        client.discard("2");
        client.publish(&format!("{name}.kept"), "alone");
        assert_eq!(client.next_message().text(), "alone");
    }
    near.publish("far.kept", "lost");
    near.flush();

    linked.cables.iter().for_each(Cable::restore);
    settle([&mut near, &mut far, &mut beside]);
    let expect = |publisher: &mut _, name: &str, subscriber: &mut _| {
        let publisher: &mut gannet_testkit::RawClient = publisher;
        ["kept", "jobs", "new"].iter().for_each(|last| publisher.publish(&format!("{name}.{last}"), ""));
        let expected = [format!("1 {name}.kept"), format!("3 {name}.jobs"), format!("4 {name}.new")];
        assert_eq!(seen(publisher, subscriber), expected);
        assert_eq!(publisher.request(&format!("{name}.dropped"), "").status(), Some("503"));
    };
    expect(&mut near, "far", &mut far);
    expect(&mut beside, "far", &mut far);
    expect(&mut far, "near", &mut near);
}

#[test]
fn a_cut_leaf_link_comes_back() {
    pairings(|a, b| {
        [hub_to_leaf, leaf_to_hub].iter().for_each(|link| expect_recovery(&link(a, b, ""), Cable::cut))
    });
}

#[test]
fn a_cut_gateway_comes_back() {
    pairings(|a, b| expect_recovery(&gateways(a, b, ""), Cable::cut));
}

const IMPATIENT: &str = "ping_interval: '200ms', ping_max: 4";

fn expect_given_up_when_silent(link: Link) {
    pairings(|a, b| {
        let linked = link(a, b, IMPATIENT);
        let (mut near, mut far) = (linked.near[0].client(), linked.far[0].client());
        far.subscribe("far", "1");
        wait_for_link(&mut near, &mut far);
        linked.cables.iter().for_each(Cable::stall);
        wait_for_no_interest(&mut near, "far");
        linked.cables.iter().for_each(Cable::restore);
        wait_for_link(&mut linked.near[0].client(), &mut far);
    });
}

#[test]
fn a_silent_leaf_is_given_up() {
    expect_given_up_when_silent(hub_to_leaf);
}

#[test]
fn a_silent_hub_is_given_up() {
    expect_given_up_when_silent(leaf_to_hub);
}

#[test]
fn a_silent_gateway_is_given_up() {
    expect_given_up_when_silent(gateways);
}

fn memory(server: &Server) -> u64 {
    server.get("/varz").json()["mem"].as_u64().unwrap()
}

fn expect_stall_contained(link: Link) {
    const MEBIBYTE: usize = 1 << 20;
    pairings(|a, b| {
        // Only the bound on bytes can end this link.
        let linked = link(a, b, "max_pending: 8MB, write_deadline: '1h'");
        let [mut near, mut far, mut beside] =
            [&linked.near, &linked.far, &linked.beside].map(|site| site[0].client());
        far.subscribe("flood", "1");
        beside.subscribe("steady", "1");
        settle([&mut near, &mut far, &mut beside]);

        linked.cables.iter().for_each(Cable::stall);
        (0..100).for_each(|number| near.publish("flood", number.to_string()));
        near.flush();
        linked.cables.iter().for_each(Cable::restore);
        assert_eq!(seen(&mut near, &mut far).len(), 100, "a short stall loses nothing");

        // nats-server bounds only the time for which it keeps bytes for a link.
        let (flood, before) = (if a.is_gannet() { 160 } else { 16 }, memory(&linked.near[0]));
        linked.cables.iter().for_each(Cable::stall);
        for number in 0..flood {
            near.publish("flood", vec![0; MEBIBYTE]);
            near.publish("steady", number.to_string());
            assert_eq!(beside.next_message().text(), number.to_string());
        }
        let grown = memory(&linked.near[0]).saturating_sub(before) as usize / MEBIBYTE;
        assert!(!a.is_gannet() || grown < 64, "{flood} MiB for a stalled link took {grown} MiB");

        far.send("UNSUB 1\r\n");
        far.flush();
        linked.cables.iter().for_each(Cable::restore);
        settle([&mut near, &mut far, &mut beside]);
    });
}

#[test]
fn a_stalled_leaf_costs_bounded_memory_and_no_other_link() {
    expect_stall_contained(hub_to_leaf);
}

#[test]
fn a_stalled_hub_costs_bounded_memory_and_no_other_link() {
    expect_stall_contained(leaf_to_hub);
}

#[test]
fn a_stalled_gateway_costs_bounded_memory_and_no_other_link() {
    expect_stall_contained(gateways);
}

/// The server counts each time that a receiver holds up a sender.
fn expect_no_lasting_delay(link: Link) {
    pairings(|a, b| {
        if !a.is_gannet() {
            return;
        }
        let linked = link(a, b, "max_pending: 8MB, write_deadline: '1h'");
        let [mut near, mut far, mut beside] =
            [&linked.near, &linked.far, &linked.beside].map(|site| site[0].client());
        far.subscribe("flood", "1");
        near.subscribe("steady", "1");
        settle([&mut near, &mut far, &mut beside]);
        let stalls = || linked.near[0].get("/varz").json()["stalled_clients"].as_u64().unwrap();

        // Once it has caught up, the link is waited for again.
        for _ in 0..2 {
            let (before, mut sent) = (stalls(), 0);
            let mut pass = |bytes: usize| {
                beside.publish("flood", vec![0; bytes]);
                beside.publish("steady", "");
                near.next_message();
                sent += 1;
            };
            linked.cables.iter().for_each(Cable::stall);
            let is_behind = (0..200).any(|_| {
                pass(256 << 10);
                stalls() > before
            });
            assert!(is_behind, "a burst is not slowed down for the link");
            (0..200).for_each(|_| pass(1));
            let count = stalls() - before;
            assert!(count < 100, "a stalled link has held up another {count} times");
            linked.cables.iter().for_each(Cable::restore);
            assert_eq!(delivered(&mut beside, &mut far).len(), sent);
        }
    });
}

#[test]
fn a_stalled_link_soon_stops_holding_up_the_links_that_send_to_it() {
    [hub_to_leaf, leaf_to_hub, gateways].into_iter().for_each(expect_no_lasting_delay);
}

#[test]
fn a_leaf_moves_to_another_server_when_its_own_dies() {
    pairings(|a, b| {
        let mut hub = cluster("H", &[a, a, a]).hub("").start();
        settle(&mut hub.iter().map(Server::client).collect::<Vec<_>>());
        let leaf = leaf("L", b, &hub, 0);
        let (mut central, mut edge) = (hub[2].client(), leaf[0].client());
        central.send("SUB up q 1\r\n");
        edge.send("SUB down q 1\r\n");
        settle([&mut central, &mut edge]);
        hub[0].kill();
        settle([&mut central, &mut edge]);
        assert_eq!(shares(&mut central, "down", 50, [&mut edge]), [50]);
        assert_eq!(shares(&mut edge, "up", 50, [&mut central]), [50]);
    });
}

#[test]
fn a_gateway_outlives_the_servers_of_the_other_cluster_one_by_one() {
    pairings(|a, b| {
        let [east, mut west] = supercluster([plan("E", a), cluster("W", &[b, b])]);
        let mut near = east[0].client();
        near.send("SUB east q 1\r\n");
        for (dying, lasting) in [(0, 1), (1, 0)] {
            let mut far = west[lasting].client();
            far.send("SUB west q 1\r\n");
            settle([&mut near, &mut far, &mut west[dying].client()]);
            west[dying].kill();
            settle([&mut near, &mut far]);
            assert_eq!(shares(&mut near, "west", 50, [&mut far]), [50]);
            assert_eq!(shares(&mut far, "east", 50, [&mut near]), [50]);
            west[dying].restart();
        }
    });
}

#[test]
fn interest_stays_right_when_links_break_while_it_changes() {
    pairings(|a, b| {
        let linked = hub_to_leaf(a, b, "");
        let [mut near, mut far, mut beside] =
            [&linked.near, &linked.far, &linked.beside].map(|site| site[0].client());
        let (cable, mut next) = (&linked.cables[0], 0);
        let mut churn = || {
            for (name, client) in [("far", &mut far), ("beside", &mut beside)] {
                let earlier = next - 1;
                client.send(format!("SUB {name}.{next} p{next}\r\nSUB {name}.{next} q q{next}\r\n"));
                client.send(format!("UNSUB p{earlier}\r\nUNSUB q{earlier}\r\n"));
                client.flush();
            }
            next += 1;
        };
        for _ in 0..10 {
            let connections = cable.connections();
            cable.cut();
            cable.restore();
            wait_until("the leaf to dial again", || {
                (0..10).for_each(|_| churn());
                cable.connections() > connections
            });
            (0..30).for_each(|_| churn());
        }
        settle([&mut near, &mut far, &mut beside]);
        for (name, publisher, subscriber) in [("far", 1, 0), ("beside", 0, 1)] {
            let mut clients = [&mut far, &mut beside];
            let [publisher, subscriber] = clients.get_disjoint_mut([publisher, subscriber]).unwrap();
            let inbox = publisher.new_inbox();
            (0..next).for_each(|number| {
                publisher.publish_with(&format!("{name}.{number}"), Some(&inbox), &[], "")
            });
            let (last, unanswered) = (next - 1, publisher.discard(&inbox));
            assert_eq!(
                seen(publisher, subscriber),
                [format!("p{last} {name}.{last}"), format!("q{last} {name}.{last}")]
            );
            assert_eq!(unanswered, last as usize, "interest in {name} was left behind");
        }
    });
}
