//! Fast batches: messages that are stored one by one, and acknowledged many at a time.

use std::collections::BTreeMap;

use gannet_reason::{Code, Refusal};
use gannet_schema::{FastBatch, FastOperation, FastReply, MAX_BATCH_ID_BYTES, check_required_level};
use gannet_wire::Message;

use super::atomic::Slot;
use super::checks::check_size;
use super::{Origin, Verdict};
use crate::Stream;
use crate::headers::{Block, Directives};
use crate::leader::flight::Receipt;
use crate::leader::{Leader, Outlet};

/// The messages between two acks, shared among the stream's batches.
const WINDOW: u16 = 500;

struct Batch {
    /// The position of the last message that was dealt with, and of the last that was acknowledged.
    position: u64,
    acked: u64,
    /// The stream's sequence of the last message stored.
    last_seq: u64,
    /// The messages between two acks, and the most that the publisher wants.
    stride: u16,
    longest_stride: u16,
    allows_gaps: bool,
    expires: i64,
    _slot: Slot,
}

impl Batch {
    /// The ack that is due, if one is. The stride then moves towards the batch's share of the window.
    fn ack_if_due(&mut self, batches: usize) -> Option<FastReply<'static>> {
        let strides = (self.position - self.acked) / u64::from(self.stride);
        (strides > 0).then(|| {
            self.acked += strides * u64::from(self.stride);
            let share = (usize::from(WINDOW) / batches).clamp(1, self.longest_stride.into()) as u16;
            self.stride = share.clamp(self.stride / 2, self.stride * 2);
            self.ack()
        })
    }

    fn ack(&self) -> FastReply<'static> {
        FastReply::Ack { seq: self.acked, msgs: self.stride }
    }
}

#[derive(Default)]
pub(in crate::leader) struct FastBatches(BTreeMap<Vec<u8>, Batch>);

impl FastBatches {
    /// Drops the batches that have been silent for too long. Returns when the next will have been.
    pub fn expire(&mut self, now: i64) -> Option<i64> {
        self.0.retain(|_, batch| batch.expires > now);
        self.0.values().map(|batch| batch.expires).min()
    }
}

/// What a message leaves of its batch.
#[derive(PartialEq)]
enum Then {
    GoOn,
    End,
    /// It has had its last answer already.
    Ended,
}

impl Leader {
    pub(super) fn take_fast(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        step: FastBatch<'_>,
    ) -> Result<(), Verdict> {
        check_size(stream.config(), message, Origin::FastBatch)?;
        if !stream.config().allow_batched {
            return Err(Refusal::new(Code::BatchPublishDisabled).into());
        }
        if step.id.len() > MAX_BATCH_ID_BYTES {
            return Err(Refusal::new(Code::BatchPublishInvalidBatchId)
                .limit("id length", MAX_BATCH_ID_BYTES as u64, step.id.len() as u64)
                .into());
        }
        let (id, mut batch) = self.fast.0.remove_entry(step.id).map_or_else(|| self.open_fast(step), Ok)?;
        batch.expires = out.now().saturating_add(self.settings.batches.timeout);
        let then = match step.operation {
            FastOperation::Ping => Ok(self.ping(stream, out, message.reply, step, &mut batch)),
            _ => self.advance_fast(stream, out, message, step, &mut batch),
        };
        if let Ok(Then::End) = then {
            let receipt = Receipt::made(|reply| {
                self.acks.write_batch(reply, batch.last_seq, false, &id, batch.position)
            });
            self.acknowledge(stream, out, message.reply, receipt);
        } else if matches!(then, Ok(Then::GoOn) | Err(Verdict::Wait)) {
            self.fast.0.insert(id, batch);
        }
        then.map(drop)
    }

