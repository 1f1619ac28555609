//! Messages that go from one account into another.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use gannet_schema::TraceEvent;
use gannet_wire::Message;

use super::border::{self, Tracing};
use super::requests::target_of;
use super::traced::Tracer;
use super::{Delivery, Origin, Parcel, Staging};
use crate::account::service::{Side, request_id};
use crate::account::{Caller, Shadow};
use crate::reserved::is_closed_to_importers;
use crate::subscription::{Crossing, InboxTarget, Target};
use crate::values::text;

/// A message passes through so many service imports in a row...
pub(super) const MOST_HOPS: usize = 64;
/// ...and so many in all, since each account may send it on to several.
const MOST_CROSSINGS: u16 = 10_000;
/// The least time between two warnings of that.
pub(super) const WARNING_GAP: std::time::Duration = std::time::Duration::from_secs(10);

/// What the message under way has been through.
#[derive(Default)]
pub(super) struct Trail {
    /// The addresses of the service imports, or 0 for a response.
    pub hops: Vec<usize>,
    /// As the last service was told.
    pub caller: Option<Caller>,
    /// Its subject is a requester's reply subject or a stream's setting, and not its sender's choice.
    pub is_on_anothers_word: bool,
    /// It is a latency report, which must not lead to another.
    pub is_announcement: bool,
}

impl Staging {
    #[inline(never)]
    pub(super) fn cross(
        &mut self,
        crossing: &Crossing,
        filter: &[u8],
        parcel: &mut Parcel<'_>,
        tracer: Option<&mut Tracer>,
    ) -> Delivery {
        let is_dry_run = tracer.as_ref().is_some_and(|tracer| tracer.trace.is_dry_run);
        match crossing {
            _ if matches!(parcel.origin, Origin::Server) && !parcel.fits_in_a_line() => Delivery::Nobody,
            Crossing::Shadow(shadow) => self.deliver_to_original(shadow, filter, parcel, tracer),
            Crossing::Requests(import) => self.forward_request(import, parcel, tracer),
            Crossing::Responses(import, side) => self.forward_response(import, *side, parcel, tracer),
            Crossing::Stopwatch | Crossing::RemoteHalves(_) if is_dry_run => Delivery::Nobody,
            Crossing::Stopwatch => self.send_remote_half(parcel),
            Crossing::RemoteHalves(exporter) => self.take_remote_half(exporter, parcel),
        }
    }

    /// A consumer's message shows the subject that it was stored under, which its own account chooses freely.
    /// Streams and the server's services act on the subject, so from another account or a leaf they get the imported one.
    #[inline(never)]
    pub(super) fn deliver_stored_to_inbox(&mut self, target: &InboxTarget, parcel: &Parcel<'_>) -> Delivery {
        let mut message = *parcel.message;
        let has_crossed = !self.trail.hops.is_empty()
            || parcel.origin.course().is_some_and(|course| course.is_from_leaf)
            || (parcel.account.vouches_for_callers() && border::names_a_caller(message.headers));
        if has_crossed && !target.reads_consumers() {
            message.subject = parcel.to;
        }
        self.deliver_to_inbox(target, &message, parcel.origin)
    }

    /// What one importer asks and is told is not for another to see. A peer's choice of a queue group stands.
    pub(super) fn is_kept_from_importers(&self, parcel: &Parcel<'_>, is_for_a_group: bool) -> bool {
        let is_peers_request = parcel.origin.is_passed_on()
            && !is_for_a_group
            && parcel.account.vouches_for_callers()
            && border::names_a_caller(parcel.message.headers);
        !self.trail.hops.is_empty() || is_peers_request || is_closed_to_importers(parcel.to)
    }

    fn deliver_to_original(
        &mut self,
        shadow: &Shadow,
        filter: &[u8],
        parcel: &mut Parcel<'_>,
        tracer: Option<&mut Tracer>,
    ) -> Delivery {
        let (Shadow { original, import, answers_itself }, whole) = (shadow, parcel.message);
        if self.is_kept_from_importers(parcel, !original.queue.is_empty()) {
            return Delivery::Nobody;
        }
        let mut to = std::mem::take(&mut self.shadowed_subject);
        import.subjects.to_local(parcel.to, &mut to);
        let acts_on_it =
            matches!(&original.target, Target::Inbox(target) if *answers_itself && !target.reads_consumers());
        let mut headers = match original.target {
            _ if whole.headers.is_empty() => Cow::Borrowed(whole.headers),
            Target::Client(_) => border::without_caller(whole.headers),
            _ => border::cleared(whole.headers, None, Tracing::Off),
        };
        if acts_on_it {
            let local = import.subjects.local().as_bytes();
            headers = border::confined(headers, |subject| gannet_subject::matches(local, subject));
        }
        // Only a server can name a reply subject like these, and a mirror needs them.
        let keeps_reply =
            !answers_itself || whole.reply.starts_with(b"$JS.ACK.") || whole.reply.starts_with(b"$JS.FC.");
        let message = Message {
            subject: if acts_on_it || whole.subject == parcel.to { &to } else { whole.subject },
            reply: if keeps_reply { whole.reply } else { b"" },
            headers: &headers,
            payload: whole.payload,
        };
        let mut inner = Parcel::new(&import.importer, &to, &message, parcel.origin);
        let has_same_body = matches!(headers, Cow::Borrowed(_));
        if has_same_body {
            (inner.verbatim, inner.has_several_receivers) = (parcel.verbatim, parcel.has_several_receivers);
            inner.shared_body = parcel.shared_body.take();
        }
        let outcome = match tracer.filter(|_| original.wants(&to)) {
            None => self.deliver(original, &mut inner),
            Some(tracer) => {
                tracer.note(TraceEvent::StreamExport { acc: import.importer.name().into(), to: text(&to) });
                match original.target {
                    Target::Client(_) if import.allows_traces.load(Relaxed) => {
                        self.deliver_traced(original, filter, &mut inner, tracer)
                    }
                    _ if tracer.trace.is_dry_run => Delivery::Sent,
                    _ => self.deliver(original, &mut inner),
                }
            }
        };
        if has_same_body {
            parcel.shared_body = inner.shared_body;
        }
        self.shadowed_subject = to;
        outcome
    }

