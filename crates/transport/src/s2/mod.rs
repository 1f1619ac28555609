//! S2 streams, in which servers compress their links, and how two servers agree on one.
//!
//! Blocks are `minlz`'s. The framing round them is our own, because its reader and writer block, own the socket,
//! and take checksums a byte at a time, which would cost an uncompressed stream most of its speed.

mod accord;
mod decode;
mod encode;

pub use accord::{Accord, UnknownMode, wish};
pub use decode::{Corruption, Decoder};
pub use encode::{Level, encode};

/// What a stream starts with. It may come again between chunks.
pub const STREAM_HEADER: &[u8] = b"\xff\x06\x00\x00S2sTwO";

const COMPRESSED: u8 = 0;
const UNCOMPRESSED: u8 = 1;

/// The most bytes that a chunk holds, by the format.
const LARGEST_BLOCK: usize = 4 << 20;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
