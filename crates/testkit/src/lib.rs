//! Starts servers for the tests. Internal to gannet, with no stable API.
//!
//! Everything here panics on failure, with what a reader of the test's output needs.
//!
//! ```no_run
//! use gannet_testkit::Server;
//!
//! // In a test, pass `env!("CARGO_BIN_EXE_gannet")`.
//! let server = Server::builder("target/debug/gannet").config("max_payload: 1024").start();
//! let mut client = server.client();
//! client.send("SUB greet 1\r\nPUB greet 2\r\nhi\r\n");
//! assert_eq!(client.next_message().text(), "hi");
//! ```

mod backups;
pub mod certs;
mod client;
mod cluster;
mod dial;
mod expect;
mod http;
pub mod jwt;
pub mod links;
pub mod mqtt;
pub mod ocsp;
mod reload;
mod seeds;
mod server;
mod wait;
pub mod websocket;

pub use client::{Message, RawClient};
pub use cluster::{Cluster, ReservedPort, wait_for_route};
pub use dial::Dial;
pub use expect::{expect_closed_with, expect_log, next_line};
pub use http::{HttpResponse, http_get};
pub use rustix::process::Signal;
pub use seeds::seeds;
pub use server::{Builder, Server, binary, is_overridden};
pub use wait::{PATIENCE, wait_for, wait_until, wait_until_async};
