//! The bytes that wait for one client, and whose turn it is to write them.
//!
//! The lock is never held during a system call. Whoever has the turn writes without it, while others append.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::Waker;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::lingering::note_write;
use crate::socket::{Socket, must_retry};

/// Small pieces are gathered in chunks of up to this size.
const CHUNK_SIZE: usize = 64 << 10;
const CHUNKS_PER_WRITE: usize = 64;

/// A stretch of bytes for a client.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    /// Copied if it has to wait.
    Borrowed(&'a [u8]),
    /// A large body that waits in many outboxes at once.
    Shared(&'a Bytes),
}

impl<'a> Piece<'a> {
    fn bytes(self) -> &'a [u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

enum Chunk {
    Own(BytesMut),
    Shared(Bytes),
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

#[derive(Default)]
struct Queue(VecDeque<Chunk>);

impl Queue {
    /// Appends the pieces, but for their first `skip` bytes.
    fn extend<'a>(&mut self, pieces: impl Iterator<Item = Piece<'a>>, mut skip: usize) {
        for piece in pieces {
            let start = skip.min(piece.bytes().len());
            skip -= start;
            match piece {
                _ if start == piece.bytes().len() => {}
                Piece::Borrowed(bytes) => self.copy(&bytes[start..]),
                Piece::Shared(bytes) => self.0.push_back(Chunk::Shared(bytes.slice(start..))),
            }
        }
    }

    fn copy(&mut self, bytes: &[u8]) {
        match self.0.back_mut() {
            Some(Chunk::Own(last)) if last.len() + bytes.len() <= CHUNK_SIZE => last.extend_from_slice(bytes),
            _ => self.0.push_back(Chunk::Own(bytes.into())),
        }
    }

    fn consume(&mut self, mut count: usize) {
        while let Some(first) = self.0.front_mut() {
            if count < first.bytes().len() {
                match first {
                    Chunk::Own(bytes) => bytes.advance(count),
                    Chunk::Shared(bytes) => bytes.advance(count),
                }
                return;
            }
            count -= first.bytes().len();
            self.0.pop_front();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// Nothing is pending.
    Nobody,
    /// A publisher is writing its own bytes, which go before the queue's.
    Publisher,
    /// The connection's task writes the queue as the socket takes it.
    Connection,
}

/// Why another thread wants the connection to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interruption {
    /// The backlog passed `max_pending`, and was dropped.
    Overflow,
    Shutdown,
}

/// What the connection's task has to see to.
pub(crate) struct Errands {
    pub interruption: Option<Interruption>,
    pub announce_news: bool,
    pub review: bool,
    /// The bytes pending, if it is the task's turn to write them.
    pub backlog: Option<usize>,
}

/// Tells the stages that were opened before a fence from those opened after.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(bool);

struct State {
    /// `None` once nothing more will be written. Match caches may keep an outbox alive, but not its socket.
    socket: Option<Arc<Socket>>,
    queue: Queue,
    /// The queue's bytes plus those being written.
    pending: usize,
    turn: Turn,
    waker: Option<Waker>,
    interruption: Option<Interruption>,
    announce_news: bool,
    review: bool,
    max_pending: usize,
    epoch: Epoch,
    /// By epoch: how many publishers have staged bytes that they have not yet submitted.
    open_stages: [u32; 2],
}

impl State {
    fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }

    fn discard(&mut self) {
        (self.socket, self.queue, self.pending, self.turn) = (None, Queue::default(), 0, Turn::Nobody);
    }

    fn overflow(&mut self) {
        self.discard();
        self.interruption.get_or_insert(Interruption::Overflow);
        self.wake();
    }

    /// Ends a write: `unwritten` goes back before whatever was appended meanwhile.
    fn finish_write(&mut self, written: usize, mut unwritten: Queue) {
        if self.socket.is_none() {
            return;
        }
        self.pending -= written;
        if !unwritten.0.is_empty() {
            unwritten.0.append(&mut self.queue.0);
            self.queue = unwritten;
        }
        self.turn = if self.pending == 0 { Turn::Nobody } else { Turn::Connection };
    }
}

pub(crate) struct Outbox {
    state: Mutex<State>,
}

impl Outbox {
    pub fn new(socket: Arc<Socket>, max_pending: usize) -> Self {
        let state = State {
            socket: Some(socket),
            queue: Queue::default(),
            pending: 0,
            turn: Turn::Nobody,
            waker: None,
            interruption: None,
            announce_news: false,
            review: false,
            max_pending,
            epoch: Epoch(false),
            open_stages: [0; 2],
        };
        Self { state: Mutex::new(state) }
    }

    /// The bytes that the socket has not taken yet.
    pub fn pending(&self) -> usize {
        self.state.lock().pending
    }

    /// Notes that a publisher starts to stage bytes, which it must [`submit`](Self::submit). Also gives the
    /// bytes pending.
    pub fn open_stage(&self) -> (Epoch, usize) {
        let mut state = self.state.lock();
        let epoch = state.epoch;
        state.open_stages[usize::from(epoch.0)] += 1;
        (epoch, state.pending)
    }

    /// Gives the staged bytes their place in the order. If nothing else is pending, they are not copied:
    /// the caller gets the socket, and must pass it to [`write_through`](Self::write_through).
    pub fn submit<'a>(
        &self,
        epoch: Epoch,
        pieces: impl Iterator<Item = Piece<'a>>,
        length: usize,
    ) -> Option<Arc<Socket>> {
        let mut state = self.state.lock();
        state.open_stages[usize::from(epoch.0)] -= 1;
        if length == 0 || state.socket.is_none() {
            return None;
        }
        state.pending += length;
        if state.turn == Turn::Nobody {
            state.turn = Turn::Publisher;
            return state.socket.clone();
        }
        if state.pending > state.max_pending {
            state.overflow();
        } else {
            state.queue.extend(pieces, 0);
        }
        None
    }

    /// Writes submitted pieces once, and leaves the rest to the connection's task.
    pub fn write_through<'a>(&self, socket: &Arc<Socket>, pieces: impl Iterator<Item = Piece<'a>> + Clone) {
        let slices: SmallVec<[_; 4]> = pieces.clone().map(|piece| IoSlice::new(piece.bytes())).collect();
        let result = if socket.compresses() { Ok(0) } else { socket.write(&slices) };
        let written = match result {
            Ok(count) => count,
            Err(error) if must_retry(&error) => 0,
            // The connection ends when its reads fail too, so what the client sent before is still handled.
            Err(_) => return self.discard(),
        };
        note_write(socket);
        let mut unwritten = Queue::default();
        unwritten.extend(pieces, written);
        let mut state = self.state.lock();
        state.finish_write(written, unwritten);
        if state.pending > state.max_pending {
            state.overflow();
        } else if state.turn == Turn::Connection {
            state.wake();
        }
    }

    /// Sends a few bytes that belong to no read, such as a `PING`.
    pub fn send(&self, bytes: &[u8]) {
        let pieces = std::iter::once(Piece::Borrowed(bytes));
        if let Some(socket) = self.submit(self.open_stage().0, pieces.clone(), bytes.len()) {
            self.write_through(&socket, pieces);
        }
    }

    /// Leaves the bytes to the connection's task. It makes no system call, so the caller may hold a lock.
    pub fn enqueue(&self, bytes: &[u8]) {
        let mut state = self.state.lock();
        if bytes.is_empty() || state.socket.is_none() {
            return;
        }
        state.pending += bytes.len();
        if state.pending > state.max_pending {
            return state.overflow();
        }
        state.queue.copy(bytes);
        if state.turn == Turn::Nobody {
            state.turn = Turn::Connection;
            state.wake();
        }
    }

    /// Raises the bound on pending bytes.
    pub fn allow_more(&self, bytes: usize) {
        self.state.lock().max_pending += bytes;
    }

    /// Writes from the queue once. Only for the connection's task, in its turn.
    pub fn write_backlog(&self, socket: &Socket) -> io::Result<usize> {
        let mut queue = std::mem::take(&mut self.state.lock().queue);
        let chunks = queue.0.iter().take(CHUNKS_PER_WRITE);
        let slices: Vec<_> = chunks.map(|chunk| IoSlice::new(chunk.bytes())).collect();
        let result = socket.write(&slices);
        let written = *result.as_ref().unwrap_or(&0);
        queue.consume(written);
        self.state.lock().finish_write(written, queue);
        result
    }

    /// Takes the task's errands, and has it woken when there are more.
    pub fn errands(&self, waker: &Waker) -> Errands {
        let mut state = self.state.lock();
        if !state.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            state.waker = Some(waker.clone());
        }
        Errands {
            interruption: state.interruption,
            announce_news: std::mem::take(&mut state.announce_news),
            review: std::mem::take(&mut state.review),
            backlog: (state.turn == Turn::Connection).then_some(state.pending),
        }
    }

    /// Starts a new epoch, and gives the one that ended.
    pub fn fence(&self) -> Epoch {
        let mut state = self.state.lock();
        let next = Epoch(!state.epoch.0);
        std::mem::replace(&mut state.epoch, next)
    }

    /// Whether every stage that was opened in that epoch has been submitted.
    pub fn is_settled(&self, epoch: Epoch) -> bool {
        self.state.lock().open_stages[usize::from(epoch.0)] == 0
    }

    /// Has the connection end as a slow consumer.
    pub fn overflow(&self) {
        self.state.lock().overflow();
    }

    /// Has the connection write what is pending and end.
    pub fn shut_down(&self) {
        let mut state = self.state.lock();
        state.interruption.get_or_insert(Interruption::Shutdown);
        state.wake();
    }

    /// Has the connection send its client a fresh `INFO`.
    pub fn announce_news(&self) {
        let mut state = self.state.lock();
        state.announce_news = true;
        state.wake();
    }

    /// Has the connection's login judged again.
    pub fn review(&self) {
        let mut state = self.state.lock();
        state.review = true;
        state.wake();
    }

    /// Drops what is pending and whatever comes later.
    pub fn discard(&self) {
        self.state.lock().discard();
    }

    /// Lets go of the socket and of the task.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.discard();
        state.waker = None;
    }
}
