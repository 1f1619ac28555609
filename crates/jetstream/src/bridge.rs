//! Carries requests by domain between this JetStream and another behind a gateway: nats-server's, or that of
//! gannets with another domain. The router lets no other request for JetStream cross such a gateway.
//!
//! A request for this server's domain is published again without that. nats-server does no such thing for what
//! comes over a gateway. It takes API requests only in its system account, with a header that names the asker's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use gannet_links::gateway::GatewayView;
use gannet_router::{
    Account, AccountWatcher, Batch, Delivery, Inbox, InboxHandle, InternalSubscription, Message, Publisher,
    Spread, Unsettled,
};
use gannet_schema::SECOND;
use gannet_wire::headers;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::context::Context;
use crate::steady;
use crate::tenant::{Sender, Tenant, unique_id};

const CALLER: &str = "Nats-Request-Info";
/// Streams and consumers subscribe to these in their own accounts.
const DIRECT: [&[u8]; 2] = [b"CONSUMER.MSG.NEXT.", b"DIRECT.GET."];
/// In a domain these stand behind the API's prefix.
const BUCKETS: [&[u8]; 2] = [b"$KV.", b"$OBJ."];
const NO_RESPONDERS: &[u8] = b"NATS/1.0 503\r\n\r\n";
/// API requests that nats-server has yet to answer. Beyond it, the oldest gets no answer.
const MOST_OPEN: usize = 10_000;
const SURVEY_PATIENCE: i64 = 10 * SECOND;
/// The tag of answers. Any other is a tenant's index.
const ANSWERS: u64 = u64::MAX;
/// The last token of the subject on which nats-servers say who they are. Any other is a request's number.
const SURVEY: &str = "servers";

