//! The real binary on a real file system that loses its power, fills up and stalls.
#![cfg(target_os = "linux")]

mod disk;
mod mqtt;
mod snapshots;
mod stalls;

use base64::prelude::*;
use disk::{Disk, MIB};
use gannet_testkit::{RawClient, Server, wait_until};
use serde_json::{Value, json};

fn start(disk: &Disk) -> (Server, RawClient) {
    start_with(disk, "")
}

fn start_with(disk: &Disk, config: &str) -> (Server, RawClient) {
    let server = Server::builder(env!("CARGO_BIN_EXE_gannet"))
        .config(config)
        .jetstream_in(disk.path().join("store"))
        .monitoring()
        .start();
    let mut client = server.client();
    api(&mut client, "STREAM.CREATE.LOG", json!({"name": "LOG", "subjects": ["log.>"]}));
    (server, client)
}

fn api(client: &mut RawClient, subject: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let reply = client.request(&format!("$JS.API.{subject}"), body).json();
    assert_eq!(reply["error"], Value::Null, "{subject}");
    reply
}

fn cut_power(server: &mut Server, disk: &Disk) -> RawClient {
    server.kill();
    disk.lose_power();
    server.restart_on_new_port();
    server.client()
}

fn payload(seq: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seq);
    std::iter::repeat_with(|| random.u8(..)).take(len).collect()
}

fn assert_stored(client: &mut RawClient, seqs: impl IntoIterator<Item = u64>, len: usize) {
    for seq in seqs {
        let reply = api(client, "STREAM.MSG.GET.LOG", json!({"seq": seq}));
        assert!(
            reply["message"]["data"] == BASE64_STANDARD.encode(payload(seq, len)),
            "message {seq} differs"
        );
    }
}

fn last_seq(client: &mut RawClient) -> u64 {
    api(client, "STREAM.INFO.LOG", Value::Null)["state"]["last_seq"].as_u64().unwrap()
}

