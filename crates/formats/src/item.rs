//! What a backup holds, whichever its format.

use std::collections::BTreeMap;

use gannet_schema::{ConsumerConfig, StreamConfig, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::{bounded, require};
use crate::{Fault, limits};

/// One piece of a backup. All consumers come before the first message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A consumer.
    Consumer(Box<Consumer>),
    /// A message that was not deleted. Sequences rise.
    Message(Message<'a>),
}

/// A stream's description in nats-server's store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stream {
    /// Not yet checked.
    pub config: StreamConfig,
    /// When it was created.
    pub created: Timestamp,
}

/// A stored message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// Its sequence in the stream.
    pub seq: u64,
    /// When it was stored, in nanoseconds since the Unix epoch.
    pub time: i64,
    /// Not empty, and without white space.
    pub subject: &'a [u8],
    /// The whole block, from `NATS/1.0` on; empty for none.
    pub headers: &'a [u8],
    /// The bytes after the headers.
    pub payload: &'a [u8],
}

impl Message<'_> {
    /// Whether it may stand in an archive after the sequence `previous`.
    pub(crate) fn check(&self, previous: u64) -> Result<(), Fault> {
        bounded("the sequence", self.seq, limits::SEQUENCE)?;
        require!(self.seq > previous, "out of order: the sequence must be above {previous}");
        // White space would end the subject early in the line that delivers the message.
        let is_one_word =
            !self.subject.is_empty() && !self.subject.iter().any(|byte| b" \t\r\n".contains(byte));
        require!(is_one_word, "the subject is empty or holds white space");
        Ok(())
    }
}

/// A consumer and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Consumer {
    /// `name` is always set. As read, it is not yet checked.
    pub config: ConsumerConfig,
    /// Unset in a `NATSARC1` archive that nats-server wrote.
    pub created: Timestamp,
    /// What it has delivered, and what was acknowledged.
    pub progress: Progress,
}

impl Consumer {
    /// Takes back what lies beyond its stream's end, or it would skip the next messages published.
    pub fn fit_to(&mut self, last_seq: u64) {
        // It may have been told to start there.
        self.progress.limit_to(last_seq.max(self.config.opt_start_seq.saturating_sub(1)));
        self.progress.settle();
    }
}

/// What a consumer has delivered, and what was acknowledged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The last consumer sequence given out, and the highest stream sequence delivered or passed over.
    pub delivered: Position,
    /// Everything up to here is acknowledged.
    pub ack_floor: Position,
    /// The deliveries that await an ack, by stream sequence.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pending: BTreeMap<u64, Delivery>,
    /// Deliveries after the first, by stream sequence. One that is not pending has had its `max_deliver`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub redelivered: BTreeMap<u64, u64>,
}

impl Progress {
    /// Forgets what lies beyond a stream sequence.
    pub(crate) fn limit_to(&mut self, last_seq: u64) {
        self.delivered.stream_seq = self.delivered.stream_seq.min(last_seq);
        self.ack_floor.stream_seq = self.ack_floor.stream_seq.min(last_seq);
        self.pending.retain(|&seq, _| seq <= last_seq);
        self.redelivered.retain(|&seq, _| seq <= last_seq);
    }

    /// Makes floor < pending <= delivered hold, which nats-server demands of a restored consumer. Each
    /// correction errs toward delivering again.
    pub(crate) fn settle(&mut self) {
        self.limit_to(self.delivered.stream_seq);
        self.pending.remove(&0);
        self.ack_floor.consumer_seq = self.ack_floor.consumer_seq.min(self.delivered.consumer_seq);
        if let Some(first) = self.pending.keys().next() {
            self.ack_floor.stream_seq = self.ack_floor.stream_seq.min(first - 1);
        }
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        bounded("the delivered stream sequence", self.delivered.stream_seq, limits::SEQUENCE)?;
        bounded("the delivered consumer sequence", self.delivered.consumer_seq, limits::SEQUENCE)?;
        Ok(())
    }
}

/// A place in a consumer's deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// Counts deliveries.
    pub consumer_seq: u64,
    /// The message's sequence.
    pub stream_seq: u64,
}

/// A delivery that awaits its ack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// Of the message's first delivery; 0 in the first version of nats-server's state file.
    #[serde(rename = "Sequence")]
    pub consumer_seq: u64,
    /// When its ack wait began, in nanoseconds since the Unix epoch.
    #[serde(rename = "Timestamp")]
    pub time: i64,
}
