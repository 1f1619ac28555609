//! What a part of the server, such as MQTT, asks of a stream: typed, in batches, and without subjects.
//!
//! An errand whose stream or consumer has gone is dropped, and its asker sees the channel close. So is one
//! that meets no leader, or whose leader changes: it may then have taken effect in whole or in part.

mod remote;

use std::sync::Arc;

use gannet_reason::{Code, Refusal};
use gannet_schema::{AckPolicy, ConsumerConfig, DeliverPolicy, SECOND};
use gannet_wire::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

pub use remote::{Awaited, Outcome, Wish};

/// Refuses an errand whose pass, a claim, the stream does not hold.
pub const NO_PASS: Code = Code::ClusterPeerNotMember;
/// Refuses an [`Edit::Swap`] that has come second.
pub const CONFLICT: Code = Code::StreamWrongLastSequenceConstant;

/// A published message with this header is passed over by the stream whose [`Epoch::token`] of 0 it names.
pub const KEPT_IN: &str = "Nmqtt-Kept-In";

/// Where an errand's outcome goes.
pub type Done<T> = oneshot::Sender<Result<T, Refusal>>;

/// Errands take effect in the order in which they are sent. A change is answered once it is on disk.
pub enum Errand {
    Edit(Arc<Edits>, Done<Edited>),
    /// Reads messages without a consumer.
    Scan(Selection, Done<Page>),
    /// Creates a consumer at the stream's end, or gives it other filters from there on.
    Follow(Box<Following>, Done<()>),
    /// As `Follow`, but a consumer that exists keeps its filters. It gains these members.
    Join {
        following: Box<Following>,
        members: Vec<String>,
        done: Done<()>,
    },
    /// Takes members from a consumer, and deletes it if none is left.
    Leave {
        consumer: String,
        members: Vec<String>,
        done: Done<()>,
    },
    /// Deletes a consumer, if there is one.
    Unfollow {
        consumer: String,
        done: Done<()>,
    },
    /// Waits until the consumer has messages, and delivers at most so many.
    Fetch {
        consumer: Arc<str>,
        most: usize,
        done: Done<Page>,
    },
    /// Acknowledges deliveries, and has others delivered again. A consumer that has gone needs neither.
    Settle {
        consumer: Arc<str>,
        acked: Vec<u64>,
        returned: Returned,
        done: Done<()>,
    },
    Survey(Done<Survey>),
}

/// A consumer that delivers only to fetches, and again only what is returned.
#[derive(Serialize, Deserialize)]
pub struct Following {
    pub name: String,
    pub filters: Vec<String>,
    /// It takes over what these consumers have yet to finish, and they are deleted.
    pub absorbed: Vec<String>,
    pub mem_storage: bool,
}

impl Following {
    pub(crate) fn config(&self) -> ConsumerConfig {
        ConsumerConfig {
            name: self.name.clone(),
            durable_name: self.name.clone(),
            deliver_policy: DeliverPolicy::New,
            ack_policy: AckPolicy::Explicit,
            ack_wait: 100 * 365 * 24 * 3600 * SECOND,
            max_deliver: -1,
            max_waiting: 512,
            filter_subjects: self.filters.clone(),
            mem_storage: self.mem_storage,
            ..ConsumerConfig::default()
        }
    }
}

/// One change to a stream's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Put,
    /// Puts the message unless this claim is held, and takes the claim with it. So a step that spans two
    /// streams can be tried again at any later time.
    PutOnce(u64),
    /// Gives up a claim.
    Unclaim(u64),
    /// Puts the message unless its subject has one, and then removes the message with this sequence. It
    /// takes no storage of the account's, and does nothing if that message has gone.
    Move(u64),
    Remove(u64),
    /// Removes the messages that match the subject.
    Clear,
    /// Takes a claim without a message.
    Claim(u64),
    /// Puts the message unless its subject's last is the same, whose sequence it then gives.
    Ensure,
    /// Puts the message if its subject's last has this sequence, or for 0 if it has none. With `None`
    /// anything will do. It is stored also if the account has no room.
    Swap(Option<u64>),
}

pub type Edits = Parcels<Edit>;

