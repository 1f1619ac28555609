//! Atomic batches. Their messages wait in memory, and the commit makes them one entry of the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gannet_reason::{Code, Refusal};
use gannet_schema::{BatchEnd, Event, MAX_BATCH_ID_BYTES, check_required_level};
use gannet_store::Fault;
use gannet_wire::Message;

use super::checks::{check_size, text};
use super::{Ahead, Origin, Verdict, disk_refusal};
use crate::Stream;
use crate::headers::{Block, Directives};
use crate::leader::flight::{Behind, Receipt};
use crate::leader::{Gate, Kept, Leader, Outlet};

/// Counts the open batches of one kind on the whole server.
#[derive(Clone, Debug, Default)]
pub struct BatchSlots(Arc<AtomicU64>);

/// One open batch's place in that count.
pub(super) struct Slot(BatchSlots);

impl BatchSlots {
    /// `in_stream` batches are open in the stream. The limits are for one stream, and for all.
    pub(super) fn take(
        &self,
        in_stream: usize,
        [per_stream, total]: [u64; 2],
        code: Code,
    ) -> Result<Slot, Refusal> {
        let full = |name, most, present| Refusal::new(code).limit(name, most, present);
        if in_stream as u64 >= per_stream {
            return Err(full("max_inflight_per_stream", per_stream, in_stream as u64));
        }
        let taken = self.0.fetch_update(Relaxed, Relaxed, |open| (open < total).then_some(open + 1));
        taken.map(|_| Slot(self.clone())).map_err(|open| full("max_inflight_total", total, open))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

struct Batch {
    messages: Vec<Kept>,
    expires: i64,
    _slot: Slot,
}

#[derive(Default)]
pub(in crate::leader) struct AtomicBatches {
    open: BTreeMap<Vec<u8>, Batch>,
    bytes: u64,
}

impl AtomicBatches {
    fn close(&mut self, id: &[u8]) -> Vec<Kept> {
        let messages = self.open.remove(id).map_or_else(Vec::new, |batch| batch.messages);
        self.bytes -= messages.iter().map(Kept::len).sum::<u64>();
        messages
    }

    fn abandon(&mut self, stream: &Stream, out: &mut impl Outlet, id: &[u8], reason: BatchEnd) {
        self.close(id);
        out.announce(Event::BatchAbandoned { stream: &stream.config().name, batch: &text(id), reason });
    }

    /// Drops the batches that have been silent for too long. Returns when the next will have been.
    pub fn expire(&mut self, stream: &Stream, out: &mut impl Outlet) -> Option<i64> {
        let silent: Vec<_> = self
            .open
            .iter()
            .filter(|(_, batch)| batch.expires <= out.now())
            .map(|(id, _)| id.clone())
            .collect();
        for id in silent {
            self.abandon(stream, out, &id, BatchEnd::Timeout);
        }
        self.open.values().map(|batch| batch.expires).min()
    }
}

impl Leader {
    pub(super) fn take_atomic(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
    ) -> Result<(), Verdict> {
        let (id, commit) = (directives.batch_id, directives.batch_commit);
        check_size(stream.config(), message, Origin::Batch)?;
        if !stream.config().allow_atomic {
            return Err(Refusal::new(Code::AtomicPublishDisabled).into());
        }
        // The commit is decided against the stream alone, so that a refusal can take back all that is in flight.
        if !commit.is_empty() && !self.flight.is_clear(Behind::Changes) {
            return Err(Verdict::Wait);
        }
        self.stage(stream, out, message, directives)?;
        if commit.is_empty() {
            self.acknowledge(stream, out, message.reply, Receipt::Acked);
            return Ok(());
        }
        let messages = self.atomic.close(id);
        let (count, seq) = (messages.len() as u64, self.commit(stream, out, messages, commit == b"eob")?);
        let receipt = Receipt::made(|reply| self.acks.write_batch(reply, seq, false, id, count));
        self.acknowledge(stream, out, message.reply, receipt);
        Ok(())
    }

    fn stage(
        &mut self,
        stream: &Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        directives: &Directives<'_>,
    ) -> Result<(), Refusal> {
        let (id, limits, is_only_the_end) =
            (directives.batch_id, self.settings.batches.clone(), directives.batch_commit == b"eob");
        if id.len() > MAX_BATCH_ID_BYTES {
            return Err(Refusal::new(Code::AtomicPublishInvalidBatchId).limit(
                "id length",
                MAX_BATCH_ID_BYTES as u64,
                id.len() as u64,
            ));
        }
        if directives.batch_seq.is_empty() {
            return Err(Code::AtomicPublishMissingSeq.into());
        }
        let seq: u64 = text(directives.batch_seq).parse().unwrap_or(u64::MAX);
        let (count, expected) = (
            seq.saturating_sub(is_only_the_end.into()),
            self.atomic.open.get(id).map_or(1, |batch| batch.messages.len() as u64 + 1),
        );
        let too_large = |name, most, present| {
            Refusal::new(Code::AtomicPublishTooLargeBatch).detail(most).limit(name, most, present)
        };
        let incomplete = || {
            Refusal::new(Code::AtomicPublishIncompleteBatch)
                .cause(format_args!("message {seq} of the batch came where {expected} was due"))
        };
        if expected == 1 && seq != 1 {
            return Err(if count > limits.max_msgs {
                too_large("max_msgs", limits.max_msgs, count)
            } else {
                incomplete()
            });
        }
        if !matches!(directives.batch_commit, b"" | b"1" | b"eob") {
            self.atomic.close(id);
            return Err(Code::AtomicPublishInvalidBatchCommit.into());
        }
        let mut headers = Vec::new();
        let kept = Kept::new(Message {
            headers: Block::without(message.headers, &["Nats-Required-Api-Level:"], &mut headers).finish(),
            ..message
        });
        let (bytes, most_bytes) = (self.atomic.bytes + kept.len(), self.settings.max_buffered_size);
        let fault = match check_required_level(directives.required_level) {
            Err(refusal) => Some((BatchEnd::Unsupported, refusal)),
            _ if seq != expected || count == 0 => Some((BatchEnd::Incomplete, incomplete())),
            _ if count > limits.max_msgs => {
                Some((BatchEnd::Large, too_large("max_msgs", limits.max_msgs, count)))
            }
            _ if bytes > most_bytes => {
                Some((BatchEnd::Large, too_large("max_buffered_size", most_bytes, bytes)))
            }
            _ => None,
        };
        if let Some((reason, refusal)) = fault {
            self.atomic.abandon(stream, out, id, reason);
            return Err(refusal);
        }
        let mut batch = match self.atomic.open.remove(id) {
            Some(batch) => batch,
            None => {
                let _slot = limits.atomic_slots.take(
                    self.atomic.open.len(),
                    limits.most_atomic,
                    Code::AtomicPublishTooManyInflight,
                )?;
                Batch { messages: Vec::new(), expires: 0, _slot }
            }
        };
        batch.expires = out.now().saturating_add(limits.timeout);
        if !is_only_the_end {
            batch.messages.push(kept);
            self.atomic.bytes = bytes;
        }
        self.atomic.open.insert(id.to_vec(), batch);
        Ok(())
    }

    /// Gives the last message's sequence.
    fn commit(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        mut messages: Vec<Kept>,
        lacks_commit: bool,
    ) -> Result<u64, Verdict> {
        if let Some(last) = messages.last_mut().filter(|_| lacks_commit) {
            let headers = Block::extending(last.message().headers, &mut self.scratch)
                .with("Nats-Batch-Commit", b"1")
                .finish();
            *last = Kept::new(Message { headers, ..last.message() });
        }
        self.flight.begin_atomic();
        let mut outcome = messages.iter().try_fold(0, |_, kept| {
            let directives = Directives::read(kept.message().headers);
            if !directives.expected_last_msg_id.is_empty() {
                return Err(Refusal::new(Code::AtomicPublishUnsupportedHeaderBatch)
                    .detail("Nats-Expected-Last-Msg-Id")
                    .into());
            }
            match self.offer(stream, out, kept.message(), &directives, Origin::Batch) {
                Err(Verdict::Duplicate(seq)) => {
                    let cause = format!("the id '{}' is that of message {seq}", text(directives.msg_id));
                    Err(Refusal::new(Code::AtomicPublishContainsDuplicateMessage).cause(cause).into())
                }
                outcome => outcome.map(|accepted| accepted.seq),
            }
        });
        if let (Ok(_), Err(error)) = (&outcome, out.make_room(self.flight.bytes as usize, 0)) {
            outcome = Err(Verdict::NoRoom(disk_refusal(&Fault::new("make room for the batch", &error))));
        }
        self.flight.end_atomic(outcome.is_ok());
        if outcome.is_err() {
            (self.ahead, self.gate) = (Ahead::default(), Gate::Open);
            stream.log.cancel_reservations();
        }
        outcome
    }
}
