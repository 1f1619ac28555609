//! One message on its way to its receivers, and its encoding for a client.

use std::sync::Arc;

use bytes::Bytes;
use gannet_wire::Message;

use super::Course;
use crate::account::Account;
use crate::client::Client;
use crate::stage::Tape;
use crate::subscription::{RemoteTarget, Subscription};
use crate::trace;

/// A body of this size with several receivers is copied once and shared.
pub(super) const SHARED_BODY_BYTES: usize = 8 << 10;

/// A message on its way, with what its deliveries have in common.
pub(super) struct Parcel<'a> {
    pub account: &'a Arc<Account>,
    pub to: &'a [u8],
    pub message: &'a Message<'a>,
    pub verbatim: Option<&'a [u8]>,
    pub origin: Origin<'a>,
    pub has_several_receivers: bool,
    /// Headers, payload and CRLF, made when the first receiver needs it.
    pub shared_body: Option<Bytes>,
    /// The service imports that it and its copies have been through.
    pub crossings: u16,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Server,
    Client(&'a Arc<Client>),
    /// A client that does not want its own messages.
    WithoutEcho(&'a Arc<Client>),
    Link(&'a Course<'a>),
}

impl<'a> Origin<'a> {
    /// A leaf link counts as a client.
    pub(super) fn client(self) -> Option<&'a Client> {
        match self {
            Self::Client(client) | Self::WithoutEcho(client) => Some(client),
            Self::Link(course) => course.sender(),
            Self::Server => None,
        }
    }

    #[inline(always)]
    pub(super) fn course(self) -> Option<&'a Course<'a>> {
        if let Self::Link(course) = self { Some(course) } else { None }
    }

    /// Whether it came from another server of the cluster or supercluster, and not from a leaf.
    pub(super) fn is_a_peers(self) -> bool {
        self.course().is_some_and(|course| !course.is_from_leaf)
    }

    /// Whether it came over a route or a gateway, whoever sent it first.
    pub(super) fn is_passed_on(self) -> bool {
        self.course().is_some_and(|course| course.sender().is_none())
    }

    #[inline(always)]
    pub(super) fn is_for(self, subscription: &Subscription) -> bool {
        self.course().is_none_or(|course| course.is_for(subscription))
    }

    #[inline(always)]
    pub(super) fn reaches(self, target: &RemoteTarget) -> bool {
        self.course().is_none_or(|course| course.reaches(target))
    }
}

impl<'a> Parcel<'a> {
    #[inline(always)]
    pub fn new(
        account: &'a Arc<Account>,
        to: &'a [u8],
        message: &'a Message<'a>,
        origin: Origin<'a>,
    ) -> Self {
        Self {
            account,
            to,
            message,
            verbatim: None,
            origin,
            has_several_receivers: false,
            shared_body: None,
            crossings: 0,
        }
    }

    #[inline(always)]
    pub fn encode(&mut self, client: &Client, sid: &[u8], tape: &mut Tape) {
        let is_stripped = !self.message.headers.is_empty() && !client.takes_headers();
        let is_shared = self.has_several_receivers && self.message.size() >= SHARED_BODY_BYTES;
        if is_stripped || is_shared || self.account.is_traced() {
            return self.encode_unusual(client, sid, tape, is_shared);
        }
        self.message.write_address(sid, &mut tape.bytes);
        match self.verbatim {
            Some(tail) => tape.bytes.extend_from_slice(tail),
            None => {
                self.message.write_sizes(&mut tape.bytes);
                self.message.write_body(&mut tape.bytes);
            }
        }
    }

    #[inline(never)]
    fn encode_unusual(&mut self, client: &Client, sid: &[u8], tape: &mut Tape, is_shared: bool) {
        let whole = self.message;
        let shown = if client.takes_headers() { *whole } else { Message { headers: b"", ..*whole } };
        if self.account.is_traced() {
            trace::delivered(client.peer, sid, &shown);
        }
        shown.write_address(sid, &mut tape.bytes);
        shown.write_sizes(&mut tape.bytes);
        self.encode_body(&shown, tape, is_shared);
    }

    /// `shown` is the message, with or without its headers.
    pub fn encode_body(&mut self, shown: &Message<'_>, tape: &mut Tape, is_shared: bool) {
        let whole = self.message;
        if is_shared {
            let body = self
                .shared_body
                .get_or_insert_with(|| [whole.headers, whole.payload, b"\r\n"].concat().into());
            tape.splice(body.slice(whole.size() - shown.size()..));
        } else {
            shown.write_body(&mut tape.bytes);
        }
    }
}
