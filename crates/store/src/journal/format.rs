//! The bytes of one write: `frame, directory, bulk, padding, directory, frame`, in whole blocks.
//!
//! The directory lists the items with everything but their bulk. A frame has the write's number and
//! length, and the checksums of directory and bulk. Its own checksum is seeded with the file's random
//! value, so nothing from the file's earlier life verifies.
//!
//! In an encrypted file the directory is encrypted as a whole, and each record of the bulk is a parcel.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Body, Entry, Item};
use crate::crypto::{self, Encryptor, FileKey};
use crate::fs::BLOCK;
use crate::{GroupId, checksum, decode_next, encode_onto, parcel};

const FRAME_LEN: usize = 36;
/// A journal file starts with two copies of its header, each in a block of its own.
pub(super) const FIRST_WRITE: u64 = 2 * BLOCK as u64;

#[derive(Serialize, Deserialize)]
enum Listed {
    Vote { term: u64, vote: u64 },
    Entry { term: u64, index: u64, kind: u8, control: Bytes, bulk_len: u32 },
}

/// A write being put together.
#[derive(Default)]
pub(super) struct Plan {
    directory: Vec<u8>,
    bulk_len: usize,
    is_encrypted: bool,
    pub items: usize,
}

impl Plan {
    /// Takes as many of the items as fit in `room` bytes, and at least one if there is one.
    pub fn fill<'a>(&mut self, items: impl Iterator<Item = &'a Item>, room: usize, is_encrypted: bool) {
        self.directory.clear();
        (self.bulk_len, self.items, self.is_encrypted) = (0, 0, is_encrypted);
        for item in items {
            let before = (self.directory.len(), self.bulk_len);
            let listed = match &item.body {
                &Body::Vote { term, vote } => Listed::Vote { term, vote },
                Body::Entry(Entry { term, index, kind, control, bulk }) => {
                    let bulk_len = if is_encrypted { parcel::wrapped_len(bulk) } else { bulk.len() };
                    self.bulk_len += bulk_len;
                    let (control, bulk_len) = (control.clone(), bulk_len as u32);
                    Listed::Entry { term: *term, index: *index, kind: *kind, control, bulk_len }
                }
            };
            self.directory =
                encode_onto(&(item.group, item.commit, listed), std::mem::take(&mut self.directory));
            if self.items > 0 && self.len() > room {
                self.directory.truncate(before.0);
                self.bulk_len = before.1;
                return;
            }
            self.items += 1;
        }
    }

    pub fn len(&self) -> usize {
        let directory_len = self.directory.len() + if self.is_encrypted { crypto::OVERHEAD } else { 0 };
        (2 * (FRAME_LEN + directory_len) + self.bulk_len).next_multiple_of(BLOCK)
    }

    /// Fills all of `out`, which is at least [`Plan::len`] bytes long, from the items that `fill` was given.
    pub fn encode<'a>(
        &self,
        items: impl Iterator<Item = &'a Item>,
        number: u64,
        seed: u64,
        mut encryptor: Option<&mut Encryptor>,
        out: &mut [u8],
    ) {
        let (mut encrypted, mut parcels) = (Vec::new(), Vec::new());
        let directory = encryptor.as_mut().map_or(&self.directory, |encryptor| {
            encryptor.encrypt(&self.directory, &number.to_le_bytes(), &mut encrypted);
            &encrypted
        });
        let (len, edge) = (out.len(), FRAME_LEN + directory.len());
        let mut rest = &mut out[FRAME_LEN..];
        rest.put_slice(directory);
        for item in items.take(self.items) {
            match (&item.body, &mut encryptor) {
                (Body::Entry(entry), None) => rest.put_slice(&entry.bulk),
                (Body::Entry(entry), Some(encryptor)) => {
                    parcels.clear();
                    parcel::wrap_each(&entry.bulk, seed, encryptor, &mut parcels);
                    rest.put_slice(&parcels);
                }
                (Body::Vote { .. }, _) => {}
            }
        }
        rest.put_bytes(0, len - 2 * edge - self.bulk_len);
        rest.put_slice(directory);
        let frame = Frame {
            number,
            len,
            directory_len: directory.len(),
            bulk_len: self.bulk_len,
            directory_sum: checksum(directory, seed),
            bulk_sum: checksum(&out[edge..edge + self.bulk_len], seed),
        };
        frame.encode_twice(seed, out);
    }
}

struct Frame {
    number: u64,
    len: usize,
    directory_len: usize,
    bulk_len: usize,
    directory_sum: u32,
    bulk_sum: u32,
}

impl Frame {
    fn encode_twice(&self, seed: u64, write: &mut [u8]) {
        self.encode(seed, &mut write[..FRAME_LEN]);
        self.encode(!seed, &mut write[self.len - FRAME_LEN..]);
    }

