//! Requests through service imports.

use std::mem::replace;
use std::sync::Arc;

use gannet_config::{Audience, Responses, Service};
use gannet_schema::TraceEvent;
use gannet_subject::matches;
use gannet_wire::Message;

use super::border::{self, Tracing};
use super::responses::{Awaiting, Passage};
use super::traced::Tracer;
use super::{Course, Delivery, Origin, Parcel, Publisher, Staging};
use crate::account::latency::{Measure, Outcome};
use crate::account::service::{ServiceImport, Side};
use crate::account::{Account, Caller};
use crate::reserved::{ACK_PREFIX, is_closed_to_importers, is_jetstreams};
use crate::values::text;

/// In a pull's subject, under whatever prefix the API is imported.
const PULL: &[u8] = b".CONSUMER.MSG.NEXT.";

/// The subject in the exporting account, after its mappings. It is empty if they drop the message.
pub(super) fn target_of(import: &ServiceImport, subject: &[u8]) -> Vec<u8> {
    let mut remote = Vec::new();
    import.subjects.to_remote(subject, &mut remote);
    import.account(Side::Exporter).map_subject(&remote, &mut Vec::new()).map(<[u8]>::to_vec).unwrap_or(remote)
}

/// Whether the importer could publish to this subject of the exporter's itself.
fn is_imported(through: &ServiceImport, subject: &[u8]) -> bool {
    let (importer, exporter) = (through.account(Side::Importer), through.account(Side::Exporter));
    importer.settings().imports.iter().any(|import| {
        import.is_service()
            && import.account == exporter.name()
            && matches(import.subjects.remote().as_bytes(), subject)
            && exporter.settings().export_for(importer.name(), import).is_some()
    })
}

/// Whether the service at `to` takes the subject's word for who asks, and so must not be shown one that a
/// consumer's message was stored under.
fn goes_by_subject(exporter: &Account, to: &[u8]) -> bool {
    exporter.is_system
        || exporter.settings().exports.iter().any(|export| {
            matches!(export.audience, Audience::TokenPosition(_)) && matches(export.subject.as_bytes(), to)
        })
}

impl Publisher {
    /// Says whether what is published next is allowed only as a response, to a subject that another has chosen.
    pub(crate) fn set_granted_response(&mut self, is_granted_response: bool) {
        self.staging.trail.is_on_anothers_word = is_granted_response;
    }
}

impl Staging {
    pub(super) fn forward_request(
        &mut self,
        import: &Arc<ServiceImport>,
        parcel: &mut Parcel<'_>,
        mut tracer: Option<&mut Tracer>,
    ) -> Delivery {
        let (exporter, address, whole) =
            (import.account(Side::Exporter), Arc::as_ptr(import).addr(), parcel.message);
        let course =
            match parcel.origin.course().map(|course| course.through_entrance(import.leads_to_jetstream())) {
                Some(None) => return Delivery::Nobody,
                course => course.flatten().map(Course::of_imported_request),
            };
        let (to, terms) = (target_of(import, parcel.to), import.terms());
        // Under another name, JetStream's subjects would escape the checks on reply and deliver subjects.
        let is_on_anothers_word = self.is_on_anothers_word(parcel);
        let is_smuggled = is_on_anothers_word && is_jetstreams(&to) && !is_jetstreams(parcel.to);
        if is_smuggled || is_closed_to_importers(&to) || !self.may_hop(parcel, address) {
            return Delivery::Nobody;
        }
        let Some(headers) = self.unless_in_a_ring(parcel, [address, 0]) else { return Delivery::Nobody };
        let (is_traced, is_dry_run) =
            (tracer.is_some(), tracer.as_ref().is_some_and(|tracer| tracer.trace.is_dry_run));
        if let Some(tracer) = &mut tracer {
            tracer.note(TraceEvent::ServiceImport {
                acc: exporter.name().into(),
                from: text(parcel.to),
                to: text(&to),
            });
        }
        let mut tracer = tracer.filter(|_| terms.service.allow_trace);
        if is_dry_run && tracer.is_none() {
            return Delivery::Nobody;
        }
        let caller = self.caller_for(parcel, exporter, terms.shares_caller);
        let latency = terms.service.latency.as_ref().filter(|_| !is_dry_run);
        let measure =
            latency.and_then(|latency| Measure::sample(exporter, latency, whole.headers, || caller.clone()));
        let (reply, id) = self.passage_for_request(import, &terms.service, &to, whole, measure);
        let outer_destination = tracer.as_mut().map(|tracer| {
            let inner = self.passage_for_reports(import, &terms.service, &tracer.trace.destination);
            replace(&mut tracer.trace.destination, inner)
        });
        let tracing = match &tracer {
            Some(tracer) => Tracing::To(&tracer.trace.destination),
            None if is_traced => Tracing::Ended,
            None => Tracing::Off,
        };
        let json = serde_json::to_vec(&caller).expect("every key is a string");
        let headers = border::cleared(&headers, Some(&json), tracing);
        let headers = border::confined(headers, |subject| is_imported(import, subject));
        let subject =
            if whole.subject == parcel.to || goes_by_subject(exporter, &to) { &to } else { whole.subject };
        let message = Message { subject, reply: &reply, headers: &headers, payload: whole.payload };

        let outer_caller = self.trail.caller.replace(caller);
        let outer_word = replace(&mut self.trail.is_on_anothers_word, is_on_anothers_word);
        let inner = Parcel::new(exporter, &to, &message, course.as_ref().map_or(parcel.origin, Origin::Link));
        let outcome = self.hop(address, parcel, inner, tracer.as_deref_mut());
        (self.trail.caller, self.trail.is_on_anothers_word) = (outer_caller, outer_word);
        if let (Some(tracer), Some(destination)) = (tracer, outer_destination) {
            tracer.trace.destination = destination;
        }
        if let Some(id) = id.filter(|_| outcome == Delivery::Nobody || is_dry_run) {
            self.report_latency(parcel.account.awaited().give_up(id));
        }
        outcome
    }

