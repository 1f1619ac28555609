//! Parses API requests, and sends each to where it is decided.

use std::sync::Arc;

use gannet_formats::api::{RestoreRequest, SnapshotRequest};
use gannet_reason::{Code, Refusal};
use gannet_replica::Node;
use gannet_router::{Batch, Message};
use gannet_schema::{
    Api, ConsumerRequest, ConsumersRequest, MessageDeleteRequest, MessageGetRequest, PauseRequest,
    PurgeRequest, Reply, ResetRequest, StreamInfoRequest, StreamRequest, UnpinRequest, check_required_level,
    is_empty_request, parse_or_default,
};
use gannet_stream::Call;

use super::deciding::Wish;
use super::inbox::API_PREFIX;
use super::operations::Operation;
use super::routing::{Forwarded, Handler};
use super::{Asker, Catalog, Listing};
use crate::backup::Transfer;
use crate::tenant::{Sender, Tenant};
use crate::worker::{self, Task};

/// Where a request goes.
enum Work<'a> {
    Answer(Vec<u8>),
    /// Its answer is being gathered.
    Started,
    Wish(Wish),
    Stream(&'a str, Call),
    StepDown(&'a str, Task),
}

pub(super) fn operation_of(subject: &[u8]) -> Option<Api<'_>> {
    subject.strip_prefix(API_PREFIX.as_bytes()).and_then(Api::parse)
}

/// For any other account there is no such subject.
fn is_for_the_system(api: &Api<'_>, is_clustered: bool) -> bool {
    use Api::*;
    match api {
        AccountPurge { .. } => true,
        MetaStepDown | MetaRescue | ServerRemove | ServerEvacuate => is_clustered,
        AccountStreamMove { .. } | AccountStreamCancelMove { .. } => is_clustered,
        _ => false,
    }
}

pub(super) fn stream_not_found(account: &str, stream: &str) -> Refusal {
    Refusal::new(Code::StreamNotFound).cause(format_args!("account '{account}' has no stream '{stream}'"))
}

/// An account without JetStream may borrow another's under the usual subjects, and then that one answers.
pub(super) fn is_imported(tenant: &Tenant, subject: &[u8]) -> bool {
    let takes_it = |import: &gannet_config::Import| {
        import.is_service() && gannet_subject::matches(import.subjects.local().as_bytes(), subject)
    };
    tenant.account.settings().imports.iter().any(takes_it)
}

fn expect_empty(body: &[u8]) -> Result<(), Refusal> {
    if is_empty_request(body) { Ok(()) } else { Err(Code::NotEmptyRequest.into()) }
}

impl Catalog {
    pub(super) fn handle_batch(&mut self, batch: &Batch) {
        // A request must not overtake the change that has let it in.
        self.follow_tenants();
        let (is_open, own) = (self.reception.is_some(), self.context.cluster.node());
        let server = self.context.cluster.own.server.name.clone();
        let is_from_afar = batch.is_from_route() && self.context.cluster.own.server.has_gateways;
        let sender = || Sender::of(batch, &server);
        for (tenant, message) in batch.iter().filter(|_| is_open) {
            let tenant = self.context.tenants.at(tenant as usize);
            let Some(api) = operation_of(message.subject) else {
                let request = Forwarded::decode(&self.context, &tenant, batch, message);
                request.into_iter().for_each(|request| self.take_forwarded(request));
                continue;
            };
            let is_for_the_system = is_for_the_system(&api, self.is_clustered());
            match self.handler_of(&tenant, &api) {
                _ if is_for_the_system && !self.context.is_system(&tenant) => {}
                _ if !tenant.is_served() && is_imported(&tenant, message.subject) => {}
                _ if !tenant.is_served() && !is_for_the_system => {
                    self.handle_request(tenant, message, own, &sender)
                }
                Handler::Here if !is_from_afar => self.handle_request(tenant, message, own, &sender),
                _ => self.pass_on(&tenant, message, sender(), is_from_afar),
            }
        }
    }

