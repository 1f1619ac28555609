//! The reply subjects that lead from one account back into another, and the responses that take them.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use gannet_config::{Responses, Service};
use gannet_schema::TraceEvent;
use gannet_subject::is_valid_filter;
use gannet_wire::Message;

use super::border::{self, Tracing};
use super::crossing::WARNING_GAP;
use super::traced::Tracer;
use super::{Delivery, Origin, Parcel, Staging};
use crate::account::awaited::{Request, Response};
use crate::account::latency::{Measure, TIMED_SUFFIX};
use crate::account::service::{ServiceImport, Side, request_id, unguessable};
use crate::accounts::Sweeper;
use crate::reserved::{ACK_PREFIX, is_answer_to_jetstream, is_between_servers, is_jetstreams};
use crate::values::text;

/// A stream reads a fast batch's state from so many tokens at the end of the reply subject.
const FAST_BATCH_TOKENS: usize = 6;

/// How a request's responses are awaited.
pub(super) struct Awaiting<'a> {
    pub service: &'a Service,
    /// A consumer must see, from any server, when the requester stops listening.
    pub is_pull: bool,
    pub measure: Option<Box<Measure>>,
}

impl<'a> Awaiting<'a> {
    pub fn plainly(service: &'a Service) -> Self {
        Self { service, is_pull: false, measure: None }
    }
}

/// The reply subject that the other account is shown, and the request if it is a new one.
pub(super) type Passage<'a> = (Cow<'a, [u8]>, Option<u64>);

impl Staging {
    /// Gives a subject on `side` that leads to `reply` on the other. It is empty if there can be none.
    pub(super) fn await_responses(
        &mut self,
        import: &Arc<ServiceImport>,
        side: Side,
        reply: &[u8],
        awaiting: Awaiting<'_>,
    ) -> Passage<'static> {
        let (subject, id) = self.add_request(import, side, reply, awaiting).unwrap_or_default();
        (subject.into(), id)
    }

    fn add_request(
        &mut self,
        import: &Arc<ServiceImport>,
        side: Side,
        reply: &[u8],
        Awaiting { service, is_pull, measure }: Awaiting<'_>,
    ) -> Option<(Vec<u8>, Option<u64>)> {
        // It will be written to routes on a client's word, so it must have no blank in it.
        let reply: Arc<[u8]> = Some(reply).filter(|reply| is_valid_filter(reply))?.into();
        let (requester, id, now) = (import.account(side.other()), unguessable(), Instant::now());
        let (subject, own_subscription) = if is_pull {
            if let Some(earlier) = requester.awaited().renew(import, &reply, now) {
                return Some((earlier.filter.to_vec(), None));
            }
            let own = import.own_reply_subject(side, id);
            import.account(side).add(&own);
            (own.filter.to_vec(), Some(own))
        } else {
            let mut subject = import.reply_subject(side, id)?;
            if reply.ends_with(b".$FI") {
                let dot = memchr::memrchr_iter(b'.', &reply).nth(FAST_BATCH_TOKENS - 1);
                subject.extend_from_slice(dot.map_or(b".$FI", |dot| &reply[dot..]));
            } else if measure.is_some() && self.shared.accounts.company.has_peers() {
                subject.extend([b".", self.shared.accounts.node.as_bytes(), TIMED_SUFFIX].concat());
            }
            (subject, None)
        };
        let (takes_many, threshold) = (service.responses != Responses::Singleton, service.response_threshold);
        let request = Request {
            import: import.clone(),
            side,
            reply,
            takes_many,
            threshold,
            heard_at: now,
            own_subscription,
            measure,
        };
        let added = requester.awaited().add(id, request);
        if added.wants_sweeps {
            Sweeper::enlist(&self.shared, requester);
        }
        if added.has_pushed_out && requester.may_warn(WARNING_GAP) {
            log::warn!(
                "Account {:?} awaits responses from other accounts to more requests than fit in 64 MiB, so the \
                 oldest get none. Lower the exports' response_threshold, or end each series with an empty message",
                requester.name()
            );
        }
        // An import that closed before the request was listed has left the pull's subscription behind.
        if is_pull && !import.is_open() {
            requester.awaited().give_up(id);
            return None;
        }
        Some((subject, Some(id)))
    }

    pub(super) fn forward_response(
        &mut self,
        import: &Arc<ServiceImport>,
        side: Side,
        parcel: &mut Parcel<'_>,
        tracer: Option<&mut Tracer>,
    ) -> Delivery {
        let (requester, whole) = (import.account(side.other()), parcel.message);
        let Some(id) = request_id(parcel.to).filter(|_| self.may_hop(parcel, 0)) else {
            return Delivery::Nobody;
        };
        let tracing = if tracer.is_some() { Tracing::Ended } else { Tracing::Off };
        if let Some(tracer) = tracer {
            // The requester's own reply subject is none of the responder's business.
            tracer.note(TraceEvent::ServiceImport {
                acc: requester.name().into(),
                from: text(parcel.to),
                to: text(parcel.to),
            });
            if tracer.trace.is_dry_run {
                return Delivery::Nobody;
            }
        }
        let is_stored = whole.subject != parcel.to;
        let response = Response { import, side, is_last: whole.size() == 0 && !is_stored };
        let waits_for_peer =
            parcel.origin.is_passed_on() && self.trail.hops.is_empty() && parcel.to.ends_with(TIMED_SUFFIX);
        let time = |measure: &mut Measure| measure.stop(self.responder(parcel)) || !waits_for_peer;
        let Some(answer) = requester.awaited().answer(id, response, time) else { return Delivery::Nobody };

        let mut mapped = Vec::new();
        let to = requester.map_subject(&answer.reply, &mut mapped).unwrap_or(&answer.reply);
        let (reply, counter_request) = match whole.reply {
            reply if reply.is_empty() || reply.starts_with(ACK_PREFIX) => (reply.into(), None),
            reply => {
                self.await_responses(import, side.other(), reply, Awaiting::plainly(&import.terms().service))
            }
        };
        let headers = border::cleared(whole.headers, None, tracing);
        let subject = if is_stored { whole.subject } else { to };
        let message = Message { subject, reply: &reply, headers: &headers, payload: whole.payload };

        let outer = (self.trail.caller.take(), std::mem::replace(&mut self.trail.is_on_anothers_word, true));
        let is_barred =
            is_between_servers(to) || (is_jetstreams(to) && !is_answer_to_jetstream(&answer.reply));
        let course = parcel.origin.course().map(|course| course.of_imported_response());
        let origin = course.as_ref().map_or(parcel.origin, Origin::Link);
        let outcome = match is_barred {
            true => Delivery::Nobody,
            false => self.hop(0, parcel, Parcel::new(requester, to, &message, origin), None),
        };
        (self.trail.caller, self.trail.is_on_anothers_word) = outer;
        if outcome == Delivery::Nobody && !(is_stored && self.has_hidden_delivery) {
            requester.awaited().give_up(id);
            counter_request.map(|id| parcel.account.awaited().give_up(id));
        }
        self.report_latency(answer.report);
        outcome
    }
}
