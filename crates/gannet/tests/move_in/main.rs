//! Starting on a folder that nats-server wrote, or an earlier release of gannet.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` switches on the tests in `servers`.
//! `GANNET_OLDER_SERVERS`, a list like `PATH`, adds older versions. `GANNET_SEEDS=100..200` tries other seeds.
//! `GANNET_WRITE_FIXTURES=1` saves each server's stores in `formats/tests/fixtures/stores`, with its own
//! account of them.

mod afterwards;
mod clusters;
mod command;
#[allow(dead_code, reason = "the disk tests use the rest")]
#[path = "../disk/disk.rs"]
mod disk;
mod faults;
mod forge;
mod large;
mod releases;
mod scenario;
mod servers;
mod stores;
mod support;
