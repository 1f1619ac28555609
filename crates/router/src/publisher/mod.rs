//! Matches messages, stages them for their receivers, and sends them in one go.

mod across;
pub(crate) mod border;
mod course;
mod crossing;
mod interest;
mod outbound;
mod parcel;
mod receivers;
mod refusals;
mod requests;
mod responses;
mod timing;
mod traced;

use std::sync::Arc;

use gannet_wire::{Message, Publish};

use crate::account::Account;
use crate::client::Client;
use crate::inbox::{Batch, Receipt, Registration};
use crate::laggards::Laggards;
use crate::matches::MatchCache;
use crate::shared::Shared;
use crate::stage::Stages;
use crate::subscription::{Moment, Subscription};
use crate::trace;
pub(crate) use course::{Course, Turn};
use crossing::Trail;
pub use interest::Interest;
pub(crate) use parcel::Origin;
use parcel::{Parcel, SHARED_BODY_BYTES};

/// The backlog from which a receiver counts as congested, unless `max_pending` is small.
const CONGESTED_BYTES: usize = 4 << 20;
/// A connection flushes in the middle of a read once it has staged this much for one client...
const STAGE_BYTES: usize = 256 << 10;
/// ...or this much for all receivers together.
const ALL_STAGES_BYTES: usize = 16 << 20;

/// What became of a message, in rising order of what the caller has to mind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    /// No subscription took it.
    Nobody,
    /// At least one did.
    Sent,
    /// It was sent, but a receiver is far behind, so the caller should flush and pause.
    Congested,
}

/// Sends messages from one thread, which need not be tokio's. It never sleeps, and holds no lock between
/// calls. Nothing leaves before [`flush`](Self::flush), which should follow within milliseconds: the `PONG`
/// after a client's `UNSUB` waits for what is staged for that client.
pub struct Publisher {
    cache: MatchCache,
    staging: Staging,
    /// Room for a mapped subject, kept here so that idle connections hold none.
    pub(crate) mapped_subject: Vec<u8>,
}

struct OpenBatch {
    registration: Arc<Registration>,
    was_congested: bool,
    batch: Batch,
}

struct Staging {
    shared: Arc<Shared>,
    stages: Stages,
    batches: Vec<OpenBatch>,
    /// The places of those behind the first few, by their registrations' addresses.
    batch_places: foldhash::HashMap<usize, usize>,
    /// The next batch is likely to be as large as the last.
    last_batch_bytes: usize,
    /// Subscriptions that have had their last message.
    spent: Vec<(Arc<Account>, Arc<Subscription>)>,
    has_staged_for_links: bool,
    /// When the first request for a gateway since the last flush was staged.
    now: Option<Moment>,
    /// Room for the names of the queue groups that one link is left.
    queue_names: Vec<u8>,
    random: fastrand::Rng,
    congested_bytes: usize,
    stage_bytes: usize,
    /// For all receivers together.
    staged_bytes: usize,
    has_full_stage: bool,
    /// A client's permissions have kept a message from it that shows another subject than it went to.
    has_hidden_delivery: bool,
    trail: Trail,
    /// For the accounts that a message crosses into, while the matches of those before are in use.
    inner_caches: Vec<MatchCache>,
    /// Room for the subject that an importer is shown.
    shadowed_subject: Vec<u8>,
}

