//! The bytes that one publisher has encoded for its receivers since it last flushed.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::client::{Client, Screen};
use crate::outbox::{Epoch, Piece};
use crate::shared::{Counters, Tally};
use crate::socket::Socket;

/// The most buffer capacity that a publisher keeps from one flush to the next.
const KEPT_BYTES: usize = 4 << 20;
const KEPT_BUFFERS: usize = 1024;

/// Encoded bytes, with large bodies spliced in by reference.
#[derive(Default)]
pub(crate) struct Tape {
    pub bytes: Vec<u8>,
    /// Each body, with the offset in `bytes` before which it goes.
    splices: Vec<(usize, Bytes)>,
    spliced_length: usize,
}

impl Tape {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.spliced_length
    }

    pub fn splice(&mut self, body: Bytes) {
        self.spliced_length += body.len();
        self.splices.push((self.bytes.len(), body));
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> + Clone {
        let last_splice = self.splices.last().map_or(0, |(offset, _)| *offset);
        let spliced = self.splices.iter().scan(0, |start, (offset, body)| {
            let before = &self.bytes[std::mem::replace(start, *offset)..*offset];
            Some([Piece::Borrowed(before), Piece::Shared(body)])
        });
        spliced.flatten().chain([Piece::Borrowed(&self.bytes[last_splice..])])
    }
}

/// What is staged for one client.
pub(crate) struct Stage {
    client: Arc<Client>,
    epoch: Epoch,
    /// What the client's outbox held when the stage was opened.
    pub backlog: usize,
    pub tape: Tape,
    pub screen: Screen,
    pub sent: Tally,
    /// During a flush: the socket, if it is this publisher's turn to write to it.
    turn: Option<Arc<Socket>>,
}

#[derive(Default)]
pub(crate) struct Stages {
    open: Vec<Stage>,
    /// By a client's slot: where in `open` its stage is, if the stage there is indeed that client's.
    positions: Vec<u32>,
    spare_buffers: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl Stages {
    #[inline(always)]
    fn position(&self, client: &Arc<Client>) -> Option<usize> {
        let position = *self.positions.get(client.slot)? as usize;
        Arc::ptr_eq(&self.open.get(position)?.client, client).then_some(position)
    }

    /// The client's stage, which is opened if need be.
    #[inline(always)]
    pub fn of(&mut self, client: &Arc<Client>) -> &mut Stage {
        let position = self.position(client).unwrap_or_else(|| self.open_for(client));
        &mut self.open[position]
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn staged_for(&self, client: &Arc<Client>) -> usize {
        self.position(client).map_or(0, |position| self.open[position].tape.len())
    }

    #[inline(never)]
    fn open_for(&mut self, client: &Arc<Client>) -> usize {
        if self.positions.len() <= client.slot {
            self.positions.resize(client.slot + 1, 0);
        }
        self.positions[client.slot] = self.open.len() as u32;
        let bytes = self.spare_buffers.pop().unwrap_or_default();
        self.spare_bytes -= bytes.capacity();
        let (epoch, backlog) = client.outbox.open_stage();
        let tape = Tape { bytes, ..Tape::default() };
        self.open.push(Stage {
            client: client.clone(),
            epoch,
            backlog,
            tape,
            screen: Screen::default(),
            sent: Tally::default(),
            turn: None,
        });
        self.open.len() - 1
    }

    /// Sends everything. `backed_up` is called with each client that had `threshold` bytes pending.
    pub fn flush(&mut self, counters: &Counters, threshold: usize, mut backed_up: impl FnMut(&Arc<Client>)) {
        let (mut total, now) = (Tally::default(), LazyCell::new(SystemTime::now));
        // Every receiver's bytes have their place before the first is written. Otherwise one receiver's
        // answer to a message could reach another receiver ahead of that message.
        for Stage { client, epoch, tape, turn, sent, .. } in &mut self.open {
            client.ledger.note_sent(*sent, || *now);
            if client.kind.is_link() {
                counters.of(client.kind).sent.absorb(sent);
            } else {
                total.add(*sent);
            }
            *turn = client.outbox.submit(*epoch, tape.pieces(), tape.len());
        }
        counters.sent.absorb(&mut total);
        for Stage { client, backlog, mut tape, turn, .. } in self.open.drain(..) {
            if let Some(socket) = turn {
                client.outbox.write_through(&socket, tape.pieces());
            }
            if backlog + tape.len() >= threshold && client.outbox.pending() >= threshold {
                backed_up(&client);
            }
            if self.spare_buffers.len() < KEPT_BUFFERS
                && self.spare_bytes + tape.bytes.capacity() <= KEPT_BYTES
            {
                tape.bytes.clear();
                self.spare_bytes += tape.bytes.capacity();
                self.spare_buffers.push(tape.bytes);
            }
        }
        self.open.shrink_to(KEPT_BUFFERS);
    }
}
