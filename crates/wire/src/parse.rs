//! Parses what a client sends, in place and one frame at a time.
//!
//! The parser keeps no state: the caller keeps the bytes of an unfinished frame and offers them again with
//! more. So the result cannot depend on how the bytes were split into reads.

use crate::Message;

/// How far a line may run beyond `max_control_line`, for the blanks before its arguments.
const LINE_SLACK: usize = 64;
const MAX_SIZE_DIGITS: usize = 9;

/// What one connection may send.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes of arguments in a line, inclusive.
    pub max_control_line: usize,
    /// The most bytes of headers plus payload, inclusive.
    pub max_payload: usize,
    /// Whether the client said that it uses headers, without which `HPUB` is refused.
    pub headers: bool,
}

/// A `PUB` or `HPUB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// What was published.
    pub message: Message<'a>,
    /// The frame from after the subject to its end, if a delivery can repeat those bytes as they are.
    pub verbatim: Option<&'a [u8]>,
}

/// One operation of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    /// `PUB` or `HPUB`.
    Publish(Publish<'a>),
    /// `SUB`; `queue` is empty for a plain subscription.
    Subscribe { filter: &'a [u8], queue: &'a [u8], sid: &'a [u8] },
    /// `UNSUB`, once `max` messages in all have been delivered; 0 means now.
    Unsubscribe { sid: &'a [u8], max: u64 },
    /// `CONNECT`, with its JSON.
    Connect(&'a [u8]),
    /// `INFO`, with its JSON. Only servers have a use for it.
    Info(&'a [u8]),
    /// `PING`.
    Ping,
    /// `PONG`.
    Pong,
    /// `+OK`.
    Ok,
    /// `-ERR`, with its text.
    Error(&'a [u8]),
}

/// What stands at the start of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// An operation, and the number of bytes that it took.
    Frame(Op<'a>, usize),
    /// The start of a frame, and the whole frame's length if that is known yet.
    Incomplete(Option<usize>),
}

/// Input after which the connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// The line starts with no operation that a client may send.
    #[error("the line starts with no operation of the NATS client protocol")]
    UnknownOperation,
    /// The payload is not followed by CRLF.
    #[error("a message declared as {size} bytes is not followed by CRLF")]
    UnterminatedPayload { size: usize },
    /// The line is over `max_control_line`.
    #[error("a line has over {limit} bytes of arguments")]
    LineTooLong { limit: usize },
    /// The declared size is over `max_payload`.
    #[error("{size} vs {limit}")]
    PayloadTooLarge { size: usize, limit: usize },
    /// `HPUB` from a client that did not ask for headers.
    #[error("HPUB came from a client whose CONNECT did not set \"headers\"")]
    HeadersNotEnabled,
    /// The wrong number of arguments, or a size that is none.
    #[error("the arguments do not have the form `{usage}`")]
    BadArguments { usage: &'static str },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Pub,
    HeaderPub,
    Sub,
    Unsub,
    Connect,
    Info,
    Ping,
    Pong,
    Ok,
    Error,
}

const VERBS: [(&[u8], Verb); 10] = [
    (b"PUB", Verb::Pub),
    (b"HPUB", Verb::HeaderPub),
    (b"SUB", Verb::Sub),
    (b"UNSUB", Verb::Unsub),
    (b"PING", Verb::Ping),
    (b"PONG", Verb::Pong),
    (b"CONNECT", Verb::Connect),
    (b"INFO", Verb::Info),
    (b"+OK", Verb::Ok),
    (b"-ERR", Verb::Error),
];

/// Parses the first frame of `input`.
pub fn parse<'a>(input: &'a [u8], limits: &Limits) -> Result<Parsed<'a>, ParseError> {
    match parse_usual_publish(input, limits) {
        Some((publish, length)) => Ok(Parsed::Frame(Op::Publish(publish), length)),
        None => parse_any(input, limits),
    }
}

/// A shortcut for nearly all traffic: a whole, valid publish in capitals, with single spaces and CRLF.
/// Returns it with its length, or `None` for anything else, which [`parse`] then judges.
#[inline(always)]
pub fn parse_usual_publish<'a>(input: &'a [u8], limits: &Limits) -> Option<(Publish<'a>, usize)> {
    let has_headers = match input.first_chunk::<5>()? {
        [b'P', b'U', b'B', b' ', _] => false,
        b"HPUB " if limits.headers => true,
        _ => return None,
    };
    let (publish, after) = usual_message(&input[4 + usize::from(has_headers)..], has_headers, limits)?;
    Some((publish, input.len() - after.len()))
}

/// A message from its subject on, and what follows it.
#[inline(always)]
pub(crate) fn usual_message<'a>(
    arguments: &'a [u8],
    has_headers: bool,
    limits: &Limits,
) -> Option<(Publish<'a>, &'a [u8])> {
    let (subject, tail) = word_and_space(arguments)?;
    let (reply, (header_size, size, body)) = match usual_sizes(tail, has_headers) {
        Some(sizes) => (&tail[..0], sizes),
        None => {
            let (reply, rest) = word_and_space(tail)?;
            (reply, usual_sizes(rest, has_headers)?)
        }
    };
    let (content, after) = body.split_at_checked(size)?;
    let after = after.strip_prefix(b"\r\n")?;
    let (headers, payload) = content.split_at_checked(header_size)?;
    if size > limits.max_payload || arguments.len() - body.len() - 2 > limits.max_control_line {
        return None;
    }
    let verbatim = Some(&tail[..tail.len() - after.len()]);
    Some((Publish { message: Message { subject, reply, headers, payload }, verbatim }, after))
}

/// A word that one space follows, and what comes after. Needs up to seven bytes of input beyond the space.
#[inline(always)]
pub(crate) fn word_and_space(input: &[u8]) -> Option<(&[u8], &[u8])> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let mut length = 0;
    loop {
        let bytes = u64::from_le_bytes(*input.get(length..)?.first_chunk()?);
        // The lowest flag marks the first byte that is a space or a control character.
        let flags = bytes.wrapping_sub(ONES * 0x21) & !bytes & (ONES * 0x80);
        if flags != 0 {
            length += flags.trailing_zeros() as usize / 8;
            let (word, rest) = input.split_at_checked(length)?;
            return Some((word, rest.strip_prefix(b" ").filter(|_| length > 0)?));
        }
        length += 8;
    }
}

