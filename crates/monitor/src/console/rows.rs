//! The console's tables.

use std::collections::HashMap;
use std::sync::Arc;

use gannet_jetstream::checkup::{Ailment, Checkup, ConsumerVitals, Reading, StreamVitals};
use gannet_mqtt::SessionVitals;
use gannet_router::census::ConnectionReport;
use hyper::StatusCode;
use serde_json::Value;

use super::table::Cell::{self, Empty, Number};
use super::table::{Column, Wish, page};
use crate::Monitor;
use crate::links::{Link, Links, Outage};
use crate::query::Refusal;

/// Reading the records of more would hold up their stream.
const MOST_SESSIONS: usize = 100_000;

fn silent() -> Refusal {
    let description = "JetStream does not answer; the findings say more".into();
    Refusal { status: StatusCode::SERVICE_UNAVAILABLE, description }
}

pub(super) fn streams(checkup: &Checkup, wish: &Wish) -> Result<Value, Refusal> {
    let columns: &[Column<&StreamVitals>] = &[
        ("name", |stream| Cell::text(&stream.name)),
        ("account", |stream| Cell::text(&stream.account)),
        ("storage", |stream| Cell::text(format!("{}, R{}", stream.storage, stream.replicas).to_lowercase())),
        ("messages", |stream| Number(stream.messages)),
        ("bytes", |stream| Number(stream.bytes)),
        ("max_bytes", |stream| stream.max_bytes.map_or(Empty, Number)),
        ("consumers", |stream| Number(stream.consumer_count as u64)),
        ("state", |stream| match (&stream.ailment, &stream.cluster) {
            (Some(Ailment::Paused(_)), _) => Cell::text("paused"),
            (Some(Ailment::Damaged), _) => Cell::text("damaged"),
            (Some(Ailment::CatchingUp), _) => Cell::text("catching up"),
            (Some(Ailment::Leaderless), _) => Cell::text("no leader"),
            (None, Some(group)) if !stream.is_led_here => Cell::text(format!("follows {}", group.leader)),
            (None, _) => Cell::text("serving"),
        }),
    ];
    page(checkup.streams.iter(), columns, wish)
}

pub(super) fn consumers(checkup: &Checkup, wish: &Wish) -> Result<Value, Refusal> {
    let columns: &[Column<(&StreamVitals, &ConsumerVitals)>] = &[
        ("name", |(_, consumer)| Cell::text(&consumer.name)),
        ("stream", |(stream, _)| Cell::text(&stream.name)),
        ("account", |(stream, _)| Cell::text(&stream.account)),
        ("backlog", |(_, consumer)| Number(consumer.backlog)),
        ("unacked", |(_, consumer)| Number(consumer.unacked)),
        ("redelivered", |(_, consumer)| Number(consumer.redelivered)),
        ("idle", |(_, consumer)| Number(consumer.idle_for.as_secs())),
        ("state", |(_, consumer)| match consumer.reading {
            _ if consumer.paused_until.is_some() => Cell::text("paused"),
            _ if consumer.max_ack_pending.is_some_and(|most| consumer.unacked >= most) => {
                Cell::text("at max_ack_pending")
            }
            Reading::Pulled { waiting } => Cell::text(format!("pull, {waiting} waiting")),
            Reading::Pushed { is_bound: true, .. } => Cell::text("push"),
            Reading::Pushed { .. } => Cell::text("push, no subscriber"),
        }),
    ];
    let all = checkup
        .streams
        .iter()
        .flat_map(|stream| stream.consumers.iter().map(move |consumer| (stream, consumer)));
    page(all, columns, wish)
}

