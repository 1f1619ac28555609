//! The rules that a message must meet, in nats-server's order.

use std::borrow::Cow;

use gannet_reason::{Code, Refusal};
use gannet_schema::{StreamConfig, Ttl};
use gannet_store::{Filter, SubjectIndex, record};
use gannet_wire::Message;

use super::{Origin, Verdict, counter, timed};
use crate::headers::{Directives, Rollup};
use crate::leader::{Leader, Outlet};
use crate::state::IdHash;
use crate::{MAX_SEQ, Stream, limit};

const MAX_HEADERS: usize = u16::MAX as usize;
/// The ids that one stream remembers, at about 45 bytes each.
const MOST_IDS: usize = 200_000_000;

/// What a message's headers must meet. The first rule that is broken names the refusal.
#[derive(Clone, Copy)]
enum Rule {
    Increment,
    HasIncrement,
    StreamName,
    /// A TTL needs a stream that allows them.
    TtlAllowed,
    /// So does one that cannot be read.
    TtlHeaderAllowed,
    TtlValid,
    SubjectSequence,
    LastSequence,
    Schedule,
    NoSource,
    NewId,
    LastId,
    Rollup,
}

impl Rule {
    /// nats-server has one order for a message on its own, and another for one in a batch.
    fn order(origin: Origin) -> &'static [Self] {
        use Rule::*;
        match origin {
            Origin::Client | Origin::Errand | Origin::DryRun => &[
                Increment,
                StreamName,
                TtlAllowed,
                SubjectSequence,
                LastSequence,
                Schedule,
                NoSource,
                NewId,
                LastId,
                Rollup,
                HasIncrement,
                TtlValid,
            ],
            Origin::Batch | Origin::FastBatch => &[
                Increment,
                StreamName,
                TtlHeaderAllowed,
                TtlValid,
                NewId,
                NoSource,
                HasIncrement,
                LastSequence,
                SubjectSequence,
                Schedule,
                Rollup,
                LastId,
            ],
            // It has been through the rest already, here or where it came from.
            Origin::Source | Origin::Schedule => &[NewId],
            Origin::Copy { .. } | Origin::Marker => &[],
        }
    }
}

fn require(is_met: bool, code: Code) -> Result<(), Verdict> {
    if is_met { Ok(()) } else { Err(Refusal::new(code).into()) }
}

fn wrong_sequence(header: &str, expected: &[u8], of: &str, actual: u64) -> Verdict {
    let cause = format!("{header} is {}, but the last sequence of {of} is {actual}", text(expected));
    Refusal::new(Code::StreamWrongLastSequence).detail(actual).cause(cause).into()
}

fn overtaken() -> Verdict {
    let refusal = Refusal::new(Code::StreamWrongLastSequenceConstant)
        .cause("an earlier message of the batch changes the expected sequence");
    refusal.fix("put the expectation on the first message that it concerns").into()
}

fn store_failed(text: &str) -> Refusal {
    Refusal::new(Code::StreamStoreFailed).detail(text)
}

pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// An expected sequence. One that is no number equals none.
fn number(value: &[u8]) -> u64 {
    text(value).parse().unwrap_or(u64::MAX)
}

pub(super) fn check_size(config: &StreamConfig, message: Message<'_>, origin: Origin) -> Result<(), Refusal> {
    let (headers, size) = (message.headers.len(), message.headers.len() + message.payload.len());
    if config.sealed {
        return Err(Code::StreamSealed.into());
    }
    if let Some(most) =
        limit(config.max_msg_size.into()).filter(|&most| size as u64 > most && origin != Origin::Marker)
    {
        return Err(Refusal::new(Code::StreamMessageExceedsMaximum)
            .cause(format_args!("the message has {size} bytes, {headers} of them in headers"))
            .limit("max_msg_size", most, size as u64)
            .fix("send a smaller message, or raise the stream's max_msg_size"));
    }
    if headers > MAX_HEADERS {
        return Err(Refusal::new(Code::StreamHeaderExceedsMaximum)
            .cause(format_args!("the message has {headers} bytes of headers"))
            .limit("header size", MAX_HEADERS as u64, headers as u64)
            .fix("move data from the headers into the payload"));
    }
    Ok(())
}

