//! `/connz`. Connections are filtered, sorted and paged as plain numbers, and only then written out.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use gannet_config::GLOBAL_ACCOUNT;
use gannet_router::census::ConnectionReport;
use gannet_schema::Timestamp;
use gannet_subject::overlap;
use gannet_tls::Certificate;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Monitor;
use crate::format::{is_default, moment, round_trip, uptime};
use crate::page::Page;
use crate::query::{Query, Refusal};
use crate::reports::Layout;
use crate::subsz::{Depth, Listing};

/// Says which of two connections comes first, at a given time.
type Order = fn(&ConnectionReport, &ConnectionReport, SystemTime) -> Ordering;

const ORDERS: [(&str, Order); 14] = [
    ("cid", |_, _, _| Ordering::Equal),
    ("start", |_, _, _| Ordering::Equal),
    ("subs", |a, b, _| b.subscriptions.cmp(&a.subscriptions)),
    ("pending", |a, b, _| b.pending.cmp(&a.pending)),
    ("msgs_to", |a, b, _| b.sent.messages.cmp(&a.sent.messages)),
    ("msgs_from", |a, b, _| b.received.messages.cmp(&a.received.messages)),
    ("bytes_to", |a, b, _| b.sent.bytes.cmp(&a.sent.bytes)),
    ("bytes_from", |a, b, _| b.received.bytes.cmp(&a.received.bytes)),
    ("last", |a, b, _| b.last_activity.cmp(&a.last_activity)),
    ("idle", |a, b, _| a.last_activity.cmp(&b.last_activity)),
    ("uptime", |a, b, now| since(a.start, a, now).cmp(&since(b.start, b, now))),
    ("rtt", |a, b, _| b.round_trip.cmp(&a.round_trip)),
    ("stop", |a, b, _| b.closed.map(|closed| closed.at).cmp(&a.closed.map(|closed| closed.at))),
    ("reason", |a, b, _| reason(a).cmp(reason(b))),
];

fn since(time: SystemTime, connection: &ConnectionReport, now: SystemTime) -> Duration {
    connection.closed.map_or(now, |closed| closed.at).duration_since(time).unwrap_or_default()
}

fn reason(connection: &ConnectionReport) -> &'static str {
    connection.closed.map_or("", |closed| closed.reason.text())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Closed,
    Any,
}

impl State {
    fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let (given, known) = match query {
            Query::Url(_) => (query.text("state")?.unwrap_or_default(), "open, closed or all"),
            Query::Json(_) => (query.number("state")?.to_string(), "0 for open, 1 for closed or 2 for all"),
        };
        match given.to_ascii_lowercase().as_str() {
            "" | "open" | "0" => Ok(Self::Open),
            "closed" | "1" => Ok(Self::Closed),
            "all" | "any" | "2" => Ok(Self::Any),
            _ => Err(Refusal::bad_request(format!("Error decoding state for {given}: 'state' is {known}"))),
        }
    }
}

pub(crate) struct Wish {
    state: State,
    order: Order,
    page: Page,
    shows_logins: bool,
    depth: Depth,
    id: Option<u64>,
    account: Option<String>,
    user: Option<String>,
    mqtt_client: Option<String>,
    /// Only those with a subscription that overlaps this.
    filter: Option<String>,
}

impl Wish {
    pub fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let refuse = |text: String| Err(Refusal::bad_request(text));
        let (state, sort) = (State::parse(query)?, query.text("sort")?.unwrap_or("cid".into()));
        let Some((_, order)) = ORDERS.into_iter().find(|(name, _)| *name == sort) else {
            let known = ORDERS.map(|(name, _)| name).join(", ");
            return refuse(format!("invalid sorting option: {sort}; 'sort' is one of {known}"));
        };
        if matches!(&*sort, "stop" | "reason") && state != State::Closed {
            return refuse(format!(
                "sort by {sort} only valid on closed connections; set 'state' or change 'sort'"
            ));
        }
        let (account, filter) =
            (query.text("acc")?, query.text("filter_subject")?.filter(|filter| filter != ">"));
        if filter.is_some() && account.is_none() {
            return refuse(
                "filter by subject only valid with account filtering; 'filter_subject' needs 'acc'".into(),
            );
        }
        let (id, page) = (Some(query.count("cid")?).filter(|id| *id > 0), Page::parse(query)?);
        Ok(Self {
            state,
            order,
            page: if id.is_some() { Page { limit: 1, ..page } } else { page },
            shows_logins: query.flag("auth")?,
            depth: query.subscriptions()?,
            id,
            account,
            user: query.text("user")?,
            mqtt_client: query.text("mqtt_client")?,
            filter,
        })
    }

    fn includes(&self, connection: &ConnectionReport) -> bool {
        let facts = &connection.facts;
        let fits = |wanted: &Option<String>, own: &str| wanted.as_ref().is_none_or(|wanted| wanted == own);
        let listens = |filter: &String| {
            let mut own = connection.subscription_list().into_iter();
            own.any(|each| overlap(each.subject.as_bytes(), filter.as_bytes()))
        };
        self.id.is_none_or(|id| id == connection.id)
            && fits(&self.account, facts.account.as_deref().unwrap_or(""))
            && fits(&self.user, &facts.user)
            && fits(&self.mqtt_client, &facts.mqtt_client)
            && self.filter.as_ref().is_none_or(listens)
    }
}

