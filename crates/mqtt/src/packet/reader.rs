//! MQTT's data types.

use super::PacketError::{self, Malformed};

const CUT_SHORT: PacketError = Malformed("a field runs past the packet's end");

/// The bytes that are yet to be read.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], PacketError> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], PacketError> {
        let (array, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, PacketError> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16, PacketError> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<u32, PacketError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<u16, PacketError> {
        Some(self.short()?).filter(|&id| id != 0).ok_or(Malformed("the packet id is 0"))
    }

    /// A number in one to four bytes of seven bits. `None` if the bytes end first.
    #[inline]
    pub fn partial_varint(&mut self) -> Result<Option<u32>, PacketError> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let Ok(byte) = self.byte() else { return Ok(None) };
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(Some(number));
            }
        }
        Err(Malformed("a length has more than four bytes"))
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u32, PacketError> {
        self.partial_varint()?.ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], PacketError> {
        let length = self.short()?;
        self.take(length.into())
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, PacketError> {
        let text = str::from_utf8(self.binary()?).ok().filter(|text| !text.contains('\0'));
        text.ok_or(Malformed("a string is not UTF-8, or has a null character"))
    }

    pub fn finish(self) -> Result<(), PacketError> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed("bytes follow the packet's last field")) }
    }
}
