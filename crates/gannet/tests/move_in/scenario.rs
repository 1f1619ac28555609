//! A small store with one of everything that its server's version has. Nothing in it ages.

use gannet_testkit::{RawClient, wait_until};
use serde_json::{Value, json};

use crate::support::{CENTURY, call, delivery, publish, pull, state, try_call};

pub const SECRET: &str = "this must never be readable on disk";

/// 9 for 2.9.
pub fn minor_version(client: &RawClient) -> u32 {
    client.info()["version"].as_str().unwrap().split('.').nth(1).unwrap().parse().unwrap()
}

/// Its subjects are those under its name in lower case, unless it copies another.
pub fn add_stream(client: &mut RawClient, name: &str, mut config: Value) {
    config["name"] = json!(name);
    if config["mirror"].is_null() && config["sources"].is_null() {
        config["subjects"] = json!([format!("{}.>", name.to_lowercase())]);
    }
    call(client, &format!("STREAM.CREATE.{name}"), config);
}

pub fn add_consumer(client: &mut RawClient, stream: &str, name: &str, mut config: Value) {
    (config["durable_name"], config["ack_policy"]) = (json!(name), json!("explicit"));
    config["ack_wait"] = json!(CENTURY);
    let request = json!({"stream_name": stream, "config": config});
    call(client, &format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), request);
}

pub fn await_last_seq(client: &mut RawClient, stream: &str, seq: u64) {
    wait_until("a stream to reach a sequence", || state(client, stream)["last_seq"].as_u64().unwrap() >= seq);
}

pub fn write(client: &mut RawClient) {
    orders(client);
    add_stream(client, "NEW", json!({}));
    add_stream(client, "PURGED", json!({}));
    (0..3).for_each(|_| _ = publish(client, "purged.a", &[], "gone"));
    call(client, "STREAM.PURGE.PURGED", Value::Null);
    bucket(client);
    queue(client, "QUEUE", "workqueue");
    queue(client, "INTEREST", "interest");
    copies(client);
    if minor_version(client) >= 10 {
        blocks(client);
    }
    if minor_version(client) >= 11 {
        add_stream(client, "TIMED", json!({"allow_msg_ttl": true}));
        publish(client, "timed.a", &[("Nats-TTL", "never")], "stays");
    }
    if minor_version(client) >= 12 {
        add_stream(client, "COUNTS", json!({"allow_msg_counter": true}));
        (0..2).for_each(|_| _ = publish(client, "counts.a", &[("Nats-Incr", "+20")], ""));
    }
}

/// Sequences 1 to 12, without 1, 6 and 12. WORKER has had 2 to 5, and owes 3, which it had twice, and 5.
fn orders(client: &mut RawClient) {
    add_stream(client, "ORDERS", json!({"description": "Orders", "duplicate_window": CENTURY}));
    for seq in 1..=12 {
        let id = format!("order-{seq}");
        publish(client, &format!("orders.{}", seq % 3), &[("Nats-Msg-Id", &id)], format!("{SECRET} {seq}"));
    }
    for seq in [1, 6, 12] {
        call(client, "STREAM.MSG.DELETE.ORDERS", json!({"seq": seq, "no_erase": seq != 6}));
    }
    add_consumer(client, "ORDERS", "IDLE", json!({"filter_subject": "orders.1"}));
    add_consumer(client, "ORDERS", "LATE", json!({"deliver_policy": "new"}));
    add_consumer(client, "ORDERS", "WORKER", json!({}));
    let acks: Vec<_> = (2..=5).map(|_| pull(client, "ORDERS", "WORKER").reply.unwrap()).collect();
    for (ack, verdict) in acks.iter().zip(["+ACK", "-NAK", "+ACK"]) {
        client.request(ack, verdict);
    }
    assert_eq!(delivery(&pull(client, "ORDERS", "WORKER")), (2, 3));
    let config = json!({"name": "FLEETING", "ack_policy": "explicit", "ack_wait": CENTURY, "inactive_threshold": CENTURY});
    call(client, "CONSUMER.CREATE.ORDERS.FLEETING", json!({"stream_name": "ORDERS", "config": config}));
    pull(client, "ORDERS", "FLEETING");
}

