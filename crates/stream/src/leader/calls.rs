//! API requests that concern one stream.

use std::io;
use std::sync::mpsc;

use gannet_reason::{Code, Refusal};
use gannet_schema::{
    Action, ClusterInfo, ConsumerConfig, ConsumerRequest, Event, MessageDeleteRequest, MessageGetRequest,
    Page, PurgeRequest, Purged, Reply, Retention, Storage, StreamCreated, StreamInfo, StreamInfoPage,
    StreamInfoRequest, Success, Timestamp,
};
use gannet_store::record::MAX_SUBJECT;
use gannet_store::{Damaged, Fault, Filter};
use gannet_subject::short_hash;

use super::errands::Running;
use super::flight::Behind;
use super::{Held, Leader, Outlet, Piece, Waiter, disk_refusal};
use crate::errand::{Errand, Loss};
use crate::op::{ConsumerId, Definition, Op};
use crate::{MAX_SEQ, Stream};

/// `deleted_details` lists at most this many sequences, which fill a reply of several MiB.
const MOST_DELETED_LISTED: usize = 1_000_000;

/// A parsed API request.
pub struct Request {
    /// Empty if nobody waits.
    pub reply: Box<[u8]>,
    pub kind: Reply,
    pub call: Call,
}

impl Request {
    /// One of the server's own, to which no client waits for an answer.
    pub fn inside(call: Call) -> Self {
        Self { reply: Box::default(), kind: Reply::System, call }
    }

    /// With a `pass`, the errand is run only while the stream holds that claim.
    pub fn errand(errand: Errand, pass: Option<u64>) -> Self {
        Self::inside(Call::Errand(Box::new(Running::new(errand, pass))))
    }

    /// About the memory that it holds while it waits. The server's own come one at a time.
    pub(super) fn len(&self) -> u64 {
        let texts = match &self.call {
            Call::Purge(purge) => purge.filter.len(),
            Call::PutConsumer { request, identity, .. } => {
                gannet_store::encode(&request.config).len() + identity.len()
            }
            Call::ResetConsumer { name, identity, .. } => name.len() + identity.len(),
            Call::UnpinConsumer { name, .. }
            | Call::DeleteConsumer { name, .. }
            | Call::PauseConsumer { name, .. }
            | Call::ConsumerInfo { name } => name.len(),
            Call::Info(info) => info.subjects_filter.len(),
            Call::Get(get) => {
                let filters = get.multi_last.iter().chain([&get.last_by_subj, &get.next_by_subj]);
                filters.map(|filter| size_of::<String>() + filter.len()).sum()
            }
            Call::DeleteMessage(_) | Call::Consumers { .. } => 0,
            Call::Configure(_) | Call::Restore(..) | Call::Inspect(_) | Call::Errand(_) => return 0,
        };
        (size_of::<Self>() + self.reply.len() + texts) as u64
    }
}

/// What a [`Request`] asks for.
pub enum Call {
    /// Follow the catalog. A revision that the stream has already is only answered.
    Configure(Box<Definition>),
    Purge(PurgeRequest),
    DeleteMessage(MessageDeleteRequest),
    /// `identity` is the stream that a mirror or a source expects to find; it may be empty. `reader` is its
    /// [`READER_HEADER`](crate::READER_HEADER).
    PutConsumer {
        request: Box<ConsumerRequest>,
        identity: String,
        reader: Option<i64>,
    },
    ResetConsumer {
        name: String,
        seq: u64,
        identity: String,
    },
    UnpinConsumer {
        name: String,
        group: String,
    },
    PauseConsumer {
        name: String,
        until: Timestamp,
    },
    DeleteConsumer {
        name: String,
        reader: Option<i64>,
    },
    Info(StreamInfoRequest),
    Get(Box<MessageGetRequest>),
    ConsumerInfo {
        name: String,
    },
    /// Names or whole infos, by the request's kind.
    Consumers {
        offset: i64,
    },
    /// The outcome is sent as soon as the piece is proposed.
    Restore(Box<Piece>, mpsc::Sender<Result<(), Refusal>>),
    Errand(Box<Running>),
    /// Shows the stream to the server itself. It is dropped uncalled if the stream goes first.
    Inspect(Box<dyn FnOnce(&mut Stream) + Send>),
}

/// A change that has been proposed, and whom to tell.
pub(super) struct Outcome {
    pub reply: Box<[u8]>,
    pub kind: Reply,
    pub change: Change,
}

