//! A message, and its encoding as `MSG` or `HMSG`.

/// A message whose parts are borrowed. An empty `reply` or `headers` means that it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// The subject that subscribers are shown.
    pub subject: &'a [u8],
    /// Where an answer should go.
    pub reply: &'a [u8],
    /// The whole block, from `NATS/1.0` to the empty line.
    pub headers: &'a [u8],
    /// The body.
    pub payload: &'a [u8],
}

impl Message<'_> {
    /// Headers plus payload: the size that limits and counters go by.
    #[inline]
    pub fn size(&self) -> usize {
        self.headers.len() + self.payload.len()
    }

    /// Appends `MSG subject sid `, or the same for `HMSG`.
    #[inline(always)]
    pub fn write_address(&self, sid: &[u8], out: &mut Vec<u8>) {
        if !self.headers.is_empty() {
            out.push(b'H');
        }
        out.extend_from_slice(b"MSG ");
        out.extend_from_slice(self.subject);
        out.push(b' ');
        match sid {
            // Most are one digit, which is not worth a call to memcpy.
            &[digit] => out.extend_from_slice(&[digit, b' ']),
            _ => {
                out.extend_from_slice(sid);
                out.push(b' ');
            }
        }
    }

    /// Appends the rest of the line: the reply subject, the sizes and CRLF.
    #[inline]
    pub fn write_sizes(&self, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        if !self.reply.is_empty() {
            out.extend_from_slice(self.reply);
            out.push(b' ');
        }
        if !self.headers.is_empty() {
            out.extend_from_slice(digits.format(self.headers.len()).as_bytes());
            out.push(b' ');
        }
        out.extend_from_slice(digits.format(self.size()).as_bytes());
        out.extend_from_slice(b"\r\n");
    }

    /// Appends the headers, the payload and CRLF.
    #[inline]
    pub fn write_body(&self, out: &mut Vec<u8>) {
        if !self.headers.is_empty() {
            out.extend_from_slice(self.headers);
        }
        out.extend_from_slice(self.payload);
        out.extend_from_slice(b"\r\n");
    }
}
