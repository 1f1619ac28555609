//! This end's frames.

use std::cell::RefCell;

use flate2::{Compress, Compression, FlushCompress};

use super::decode::{apply_mask, length_bytes, payload_length};
use super::{
    Agent, BINARY, CLOSE, COMPRESSED, CONTINUATION, DEFLATE_TAIL, FINAL, LARGEST_CONTROL, MASKED, Terms,
    random,
};

const LARGEST_BROWSER_FRAME: usize = 4096;
/// Up to this many bytes gain nothing from compression.
const LARGEST_PLAIN: usize = 64;

thread_local! {
    /// No message refers to an earlier one, so all connections can share a compressor and its output.
    static DEFLATER: RefCell<(Compress, Vec<u8>)> =
        RefCell::new((Compress::new(Compression::fast(), false), Vec::new()));
}

/// Why the server closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Status {
    Normal = 1000,
    GoingAway = 1001,
    ProtocolError = 1002,
    InvalidData = 1007,
    PolicyViolation = 1008,
    TooBig = 1009,
}

/// A whole close frame. The reason is cut to what it can hold.
pub fn close_frame(status: Status, reason: &str) -> Vec<u8> {
    let reason = &reason[..reason.floor_char_boundary(LARGEST_CONTROL - 2)];
    let mut frame = Vec::new();
    put_frame(FINAL | CLOSE, &[&(status as u16).to_be_bytes(), reason.as_bytes()].concat(), &mut frame);
    frame
}

pub(super) fn put_frame(first: u8, payload: &[u8], out: &mut Vec<u8>) {
    match payload.len() {
        short @ ..126 => out.extend([first, short as u8]),
        medium @ ..65536 => out.extend([first, 126].into_iter().chain((medium as u16).to_be_bytes())),
        long => out.extend([first, 127].into_iter().chain((long as u64).to_be_bytes())),
    }
    out.extend_from_slice(payload);
}

/// Appends whole frames of this module's making as a client has to send them.
pub fn mask(mut frames: &[u8], out: &mut Vec<u8>) {
    while let [first, second, rest @ ..] = frames {
        let (length, rest) = rest.split_at(length_bytes(*second));
        let (payload, rest) = rest.split_at(payload_length(*second, length) as usize);
        let key: [u8; 4] = random();
        out.extend([first, &(second | MASKED)].into_iter().chain(length).chain(&key));
        let start = out.len();
        out.resize(start + payload.len(), 0);
        apply_mask(key, payload, &mut out[start..]);
        frames = rest;
    }
}

/// Turns a stream of bytes into binary messages.
#[derive(Clone, Copy)]
pub struct Encoder(pub Terms);

impl Encoder {
    /// Appends whole messages that hold `bytes`.
    pub fn encode(self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.0.compresses && bytes.len() > LARGEST_PLAIN && self.encode_compressed(bytes, out) {
            return;
        }
        let size = if self.0.agent == Agent::Library { usize::MAX } else { LARGEST_BROWSER_FRAME };
        bytes.chunks(size).for_each(|message| put_frame(FINAL | BINARY, message, out));
    }

    /// Does nothing, and says so, unless the bytes shrink.
    fn encode_compressed(self, bytes: &[u8], out: &mut Vec<u8>) -> bool {
        DEFLATER.with_borrow_mut(|(deflater, deflated)| {
            deflater.reset();
            deflated.clear();
            deflated.reserve(bytes.len());
            let outcome = deflater.compress_vec(bytes, deflated, FlushCompress::Sync);
            // With room left over, the flush is complete.
            let has_shrunk = outcome.is_ok() && deflated.len() < bytes.len();
            let Some(payload) = deflated.strip_suffix(&DEFLATE_TAIL).filter(|_| has_shrunk) else {
                return false;
            };
            let size = if self.0.agent == Agent::Browser { LARGEST_BROWSER_FRAME } else { usize::MAX };
            let (mut fragments, mut kind) = (payload.chunks(size), COMPRESSED | BINARY);
            while let Some(fragment) = fragments.next() {
                put_frame(if fragments.len() == 0 { FINAL | kind } else { kind }, fragment, out);
                kind = CONTINUATION;
            }
            true
        })
    }
}
