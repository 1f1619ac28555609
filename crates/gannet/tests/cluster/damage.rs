//! Damage on one replica is mended from the others.

use std::fs;

use serde_json::json;

use crate::support::*;

/// From the start of a payload back into its record's sequence.
const INTO_THE_HEAD: isize = -56;

#[test]
fn a_flipped_bit_on_a_follower_is_found_and_repaired_with_no_reader() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=300);
    settled_leader(&servers[0], 3);
    let victim = (leader + 1) % 3;
    servers[victim].stop();
    damage(&servers[victim], 151, 5);
    servers[victim].restart();
    servers[victim].wait_for_log("has damage on disk, from message 151");
    servers[victim].wait_for_log("has repaired 1 damaged messages of '$G > S'");

    make_leader(&servers[victim], victim);
    create_consumer(&servers[victim], json!({}));
    let texts: Vec<_> =
        pull(&mut servers[victim].client(), 300).iter().map(|message| message.text().to_owned()).collect();
    assert_eq!(texts, (1..=300).map(payload).collect::<Vec<_>>());
}

#[test]
fn each_replica_has_other_damage() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=60);
    settled_leader(&servers[0], 3);
    servers.iter_mut().for_each(|server| _ = server.stop());
    for (server, numbers) in servers.iter().zip([[10, 20], [20, 30], [30, 10]]) {
        damage(server, numbers[0], 5);
        damage(server, numbers[1], INTO_THE_HEAD);
    }
    servers.iter_mut().for_each(|server| server.restart());
    let look = |server: &gannet_testkit::Server| {
        assert_holds(server, 1..=60);
        state(server)
    };
    assert_eq!(assert_replicas_agree(&servers, look)["messages"], 60);
}

#[test]
fn a_reader_that_meets_damage_on_the_leader_gets_the_peers_copy() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=20);
    settled_leader(&servers[0], 3);
    servers[0].restart();
    make_leader(&servers[1], 0);
    damage(&servers[0], 7, 5);
    assert_holds(&servers[0], [7]);
    servers[0].wait_for_log("has repaired 1 damaged");
}

#[test]
fn a_message_is_never_missing_while_a_server_that_is_down_may_have_it() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=20);
    settled_leader(&servers[0], 3);
    servers.iter_mut().for_each(|server| _ = server.stop());
    for server in &mut servers[..2] {
        damage(server, 7, 5);
        server.restart();
    }
    assert_holds(&servers[0], [6, 8]);
    assert_eq!(code(&api(&mut servers[0].client(), "STREAM.MSG.GET.S", json!({"seq": 7}))), 10008);
    assert!(servers[0].get("/healthz").json()["error"].as_str().unwrap().contains("damaged"));
    servers[2].restart();
    assert_holds(&servers[0], [7]);
    servers.iter().for_each(wait_until_healthy);
}

#[test]
fn a_message_that_every_replica_has_lost_costs_only_itself() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=20);
    settled_leader(&servers[0], 3);
    servers.iter_mut().for_each(|server| _ = server.stop());
    for server in servers.iter_mut() {
        damage(server, 7, INTO_THE_HEAD);
        server.restart();
    }
    assert_eq!(code(&ask(&servers[0], "STREAM.MSG.GET.S", json!({"seq": 7}))), 10037);
    servers.iter().for_each(wait_until_healthy);
    let state = assert_replicas_agree(&servers, state);
    assert_eq!(json!([state["messages"], state["deleted"], state["lost"]["msgs"]]), json!([19, [7], [7]]));
}

#[test]
fn missing_segments_and_a_missing_journal_come_back() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=50);
    for (index, kind) in ["segment-", "journal-"].into_iter().enumerate() {
        servers[index].restart();
        publish(&servers[2], 51 + 10 * index as u64..=60 + 10 * index as u64);
        settled_leader(&servers[2], 3);
        servers[index].kill();
        let files = fs::read_dir(servers[index].store_dir().join("gannet")).unwrap().map(Result::unwrap);
        let lost: Vec<_> =
            files.filter(|file| file.file_name().to_string_lossy().starts_with(kind)).collect();
        assert!(!lost.is_empty(), "no file is named {kind}*");
        lost.iter().for_each(|file| fs::remove_file(file.path()).unwrap());
        servers[index].restart();
        make_leader(&servers[2], index);
        assert_holds(&servers[index], 1..=60 + 10 * index as u64);
    }
    assert!(servers[1].log().contains("may have lost its promises"));
    assert_eq!(assert_replicas_agree(&servers, state)["last_seq"], 70);
}
