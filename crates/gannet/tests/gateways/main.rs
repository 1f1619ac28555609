//! How gateway links are made, refused and made again. What they carry is tested in `links`.

mod discovery;
mod handshake;
mod reload;
mod stopping;
mod tls;

use gannet_testkit::links::{Kind, Plan, wait_for_link};
use gannet_testkit::{Builder, RawClient, Server};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_gannet");

fn gannet() -> Builder {
    Server::builder(BINARY)
}

fn pairings(body: impl Fn(&Kind, &Kind) + Sync) {
    gannet_testkit::links::pairings(BINARY, body);
}

/// A cluster of one server, with these keys in its gateway block.
fn site(name: &str, kind: &Kind, keys: &str) -> Plan {
    Plan::new(name, kind.server("")).gateway(keys)
}

/// Waits until messages pass both ways.
#[track_caller]
fn expect_link(one: &Server, other: &Server) {
    wait_for_link(&mut one.client(), &mut other.client());
}

/// Logs in at a gateway port as a server of `cluster`, with these fields of `INFO` added or replaced.
fn pose_as(cluster: &str, plan: &Plan, fields: Value) -> RawClient {
    let mut info =
        json!({"server_id": "ID", "server_name": "poser", "gateway": cluster, "gateway_iom": true});
    info.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let mut peer = RawClient::open(plan.gateway_addr(0));
    peer.send(format!(
        "CONNECT {}\r\nINFO {info}\r\nPING\r\n",
        json!({"gateway": cluster, "verbose": false})
    ));
    peer
}

/// The text of the error that ends the connection.
#[track_caller]
fn last_words(peer: &mut RawClient) -> String {
    let error = std::iter::from_fn(|| peer.try_read_line()).find(|line| line.starts_with("-ERR"));
    peer.expect_closed();
    error.expect("an error before the end")
}