/// Those that are up, and those that are dialled in vain.
pub(super) fn links(links: &Links, wish: &Wish) -> Result<Value, Refusal> {
    type Row<'a> = Result<Link<'a>, Outage<'a>>;
    fn figure<'a>(row: &Row<'_>, read: fn(&Link<'_>) -> u64) -> Cell<'a> {
        row.as_ref().map_or(Empty, |link| Number(read(link)))
    }
    let columns: &[Column<Row<'_>>] = &[
        ("name", |row| row.as_ref().map_or(Empty, |link| Cell::text(link.server))),
        ("kind", |row| Cell::text(row.as_ref().map_or_else(|down| down.kind, |link| link.kind).name())),
        ("scope", |row| Cell::text(row.as_ref().map_or_else(|down| down.scope, |link| link.scope))),
        ("address", |row| {
            Cell::text(row.as_ref().map_or_else(|down| down.urls.join(", "), |link| link.address.to_string()))
        }),
        ("round_trip", |row| {
            let time = row.as_ref().ok().and_then(|link| link.vitals.round_trip);
            time.map_or(Empty, |time| Number(time.as_micros() as u64))
        }),
        ("subscriptions", |row| figure(row, |link| link.stats.subscriptions as u64)),
        ("received", |row| figure(row, |link| link.stats.in_msgs)),
        ("sent", |row| figure(row, |link| link.stats.out_msgs)),
        ("pending", |row| figure(row, |link| link.stats.pending_size as u64)),
        ("state", |row| {
            Cell::text(
                row.as_ref().map_or("down", |link| if link.has_dialled { "outbound" } else { "inbound" }),
            )
        }),
    ];
    page(links.up().map(Ok).chain(links.outages().map(Err)), columns, wish)
}

impl Monitor {
    /// Empty without JetStream.
    pub(super) async fn checkup(&self) -> Result<Arc<Checkup>, Refusal> {
        self.look().await.map_or_else(|| Ok(Arc::default()), |look| look.checkup.ok_or_else(silent))
    }

    pub(super) fn connection_rows(&self, wish: &Wish) -> Result<Value, Refusal> {
        let columns: &[Column<ConnectionReport>] = &[
            ("id", |client| Number(client.id)),
            ("name", |client| {
                Cell::text(if client.facts.name.is_empty() {
                    &*client.facts.mqtt_client
                } else {
                    &client.facts.name
                })
            }),
            ("address", |client| Cell::text(client.address.to_string())),
            ("protocol", |client| Cell::text(format!("{:?}", client.facts.protocol).to_lowercase())),
            ("account", |client| client.facts.account.as_deref().map_or(Empty, Cell::text)),
            ("subscriptions", |client| Number(client.subscriptions as u64)),
            ("received", |client| Number(client.received.messages)),
            ("sent", |client| Number(client.sent.messages)),
            ("pending", |client| Number(client.pending as u64)),
        ];
        page(self.router.connections().into_iter(), columns, wish)
    }

    /// Empty without MQTT.
    pub(super) async fn sessions(&self) -> Result<Arc<Vec<SessionVitals>>, Refusal> {
        match self.mqtt.get().cloned() {
            // In a task, so that a question which nobody waits for any more still ends.
            Some(mqtt) => {
                let ask = || tokio::spawn(async move { mqtt.sessions(MOST_SESSIONS).await });
                let answer = self.looks.sessions.get(|| {
                    let task = ask();
                    Box::pin(async { task.await.unwrap_or_default() })
                });
                answer.await.ok_or_else(silent)
            }
            None => Ok(Arc::default()),
        }
    }
}

pub(super) fn sessions(sessions: &[SessionVitals], checkup: &Checkup, wish: &Wish) -> Result<Value, Refusal> {
    let queues: HashMap<_, _> = (checkup.streams.iter().filter(|stream| stream.name == "$MQTT_msgs"))
        .flat_map(|stream| {
            stream.consumers.iter().map(|consumer| ((&stream.account, &consumer.name), consumer))
        })
        .collect();
    let columns: &[Column<(&SessionVitals, Option<&ConsumerVitals>)>] = &[
        ("name", |(session, _)| Cell::text(&session.client_id)),
        ("account", |(session, _)| Cell::text(&session.account)),
        ("subscriptions", |(session, _)| Number(session.subscriptions as u64)),
        ("backlog", |(_, queue)| queue.map_or(Empty, |queue| Number(queue.backlog))),
        ("unacked", |(_, queue)| queue.map_or(Empty, |queue| Number(queue.unacked))),
        ("expires", |(session, _)| {
            let left = |end: i64| end / gannet_schema::SECOND - jiff::Timestamp::now().as_second();
            session.ends_at.map_or(Empty, |end| Number(left(end).max(0) as u64))
        }),
        ("state", |(session, _)| Cell::text(if session.is_connected { "connected" } else { "away" })),
    ];
    let rows =
        sessions.iter().map(|session| (session, queues.get(&(&session.account, &session.consumer)).copied()));
    page(rows, columns, wish)
}
