//! `STATSZ`: a server's figures in short, for lists of servers.

use gannet_links::RouteReport;
use gannet_links::gateway::{GatewayReport, GatewaysReport};
use serde_json::{Value, json};

use crate::Monitor;
use crate::format::{self, present_fields};
use crate::links::Traffic;

/// What `/varz` has under the same names.
const FROM_VARZ: [&str; 9] = [
    "start",
    "mem",
    "cores",
    "cpu",
    "gomaxprocs",
    "connections",
    "total_connections",
    "subscriptions",
    "slow_consumers",
];
/// The same, but only once they have something to say.
const ALARMS: [&str; 4] =
    ["slow_consumer_stats", "stale_connections", "stale_connection_stats", "stalled_clients"];

fn is_raised(value: &Value) -> bool {
    value.as_object().map_or(*value != 0, |counts| counts.values().any(is_raised))
}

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

fn gateway(outbound: &GatewayReport, inbound: &[GatewayReport]) -> Value {
    let (sent, inbound) =
        (outbound.gauge.stats(), inbound.iter().filter(|link| link.cluster == outbound.cluster));
    let received: Vec<_> = inbound.map(|link| link.gauge.stats()).collect();
    json!({
        "gwid": sent.rid,
        "name": outbound.cluster,
        "sent": flow(sent.out_msgs, sent.out_bytes),
        "received": flow(received.iter().map(|it| it.in_msgs).sum(), received.iter().map(|it| it.in_bytes).sum()),
        "inbound_connections": received.len(),
    })
}

impl Monitor {
    /// With the `server` that it is about.
    pub(crate) async fn statsz(&self) -> Value {
        let mut jetstream = self.jetstream_section().await;
        jetstream.get_mut("config").and_then(Value::as_object_mut).map(|config| config.remove("store_dir"));
        let ([received, sent], routes) = (Traffic::of(&self.router.stats()), self.mesh_report().routes);
        let GatewaysReport { outbound, inbound, .. } = self.gateways_report();
        let gateways: Vec<_> = outbound.iter().map(|link| gateway(link, &inbound)).collect();
        let own = json!({
            "active_accounts": self.accounts_in_use().len(),
            "sent": format::flow(sent.total()),
            "sent_to_clients": format::flow(sent.clients),
            "received": format::flow(received.total()),
            "received_from_clients": format::flow(received.clients),
            "routes": (!routes.is_empty()).then(|| routes.iter().map(route).collect::<Vec<_>>()),
            "gateways": (!gateways.is_empty()).then_some(gateways),
            "active_servers": self.active_servers(),
            "jetstream": (jetstream != json!({})).then_some(jetstream),
        });
        let shared = [self.process(), self.traffic()].into_iter().flat_map(present_fields);
        let shared = shared.filter(|(name, value)| {
            FROM_VARZ.contains(&&**name) || (ALARMS.contains(&&**name) && is_raised(value))
        });
        json!({ "server": self.router.describe(), "statsz": Value::Object(shared.chain(present_fields(own)).collect()) })
    }
}
