//! A memory stream's replica is gone when its server stops, and with it its promises.

use serde_json::json;

use crate::support::*;

#[test]
fn a_memory_stream_outlives_a_restart_of_each_server() {
    let (mut servers, _) = cluster_with_stream(json!({"storage": "memory"}));
    create_consumer(&servers[0], json!({}));
    for index in 0..3 {
        publish(&servers[index], 10 * index as u64 + 1..=10 * index as u64 + 10);
        servers[index].kill();
        servers[index].restart();
        wait_until_healthy(&servers[index]);
        settled_leader(&servers[index], 3);
    }
    let state = assert_replicas_agree(&servers, state);
    assert_eq!(json!([state["messages"], state["consumer_count"]]), json!([30, 1]));
}

#[test]
fn after_the_loss_of_its_majority_it_goes_on_from_the_survivor() {
    let (mut servers, leader) = cluster_with_stream(json!({"storage": "memory"}));
    publish(&servers[0], 1..=20);
    settled_leader(&servers[0], 3);
    let lost = [leader, (leader + 1) % 3];
    lost.into_iter().for_each(|index| servers[index].kill());
    lost.into_iter().for_each(|index| servers[index].restart());
    publish(&servers[0], 21..=25);
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 25);
}

#[test]
fn after_the_loss_of_every_replica_it_is_there_and_empty() {
    let (mut servers, _) = cluster_with_stream(json!({"storage": "memory"}));
    create_stream(
        &servers[0],
        json!({"name": "T", "subjects": ["t"], "storage": "memory", "num_replicas": 1}),
    );
    publish(&servers[0], 1..=5);
    servers.iter_mut().for_each(|server| server.kill());
    servers.iter_mut().for_each(|server| server.restart());
    publish(&servers[0], 1..=2);
    assert_eq!(persist(&mut servers[0].client(), "t", &[], b"")["seq"], 1);
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 2);
}
