//! The API is the same through every server.

use gannet_testkit::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_change_shows_at_once_on_every_server() {
    let servers = cluster(3);
    let mut clients: Vec<_> = servers.iter().map(|server| server.client()).collect();
    for round in 0..9 {
        let (maker, other) = (round % 3, (round + 1 + round / 3) % 3);
        let config = stream_config(json!({"num_replicas": 1 + round / 3}));
        assert_eq!(
            succeeded(api(&mut clients[maker], "STREAM.CREATE.S", config.clone()))["did_create"],
            true
        );
        assert_eq!(clients[maker].request("s.a", "one").json()["seq"], 1);
        assert_eq!(api(&mut clients[other], "STREAM.INFO.S", Value::Null)["state"]["messages"], 1);

        succeeded(api(&mut clients[maker], "STREAM.UPDATE.S", merged(config, json!({"max_msgs": 5}))));
        assert_eq!(
            api(&mut clients[other], "STREAM.LIST", Value::Null)["streams"][0]["config"]["max_msgs"],
            5
        );
        assert_eq!(api(&mut clients[maker], "STREAM.DELETE.S", Value::Null)["success"], true);
        assert_eq!(code(&api(&mut clients[other], "STREAM.INFO.S", Value::Null)), 10059);
    }
    wait_until("the replicas to go", || servers.iter().all(|server| replicas_on(server) == 0));
}

#[test]
fn a_request_does_not_overtake_its_clients_publishes() {
    let (servers, leader) = cluster_with_stream(json!({}));
    let follower = &servers[(leader + 1) % 3];
    publish(follower, [1]);
    let mut client = follower.client();
    for round in 1..=20 {
        (0..50).for_each(|_| client.publish("s.a", "unanswered"));
        assert_eq!(api(&mut client, "STREAM.INFO.S", Value::Null)["state"]["messages"], 1 + 50 * round);
    }
}

#[test]
fn info_names_the_leader_and_the_replicas() {
    let (servers, leader) = cluster_with_stream(json!({}));
    let consumer = create_consumer(&servers[1], json!({"num_replicas": 3}));
    let listed = must(&servers[2], "STREAM.LIST", Value::Null)["streams"][0].take();
    for group in [&consumer["cluster"], &listed["cluster"]] {
        assert_eq!(json!([group["name"], group["leader"]]), json!(["C", format!("n{leader}")]));
        assert!(group["leader_since"].is_string());
        assert_eq!(json!([group["system_account"], group["traffic_account"]]), json!([true, "$SYS"]));
        let others: Vec<_> = (0..3).filter(|&index| index != leader).collect();
        let peers = group["replicas"].as_array().unwrap();
        assert_eq!(peers.len(), others.len(), "{group}");
        for (peer, index) in peers.iter().zip(others) {
            assert_eq!(json!([peer["name"], peer["current"]]), json!([format!("n{index}"), true]));
            assert!(
                peer["active"].as_i64().unwrap() > 0 && peer["peer"].as_str().unwrap().len() == 8,
                "{peer}"
            );
        }
    }
    assert_eq!(servers[0].get("/jsz").json()["meta_cluster"]["cluster_size"], 3);
}

#[test]
fn a_stream_whose_server_is_down_is_offline_and_missing_from_the_list() {
    let mut servers = cluster(3);
    let holder = index_of(&create_stream(&servers[0], json!({"num_replicas": 1}))["cluster"]["leader"]);
    servers[holder].kill();
    let other = &servers[(holder + 1) % 3];
    assert_eq!(code(&ask(other, "STREAM.INFO.S", Value::Null)), 10118);
    let reason = other.client().request("$JS.API.STREAM.INFO.S", "");
    assert!(reason.header("Gannet-Reason").unwrap().contains(&format!("n{holder}")));
    assert_eq!(must(other, "STREAM.LIST", Value::Null)["missing"], json!(["S"]));
}

#[test]
fn a_deletion_reaches_a_server_that_was_down() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=3);
    settled_leader(&servers[0], 3);
    servers[2].stop();
    assert!(is_in_a_segment(&servers[2], 1));
    must(&servers[0], "STREAM.DELETE.S", Value::Null);
    // With the others restarted, their logs no longer hold the deletion.
    servers[0].restart();
    servers[1].restart();
    create_stream(&servers[0], json!({"name": "T", "subjects": ["s.>"]}));
    servers[2].restart();
    wait_until_healthy(&servers[2]);
    assert_eq!(must(&servers[2], "STREAM.NAMES", Value::Null)["streams"], json!(["T"]));
    wait_until("the files to go", || !is_in_a_segment(&servers[2], 1));
}

#[test]
fn an_account_pays_for_every_replica_wherever_it_is_led() {
    let config = "accounts { A { jetstream { max_file: 30000 }, users: [{ user: a }] } }, no_auth_user: a";
    let servers = Cluster::start(3, |_| gannet("").config(config));
    wait_for_catalog(&servers.iter().collect::<Vec<_>>());
    create_stream(&servers[0], json!({}));
    create_stream(&servers[0], json!({"name": "T", "subjects": ["t"]}));
    assert_eq!(persist(&mut servers[0].client(), "s.a", &[], &[0; 6000])["seq"], 1);
    let used = 3 * (30 + 3 + 6000);
    for server in servers.iter() {
        wait_until("the usage", || {
            server.get("/jsz?accounts=1").json()["account_details"][0]["storage"] == used
        });
    }
    assert_eq!(code(&persist(&mut servers[0].client(), "t", &[], &[0; 6000])), 10002);
    assert_eq!(
        code(&ask(
            &servers[1],
            "STREAM.CREATE.U",
            json!({"name": "U", "num_replicas": 3, "max_bytes": 10001})
        )),
        10047
    );
}

