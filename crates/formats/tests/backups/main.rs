//! Backups, written and read.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` switches on the tests in `servers`.
//! `GANNET_OLDER_SERVERS`, a list like `PATH`, adds older versions whose backups are read.
//! `GANNET_NATS_CLI=/path/to/nats` switches on those in `command`.
//! `GANNET_WRITE_FIXTURES=1` saves each server's backups in `tests/fixtures`, with its own account of them.

mod api;
mod command;
mod damage;
mod fixtures;
mod round_trip;
mod servers;
mod store_files;
mod support;
