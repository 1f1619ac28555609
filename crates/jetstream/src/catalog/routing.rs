//! Takes a request to the server that leads what it is about. While there is none, it waits briefly.
//!
//! It goes over the route, in the system account, and so stays behind what its client sent before: the
//! subscription for the answer, and messages that the answer must show. Over a gateway subscriptions take another
//! way than messages, so there the answer comes back through the first server. See [`homeward`].

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use gannet_reason::{Code, Refusal};
use gannet_replica::Node;
use gannet_router::{Batch, Delivery, Message};
use gannet_schema::{Api, MILLISECOND, Reply, SECOND};
use gannet_store::{GroupId, decode, encode};
use gannet_stream::{Call, Request};
use serde::{Deserialize, Serialize};

use super::merging::MERGING;
use super::requests::{operation_of, stream_not_found};
use super::{Asker, CATALOG, Catalog, Listing, Mail, Waiting};
use crate::cluster::homeward;
use crate::context::Context;
use crate::tenant::{Sender, Tenant};
use crate::worker;

/// No client can publish on it. The receiver's id follows.
pub(super) const FORWARD_PREFIX: &str = "$NRG.API.";
/// Less than clients wait for an answer.
const PATIENCE: i64 = 1500 * MILLISECOND;
/// For a change that has been made, and whose answer waits for its stream's first election.
const CHANGE_PATIENCE: i64 = 4 * SECOND;
/// For a restored stream to be copied to all its servers.
const COPY_PATIENCE: i64 = 3600 * SECOND;
const RETRY_EVERY: i64 = 100 * MILLISECOND;
/// Servers may disagree for a moment on who leads.
const MOST_HOPS: u8 = 4;

/// A request that may change servers. It is a wire format: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(super) struct Forwarded {
    pub account: String,
    pub reply: Bytes,
    origin: Node,
    hops: u8,
    content: Content,
}

#[derive(Serialize, Deserialize)]
enum Content {
    Request { subject: Bytes, headers: Bytes, payload: Bytes, sender: Option<Box<Sender>> },
    Configure(Configure),
}

/// Has a stream's leader answer a creation or an update, once it has followed that.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Configure {
    pub group: GroupId,
    pub revision: u64,
    pub is_update: bool,
    /// Only once every replica has the stream.
    pub once_settled: bool,
}

impl Forwarded {
    /// It names any account, so only another server may send it. The subject alone would not show that: a
    /// consumer delivers a message under whatever subject it was stored with.
    pub fn decode(context: &Context, tenant: &Tenant, batch: &Batch, message: Message<'_>) -> Option<Self> {
        let is_a_servers = context.is_system(tenant) && batch.is_from_route();
        (is_a_servers && message.subject.starts_with(FORWARD_PREFIX.as_bytes()))
            .then(|| decode(message.payload).ok())?
    }

    pub fn kind(&self) -> Option<Reply> {
        match &self.content {
            Content::Request { subject, .. } => operation_of(subject)?.reply(),
            Content::Configure(Configure { is_update: true, .. }) => Some(Reply::StreamUpdate),
            Content::Configure(_) => Some(Reply::StreamCreate),
        }
    }
}

/// The requests that wait for a leader, each until its time. They count against `request_queue_limit`.
#[derive(Default)]
pub(super) struct Parked {
    requests: VecDeque<(Forwarded, i64, Waiting)>,
    retry_at: i64,
}

impl Parked {
    pub fn retry_soon(&mut self) {
        self.retry_at = 0;
    }
}

pub(super) enum Handler {
    Here,
    Server(Node),
    /// Waiting makes sense only if it may come soon.
    Nobody {
        refusal: Refusal,
        may_come: bool,
    },
}

fn is_merging() -> Refusal {
    Refusal::new(Code::ClusterNotAvail)
        .cause(format_args!("JetStream {MERGING}"))
        .fix("try again; if the other cluster is gone for good, ask for $JS.API.META.RESCUE")
}

impl Catalog {
    pub(super) fn handler_of(&self, tenant: &Tenant, api: &Api<'_>) -> Handler {
        use Api::*;
        let stream = match *api {
            _ if !self.is_clustered() => return Handler::Here,
            MetaRescue => return Handler::Here,
            StreamInfo { stream }
            | StreamPurge { stream }
            | StreamSnapshot { stream }
            | StreamStepDown { stream } => Some(stream),
            MessageGet { stream }
            | MessageDelete { stream }
            | ConsumerNames { stream }
            | ConsumerList { stream } => Some(stream),
            ConsumerCreate { stream, .. } | ConsumerInfo { stream, .. } | ConsumerDelete { stream, .. } => {
                Some(stream)
            }
            ConsumerPause { stream, .. } | ConsumerUnpin { stream, .. } | ConsumerReset { stream, .. } => {
                Some(stream)
            }
            ConsumerStepDown { stream, .. } => Some(stream),
            _ => None,
        };
        // Only the catalog's leader can say that a stream does not exist.
        match stream.filter(|_| self.is_admitted).and_then(|name| self.listings.get(tenant.name(), name)) {
            Some(listing) => self.leader_of(listing),
            None => match self.handler(CATALOG, || self.no_catalog_leader()) {
                Handler::Here => {
                    let (named, is_new) = match *api {
                        StreamCreate { stream } | StreamRestore { stream } => (Some(stream), true),
                        _ => (stream, false),
                    };
                    let is_starting = || {
                        Refusal::new(Code::ClusterNotAvail)
                            .cause("the catalog's leader has only just started")
                    };
                    let refusal = (!self.is_admitted)
                        .then(is_starting)
                        .or_else(|| self.listings.heir.map(|_| is_merging()))
                        .or_else(|| self.awaits_adoption(tenant.name(), named))
                        .or_else(|| is_new.then(|| self.awaits_account(tenant))?);
                    refusal.map_or(Handler::Here, |refusal| Handler::Nobody { refusal, may_come: true })
                }
                elsewhere => elsewhere,
            },
        }
    }

