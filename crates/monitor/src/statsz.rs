//! `STATSZ`: a server's figures in short, for lists of servers.

use gannet_links::RouteReport;
use serde_json::{Value, json};

use crate::Monitor;
use crate::varz::present_fields;

/// What `/varz` has under the same names.
const FROM_VARZ: [&str; 13] = [
    "start",
    "mem",
    "cores",
    "cpu",
    "gomaxprocs",
    "connections",
    "total_connections",
    "subscriptions",
    "slow_consumers",
    "slow_consumer_stats",
    "stale_connections",
    "stale_connection_stats",
    "stalled_clients",
];

fn flow(msgs: u64, bytes: u64) -> Value {
    json!({ "msgs": msgs, "bytes": bytes })
}

fn route(RouteReport { name, stats, .. }: &RouteReport) -> Value {
    json!({
        "rid": stats.rid,
        "name": name,
        "sent": flow(stats.out_msgs, stats.out_bytes),
        "received": flow(stats.in_msgs, stats.in_bytes),
        "pending": stats.pending_size,
    })
}

impl Monitor {
    pub(crate) async fn statsz(&self) -> Value {
        let jetstream = self.jetstream_section().await;
        let (stats, routes) = (self.router.stats(), self.mesh_report(false).routes);
        let own = json!({
            "active_accounts": self.router.accounts().iter().filter(|each| each.connection_count() > 0).count(),
            "sent": flow(stats.out_msgs + stats.out_route_msgs, stats.out_bytes + stats.out_route_bytes),
            "sent_to_clients": flow(stats.out_msgs, stats.out_bytes),
            "received": flow(stats.in_msgs + stats.in_route_msgs, stats.in_bytes + stats.in_route_bytes),
            "received_from_clients": flow(stats.in_msgs, stats.in_bytes),
            "routes": (!routes.is_empty()).then(|| routes.iter().map(route).collect::<Vec<_>>()),
            // The nats command waits for this many answers.
            "active_servers": routes.len() + 1,
            "jetstream": (jetstream != json!({})).then_some(jetstream),
        });
        let shared = [self.process(), self.traffic()].into_iter().flat_map(present_fields);
        Value::Object(
            shared.filter(|(name, _)| FROM_VARZ.contains(&&**name)).chain(present_fields(own)).collect(),
        )
    }
}
