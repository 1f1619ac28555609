//! The header at the start of every file that holds data.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0..6 | `gannet` |
//! | 6..8 | Format version |
//! | 8 | Kind of file |
//! | 9, 10 | Cipher, and 1 for compression with S2; 0 is none |
//! | 12..20 | The file's number |
//! | 20..28 | Its fixed size, or 0 |
//! | 28..36 | The seed of its checksums |
//! | 36..52, 52..68 | With a cipher: the random value of its key, and the key check |
//! | 76..80 | Checksum. Every version keeps it here, so that damage never looks like a newer version |

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::crypto::{Cipher, Encryptor, KeyMark};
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
    pub layout: Layout,
}

/// How a file's content is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// `None` if it is not encrypted.
    pub mark: Option<KeyMark>,
    pub is_compressed: bool,
}

impl Layout {
    pub fn of(encryptor: Option<&Encryptor>, is_compressed: bool) -> Self {
        Self { mark: encryptor.map(|encryptor| encryptor.key.mark), is_compressed }
    }

    /// Whether records are in parcels, rather than stored as they are.
    pub fn has_parcels(&self) -> bool {
        self.is_compressed || self.mark.is_some()
    }

    /// `None` if this release does not know it.
    fn decode(header: &[u8]) -> Option<Self> {
        let field = |at: usize| std::array::from_fn(|byte| header[at + byte]);
        let cipher = [Cipher::ChaCha, Cipher::Aes].into_iter().find(|&cipher| cipher as u8 == header[9]);
        let mark = cipher.map(|cipher| KeyMark { cipher, salt: field(36), check: field(52) });
        ((mark.is_some() || header[9] == 0) && header[10] <= 1)
            .then_some(Self { mark, is_compressed: header[10] == 1 })
    }
}

fn identity(name: Name) -> (u8, u64) {
    match name {
        Name::Journal(number) => (b'J', number),
        Name::Checkpoints { generation, .. } => (b'C', generation),
        Name::Segment { file, .. } => (b'S', file),
        Name::Newest(_) | Name::Spare(_) | Name::Reserve | Name::Converting => (0, 0),
    }
}

impl Header {
    pub fn encode(self, name: Name) -> [u8; HEADER_LEN] {
        let (kind, number) = identity(name);
        let mut bytes = [0; HEADER_LEN];
        bytes[..6].copy_from_slice(MAGIC);
        bytes[6..8].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        bytes[8] = kind;
        bytes[10] = self.layout.is_compressed.into();
        if let Some(mark) = self.layout.mark {
            bytes[9] = mark.cipher as u8;
            bytes[36..52].copy_from_slice(&mark.salt);
            bytes[52..68].copy_from_slice(&mark.check);
        }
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
        let layout =
            Layout::decode(bytes).ok_or_else(|| OpenError::UnknownEncoding { file: name.to_string() })?;
        let mut fields = &bytes[12..];
        let (number, size, seed) = (fields.get_u64_le(), fields.get_u64_le(), fields.get_u64_le());
        Ok(((bytes[8], number) == identity(name)).then_some(Self { seed, size, layout }))
    }
}
