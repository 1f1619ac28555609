//! Delivers a message whose path is traced, and notes each receiver.

use std::sync::Arc;

use gannet_schema::{PathTrace, TraceEvent};
use gannet_wire::Message;

use super::across::Hops;
use super::{Delivery, Origin, Parcel, Publisher, Staging};
use crate::account::Account;
use crate::path_trace::{self, Report, text};
use crate::subscription::{Group, InboxTarget, Subscription, Target};

/// A trace lists no receivers beyond this many steps. They get the message all the same.
const MOST_STEPS: usize = 10_000;

impl Publisher {
    /// Sends a trace to its destination.
    pub fn report_trace(&mut self, account: &Arc<Account>, trace: &PathTrace) {
        let Report { headers, payload } = Report::new(&self.staging.shared, trace);
        let subject = &trace.destination;
        self.publish(account, subject, Message { subject, reply: b"", headers: &headers, payload: &payload });
    }

    /// As [`Publisher::relay`]. The trace is reported, or handed on with the message to a stream.
    pub(crate) fn relay_traced(
        &mut self,
        account: &Arc<Account>,
        message: &Message<'_>,
        origin: Origin<'_>,
        mut trace: Box<PathTrace>,
    ) -> Delivery {
        let (matches, staging) = (self.cache.get(account, message.subject), &mut self.staging);
        let mut parcel = Parcel::new(account, message.subject, message, origin);
        parcel.has_several_receivers = matches.has_several();
        let (mut outcome, mut stream) = (Delivery::Nobody, None);
        for subscription in &matches.plain {
            match &subscription.target {
                Target::Inbox(target) if stream.is_none() && continues_traces(target, message) => {
                    stream = Some(target);
                }
                _ => outcome = outcome.max(staging.deliver_traced(subscription, &mut parcel, &mut trace)),
            }
        }
        let mut deliver_to_one = |staging: &mut Staging, group: &Group| {
            let (before, from) = group.split_at(staging.random.usize(..group.len()));
            let members = from.iter().chain(before);
            let mut attempts = members.map(|member| staging.deliver_traced(member, &mut parcel, &mut trace));
            attempts.find(|&taken| taken != Delivery::Nobody).unwrap_or(Delivery::Nobody)
        };
        match &matches.remote {
            None => {
                matches.groups.iter().for_each(|group| outcome = outcome.max(deliver_to_one(staging, group)))
            }
            Some(remote) => {
                let (here, hops) = staging.share_out(remote, None, deliver_to_one);
                outcome = outcome.max(here).max(staging.forward_traced(&hops, &parcel, &trace));
            }
        }
        if let Some(target) = stream {
            match staging.hand_on(target, message, origin, trace) {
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
    /// Of the server's own subscriptions, a trace shows only streams, and a dry run reaches no other.
    fn deliver_traced(
        &mut self,
        subscription: &Arc<Subscription>,
        parcel: &mut Parcel<'_>,
        trace: &mut PathTrace,
    ) -> Delivery {
        let is_echo = matches!(
            (parcel.origin, subscription.client()),
            (Origin::WithoutEcho(sender), Some(client)) if Arc::ptr_eq(sender, client)
        );
        if !subscription.wants(parcel.to) {
            return Delivery::Nobody;
        }
        let outcome = match () {
            () if is_echo => Delivery::Nobody,
            () if trace.is_dry_run => subscription.client().map_or(Delivery::Nobody, |_| Delivery::Sent),
            () => self.deliver(subscription, parcel),
        };
        if let Some(client) = subscription.client().filter(|_| trace.steps.len() < MOST_STEPS) {
            let error = match outcome {
                Delivery::Sent | Delivery::Congested => "",
                Delivery::Nobody if is_echo => "Not delivered because of no echo",
                Delivery::Nobody if !subscription.wants(parcel.to) => {
                    "Not delivered because subscription is closed"
                }
                Delivery::Nobody if self.shared.options.no_fast_producer_stall => {
                    "Not delivered because fast producer not stalled and consumer is slow"
                }
                Delivery::Nobody => "Not delivered because client is closed",
            };
            let (sub, queue) = (text(&subscription.filter), text(&subscription.queue));
            trace.note(
                path_trace::now(),
                TraceEvent::Egress { to: path_trace::connection(client), sub, queue, error },
            );
        }
        outcome
    }

    /// A trace ends at a route: the message goes on without it, and a dry run not at all.
    fn forward_traced(&mut self, hops: &Hops<'_>, parcel: &Parcel<'_>, trace: &PathTrace) -> Delivery {
        let message = Message { headers: &path_trace::disabled(parcel.message.headers), ..*parcel.message };
        let mut parcel = Parcel::new(parcel.account, parcel.to, &message, parcel.origin);
        self.deliver_to_hops(hops, |staging, link, queues| {
            if trace.is_dry_run { Delivery::Sent } else { staging.deliver_to_link(link, queues, &mut parcel) }
        })
    }

    /// Gives the trace back if the stream's inbox has gone.
    fn hand_on(
        &mut self,
        target: &InboxTarget,
        message: &Message<'_>,
        origin: Origin<'_>,
        trace: Box<PathTrace>,
    ) -> Result<Delivery, Box<PathTrace>> {
        // Or each delivery of the stored message would be traced again.
        let headers = if trace.is_dry_run { message.headers } else { &path_trace::disabled(message.headers) };
        let outcome = self.deliver_to_inbox(target, &Message { headers, ..*message }, origin);
        match self.batches.iter_mut().find(|open| Arc::as_ptr(&open.registration) == target.inbox.as_ptr()) {
            Some(open) => {
                self.staged_bytes += trace.bytes();
                open.batch.trace_last(trace);
                Ok(outcome)
            }
            None => Err(trace),
        }
    }
}