    /// Takes a request that is this server's to decide.
    pub(super) fn handle_request(
        &mut self,
        tenant: Arc<Tenant>,
        message: Message<'_>,
        origin: Node,
        sender: &dyn Fn() -> Option<Sender>,
    ) {
        let Some((kind, api)) = operation_of(message.subject).and_then(|api| Some((api.reply()?, api)))
        else {
            return;
        };
        if kind != Reply::MessageGet {
            tenant.audit(&mut self.publisher, message, sender);
        }
        let asker = Asker { tenant, reply: message.reply.into(), kind, origin };
        let (name, task) = match self.route(&asker, api, message, sender) {
            Ok(Work::Answer(payload)) => return self.answer(&asker, Ok(payload)),
            Ok(Work::Started) => return,
            Ok(Work::Wish(wish)) => return self.queue(asker, wish, message.payload.len()),
            Ok(Work::Stream(name, call)) => (name, Task::Call(call)),
            Ok(Work::StepDown(name, task)) => (name, task),
            Err(refusal) => return self.answer(&asker, Err(refusal)),
        };
        match self.listing(&asker.tenant, name) {
            Ok(&Listing { group, .. }) => {
                let _waiting = self.door.admit(1, message.payload.len());
                self.context.worker_of(group).post(worker::Mail::Query(worker::Query {
                    group,
                    asker,
                    task,
                    _waiting,
                }));
            }
            Err(refusal) => self.answer(&asker, Err(refusal)),
        }
    }

