use std::collections::BTreeMap;

pub use gannet_testkit::mqtt::*;
pub use gannet_testkit::{RawClient, Server, wait_until};
pub use serde_json::{Value, json};

pub const VERSIONS: [u8; 2] = [4, 5];
pub const STREAMS: [&str; 5] = ["$MQTT_msgs", "$MQTT_out", "$MQTT_qos2in", "$MQTT_rmsgs", "$MQTT_sess"];

pub fn config(mqtt: &str, rest: &str) -> String {
    format!("mqtt {{ listen: \"127.0.0.1:-1\", {mqtt} }}\n{rest}")
}

pub fn builder(mqtt: &str, rest: &str) -> gannet_testkit::Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet")).config(config(mqtt, rest)).jetstream().monitoring()
}

pub fn start() -> Server {
    builder("", "").start()
}

#[track_caller]
pub fn connect(server: &Server, hello: Hello) -> MqttClient {
    MqttClient::connect(server.mqtt_addr(), &hello)
}

/// A client of MQTT 5 without an id or a session.
#[track_caller]
pub fn guest(server: &Server) -> MqttClient {
    connect(server, Hello::clean(5, ""))
}

#[track_caller]
pub fn subscriber(server: &Server, hello: Hello, filter: &str, qos: u8) -> MqttClient {
    let mut client = connect(server, hello);
    assert_eq!(client.subscribe(filter, qos), qos);
    client
}

/// The payloads up to one that says `end`. Messages at one QoS keep their order, so this shows that no
/// other is on its way.
#[track_caller]
pub fn until_end(client: &mut MqttClient) -> Vec<String> {
    std::iter::repeat_with(|| client.receive().text().to_owned()).take_while(|text| text != "end").collect()
}

/// What a new subscriber is sent as retained.
#[track_caller]
pub fn retained(server: &Server, filter: &str) -> BTreeMap<String, String> {
    let mut client = subscriber(server, Hello::clean(5, ""), filter, 0);
    // Retained messages come before what is published later.
    client.subscribe("$end", 0);
    client.send(&message("$end", "", 0));
    let messages = std::iter::repeat_with(|| client.receive()).take_while(|message| message.topic != "$end");
    let all: Vec<_> = messages.inspect(|message| assert!(message.retain)).collect();
    let by_topic: BTreeMap<_, _> =
        all.iter().map(|message| (message.topic.clone(), message.text().to_owned())).collect();
    assert_eq!(by_topic.len(), all.len(), "a topic came twice");
    by_topic
}

pub fn values(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(topic, value)| (topic.to_owned(), value.to_owned())).collect()
}

pub fn try_api(client: &mut RawClient, operation: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    client.request(&format!("$JS.API.{operation}"), body).json()
}

#[track_caller]
pub fn api(server: &Server, operation: &str, body: Value) -> Value {
    let reply = try_api(&mut server.client(), operation, body);
    assert_eq!(reply["error"], Value::Null, "{operation}");
    reply
}

/// Waits until a stream has so many messages and consumers.
#[track_caller]
pub fn await_state(server: &Server, stream: &str, messages: u64, consumers: u64) {
    let mut client = server.client();
    wait_until(&format!("{stream} to have {messages} messages and {consumers} consumers"), || {
        let state = &try_api(&mut client, &format!("STREAM.INFO.{stream}"), Value::Null)["state"];
        state["messages"] == messages && state["consumer_count"] == consumers
    });
}

pub fn crash(server: &mut Server) {
    server.kill();
    server.restart_on_new_port();
}
