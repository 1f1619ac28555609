//! Decides a publish before it reaches the log. A refused message takes no sequence.

use std::hash::BuildHasher;
use std::io;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use gannet_reason::{Code, Refusal};
use gannet_schema::{Discard, PersistMode, StreamConfig};
use gannet_store::record::{self, Record};
use gannet_store::{Fault, Filter, SubjectIndex};
use gannet_wire::Message;

use super::flight::{Behind, Receipt};
use super::{Gate, Held, Kept, Leader, Outlet};
use crate::headers::{Directives, Rollup};
use crate::op::Op;
use crate::state::{IdHash, Stream};
use crate::{MAX_SEQ, limit};

const MAX_HEADERS: usize = u16::MAX as usize;
/// Further publishes wait while this much is on its way to the disk.
const MOST_IN_FLIGHT: u64 = 8 << 20;
/// The ids that one stream remembers, at about 45 bytes each.
const MOST_IDS: usize = 200_000_000;

/// What the messages in flight add to the stream.
#[derive(Default)]
pub(super) struct Ahead {
    /// How many there are.
    count: u64,
    last_seq: u64,
    last_msg_id: Vec<u8>,
    ids: HashMap<IdHash, u64>,
    /// The last sequence for each subject's hash. A collision only makes a publish wait.
    subjects: HashMap<u64, u64>,
    hasher: RandomState,
}

impl Ahead {
    pub fn catch_up(&mut self, applied_seq: u64) {
        self.count = self.last_seq.saturating_sub(applied_seq);
        // Pruned only when mostly stale, so that a message pays for a few visits at most.
        prune(&mut self.ids, self.count, applied_seq);
        prune(&mut self.subjects, self.count, applied_seq);
    }

    fn has_subject(&self, subject: &[u8], applied_seq: u64) -> bool {
        self.count > 0
            && self.subjects.get(&self.hasher.hash_one(subject)).is_some_and(|&seq| seq > applied_seq)
    }
}

fn prune<K: Eq + std::hash::Hash>(map: &mut HashMap<K, u64>, in_flight: u64, applied_seq: u64) {
    if map.len() as u64 > 2 * in_flight {
        map.retain(|_, seq| *seq > applied_seq);
        map.shrink_to(2048.max(4 * in_flight as usize));
    }
}

/// Why a publish is not stored now.
enum Verdict {
    /// The answer depends on what is in flight.
    Wait,
    Duplicate(u64),
    Refused(Refusal),
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for Verdict {
    fn from(error: io::Error) -> Self {
        Self::Refused(disk_refusal(&Fault::new("read the stream", &error)))
    }
}

/// The refusal for a full or failing disk.
pub fn disk_refusal(fault: &Fault) -> Refusal {
    let fix = if fault.is_full {
        "free some space, or purge or delete a stream; no restart is needed"
    } else {
        "check the disk and the server's log"
    };
    let text =
        if fault.is_full { "no space left on device".to_owned() } else { format!("storage failed: {fault}") };
    Refusal::new(Code::StreamStoreFailed).detail(text).cause(format_args!("the store {fault}")).fix(fix)
}

fn store_failed(text: &str) -> Refusal {
    Refusal::new(Code::StreamStoreFailed).detail(text)
}

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// An expected sequence. One that is no number equals none.
fn number(value: &[u8]) -> u64 {
    text(value).parse().unwrap_or(u64::MAX)
}

impl Leader {
    /// Takes a message on one of the stream's subjects.
    pub fn handle_publish(&mut self, stream: &mut Stream, out: &mut impl Outlet, mut message: Message<'_>) {
        if stream.config().no_ack {
            message.reply = b"";
        }
        let must_hold = self.must_hold();
        if !must_hold && self.try_publish(stream, out, message) {
            return;
        }
        if !must_hold {
            self.gate = Gate::UntilProgress;
        }
        let kept = Kept::new(message);
        match self.check_room(kept.bytes.len()) {
            Ok(()) => {
                self.held_bytes += kept.bytes.len() as u64;
                self.held.push_back(Held::Publish(kept));
            }
            Err(refusal) => {
                self.warn(stream, out, &refusal);
                self.send_receipt(out, message.reply, &Receipt::Refused(refusal));
            }
        }
    }

