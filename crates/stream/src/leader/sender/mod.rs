//! Sending a consumer's messages: what is next, whether it may go now, and when to look again.

mod fetch;
mod priority;
mod pull;
mod push;
pub(crate) mod vitals;

use std::collections::{BTreeSet, VecDeque};
use std::io;

use gannet_schema::{
    ConsumerConfig, Event, MILLISECOND, ReplayPolicy, Reply, SECOND, StreamConfig, Timestamp,
};
use gannet_store::record::Record;
use gannet_store::{Filter, MessageLog};
use gannet_wire::Message;

use super::calls::Outcome;
use super::flight::Flight;
use super::{Leader, Listener, Outlet, Settings};
use crate::errand::Epoch;
use crate::headers::Block;
use crate::op::{ConsumerId, Op, Step};
use crate::state::{Consumer, View};
use crate::{Stream, limit};
use fetch::Fetch;
use priority::Pin;
use pull::Pulls;
use push::Push;

/// Room in checkpoints is taken for this many unacknowledged deliveries at a time, and the first so many
/// need none: a full disk must not keep a work queue from being drained.
const UNACKED_STEP: usize = 1024;
const UNACKED_BYTES: usize = 24;
/// One consumer sends at most this much in a turn, so that others get theirs.
const TURN_BYTES: usize = 1 << 20;
/// How soon a receiver that has much to read is looked at again.
const CONGESTION_PAUSE: i64 = 2 * MILLISECOND;
/// Clients time their next pull by the threshold, and must not lose the race for being a little late.
const INACTIVITY_GRACE: i64 = 250 * MILLISECOND;
/// A mirror or a source answers within a heartbeat, which is a second.
const READER_PATIENCE: i64 = 4000 * MILLISECOND;

/// What only the leader knows of a consumer.
pub(super) struct Sender {
    pulls: Pulls,
    fetches: VecDeque<Fetch>,
    pin: Option<Pin>,
    push: Push,
    /// `$JS.ACK.<stream>.<consumer>.`, and behind it the last delivery's numbers.
    ack_subject: Vec<u8>,
    ack_prefix_len: usize,
    sample_percent: u8,
    /// How many deliveries may await their acks before more room is taken.
    room_for_unacked: usize,
    replay: Option<Replay>,
    /// The end of the pause that was last announced.
    pause: Option<Timestamp>,

    /// `inactive_threshold` counts from here.
    pub active_at: i64,
    pub last_delivery: Option<i64>,
    pub last_ack: Option<i64>,
    /// Since when some delivery has been unacknowledged, as far as this leader knows.
    owed_since: i64,
    pub last_nak: i64,
    /// An earlier leader may have delivered messages up to here that the log does not show as delivered.
    pub maybe_delivered_through: u64,
}

/// The pace of `replay_policy: original`, until the consumer has caught up.
#[derive(Clone, Copy)]
struct Replay {
    through: u64,
    /// What to add to a message's time for that of its delivery.
    offset: Option<i64>,
}

impl Sender {
    pub fn new(stream: &Stream, config: &ConsumerConfig, scope: &str, now: i64) -> Self {
        let names = format!("{scope}{}.{}.", stream.config().name, config.name);
        let ack_subject = format!("$JS.ACK.{names}").into_bytes();
        let replay = Replay { through: stream.log.last_seq(), offset: None };
        Self {
            pulls: Pulls::default(),
            fetches: VecDeque::new(),
            pin: None,
            push: Push::new(format!("$JS.FC.{names}"), now),
            ack_prefix_len: ack_subject.len(),
            ack_subject,
            sample_percent: 0,
            room_for_unacked: UNACKED_STEP,
            replay: (config.replay_policy == ReplayPolicy::Original).then_some(replay),
            pause: None,

            active_at: now,
            last_delivery: None,
            last_ack: None,
            owed_since: now,
            last_nak: 0,
            maybe_delivered_through: 0,
        }
    }

    /// Takes up a new or changed configuration.
    pub fn follow(&mut self, stream: &str, config: &ConsumerConfig, out: &mut impl Outlet) {
        (self.sample_percent, self.active_at) = (config.sample_percent(), out.now());
        self.push.doubt_binding();
        self.announce_pause(stream, config, out);
    }

    pub fn unanswered_since(&self) -> i64 {
        self.owed_since.max(self.last_ack.unwrap_or(0))
    }

