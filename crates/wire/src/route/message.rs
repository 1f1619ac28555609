//! Messages as they cross a link.

use super::parse::words;
use crate::{Message, Publish};

/// A consumer's delivery is matched by one subject and shows another, which travels behind `@` in a reply
/// that starts like this.
const ACK_PREFIX: &[u8] = b"$JS.ACK.";
/// The names in such a reply may contain `@`, but only numbers follow this many dots.
const DOTS_BEFORE_SUBJECT: usize = 8;
/// For any other reply: this, the reply's length, a dot, the reply and the subject. Only gannet reads it.
const SHOWN_PREFIX: &[u8] = b"$JS.SHOWN.";
/// The length of `_GR_.`, the hashes of a cluster and of one of its servers, and a dot after each.
const REPLY_PREFIX_BYTES: usize = 19;

/// The queue groups that the sender has left to this server, separated by blanks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queues<'a>(pub &'a [u8]);

impl Queues<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        words(self.0).any(|listed| listed == name)
    }
}

/// `RMSG`, `LMSG` or `HMSG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routed<'a> {
    /// On a route: the cluster of the leaf that sent it, if a leaf did.
    pub origin: &'a [u8],
    /// Empty on a leaf link, which is for one account.
    pub account: &'a [u8],
    /// The subject that subscriptions are matched by.
    pub to: &'a [u8],
    pub queues: Queues<'a>,
    /// Names the server that sent a request over a gateway, if the interest in its reply may not be known yet.
    pub reply_prefix: &'a [u8],
    /// What subscribers are shown.
    pub publish: Publish<'a>,
}

impl<'a> Routed<'a> {
    /// From the message as it stands in the frame.
    #[inline(always)]
    pub(super) fn received(account: &'a [u8], queues: Queues<'a>, publish: Publish<'a>) -> Self {
        let Message { subject: to, reply, .. } = publish.message;
        let routed = Self { origin: b"", account, to, queues, reply_prefix: b"", publish };
        if !matches!(reply, [b'$', b'J', b'S', b'.', ..] | [b'_', b'G', b'R', b'_', ..]) {
            return routed;
        }
        let (reply_prefix, joined) = split_reply_prefix(reply).unwrap_or((b"", reply));
        match split_reply(joined) {
            None if reply_prefix.is_empty() => routed,
            parts => {
                let (reply, subject) = parts.unwrap_or((joined, to));
                let message = Message { subject, reply, ..publish.message };
                Self { reply_prefix, publish: Publish { message, verbatim: None }, ..routed }
            }
        }
    }

    /// Whether only gannet could tell the subject that is shown from the reply subject.
    pub fn needs_gannet(&self) -> bool {
        self.publish.message.subject != self.to && !takes_subject(self.publish.message.reply)
    }

    /// Whether the reply subject was wrapped twice, so that the next server would read other subjects than this one.
    pub fn has_nested_reply(&self) -> bool {
        let reply = self.publish.message.reply;
        split_reply_prefix(reply).is_some() || split_reply(reply).is_some()
    }

    /// Appends the operation, the origin and account if there are any, the subject and a space.
    #[inline(always)]
    pub fn write_address(&self, out: &mut Vec<u8>) {
        let has_headers = !self.publish.message.headers.is_empty();
        if self.account.is_empty() {
            out.extend_from_slice(if has_headers { b"HMSG " } else { b"LMSG " });
        } else {
            if self.origin.is_empty() {
                out.extend_from_slice(if has_headers { b"HMSG " } else { b"RMSG " });
            } else {
                [b"LMSG ", self.origin, b" "].iter().for_each(|part| out.extend_from_slice(part));
            }
            out.extend_from_slice(self.account);
            out.push(b' ');
        }
        out.extend_from_slice(self.to);
        out.push(b' ');
    }

    /// Whether the rest of its line is as a client would write it.
    #[inline(always)]
    pub fn has_plain_tail(&self) -> bool {
        self.queues.is_empty() && self.origin.is_empty() && self.reply_prefix.is_empty()
    }

    /// Appends the rest of the line: the reply subject, the queue groups, the sizes and CRLF.
    pub fn write_sizes(&self, out: &mut Vec<u8>) {
        let message = &self.publish.message;
        let shows_another = message.subject != self.to;
        let has_reply = shows_another || !message.reply.is_empty();
        if !self.queues.is_empty() {
            out.extend_from_slice(if has_reply { b"+ " } else { b"| " });
        }
        if has_reply {
            out.extend_from_slice(self.reply_prefix);
            if shows_another {
                join_reply(message, out);
            } else {
                out.extend_from_slice(message.reply);
            }
            out.push(b' ');
        }
        if !self.queues.is_empty() {
            out.extend_from_slice(self.queues.0);
            out.push(b' ');
        }
        if !self.origin.is_empty() && message.headers.is_empty() {
            out.extend_from_slice(b"0 ");
        }
        Message { reply: b"", ..*message }.write_sizes(out);
    }
}

/// `_GR_.cluster.server.` and what follows it.
#[inline]
pub fn split_reply_prefix(subject: &[u8]) -> Option<(&[u8], &[u8])> {
    (subject.starts_with(b"_GR_.") && subject.len() > REPLY_PREFIX_BYTES)
        .then(|| subject.split_at(REPLY_PREFIX_BYTES))
}

/// What follows the names in the reply subject of a consumer's delivery.
fn ack_numbers(reply: &[u8]) -> Option<&[u8]> {
    let last_dot = memchr::memchr_iter(b'.', reply).nth(DOTS_BEFORE_SUBJECT - 1)?;
    reply.starts_with(ACK_PREFIX).then(|| &reply[last_dot + 1..])
}

fn takes_subject(reply: &[u8]) -> bool {
    ack_numbers(reply).is_some_and(|numbers| !numbers.contains(&b'@'))
}

fn join_reply(message: &Message<'_>, out: &mut Vec<u8>) {
    if takes_subject(message.reply) {
        out.extend_from_slice(message.reply);
        out.push(b'@');
    } else {
        out.extend_from_slice(SHOWN_PREFIX);
        out.extend_from_slice(itoa::Buffer::new().format(message.reply.len()).as_bytes());
        out.push(b'.');
        out.extend_from_slice(message.reply);
    }
    out.extend_from_slice(message.subject);
}

/// The real reply subject and the subject to show, if `joined` holds both.
fn split_reply(joined: &[u8]) -> Option<(&[u8], &[u8])> {
    let (reply, subject) = if let Some(rest) = joined.strip_prefix(SHOWN_PREFIX) {
        let dot = memchr::memchr(b'.', rest)?;
        rest[dot + 1..].split_at_checked(crate::parse::whole_size(&rest[..dot])?)?
    } else {
        let numbers = ack_numbers(joined)?;
        let at = joined.len() - numbers.len() + memchr::memchr(b'@', numbers)?;
        (&joined[..at], &joined[at + 1..])
    };
    (!subject.is_empty()).then_some((reply, subject))
}
