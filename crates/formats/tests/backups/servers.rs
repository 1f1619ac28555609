//! Both directions against real servers.

use std::env;
use std::path::PathBuf;

use fastrand::Rng;
use gannet_testkit::{Builder, RawClient, Server, wait_until};
use serde_json::{Value, json};

use crate::support::{Backup, fixtures};

/// Creates and fills the stream `S`.
type Scenario = fn(&mut RawClient);

const SMALL: [(&str, Scenario); 3] = [("orders", orders), ("emptied", emptied), ("new", new)];

fn start(binary: &PathBuf) -> Server {
    Builder::exactly(binary).jetstream().start()
}

fn reference() -> Option<PathBuf> {
    let binary = env::var_os("GANNET_REFERENCE_SERVER");
    if binary.is_none() {
        eprintln!("skipped: GANNET_REFERENCE_SERVER is not set");
    }
    binary.map(PathBuf::from)
}

#[track_caller]
fn call(client: &mut RawClient, operation: &str, body: Value) -> Value {
    let reply = client.request(&format!("$JS.API.{operation}"), body.to_string()).json();
    assert!(reply["error"].is_null(), "{operation}: {reply}");
    reply
}

fn create(client: &mut RawClient, mut config: Value) {
    (config["name"], config["subjects"]) = (json!("S"), json!(["s.>"]));
    call(client, "STREAM.CREATE.S", config);
}

fn add_consumer(client: &mut RawClient, name: &str, filter: &str) {
    let config = json!({"durable_name": name, "ack_policy": "explicit", "filter_subject": filter});
    call(client, &format!("CONSUMER.DURABLE.CREATE.S.{name}"), json!({"stream_name": "S", "config": config}));
}

/// Gives the delivery's ack subject.
fn pull(client: &mut RawClient, consumer: &str) -> String {
    client.request(&format!("$JS.API.CONSUMER.MSG.NEXT.S.{consumer}"), "1").reply.unwrap()
}

fn new(client: &mut RawClient) {
    create(client, json!({}));
}

fn emptied(client: &mut RawClient) {
    new(client);
    for _ in 0..300 {
        client.request("s.a", "");
    }
    call(client, "STREAM.PURGE.S", json!({}));
}

/// Leaves 3, 4, 6, 8, 10 and 11 of 12. `worker` has acknowledged 3 and 8, and had 4 twice and 6 once.
fn orders(client: &mut RawClient) {
    create(client, json!({"max_msgs_per_subject": 9}));
    for seq in 1..=12 {
        let headers: &[_] = if seq % 3 == 0 { &[("Colour", "teal")] } else { &[] };
        let payload = if seq == 4 { String::new() } else { format!("order {seq}") };
        client.request_with(if seq >= 11 { "s.late" } else { "s.order" }, headers, payload);
    }
    for (seq, no_erase) in [(2, true), (5, true), (7, false), (9, true), (12, true)] {
        call(client, "STREAM.MSG.DELETE.S", json!({"seq": seq, "no_erase": no_erase}));
    }
    // Too long for a tar's own header.
    let long_name = "late".repeat(30);
    add_consumer(client, &long_name, "s.late");
    let ack = pull(client, &long_name);
    client.request(&ack, "+ACK");
    add_consumer(client, "worker", "");
    let acks: Vec<_> = (0..4).map(|_| pull(client, "worker")).collect();
    client.request(&acks[0], "+ACK");
    client.request(&acks[3], "+ACK");
    client.request(&acks[1], "-NAK");
    pull(client, "worker");
    wait_until("the redelivery is counted", || {
        call(client, "CONSUMER.INFO.S.worker", json!({}))["num_redelivered"] == 1
    });
}

/// Many S2 frames, some of which do not compress.
fn large(client: &mut RawClient) {
    new(client);
    let mut random = Rng::with_seed(1);
    for period in [1, 7, 300, 70_000, 900_000] {
        let mut pattern = vec![0; period];
        random.fill(&mut pattern);
        client.request("s.a", pattern.repeat(900_000 / period));
    }
}

/// Many blocks, with every kind of removal.
fn churn(client: &mut RawClient, seed: u64) {
    let mut random = Rng::with_seed(seed);
    // A small `max_bytes` makes the blocks small.
    let mut config = json!({"max_bytes": 120_000, "max_msgs_per_subject": random.u8(1..20)});
    if seed % 2 == 1 && !client.info()["version"].as_str().unwrap().starts_with("2.9.") {
        config["compression"] = json!("s2");
    }
    create(client, config);
    let mut last_seq = 1;
    for _ in 0..1500 {
        let subject = format!("s.{}", random.u8(..40));
        match random.u8(..200) {
            0 => drop(call(client, "STREAM.PURGE.S", json!({"filter": subject}))),
            1 => drop(call(client, "STREAM.PURGE.S", json!({"keep": 150}))),
            2..30 => {
                let body =
                    json!({"seq": last_seq - random.u64(..last_seq.min(200)), "no_erase": random.bool()});
                client.request("$JS.API.STREAM.MSG.DELETE.S", body.to_string());
            }
            _ => {
                let payload: String = (0..random.usize(..600)).map(|_| random.alphabetic()).collect();
                last_seq = client.request(&subject, payload).json()["seq"].as_u64().unwrap();
            }
        }
    }
}

