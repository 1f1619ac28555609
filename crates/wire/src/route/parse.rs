//! Parses what a peer sends, in place and without state, as the clients' parser does.

use super::{Interest, Queues, Routed};
use crate::parse::{usual_message, whole_size, word_and_space};
use crate::{Limits, Message, Publish};

/// The kind of link, which decides what a line names before its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The account, and in `LS+`, `LS-` and `LMSG` a leaf's cluster before it.
    Route,
    /// The same, but for no cluster in `LS-`. It is that of a peer without `lnocu`.
    OlderRoute,
    /// Nothing.
    Leaf,
    /// The account.
    Gateway,
}

/// One operation of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    Message(Routed<'a>),
    Interest(Interest<'a>),
    /// `CONNECT`, with its JSON.
    Connect(&'a [u8]),
    /// `INFO`, with its JSON.
    Info(&'a [u8]),
    Ping,
    Pong,
    /// `+OK`. Also a gateway's `A+` and `A-`, which mean nothing where all interest is told.
    Ok,
    /// `-ERR`, with its text.
    Error(&'a [u8]),
}

/// An operation and the number of bytes that it took, or `None` if its frame is not whole yet.
pub type Parsed<'a> = Option<(Op<'a>, usize)>;

/// Input after which the link cannot go on.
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
    usual_rest(input, account, rest, has_headers, limits)
}

/// The same on a leaf link.
#[inline(always)]
pub fn parse_usual_leaf_message<'a>(input: &'a [u8], limits: &Limits) -> Option<(Routed<'a>, usize)> {
    match input.split_first_chunk()? {
        (b"LMSG ", rest) => usual_rest(input, b"", rest, false, limits),
        (b"HMSG ", rest) => usual_rest(input, b"", rest, true, limits),
        _ => None,
    }
}

#[inline(always)]
fn usual_rest<'a>(
    input: &'a [u8],
    account: &'a [u8],
    rest: &'a [u8],
    has_headers: bool,
    limits: &Limits,
) -> Option<(Routed<'a>, usize)> {
    let max_control_line = limits.max_control_line.checked_sub(input.len() - rest.len() + 2)?;
    let (publish, after) = usual_message(rest, has_headers, &Limits { max_control_line, ..*limits })?;
    Some((Routed::received(account, Queues::default(), publish), input.len() - after.len()))
}

/// [`parse_in`] a route's dialect, which also serves for any handshake.
pub fn parse<'a>(input: &'a [u8], limits: &Limits) -> Result<Parsed<'a>, Error> {
    parse_in(Dialect::Route, input, limits)
}

/// Parses the first frame of `input`. Here `max_control_line` bounds a whole line, and `headers` is ignored.
pub fn parse_in<'a>(dialect: Dialect, input: &'a [u8], limits: &Limits) -> Result<Parsed<'a>, Error> {
    let limit = limits.max_control_line;
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(limit)]) else {
        return if input.len() < limit { Ok(None) } else { Err(Error::LineTooLong { limit }) };
    };
    let (line, line_length) = (&input[..end], end + 1);
    let verb_length = line.iter().position(|byte| is_blank(byte) || *byte == b'{').unwrap_or(end);
    let (verb, arguments) = (&line[..verb_length], trim(&line[verb_length..]));
    let is = |name: &[u8]| verb.eq_ignore_ascii_case(name);
    let is_a_leafs = dialect != Dialect::Gateway && (is(b"LMSG") || is(b"LS+") || is(b"LS-"));
    let scope = match dialect {
        Dialect::Leaf => Scope::Implied,
        Dialect::OlderRoute if is(b"LS-") => Scope::Account,
        _ if is_a_leafs => Scope::OriginAndAccount,
        _ => Scope::Account,
    };
    let op = match () {
        () if is(b"RMSG") || is(b"HMSG") || (is_a_leafs && is(b"LMSG")) => {
            let has_headers = is(b"HMSG") || scope == Scope::OriginAndAccount;
            let routed = message(arguments, scope, has_headers, &input[line_length..], limits)?;
            let length = |routed: &Routed<'_>| line_length + routed.publish.message.size() + 2;
            return Ok(routed.map(|routed| (Op::Message(routed), length(&routed))));
        }
        () if is(b"RS+") || is(b"RS-") || is_a_leafs => interest(arguments, scope, verb.ends_with(b"+"))?,
        () if is(b"PING") => Op::Ping,
        () if is(b"PONG") => Op::Pong,
        () if is(b"INFO") => Op::Info(arguments),
        () if is(b"CONNECT") => Op::Connect(arguments),
        () if is(b"+OK") || (dialect == Dialect::Gateway && (is(b"A+") || is(b"A-"))) => Op::Ok,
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

/// What a line names before its subject.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Implied,
    Account,
    OriginAndAccount,
}

