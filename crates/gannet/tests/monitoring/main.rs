//! The monitoring routes, the system account's requests and events, and syslog.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` switches on the comparison in `shapes`.

mod accounts;
mod cluster;
mod connections;
mod events;
mod gateways;
mod leaves;
mod listeners;
mod requests;
mod secrets;
mod shapes;
mod syslog;

use gannet_testkit::{Builder, RawClient, Server, wait_for};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_gannet");

/// Each user's password is `pw-` and its name.
const ACCOUNTS: &str = "accounts {
    A { users: [{ user: ada, password: pw-ada }, { user: amy, password: pw-amy }] }
    B { users: [{ user: bob, password: pw-bob }] }
    $SYS { users: [{ user: admin, password: pw-admin }] }
}\n";

fn server(config: &str) -> Builder {
    Server::builder(BINARY).config(config).monitoring()
}

fn log_in(server: &Server, user: &str) -> RawClient {
    let fields = json!({ "user": user, "pass": format!("pw-{user}"), "name": user, "protocol": 1 });
    RawClient::connect_with(server.addr(), fields)
}

fn cid(client: &RawClient) -> u64 {
    client.info()["client_id"].as_u64().unwrap()
}

#[track_caller]
fn get(server: &Server, path: &str) -> Value {
    let response = server.get(path);
    assert_eq!(response.status, 200, "{path}: {}", response.body);
    response.json()
}

/// Asks until the answer is as wanted.
#[track_caller]
fn get_when(server: &Server, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(path, || Some(get(server, path)).filter(&is_wanted))
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[field], value, "{field} in {actual}");
    }
}

/// Asks the server that the client is connected to.
#[track_caller]
fn ask(client: &mut RawClient, kind: &str, body: Value) -> Value {
    let subject = format!("$SYS.REQ.SERVER.{}.{kind}", client.info()["server_id"].as_str().unwrap());
    client.request(&subject, body.to_string()).json()
}
