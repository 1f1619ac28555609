//! JetStream through real clients, against the real binary.
//!
//! `GANNET_TEST_SERVER=/path/to/nats-server` runs these tests on nats-server, where all pass but those in
//! `beyond`. `GANNET_REFERENCE_SERVER=/path/to/nats-server` switches on the comparison in `differential`.

mod accounts;
mod acks;
mod advisories;
mod beyond;
mod clients;
mod consumer_config;
mod deliver;
mod differential;
mod get;
mod limits;
mod publish;
mod pull;
mod push;
mod removal;
mod restart;
mod retention;
mod stream_config;
mod streams;
mod support;
