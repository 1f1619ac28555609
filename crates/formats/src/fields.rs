//! The integers and byte strings that both formats are made of. Varints are Go's.

use std::io::Read;

use crate::Fault;

/// Reads fields from a stream, or from the front of a slice.
pub(crate) trait ReadFields: Read + Sized {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn unsigned(&mut self) -> Result<u64, Fault> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Fault::invalid("a number has more than 64 bits"))
    }

    fn signed(&mut self) -> Result<i64, Fault> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// Replaces the content of `buffer`, which grows only as the bytes really come.
    fn fill(&mut self, buffer: &mut Vec<u8>, length: u64) -> Result<(), Fault> {
        buffer.clear();
        if self.take(length).read_to_end(buffer)? as u64 == length { Ok(()) } else { Err(Fault::Truncated) }
    }
}

impl<R: Read> ReadFields for R {}

/// Cuts `length` bytes off the front.
pub(crate) fn split_off<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8], Fault> {
    usize::try_from(length).ok().and_then(|length| bytes.split_off(..length)).ok_or(Fault::Truncated)
}

pub(crate) fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)).cast_unsigned());
}
