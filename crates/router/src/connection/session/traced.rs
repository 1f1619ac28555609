//! A publish whose headers may ask for a trace of its path.

use std::sync::Arc;

use gannet_schema::{PathTrace, TraceEvent};
use gannet_subject::is_valid_subject;
use gannet_wire::{Message, ParseError, Publish};

use super::{Pass, Session};
use crate::account::Account;
use crate::fault::Fault;
use crate::logins::Leave;
use crate::path_trace::{self, Wish};
use crate::publisher::Publisher;
use crate::values::{now, text};

impl Session {
    #[cold]
    pub(super) fn trace_and_publish(
        &self,
        account: &Arc<Account>,
        publish: &Publish<'_>,
        pass: &mut Pass<'_>,
    ) {
        let message = publish.message;
        match Wish::read(account, message.headers, message.size()) {
            Wish::Nothing => self.map_and_publish(account, *publish, pass),
            Wish::Declined => {
                let message = Message { headers: &path_trace::disabled(message.headers), ..message };
                self.map_and_publish(account, Publish { message, verbatim: None }, pass);
            }
            Wish::Trace(trace) => match self.check_destination(account, &trace) {
                Ok(()) => self.publish_traced(account, publish, trace, pass),
                Err(fault) => {
                    self.refuse(&fault, pass.publisher);
                    if matches!(fault, Fault::InvalidTraceDestination(_)) && !trace.is_dry_run {
                        self.map_and_publish(account, *publish, pass);
                    }
                }
            },
        }
    }

    fn publish_traced(
        &self,
        account: &Arc<Account>,
        publish: &Publish<'_>,
        mut trace: Box<PathTrace>,
        pass: &mut Pass<'_>,
    ) {
        let (as_sent, mut buffer, mut publish) = (publish.message.subject, Vec::new(), *publish);
        let mapped = self.map(account, as_sent, &mut buffer);
        publish.message.subject = mapped.unwrap_or(as_sent);
        pass.received.count(publish.message.size());
        let leave = self.check_subjects(account, as_sent, &publish, pass.publisher);
        let (is_response, fault) = (matches!(leave, Ok(Leave::Response)), leave.err());
        let error = fault.as_ref().and_then(Fault::wire_text).unwrap_or_default();
        self.note_ingress(account, as_sent, error, &mut trace);
        if let Some(mapped) = mapped {
            trace.note(now(), TraceEvent::Mapping { to: text(mapped) });
        }
        if let Some(fault) = fault {
            self.refuse(&fault, pass.publisher);
            return pass.publisher.report_trace(account, &trace);
        }
        self.acknowledge(pass.publisher);
        let is_dry_run = trace.is_dry_run;
        pass.publisher.set_granted_response(is_response);
        let mut delivery = pass.publisher.relay_traced(account, &publish.message, self.origin(), trace);
        pass.publisher.set_granted_response(false);
        if !is_dry_run {
            delivery = delivery.max(pass.publisher.tap(account, &publish.message, self.origin()));
        }
        self.answer_if_unheard(account, &publish.message, delivery, pass.publisher);
    }

    /// Traces a publish that is too large, if its headers are in `input` already.
    #[cold]
    pub(super) fn trace_unparsed(&self, error: &ParseError, input: &[u8], out: &mut Publisher) {
        if let (&ParseError::PayloadTooLarge { size, .. }, Some(account)) = (error, &self.account)
            && let Some((subject, headers)) = subject_and_headers(input)
            && let Wish::Trace(mut trace) = Wish::read(account, headers, size)
            && self.check_destination(account, &trace).is_ok()
        {
            self.note_ingress(account, subject, "maximum payload exceeded".into(), &mut trace);
            out.report_trace(account, &trace);
        }
    }

    fn note_ingress(&self, account: &Account, subject: &[u8], error: String, trace: &mut PathTrace) {
        let (from, acc) = (path_trace::connection(&self.client), account.name().to_owned());
        trace.note(now(), TraceEvent::Ingress { from, acc, subj: text(subject), error });
    }

    /// A trace goes only where its client could publish.
    fn check_destination(&self, account: &Account, trace: &PathTrace) -> Result<(), Fault> {
        let destination = &trace.destination[..];
        if !is_valid_subject(destination) {
            return Err(Fault::InvalidTraceDestination(destination.into()));
        } else if !self.may_publish(destination) {
            return Err(Fault::MayNotPublish(destination.into()));
        }
        account.check_not_reserved(destination, b"")
    }
}

/// The subject of the `HPUB` that `input` starts with, and as much of its headers as has come.
fn subject_and_headers(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (line, rest) = input.split_at(memchr::memchr(b'\n', input)? + 1);
    let words: Vec<_> = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    let [operation, subject, .., header_size, _] = words[..] else { return None };
    let header_size: usize = text(header_size).parse().ok()?;
    operation.eq_ignore_ascii_case(b"HPUB").then(|| (subject, &rest[..header_size.min(rest.len())]))
}
