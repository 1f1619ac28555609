//! The door from the network threads to the catalog, and the bound on what waits behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gannet_reason::{Code, Refusal};
use gannet_router::{Batch, Inbox, InboxHandle, InternalSubscription, Message, Publisher, Spread};
use gannet_schema::{Api, Event, Reply};

use super::Mail;
use super::requests::operation_of;
use super::routing::{FORWARD_PREFIX, Forwarded};
use crate::context::Context;
use crate::tenant::Tenant;

pub(super) const API_PREFIX: &str = "$JS.API.";
/// Streams, consumers and MQTT subscribe to these themselves, so one that does not exist has no responder.
const NOT_THE_CATALOGS: &[&str] = &["$JS.API.CONSUMER.MSG.NEXT.", "$JS.API.DIRECT.GET.", "$JS.API.MQTT."];
/// In a cluster the interest in pulls and direct gets must stay with their leaders, so the rest is spelled out.
const THE_CATALOGS: &str = "INFO STREAM.> SERVER.* ACCOUNT.> META.LEADER.* CONSUMER.CREATE.> CONSUMER.DURABLE.> \
    CONSUMER.INFO.> CONSUMER.NAMES.* CONSUMER.LIST.* CONSUMER.DELETE.> CONSUMER.PAUSE.> CONSUMER.UNPIN.> \
    CONSUMER.RESET.> CONSUMER.LEADER.> CONSUMER.PEER.>";
/// The bytes that may wait, besides `request_queue_limit` on their number.
const MOST_BYTES: usize = 128 << 20;

/// A subscription's tag is its tenant's index.
pub(super) struct Door {
    context: Arc<Context>,
    load: Arc<Load>,
}

impl Door {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, load: Arc::default() }
    }

    /// Counts requests as waiting.
    pub fn admit(&self, requests: usize, bytes: usize) -> Waiting {
        self.load.requests.fetch_add(requests, Relaxed);
        self.load.bytes.fetch_add(bytes, Relaxed);
        Waiting { load: self.load.clone(), requests, bytes }
    }
}

/// Has the account's API requests brought to the inbox, and in the system account the other servers' too.
pub(super) fn subscribe(
    context: &Context,
    tenant: &Tenant,
    inbox: &InboxHandle,
) -> Vec<InternalSubscription> {
    let (account, tag) = (&tenant.account, tenant.index as u64);
    if !context.cluster.is_clustered() {
        return vec![account.subscribe(format!("{API_PREFIX}>").as_bytes(), NOT_THE_CATALOGS, inbox, tag)];
    }
    // A request is taken where it is published, or by any one server if that has no JetStream.
    let filters = THE_CATALOGS.split_whitespace().map(|filter| format!("{API_PREFIX}{filter}"));
    let mut subscriptions: Vec<_> = filters
        .map(|filter| {
            account.subscribe_with_spread(filter.as_bytes(), b"_sys_", &[], Spread::LocalFirst, inbox, tag)
        })
        .collect();
    if context.is_system(tenant) {
        let subjects =
            [format!("{API_PREFIX}META.RESCUE"), format!("{FORWARD_PREFIX}{}", context.cluster.node())];
        subscriptions.extend(subjects.map(|subject| account.subscribe(subject.as_bytes(), &[], inbox, tag)));
    }
    subscriptions
}

#[derive(Default)]
struct Load {
    requests: AtomicUsize,
    bytes: AtomicUsize,
}

/// Keeps requests counted against the bound until it is dropped, on whichever thread they wait.
pub(crate) struct Waiting {
    load: Arc<Load>,
    requests: usize,
    bytes: usize,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.load.requests.fetch_sub(self.requests, Relaxed);
        self.load.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Inbox for Door {
    fn accept(&self, batch: Batch, replies: &mut Publisher) {
        let (waiting, options) = (self.load.requests.load(Relaxed), &self.context.options);
        let only_asks = |(_, message): (u64, Message<'_>)| {
            use Api::*;
            let is_info = |api| {
                matches!(
                    api,
                    AccountInfo
                        | StreamInfo { .. }
                        | StreamNames
                        | StreamList
                        | ConsumerInfo { .. }
                        | ConsumerNames { .. }
                        | ConsumerList { .. }
                )
            };
            operation_of(message.subject).is_some_and(is_info)
        };
        let (key, most) = match waiting >= options.info_queue_limit.min(options.request_queue_limit)
            && batch.iter().all(only_asks)
        {
            true => ("info_queue_limit", options.info_queue_limit),
            false => ("request_queue_limit", options.request_queue_limit),
        };
        let bytes = self.load.bytes.load(Relaxed);
        if waiting < most && bytes < MOST_BYTES {
            let waiting = self.admit(batch.len(), batch.bytes());
            return self.context.catalog.post(Mail::Batch(batch, waiting));
        }
        let refusal = Refusal::new(Code::StreamTooManyRequests).cause("too many API requests are waiting");
        let refusal = match bytes < MOST_BYTES {
            true => refusal
                .limit(key, most as u64, waiting as u64)
                .fix(format_args!("try again shortly, or raise {key} in the jetstream block")),
            false => refusal
                .limit("bytes waiting", MOST_BYTES as u64, bytes as u64)
                .fix("wait for answers before sending more, and check the disk"),
        };
        for (tenant, message) in batch.iter() {
            let tenant = self.context.tenants.at(tenant as usize);
            if let Some(request) = Forwarded::decode(&self.context, &tenant, &batch, message) {
                if let Some((tenant, kind)) = self.context.tenants.get(&request.account).zip(request.kind()) {
                    tenant.answer(replies, &request.reply, kind, Err(refusal.clone()));
                }
                continue;
            }
            let kind = operation_of(message.subject).and_then(|api| api.reply()).unwrap_or(Reply::System);
            tenant.answer(replies, message.reply, kind, Err(refusal.clone()));
        }
        if let Some(system) = &self.context.system {
            let event = Event::ApiLimitReached {
                server: self.context.router.server_name(),
                dropped: batch.len() as u64,
            };
            system.announce(replies, event, crate::now());
        }
    }

    fn is_congested(&self) -> bool {
        self.load.requests.load(Relaxed) > self.context.options.request_queue_limit / 2
            || self.load.bytes.load(Relaxed) > MOST_BYTES / 8
    }
}