#[test]
fn acknowledged_messages_survive_power_cuts_under_load() {
    const LEN: usize = 2000;
    let Some(disk) = Disk::new(256 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    // The longer rounds pass several journal files and a checkpoint.
    for acks in [10, 2000, 300, 6000] {
        let first = last_seq(&mut client) + 1;
        client.subscribe("acks", "acks");
        let mut unsent = first..;
        let mut send = |client: &mut RawClient| {
            let seq = unsent.next().unwrap();
            client.send(
                [format!("PUB log.{} acks {LEN}\r\n", seq % 17).as_bytes(), &payload(seq, LEN), b"\r\n"]
                    .concat(),
            );
        };
        (0..100).for_each(|_| send(&mut client));
        for seq in first..first + acks {
            assert_eq!(client.next_message_on("acks").json()["seq"], seq);
            send(&mut client);
        }
        client = cut_power(&mut server, &disk);
        assert!(last_seq(&mut client) >= first + acks - 1);
    }
    let last = last_seq(&mut client);
    assert_stored(&mut client, 1..=last, LEN);
}

#[test]
fn each_confirmed_change_survives_a_power_cut() {
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    (1..=10).for_each(|seq| drop(client.request("log.a", payload(seq, 100))));
    let states = |client: &mut RawClient| -> Vec<Value> {
        let list = api(client, "STREAM.LIST", Value::Null);
        list["streams"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stream| json!([stream["config"], stream["state"]]))
            .collect()
    };
    for (subject, body) in [
        ("STREAM.CREATE.NEW", json!({"name": "NEW"})),
        ("STREAM.UPDATE.LOG", json!({"name": "LOG", "subjects": ["log.>"], "max_msgs": 9})),
        ("CONSUMER.CREATE.LOG.c", json!({"stream_name": "LOG", "config": {"durable_name": "c"}})),
        ("STREAM.MSG.DELETE.LOG", json!({"seq": 5, "no_erase": true})),
        ("STREAM.MSG.DELETE.LOG", json!({"seq": 6})),
        ("STREAM.PURGE.LOG", json!({"keep": 2})),
        ("CONSUMER.DELETE.LOG.c", Value::Null),
        ("STREAM.DELETE.LOG", Value::Null),
    ] {
        let before = states(&mut client);
        api(&mut client, subject, body);
        let after = states(&mut client);
        assert_ne!(after, before, "{subject}");
        client = cut_power(&mut server, &disk);
        assert_eq!(states(&mut client), after, "{subject}");
    }
}

#[test]
fn confirmed_acks_and_message_ids_survive_a_power_cut() {
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    let publish = |client: &mut RawClient, id: u64| {
        client.request_with("log.a", &[("Nats-Msg-Id", &id.to_string())], "x").json()
    };
    let config = json!({"durable_name": "c", "ack_policy": "explicit"});
    api(&mut client, "CONSUMER.CREATE.LOG.c", json!({"stream_name": "LOG", "config": config}));
    for id in 1..=20 {
        publish(&mut client, id);
        let delivery = client.request("$JS.API.CONSUMER.MSG.NEXT.LOG.c", "");
        if id % 10 != 3 {
            client.request(&delivery.reply.unwrap(), "+ACK");
        }
    }
    client = cut_power(&mut server, &disk);
    let info = api(&mut client, "CONSUMER.INFO.LOG.c", Value::Null);
    let figures = [&info["ack_floor"]["stream_seq"], &info["num_ack_pending"], &info["num_pending"]];
    assert_eq!(figures, [2, 2, 0]);
    assert_eq!(publish(&mut client, 7), json!({"stream": "LOG", "seq": 7, "duplicate": true}));
}

/// Publishes until the disk is full, and gives the last sequence.
fn overflow(client: &mut RawClient, len: usize) -> u64 {
    for seq in last_seq(client) + 1..1000 {
        let reply = client.request("log.a", payload(seq, len));
        if reply.json()["seq"] != seq {
            assert_eq!(reply.json()["error"]["description"], "no space left on device");
            assert!(reply.header("Gannet-Reason").unwrap().contains("fix: free some space"));
            return seq - 1;
        }
    }
    panic!("the disk did not fill up");
}

#[test]
fn a_full_disk_is_an_error_that_ends_when_there_is_room() {
    const LEN: usize = 100_000;
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    disk.fill(4 * MIB);
    let last = overflow(&mut client, LEN);
    assert!(last >= 10, "only {last} messages fit in 4 MiB");
    assert_stored(&mut client, 1..=last, LEN);

    disk.free();
    wait_until("a publish to be accepted", || {
        client.request("log.a", payload(last + 1, LEN)).json()["seq"] == last + 1
    });
    wait_until("health", || server.get("/healthz").status == 200);
    assert_stored(&mut cut_power(&mut server, &disk), 1..=last + 1, LEN);
}

#[test]
fn a_full_disk_lets_the_server_restart_and_a_purge_make_room() {
    const LEN: usize = 100_000;
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    disk.fill(8 * MIB);
    let last = overflow(&mut client, LEN);
    client = cut_power(&mut server, &disk);
    assert_stored(&mut client, 1..=last, LEN);

    assert_eq!(api(&mut client, "STREAM.PURGE.LOG", Value::Null)["purged"], last);
    for seq in last + 1..=last + 10 {
        wait_until("a publish to be accepted", || {
            client.request("log.a", payload(seq, LEN)).json()["seq"] == seq
        });
    }
    assert_stored(&mut client, last + 1..=last + 10, LEN);
}

#[test]
fn deliveries_and_their_acks_go_on_while_the_disk_is_full() {
    const LEN: usize = 100_000;
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    let config = json!({"durable_name": "c", "ack_policy": "explicit"});
    api(&mut client, "CONSUMER.CREATE.LOG.c", json!({"stream_name": "LOG", "config": config}));
    disk.fill(4 * MIB);
    let last = overflow(&mut client, LEN);
    // Each confirmation is a write, and together they are more than the journal's files hold.
    for (seq, is_final) in (1..=last).flat_map(|seq| (1..=20).map(move |round| (seq, round == 20))) {
        let delivery = client.request("$JS.API.CONSUMER.MSG.NEXT.LOG.c", "");
        assert!(delivery.payload == payload(seq, LEN), "message {seq} differs");
        client.request(&delivery.reply.unwrap(), if is_final { "+ACK" } else { "-NAK" });
    }
    let info = api(&mut cut_power(&mut server, &disk), "CONSUMER.INFO.LOG.c", Value::Null);
    assert_eq!([&info["ack_floor"]["stream_seq"], &info["num_ack_pending"]], [last, 0]);
}

#[test]
fn large_updates_on_a_full_disk_leave_room_for_a_delete() {
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let (_server, mut client) = start(&disk);
    disk.fill(0);
    let is_refused = (0..100).any(|round| {
        let config = json!({"name": "LOG", "subjects": ["log.>"], "metadata": {"k": format!("{round}{}", "x".repeat(120_000))}});
        client.request("$JS.API.STREAM.UPDATE.LOG", config.to_string()).json()["error"].is_object()
    });
    assert!(is_refused);
    api(&mut client, "STREAM.PURGE.LOG", Value::Null);
    api(&mut client, "STREAM.DELETE.LOG", Value::Null);
}

#[test]
fn what_is_stored_does_not_shrink_the_default_limit() {
    const LEN: usize = 100_000;
    let Some(disk) = Disk::new(128 * MIB) else { return };
    let (mut server, mut client) = start(&disk);
    api(
        &mut client,
        "STREAM.UPDATE.LOG",
        json!({"name": "LOG", "subjects": ["log.>"], "max_bytes": 70 * MIB}),
    );
    for seq in 1..=600 {
        assert_eq!(client.request("log.a", payload(seq, LEN)).json()["seq"], seq);
    }
    client = cut_power(&mut server, &disk);
    assert_eq!(client.request("log.a", "x").json()["seq"], 601);
}
