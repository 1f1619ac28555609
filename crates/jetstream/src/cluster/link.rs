//! The sending end of the connection to one peer. Any thread writes to the socket itself, and only what
//! that does not take is left to the link's task.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

/// A peer that leaves more than this unread is disconnected, and its replicas catch up afterwards.
const MOST_QUEUED: usize = 256 << 20;

pub(super) struct Link {
    socket: OwnedWriteHalf,
    queue: Mutex<Queue>,
    has_work: Notify,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Bytes>,
    bytes: usize,
    fault: Option<io::Error>,
}

impl Link {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self { socket, queue: Mutex::default(), has_work: Notify::new() }
    }

    pub fn send(&self, frame: impl Into<Bytes>) {
        let (frame, mut queue) = (frame.into(), self.queue.lock());
        if queue.bytes > MOST_QUEUED {
            queue
                .fault
                .get_or_insert(io::Error::other(format!("it has left over {MOST_QUEUED} bytes unread")));
        } else if queue.fault.is_none() {
            queue.bytes += frame.len();
            queue.frames.push_back(frame);
            if queue.frames.len() == 1 {
                self.write(&mut queue);
            }
        }
        if !queue.frames.is_empty() || queue.fault.is_some() {
            self.has_work.notify_one();
        }
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.lock().bytes
    }

    /// Has [`Link::run`] end.
    pub fn close(&self, why: &str) {
        self.queue.lock().fault.get_or_insert(io::Error::other(why));
        self.has_work.notify_one();
    }

    fn write(&self, queue: &mut Queue) {
        while !queue.frames.is_empty() && queue.fault.is_none() {
            let slices: Vec<_> = queue.frames.iter().take(64).map(|frame| IoSlice::new(frame)).collect();
            let mut written = match self.socket.try_write_vectored(&slices) {
                Ok(written) => written,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => return queue.fault = Some(error),
            };
            queue.bytes -= written;
            while let Some(frame) = queue.frames.pop_front_if(|frame| frame.len() <= written) {
                written -= frame.len();
            }
            queue.frames.iter_mut().take(1).for_each(|frame| frame.advance(written));
        }
    }

    /// Writes what is left over, until the link fails or is closed.
    pub async fn run(&self) -> io::Error {
        loop {
            let is_waiting = {
                let mut queue = self.queue.lock();
                self.write(&mut queue);
                if let Some(fault) = &queue.fault {
                    return io::Error::new(fault.kind(), fault.to_string());
                }
                !queue.frames.is_empty()
            };
            tokio::select! {
                () = self.has_work.notified() => {}
                outcome = self.socket.writable(), if is_waiting => if let Err(error) = outcome {
                    return error;
                },
            }
        }
    }
}
