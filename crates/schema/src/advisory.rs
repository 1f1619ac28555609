//! What JetStream announces on `$JS.EVENT.>`.

use serde::{Deserialize, Serialize};

use crate::json::is_default;
use crate::{PeerInfo, Timestamp};

/// What happened to a stream or consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// It was created.
    Create,
    /// It was updated. nats-server announces this for streams only.
    Modify,
    /// It was deleted.
    Delete,
}

/// Why a pinned client lost its pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnpinReason {
    /// `CONSUMER.UNPIN`.
    Admin,
    /// It sent no pull within `priority_timeout`.
    Timeout,
}

/// Why an atomic batch was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BatchEnd {
    /// Its next message did not come in time.
    Timeout,
    /// It has too many messages.
    Large,
    /// One of its messages is missing.
    Incomplete,
    /// It needs a higher API level.
    Unsupported,
}

/// Who made a request. What is empty or 0 is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientInfo {
    /// When it connected.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Timestamp,
    /// Its IP address.
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    /// Its connection's number.
    #[serde(skip_serializing_if = "is_default")]
    pub id: u64,
    /// Its account.
    #[serde(skip_serializing_if = "is_default")]
    pub acc: String,
    /// The account that has served the request, if that came through an import.
    #[serde(skip_serializing_if = "is_default")]
    pub svc: String,
    /// Who it logged in as; never a token.
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    /// From its CONNECT.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// From its CONNECT.
    #[serde(skip_serializing_if = "is_default")]
    pub lang: String,
    /// From its CONNECT.
    #[serde(skip_serializing_if = "is_default")]
    pub ver: String,
    /// Its round trip time.
    #[serde(skip_serializing_if = "is_default")]
    pub rtt: i64,
    /// The name of the server that it is connected to.
    #[serde(skip_serializing_if = "is_default")]
    pub server: String,
    /// Such as `Client`.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// `nats`, `mqtt` or `websocket`.
    #[serde(skip_serializing_if = "is_default")]
    pub client_type: String,
}

