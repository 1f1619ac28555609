//! `/routez`.

use std::time::SystemTime;

use gannet_links::{MeshReport, RouteReport};
use gannet_schema::format_duration;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Monitor;
use crate::query::{Query, Refusal};
use crate::varz::{present_fields, uptime};

impl Monitor {
    pub(crate) fn mesh_report(&self, with_filters: bool) -> MeshReport {
        self.mesh.get().map(|mesh| mesh.report(with_filters)).unwrap_or_default()
    }

    pub(crate) fn routez(&self, query: &Query<'_>) -> Result<Value, Refusal> {
        if query.text("subs")?.as_deref() == Some("detail") || query.flag("subscriptions_detail")? {
            return Err(Refusal::not_built("the detail of a route's subscriptions"));
        }
        let MeshReport { routes, .. } = self.mesh_report(query.flag(query.name("subs", "subscriptions"))?);
        Ok(json!({
            "server_id": self.router.server_id(),
            "server_name": self.router.server_name(),
            "now": Timestamp::now().to_string(),
            "num_routes": routes.len(),
            "routes": routes.iter().map(route).collect::<Vec<_>>(),
        }))
    }
}

fn route(report: &RouteReport) -> Value {
    let RouteReport { vitals, stats, filters, .. } = report;
    let moment = |time: SystemTime| Timestamp::try_from(time).unwrap_or_default().to_string();
    let since = |time: SystemTime| uptime(time.elapsed().unwrap_or_default());
    let all = json!({
        "rid": stats.rid,
        "remote_id": report.server_id,
        "remote_name": report.name,
        "did_solicit": report.has_dialled,
        "is_configured": report.is_configured,
        "ip": report.address.ip(),
        "port": report.address.port(),
        "start": moment(vitals.start),
        "last_activity": moment(vitals.last_heard),
        "rtt": vitals.round_trip.map(|time| format_duration(time.as_micros().max(1) as i64 * 1000)),
        "uptime": since(vitals.start),
        "idle": since(vitals.last_heard),
        "pending_size": stats.pending_size,
        "in_msgs": stats.in_msgs,
        "out_msgs": stats.out_msgs,
        "in_bytes": stats.in_bytes,
        "out_bytes": stats.out_bytes,
        "subscriptions": stats.subscriptions,
        "subscriptions_list": (!filters.is_empty()).then_some(filters),
        "compression": "off",
    });
    present_fields(all).into()
}