    fn passage_for_request<'a>(
        &mut self,
        import: &Arc<ServiceImport>,
        service: &Service,
        to: &[u8],
        request: &Message<'a>,
        measure: Option<Box<Measure>>,
    ) -> Passage<'a> {
        if request.reply.is_empty() {
            self.report_latency(measure.map(|measure| measure.report(Outcome::WithoutReply)));
            return Passage::default();
        }
        if request.reply.starts_with(ACK_PREFIX)
            && !self.has_consumer_for(import.account(Side::Exporter), request.reply)
        {
            return (request.reply.into(), None);
        }
        let is_pull = memchr::memmem::find(to, PULL).is_some()
            || (to.starts_with(ACK_PREFIX) && request.payload.starts_with(b"+NXT"));
        self.await_responses(import, Side::Exporter, request.reply, Awaiting { service, is_pull, measure })
    }

    /// An importer could name a consumer after one of the exporter's, whose responder would then acknowledge
    /// the wrong one's messages.
    fn has_consumer_for(&mut self, account: &Account, ack: &[u8]) -> bool {
        let mut cache = self.inner_caches.pop().unwrap_or_default();
        let matches = cache.get(account, ack);
        let mut listeners =
            matches.plain.iter().chain(matches.remote.iter().flat_map(|remote| &remote.subscriptions));
        let found = listeners
            .any(|listener| listener.crossing().is_none() && listener.filter.starts_with(ACK_PREFIX));
        self.inner_caches.push(cache);
        found
    }

    /// Other servers, and streams, report a trace to its destination in the account that they work in.
    fn passage_for_reports(
        &mut self,
        import: &Arc<ServiceImport>,
        service: &Service,
        destination: &[u8],
    ) -> Vec<u8> {
        let service = &Service { responses: Responses::Stream, ..service.clone() };
        self.await_responses(import, Side::Exporter, destination, Awaiting::plainly(service)).0.into_owned()
    }

    /// Whether the requester or a stream's setting has chosen the subject, and not the message's sender.
    /// A request of the server's own, such as a mirror's, has a reply subject of its own.
    fn is_on_anothers_word(&self, parcel: &Parcel<'_>) -> bool {
        let reply = parcel.message.reply;
        let is_delivery =
            matches!(parcel.origin, Origin::Server) && (reply.is_empty() || reply.starts_with(b"$JS."));
        self.trail.is_on_anothers_word || is_delivery
    }

    fn caller_for(&self, parcel: &Parcel<'_>, exporter: &Account, is_shared: bool) -> Caller {
        // After a response, the sender is of another account than this.
        let client = parcel.origin.client().filter(|_| self.trail.hops.is_empty());
        let mut caller = match &self.trail.caller {
            Some(first) => Caller { svc: parcel.account.name().into(), ..first.clone() },
            None => Caller::new(&self.shared, parcel.account, client, is_shared),
        };
        if caller.server.is_empty() && (is_shared || exporter.is_system) {
            caller.add_server(&self.shared);
        }
        caller
    }
}
