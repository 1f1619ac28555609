//! Chunks into bytes. No byte of a chunk is given before its checksum has been found right.

use std::ops::Range;

use super::{COMPRESSED, LARGEST_BLOCK, STREAM_HEADER, UNCOMPRESSED, checksum};

const USUAL_SIZE: usize = 256 << 10;
/// A block that does not shrink is so much longer than its bytes, at most.
const CHUNK_OVERHEAD: usize = 64;
/// Twice the longest line of a handshake. Such a chunk never makes the buffer grow.
const LARGEST_BEFORE_LOGIN: usize = 128 << 10;
/// A chunk as small as this shows that a burst is over, and its memory can go.
const IDLE_CHUNK: usize = 256;
const SNAPPY_HEADER: &[u8] = b"\xff\x06\x00\x00sNaPpY";

/// Input after which the stream cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corruption {
    #[error("the peer agreed to compression, and sends no S2 stream")]
    NoStream,
    #[error("an S2 chunk has the unknown type {0}")]
    UnknownChunk(u8),
    #[error("an S2 chunk has {0} bytes, over the limit of {LARGEST_BLOCK}")]
    TooLarge(usize),
    #[error("an S2 chunk has {0} bytes, over the limit of {LARGEST_BEFORE_LOGIN} before the login")]
    TooLargeForLogin(usize),
    #[error("an S2 chunk is damaged")]
    Damaged,
}

/// Holds at most one block, and twice what has come of one chunk.
pub struct Decoder {
    buffer: Vec<u8>,
    /// The part of `buffer` that has not been looked at.
    unread: Range<usize>,
    block: Vec<u8>,
    /// Checked bytes that have not been given yet.
    ready: Ready,
    has_begun: bool,
    is_idle: bool,
    is_wary: bool,
}

enum Ready {
    InBuffer(Range<usize>),
    InBlock(Range<usize>),
}

impl Decoder {
    /// `early` are the first bytes of the stream.
    pub fn new(early: &[u8]) -> Self {
        // Zeroed pages cost no memory until a read reaches them.
        let mut buffer = vec![0; USUAL_SIZE.max(early.len())];
        buffer[..early.len()].copy_from_slice(early);
        let (unread, ready) = (0..early.len(), Ready::InBuffer(0..0));
        Self { buffer, unread, block: Vec::new(), ready, has_begun: false, is_idle: false, is_wary: false }
    }

    /// While it is wary, it takes only chunks as small as a login needs: a few bytes could claim megabytes.
    pub fn set_wary(&mut self, is_wary: bool) {
        self.is_wary = is_wary;
    }

    /// Space for more of the stream. Only after [`Decoder::decode`] has left its output unfilled.
    pub fn room(&mut self) -> &mut [u8] {
        if self.is_idle && self.unread.is_empty() && self.buffer.len().max(self.block.len()) > USUAL_SIZE {
            *self = Self { has_begun: true, is_wary: self.is_wary, ..Self::new(&[]) };
        }
        let size = self.buffer.len();
        if self.unread.start > 0 && (self.unread.is_empty() || self.unread.end > size - size / 4) {
            self.buffer.copy_within(self.unread.clone(), 0);
            (self.unread, self.ready) = (0..self.unread.len(), Ready::InBuffer(0..0));
        }
        if self.unread.end == size {
            self.buffer.resize(2 * size, 0);
        }
        &mut self.buffer[self.unread.end..]
    }

    /// Counts bytes that were put into the room.
    pub fn fill(&mut self, count: usize) {
        self.unread.end += count;
    }

    /// Gives the length of the output, and whether the stream is broken behind it. After a full `output`
    /// there may be more even without further input.
    pub fn decode(&mut self, output: &mut [u8]) -> (usize, Option<Corruption>) {
        let mut filled = 0;
        loop {
            let (source, range) = match &mut self.ready {
                Ready::InBuffer(range) => (&self.buffer, range),
                Ready::InBlock(range) => (&self.block, range),
            };
            let count = range.len().min(output.len() - filled);
            output[filled..][..count].copy_from_slice(&source[range.start..][..count]);
            (filled, range.start) = (filled + count, range.start + count);
            if filled == output.len() {
                return (filled, None);
            }
            match self.open_chunk() {
                Ok(true) => {}
                last => return (filled, last.err()),
            }
        }
    }

    fn check_size(&self, size: usize, margin: usize) -> Result<(), Corruption> {
        match size.saturating_sub(margin) {
            net if net > LARGEST_BLOCK => Err(Corruption::TooLarge(size)),
            net if net > LARGEST_BEFORE_LOGIN && self.is_wary => Err(Corruption::TooLargeForLogin(size)),
            _ => Ok(()),
        }
    }

    /// Says whether the next chunk was whole.
    fn open_chunk(&mut self) -> Result<bool, Corruption> {
        let input = &self.buffer[self.unread.clone()];
        let Some(&[kind, low, middle, high]) = input.first_chunk() else { return Ok(false) };
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        if !self.has_begun && input[..4] != STREAM_HEADER[..4] {
            return Err(Corruption::NoStream);
        }
        self.check_size(length, CHUNK_OVERHEAD)?;
        let Some(chunk) = input.get(..4 + length) else { return Ok(false) };
        let end = self.unread.start + chunk.len();
        match (kind, chunk[4..].split_first_chunk()) {
            (COMPRESSED, Some((sum, block))) => {
                let (size, _) = minlz::decode_len(block).or(Err(Corruption::Damaged))?;
                self.check_size(size, 0)?;
                if size > self.block.len() {
                    self.block = vec![0; size.next_power_of_two()];
                }
                minlz::decode_into(&mut self.block, block).or(Err(Corruption::Damaged))?;
                check(sum, &self.block[..size])?;
                (self.ready, self.is_idle) = (Ready::InBlock(0..size), size <= IDLE_CHUNK);
            }
            (UNCOMPRESSED, Some((sum, bytes))) => {
                check(sum, bytes)?;
                (self.ready, self.is_idle) = (Ready::InBuffer(end - bytes.len()..end), length <= IDLE_CHUNK);
            }
            (COMPRESSED | UNCOMPRESSED, None) => return Err(Corruption::Damaged),
            (0xff, _) if chunk == STREAM_HEADER || chunk == SNAPPY_HEADER => self.has_begun = true,
            (0xff, _) => return Err(Corruption::NoStream),
            // Padding and indexes.
            (0x80.., _) => {}
            _ => return Err(Corruption::UnknownChunk(kind)),
        }
        self.unread.start = end;
        Ok(true)
    }
}

fn check(sum: &[u8; 4], bytes: &[u8]) -> Result<(), Corruption> {
    if *sum == checksum(bytes) { Ok(()) } else { Err(Corruption::Damaged) }
}
