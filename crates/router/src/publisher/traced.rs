//! Delivers a message whose path is traced, and notes each receiver.

use std::sync::Arc;

use gannet_schema::{PathTrace, TraceEvent};
use gannet_subject::is_valid_subject;
use gannet_wire::Message;
use gannet_wire::route::{Queues, Routed};

use super::across::is_left;
use super::{Course, Delivery, Origin, Parcel, Publisher, Staging, border};
use crate::account::Account;
use crate::client::Client;
use crate::matches::{Matches, group_name};
use crate::path_trace::{self, Encoded, Wish};
use crate::subscription::{Group, InboxTarget, RemoteTarget, Subscription, Target};
use crate::values::{now, text};

/// A trace lists no receivers beyond this many steps. They get the message all the same.
const MOST_STEPS: usize = 10_000;

/// A trace under way.
pub(super) struct Tracer {
    pub trace: Box<PathTrace>,
    /// The first stream that takes the message. It gets it last, with the trace, and reports that.
    stream: Option<Handover>,
}

struct Handover {
    subscription: Arc<Subscription>,
    /// Subject, reply, headers and payload, as the stream's account has them.
    parts: [Vec<u8>; 4],
    /// Where a report from that account must go.
    destination: Vec<u8>,
}

impl Tracer {
    fn came_in_for(&self, account: &Account) -> bool {
        let first = self.trace.steps.first().map(|step| &step.event);
        matches!(first, Some(TraceEvent::Ingress { acc, .. }) if acc == account.name())
    }

    pub fn note(&mut self, event: TraceEvent) {
        if self.trace.steps.len() < MOST_STEPS {
            self.trace.note(now(), event);
        }
    }
}

impl Publisher {
    /// Sends a trace to its destination.
    pub fn report_trace(&mut self, account: &Arc<Account>, trace: &PathTrace) {
        let Encoded { headers, payload } = Encoded::of_trace(&self.staging.shared, trace);
        let subject = &trace.destination;
        self.publish(account, subject, Message { subject, reply: b"", headers: &headers, payload: &payload });
    }

    /// As [`Publisher::relay`]. The trace is reported, or handed on with the message to a stream.
    pub(crate) fn relay_traced(
        &mut self,
        account: &Arc<Account>,
        message: &Message<'_>,
        origin: Origin<'_>,
        trace: Box<PathTrace>,
    ) -> Delivery {
        let headers = if account.vouches_for_callers() {
            border::without_caller(message.headers)
        } else {
            message.headers.into()
        };
        self.follow_trace(account, &Message { headers: &headers, ..*message }, origin, None, trace)
    }

    /// As [`Publisher::relay_routed`], for a message whose headers may ask for a trace. It came over the link
    /// under the subject `as_sent`.
    #[cold]
    pub(crate) fn relay_routed_traced(
        &mut self,
        account: &Arc<Account>,
        routed: &Routed<'_>,
        queues: Option<Queues<'_>>,
        course: &Course<'_>,
        (link, as_sent): (&Client, &[u8]),
    ) {
        let message = &routed.publish.message;
        let is_allowed = |destination: &[u8]| {
            is_valid_subject(destination) && account.takes_from_clients(destination, b"")
        };
        match Wish::read_routed(account, message.headers, message.size()) {
            Wish::Trace(mut trace) if message.subject == routed.to && is_allowed(&trace.destination) => {
                let (from, acc, subj) =
                    (path_trace::connection(link), account.name().to_owned(), text(as_sent));
                trace.note(now(), TraceEvent::Ingress { from, acc, subj, error: String::new() });
                if as_sent != routed.to {
                    trace.note(now(), TraceEvent::Mapping { to: text(routed.to) });
                }
                self.follow_trace(account, message, Origin::Link(course), queues, trace);
            }
            Wish::Trace(trace) if trace.is_dry_run && message.subject == routed.to => {}
            _ => self.relay_routed(account, routed, queues, course),
        }
    }

