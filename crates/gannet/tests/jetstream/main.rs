//! JetStream through real clients, against the real binary.
//!
//! `GANNET_TEST_SERVER=/path/to/nats-server` runs these tests on nats-server, where all pass but those in
//! `beyond`. `GANNET_REFERENCE_SERVER=/path/to/nats-server` switches on the comparison in `differential`.

mod accounts;
mod acks;
mod advisories;
mod atomic;
mod backups;
mod beyond;
mod beyond_load;
mod clients;
mod consumer_config;
mod counters;
mod deliver;
mod differential;
mod direct_batches;
mod fast_batches;
mod flow_acks;
mod get;
mod limits;
mod memory;
mod mirrors;
mod objects;
mod origin_config;
mod path_traces;
mod priority;
mod publish;
mod pull;
mod push;
mod removal;
mod reset;
mod restart;
mod retention;
mod schedules;
mod settings;
mod sources;
mod stored_headers;
mod stream_config;
mod streams;
mod support;
mod transforms;
mod ttl;
