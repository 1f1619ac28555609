//! Each way in which a consumer is stuck.

use crate::cluster::pull;
use crate::support::*;

fn with_consumer(changes: Value) -> (Server, RawClient) {
    let server = with_stream("", json!({}));
    create_consumer(&server, changes);
    publish(&server, 1..=3);
    let client = server.client();
    (server, client)
}

fn consume(client: &mut RawClient, count: usize) {
    for _ in 0..count {
        let reply = pull(client, 1).remove(0).reply.unwrap();
        client.request(&reply, "+ACK");
    }
}

#[test]
fn nobody_pulls() {
    let (server, mut client) = with_consumer(json!({}));
    expect_none(&server, USUAL);
    expect(
        &server,
        BRIEF,
        &["stuck-consumer: consumer $G > S > C", "nobody has pulled", "3 messages undelivered"],
    );
    consume(&mut client, 3);
    expect_none(&server, "0s");
}

#[test]
fn nobody_subscribes() {
    let (server, _) = with_consumer(json!({"deliver_subject": "to"}));
    expect(&server, BRIEF, &["nobody has subscribed to \"to\"", "`nats consumer rm S C`"]);
    must(&server, "CONSUMER.DELETE.S.C", Value::Null);
    expect_none(&server, "0s");
}

#[test]
fn it_is_paused() {
    let (server, _) = with_consumer(json!({"pause_until": "2200-01-01T00:00:00Z"}));
    expect(&server, USUAL, &["paused until 2200-01-01T00:00:00Z", "`nats consumer resume S C`"]);
    must(&server, "CONSUMER.PAUSE.S.C", json!({}));
    expect_none(&server, USUAL);
}

#[test]
fn its_filter_has_a_typo() {
    let (server, _) = with_consumer(json!({"filter_subject": "z.1"}));
    expect(&server, USUAL, &["[\"z.1\"] match none", "--filter"]);
    create_consumer(&server, json!({"filter_subject": "s.1"}));
    expect_none(&server, USUAL);
}

#[test]
fn it_is_at_max_ack_pending() {
    let (server, mut client) = with_consumer(json!({"max_ack_pending": 2}));
    let inbox = client.new_inbox();
    client.publish_with("$JS.API.CONSUMER.MSG.NEXT.S.C", Some(&inbox), &[], "10");
    expect(&server, BRIEF, &["max_ack_pending of 2", "message 1, and 1 more wait", "--max-pending 4"]);
    create_consumer(&server, json!({"max_ack_pending": 4}));
    expect_none(&server, "0s");
}

#[test]
fn a_message_is_delivered_over_and_over() {
    let config = json!({"deliver_subject": "to", "ack_wait": 50_000_000});
    let (server, mut client) = with_consumer(config.clone());
    client.subscribe("to", "1");
    expect(&server, BRIEF, &["message 1 has been delivered", "ack_wait is 50ms", "--max-deliver"]);
    create_consumer(&server, crate::cluster::merged(config, json!({"max_deliver": 2})));
    expect_none(&server, "0s");
}

#[test]
fn flow_control_is_not_answered() {
    let config = json!({"deliver_subject": "to", "ack_policy": "none", "flow_control": true, "idle_heartbeat": 5_000_000_000u64});
    let (server, mut client) = with_consumer(config);
    crate::cluster::flood(&server, 80);
    client.subscribe("to", "1");
    expect(&server, BRIEF, &["has not answered flow control"]);
    let mut delivered = 0;
    while delivered < 83 {
        let message = client.next_message();
        match (message.status().is_some(), message.reply) {
            (true, Some(reply)) => client.publish(&reply, ""),
            (is_status, _) => delivered += usize::from(!is_status),
        }
    }
    expect_none(&server, "0s");
}

#[test]
fn a_long_quiet_is_not_counted_towards_the_wait_for_an_ack() {
    let server = with_stream("", json!({}));
    create_consumer(&server, json!({"deliver_subject": "to", "ack_wait": 20_000_000}));
    let mut client = server.client();
    client.subscribe("to", "1");
    let idle = || server.get("/console/consumers").json()["rows"][0]["idle"].as_u64();
    wait_until("a long quiet", || idle() >= Some(3));
    let start = std::time::Instant::now();
    publish(&server, 1..=1);
    expect(&server, "0s", &["message 1 has been delivered"]);
    expect(&server, "3s", &["message 1 has been delivered", "no ack has come for"]);
    assert!(start.elapsed().as_secs() >= 3, "it was called stuck after {:?}", start.elapsed());
}

#[test]
fn the_advice_for_a_backoff_replaces_it() {
    let (server, mut client) =
        with_consumer(json!({"deliver_subject": "to", "backoff": [40_000_000, 50_000_000]}));
    client.subscribe("to", "1");
    expect(&server, BRIEF, &["its backoff starts at 40ms", "edit S C --backoff none --wait DURATION`"]);
    create_consumer(&server, json!({"deliver_subject": "to", "ack_wait": 50_000_000, "max_deliver": 1}));
    expect_none(&server, "0s");
}
