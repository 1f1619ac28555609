use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
pub use gannet_testkit::mqtt::{Hello, MqttClient, message};
pub use gannet_testkit::{
    Builder, Dial, RawClient, Server, expect_closed_with, expect_log, is_overridden, next_line,
};
pub use nkeys::KeyPair;
pub use serde_json::{Value, json};

pub const VIOLATION: &str = "Authorization Violation";
pub const SECRET: &str = "a-long-enough-secret-word";
pub const SECRET_AS_BCRYPT: &str = "$2a$04$6a1/K/dNoj9BRRuWYHJ8xOYXoqwCOpMt/WpR9YzRmM7tmDST3fM82";

/// With all three listeners, and these further keys in the blocks of two.
pub fn config_with(mqtt: &str, websocket: &str, rest: &str) -> String {
    format!(
        "server_name: one\nmqtt {{ listen: \"127.0.0.1:-1\", {mqtt} }}\n\
         websocket {{ listen: \"127.0.0.1:-1\", no_tls: true, {websocket} }}\n{rest}"
    )
}

pub fn config(rest: &str) -> String {
    config_with("", "", rest)
}

pub fn builder(config: &str) -> Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet")).config(config).jetstream()
}

pub fn start(rest: &str) -> Server {
    builder(&config(rest)).start()
}

/// `admin`, who may do anything, and `u` with these permissions. Each has its name as its password.
pub fn two_users(permissions: &str) -> String {
    format!(
        "authorization {{ users: [{{ user: admin, password: admin }}\n\
         {{ user: u, password: u, permissions: {{ {permissions} }} }}] }}"
    )
}

pub fn nats_ways(server: &Server) -> [Dial; 2] {
    [server.addr().into(), server.websocket()]
}

pub fn mqtt_ways(server: &Server) -> [Dial; 2] {
    [server.mqtt_addr().into(), server.websocket()]
}

pub fn named(user: &str) -> Value {
    json!({"user": user, "pass": user})
}

#[track_caller]
pub fn log_in(server: &Server, user: &str) -> RawClient {
    RawClient::connect_with(server.addr(), named(user))
}

#[track_caller]
pub fn device(server: &Server, hello: Hello, user: &str) -> MqttClient {
    MqttClient::connect(server.mqtt_addr(), &hello.login(user, user))
}

/// The errors that have come, up to the answer to a PING or the end of the connection.
#[track_caller]
pub fn errors(client: &mut RawClient) -> Vec<String> {
    _ = client.try_send("PING\r\n");
    let lines = std::iter::from_fn(|| next_line(client)).take_while(|line| line != "PONG");
    lines.filter_map(|line| Some(line.strip_prefix("-ERR '")?.strip_suffix('\'')?.to_owned())).collect()
}

/// Sends the CONNECT that `login` makes of the nonce. Gives the client, or the error that it is closed with.
#[track_caller]
pub fn attempt_with(dial: impl Into<Dial>, login: impl FnOnce(&str) -> Value) -> Result<RawClient, String> {
    let mut client = RawClient::open(dial);
    let mut login = login(client.info()["nonce"].as_str().unwrap_or_default());
    (login["verbose"], login["headers"], login["no_responders"]) = (json!(false), json!(true), json!(true));
    client.send(format!("CONNECT {login}\r\nPING\r\n"));
    let line = next_line(&mut client).expect("an answer to CONNECT");
    let Some(error) = line.strip_prefix("-ERR '") else { return Ok(client) };
    assert_eq!(next_line(&mut client), None);
    Err(error.trim_end_matches('\'').to_owned())
}

#[track_caller]
pub fn user_info(client: &mut RawClient) -> Value {
    client.request("$SYS.REQ.USER.INFO", "").json()["data"].take()
}

/// `ACCOUNT/USER`, or the error.
#[track_caller]
pub fn outcome_with(dial: impl Into<Dial>, login: impl FnOnce(&str) -> Value) -> String {
    let describe = |mut client| {
        let info = user_info(&mut client);
        format!("{}/{}", info["account"].as_str().unwrap(), info["user"].as_str().unwrap())
    };
    attempt_with(dial, login).map_or_else(|error| error, describe)
}

#[track_caller]
pub fn outcome(dial: impl Into<Dial>, login: Value) -> String {
    outcome_with(dial, |_| login)
}

/// The code of the CONNACK of MQTT 3.1.1: 0 admits, and 5 refuses.
#[track_caller]
pub fn connack(dial: impl Into<Dial>, login: Option<(&str, &str)>) -> u8 {
    let hello = Hello::clean(4, "");
    let hello = if let Some((user, password)) = login { hello.login(user, password) } else { hello };
    MqttClient::knock(dial, &hello).connack.code
}

pub fn sign(key: &KeyPair, nonce: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(key.sign(nonce.as_bytes()).unwrap())
}

/// The subjects of all that has come.
#[track_caller]
pub fn subjects(client: &mut RawClient) -> Vec<String> {
    client.drain().into_iter().map(|message| message.subject).collect()
}

#[track_caller]
pub fn publish_all(client: &mut RawClient, subjects: &[&str]) {
    subjects.iter().for_each(|subject| client.publish(subject, "x"));
    client.flush();
}

/// The topics that come before the first that ends in `end`.
#[track_caller]
pub fn topics_until_end(client: &mut MqttClient) -> Vec<String> {
    std::iter::repeat_with(|| client.receive().topic).take_while(|topic| !topic.ends_with("end")).collect()
}

pub fn publish_violation(subject: &str) -> String {
    format!("Permissions Violation for Publish to {subject:?}")
}