/// Something to announce. The fields are those of its JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Event<'a> {
    /// A stream was created, updated or deleted.
    Stream { stream: &'a str, action: Action },
    /// A consumer was created or deleted.
    Consumer { stream: &'a str, consumer: &'a str, action: Action },
    /// A consumer's pause began or ended.
    Pause { stream: &'a str, consumer: &'a str, paused: bool, pause_until: Timestamp },
    /// A message has had its `max_deliver` deliveries.
    MaxDeliveries { stream: &'a str, consumer: &'a str, stream_seq: u64, deliveries: u64 },
    /// A client answered `-NAK`.
    Nak { stream: &'a str, consumer: &'a str, consumer_seq: u64, stream_seq: u64, deliveries: u64 },
    /// A client answered `+TERM`, or a message was removed while it awaited its ack.
    Terminated {
        stream: &'a str,
        consumer: &'a str,
        consumer_seq: u64,
        stream_seq: u64,
        deliveries: u64,
        #[serde(skip_serializing_if = "is_default")]
        reason: &'a str,
    },
    /// A sampled ack, which came `ack_time` nanoseconds after its delivery.
    AckMetric {
        stream: &'a str,
        consumer: &'a str,
        consumer_seq: u64,
        stream_seq: u64,
        ack_time: i64,
        deliveries: u64,
    },
    /// A priority group was pinned to a client.
    Pinned { account: &'a str, stream: &'a str, consumer: &'a str, group: &'a str, pinned_id: &'a str },
    /// A priority group lost its pinned client.
    Unpinned { account: &'a str, stream: &'a str, consumer: &'a str, group: &'a str, reason: UnpinReason },
    /// An atomic batch was dropped.
    BatchAbandoned { stream: &'a str, batch: &'a str, reason: BatchEnd },
    /// A stream has a new leader.
    StreamLeaderElected { stream: &'a str, leader: &'a str, replicas: &'a [PeerInfo] },
    /// A consumer has a new leader, which is its stream's.
    ConsumerLeaderElected { stream: &'a str, consumer: &'a str, leader: &'a str, replicas: &'a [PeerInfo] },
    /// A stream's leader no longer reaches a majority.
    StreamQuorumLost { stream: &'a str, replicas: &'a [PeerInfo] },
    /// A consumer is stalled with its stream.
    ConsumerQuorumLost { stream: &'a str, consumer: &'a str, replicas: &'a [PeerInfo] },
    /// A server has agreed to go on without the catalog's majority. For the system account.
    MetaRescue {
        server: &'a str,
        server_id: &'a str,
        prev_quorum: usize,
        new_quorum: usize,
        cluster: &'a str,
    },
    /// The catalog has a new leader. For the system account.
    CatalogLeaderElected { leader: &'a str, replicas: &'a [PeerInfo], cluster: &'a str },
    /// A server was removed from the cluster. For the system account.
    ServerRemoved { server: &'a str, server_id: &'a str, cluster: &'a str },
    /// The disk is full. For the system account; `stream` and `cluster` may be empty.
    OutOfStorage {
        server: &'a str,
        server_id: &'a str,
        #[serde(skip_serializing_if = "is_default")]
        stream: &'a str,
        cluster: &'a str,
    },
    /// API requests were dropped, since too many were waiting. For the system account.
    ApiLimitReached { server: &'a str, dropped: u64 },
    /// An API request was answered. `subject` is the request's whole subject.
    ApiAudit {
        server: &'a str,
        client: &'a ClientInfo,
        subject: &'a str,
        #[serde(skip_serializing_if = "is_default")]
        request: &'a str,
        response: &'a str,
    },
}

impl Event<'_> {
    /// The subject of [`Event::ApiAudit`], to look for a listener before building one.
    pub const API_AUDIT_SUBJECT: &'static str = "$JS.EVENT.ADVISORY.API";

    /// Where it is published: in the stream's account, unless the variant says otherwise.
    pub fn subject(&self) -> String {
        let (topic, stream, consumer) = match *self {
            Self::Stream { stream, action } => {
                return format!("$JS.EVENT.ADVISORY.STREAM.{}.{stream}", verb(action));
            }
            Self::AckMetric { stream, consumer, .. } => {
                return format!("$JS.EVENT.METRIC.CONSUMER.ACK.{stream}.{consumer}");
            }
            Self::BatchAbandoned { stream, .. } => {
                return format!("$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.{stream}");
            }
            Self::StreamLeaderElected { stream, .. } => {
                return format!("$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{stream}");
            }
            Self::StreamQuorumLost { stream, .. } => {
                return format!("$JS.EVENT.ADVISORY.STREAM.QUORUM_LOST.{stream}");
            }
            Self::CatalogLeaderElected { .. } => {
                return "$JS.EVENT.ADVISORY.DOMAIN.LEADER_ELECTED".to_owned();
            }
            Self::ServerRemoved { .. } => return "$JS.EVENT.ADVISORY.SERVER.REMOVED".to_owned(),
            Self::ConsumerLeaderElected { stream, consumer, .. } => ("LEADER_ELECTED", stream, consumer),
            Self::ConsumerQuorumLost { stream, consumer, .. } => ("QUORUM_LOST", stream, consumer),
            Self::MetaRescue { .. } => return "$JS.EVENT.ADVISORY.SERVER.META_RESCUE".to_owned(),
            Self::OutOfStorage { .. } => return "$JS.EVENT.ADVISORY.SERVER.OUT_OF_STORAGE".to_owned(),
            Self::ApiLimitReached { .. } => return "$JS.EVENT.ADVISORY.API.LIMIT_REACHED".to_owned(),
            Self::ApiAudit { .. } => return Self::API_AUDIT_SUBJECT.to_owned(),
            Self::Pinned { stream, consumer, .. } => ("PINNED", stream, consumer),
            Self::Unpinned { stream, consumer, .. } => ("UNPINNED", stream, consumer),
            Self::Consumer { stream, consumer, action } => (verb(action), stream, consumer),
            Self::Pause { stream, consumer, .. } => ("PAUSE", stream, consumer),
            Self::MaxDeliveries { stream, consumer, .. } => ("MAX_DELIVERIES", stream, consumer),
            Self::Nak { stream, consumer, .. } => ("MSG_NAKED", stream, consumer),
            Self::Terminated { stream, consumer, .. } => ("MSG_TERMINATED", stream, consumer),
        };
        format!("$JS.EVENT.ADVISORY.CONSUMER.{topic}.{stream}.{consumer}")
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Stream { .. } => "io.nats.jetstream.advisory.v1.stream_action",
            Self::Consumer { .. } => "io.nats.jetstream.advisory.v1.consumer_action",
            Self::Pause { .. } => "io.nats.jetstream.advisory.v1.consumer_pause",
            Self::MaxDeliveries { .. } => "io.nats.jetstream.advisory.v1.max_deliver",
            Self::Nak { .. } => "io.nats.jetstream.advisory.v1.nak",
            Self::Terminated { .. } => "io.nats.jetstream.advisory.v1.terminated",
            Self::AckMetric { .. } => "io.nats.jetstream.metric.v1.consumer_ack",
            Self::Pinned { .. } => "io.nats.jetstream.advisory.v1.consumer_group_pinned",
            Self::Unpinned { .. } => "io.nats.jetstream.advisory.v1.consumer_group_unpinned",
            Self::BatchAbandoned { .. } => "io.nats.jetstream.advisory.v1.stream_batch_abandoned",
            Self::StreamLeaderElected { .. } => "io.nats.jetstream.advisory.v1.stream_leader_elected",
            Self::ConsumerLeaderElected { .. } => "io.nats.jetstream.advisory.v1.consumer_leader_elected",
            Self::StreamQuorumLost { .. } => "io.nats.jetstream.advisory.v1.stream_quorum_lost",
            Self::ConsumerQuorumLost { .. } => "io.nats.jetstream.advisory.v1.consumer_quorum_lost",
            Self::MetaRescue { .. } => "io.nats.jetstream.advisory.v1.meta_rescue",
            Self::CatalogLeaderElected { .. } => "io.nats.jetstream.advisory.v1.domain_leader_elected",
            Self::ServerRemoved { .. } => "io.nats.jetstream.advisory.v1.server_removed",
            Self::OutOfStorage { .. } => "io.nats.jetstream.advisory.v1.server_out_of_space",
            Self::ApiLimitReached { .. } => "io.nats.jetstream.advisory.v1.api_limit_reached",
            Self::ApiAudit { .. } => "io.nats.jetstream.advisory.v1.api_audit",
        }
    }
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Create => "CREATED",
        Action::Modify => "UPDATED",
        Action::Delete => "DELETED",
    }
}

/// An [`Event`] with what every advisory has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Advisory<'a> {
    /// Unique to this advisory.
    pub id: &'a str,
    /// When it happened.
    pub timestamp: Timestamp,
    /// Whose stream it is about, in the system account's copy; otherwise empty.
    #[serde(skip_serializing_if = "is_default")]
    pub account: &'a str,
    /// What happened.
    #[serde(flatten)]
    pub event: Event<'a>,
    /// The server's JetStream domain; may be empty.
    #[serde(skip_serializing_if = "is_default")]
    pub domain: &'a str,
}

impl Advisory<'_> {
    /// The payload for [`Event::subject`].
    pub fn payload(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Typed<'a> {
            r#type: &'static str,
            #[serde(flatten)]
            advisory: &'a Advisory<'a>,
        }
        let typed = Typed { r#type: self.event.type_name(), advisory: self };
        serde_json::to_vec(&typed).expect("an advisory is a JSON object")
    }
}
