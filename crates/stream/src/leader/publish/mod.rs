//! Decides a publish before it reaches the log. A refused message takes no sequence.
//!
//! Every message takes the one path of [`Leader::offer`], whoever made it.

mod ahead;
mod atomic;
mod checks;
mod counter;
mod fast;
mod timed;
mod traced;

use std::io;

use gannet_reason::{Code, Refusal};
use gannet_schema::{Discard, FastBatch, PersistMode, StreamConfig, Timestamp, is_reserved_destination};
use gannet_store::record::{self, Record};
use gannet_store::{Fault, SubjectIndex};
use gannet_subject::Transform;
use gannet_wire::Message;

use super::flight::{Behind, Receipt};
use super::{Held, Kept, Leader, Outlet};
use crate::headers::{Block, Directives};
use crate::{Stream, limit};

pub(super) use ahead::Ahead;
pub(super) use atomic::AtomicBatches;
pub use atomic::BatchSlots;
pub(super) use fast::FastBatches;
pub(super) use timed::Timed;

/// Further publishes wait while this much is on its way to the disk.
const MOST_IN_FLIGHT: u64 = 8 << 20;

/// What a message's id and TTL may add to checkpoints.
const STATE_FOR_HEADERS: usize = 48;

/// Who made a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Client,
    /// A part of the server, which looks for the message under the subject that it gave.
    Errand,
    /// A client that only wants to know what would happen.
    DryRun,
    /// A client, in an atomic batch. Only the batch's earlier messages are in flight.
    Batch,
    FastBatch,
    Source,
    /// It keeps the sequence and the time that it has in its own stream.
    Copy {
        seq: u64,
        time: i64,
    },
    Schedule,
    Marker,
}

/// Why a message is not stored now.
pub(super) enum Verdict {
    /// The answer depends on what is in flight.
    Wait,
    Duplicate(u64),
    Refused(Refusal),
    /// Refused for lack of storage. It is answered at once, as a full disk may hold up what is in flight.
    NoRoom(Refusal),
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for Verdict {
    fn from(error: io::Error) -> Self {
        Self::NoRoom(super::calls::read_failed(error))
    }
}

/// The refusal for a full or failing disk.
pub fn disk_refusal(fault: &Fault) -> Refusal {
    let (text, fix) = match fault.is_full {
        true => (
            "no space left on device".to_owned(),
            "free some space, or purge or delete a stream; no restart is needed",
        ),
        false => (format!("storage failed: {fault}"), "check the disk and the server's log"),
    };
    Refusal::new(Code::StreamStoreFailed).detail(text).cause(format_args!("the store {fault}")).fix(fix)
}

/// A message that is on its way to the log.
pub(super) struct Accepted {
    pub seq: u64,
    /// A counter's new value.
    value: Option<String>,
}

/// The stream's subject transforms, parsed once.
#[derive(Default)]
pub(super) struct Transforms {
    incoming: Option<Transform>,
    republish: Option<Transform>,
}

impl Transforms {
    pub fn of(config: &StreamConfig) -> Self {
        Self {
            incoming: config
                .subject_transform
                .as_ref()
                .and_then(|given| Transform::new(&given.src, &given.dest).ok()),
            republish: config
                .republish
                .as_ref()
                .and_then(|given| Transform::new(&given.src, &given.dest).ok()),
        }
    }

    /// The subject under which a message is stored.
    fn incoming<'a>(&self, subject: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        if self.incoming.as_ref().is_some_and(|transform| transform.apply(subject, buffer)) {
            buffer
        } else {
            subject
        }
    }
}

impl Leader {
    /// Takes a message on one of the stream's subjects.
    pub fn handle_publish(&mut self, stream: &mut Stream, out: &mut impl Outlet, message: Message<'_>) {
        if !self.must_hold() && self.try_publish(stream, out, message) {
            return;
        }
        // What it would wait for may itself be waiting for the disk.
        if let Err(refusal) =
            out.disk_trouble().map_or_else(|| self.hold(Held::Publish(Kept::new(message))), Err)
        {
            self.refuse(stream, out, message.reply, Verdict::NoRoom(refusal));
        }
    }