fn bucket(client: &mut RawClient) {
    add_stream(
        client,
        "BUCKET",
        json!({"max_msgs_per_subject": 2, "allow_rollup_hdrs": true, "discard": "new"}),
    );
    for key in ["stable", "purged", "purged", "busy", "busy", "busy", "busy"] {
        publish(client, &format!("bucket.{key}"), &[], key);
    }
    publish(client, "bucket.purged", &[("KV-Operation", "PURGE"), ("Nats-Rollup", "sub")], "");
}

/// Sequences 1 to 11 without 5, in the four blocks 1 to 4. Those before the last are compressed.
fn blocks(client: &mut RawClient) {
    add_stream(client, "BLOCKS", json!({"max_bytes": 120_000, "compression": "s2"}));
    for seq in 1..=11 {
        publish(
            client,
            "blocks.a",
            &[],
            format!("line {seq:04}\n").repeat(if seq < 10 { 1000 } else { 200 }),
        );
    }
    call(client, "STREAM.MSG.DELETE.BLOCKS", json!({"seq": 5, "no_erase": true}));
}

/// Of 1 to 4, the first and the third are acknowledged, and the second is owed.
fn queue(client: &mut RawClient, name: &str, retention: &str) {
    add_stream(client, name, json!({"retention": retention}));
    add_consumer(client, name, "C", json!({}));
    (0..4).for_each(|_| _ = publish(client, &format!("{}.a", name.to_lowercase()), &[], "job"));
    let acks: Vec<_> = (0..3).map(|_| pull(client, name, "C").reply.unwrap()).collect();
    [0, 2].into_iter().for_each(|place| _ = client.request(&acks[place], "+ACK"));
    wait_until("the acks to remove their messages", || state(client, name)["messages"] == 2);
}

fn copies(client: &mut RawClient) {
    add_stream(client, "ORIGIN", json!({}));
    (0..3).for_each(|_| _ = publish(client, "origin.a", &[], "copied"));
    add_stream(client, "MIRROR", json!({"mirror": {"name": "ORIGIN"}}));
    add_stream(client, "SOURCED", json!({"sources": [{"name": "ORIGIN"}]}));
    ["MIRROR", "SOURCED"].into_iter().for_each(|name| await_last_seq(client, name, 3));
}

/// What [`write`] left unfinished goes on from there.
pub fn assert_goes_on(client: &mut RawClient) {
    let again = publish(client, "orders.0", &[("Nats-Msg-Id", "order-8")], "");
    assert_eq!((&again["seq"], &again["duplicate"]), (&json!(8), &json!(true)));
    for (subject, seq) in [("orders.0", 13), ("purged.a", 4), ("new.a", 1), ("origin.a", 4)] {
        assert_eq!(publish(client, subject, &[], "next")["seq"], seq, "{subject}");
    }
    assert_eq!(delivery(&pull(client, "ORDERS", "LATE")), (1, 13));
    assert_eq!(delivery(&pull(client, "ORDERS", "FLEETING")), (1, 3));
    assert_eq!(delivery(&pull(client, "ORDERS", "WORKER")), (1, 7));
    for (seq, consumer_seq, deliveries) in [(3, 5, 2), (5, 4, 1)] {
        client.request(&format!("$JS.ACK.ORDERS.WORKER.{deliveries}.{seq}.{consumer_seq}.1.0"), "-NAK");
        assert_eq!(delivery(&pull(client, "ORDERS", "WORKER")), (deliveries + 1, seq));
    }
    for name in ["MIRROR", "SOURCED"] {
        await_last_seq(client, name, 4);
        let fourth = call(client, &format!("STREAM.MSG.GET.{name}"), json!({"seq": 4}));
        assert_eq!(fourth["message"]["data"], "bmV4dA==", "{name} has copied an old message again");
    }
    if try_call(client, "STREAM.INFO.COUNTS", Value::Null)["error"].is_null() {
        assert_eq!(publish(client, "counts.a", &[("Nats-Incr", "+2")], "")["val"], "42");
    }
}
