//! The client protocol, against the real binary.
//!
//! With `GANNET_TEST_SERVER` naming a nats-server, the same tests show that it answers alike.

mod clients;
mod exchanges;
mod limits;
mod liveness;
mod logging;
mod login;
mod mappings;
mod path_traces;

use gannet_testkit::{Builder, RawClient, Server, expect_log};

fn builder(config: &str) -> Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet")).config(config)
}

fn start(config: &str) -> Server {
    builder(config).start()
}

/// The next line that is not one of the server's own PINGs, or `None` if the connection closes.
#[track_caller]
fn next_line(client: &mut RawClient) -> Option<String> {
    std::iter::from_fn(|| client.try_read_line()).find(|line| line != "PING")
}

#[track_caller]
fn expect_error(client: &mut RawClient, text: &str) {
    assert_eq!(next_line(client), Some(format!("-ERR '{text}'")));
}

#[track_caller]
fn expect_closed_with(client: &mut RawClient, text: &str) {
    expect_error(client, text);
    assert_eq!(next_line(client), None);
}
