//! What JetStream announces on `$JS.EVENT.>`.

use serde::Serialize;

use crate::Timestamp;
use crate::json::is_default;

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
}

impl Event<'_> {
    /// Where it is published, in the stream's account.
    pub fn subject(&self) -> String {
        let (topic, stream, consumer) = match *self {
            Self::Stream { stream, action } => {
                return format!("$JS.EVENT.ADVISORY.STREAM.{}.{stream}", verb(action));
            }
            Self::AckMetric { stream, consumer, .. } => {
                return format!("$JS.EVENT.METRIC.CONSUMER.ACK.{stream}.{consumer}");
            }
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
