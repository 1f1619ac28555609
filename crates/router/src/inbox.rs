//! Subscribers inside the server, and the batches that they are handed.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use gannet_schema::PathTrace;
use gannet_wire::Message;
use tokio::sync::oneshot;

use crate::Publisher;
use crate::census::Protocol;
use crate::client::{Client, Profile};

/// A subscriber inside the server. Its methods run on the callers' threads, and must not block.
pub trait Inbox: Send + Sync {
    /// Takes the messages of one read, or of one [`Publisher::flush`], before anything else that they caused
    /// is written to a socket. What it publishes through `replies` is flushed afterwards.
    fn accept(&self, batch: Batch, replies: &mut Publisher);

    /// While this holds after an `accept`, the connection that sent the batch waits briefly before it reads on.
    /// A route never does.
    fn is_congested(&self) -> bool;

    /// Whether it stands for one client, which may then hold a sender up no longer than any subscriber.
    fn is_a_subscriber(&self) -> bool {
        false
    }

    /// Whether the subscription with this tag is for a consumer's messages, and so wants the subjects that they
    /// were stored under even from another account. Any other is shown the subject that they went to.
    fn reads_consumers(&self, _tag: u64) -> bool {
        self.is_a_subscriber()
    }

    /// A subscription that matches a subject which it watches may have come or gone.
    fn interest_changed(&self, _tag: u64) {}

    /// Whether the subscription with this tag takes its messages' path traces over, and reports them.
    /// It then also gets dry runs, which it must not act on. See [`Batch::take_traces`].
    fn continues_traces(&self, _tag: u64) -> bool {
        false
    }
}

pub(crate) struct Registration {
    pub inbox: Arc<dyn Inbox>,
    /// Batches are handed over in rising order of this.
    pub rank: u64,
}

/// A registered inbox. It lives as long as these handles and the guards made with them; the router's own
/// references are weak.
#[derive(Clone)]
pub struct InboxHandle(Arc<Registration>);

impl InboxHandle {
    pub(crate) fn new(inbox: Arc<dyn Inbox>) -> Self {
        static NEXT_RANK: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Registration { inbox, rank: NEXT_RANK.fetch_add(1, Ordering::Relaxed) }))
    }

    pub(crate) fn downgrade(&self) -> Weak<Registration> {
        Arc::downgrade(&self.0)
    }
}

/// A record's tag, then the lengths of its subject, reply, headers and payload.
const RECORD_HEAD: usize = 8 + 4 * 4;

/// Messages in the order of their arrival, each with its subscription's tag, in one flat buffer.
#[derive(Default)]
pub struct Batch {
    records: Vec<u8>,
    len: usize,
    sender: Weak<Client>,
    pub(crate) is_from_route: bool,
    /// Each with the position of its message.
    traces: Vec<(usize, Box<PathTrace>)>,
    trace_bytes: usize,
    pub(crate) receipt: Option<Receipt>,
}

/// A sender waits until every copy of this is dropped. A stream keeps one until the messages are on disk.
#[derive(Clone)]
pub struct Receipt(Arc<oneshot::Sender<()>>);

impl Receipt {
    pub(crate) fn new(sender: oneshot::Sender<()>) -> Self {
        Self(Arc::new(sender))
    }

    pub(crate) fn is_out(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Batch {
    pub(crate) fn with_capacity(bytes: usize, sender: Weak<Client>) -> Self {
        Self { records: Vec::with_capacity(bytes), sender, ..Self::default() }
    }

    /// The id, address, protocol and profile of the client that sent it, if one did and is still connected.
    pub fn sender(&self) -> Option<(u64, SocketAddr, Protocol, Profile)> {
        let client = self.sender.upgrade()?;
        let (protocol, profile) = (client.ledger.facts().protocol, client.profile.lock().clone());
        Some((client.peer.id, client.peer.address, protocol, profile))
    }

    /// Whether its messages were published on another server. Then none was published on this one.
    pub fn is_from_route(&self) -> bool {
        self.is_from_route
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.receipt.as_ref()
    }

    /// Gives back room that the batch would hold unused while it waits in a queue.
    pub(crate) fn trim(&mut self) {
        if self.records.capacity() > 2 * self.records.len() + 256 {
            self.records = self.records.clone();
        }
    }

    /// Appends a copy of the message.
    #[inline]
    pub fn push(&mut self, tag: u64, message: Message<'_>) {
        let parts = [message.subject, message.reply, message.headers, message.payload];
        let mut head = [0; RECORD_HEAD];
        head[..8].copy_from_slice(&tag.to_ne_bytes());
        for (field, part) in head[8..].as_chunks_mut().0.iter_mut().zip(parts) {
            *field = u32::try_from(part.len()).expect("no message reaches 4 GiB").to_ne_bytes();
        }
        self.records.extend_from_slice(&head);
        for part in parts {
            if !part.is_empty() {
                self.records.extend_from_slice(part);
            }
        }
        self.len += 1;
    }

    pub(crate) fn trace_last(&mut self, trace: Box<PathTrace>) {
        self.trace_bytes += trace.bytes();
        self.traces.push((self.len - 1, trace));
    }

    /// The path traces that came with messages, each with its message's position, in that order.
    pub fn take_traces(&mut self) -> Vec<(usize, Box<PathTrace>)> {
        std::mem::take(&mut self.traces)
    }

    /// Each message with its tag.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u64, Message<'_>)> {
        let mut rest = &self.records[..];
        std::iter::from_fn(move || {
            let (head, mut body) = rest.split_first_chunk::<RECORD_HEAD>()?;
            let (tag, lengths) = head.split_first_chunk()?;
            let lengths = lengths.as_chunks().0;
            let mut part = |index: usize| body.split_off(..u32::from_ne_bytes(lengths[index]) as usize);
            let message =
                Message { subject: part(0)?, reply: part(1)?, headers: part(2)?, payload: part(3)? };
            rest = body;
            Some((u64::from_ne_bytes(*tag), message))
        })
    }

    /// The number of messages.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no message.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of its buffer: every part of every message, 24 bytes for each, and the traces it was given.
    pub fn bytes(&self) -> usize {
        self.records.len() + self.trace_bytes
    }
}