/// The header size, the total size, and what follows their line.
#[inline(always)]
fn usual_sizes(input: &[u8], has_headers: bool) -> Option<(usize, usize, &[u8])> {
    let (header_size, rest) = if has_headers {
        let (size, rest) = leading_size(input).filter(|&(size, _)| size > 0)?;
        (size, rest.strip_prefix(b" ")?)
    } else {
        (0, input)
    };
    let (size, rest) = leading_size(rest)?;
    Some((header_size, size, rest.strip_prefix(b"\r\n")?))
}

#[inline(always)]
fn leading_size(input: &[u8]) -> Option<(usize, &[u8])> {
    let (mut size, mut digits) = (0, 0);
    while digits < MAX_SIZE_DIGITS
        && let Some(digit @ b'0'..=b'9') = input.get(digits)
    {
        size = size * 10 + usize::from(digit - b'0');
        digits += 1;
    }
    (digits > 0).then(|| (size, &input[digits..]))
}

pub(crate) fn whole_size(word: &[u8]) -> Option<usize> {
    leading_size(word).filter(|(_, rest)| rest.is_empty()).map(|(size, _)| size)
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn parse_any<'a>(input: &'a [u8], limits: &Limits) -> Result<Parsed<'a>, ParseError> {
    let Some((verb, rest)) = split_verb(input)? else { return Ok(Parsed::Incomplete(None)) };
    let Some((arguments, after)) = split_line(rest, limits.max_control_line)? else {
        return Ok(Parsed::Incomplete(None));
    };
    let line_length = input.len() - after.len();
    let op = match verb {
        Verb::HeaderPub if !limits.headers => return Err(ParseError::HeadersNotEnabled),
        Verb::Pub | Verb::HeaderPub => return publish(verb, arguments, line_length, after, limits),
        Verb::Sub => match words(arguments) {
            ([filter, sid, ..], 2) => Op::Subscribe { filter, queue: b"", sid },
            ([filter, queue, sid, _], 3) => Op::Subscribe { filter, queue, sid },
            _ => return Err(ParseError::BadArguments { usage: "SUB subject [queue] sid" }),
        },
        Verb::Unsub => match words(arguments) {
            ([sid, max, ..], 1 | 2) => Op::Unsubscribe { sid, max: whole_size(max).unwrap_or(0) as u64 },
            _ => return Err(ParseError::BadArguments { usage: "UNSUB sid [max]" }),
        },
        Verb::Connect => Op::Connect(arguments),
        Verb::Info => Op::Info(arguments),
        Verb::Ping => Op::Ping,
        Verb::Pong => Op::Pong,
        Verb::Ok => Op::Ok,
        Verb::Error => Op::Error(arguments),
    };
    Ok(Parsed::Frame(op, line_length))
}

