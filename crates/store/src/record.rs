//! A message as it is stored: the same bytes in the journal and in a segment.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | Checksum of everything up to the end of the subject |
//! | 4 | Checksum of headers and payload |
//! | 8, 8 | Sequence, and time in nanoseconds |
//! | 4 | The payload's length in 28 bits, 3 reserved bits, and a bit for "has headers" |
//! | 2 | The subject's length |
//! | 0 or 4 | The headers' length |
//! | | Subject, headers, payload |
//!
//! So a record is exactly as long as nats-server counts a message against `max_bytes`. Checksums are
//! seeded with the group's id, which clients never learn: a payload cannot pass for a record.

use bytes::{Buf, BufMut};

use crate::{GroupId, checksum};

/// The bytes that a record without headers has besides its subject and payload.
pub const OVERHEAD: usize = 30;
/// The longest payload that a record can hold.
pub const MAX_PAYLOAD: usize = (1 << 28) - 1;
/// The longest subject that a record can hold.
pub const MAX_SUBJECT: usize = u16::MAX as usize;
const HAS_HEADERS: u32 = 1 << 31;

/// A stored message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub seq: u64,
    pub time: i64,
    pub subject: &'a [u8],
    pub headers: &'a [u8],
    pub payload: &'a [u8],
}

/// The length of the record for a message.
pub fn stored_len(subject: &[u8], headers: &[u8], payload: &[u8]) -> usize {
    OVERHEAD + subject.len() + payload.len() + if headers.is_empty() { 0 } else { 4 + headers.len() }
}

impl Record<'_> {
    /// Appends the record. The caller has checked [`MAX_PAYLOAD`] and [`MAX_SUBJECT`].
    pub fn encode(&self, group: GroupId, out: &mut Vec<u8>) {
        assert!(self.payload.len() <= MAX_PAYLOAD && self.subject.len() <= MAX_SUBJECT);
        let start = out.len();
        let flags = if self.headers.is_empty() { 0 } else { HAS_HEADERS };
        let mut fixed = [0; OVERHEAD];
        let mut fields = &mut fixed[8..];
        fields.put_u64_le(self.seq);
        fields.put_i64_le(self.time);
        fields.put_u32_le(self.payload.len() as u32 | flags);
        fields.put_u16_le(self.subject.len() as u16);
        out.extend_from_slice(&fixed);
        if flags != 0 {
            out.put_u32_le(self.headers.len() as u32);
        }
        out.extend_from_slice(self.subject);
        let body = out.len();
        out.extend_from_slice(self.headers);
        out.extend_from_slice(self.payload);
        let body_sum = checksum(&out[body..], group.0);
        out[start + 4..start + 8].copy_from_slice(&body_sum.to_le_bytes());
        let head_sum = checksum(&out[start + 4..body], group.0);
        out[start..start + 4].copy_from_slice(&head_sum.to_le_bytes());
    }
}

/// A record whose sequence, time, lengths and subject are sound. Its body is not checked yet.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub record: Record<'a>,
    /// The whole record as it is stored.
    pub bytes: &'a [u8],
}

impl<'a> Found<'a> {
    /// The record at the start of `bytes`, if there is one.
    #[inline]
    pub fn at(bytes: &'a [u8], group: GroupId) -> Option<Self> {
        Self::unchecked(bytes).filter(|found| {
            found.record.seq != 0
                && (&bytes[..4]).get_u32_le() == checksum(&bytes[4..found.body_at()], group.0)
        })
    }

    /// The record at the start of bytes that have been checked before.
    #[inline]
    pub(crate) fn unchecked(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = bytes.get(8..OVERHEAD)?;
        let (seq, time) = (fields.get_u64_le(), fields.get_i64_le());
        let (length, subject_len) = (fields.get_u32_le(), usize::from(fields.get_u16_le()));
        let (subject_at, headers_len) = match length & !(MAX_PAYLOAD as u32) {
            0 => (OVERHEAD, 0),
            HAS_HEADERS => (OVERHEAD + 4, bytes.get(OVERHEAD..OVERHEAD + 4)?.get_u32_le() as usize),
            _ => return None,
        };
        let body_at = subject_at + subject_len;
        let bytes = bytes.get(..body_at + headers_len + (length as usize & MAX_PAYLOAD))?;
        let (headers, payload) = bytes[body_at..].split_at(headers_len);
        Some(Self {
            record: Record { seq, time, subject: &bytes[subject_at..body_at], headers, payload },
            bytes,
        })
    }

    /// Whether headers and payload are what was written.
    #[inline]
    pub fn is_whole(&self, group: GroupId) -> bool {
        (&self.bytes[4..]).get_u32_le() == checksum(&self.bytes[self.body_at()..], group.0)
    }

    fn body_at(&self) -> usize {
        self.bytes.len() - self.record.headers.len() - self.record.payload.len()
    }
}

/// Stands for some records: how many they are, and the sum of their checksums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub count: u64,
    sum: u64,
}

impl Digest {
    /// `record` starts with the two checksums.
    pub(crate) fn add(&mut self, record: &[u8]) {
        self.join(Self { count: 1, sum: { record }.get_u64_le() });
    }

    /// Adds other records.
    pub fn join(&mut self, other: Self) {
        (self.count, self.sum) = (self.count + other.count, self.sum.wrapping_add(other.sum));
    }
}

/// Records that were encoded here, and so need no checking.
pub struct Encoded {
    bytes: Vec<u8>,
    digest: Digest,
}

impl Encoded {
    /// Takes `capacity` bytes at once. The caller has checked what [`Record::encode`] asks for.
    pub fn new<'a>(records: impl Iterator<Item = Record<'a>>, group: GroupId, capacity: usize) -> Self {
        let (mut bytes, mut digest) = (Vec::with_capacity(capacity), Digest::default());
        records.for_each(|record| {
            let start = bytes.len();
            record.encode(group, &mut bytes);
            digest.add(&bytes[start..]);
        });
        Self { bytes, digest }
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn iter(&self) -> impl Iterator<Item = Found<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || Found::unchecked(rest).inspect(|found| rest = &rest[found.bytes.len()..]))
    }
}

/// Each record in `bytes` with its offset. After damage it searches on for the next sound one.
pub fn scan(bytes: &[u8], group: GroupId) -> impl Iterator<Item = (usize, Found<'_>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (offset, found) =
            (next..bytes.len()).find_map(|at| Some((at, Found::at(&bytes[at..], group)?)))?;
        next = offset + found.bytes.len();
        Some((offset, found))
    })
}
