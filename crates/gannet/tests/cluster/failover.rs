//! Servers come and go, and nothing that was acknowledged does.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use gannet_testkit::{Signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn servers_restart_one_at_a_time_under_load() {
    let mut servers = cluster(4);
    create_stream(&servers[0], json!({}));
    let holders = settled_servers(&servers[0], 3);
    let (spare, is_done, last) =
        ((0..4).find(|index| !holders.contains(index)).unwrap(), AtomicBool::new(false), AtomicU64::new(0));
    let mut client = servers[spare].client();
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            for number in (1..).take_while(|_| !is_done.load(Relaxed)) {
                let ack = persist(
                    &mut client,
                    "s.a",
                    &[("Nats-Msg-Id", &format!("{number}"))],
                    payload(number).as_bytes(),
                );
                assert_eq!(ack["seq"], number, "{ack}");
                last.store(number, Relaxed);
            }
        });
        let _ends_the_load = scopeguard(&is_done);
        for (round, &index) in holders.iter().cycle().take(6).enumerate() {
            if round < 3 {
                assert!(servers[index].stop().success())
            } else {
                servers[index].kill()
            }
            let goal = last.load(Relaxed) + 20;
            wait_until("progress", || last.load(Relaxed) >= goal || load.is_finished());
            assert!(!servers[index].log().contains("without a last checkpoint"));
            servers[index].restart();
            wait_until_healthy(&servers[index]);
        }
    });
    for index in holders {
        make_leader(&servers[spare], index);
        assert_eq!(state(&servers[index])["messages"], last.load(Relaxed));
    }
}

/// Sets the flag when it is dropped, also by a panic.
fn scopeguard(flag: &AtomicBool) -> impl Drop {
    struct Guard<'a>(&'a AtomicBool);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    Guard(flag)
}

#[test]
fn a_follower_of_an_idle_stream_is_current_after_its_restart() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], [1]);
    settled_leader(&servers[0], 3);
    servers[(leader + 1) % 3].restart();
    wait_until_healthy(&servers[(leader + 1) % 3]);
    assert_eq!(settled_leader(&servers[leader], 3), leader);
}

#[test]
fn all_servers_are_killed_at_once() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=100);
    servers.iter_mut().for_each(|server| server.kill());
    servers.iter_mut().for_each(|server| server.restart());
    publish(&servers[1], 100..=110);
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 110);
    assert_holds(&servers[0], 1..=110);
}

#[test]
fn a_paused_leader_is_replaced_and_follows_when_it_wakes() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=10);
    servers[leader].signal(Signal::STOP);
    publish(&servers[(leader + 1) % 3], 11..=20);
    servers[leader].signal(Signal::CONT);
    publish(&servers[leader], 21..=30);
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 30);
}

/// Clients repeat a publish that had no responders.
#[test]
fn a_leader_that_wakes_says_no_responders_to_nothing_that_its_successor_stores() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=1);
    let mut clients = [(); 16].map(|()| servers[leader].client());
    for (index, client) in clients.iter_mut().enumerate() {
        client.subscribe(&format!("answer.s.{index}.*"), "answers");
        client.flush();
    }
    servers[leader].signal(Signal::STOP);
    publish(&servers[(leader + 1) % 3], 2..=2);
    // It is still routing these when it hears of its successor.
    for (index, client) in clients.iter_mut().enumerate() {
        let frame = |number| format!("PUB s.{index}.{number} answer.s.{index}.{number} 0\r\n\r\n");
        client.send((0..300).map(frame).collect::<String>());
    }
    servers[leader].signal(Signal::CONT);

    clients.iter_mut().for_each(|client| _ = succeeded(persist(client, "s.last", &[], b"")));
    let stored =
        &must(&servers[leader], "STREAM.INFO.S", json!({"subjects_filter": ">"}))["state"]["subjects"];
    assert!(stored["s.last"].is_number(), "{stored}");
    for answer in clients.iter_mut().flat_map(|client| client.drain_on("answers")) {
        let is_stored = stored[&answer.subject["answer.".len()..]].is_number();
        assert!(!(is_stored && answer.headers.starts_with("NATS/1.0 503")), "{answer:?}");
    }
}