#[test]
fn the_consumers_of_a_stream_on_another_server_can_stop_an_update() {
    let (servers, _) = cluster_with_stream(json!({}));
    create_consumer(&servers[0], json!({"max_ack_pending": 100}));
    for index in 0..3 {
        make_leader(&servers[0], index);
        let update = stream_config(json!({"consumer_limits": {"max_ack_pending": 10}}));
        let refusal = ask(&servers[0], "STREAM.UPDATE.S", update);
        assert_eq!(refusal["error"]["description"], "change to limits violates consumers: C");
    }
    must(&servers[0], "STREAM.UPDATE.S", stream_config(json!({"consumer_limits": {"max_ack_pending": 200}})));
}

#[test]
fn a_server_without_jetstream_reaches_it() {
    let plain = gannet_testkit::Builder::exactly(env!("CARGO_BIN_EXE_gannet"));
    let mut servers =
        Cluster::start(3, |index| if index == 2 { plain.clone().config(SYSTEM) } else { gannet("") });
    wait_for_catalog(&[&servers[0], &servers[1]]);
    servers.wait_for_routes();
    create_stream(&servers[2], json!({"num_replicas": 2}));
    publish(&servers[2], 1..=5);
    create_consumer(&servers[2], json!({}));
    assert_eq!(pull(&mut servers[2].client(), 1)[0].text(), payload(1));
}

#[test]
fn only_the_system_account_may_ask_about_servers_and_no_client_may_pose_as_one() {
    let servers = cluster(3);
    let mut client = servers[0].client();
    let inbox = client.new_inbox();
    client.publish_with("$JS.API.SERVER.REMOVE", Some(&inbox), &[], r#"{"peer":"n1"}"#);
    succeeded(persist(&mut client, "$JS.API.INFO", &[], b""));
    assert_eq!(
        (client.discard(&inbox), &servers[0].get("/jsz").json()["meta_cluster"]["cluster_size"]),
        (0, &json!(3))
    );

    let mut operator = operator(&servers[0]);
    operator.publish("$NRG.API.0000000000", "");
    assert!(
        std::iter::repeat_with(|| operator.read_line())
            .find(|line| line.starts_with("-ERR"))
            .unwrap()
            .contains("Permissions")
    );
}

#[test]
fn a_replicated_stream_is_backed_up_and_restored() {
    let (servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=50);
    create_consumer(&servers[0], json!({}));
    let mut client = servers[(leader + 1) % 3].client();
    let inbox = client.new_inbox();
    let started = succeeded(api(&mut client, "STREAM.SNAPSHOT.S", json!({"deliver_subject": inbox})));
    let chunks = client.download(&inbox);
    must(&servers[0], "STREAM.DELETE.S", Value::Null);

    let restore =
        api(&mut client, "STREAM.RESTORE.S", json!({"config": started["config"], "state": started["state"]}));
    let restored = succeeded(client.upload(restore, &chunks));
    let votes = |peer: &Value| peer["pending"].is_null();
    assert_eq!(
        restored["cluster"]["replicas"].as_array().unwrap().iter().filter(|peer| votes(peer)).count(),
        2
    );
    assert_eq!(assert_replicas_agree(&servers, state)["consumer_count"], 1);
    assert_holds(&servers[0], 1..=50);
}

#[test]
fn a_mirror_follows_its_origin_across_leaders() {
    let (servers, leader) = cluster_with_stream(json!({}));
    create_stream(&servers[0], json!({"name": "M", "subjects": [], "mirror": {"name": "S"}}));
    let mirrored = |count: u64| {
        wait_until("the mirror", || {
            must(&servers[0], "STREAM.INFO.M", Value::Null)["state"]["messages"] == count
        })
    };
    publish(&servers[0], 1..=10);
    mirrored(10);
    must(&servers[0], "STREAM.LEADER.STEPDOWN.M", Value::Null);
    publish(&servers[0], 11..=20);
    mirrored(20);
    make_leader(&servers[0], (leader + 1) % 3);
    publish(&servers[0], 21..=30);
    mirrored(30);
}

#[test]
fn an_erased_message_leaves_every_server() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=5);
    settled_leader(&servers[0], 3);
    let absent = (leader + 1) % 3;
    servers[absent].stop();
    assert!(!copies(&servers[absent], payload(3).as_bytes()).is_empty());
    must(&servers[leader], "STREAM.MSG.DELETE.S", json!({"seq": 3}));
    flood(&servers[leader], 50);
    servers[absent].restart();
    wait_until("the erasure", || {
        servers.iter().all(|server| copies(server, payload(3).as_bytes()).is_empty())
    });
    assert_eq!(assert_replicas_agree(&servers, state)["deleted"], json!([3]));
}

#[test]
fn jsz_lists_a_stream_on_its_leader_alone_if_asked() {
    let (servers, leader) = cluster_with_stream(json!({}));
    for (index, server) in servers.iter().enumerate() {
        let mut client = operator(server);
        let subject = format!("$SYS.REQ.SERVER.{}.JSZ", client.info()["server_id"].as_str().unwrap());
        let asked = client.request(&subject, r#"{"streams": true, "stream_leader_only": true}"#).json();
        for jsz in [&asked["data"], &server.get("/jsz?streams=1&stream-leader-only=1").json()] {
            assert_eq!(
                jsz["account_details"][0]["stream_detail"][0]["name"] == "S",
                index == leader,
                "{jsz}"
            );
        }
    }
}
