//! Reading one message, through the API or directly.

use std::io;

use gannet_reason::{Code, Refusal};
use gannet_schema::{
    Api, MessageFound, MessageGetRequest, Reply, Status, StoredMessage, Timestamp, check_required_level,
};
use gannet_store::record::Record;
use gannet_store::{Filter, MessageLog, SubjectIndex};
use gannet_wire::Message;

use super::calls::read_failed;
use super::flight::Behind;
use super::publish::stored_at;
use super::{Kept, Leader, Outlet, Waiter};

use crate::{MAX_SEQ, Stream};

/// The sequence that a request names. `last_of` stands for its `last_by_subj`.
fn resolve(log: &mut MessageLog, request: &MessageGetRequest, last_of: &[u8]) -> io::Result<Option<u64>> {
    if gannet_subject::has_wildcards(last_of) {
        return Ok(log.previous_matching(MAX_SEQ, &Filter::new([last_of]))?.map(|last| last.seq));
    }
    if !last_of.is_empty() {
        return log.subjects().find(last_of).map_or(Ok(None), |subject| log.last_seq_of(subject));
    }
    let start = request.start_time.map_or(Ok(Some(request.seq)), |time| log.first_since(time.0))?;
    match start {
        Some(start) if !request.next_by_subj.is_empty() => {
            Ok(log.next_matching(start, &Filter::new([&request.next_by_subj]))?.map(|next| next.seq))
        }
        _ => Ok(start),
    }
}

/// Shows `found` the message that a request names.
fn with_message<T>(
    log: &mut MessageLog,
    request: &MessageGetRequest,
    last_of: &[u8],
    found: impl FnOnce(Record<'_>) -> T,
) -> Result<T, Refusal> {
    // A message that turns out to be damaged is removed, and then another may be the one that is meant.
    while let Some(seq) =
        resolve(log, request, last_of).map_err(read_failed)?.filter(|&seq| log.contains(seq))
    {
        if let Some(record) = log.read(seq, 0).map_err(read_failed)? {
            return Ok(found(Record {
                headers: if request.no_hdr { b"" } else { record.headers },
                ..record
            }));
        }
    }
    let (first, last) = (log.first_seq().unwrap_or(0), log.last_seq());
    let cause = format!("none of the stream's {} messages, from {first} to {last}, matches", log.count());
    Err(Refusal::new(Code::NoMessageFound).cause(cause))
}

pub(super) fn get(stream: &mut Stream, request: &MessageGetRequest) -> Result<Vec<u8>, Refusal> {
    with_message(&mut stream.log, request, request.last_by_subj.as_bytes(), |record| {
        let Record { seq, time, subject, headers, payload } = record;
        let message = StoredMessage { subject, seq, hdrs: headers, data: payload, time: Timestamp(time) };
        Reply::MessageGet.ok(&MessageFound { message })
    })
}

/// Refuses a pull or a direct get that needs a newer server.
pub(super) fn check_level(headers: &[u8]) -> Result<(), Status> {
    let level = gannet_wire::headers::get(headers, "Nats-Required-Api-Level").unwrap_or_default();
    check_required_level(level).map_err(|refusal| Status::new(412, "Required Api Level", refusal))
}

impl Leader {
    /// Takes a message on one of the stream's `DIRECT.GET` subjects.
    pub fn handle_direct_get(&mut self, stream: &mut Stream, out: &mut impl Outlet, message: Message<'_>) {
        if message.reply.is_empty() {
            return;
        }
        if self.flight.is_clear(Behind::Changes) && !stream.may_expire() {
            return self.get_directly(stream, out, message);
        }
        match self.check_room(message.payload.len() as u64) {
            Ok(()) => self.after(stream, out, Behind::Changes, Waiter::DirectGet(Kept::new(message))),
            Err(refusal) => {
                out.reply_at_once(message.reply, &refusal.status_block(429, "Too Many Requests"), b"")
            }
        }
    }

    pub(super) fn get_directly(&mut self, stream: &mut Stream, out: &mut impl Outlet, message: Message<'_>) {
        match self.send_directly(stream, out, message) {
            Err(status) if self.may_await_mending(&status.refusal) => {
                self.await_mending(out, Waiter::DirectGet(Kept::new(message)))
            }
            Err(status) => out.reply_at_once(message.reply, &status.header_block(), b""),
            Ok(()) => {}
        }
    }

    fn send_directly(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> Result<(), Status> {
        check_level(message.headers)?;
        let subject = match message.subject.strip_prefix(b"$JS.API.").and_then(Api::parse) {
            Some(Api::DirectGet { subject, .. }) => subject,
            _ => None,
        };
        let request = MessageGetRequest::parse_direct(subject, message.payload)?;
        if request.batch > 0 || !request.multi_last.is_empty() {
            return self.send_many(stream, out, message.reply, &request);
        }
        let (name, last_of) =
            (&stream.definition.config.name, subject.unwrap_or(request.last_by_subj.as_bytes()));
        let sent = with_message(&mut stream.log, &request, last_of, |record| {
            let headers = stored_at(&record, name, &mut self.scratch).finish();
            out.reply_at_once(message.reply, if request.no_hdr { b"" } else { headers }, record.payload);
        });
        sent.map_err(|refusal| match refusal.code() {
            Code::NoMessageFound => Status::new(404, "Message Not Found", refusal),
            _ => Status::new(500, "Internal Error", refusal),
        })
    }
}
