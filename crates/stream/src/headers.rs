//! The headers by which a publisher speaks to a stream, and adding headers to a stored block.

use std::io::Write;

/// The values that matter in a publish. An absent header is empty.
#[derive(Default)]
pub(crate) struct Directives<'a> {
    pub msg_id: &'a [u8],
    pub expected_stream: &'a [u8],
    pub expected_last_seq: &'a [u8],
    pub expected_last_msg_id: &'a [u8],
    pub expected_subject_seq: &'a [u8],
    pub expected_subject: &'a [u8],
    pub rollup: &'a [u8],
    pub ttl: &'a [u8],
    pub increment: &'a [u8],
    pub batch_id: &'a [u8],
    pub schedule: &'a [u8],
    pub scheduler: &'a [u8],
    pub source: &'a [u8],
}

impl<'a> Directives<'a> {
    /// Reads the block once. Of a repeated header the first counts.
    pub fn read(block: &'a [u8]) -> Self {
        let mut found = Self::default();
        if block.is_empty() {
            return found;
        }
        for (name, value) in gannet_wire::headers::iter(block) {
            let field = match name.strip_prefix(b"Nats-").unwrap_or_default() {
                b"Msg-Id" => &mut found.msg_id,
                b"Expected-Stream" => &mut found.expected_stream,
                b"Expected-Last-Sequence" => &mut found.expected_last_seq,
                b"Expected-Last-Msg-Id" => &mut found.expected_last_msg_id,
                b"Expected-Last-Subject-Sequence" => &mut found.expected_subject_seq,
                b"Expected-Last-Subject-Sequence-Subject" => &mut found.expected_subject,
                b"Rollup" => &mut found.rollup,
                b"TTL" => &mut found.ttl,
                b"Incr" => &mut found.increment,
                b"Batch-Id" => &mut found.batch_id,
                b"Schedule" => &mut found.schedule,
                b"Scheduler" | b"Schedule-Next" => &mut found.scheduler,
                b"Stream-Source" => &mut found.source,
                _ => continue,
            };
            if field.is_empty() {
                *field = value;
            }
        }
        found
    }

    /// `Err` has a value that is no roll-up.
    pub fn rollup(&self) -> Result<Option<Rollup>, &'a [u8]> {
        match self.rollup {
            b"" => Ok(None),
            value if value.eq_ignore_ascii_case(b"sub") => Ok(Some(Rollup::Subject)),
            value if value.eq_ignore_ascii_case(b"all") => Ok(Some(Rollup::All)),
            value => Err(value),
        }
    }
}

/// Which earlier messages a message replaces.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rollup {
    Subject,
    All,
}

/// A header block being written into a buffer that is used again.
pub(crate) struct Block<'a>(&'a mut Vec<u8>);

impl<'a> Block<'a> {
    /// Starts with a stored block, which may be empty.
    pub fn extending(stored: &[u8], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        let lines = stored.strip_suffix(b"\r\n").unwrap_or(stored);
        buffer.extend_from_slice(if lines.is_empty() { b"NATS/1.0\r\n" } else { lines });
        Self(buffer)
    }

    /// Starts with a status line such as `408 Request Timeout`.
    pub fn status(status: &str, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        buffer.extend([b"NATS/1.0 ", status.as_bytes(), b"\r\n"].into_iter().flatten());
        Self(buffer)
    }

    pub fn with(self, name: &str, value: &[u8]) -> Self {
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            self.0.extend_from_slice(part);
        }
        self
    }

    pub fn with_number(self, name: &str, value: impl itoa::Integer) -> Self {
        self.with(name, itoa::Buffer::new().format(value).as_bytes())
    }

    pub fn with_text(self, name: &str, value: impl std::fmt::Display) -> Self {
        write!(self.0, "{name}: {value}\r\n").expect("a vector takes any write");
        self
    }

    pub fn finish(self) -> &'a [u8] {
        self.0.extend_from_slice(b"\r\n");
        self.0
    }
}