    fn encode(&self, seed: u64, out: &mut [u8]) {
        let (fields, mut sum) = out.split_at_mut(FRAME_LEN - 8);
        let mut rest = &mut *fields;
        rest.put_u64_le(self.number);
        for length in [self.len, self.directory_len, self.bulk_len] {
            rest.put_u32_le(length as u32);
        }
        rest.put_u32_le(self.directory_sum);
        rest.put_u32_le(self.bulk_sum);
        sum.put_u64_le(xxh3_64_with_seed(fields, seed));
    }

    fn decode(bytes: &[u8], seed: u64) -> Option<Self> {
        let (mut fields, mut sum) = bytes.get(..FRAME_LEN)?.split_at(FRAME_LEN - 8);
        if sum.get_u64_le() != xxh3_64_with_seed(fields, seed) {
            return None;
        }
        let frame = Self {
            number: fields.get_u64_le(),
            len: fields.get_u32_le() as usize,
            directory_len: fields.get_u32_le() as usize,
            bulk_len: fields.get_u32_le() as usize,
            directory_sum: fields.get_u32_le(),
            bulk_sum: fields.get_u32_le(),
        };
        (frame.len >= 2 * (FRAME_LEN + frame.directory_len) + frame.bulk_len).then_some(frame)
    }
}

/// A write of which at least one frame is sound.
pub(super) struct Write {
    pub number: u64,
    pub start: usize,
    pub end: usize,
    /// `None` if both copies of the directory are bad.
    pub items: Option<Vec<Item>>,
    pub bulk_is_whole: bool,
}

/// The first write that starts at `from` or later.
pub(super) fn find(file: &Bytes, from: usize, seed: u64, key: Option<&FileKey>) -> Option<Write> {
    let (start, frame) = (from..file.len()).step_by(BLOCK).find_map(|block| {
        let by_its_end = || {
            let frame = Frame::decode(file.get(block + BLOCK - FRAME_LEN..)?, !seed)?;
            Some(((block + BLOCK).checked_sub(frame.len).filter(|&start| start >= from)?, frame))
        };
        Frame::decode(&file[block..], seed).map(|frame| (block, frame)).or_else(by_its_end)
    })?;
    let end = start + frame.len;
    let directory = [start + FRAME_LEN, end - FRAME_LEN - frame.directory_len]
        .into_iter()
        .filter_map(|at| file.get(at..at + frame.directory_len))
        .find(|directory| checksum(directory, seed) == frame.directory_sum);
    let bulk_at = (start + FRAME_LEN + frame.directory_len).min(file.len());
    let bulk = file.slice(bulk_at..(bulk_at + frame.bulk_len).min(file.len()));
    let bulk_is_whole = checksum(&bulk, seed) == frame.bulk_sum;
    let items = directory.and_then(|directory| match key {
        Some(key) => decrypt_items(directory, bulk, frame.number, seed, key),
        None => decode_items(directory, bulk),
    });
    Some(Write { number: frame.number, start, end, items, bulk_is_whole })
}

/// A damaged record is left out of its entry's bulk.
fn decrypt_items(stored: &[u8], bulk: Bytes, number: u64, seed: u64, key: &FileKey) -> Option<Vec<Item>> {
    let mut directory = Vec::new();
    key.decrypt(stored, &number.to_le_bytes(), &mut directory).then_some(())?;
    let mut items = decode_items(&directory, bulk)?;
    for item in &mut items {
        if let Body::Entry(entry) = &mut item.body {
            let mut records = Vec::with_capacity(entry.bulk.len());
            for (_, parcel) in parcel::scan(&entry.bulk, seed) {
                parcel.unwrap_onto(Some(key), false, &mut records);
            }
            entry.bulk = records.into();
        }
    }
    Some(items)
}

/// Makes the checksums of a write's copy fail where those of the write itself do.
pub(super) fn copy_flaws(write: &Write, seed: u64, copy: &mut [u8]) {
    let mut frame = Frame::decode(copy, seed).expect("it was just encoded");
    frame.directory_sum ^= u32::from(write.items.is_none());
    frame.bulk_sum ^= u32::from(!write.bulk_is_whole);
    frame.encode_twice(seed, copy);
}

fn decode_items(mut directory: &[u8], mut bulk: Bytes) -> Option<Vec<Item>> {
    let mut items = Vec::new();
    while !directory.is_empty() {
        let (group, commit, listed): (GroupId, u64, Listed) = decode_next(&mut directory).ok()?;
        let body = match listed {
            Listed::Vote { term, vote } => Body::Vote { term, vote },
            Listed::Entry { term, index, kind, control, bulk_len } => {
                let bulk = bulk.split_to(bulk.len().min(bulk_len as usize));
                Body::Entry(Entry { term, index, kind, control, bulk })
            }
        };
        items.push(Item { group, commit, body });
    }
    Some(items)
}
