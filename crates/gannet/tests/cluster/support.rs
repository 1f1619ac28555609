//! Short words for what the tests do. Unless a test says otherwise, the stream is `S` on `s.>` with three
//! replicas, the consumer is `C`, and the servers are `n0`, `n1`...

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gannet_testkit::{Builder, Cluster, Message, RawClient, Server, wait_for, wait_until};
use serde_json::{Value, json};

pub const SYSTEM: &str = "accounts { $SYS { users: [{ user: sys, password: pw }] } }";

pub fn gannet(config: &str) -> Builder {
    Builder::exactly(env!("CARGO_BIN_EXE_gannet"))
        .jetstream()
        .monitoring()
        .config(format!("{SYSTEM}\n{config}"))
}

pub fn cluster(count: usize) -> Cluster {
    cluster_with(count, |_| String::new())
}

/// Returns once every server is in the catalog.
pub fn cluster_with(count: usize, config: impl Fn(usize) -> String) -> Cluster {
    let servers = Cluster::start(count, |index| gannet(&config(index)));
    wait_for_catalog(&servers.iter().collect::<Vec<_>>());
    servers
}

#[track_caller]
pub fn wait_for_catalog(servers: &[&Server]) {
    let is_whole = |server: &&Server| {
        let meta = &server.get("/jsz").json()["meta_cluster"];
        let replicas = meta["replicas"].as_array().map_or(&[][..], Vec::as_slice);
        meta["leader"].is_string()
            && replicas.iter().filter(|peer| peer["current"] == true).count() + 1 == servers.len()
    };
    wait_until("a catalog on every server", || servers.iter().any(is_whole));
    servers.iter().for_each(|server| wait_until_healthy(server));
}

#[track_caller]
pub fn wait_until_healthy(server: &Server) {
    wait_until("health", || server.get("/healthz").status == 200);
}

/// Three servers that hold `S`, and the index of its leader.
pub fn cluster_with_stream(config: Value) -> (Cluster, usize) {
    let servers = cluster(3);
    create_stream(&servers[0], config);
    let leader = settled_leader(&servers[0], 3);
    (servers, leader)
}

