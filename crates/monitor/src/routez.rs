//! `/routez`.

use std::time::SystemTime;

use gannet_links::{MeshReport, RouteReport};
use serde_json::{Value, json};

use crate::Monitor;
use crate::format::{moment, now, object, round_trip, uptime};
use crate::subsz::{Depth, Listing};

impl Monitor {
    pub(crate) fn routez(&self, depth: Depth) -> Value {
        let MeshReport { routes, .. } = self.mesh_report();
        json!({
            "server_id": self.router.server_id(),
            "server_name": self.router.server_name(),
            "now": now(),
            "num_routes": routes.len(),
            "routes": routes.iter().map(|report| route(report, interest(report, depth))).collect::<Vec<_>>(),
        })
    }
}

fn interest(route: &RouteReport, depth: Depth) -> Value {
    let all = || route.gauge.interest().into_iter().flat_map(|(_, wishes)| wishes).collect();
    Listing::new(depth, all).map_or_else(|| json!({}), |listing| json!(listing))
}

fn route(report: &RouteReport, interest: Value) -> Value {
    let RouteReport { vitals, stats, .. } = report;
    let since = |time: SystemTime| uptime(time.elapsed().unwrap_or_default());
    let all = json!({
        "rid": stats.rid,
        "remote_id": report.server_id,
        "remote_name": report.name,
        "did_solicit": report.has_dialled,
        "is_configured": report.is_configured,
        "account": report.account,
        "ip": report.address.ip(),
        "port": report.address.port(),
        "start": moment(vitals.start),
        "last_activity": moment(vitals.last_heard),
        "rtt": round_trip(vitals.round_trip),
        "uptime": since(vitals.start),
        "idle": since(vitals.last_heard),
        "pending_size": stats.pending_size,
        "in_msgs": stats.in_msgs,
        "out_msgs": stats.out_msgs,
        "in_bytes": stats.in_bytes,
        "out_bytes": stats.out_bytes,
        "subscriptions": stats.subscriptions,
        "compression": vitals.compression,
    });
    object(all, interest)
}