impl Scope {
    /// Takes the origin and the account off trimmed text. Those that it does not name are empty.
    fn take<'a>(self, text: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let origin = if self == Self::OriginAndAccount { first_word(text)? } else { b"" };
        Some((origin, if self == Self::Implied { b"" } else { first_word(text)? }))
    }
}

fn interest(mut arguments: &[u8], scope: Scope, is_added: bool) -> Result<Op<'_>, Error> {
    let usage = match (scope, is_added) {
        (Scope::Implied, true) => "LS+ subject [queue weight]",
        (Scope::Implied, false) => "LS- subject [queue]",
        (Scope::Account, true) => "RS+ account subject [queue weight]",
        (Scope::Account, false) => "RS- account subject [queue]",
        (Scope::OriginAndAccount, true) => "LS+ cluster account subject [queue weight]",
        (Scope::OriginAndAccount, false) => "LS- cluster account subject [queue]",
    };
    let (origin, account) = scope.take(&mut arguments).ok_or(Error::BadArguments { usage })?;
    let mut all = words(arguments);
    let (filter, queue, weight) = match ([(); 4].map(|()| all.next()), is_added) {
        ([Some(filter), None, ..], true) => (filter, None, Some(1)),
        ([Some(filter), queue, Some(weight), None], true) => (filter, queue, whole_size(weight)),
        // nats-server may repeat the weight when the last member goes.
        ([Some(filter), queue, _, None], false) => (filter, queue, Some(0)),
        _ => return Err(Error::BadArguments { usage }),
    };
    let weight = weight.and_then(|weight| weight.try_into().ok()).ok_or(Error::BadArguments { usage })?;
    Ok(Op::Interest(Interest { origin, account, filter, queue: queue.unwrap_or_default(), weight }))
}

struct MessageLine<'a> {
    origin: &'a [u8],
    account: &'a [u8],
    subject: &'a [u8],
    reply: &'a [u8],
    queues: Queues<'a>,
    header_size: usize,
    size: usize,
}

fn message_line(mut arguments: &[u8], scope: Scope, has_headers: bool) -> Option<MessageLine<'_>> {
    let rest = &mut arguments;
    let ((origin, account), subject, size) = (scope.take(rest)?, first_word(rest)?, last_size(rest)?);
    let header_size = if has_headers { last_size(rest).filter(|&part| part <= size)? } else { 0 };
    let reply = match (first_word(rest).unwrap_or_default(), rest.is_empty()) {
        (reply, true) => reply,
        (b"+", false) => first_word(rest)?,
        (b"|", false) => b"",
        _ => return None,
    };
    Some(MessageLine { origin, account, subject, reply, queues: Queues(rest), header_size, size })
}

fn message<'a>(
    arguments: &'a [u8],
    scope: Scope,
    has_headers: bool,
    body: &'a [u8],
    limits: &Limits,
) -> Result<Option<Routed<'a>>, Error> {
    let usage = match scope {
        Scope::Implied => "subject [reply, or + reply queue..., or | queue...] [header-size] size",
        Scope::Account => "account subject [reply, or + reply queue..., or | queue...] [header-size] size",
        Scope::OriginAndAccount => {
            "cluster account subject [reply, or + reply queue..., or | queue...] header-size size"
        }
    };
    let MessageLine { origin, account, subject, reply, queues, header_size, size } =
        message_line(arguments, scope, has_headers).ok_or(Error::BadArguments { usage })?;
    if size > limits.max_payload {
        return Err(Error::PayloadTooLarge { size, limit: limits.max_payload });
    }
    match body.get(size..).unwrap_or_default() {
        [] | [b'\r'] => Ok(None),
        [b'\r', b'\n', ..] => {
            let (headers, payload) = body[..size].split_at(header_size);
            let publish = Publish { message: Message { subject, reply, headers, payload }, verbatim: None };
            Ok(Some(Routed { origin, ..Routed::received(account, queues, publish) }))
        }
        _ => Err(Error::UnterminatedPayload { size }),
    }
}
