//! `N.idx` and `index.db`, which say which of a block's messages are still there.

use std::collections::BTreeMap;

use super::checksum::Checksum;
use super::{MAGIC, read_version};
use crate::error::bounded;
use crate::fields::{ReadFields, split_off};
use crate::{Fault, limits};

const STREAM_INDEX_MAGIC: u8 = 11;
/// More than a stream of 60 TB has.
const MAX_BLOCKS: u64 = 8 << 20;
/// Deletions that an `.idx` may list one by one: more than the records of any block.
const MAX_LISTED: u64 = limits::BLOCK / 30;

/// What an index says of one block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockIndex {
    /// How many messages are left.
    pub messages: u64,
    /// The size of their records.
    pub bytes: u64,
    /// The records below this are deleted.
    pub first_seq: u64,
    /// The last sequence that the index knows of.
    pub last_seq: u64,
    /// When that was stored.
    pub last_time: i64,
    /// In an `.idx`: its block's last checksum when it was written.
    pub last_checksum: Option<[u8; 8]>,
    /// In an `.idx`: how many more messages it counts than its sequences allow.
    pub surplus: u64,
    deleted: SequenceSet,
}

impl BlockIndex {
    /// Reads an `.idx` file, which has no checksum of its own.
    pub fn parse(mut bytes: &[u8]) -> Result<Self, Fault> {
        let version = read_version(&mut bytes, MAGIC, 2)?;
        let (messages, size) = (bytes.unsigned()?, bytes.unsigned()?);
        // The flag of an erased record may have stuck to either sequence.
        let (first_seq, _first_time) = (bytes.unsigned()? & limits::SEQUENCE, bytes.signed()?);
        let (last_seq, last_time) = (bytes.unsigned()? & limits::SEQUENCE, bytes.signed()?);
        let deletions = bytes.unsigned()?;
        let last_checksum = Some(bytes.array()?);
        let deleted = match (deletions, version) {
            (0, _) => SequenceSet::default(),
            (_, 1) => SequenceSet::read_list(&mut bytes, first_seq, deletions)?,
            _ => SequenceSet::read_bitmaps(&mut bytes)?,
        };
        // The counter can drift, and too high a count would make a whole block look short.
        let surplus = messages.saturating_sub(count_left(first_seq, last_seq, deletions));
        Ok(Self {
            messages: messages - surplus,
            bytes: size,
            first_seq,
            last_seq,
            last_time,
            last_checksum,
            surplus,
            deleted,
        })
    }

    /// Whether it knows the message to be deleted.
    pub fn is_deleted(&self, seq: u64) -> bool {
        seq < self.first_seq || self.deleted.contains(seq)
    }

    /// Roughly the bytes of memory that it takes.
    pub(crate) fn footprint(&self) -> u64 {
        (size_of::<Self>() + size_of_val(self.deleted.0.as_slice())) as u64
    }
}

/// `index.db`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamIndex {
    /// How many messages the stream has.
    pub messages: u64,
    /// The size of their records.
    pub bytes: u64,
    /// The last sequence given out.
    pub last_seq: u64,
    /// When that was.
    pub last_time: i64,
    /// By number.
    pub blocks: BTreeMap<u32, BlockIndex>,
    /// The last block's number and last checksum. If the store ends otherwise, the index is out of date.
    pub last_block: (u32, [u8; 8]),
}

impl StreamIndex {
    /// Reads the index of the stream with this name.
    pub fn parse(stream: &str, file: &[u8]) -> Result<Self, Fault> {
        Self::parse_verified(Self::verify(stream, file)?)
    }

    /// The file without its checksum, which covers the bytes as they are stored.
    pub(crate) fn verify<'a>(stream: &str, file: &'a [u8]) -> Result<&'a [u8], Fault> {
        let (bytes, sum) = file.split_last_chunk().ok_or(Fault::Truncated)?;
        if Checksum::keyed(stream).of(&[bytes]) == *sum { Ok(bytes) } else { Err(Fault::Checksum) }
    }

    /// Reads what [`StreamIndex::verify`] gave, decrypted.
    pub fn parse_verified(mut bytes: &[u8]) -> Result<Self, Fault> {
        let version = read_version(&mut bytes, STREAM_INDEX_MAGIC, 4)?;
        let (messages, size) = (bytes.unsigned()?, bytes.unsigned()?);
        let (_first_seq, first_time) = (bytes.unsigned()?, bytes.signed()?);
        let last_seq = bounded("the last sequence", bytes.unsigned()?, limits::SEQUENCE)?;
        let last_time = bytes.signed()?;
        skip_subjects(&mut bytes, version)?;
        let blocks = (0..bounded("the number of blocks", bytes.unsigned()?, MAX_BLOCKS)?)
            .map(|_| read_block(&mut bytes, version, first_time))
            .collect::<Result<_, _>>()?;
        let last_block = (read_block_number(&mut bytes)?, bytes.array()?);
        Ok(Self { messages, bytes: size, last_seq, last_time, blocks, last_block })
    }
}

