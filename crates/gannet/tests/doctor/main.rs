//! `gannet doctor`, `gannet explain`, `/metrics` and the console's data.
//!
//! Each finding is caused for real and seen reported, and then its advice makes it go.

mod clients;
#[allow(dead_code, reason = "the cluster tests use the rest")]
#[path = "../cluster/support.rs"]
mod cluster;
mod command;
mod console;
mod consumers;
#[cfg(target_os = "linux")]
#[allow(dead_code, reason = "the disk tests use the rest")]
#[path = "../disk/disk.rs"]
mod disk;
#[cfg(target_os = "linux")]
mod disks;
mod links;
mod metrics;
#[allow(dead_code, reason = "the tests of moving in use the rest")]
#[path = "../move_in/support.rs"]
mod move_in;
mod replicas;
mod stopped;
mod streams;
mod support;
