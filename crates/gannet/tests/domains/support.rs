pub use gannet_testkit::links::*;
pub use gannet_testkit::mqtt::*;
pub use gannet_testkit::{Builder, RawClient, Server, wait_for, wait_until};
pub use serde_json::{Value, json};

pub const GANNET: &str = env!("CARGO_BIN_EXE_gannet");

pub fn gannet(config: &str) -> Builder {
    Server::builder(GANNET).config(config)
}

pub fn domain(name: &str) -> String {
    format!("jetstream {{ domain: {name} }}\n")
}

pub fn mqtt(keys: &str) -> String {
    format!("mqtt {{ listen: '127.0.0.1:-1'\n{keys}\n}}\n")
}

pub fn hub(builder: Builder) -> Site {
    Plan::new("H", builder.jetstream()).hub("no_advertise: true").start()
}

pub fn leaf(name: &str, builder: Builder, url: String) -> Site {
    Plan::new(name, builder).remote([url], "").start()
}

/// The hub with the domain `hub`, and a leaf with the domain `edge` on a cable to it.
pub fn two_domains(of_hub: &Kind, of_leaf: &Kind, config: &str) -> (Site, Site, Cable) {
    let hub = hub(of_hub.server(&(domain("hub") + config)));
    let cable = Cable::to(hub.plan.leaf_addr(0));
    let leaf = leaf("L", of_leaf.server(&(domain("edge") + config)).jetstream(), cable.url());
    wait_for_link(&mut hub[0].client(), &mut leaf[0].client());
    (hub, leaf, cable)
}

/// Repeats a request until it succeeds, as links and leaders may have yet to come.
#[track_caller]
pub fn ask(client: &mut RawClient, subject: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    wait_for(subject, || {
        let reply = client.try_request(subject, &[], &body)?;
        reply.status().is_none().then(|| reply.json()).filter(|reply| reply["error"].is_null())
    })
}

#[track_caller]
pub fn create(client: &mut RawClient, config: Value) -> Value {
    ask(client, &format!("$JS.API.STREAM.CREATE.{}", config["name"].as_str().unwrap()), config)
}

#[track_caller]
pub fn info(client: &mut RawClient, stream: &str) -> Value {
    ask(client, &format!("$JS.API.STREAM.INFO.{stream}"), Value::Null)
}

#[track_caller]
pub fn await_messages(client: &mut RawClient, stream: &str, count: u64) {
    wait_until(&format!("{count} messages in {stream}"), || {
        info(client, stream)["state"]["messages"] == count
    });
}

pub fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Connects as a device does, again and again until it is let in.
#[track_caller]
pub fn device(server: &Server, hello: Hello) -> MqttClient {
    wait_for("a connection", || {
        Some(MqttClient::knock(server.mqtt_addr(), &hello)).filter(|client| client.connack.code == 0)
    })
}

#[track_caller]
pub fn guest(server: &Server) -> MqttClient {
    device(server, Hello::clean(5, ""))
}

#[track_caller]
pub fn subscriber(server: &Server, hello: Hello, filter: &str, qos: u8) -> MqttClient {
    let mut client = device(server, hello);
    assert_eq!(client.subscribe(filter, qos), qos);
    client
}

/// The payloads before one that says `end`, which shows that no other is on its way.
#[track_caller]
pub fn until_end(client: &mut MqttClient) -> Vec<String> {
    std::iter::repeat_with(|| client.receive().text().to_owned()).take_while(|text| text != "end").collect()
}

/// The cause that a client of MQTT 5 is given for its refusal as unavailable.
#[track_caller]
pub fn refusal(server: &Server) -> String {
    let client = MqttClient::knock(server.mqtt_addr(), &Hello::clean(5, ""));
    assert_eq!(client.connack.code, 0x88);
    client.connack.reason().to_owned()
}
