//! Mirrors of an interest stream, whose server hangs.

use gannet_testkit::{Cluster, Server, Signal, wait_until};
use serde_json::{Value, json};

use crate::support::*;

fn count(server: &Server, stream: &str, what: &str) -> Value {
    ask(server, &format!("STREAM.INFO.{stream}"), Value::Null)["state"][what].take()
}

/// `S` is on n0. Its mirror `M` was on n2, which hangs, and has been made anew on n1.
fn with_a_hung_predecessor() -> Cluster {
    let mut servers = cluster_with(3, |index| format!("server_tags: [n{index}]"));
    let on = |index: usize| json!({"num_replicas": 1, "placement": {"tags": [format!("n{index}")]}});
    let mirror = |index| merged(on(index), json!({"name": "M", "subjects": null, "mirror": {"name": "S"}}));
    create_stream(&servers[0], merged(on(0), json!({"retention": "interest"})));
    create_stream(&servers[0], mirror(2));
    wait_until("the mirror's consumer", || count(&servers[0], "S", "consumer_count") == 1);
    servers[2].signal(Signal::STOP);
    wait_until("the mirror to be offline", || {
        ask(&servers[0], "STREAM.INFO.M", Value::Null)["error"]["err_code"] == 10118
    });
    must(&servers[0], "STREAM.DELETE.M", Value::Null);
    create_stream(&servers[0], mirror(1));
    wait_until("the consumer to be refused as in use", || {
        ask(&servers[0], "STREAM.INFO.M", Value::Null)["mirror"]["error"]["err_code"] == 10013
    });
    servers
}

#[test]
fn a_mirror_takes_the_consumer_of_one_that_has_stopped_answering() {
    let servers = with_a_hung_predecessor();
    publish(&servers[0], 1..=3);
    wait_until("the copies", || count(&servers[0], "M", "messages") == 3);
    let routes = servers[0].get("/routez").json();
    assert_eq!(routes["num_routes"], 2, "it has waited for the route to time out");
}

#[test]
fn a_server_that_learns_late_of_a_deletion_leaves_the_successor_its_consumer() {
    let mut servers = with_a_hung_predecessor();
    let created =
        |server: &Server| must(server, "CONSUMER.LIST.S", Value::Null)["consumers"][0]["created"].take();
    let before = created(&servers[0]);
    servers[2].signal(Signal::CONT);
    wait_until("the old mirror to go", || replicas_on(&servers[2]) == 0);
    publish(&servers[0], 1..=3);
    wait_until("the copies", || count(&servers[0], "M", "messages") == 3);
    assert!(before.is_string() && created(&servers[0]) == before, "it was deleted, and made again");
}
