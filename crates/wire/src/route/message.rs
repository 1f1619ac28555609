//! Messages and interest as they cross a route.

use super::parse::words;
use crate::{Message, Publish};

/// A consumer's delivery is matched by one subject and shows another, which travels behind `@` in a reply
/// that starts like this.
const ACK_PREFIX: &[u8] = b"$JS.ACK.";
/// The names in such a reply may contain `@`, but only numbers follow this many dots.
const DOTS_BEFORE_SUBJECT: usize = 8;
/// For any other reply: this, the reply's length, a dot, the reply and the subject. Only gannet reads it.
const SHOWN_PREFIX: &[u8] = b"$JS.SHOWN.";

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

/// `RMSG` or `HMSG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routed<'a> {
    pub account: &'a [u8],
    /// The subject that subscriptions are matched by.
    pub to: &'a [u8],
    pub queues: Queues<'a>,
    /// What subscribers are shown.
    pub publish: Publish<'a>,
}

impl<'a> Routed<'a> {
    /// From the message as it stands in the frame.
    #[inline(always)]
    pub(super) fn received(account: &'a [u8], queues: Queues<'a>, mut publish: Publish<'a>) -> Self {
        let to = publish.message.subject;
        if publish.message.reply.starts_with(b"$JS.")
            && let Some((reply, subject)) = split_reply(publish.message.reply)
        {
            publish = Publish { message: Message { subject, reply, ..publish.message }, verbatim: None };
        }
        Self { account, to, queues, publish }
    }

    /// Appends `RMSG account subject `, or the same for `HMSG`.
    #[inline(always)]
    pub fn write_address(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.publish.message.headers.is_empty() { b"RMSG " } else { b"HMSG " });
        out.extend_from_slice(self.account);
        out.push(b' ');
        out.extend_from_slice(self.to);
        out.push(b' ');
    }

    /// Appends the rest of the line: the reply subject, the queue groups, the sizes and CRLF.
    pub fn write_sizes(&self, out: &mut Vec<u8>) {
        let message = &self.publish.message;
        let shows_another = message.subject != self.to;
        let has_reply = shows_another || !message.reply.is_empty();
        if !self.queues.is_empty() {
            out.extend_from_slice(if has_reply { b"+ " } else { b"| " });
        }
        if shows_another {
            join_reply(message, out);
        } else {
            out.extend_from_slice(message.reply);
        }
        if has_reply {
            out.push(b' ');
        }
        if !self.queues.is_empty() {
            out.extend_from_slice(self.queues.0);
            out.push(b' ');
        }
        Message { reply: b"", ..*message }.write_sizes(out);
    }
}

/// What follows the names in the reply subject of a consumer's delivery.
fn ack_numbers(reply: &[u8]) -> Option<&[u8]> {
    let last_dot = memchr::memchr_iter(b'.', reply).nth(DOTS_BEFORE_SUBJECT - 1)?;
    reply.starts_with(ACK_PREFIX).then(|| &reply[last_dot + 1..])
}

fn join_reply(message: &Message<'_>, out: &mut Vec<u8>) {
    if ack_numbers(message.reply).is_some_and(|numbers| !numbers.contains(&b'@')) {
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

/// Appends `RS+`, or `RS-` if there is no subscriber. Only a queue group's members are counted to the peer.
pub fn write_interest(account: &[u8], filter: &[u8], queue: &[u8], subscribers: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(if subscribers == 0 { b"RS-" } else { b"RS+" });
    let mut digits = itoa::Buffer::new();
    let weight = if queue.is_empty() || subscribers == 0 { "" } else { digits.format(subscribers) };
    for word in [account, filter, queue, weight.as_bytes()] {
        if !word.is_empty() {
            out.push(b' ');
            out.extend_from_slice(word);
        }
    }
    out.extend_from_slice(b"\r\n");
}