    /// False if it must be tried again when an entry has been applied.
    pub(super) fn try_publish(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> bool {
        let (directives, len) = (
            Directives::read(message.headers),
            record::stored_len(message.subject, message.headers, message.payload),
        );
        let receipt = match self.decide(stream, out, message, &directives, len) {
            Ok(()) => match reserve(stream, out, len) {
                Ok(()) => Receipt::Stored(self.propose_message(stream, out, message, &directives, len)),
                // Not behind the entries in flight: a disk that is full may hold them up.
                Err(refusal) => {
                    self.warn(stream, out, &refusal);
                    self.send_receipt(out, message.reply, &Receipt::Refused(refusal));
                    return true;
                }
            },
            Err(Verdict::Wait) => return false,
            Err(Verdict::Duplicate(seq)) => Receipt::Duplicate(seq),
            Err(Verdict::Refused(refusal)) => {
                self.warn(stream, out, &refusal);
                Receipt::Refused(refusal)
            }
        };
        if stream.config().persist_mode == PersistMode::Async {
            self.send_receipt(out, message.reply, &receipt);
        } else {
            self.receipt(out, Behind::Changes, message.reply, receipt);
        }
        true
    }

    fn decide(
        &self,
        stream: &mut Stream,
        out: &impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
        len: usize,
    ) -> Result<(), Verdict> {
        if self.flight.bytes >= MOST_IN_FLIGHT || self.check_answers().is_err() {
            return Err(Verdict::Wait);
        }
        check_size(stream.config(), message)?;
        if !message.headers.is_empty() {
            check_features(stream.config(), directives)?;
            self.check_sequences(stream, message.subject, directives)?;
            self.check_ids(stream, out, directives)?;
            check_rollup(stream.config(), directives)?;
        }
        if stream.config().discard == Discard::New {
            self.check_discard_new(stream, message.subject, directives, len as u64)?;
        }
        if self.last_seq(stream) >= MAX_SEQ || !stream.log.subjects().has_room() {
            let refusal = store_failed("stream is exhausted")
                .cause("the stream is out of sequences or of room for subjects");
            return Err(refusal.fix("publish to a new stream").into());
        }
        Ok(())
    }

    fn last_seq(&self, stream: &Stream) -> u64 {
        self.ahead.last_seq.max(stream.log.last_seq())
    }

    fn check_sequences(
        &self,
        stream: &mut Stream,
        subject: &[u8],
        directives: &Directives<'_>,
    ) -> Result<(), Verdict> {
        let wrong = |header: &'static str, expected: &[u8], of: &str, actual: u64| {
            let cause = format!("{header} is {}, but the last sequence of {of} is {actual}", text(expected));
            Err(Refusal::new(Code::StreamWrongLastSequence).detail(actual).cause(cause).into())
        };
        if !directives.expected_subject_seq.is_empty() {
            let subject =
                if directives.expected_subject.is_empty() { subject } else { directives.expected_subject };
            let last = self.last_seq_of(stream, subject)?;
            if last != number(directives.expected_subject_seq) {
                return wrong(
                    "Nats-Expected-Last-Subject-Sequence",
                    directives.expected_subject_seq,
                    &text(subject),
                    last,
                );
            }
        } else if !directives.expected_subject.is_empty() {
            return Err(Refusal::new(Code::StreamExpectedLastSeqPerSubjectInvalid).into());
        }
        if !directives.expected_last_seq.is_empty()
            && number(directives.expected_last_seq) != self.last_seq(stream)
        {
            return wrong(
                "Nats-Expected-Last-Sequence",
                directives.expected_last_seq,
                "the stream",
                self.last_seq(stream),
            );
        }
        Ok(())
    }

