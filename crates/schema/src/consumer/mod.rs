//! A consumer's configuration.

mod check;
mod defaults;
mod priority;
mod request;
mod update;

use serde::{Deserialize, Serialize};

pub use check::ConsumerContext;
pub(crate) use priority::check_group_name;
pub use request::{ConsumerRequest, ConsumerSubject};

use crate::json::is_default;
use crate::{AckPolicy, DeliverPolicy, Metadata, PriorityPolicy, ReplayPolicy, Timestamp, metadata};

/// What a consumer delivers, and how. The comments describe it after [`ConsumerConfig::checked`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    /// Empty for an ephemeral consumer; otherwise equal to `name`.
    #[serde(skip_serializing_if = "is_default")]
    pub durable_name: String,
    /// Unique in its stream. If the client gave none, the caller generates one and sets it here.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// The user's own text.
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// Where it starts.
    pub deliver_policy: DeliverPolicy,
    /// Positive exactly with [`DeliverPolicy::ByStartSequence`].
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_seq: u64,
    /// Present exactly with [`DeliverPolicy::ByStartTime`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opt_start_time: Option<Timestamp>,
    /// What acknowledges a delivery.
    pub ack_policy: AckPolicy,
    /// The time until redelivery; the first step of `backoff` if there is one.
    #[serde(skip_serializing_if = "is_default")]
    pub ack_wait: i64,
    /// Deliveries of one message; -1 or positive.
    #[serde(skip_serializing_if = "is_default")]
    pub max_deliver: i64,
    /// The wait after each delivery; the last step repeats.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Vec<i64>,
    /// See [`ConsumerConfig::filters`].
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subject: String,
    /// See [`ConsumerConfig::filters`].
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subjects: Vec<String>,
    /// How fast stored messages are delivered.
    pub replay_policy: ReplayPolicy,
    /// Push: bits a second; 0 for no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub rate_limit_bps: u64,
    /// See [`ConsumerConfig::sample_percent`].
    #[serde(skip_serializing_if = "is_default")]
    pub sample_freq: String,
    /// Pull: how many requests may wait; positive.
    #[serde(skip_serializing_if = "is_default")]
    pub max_waiting: i64,
    /// Unacknowledged deliveries; 0 or -1 for no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_ack_pending: i64,
    /// Push: the client must answer flow control requests.
    #[serde(skip_serializing_if = "is_default")]
    pub flow_control: bool,
    /// Payloads are replaced by `Nats-Msg-Size`.
    #[serde(skip_serializing_if = "is_default")]
    pub headers_only: bool,
    /// Pull: the largest `batch`; 0 for no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_batch: i64,
    /// Pull: the largest `expires`; 0 for no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_expires: i64,
    /// Pull: the largest `max_bytes`; 0 for no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_bytes: i64,
    /// Where a push consumer delivers; empty for a pull consumer.
    #[serde(skip_serializing_if = "is_default")]
    pub deliver_subject: String,
    /// Push: the queue group that must be listening.
    #[serde(skip_serializing_if = "is_default")]
    pub deliver_group: String,
    /// Push: 0 for no heartbeats.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_heartbeat: i64,
    /// The idle time after which it is deleted; 0 or less for never.
    #[serde(skip_serializing_if = "is_default")]
    pub inactive_threshold: i64,
    /// 0 for as many as the stream has.
    pub num_replicas: i64,
    /// Its state need not survive a restart.
    #[serde(skip_serializing_if = "is_default")]
    pub mem_storage: bool,
    /// It feeds a mirror or a source.
    #[serde(skip_serializing_if = "is_default")]
    pub direct: bool,
    /// It feeds a mirror or a source.
    #[serde(skip_serializing_if = "is_default")]
    pub sourcing: bool,
    /// The user's own notes, and `_nats.req.level`.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// Nothing is delivered before this. May be [`Timestamp::UNSET`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_until: Option<Timestamp>,
    /// Pull: the groups that requests name.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_groups: Vec<String>,
    /// Pull: which waiting request is served.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_policy: PriorityPolicy,
    /// Pull: how long an idle client stays pinned.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_timeout: i64,
}

impl ConsumerConfig {
    /// Whether it has a `durable_name`.
    pub fn is_durable(&self) -> bool {
        !self.durable_name.is_empty()
    }

    /// Whether it has a `deliver_subject`.
    pub fn is_push(&self) -> bool {
        !self.deliver_subject.is_empty()
    }

    /// Its filters, from either field; none means every message. None covers another, but two may overlap.
    pub fn filters(&self) -> &[String] {
        if self.filter_subject.is_empty() {
            &self.filter_subjects
        } else {
            std::slice::from_ref(&self.filter_subject)
        }
    }

    /// How many acks in a hundred are reported as a metric.
    pub fn sample_percent(&self) -> u8 {
        self.sample_number().parse::<i64>().map_or(0, |percent| percent.clamp(0, 100) as u8)
    }

    /// The nanoseconds for which it stays paused; 0 if it is not.
    pub fn pause_remaining(&self, now: Timestamp) -> i64 {
        self.pause_until.map_or(0, |until| until.0.saturating_sub(now.0).max(0))
    }

    /// Applies `CONSUMER.PAUSE`. [`Timestamp::UNSET`] resumes.
    pub fn set_pause(&mut self, until: Timestamp) {
        self.pause_until = Some(until).filter(|&until| until != Timestamp::UNSET);
        self.set_required_level();
    }

    fn sample_number(&self) -> &str {
        self.sample_freq.strip_suffix('%').unwrap_or(&self.sample_freq)
    }

    fn set_required_level(&mut self) {
        let has_pause = self.pause_until.is_some_and(|until| until != Timestamp::UNSET);
        let has_priority = self.priority_policy != PriorityPolicy::None;
        let level =
            if self.ack_policy == AckPolicy::FlowControl { 4 } else { (has_pause || has_priority).into() };
        metadata::set_required_level(&mut self.metadata, level);
    }
}
