//! Stores what NATS clients publish with `Nmqtt-Pub` or `Nmqtt-Retain`. Core subscribers have had it already.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gannet_reason::{Code, Refusal};
use gannet_router::{Batch, Inbox, InboxHandle, Publisher, Router};
use gannet_wire::Message;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::fault::{Failure, Fault};
use crate::headers::Marks;
use crate::round::Round;
use crate::stores::Store;
use crate::tenant::Tenant;

/// The most that may wait for the disk in one account. Publishers are slowed down from a quarter of it.
const MOST_BYTES: usize = 128 << 20;
/// A round takes no further batch once it has this much, so that it fits through the line to a hub.
const ROUND_BYTES: usize = 4 << 20;

/// One account's messages on their way to the streams.
#[derive(Default)]
pub(crate) struct Queue {
    batches: Mutex<VecDeque<Batch>>,
    bytes: AtomicUsize,
    has_news: Notify,
}

impl Queue {
    fn next_batch(&self) -> Option<Batch> {
        self.batches.lock().pop_front()
    }
}

/// Brings an account's messages to its tenant, if it has one, as long as this is kept.
pub(crate) struct Tap {
    door: Arc<Door>,
    /// What the account is to be tapped with.
    pub inbox: InboxHandle,
}

impl Tap {
    pub fn new(router: &Router) -> Self {
        let door = Arc::new(Door::default());
        Self { inbox: router.register_inbox(door.clone()), door }
    }

    pub fn tenant(&self) -> Option<Arc<Tenant>> {
        self.door.tenant()
    }

    pub fn replace(&self, tenant: Option<Arc<Tenant>>) -> Option<Arc<Tenant>> {
        std::mem::replace(&mut self.door.0.write(), tenant)
    }
}

#[derive(Default)]
struct Door(RwLock<Option<Arc<Tenant>>>);

impl Door {
    fn tenant(&self) -> Option<Arc<Tenant>> {
        self.0.read().clone()
    }
}

impl Inbox for Door {
    fn accept(&self, batch: Batch, replies: &mut Publisher) {
        let Some(tenant) = self.tenant() else { return };
        let waiting = tenant.bridge.bytes.load(Relaxed);
        if waiting < MOST_BYTES {
            tenant.activate();
            tenant.bridge.bytes.fetch_add(batch.bytes(), Relaxed);
            tenant.bridge.batches.lock().push_back(batch);
            return tenant.bridge.has_news.notify_one();
        }
        let refusal = Refusal::new(Code::StreamTooManyRequests)
            .cause("messages for MQTT come faster than the disk takes them")
            .limit("bytes waiting", MOST_BYTES as u64, waiting as u64)
            .fix("publish with Nmqtt-Confirm and wait for the answers, and check the disk");
        let headers = &refuse(&tenant, Failure::Refused(Store::Messages, refusal));
        for (_, message) in batch.iter() {
            if let Some(to) = confirmation_subject(message, &Marks::read(message.headers)) {
                replies.publish(
                    &tenant.account,
                    &to,
                    Message { subject: &to, headers, ..Message::default() },
                );
            }
        }
    }

    fn is_congested(&self) -> bool {
        self.0.read().as_ref().is_some_and(|tenant| tenant.bridge.bytes.load(Relaxed) > MOST_BYTES / 4)
    }
}

fn confirmation_subject(message: Message<'_>, marks: &Marks<'_>) -> Option<Box<[u8]>> {
    (marks.wants_confirmation && !message.reply.is_empty()).then(|| message.reply.into())
}

/// Logs a failure, and gives the headers that tell a publisher of it.
fn refuse(tenant: &Tenant, failure: Failure) -> Vec<u8> {
    let refusal = match &failure {
        Failure::Refused(_, refusal) => refusal.clone(),
        other => Refusal::new(Code::StreamStoreFailed).cause(other).fix("see /healthz, and publish it again"),
    };
    tenant
        .broker
        .report(format_args!("A NATS message in account {:?}", tenant.name()), &Fault::Store(failure));
    refusal.status_block(503, "Not Stored")
}

pub(crate) async fn run(tenant: Arc<Tenant>) {
    loop {
        let (mut round, mut bytes) = (Round::default(), 0);
        while bytes < ROUND_BYTES
            && let Some(batch) = tenant.bridge.next_batch()
        {
            bytes += batch.bytes();
            batch.iter().for_each(|(_, message)| add(&tenant, &mut round, message));
        }
        if bytes == 0 {
            tenant.bridge.has_news.notified().await;
            continue;
        }
        let outcomes = round.commit(tenant.clone()).await;
        tenant.bridge.bytes.fetch_sub(bytes, Relaxed);
        let mut relay = tenant.broker.router.relay();
        for ((to, invalid), outcome) in outcomes {
            let headers =
                &outcome.err().or(invalid).map_or_else(Vec::new, |failure| refuse(&tenant, failure));
            if let Some(subject) = &to {
                relay.publish(&tenant.account, Message { subject, headers, ..Message::default() });
            }
        }
        drop(relay.finish());
    }
}

/// Who is to hear of a message, and why it was not even offered.
type Sequel = (Option<Box<[u8]>>, Option<Failure>);

fn add(tenant: &Tenant, round: &mut Round<Sequel>, message: Message<'_>) {
    let marks = Marks::read(message.headers);
    let is_a_topic =
        gannet_subject::is_valid_subject(message.subject) && str::from_utf8(message.subject).is_ok();
    let problem = match () {
        () if !marks.is_kept() && marks.wants_confirmation => {
            Some("the message asks for neither QoS 1 or 2 nor retain")
        }
        () if !marks.is_kept() => return,
        () if !is_a_topic => Some("the subject has a wildcard or an empty token, or is not UTF-8"),
        () => None,
    };
    let invalid = problem.map(|cause| {
        let refusal = Refusal::new(Code::BadRequest).cause(cause);
        Failure::Refused(
            Store::Messages,
            refusal.fix("publish to a plain subject, with Nmqtt-Pub: 1 or Nmqtt-Retain: true"),
        )
    });
    if invalid.is_none() {
        round.store(tenant, message, &marks, None);
    }
    round.then((confirmation_subject(message, &marks), invalid));
}
