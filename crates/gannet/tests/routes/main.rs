//! Routes, between real binaries.

mod mesh;
mod messages;

use gannet_testkit::{Builder, Cluster, Server};

fn gannet(config: &str) -> Builder {
    Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(config)
}

fn cluster(count: usize, config: &str) -> Cluster {
    Cluster::start(count, |_| gannet(config))
}

/// A `cluster` block on any free port, with routes to `seeds` and with `more` keys.
fn block(seeds: &[&Server], more: &str) -> String {
    let routes: Vec<_> = seeds.iter().map(|seed| format!("nats-route://{}", seed.route_addr())).collect();
    format!("cluster {{ listen: '127.0.0.1:-1', routes: {routes:?}, {more} }}")
}
