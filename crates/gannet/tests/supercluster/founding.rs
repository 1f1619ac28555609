//! How clusters come to share a catalog, and what goes on while they are apart.

use gannet_testkit::links::Plan;
use gannet_testkit::{Server, wait_until};
use serde_json::{Value, json};

use crate::support::*;

fn named(name: &str, changes: Value) -> Value {
    merged(json!({"name": name, "subjects": [name], "num_replicas": 1}), changes)
}

fn messages_in(server: &Server, stream: &str) -> Value {
    must(server, &format!("STREAM.INFO.{stream}"), Value::Null)["state"]["messages"].take()
}

fn store(server: &Server, subject: &str, count: usize) {
    (0..count).for_each(|_| _ = succeeded(persist(&mut server.client(), subject, &[], b"")));
}

#[test]
fn clusters_that_were_founded_apart_merge() {
    let (wan, [e, w]) = Wan::between([("E", 2, plan("E", 2, "")), ("W", 3, plan("W", 3, ""))]);
    let e = e.start();
    wait_for_one_catalog([&e]);
    let mut w = w.start();
    wait_for_one_catalog([&w]);
    create_stream(&w[0], json!({}));
    create_consumer(&w[0], json!({}));
    publish(&w[0], 1..=10);
    create_stream(&w[0], named("GONE", json!({"num_replicas": 3})));
    for (site, count) in [(&e, 1), (&w, 2)] {
        create_stream(&site[0], named("BOTH", json!({"num_replicas": site.len()})));
        store(&site[0], "BOTH", count);
    }
    w[2].stop();
    must(&w[0], "STREAM.DELETE.GONE", Value::Null);
    create_stream(&w[0], named("MEMORY", json!({"storage": "memory", "num_replicas": 2})));
    store(&w[0], "MEMORY", 3);

    wan.restore();
    wait_until("the other cluster's streams", || {
        must(&e[0], "STREAM.NAMES", Value::Null)["streams"] == json!(["BOTH", "MEMORY", "S"])
    });
    publish(&e[0], 11..=20);
    assert_eq!(messages_in(&e[1], "MEMORY"), 3);

    // The server that was down brings nothing back.
    w[2].restart();
    wait_until_in(&e[0], "S", "W", 3);
    assert_eq!(code(&ask(&w[2], "STREAM.INFO.GONE", Value::Null)), 10059);
    assert_holds(&w[2], 1..=20);
    assert_eq!(pull(&mut e[0].client(), 1)[0].text(), payload(1));

    // Of two streams with one name the older catalog's is served, and the other waits.
    wait_until("the clash in /healthz", || w[0].get("/healthz").json()["error"].to_string().contains("BOTH"));
    store(&w[0], "BOTH", 4);
    assert_eq!(messages_in(&w[0], "BOTH"), 5);
    must(&w[0], "STREAM.DELETE.BOTH", Value::Null);
    wait_until_in(&e[0], "BOTH", "W", 3);
    assert_eq!(messages_in(&e[0], "BOTH"), 2);
    wait_for_one_catalog([&e, &w]);
    assert_eq!(replicas_on(&w[2]), 2);
}

#[test]
fn running_clusters_and_a_lone_server_get_gateways_one_restart_at_a_time() {
    let mut sites = [plan("E", 3, ""), plan("W", 2, ""), plan("N", 1, "")].map(Plan::start);
    for (site, name) in sites.iter().zip(["E", "W", "N"]) {
        site.iter().for_each(wait_until_healthy);
        create_stream(&site[0], named(name, json!({"num_replicas": site.len()})));
        store(&site[0], name, 2);
    }
    let east = sites[0].plan.gateway_urls();
    for (site, index) in [(0, 0), (2, 0), (1, 0), (0, 1), (0, 2), (1, 1)] {
        let config = sites[site].plan.clone().gateway_to("E", east.clone(), "").config(index);
        let server = &mut sites[site][index];
        server.set_config(&config);
        server.restart();
        if site == 2 {
            // E's leader could not reach it yet, so it goes on by itself.
            server.wait_for_log("JetStream joins ");
            assert_eq!(messages_in(server, "N"), 2);
        }
        wait_until_healthy(server);
    }
    wait_for_one_catalog(&sites);
    for (site, name) in sites.iter().zip(["E", "W", "N"]) {
        sites.iter().for_each(|site| store(&site[0], name, 1));
        wait_until_in(&sites[2][0], name, name, site.len());
        assert_eq!(messages_in(&sites[1][0], name), 5);
    }
}

#[test]
fn streams_go_on_in_their_clusters_while_the_gateways_are_cut() {
    let (wan, plans) = Wan::between([("E", 3, plan("E", 3, "")), ("W", 3, plan("W", 3, ""))]);
    wan.restore();
    let [e, mut w] = plans.map(Plan::start);
    wait_for_one_catalog([&e, &w]);
    create_stream(&w[0], json!({}));
    create_stream(&e[0], named("EAST", json!({"num_replicas": 3})));
    publish(&e[0], 1..=5);

    wan.cut();
    wait_until("a catalog without a leader", || {
        let meta = w[0].get("/jsz").json()["meta_cluster"].take();
        let offline =
            meta["replicas"].as_array().into_iter().flatten().filter(|peer| peer["offline"] == true);
        meta["leader"].is_null() && offline.count() == 3
    });
    store(&e[1], "EAST", 2);
    let leader = settled_leader(&w[0], 3);
    w[leader].kill();
    let survivor = &w[(leader + 1) % 3];
    publish(survivor, 6..=10);
    create_consumer(survivor, json!({}));
    assert_eq!(pull(&mut survivor.client(), 10)[9].text(), payload(10));
    let mut client = e[0].client();
    assert_eq!(code(&api(&mut client, "STREAM.INFO.S", Value::Null)), 10118);
    assert_eq!(code(&api(&mut client, "STREAM.CREATE.NEW", named("NEW", json!({})))), 10008);

    wan.restore();
    w[leader].restart();
    wait_for_one_catalog([&e, &w]);
    publish(&e[0], 11..=15);
    assert_eq!(messages_in(&w[0], "EAST"), 2);
}

#[test]
fn clusters_with_a_server_name_in_common_stay_apart() {
    let twin = plan("W", 2, "").each(|index, server| server.args(["--name", ["W0", "E1"][index]]));
    let (wan, plans) = Wan::between([("E", 2, plan("E", 2, "")), ("W", 2, twin)]);
    let sites = plans.map(Plan::start);
    for (site, leader) in sites.iter().zip(["E0", "W0"]) {
        wait_for_one_catalog([site]);
        // The gateways refuse the twins to the other cluster.
        wait_until("a leader that is no twin", || {
            as_operator(&site[0], "META.LEADER.STEPDOWN", json!({"placement": {"preferred": leader}}));
            site[0].get("/jsz").json()["meta_cluster"]["leader"] == leader
        });
    }
    wan.restore();
    for (site, name) in sites.iter().zip(["E", "W"]) {
        site[0].wait_for_log("both have a server named \"E1\"");
        create_stream(&site[0], named(name, json!({"num_replicas": 2})));
        assert_eq!(must(&site[0], "STREAM.NAMES", Value::Null)["streams"], json!([name]));
    }
}