impl Publisher {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let max_pending = shared.options.max_pending;
        let staging = Staging {
            shared,
            stages: Stages::default(),
            batches: Vec::new(),
            batch_places: Default::default(),
            last_batch_bytes: 0,
            spent: Vec::new(),
            has_staged_for_links: false,
            now: None,
            queue_names: Vec::new(),
            random: fastrand::Rng::new(),
            congested_bytes: CONGESTED_BYTES.min(max_pending / 2),
            stage_bytes: STAGE_BYTES.min(max_pending / 8),
            staged_bytes: 0,
            has_full_stage: false,
            has_hidden_delivery: false,
            trail: Trail::default(),
            inner_caches: Vec::new(),
            shadowed_subject: Vec::new(),
        };
        Self { cache: MatchCache::default(), staging, mapped_subject: Vec::new() }
    }

    /// Stages `message` for the subscriptions that match `to`; they are shown `message.subject`.
    pub fn publish(&mut self, account: &Arc<Account>, to: &[u8], message: Message<'_>) -> Delivery {
        self.publish_own(&mut Parcel::new(account, to, &message, Origin::Server), None)
    }

    /// Like [`publish`](Self::publish), but of the queue groups only `group` gets the message.
    pub fn publish_to_group(
        &mut self,
        account: &Arc<Account>,
        to: &[u8],
        group: &[u8],
        message: Message<'_>,
    ) -> Delivery {
        self.publish_own(&mut Parcel::new(account, to, &message, Origin::Server), Some(group))
    }

    /// A consumer's delivery that its client may not see counts as sent. The consumer would otherwise take its
    /// client for gone, and never get past that message.
    #[inline(always)]
    fn publish_own(&mut self, parcel: &mut Parcel<'_>, only_group: Option<&[u8]>) -> Delivery {
        self.staging.has_hidden_delivery = false;
        match self.route(parcel, only_group) {
            Delivery::Nobody if self.staging.has_hidden_delivery => Delivery::Sent,
            outcome => outcome,
        }
    }

    /// Who listens on `to` now.
    pub fn interest<'a>(&'a mut self, account: &Arc<Account>, to: &'a [u8]) -> Interest<'a> {
        Interest { matches: self.cache.get(account, to), staging: &self.staging, to }
    }

    /// Hands batches to inboxes, then writes to sockets what they take without blocking. The rest is left to
    /// the receivers' connections.
    pub fn flush(&mut self) {
        self.flush_noting(&mut Laggards::default());
    }

    #[inline(always)]
    fn route(&mut self, parcel: &mut Parcel<'_>, only_group: Option<&[u8]>) -> Delivery {
        let matches = self.cache.get(parcel.account, parcel.to);
        self.staging.deliver_all(matches, parcel, only_group)
    }

    /// Stages what a client published.
    #[inline(always)]
    pub(crate) fn relay(
        &mut self,
        account: &Arc<Account>,
        publish: &Publish<'_>,
        origin: Origin<'_>,
    ) -> Delivery {
        if !publish.message.headers.is_empty() && account.vouches_for_callers() {
            return self.relay_without_caller(account, publish.message, origin);
        }
        let mut parcel = Parcel::new(account, publish.message.subject, &publish.message, origin);
        parcel.verbatim = publish.verbatim;
        self.route(&mut parcel, None)
    }

    /// Only an import may tell an exported service who asks.
    #[inline(never)]
    fn relay_without_caller(
        &mut self,
        account: &Arc<Account>,
        message: Message<'_>,
        origin: Origin<'_>,
    ) -> Delivery {
        let message = Message { headers: &border::without_caller(message.headers), ..message };
        self.route(&mut Parcel::new(account, message.subject, &message, origin), None)
    }

    /// Stages a message for the account's tap too, if it has one that wants it.
    #[inline(never)]
    pub(crate) fn tap(&mut self, account: &Account, message: &Message<'_>, origin: Origin<'_>) -> Delivery {
        match account.tap.get().filter(|tap| tap.wants(message.headers)) {
            Some(tap) => self.staging.deliver_to_inbox(&tap.target, message, origin),
            None => Delivery::Nobody,
        }
    }

    /// Puts a copy of the receipt in each staged batch that is not just for a subscriber.
    pub(crate) fn ask_for(&mut self, receipt: &Receipt) {
        for open in self.staging.batches.iter_mut().filter(|open| !open.registration.inbox.is_a_subscriber())
        {
            open.batch.receipt = Some(receipt.clone());
        }
    }

    /// Stages one of the server's own lines, in order with the messages for that client.
    pub(crate) fn say(&mut self, client: &Arc<Client>, line: &[u8]) {
        let tape = &mut self.staging.stages.of(client).tape;
        tape.bytes.extend_from_slice(line);
        self.staging.has_full_stage |= tape.len() > self.staging.stage_bytes;
    }

    /// Answers a request that reached nobody, on the requester's own subscription to its reply subject.
    pub(crate) fn say_no_responders(
        &mut self,
        account: &Account,
        client: &Arc<Client>,
        request: &Message<'_>,
    ) {
        let is_own =
            |found: &&Arc<Subscription>| found.client().is_some_and(|owner| Arc::ptr_eq(owner, client));
        let Some(subscription) = self.cache.get(account, request.reply).plain.iter().find(is_own) else {
            return;
        };
        let headers = [b"NATS/1.0 503\r\nNats-Subject: ", request.subject, b"\r\n\r\n"].concat();
        let answer = Message { subject: request.reply, headers: &headers, ..Message::default() };
        if account.is_traced() {
            trace::delivered(client.peer, subscription.sid(), &answer);
        }
        let mut frame = Vec::new();
        answer.write_address(subscription.sid(), &mut frame);
        answer.write_sizes(&mut frame);
        answer.write_body(&mut frame);
        self.say(client, &frame);
    }

    /// Frees the sids and places of subscriptions that have had their last message, without waiting for a flush.
    pub(crate) fn remove_spent(&mut self) {
        self.staging.remove_spent();
    }

    /// Whether a connection should flush before it parses on.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.staging.has_full_stage || self.staging.staged_bytes >= ALL_STAGES_BYTES
    }

    /// What a flush would send.
    pub fn staged_bytes(&self) -> usize {
        self.staging.staged_bytes
    }

    /// How many sockets a flush would write to.
    pub fn receivers(&self) -> usize {
        self.staging.stages.len()
    }

    pub(crate) fn belongs_to(&self, shared: &Arc<Shared>) -> bool {
        Arc::ptr_eq(&self.staging.shared, shared)
    }

    pub(crate) fn flush_noting(&mut self, laggards: &mut Laggards) {
        // An inbox may pass a request on over a route, where it must not overtake what its client sent before.
        if self.has_staged_for_links() {
            self.staging.flush(laggards);
        }
        // What an inbox replies may be for an inbox again.
        while !self.staging.batches.is_empty() {
            let mut batches = std::mem::take(&mut self.staging.batches);
            self.staging.batch_places = Default::default();
            batches.sort_unstable_by_key(|open| open.registration.rank);
            for OpenBatch { registration, mut batch, .. } in batches {
                self.staging.last_batch_bytes = batch.bytes();
                batch.trim();
                registration.inbox.accept(batch, self);
                if registration.inbox.is_congested() {
                    laggards.inboxes.push(registration);
                }
            }
        }
        self.staging.flush(laggards);
    }
}

impl Drop for Publisher {
    /// An open stage that was never submitted would hold up its client's `PONG`s.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.staging.batches.clear();
        }
        self.flush();
    }
}

impl Staging {
    fn remove_spent(&mut self) {
        for (account, subscription) in self.spent.drain(..) {
            account.remove(&subscription);
        }
    }

    fn flush(&mut self, laggards: &mut Laggards) {
        self.remove_spent();
        let (counters, threshold) = (&self.shared.counters, self.shared.stall_threshold());
        self.stages.flush(counters, threshold, |client| laggards.clients.push(client.clone()));
        (self.staged_bytes, self.has_full_stage, self.has_staged_for_links, self.now) =
            (0, false, false, None);
    }
}
