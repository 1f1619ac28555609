//! Operator mode, its resolvers, and the auth callout.

mod accounts;
mod callout;
mod clusters;
mod resolvers;
mod sharing;
mod url;
mod users;

use gannet_testkit::jwt::{Key, Operator, User, merged};
use gannet_testkit::mqtt::{Hello, MqttClient};
use gannet_testkit::{Builder, Dial, RawClient, Server, expect_closed_with, next_line};
use serde_json::{Value, json};

const FULL: &str = "{ type: full, dir: jwt, allow_delete: true }";
const LISTENERS: &str = r#"
    server_name: one
    mqtt { listen: "127.0.0.1:-1" }
    websocket { listen: "127.0.0.1:-1", no_tls: true, jwt_cookie: jwt }
"#;
const VIOLATION: &str = "-ERR 'Authorization Violation'";

fn server(config: &str) -> Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet")).config(config)
}

/// Claims with these fields under `nats`.
fn nats(fields: Value) -> Value {
    json!({ "nats": fields })
}

fn with_jetstream() -> Value {
    nats(json!({"limits": {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}}))
}

/// Sends a `CONNECT` with the fields made from `INFO`, and no more.
fn greet(dial: impl Into<Dial>, fields: impl FnOnce(&Value) -> Value) -> RawClient {
    let mut client = RawClient::open(dial);
    let usual = json!({"verbose": false, "headers": true, "no_responders": true});
    client.send(format!("CONNECT {}\r\nPING\r\n", merged(usual, fields(client.info()))));
    client
}

/// The client if it is admitted, and else the server's line.
fn verdict(mut client: RawClient) -> Result<RawClient, String> {
    match next_line(&mut client) {
        Some(line) if line == "PONG" => Ok(client),
        line => Err(line.unwrap_or_default()),
    }
}

fn knock(dial: impl Into<Dial>, user: &User) -> Result<RawClient, String> {
    verdict(greet(dial, |info| user.answer(info)))
}

#[track_caller]
fn login(dial: impl Into<Dial>, user: &User) -> RawClient {
    knock(dial, user).unwrap_or_else(|line| panic!("refused with {line:?}"))
}

#[track_caller]
fn assert_refused(dial: impl Into<Dial>, user: &User) {
    assert_eq!(knock(dial, user).err().as_deref(), Some(VIOLATION));
}

fn knock_mqtt(dial: impl Into<Dial>, name: &str, password: &str) -> Option<MqttClient> {
    let client = MqttClient::knock(dial, &Hello::clean(4, &Key::account().id[..20]).login(name, password));
    (client.connack.code == 0).then_some(client)
}

/// Whether the server takes this operation without a permissions violation.
#[track_caller]
fn may(client: &mut RawClient, operation: &str) -> bool {
    client.send(format!("{operation}\r\nPING\r\n"));
    let line = next_line(client).unwrap();
    let is_refused = line.starts_with("-ERR 'Permissions Violation");
    assert_eq!(if is_refused { next_line(client).unwrap() } else { line }, "PONG");
    !is_refused
}

#[track_caller]
fn may_publish(client: &mut RawClient, subject: &str) -> bool {
    may(client, &format!("PUB {subject} 0\r\n"))
}

#[track_caller]
fn may_subscribe(client: &mut RawClient, subject_and_queue: &str) -> bool {
    may(client, &format!("SUB {subject_and_queue} probe\r\nUNSUB probe"))
}

/// A server with a full resolver, and a user of its system account.
struct Realm {
    operator: Operator,
    server: Server,
    admin: RawClient,
}

impl Realm {
    fn new() -> Self {
        Self::with(FULL, |config| server(&config))
    }

    /// With JetStream, MQTT and WebSocket.
    fn with_listeners() -> Self {
        Self::with(FULL, |config| server(&(config + LISTENERS)).jetstream())
    }

    fn with(resolver: &str, describe: impl FnOnce(String) -> Builder) -> Self {
        let operator = Operator::new();
        let server = describe(operator.config(resolver, &[])).start();
        Self { admin: login(server.addr(), &operator.system.user(json!({}))), operator, server }
    }

    fn restart(&mut self) {
        self.server.kill();
        self.server.restart_on_new_port();
        self.admin = self.login(&self.operator.system);
    }

    /// Pushes the account with these claims, and gives its JWT.
    #[track_caller]
    fn push(&mut self, account: &Key, claims: Value) -> String {
        let jwt = self.operator.account(account, claims);
        push(&mut self.admin, &jwt);
        jwt
    }

    /// The error with which a push is refused.
    #[track_caller]
    fn refused_push(&mut self, jwt: &str) -> String {
        let answer = self.admin.request("$SYS.REQ.CLAIMS.UPDATE", jwt).json();
        answer["error"]["description"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    }

    #[track_caller]
    fn account(&mut self, claims: Value) -> Key {
        let account = Key::account();
        self.push(&account, claims);
        account
    }

    /// As a new user who may do anything.
    #[track_caller]
    fn login(&self, account: &Key) -> RawClient {
        login(self.server.addr(), &account.user(json!({})))
    }
}

#[track_caller]
fn push(admin: &mut RawClient, jwt: &str) {
    let answer = admin.request("$SYS.REQ.CLAIMS.UPDATE", jwt).json();
    assert_eq!(answer["data"]["code"], 200, "{answer}");
}
