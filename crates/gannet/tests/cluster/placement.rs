//! Where replicas go, and how they move with their data.

use std::collections::BTreeSet;

use gannet_testkit::{Cluster, Signal, wait_until};
use serde_json::{Value, json};

use crate::support::*;

fn tagged() -> Cluster {
    cluster_with(4, |index| format!("server_tags: ['az:{}', n{index}]", index / 2))
}

#[track_caller]
fn wait_for_move(servers: &Cluster, to: &[usize]) {
    let has_arrived = |index| (replicas_on(&servers[index]) == 1) == to.contains(&index);
    wait_until("the move", || (0..servers.len()).all(has_arrived));
    assert_eq!(
        BTreeSet::from_iter(settled_servers(&servers[0], to.len())),
        BTreeSet::from_iter(to.iter().copied())
    );
}

#[test]
fn streams_and_their_leaders_are_spread() {
    let servers = cluster(3);
    let create = |number| {
        create_stream(&servers[0], json!({"name": format!("S{number}"), "subjects": [], "num_replicas": 1}))
    };
    (0..9).for_each(|number| _ = create(number));
    assert_eq!(servers.iter().map(replicas_on).collect::<Vec<_>>(), [3, 3, 3]);
}

#[test]
fn a_refused_placement_says_what_each_server_lacks() {
    let servers = cluster_with(3, |index| {
        format!("server_tags: [all, t{index}], jetstream {{ max_file_store: {}MB }}", 1 + 9 * index)
    });
    let refused = |changes| {
        let reply =
            servers[0].client().request("$JS.API.STREAM.CREATE.S", stream_config(changes).to_string());
        assert_eq!(code(&reply.json()), 10005);
        (reply.json()["error"]["description"].take(), reply.header("Gannet-Reason").unwrap().to_owned())
    };
    assert_eq!(refused(json!({"num_replicas": 5})).0, "no suitable peers for placement");
    let (text, reason) = refused(json!({"placement": {"tags": ["t1"]}}));
    assert_eq!(text, "no suitable peers for placement, tags not matched ['t1']");
    assert!(
        reason.starts_with("1 of the 3 servers") && reason.contains("n0") && reason.contains("n2"),
        "{reason}"
    );
    let (text, reason) = refused(json!({"max_bytes": 5_000_000}));
    assert!(
        text == "no suitable peers for placement, insufficient storage" && reason.contains("storage: n0;"),
        "{reason}"
    );
    refused(json!({"placement": {"cluster": "elsewhere"}}));
    create_stream(&servers[0], json!({"placement": {"cluster": "C", "tags": ["ALL"]}}));
}

#[test]
fn replicas_keep_out_of_each_others_zones() {
    let servers =
        cluster_with(4, |index| format!("server_tags: ['az:{}'], jetstream {{ unique_tag: az }}", index / 2));
    assert!(
        ask(&servers[0], "STREAM.CREATE.S", stream_config(json!({})))["error"]["description"]
            .as_str()
            .unwrap()
            .ends_with("server tag not unique")
    );
    create_stream(&servers[0], json!({"num_replicas": 2}));
    assert_eq!(settled_servers(&servers[0], 2).iter().map(|index| index / 2).sum::<usize>(), 1);
}

#[test]
fn a_stream_is_created_while_one_of_its_servers_is_down() {
    let mut servers = cluster(3);
    servers[2].kill();
    create_stream(&servers[0], json!({}));
    publish(&servers[0], 1..=5);
    servers[2].restart();
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 5);
}

#[test]
fn a_stream_scales_up_and_down_and_up_again() {
    let servers = cluster(3);
    create_stream(&servers[0], json!({"num_replicas": 1}));
    create_consumer(&servers[0], json!({}));
    for (round, replicas) in (0..).zip([3, 1, 3, 2, 3]) {
        must(&servers[1], "STREAM.UPDATE.S", stream_config(json!({"num_replicas": replicas})));
        publish(&servers[2], 20 * round + 1..=20 * round + 20);
        wait_for_move(&servers, &settled_servers(&servers[0], replicas));
    }
    let state = assert_replicas_agree(&servers, state);
    assert_eq!(json!([state["messages"], state["consumer_count"]]), json!([100, 1]));
}

