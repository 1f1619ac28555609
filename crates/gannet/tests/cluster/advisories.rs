//! What a cluster announces of its elections, its lost majorities and its servers.

use gannet_testkit::{RawClient, Signal, wait_for_route};
use serde_json::{Value, json};

use crate::support::*;

fn listen(mut client: RawClient, topics: &[&str]) -> RawClient {
    topics.iter().for_each(|topic| client.subscribe(&subject(topic), &subject(topic)));
    client.flush();
    client
}

fn subject(topic: &str) -> String {
    format!("$JS.EVENT.ADVISORY.{topic}")
}

#[track_caller]
fn hear(client: &mut RawClient, topic: &str, kind: &str) -> Value {
    let advisory = client.next_message_on(&subject(topic)).json();
    assert_eq!(advisory["type"], format!("io.nats.jetstream.advisory.v1.{kind}"));
    advisory
}

#[test]
fn the_owner_and_the_system_account_hear_of_elections_and_lost_majorities() {
    let (mut servers, old) = cluster_with_stream(json!({}));
    create_consumer(&servers[0], json!({}));
    let elections = [
        ("STREAM.LEADER_ELECTED.S", "stream_leader_elected"),
        ("CONSUMER.LEADER_ELECTED.S.C", "consumer_leader_elected"),
    ];
    let losses = [
        ("STREAM.QUORUM_LOST.S", "stream_quorum_lost"),
        ("CONSUMER.QUORUM_LOST.S.C", "consumer_quorum_lost"),
    ];
    let new = (old + 1) % 3;
    let topics: Vec<_> = elections.iter().chain(&losses).map(|(topic, _)| *topic).collect();
    let mut listeners = [(servers[new].client(), Value::Null), (operator(&servers[new]), json!("$G"))]
        .map(|(client, account)| (listen(client, &topics), account));
    let mut expect = |advisories: [(&str, &str); 2]| {
        for (client, account) in &mut listeners {
            for (topic, kind) in advisories {
                let advisory = hear(client, topic, kind);
                assert_eq!((&advisory["stream"], &advisory["account"]), (&json!("S"), &*account));
                assert_eq!(advisory["consumer"] == "C", topic.ends_with(".C"), "{advisory}");
            }
        }
    };

    make_leader(&servers[0], new);
    expect(elections);
    [old, (old + 2) % 3].into_iter().for_each(|index| servers[index].signal(Signal::STOP));
    expect(losses);
}

#[test]
fn the_system_account_hears_of_the_catalogs_leader_a_rescue_and_a_removal() {
    let mut servers = cluster(3);
    let topics = ["DOMAIN.LEADER_ELECTED", "SERVER.META_RESCUE", "SERVER.REMOVED"];
    let mut system = listen(operator(&servers[0]), &topics);
    servers[1..].iter().for_each(|server| wait_for_route(&mut operator(server), &mut system));
    succeeded(as_operator(&servers[0], "META.LEADER.STEPDOWN", Value::Null));
    assert!(hear(&mut system, topics[0], "domain_leader_elected")["leader"].is_string());

    wait_for_catalog(&servers.iter().collect::<Vec<_>>());
    servers[1..].iter_mut().for_each(wipe);
    let mut client = operator(&servers[0]);
    gannet_testkit::wait_until("the rescue", || {
        api(&mut client, "META.RESCUE", json!({"quorum_needed": 1})).get("error").is_none()
    });
    let rescue = hear(&mut system, topics[1], "meta_rescue");
    assert_eq!(
        [&rescue["server"], &rescue["prev_quorum"], &rescue["new_quorum"]],
        [&json!("n0"), &json!(2), &json!(1)]
    );

    // nats-server's hash of "n1".
    let peer_id = "fjFyEjc1";
    succeeded(as_operator(&servers[0], "SERVER.REMOVE", json!({"peer_id": peer_id})));
    let removal = hear(&mut system, topics[2], "server_removed");
    assert_eq!([&removal["server"], &removal["server_id"]], ["n1", peer_id]);
}

#[test]
fn a_consumer_has_no_peers_of_its_own_to_remove() {
    let (servers, _) = cluster_with_stream(json!({}));
    create_consumer(&servers[0], json!({}));
    for operation in ["REMOVE", "EVACUATE"] {
        let reply = servers[0]
            .client()
            .request(&format!("$JS.API.CONSUMER.PEER.{operation}.S.C"), r#"{"peer": "n1"}"#);
        assert_eq!(code(&reply.json()), 10075);
        assert!(reply.header("Gannet-Reason").unwrap().contains("from the stream"), "{reply:?}");
    }
}