pub(super) enum Change {
    None,
    Configured(Action),
    Purged,
    MessageDeleted { erased: bool },
    ConsumerPut { id: ConsumerId, name: String },
    ConsumerDeleted { id: ConsumerId, config: Box<ConsumerConfig> },
}

pub(super) fn read_failed(error: io::Error) -> Refusal {
    if Damaged::is_cause_of(&error) {
        return Refusal::new(Code::ClusterNotAvail).cause(error).fix("try again shortly, and see /healthz");
    }
    disk_refusal(&Fault::new("read the stream", &error))
}

/// Tells this stream from an earlier one of the same name.
pub(super) fn identity(stream: &Stream) -> String {
    short_hash(Timestamp(stream.definition.created).to_string())
}

fn check_identity(stream: &Stream, expected: &str) -> Result<(), Refusal> {
    if expected.is_empty() || expected == identity(stream) {
        return Ok(());
    }
    Err(Refusal::new(Code::ConsumerStreamIdentityMismatch).detail(identity(stream)))
}

impl Leader {
    /// Takes an API request. A read sees every publish and change that came before it.
    pub fn handle_request(&mut self, stream: &mut Stream, out: &mut impl Outlet, request: Request) {
        // The catalog's word is never refused, or the stream would differ from it. Those who send errands
        // bound them themselves.
        let is_the_servers = matches!(request.call, Call::Configure(_) | Call::Inspect(_) | Call::Errand(_));
        match self.check_room(0) {
            Err(refusal) if !is_the_servers => out.answer(&request.reply, request.kind, Err(refusal)),
            _ => {
                let undecided =
                    if self.must_hold() { Some(request) } else { self.try_change(stream, out, request) };
                if let Some(request) = undecided {
                    self.hold_regardless(Held::Request(request));
                }
            }
        }
    }

    /// Gives the request back if it must be tried again when an entry has been applied.
    pub(super) fn try_change(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        request: Request,
    ) -> Option<Request> {
        if let Call::Errand(errand) = request.call {
            let rest = self.run_errand(stream, out, *errand)?;
            return Some(Request { call: Call::Errand(Box::new(rest)), ..request });
        }
        let is_undecided = match &request.call {
            Call::Errand(_) => false,
            Call::Configure(_) | Call::Purge(_) | Call::DeleteMessage(_) => {
                !self.flight.is_clear(Behind::Changes)
            }
            Call::PutConsumer { request, .. } => self.must_wait_to_put(stream, request),
            Call::ResetConsumer { .. } | Call::Restore(..) => !self.flight.is_clear(Behind::Changes),
            Call::PauseConsumer { name, .. } | Call::DeleteConsumer { name, .. } => {
                self.consumers_in_flight.contains(name)
            }
            Call::Info(_) | Call::Get(_) | Call::UnpinConsumer { .. } | Call::Inspect(_) => {
                return self.defer(stream, out, Behind::Changes, request);
            }
            Call::ConsumerInfo { .. } | Call::Consumers { .. } => {
                return self.defer(stream, out, Behind::Everything, request);
            }
        };
        if is_undecided {
            return Some(request);
        }
        self.stamp(out);
        let Request { reply, kind, call } = request;
        let change = match call {
            Call::Configure(definition) => Ok(self.configure(stream, definition)),
            Call::Restore(piece, outcome) => {
                _ = outcome.send(self.restore(stream, out, *piece));
                return None;
            }
            Call::Purge(purge) => self.purge(stream, purge),
            Call::DeleteMessage(delete) => self.delete_message(stream, delete),
            Call::PutConsumer { request, identity, reader } => check_identity(stream, &identity)
                .and_then(|()| self.put_consumer_for(stream, out, *request, reader)),
            Call::ResetConsumer { name, seq, identity } => {
                check_identity(stream, &identity).and_then(|()| self.reset_consumer(stream, out, &name, seq))
            }
            Call::PauseConsumer { name, until } => self.pause_consumer(stream, out, &name, until),
            Call::DeleteConsumer { name, reader } => {
                self.check_reader(stream, &name, reader).and_then(|()| self.delete_consumer(stream, &name))
            }
            _ => unreachable!("reads have been deferred"),
        };
        match change {
            Ok(change) => self.conclude(stream, out, Outcome { reply, kind, change }),
            Err(refusal) => out.answer(&reply, kind, Err(refusal)),
        }
        None
    }

