//! The headers by which a publisher speaks to a stream, and adding headers to a stored block.

use std::io::Write;

use gannet_schema::StreamSource;
use gannet_subject::short_hash;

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
    pub counter_sources: &'a [u8],
    pub batch_id: &'a [u8],
    pub batch_seq: &'a [u8],
    pub batch_commit: &'a [u8],
    pub required_level: &'a [u8],
    pub schedule: &'a [u8],
    pub schedule_target: &'a [u8],
    pub schedule_source: &'a [u8],
    pub schedule_ttl: &'a [u8],
    pub schedule_rollup: &'a [u8],
    pub schedule_time_zone: &'a [u8],
    pub scheduler: &'a [u8],
    pub schedule_next: &'a [u8],
    pub source: &'a [u8],
    pub kept_in: &'a [u8],
    request_info: &'a [u8],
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
                b"Counter-Sources" => &mut found.counter_sources,
                b"Batch-Id" => &mut found.batch_id,
                b"Batch-Sequence" => &mut found.batch_seq,
                b"Batch-Commit" => &mut found.batch_commit,
                b"Required-Api-Level" => &mut found.required_level,
                b"Schedule" => &mut found.schedule,
                b"Schedule-Target" => &mut found.schedule_target,
                b"Schedule-Source" => &mut found.schedule_source,
                b"Schedule-TTL" => &mut found.schedule_ttl,
                b"Schedule-Rollup" => &mut found.schedule_rollup,
                b"Schedule-Time-Zone" => &mut found.schedule_time_zone,
                b"Scheduler" => &mut found.scheduler,
                b"Schedule-Next" => &mut found.schedule_next,
                b"Stream-Source" => &mut found.source,
                b"Request-Info" => &mut found.request_info,
                _ if name == crate::errand::KEPT_IN.as_bytes() => &mut found.kept_in,
                _ => continue,
            };
            if field.is_empty() {
                *field = value;
            }
        }
        found
    }

    /// What a stream keeps of the block that these were read from. A status would make a delivery look
    /// like the server's own word, and `Nats-Request-Info` describes a requester to one responder.
    #[inline]
    pub fn stored_part<'b>(&self, block: &'b [u8], buffer: &'b mut Vec<u8>) -> &'b [u8] {
        let has_status =
            block.starts_with(b"NATS/1.0") && !matches!(block.get(8), None | Some(b'\r' | b'\n'));
        if has_status || !self.request_info.is_empty() {
            Block::without(block, &["Nats-Request-Info:"], buffer).finish_if_any()
        } else {
            block
        }
    }

    pub fn time_zone(&self) -> Option<&'a [u8]> {
        Some(self.schedule_time_zone).filter(|zone| !zone.is_empty())
    }

    /// Whether it sets any condition on the stream's state.
    pub fn has_expectations(&self) -> bool {
        let Self {
            expected_stream,
            expected_last_seq,
            expected_last_msg_id,
            expected_subject_seq,
            expected_subject,
            ..
        } = self;
        [expected_stream, expected_last_seq, expected_last_msg_id, expected_subject_seq, expected_subject]
            .iter()
            .any(|value| !value.is_empty())
    }

    /// The filter of what a roll-up on `subject` removes, if that is more than one subject's messages.
    pub fn purged_by<'s>(&self, subject: &'s [u8]) -> Option<&'s [u8]> {
        match self.rollup().ok()?? {
            Rollup::All => Some(b">"),
            Rollup::Subject => gannet_subject::has_wildcards(subject).then_some(subject),
        }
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

/// Whether a message only says that its subject was emptied.
pub(crate) fn is_marker(block: &[u8]) -> bool {
    let header = |name| gannet_wire::headers::get(block, name);
    header("Nats-Marker-Reason").is_some() || header("KV-Operation") == Some(b"PURGE")
}

/// What tells one of a stream's sources from the others: its stream, its filters and their
/// destinations, with a space between the three.
pub(crate) fn source_key(source: &StreamSource) -> String {
    let mut key = source.name.clone();
    if let Some(external) = &source.external {
        key += &format!(":{}", short_hash(&external.api));
    }
    if let Some(consumer) = &source.consumer {
        key += &format!(":C={}", short_hash(&consumer.name));
    }
    let (filters, destinations): (Vec<_>, Vec<_>) = source.mappings().into_iter().unzip();
    // Spaces are allowed within `{{ }}`, and would end the field of the header.
    format!("{key} {} {}", filters.join("\x0c"), destinations.join("\x0c").replace(' ', ""))
}

/// A `Nats-Stream-Source` header: where a message was copied from.
pub(crate) struct Provenance<'a> {
    pub stream: &'a str,
    pub seq: u64,
    filters: &'a str,
    destinations: &'a str,
    /// The subject that it had there.
    pub subject: Option<&'a str>,
    pub identity: &'a str,
}

impl<'a> Provenance<'a> {
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        // The subject may be any bytes, and losing the place over that would copy messages twice.
        let mut fields = value.split(|&byte| byte == b' ').map(|field| str::from_utf8(field).unwrap_or("?"));
        let (stream, seq) = (fields.next()?, fields.next()?.parse().ok()?);
        let (filters, destinations) = (fields.next()?, fields.next()?);
        Some(Self {
            stream,
            seq,
            filters,
            destinations,
            subject: fields.next(),
            identity: fields.next().unwrap_or(""),
        })
    }

    /// The [`source_key`] of its source.
    pub fn key(&self) -> String {
        [self.stream, self.filters, self.destinations].join(" ")
    }

    /// The header's value for a message from the source with this key.
    pub fn write(key: &str, seq: u64, subject: &[u8], identity: &str) -> Vec<u8> {
        let (stream, rest) = key.split_once(' ').unwrap_or((key, "> >"));
        let gap: &[u8] = if identity.is_empty() { b"" } else { b" " };
        [format!("{stream} {seq} {rest} ").as_bytes(), subject, gap, identity.as_bytes()].concat()
    }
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

    /// Starts with a stored block, less the headers whose names start with any of `prefixes`.
    pub fn without(stored: &[u8], prefixes: &[&str], buffer: &'a mut Vec<u8>) -> Self {
        let block = Self::extending(b"", buffer);
        let is_kept = |line: &&[u8]| {
            *line != b"\r\n" && !prefixes.iter().any(|prefix| line.starts_with(prefix.as_bytes()))
        };
        block.0.extend(stored.split_inclusive(|&byte| byte == b'\n').skip(1).filter(is_kept).flatten());
        block
    }

    /// Gives a header that the block has another value, in its place.
    pub fn replacing(self, name: &str, value: &[u8]) -> Self {
        let lines = std::mem::take(self.0);
        lines.split_inclusive(|&byte| byte == b'\n').fold(self, |block, line| {
            if line.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b":")) {
                return block.with(name, value);
            }
            block.0.extend_from_slice(line);
            block
        })
    }

    /// Adds the header unless its value is empty.
    pub fn with_any(self, name: &str, value: &[u8]) -> Self {
        if value.is_empty() { self } else { self.with(name, value) }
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

    /// Gives nothing for a block without headers or status.
    pub fn finish_if_any(self) -> &'a [u8] {
        if self.0 == b"NATS/1.0\r\n" { b"" } else { self.finish() }
    }

    pub fn finish(self) -> &'a [u8] {
        self.0.extend_from_slice(b"\r\n");
        self.0
    }
}
