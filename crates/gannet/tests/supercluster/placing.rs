//! Where streams are put, and how they move between clusters.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gannet_testkit::links::Plan;
use gannet_testkit::{Server, wait_until};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_stream_is_placed_in_one_cluster() {
    let [e, w, n] = supercluster([plan("E", 3, ""), plan("W", 2, ""), plan("N", 1, "")]);
    let placed = |server: &Server, changes: Value| {
        let replicas = changes["num_replicas"].as_u64().unwrap() as usize;
        let cluster = create_stream(server, changes)["cluster"]["name"].as_str().unwrap().to_owned();
        wait_until_in(&n[0], "S", &cluster, replicas);
        must(server, "STREAM.DELETE.S", Value::Null);
        cluster
    };
    for (server, name) in [(&e[1], "E"), (&w[0], "W"), (&n[0], "N")] {
        assert_eq!(placed(server, json!({"num_replicas": 1})), name);
    }
    assert_eq!(placed(&w[1], json!({"num_replicas": 2})), "W");
    assert_eq!(placed(&w[1], json!({"num_replicas": 3})), "E");
    assert_eq!(placed(&e[0], json!({"num_replicas": 2, "placement": {"cluster": "W"}})), "W");
    assert_eq!(placed(&e[0], json!({"num_replicas": 1, "placement": {"tags": ["n"]}})), "N");

    let refused = |changes| {
        let reply = ask(&e[0], "STREAM.CREATE.S", stream_config(changes));
        assert_eq!(code(&reply), 10005);
        reply["error"]["description"].as_str().unwrap().replace("no suitable peers for placement", "")
    };
    assert_eq!(refused(json!({"num_replicas": 5})), "");
    assert_eq!(refused(json!({"placement": {"cluster": "W"}})), "");
    assert_eq!(refused(json!({"placement": {"cluster": "X"}})), "");
    assert_eq!(refused(json!({"placement": {"cluster": "E", "tags": ["w"]}})), ", tags not matched ['w']");

    // Scaling stays in the cluster, whoever asks.
    create_stream(&w[0], json!({"num_replicas": 1}));
    must(&e[0], "STREAM.UPDATE.S", stream_config(json!({"num_replicas": 2})));
    wait_until_in(&e[0], "S", "W", 2);
    assert_eq!(code(&ask(&e[0], "STREAM.UPDATE.S", stream_config(json!({})))), 10005);
    let to_east = json!({"placement": {"cluster": "E"}});
    assert_eq!(code(&ask(&e[0], "STREAM.UPDATE.S", stream_config(to_east.clone()))), 10123);
    assert_eq!(code(&ask(&e[0], "STREAM.LEADER.STEPDOWN.S", to_east)), 10005);

    for (site, name) in [(&n, "N"), (&w, "W")] {
        wait_until("the catalog's leader in that cluster", || {
            let meta = site[0].get("/jsz").json()["meta_cluster"].take();
            assert_eq!(json!([meta["name"], meta["cluster_size"]]), json!([name, 6]));
            let leads = meta["leader"].as_str().is_some_and(|leader| leader.starts_with(name));
            if !leads {
                as_operator(&e[0], "META.LEADER.STEPDOWN", json!({"placement": {"cluster": name}}));
            }
            leads
        });
    }
}

#[test]
fn a_stream_moves_between_clusters_while_it_is_written_to() {
    let [e, w] = supercluster([plan("E", 2, ""), plan("W", 2, "")]);
    let config = |placement| stream_config(json!({"num_replicas": 2, "placement": placement}));
    create_stream(&e[0], config(Value::Null));
    create_consumer(&e[0], json!({}));
    publish(&e[0], 1..=10);
    let mut client = w[1].client();
    pull(&mut client, 4).iter().for_each(|message| _ = client.request(message.reply.as_ref().unwrap(), ""));

    let has_arrived = AtomicBool::new(false);
    let last = std::thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            let numbers = (11..3000).take_while(|_| !has_arrived.load(Relaxed));
            let mut last = 10;
            publish(&e[1], numbers.inspect(|&number| last = number));
            last
        });
        must(&e[0], "STREAM.UPDATE.S", config(json!({"cluster": "W"})));
        wait_until_in(&e[0], "S", "W", 2);
        wait_until("the old replicas' end", || e.iter().all(|server| replicas_on(server) == 0));
        must(&w[0], "STREAM.UPDATE.S", config(json!({"tags": ["e"]})));
        wait_until_in(&e[0], "S", "E", 2);
        has_arrived.store(true, Relaxed);
        publisher.join().unwrap()
    });
    wait_until("the old replicas' end", || w.iter().all(|server| replicas_on(server) == 0));
    must(&e[0], "STREAM.UPDATE.S", config(Value::Null));

    // Its cluster has no other server for the replica.
    succeeded(as_operator(&e[0], "ACCOUNT.STREAM.MOVE.$G.S", json!({"server": "E1", "cluster": "E"})));
    wait_until_in(&e[0], "S", "W", 2);
    for server in ["W0", "W1"] {
        succeeded(as_operator(&e[0], "SERVER.EVACUATE", json!({"peer": server})));
    }
    wait_until_in(&w[0], "S", "E", 2);

    assert_eq!(state(&w[0])["messages"], last);
    assert_holds(&w[0], (1..=last).step_by(7).chain([last]));
    let consumer = must(&w[0], "CONSUMER.INFO.S.C", Value::Null);
    assert_eq!(json!([consumer["cluster"]["name"], consumer["ack_floor"]["stream_seq"]]), json!(["E", 4]));
    assert_eq!(pull(&mut client, 1)[0].text(), payload(5));
}

#[test]
fn a_move_that_cannot_end_outlasts_a_cut_and_is_cancelled() {
    let (wan, plans) = Wan::between([("E", 3, plan("E", 3, "")), ("W", 3, plan("W", 3, ""))]);
    wan.restore();
    let [e, mut w] = plans.map(Plan::start);
    wait_for_one_catalog([&e, &w]);
    create_stream(&e[0], json!({}));
    publish(&e[0], 1..=10);
    w[2].stop();
    must(&e[0], "STREAM.UPDATE.S", stream_config(json!({"placement": {"cluster": "W"}})));
    publish(&w[0], 11..=15);
    wan.cut();
    publish(&e[0], 16..=20);
    wan.restore();
    let elsewhere = stream_config(json!({"placement": {"tags": ["e"]}}));
    assert_eq!(code(&ask(&e[0], "STREAM.UPDATE.S", elsewhere)), 10124);

    let info = succeeded(as_operator(&w[0], "ACCOUNT.STREAM.CANCEL_MOVE.$G.S", Value::Null));
    assert_eq!(info["config"]["placement"], Value::Null);
    wait_until_in(&w[0], "S", "E", 3);
    assert_holds(&w[1], 1..=20);
}