    /// Whether the mirror or the source that it feeds has hung. Its subscription lasts as long as its route.
    pub fn has_lost_its_reader(&self, view: &View, now: i64) -> bool {
        !view.progress.unacked.is_empty() && self.unanswered_since() + READER_PATIENCE < now
    }

    /// Follows a reset of the consumer.
    pub fn forget_deliveries(&mut self) {
        (self.last_delivery, self.last_ack, self.maybe_delivered_through) = (None, None, 0);
        self.push.restart_flow_control();
    }

    fn announce_pause(&mut self, stream: &str, config: &ConsumerConfig, out: &mut impl Outlet) {
        let pause = config.pause_until.filter(|until| until.0 > out.now());
        if std::mem::replace(&mut self.pause, pause) != pause {
            let pause_until = config.pause_until.unwrap_or(Timestamp::UNSET);
            out.announce(Event::Pause {
                stream,
                consumer: &config.name,
                paused: pause.is_some(),
                pause_until,
            });
            self.active_at = out.now();
        }
    }

    pub fn is_sampled(&self, out: &mut impl Outlet) -> bool {
        self.sample_percent > 0 && out.random() % 100 < self.sample_percent.into()
    }
}

/// The consumer's filters, if none of them can match a subject of the stream.
fn futile_filters<'a>(stream: &StreamConfig, consumer: &'a ConsumerConfig) -> &'a [String] {
    let is_taken = |filter: &String| {
        stream.subjects.iter().any(|subject| gannet_subject::overlap(subject.as_bytes(), filter.as_bytes()))
    };
    let may_store_others = stream.origins().next().is_some() || stream.subject_transform.is_some();
    if may_store_others || consumer.filters().iter().any(is_taken) { &[] } else { consumer.filters() }
}

/// One consumer with all that serving it takes.
pub(super) struct Serving<'a, O> {
    id: ConsumerId,
    epoch: Epoch,
    pub stream: &'a StreamConfig,
    pub config: &'a ConsumerConfig,
    pub filter: &'a Filter,
    pub view: &'a mut View,
    pub sender: &'a mut Sender,
    pub log: &'a mut MessageLog,
    pub out: &'a mut O,
    pub now: i64,
    settings: &'a Settings,
    /// `None` for a consumer that is not in the log.
    flight: Option<&'a mut Flight>,
    scratch: &'a mut Vec<u8>,
}

/// Why a consumer has stopped sending.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Drained,
    Paused,
    AtMaxAckPending,
    NoReceiver,
    /// It can go on at this time.
    Until(i64),
}

/// The next message, and how often it will then have been delivered.
#[derive(Clone, Copy)]
struct Next {
    seq: u64,
    deliveries: u64,
}

impl Leader {
    pub(super) fn serving<'a, O: Outlet>(
        &'a mut self,
        stream: &'a mut Stream,
        out: &'a mut O,
        id: ConsumerId,
    ) -> Option<Serving<'a, O>> {
        self.stamp(out);
        let epoch = stream.epoch();
        let Consumer { definition, filter, logged, view, .. } = &mut **stream.consumers.by_id.get_mut(&id)?;
        Some(Serving {
            id,
            epoch,
            stream: &stream.definition.config,
            config: &definition.config,
            filter,
            view: view.as_mut()?,
            sender: self.senders.get_mut(&id)?,
            log: &mut stream.log,
            now: out.now(),
            out,
            settings: &self.settings,
            flight: logged.is_some().then_some(&mut self.flight),
            scratch: &mut self.scratch,
        })
    }

    /// Does whatever the consumer can do now, and sets its timer.
    pub(super) fn serve(&mut self, stream: &mut Stream, out: &mut impl Outlet, id: ConsumerId) {
        let Some(mut serving) = self.serving(stream, out, id) else { return };
        let (mut due, now) = (serving.run(), serving.now);
        match serving.inactive_at() {
            Some(end) if end > now => due = due.min(end),
            Some(_) => due = due.min(self.retire(stream, out, id)),
            None => {}
        }
        if self.senders.contains_key(&id) {
            self.timers.set_by(id, due);
        }
    }

    /// Deletes an inactive consumer, unless a change is in the way. Gives the time to try again.
    fn retire(&mut self, stream: &mut Stream, out: &mut impl Outlet, id: ConsumerId) -> i64 {
        let name = stream.consumers.by_id.get(&id).map(|consumer| consumer.config().name.clone());
        if let Some(name) = name.filter(|name| !self.consumers_in_flight.contains(name))
            && let Ok(change) = self.delete_consumer(stream, &name)
        {
            self.conclude(
                stream,
                out,
                Outcome { reply: Box::default(), kind: Reply::ConsumerDelete, change },
            );
        }
        out.now() + INACTIVITY_GRACE
    }
}

