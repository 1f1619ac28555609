//! An S2 stream in both directions, from the middle of a link's handshake on.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gannet_transport::s2::{Accord, Decoder, Level, STREAM_HEADER, encode};
use parking_lot::Mutex;

use super::held::Finish;

pub(super) struct S2 {
    accord: Accord,
    has_begun: AtomicBool,
    inflow: Mutex<Inflow>,
}

struct Inflow {
    decoder: Decoder,
    /// The last read filled its buffer, so there may be more in the decoder.
    has_more: bool,
    finish: Finish,
}

impl S2 {
    /// `early` are the first bytes of the peer's stream.
    pub fn new(accord: Accord, early: &[u8]) -> Self {
        let inflow = Inflow { decoder: Decoder::new(early), has_more: true, finish: Finish::default() };
        Self { accord, has_begun: false.into(), inflow: inflow.into() }
    }

    pub fn set_wary(&mut self, is_wary: bool) {
        self.inflow.get_mut().decoder.set_wary(is_wary);
    }

    pub fn compresses(&self) -> bool {
        self.accord.level() != Some(Level::Uncompressed)
    }

    /// Whether a read may give something without further input.
    pub fn is_ready(&self) -> bool {
        let inflow = self.inflow.lock();
        inflow.has_more || inflow.finish.has_come()
    }

    pub fn read(
        &self,
        read_below: impl FnOnce(&mut [u8]) -> io::Result<usize>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let Inflow { decoder, has_more, finish } = &mut *self.inflow.lock();
        if finish.has_come() {
            return finish.report(0);
        }
        if !*has_more {
            let room = decoder.room();
            let count = finish.pass(read_below(room).map(|count| &room[..count])).map_or(0, <[u8]>::len);
            decoder.fill(count);
        }
        let (count, corruption) = decoder.decode(buffer);
        *has_more = count == buffer.len();
        if let Some(corruption) = corruption {
            finish.set(Err(io::Error::new(ErrorKind::InvalidData, corruption)));
        }
        finish.report(count)
    }

    /// Appends one chunk. Chunks must be sent in the order of these calls.
    pub fn encode(&self, slices: &[IoSlice<'_>], out: &mut Vec<u8>) {
        if !self.has_begun.swap(true, Relaxed) {
            out.extend_from_slice(STREAM_HEADER);
        }
        let level = self.accord.level().unwrap_or(Level::Uncompressed);
        encode(level, slices.iter().map(|slice| &**slice), out);
    }
}
