//! Stages a message for one link, in that link's dialect.

use std::sync::Arc;

use gannet_wire::route::{Queues, Routed};
use gannet_wire::{Message, Publish};

use super::border::{self, Tracing};
use super::receivers::admits_more;
use super::{Course, Delivery, Origin, Parcel, Publisher, SHARED_BODY_BYTES, Staging};
use crate::account::{Account, StreamImport};
use crate::link::is_recent;
use crate::neighbour::{Bond, Neighbour};
use crate::stage::Tape;
use crate::subscription::{Moment, RemoteTarget};
use crate::trace;

impl Publisher {
    /// Stages a reply that came over a gateway for the route to the server that its prefix names.
    pub(crate) fn pass_reply_on(&mut self, account: &Arc<Account>, routed: &Routed<'_>, route: &Neighbour) {
        let course = Course::from_gateway(routed.reply_prefix);
        let mut parcel = Parcel::new(account, routed.to, &routed.publish.message, Origin::Link(&course));
        self.staging.stage_for_link(route, Queues::default(), &mut parcel);
    }
}

impl Staging {
    #[inline(always)]
    pub(super) fn deliver_to_link(
        &mut self,
        target: &RemoteTarget,
        queues: Queues<'_>,
        parcel: &mut Parcel<'_>,
    ) -> Delivery {
        match &target.through {
            _ if matches!(parcel.origin, Origin::Server) && !parcel.fits_in_a_line() => Delivery::Nobody,
            None if target.reply_prefix.is_empty() => self.stage_for_link(&target.neighbour, queues, parcel),
            None => self.deliver_to_requester(target, queues, parcel),
            Some(import) => self.deliver_to_importing_leaf(&target.neighbour, import, queues, parcel),
        }
    }

    /// The server that the prefix names passes the reply on to all who want it, so none may have had it.
    #[inline(never)]
    fn deliver_to_requester(
        &mut self,
        target: &RemoteTarget,
        queues: Queues<'_>,
        parcel: &mut Parcel<'_>,
    ) -> Delivery {
        if parcel.has_several_receivers || parcel.origin.course().is_some_and(|course| course.is_returned) {
            return self.stage_for_link(&target.neighbour, queues, parcel);
        }
        let (to, whole) = ([&target.reply_prefix, parcel.to].concat(), parcel.message);
        let message =
            Message { subject: if whole.subject == parcel.to { &to } else { whole.subject }, ..*whole };
        self.stage_for_link(
            &target.neighbour,
            queues,
            &mut Parcel::new(parcel.account, &to, &message, parcel.origin),
        )
    }

    #[inline(never)]
    fn deliver_to_importing_leaf(
        &mut self,
        leaf: &Neighbour,
        import: &StreamImport,
        queues: Queues<'_>,
        parcel: &Parcel<'_>,
    ) -> Delivery {
        if self.is_kept_from_importers(parcel, !queues.is_empty()) {
            return Delivery::Nobody;
        }
        let way = [std::ptr::from_ref(import).addr(), std::ptr::from_ref(leaf).addr()];
        let Some(headers) = self.unless_in_a_ring(parcel, way) else { return Delivery::Nobody };
        let (mut to, whole) = (std::mem::take(&mut self.shadowed_subject), parcel.message);
        import.subjects.to_local(parcel.to, &mut to);
        let headers = &border::cleared(&headers, None, Tracing::Off);
        let subject = if whole.subject == parcel.to { &to } else { whole.subject };
        let message = Message { subject, headers, ..*whole };
        let outcome = self.stage_for_link(
            leaf,
            queues,
            &mut Parcel::new(&import.importer, &to, &message, parcel.origin),
        );
        self.shadowed_subject = to;
        outcome
    }

    #[inline(always)]
    fn stage_for_link(
        &mut self,
        neighbour: &Neighbour,
        queues: Queues<'_>,
        parcel: &mut Parcel<'_>,
    ) -> Delivery {
        let (name, publish) =
            (parcel.account.name().as_bytes(), Publish { message: *parcel.message, verbatim: None });
        let mut routed =
            Routed { origin: b"", account: name, to: parcel.to, queues, reply_prefix: b"", publish };
        match (&neighbour.bond, parcel.origin.course()) {
            (Bond::Route(_), None) => {}
            (Bond::Route(_), Some(course)) => {
                (routed.origin, routed.reply_prefix) = (course.leaf_cluster, course.reply_prefix);
            }
            (Bond::Leaf { .. }, _) => routed.account = b"",
            (Bond::Gateway { .. }, Some(course)) if !course.reply_prefix.is_empty() => {
                routed.reply_prefix = course.reply_prefix;
            }
            (Bond::Gateway { reply_prefix }, _) => {
                if !parcel.message.reply.is_empty()
                    && self.has_recent_interest(parcel.account, parcel.message.reply)
                {
                    routed.reply_prefix = &reply_prefix.0;
                }
            }
        }
        let link = &neighbour.client;
        let stage = self.stages.of(link);
        let staged = stage.tape.len();
        if stage.backlog + staged >= self.congested_bytes
            && !admits_more(&self.shared, link, stage.backlog, staged, parcel.origin)
        {
            return Delivery::Nobody;
        }
        parcel.encode_routed(neighbour, routed, &mut stage.tape);
        stage.sent.count(parcel.message.size());
        self.has_staged_for_links = true;
        let length = stage.tape.len();
        self.staged_bytes += length - staged;
        self.has_full_stage |= length > self.stage_bytes;
        if stage.backlog + length >= self.congested_bytes { Delivery::Congested } else { Delivery::Sent }
    }

    /// Whether someone listens on `reply` of whom other clusters may not know yet.
    #[inline(never)]
    fn has_recent_interest(&mut self, account: &Account, reply: &[u8]) -> bool {
        let now = *self.now.get_or_insert_with(Moment::now);
        let mut cache = self.inner_caches.pop().unwrap_or_default();
        let found = cache.get(account, reply).all().any(|listener| is_recent(listener, now));
        self.inner_caches.push(cache);
        found
    }
}

impl Parcel<'_> {
    /// A client's subjects have passed a parser, but the server's may be anything. With a blank or a line's end
    /// in it, a peer or another account's client would read frames of the subject's making.
    pub(super) fn fits_in_a_line(&self) -> bool {
        let is_break = |found, byte: &u8| found | matches!(byte, b' ' | b'\t' | b'\r' | b'\n');
        let words = [self.to, self.message.subject, self.message.reply];
        !self.to.is_empty() && !words.iter().any(|word| word.iter().fold(false, is_break))
    }

    #[inline(always)]
    fn encode_routed(&mut self, neighbour: &Neighbour, mut routed: Routed<'_>, tape: &mut Tape) {
        let is_stripped = !self.message.headers.is_empty() && !neighbour.client.takes_headers();
        let is_shared = self.has_several_receivers && self.message.size() >= SHARED_BODY_BYTES;
        if is_stripped {
            routed.publish.message.headers = b"";
        }
        let tail = self.verbatim.filter(|_| routed.has_plain_tail() && !is_stripped && !is_shared);
        if tail.is_none() && !neighbour.is_gannet && routed.needs_gannet() {
            routed.publish.message.subject = routed.to;
        }
        if self.account.is_traced() {
            trace::routed(&neighbour.client, "->>", &routed);
        }
        routed.write_address(&mut tape.bytes);
        match tail {
            Some(tail) => tape.bytes.extend_from_slice(tail),
            None => {
                routed.write_sizes(&mut tape.bytes);
                self.encode_body(&routed.publish.message, tape, is_shared);
            }
        }
    }
}