#[test]
fn a_stream_moves_with_its_tags_and_back_and_survives_a_restart() {
    let mut servers = tagged();
    let config = |zone: u64| json!({"num_replicas": 2, "placement": {"tags": [format!("az:{zone}")]}});
    create_stream(&servers[0], config(0));
    assert_eq!(
        code(&ask(
            &servers[0],
            "STREAM.UPDATE.S",
            stream_config(merged(config(1), json!({"num_replicas": 1})))
        )),
        10123
    );
    for (round, to) in [(1, [2, 3]), (2, [0, 1])] {
        must(&servers[0], "STREAM.UPDATE.S", stream_config(config(round % 2)));
        publish(&servers[0], 30 * round - 29..=30 * round);
        wait_for_move(&servers, &to);
    }
    servers.iter_mut().for_each(|server| server.kill());
    servers.iter_mut().for_each(|server| server.restart());
    assert_eq!(assert_replicas_agree(&servers[..2], state)["messages"], 60);
}

#[test]
fn a_move_that_cannot_arrive_is_cancelled() {
    let mut servers = tagged();
    create_stream(&servers[0], json!({"num_replicas": 2, "placement": {"tags": ["az:0"]}}));
    publish(&servers[0], 1..=5);
    assert_eq!(code(&ask(&servers[0], "STREAM.CANCEL_MOVE.S", Value::Null)), 10129);
    servers[3].signal(Signal::STOP);
    servers[..3].iter().for_each(|server| _ = server.wait_for_log(r#"peer "n3" is down"#));
    let mut to = stream_config(json!({"num_replicas": 3, "placement": {"tags": ["az:0"]}}));
    assert_eq!(code(&ask(&servers[0], "STREAM.UPDATE.S", to.clone())), 10005);
    to["placement"] = Value::Null;
    to["num_replicas"] = json!(4);
    must(&servers[0], "STREAM.UPDATE.S", to);
    let restored = must(&servers[1], "STREAM.CANCEL_MOVE.S", Value::Null);
    assert_eq!(restored["type"], "io.nats.jetstream.api.v1.stream_cancel_move_response");
    servers[3].signal(Signal::CONT);
    wait_for_move(&servers, &[0, 1]);
    assert_eq!(must(&servers[0], "STREAM.INFO.S", Value::Null)["config"]["num_replicas"], 2);
    assert_holds(&servers[0], 1..=5);
}

#[test]
fn an_operator_moves_a_stream_off_a_server() {
    let servers = tagged();
    create_stream(&servers[0], json!({"num_replicas": 1}));
    publish(&servers[0], 1..=20);
    let from = settled_leader(&servers[0], 1);
    let request = json!({"server": format!("n{from}"), "tags": [format!("n{}", (from + 1) % 4)]});
    succeeded(as_operator(&servers[0], "ACCOUNT.STREAM.MOVE.$G.S", request));
    wait_for_move(&servers, &[(from + 1) % 4]);
    assert_holds(&servers[0], 1..=20);
}

#[test]
fn a_peer_that_is_removed_is_replaced() {
    let mut servers = cluster(4);
    create_stream(&servers[0], json!({}));
    publish(&servers[0], 1..=20);
    let leader = settled_leader(&servers[0], 3);
    assert_eq!(code(&ask(&servers[0], "STREAM.PEER.REMOVE.S", json!({"peer": "n9"}))), 10040);
    must(&servers[0], "STREAM.PEER.EVACUATE.S", json!({"peer": format!("n{leader}")}));
    let mut rest: Vec<_> = (0..4).filter(|&index| index != leader).collect();
    wait_for_move(&servers, &rest);

    let dead = rest.pop().unwrap();
    servers[dead].kill();
    must(&servers[leader], "STREAM.PEER.REMOVE.S", json!({"peer": format!("n{dead}")}));
    wait_until("the replacement", || settled_servers(&servers[leader], 3).contains(&leader));
    servers[dead].restart();
    rest.push(leader);
    wait_for_move(&servers, &rest);
    assert_holds(&servers[0], 1..=20);
}

#[test]
fn an_evacuated_server_gives_up_everything_and_a_stream_left_short_is_named() {
    let servers = cluster_with(3, |index| format!("server_tags: [n{index}]"));
    create_stream(&servers[0], json!({}));
    for name in ["T", "U", "V"] {
        create_stream(&servers[0], json!({"name": name, "subjects": [name], "num_replicas": 1}));
        persist(&mut servers[0].client(), name, &[], b"kept");
    }
    succeeded(as_operator(&servers[0], "SERVER.EVACUATE", json!({"peer": "n2"})));
    wait_until("the evacuation", || replicas_on(&servers[2]) == 0);
    assert!(
        servers.iter().any(|server| server.log().contains("stream '$G > S' is short of replicas: 2 of 3"))
    );
    for name in ["T", "U", "V"] {
        assert_eq!(must(&servers[2], &format!("STREAM.INFO.{name}"), Value::Null)["state"]["messages"], 1);
    }

    assert_eq!(code(&as_operator(&servers[0], "SERVER.REMOVE", json!({"peer": "n9"}))), 10044);
    succeeded(as_operator(&servers[0], "SERVER.REMOVE", json!({"peer": "n2"})));
    wait_for_catalog(&[&servers[0], &servers[1]]);
    wait_until("the removed server's probe", || servers[2].get("/healthz").status == 503);
    publish(&servers[0], [1]);
}

#[test]
fn max_ha_assets_counts_only_replicated_streams() {
    let servers = cluster_with(3, |_| "jetstream { limits { max_ha_assets: 1 } }".to_owned());
    create_stream(&servers[0], json!({"name": "LONE", "subjects": ["lone"], "num_replicas": 1}));
    create_stream(&servers[0], json!({}));
    let second = stream_config(json!({"name": "T", "subjects": ["t"]}));
    let reply = servers[0].client().request("$JS.API.STREAM.CREATE.T", second.to_string());
    assert_eq!(code(&reply.json()), 10005);
    assert!(reply.header("Gannet-Reason").unwrap().contains("at max_ha_assets: "));
    create_stream(&servers[0], json!({"name": "T", "subjects": ["t"], "num_replicas": 1}));
    assert_eq!(servers[1].get("/jsz").json()["ha_assets"], 1);
}

#[test]
fn a_working_replica_that_nothing_can_replace_stays() {
    let (servers, _) = cluster_with_stream(json!({}));
    assert_eq!(code(&ask(&servers[0], "STREAM.PEER.REMOVE.S", json!({"peer": "n1"}))), 10075);
    assert_eq!(code(&as_operator(&servers[0], "SERVER.REMOVE", json!({}))), 10003);
    assert_eq!(code(&as_operator(&servers[0], "ACCOUNT.STREAM.MOVE.nobody.S", json!({}))), 10035);
    assert_eq!(code(&ask(&servers[0], "STREAM.CANCEL_MOVE.S", Value::Null)), 10129);
}

#[test]
fn a_followers_storage_limit_stops_its_streams() {
    let servers =
        cluster_with(3, |index| format!("jetstream {{ max_file_store: {}MB }}", [100, 100, 1][index]));
    create_stream(&servers[0], json!({}));
    make_leader(&servers[0], 0);
    flood(&servers[0], 10);
    let mut client = servers[0].client();
    let refusal = gannet_testkit::wait_for("a refusal", || {
        Some(client.request("s.1", [7; 100_000])).filter(|reply| reply.json()["error"]["err_code"] == 10023)
    });
    assert!(refusal.header("Gannet-Reason").unwrap().contains(r#"server "n2""#), "{refusal:?}");
    must(&servers[0], "STREAM.PURGE.S", Value::Null);
    wait_until("room", || client.request("s.1", "small").json()["error"].is_null());
}

#[test]
fn a_server_that_lacks_the_account_leads_none_of_its_streams() {
    let servers = Cluster::start(3, |index| {
        let account =
            if index == 2 { "" } else { "A { jetstream: enabled, users: [{ user: a, password: a }] }" };
        let config = format!(
            "accounts {{ $SYS {{ users: [{{ user: sys, password: pw }}] }}, B {{ jetstream: enabled }}, {account} }}"
        );
        let config = if index == 2 { config } else { config + "\nno_auth_user: a" };
        gannet_testkit::Builder::exactly(env!("CARGO_BIN_EXE_gannet")).jetstream().monitoring().config(config)
    });
    wait_for_catalog(&servers.iter().collect::<Vec<_>>());
    wait_until("a catalog that knows the account", || {
        as_operator(&servers[0], "META.LEADER.STEPDOWN", json!({"placement": {"preferred": "n0"}}));
        servers[0].get("/jsz").json()["meta_cluster"]["leader"] == "n0"
    });
    for name in ["T", "U", "V"] {
        let created =
            create_stream(&servers[0], json!({"name": name, "subjects": [name], "num_replicas": 1}));
        assert_ne!(created["cluster"]["leader"], "n2");
    }
    create_stream(&servers[0], json!({}));
    settled_leader(&servers[0], 3);
    must(&servers[0], "STREAM.LEADER.STEPDOWN.S", json!({"placement": {"preferred": "n2"}}));
    publish(&servers[0], 1..=3);
    assert_ne!(settled_leader(&servers[0], 3), 2);
}
