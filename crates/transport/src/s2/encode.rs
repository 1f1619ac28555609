//! Bytes into chunks.

use std::cell::RefCell;

use super::{COMPRESSED, LARGEST_BLOCK, UNCOMPRESSED, checksum};

/// Up to this many bytes gain nothing from compression.
const LARGEST_PLAIN: usize = 64;
/// The best level clears megabytes of tables for each block, which fewer bytes do not repay.
const SMALLEST_BEST: usize = 16 << 10;

thread_local! {
    /// No block refers to an earlier one, so all links can share the tables.
    static COMPRESSOR: RefCell<minlz::Encoder> = RefCell::default();
}

/// How hard a sender tries. The receiver need not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Uncompressed,
    Fast,
    Better,
    Best,
}

/// Appends one chunk that holds the pieces, which have at most 4 MiB together.
pub fn encode<'a>(level: Level, pieces: impl IntoIterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 8]);
    pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
    let bytes = &out[start + 8..];
    assert!(bytes.len() <= LARGEST_BLOCK, "a chunk cannot hold {} bytes", bytes.len());
    let (sum, mut kind) = (checksum(bytes), UNCOMPRESSED);
    if let Some(block) = compress(level, bytes).filter(|block| block.len() < bytes.len()) {
        out.truncate(start + 8);
        out.extend_from_slice(&block);
        kind = COMPRESSED;
    }
    let [low, middle, high, ..] = (out.len() - start - 4).to_le_bytes();
    out[start..][..4].copy_from_slice(&[kind, low, middle, high]);
    out[start + 4..][..4].copy_from_slice(&sum);
}

fn compress(level: Level, bytes: &[u8]) -> Option<Vec<u8>> {
    let method = match level {
        _ if bytes.len() <= LARGEST_PLAIN => return None,
        Level::Uncompressed => return None,
        Level::Fast => minlz::Encoder::encode,
        Level::Best if bytes.len() >= SMALLEST_BEST => minlz::Encoder::encode_best,
        Level::Better | Level::Best => minlz::Encoder::encode_better,
    };
    Some(COMPRESSOR.with_borrow_mut(|compressor| method(compressor, bytes)))
}
