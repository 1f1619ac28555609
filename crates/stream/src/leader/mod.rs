//! The leader's side of a stream: it decides, proposes, and answers once the log has applied.
//!
//! In each turn its owner calls the `handle_*` methods for what has come in, [`Leader::handle_applied`]
//! after applying each entry that this leader proposed, and last [`Leader::finish_turn`].

mod acks;
mod calls;
mod consumer_calls;
mod directory;
mod ending;
mod errands;
mod feeds;
mod flight;
mod gets;
mod many_gets;
mod mending;
mod outlet;
mod publish;
mod restore;
mod scan;
mod sender;
mod tiers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use gannet_reason::{Code, Refusal, Throttle};
use gannet_schema::{Event, MILLISECOND, PathTrace, PublishAck, SECOND};
use gannet_wire::Message;

use crate::Timers;
use crate::op::ConsumerId;
use crate::state::{News, Stream, View};
use calls::Outcome;
pub use calls::{Call, Request};
pub(crate) use consumer_calls::starting_point;
use directory::Directory;
use errands::Conclusion;
use feeds::Feed;
pub use feeds::{LinkId, READER_HEADER};
pub use flight::Proposal;
use flight::{Behind, Flight, Receipt};
pub use outlet::{BatchSettings, Listener, Outlet, Settings};
use publish::{Ahead, AtomicBatches, FastBatches, Timed, Transforms};
pub use publish::{BatchSlots, disk_refusal};
pub use restore::Piece;
use sender::Sender;
pub use sender::vitals::{ConsumerVitals, Reading};
pub use tiers::{ConsumerLimits, ConsumerTiers, consumer_replicas, missing_tier};

/// Messages that age out within this time share one entry.
const TICK_SPACING: i64 = 50 * MILLISECOND;

/// A message that is kept for later.
struct Kept {
    bytes: Box<[u8]>,
    ends: [usize; 3],
}

impl Kept {
    fn new(message: Message<'_>) -> Self {
        let parts = [message.subject, message.reply, message.headers, message.payload];
        let ends = [1, 2, 3].map(|count| parts[..count].iter().map(|part| part.len()).sum());
        Self { bytes: parts.concat().into(), ends }
    }

    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn message(&self) -> Message<'_> {
        let (bytes, [subject, reply, headers]) = (&self.bytes, self.ends);
        Message {
            subject: &bytes[..subject],
            reply: &bytes[subject..reply],
            headers: &bytes[reply..headers],
            payload: &bytes[headers..],
        }
    }
}

/// A change that waits for its turn.
enum Held {
    Publish(Kept),
    Traced(Kept, Box<PathTrace>),
    Link(LinkId, Kept),
    Request(Request),
}

impl Held {
    fn len(&self) -> u64 {
        match self {
            Self::Publish(kept) | Self::Link(_, kept) => kept.len(),
            Self::Traced(kept, trace) => kept.len() + trace.bytes() as u64,
            Self::Request(request) => request.len(),
        }
    }
}

/// Work that waits for an entry to be applied.
enum Waiter {
    Request(Request),
    Done(Outcome),
    DirectGet(Kept),
    Pull(ConsumerId, Kept),
    Errand(Box<Conclusion>),
    /// The entry was a barrier, and the changes behind it may go on.
    Release,
}

impl Waiter {
    fn len(&self) -> u64 {
        match self {
            Self::DirectGet(kept) | Self::Pull(_, kept) => kept.len(),
            Self::Request(request) => request.len(),
            Self::Done(_) | Self::Errand(_) | Self::Release => 0,
        }
    }
}

/// Why changes are held.
#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Open,
    /// The first of them cannot be decided until an entry in flight is applied.
    UntilProgress,
    /// An entry in flight changes what they are decided against.
    UntilRelease,
}

