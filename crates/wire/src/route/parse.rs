//! Parses what a peer sends, in place and without state, as the clients' parser does.

use super::{Queues, Routed};
use crate::parse::{usual_message, whole_size, word_and_space};
use crate::{Limits, Message, Publish};

/// One operation of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    /// `RMSG` or `HMSG`.
    Message(Routed<'a>),
    /// `RS+`, or `RS-` with a weight of 0. `queue` is empty for plain subscriptions, whose weight is 1.
    Interest {
        account: &'a [u8],
        filter: &'a [u8],
        queue: &'a [u8],
        weight: u32,
    },
    /// `CONNECT`, with its JSON.
    Connect(&'a [u8]),
    /// `INFO`, with its JSON.
    Info(&'a [u8]),
    Ping,
    Pong,
    /// `+OK`.
    Ok,
    /// `-ERR`, with its text.
    Error(&'a [u8]),
}

/// An operation and the number of bytes that it took, or `None` if its frame is not whole yet.
pub type Parsed<'a> = Option<(Op<'a>, usize)>;

/// Input after which the route cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a line starts with no operation of the route protocol")]
    UnknownOperation,
    #[error("a line has over {limit} bytes")]
    LineTooLong { limit: usize },
    #[error("a message has {size} bytes, over the limit of {limit}")]
    PayloadTooLarge { size: usize, limit: usize },
    #[error("a message declared as {size} bytes is not followed by CRLF")]
    UnterminatedPayload { size: usize },
    #[error("the arguments do not have the form `{usage}`")]
    BadArguments { usage: &'static str },
}

/// A shortcut for a whole message without queue groups, written the usual way. Returns it with its length, or
/// `None` for anything else, which [`parse`] then judges.
#[inline(always)]
pub fn parse_usual_message<'a>(input: &'a [u8], limits: &Limits) -> Option<(Routed<'a>, usize)> {
    let (has_headers, arguments) = match input.split_first_chunk()? {
        (b"RMSG ", arguments) => (false, arguments),
        (b"HMSG ", arguments) => (true, arguments),
        _ => return None,
    };
    let (account, rest) = word_and_space(arguments)?;
    let max_control_line = limits.max_control_line.checked_sub(input.len() - rest.len() + 2)?;
    let (publish, after) = usual_message(rest, has_headers, &Limits { max_control_line, ..*limits })?;
    Some((Routed::received(account, Queues::default(), publish), input.len() - after.len()))
}

/// Parses the first frame of `input`. Here `max_control_line` bounds a whole line, and `headers` is ignored.
pub fn parse<'a>(input: &'a [u8], limits: &Limits) -> Result<Parsed<'a>, Error> {
    let limit = limits.max_control_line;
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(limit)]) else {
        return if input.len() < limit { Ok(None) } else { Err(Error::LineTooLong { limit }) };
    };
    let (line, line_length) = (&input[..end], end + 1);
    let verb_length = line.iter().position(|byte| is_blank(byte) || *byte == b'{').unwrap_or(end);
    let (verb, arguments) = (&line[..verb_length], trim(&line[verb_length..]));
    let is = |name: &[u8]| verb.eq_ignore_ascii_case(name);
    let op = match () {
        () if is(b"RMSG") || is(b"HMSG") => {
            let routed = message(arguments, is(b"HMSG"), &input[line_length..], limits)?;
            let length = |routed: &Routed<'_>| line_length + routed.publish.message.size() + 2;
            return Ok(routed.map(|routed| (Op::Message(routed), length(&routed))));
        }
        () if is(b"RS+") || is(b"RS-") => interest(arguments, is(b"RS+"))?,
        () if is(b"PING") => Op::Ping,
        () if is(b"PONG") => Op::Pong,
        () if is(b"INFO") => Op::Info(arguments),
        () if is(b"CONNECT") => Op::Connect(arguments),
        () if is(b"+OK") => Op::Ok,
        () if is(b"-ERR") => Op::Error(arguments),
        () => return Err(Error::UnknownOperation),
    };
    Ok(Some((op, line_length)))
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

