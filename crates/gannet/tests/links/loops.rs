//! Leaf links that lead back to where they began.

use gannet_testkit::links::{Cable, Kind, Site, Way};
use gannet_testkit::{Server, wait_until};

use crate::support::{among_gannets, cluster, pairings, plan, settle};

#[track_caller]
fn expect_loop_broken(servers: &[&Server]) {
    let mut clients: Vec<_> = servers.iter().map(|server| server.client()).collect();
    clients.iter_mut().for_each(|client| client.send("SUB round plain\r\nSUB round q member\r\n"));
    wait_until("the loop to be found", || {
        servers.iter().any(|server| server.log().contains("Loop detected"))
    });

    // Which links are left is a matter of chance, so no marker can be sent. A copy that was going round would
    // pass each server many times while these clients take their turns.
    let mut take_turns = |text: &str| {
        for (index, client) in clients.iter_mut().enumerate() {
            client.publish("round", format!("{text} from {index}"));
        }
        (0..20).for_each(|_| clients.iter_mut().for_each(|client| client.flush()));
        clients.iter_mut().map(|client| client.drain()).collect::<Vec<_>>()
    };
    take_turns("while the links close");
    for (index, messages) in take_turns("afterwards").iter().enumerate() {
        let messages = messages.iter().filter(|each| each.text().starts_with("afterwards"));
        let mut lines: Vec<_> = messages.map(|each| format!("{} {}", each.sid, each.text())).collect();
        lines.sort();
        assert!(lines.contains(&format!("plain afterwards from {index}")), "{lines:?}");
        assert!(lines.windows(2).all(|pair| pair[0] != pair[1]), "server {index} got {lines:?}");
    }
}

/// Each is a leaf of the next, and the last of the first.
fn ring(kinds: &[&Kind], keys: &str) -> Vec<Site> {
    let name = |index| format!("R{index}_");
    let plans: Vec<_> =
        kinds.iter().enumerate().map(|(index, kind)| plan(&name(index), kind).hub(keys)).collect();
    let next = |index: usize| plans[(index + 1) % plans.len()].leaf_url(0);
    (0..plans.len()).map(|index| plans[index].clone().remote([next(index)], "").start()).collect()
}

#[test]
fn two_servers_that_are_each_others_leaf() {
    pairings(|a, b| expect_loop_broken(&ring(&[a, b], "").iter().map(|site| &site[0]).collect::<Vec<_>>()));
}

#[test]
fn a_ring_of_three() {
    pairings(|a, b| {
        expect_loop_broken(&ring(&[a, a, b], "").iter().map(|site| &site[0]).collect::<Vec<_>>())
    });
}

/// nats-server does not find this one.
#[test]
fn a_ring_of_isolated_links() {
    among_gannets(|kind| {
        let ring = ring(&[kind; 3], "isolate: true");
        expect_loop_broken(&ring.iter().map(|site| &site[0]).collect::<Vec<_>>());
    });
}

/// Nor this one.
#[test]
fn two_isolated_leaves_of_the_same_two_hubs() {
    among_gannets(|kind| {
        let hubs = ["G", "H"].map(|name| plan(name, kind).hub("isolate: true").start());
        let leaves = ["L", "M"].map(|name| {
            plan(name, kind).remote([hubs[0].leaf_url(0)], "").remote([hubs[1].leaf_url(0)], "").start()
        });
        expect_loop_broken(&[&hubs[0][0], &hubs[1][0], &leaves[0][0], &leaves[1][0]]);
    });
}

#[test]
fn a_leaf_of_a_hub_and_of_that_hubs_leaf() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let middle = plan("M", a).hub("").remote([hub.leaf_url(0)], "").start();
        settle([&mut hub[0].client(), &mut middle[0].client()]);
        let leaf = plan("L", b).remote([hub.leaf_url(0)], "").remote([middle.leaf_url(0)], "").start();
        expect_loop_broken(&[&hub[0], &middle[0], &leaf[0]]);
    });
}

/// The mistake of writing a remote for each of a cluster's addresses. No `$LDS.` interest shows it.
#[test]
fn a_leaf_with_a_link_to_each_server_of_a_cluster() {
    pairings(|a, b| {
        let hub = cluster("H", &[a, a]).hub("no_advertise: true").start();
        let cables = [0, 1].map(|index| Cable::to(hub.plan.leaf_addr(index)));
        let leaf = plan("L", b).remote([cables[0].url()], "").remote([cables[1].url()], "").start();
        wait_until("both remotes to be dialled", || cables.iter().all(|cable| cable.carried(Way::Out) > 0));
        let mut clients = [&hub[0], &hub[1], &leaf[0]].map(Server::client);
        clients.iter_mut().for_each(|client| client.subscribe("news", "1"));
        settle(&mut clients);
        clients.iter_mut().for_each(|client| client.publish("news", ""));
        settle(&mut clients);
        let copies = clients.each_mut().map(|client| client.drain().len());
        // A nats-server leaf keeps both links, and every message crosses each.
        assert!(copies.iter().all(|count| *count == 3 || *count > 3 && !b.is_gannet()), "{copies:?}");
    });
}
