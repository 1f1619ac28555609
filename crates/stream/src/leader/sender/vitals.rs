//! A stream's consumers in figures, for monitoring. Unlike the API's answers, these wait for no entry.

use std::time::Duration;

use gannet_schema::Timestamp;

use super::futile_filters;
use crate::leader::{Leader, Outlet};
use crate::state::Consumer;
use crate::{Stream, limit};

/// How a consumer is read.
#[derive(Clone, Debug)]
pub enum Reading {
    Pulled { waiting: u64 },
    Pushed { subject: String, is_bound: bool, awaits_flow_control: bool },
}

#[derive(Clone, Debug)]
pub struct ConsumerVitals {
    pub name: String,
    pub reading: Reading,
    /// The messages that it has yet to deliver.
    pub backlog: u64,
    pub unacked: u64,
    pub redelivered: u64,
    pub max_ack_pending: Option<u64>,
    pub ack_wait: Duration,
    /// If there are any, they decide the waits, and `ack_wait` is only the first.
    pub backoff_steps: usize,
    pub paused_until: Option<Timestamp>,
    /// Since it last delivered, was pulled from or changed.
    pub idle_for: Duration,
    /// How long acks have been owed without one coming.
    pub unanswered_for: Duration,
    /// The first message that awaits its ack: its sequence, its deliveries, and the time since the last.
    pub oldest_unacked: Option<(u64, u64, Duration)>,
    /// Its filters, if none of them can match a subject of the stream.
    pub futile_filters: Vec<String>,
}

impl Leader {
    pub fn consumer_vitals(&mut self, stream: &mut Stream, out: &mut impl Outlet) -> Vec<ConsumerVitals> {
        let (now, mut all) = (out.now(), Vec::new());
        let span = |nanos: i64| Duration::from_nanos(nanos.max(0) as u64);
        let since = |time: i64| span(now.saturating_sub(time));
        for (id, consumer) in &mut stream.consumers.by_id {
            let Consumer { definition, filter, view, .. } = &mut **consumer;
            let config = &definition.config;
            let Some((view, sender)) = view.as_mut().zip(self.senders.get_mut(id)).filter(|_| !config.direct)
            else {
                continue;
            };
            let reading = match config.is_push() {
                true => Reading::Pushed {
                    subject: config.deliver_subject.clone(),
                    is_bound: out
                        .is_bound(config.deliver_subject.as_bytes(), config.deliver_group.as_bytes()),
                    awaits_flow_control: sender.push.awaits_flow_control(),
                },
                false => Reading::Pulled { waiting: sender.count_pulls(out) },
            };
            // A stream that cannot be read says so itself.
            let backlog = view.backlog(&mut stream.log, filter).unwrap_or(0);
            let oldest = view.progress.unacked.iter().next();
            all.push(ConsumerVitals {
                name: config.name.clone(),
                reading,
                backlog,
                unacked: view.progress.unacked.len() as u64,
                redelivered: view.deadlines.redelivered,
                max_ack_pending: limit(config.max_ack_pending),
                ack_wait: span(config.ack_wait),
                backoff_steps: config.backoff.len(),
                paused_until: sender.pause,
                idle_for: since(sender.active_at),
                unanswered_for: since(sender.unanswered_since()),
                oldest_unacked: oldest.map(|(&seq, unacked)| (seq, unacked.deliveries, since(unacked.since))),
                futile_filters: futile_filters(&stream.definition.config, config).to_vec(),
            });
        }
        all
    }
}

impl Stream {
    /// The origins that its leader cannot copy from, and why.
    pub fn failing_origins(&self) -> Vec<(String, gannet_reason::Refusal)> {
        let origins = self.config().origins().zip(&self.feeds);
        origins.filter_map(|(origin, status)| Some((origin.name.clone(), status.error.clone()?))).collect()
    }
}