/// The leader of one stream. Dropping it drops everything that is not in the log.
pub struct Leader {
    settings: Arc<Settings>,
    flight: Flight,
    ahead: Ahead,
    held: VecDeque<Held>,
    /// Those of the held changes, and of the reads and pulls that wait for an entry.
    held_bytes: u64,
    gate: Gate,
    mending: mending::Readers,
    senders: BTreeMap<ConsumerId, Box<Sender>>,
    /// The highest [`READER_HEADER`] that has asked for each consumer.
    readers: BTreeMap<ConsumerId, i64>,
    timers: Timers<ConsumerId>,
    /// The names of the consumers that an entry in flight creates, changes or deletes.
    consumers_in_flight: BTreeSet<String>,
    last_consumer_id: u64,
    /// The stream's claims, with those in flight.
    claims: BTreeSet<u64>,
    directory: Directory,
    transforms: Transforms,
    timed: Timed,
    atomic: AtomicBatches,
    fast: FastBatches,
    feeds: Vec<Feed>,
    acks: PublishAck,
    scratch: Vec<u8>,
    size_warnings: Throttle,
    other_warnings: Throttle,
}

impl Leader {
    /// Takes the lead of a stream that has applied every committed entry.
    pub fn new(stream: &mut Stream, settings: Arc<Settings>, out: &mut impl Outlet) -> Self {
        stream.news = Some(News::default());
        let mut leader = Self {
            flight: Flight::default(),
            ahead: Ahead::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            gate: Gate::Open,
            mending: Default::default(),
            senders: BTreeMap::new(),
            readers: BTreeMap::new(),
            timers: Timers::default(),
            consumers_in_flight: BTreeSet::new(),
            last_consumer_id: stream.consumers.last_id.min(crate::MAX_SEQ),
            claims: stream.claims.clone(),
            directory: Directory::default(),
            acks: PublishAck::new(&stream.config().name, &settings.domain),
            scratch: Vec::new(),
            transforms: Transforms::default(),
            timed: Timed::default(),
            atomic: AtomicBatches::default(),
            fast: FastBatches::default(),
            feeds: Vec::new(),
            size_warnings: Throttle::default(),
            other_warnings: Throttle::default(),
            settings,
        };
        leader.flight.time = stream.time;
        for consumer in stream.consumers.by_id.values_mut() {
            consumer.view = consumer.logged.clone().map(|progress| View::new(consumer.config(), progress));
        }
        if stream.definition.revision > 0 && !stream.is_restoring {
            leader.follow_configuration(stream, out);
        }
        for sender in leader.senders.values_mut() {
            sender.maybe_delivered_through = stream.log.last_seq();
        }
        leader
    }

    /// Takes up changed limits. Consumers that exist stay as they are.
    pub fn set_settings(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
    }

