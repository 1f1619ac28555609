//! A majority that is gone for good stops a file stream until an operator says to go on.

use gannet_testkit::wait_until;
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
