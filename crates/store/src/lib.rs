//! The journal, segments, checkpoints and the subject index. Internal to gannet, with no stable API.
//!
//! Every group appends to one [`Journal`], and an entry is on disk when its [`Ticket`] is. Committed
//! messages go on to a [`MessageLog`], whose segments the [`Keeper`] syncs at a checkpoint, which frees
//! journal files. [`Recovery`] loads the last checkpoint and replays the journal behind it.
//!
//! The crate starts no thread, so that a test can run its parts in any order.

mod checkpoint;
mod crypto;
mod disk;
pub mod fs;
mod header;
mod journal;
mod messages;
mod name;
mod parcel;
pub mod record;
mod recovery;
mod reserve;
mod vitals;

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub use checkpoint::{FileChanges, GroupCheckpoint, Keeper, Round};
pub use crypto::{Cipher, Keys};
pub use disk::{Disk, Fault};
pub use header::FORMAT_VERSION;
pub use journal::{Body, Entry, Item, Journal, Ticket};
pub use messages::{
    Damaged, Filter, Loan, Located, MessageLog, Outline, SavedMessages, SubjectId, SubjectIndex, Tally,
};
pub use recovery::{OpenError, Recovered, Recovery};
pub use vitals::{Damage, DiskVitals, Histogram};

/// Names a Raft group. Ids are random, so that two servers never make the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(#[serde(with = "postcard::fixint::le")] pub u64);

impl fmt::Display for GroupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// Encodes a value for the journal or a checkpoint.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_onto(value, Vec::new())
}

/// As [`encode`], behind what `buffer` holds.
pub fn encode_onto<T: Serialize + ?Sized>(value: &T, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("stored types have known lengths, and a vector takes any size")
}

/// Decodes what [`encode`] made.
pub fn decode<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> io::Result<T> {
    decode_next(&mut bytes)
}

/// Decodes one value from the front of `bytes`, and steps over it.
pub fn decode_next<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> io::Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    *bytes = rest;
    Ok(value)
}

fn checksum(bytes: &[u8], seed: u64) -> u32 {
    xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed) as u32
}
