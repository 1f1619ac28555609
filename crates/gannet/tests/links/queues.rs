//! Which member of a queue group gets a message.

use gannet_testkit::links::supercluster;
use gannet_testkit::{RawClient, Server};

use crate::support::{cluster, leaf, pairings, plan, settle, shares};

/// A client with `weight` members of the group.
fn members(server: &Server, weight: usize) -> RawClient {
    let mut client = server.client();
    (0..weight).for_each(|sid| client.send(format!("SUB jobs workers {sid}\r\n")));
    client
}

/// `servers` are in the order of preference: each takes all the work until its member leaves.
#[track_caller]
fn expect_preference<const N: usize>(origin: &Server, servers: [&Server; N]) {
    let (mut publisher, mut clients) = (origin.client(), servers.map(|server| members(server, 1)));
    for first in 0..N {
        settle(clients.iter_mut().chain([&mut publisher]));
        let expected = std::array::from_fn(|index| if index == first { 40 } else { 0 });
        assert_eq!(shares(&mut publisher, "jobs", 40, clients.each_mut()), expected);
        clients[first].send("UNSUB 0\r\n");
    }
    settle(clients.iter_mut().chain([&mut publisher]));
    assert_eq!(publisher.request("jobs", "").status(), Some("503"));
}

/// Nine members against one, and then one against one. The bounds are seven standard deviations wide.
#[track_caller]
fn expect_weights(origin: &Server, light: &Server, heavy: &Server) {
    let (mut publisher, mut light, mut heavy) = (origin.client(), members(light, 1), members(heavy, 9));
    settle([&mut publisher, &mut light, &mut heavy]);
    let [few, _] = shares(&mut publisher, "jobs", 1000, [&mut light, &mut heavy]);
    assert!((33..167).contains(&few), "one member of ten got {few} of 1000");

    (1..9).for_each(|sid| heavy.send(format!("UNSUB {sid}\r\n")));
    settle([&mut publisher, &mut light, &mut heavy]);
    let [half, _] = shares(&mut publisher, "jobs", 1000, [&mut light, &mut heavy]);
    assert!((390..610).contains(&half), "one member of two got {half} of 1000");
    [&mut light, &mut heavy].into_iter().for_each(|client| client.send("UNSUB 0\r\n"));
    settle([&mut publisher, &mut light, &mut heavy]);
}

#[test]
fn each_end_of_a_leaf_link_prefers_its_own_members() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let (one, other) = (leaf("L", b, &hub, 0), leaf("M", b, &hub, 0));
        expect_preference(&hub[0], [&hub[0], &one[0]]);
        expect_preference(&one[0], [&one[0], &hub[0], &other[0]]);
    });
}

#[test]
fn a_cluster_prefers_its_own_members_to_those_across_a_leaf_link() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, a]).hub("").start();
        let leaves = cluster("L", &[b, b]).remote_of(0, [hub.leaf_url(0)], "");
        let leaves = leaves.remote_of(1, [hub.leaf_url(1)], "").start();
        expect_preference(&hub[0], [&hub[1], &leaves[0]]);
        expect_preference(&hub[0], [&hub[1], &leaves[1]]);
        expect_preference(&leaves[0], [&leaves[1], &hub[0]]);
        expect_preference(&leaves[0], [&leaves[1], &hub[1]]);
    });
}

#[test]
fn leaves_share_the_work_by_their_number_of_members() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, a]).hub("").start();
        let [light, heavy, third] = ["L", "M", "N"].map(|name| leaf(name, b, &hub, 0));
        for origin in [&hub[0], &third[0], &hub[1]] {
            expect_weights(origin, &light[0], &heavy[0]);
        }
    });
}

#[test]
fn weights_pass_through_routes_and_chains() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, b, a]).hub("").start();
        let light = leaf("L", b, &hub, 1);
        let middle = plan("M", b).hub("").remote([hub.leaf_url(2)], "").start();
        let heavy = leaf("N", a, &middle, 0);
        expect_weights(&hub[0], &light[0], &heavy[0]);
    });
}

#[test]
fn work_that_has_crossed_a_leaf_clusters_route_does_not_go_up_to_the_hub() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let middle = cluster("M", &[b, b]).hub("").remote([hub.leaf_url(0)], "").start();
        let below = leaf("L", a, &middle, 1);
        let (mut publisher, mut listener) = (middle[0].client(), hub[0].client());
        let (mut upper, mut lower) = (members(&hub[0], 1), members(&below[0], 1));
        listener.subscribe("jobs", "1");
        settle([&mut publisher, &mut listener, &mut upper, &mut lower, &mut middle[1].client()]);
        (0..200).for_each(|_| publisher.publish("jobs", ""));
        settle([&mut publisher, &mut middle[1].client()]);
        settle([&mut middle[1].client(), &mut publisher, &mut listener, &mut upper, &mut lower]);
        assert_eq!(upper.drain().len() + lower.drain().len(), 200);
        // nats-server may pick the hub's member at the second server, and so sends the hub a second copy.
        let copies = listener.drain().len();
        assert!(copies == 200 || copies > 200 && !b.is_gannet(), "{copies}");
    });
}

#[test]
fn the_work_goes_elsewhere_when_a_leaf_dies() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, a]).hub("").start();
        let (mut dying, lasting) = (leaf("L", b, &hub, 1), leaf("M", b, &hub, 1));
        let (mut publisher, mut lost, mut left) =
            (hub[0].client(), members(&dying[0], 9), members(&lasting[0], 1));
        lost.subscribe("alive", "alive");
        settle([&mut publisher, &mut lost, &mut left]);
        dying[0].kill();
        gannet_testkit::links::wait_for_no_interest(&mut publisher, "alive");
        settle([&mut publisher, &mut left]);
        assert_eq!(shares(&mut publisher, "jobs", 100, [&mut left]), [100]);
    });
}

#[test]
fn a_cluster_and_then_its_leaves_come_before_another_cluster() {
    pairings(|a, b| {
        let [east, west] = supercluster([cluster("E", &[a, a]).hub(""), plan("W", b).hub("")]);
        let (near, far) = (leaf("L", b, &east, 1), leaf("M", a, &west, 0));
        expect_preference(&east[0], [&east[1], &near[0], &west[0], &far[0]]);
        expect_preference(&near[0], [&near[0], &east[0], &west[0], &far[0]]);
        expect_preference(&far[0], [&west[0], &east[0]]);
    });
}

#[test]
fn one_of_several_other_clusters_gets_the_work() {
    pairings(|a, b| {
        let [east, north, west] = supercluster([plan("E", a), plan("N", b), cluster("W", &[b, b])]);
        let (mut publisher, mut clients) =
            (east[0].client(), [&north[0], &west[0], &west[1]].map(|at| members(at, 1)));
        // These draw every message to both clusters, whichever is to serve the group.
        let mut listeners = [&north[0], &west[0]].map(|server| server.client());
        listeners.iter_mut().for_each(|client| client.subscribe("jobs", "1"));
        for leaving in 0..3 {
            settle(clients.iter_mut().chain(&mut listeners).chain([&mut publisher]));
            let got = shares(&mut publisher, "jobs", 100, clients.each_mut());
            assert!(got[..leaving].iter().all(|share| *share == 0), "{got:?}");
            clients[leaving].send("UNSUB 0\r\n");
        }
    });
}
