//! What a stream's log holds. An entry is a time and a list of operations; its bulk is message records.
//!
//! These types are a stored format. See "Changing a format" in `docs/storage.md`.

use gannet_schema::{ConsumerConfig, StreamConfig};
use serde::{Deserialize, Serialize};

use crate::errand::Epoch;
use crate::state::Progress;

/// Names a consumer within its stream. An id is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub(crate) u64);

/// A stream as the catalog defines it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    pub account: String,
    pub created: i64,
    /// Rises with each update, from 1.
    pub revision: u64,
    #[serde(with = "as_json")]
    pub config: StreamConfig,
}

impl Definition {
    pub fn epoch(&self) -> Epoch {
        Epoch(self.created)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConsumerDefinition {
    pub id: ConsumerId,
    pub created: i64,
    #[serde(with = "as_json")]
    pub config: ConsumerConfig,
}

/// One that has failed half-way is carried out again from its start, which must do no harm.
#[derive(Serialize, Deserialize)]
pub(crate) enum Op {
    Configure(Box<Definition>),
    /// The next records of the bulk. Their sequences stand here too, so that damage cannot hide them.
    Append {
        first: u64,
        count: u64,
    },
    /// Removes the messages before `below` that match.
    Purge {
        filter: String,
        below: u64,
    },
    Delete {
        seq: u64,
        erase: bool,
    },
    /// Creates a consumer at `start`, or without one updates it.
    PutConsumer {
        definition: Box<ConsumerDefinition>,
        start: Option<Box<Progress>>,
    },
    DeleteConsumer(ConsumerId),
    Step(ConsumerId, Step),
    /// Moves a consumer, which forgets its deliveries.
    Reset(ConsumerId, Box<Progress>),
    /// What follows, up to the next `Configure`, comes from a backup and is stored as it is.
    BeginRestore,
    /// Uses up the sequences through this one.
    SkipTo(u64),
    /// Stands in the same entry as the message before it.
    Claim(u64),
    Unclaim(u64),
    /// Creates or updates a consumer whose filters count from here on. A new one starts with what the
    /// `absorbed` have yet to finish.
    Follow {
        definition: Box<ConsumerDefinition>,
        absorbed: Vec<ConsumerId>,
    },
}

/// A change to a consumer's progress.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// First deliveries of consecutive messages.
    Deliver {
        first: u64,
        count: u64,
        first_consumer_seq: u64,
    },
    Redeliver {
        seq: u64,
        consumer_seq: u64,
        deliveries: u64,
    },
    Ack {
        first: u64,
        count: u64,
    },
    AckThrough {
        seq: u64,
    },
    /// The ack of a delivery that a crash has taken from the log.
    AckAhead {
        seq: u64,
    },
    /// Counts the ack wait from `since`.
    Rewait {
        seq: u64,
        since: i64,
    },
    /// The message has had all its deliveries.
    GiveUp {
        seq: u64,
    },
}

/// A step is about at most so many messages, which bounds the work that one entry makes.
const LONGEST_STEP: u64 = 4096;

impl Op {
    /// Takes `next` in if it only continues this operation.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let longest = if matches!(self, Self::Step(..)) { LONGEST_STEP } else { u64::MAX };
        let (first, count, next_first, more) = match (self, next) {
            (Self::Append { first, count }, &Self::Append { first: next, count: more }) => {
                (*first, count, next, more)
            }
            (Self::Step(id, step), &Self::Step(next_id, next)) if *id == next_id => match (step, next) {
                (Step::Ack { first, count }, Step::Ack { first: next, count: more }) => {
                    (*first, count, next, more)
                }
                (
                    Step::Deliver { first, count, first_consumer_seq },
                    Step::Deliver { first: next, count: more, first_consumer_seq: next_consumer_seq },
                ) if first_consumer_seq.checked_add(*count) == Some(next_consumer_seq) => {
                    (*first, count, next, more)
                }
                _ => return false,
            },
            _ => return false,
        };
        let continues = first.checked_add(*count) == Some(next_first) && *count < longest;
        if continues {
            *count += more;
        }
        continues
    }
}

/// Configurations are stored as their JSON, which stays readable when fields are added.
pub(crate) mod as_json {
    use serde::de::{self, DeserializeOwned};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

    pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(value).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        gannet_schema::parse(<&str>::deserialize(deserializer)?.as_bytes(), false).map_err(de::Error::custom)
    }
}
