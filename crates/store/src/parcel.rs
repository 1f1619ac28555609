//! Records that are compressed or encrypted are stored in parcels. Damage costs the parcel that it hits.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | Checksum of the next two fields |
//! | 4 | Checksum of the body as it is stored, so that no key is needed to check it |
//! | 4 | The body's length |
//! | | The body: one record, encrypted; or an S2 block of records, encrypted or not |

use std::io;

use bytes::Buf;

use crate::checksum;
use crate::crypto::{self, Encryptor, FileKey};
use crate::record::{Found, MAX_PAYLOAD};

const HEAD_LEN: usize = 12;
/// What an encrypted parcel adds to its content.
pub(crate) const OVERHEAD: usize = HEAD_LEN + crypto::OVERHEAD;
/// A compressed parcel holds at most this many bytes of records, or else one record.
const BLOCK_LEN: usize = 32 << 10;
/// More than any record has. A block that claims more is damaged, whatever its checksum says.
const LONGEST_CONTENT: usize = 2 * MAX_PAYLOAD;

/// A parcel whose head is sound. Its body is not checked yet.
#[derive(Clone, Copy)]
pub(crate) struct Parcel<'a> {
    /// All of it.
    pub bytes: &'a [u8],
    seed: u64,
}

impl<'a> Parcel<'a> {
    /// The parcel at the start of `bytes`, if all of one is there.
    pub fn at(bytes: &'a [u8], seed: u64) -> Option<Self> {
        let head = bytes.get(..HEAD_LEN)?;
        let len = (&head[8..]).get_u32_le() as usize;
        let bytes = bytes.get(..HEAD_LEN + len).filter(|_| len > 0)?;
        ((&head[..4]).get_u32_le() == checksum(&head[4..], seed)).then_some(Self { bytes, seed })
    }

    pub fn is_whole(&self) -> bool {
        (&self.bytes[4..]).get_u32_le() == checksum(&self.bytes[HEAD_LEN..], self.seed)
    }

    /// Appends its records, or nothing if it is damaged.
    pub fn unwrap_onto(&self, key: Option<&FileKey>, is_compressed: bool, out: &mut Vec<u8>) {
        if !self.is_whole() {
            return;
        }
        let (body, mut block) = (&self.bytes[HEAD_LEN..], Vec::new());
        match (key, is_compressed) {
            (None, _) => decompress(body, out),
            (Some(key), false) => _ = key.decrypt(body, &[], out),
            (Some(key), true) => {
                if key.decrypt(body, &[], &mut block) {
                    decompress(&block, out);
                }
            }
        }
    }
}

fn decompress(block: &[u8], out: &mut Vec<u8>) {
    let Ok((len, _)) = minlz::decode_len(block) else { return };
    if len > LONGEST_CONTENT {
        return;
    }
    let start = out.len();
    out.resize(start + len, 0);
    let len = minlz::decode_into(&mut out[start..], block).unwrap_or(0);
    out.truncate(start + len);
}

/// Each parcel in `bytes` with its offset. After damage it searches on for the next sound one.
pub(crate) fn scan(bytes: &[u8], seed: u64) -> impl Iterator<Item = (usize, Parcel<'_>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (offset, parcel) =
            (next..bytes.len()).find_map(|at| Some((at, Parcel::at(&bytes[at..], seed)?)))?;
        next = offset + parcel.bytes.len();
        Some((offset, parcel))
    })
}

/// Appends one parcel.
pub(crate) fn wrap(content: &[u8], seed: u64, encryptor: Option<&mut Encryptor>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD_LEN]);
    match encryptor {
        Some(encryptor) => encryptor.encrypt(content, &[], out),
        None => out.extend_from_slice(content),
    }
    let (head, body) = out[start..].split_at_mut(HEAD_LEN);
    head[4..8].copy_from_slice(&checksum(body, seed).to_le_bytes());
    head[8..].copy_from_slice(&(body.len() as u32).to_le_bytes());
    let head_sum = checksum(&head[4..], seed);
    head[..4].copy_from_slice(&head_sum.to_le_bytes());
}

/// Appends a parcel for each record.
pub(crate) fn wrap_each(records: &[u8], seed: u64, encryptor: &mut Encryptor, out: &mut Vec<u8>) {
    pieces(records, 0).for_each(|record| wrap(record, seed, Some(encryptor), out));
}

/// How many bytes [`wrap_each`] appends.
pub(crate) fn wrapped_len(records: &[u8]) -> usize {
    records.len() + OVERHEAD * pieces(records, 0).count()
}

/// Appends the records as compressed parcels.
pub(crate) fn wrap_compressed(
    records: &[u8],
    seed: u64,
    mut encryptor: Option<&mut Encryptor>,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let mut decoded = Vec::new();
    for block in pieces(records, BLOCK_LEN) {
        let compressed = minlz::encode(block);
        // This becomes the only copy, and decoding costs far less than encoding did.
        decoded.clear();
        decompress(&compressed, &mut decoded);
        if decoded != block {
            return Err(io::Error::other("a compressed block does not give its records back"));
        }
        wrap(&compressed, seed, encryptor.as_deref_mut(), out);
    }
    Ok(())
}

/// At most how long the compressed parcel is that holds a record of `len` bytes.
pub(crate) fn longest_compressed(len: usize) -> usize {
    OVERHEAD + minlz::max_encoded_len(len.max(BLOCK_LEN)).expect("a record is far below 4 GiB")
}

/// Splits between records, into pieces of at most `most` bytes or of one record. What is not a record
/// counts as one, so the pieces always add up to `records`.
fn pieces(mut records: &[u8], most: usize) -> impl Iterator<Item = &[u8]> {
    let first_len = |bytes: &[u8]| Found::unchecked(bytes).map_or(bytes.len(), |found| found.bytes.len());
    std::iter::from_fn(move || {
        let mut len = first_len(records);
        while len < records.len().min(most) {
            let longer = len + first_len(&records[len..]);
            if longer > most {
                break;
            }
            len = longer;
        }
        records.split_off(..len).filter(|piece| !piece.is_empty())
    })
}
