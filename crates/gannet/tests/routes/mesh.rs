//! How servers find each other, and find each other again.

use gannet_testkit::{Server, wait_for_route};

use crate::{block, cluster, gannet};

#[track_caller]
fn wait_for_mesh(servers: &[&Server]) {
    for from in servers {
        servers.iter().for_each(|to| wait_for_route(&mut from.client(), &mut to.client()));
    }
}

#[test]
fn servers_that_know_one_seed_form_a_full_mesh() {
    let seed = gannet(&block(&[], "name: C")).start();
    let others = [(); 3].map(|()| gannet(&block(&[&seed], "name: C")).start());
    wait_for_mesh(&[&seed, &others[0], &others[1], &others[2]]);
}

#[test]
fn servers_without_a_cluster_name_agree_on_one() {
    let seed = gannet(&block(&[], "")).start();
    let others = [(); 2].map(|()| gannet(&block(&[&seed], "")).start());
    let named = gannet(&block(&[&seed], "name: GIVEN")).start();
    let all = [&seed, &others[0], &others[1], &named];
    gannet_testkit::wait_until("one name", || {
        all.iter().all(|server| server.client().info()["cluster"] == "GIVEN")
    });
    wait_for_mesh(&all);
}

#[test]
fn servers_that_all_dial_each_other_and_themselves_keep_one_route_for_each_pair() {
    let mut servers = cluster(4, "");
    servers.wait_for_routes();
    for server in servers.iter() {
        let log = server.log();
        assert_eq!(log.matches("Route connection created").count(), 3, "{log}");
        assert!(!log.contains("Router connection closed"), "{log}");
    }
}

#[test]
fn interest_returns_after_a_kill_and_after_a_stop() {
    let mut servers = cluster(3, "");
    let mut subscriber = servers[0].client();
    subscriber.subscribe("news", "1");
    for end in [Server::kill, |server: &mut Server| assert!(server.stop().success())] {
        end(&mut servers[1]);
        servers[1].restart();
        servers.wait_for_routes();
        let mut publisher = servers[1].client();
        publisher.publish("news", "back");
        assert_eq!(subscriber.next_message().text(), "back");
    }
}
