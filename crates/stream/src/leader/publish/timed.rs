//! The messages that a stream makes itself when their time comes: scheduled ones, and delete markers.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use gannet_reason::{Code, Refusal};
use gannet_schema::{SECOND, Schedule, StreamConfig, Timestamp, Ttl, format_duration};
use gannet_store::{MessageLog, SubjectIndex};
use gannet_wire::Message;

use super::checks::text;
use super::{Origin, Verdict};
use crate::Stream;
use crate::headers::{Block, Directives};
use crate::leader::{Gate, Kept, Leader, Outlet};
use crate::op::Op;

/// How many of each kind are made in one turn.
const IN_A_TURN: usize = 1024;

/// What the leader has begun, and the log does not show yet.
#[derive(Default)]
pub(in crate::leader) struct Timed {
    /// Schedules by their time and sequence, each with the time at which to try it again.
    fired: BTreeMap<(i64, u64), i64>,
    /// Overdue messages whose marker or deletion is in flight.
    ending: BTreeSet<u64>,
}

/// Writes the headers that are stored in place of the given ones, if they differ.
pub(super) fn amend(
    config: &StreamConfig,
    headers: &[u8],
    directives: &Directives<'_>,
    buffer: &mut Vec<u8>,
) -> bool {
    // A message that went before an earlier marker would leave that marker as its subject's last word.
    let shortest = (config.subject_delete_marker_ttl / SECOND) as u64;
    let is_too_short = config.max_msgs_per_subject != 1
        && shortest > 0
        && matches!(Ttl::parse(directives.ttl), Ok(Some(Ttl::Seconds(seconds))) if seconds < shortest);
    let needs_rollup =
        config.allow_msg_schedules && !directives.schedule.is_empty() && directives.rollup.is_empty();
    if is_too_short || needs_rollup {
        let mut block = Block::without(headers, if is_too_short { &["Nats-TTL:"] } else { &[] }, buffer);
        block = block.with_any("Nats-Rollup", if needs_rollup { b"sub" } else { b"" });
        if is_too_short { block.with_number("Nats-TTL", shortest) } else { block }.finish();
    }
    is_too_short || needs_rollup
}

pub(super) fn check_schedule(
    stream: &mut Stream,
    subject: &[u8],
    directives: &Directives<'_>,
    now: i64,
) -> Result<(), Verdict> {
    if !directives.schedule.is_empty() {
        check_new_schedule(stream.config(), subject, directives, now)?;
    }
    if directives.schedule_next.is_empty() && directives.scheduler.is_empty() {
        return Ok(());
    }
    let invalid = |cause: &str| Err(Refusal::new(Code::MessageSchedulesSchedulerInvalid).cause(cause).into());
    let scheduler = directives.scheduler;
    if directives.schedule_next != b"purge"
        || scheduler == subject
        || !gannet_subject::is_valid_subject(scheduler)
    {
        return invalid(
            "only Nats-Schedule-Next: purge, with another subject in Nats-Scheduler, cancels a schedule",
        );
    }
    if !stream.config().allow_msg_schedules {
        return Err(Refusal::new(Code::MessageSchedulesDisabled).into());
    }
    match last_on(&mut stream.log, scheduler)? {
        Some(last) if Directives::read(last.message().headers).schedule.is_empty() => {
            invalid("the last message of Nats-Scheduler is no schedule")
        }
        _ => Ok(()),
    }
}

fn check_new_schedule(
    config: &StreamConfig,
    subject: &[u8],
    directives: &Directives<'_>,
    now: i64,
) -> Result<(), Refusal> {
    if !config.allow_msg_schedules {
        return Err(Code::MessageSchedulesDisabled.into());
    }
    Schedule::parse(directives.schedule, directives.time_zone(), now)?;
    let Directives { schedule_target: target, schedule_source: source, .. } = *directives;
    let is_another_of_its_own = |other: &[u8]| {
        other != subject
            && gannet_subject::is_valid_subject(other)
            && config.subjects.iter().any(|own| gannet_subject::matches(own.as_bytes(), other))
    };
    let foreign = |code, header, value| {
        Refusal::new(code)
            .cause(format_args!("{header} is '{}', which is not another subject of this stream", text(value)))
    };
    if Ttl::parse(directives.schedule_ttl).is_err() {
        Err(Code::MessageSchedulesTtlInvalid.into())
    } else if !matches!(directives.schedule_rollup, b"" | b"sub") {
        Err(Code::MessageSchedulesRollupInvalid.into())
    } else if !directives.schedule_ttl.is_empty() && !config.allow_msg_ttl {
        Err(Code::MessageTtlDisabled.into())
    } else if !is_another_of_its_own(target) {
        Err(foreign(Code::MessageSchedulesTargetInvalid, "Nats-Schedule-Target", target))
    } else if !source.is_empty() && (source == target || !is_another_of_its_own(source)) {
        Err(foreign(Code::MessageSchedulesSourceInvalid, "Nats-Schedule-Source", source))
    } else if !directives.rollup.is_empty() && !directives.rollup.eq_ignore_ascii_case(b"sub") {
        Err(Code::MessageSchedulesRollupInvalid.into())
    } else {
        Ok(())
    }
}

fn copy_of(log: &mut MessageLog, seq: u64) -> io::Result<Option<Kept>> {
    let record = log.read(seq, 0)?;
    Ok(record.map(|record| {
        Kept::new(Message {
            subject: record.subject,
            reply: b"",
            headers: record.headers,
            payload: record.payload,
        })
    }))
}

