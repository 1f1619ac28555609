//! Each shape of network behaves as one server would.

use gannet_testkit::links::{Cable, Way, supercluster, wait_for_interest, wait_for_link};

use crate::exchanges::expect_one_network;
use crate::support::{NOTHING, UNPOOLED, behind_cable, cluster, leaf, pairings, plan, seen, settle, unique};

#[test]
fn a_hub_and_a_leaf() {
    pairings(|a, b| {
        for compression in ["compression: off", "", "compression: s2_fast"] {
            let hub = plan("H", a).hub(compression).start();
            let leaf = plan("L", b).remote([hub.leaf_url(0)], compression).start();
            expect_one_network(&[&hub[0], &leaf[0]]);
        }
    });
}

#[test]
fn leaves_through_a_hub() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let [one, two, three] = [("L", b), ("M", a), ("N", b)].map(|(name, kind)| leaf(name, kind, &hub, 0));
        expect_one_network(&[&one[0], &two[0], &hub[0], &three[0]]);
    });
}

#[test]
fn leaves_of_different_servers_of_a_hub_cluster() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, a, b]).hub("").start();
        let (one, other) = (leaf("L", b, &hub, 0), leaf("M", a, &hub, 2));
        expect_one_network(&[&one[0], &hub[0], &hub[1], &hub[2], &other[0]]);
    });
}

#[test]
fn a_leaf_cluster_with_all_its_links_to_one_server() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let leaves = cluster("L", &[b, b, a]).remote([hub.leaf_url(0)], "").start();
        expect_one_network(&[&leaves[0], &leaves[1], &leaves[2], &hub[0]]);
    });
}

#[test]
fn a_leaf_cluster_with_links_to_several_servers_of_a_hub_cluster() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, b, a]).hub("").start();
        let leaves = cluster("L", &[b, a]).remote_of(0, [hub.leaf_url(0)], "");
        let leaves = leaves.remote_of(1, [hub.leaf_url(1)], "").start();
        expect_one_network(&[&leaves[0], &leaves[1], &hub[0], &hub[1], &hub[2]]);
    });
}

#[test]
fn a_server_of_a_leaf_cluster_does_not_use_its_peers_link() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let leaves = cluster("L", &[b, b]).remote_of(0, [hub.leaf_url(0)], "").start();
        let [mut central, mut linked, mut unlinked] =
            [&hub[0], &leaves[0], &leaves[1]].map(|each| each.client());
        central.subscribe("up", "1");
        unlinked.subscribe("down", "1");
        wait_for_link(&mut central, &mut linked);
        wait_for_link(&mut unlinked, &mut linked);
        wait_for_link(&mut central, &mut linked);
        assert_eq!(unlinked.request("up", "").status(), Some("503"));
        assert_eq!(central.request("down", "").status(), Some("503"));

        // Nor when the peer's own subscriber draws the message to it.
        linked.send("SUB up 1\r\nSUB down 2\r\n");
        wait_for_interest(&mut central, &mut linked);
        wait_for_interest(&mut unlinked, &mut linked);
        central.publish("down", "");
        assert_eq!(seen(&mut central, &mut linked), ["2 down"]);
        unlinked.publish("up", "");
        assert_eq!(seen(&mut unlinked, &mut linked), ["1 up"]);
        assert_eq!([seen(&mut linked, &mut central), seen(&mut linked, &mut unlinked)], [NOTHING; 2]);
    });
}

#[test]
fn a_daisy_chain() {
    pairings(|a, b| {
        let top = plan("T", a).hub("").start();
        let upper = plan("U", b).hub("").remote([top.leaf_url(0)], "").start();
        let lower = plan("V", a).hub("").remote([upper.leaf_url(0)], "").start();
        let bottom = leaf("W", b, &lower, 0);
        expect_one_network(&[&top[0], &upper[0], &lower[0], &bottom[0]]);
    });
}

#[test]
fn a_daisy_chain_with_a_cluster_in_the_middle() {
    pairings(|a, b| {
        let top = plan("T", a).hub("").start();
        let middle = cluster("M", &[b, b]).hub("").remote([top.leaf_url(0)], "").start();
        let (one, other) = (leaf("L", a, &middle, 0), leaf("N", a, &middle, 1));
        expect_one_network(&[&top[0], &middle[0], &middle[1], &one[0], &other[0]]);
    });
}

#[test]
fn a_hub_that_dials_its_leaves() {
    pairings(|a, b| {
        let [one, other] = ["L", "M"].map(|name| plan(name, b).hub("").start());
        let hub = cluster("H", &[a, a]).remote_of(0, [one.leaf_url(0)], "hub: true");
        let hub = hub.remote_of(0, [other.leaf_url(0)], "hub: true").start();
        expect_one_network(&[&one[0], &hub[0], &other[0], &hub[1]]);
    });
}