fn check_fits_a_record(message: Message<'_>) -> Result<(), Refusal> {
    for (name, most, len) in [
        ("payload", record::MAX_PAYLOAD, message.payload.len()),
        ("subject", record::MAX_SUBJECT, message.subject.len()),
    ] {
        if len > most {
            let refusal =
                store_failed("message too large").cause(format_args!("no stream can hold so long a {name}"));
            return Err(refusal.limit(name, most as u64, len as u64).fix(format_args!("shorten the {name}")));
        }
    }
    Ok(())
}

fn check_stream_name(config: &StreamConfig, expected: &[u8]) -> Result<(), Refusal> {
    if expected.is_empty() || expected == config.name.as_bytes() {
        return Ok(());
    }
    let cause =
        format!("Nats-Expected-Stream is '{}', but '{}' takes this subject", text(expected), config.name);
    Err(Refusal::new(Code::StreamNotMatch).cause(cause))
}

fn check_rollup(
    config: &StreamConfig,
    directives: &Directives<'_>,
    undoes_batch: bool,
) -> Result<(), Refusal> {
    let failed =
        |text: String, fix| Err(Refusal::new(Code::StreamRollupFailed).detail(&text).cause(text).fix(fix));
    match directives.rollup() {
        Ok(None) => Ok(()),
        _ if !config.allow_rollup_hdrs || config.deny_purge => failed(
            "rollup not permitted".into(),
            "set the stream's allow_rollup_hdrs, or leave Nats-Rollup out",
        ),
        Ok(Some(_)) if undoes_batch => Err(late_rollup(&text(directives.rollup).to_lowercase())),
        Ok(Some(_)) => Ok(()),
        Err(value) => {
            failed(format!("rollup value invalid: {:?}", text(value).to_lowercase()), "give sub or all")
        }
    }
}

fn late_rollup(kind: &str) -> Refusal {
    let text = format!("batch rollup {kind} invalid");
    Refusal::new(Code::StreamRollupFailed).detail(&text).cause(text).fix("put the roll-up first")
}

impl Leader {
    /// A header that asks for what the stream does not do is refused, as storing it would hide that.
    pub(super) fn check_headers(
        &self,
        stream: &mut Stream,
        out: &impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
        origin: Origin,
    ) -> Result<(), Verdict> {
        let (ttl, subject) = (Ttl::parse(directives.ttl), message.subject);
        for rule in Rule::order(origin) {
            let config = stream.config();
            match rule {
                Rule::Increment => counter::check_increment(config, message, directives)?,
                Rule::HasIncrement => require(
                    !config.allow_msg_counter || !directives.increment.is_empty(),
                    Code::MessageIncrMissing,
                )?,
                Rule::StreamName => check_stream_name(config, directives.expected_stream)?,
                Rule::TtlAllowed => {
                    require(config.allow_msg_ttl || !matches!(ttl, Ok(Some(_))), Code::MessageTtlDisabled)?
                }
                Rule::TtlHeaderAllowed => {
                    require(config.allow_msg_ttl || matches!(ttl, Ok(None)), Code::MessageTtlDisabled)?
                }
                Rule::TtlValid => ttl.as_ref().map(drop).map_err(Refusal::clone)?,
                Rule::SubjectSequence => self.check_subject_sequence(stream, subject, directives, origin)?,
                Rule::LastSequence => {
                    self.check_last_sequence(stream, directives.expected_last_seq, origin)?
                }
                Rule::Schedule => {
                    timed::check_schedule(stream, subject, directives, out.now())?;
                    self.check_schedule_spares_flight(subject, directives, origin)?
                }
                Rule::NoSource => require(directives.source.is_empty(), Code::MessageSourceHdrNotAllowed)?,
                Rule::NewId => self.check_new_id(stream, out, directives)?,
                Rule::LastId => self.check_last_id(stream, directives.expected_last_msg_id)?,
                Rule::Rollup => check_rollup(
                    config,
                    directives,
                    origin == Origin::Batch && self.would_roll_up_flight(subject, directives),
                )?,
            }
        }
        Ok(())
    }