    /// Whether the message may make one more hop, which is through the import at this address.
    pub(super) fn may_hop(&self, parcel: &mut Parcel<'_>, import: usize) -> bool {
        let hops = &self.trail.hops;
        parcel.crossings = parcel.crossings.saturating_add(1);
        let is_within_bounds = hops.len() < MOST_HOPS && parcel.crossings <= MOST_CROSSINGS;
        if !is_within_bounds && parcel.account.may_warn(WARNING_GAP) {
            log::warn!(
                "A message to {:?} in account {:?} goes no further: it has been through {MOST_HOPS} service \
                 imports in a row or {MOST_CROSSINGS} in all. Shorten the chain of imports",
                text(parcel.to),
                parcel.account.name(),
            );
        }
        is_within_bounds && (import == 0 || !hops.contains(&import))
    }

    /// The headers with which a message leaves its account this way. `None` if it has left that way before.
    pub(super) fn unless_in_a_ring<'a>(&self, parcel: &Parcel<'a>, way: [usize; 2]) -> Option<Cow<'a, [u8]>> {
        let (account, Message { headers, payload, .. }) = (parcel.account, *parcel.message);
        if parcel.origin.course().is_none() {
            return Some(headers.into());
        }
        let (mark, now) = (account.laps.mark(way), Instant::now());
        if border::has_lap_mark(headers, mark) {
            account.laps.note_return(now);
            if account.may_warn(WARNING_GAP) {
                log::warn!(
                    "A message to {:?} in account {:?} is dropped: it has come back through a ring of imports \
                     and links. Take one import or link out of the ring",
                    text(parcel.to),
                    account.name(),
                );
            }
            return None;
        }
        let is_to_be_marked = account.laps.is_to_be_marked((way, parcel.to, payload), now);
        let marked = is_to_be_marked.then(|| border::with_lap_mark(headers, mark));
        // A peer closes the link over a message that is too large.
        let fits = |marked: &Vec<u8>| marked.len() + payload.len() <= self.shared.options.max_payload;
        Some(marked.filter(fits).map_or(headers.into(), Cow::Owned))
    }

    /// Delivers `inner` in the account that `outer` has crossed into, as if it were published there.
    pub(super) fn hop(
        &mut self,
        import: usize,
        outer: &mut Parcel<'_>,
        mut inner: Parcel<'_>,
        tracer: Option<&mut Tracer>,
    ) -> Delivery {
        self.trail.hops.push(import);
        inner.crossings = outer.crossings;
        let outcome = self.publish_within(&mut inner, tracer);
        outer.crossings = inner.crossings;
        self.trail.hops.pop();
        outcome
    }

    /// Publishes in the course of delivering another message.
    pub(super) fn publish_within(
        &mut self,
        parcel: &mut Parcel<'_>,
        tracer: Option<&mut Tracer>,
    ) -> Delivery {
        let mut cache = self.inner_caches.pop().unwrap_or_default();
        let matches = cache.get(parcel.account, parcel.to);
        let outcome = match tracer {
            Some(tracer) => self.deliver_all_traced(matches, parcel, None, tracer),
            None => self.deliver_all(matches, parcel, None),
        };
        self.inner_caches.push(cache);
        outcome
    }

    /// Whether a receiver on the far side of the crossing is far behind.
    pub(super) fn is_behind_across(&self, crossing: &Crossing, to: &[u8], visits_left: &mut usize) -> bool {
        let Some(left) = visits_left.checked_sub(1) else { return false };
        *visits_left = left;
        let (account, to) = match crossing {
            Crossing::Shadow(shadow) => return self.is_behind(&shadow.original, to, visits_left),
            Crossing::Requests(import) => (import.account(Side::Exporter), Arc::from(target_of(import, to))),
            Crossing::Responses(import, side) => {
                let requester = import.account(side.other());
                let Some(reply) = request_id(to).and_then(|id| requester.awaited().reply_of(id)) else {
                    return false;
                };
                (requester, reply)
            }
            Crossing::Stopwatch | Crossing::RemoteHalves(_) => return false,
        };
        account.subscriptions.listeners(&to).iter().any(|listener| self.is_behind(listener, &to, visits_left))
    }
}