    /// 0 if the subject or filter has no message.
    fn last_seq_of(&self, stream: &mut Stream, subject: &[u8]) -> Result<u64, Verdict> {
        let has_wildcards = gannet_subject::has_wildcards(subject);
        if (has_wildcards && self.ahead.count > 0) || self.ahead.has_subject(subject, stream.log.last_seq()) {
            return Err(Verdict::Wait);
        }
        let last = match stream.log.subjects().find(subject) {
            _ if has_wildcards => {
                stream.log.previous_matching(MAX_SEQ, &Filter::new([subject]))?.map(|last| last.seq)
            }
            Some(id) => stream.log.last_seq_of(id)?,
            None => None,
        };
        Ok(last.unwrap_or(0))
    }

    fn check_ids(
        &self,
        stream: &Stream,
        out: &impl Outlet,
        directives: &Directives<'_>,
    ) -> Result<(), Verdict> {
        if !directives.msg_id.is_empty() {
            let id = IdHash::of(directives.msg_id, stream.log.group());
            let in_flight = self.ahead.ids.get(&id).copied().filter(|&seq| seq > stream.log.last_seq());
            let expired = out.now().max(self.flight.time).saturating_sub(stream.config().duplicate_window);
            let stored = || stream.ids.get(id).filter(|seen| seen.time > expired).map(|seen| seen.seq);
            if let Some(seq) = in_flight.or_else(stored) {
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
        let (expected, last) = (
            directives.expected_last_msg_id,
            if self.ahead.count > 0 { &self.ahead.last_msg_id } else { &stream.last_msg_id },
        );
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
    /// answer waits for them.
    fn check_discard_new(
        &self,
        stream: &mut Stream,
        subject: &[u8],
        directives: &Directives<'_>,
        len: u64,
    ) -> Result<(), Verdict> {
        let config = stream.config();
        let (count, bytes) =
            (stream.log.count() + self.ahead.count, stream.log.bytes() + self.flight.bytes + len);
        let over_count = limit(config.max_msgs).filter(|&most| count >= most);
        let over_bytes = limit(config.max_bytes).filter(|&most| bytes > most);
        let per_subject = config.discard_new_per_subject && directives.rollup.is_empty();
        if over_count.is_none() && over_bytes.is_none() && !per_subject {
            return Ok(());
        }
        let is_over = over_count.or(over_bytes).is_some();
        if (is_over && self.ahead.count > 0) || self.ahead.has_subject(subject, stream.log.last_seq()) {
            return Err(Verdict::Wait);
        }
        let full = |text, name, most, present| {
            let refusal = store_failed(text)
                .cause("the stream is full, and its discard policy is new")
                .limit(name, most, present);
            Err(refusal.fix(format_args!("remove messages, raise {name}, or set discard to old")).into())
        };
        let id = stream.log.subjects().find(subject);
        let own = id.map_or(0, |id| stream.log.subjects().tally(id).count);
        let replaced = match (limit(config.max_msgs_per_subject).filter(|&most| own >= most), id) {
            (Some(most), _) if per_subject => {
                return full("maximum messages per subject exceeded", "max_msgs_per_subject", most, own);
            }
            (Some(_), Some(id)) => stream.log.first_of(id)?,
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

    fn propose_message(
        &mut self,
        stream: &Stream,
        out: &impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
        len: usize,
    ) -> u64 {
        let (Message { subject, headers, payload, .. }, group) = (message, stream.log.group());
        self.flight.open(len);
        // Each message has a time of its own, so that a consumer can start exactly at one.
        self.flight.time = out.now().max(self.flight.time + 1);
        let (seq, time) = (self.last_seq(stream) + 1, self.flight.time);
        Record { seq, time, subject, headers, payload }.encode(group, &mut self.flight.bulk);
        self.flight.bytes += len as u64;
        self.flight.push(Op::Append { first: seq, count: 1 });

        let ahead = &mut self.ahead;
        (ahead.count, ahead.last_seq) = (ahead.count + 1, seq);
        ahead.subjects.insert(ahead.hasher.hash_one(subject), seq);
        ahead.last_msg_id.clear();
        if !directives.msg_id.is_empty() {
            ahead.last_msg_id.extend_from_slice(directives.msg_id);
            ahead.ids.insert(IdHash::of(directives.msg_id, group), seq);
        }
        if directives.rollup() == Ok(Some(Rollup::All)) {
            self.barrier();
        }
        seq
    }

    /// Logs a refusal that an operator should hear of. Those that are a client's normal fare, such as
    /// a lost race for a sequence, are for debugging only.
    fn warn(&mut self, stream: &Stream, out: &impl Outlet, refusal: &Refusal) {
        let (throttle, what) = match refusal.code() {
            Code::StreamMessageExceedsMaximum | Code::StreamHeaderExceedsMaximum => {
                (&mut self.size_warnings, "message size exceeds limits")
            }
            Code::StreamStoreFailed | Code::StreamTooManyRequests => {
                (&mut self.other_warnings, "refused a message")
            }
            _ => return log::debug!("JetStream refused a message for '{}': {refusal}", stream.label()),
        };
        match throttle.admit_nanos(out.now() as u64) {
            Some(0) => log::warn!("JetStream {what} for '{}': {}", stream.label(), refusal.reason()),
            Some(more) => log::warn!(
                "JetStream {what} for '{}': {} ({more} more since the last warning)",
                stream.label(),
                refusal.reason()
            ),
            None => {}
        }
    }
}

fn reserve(stream: &mut Stream, out: &mut impl Outlet, len: usize) -> Result<(), Refusal> {
    out.admit(len)?;
    stream.log.reserve(len).map_err(|error| disk_refusal(&Fault::new("take space for the message", &error)))
}

fn check_size(config: &StreamConfig, message: Message<'_>) -> Result<(), Refusal> {
    let (headers, size) = (message.headers.len(), message.headers.len() + message.payload.len());
    if config.sealed {
        return Err(Code::StreamSealed.into());
    }
    if let Some(most) = limit(config.max_msg_size.into()).filter(|&most| size as u64 > most) {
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

/// Refuses headers that ask for what the stream does not do, as storing them would hide that.
fn check_features(config: &StreamConfig, directives: &Directives<'_>) -> Result<(), Refusal> {
    let expected = directives.expected_stream;
    let code = match () {
        _ if !directives.batch_id.is_empty() => Code::AtomicPublishDisabled,
        _ if !directives.increment.is_empty() => Code::MessageIncrDisabled,
        _ if !expected.is_empty() && expected != config.name.as_bytes() => {
            let cause = format!(
                "Nats-Expected-Stream is '{}', but '{}' takes this subject",
                text(expected),
                config.name
            );
            return Err(Refusal::new(Code::StreamNotMatch).cause(cause));
        }
        _ if !matches!(directives.ttl, b"" | b"0" | b"0s") => Code::MessageTtlDisabled,
        _ if !directives.schedule.is_empty() => Code::MessageSchedulesDisabled,
        _ if !directives.scheduler.is_empty() => Code::MessageSchedulesSchedulerInvalid,
        _ if !directives.source.is_empty() => Code::MessageSourceHdrNotAllowed,
        _ => return Ok(()),
    };
    Err(code.into())
}

fn check_rollup(config: &StreamConfig, directives: &Directives<'_>) -> Result<(), Refusal> {
    let failed =
        |text: String, fix| Err(Refusal::new(Code::StreamRollupFailed).detail(&text).cause(text).fix(fix));
    match directives.rollup() {
        Ok(None) => Ok(()),
        _ if !config.allow_rollup_hdrs || config.deny_purge => failed(
            "rollup not permitted".into(),
            "set the stream's allow_rollup_hdrs, or leave Nats-Rollup out",
        ),
        Ok(Some(_)) => Ok(()),
        Err(value) => {
            failed(format!("rollup value invalid: {:?}", text(value).to_lowercase()), "give sub or all")
        }
    }
}