#[test]
fn a_leaf_of_two_hubs_does_not_join_them() {
    pairings(|a, b| {
        let [one, other] = ["H", "I"].map(|name| plan(name, a).hub("").start());
        let leaf = plan("L", b).remote([one.leaf_url(0)], "").remote([other.leaf_url(0)], "").start();
        let [mut left, mut middle, mut right] = [&one[0], &leaf[0], &other[0]].map(|each| each.client());
        wait_for_link(&mut left, &mut middle);
        wait_for_link(&mut right, &mut middle);
        right.subscribe("right", "1");
        wait_for_interest(&mut middle, &mut right);
        wait_for_interest(&mut left, &mut middle);
        assert_eq!(left.request("right", "").status(), Some("503"));

        left.subscribe("right", "1");
        wait_for_interest(&mut middle, &mut left);
        middle.publish("right", "");
        assert_eq!([seen(&mut middle, &mut left), seen(&mut middle, &mut right)], [["1 right"]; 2]);
    });
}

#[test]
fn two_gateways() {
    pairings(|a, b| {
        let [east, west] = supercluster([plan("E", a), plan("W", b)]);
        expect_one_network(&[&east[0], &west[0]]);
    });
}

#[test]
fn three_gateways() {
    pairings(|a, b| {
        let [east, north, west] = supercluster([plan("E", a), plan("N", a), plan("W", b)]);
        expect_one_network(&[&east[0], &north[0], &west[0]]);
    });
}

#[test]
fn gateways_between_clusters_of_several_servers() {
    pairings(|a, b| {
        let [east, west] = supercluster([cluster("E", &[a, a, b]).cluster(UNPOOLED), cluster("W", &[b, b])]);
        expect_one_network(&[&east[0], &east[1], &east[2], &west[0], &west[1]]);
    });
}

#[test]
fn leaves_behind_gateways() {
    pairings(|a, b| {
        let [east, west] = supercluster([cluster("E", &[a, a]).hub(""), cluster("W", &[b, b]).hub("")]);
        let one = leaf("L", b, &east, 0);
        let others = cluster("M", &[a, a]).remote_of(0, [west.leaf_url(0)], "");
        let others = others.remote_of(1, [west.leaf_url(1)], "").start();
        expect_one_network(&[&one[0], &east[0], &east[1], &west[0], &west[1], &others[0], &others[1]]);
    });
}

#[test]
fn a_leaf_that_a_supercluster_dials() {
    pairings(|a, b| {
        let leaf = plan("L", b).hub("").start();
        let [east, west] = supercluster([plan("E", a).remote([leaf.leaf_url(0)], "hub: true"), plan("W", b)]);
        expect_one_network(&[&leaf[0], &east[0], &west[0]]);
    });
}

#[test]
fn a_late_leaf_learns_of_the_interest_behind_routes_and_gateways() {
    pairings(|a, b| {
        let [east, west] = supercluster([cluster("E", &[a, a]).hub(""), plan("W", b)]);
        let mut clients = [&east[0], &east[1], &west[0]].map(|server| server.client());
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(format!("SUB early.{index} 1\r\nSUB early.{index} q 2\r\n"));
        }
        settle(&mut clients);
        let leaf = leaf("L", b, &east, 0);
        let mut publisher = leaf[0].client();
        for (index, client) in clients.iter_mut().enumerate() {
            let subject = format!("early.{index}");
            wait_for_interest(&mut publisher, client);
            publisher.publish(&subject, "");
            assert_eq!(seen(&mut publisher, client), [format!("1 {subject}"), format!("2 {subject}")]);
            client.send("UNSUB 1\r\nUNSUB 2\r\n");
            wait_for_interest(&mut publisher, client);
            assert_eq!(publisher.request(&subject, "").status(), Some("503"));
        }
    });
}

#[test]
fn a_message_crosses_a_link_once_however_many_want_it_and_not_at_all_if_none_does() {
    const SIZE: usize = 100_000;
    pairings(|a, b| {
        let (west, to_west) = behind_cable(plan("W", b));
        let east = plan("E", a).hub("no_advertise: true, compression: off");
        let to_hub = Cable::to(east.leaf_addr(0));
        let west = west.gateway_to("E", east.gateway_urls(), "").start();
        let east = east.gateway_to("W", [to_west.url()], "").start();
        let leaf = plan("L", b).remote([to_hub.url()], "").start();
        for (from, to, cable, way) in [
            (&east, &west, &to_west, Way::Out),
            (&east, &leaf, &to_hub, Way::Back),
            (&leaf, &east, &to_hub, Way::Out),
        ] {
            let (mut publisher, mut subscriber) = (from[0].client(), to[0].client());
            let root = unique("s");
            subscriber.send(format!(
                "SUB {root}.a 1\r\nSUB {root}.* 2\r\nSUB {root}.a q 3\r\nSUB {root}.a r 4\r\n"
            ));
            wait_for_link(&mut publisher, &mut subscriber);
            let before = cable.carried(way);
            publisher.publish("unwanted", [b'x'; SIZE]);
            publisher.publish(&format!("{root}.a"), [b'x'; SIZE]);
            assert_eq!(seen(&mut publisher, &mut subscriber).len(), 4);
            assert_eq!((cable.carried(way) - before) / SIZE, 1);
        }
    });
}