/// What the server's API says of the stream, shaped like [`Backup::account`].
fn account(client: &mut RawClient) -> Value {
    let state = call(client, "STREAM.INFO.S", json!({}))["state"].take();
    let (first_seq, last_seq) = (state["first_seq"].as_u64().unwrap(), state["last_seq"].as_u64().unwrap());
    let list = call(client, "CONSUMER.LIST.S", json!({}));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let consumers = list["consumers"].as_array().unwrap().iter().map(|info| {
        let position = |name: &str| json!([info[name]["consumer_seq"], info[name]["stream_seq"]]);
        let account = json!({
            "filter_subject": text(&info["config"]["filter_subject"]),
            "delivered": position("delivered"),
            "ack_floor": position("ack_floor"),
            "num_ack_pending": info["num_ack_pending"],
            "num_redelivered": info["num_redelivered"],
        });
        (text(&info["name"]), account)
    });
    let messages = (first_seq..=last_seq).filter_map(|seq| {
        let reply = client.request("$JS.API.STREAM.MSG.GET.S", json!({"seq": seq}).to_string()).json();
        let found = reply.get("message")?;
        Some(json!([seq, found["time"], found["subject"], text(&found["hdrs"]), text(&found["data"])]))
    });
    json!({
        "state": {"messages": state["messages"], "bytes": state["bytes"], "first_seq": first_seq, "last_seq": last_seq},
        "consumers": Value::from_iter(consumers),
        "messages": Value::from_iter(messages),
    })
}

/// The reply, which has the configuration, and the archive.
fn snapshot(client: &mut RawClient) -> (Value, Vec<u8>) {
    let inbox = client.new_inbox();
    let reply = call(client, "STREAM.SNAPSHOT.S", json!({"deliver_subject": inbox}));
    (reply, client.download(&inbox).concat())
}

fn restore(client: &mut RawClient, config: &Value, archive: &[u8]) {
    let reply = call(client, "STREAM.RESTORE.S", json!({"config": config}));
    let outcome = client.upload(reply, archive.chunks(64 << 10));
    assert!(outcome["error"].is_null(), "{outcome}");
}

/// Reads the backup that `source` makes, writes it anew and has `reference` restore that.
fn pass_through(source: &PathBuf, reference: &PathBuf, name: &str, fill: impl FnOnce(&mut RawClient)) {
    let server = start(source);
    let mut client = server.client();
    fill(&mut client);
    let mut expected = account(&mut client);
    let (mut reply, archive) = snapshot(&mut client);
    let version = client.info()["version"].as_str().unwrap();
    let label = format!("{}-{name}", version.rsplit_once('.').unwrap().0);
    if env::var_os("GANNET_WRITE_FIXTURES").is_some() && SMALL.iter().any(|(small, _)| *small == name) {
        std::fs::write(fixtures().join(format!("{label}.s2")), &archive).unwrap();
        std::fs::write(fixtures().join(format!("{label}.json")), format!("{expected}\n")).unwrap();
    }
    let backup = Backup::read(&archive).unwrap_or_else(|error| panic!("{label}: {error}"));
    // The counters of 2.9 can drift from the messages that it serves, which are what must come through.
    if label.starts_with("2.9-churn") {
        expected["state"]["messages"] = json!(expected["messages"].as_array().unwrap().len());
        expected["state"]["first_seq"] = expected["messages"][0][0].clone();
        expected["state"]["bytes"] = json!(backup.state.bytes);
    }
    assert_same(&backup.account(), &expected, &format!("{label} as read"));

    let server = start(reference);
    let mut client = server.client();
    // 2.9 can hold more than this limit allows, which the reference would then remove.
    reply["config"]["max_msgs_per_subject"] = json!(-1);
    restore(&mut client, &reply["config"], &backup.write());
    // nats-server restores a stream that never had a message as an emptied one.
    expected["state"]["first_seq"] = json!(backup.state.first_seq.max(1));
    assert_same(&account(&mut client), &expected, &format!("{label} as restored"));
}

#[track_caller]
fn assert_same(found: &Value, expected: &Value, label: &str) {
    for part in ["state", "consumers", "messages"] {
        assert_eq!(found[part], expected[part], "the {part} of {label}");
    }
}

#[test]
fn what_each_server_backs_up_is_read_and_the_reference_restores_it_as_rewritten() {
    let Some(reference) = reference() else { return };
    let older = env::var_os("GANNET_OLDER_SERVERS");
    for source in older.iter().flat_map(env::split_paths).chain([reference.clone()]) {
        for (name, fill) in SMALL {
            pass_through(&source, &reference, name, fill);
        }
        pass_through(&source, &reference, "large", large);
        for seed in 0..6 {
            pass_through(&source, &reference, &format!("churn-{seed}"), |client| churn(client, seed));
        }
    }
}

#[test]
fn the_reference_carries_on_from_a_high_first_sequence() {
    let Some(reference) = reference() else { return };
    let mut backup = Backup::default();
    (backup.state.first_seq, backup.state.last_seq) = (1 << 40, (1 << 40) - 1);
    let server = start(&reference);
    let mut client = server.client();
    restore(&mut client, &json!({"name": "S", "subjects": ["s.>"]}), &backup.write());
    assert_eq!(client.request("s.a", "").json()["seq"], 1_u64 << 40);
}

#[test]
fn the_reference_redelivers_what_was_pending() {
    let Some(reference) = reference() else { return };
    let mut backup = Backup::read(&crate::support::fixture("2.15-orders.s2")).unwrap();
    for delivery in backup.consumers.iter_mut().flat_map(|consumer| consumer.progress.pending.values_mut()) {
        delivery.time = 1_000_000_000;
    }
    let server = start(&reference);
    let mut client = server.client();
    restore(&mut client, &json!({"name": "S", "subjects": ["s.>"]}), &backup.write());
    // An ack subject holds the number of deliveries and then the sequence.
    let mut deliveries: Vec<_> = (0..4)
        .map(|_| pull(&mut client, "worker").split('.').skip(4).take(2).collect::<Vec<_>>().join("x"))
        .collect();
    deliveries.sort();
    assert_eq!(deliveries, ["1x10", "1x11", "2x6", "3x4"]);
}
