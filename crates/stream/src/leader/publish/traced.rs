//! A publish whose path is traced: the stream adds what it decided, and sends the report.

use gannet_reason::{Code, Refusal};
use gannet_schema::{FastBatch, PathTrace, TraceEvent};
use gannet_wire::Message;

use super::checks::text;
use super::{Origin, Verdict};
use crate::Stream;
use crate::headers::Directives;
use crate::leader::{Held, Kept, Leader, Outlet};

impl Leader {
    /// As [`Leader::handle_publish`].
    pub fn handle_traced_publish(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        mut trace: Box<PathTrace>,
    ) {
        if !self.must_hold() && self.try_traced(stream, out, message, &mut trace) {
            return;
        }
        let len = (message.size() + trace.bytes()) as u64;
        match out.disk_trouble().map_or_else(|| self.check_room(len), Err) {
            Ok(()) => self.hold_regardless(Held::Traced(Kept::new(message), trace)),
            Err(refusal) => self.end_trace(stream, out, message, &mut trace, Some(Verdict::NoRoom(refusal))),
        }
    }

    /// As [`Leader::try_publish`].
    pub(in crate::leader) fn try_traced(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        trace: &mut PathTrace,
    ) -> bool {
        let before = self.last_seq(stream);
        let outcome = if trace.is_dry_run {
            // It takes no part in a batch, whatever it says.
            self.offer(stream, out, message, &Directives::read(message.headers), Origin::DryRun).map(drop)
        } else {
            self.take_publish(stream, out, message)
        };
        let is_fast = !trace.is_dry_run && matches!(FastBatch::parse(message.reply), Ok(Some(_)));
        match outcome {
            Err(Verdict::Wait) => return false,
            Ok(()) if is_fast && self.last_seq(stream) == before => {
                report(stream, out, trace, b"", "not stored; its batch's replies say why".into());
            }
            outcome => self.end_trace(stream, out, message, trace, outcome.err()),
        }
        true
    }

    /// Reports the trace, and answers a message that is not stored.
    pub(in crate::leader) fn end_trace(
        &mut self,
        stream: &Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
        trace: &mut PathTrace,
        verdict: Option<Verdict>,
    ) {
        let mut buffer = Vec::new();
        let subject = self.transforms.incoming(message.subject, &mut buffer);
        let (subject, error): (&[u8], _) = match &verdict {
            None | Some(Verdict::Wait) => (subject, String::new()),
            Some(Verdict::Duplicate(_)) => (b"", "msgid is duplicate".into()),
            Some(Verdict::Refused(refusal) | Verdict::NoRoom(refusal)) => {
                // nats-server names the subject once only the storing is left.
                let is_late = matches!(
                    refusal.code(),
                    Code::StreamStoreFailed | Code::AccountResourcesExceeded | Code::MessageTtlInvalid
                );
                (if is_late { subject } else { b"" }, error_text(refusal, &Directives::read(message.headers)))
            }
        };
        report(stream, out, trace, subject, error);
        verdict.into_iter().for_each(|verdict| self.refuse(stream, out, message.reply, verdict));
    }
}

fn report(stream: &Stream, out: &mut impl Outlet, trace: &mut PathTrace, subject: &[u8], error: String) {
    let nointerest = !subject.is_empty() && !stream.would_keep(subject);
    let (stream, subject) = (stream.config().name.clone(), text(subject).into_owned());
    trace.note(out.now(), TraceEvent::Stream { stream, subject, nointerest, error });
    out.report_trace(trace);
}

/// nats-server words some refusals differently in a trace than in the answer to the publisher.
fn error_text(refusal: &Refusal, directives: &Directives<'_>) -> String {
    let description = refusal.description();
    let actual = description.split_once(": ").map_or("", |(_, actual)| actual);
    match refusal.code() {
        Code::StreamMessageExceedsMaximum | Code::StreamHeaderExceedsMaximum => {
            "maximum payload exceeded".into()
        }
        Code::MessageTtlDisabled => "message TTL disabled".into(),
        Code::StreamWrongLastSequence if refusal.reason().starts_with("Nats-Expected-Last-Subject") => {
            format!(
                "last sequence by subject mismatch: {} vs {actual}",
                text(directives.expected_subject_seq)
            )
        }
        Code::StreamWrongLastSequence => {
            format!("last sequence mismatch: {} vs {actual}", text(directives.expected_last_seq))
        }
        Code::StreamWrongLastMsgId => {
            format!("last msgid mismatch: {:?} vs {actual:?}", text(directives.expected_last_msg_id))
        }
        Code::StreamNotMatch | Code::StreamRollupFailed | Code::StreamStoreFailed => description,
        code => format!("{description} ({})", code.err_code()),
    }
}
