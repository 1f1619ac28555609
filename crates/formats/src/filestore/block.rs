//! `N.blk`, a run of records.
//!
//! A record is its size (4 bytes), sequence (8), time (8) and subject size (2), all little-endian; the
//! subject; the headers' size (4) and the headers, if it has any; the payload; and a checksum (8).

use std::io::Read;

use super::checksum::Checksum;
use super::crypto::FileKey;
use crate::error::{bounded, require};
use crate::fields::ReadFields;
use crate::s2::Decompressor;
use crate::{Fault, Message, limits};

/// In the size.
const HAS_HEADERS: u32 = 1 << 31;
/// In the sequence.
const ERASED: u64 = 1 << 63;
const TOMBSTONE: u64 = 1 << 62;
/// A record's bytes apart from subject, headers and payload.
const OVERHEAD: u32 = 30;
/// A record's bytes before its subject.
const HEAD: usize = 22;
/// The years 2006 to 2116, in nanoseconds.
const PLAUSIBLE_TIMES: std::ops::Range<i64> = 1 << 60..1 << 62;
/// The searches behind one block's faults together checksum at most this many times its size.
const SEARCH_EFFORT: usize = 32;
const COMPRESSED_START: &[u8] = b"cmp\x01";

/// One record of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// A message, which an index or a tombstone may say is deleted.
    Message(Message<'a>),
    /// A sequence that was skipped, or whose message was overwritten.
    Erased { seq: u64, time: i64 },
    /// The message with this sequence, in this block or an earlier one, is deleted.
    Tombstone { seq: u64, time: i64 },
}

/// What is wrong with a block.
#[derive(Debug)]
pub struct Harm {
    /// Of the first fault.
    pub offset: usize,
    /// The first fault.
    pub fault: Fault,
    /// How many bytes belong to no whole record.
    pub bytes: usize,
    /// No whole record follows the first fault.
    pub is_tail: bool,
    /// The block ends in the middle of a record, and has no other fault.
    pub is_cut: bool,
}

/// A block's records, decompressed.
pub struct Block {
    bytes: Vec<u8>,
    checksum: Checksum,
}

impl Block {
    /// Takes the file `number.blk` of the stream with this name.
    pub fn new(stream: &str, number: u32, file: Vec<u8>) -> Result<Self, Fault> {
        let mut block = Self { bytes: file, checksum: Checksum::keyed(&format!("{stream}-{number}")) };
        // The size of a record of 24,145,251 bytes reads as the start of a compressed block.
        if let Some(rest) = block.bytes.strip_prefix(COMPRESSED_START)
            && block.record_at(0).is_err()
        {
            block.bytes = decompress(rest)?;
        }
        Ok(block)
    }

    /// As [`Block::new`], for a file that has a key.
    pub fn decrypt(stream: &str, number: u32, file: Vec<u8>, key: &FileKey) -> Result<Self, Fault> {
        let mut bytes = file.clone();
        key.decrypt_block(&mut bytes);
        let mut block = Self::new(stream, number, bytes)?;
        block.take_erasures_from(&Self { bytes: file, checksum: block.checksum.clone() });
        Ok(block)
    }

    /// Older versions erase a message by writing over it without encrypting what they write.
    fn take_erasures_from(&mut self, stored: &Self) {
        let mut offset = 0;
        while offset < self.size().min(stored.size()) {
            if let Ok((Record::Erased { time: 0, .. }, next)) = stored.trusted_record_at(offset)
                && next <= self.size()
                && stored.record_at(offset).is_ok()
            {
                self.bytes[offset..next].copy_from_slice(&stored.bytes[offset..next]);
            }
            let Ok((_, next)) = self.trusted_record_at(offset) else { return };
            offset = next;
        }
    }

    /// Visits each whole record with its offset, and searches on behind what is none.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(usize, Record<'a>)) -> Option<Harm> {
        let (mut offset, mut harm, mut effort) = (0, None, SEARCH_EFFORT * self.size());
        while offset < self.size() {
            offset = match self.record_at(offset) {
                Ok((record, next)) => {
                    visit(offset, record);
                    next
                }
                Err(fault) => {
                    let next = self.search(offset + 1, &mut effort).unwrap_or(self.size());
                    let is_tail = next == self.size() && effort > 0;
                    let is_cut = is_tail && matches!(fault, Fault::Truncated) && self.begins_record(offset);
                    harm.get_or_insert(Harm { offset, fault, bytes: 0, is_tail, is_cut }).bytes +=
                        next - offset;
                    next
                }
            };
        }
        harm
    }

    /// The offset of the next whole record.
    fn search(&self, from: usize, effort: &mut usize) -> Option<usize> {
        (from..self.size()).find(|&offset| {
            // Cheap tests first: in random bytes, one offset in a few hundred reads as a size that fits.
            let rest = &self.bytes[offset..];
            let is_plausible = *effort > 0
                && rest.first_chunk().is_some_and(|&size| {
                    (OVERHEAD as usize..=rest.len())
                        .contains(&((u32::from_le_bytes(size) & !HAS_HEADERS) as usize))
                })
                && has_plausible_time(rest);
            let Some(Ok(frame)) = is_plausible.then(|| Frame::parse(rest)) else { return false };
            let space = frame.message.subject.iter().position(|byte| b" \t\r\n".contains(byte));
            *effort = effort.saturating_sub(space.unwrap_or(frame.size));
            space.is_none() && self.record_at(offset).is_ok()
        })
    }

    /// Whether the bytes from `offset` on could be the start of a record.
    fn begins_record(&self, offset: usize) -> bool {
        self.bytes.get(offset..offset + HEAD).is_none_or(has_plausible_time)
    }

    /// Its size in bytes, which is the offset after the last record.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The last record's checksum, by which an index tells whether it is up to date. Zeros if it is empty.
    pub fn last_checksum(&self) -> [u8; 8] {
        self.bytes.last_chunk().copied().unwrap_or_default()
    }

    /// The record at `offset` and the offset of the next, if the record is whole and its checksum matches.
    #[inline]
    pub fn record_at(&self, offset: usize) -> Result<(Record<'_>, usize), Fault> {
        let frame = Frame::parse(self.bytes.get(offset..).unwrap_or_default())?;
        if self.checksum.of(&frame.covered) != frame.sum {
            return Err(Fault::Checksum);
        }
        Ok((frame.record(), offset + frame.size))
    }

    /// [`Block::record_at`] for a block whose checksums were verified before.
    #[inline]
    pub(crate) fn trusted_record_at(&self, offset: usize) -> Result<(Record<'_>, usize), Fault> {
        let frame = Frame::parse(self.bytes.get(offset..).unwrap_or_default())?;
        Ok((frame.record(), offset + frame.size))
    }
}

