//! Stores in each format that gannet has released. Their files, in `released`, never change.

use std::fs;
use std::ops::DerefMut;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gannet_testkit::mqtt::{Hello, MqttClient, PUBCOMP, PUBREC, PUBREL, Packet, Property, message};
use gannet_testkit::{Cluster, RawClient, Server, wait_until};
use serde_json::{Value, json};

use crate::scenario::{self, add_consumer, add_stream, await_last_seq};
use crate::support::*;

/// The last is the one that this build writes.
const FORMATS: [u16; 1] = [1];
/// Of the QoS 2 publish that awaits its PUBREL.
const HELD_ID: u16 = 7;

/// One way in which a store is left.
struct Sample {
    name: &'static str,
    cipher: Option<&'static str>,
    is_imported: bool,
    /// For each server. What a killed one did last is in the journal alone.
    is_killed: &'static [bool],
}

const SAMPLES: [Sample; 5] = [
    Sample { name: "plain", cipher: None, is_imported: false, is_killed: &[true] },
    Sample { name: "imported", cipher: None, is_imported: true, is_killed: &[false] },
    Sample { name: "chacha", cipher: Some("chacha"), is_imported: false, is_killed: &[true] },
    Sample { name: "aes", cipher: Some("aes"), is_imported: false, is_killed: &[false] },
    Sample { name: "cluster", cipher: None, is_imported: false, is_killed: &[true, true, false] },
];

impl Sample {
    fn file(&self, format: u16, ending: &str) -> PathBuf {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/move_in/released");
        folder.join(format!("{format}/{}{ending}", self.name))
    }

    fn archive(&self, format: u16, server: usize) -> PathBuf {
        self.file(format, &format!("-{server}.tar.s2"))
    }

    fn empty_stores(&self) -> Vec<Store> {
        self.is_killed.iter().map(|_| Store::empty()).collect()
    }

    fn serve(&self, stores: &[Store]) -> Box<dyn DerefMut<Target = [Server]>> {
        let key = self.cipher.map(|cipher| encrypted("right", cipher)).unwrap_or_default();
        let config = format!("mqtt {{ listen: \"127.0.0.1:-1\" }}\n{key}");
        let builder = |index: usize| stores[index].served_by(GANNET, &config).monitoring();
        let servers: Box<dyn DerefMut<Target = [Server]>> = match stores.len() {
            1 => Box::new(vec![builder(0).start()]),
            count => Box::new(Cluster::start(count, builder)),
        };
        wait_for_health(&servers);
        servers
    }
}

#[test]
fn each_released_store_opens_whole_and_goes_on() {
    for (format, sample) in FORMATS.iter().flat_map(|&format| SAMPLES.iter().map(move |it| (format, it))) {
        let (stores, label) = (sample.empty_stores(), format!("{} in format {format}", sample.name));
        for (server, store) in stores.iter().enumerate() {
            unpack(&sample.archive(format, server), store.path());
        }
        let expected = serde_json::from_slice(&fs::read(sample.file(format, ".json")).unwrap()).unwrap();
        // The second start reads what the first has made of the store.
        assert_has_all(&survey(&mut sample.serve(&stores)[0].client()), &expected, &label);
        let servers = sample.serve(&stores);
        let client = &mut servers[0].client();
        assert_has_all(&survey(client), &expected, &label);
        scenario::assert_goes_on(client);
        assert_timers_have_run(client);
        assert_sessions_go_on(&servers[0]);
    }
}

#[test]
#[ignore = "run once for a new format, after adding it to FORMATS"]
fn save_the_stores_of_a_new_format() {
    let format = FORMATS[FORMATS.len() - 1];
    for sample in &SAMPLES {
        assert!(!sample.file(format, ".json").exists(), "format {format} has its stores");
        let stores = match sample.is_imported {
            true => vec![Store::fixture("2.15-plain").0],
            false => sample.empty_stores(),
        };
        let mut servers = sample.serve(&stores);
        let client = &mut servers[0].client();
        // First, so that the scenario's erasing clears its bulk from the journal.
        write_compressed(client, &stores);
        if !sample.is_imported {
            scenario::write(client);
        }
        write_revised(client);
        write_sessions(&servers[0]);
        if servers.len() > 1 {
            ["ORDERS", "QUEUE", "REVISED"].into_iter().for_each(|stream| replicate(client, stream));
        }
        let mut facts = survey(client);
        facts.retain(|name, _| name != "streams" && !name.starts_with("$MQTT"));
        put(&sample.file(format, ".json"), json!(facts).to_string());
        write_timers(client);
        for (index, (server, &is_killed)) in servers.iter_mut().zip(sample.is_killed).enumerate() {
            match is_killed {
                true => server.kill(),
                false => assert!(server.stop().success()),
            }
            pack(stores[index].path(), &sample.archive(format, index));
        }
    }
}

fn write_compressed(client: &mut RawClient, stores: &[Store]) {
    add_stream(client, "PACKED", json!({"compression": "s2"}));
    (0..6).for_each(|_| _ = publish(client, "packed.a", &[], "ten bytes ".repeat(10_000)));
    publish(client, "packed.a", &[], "begins the next segment");
    let is_compressed = |bytes: &Vec<u8>| bytes.starts_with(b"gannet") && bytes[8] == b'S' && bytes[10] == 1;
    // A file may go between the listing and the read.
    let read = |store: &Store| {
        fs::read_dir(store.ours()).unwrap().filter_map(|file| fs::read(file.ok()?.path()).ok())
    };
    wait_until("a compressed segment", || stores.iter().flat_map(read).any(|bytes| is_compressed(&bytes)));
}

