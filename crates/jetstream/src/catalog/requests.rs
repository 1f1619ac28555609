//! Parses API requests, and sends each to where it is decided.

use std::sync::Arc;

use gannet_formats::api::{RestoreRequest, SnapshotRequest};
use gannet_reason::{Code, Refusal};
use gannet_router::{Batch, Message};
use gannet_schema::{
    Api, ConsumerRequest, ConsumersRequest, MessageDeleteRequest, MessageGetRequest, PauseRequest,
    PurgeRequest, Reply, ResetRequest, StreamRequest, UnpinRequest, check_required_level, is_empty_request,
    parse_or_default,
};
use gannet_stream::Call;

use super::changes::Wish;
use super::inbox::API_PREFIX;
use super::{Asker, Catalog};
use crate::backup::Transfer;
use crate::tenant::Tenant;
use crate::worker;

/// Where a request goes.
enum Work<'a> {
    Answer(Vec<u8>),
    /// Its answer is being gathered.
    Started,
    Wish(Wish),
    Stream(&'a str, Call),
}

pub(super) fn stream_not_found(account: &str, stream: &str) -> Refusal {
    Refusal::new(Code::StreamNotFound).cause(format_args!("account '{account}' has no stream '{stream}'"))
}

fn expect_empty(body: &[u8]) -> Result<(), Refusal> {
    if is_empty_request(body) { Ok(()) } else { Err(Code::NotEmptyRequest.into()) }
}

impl Catalog {
    pub(super) fn handle_batch(&mut self, batch: &Batch) {
        let is_open = self.subscriptions.is_some();
        for (tenant, message) in batch.iter().filter(|_| is_open) {
            let tenant = self.context.tenants[tenant as usize].clone();
            if let Some(operation) = message.subject.strip_prefix(API_PREFIX.as_bytes()) {
                self.handle_request(tenant, operation, message, batch);
            }
        }
    }

    fn handle_request(&mut self, tenant: Arc<Tenant>, operation: &[u8], message: Message<'_>, batch: &Batch) {
        let Some((kind, api)) = Api::parse(operation).and_then(|api| Some((api.reply()?, api))) else {
            return;
        };
        let is_system = self.context.system.as_ref().is_some_and(|system| system.index == tenant.index);
        // For any other account there is no such subject.
        if kind == Reply::AccountPurge && !is_system {
            return;
        }
        if kind != Reply::MessageGet {
            tenant.audit(&mut self.publisher, message, batch);
        }
        let asker = Asker { tenant, reply: message.reply.into(), kind };
        match self.route(&asker, api, message, batch) {
            Ok(Work::Answer(payload)) => self.answer(&asker, Ok(payload)),
            Ok(Work::Started) => {}
            Ok(Work::Wish(wish)) => self.queue(asker, wish),
            Ok(Work::Stream(name, call)) => match self.listings.get(asker.tenant.name(), name) {
                Some(listing) => {
                    let (group, _waiting) = (listing.group, self.door.admit(1, message.payload.len()));
                    self.context.worker_of(group).post(worker::Mail::Query(worker::Query {
                        group,
                        asker,
                        call,
                        _waiting,
                    }));
                }
                None => self.answer(&asker, Err(stream_not_found(asker.tenant.name(), name))),
            },
            Err(refusal) => self.answer(&asker, Err(refusal)),
        }
    }

    fn route<'a>(
        &self,
        asker: &Asker,
        api: Api<'a>,
        message: Message<'_>,
        batch: &Batch,
    ) -> Result<Work<'a>, Refusal> {
        let header = |name| gannet_wire::headers::get(message.headers, name).unwrap_or_default();
        check_required_level(header("Nats-Required-Api-Level"))?;
        if asker.tenant.limits.is_none() && asker.kind != Reply::AccountPurge {
            let cause = format!("account '{}' has no jetstream setting", asker.tenant.name());
            return Err(Refusal::new(Code::NotEnabledForAccount).cause(cause));
        }
        let (body, strict) = (message.payload, self.context.options.strict);
        let identity = || String::from_utf8_lossy(header("Nats-Stream-Identity")).into_owned();
        Ok(match api {
            Api::AccountInfo => Work::Answer(asker.kind.ok(&self.account_info(&asker.tenant))),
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
            Api::StreamInfo { stream } => Work::Stream(stream, Call::Info(parse_or_default(body, strict)?)),
            Api::StreamPurge { stream } => {
                Work::Stream(stream, Call::Purge(PurgeRequest::parse(body, strict)?))
            }
            Api::MessageGet { stream } => {
                Work::Stream(stream, Call::Get(MessageGetRequest::parse(body, strict)?.into()))
            }
            Api::MessageDelete { stream } => {
                Work::Stream(stream, Call::DeleteMessage(MessageDeleteRequest::parse(body, strict)?))
            }
            Api::ConsumerCreate { stream, subject } => Work::Stream(
                stream,
                Call::PutConsumer {
                    request: ConsumerRequest::parse(stream, subject, body, strict)?.into(),
                    identity: identity(),
                },
            ),
            Api::ConsumerInfo { stream, consumer } => expect_empty(body)
                .map(|()| Work::Stream(stream, Call::ConsumerInfo { name: consumer.to_owned() }))?,
            Api::ConsumerDelete { stream, consumer } => expect_empty(body)
                .map(|()| Work::Stream(stream, Call::DeleteConsumer { name: consumer.to_owned() }))?,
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
                Transfer::new(&self.context, asker, batch, stream, group)?
                    .snapshot(request)
                    .map(|()| Work::Started)?
            }
            Api::StreamRestore { stream } => {
                let listing =
                    self.plan_restore(&asker.tenant, RestoreRequest::parse(stream, body, strict)?.config)?;
                Transfer::new(&self.context, asker, batch, stream, listing.group)?
                    .restore(listing)
                    .map(|()| Work::Started)?
            }
            Api::AccountPurge { account } => Work::Wish(Wish::PurgeAccount(account.to_owned())),
            // Stepping down, moving and removing peers.
            _ => return Err(Code::ClusterRequired.into()),
        })
    }
}