fn last_on(log: &mut MessageLog, subject: &[u8]) -> io::Result<Option<Kept>> {
    let Some(id) = log.subjects().find(subject) else { return Ok(None) };
    log.last_seq_of(id)?.map_or(Ok(None), |seq| copy_of(log, seq))
}

impl Leader {
    /// Proposes the markers and scheduled messages that are due. Returns when the next is.
    pub(in crate::leader) fn make_timed(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
    ) -> Option<i64> {
        // A barrier ends with an entry, and so with another turn.
        if self.gate == Gate::UntilRelease {
            return None;
        }
        let markers = self.mark_overdue(stream, out).is_err().then(|| out.now() + SECOND);
        markers.into_iter().chain(self.fire_schedules(stream, out)).min()
    }

    fn mark_overdue(&mut self, stream: &mut Stream, out: &mut impl Outlet) -> io::Result<()> {
        self.timed.ending.retain(|seq| stream.overdue.contains(seq));
        let overdue: Vec<u64> = stream
            .overdue
            .iter()
            .take(IN_A_TURN)
            .filter(|seq| !self.timed.ending.contains(seq))
            .copied()
            .collect();
        for seq in overdue {
            let Some(message) = stream.log.locate(seq)? else { continue };
            let (subject, lifetime) = (
                stream.log.subjects().name(message.subject).to_vec(),
                stream.config().subject_delete_marker_ttl,
            );
            if self.ahead.last_of(&subject).is_some() {
                continue;
            }
            if lifetime > 0 && stream.log.subjects().tally(message.subject).count == 1 {
                let lifetime = format_duration(lifetime / SECOND * SECOND);
                let headers = format!(
                    "NATS/1.0\r\nNats-Marker-Reason: MaxAge\r\nNats-TTL: {lifetime}\r\nNats-Rollup: sub\r\n\r\n"
                );
                let marker = Message { subject: &subject, headers: headers.as_bytes(), ..Message::default() };
                let directives = Directives::read(marker.headers);
                if let Err(Verdict::Wait) = self.offer(stream, out, marker, &directives, Origin::Marker) {
                    break;
                }
            }
            // Whether or not a marker takes its place, it goes.
            self.stamp(out);
            self.flight.push(Op::Delete { seq, erase: false });
            self.timed.ending.insert(seq);
        }
        Ok(())
    }

    fn fire_schedules(&mut self, stream: &mut Stream, out: &mut impl Outlet) -> Option<i64> {
        let now = out.now();
        self.timed.fired.retain(|&key, &mut retry_at| retry_at > now && stream.schedules.contains(key));
        let waiting = stream.schedules.iter().filter(|key| !self.timed.fired.contains_key(key));
        let due: Vec<_> = waiting.take_while(|&(due, _)| due <= now).take(IN_A_TURN).collect();
        for (due, seq) in due {
            let retry_at = match self.fire(stream, out, due, seq) {
                Ok(()) => i64::MAX,
                Err(Verdict::Wait) => return None,
                Err(Verdict::Refused(refusal) | Verdict::NoRoom(refusal)) => {
                    self.warn(stream, out, b"", &refusal);
                    now + SECOND
                }
                Err(Verdict::Duplicate(_)) => now + SECOND,
            };
            self.timed.fired.insert((due, seq), retry_at);
        }
        let next =
            stream.schedules.iter().find(|key| !self.timed.fired.contains_key(key)).map(|(due, _)| due);
        next.into_iter().chain(self.timed.fired.values().copied().filter(|&time| time < i64::MAX)).min()
    }

    /// The message that is made says when the schedule is next due, so one entry does both.
    fn fire(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        due: i64,
        seq: u64,
    ) -> Result<(), Verdict> {
        let Some(stored) = copy_of(&mut stream.log, seq)? else { return Ok(()) };
        let (schedule, now) = (stored.message(), out.now());
        let directives = Directives::read(schedule.headers);
        if self.ahead.last_of(schedule.subject).is_some() {
            return Err(Verdict::Wait);
        }
        let rule = Schedule::parse(directives.schedule, directives.time_zone(), now)?;
        // Firings that a stopped server has missed are made up by one.
        let next = rule
            .next_after(due)
            .filter(|&next| next > now)
            .or_else(|| rule.next_after(now))
            .filter(|_| rule.repeats());
        let sample = last_on(&mut stream.log, directives.schedule_source)?;
        let (content, mut headers) = (sample.as_ref().map_or(schedule, Kept::message), Vec::new());
        let headers = Block::without(
            content.headers,
            &["Nats-Schedule", "Nats-Expected-", "Nats-Msg-Id:", "Nats-TTL:", "Nats-Rollup:"],
            &mut headers,
        )
        .with("Nats-Scheduler", schedule.subject)
        .with_text("Nats-Schedule-Next", next.map_or("purge".to_owned(), |next| Timestamp(next).to_string()))
        .with_any("Nats-TTL", directives.schedule_ttl)
        .with_any("Nats-Rollup", directives.schedule_rollup)
        .finish();
        let message =
            Message { subject: directives.schedule_target, reply: b"", headers, payload: content.payload };
        self.offer(stream, out, message, &Directives::read(headers), Origin::Schedule).map(drop)
    }
}
