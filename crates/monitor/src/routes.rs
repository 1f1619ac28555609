//! From a request's path to its answer.

use std::sync::Arc;
use std::time::Duration;

use hyper::{StatusCode, Uri};
use percent_encoding::percent_decode_str;

use crate::Monitor;
use crate::query::{Query, Refusal};
use crate::reports::Topic;
use crate::response::{self, Response};

/// How long a route waits for JetStream, whose disk may have stalled.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Each report's path, and what the page of links calls it.
const REPORTS: [(&str, Topic, &str); 11] = [
    ("/varz", Topic::Server, "Settings, traffic and resource use"),
    ("/connz", Topic::Connections, "Connections"),
    ("/subsz", Topic::Subscriptions, "Subscriptions"),
    ("/accountz", Topic::Accounts, "Accounts"),
    ("/accstatz", Topic::AccountTraffic, "Accounts' traffic"),
    ("/jsz", Topic::JetStream, "JetStream"),
    ("/routez", Topic::Routes, "Routes"),
    ("/raftz", Topic::Raft, "Raft groups"),
    ("/gatewayz", Topic::Gateways, "Gateways"),
    ("/leafz", Topic::Leaves, "Leaf nodes"),
    ("/ipqueuesz", Topic::Queues, "Internal queues: none"),
];
const OTHER_LINKS: [(&str, &str); 4] = [
    ("/console", "The console"),
    ("/doctor", "Findings"),
    ("/metrics", "Metrics for Prometheus"),
    ("/healthz", "Health probe"),
];

/// A path's parts, without empty ones and with `.` and `..` resolved.
fn segments(path: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments
}

impl Monitor {
    pub(crate) async fn respond(self: &Arc<Self>, uri: &Uri) -> Response {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        let options = self.router.options();
        let base = segments(options.monitor.as_ref().map_or("", |listener| &listener.base_path));
        let route = segments(&path).strip_prefix(&base[..]).map(|route| route.join("/"));
        let query = Query::Url(uri.query().unwrap_or(""));
        match route.as_deref() {
            Some("") => self.count("/").index(&base),
            Some("doctor") => self.count("/doctor").doctor(&query).await.unwrap_or_else(response::refusal),
            Some("metrics") => self.count("/metrics").metrics(&query).await.unwrap_or_else(response::refusal),
            Some(route) if route.split('/').next() == Some("console") => {
                self.count("/console").console(&base, route, &query).await.unwrap_or_else(response::refusal)
            }
            Some("healthz") => {
                let health = self.count("/healthz").healthz(&query).await;
                health.map_or_else(response::refusal, |(status, body)| response::json(status, body))
            }
            Some(route @ ("stacksz" | "debug/vars")) => {
                response::refusal(Refusal::of_go(&format!("/{route}")))
            }
            Some("subscriptionsz") => self.report_at("subsz", &query).await,
            other => self.report_at(other.unwrap_or(""), &query).await,
        }
    }

    async fn report_at(self: &Arc<Self>, route: &str, query: &Query<'_>) -> Response {
        let Some((path, topic, _)) = REPORTS.into_iter().find(|(path, ..)| path[1..] == *route) else {
            return response::refusal(Refusal::no_such_page());
        };
        self.count(path);
        let found = |json: Option<String>| match (json, topic) {
            (None, Topic::JetStream) => response::refusal(Refusal::bad_request(
                "not leader: leader-only is set, and this server does not lead JetStream's cluster".into(),
            )),
            (json, _) => response::json(StatusCode::OK, json.unwrap_or("null".into())),
        };
        self.report(topic, query).await.map_or_else(response::refusal, found)
    }

    fn count(self: &Arc<Self>, route: &'static str) -> &Arc<Self> {
        *self.requests.lock().entry(route).or_default() += 1;
        self
    }

    fn index(&self, base: &[&str]) -> Response {
        let base = response::link_to(base);
        let links = OTHER_LINKS.into_iter().chain(REPORTS.map(|(path, _, title)| (path, title)));
        let links: String =
            links.map(|(path, title)| format!("<li><a href=\"{base}{path}\">{path}</a> {title}\n")).collect();
        let page = format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<title>gannet</title>\n<h1>gannet {}</h1>\n<ul>\n{links}</ul>\n</html>\n",
            env!("CARGO_PKG_VERSION")
        );
        response::public(StatusCode::OK, "text/html; charset=utf-8", page)
    }
}