/// What became of [`Edits`].
pub struct Edited {
    pub epoch: Epoch,
    /// For each edit, the sequence of its message, or 0 if it stored none.
    pub outcomes: Vec<Result<u64, Refusal>>,
}

impl Edited {
    pub fn first_refusal(self) -> Option<Refusal> {
        self.outcomes.into_iter().find_map(Result::err)
    }
}

/// Tells a stream from earlier ones of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch(pub(crate) i64);

impl Epoch {
    /// A number that no other message of a stream of this name has: the epoch is a time in nanoseconds,
    /// and sequences rise more slowly.
    pub fn token(self, seq: u64) -> u64 {
        (self.0 as u64).wrapping_add(seq)
    }

    /// The sequence of a token, unless it is from an earlier stream.
    pub fn seq(self, token: u64) -> Option<u64> {
        token.checked_sub(self.0 as u64)
    }
}

/// Which messages to read. A page holds a bounded part of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// The oldest of those that match, from `from` to `through`.
    Oldest {
        filters: Vec<String>,
        from: u64,
        through: u64,
    },
    /// The newest of those that match, up to `through`. The page still has them oldest first.
    Newest {
        filter: String,
        through: u64,
    },
    These(Vec<u64>),
}

/// Which unacknowledged deliveries are to come again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Returned {
    These(Vec<u64>),
    /// The fetches that wait also get an empty page, since a reader on another server cannot withdraw its own.
    Leaving(Vec<u64>),
    /// As `Leaving`, with every delivery.
    All,
}

/// Where a message is in its stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub seq: u64,
    pub time: i64,
    pub is_redelivery: bool,
}

/// Messages that were read, oldest first.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub epoch: Epoch,
    pub messages: Parcels<Stamp>,
    /// The stream's last sequence.
    pub last_seq: u64,
}

impl Page {
    /// A page ends once it has this much.
    pub(crate) const BYTES: usize = 256 << 10;

    /// Whether more may have been selected than the page holds.
    pub fn is_full(&self) -> bool {
        self.messages.bytes() >= Self::BYTES
    }
}

/// What a stream has besides its messages.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub consumers: Vec<Surveyed>,
    pub claims: Vec<u64>,
    pub last_seq: u64,
}

/// A consumer.
#[derive(Serialize, Deserialize)]
pub struct Surveyed {
    pub name: String,
    pub filters: Vec<String>,
    pub members: Vec<String>,
}

/// What a stream has lost through the API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Loss {
    Stream { messages: u64, consumers: usize },
    Messages(u64),
    Consumer(String),
}

/// Messages in one buffer, each with a label.
#[derive(Clone)]
pub struct Parcels<L> {
    /// With the ends of subject, headers and payload.
    labels: Vec<(L, [usize; 3])>,
    bytes: Vec<u8>,
}

impl<L> Default for Parcels<L> {
    fn default() -> Self {
        Self { labels: Vec::new(), bytes: Vec::new() }
    }
}

impl<L: Copy> Parcels<L> {
    /// Adds a message whose subject is given in pieces, and gives its place.
    #[inline]
    pub fn push(&mut self, label: L, subject: &[&[u8]], headers: &[u8], payload: &[u8]) -> usize {
        let ends = [subject, &[headers], &[payload]].map(|pieces| {
            pieces.iter().for_each(|piece| self.bytes.extend_from_slice(piece));
            self.bytes.len()
        });
        self.labels.push((label, ends));
        self.labels.len() - 1
    }

    #[inline]
    pub fn get(&self, place: usize) -> Option<(L, Message<'_>)> {
        let &(label, [subject, headers, payload]) = self.labels.get(place)?;
        let start = place.checked_sub(1).map_or(0, |before| self.labels[before].1[2]);
        let [subject, headers, payload] =
            [start..subject, subject..headers, headers..payload].map(|range| &self.bytes[range]);
        Some((label, Message { subject, reply: b"", headers, payload }))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (L, Message<'_>)> {
        (0..self.len()).filter_map(|place| self.get(place))
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + self.labels.len() * size_of::<(L, [usize; 3])>()
    }
}
