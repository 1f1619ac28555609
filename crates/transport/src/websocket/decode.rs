//! The other end's frames, as a stream of bytes. Where messages and frames end means nothing to the reader.

use super::encode::put_frame;
use super::inflate::Inflater;
use super::{
    BINARY, CLOSE, COMPRESSED, CONTINUATION, FINAL, LARGEST_CONTROL, MASKED, PING, PONG, Status, TEXT, Terms,
    close_frame,
};

const RESERVED_BITS: u8 = 0x30;
const OPCODE: u8 = 0x0f;
const LARGEST_HEADER: usize = 14;
/// Compressed bytes are unmasked this many at a time.
const INFLATE_STEP: usize = 4096;

/// What a client did wrong. The text goes into the log and the close frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("RSV2 and RSV3 must be clear")]
    ReservedBits,
    #[error("compressed frame received without negotiated permessage-deflate")]
    NotNegotiated,
    #[error("mask bit missing")]
    Unmasked,
    #[error("a control frame must be final, not compressed, and at most {LARGEST_CONTROL} bytes")]
    BadControl,
    #[error("new message started before final frame for previous message was received")]
    Interleaved,
    #[error("invalid continuation frame")]
    BadContinuation,
    #[error("unknown opcode {0}")]
    UnknownOpcode(u8),
    #[error("invalid 64-bit payload length")]
    BadLength,
    #[error("invalid close status code")]
    BadStatus,
    #[error("invalid utf8 body in close frame")]
    BadReason,
    #[error("a compressed message is not valid deflate")]
    NotDeflate,
    #[error("a compressed message inflates to over {0} bytes; send less in one, or raise max_payload")]
    InflatesTooFar(usize),
}

/// Why no more bytes will come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The client's close frame had this payload.
    Closed(Vec<u8>),
    Violation(Violation),
}

impl From<Violation> for End {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl End {
    /// The close frame that answers it.
    pub fn reply(&self) -> Vec<u8> {
        let violation = match self {
            Self::Closed(payload) => return [&[FINAL | CLOSE, payload.len() as u8], &payload[..]].concat(),
            Self::Violation(violation) => violation,
        };
        let status = match violation {
            Violation::BadReason | Violation::NotDeflate => Status::InvalidData,
            Violation::InflatesTooFar(_) => Status::TooBig,
            _ => Status::ProtocolError,
        };
        close_frame(status, &violation.to_string())
    }
}

/// What is left of a frame's payload.
#[derive(Default)]
struct Payload {
    length: u64,
    /// Turned so that it starts at the next byte.
    mask: [u8; 4],
}

impl Payload {
    /// Unmasks as much as there is and fits, without passing over it.
    fn peek(&self, input: &[u8], output: &mut [u8]) -> usize {
        let count = self.length.min(input.len().min(output.len()) as u64) as usize;
        apply_mask(self.mask, &input[..count], &mut output[..count]);
        count
    }

    fn advance(&mut self, input: &mut &[u8], count: usize) {
        *input = &input[count..];
        self.length -= count as u64;
        self.mask.rotate_left(count % 4);
    }

