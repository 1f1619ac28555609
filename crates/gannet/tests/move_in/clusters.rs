//! The stores of a whole cluster of nats-servers.

use std::env;
use std::ffi::OsStr;

use gannet_testkit::{Cluster, wait_for};
use serde_json::{Value, json};

use crate::forge::Forged;
use crate::support::*;

const SYSTEM: &str = "accounts { $SYS { users: [{ user: sys, password: pw }] } }";

fn start(binary: impl AsRef<OsStr>, stores: &[Store]) -> Cluster {
    Cluster::start(stores.len(), |index| stores[index].served_by(binary.as_ref(), SYSTEM).monitoring())
}

fn store_with_replica(last_seq: u64) -> (Store, Forged) {
    let store = Store::empty();
    let stream = Forged::stream(&store, "$G", "S", json!({"num_replicas": 3}));
    stream.plain_block(1, 1..=last_seq, 1);
    put(&store.theirs().join("$SYS/_js_/_meta_/tav.idx"), "raft");
    (store, stream)
}

#[test]
fn the_most_advanced_copy_is_taken_with_every_servers_consumers() {
    let (stores, streams): (Vec<_>, Vec<_>) = [3, 9, 5].map(store_with_replica).into_iter().unzip();
    streams[2].consumer("C", json!({"durable_name": "C", "ack_policy": "explicit", "num_replicas": 1}));
    Forged::stream(&stores[0], "$G", "LONE", json!({})).plain_block(1, 1..=4, 1);
    let mut servers = start(GANNET, &stores);

    let mut client = servers[0].client();
    let info = wait_for_three_replicas(&mut client, "S");
    assert_eq!([&info["state"]["messages"], &info["state"]["consumer_count"]], [9, 1]);
    assert_eq!(call_until_it_works(&mut client, "STREAM.INFO.LONE", Value::Null)["state"]["messages"], 4);
    assert_eq!(delivery(&pull(&mut client, "S", "C")), (1, 1));
    wait_for_health(&servers);
    assert_eq!(servers.iter().filter(|server| server.log().contains("drops its imported copy")).count(), 2);

    // The two that were behind now have all of it.
    servers[1].kill();
    servers[2].kill();
    servers[2].restart();
    let last = call_until_it_works(&mut client, "STREAM.MSG.GET.S", json!({"seq": 9}));
    assert_eq!(last["message"]["data"], "CQ==");
}

#[test]
fn a_stream_is_not_taken_for_missing_while_its_copies_are_compared() {
    let stores = [4, 2, 3].map(|last_seq| store_with_replica(last_seq).0);
    let servers = start(GANNET, &stores);
    let mut client = servers[2].client();
    let first_answer = wait_for("an answer", || {
        let reply = client.try_request("$JS.API.STREAM.INFO.S", &[], "")?;
        (reply.status().is_none() && reply.json()["error"]["err_code"] != 10008).then(|| reply.json())
    });
    assert_eq!(first_answer["state"]["messages"], 4, "{first_answer}");
}

#[test]
fn a_stopped_cluster_of_real_servers_moves_in() {
    let Some(reference) = env::var_os("GANNET_REFERENCE_SERVER") else {
        return eprintln!("skipped: GANNET_REFERENCE_SERVER is not set");
    };
    let stores = [(); 3].map(|()| Store::empty());
    let mut old = start(reference, &stores);
    let mut client = old[0].client();
    for (name, replicas) in [("S", 3), ("A", 1), ("B", 1), ("C", 1), ("D", 2)] {
        let config = json!({"name": name, "subjects": [name], "num_replicas": replicas});
        call_until_it_works(&mut client, &format!("STREAM.CREATE.{name}"), config);
        let config = json!({"durable_name": "C", "ack_policy": "explicit"});
        let request = json!({"stream_name": name, "config": config});
        call_until_it_works(&mut client, &format!("CONSUMER.CREATE.{name}.C"), request);
        (0..20).for_each(|number| _ = publish(&mut client, name, &[], number.to_string()));
        for _ in 0..5 {
            let ack = pull(&mut client, name, "C").reply.unwrap();
            client.request(&ack, "+ACK");
        }
    }
    let before = survey(&mut client);
    old.iter_mut().for_each(|server| _ = server.stop());

    let new = start(GANNET, &stores);
    let mut client = new[1].client();
    wait_for_three_replicas(&mut client, "S");
    wait_for_health(&new);
    // Each replica has its own times of creation.
    let before = before.into_iter().filter(|(name, _)| !name.ends_with(" created")).collect();
    assert_has_all(&survey(&mut client), &before, "a cluster");
    assert_eq!(delivery(&pull(&mut client, "S", "C")), (1, 6));
}

#[test]
fn a_longer_stream_that_was_deleted_gives_way_to_its_successor() {
    let stores = [(); 3].map(|()| store_with_replica(9).0);
    Forged::stream(&stores[1], "$G", "S", json!({"num_replicas": 3}))
        .consumer("OLD", json!({"durable_name": "OLD", "ack_policy": "explicit"}));
    for store in [&stores[0], &stores[2]] {
        let mut stream =
            Forged::stream(store, "$G", "S", json!({"num_replicas": 3, "Created": "2024-01-01T00:00:00Z"}));
        stream.time += 100 * 86_400 * SECOND;
        stream.plain_block(1, 1..=2, 1);
    }
    let servers = start(GANNET, &stores);
    let state = wait_for_three_replicas(&mut servers[1].client(), "S")["state"].take();
    assert_eq!([&state["messages"], &state["consumer_count"]], [2, 0]);
    wait_for_health(&servers);
}