/// Dropping it unsubscribes.
pub(crate) struct Bridge {
    context: Arc<Context>,
    system: Arc<Account>,
    inbox: InboxHandle,
    /// Of the subjects for answers.
    prefix: String,
    _answers: InternalSubscription,
    listening: Mutex<Listening>,
    /// The clusters of nats-servers that there is a link to.
    surveys: Mutex<BTreeMap<String, Survey>>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Listening {
    /// This server's, if it has one, and nats-server's.
    domains: BTreeSet<String>,
    /// By the tenant's index.
    subscriptions: BTreeMap<usize, Vec<InternalSubscription>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Survey {
    Asking { since: i64 },
    Overdue,
    WithoutJetStream,
    Done,
}

#[derive(Default)]
struct Open {
    last_number: u64,
    askers: BTreeMap<u64, (Arc<Tenant>, Box<[u8]>)>,
}

#[derive(Deserialize)]
struct Statsz {
    server: Surveyed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Surveyed {
    cluster: String,
    domain: String,
    jetstream: bool,
}

impl Bridge {
    pub fn open(context: &Arc<Context>) -> Option<Arc<Self>> {
        let (system, prefix) = (context.system.as_ref()?.account.clone(), format!("_INBOX.{}.", unique_id()));
        let bridge = Arc::new_cyclic(|bridge| {
            let inbox = context.router.register_inbox(Arc::new(Door(bridge.clone())));
            let _answers = system.subscribe(format!("{prefix}*").as_bytes(), &[], &inbox, ANSWERS);
            let domains = context.options.domain.iter().cloned().collect();
            let (listening, (surveys, open)) =
                (Listening { domains, ..Listening::default() }.into(), Default::default());
            Self { context: context.clone(), system, inbox, prefix, _answers, listening, surveys, open }
        });
        context.router.watch_accounts(Arc::<Self>::downgrade(&bridge));
        Some(bridge)
    }

    fn subscribe(&self, tenant: &Tenant, domain: &str) -> InternalSubscription {
        let (filter, tag) = (format!("$JS.{domain}.API.>"), tenant.index as u64);
        tenant.account.subscribe_with_spread(
            filter.as_bytes(),
            b"_sys_",
            &[],
            Spread::LocalFirst,
            &self.inbox,
            tag,
        )
    }

    /// Asks nats-servers for their domain until they have answered, since their gateways do not tell it.
    pub fn survey(&self, view: &GatewayView) {
        let (mut surveys, now, mut silent) = (self.surveys.lock(), steady(), Vec::new());
        let clusters =
            || view.clusters.iter().filter(|cluster| !cluster.is_gannet).map(|cluster| &cluster.name);
        surveys.retain(|known, _| clusters().any(|name| name == known));
        for name in clusters() {
            let survey = surveys.entry(name.clone()).or_insert(Survey::Asking { since: now });
            if matches!(*survey, Survey::Asking { since } if since + SURVEY_PATIENCE <= now) {
                log::warn!(
                    "JetStream cannot reach the streams of nats-server cluster {name:?}, which does not answer in \
                     account {:?}. Give both sides the same system_account",
                    self.system.name()
                );
                *survey = Survey::Overdue;
            }
            silent.extend(matches!(survey, Survey::Asking { .. } | Survey::Overdue).then_some(name));
        }
        drop(surveys);
        for name in silent {
            let (subject, reply) = (b"$SYS.REQ.SERVER.PING", format!("{}{SURVEY}", self.prefix));
            let filter = serde_json::json!({ "cluster": name }).to_string();
            let ping = Message { subject, reply: reply.as_bytes(), headers: b"", payload: filter.as_bytes() };
            let mut publisher = self.context.router.publisher();
            publisher.publish(&self.system, subject, ping);
            publisher.flush();
        }
    }

    fn take_survey(&self, Surveyed { cluster, domain, jetstream }: Surveyed) {
        match self.surveys.lock().get_mut(&cluster).filter(|survey| **survey != Survey::Done) {
            Some(survey) if jetstream => *survey = Survey::Done,
            Some(survey) => return *survey = Survey::WithoutJetStream,
            None => return,
        }
        let own = self.context.options.domain.as_deref().unwrap_or_default();
        if own.is_empty() || domain == own {
            log::warn!(
                "JetStream has no domain of its own, so the clients of nats-server cluster {cluster:?} cannot reach \
                 its streams. Set a jetstream.domain that is not nats-server's"
            );
        }
        if !self.context.has_own_acks() {
            log::warn!(
                "JetStream shares its ack subjects with nats-server cluster {cluster:?}, so consumers of one name on \
                 streams of one name take each other's acks. Set jetstream.domain and feature_flags.js_ack_fc_v2"
            );
        }
        let domain = if domain.is_empty() || domain == own { cluster.clone() } else { domain };
        let is_a_token = !domain.contains(|c: char| c.is_whitespace() || ".*>".contains(c));
        let Listening { domains, subscriptions } = &mut *self.listening.lock();
        if is_a_token && domains.insert(domain.clone()) {
            for (&index, subscriptions) in subscriptions {
                subscriptions.push(self.subscribe(&self.context.tenants.at(index), &domain));
            }
            log::info!(
                "JetStream reaches the streams of nats-server cluster {cluster:?} as domain {domain:?}"
            );
        }
    }

    fn take_request(
        &self,
        publisher: &mut Publisher,
        tenant: Arc<Tenant>,
        batch: &Batch,
        request: Message<'_>,
    ) {
        let parts: Vec<_> = request.subject.splitn(4, |&byte| byte == b'.').collect();
        let [b"$JS", domain, b"API", rest] = parts[..] else { return };
        let starts_with = |prefixes: [&[u8]; 2]| prefixes.iter().any(|prefix| rest.starts_with(prefix));
        let subject = &[if starts_with(BUCKETS) { &b""[..] } else { b"$JS.API." }, rest].concat();
        let plain = Message { subject, ..request };
        let delivery = match () {
            () if domain == tenant.domain.as_bytes() => publisher.publish(&tenant.account, subject, plain),
            () if starts_with(BUCKETS) || starts_with(DIRECT) => {
                publisher.publish_abroad(&tenant.account, plain)
            }
            () => self.ask(publisher, &tenant, batch, plain),
        };
        if delivery == Delivery::Nobody {
            tenant.reply(publisher, request.reply, NO_RESPONDERS, b"");
        }
    }

    fn ask(
        &self,
        publisher: &mut Publisher,
        tenant: &Arc<Tenant>,
        batch: &Batch,
        request: Message<'_>,
    ) -> Delivery {
        // The header decides whose streams are meant, so none of the client's own is passed on.
        let caller = tenant.client_info(b"", || Sender::of(batch, self.context.router.server_name()));
        let mut caller = serde_json::json!(caller);
        // nats-server places a stream only in the caller's cluster or in one of its alternates.
        let surveys = self.surveys.lock();
        let clusters = Vec::from_iter(
            surveys.iter().filter(|(_, survey)| **survey == Survey::Done).map(|(name, _)| name),
        );
        if let Some((first, others)) = clusters.split_first() {
            (caller["cluster"], caller["alts"]) = (serde_json::json!(first), serde_json::json!(others));
        }
        drop(surveys);
        let mut block = format!("NATS/1.0\r\n{CALLER}: {caller}\r\n").into_bytes();
        for (name, value) in headers::iter(request.headers) {
            if !name.trim_ascii().eq_ignore_ascii_case(CALLER.as_bytes()) {
                block.extend([name, b": ", value, b"\r\n"].concat());
            }
        }
        block.extend(b"\r\n");
        let mut open = self.open.lock();
        open.last_number += 1;
        let number = open.last_number;
        open.askers.insert(number, (tenant.clone(), request.reply.into()));
        if open.askers.len() > MOST_OPEN {
            open.askers.pop_first();
        }
        drop(open);
        let reply = format!("{}{number}", self.prefix);
        publisher
            .publish_abroad(&self.system, Message { reply: reply.as_bytes(), headers: &block, ..request })
    }

    fn take_answer(&self, publisher: &mut Publisher, answer: Message<'_>) -> Option<()> {
        let last = str::from_utf8(answer.subject).ok()?.strip_prefix(&self.prefix)?;
        if last == SURVEY {
            self.take_survey(serde_json::from_slice::<Statsz>(answer.payload).ok()?.server);
        } else {
            let (tenant, reply) = self.open.lock().askers.remove(&last.parse().ok()?)?;
            tenant.reply(publisher, &reply, answer.headers, answer.payload);
        }
        Some(())
    }
}

impl AccountWatcher for Bridge {
    fn put(&self, account: &Arc<Account>, _: &Unsettled) {
        let Some(tenant) = self.context.tenants.enrol(account) else { return };
        let Listening { domains, subscriptions } = &mut *self.listening.lock();
        let subscribe = || domains.iter().map(|domain| self.subscribe(&tenant, domain)).collect();
        subscriptions.entry(tenant.index).or_insert_with(subscribe);
    }

    fn removed(&self, account: &Arc<Account>) {
        if let Some(tenant) = self.context.tenants.get(account.name()) {
            self.listening.lock().subscriptions.remove(&tenant.index);
        }
    }
}

struct Door(Weak<Bridge>);

impl Inbox for Door {
    fn accept(&self, batch: Batch, publisher: &mut Publisher) {
        let Some(bridge) = self.0.upgrade() else { return };
        for (tag, message) in batch.iter() {
            match tag {
                ANSWERS => _ = bridge.take_answer(publisher, message),
                index => {
                    bridge.take_request(publisher, bridge.context.tenants.at(index as usize), &batch, message)
                }
            }
        }
    }

    fn is_congested(&self) -> bool {
        false
    }
}