    fn defer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        behind: Behind,
        request: Request,
    ) -> Option<Request> {
        // An ack may remove a message, unless only limits do.
        let behind = if stream.config().retention == Retention::Limits { behind } else { Behind::Everything };
        self.after(stream, out, behind, Waiter::Request(request));
        None
    }

    /// Reports a change once it is applied: at once if it needed no entry and nothing is in flight.
    pub(super) fn conclude(&mut self, stream: &mut Stream, out: &mut impl Outlet, outcome: Outcome) {
        let needs_no_entry = match outcome.change {
            Change::ConsumerPut { ref name, .. } => !self.consumers_in_flight.contains(name),
            Change::ConsumerDeleted { ref config, .. } => !self.consumers_in_flight.contains(&config.name),
            _ => false,
        };
        let waiter = Waiter::Done(outcome);
        if let Some(waiter) = if needs_no_entry { Some(waiter) } else { self.wait(Behind::Changes, waiter) } {
            self.resume(stream, out, waiter);
        }
    }

    fn propose_barrier(&mut self, op: Op) {
        self.flight.push(op);
        self.barrier();
    }

    fn configure(&mut self, stream: &mut Stream, definition: Box<Definition>) -> Change {
        if definition.revision <= stream.definition.revision {
            return Change::None;
        }
        if super::consumer_calls::logs_every_consumer(&definition.config) {
            self.log_all_consumers(stream);
        }
        self.propose_barrier(Op::Configure(definition));
        Change::Configured(if stream.definition.revision == 0 || stream.is_restoring {
            Action::Create
        } else {
            Action::Modify
        })
    }

    fn purge(
        &mut self,
        stream: &mut Stream,
        PurgeRequest { seq, filter, keep }: PurgeRequest,
    ) -> Result<Change, Refusal> {
        if stream.config().sealed {
            return Err(Code::StreamSealed.into());
        }
        if stream.config().deny_purge {
            let refusal = Refusal::new(Code::StreamPurgeFailed).detail("stream purge not permitted");
            return Err(refusal
                .cause("the stream has deny_purge")
                .fix("delete the stream, if its messages must go"));
        }
        if filter.len() > MAX_SUBJECT {
            let refusal =
                Refusal::new(Code::BadRequest).cause("the filter is longer than any subject can be");
            return Err(refusal.limit("subject", MAX_SUBJECT as u64, filter.len() as u64).fix("shorten it"));
        }
        let (subjects, mut below) =
            (Filter::new([&filter]), if seq > 0 { seq.min(MAX_SEQ) } else { stream.log.last_seq() + 1 });
        for _ in 0..keep {
            match stream.log.previous_matching(below - 1, &subjects).map_err(read_failed)? {
                Some(kept) => below = kept.seq,
                None => break,
            }
        }
        // Only a purge of everything makes an unused stream count from 1.
        let below = if below == 1 && (seq > 0 || keep > 0) { 0 } else { below };
        self.propose_barrier(Op::Purge { filter, below });
        Ok(Change::Purged)
    }

    fn delete_message(
        &mut self,
        stream: &Stream,
        MessageDeleteRequest { seq, no_erase }: MessageDeleteRequest,
    ) -> Result<Change, Refusal> {
        let failed = |text| Refusal::new(Code::StreamMsgDeleteFailed).detail(text);
        if stream.config().sealed {
            return Err(Code::StreamSealed.into());
        }
        if stream.config().deny_delete {
            return Err(failed("message delete not permitted")
                .cause("the stream has deny_delete")
                .fix("purge it instead"));
        }
        if !stream.log.contains(seq) {
            let (first, last) = (stream.first_seq(), stream.log.last_seq());
            // Clients match on the code, and nats-server's two stores give different ones.
            let is_on_disk = stream.config().storage == Storage::File;
            let refusal = match seq {
                _ if is_on_disk && seq > last => failed("stream store EOF"),
                _ if is_on_disk && (seq < first || seq == 0) => failed("no message found"),
                _ => Refusal::new(Code::SequenceNotFound).detail(seq),
            };
            let cause = format!("the stream has no message {seq}; its sequences run from {first} to {last}");
            return Err(refusal.cause(cause).fix("name a message that is there"));
        }
        self.propose_barrier(Op::Delete { seq, erase: !no_erase });
        Ok(Change::MessageDeleted { erased: !no_erase })
    }

    pub(super) fn report(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        Outcome { reply, kind, change }: Outcome,
    ) {
        match &change {
            Change::Purged => {
                out.report_loss(Loss::Messages(stream.news.as_ref().map_or(0, |news| news.purged)))
            }
            Change::MessageDeleted { .. } => out.report_loss(Loss::Messages(1)),
            Change::ConsumerDeleted { config, .. } => out.report_loss(Loss::Consumer(config.name.clone())),
            _ => {}
        }
        let answer = match change {
            Change::None => Ok(self.describe(stream, out, kind)),
            Change::Configured(action) => {
                self.follow_configuration(stream, out);
                out.announce(Event::Stream { stream: &stream.config().name, action });
                Ok(self.describe(stream, out, kind))
            }
            Change::Purged => Ok(kind
                .ok(&Purged { success: true, purged: stream.news.as_ref().map_or(0, |news| news.purged) })),
            Change::MessageDeleted { erased: true }
                if stream.news.as_ref().is_some_and(|news| news.erasure_failed) =>
            {
                let refusal = Refusal::new(Code::StreamMsgDeleteFailed).detail("no space left on device");
                Err(refusal
                    .cause("the message is deleted, but the disk had no room to erase its bytes")
                    .fix("free some space before erasing"))
            }
            Change::MessageDeleted { erased: true } => {
                return out.answer_when_erased(&reply, kind.ok(&Success::TRUE));
            }
            Change::MessageDeleted { erased: false } => Ok(kind.ok(&Success::TRUE)),
            Change::ConsumerPut { id, name } => {
                return self.report_consumer(stream, out, &reply, kind, id, &name);
            }
            Change::ConsumerDeleted { id, config } => {
                self.consumers_in_flight.remove(&config.name);
                self.close_consumer(out, id, &stream.config().name, &config);
                Ok(kind.ok(&Success::TRUE))
            }
        };
        out.answer(&reply, kind, answer);
    }

    fn describe(&self, stream: &mut Stream, out: &impl Outlet, kind: Reply) -> Vec<u8> {
        let info = StreamInfo { cluster: out.cluster(), ..stream.info(&self.settings.domain, out.now()) };
        if kind == Reply::StreamCreate {
            kind.ok(&StreamCreated { info, did_create: true })
        } else {
            kind.ok(&info)
        }
    }

    pub(super) fn read(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        Request { reply, kind, call }: Request,
    ) {
        let answer = match call {
            Call::Info(request) => Ok(kind.ok(&self.stream_info(stream, out, &request))),
            Call::Get(request) => match super::gets::get(stream, &request) {
                Err(refusal) if self.may_await_mending(&refusal) => {
                    let request = Request { reply, kind, call: Call::Get(request) };
                    return self.await_mending(out, Waiter::Request(request));
                }
                answer => answer,
            },
            Call::ConsumerInfo { name } => self.consumer_info(stream, out, &name).map(|info| kind.ok(&info)),
            Call::Consumers { offset } => self.list_consumers(stream, out, kind, offset),
            Call::UnpinConsumer { name, group } => {
                self.unpin_consumer(stream, out, &name, &group).map(|()| kind.ok(&()))
            }
            Call::Inspect(inspect) => return inspect(stream),
            _ => unreachable!("only reads are deferred"),
        };
        out.answer(&reply, kind, answer);
    }

    fn stream_info(
        &self,
        stream: &mut Stream,
        out: &impl Outlet,
        request: &StreamInfoRequest,
    ) -> StreamInfoPage {
        let (mut info, mut page) = (stream.info(&self.settings.domain, out.now()), Page::default());
        let alone = || ClusterInfo { leader: self.settings.server_name.clone(), ..ClusterInfo::default() };
        info.cluster = Some(out.cluster().unwrap_or_else(alone));
        if request.deleted_details && info.state.num_deleted > 0 {
            let nexts = stream.log.seqs().skip(1).chain([info.state.last_seq + 1]);
            let gaps = stream.log.seqs().zip(nexts).flat_map(|(seq, next)| seq + 1..next);
            info.state.deleted = gaps.take(MOST_DELETED_LISTED).collect();
        }
        if !request.subjects_filter.is_empty() {
            let filter = Filter::new([&request.subjects_filter]);
            let mut subjects: Vec<_> =
                stream.log.matching(&filter).map(|(_, name, tally)| (name, tally.count)).collect();
            subjects.sort_unstable();
            page = Page::of_subjects(subjects.len(), request.offset);
            let listed = subjects[page.range()].iter();
            info.state.subjects =
                listed.map(|&(name, count)| (String::from_utf8_lossy(name).into_owned(), count)).collect();
        }
        StreamInfoPage { page, info, alternates: request.alternates.clone() }
    }
}
