//! What an archive or a store may ask of memory. All bounds are inclusive.

const MIB: u64 = 1 << 20;

/// Bytes in a message's headers and payload together.
pub const MESSAGE: u64 = 128 * MIB;
/// Bytes in a subject or a file name.
pub const NAME: u64 = u16::MAX as u64;
/// Bytes in the JSON of a configuration or of a stream's state.
pub const DOCUMENT: u64 = 8 * MIB;
/// Bytes in one consumer's entry, which is room for about two million pending deliveries.
pub const CONSUMER: u64 = 128 * MIB;
/// Pending deliveries, and redelivery counts, in one consumer's state file.
pub const DELIVERIES: u64 = 4_000_000;
/// Bytes in one message block, decompressed.
pub const BLOCK: u64 = 256 * MIB;
/// Bytes in a stream's index, and in all that is remembered of a tar: indexes, tombstones and consumers.
pub const CATALOG: u64 = 512 * MIB;
/// Files and folders in a store.
pub const FILES: u64 = 16_000_000;
/// The highest sequence. nats-server's store uses the two bits above it as flags.
pub const SEQUENCE: u64 = (1 << 62) - 1;
