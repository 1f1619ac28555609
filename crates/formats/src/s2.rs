//! The framing of an S2 stream, around `minlz`'s blocks.
//!
//! `minlz`'s own stream reader is not for untrusted input: it recurses once for each skippable frame, takes
//! the memory that a block claims before it checks the claim, and reads half a frame header as a clean end.

use std::io::{self, BufRead, Read, Seek};

use bytes::BytesMut;

use crate::Fault;
use crate::error::{bounded, require};
use crate::fields::ReadFields;

const IDENTIFIER: u8 = 0xff;
const COMPRESSED: u8 = 0;
const PLAIN: u8 = 1;
const FIRST_SKIPPABLE: u8 = 0x80;
const S2_START: &[u8] = b"\xff\x06\0\0S2sTwO";
const SNAPPY_START: &[u8] = b"\xff\x06\0\0sNaPpY";
/// The most that the format lets a frame hold.
const MAX_BLOCK: u64 = 4 << 20;
/// Small enough that compressing one does not hold up the caller's other work.
const WRITTEN_BLOCK: usize = 256 << 10;

fn checksum(block: &[u8]) -> [u8; 4] {
    crc32c::crc32c(block).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Compresses into `output`, a block at a time.
pub(crate) struct Compressor {
    block: Vec<u8>,
    pub output: BytesMut,
}

impl Compressor {
    pub fn new() -> Self {
        Self { block: Vec::new(), output: S2_START.into() }
    }

    pub fn write(&mut self, mut bytes: &[u8]) {
        while let Some(filling) = bytes.split_off(..WRITTEN_BLOCK - self.block.len()) {
            self.block.extend_from_slice(filling);
            self.flush();
        }
        self.block.extend_from_slice(bytes);
    }

    pub fn flush(&mut self) {
        if self.block.is_empty() {
            return;
        }
        let compressed = minlz::s2::encode(&self.block);
        let (kind, body) = if compressed.len() < self.block.len() {
            (COMPRESSED, &compressed)
        } else {
            (PLAIN, &self.block)
        };
        let header = (body.len() as u32 + 4) << 8 | u32::from(kind);
        self.output.extend_from_slice(&header.to_le_bytes());
        self.output.extend_from_slice(&checksum(&self.block));
        self.output.extend_from_slice(body);
        self.block.clear();
    }
}

/// Gives out only bytes whose checksum has matched.
pub(crate) struct Decompressor<R> {
    input: R,
    /// Of the next frame in `input`.
    frame_offset: u64,
    frame: Vec<u8>,
    block: Vec<u8>,
    /// Bytes of `block` that were given out.
    used: usize,
    /// Bytes given out since the start.
    position: u64,
}

impl<R: Read> Decompressor<R> {
    pub fn new(input: R) -> Self {
        Self { input, frame_offset: 0, frame: Vec::new(), block: Vec::new(), used: 0, position: 0 }
    }

    /// Moves forward to a position in the decompressed bytes.
    pub fn skip_to(&mut self, position: u64) -> Result<(), Fault> {
        let distance = position.saturating_sub(self.position);
        io::copy(&mut self.by_ref().take(distance), &mut io::sink())?;
        if self.position == position { Ok(()) } else { Err(Fault::Truncated) }
    }

    /// Whether there was another frame.
    fn read_frame(&mut self) -> Result<bool, Fault> {
        self.block.clear();
        self.used = 0;
        if self.frame_offset == 0 {
            self.input.fill(&mut self.frame, S2_START.len() as u64)?;
            require!(self.frame == S2_START || self.frame == SNAPPY_START, "this is not S2-compressed data");
            self.frame_offset = S2_START.len() as u64;
        }
        self.frame.clear();
        if self.input.by_ref().take(4).read_to_end(&mut self.frame)? == 0 {
            return Ok(false);
        }
        let header = u32::from_le_bytes(self.frame.as_slice().array()?);
        let length = u64::from(header >> 8);
        self.input.fill(&mut self.frame, length)?;
        if !matches!(header as u8, FIRST_SKIPPABLE..=IDENTIFIER) {
            self.block = decode(header as u8, &self.frame)?;
        }
        self.frame_offset += 4 + length;
        Ok(true)
    }
}

fn decode(kind: u8, mut frame: &[u8]) -> Result<Vec<u8>, Fault> {
    require!(kind == COMPRESSED || kind == PLAIN, "no frame has the type {kind}");
    let sum = frame.array()?;
    let block = if kind == PLAIN {
        frame.to_vec()
    } else {
        bounded("the block's size", { frame }.unsigned()?, MAX_BLOCK)?;
        minlz::s2::decode(frame).map_err(Fault::invalid)?
    };
    if checksum(&block) == sum { Ok(block) } else { Err(Fault::Checksum) }
}

impl<R: Read + Seek> Decompressor<R> {
    pub fn rewind(&mut self) -> io::Result<()> {
        self.block.clear();
        (self.frame_offset, self.used, self.position) = (0, 0, 0);
        self.input.rewind()
    }
}

impl<R: Read> BufRead for Decompressor<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.used == self.block.len() {
            match self.read_frame() {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => {
                    let offset = self.frame_offset;
                    return Err(io::Error::other(format!("{fault}, in the S2 frame at byte {offset}")));
                }
            }
        }
        Ok(&self.block[self.used..])
    }

    fn consume(&mut self, amount: usize) {
        self.used += amount;
        self.position += amount as u64;
    }
}

impl<R: Read> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