impl<O: Outlet> Serving<'_, O> {
    /// Takes a step in the leader's view, and sends it after to the log.
    pub fn step(&mut self, step: Step) {
        self.view.take(step, self.now);
        if let Some(flight) = &mut self.flight {
            flight.push(Op::Step(self.id, step));
        }
    }

    /// Returns when to run again at the latest.
    fn run(&mut self) -> i64 {
        self.sender.announce_pause(&self.stream.name, self.config, self.out);
        self.give_up_on_due();
        self.expire_pin();
        let stop = self.send_all().unwrap_or_else(|error| {
            log::error!(
                "JetStream consumer '{} > {}' cannot read its stream, and will try again: {error}",
                self.stream.name,
                self.config.name
            );
            Stop::Until(self.now + SECOND)
        });
        let first_due = |set: &BTreeSet<(i64, u64)>| set.first().map_or(i64::MAX, |&(due, _)| due);
        let resumes = match stop {
            Stop::Drained | Stop::AtMaxAckPending => first_due(&self.view.deadlines.redeliveries),
            Stop::Paused => self.sender.pause.map_or(self.now, |until| until.0),
            Stop::NoReceiver => i64::MAX,
            Stop::Until(time) => time,
        };
        let attends =
            if self.config.is_push() { self.attend_to_push(stop) } else { self.attend_to_pulls(stop) };
        let unpins = self.sender.pin.as_ref().map_or(i64::MAX, |pin| pin.expires);
        resumes.min(attends).min(unpins).min(first_due(&self.view.deadlines.last_chances))
    }

    fn give_up_on_due(&mut self) {
        while let Some(&(_, seq)) =
            self.view.deadlines.last_chances.first().filter(|&&(due, _)| due <= self.now)
        {
            let deliveries = self.view.progress.unacked.get(&seq).map_or(0, |unacked| unacked.deliveries);
            self.out.announce(Event::MaxDeliveries {
                stream: &self.stream.name,
                consumer: &self.config.name,
                stream_seq: seq,
                deliveries,
            });
            self.step(Step::GiveUp { seq });
        }
    }

    fn send_all(&mut self) -> io::Result<Stop> {
        if self.sender.pause.is_some() {
            return Ok(Stop::Paused);
        }
        if let Some(stop) = self.answer_fetches()? {
            return Ok(stop);
        }
        let mut sent = 0;
        while sent < TURN_BYTES {
            let obstacle = if self.config.is_push() { self.push_obstacle() } else { self.pull_obstacle()? };
            if let Some(stop) = obstacle {
                return Ok(stop);
            }
            match self.next()? {
                Ok(next) => match self.send(next)? {
                    Ok(size) => sent += size,
                    Err(stop) => return Ok(stop),
                },
                Err(stop) => return Ok(stop),
            }
        }
        Ok(Stop::Until(self.now))
    }

    fn next(&mut self) -> io::Result<Result<Next, Stop>> {
        let progress = &self.view.progress;
        if let Some(&(_, seq)) = self.view.deadlines.redeliveries.first().filter(|&&(due, _)| due <= self.now)
        {
            return Ok(Ok(Next {
                seq,
                deliveries: progress
                    .unacked
                    .get(&seq)
                    .map_or(1, |unacked| unacked.deliveries)
                    .saturating_add(1),
            }));
        }
        if limit(self.config.max_ack_pending).is_some_and(|most| progress.unacked.len() as u64 >= most) {
            return Ok(Err(Stop::AtMaxAckPending));
        }
        let (unacked, room) = (progress.unacked.len(), &mut self.sender.room_for_unacked);
        if unacked >= *room && self.out.make_room(0, UNACKED_STEP * UNACKED_BYTES).is_err() {
            return Ok(Err(Stop::Until(self.now + SECOND)));
        }
        if unacked >= *room || unacked + 2 * UNACKED_STEP < *room {
            *room = unacked + UNACKED_STEP;
        }
        Ok(self.view.next(self.log, self.filter)?.map(|seq| Next { seq, deliveries: 1 }).ok_or(Stop::Drained))
    }

    /// Tries to deliver one message. Gives its size, whether or not the receiver was still there.
    fn send(&mut self, Next { seq, deliveries }: Next) -> io::Result<Result<usize, Stop>> {
        let backlog = self.view.backlog(self.log, self.filter)?.saturating_sub(u64::from(deliveries == 1));
        let consumer_seq = self.view.progress.delivered.consumer_seq.saturating_add(1);
        // Reading ahead pays if most of what follows is for this consumer, and is wanted now.
        let is_dense =
            deliveries == 1 && backlog.saturating_mul(8) >= self.log.last_seq().saturating_sub(seq);
        let wanted =
            if self.config.is_push() { usize::MAX } else { self.sender.pulls.chosen_wants().max(32) };
        self.pin_chosen();
        let Some(record) = self.log.read(seq, if is_dense { wanted } else { 0 })? else {
            self.pass_over(seq);
            return Ok(Ok(1));
        };
        if let Some(due) = self.sender.replay_due(&record, self.now) {
            return Ok(Err(Stop::Until(due)));
        }
        let Sender { ack_subject, ack_prefix_len, pulls, pin, push, .. } = &mut *self.sender;
        ack_subject.truncate(*ack_prefix_len);
        for number in [deliveries, seq, consumer_seq, record.time as u64, backlog] {
            ack_subject.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            ack_subject.push(b'.');
        }
        let reply = &ack_subject[..ack_subject.len() - 1];
        let mut message =
            Message { subject: record.subject, reply, headers: record.headers, payload: record.payload };
        if self.config.headers_only || pin.is_some() {
            let mut headers = Block::extending(record.headers, self.scratch);
            if self.config.headers_only {
                (headers, message.payload) =
                    (headers.with_number("Nats-Msg-Size", record.payload.len()), b"");
            }
            message.headers =
                headers.with_any("Nats-Pin-Id", pin.as_ref().map_or(b"", |pin| pin.id.as_bytes())).finish();
        }
        let size = message.subject.len() + reply.len() + message.headers.len() + message.payload.len();
        let listener = if self.config.is_push() {
            let burst = limit(self.stream.max_msg_size.into()).unwrap_or(self.settings.max_payload);
            if let Some(due) = push.rate_limited_until(self.config, size, burst, self.now) {
                return Ok(Err(Stop::Until(due)));
            }
            push.send(self.out, self.config, message, size)
        } else {
            pulls.send(self.out, message, size)
        };
        if listener != Listener::Nobody {
            self.note_delivery(Next { seq, deliveries });
        }
        Ok(Ok(size))
    }

    fn note_delivery(&mut self, Next { seq, deliveries }: Next) {
        let consumer_seq = self.view.progress.delivered.consumer_seq.saturating_add(1);
        (self.sender.last_delivery, self.sender.active_at) = (Some(self.now), self.now);
        if self.view.progress.unacked.is_empty() {
            self.sender.owed_since = self.now;
        }
        self.step(match deliveries {
            1 => Step::Deliver { first: seq, count: 1, first_consumer_seq: consumer_seq },
            _ => Step::Redeliver { seq, consumer_seq, deliveries },
        });
    }

    /// The message is damaged, or it left the stream after the consumer's filter stopped matching it.
    fn pass_over(&mut self, seq: u64) {
        if self.view.progress.unacked.contains_key(&seq) {
            self.step(Step::Ack { first: seq, count: 1 });
        }
        self.view.removed(seq);
    }

    /// When the consumer counts as inactive, as things stand.
    fn inactive_at(&mut self) -> Option<i64> {
        let threshold = self.config.inactive_threshold;
        if threshold <= 0 || self.sender.pause.is_some() {
            return None;
        }
        if self.config.is_push() {
            return (!self.is_bound()).then(|| self.sender.active_at.saturating_add(threshold));
        }
        let end = |since: i64| since.saturating_add(threshold).saturating_add(INACTIVITY_GRACE);
        if end(self.sender.active_at) <= self.now && self.sender.count_pulls(self.out) > 0 {
            self.sender.active_at = self.now;
        }
        Some(end(self.sender.active_at.max(self.view.deadlines.latest().unwrap_or(0))))
    }
}

impl Sender {
    /// When the message may go, if that is not yet.
    fn replay_due(&mut self, record: &Record<'_>, now: i64) -> Option<i64> {
        self.replay.take_if(|replay| record.seq > replay.through);
        let offset = self.replay.as_mut()?.offset.get_or_insert(now.saturating_sub(record.time));
        let due = record.time.saturating_add(*offset);
        // A receiver that was away gets the original gaps from here on, not a burst.
        if due < now - 100 * MILLISECOND {
            *offset = now.saturating_sub(record.time);
        }
        (due > now).then_some(due)
    }
}