/// The changes that the scenario lacks, and a backup with gaps restored.
fn write_revised(client: &mut RawClient) {
    add_stream(client, "DELETED", json!({}));
    call(client, "STREAM.DELETE.DELETED", Value::Null);
    add_stream(client, "REVISED", json!({}));
    (1..=9).for_each(|seq| _ = publish(client, &format!("revised.{}", seq % 3), &[], "x"));
    call(client, "STREAM.PURGE.REVISED", json!({"filter": "revised.0"}));
    client.subscribe("backup", "backup");
    let mut backup = call(client, "STREAM.SNAPSHOT.REVISED", json!({"deliver_subject": "backup"}));
    let chunks = client.download("backup");
    call(client, "STREAM.DELETE.REVISED", Value::Null);
    let opened =
        call(client, "STREAM.RESTORE.REVISED", json!({"config": backup["config"], "state": backup["state"]}));
    assert_eq!(client.upload(opened, chunks)["state"]["messages"], 6);
    backup["config"]["description"] = json!("updated");
    call(client, "STREAM.UPDATE.REVISED", backup["config"].take());
    call(client, "STREAM.MSG.DELETE.REVISED", json!({"seq": 8, "no_erase": true}));

    let all = json!({"durable_name": "ALL", "ack_policy": "all", "ack_wait": CENTURY});
    call(client, "CONSUMER.CREATE.REVISED.ALL", json!({"stream_name": "REVISED", "config": all}));
    let acks: Vec<_> = (0..3).map(|_| pull(client, "REVISED", "ALL").reply.unwrap()).collect();
    client.request(&acks[1], "+ACK");
    client.request(&acks[2], "+WPI");
    add_consumer(
        client,
        "REVISED",
        "LAST",
        json!({"deliver_policy": "last_per_subject", "filter_subject": "revised.>"}),
    );
    for name in ["RESET", "SPENT", "DELETED"] {
        add_consumer(client, "REVISED", name, json!({"max_deliver": 1}));
        let ack = pull(client, "REVISED", name).reply.unwrap();
        client.request(&ack, "-NAK");
        pull(client, "REVISED", name);
    }
    call(client, "CONSUMER.RESET.REVISED.RESET", json!({"seq": 5}));
    call(client, "CONSUMER.DELETE.REVISED.DELETED", Value::Null);
}

fn replicate(client: &mut RawClient, stream: &str) {
    let mut config = call(client, &format!("STREAM.INFO.{stream}"), Value::Null)["config"].take();
    config["num_replicas"] = json!(3);
    call(client, &format!("STREAM.UPDATE.{stream}"), config);
    wait_for_three_replicas(client, stream);
}

/// A lifetime and a schedule that end once the store is saved.
fn write_timers(client: &mut RawClient) {
    add_stream(client, "DUE", json!({"allow_msg_ttl": true, "allow_msg_schedules": true}));
    publish(client, "due.short", &[("Nats-TTL", "30s")], "expires");
    let when = format!("@at {:.0}", jiff::Timestamp::now() + Duration::from_secs(30));
    publish(client, "due.plan", &[("Nats-Schedule", &when), ("Nats-Schedule-Target", "due.out")], "planned");
}

fn assert_timers_have_run(client: &mut RawClient) {
    await_last_seq(client, "DUE", 3);
    wait_until("only the scheduled message", || state(client, "DUE")["messages"] == 1);
    assert_eq!(call(client, "STREAM.MSG.GET.DUE", json!({"seq": 3}))["message"]["subject"], "due.out");
}

fn resume(server: &Server, version: u8, id: &str) -> MqttClient {
    let hello = Hello::kept(version, id);
    // The expiry that never comes.
    let hello = if version == 5 {
        Hello { properties: vec![Property::Number(0x11, u32::MAX)], ..hello }
    } else {
        hello
    };
    MqttClient::connect(server.mqtt_addr(), &hello)
}

fn write_sessions(server: &Server) {
    for (version, id, filter, qos) in [(4, "device", "t/#", 2), (5, "worker", "$share/g/jobs", 1)] {
        let mut client = resume(server, version, id);
        assert_eq!(client.subscribe(filter, qos), qos);
        client.disconnect();
    }
    let mut publisher = resume(server, 5, "publisher");
    publisher.publish(message("t/a b", "released", 2));
    publisher.publish(message("jobs", "shared", 1).with(Property::user("name", "value")));
    publisher.publish(message("state", "retained", 1).retained());
    publisher.send(&Packet { id: HELD_ID, ..message("t/held", "held", 2) });
    publisher.expect(PUBREC);
    publisher.disconnect();
}

fn assert_sessions_go_on(server: &Server) {
    let mut publisher = resume(server, 5, "publisher");
    publisher.ack(PUBREL, HELD_ID);
    assert_eq!(publisher.expect(PUBCOMP).code, 0);
    publisher.publish(message("t/new", "new", 2));
    let mut device = resume(server, 4, "device");
    assert_eq!([(); 3].map(|()| device.receive().topic), ["t/a b", "t/held", "t/new"]);
    let job = resume(server, 5, "worker").receive();
    assert_eq!((job.text(), &job.properties[..]), ("shared", &[Property::user("name", "value")][..]));
    publisher.subscribe("state", 0);
    assert_eq!(publisher.receive().text(), "retained");
}