/// The size that a message's record has, which is what nats-server counts against `max_bytes`.
pub fn record_size(message: &Message<'_>) -> u64 {
    let headers = if message.headers.is_empty() { 0 } else { 4 + message.headers.len() };
    u64::from(OVERHEAD) + (message.subject.len() + headers + message.payload.len()) as u64
}

/// An erased record has no time.
fn has_plausible_time(record: &[u8]) -> bool {
    let time = record.get(12..).and_then(<[u8]>::first_chunk).map(|&time| i64::from_le_bytes(time));
    time.is_some_and(|time| time == 0 || PLAUSIBLE_TIMES.contains(&time))
}

/// The original size, an S2 stream, and the last checksum, which stays uncompressed.
fn decompress(mut rest: &[u8]) -> Result<Vec<u8>, Fault> {
    // Not every version counts the same bytes in it, so it is only good for refusing early.
    bounded("the decompressed size", rest.unsigned()?, limits::BLOCK)?;
    let (stream, last_checksum) = rest.split_last_chunk::<8>().ok_or(Fault::Truncated)?;
    let mut bytes = Vec::new();
    Decompressor::new(stream).take(limits::BLOCK).read_to_end(&mut bytes)?;
    bounded("the decompressed size", bytes.len() as u64 + 8, limits::BLOCK)?;
    bytes.extend_from_slice(last_checksum);
    Ok(bytes)
}

/// A record's fields, with the flags still in its sequence.
struct Frame<'a> {
    message: Message<'a>,
    /// What the checksum covers: all but the sizes.
    covered: [&'a [u8]; 3],
    sum: [u8; 8],
    size: usize,
}

impl<'a> Frame<'a> {
    #[inline(always)]
    fn parse(bytes: &'a [u8]) -> Result<Self, Fault> {
        let Some(&flagged_size) = bytes.first_chunk() else { return Err(Fault::Truncated) };
        let flagged_size = u32::from_le_bytes(flagged_size);
        let size = (flagged_size & !HAS_HEADERS) as usize;
        require!(size >= OVERHEAD as usize, "a record cannot be {size} bytes long");
        let Some(frame) =
            bytes.get(..size).and_then(|bytes| Self::split(bytes, flagged_size & HAS_HEADERS != 0))
        else {
            return Err(Fault::Truncated);
        };
        let Message { headers, payload, .. } = frame.message;
        bounded("the message's size", (headers.len() + payload.len()) as u64, limits::MESSAGE)?;
        Ok(frame)
    }

    /// `None` if the sizes within the record do not fit it.
    #[inline(always)]
    fn split(record: &'a [u8], has_headers: bool) -> Option<Self> {
        let (stamp, rest) = record.get(4..)?.split_first_chunk::<16>()?;
        let (&subject_size, rest) = rest.split_first_chunk()?;
        let (body, &sum) = rest.split_last_chunk()?;
        let (subject, rest) = body.split_at_checked(u16::from_le_bytes(subject_size).into())?;
        let (headers, payload, covered) = if has_headers {
            let (&headers_size, rest) = rest.split_first_chunk()?;
            let (headers, payload) = rest.split_at_checked(u32::from_le_bytes(headers_size) as usize)?;
            (headers, payload, [stamp, subject, rest])
        } else {
            (&[][..], rest, [stamp, body, &[]])
        };
        let (seq, time) =
            (u64::from_le_bytes(*stamp.first_chunk()?), i64::from_le_bytes(*stamp.last_chunk()?));
        Some(Self {
            message: Message { seq, time, subject, headers, payload },
            covered,
            sum,
            size: record.len(),
        })
    }

    #[inline(always)]
    fn record(&self) -> Record<'a> {
        let Message { seq: flagged, time, .. } = self.message;
        let seq = flagged & limits::SEQUENCE;
        if flagged & TOMBSTONE != 0 {
            Record::Tombstone { seq, time }
        } else if flagged & ERASED != 0 || seq == 0 {
            Record::Erased { seq, time }
        } else {
            Record::Message(self.message)
        }
    }
}
