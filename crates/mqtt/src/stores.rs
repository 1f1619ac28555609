//! The five streams of an account, under nats-server's names and subjects.

use std::fmt;

use gannet_schema::{Discard, Retention, StreamConfig};
use serde::{Deserialize, Serialize};

/// What each of their names starts with.
pub(crate) const PREFIX: &str = "$MQTT_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Store {
    Retained,
    /// Those at QoS 1 and 2, until every session has acknowledged them.
    Messages,
    /// Messages at QoS 2 from clients, until their PUBREL.
    Held,
    /// The server's own PUBRELs, until their PUBCOMP.
    Releases,
    Sessions,
}

impl Store {
    /// A round posts its edits in this order, so a value is retained before any consumer has it.
    pub const ALL: [Self; 5] = [Self::Retained, Self::Messages, Self::Held, Self::Releases, Self::Sessions];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|store| store.name() == name)
    }

    pub fn name(self) -> &'static str {
        ["$MQTT_rmsgs", "$MQTT_msgs", "$MQTT_qos2in", "$MQTT_out", "$MQTT_sess"][self as usize]
    }

    /// What its subjects start with. Those of sessions go on with the JetStream domain, if there is one.
    pub fn prefix(self) -> &'static str {
        ["$MQTT.rmsgs.", "$MQTT.msgs.", "$MQTT.qos2.in.", "$MQTT.out.", "$MQTT.sess."][self as usize]
    }

    /// What its messages are to an operator.
    pub fn contents(self) -> &'static str {
        match self {
            Self::Retained => "retained messages",
            Self::Messages => "messages that were queued for sessions",
            Self::Held => "stored copies of QoS 2 messages that awaited their PUBREL",
            Self::Releases => "records of QoS 2 deliveries that awaited their PUBCOMP",
            Self::Sessions => "session records; those of connected clients are written again",
        }
    }

    /// Sets what MQTT relies on, and leaves the rest of a configuration to the operator.
    pub fn settle(self, config: &mut StreamConfig, subject: &str) {
        if !config.subjects.iter().any(|own| own == subject) {
            config.subjects = vec![subject.to_owned()];
        }
        if matches!(self, Self::Retained | Self::Held | Self::Sessions) {
            config.max_msgs_per_subject = 1;
            config.discard_new_per_subject &= self == Self::Held;
            if config.retention == Retention::Interest {
                config.retention = Retention::Limits;
            }
        }
        config.subject_transform = None;
        // A device would get a marker as an empty message.
        config.subject_delete_marker_ttl = 0;
        // For MQTT 5's message expiry.
        config.allow_msg_ttl |= matches!(self, Self::Retained | Self::Messages);
    }

    pub fn new_config(self, subject: &str, replicas: usize) -> StreamConfig {
        let is_by_interest = matches!(self, Self::Messages | Self::Releases);
        let mut config = StreamConfig {
            name: self.name().to_owned(),
            retention: if is_by_interest { Retention::Interest } else { Retention::Limits },
            discard: if self == Self::Held { Discard::New } else { Discard::Old },
            discard_new_per_subject: self == Self::Held,
            num_replicas: replicas as _,
            ..StreamConfig::default()
        };
        self.settle(&mut config, subject);
        config
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