pub fn merged(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn stream_config(changes: Value) -> Value {
    merged(json!({"name": "S", "subjects": ["s.>"], "num_replicas": 3}), changes)
}

pub fn operator(server: &Server) -> RawClient {
    RawClient::connect_with(server.addr(), json!({"user": "sys", "pass": "pw"}))
}

fn body(value: &Value) -> String {
    if value.is_null() { String::new() } else { value.to_string() }
}

/// One API request, whatever the answer.
#[track_caller]
pub fn api(client: &mut RawClient, operation: &str, request: Value) -> Value {
    client.request(&format!("$JS.API.{operation}"), body(&request)).json()
}

/// As a client does while leaders change: repeats a request until it has an answer other than "unavailable".
#[track_caller]
pub fn persist(client: &mut RawClient, subject: &str, headers: &[(&str, &str)], payload: &[u8]) -> Value {
    let mut last = None;
    let is_final = |reply: &Message| reply.status().is_none() && reply.json()["error"]["err_code"] != 10008;
    wait_for(&format!("an answer on {subject}"), || {
        last = client.try_request(subject, headers, payload);
        last.take_if(|reply| is_final(reply)).map(|reply| reply.json())
    })
}

#[track_caller]
pub fn ask(server: &Server, operation: &str, request: Value) -> Value {
    persist(&mut server.client(), &format!("$JS.API.{operation}"), &[], body(&request).as_bytes())
}

#[track_caller]
pub fn must(server: &Server, operation: &str, request: Value) -> Value {
    succeeded(ask(server, operation, request))
}

#[track_caller]
pub fn as_operator(server: &Server, operation: &str, request: Value) -> Value {
    persist(&mut operator(server), &format!("$JS.API.{operation}"), &[], body(&request).as_bytes())
}

#[track_caller]
pub fn succeeded(reply: Value) -> Value {
    assert!(reply.get("error").is_none(), "{reply}");
    reply
}

#[track_caller]
pub fn code(reply: &Value) -> u64 {
    reply["error"]["err_code"].as_u64().unwrap_or_else(|| panic!("expected an error: {reply}"))
}

#[track_caller]
pub fn create_stream(server: &Server, changes: Value) -> Value {
    let config = stream_config(changes);
    must(server, &format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config.clone())
}

#[track_caller]
pub fn create_consumer(server: &Server, changes: Value) -> Value {
    let config = merged(json!({"durable_name": "C", "ack_policy": "explicit"}), changes);
    must(server, "CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}))
}

pub fn index_of(name: &Value) -> usize {
    name.as_str().unwrap()[1..].parse().unwrap()
}

/// Waits until `S` has just so many replicas, all with everything, and gives their servers, the leader first.
#[track_caller]
pub fn settled_servers(server: &Server, replicas: usize) -> Vec<usize> {
    wait_for("the replicas", || {
        let group = ask(server, "STREAM.INFO.S", Value::Null)["cluster"].take();
        let others = group["replicas"].as_array().map_or(&[][..], Vec::as_slice);
        let is_current = |peer: &Value| peer["current"] == true && peer["lag"].is_null();
        let names = [&group["leader"]].into_iter().chain(others.iter().map(|peer| &peer["name"]));
        (group["leader"].is_string() && others.len() + 1 == replicas && others.iter().all(is_current))
            .then(|| names.map(index_of).collect())
    })
}

#[track_caller]
pub fn settled_leader(server: &Server, replicas: usize) -> usize {
    settled_servers(server, replicas)[0]
}

#[track_caller]
pub fn make_leader(server: &Server, index: usize) {
    let name = format!("n{index}");
    wait_until("the new leader", || {
        let leads = ask(server, "STREAM.INFO.S", Value::Null)["cluster"]["leader"] == name;
        if !leads {
            ask(server, "STREAM.LEADER.STEPDOWN.S", json!({"placement": {"preferred": name}}));
        }
        leads
    });
}

/// What [`publish`] sends with this number. It can be found in a store.
pub fn payload(number: u64) -> String {
    format!("message-{number:08}-{}", "x".repeat(200))
}

/// Publishes the numbers, which must get the same sequences, each exactly once.
#[track_caller]
pub fn publish(server: &Server, numbers: impl IntoIterator<Item = u64>) {
    let mut client = server.client();
    for number in numbers {
        let (subject, id) = (format!("s.{}", number % 10), number.to_string());
        let ack = persist(&mut client, &subject, &[("Nats-Msg-Id", &id)], payload(number).as_bytes());
        assert_eq!(ack["seq"], number, "{ack}");
    }
}

/// Publishes many large messages without waiting for each.
#[track_caller]
pub fn flood(server: &Server, count: usize) {
    let mut client = server.client();
    let inbox = client.new_inbox();
    (0..count).for_each(|number| {
        client.publish_with(&format!("s.{}", number % 10), Some(&inbox), &[], [7; 100_000])
    });
    (0..count).for_each(|_| _ = succeeded(client.next_message_on(&inbox).json()));
}

/// Checks that the leader has what [`publish`] sent.
#[track_caller]
pub fn assert_holds(server: &Server, numbers: impl IntoIterator<Item = u64>) {
    let mut client = server.client();
    for number in numbers {
        let found = persist(
            &mut client,
            "$JS.API.STREAM.MSG.GET.S",
            &[],
            json!({"seq": number}).to_string().as_bytes(),
        );
        let data = BASE64_STANDARD.decode(found["message"]["data"].as_str().unwrap_or_default()).unwrap();
        assert_eq!(String::from_utf8(data).unwrap(), payload(number), "{found}");
    }
}

/// Makes each server lead in turn, and checks that `look` sees the same on all.
#[track_caller]
pub fn assert_replicas_agree(servers: &[Server], look: impl Fn(&Server) -> Value) -> Value {
    settled_leader(&servers[0], servers.len());
    let mut views: Vec<_> = (0..servers.len())
        .map(|index| {
            make_leader(&servers[index], index);
            look(&servers[index])
        })
        .collect();
    assert!(views.iter().all(|view| *view == views[0]), "{views:#?}");
    views.remove(0)
}

pub fn state(server: &Server) -> Value {
    must(server, "STREAM.INFO.S", json!({"deleted_details": true, "subjects_filter": ">"}))["state"].take()
}

/// The streams of which this very server has a replica.
pub fn replicas_on(server: &Server) -> u64 {
    server.get("/jsz").json()["streams"].as_u64().unwrap()
}

/// Each file of the store that has these bytes, with their offset.
pub fn copies(server: &Server, bytes: &[u8]) -> Vec<(PathBuf, usize)> {
    let paths = fs::read_dir(server.store_dir().join("gannet")).unwrap().map(|entry| entry.unwrap().path());
    let find = |path: PathBuf| Some((path.clone(), memchr::memmem::find(&fs::read(path).ok()?, bytes)?));
    paths.filter_map(find).collect()
}

/// Whether a segment file of the store has what [`publish`] sends with this number.
pub fn is_in_a_segment(server: &Server, number: u64) -> bool {
    let found = copies(server, payload(number).as_bytes());
    found.iter().any(|(path, _)| path.to_string_lossy().contains("segment-"))
}

/// Flips a byte in every stored copy of a message, so far from the start of its payload.
#[track_caller]
pub fn damage(server: &Server, number: u64, distance: isize) {
    let found = copies(server, payload(number).as_bytes());
    assert!(!found.is_empty());
    for (path, offset) in found {
        let mut bytes = fs::read(&path).unwrap();
        bytes[offset.strict_add_signed(distance)] ^= 1;
        fs::write(path, bytes).unwrap();
    }
}

pub fn wipe(server: &mut Server) {
    server.kill();
    fs::remove_dir_all(server.store_dir()).unwrap();
}

/// Pulls so many messages of `C`, from whichever server leads.
#[track_caller]
pub fn pull(client: &mut RawClient, count: usize) -> Vec<Message> {
    let one = |_| {
        wait_for("a delivery", || {
            let reply = client.try_request(
                "$JS.API.CONSUMER.MSG.NEXT.S.C",
                &[],
                r#"{"batch":1,"expires":200000000}"#,
            );
            reply.filter(|reply| reply.status().is_none())
        })
    };
    (0..count).map(one).collect()
}