    /// `queues` is given if a peer has chosen among the queue groups.
    fn follow_trace(
        &mut self,
        account: &Arc<Account>,
        message: &Message<'_>,
        origin: Origin<'_>,
        queues: Option<Queues<'_>>,
        trace: Box<PathTrace>,
    ) -> Delivery {
        let (matches, mut tracer) =
            (self.cache.get(account, message.subject), Tracer { trace, stream: None });
        let mut parcel = Parcel::new(account, message.subject, message, origin);
        let outcome = self.staging.deliver_all_traced(matches, &mut parcel, queues, &mut tracer);
        let Tracer { mut trace, stream } = tracer;
        if let Some(Handover { subscription, parts: [subject, reply, headers, payload], destination }) =
            stream
            && let Target::Inbox(target) = &subscription.target
        {
            let message = Message { subject: &subject, reply: &reply, headers: &headers, payload: &payload };
            match self.staging.hand_on(target, &message, origin, trace, destination) {
                Ok(taken) => return outcome.max(taken),
                Err(untaken) => trace = untaken,
            }
        }
        self.report_trace(account, &trace);
        outcome
    }
}

fn continues_traces(target: &InboxTarget, message: &Message<'_>) -> bool {
    !target.excludes(message.subject)
        && target.inbox.upgrade().is_some_and(|registration| registration.inbox.continues_traces(target.tag))
}

impl Staging {
    /// `queues` is given if a peer has chosen among the queue groups.
    pub(super) fn deliver_all_traced(
        &mut self,
        matches: &Matches,
        parcel: &mut Parcel<'_>,
        queues: Option<Queues<'_>>,
        tracer: &mut Tracer,
    ) -> Delivery {
        let (mut outcome, message, origin) = (Delivery::Nobody, parcel.message, parcel.origin);
        let is_in_reach = |subscription: &&Arc<Subscription>| origin.is_for(subscription);
        // A traced reply goes without a prefix, under which it could not be followed.
        parcel.has_several_receivers = true;
        for subscription in matches.plain.iter().filter(is_in_reach) {
            outcome = outcome.max(match &subscription.target {
                Target::Inbox(target) if tracer.stream.is_none() && continues_traces(target, message) => {
                    let parts = [message.subject, message.reply, message.headers, message.payload]
                        .map(<[u8]>::to_vec);
                    let destination = tracer.trace.destination.clone();
                    tracer.stream = Some(Handover { subscription: subscription.clone(), parts, destination });
                    Delivery::Sent
                }
                _ => self.deliver_traced(subscription, &subscription.filter, parcel, tracer),
            });
        }
        let mut deliver_to_one = |staging: &mut Staging, group: &Group| {
            let (before, from) = group.split_at(staging.random.usize(..group.len()));
            let members = from.iter().chain(before).filter(is_in_reach);
            let mut attempts =
                members.map(|member| staging.deliver_traced(member, &member.filter, parcel, tracer));
            attempts.find(|&taken| taken != Delivery::Nobody).unwrap_or(Delivery::Nobody)
        };
        let Some(remote) = &matches.remote else {
            let is_wanted = |group: &&Group| is_left(queues, group_name(group));
            return matches
                .groups
                .iter()
                .filter(is_wanted)
                .map(|group| deliver_to_one(self, group))
                .fold(outcome, Delivery::max);
        };
        let (here, hops) = self.share_out(remote, message.subject, origin, queues, deliver_to_one);
        let there = self.deliver_to_hops(&hops, |staging, target, queues| {
            staging.forward_traced(target, queues, parcel, &mut tracer.trace)
        });
        outcome.max(here).max(there)
    }

