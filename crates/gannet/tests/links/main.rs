//! What leaf nodes and gateways deliver, and what they have in common with routes, between real binaries.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` adds both mixed pairings to each test.
//! `GANNET_SEEDS=100..200` tries other seeds in `model`.

mod accounts;
mod backoff;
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
mod stapling;
mod support;
mod topologies;
mod traces;