    /// A schedule empties its own subject, and a cancellation the schedule's.
    fn check_schedule_spares_flight(
        &self,
        subject: &[u8],
        directives: &Directives<'_>,
        origin: Origin,
    ) -> Result<(), Verdict> {
        let is_in_flight = |subject: &[u8]| !subject.is_empty() && self.ahead.last_of(subject).is_some();
        if origin != Origin::Batch {
            if is_in_flight(directives.scheduler) { Err(Verdict::Wait) } else { Ok(()) }
        } else if is_in_flight(directives.scheduler) {
            let refusal = Refusal::new(Code::MessageSchedulesSchedulerInvalid);
            Err(refusal.cause("the batch itself has a message on Nats-Scheduler").fix("cancel first").into())
        } else if !directives.schedule.is_empty() && is_in_flight(subject) {
            Err(late_rollup("sub").into())
        } else {
            Ok(())
        }
    }

    /// In a batch, a roll-up must not take away the batch's own messages.
    fn would_roll_up_flight(&self, subject: &[u8], directives: &Directives<'_>) -> bool {
        match directives.rollup() {
            Ok(Some(Rollup::Subject)) => self.ahead.last_of(subject).is_some(),
            _ => self.ahead.count > 0,
        }
    }

    fn check_subject_sequence(
        &self,
        stream: &mut Stream,
        subject: &[u8],
        directives: &Directives<'_>,
        origin: Origin,
    ) -> Result<(), Verdict> {
        let Directives { expected_subject_seq: expected, expected_subject, .. } = *directives;
        if expected.is_empty() {
            return require(expected_subject.is_empty(), Code::StreamExpectedLastSeqPerSubjectInvalid);
        }
        let subject = if expected_subject.is_empty() { subject } else { expected_subject };
        let has_wildcards = gannet_subject::has_wildcards(subject);
        match origin {
            Origin::Batch if self.ahead.last_of(subject).is_some() => return Err(overtaken()),
            Origin::Batch => {}
            _ if (has_wildcards && self.ahead.count > 0) || self.ahead.last_of(subject).is_some() => {
                return Err(Verdict::Wait);
            }
            _ => {}
        }
        let last = match stream.log.subjects().find(subject) {
            _ if has_wildcards => {
                stream.log.previous_matching(MAX_SEQ, &Filter::new([subject]))?.map(|last| last.seq)
            }
            Some(id) => stream.log.last_seq_of(id)?,
            None => None,
        };
        match last.unwrap_or(0) {
            last if last == number(expected) => Ok(()),
            last => {
                Err(wrong_sequence("Nats-Expected-Last-Subject-Sequence", expected, &text(subject), last))
            }
        }
    }

    fn check_last_sequence(&self, stream: &Stream, expected: &[u8], origin: Origin) -> Result<(), Verdict> {
        match self.last_seq(stream) {
            _ if expected.is_empty() => Ok(()),
            last if last != number(expected) => {
                Err(wrong_sequence("Nats-Expected-Last-Sequence", expected, "the stream", last))
            }
            _ if origin == Origin::Batch && self.ahead.count > 0 => Err(overtaken()),
            _ => Ok(()),
        }
    }

    fn check_new_id(
        &self,
        stream: &Stream,
        out: &impl Outlet,
        directives: &Directives<'_>,
    ) -> Result<(), Verdict> {
        if !directives.msg_id.is_empty() && stream.config().duplicate_window > 0 {
            let id = IdHash::of(directives.msg_id, stream.log.group());
            let expired = out.now().max(self.flight.time).saturating_sub(stream.config().duplicate_window);
            let stored = || stream.ids.get(id).filter(|seen| seen.time > expired).map(|seen| seen.seq);
            if let Some(seq) = self.ahead.seq_of_id(id).or_else(stored) {
                return Err(Verdict::Duplicate(seq));
            }
            if stream.ids.len() >= MOST_IDS {
                let refusal = Refusal::new(Code::StreamTooManyRequests)
                    .cause("the duplicate window holds too many ids");
                return Err(refusal
                    .limit("ids", MOST_IDS as u64, stream.ids.len() as u64)
                    .fix("shorten duplicate_window")
                    .into());
            }
        }
        Ok(())
    }