    /// Starts serving the stream, or follows its update.
    fn follow_configuration(&mut self, stream: &mut Stream, out: &mut impl Outlet) {
        self.acks = PublishAck::new(&stream.config().name, &self.settings.domain);
        self.transforms = Transforms::of(stream.config());
        if !stream.config().allow_atomic {
            self.atomic = AtomicBatches::default();
        }
        if !stream.config().allow_batched {
            self.fast = FastBatches::default();
        }
        out.open_stream(stream.config());
        self.follow_origins(stream, out);
        let unserved = stream.consumers.by_id.iter().filter(|(id, consumer)| {
            !self.senders.contains_key(id) && !self.consumers_in_flight.contains(&consumer.config().name)
        });
        for id in unserved.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.open_consumer(stream, out, id);
        }
    }

    /// The bytes of the records that are accepted and not yet applied.
    pub fn bytes_in_flight(&self) -> u64 {
        self.flight.bytes
    }

    /// What the stream counts against the limits on storage.
    pub fn charge(&self, stream: &Stream) -> u64 {
        publish::charge(stream, self.flight.bytes)
    }

    /// How many changes wait for their turn, and their bytes.
    pub fn held(&self) -> (u64, u64) {
        (self.held.len() as u64, self.held_bytes)
    }

    /// The time for what is proposed now.
    fn stamp(&mut self, out: &impl Outlet) -> i64 {
        self.flight.time = self.flight.time.max(out.now());
        self.flight.time
    }

    fn must_hold(&self) -> bool {
        self.gate != Gate::Open || !self.held.is_empty()
    }

    /// Keeps a change that cannot be decided yet, or that has come behind one.
    fn hold(&mut self, held: Held) -> Result<(), Refusal> {
        self.check_room(held.len())?;
        self.hold_regardless(held);
        Ok(())
    }

    fn hold_regardless(&mut self, held: Held) {
        if !self.must_hold() {
            self.gate = Gate::UntilProgress;
        }
        self.held_bytes += held.len();
        self.held.push_back(held);
    }

    /// Refuses when too much waits already, whether for its turn or for its answer.
    fn check_room(&self, len: u64) -> Result<(), Refusal> {
        let Settings { max_buffered_msgs, max_buffered_size, .. } = *self.settings;
        let (count, bytes) = (self.held.len() as u64, self.held_bytes + len);
        let refusal = || {
            Refusal::new(Code::StreamTooManyRequests)
                .cause("the stream's queue is full: messages come faster than the disk takes them")
                .fix("wait for acknowledgements before publishing more, or raise the limit in the jetstream block")
        };
        if count >= max_buffered_msgs {
            Err(refusal().limit("max_buffered_msgs", max_buffered_msgs, count))
        } else if bytes > max_buffered_size && self.held_bytes > 0 {
            Err(refusal().limit("max_buffered_size", max_buffered_size, bytes))
        } else {
            self.check_answers()
        }
    }

    fn check_answers(&self) -> Result<(), Refusal> {
        const MOST: u64 = 1 << 20;
        if self.flight.answers < MOST {
            return Ok(());
        }
        Err(Refusal::new(Code::StreamTooManyRequests)
            .cause("too many requests wait for the disk")
            .limit("answers waiting", MOST, self.flight.answers)
            .fix("check the disk, and try again"))
    }

    /// Closes the gate until the entry being written is applied.
    fn barrier(&mut self) {
        self.gate = Gate::UntilRelease;
        self.wait(Behind::Everything, Waiter::Release);
    }

    /// Queues work behind entries in flight. Gives it back if there are none.
    fn wait(&mut self, behind: Behind, waiter: Waiter) -> Option<Waiter> {
        let Some(owed) = self.flight.owed(behind) else { return Some(waiter) };
        self.held_bytes += waiter.len();
        owed.waiters.push(waiter);
        None
    }

    /// Does work once the entries in flight are applied, and the log's time is recent enough for it.
    fn after(&mut self, stream: &mut Stream, out: &mut impl Outlet, behind: Behind, waiter: Waiter) {
        self.age(stream, out, 0);
        if let Some(waiter) = self.wait(behind, waiter) {
            self.resume(stream, out, waiter);
        }
    }

    fn resume(&mut self, stream: &mut Stream, out: &mut impl Outlet, waiter: Waiter) {
        match waiter {
            Waiter::Request(request) => self.read(stream, out, request),
            Waiter::Done(outcome) => self.report(stream, out, outcome),
            Waiter::DirectGet(kept) => self.get_directly(stream, out, kept.message()),
            Waiter::Pull(id, kept) => self.take_pull(stream, out, id, kept.message()),
            Waiter::Errand(conclusion) => self.conclude_errand(stream, out, *conclusion),
            Waiter::Release => self.gate = Gate::Open,
        }
    }

    fn receipt(&mut self, out: &mut impl Outlet, behind: Behind, to: &[u8], receipt: Receipt) {
        if !to.is_empty() {
            match self.flight.owed(behind) {
                Some(owed) => owed.push(to, receipt),
                None => self.send_receipt(out, to, &receipt),
            }
        }
    }

    fn send_receipt(&mut self, out: &mut impl Outlet, to: &[u8], receipt: &Receipt) {
        self.scratch.clear();
        match *receipt {
            Receipt::Stored(seq) => self.acks.write(&mut self.scratch, seq, false),
            Receipt::Duplicate(seq) => {
                self.acks.write(&mut self.scratch, seq, true);
                return out.reply_with_verdict(to, b"", &self.scratch);
            }
            Receipt::Refused(ref refusal) => {
                return out.reply_with_verdict(to, &refusal.header_block(), &self.acks.error(refusal));
            }
            Receipt::Acked => {}
            Receipt::Made(ref made) => {
                return out.reply_at_once(to, made.message().headers, made.message().payload);
            }
        }
        out.reply_at_once(to, b"", &self.scratch);
    }

    /// Answers what waited for the oldest entry in flight, which the stream has now applied.
    pub fn handle_applied(&mut self, stream: &mut Stream, out: &mut impl Outlet) {
        let Some(owed) = self.flight.land() else { return };
        self.ahead.catch_up(stream.log.last_seq());
        for (to, receipt) in owed.receipts() {
            self.send_receipt(out, to, receipt);
        }
        for waiter in owed.waiters {
            self.held_bytes -= waiter.len();
            self.resume(stream, out, waiter);
        }
        if self.gate == Gate::UntilProgress {
            self.gate = Gate::Open;
        }
    }

    fn release_held(&mut self, stream: &mut Stream, out: &mut impl Outlet) {
        while self.gate == Gate::Open
            && let Some(held) = self.held.pop_front()
        {
            let len = held.len();
            let undecided = match held {
                Held::Publish(ref kept) => (!self.try_publish(stream, out, kept.message())).then_some(held),
                Held::Traced(kept, mut trace) => (!self.try_traced(stream, out, kept.message(), &mut trace))
                    .then_some(Held::Traced(kept, trace)),
                Held::Link(id, ref kept) => (!self.try_link(stream, out, id, kept.message())).then_some(held),
                Held::Request(request) => self.try_change(stream, out, request).map(Held::Request),
            };
            if let Some(held) = undecided {
                self.held.push_front(held);
                self.gate = Gate::UntilProgress;
            } else {
                self.held_bytes -= len;
            }
        }
        if self.held.is_empty() {
            self.held.shrink_to(0);
        }
    }

    /// Proposes a tick if something has aged out. Gives the time at which to look again.
    fn age(&mut self, stream: &mut Stream, out: &impl Outlet, spacing: i64) -> Option<i64> {
        // A segment that cannot be read now is tried again at the pace of a slow timer.
        let due =
            stream.next_expiry().unwrap_or(Some(out.now() + SECOND)).filter(|_| !stream.is_restoring)?;
        if self.flight.time >= due && !self.flight.is_clear(Behind::Changes) {
            return None;
        }
        let due = due.max(stream.time.saturating_add(spacing));
        if due > out.now() {
            return Some(due);
        }
        self.stamp(out);
        self.flight.tick();
        None
    }

    /// Lets held changes go on and consumers deliver, and gives the turn's entries to `propose`.
    /// Returns when the next turn is due at the latest.
    pub fn finish_turn(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        propose: impl FnMut(Proposal),
    ) -> Option<i64> {
        let is_open = stream.definition.revision > 0 && !stream.is_restoring;
        // Before the held changes, which under load would never leave the stream's own messages a turn.
        let timed = is_open.then(|| self.make_timed(stream, out)).flatten();
        self.release_held(stream, out);
        self.serve_consumers(stream, out);
        let chores = is_open.then(|| {
            let ageing = self.age(stream, out, TICK_SPACING);
            [
                timed,
                ageing,
                self.resume_readers(stream, out),
                self.tend_feeds(stream, out),
                self.atomic.expire(stream, out),
                self.fast.expire(out.now()),
            ]
        });
        stream.mind_losses();
        self.flight.seal();
        self.flight.proposals.drain(..).for_each(propose);
        let has_news = stream.news.as_ref().is_some_and(|news| !news.woken.is_empty());
        let consumers = self.timers.next();
        chores.into_iter().flatten().chain([consumers, has_news.then(|| out.now())]).flatten().min()
    }

    fn serve_consumers(&mut self, stream: &mut Stream, out: &mut impl Outlet) {
        let News { mut woken, orphaned, .. } = stream.news.replace(News::default()).unwrap_or_default();
        for (id, stream_seq, unacked) in orphaned {
            if let Some(consumer) = stream.consumers.by_id.get(&id) {
                out.announce(Event::Terminated {
                    stream: &stream.config().name,
                    consumer: &consumer.config().name,
                    consumer_seq: unacked.consumer_seq,
                    stream_seq,
                    deliveries: unacked.deliveries,
                    reason: "Unacknowledged message was deleted",
                });
            }
        }
        woken.extend(std::iter::from_fn(|| self.timers.pop_due(out.now())));
        for id in woken {
            self.serve(stream, out, id);
        }
    }
}
