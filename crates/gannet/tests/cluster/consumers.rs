//! A consumer is in its stream's group, and goes wherever that is led.

use gannet_testkit::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::*;

fn progress(server: &gannet_testkit::Server) -> Value {
    let info = must(server, "CONSUMER.INFO.S.C", Value::Null);
    json!([
        info["delivered"]["stream_seq"],
        info["ack_floor"]["stream_seq"],
        info["num_ack_pending"],
        info["num_pending"]
    ])
}

#[test]
fn what_was_delivered_and_acknowledged_is_known_to_the_next_leader() {
    let (servers, _) = cluster_with_stream(json!({"retention": "workqueue"}));
    create_consumer(&servers[0], json!({}));
    publish(&servers[0], 1..=10);
    let mut client = servers[1].client();
    let jobs = pull(&mut client, 6);
    jobs[..4]
        .iter()
        .for_each(|job| assert_eq!(client.request(job.reply.as_ref().unwrap(), "+ACK").status(), None));
    assert_eq!(assert_replicas_agree(&servers, progress), json!([6, 4, 2, 4]));
    assert_eq!(assert_replicas_agree(&servers, state)["messages"], 6);
}

#[test]
fn an_unacknowledged_message_comes_again_after_its_leader_dies() {
    let (mut servers, leader) = cluster_with_stream(json!({}));
    create_consumer(&servers[0], json!({"ack_wait": 300_000_000}));
    publish(&servers[0], [1]);
    let mut client = servers[(leader + 1) % 3].client();
    pull(&mut client, 1);
    servers[leader].kill();
    let again = pull(&mut client, 1).remove(0);
    assert!(again.reply.unwrap().starts_with("$JS.ACK.S.C.2.1.2."));
}

#[test]
fn a_waiting_pull_is_told_of_a_new_leader_and_a_consumer_can_ask_for_one() {
    let (servers, leader) = cluster_with_stream(json!({}));
    create_consumer(&servers[0], json!({}));
    let mut client = servers[leader].client();
    let (inbox, elected) = (client.new_inbox(), "$JS.EVENT.ADVISORY.CONSUMER.LEADER_ELECTED.S.C");
    client.subscribe(elected, elected);
    servers.iter().for_each(|server| gannet_testkit::wait_for_route(&mut server.client(), &mut client));
    client.publish_with("$JS.API.CONSUMER.MSG.NEXT.S.C", Some(&inbox), &[], "1");
    assert_eq!(api(&mut client, "CONSUMER.INFO.S.C", Value::Null)["num_waiting"], 1);

    assert_eq!(code(&api(&mut client, "CONSUMER.LEADER.STEPDOWN.S.X", Value::Null)), 10014);
    assert_eq!(api(&mut client, "CONSUMER.LEADER.STEPDOWN.S.C", Value::Null)["success"], true);
    assert_eq!(client.next_message_on(&inbox).status(), Some("409 Leadership Change"));
    let next = index_of(&client.next_message_on(elected).json()["leader"]);
    assert_eq!((next != leader, settled_leader(&servers[0], 3)), (true, next));
}

#[test]
fn a_push_consumer_reaches_its_subscriber_from_every_leader() {
    let (servers, _) = cluster_with_stream(json!({}));
    let mut client = servers[0].client();
    client.subscribe("out", "out");
    create_consumer(&servers[0], json!({"deliver_subject": "out"}));
    for number in 1..=3 {
        make_leader(&servers[0], number as usize - 1);
        publish(&servers[0], [number]);
        let delivery = client.next_message_on("out");
        assert_eq!((&*delivery.subject, delivery.text()), (&*format!("s.{number}"), &*payload(number)));
        let ack = delivery.reply.unwrap();
        wait_for("the ack", || client.try_request(&ack, &[], "").filter(|reply| reply.status().is_none()));
    }
}

#[test]
fn timers_go_on_under_the_next_leader() {
    let (mut servers, leader) =
        cluster_with_stream(json!({"max_age": 1_000_000_000, "duplicate_window": 1_000_000_000}));
    publish(&servers[0], [1]);
    servers[leader].kill();
    let other = &servers[(leader + 1) % 3];
    // Monitoring asks the replica itself, so no client's request moves the log's time.
    wait_until("the message to come and age out", || {
        let jsz = other.get("/jsz?streams=1").json();
        let state = &jsz["account_details"][0]["stream_detail"][0]["state"];
        state["last_seq"] == 1 && state["messages"] == 0
    });
    assert_eq!(state(other)["last_seq"], 1);
}

#[test]
fn an_ordered_consumer_outlasts_its_leader() {
    let (servers, leader) = cluster_with_stream(json!({}));
    let mut client = servers[leader].client();
    let inbox = client.new_inbox();
    let config = json!({"name": "O", "ack_policy": "none", "mem_storage": true, "num_replicas": 1, "deliver_subject": inbox, "inactive_threshold": 60_000_000_000_u64});
    succeeded(api(&mut client, "CONSUMER.CREATE.S.O", json!({"stream_name": "S", "config": config})));
    make_leader(&servers[leader], (leader + 1) % 3);
    publish(&servers[leader], [1]);
    assert_eq!(client.next_message_on(&inbox).payload, payload(1).as_bytes());
}
