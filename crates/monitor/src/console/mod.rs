//! `/console`: a page, its files, and the data that it shows. It changes nothing, and shows no payloads.

mod rows;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::doctor::{Report, Severity, WINDOW};
use crate::query::{Query, Refusal};
use crate::response::{self, Response};
use crate::{Monitor, usage};
use table::Wish;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 7] = [
    ("console.css", "text/css; charset=utf-8", include_str!("page/console.css")),
    ("icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("main.js", SCRIPT, include_str!("page/main.js")),
    ("overview.js", SCRIPT, include_str!("page/overview.js")),
    ("charts.js", SCRIPT, include_str!("page/charts.js")),
    ("tables.js", SCRIPT, include_str!("page/tables.js")),
    ("shared.js", SCRIPT, include_str!("page/shared.js")),
];

impl Monitor {
    /// `route` is `console`, or a path below it.
    pub(crate) async fn console(
        self: &Arc<Self>,
        base: &[&str],
        route: &str,
        query: &Query<'_>,
    ) -> Result<Response, Refusal> {
        let data = match route.split_once('/').map_or("", |(_, name)| name) {
            "" => {
                let page = include_str!("page/index.html").replace("{base}", &response::link_to(base));
                return Ok(response::private("text/html; charset=utf-8", page));
            }
            "overview" => self.overview().await,
            "streams" => {
                let checkup = self.checkup().await?;
                self.table(query, move |_, wish| rows::streams(&checkup, wish)).await?
            }
            "consumers" => {
                let checkup = self.checkup().await?;
                self.table(query, move |_, wish| rows::consumers(&checkup, wish)).await?
            }
            "connections" => self.table(query, Self::connection_rows).await?,
            "links" => self.table(query, |monitor, wish| rows::links(&monitor.links(), wish)).await?,
            "sessions" => {
                let (sessions, checkup) = (self.sessions().await?, self.checkup().await?);
                self.table(query, move |_, wish| rows::sessions(&sessions, &checkup, wish)).await?
            }
            name => {
                let (_, kind, text) =
                    FILES.into_iter().find(|(file, ..)| *file == name).ok_or_else(Refusal::no_such_page)?;
                return Ok(response::private(kind, text.to_owned()));
            }
        };
        Ok(response::private("application/json", data.to_string()))
    }

    /// A filter looks at every row, so tables are long reports.
    async fn table(
        self: &Arc<Self>,
        query: &Query<'_>,
        page: impl FnOnce(&Self, &Wish) -> Result<Value, Refusal> + Send + 'static,
    ) -> Result<Value, Refusal> {
        let wish = Wish::parse(query)?;
        self.write_aside(move |monitor| page(monitor, &wish)).await?
    }

    async fn overview(&self) -> Value {
        let look = self.look().await;
        let (stats, mut findings) = (self.router.stats(), self.findings(look.as_ref(), WINDOW));
        findings.retain(|finding| finding.severity > Severity::Note);
        let checkup = look.as_ref().and_then(|look| look.checkup.as_deref());
        let streams = || checkup.iter().flat_map(|checkup| &checkup.streams);
        let refusals = self.router.refusals().totals().into_iter().filter(|(reason, _)| !reason.is_routine());
        let (syncs, sync_time) =
            look.as_ref().map(|look| (look.disk.syncs.count, look.disk.syncs.sum)).unwrap_or_default();

        let own = self.router.server_name();
        let mut servers = BTreeMap::from([(own.to_owned(), json!({ "link": "this server" }))]);
        for route in self.mesh_report().routes {
            let round_trip = route.vitals.round_trip.map(|time| time.as_secs_f64());
            servers
                .insert(route.name, json!({ "link": route.address.to_string(), "round_trip": round_trip }));
        }
        let catalog = checkup.and_then(|checkup| checkup.catalog.as_ref()).map(|catalog| &catalog.cluster);
        for peer in catalog
            .into_iter()
            .chain(streams().flat_map(|stream| &stream.cluster))
            .flat_map(|group| &group.replicas)
        {
            let link = if self.gateways.get().is_some() && !peer.offline { "by gateway" } else { "no route" };
            let server = servers.entry(peer.name.clone()).or_insert_with(|| json!({ "link": link }));
            server["offline"] = json!(peer.offline);
            server["lag"] = json!(peer.lag.max(server["lag"].as_u64().unwrap_or(0)));
        }
        for (name, server) in &mut servers {
            server["name"] = json!(name);
            server["leads"] = json!(catalog.is_some_and(|catalog| catalog.leader == *name));
        }
        json!({
            "server": own,
            "version": env!("CARGO_PKG_VERSION"),
            "uptime": self.started.elapsed().as_secs_f64(),
            "report": Report::new(String::new(), findings),
            "servers": servers.into_values().collect::<Vec<_>>(),
            "figures": {
                "received": stats.in_msgs,
                "sent": stats.out_msgs,
                "received_bytes": stats.in_bytes,
                "sent_bytes": stats.out_bytes,
                "connections": stats.connections,
                "refusals": refusals.map(|(_, total)| total).sum::<u64>(),
                "backlog": streams().flat_map(|stream| &stream.consumers).map(|consumer| consumer.backlog).sum::<u64>(),
                "stored_bytes": streams().map(|stream| stream.bytes).sum::<u64>(),
                "syncs": syncs,
                "sync_seconds": sync_time.as_secs_f64(),
                "memory": usage::resident_bytes().unwrap_or(0),
            },
        })
    }
}

#[tokio::test]
async fn tables_take_their_turn_among_the_long_reports() {
    use std::task::{Context, Waker};

    let monitor = Monitor::new(gannet_router::Router::new(&Default::default()));
    for name in ["streams", "consumers", "connections", "links", "sessions"] {
        let turns = monitor.long_reports.acquire_many(crate::reports::LONG_REPORTS_AT_ONCE as u32).await;
        let (route, query) = (format!("console/{name}"), Query::Url("filter=a&sort=-name"));
        let mut answer = std::pin::pin!(monitor.console(&[], &route, &query));
        assert!(answer.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending(), "{name}");

        drop(turns);
        let body = answer.await.ok().expect(name).into_body();
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), json!({ "total": 0, "rows": [] }));
    }
}
