//! What leaf nodes and gateways deliver, between real binaries.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` adds both mixed pairings to each test.
//! `GANNET_SEEDS=100..200` tries other seeds in `model`.

mod accounts;
mod borders;
mod exchanges;
mod loops;
mod mocks;
mod model;
mod moving;
mod outages;
mod permissions;
mod queues;
mod replies;
mod support;
mod topologies;
mod traces;