    fn handler(&self, group: GroupId, nobody: impl FnOnce() -> Handler) -> Handler {
        match self.context.cluster.leader_of(group) {
            Some(node) if node == self.context.cluster.node() => Handler::Here,
            Some(node) => Handler::Server(node),
            None => nobody(),
        }
    }

    fn names_of_down(&self, nodes: impl Iterator<Item = Node>) -> Vec<String> {
        let cluster = &self.context.cluster;
        nodes.filter(|&node| !cluster.is_up(node)).map(|node| cluster.name_of(node)).collect()
    }

    fn no_catalog_leader(&self) -> Handler {
        let down = self.names_of_down(self.listings.members().map(|(node, _)| node));
        let refusal = Refusal::new(Code::ClusterNotAvail);
        let refusal = match () {
            () if self.catalog_id().is_none() => {
                refusal.cause(format_args!("JetStream {}", self.why_not_founded()))
            }
            () if down.is_empty() => refusal.cause("the catalog of streams has no leader just now"),
            () => refusal
                .cause(format_args!(
                    "the catalog of streams has no leader, and these servers are down: {}",
                    down.join(", ")
                ))
                .fix("start most of the servers; if they are gone for good, ask for $JS.API.META.RESCUE"),
        };
        Handler::Nobody { refusal, may_come: true }
    }

    fn leader_of(&self, listing: &Listing) -> Handler {
        self.handler(listing.group, || {
            let (down, holders) = (self.names_of_down(listing.assignment.holders()), listing.assignment.holders().count());
            let code = if down.len() == holders { Code::StreamOffline } else { Code::ClusterNotAvail };
            let refusal = match &down[..] {
                [] => Refusal::new(code).cause("the stream has no leader just now"),
                down => Refusal::new(code)
                    .cause(format_args!("the stream has no leader, and these of its {holders} servers are down or have lost their disks: {}", down.join(", ")))
                    .fix("start them; to go on without what only they had, remove them as the stream's peers"),
            };
            // A server that has just started has yet to meet the others.
            let may_come = 2 * down.len() <= holders || !self.is_admitted;
            Handler::Nobody { refusal, may_come }
        })
    }

    /// Takes on a client's request that this server may not be the one to answer. If it has come over a gateway,
    /// no other server may know the way back yet.
    pub(super) fn pass_on(
        &mut self,
        tenant: &Tenant,
        message: Message<'_>,
        sender: Option<Sender>,
        is_from_afar: bool,
    ) {
        let [subject, reply, headers, payload] =
            [message.subject, message.reply, message.headers, message.payload].map(Bytes::copy_from_slice);
        let content = Content::Request { subject, headers, payload, sender: sender.map(Box::new) };
        let (account, origin) = (tenant.name().to_owned(), self.context.cluster.node());
        let mut request = Forwarded { account, reply, origin, hops: 0, content };
        if let Some(kind) = request.kind().filter(|_| is_from_afar) {
            homeward::redirect(&mut request.reply, origin, kind);
        }
        self.take_forwarded(request);
    }

    pub(super) fn route_configure(
        &mut self,
        Asker { tenant, reply, origin, .. }: Asker,
        configure: Configure,
    ) {
        let (account, content) = (tenant.name().to_owned(), Content::Configure(configure));
        self.take_forwarded(Forwarded { account, reply: reply.into(), origin, hops: 0, content });
    }

    pub(super) fn take_forwarded(&mut self, request: Forwarded) {
        let patience = match request.content {
            Content::Request { .. } => PATIENCE,
            Content::Configure(Configure { once_settled: true, .. }) => COPY_PATIENCE,
            Content::Configure(_) => CHANGE_PATIENCE,
        };
        self.dispatch(request, self.now + patience);
    }

    /// Gives the time to look again.
    pub(super) fn retry_parked(&mut self) -> Option<i64> {
        if self.parked.retry_at <= self.now {
            self.parked.retry_at = self.now + RETRY_EVERY;
            for (request, until, _waiting) in std::mem::take(&mut self.parked.requests) {
                self.dispatch(request, until);
            }
        }
        (!self.parked.requests.is_empty()).then_some(self.parked.retry_at)
    }

