//! Routes and the system account, between real binaries.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` switches on the tests in `reference`.

mod clients;
mod compression;
mod faults;
mod login;
mod mesh;
mod messages;
mod monitoring;
mod permissions;
mod pool;
mod reference;
mod reload;
mod system;

use gannet_testkit::{Builder, Cluster, Server, wait_for_route};

fn gannet(config: &str) -> Builder {
    Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(config)
}

fn cluster(count: usize, config: &str) -> Cluster {
    Cluster::start(count, |_| gannet(config))
}

#[track_caller]
fn wait_for_mesh(servers: &[&Server]) {
    for from in servers {
        servers.iter().for_each(|to| wait_for_route(&mut from.client(), &mut to.client()));
    }
}

/// A `cluster` block on any free port, with routes to `seeds` and with `more` keys.
fn block(seeds: &[&Server], more: &str) -> String {
    let routes: Vec<_> = seeds.iter().map(|seed| format!("nats-route://{}", seed.route_addr())).collect();
    format!("cluster {{ listen: '127.0.0.1:-1', routes: {routes:?}, {more} }}")
}