fn count_left(first_seq: u64, last_seq: u64, deletions: u64) -> u64 {
    last_seq.saturating_add(1).saturating_sub(first_seq).saturating_sub(deletions)
}

fn skip_subjects(bytes: &mut &[u8], version: u8) -> Result<(), Fault> {
    for _ in 0..bytes.unsigned()? {
        let length = bytes.unsigned()?;
        if split_off(bytes, length)?.is_empty() {
            continue;
        }
        let (messages, _first_block) = (bytes.unsigned()?, bytes.unsigned()?);
        if messages > 1 || version >= 4 {
            let _last_block = bytes.unsigned()?;
        }
    }
    Ok(())
}

fn read_block_number(bytes: &mut &[u8]) -> Result<u32, Fault> {
    Ok(bounded("a block's number", bytes.unsigned()?, u32::MAX.into())? as u32)
}

fn read_block(bytes: &mut &[u8], version: u8, base_time: i64) -> Result<(u32, BlockIndex), Fault> {
    let (number, size) = (read_block_number(bytes)?, bytes.unsigned()?);
    let (first_seq, _first_time) = (bytes.unsigned()?, bytes.signed()?);
    let (last_seq, last_time) = (bytes.unsigned()?, bytes.signed()?.wrapping_add(base_time));
    let deletions = bytes.unsigned()?;
    // Version 2 added a count of messages with a TTL, and version 3 one of schedules.
    for _ in 1..version.min(3) {
        bytes.unsigned()?;
    }
    let deleted = if deletions == 0 { SequenceSet::default() } else { SequenceSet::read_bitmaps(bytes)? };
    let messages = count_left(first_seq, last_seq, deletions);
    Ok((
        number,
        BlockIndex {
            messages,
            bytes: size,
            first_seq,
            last_seq,
            last_time,
            deleted,
            ..BlockIndex::default()
        },
    ))
}

/// Words of 64 bits, each beside its first sequence divided by 64, and sorted by that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct SequenceSet(Vec<(u64, u64)>);

impl SequenceSet {
    fn new(mut words: Vec<(u64, u64)>) -> Self {
        words.sort_unstable();
        words.dedup_by(|later, kept| {
            let is_same_word = later.0 == kept.0;
            kept.1 |= if is_same_word { later.1 } else { 0 };
            is_same_word
        });
        words.shrink_to_fit();
        Self(words)
    }

    /// Distances from `base`, in any order.
    fn read_list(bytes: &mut &[u8], base: u64, count: u64) -> Result<Self, Fault> {
        let mut words = Vec::new();
        for _ in 0..bounded("the number of deletions", count, MAX_LISTED)? {
            // The count includes deletions below the base, which the writer then left out.
            if bytes.is_empty() {
                break;
            }
            let seq = base.wrapping_add(bytes.unsigned()?);
            words.push((seq / 64, 1 << (seq % 64)));
        }
        Ok(Self::new(words))
    }

    /// The nodes of nats-server's tree of bitmaps.
    fn read_bitmaps(bytes: &mut &[u8]) -> Result<Self, Fault> {
        let words_per_node = if read_version(bytes, MAGIC, 2)? == 1 { 64 } else { 32 };
        let (nodes, _members) = (u32::from_le_bytes(bytes.array()?), bytes.array::<4>()?);
        let mut words = Vec::new();
        for _ in 0..nodes {
            let first_word = u64::from_le_bytes(bytes.array()?) / 64;
            for word in first_word..first_word + words_per_node {
                let bits = u64::from_le_bytes(bytes.array()?);
                words.extend((bits != 0).then_some((word, bits)));
            }
            let _height: [u8; 2] = bytes.array()?;
        }
        Ok(Self::new(words))
    }

    fn contains(&self, seq: u64) -> bool {
        let found = self.0.binary_search_by_key(&(seq / 64), |&(word, _)| word);
        found.is_ok_and(|at| self.0[at].1 & 1 << (seq % 64) != 0)
    }
}