    /// False if it must be tried again when an entry has been applied.
    pub(super) fn try_publish(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> bool {
        match self.take_publish(stream, out, message) {
            Ok(()) => {}
            Err(Verdict::Wait) => return false,
            Err(verdict) => self.refuse(stream, out, message.reply, verdict),
        }
        true
    }

    #[inline]
    fn take_publish(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> Result<(), Verdict> {
        let directives = Directives::read(message.headers);
        if !directives.kept_in.is_empty()
            && directives.kept_in == stream.epoch().token(0).to_string().as_bytes()
        {
            return Ok(());
        }
        let mut buffer = Vec::new();
        let message = Message { headers: directives.stored_part(message.headers, &mut buffer), ..message };
        match FastBatch::parse(message.reply) {
            Ok(Some(batch)) => self.take_fast(stream, out, message, batch),
            Ok(None) if !directives.batch_id.is_empty() => {
                self.take_atomic(stream, out, message, &directives)
            }
            Ok(None) => self.offer(stream, out, message, &directives, Origin::Client).map(
                |Accepted { seq, value }| {
                    let receipt = value.map_or(Receipt::Stored(seq), |value| {
                        Receipt::made(|reply| self.acks.write_counter(reply, seq, &value))
                    });
                    self.acknowledge(stream, out, message.reply, receipt);
                },
            ),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Answers a publisher, once what is in flight is on disk.
    fn acknowledge(&mut self, stream: &Stream, out: &mut impl Outlet, to: &[u8], receipt: Receipt) {
        match stream.config() {
            StreamConfig { no_ack: true, .. } => {}
            StreamConfig { persist_mode: PersistMode::Async, .. } => self.send_receipt(out, to, &receipt),
            _ => self.receipt(out, Behind::Changes, to, receipt),
        }
    }

    fn refuse(&mut self, stream: &Stream, out: &mut impl Outlet, to: &[u8], verdict: Verdict) {
        match verdict {
            Verdict::Wait => {}
            Verdict::Duplicate(seq) => self.acknowledge(stream, out, to, Receipt::Duplicate(seq)),
            Verdict::Refused(refusal) => {
                self.warn(stream, out, to, &refusal);
                self.acknowledge(stream, out, to, Receipt::Refused(refusal));
            }
            Verdict::NoRoom(refusal) => {
                self.warn(stream, out, to, &refusal);
                self.send_receipt(
                    out,
                    if stream.config().no_ack { b"" } else { to },
                    &Receipt::Refused(refusal),
                );
            }
        }
    }

    /// Checks a message and proposes it. If it is not accepted, nothing has changed.
    pub(super) fn offer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
        origin: Origin,
    ) -> Result<Accepted, Verdict> {
        if origin != Origin::Batch && (self.flight.bytes >= MOST_IN_FLIGHT || self.check_answers().is_err()) {
            return Err(Verdict::Wait);
        }
        let (mut transformed, mut headers, mut counted) = (Vec::new(), Vec::new(), None);
        let keeps_headers = matches!(origin, Origin::Marker | Origin::Copy { .. });
        let subject = match origin {
            Origin::Marker | Origin::Errand => message.subject,
            _ => self.transforms.incoming(message.subject, &mut transformed),
        };
        let mut message = Message { subject, ..message };
        checks::check_size(stream.config(), message, origin)?;
        if !message.headers.is_empty() && !keeps_headers {
            self.check_headers(stream, out, message, directives, origin)?;
            if timed::amend(stream.config(), message.headers, directives, &mut headers) {
                message.headers = &headers;
            }
        }
        if stream.config().allow_msg_counter && !keeps_headers {
            let counted = counted.insert(self.count(stream, message, directives)?);
            (message.headers, message.payload) = (&counted.headers, &counted.payload);
        }
        checks::check_size(stream.config(), message, origin)?;
        if origin == Origin::DryRun {
            return Ok(Accepted { seq: 0, value: None });
        }
        if stream.config().discard == Discard::New && origin != Origin::Marker {
            self.check_discard_new(stream, message, directives, origin)?;
        }
        self.check_capacity(stream, message, origin)?;
        // Those in flight are counted as if they replaced nothing, so near a limit the exact answer waits for them.
        if origin != Origin::Batch
            && self.flight.bytes > 0
            && !out.has_room_for(record::stored_len(message.subject, message.headers, message.payload) as u64)
        {
            return Err(Verdict::Wait);
        }
        match origin {
            // It takes the place of a message, whose watchers must hear of the end also in a full account.
            Origin::Marker => reserve_uncounted(stream, out, message),
            _ => reserve(stream, out, message, self.flight.bytes),
        }
        .map_err(Verdict::NoRoom)?;

        let seq = self.propose_message(stream, out, message, directives, origin);

        let value = counted.map(|counted| {
            let value = counted.counter.value.to_string();
            self.ahead.add_counter(subject, counted.counter);
            value
        });
        Ok(Accepted { seq, value })
    }

    pub(super) fn last_seq(&self, stream: &Stream) -> u64 {
        self.ahead.last_seq.max(stream.log.last_seq())
    }

    pub(super) fn propose_message(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
        origin: Origin,
    ) -> u64 {
        let Message { subject, headers, payload, .. } = message;
        let last_time = self.ahead.last_time.max(stream.log.last_time());
        let (seq, time) = match origin {
            Origin::Copy { seq, time } => (seq, time.max(last_time)),
            // Each message has a time of its own, so that a consumer can start exactly at one.
            _ => (self.last_seq(stream) + 1, out.now().max(last_time.saturating_add(1))),
        };
        let record = Record { seq, time, subject, headers, payload };
        // The log's time follows only the clock. A copied message from the future must not age others.
        self.stamp(out);
        self.flight.push_record(&record, stream.log.group());
        self.ahead.last_time = time;
        self.republish(stream, out, &record);
        self.ahead.add(seq, subject, directives.msg_id, stream.log.group());
        if directives.purged_by(subject).is_some() {
            self.barrier();
        }
        seq
    }

    /// Has a copy of the message sent once it is stored.
    fn republish(&mut self, stream: &mut Stream, out: &mut impl Outlet, record: &Record<'_>) {
        let mut to = Vec::new();
        let is_wanted = self
            .transforms
            .republish
            .as_ref()
            .is_some_and(|transform| transform.apply(record.subject, &mut to));
        if !is_wanted || stream.is_restoring || !stream.would_keep(record.subject) {
            return;
        }
        if is_reserved_destination(&to) || !gannet_subject::is_valid_subject(&to) {
            if self.other_warnings.admit_nanos(out.now() as u64).is_some() {
                log::warn!(
                    "JetStream stream '{}' is suppressing republish with invalid subject {:?}; it has wildcards, or \
                     the server itself acts on it",
                    stream.label(),
                    checks::text(&to)
                );
            }
            return;
        }
        let stored = |stream: &mut Stream| {
            stream.log.last_seq_of(stream.log.subjects().find(record.subject)?).ok().flatten()
        };
        let previous = self.ahead.last_of(record.subject).or_else(|| stored(stream)).unwrap_or(0);
        let headers_only = stream.config().republish.as_ref().is_some_and(|republish| republish.headers_only);
        let mut headers = stored_at(record, &stream.config().name, &mut self.scratch)
            .with_number("Nats-Last-Sequence", previous);
        if headers_only {
            headers = headers.with_number("Nats-Msg-Size", record.payload.len());
        }
        let copy = Kept::new(Message {
            headers: headers.finish(),
            payload: if headers_only { b"" } else { record.payload },
            ..Message::default()
        });
        self.receipt(out, Behind::Changes, &to, Receipt::Made(Box::new(copy)));
    }

    /// Logs a refusal that an operator should hear of. Those that are a client's normal fare, such as
    /// a lost race for a sequence, are for debugging only.
    pub(super) fn warn(&mut self, stream: &Stream, out: &mut impl Outlet, to: &[u8], refusal: &Refusal) {
        out.note_refusal(to, refusal);
        let (throttle, what) = match refusal.code() {
            Code::StreamMessageExceedsMaximum | Code::StreamHeaderExceedsMaximum => {
                (&mut self.size_warnings, "message size exceeds limits")
            }
            Code::StreamStoreFailed | Code::StreamTooManyRequests => {
                (&mut self.other_warnings, "refused a message")
            }
            _ => return log::debug!("JetStream refused a message for '{}': {refusal}", stream.label()),
        };
        if let Some(held_back) = throttle.admit_nanos(out.now() as u64) {
            let more = if held_back > 0 {
                format!(" ({held_back} more since the last warning)")
            } else {
                String::new()
            };
            log::warn!("JetStream {what} for '{}': {}{more}", stream.label(), refusal.reason());
        }
    }
}

/// What a stream counts against the limits on storage. Messages in flight may be about to push out
/// older ones, but never take it past its `max_bytes`.
pub(super) fn charge(stream: &Stream, in_flight: u64) -> u64 {
    let stored = stream.log.bytes();
    (stored + in_flight).min(limit(stream.config().max_bytes).unwrap_or(u64::MAX).max(stored))
}

/// Takes the room for a message in the account, on the server and on the disk.
pub(super) fn reserve(
    stream: &mut Stream,
    out: &mut impl Outlet,
    message: Message<'_>,
    in_flight: u64,
) -> Result<(), Refusal> {
    let Message { subject, headers, payload, .. } = message;
    out.disk_trouble().map_or(Ok(()), Err)?;
    out.admit(
        charge(stream, in_flight + stream.log.counted_len(subject, headers, payload))
            - charge(stream, in_flight),
    )?;
    reserve_on_disk(stream, out, message)
}

/// As [`reserve`], past the limits of the account and the server.
pub(super) fn reserve_uncounted(
    stream: &mut Stream,
    out: &mut impl Outlet,
    message: Message<'_>,
) -> Result<(), Refusal> {
    out.disk_trouble().map_or_else(|| reserve_on_disk(stream, out, message), Err)
}

fn reserve_on_disk(
    stream: &mut Stream,
    out: &mut impl Outlet,
    Message { subject, headers, payload, .. }: Message<'_>,
) -> Result<(), Refusal> {
    let len = record::stored_len(subject, headers, payload);
    let reserved = out
        .make_room(len, if headers.is_empty() { 0 } else { STATE_FOR_HEADERS })
        .and_then(|()| stream.log.reserve(len));
    reserved.map_err(|error| {
        let fault = Fault::new("take space for the message", &error);
        if fault.is_full {
            out.report_full_disk();
        }
        disk_refusal(&fault)
    })
}

/// A message's headers, and those that say where it is stored.
pub(super) fn stored_at<'a>(record: &Record<'_>, stream: &str, buffer: &'a mut Vec<u8>) -> Block<'a> {
    Block::extending(record.headers, buffer)
        .with("Nats-Stream", stream.as_bytes())
        .with("Nats-Subject", record.subject)
        .with_number("Nats-Sequence", record.seq)
        .with_text("Nats-Time-Stamp", Timestamp(record.time))
}
