//! Entries on their way to the log, and the answers that wait for them.

use std::collections::VecDeque;

use bytes::Bytes;
use gannet_reason::Refusal;
use gannet_store::record::{self, Record};
use gannet_store::{GroupId, encode_onto};
use gannet_wire::Message;

use super::{Kept, Waiter};
use crate::op::Op;

/// An entry is ended at about this size, which fits the smallest journal file.
const ENTRY_BULK: usize = 192 << 10;
const ENTRY_OPS: usize = 4096;
/// Room for a time and an operation or two.
const SMALL_CONTROL: usize = 24;

/// An entry for the log.
pub struct Proposal {
    pub control: Bytes,
    pub bulk: Bytes,
}

/// The answer to a publish or an ack.
pub(super) enum Receipt {
    Stored(u64),
    Duplicate(u64),
    Refused(Refusal),
    Acked,
    /// Anything else, ready to be sent.
    Made(Box<Kept>),
}

impl Receipt {
    pub fn of(headers: &[u8], payload: &[u8]) -> Self {
        Self::Made(Box::new(Kept::new(Message { headers, payload, ..Message::default() })))
    }

    pub fn made(write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut payload = Vec::new();
        write(&mut payload);
        Self::of(b"", &payload)
    }
}

/// What is owed once an entry is applied.
#[derive(Default)]
pub(super) struct Owed {
    /// Each with the end of its subject in `subjects`.
    receipts: Vec<(usize, Receipt)>,
    subjects: Vec<u8>,
    pub waiters: Vec<Waiter>,
    pub bulk_len: u64,
}

impl Owed {
    pub fn push(&mut self, to: &[u8], receipt: Receipt) {
        self.subjects.extend_from_slice(to);
        self.receipts.push((self.subjects.len(), receipt));
    }

    pub fn receipts(&self) -> impl Iterator<Item = (&[u8], &Receipt)> {
        let mut start = 0;
        self.receipts
            .iter()
            .map(move |(end, receipt)| (&self.subjects[std::mem::replace(&mut start, *end)..*end], receipt))
    }

    /// Room for this many receipts, and bytes of their subjects.
    fn with_room((receipts, bytes): (usize, usize)) -> Self {
        Self {
            receipts: Vec::with_capacity(receipts),
            subjects: Vec::with_capacity(bytes),
            ..Self::default()
        }
    }

    fn len(&self) -> usize {
        self.receipts.len() + self.waiters.len()
    }
}

/// Which entries an answer must wait for.
#[derive(Clone, Copy)]
pub(super) enum Behind {
    /// Those that change the stream. Deliveries and acks do not hold up a reader of messages.
    Changes,
    Everything,
}

#[derive(Default)]
pub(super) struct Flight {
    /// The entry being written; `None` if there is none, and empty if it only carries the time.
    ops: Option<Vec<Op>>,
    bulk: Vec<u8>,
    /// It is one atomic batch, however large.
    is_atomic: bool,
    /// An entry is likely to be as large as the last, and growing by steps is slow.
    last_bulk_len: usize,
    last_receipts: (usize, usize),
    /// The time of that entry. It never falls.
    pub time: i64,
    pub proposals: Vec<Proposal>,
    /// For each entry that is not applied yet, the one being written included.
    owed: VecDeque<Owed>,
    /// How many of those a reader of messages must wait for.
    changes: usize,
    /// The records in all of them.
    pub bytes: u64,
    /// The answers that wait for all of them.
    pub answers: u64,
}

impl Flight {
    pub fn is_clear(&self, behind: Behind) -> bool {
        self.depth(behind) == 0
    }

    fn depth(&self, behind: Behind) -> usize {
        match behind {
            Behind::Changes => self.changes,
            Behind::Everything => self.owed.len(),
        }
    }

    /// Where to put an answer that must wait, if it must.
    pub fn owed(&mut self, behind: Behind) -> Option<&mut Owed> {
        let last = self.depth(behind).checked_sub(1)?;
        self.answers += 1;
        self.owed.get_mut(last)
    }

    /// Makes sure of an entry with room for a record of `len` bytes.
    fn open(&mut self, len: usize) {
        let is_full = |ops: &Vec<Op>| {
            ops.len() >= ENTRY_OPS || (!self.bulk.is_empty() && self.bulk.len() + len > ENTRY_BULK)
        };
        if self.ops.as_ref().is_some_and(is_full) && !self.is_atomic {
            self.seal();
        }
        if self.ops.is_none() {
            self.ops = Some(Vec::new());
            self.owed.push_back(Owed::with_room(self.last_receipts));
        }
        if len > 0 && self.bulk.is_empty() {
            self.bulk.reserve(len.max(self.last_bulk_len.min(ENTRY_BULK)));
        }
    }

    /// Proposes an entry even if it has no operation, so that the log's time moves.
    pub fn tick(&mut self) {
        self.open(0);
        self.changes = self.owed.len();
    }

    pub fn push_record(&mut self, record: &Record<'_>, group: GroupId) {
        let len = record::stored_len(record.subject, record.headers, record.payload);
        self.open(len);
        record.encode(group, &mut self.bulk);
        self.bytes += len as u64;
        self.push(Op::Append { first: record.seq, count: 1 });
    }

    /// How many records of the entry being written have this subject.
    pub fn count_on(&self, subject: &[u8], group: GroupId) -> u64 {
        record::scan(&self.bulk, group).filter(|(_, found)| found.record.subject == subject).count() as u64
    }

    /// Starts an entry that takes all that comes until [`Flight::end_atomic`]. No change may be in flight.
    pub fn begin_atomic(&mut self) {
        self.seal();
        self.is_atomic = true;
    }

    pub fn end_atomic(&mut self, is_kept: bool) {
        self.is_atomic = false;
        if !is_kept && self.ops.take().is_some() {
            self.answers -= self.owed.pop_back().map_or(0, |owed| owed.len() as u64);
            self.bytes -= std::mem::take(&mut self.bulk).len() as u64;
            self.changes = 0;
        }
    }

    pub fn push(&mut self, op: Op) {
        if !matches!(op, Op::Append { .. } | Op::Claim(_)) {
            self.open(0);
        }
        if !matches!(op, Op::Step(..)) {
            self.changes = self.owed.len();
        }
        let ops = self.ops.get_or_insert_default();
        if !ops.last_mut().is_some_and(|last| last.absorb(&op)) {
            ops.push(op);
        }
    }

    /// Ends the entry being written.
    pub fn seal(&mut self) {
        let Some(ops) = self.ops.take() else { return };
        let control = encode_onto(&self.time, Vec::with_capacity(SMALL_CONTROL));
        let control = ops.iter().fold(control, |control, op| encode_onto(op, control));
        let bulk = std::mem::take(&mut self.bulk);
        self.last_bulk_len = bulk.len();
        if let Some(owed) = self.owed.back_mut() {
            owed.bulk_len = bulk.len() as u64;
            self.last_receipts = (owed.receipts.len(), owed.subjects.len());
        }
        self.proposals.push(Proposal { control: control.into(), bulk: bulk.into() });
    }

    /// Takes the oldest entry out, now that it is applied or never will be.
    pub fn land(&mut self) -> Option<Owed> {
        let owed = self.owed.pop_front()?;
        self.changes = self.changes.saturating_sub(1);
        self.bytes -= owed.bulk_len;
        self.answers -= owed.len() as u64;
        Some(owed)
    }
}
