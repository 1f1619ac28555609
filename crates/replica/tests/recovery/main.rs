//! Replicas and the store together, on a simulated disk: what survives a crash, a failure and damage.

mod damage;
mod directed;
mod memory;
mod model;
mod plain;
mod server;
mod world;
