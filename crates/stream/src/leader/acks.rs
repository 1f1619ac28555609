//! What clients answer to deliveries.

use gannet_schema::{Ack, AckPolicy, Event};
use gannet_store::SubjectIndex;
use gannet_wire::Message;

use super::flight::{Behind, Receipt};
use super::sender::Serving;
use super::{Leader, Outlet};
use crate::Stream;
use crate::op::{ConsumerId, Step};

/// A refused message counts as due this many nanoseconds ago, which leaves room to order a turn's refusals.
const NAK_HEAD_START: i64 = 1_000_000;

/// What a delivery's reply subject says: `….<deliveries>.<stream seq>.<consumer seq>.<time>.<pending>`.
#[derive(Clone, Copy)]
pub(super) struct Acked {
    deliveries: u64,
    pub seq: u64,
    pub consumer_seq: u64,
    pub time: i64,
    pub pending: u64,
}

impl Acked {
    pub fn parse(subject: &[u8]) -> Option<Self> {
        let mut numbers =
            subject.rsplit(|&byte| byte == b'.').map(|token| str::from_utf8(token).ok()?.parse::<u64>().ok());
        let (pending, time) = (numbers.next()?.unwrap_or(0), numbers.next()?.unwrap_or(0) as i64);
        let (consumer_seq, seq, deliveries) = (numbers.next()??, numbers.next()??, numbers.next()??);
        (seq > 0).then_some(Self { deliveries, seq, consumer_seq, time, pending })
    }
}

impl Leader {
    /// Takes a message on one of the consumer's ack subjects.
    pub fn handle_ack(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        id: ConsumerId,
        message: Message<'_>,
    ) {
        // Dropping an ack is safe, as the message comes again; and the disk has stalled if it comes to that.
        let Some(acked) = Acked::parse(message.subject).filter(|_| self.check_answers().is_ok()) else {
            return;
        };
        let Some(mut serving) = self.serving(stream, out, id) else { return };
        let ack = Ack::parse(message.payload);
        let is_taken = serving.take_ack(acked, ack);
        if let Ack::Next { pull } = ack {
            self.handle_pull(stream, out, id, Message { payload: pull, headers: b"", ..message });
        } else if is_taken {
            self.receipt(out, Behind::Everything, message.reply, Receipt::Acked);
        }
        stream.wake(id);
    }
}

impl<O: Outlet> Serving<'_, O> {
    /// False if the ack is for a message that this consumer cannot have delivered.
    fn take_ack(&mut self, acked: Acked, ack: Ack<'_>) -> bool {
        let Acked { deliveries, seq, consumer_seq, .. } = acked;
        let (stream, consumer, unacked) = (
            self.stream.name.as_str(),
            self.config.name.as_str(),
            self.view.progress.unacked.get(&seq).copied(),
        );
        self.sender.active_at = self.now;
        match (ack, unacked) {
            (Ack::Done | Ack::Next { .. }, _) => {
                if let Some(unacked) = unacked.filter(|_| self.sender.is_sampled(self.out)) {
                    let ack_time = self.now.saturating_sub(unacked.since);
                    self.out.announce(Event::AckMetric {
                        stream,
                        consumer,
                        consumer_seq,
                        stream_seq: seq,
                        ack_time,
                        deliveries,
                    });
                }
                return self.acknowledge(seq);
            }
            (Ack::Term { reason }, _) => {
                let reason = &String::from_utf8_lossy(reason);
                self.out.announce(Event::Terminated {
                    stream,
                    consumer,
                    consumer_seq,
                    stream_seq: seq,
                    deliveries,
                    reason,
                });
                return self.acknowledge(seq);
            }
            (Ack::Nak { delay }, Some(unacked)) => {
                self.out.announce(Event::Nak { stream, consumer, consumer_seq, stream_seq: seq, deliveries });
                let wait = self.view.deadlines.wait_after(unacked.deliveries);
                if delay == 0 && unacked.since.saturating_add(wait) <= self.now {
                    return true;
                }
                // Refused messages come again in the order of their refusals, also within one turn.
                self.sender.last_nak = (self.now - NAK_HEAD_START).max(self.sender.last_nak + 1);
                let due = if delay > 0 { self.now.saturating_add(delay) } else { self.sender.last_nak };
                self.step(Step::Rewait { seq, since: due.saturating_sub(wait) });
            }
            (Ack::Progress, Some(unacked)) => {
                // A client's timer may report progress once more after it has refused the message.
                let due = unacked.since.saturating_add(self.view.deadlines.wait_after(unacked.deliveries));
                if due > self.sender.last_nak {
                    self.step(Step::Rewait { seq, since: self.now });
                }
            }
            (Ack::Nak { .. } | Ack::Progress | Ack::Unknown, _) => {}
        }
        true
    }

    pub(super) fn acknowledge(&mut self, seq: u64) -> bool {
        let progress = &self.view.progress;
        let step = match self.config.ack_policy {
            AckPolicy::None => return true,
            _ if seq > progress.delivered.stream_seq => return self.acknowledge_ahead(seq),
            AckPolicy::Explicit if progress.needs(seq) => Step::Ack { first: seq, count: 1 },
            AckPolicy::All | AckPolicy::FlowControl if seq > progress.ack_floor.stream_seq => {
                Step::AckThrough { seq }
            }
            _ => return true,
        };
        self.sender.last_ack = Some(self.now);
        self.step(step);
        true
    }

    /// A delivery does not wait for the disk, so a crash may have taken it from the log.
    fn acknowledge_ahead(&mut self, seq: u64) -> bool {
        if seq > self.sender.maybe_delivered_through {
            return false;
        }
        let Ok(message) = self.log.locate(seq) else { return false };
        let is_wanted =
            message.is_some_and(|message| self.filter.matches(self.log.subjects().name(message.subject)));
        if is_wanted && self.view.progress.will_deliver(seq) {
            self.step(Step::AckAhead { seq });
        }
        true
    }
}