    fn check_last_id(&self, stream: &Stream, expected: &[u8]) -> Result<(), Verdict> {
        let last = if self.ahead.count > 0 { &self.ahead.last_msg_id } else { &stream.last_msg_id };
        if !expected.is_empty() && expected != last {
            let cause = format!(
                "Nats-Expected-Last-Msg-Id is '{}', but the last id is '{}'",
                text(expected),
                text(last)
            );
            return Err(Refusal::new(Code::StreamWrongLastMsgId).detail(text(last)).cause(cause).into());
        }
        Ok(())
    }

    /// Messages in flight are counted as if they replaced nothing. If that is too much, the exact
    /// answer waits for them; within a batch it cannot, and the count stands. As in nats-server, a batch
    /// gets no room from what it replaces.
    pub(super) fn check_discard_new(
        &self,
        stream: &mut Stream,
        message: Message<'_>,
        directives: &Directives<'_>,
        origin: Origin,
    ) -> Result<(), Verdict> {
        let (config, len) =
            (stream.config(), stream.log.counted_len(message.subject, message.headers, message.payload));
        let (count, bytes) =
            (stream.log.count() + self.ahead.count, stream.log.bytes() + self.flight.bytes + len);
        let over_count = limit(config.max_msgs).filter(|&most| count >= most);
        let over_bytes = limit(config.max_bytes).filter(|&most| bytes > most);
        let (is_over, per_subject) = (
            over_count.or(over_bytes).is_some(),
            config.discard_new_per_subject && directives.rollup.is_empty(),
        );
        // What nobody wants takes no room, unless a consumer in flight comes to want it.
        let is_dropped = || {
            matches!(origin, Origin::Client | Origin::Errand)
                && self.consumers_in_flight.is_empty()
                && !stream.would_keep(message.subject)
        };
        if (!is_over && !per_subject) || is_dropped() {
            return Ok(());
        }
        let is_in_flight = self.ahead.last_of(message.subject).is_some();
        if origin != Origin::Batch && ((is_over && self.ahead.count > 0) || is_in_flight) {
            return Err(Verdict::Wait);
        }
        let full = |text, name, most, present| {
            let refusal = store_failed(text)
                .cause("the stream is full, and its discard policy is new")
                .limit(name, most, present);
            Err(refusal.fix(format_args!("remove messages, raise {name}, or set discard to old")).into())
        };
        let id = stream.log.subjects().find(message.subject);
        let own = id.map_or(0, |id| stream.log.subjects().tally(id).count)
            + if is_in_flight { self.flight.count_on(message.subject, stream.log.group()) } else { 0 };
        let replaced = match (limit(config.max_msgs_per_subject).filter(|&most| own >= most), id) {
            (Some(most), _) if per_subject => {
                return full("maximum messages per subject exceeded", "max_msgs_per_subject", most, own);
            }
            (Some(_), Some(id)) if !matches!(origin, Origin::Batch | Origin::FastBatch) => {
                stream.log.first_of(id)?
            }
            _ => None,
        };
        match (over_count, over_bytes) {
            (Some(most), _) if replaced.is_none() => {
                full("maximum messages exceeded", "max_msgs", most, count)
            }
            (_, Some(most)) if replaced.is_none_or(|replaced| replaced.len < len) => {
                full("maximum bytes exceeded", "max_bytes", most, bytes)
            }
            _ => Ok(()),
        }
    }

    pub(in crate::leader) fn check_capacity(
        &self,
        stream: &Stream,
        message: Message<'_>,
        origin: Origin,
    ) -> Result<(), Refusal> {
        check_fits_a_record(message)?;
        let last = self.last_seq(stream);
        let seq = if let Origin::Copy { seq, .. } = origin { seq } else { last + 1 };
        if (last + 1..=MAX_SEQ).contains(&seq) && stream.log.subjects().has_room() {
            return Ok(());
        }
        let refusal = store_failed("stream is exhausted").cause(format_args!(
            "the stream has no room for sequence {seq} behind {last}, or for another subject"
        ));
        Err(refusal.fix("use a new stream"))
    }
}