    fn route<'a>(
        &mut self,
        asker: &Asker,
        api: Api<'a>,
        message: Message<'_>,
        sender: &dyn Fn() -> Option<Sender>,
    ) -> Result<Work<'a>, Refusal> {
        let header = |name| gannet_wire::headers::get(message.headers, name).unwrap_or_default();
        check_required_level(header("Nats-Required-Api-Level"))?;
        if !(is_for_the_system(&api, self.is_clustered()) && self.context.is_system(&asker.tenant)) {
            asker.tenant.require_terms()?;
        }
        let (body, strict) = (message.payload, self.context.options.strict);
        let client = || asker.tenant.client_info(message.headers, sender);
        let identity = || String::from_utf8_lossy(header("Nats-Stream-Identity")).into_owned();
        let reader = || str::from_utf8(header(gannet_stream::READER_HEADER)).ok()?.parse().ok();
        Ok(match api {
            Api::AccountInfo => Work::Answer(
                asker.kind.ok(&self.account_info(&asker.tenant, &*asker.tenant.require_terms()?)),
            ),
            Api::StreamNames => {
                Work::Answer(asker.kind.ok(&self.stream_names(asker, &parse_or_default(body, strict)?)))
            }
            Api::StreamList => {
                self.list_streams(asker, &parse_or_default(body, strict)?);
                Work::Started
            }
            Api::StreamCreate { stream } => {
                Work::Wish(Wish::Create(StreamRequest::parse_create(stream, body, strict)?.into()))
            }
            Api::StreamUpdate { stream } => {
                Work::Wish(Wish::Update(StreamRequest::parse_update(stream, body, strict)?.into()))
            }
            Api::StreamDelete { stream } => {
                expect_empty(body).map(|()| Work::Wish(Wish::Delete(stream.to_owned())))?
            }
            Api::StreamInfo { stream } => {
                let alternates = self.alternates(asker, stream);
                Work::Stream(
                    stream,
                    Call::Info(StreamInfoRequest { alternates, ..parse_or_default(body, strict)? }),
                )
            }
            Api::StreamPurge { stream } => {
                Work::Stream(stream, Call::Purge(PurgeRequest::parse(body, strict)?))
            }
            Api::MessageGet { stream } => {
                Work::Stream(stream, Call::Get(MessageGetRequest::parse(body, strict)?.into()))
            }
            Api::MessageDelete { stream } => {
                Work::Stream(stream, Call::DeleteMessage(MessageDeleteRequest::parse(body, strict)?))
            }
            Api::ConsumerCreate { stream, subject } => {
                let request = ConsumerRequest::parse(stream, subject, body, strict)?;
                let request = if self.is_clustered() { request } else { request.for_one_server()? };
                Work::Stream(
                    stream,
                    Call::PutConsumer { request: request.into(), identity: identity(), reader: reader() },
                )
            }
            Api::ConsumerInfo { stream, consumer } => expect_empty(body)
                .map(|()| Work::Stream(stream, Call::ConsumerInfo { name: consumer.to_owned() }))?,
            Api::ConsumerDelete { stream, consumer } => expect_empty(body).map(|()| {
                Work::Stream(stream, Call::DeleteConsumer { name: consumer.to_owned(), reader: reader() })
            })?,
            Api::ConsumerPause { stream, consumer } => {
                let PauseRequest { pause_until: until } = parse_or_default(body, strict)?;
                Work::Stream(stream, Call::PauseConsumer { name: consumer.to_owned(), until })
            }
            Api::ConsumerNames { stream } | Api::ConsumerList { stream } => {
                let ConsumersRequest { offset } = parse_or_default(body, strict)?;
                Work::Stream(stream, Call::Consumers { offset })
            }
            Api::ConsumerReset { stream, consumer } => {
                let ResetRequest { seq } = parse_or_default(body, strict)?;
                Work::Stream(
                    stream,
                    Call::ResetConsumer { name: consumer.to_owned(), seq, identity: identity() },
                )
            }
            Api::ConsumerUnpin { stream, consumer } => Work::Stream(
                stream,
                Call::UnpinConsumer { name: consumer.to_owned(), group: UnpinRequest::parse(body)?.group },
            ),
            Api::StreamSnapshot { stream } => {
                let group = self.listing(&asker.tenant, stream)?.group;
                let request = SnapshotRequest::parse(body, strict)?;
                Transfer::new(&self.context, asker, client(), stream, group)?
                    .snapshot(request)
                    .map(|()| Work::Started)?
            }
            Api::StreamRestore { stream } => {
                let listing =
                    self.plan_restore(asker, RestoreRequest::parse(stream, body, strict)?.config)?;
                Transfer::new(&self.context, asker, client(), stream, listing.group)?
                    .restore(listing)
                    .map(|()| Work::Started)?
            }
            Api::AccountPurge { account } => Work::Wish(Wish::PurgeAccount(account.to_owned())),
            _ if self.is_clustered() => self.route_in_cluster(asker, api, body)?,
            _ => return Err(Code::ClusterRequired.into()),
        })
    }

    /// Stepping down, moving and removing peers.
    fn route_in_cluster<'a>(
        &mut self,
        asker: &Asker,
        api: Api<'a>,
        body: &[u8],
    ) -> Result<Work<'a>, Refusal> {
        let strict = self.context.options.strict;
        let step_down = |stream, consumer: Option<&str>| {
            self.listing(&asker.tenant, stream)?;
            let heirs = self.heirs(parse_or_default(body, strict)?)?;
            Ok(Work::StepDown(stream, Task::StepDown { heirs, consumer: consumer.map(str::to_owned) }))
        };
        let peer = || parse_or_default(body, strict);
        let cancel = |account: &str, stream: &str| Operation::CancelMove {
            account: account.into(),
            stream: stream.into(),
        };
        let operation = match api {
            Api::StreamStepDown { stream } => return step_down(stream, None),
            Api::ConsumerStepDown { stream, consumer } => return step_down(stream, Some(consumer)),
            Api::MetaRescue => return self.rescue(parse_or_default(body, strict)?).map(Work::Answer),
            Api::MetaStepDown => Operation::StepDown(self.heirs(parse_or_default(body, strict)?)?),
            Api::StreamPeerRemove { stream } | Api::StreamPeerEvacuate { stream } => {
                let is_evacuation = asker.kind == Reply::StreamPeerEvacuate;
                Operation::RemovePeer { stream: stream.into(), peer: peer()?, is_evacuation }
            }
            Api::ServerRemove | Api::ServerEvacuate => {
                Operation::RemoveServer { peer: peer()?, is_evacuation: asker.kind == Reply::ServerEvacuate }
            }
            Api::AccountStreamMove { account, stream } => Operation::Move {
                account: account.into(),
                stream: stream.into(),
                request: parse_or_default(body, strict)?,
            },
            Api::StreamCancelMove { stream } => cancel(asker.tenant.name(), stream),
            Api::AccountStreamCancelMove { account, stream } => cancel(account, stream),
            _ => {
                let refusal =
                    Refusal::new(Code::PeerRemap).cause("a consumer's replicas are those of its stream");
                return Err(refusal.fix("remove or evacuate the peer from the stream"));
            }
        };
        Ok(Work::Wish(Wish::Operate(Box::new(operation))))
    }
}