#[derive(Serialize)]
struct Connz<'a> {
    server_id: &'a str,
    now: Timestamp,
    num_connections: usize,
    total: usize,
    #[serde(flatten)]
    page: Page,
    connections: Vec<Connection<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Connection<'a> {
    cid: u64,
    kind: &'static str,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    protocol: &'static str,
    ip: IpAddr,
    port: u16,
    start: Timestamp,
    last_activity: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    stop: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    reason: &'static str,
    rtt: String,
    uptime: String,
    idle: String,
    pending_bytes: usize,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    stalls: u64,
    subscriptions: usize,
    #[serde(skip_serializing_if = "is_default")]
    name: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    lang: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    version: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    tls_version: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    tls_cipher_suite: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    tls_first: bool,
    #[serde(flatten)]
    login: Option<Login<'a>>,
    #[serde(flatten)]
    listing: Option<Listing>,
    #[serde(skip_serializing_if = "is_default")]
    mqtt_client: &'a str,
}

/// Without the user's JWT, which nats-server shows unless it is a bearer token.
#[derive(Serialize)]
struct Login<'a> {
    #[serde(skip_serializing_if = "is_default")]
    tls_peer_certs: Vec<Value>,
    #[serde(skip_serializing_if = "is_default")]
    authorized_user: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    account: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    issuer_key: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    name_tag: String,
    #[serde(skip_serializing_if = "is_default")]
    tags: &'a [String],
}

impl Monitor {
    pub(crate) fn connz(&self, wish: &Wish, layout: Layout) -> String {
        let mut found = Vec::new();
        if wish.state != State::Closed {
            found = self.router.connections();
            found.extend(self.leaf_connections());
        }
        if wish.state != State::Open {
            found.extend(self.router.closed_connections());
            // One that has closed meanwhile is in both lists.
            found.sort_unstable_by_key(|each| (each.id, each.closed.is_none()));
            found.dedup_by_key(|each| each.id);
        }
        let now = SystemTime::now();
        let mut shown: Vec<_> = found.iter().filter(|each| wish.includes(each)).collect();
        let total = shown.len();
        wish.page.cut(&mut shown, |a, b| (wish.order)(a, b, now).then(a.id.cmp(&b.id)));
        layout.write(&Connz {
            server_id: self.router.server_id(),
            now: moment(now),
            num_connections: shown.len(),
            total,
            page: wish.page,
            connections: shown
                .into_iter()
                .map(|each| self.connection(each, wish.shows_logins, wish.depth, now))
                .collect(),
        })
    }

    pub(crate) fn connection<'a>(
        &self,
        report: &'a ConnectionReport,
        shows_login: bool,
        depth: Depth,
        now: SystemTime,
    ) -> Connection<'a> {
        let facts = &*report.facts;
        Connection {
            cid: report.id,
            kind: facts.protocol.kind(),
            protocol: facts.protocol.name(),
            ip: report.address.ip(),
            port: report.address.port(),
            start: moment(report.start),
            last_activity: moment(report.last_activity),
            stop: report.closed.map(|closed| moment(closed.at)),
            reason: reason(report),
            rtt: round_trip(report.round_trip),
            uptime: uptime(since(report.start, report, now)),
            idle: uptime(since(report.last_activity, report, now)),
            pending_bytes: report.pending,
            in_msgs: report.received.messages,
            out_msgs: report.sent.messages,
            in_bytes: report.received.bytes,
            out_bytes: report.sent.bytes,
            stalls: report.stalls,
            subscriptions: report.subscriptions,
            name: &facts.name,
            lang: &facts.lang,
            version: &facts.version,
            tls_version: facts.tls.as_ref().map_or("", |tls| tls.version),
            tls_cipher_suite: facts.tls.as_ref().map_or("", |tls| &tls.cipher_suite),
            tls_first: facts.is_tls_first,
            login: shows_login.then(|| Login {
                tls_peer_certs: facts
                    .tls
                    .iter()
                    .filter_map(|tls| tls.certificate())
                    .map(certificate)
                    .collect(),
                authorized_user: &facts.user,
                account: facts.account.as_deref().filter(|name| *name != GLOBAL_ACCOUNT),
                issuer_key: &facts.issuer_key,
                name_tag: facts.account.as_deref().map(|name| self.name_tag(name)).unwrap_or_default(),
                tags: &facts.tags,
            }),
            listing: Listing::new(depth, || report.subscription_list()).map(|listing| {
                match facts.account.as_deref().filter(|_| report.closed.is_some()) {
                    Some(account) => listing.within(account, &self.name_tag(account)),
                    None => listing,
                }
            }),
            mqtt_client: &facts.mqtt_client,
        }
    }
}

fn certificate(certificate: &Certificate) -> Value {
    json!({
        "subject": certificate.subject(),
        "spki_sha256": certificate.key_sha256(),
        "cert_sha256": certificate.sha256(),
    })
}
