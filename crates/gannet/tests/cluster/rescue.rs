//! A majority that is gone for good stops a file stream until an operator says to go on.

use gannet_testkit::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_last_server_of_three_goes_on_when_it_is_told_to() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=20);
    settled_leader(&servers[0], 3);
    assert_eq!(code(&as_operator(&servers[0], "META.RESCUE", json!({"quorum_needed": 1}))), 10224);
    servers[1..].iter_mut().for_each(wipe);
    servers[0].wait_for_log(r#"peer "n1" is down"#);
    servers[0].wait_for_log(r#"peer "n2" is down"#);
    let refusal = servers[0].client().request("$JS.API.STREAM.NAMES", "");
    assert!(refusal.header("Gannet-Reason").unwrap().contains("META.RESCUE"), "{refusal:?}");

    assert_eq!(code(&as_operator(&servers[0], "META.RESCUE", json!({"quorum_needed": 2}))), 10224);
    assert_eq!(
        succeeded(as_operator(&servers[0], "META.RESCUE", json!({"quorum_needed": 1})))["server"],
        "n0"
    );
    assert_eq!(must(&servers[0], "STREAM.NAMES", Value::Null)["streams"], json!(["S"]));
    assert_eq!(code(&api(&mut servers[0].client(), "STREAM.INFO.S", Value::Null)), 10008);
    for name in ["n1", "n2"] {
        succeeded(as_operator(&servers[0], "SERVER.REMOVE", json!({"peer": name})));
    }
    publish(&servers[0], 21..=25);
    servers[0].wait_for_log("goes on from what server \"n0\" has");

    servers[1..].iter_mut().for_each(|server| server.restart());
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 25);
}

#[test]
fn an_unreplicated_stream_waits_for_its_disk_and_is_whole_when_that_comes_back() {
    let mut servers = cluster(3);
    create_stream(&servers[0], json!({"num_replicas": 1}));
    publish(&servers[0], 1..=5);
    let holder = settled_leader(&servers[0], 1);
    let (store, aside) = (servers[holder].store_dir(), servers[holder].dir().join("unmounted"));
    servers[holder].stop();
    std::fs::rename(&store, &aside).unwrap();
    servers[holder].restart();
    wait_until("the probe", || {
        servers[holder].get("/healthz").json()["error"]
            .as_str()
            .is_some_and(|error| error.contains("'$G > S' is not current"))
    });
    assert_eq!(code(&api(&mut servers[holder].client(), "STREAM.INFO.S", Value::Null)), 10008);

    wipe(&mut servers[holder]);
    std::fs::rename(&aside, &store).unwrap();
    servers[holder].restart();
    wait_until("the stream", || {
        ask(&servers[holder], "STREAM.INFO.S", Value::Null)["state"]["messages"] == 5
    });
    assert_holds(&servers[holder], 1..=5);
}

#[test]
fn an_unreplicated_stream_whose_disk_is_given_up_starts_empty() {
    let mut servers = cluster(3);
    create_stream(&servers[0], json!({"num_replicas": 1}));
    publish(&servers[0], 1..=5);
    let holder = settled_leader(&servers[0], 1);
    wipe(&mut servers[holder]);
    let other = &servers[(holder + 1) % 3];
    must(other, "STREAM.PEER.REMOVE.S", json!({"peer": format!("n{holder}")}));
    publish(other, [1]);
}

#[test]
fn a_removed_server_that_runs_hands_over_every_stream_first() {
    let mut servers = cluster(3);
    let names: Vec<_> = (0..12).map(|number| format!("S{number}")).collect();
    for name in &names {
        create_stream(&servers[0], json!({"name": name, "subjects": [name], "num_replicas": 1}));
        succeeded(persist(&mut servers[0].client(), name, &[], b"kept"));
    }
    assert!(replicas_on(&servers[2]) > 0);
    succeeded(as_operator(&servers[0], "SERVER.REMOVE", json!({"peer": "n2"})));
    wait_until("its leaving", || servers[0].get("/jsz").json()["meta_cluster"]["cluster_size"] == 2);
    servers[2].kill();
    for name in names {
        assert_eq!(must(&servers[0], &format!("STREAM.INFO.{name}"), Value::Null)["state"]["messages"], 1);
    }
}

fn cluster_without_the_holder_of_a_lone_replica() -> (Cluster, usize, usize) {
    let mut servers = cluster(3);
    create_stream(&servers[0], json!({"num_replicas": 1}));
    publish(&servers[0], 1..=3);
    let holder = settled_leader(&servers[0], 1);
    servers[holder].stop();
    let other = (holder + 1) % 3;
    wait_until("the stream to be offline", || {
        ask(&servers[other], "STREAM.INFO.S", Value::Null)["error"]["err_code"] == 10118
    });
    (servers, holder, other)
}

#[test]
fn a_server_that_has_missed_a_deletion_acknowledges_nothing_for_that_stream() {
    let (mut servers, holder, other) = cluster_without_the_holder_of_a_lone_replica();
    must(&servers[other], "STREAM.DELETE.S", Value::Null);
    servers
        .iter_mut()
        .enumerate()
        .filter(|&(index, _)| index != holder)
        .for_each(|(_, server)| _ = server.stop());
    servers[holder].restart();
    assert_eq!(code(&api(&mut servers[holder].client(), "STREAM.INFO.S", Value::Null)), 10008);
    assert_eq!(servers[holder].client().request("s.1", "late").status(), Some("503"));
}

#[test]
fn a_deletion_reaches_a_server_that_was_given_up() {
    let (mut servers, holder, other) = cluster_without_the_holder_of_a_lone_replica();
    assert!(is_in_a_segment(&servers[holder], 1));
    must(&servers[other], "STREAM.PEER.REMOVE.S", json!({"peer": format!("n{holder}")}));
    assert_ne!(settled_leader(&servers[other], 1), holder);
    must(&servers[other], "STREAM.DELETE.S", Value::Null);
    for index in [other, (holder + 2) % 3] {
        servers[index].stop();
        servers[index].restart();
    }
    servers[holder].restart();
    wait_until("its files to go", || !is_in_a_segment(&servers[holder], 1));
    wait_until_healthy(&servers[holder]);
    assert_eq!(code(&ask(&servers[holder], "STREAM.INFO.S", Value::Null)), 10059);
}
