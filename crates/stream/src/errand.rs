//! What a part of the server, such as MQTT, asks of a stream: typed, in batches, and without subjects.
//!
//! An errand whose stream or consumer has gone is dropped, and its asker sees the channel close.

use std::sync::Arc;

use gannet_reason::Refusal;
use gannet_schema::ConsumerConfig;
use gannet_wire::Message;
use tokio::sync::oneshot;

/// Where an errand's outcome goes.
pub type Done<T> = oneshot::Sender<Result<T, Refusal>>;

/// Errands take effect in the order in which they are sent. A change is answered once it is on disk.
pub enum Errand {
    Edit(Arc<Edits>, Done<Edited>),
    /// Reads messages without a consumer.
    Scan(Selection, Done<Page>),
    /// Creates a consumer at the stream's end, or gives it other filters from there on. It takes over
    /// what the `absorbed` consumers have yet to finish, and they are deleted.
    Follow {
        config: Box<ConsumerConfig>,
        absorbed: Vec<String>,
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

/// One change to a stream's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Put,
    /// Puts the message unless this claim is held, and takes the claim with it. So a step that spans two
    /// streams can be tried again at any later time.
    PutOnce(u64),
    /// Gives up a claim.
    Unclaim(u64),
    /// Puts the message unless its subject has one, and then removes the message with this sequence. It
    /// takes no storage of the account's.
    Move(u64),
    Remove(u64),
    /// Removes the messages that match the subject.
    Clear,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug)]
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
#[derive(Clone, Debug)]
pub enum Returned {
    These(Vec<u64>),
    All,
}

/// Where a message is in its stream.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub seq: u64,
    pub time: i64,
    pub is_redelivery: bool,
}

/// Messages that were read, oldest first.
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
pub struct Survey {
    /// Each one's name and filters.
    pub consumers: Vec<(String, Vec<String>)>,
    pub claims: Vec<u64>,
}

/// What a stream has lost through the API.
#[derive(Clone, Debug)]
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
