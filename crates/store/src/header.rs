//! The header at the start of every file that holds data.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0..6 | `gannet` |
//! | 6..8 | Format version |
//! | 8 | Kind of file |
//! | 9, 10 | Cipher and compression; 0 is none |
//! | 12..20 | The file's number |
//! | 20..28 | Its fixed size, or 0 |
//! | 28..36 | The seed of its checksums |
//! | 36..52, 52..68 | Reserved for encryption: the random value of its key, and the key check |
//! | 76..80 | Checksum. Every version keeps it here, so that damage never looks like a newer version |

use bytes::Buf;

use crate::name::Name;
use crate::{OpenError, checksum};

/// The version of every file that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u16 = 1;
pub(crate) const HEADER_LEN: usize = 80;
const MAGIC: &[u8; 6] = b"gannet";
const SUMMED: usize = HEADER_LEN - 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Header {
    pub seed: u64,
    pub size: u64,
}

fn identity(name: Name) -> (u8, u64) {
    match name {
        Name::Journal(number) => (b'J', number),
        Name::Checkpoints { generation, .. } => (b'C', generation),
        Name::Segment { file, .. } => (b'S', file),
        Name::Newest(_) | Name::Spare(_) | Name::Reserve => (0, 0),
    }
}

impl Header {
    pub fn encode(self, name: Name) -> [u8; HEADER_LEN] {
        self.encode_as(name, FORMAT_VERSION)
    }

    pub fn encode_as(self, name: Name, version: u16) -> [u8; HEADER_LEN] {
        let (kind, number) = identity(name);
        let mut bytes = [0; HEADER_LEN];
        bytes[..6].copy_from_slice(MAGIC);
        bytes[6..8].copy_from_slice(&version.to_le_bytes());
        bytes[8] = kind;
        bytes[12..20].copy_from_slice(&number.to_le_bytes());
        bytes[20..28].copy_from_slice(&self.size.to_le_bytes());
        bytes[28..36].copy_from_slice(&self.seed.to_le_bytes());
        let sum = checksum(&bytes[..SUMMED], 0);
        bytes[SUMMED..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// `None` if the header is damaged or is another file's.
    pub fn decode(bytes: &[u8], name: Name) -> Result<Option<Self>, OpenError> {
        let Some(bytes) = bytes.get(..HEADER_LEN) else { return Ok(None) };
        if !bytes.starts_with(MAGIC) || (&bytes[SUMMED..]).get_u32_le() != checksum(&bytes[..SUMMED], 0) {
            return Ok(None);
        }
        let version = (&bytes[6..]).get_u16_le();
        if version > FORMAT_VERSION {
            return Err(OpenError::NewerFormat { file: name.to_string(), version });
        }
        if bytes[9..11] != [0, 0] {
            return Err(OpenError::UnknownEncoding { file: name.to_string() });
        }
        let mut fields = &bytes[12..];
        let (number, size, seed) = (fields.get_u64_le(), fields.get_u64_le(), fields.get_u64_le());
        Ok(((bytes[8], number) == identity(name)).then_some(Self { seed, size }))
    }
}
