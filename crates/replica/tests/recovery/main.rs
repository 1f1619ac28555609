//! Replicas and the store together, on a simulated disk: what survives a crash, a failure and damage.

mod compression;
mod damage;
mod directed;
mod encryption;
mod memory;
mod model;
mod plain;
mod server;
mod world;