/// Fails at the first byte that no operation can go on with.
fn split_verb(input: &[u8]) -> Result<Option<(Verb, &[u8])>, ParseError> {
    let could_be =
        |name: &[u8]| name.iter().zip(input).all(|(wanted, byte)| *wanted == byte.to_ascii_uppercase());
    let &(name, verb) = VERBS.iter().find(|(name, _)| could_be(name)).ok_or(ParseError::UnknownOperation)?;
    let Some(rest @ [next, ..]) = input.get(name.len()..) else { return Ok(None) };
    let needs_blank = matches!(verb, Verb::Pub | Verb::HeaderPub | Verb::Sub | Verb::Unsub | Verb::Error);
    if needs_blank && !is_blank(next) {
        return Err(ParseError::UnknownOperation);
    }
    Ok(Some((verb, rest)))
}

type Line<'a> = (&'a [u8], &'a [u8]);

/// The arguments, and what follows their line. A bare LF ends a line too.
fn split_line(input: &[u8], limit: usize) -> Result<Option<Line<'_>>, ParseError> {
    let longest = limit.saturating_add(LINE_SLACK);
    let window = &input[..input.len().min(longest)];
    let end = memchr::memchr(b'\n', window);
    let line = &window[..end.unwrap_or(window.len())];
    let arguments = &line[line.iter().take_while(|byte| is_blank(byte)).count()..];
    let arguments = arguments.strip_suffix(b"\r").unwrap_or(arguments);
    if arguments.len() > limit || line.len() == longest {
        return Err(ParseError::LineTooLong { limit });
    }
    Ok(end.map(|end| (arguments, &input[end + 1..])))
}

/// The first four words, and how many there are in all.
fn words(arguments: &[u8]) -> ([&[u8]; 4], usize) {
    let mut all = arguments.split(|byte| is_blank(byte) || *byte == b'\r').filter(|word| !word.is_empty());
    let first: [&[u8]; 4] = std::array::from_fn(|_| all.next().unwrap_or_default());
    (first, first.iter().filter(|word| !word.is_empty()).count() + all.count())
}

fn publish<'a>(
    verb: Verb,
    arguments: &'a [u8],
    line_length: usize,
    body: &'a [u8],
    limits: &Limits,
) -> Result<Parsed<'a>, ParseError> {
    let usage = match verb {
        Verb::Pub => "PUB subject [reply] size",
        _ => "HPUB subject [reply] header-size total-size",
    };
    let (subject, reply, header_size, size): (_, &[u8], _, _) = match (verb, words(arguments)) {
        (Verb::Pub, ([subject, size, ..], 2)) => (subject, b"", Some(0), size),
        (Verb::Pub, ([subject, reply, size, _], 3)) => (subject, reply, Some(0), size),
        (Verb::HeaderPub, ([subject, headers, size, _], 3)) => (subject, b"", whole_size(headers), size),
        (Verb::HeaderPub, ([subject, reply, headers, size], 4)) => {
            (subject, reply, whole_size(headers), size)
        }
        _ => return Err(ParseError::BadArguments { usage }),
    };
    let sizes = header_size.zip(whole_size(size)).filter(|(header_size, size)| header_size <= size);
    let (header_size, size) = sizes.ok_or(ParseError::BadArguments { usage })?;
    if size > limits.max_payload {
        return Err(ParseError::PayloadTooLarge { size, limit: limits.max_payload });
    }
    let length = line_length + size + 2;
    match body.get(size..).unwrap_or_default() {
        [] | [b'\r'] => Ok(Parsed::Incomplete(Some(length))),
        [b'\r', b'\n', ..] => {
            let (headers, payload) = body[..size].split_at(header_size);
            let message = Message { subject, reply, headers, payload };
            Ok(Parsed::Frame(Op::Publish(Publish { message, verbatim: None }), length))
        }
        _ => Err(ParseError::UnterminatedPayload { size }),
    }
}
