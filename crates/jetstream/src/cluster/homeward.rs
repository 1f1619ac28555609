//! Brings an API answer from another cluster to the server that took the request, which gives it to the client.
//!
//! Over gateways, subscriptions travel on other connections than messages. An answer that was simply published
//! could come before the client's subscription to it is known. And one that says a stream or a consumer exists could
//! overtake that one's subscriptions, so that the client's next request finds no responder. Such an answer therefore
//! waits for a *mark*: a subscription that was made after the others, and travels behind them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use gannet_replica::Node;
use gannet_router::{Account, Batch, Inbox, InboxHandle, InternalSubscription, Message, Publisher, Router};
use gannet_schema::{Reply, SECOND};
use gannet_store::{decode, encode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::context::Context;
use crate::steady;

/// No client can ask for an answer on it. Whether a mark is wanted, the server's id and the client's subject follow.
const REDIRECTED: &str = "$JS.HOME.";
/// No client can publish on these. The receiver's id follows the first, and a random number the second.
const ANSWER_PREFIX: &str = "$NRG.API.HOME.";
const MARK_PREFIX: &str = "$NRG.API.MARK.";
/// A mark is lost with its gateway.
const MARK_PATIENCE: Duration = Duration::from_secs(1);
const MARK_LIFE: i64 = 2 * SECOND;

/// It is a wire format between releases.
#[derive(Serialize, Deserialize)]
struct Answer {
    account: String,
    to: Bytes,
    headers: Bytes,
    payload: Bytes,
    mark: Option<u64>,
}

/// Has the answer to a request go through this server.
pub(crate) fn redirect(reply: &mut Bytes, through: Node, kind: Reply) {
    use Reply::*;
    if !reply.is_empty() && !reply.starts_with(REDIRECTED.as_bytes()) {
        let subscribes =
            matches!(kind, StreamCreate | StreamUpdate | StreamRestore | StreamSnapshot | ConsumerCreate);
        *reply =
            [format!("{REDIRECTED}{}.{through}.", u8::from(subscribes)).as_bytes(), reply].concat().into();
    }
}

/// The answering server's part.
pub(crate) struct Homeward {
    own: String,
    system: Option<Arc<Account>>,
    inbox: InboxHandle,
    /// Each with the time at which it was made.
    marks: Mutex<VecDeque<(i64, InternalSubscription)>>,
}

impl Homeward {
    pub fn new(router: &Router, own: Node, system_account: Option<&str>) -> Self {
        let system = system_account.and_then(|name| router.account(name));
        Self {
            own: own.to_string(),
            system,
            inbox: router.register_inbox(Arc::new(Changes::default())),
            marks: Mutex::default(),
        }
    }

    /// Gives the subject to publish the answer on, unless another server is to do that.
    pub fn send<'a>(
        &self,
        publisher: &mut Publisher,
        account: &str,
        Message { subject, headers, payload, .. }: Message<'a>,
    ) -> Option<&'a [u8]> {
        let parts =
            subject.strip_prefix(REDIRECTED.as_bytes()).map(|rest| rest.splitn(3, |&byte| byte == b'.'));
        let (Some(&[wants_mark, node, to]), Some(system)) =
            (parts.map(Vec::from_iter).as_deref(), &self.system)
        else {
            return Some(subject);
        };
        if node == self.own.as_bytes() {
            return Some(to);
        }
        let mark = (wants_mark == b"1").then(|| self.mark()).flatten();
        let [to, headers, payload] = [to, headers, payload].map(Bytes::copy_from_slice);
        let subject = &[ANSWER_PREFIX.as_bytes(), node].concat();
        let payload = &encode(&Answer { account: account.to_owned(), to, headers, payload, mark });
        publisher.publish(system, subject, Message { subject, payload, ..Message::default() });
        None
    }

    /// Whoever sees this mark has seen all subscriptions that this server had before.
    pub(super) fn mark(&self) -> Option<u64> {
        let mark = fastrand::u64(..);
        let subject = format!("{MARK_PREFIX}{mark}");
        let subscription = self.system.as_ref()?.subscribe(subject.as_bytes(), &[], &self.inbox, 0);
        self.marks.lock().push_back((steady(), subscription));
        Some(mark)
    }

    pub(super) fn forget_old_marks(&self) {
        let now = steady();
        while let Some(mark) = { self.marks.lock().pop_front_if(|(time, _)| *time + MARK_LIFE < now) } {
            drop(mark);
        }
    }
}

/// Takes no messages, and tells of changes in the interest that is watched.
#[derive(Default)]
struct Changes(watch::Sender<()>);

impl Inbox for Changes {
    fn accept(&self, _: Batch, _: &mut Publisher) {}

    fn is_congested(&self) -> bool {
        false
    }

    fn interest_changed(&self, _tag: u64) {
        self.0.send_replace(());
    }
}

impl Context {
    /// It must be called within the runtime.
    pub(super) fn take_answers(self: &Arc<Self>) -> Option<InternalSubscription> {
        let system = &self.system.as_ref().filter(|_| self.cluster.own.server.has_gateways)?.account;
        let inbox = self.router.register_inbox(Arc::new(Door(Arc::downgrade(self), Handle::current())));
        Some(system.subscribe(format!("{ANSWER_PREFIX}{}", self.cluster.node()).as_bytes(), &[], &inbox, 0))
    }

    fn hand_over(&self, publisher: &mut Publisher, Answer { account, to, headers, payload, .. }: &Answer) {
        self.tenants.get(account).inspect(|tenant| tenant.reply(publisher, to, headers, payload));
    }

    pub(super) async fn await_mark(&self, mark: u64) {
        let Some(system) = self.system.as_ref().map(|system| &system.account) else { return };
        let (changes, subject) = (Arc::new(Changes::default()), format!("{MARK_PREFIX}{mark}"));
        let (mut changed, inbox) = (changes.0.subscribe(), self.router.register_inbox(changes));
        let _watch = system.watch_interest(subject.as_bytes(), &inbox, 0);
        let mut publisher = self.router.publisher();
        let arrival = async {
            while !publisher.interest(system, subject.as_bytes()).by_name(b"")
                && changed.changed().await.is_ok()
            {}
        };
        _ = tokio::time::timeout(MARK_PATIENCE, arrival).await;
    }

    async fn hand_over_after(self: Arc<Self>, mark: u64, answer: Answer) {
        self.await_mark(mark).await;
        let mut publisher = self.router.publisher();
        self.hand_over(&mut publisher, &answer);
        publisher.flush();
    }
}

struct Door(Weak<Context>, Handle);

impl Inbox for Door {
    fn accept(&self, batch: Batch, replies: &mut Publisher) {
        // It names any account, so only another server may send it.
        let is_a_servers = |message: &Message<'_>| {
            batch.is_from_route() && message.subject.starts_with(ANSWER_PREFIX.as_bytes())
        };
        let Some(context) = self.0.upgrade() else { return };
        let messages = batch.iter().map(|(_, message)| message).filter(is_a_servers);
        for answer in messages.filter_map(|message| decode::<Answer>(message.payload).ok()) {
            match answer.mark {
                Some(mark) => drop(self.1.spawn(context.clone().hand_over_after(mark, answer))),
                None => context.hand_over(replies, &answer),
            }
        }
    }

    fn is_congested(&self) -> bool {
        false
    }
}
