//! Direct gets of many messages: a batch, or the last of each of several subjects.

use std::io;

use gannet_reason::{Code, Refusal};
use gannet_schema::{MessageGetRequest, Status, Timestamp};
use gannet_store::{Filter, MessageLog, SubjectIndex};

use super::calls::read_failed;
use super::publish::stored_at;
use super::{Leader, Listener, Outlet};
use crate::headers::Block;
use crate::{Stream, limit};

const MOST_SUBJECTS: usize = 1024;

fn unreadable(error: io::Error) -> Status {
    Status::new(500, "Internal Error", read_failed(error))
}

fn nothing(text: &str) -> Status {
    Status::new(404, text, Refusal::new(Code::NoMessageFound))
}

/// The last message of each matching subject at or before `up_to`, oldest first.
fn lasts(log: &mut MessageLog, request: &MessageGetRequest, up_to: u64) -> Result<Vec<u64>, Status> {
    let filter = Filter::new(&request.multi_last);
    let subjects: Vec<_> =
        log.matching(&filter).filter(|(.., tally)| tally.first <= up_to).map(|(id, ..)| id).collect();
    let mut lasts = Vec::new();
    for subject in subjects {
        let last = match log.last_seq_of(subject).map_err(unreadable)? {
            Some(last) if last > up_to => {
                let only = Filter::new([log.subjects().name(subject)]);
                log.previous_matching(up_to, &only).map_err(unreadable)?.map(|last| last.seq)
            }
            last => last,
        };
        lasts.extend(last.filter(|&seq| seq >= request.seq));
        if lasts.len() > MOST_SUBJECTS {
            let refusal = Refusal::new(Code::BadRequest).cause("multi_last matches too many subjects");
            let refusal = refusal
                .limit("subjects", MOST_SUBJECTS as u64, lasts.len() as u64)
                .fix("narrow the filters, or use a consumer");
            return Err(Status::new(413, "Too Many Results", refusal));
        }
    }
    lasts.sort_unstable();
    Ok(lasts)
}

impl Leader {
    pub(super) fn send_many(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        to: &[u8],
        request: &MessageGetRequest,
    ) -> Result<(), Status> {
        let log = &mut stream.log;
        let mut since = |time: Option<Timestamp>| {
            let end = log.last_seq() + 1;
            time.map(|time| log.first_since(time.0).map(|seq| seq.unwrap_or(end)))
                .transpose()
                .map_err(unreadable)
        };
        if request.multi_last.is_empty() {
            let (mut from, filter) =
                (since(request.start_time)?.unwrap_or(request.seq), Filter::new([&request.next_by_subj]));
            let pending = log.count_matching(from, &filter).map_err(unreadable)?;
            if pending == 0 {
                return Err(nothing("Message Not Found"));
            }
            let next = |log: &mut MessageLog| {
                Ok(log.next_matching(from, &filter)?.map(|next| next.seq).inspect(|seq| from = seq + 1))
            };
            return self.send_each(stream, out, to, request, (pending, None), next).map_err(unreadable);
        }
        let up_to = match since(request.up_to_time)? {
            Some(first_after) => first_after - 1,
            None if request.up_to_seq > 0 => request.up_to_seq,
            None => log.last_seq(),
        };
        let mut seqs = lasts(log, request, up_to)?.into_iter();
        if seqs.len() == 0 {
            return Err(nothing("No Results"));
        }
        self.send_each(stream, out, to, request, (seqs.len() as u64, Some(up_to)), |_| Ok(seqs.next()))
            .map_err(unreadable)
    }

    /// The last answer tells the client how many are left, and where to go on.
    fn send_each(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        to: &[u8],
        request: &MessageGetRequest,
        (mut pending, up_to): (u64, Option<u64>),
        mut next: impl FnMut(&mut MessageLog) -> io::Result<Option<u64>>,
    ) -> io::Result<()> {
        // All of it is queued at once, and must not make its reader a slow consumer.
        let (most, most_bytes, mut room) = (
            limit(request.batch).unwrap_or(u64::MAX),
            limit(request.max_bytes).unwrap_or(u64::MAX),
            self.settings.max_pending / 2,
        );
        let (mut sent, mut bytes, mut last) = (0, 0, 0);
        match out.listener(to) {
            Listener::Nobody => return Ok(()),
            // It is behind already, with earlier answers perhaps. One message keeps it going.
            Listener::Congested => room = 1,
            Listener::Ready => {}
        }
        while sent < most
            && bytes < most_bytes
            && room > 0
            && let Some(seq) = next(&mut stream.log)?
        {
            pending = pending.saturating_sub(1);
            let Some(record) =
                stream.log.read(seq, if up_to.is_some() { 0 } else { (most - sent - 1) as usize })?
            else {
                continue;
            };
            let headers = stored_at(&record, &stream.definition.config.name, &mut self.scratch);
            let headers = headers
                .with_number("Nats-Num-Pending", pending)
                .with_number("Nats-Last-Sequence", last)
                .finish();
            out.reply_at_once(
                to,
                if request.no_hdr && up_to.is_none() { b"" } else { headers },
                record.payload,
            );
            room = room.saturating_sub((to.len() + headers.len() + record.payload.len()) as u64);
            bytes += (record.subject.len() + record.headers.len() + record.payload.len()) as u64;
            (sent, last) = (sent + 1, seq);
        }
        let end = Block::status("204 EOB", &mut self.scratch)
            .with_number("Nats-Num-Pending", pending)
            .with_number("Nats-Last-Sequence", last);
        out.reply_at_once(
            to,
            if let Some(up_to) = up_to { end.with_number("Nats-UpTo-Sequence", up_to) } else { end }.finish(),
            b"",
        );
        Ok(())
    }
}
