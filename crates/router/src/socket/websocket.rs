//! WebSocket frames, after the handshake.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::sync::OnceLock;

use gannet_transport::websocket::{Decoder, Encoder, End, Status, Terms, close_frame};
use parking_lot::Mutex;

use super::held::{Finish, Held};
use crate::census::CloseReason;

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;

thread_local! {
    static FRAMES: RefCell<Box<[u8]>> = RefCell::new(vec![0; LARGEST_READ].into());
}

pub(super) struct WebSocket {
    pub encoder: Encoder,
    /// This end is a client, and has not been excused from masking.
    pub masks: bool,
    inflow: Mutex<Inflow>,
    close_frame: OnceLock<Vec<u8>>,
}

struct Inflow {
    decoder: Decoder,
    /// The last read filled its buffer, so there may be more in `frames` or in the decoder.
    has_more: bool,
    /// At most one read of the layer below.
    frames: Held,
    finish: Finish,
}

impl WebSocket {
    /// `frames` have been read already.
    pub fn new(terms: Terms, largest_inflated: usize, masks: bool, frames: Held) -> Self {
        let decoder = Decoder::new(terms, largest_inflated);
        let inflow = Inflow { decoder, has_more: !frames.is_empty(), frames, finish: Finish::default() };
        Self { encoder: Encoder(terms), masks, inflow: inflow.into(), close_frame: OnceLock::new() }
    }

    /// What has been read from the layer below, and not looked at.
    pub fn take_undecoded(&mut self) -> Held {
        std::mem::take(&mut self.inflow.get_mut().frames)
    }

    pub fn compresses(&self) -> bool {
        self.encoder.0.compresses
    }

    /// Whether a read may give something without further input.
    pub fn is_ready(&self) -> bool {
        let inflow = self.inflow.lock();
        inflow.has_more || inflow.finish.has_come()
    }

    /// Appends the answers to the client's pings to `pongs`.
    pub fn read(
        &self,
        read_below: impl FnOnce(&mut [u8]) -> io::Result<usize>,
        buffer: &mut [u8],
        pongs: &mut Vec<u8>,
    ) -> io::Result<usize> {
        let Inflow { decoder, has_more, frames, finish } = &mut *self.inflow.lock();
        let (count, end) = if finish.has_come() {
            (0, None)
        } else if *has_more {
            let mut input = frames.bytes();
            let decoded = decoder.decode(&mut input, buffer, pongs);
            frames.consume(frames.bytes().len() - input.len());
            decoded
        } else {
            FRAMES.with_borrow_mut(|space| {
                let space = &mut space[..buffer.len().clamp(SMALLEST_READ, LARGEST_READ)];
                let mut input =
                    finish.pass(read_below(space).map(|count| &space[..count])).unwrap_or_default();
                let decoded = decoder.decode(&mut input, buffer, pongs);
                frames.push(input);
                decoded
            })
        };
        *has_more = count == buffer.len();
        if let Some(end) = end {
            self.close_frame.get_or_init(|| end.reply());
            finish.set(match end {
                End::Closed(_) => Ok(()),
                End::Violation(violation) => Err(io::Error::new(ErrorKind::InvalidData, violation)),
            });
        }
        finish.report(count)
    }

    pub fn explain_closing(&self, reason: CloseReason) {
        use CloseReason::*;
        let (status, told) = match reason {
            ClientClosed => (Status::Normal, reason),
            ReadError | Stale | Shutdown => (Status::GoingAway, reason),
            ParseError | ProtocolViolation | BadProtocolVersion => (Status::ProtocolError, reason),
            MaxPayload => (Status::TooBig, reason),
            // A stranger must not learn that its password was right.
            ProxyNotTrusted | ProxyRequired => (Status::PolicyViolation, LoginRefused),
            _ => (Status::PolicyViolation, reason),
        };
        self.close_frame.get_or_init(|| close_frame(status, told.text()));
    }

    pub fn close_frame(&self) -> &[u8] {
        self.close_frame.get_or_init(|| close_frame(Status::Normal, ""))
    }
}
