//! How servers find each other, and find each other again.

use gannet_testkit::{ReservedPort, Server, wait_until};

use crate::{block, cluster, gannet, wait_for_mesh};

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
    wait_until("one name", || all.iter().all(|server| server.client().info()["cluster"] == "GIVEN"));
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

#[test]
fn a_seed_that_starts_last_is_found_and_introduces_the_others() {
    let port = ReservedPort::any();
    let url = format!("nats://localhost:{}", port.number);
    let early = [(); 2].map(|()| gannet(&block(&[], "name: C")).args(["--routes", &url]).start());
    early[0].wait_for_log(&format!(
        "Error trying to connect to route (attempt 1): nats-route://localhost:{}",
        port.number
    ));
    let seed = gannet("").args(["--cluster", &url, "--cluster_name", "C"]).start();
    wait_for_mesh(&[&seed, &early[0], &early[1]]);
}

#[test]
fn discovered_servers_keep_their_route_when_the_seed_goes() {
    let mut seed = gannet(&block(&[], "name: C")).start();
    let others = [(); 2].map(|()| gannet(&block(&[&seed], "name: C")).start());
    wait_for_mesh(&[&seed, &others[0], &others[1]]);
    seed.kill();
    others[0].wait_for_log("Router connection closed");
    wait_for_mesh(&[&others[0], &others[1]]);
}

#[test]
fn a_server_is_introduced_by_its_advertised_address() {
    let seed = gannet(&block(&[], "name: C")).start();
    let first = gannet(&block(&[&seed], "name: C")).start();
    wait_for_mesh(&[&seed, &first]);
    let front = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    front.set_nonblocking(true).unwrap();
    let _second =
        gannet(&block(&[&seed], &format!("name: C, advertise: '{}'", front.local_addr().unwrap()))).start();
    wait_until("a call to the advertised address", || front.accept().is_ok());
}
