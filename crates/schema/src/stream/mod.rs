//! A stream's configuration.

mod among;
mod check;
mod features;
mod origins;
mod request;
mod transforms;
mod update;

use serde::{Deserialize, Serialize};

pub use check::{MAX_SEQ, StreamContext};
pub use request::StreamRequest;

use crate::json::is_default;
use crate::{Compression, Discard, Metadata, PersistMode, Retention, Storage, Timestamp};

/// What a stream takes and keeps. The comments describe it after [`StreamConfig::checked`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    /// Unique in its account.
    pub name: String,
    /// The user's own text.
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// The filters whose messages it stores; no two overlap.
    #[serde(skip_serializing_if = "is_default")]
    pub subjects: Vec<String>,
    /// Whether acks remove messages.
    pub retention: Retention,
    /// -1 or positive.
    pub max_consumers: i64,
    /// -1 or positive.
    pub max_msgs: i64,
    /// -1 or positive.
    pub max_bytes: i64,
    /// 0 for none.
    pub max_age: i64,
    /// -1 or positive.
    pub max_msgs_per_subject: i64,
    /// Of headers and payload together; -1 or positive.
    #[serde(skip_serializing_if = "is_default")]
    pub max_msg_size: i32,
    /// What happens at `max_msgs` and `max_bytes`.
    pub discard: Discard,
    /// Where messages are kept.
    pub storage: Storage,
    /// At least 1.
    pub num_replicas: i64,
    /// Publishes get no reply.
    #[serde(skip_serializing_if = "is_default")]
    pub no_ack: bool,
    /// How long a `Nats-Msg-Id` is remembered. A mirror or a stream with sources may have 0: not at all.
    #[serde(skip_serializing_if = "is_default")]
    pub duplicate_window: i64,
    /// Which servers may hold it. A lone server keeps it and has no choice to make.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// The stream that this is a copy of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<StreamSource>,
    /// Streams whose messages it collects.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<StreamSource>,
    /// How messages are packed on disk.
    pub compression: Compression,
    /// The sequence of the first message; 0 is as 1.
    #[serde(skip_serializing_if = "is_default")]
    pub first_seq: u64,
    /// Changes subjects before they are stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject_transform: Option<SubjectTransform>,
    /// Publishes stored messages again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub republish: Option<Republish>,
    /// It answers `DIRECT.GET`.
    pub allow_direct: bool,
    /// It answers its origin's `DIRECT.GET`.
    pub mirror_direct: bool,
    /// A subject at `max_msgs_per_subject` refuses publishes.
    #[serde(skip_serializing_if = "is_default")]
    pub discard_new_per_subject: bool,
    /// Nothing is added or removed any more.
    pub sealed: bool,
    /// `MSG.DELETE` is refused.
    pub deny_delete: bool,
    /// `PURGE` is refused.
    pub deny_purge: bool,
    /// `Nats-Rollup` is honoured.
    pub allow_rollup_hdrs: bool,
    /// Defaults and ceilings for its consumers.
    pub consumer_limits: ConsumerLimits,
    /// `Nats-TTL` is honoured.
    pub allow_msg_ttl: bool,
    /// How long the marker of an aged-out subject stays; 0 for no markers.
    #[serde(skip_serializing_if = "is_default")]
    pub subject_delete_marker_ttl: i64,
    /// Its subjects are counters.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_msg_counter: bool,
    /// It takes atomic batches.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_atomic: bool,
    /// `Nats-Schedule` is honoured.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_msg_schedules: bool,
    /// Whether an acknowledgement waits for the disk.
    #[serde(skip_serializing_if = "is_default")]
    pub persist_mode: PersistMode,
    /// It takes fast batches.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_batched: bool,
    /// The user's own notes, and `_nats.req.level`.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

/// A stream's defaults and ceilings for its consumers. 0 or less sets none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumerLimits {
    /// For a consumer's `inactive_threshold`.
    #[serde(skip_serializing_if = "is_default")]
    pub inactive_threshold: i64,
    /// For a consumer's `max_ack_pending`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_ack_pending: i64,
}

/// Which servers of a cluster may hold a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The cluster's name.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    /// Tags that each server must have.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// The next leader; only for a step-down.
    #[serde(skip_serializing_if = "is_default")]
    pub preferred: String,
}

/// The origin of a mirror, or one source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamSource {
    /// The origin stream.
    pub name: String,
    /// Where to start.
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_seq: u64,
    /// When to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opt_start_time: Option<Timestamp>,
    /// Which messages to take.
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subject: String,
    /// Which messages to take, and under which subjects.
    #[serde(skip_serializing_if = "is_default")]
    pub subject_transforms: Vec<SubjectTransform>,
    /// The way to an origin in another account or domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    /// A consumer of the origin that the user made for this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<SourceConsumer>,
}

/// The way to another account's or domain's JetStream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct External {
    /// Stands in for `$JS.API`.
    pub api: String,
    /// The prefix of deliveries.
    pub deliver: String,
}

/// A durable consumer through which a stream is copied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceConsumer {
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Where it delivers.
    #[serde(skip_serializing_if = "is_default")]
    pub deliver_subject: String,
}

/// A mapping of subjects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubjectTransform {
    /// The filter; empty for every subject.
    pub src: String,
    /// What a matching subject becomes; if empty, it stays as it is.
    pub dest: String,
}

/// Where stored messages are published again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Republish {
    /// The filter.
    #[serde(skip_serializing_if = "is_default")]
    pub src: String,
    /// What a matching subject becomes; if empty, nothing is republished.
    pub dest: String,
    /// The payload is left out.
    #[serde(skip_serializing_if = "is_default")]
    pub headers_only: bool,
}