    fn open_fast(&self, step: FastBatch<'_>) -> Result<(Vec<u8>, Batch), Refusal> {
        if step.seq != 1 || step.operation == FastOperation::Ping {
            return Err(Code::BatchPublishUnknownBatchId.into());
        }
        let (limits, others) = (&self.settings.batches, self.fast.0.len());
        let batch = Batch {
            position: 0,
            acked: 0,
            last_seq: 0,
            stride: if others == 0 { step.flow.min(WINDOW) } else { 1 },
            longest_stride: step.flow,
            allows_gaps: step.allows_gaps,
            expires: 0,
            _slot: limits.fast_slots.take(others, limits.most_fast, Code::BatchPublishTooManyInflight)?,
        };
        Ok((step.id.to_vec(), batch))
    }

    fn tell(&mut self, stream: &Stream, out: &mut impl Outlet, to: &[u8], reply: FastReply<'_>) {
        let headers =
            if let FastReply::Err { error, .. } = reply { error.header_block() } else { Vec::new() };
        self.acknowledge(stream, out, to, Receipt::of(&headers, &reply.payload()));
    }

    fn ping(
        &mut self,
        stream: &Stream,
        out: &mut impl Outlet,
        to: &[u8],
        step: FastBatch<'_>,
        batch: &mut Batch,
    ) -> Then {
        if step.seq > batch.position {
            self.tell(stream, out, to, FastReply::Gap { last_seq: batch.position + 1, seq: step.seq + 1 });
            if !batch.allows_gaps {
                return Then::End;
            }
            batch.position = step.seq;
        }
        let ack = batch.ack_if_due(self.fast.0.len() + 1).unwrap_or_else(|| batch.ack());
        self.tell(stream, out, to, ack);
        Then::GoOn
    }

    /// Nothing is sent or changed before it is known that the message need not wait.
    fn advance_fast(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        step: FastBatch<'_>,
        batch: &mut Batch,
    ) -> Result<Then, Verdict> {
        let (to, directives, expected) =
            (message.reply, Directives::read(message.headers), batch.position + 1);
        check_required_level(directives.required_level)?;
        let mut buffer = Vec::new();
        let headers = match directives.required_level {
            b"" => message.headers,
            _ => Block::without(message.headers, &["Nats-Required-Api-Level:"], &mut buffer).finish_if_any(),
        };
        let message = Message { headers, ..message };
        let is_taken = step.seq == expected || (batch.allows_gaps && step.seq > expected);
        let is_stored = is_taken && step.operation != FastOperation::CommitWithout;
        let outcome = is_stored.then(|| self.offer(stream, out, message, &directives, Origin::FastBatch));
        if let Some(Err(Verdict::Wait)) = outcome {
            return Err(Verdict::Wait);
        }
        if step.seq != expected {
            self.tell(stream, out, to, FastReply::Gap { last_seq: expected, seq: step.seq });
        }
        let Some(outcome) = outcome else {
            batch.position = if is_taken { step.seq - 1 } else { batch.position };
            return Ok(Then::End);
        };
        if step.operation == FastOperation::Start {
            self.tell(stream, out, to, batch.ack());
        }
        let is_last = step.operation == FastOperation::Commit;
        batch.position = step.seq;
        match outcome {
            Ok(accepted) => batch.last_seq = accepted.seq,
            Err(Verdict::Duplicate(seq)) if is_last && step.seq == 1 && !batch.allows_gaps => {
                let receipt = Receipt::made(|reply| self.acks.write_batch(reply, seq, true, step.id, 1));
                self.acknowledge(stream, out, to, receipt);
                return Ok(Then::Ended);
            }
            Err(Verdict::Duplicate(_) | Verdict::Wait) => {}
            Err(verdict) if step.seq == 1 && !batch.allows_gaps => return Err(verdict),
            Err(Verdict::Refused(error) | Verdict::NoRoom(error)) => {
                self.warn(stream, out, to, &error);
                self.tell(stream, out, to, FastReply::Err { seq: step.seq, error: &error });
                let goes_on = batch.allows_gaps && !is_last;
                batch.position -= u64::from(!goes_on);
                return Ok(if goes_on { Then::GoOn } else { Then::End });
            }
        }
        if let Some(ack) = batch.ack_if_due(self.fast.0.len() + 1).filter(|_| !is_last) {
            self.tell(stream, out, to, ack);
        }
        Ok(if is_last { Then::End } else { Then::GoOn })
    }
}
