//! How leaf links come about and end: handshakes, logins, transports, discovery and reloads. What crosses
//! them is tested in `links`.
//!
//! With `GANNET_REFERENCE_SERVER=/path/to/nats-server` each pairing also runs with that at either end.

mod advisories;
mod handshake;
mod lifecycle;
mod logins;
mod operator;
mod reload;
mod strangers;
mod transports;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use gannet_testkit::certs::{self, Leaf};
use gannet_testkit::jwt::merged;
use gannet_testkit::links::{Kind, Plan, Site, delivered, wait_for_interest, wait_for_link};
use gannet_testkit::{Builder, PATIENCE, RawClient, Server, wait_for, wait_until};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

const VIOLATION: &str = "-ERR 'Authorization Violation'";
const ACCOUNTS: &str = "accounts {
    A { users: [{ user: a, password: a }] }
    B { users: [{ user: b, password: b }] }
}";

fn pairings(body: impl Fn(&Kind, &Kind) + Sync) {
    gannet_testkit::links::pairings(env!("CARGO_BIN_EXE_gannet"), body);
}

/// For what nats-server does otherwise, or not at all.
fn gannet(config: &str) -> Builder {
    Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(config)
}

fn hub(builder: Builder, keys: &str) -> Site {
    Plan::new("H", builder.monitoring()).hub(keys).start()
}

fn leaf(name: &str, builder: Builder, url: String, keys: &str) -> Site {
    Plan::new(name, builder.monitoring()).remote([url], keys).start()
}

/// The hub's URL with `user:password` or a token.
fn url_as(hub: &Site, login: &str) -> String {
    format!("nats://{login}@{}", hub.plan.leaf_addr(0))
}

/// A client of one of the [`ACCOUNTS`].
fn user(server: &Server, name: &str) -> RawClient {
    RawClient::connect_with(server.addr(), json!({"user": name, "pass": name}))
}

fn links(server: &Server) -> Vec<Value> {
    server.get("/leafz").json()["leafs"].as_array().cloned().unwrap_or_default()
}

/// The link to the server of this name, once there is one.
#[track_caller]
fn link_to(server: &Server, name: &str) -> Value {
    wait_for(&format!("a link to {name}"), || links(server).into_iter().find(|link| link["name"] == name))
}

#[track_caller]
fn wait_for_links(server: &Server, count: usize) {
    wait_until(&format!("{count} links"), || links(server).len() == count);
}

/// Waits for a link between two servers without logins, and sends more than one read each way.
#[track_caller]
fn exchange(one: &Server, other: &Server) {
    let mut clients = [one.client(), other.client()];
    let payload: Vec<u8> = (0..300_000u32).map(|at| (at.wrapping_mul(at) >> 9) as u8).collect();
    for subject in ["there", "back"] {
        let [from, to] = &mut clients;
        to.subscribe(subject, "1");
        wait_for_interest(from, to);
        from.publish(subject, &payload);
        assert!(to.next_message_on("1").payload == payload);
        clients.reverse();
    }
}

/// Plays a leaf up to its `CONNECT`, whose fields are made from the hub's `INFO`.
fn knock(hub: &Site, fields: impl FnOnce(&Value) -> Value) -> RawClient {
    let mut mock = RawClient::open(hub.plan.leaf_addr(0));
    let usual = json!({"version": "2.15.3", "headers": true, "protocol": 3});
    mock.send(format!("CONNECT {}\r\n", merged(usual, fields(mock.info()))));
    mock
}

/// The hub's `INFO` in answer to a login, or its `-ERR`.
fn answer(mock: &mut RawClient) -> Result<Value, String> {
    let line = mock.try_read_line().unwrap_or_default();
    line.strip_prefix("INFO ").map(|json| serde_json::from_str(json).unwrap()).ok_or(line)
}

/// The account that a login leads to, or the `-ERR`.
fn account_for(hub: &Site, fields: impl FnOnce(&Value) -> Value) -> Result<String, String> {
    answer(&mut knock(hub, fields)).map(|info| info["remote_account"].as_str().unwrap().into())
}

/// Reads until the connection closes, and gives the errors that came.
fn last_words(mock: &mut RawClient) -> Vec<String> {
    std::iter::from_fn(|| mock.try_read_line()).filter(|line| line.starts_with("-ERR")).collect()
}

/// A port at which the test plays a hub, or a proxy.
struct MockPort(TcpListener);

impl MockPort {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn addr(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    fn url(&self) -> String {
        format!("nats://{}", self.addr())
    }

    fn is_called(&self) -> bool {
        self.0.accept().is_ok()
    }

    #[track_caller]
    fn accept(&self) -> MockEnd {
        let (stream, _) = wait_for("a caller", || self.0.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        MockEnd(BufReader::new(stream))
    }

    /// Greets the next leaf, and gives its `CONNECT`.
    #[track_caller]
    fn greet(&self) -> (MockEnd, Value) {
        let mut end = self.accept();
        end.send_info(json!({"nonce": "abc"}));
        let connect = serde_json::from_str(end.read_line().strip_prefix("CONNECT ").unwrap()).unwrap();
        (end, connect)
    }
}

struct MockEnd(BufReader<TcpStream>);

impl MockEnd {
    fn send(&mut self, line: &str) {
        self.0.get_mut().write_all(format!("{line}\r\n").as_bytes()).unwrap();
    }

    fn send_info(&mut self, changes: Value) {
        let usual = json!({
            "server_id": "MOCK", "server_name": "mock", "version": "2.15.3", "proto": 3, "headers": true,
            "client_id": 1, "info_on_connect": true, "max_payload": 1 << 20,
        });
        self.send(&format!("INFO {}", merged(usual, changes)));
    }

    /// Fails if the connection closes before the PONG.
    #[track_caller]
    fn ping(&mut self) {
        self.send("PING");
        let mut lines = std::iter::repeat_with(|| self.read_line());
        assert_eq!(lines.find(|line| line == "PONG" || line.is_empty()).unwrap(), "PONG");
    }

    /// Goes on as a TLS server with this certificate.
    fn secure(self, own: &Leaf) -> BufReader<StreamOwned<ServerConnection, TcpStream>> {
        let builder = ServerConfig::builder_with_provider(certs::provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = builder.with_single_cert(own.chain.clone(), own.private_key()).unwrap();
        BufReader::new(StreamOwned::new(ServerConnection::new(config.into()).unwrap(), self.0.into_inner()))
    }

    /// Empty once the connection is closed.
    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }
}

/// Asserts the fields of `wanted`.
#[track_caller]
fn assert_has(found: &Value, wanted: Value) {
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&found[name], value, "{name} in {found}");
    }
}
