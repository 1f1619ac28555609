//! JetStream in clusters that gateways join, between real binaries.

#[path = "../cluster/support.rs"]
#[allow(dead_code, reason = "the tests of one cluster use the rest")]
mod cluster;
mod foreign;
mod founding;
mod placing;
mod support;
mod using;