#[test]
fn without_a_majority_clients_are_told_and_nothing_is_acknowledged() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    let mut client = servers[leader].client();
    let lost = "$JS.EVENT.ADVISORY.STREAM.QUORUM_LOST.S";
    client.subscribe(lost, lost);
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    followers.into_iter().for_each(|index| servers[index].signal(Signal::STOP));

    let answer = client.request("s.a", "doomed");
    assert!(answer.status().is_some() || code(&answer.json()) == 10008, "{answer:?}");
    assert_eq!(client.next_message_on(lost).json()["stream"], "S");
    assert!(client.request("s.a", "later").status().unwrap().starts_with("503"));
    let info = client.request("$JS.API.STREAM.INFO.S", "");
    assert_eq!(code(&info.json()), 10008);
    assert!(
        followers.iter().all(|index| info.header("Gannet-Reason").unwrap().contains(&format!("n{index}"))),
        "{info:?}"
    );
    assert_eq!(servers[leader].get("/healthz").status, 503);

    servers[followers[0]].signal(Signal::CONT);
    succeeded(persist(&mut client, "s.a", &[], b"now"));
}

#[test]
fn a_replica_that_the_log_has_left_behind_takes_only_what_it_lacks() {
    let (mut servers, leader) = cluster_with_stream(json!({"max_msgs_per_subject": 8}));
    create_consumer(&servers[0], json!({}));
    publish(&servers[0], 1..=40);
    settled_leader(&servers[0], 3);
    let absent = (leader + 1) % 3;
    servers[absent].kill();

    flood(&servers[leader], 60);
    must(&servers[leader], "STREAM.MSG.DELETE.S", json!({"seq": 35, "no_erase": true}));
    pull(&mut servers[leader].client(), 3);
    publish(&servers[leader], [101]);
    servers[absent].restart();
    servers[absent].wait_for_log("has fallen behind");

    let look = |server: &gannet_testkit::Server| {
        // The duplicate window has come along.
        publish(server, [101, 7]);
        json!([state(server), must(server, "CONSUMER.INFO.S.C", Value::Null)["num_ack_pending"]])
    };
    assert_eq!(assert_replicas_agree(&servers, look)[0]["last_seq"], 101);
    assert!(!servers[absent].log().contains("takes a whole copy"));
}

#[test]
fn a_server_with_an_empty_disk_takes_its_old_place() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=100);
    for index in (leader..leader + 3).map(|index| index % 3) {
        wipe(&mut servers[index]);
        servers[index].restart();
        wait_for_catalog(&servers.iter().collect::<Vec<_>>());
        settled_leader(&servers[index], 3);
    }
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 100);
    assert_holds(&servers[0], 1..=100);
    assert_eq!(servers[0].get("/jsz").json()["meta_cluster"]["cluster_size"], 3);
}

#[test]
fn the_catalog_steps_down_to_the_server_that_is_asked_for() {
    let servers = cluster(3);
    let leader =
        || wait_for("a leader", || servers[0].get("/jsz").json()["meta_cluster"].get("leader").map(index_of));
    let next = (leader() + 1) % 3;
    let prefer = |index: usize| json!({"placement": {"preferred": format!("n{index}")}});
    succeeded(as_operator(&servers[0], "META.LEADER.STEPDOWN", prefer(next)));
    wait_until("the new leader", || leader() == next);
    assert_eq!(code(&as_operator(&servers[0], "META.LEADER.STEPDOWN", prefer(next))), 10005);
    assert_eq!(code(&as_operator(&servers[0], "META.LEADER.STEPDOWN", prefer(7))), 10005);
    create_stream(&servers[0], json!({}));
}

#[test]
fn many_streams_catch_up_in_turns() {
    let mut servers = cluster_with(3, |_| "jetstream { max_outstanding_catchup: 1MB }".to_owned());
    let (names, mut client) = (["A", "B", "C", "D", "E", "F"], servers[0].client());
    for name in names {
        create_stream(&servers[0], json!({"name": name, "subjects": [name]}));
        (0..3).for_each(|_| _ = succeeded(persist(&mut client, name, &[], &[7; 600_000])));
    }
    wipe(&mut servers[2]);
    servers[2].restart();
    wait_until("every copy", || servers[2].get("/jsz").json()["messages"] == 3 * names.len());
    wait_until_healthy(&servers[2]);
}