    fn take(&mut self, input: &mut &[u8], output: &mut [u8]) -> usize {
        let count = self.peek(input, output);
        self.advance(input, count);
        count
    }
}

pub(super) fn apply_mask(mask: [u8; 4], input: &[u8], output: &mut [u8]) {
    let ((words, rest), (words_out, rest_out)) = (input.as_chunks(), output.as_chunks_mut());
    for (word, out) in words.iter().zip(words_out) {
        *out = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter().zip(mask).zip(rest_out).for_each(|((byte, mask), out)| *out = byte ^ mask);
}

enum Place {
    /// This much of a header has come.
    Header([u8; LARGEST_HEADER], usize),
    Data,
    /// The opcode, and the payload so far.
    Control(u8, Vec<u8>),
}

const NEXT_FRAME: Place = Place::Header([0; LARGEST_HEADER], 0);

pub struct Decoder {
    terms: Terms,
    largest_inflated: usize,
    place: Place,
    payload: Payload,
    /// A message has begun, and the header of its final frame has not come.
    awaits_continuation: bool,
    /// Present within a compressed message.
    inflater: Option<Inflater>,
}

impl Decoder {
    /// No compressed message may inflate to over `largest_inflated` bytes.
    pub fn new(terms: Terms, largest_inflated: usize) -> Self {
        let payload = Payload::default();
        Self {
            terms,
            largest_inflated,
            place: NEXT_FRAME,
            payload,
            awaits_continuation: false,
            inflater: None,
        }
    }

    /// Takes frames from the front of `input` until that is empty or `output` is full, and appends the answers
    /// to pings to `pongs`. Gives the length of the output, and whether it is the last.
    ///
    /// After a full `output` there may be more even without further input.
    pub fn decode(
        &mut self,
        input: &mut &[u8],
        output: &mut [u8],
        pongs: &mut Vec<u8>,
    ) -> (usize, Option<End>) {
        let mut filled = 0;
        while filled < output.len() {
            match self.step(input, &mut output[filled..], pongs) {
                Ok(Some(count)) => filled += count,
                Ok(None) => break,
                Err(end) => return (filled, Some(end)),
            }
        }
        (filled, None)
    }

    /// Gives the length of its output, or `None` if it needs input.
    fn step(
        &mut self,
        input: &mut &[u8],
        output: &mut [u8],
        pongs: &mut Vec<u8>,
    ) -> Result<Option<usize>, End> {
        match &mut self.place {
            Place::Data => return Ok(self.step_in_data(input, output)?),
            Place::Header(bytes, count) => {
                while *count < 2 || *count < header_length(bytes[1]) {
                    let Some(byte) = input.split_off_first() else { return Ok(None) };
                    bytes[*count] = *byte;
                    *count += 1;
                }
                let header = *bytes;
                self.begin_frame(&header)?;
            }
            Place::Control(opcode, payload) => {
                let mut piece = [0; LARGEST_CONTROL];
                let count = self.payload.take(input, &mut piece);
                payload.extend_from_slice(&piece[..count]);
                match *opcode {
                    _ if self.payload.length > 0 => return Ok(None),
                    CLOSE => return Err(judge_close(payload)),
                    PING => put_frame(FINAL | PONG, payload, pongs),
                    _ => {}
                }
                self.place = NEXT_FRAME;
            }
        }
        Ok(Some(0))
    }

    fn step_in_data(&mut self, input: &mut &[u8], output: &mut [u8]) -> Result<Option<usize>, Violation> {
        let (taken, made) = match &mut self.inflater {
            Some(inflater) if self.payload.length == 0 && !self.awaits_continuation => {
                let (made, is_over) = inflater.finish(output)?;
                self.inflater.take_if(|_| is_over);
                return Ok(Some(made));
            }
            _ if self.payload.length == 0 => {
                self.place = NEXT_FRAME;
                return Ok(Some(0));
            }
            Some(inflater) => {
                let mut piece = [0; INFLATE_STEP];
                let count = self.payload.peek(input, &mut piece);
                inflater.inflate(&piece[..count], output)?
            }
            None => {
                let count = self.payload.peek(input, output);
                (count, count)
            }
        };
        self.payload.advance(input, taken);
        Ok((taken + made > 0).then_some(made))
    }

    fn begin_frame(&mut self, header: &[u8; LARGEST_HEADER]) -> Result<(), Violation> {
        let [first, second, rest @ ..] = header;
        let (is_final, is_compressed) = (first & FINAL != 0, first & COMPRESSED != 0);
        let (length, mask) = rest.split_at(length_bytes(*second));
        let length = payload_length(*second, length);
        // Behind a header without a mask the array has zeros, which mask nothing.
        self.payload = Payload { length, mask: [mask[0], mask[1], mask[2], mask[3]] };
        match first & OPCODE {
            _ if first & RESERVED_BITS != 0 => return Err(Violation::ReservedBits),
            _ if is_compressed && !self.terms.compresses => return Err(Violation::NotNegotiated),
            _ if second & MASKED == 0 && !self.terms.allows_unmasked => return Err(Violation::Unmasked),
            _ if length > i64::MAX as u64 => return Err(Violation::BadLength),
            CLOSE | PING | PONG if !is_final || is_compressed || length > LARGEST_CONTROL as u64 => {
                return Err(Violation::BadControl);
            }
            opcode @ (CLOSE | PING | PONG) => {
                self.place = Place::Control(opcode, Vec::new());
                return Ok(());
            }
            TEXT | BINARY if self.awaits_continuation => return Err(Violation::Interleaved),
            TEXT | BINARY => self.inflater = is_compressed.then(|| Inflater::new(self.largest_inflated)),
            CONTINUATION if is_compressed || !self.awaits_continuation => {
                return Err(Violation::BadContinuation);
            }
            CONTINUATION => {}
            opcode => return Err(Violation::UnknownOpcode(opcode)),
        }
        (self.place, self.awaits_continuation) = (Place::Data, !is_final);
        Ok(())
    }
}

/// How many bytes of length follow a header's second byte.
pub(super) fn length_bytes(second: u8) -> usize {
    match second & !MASKED {
        126 => 2,
        127 => 8,
        _ => 0,
    }
}

pub(super) fn payload_length(second: u8, length_bytes: &[u8]) -> u64 {
    match length_bytes {
        [] => u64::from(second & !MASKED),
        _ => length_bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
    }
}

fn header_length(second: u8) -> usize {
    2 + length_bytes(second) + if second & MASKED == 0 { 0 } else { 4 }
}

fn judge_close(payload: &[u8]) -> End {
    let is_allowed = |status| matches!(u16::from_be_bytes(status), 1000..=1003 | 1007..=1014 | 3000..=4999);
    match payload {
        [_] => Violation::BadStatus.into(),
        [high, low, ..] if !is_allowed([*high, *low]) => Violation::BadStatus.into(),
        [_, _, reason @ ..] if str::from_utf8(reason).is_err() => Violation::BadReason.into(),
        _ => End::Closed(payload.into()),
    }
}