/// Unlike `trim_ascii`, it leaves a form feed, which a subject may contain.
fn trim(text: &[u8]) -> &[u8] {
    let text = &text[text.iter().take_while(|byte| is_blank(byte)).count()..];
    &text[..text.len() - text.iter().rev().take_while(|byte| is_blank(byte)).count()]
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(is_blank).filter(|word| !word.is_empty())
}

/// Takes the first word off trimmed text.
fn first_word<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (word, rest) = text.split_at(text.iter().position(is_blank).unwrap_or(text.len()));
    *text = trim(rest);
    (!word.is_empty()).then_some(word)
}

/// Takes the last word off trimmed text, as a number.
fn last_size(text: &mut &[u8]) -> Option<usize> {
    let (rest, word) = text.split_at(text.iter().rposition(is_blank).map_or(0, |blank| blank + 1));
    *text = trim(rest);
    whole_size(word)
}

fn interest(arguments: &[u8], is_added: bool) -> Result<Op<'_>, Error> {
    let usage = if is_added { "RS+ account subject [queue weight]" } else { "RS- account subject [queue]" };
    let mut all = words(arguments);
    let (account, filter, queue, weight) = match ([(); 5].map(|()| all.next()), is_added) {
        ([Some(account), Some(filter), None, ..], true) => (account, filter, None, Some(1)),
        ([Some(account), Some(filter), queue, Some(weight), None], true) => {
            (account, filter, queue, whole_size(weight))
        }
        // nats-server may repeat the weight when the last member goes.
        ([Some(account), Some(filter), queue, _, None], false) => (account, filter, queue, Some(0)),
        _ => return Err(Error::BadArguments { usage }),
    };
    let weight = weight.and_then(|weight| weight.try_into().ok()).ok_or(Error::BadArguments { usage })?;
    Ok(Op::Interest { account, filter, queue: queue.unwrap_or_default(), weight })
}

struct MessageLine<'a> {
    account: &'a [u8],
    subject: &'a [u8],
    reply: &'a [u8],
    queues: Queues<'a>,
    header_size: usize,
    size: usize,
}

fn message_line(mut arguments: &[u8], has_headers: bool) -> Option<MessageLine<'_>> {
    let rest = &mut arguments;
    let (account, subject, size) = (first_word(rest)?, first_word(rest)?, last_size(rest)?);
    let header_size = if has_headers { last_size(rest).filter(|&part| part <= size)? } else { 0 };
    let reply = match (first_word(rest).unwrap_or_default(), rest.is_empty()) {
        (reply, true) => reply,
        (b"+", false) => first_word(rest)?,
        (b"|", false) => b"",
        _ => return None,
    };
    Some(MessageLine { account, subject, reply, queues: Queues(rest), header_size, size })
}

fn message<'a>(
    arguments: &'a [u8],
    has_headers: bool,
    body: &'a [u8],
    limits: &Limits,
) -> Result<Option<Routed<'a>>, Error> {
    let usage = "account subject [reply, or + reply queue..., or | queue...] [header-size] size";
    let MessageLine { account, subject, reply, queues, header_size, size } =
        message_line(arguments, has_headers).ok_or(Error::BadArguments { usage })?;
    if size > limits.max_payload {
        return Err(Error::PayloadTooLarge { size, limit: limits.max_payload });
    }
    match body.get(size..).unwrap_or_default() {
        [] | [b'\r'] => Ok(None),
        [b'\r', b'\n', ..] => {
            let (headers, payload) = body[..size].split_at(header_size);
            let publish = Publish { message: Message { subject, reply, headers, payload }, verbatim: None };
            Ok(Some(Routed::received(account, queues, publish)))
        }
        _ => Err(Error::UnterminatedPayload { size }),
    }
}