    /// Of the server's own subscriptions, a trace shows only streams, and a dry run reaches no other.
    /// `matched_by` is its filter as the trace's account has it.
    pub(super) fn deliver_traced(
        &mut self,
        subscription: &Arc<Subscription>,
        matched_by: &[u8],
        parcel: &mut Parcel<'_>,
        tracer: &mut Tracer,
    ) -> Delivery {
        let is_echo = matches!(
            (parcel.origin, subscription.client()),
            (Origin::WithoutEcho(sender), Some(client)) if Arc::ptr_eq(sender, client)
        );
        if let Some(crossing) = subscription.crossing().filter(|_| subscription.is_open()) {
            return self.cross(crossing, matched_by, parcel, Some(tracer));
        } else if !subscription.wants(parcel.to) {
            return Delivery::Nobody;
        }
        let is_hidden = subscription
            .client()
            .is_some_and(|client| client.hides(subscription, parcel.to, parcel.message.subject));
        let outcome = match () {
            () if is_echo || is_hidden => Delivery::Nobody,
            () if tracer.trace.is_dry_run => {
                subscription.client().map_or(Delivery::Nobody, |_| Delivery::Sent)
            }
            () => match &subscription.target {
                Target::Inbox(target) if continues_traces(target, parcel.message) => {
                    let message =
                        Message { headers: &path_trace::disabled(parcel.message.headers), ..*parcel.message };
                    self.deliver_to_inbox(target, &message, parcel.origin)
                }
                _ => self.deliver(subscription, parcel),
            },
        };
        if let Some(client) = subscription.client() {
            let error = match outcome {
                Delivery::Sent | Delivery::Congested => "",
                Delivery::Nobody if is_echo => "Not delivered because of no echo",
                Delivery::Nobody if is_hidden => "Not delivered because subscription denies this subject",
                Delivery::Nobody if !subscription.wants(parcel.to) => {
                    "Not delivered because subscription is closed"
                }
                Delivery::Nobody if self.shared.options.no_fast_producer_stall => {
                    "Not delivered because fast producer not stalled and consumer is slow"
                }
                Delivery::Nobody => "Not delivered because client is closed",
            };
            let (sub, queue) = (text(matched_by), text(&subscription.queue));
            let acc = if tracer.came_in_for(parcel.account) { "" } else { parcel.account.name() }.into();
            tracer.note(TraceEvent::Egress { to: path_trace::connection(client), acc, sub, queue, error });
        }
        outcome
    }

    /// A peer that cannot go on with the trace gets the message without it, and no dry run.
    fn forward_traced(
        &mut self,
        target: &RemoteTarget,
        queues: Queues<'_>,
        parcel: &Parcel<'_>,
        trace: &mut PathTrace,
    ) -> Delivery {
        let goes_on = target.neighbour.takes_traces && target.through.is_none();
        let block = parcel.message.headers;
        let headers =
            &if goes_on { path_trace::with_next_hop(block, trace) } else { path_trace::disabled(block) };
        let message = Message { headers, ..*parcel.message };
        let outcome = if trace.is_dry_run && !goes_on {
            Delivery::Sent
        } else {
            let inner = Parcel::new(parcel.account, parcel.to, &message, parcel.origin);
            self.deliver_to_link(target, queues, &mut Parcel { has_several_receivers: true, ..inner })
        };
        let error = match outcome {
            Delivery::Nobody => "Not delivered because client is closed",
            _ if goes_on => "",
            _ if trace.is_dry_run => "Not delivered because remote does not support message tracing",
            _ => {
                "Message delivered but remote does not support message tracing so no trace event generated from there"
            }
        };
        let (to, [acc, sub, queue]) = (path_trace::connection(&target.neighbour.client), Default::default());
        trace.note(now(), TraceEvent::Egress { to, acc, sub, queue, error });
        outcome
    }

    /// Gives the trace back if the stream's inbox has gone.
    fn hand_on(
        &mut self,
        target: &InboxTarget,
        message: &Message<'_>,
        origin: Origin<'_>,
        mut trace: Box<PathTrace>,
        destination: Vec<u8>,
    ) -> Result<Delivery, Box<PathTrace>> {
        // Or each delivery of the stored message would be traced again.
        let headers = if trace.is_dry_run { message.headers } else { &path_trace::disabled(message.headers) };
        let outcome = self.deliver_to_inbox(target, &Message { headers, ..*message }, origin);
        match self.batches.iter_mut().find(|open| Arc::as_ptr(&open.registration) == target.inbox.as_ptr()) {
            Some(open) => {
                trace.destination = destination;
                self.staged_bytes += trace.bytes();
                open.batch.trace_last(trace);
                Ok(outcome)
            }
            None => Err(trace),
        }
    }
}