    fn dispatch(&mut self, mut request: Forwarded, until: i64) {
        let Some(kind) = request.kind() else { return };
        let is_known =
            |tenant: &Arc<Tenant>| tenant.is_served() || self.context.router.account(tenant.name()).is_some();
        let Some(tenant) = self.context.tenants.get(&request.account).filter(is_known) else {
            // Nobody can be answered in an account that is not here.
            self.context.router.want_account(&request.account);
            return self.park_until(request, until);
        };
        let handler = match &request.content {
            Content::Request { subject, .. } => {
                operation_of(subject).map_or(Handler::Here, |api| self.handler_of(&tenant, &api))
            }
            Content::Configure(configure) => self.handler_of_configure(&tenant, configure),
        };
        let (refusal, may_come) = match handler {
            Handler::Here => return self.take_here(tenant, kind, request),
            Handler::Server(node)
                if tenant.is_served() && self.context.cluster.serves(node, tenant.name()) == Some(false) =>
            {
                let (server, account) = (self.context.cluster.name_of(node), tenant.name());
                let refusal = Refusal::new(Code::ClusterNotAvail).cause(format_args!(
                    "server {server:?} leads the catalog, and has no JetStream for account '{account}'"
                ));
                (refusal.fix("give all servers the same accounts"), true)
            }
            Handler::Server(node) if self.forward(node, kind, &mut request) => return,
            Handler::Server(node) => {
                let cause = format!(
                    "there is no route to server {:?}, which leads",
                    self.context.cluster.name_of(node)
                );
                (Refusal::new(Code::ClusterNotAvail).cause(cause), true)
            }
            Handler::Nobody { refusal, may_come } => (refusal, may_come),
        };
        if may_come && self.now < until && self.is_clustered() {
            self.park_until(request, until);
        } else {
            tenant.answer(&mut self.publisher, &request.reply, kind, Err(refusal));
        }
    }

    fn park_until(&mut self, request: Forwarded, until: i64) {
        let bytes = match &request.content {
            Content::Request { headers, payload, .. } => headers.len() + payload.len(),
            Content::Configure(_) => 0,
        };
        if self.now < until && self.is_clustered() {
            self.parked.requests.push_back((request, until, self.door.admit(1, bytes)));
        }
    }

    fn handler_of_configure(&self, tenant: &Tenant, configure: &Configure) -> Handler {
        let waits = |cause| Handler::Nobody {
            refusal: Refusal::new(Code::ClusterNotAvail).cause(cause),
            may_come: true,
        };
        match self.listings.of_group(configure.group) {
            None if self.listings.was_deleted(configure.group) || !self.is_clustered() => Handler::Nobody {
                refusal: stream_not_found(tenant.name(), "").cause("the stream has just been deleted"),
                may_come: false,
            },
            Some(_) if !self.is_clustered() => Handler::Here,
            Some(listing) if configure.once_settled && listing.assignment.is_moving() => {
                waits("the stream is restored, but not all of its replicas have their copies yet")
            }
            Some(listing) if listing.definition.revision >= configure.revision => self.leader_of(listing),
            _ => waits("the change is made, but has not reached the stream's leader yet"),
        }
    }

    fn forward(&mut self, to: Node, kind: Reply, request: &mut Forwarded) -> bool {
        let Some(system) = self.context.system.as_ref().filter(|_| request.hops < MOST_HOPS) else {
            return false;
        };
        if self.context.cluster.is_remote(to) {
            homeward::redirect(&mut request.reply, request.origin, kind);
        }
        request.hops += 1;
        let (subject, payload) = (format!("{FORWARD_PREFIX}{to}"), &encode(request));
        request.hops -= 1;
        let message = Message { subject: subject.as_bytes(), payload, ..Message::default() };
        self.publisher.publish(&system.account, message.subject, message) != Delivery::Nobody
    }

    fn take_here(
        &mut self,
        tenant: Arc<Tenant>,
        kind: Reply,
        Forwarded { reply, origin, content, .. }: Forwarded,
    ) {
        match content {
            Content::Request { subject, headers, payload, sender } => {
                let message =
                    Message { subject: &subject, reply: &reply, headers: &headers, payload: &payload };
                self.handle_request(tenant, message, origin, &|| sender.as_deref().cloned());
            }
            Content::Configure(Configure { group, .. }) => {
                let Some(listing) = self.listings.of_group(group) else { return };
                let call = Call::Configure(Box::new(listing.definition.clone()));
                let request = Request { reply: reply[..].into(), kind, call };
                self.context.worker_of(group).post(worker::Mail::Request(group, request));
                let followed = Followed(self.context.catalog.clone(), group);
                self.following.push(group);
                self.context.inspect(group, move |_| drop(followed));
            }
        }
    }
}

/// Says so when it is dropped, also if the stream has lost its lead first.
struct Followed(Arc<crate::mailbox::Mailbox<Mail>>, GroupId);

impl Drop for Followed {
    fn drop(&mut self) {
        self.0.post(Mail::Followed(self.1));
    }
}
