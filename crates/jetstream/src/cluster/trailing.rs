//! Finds out that the other servers have taken in all that this one has sent over its routes.
//!
//! A trailer goes over each route and gateway, in the system account, and is answered over JetStream's link.

use std::cell::LazyCell;
use std::sync::{Arc, Weak};

use gannet_replica::Node;
use gannet_router::{Batch, Inbox, InternalSubscription, Message, Publisher};
use gannet_store::{decode, encode};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Asking;
use crate::context::Context;
use crate::worker;

/// No client can publish on it. The receiver's id follows.
const PREFIX: &str = "$NRG.TRAIL.";

/// It is a wire format between releases.
#[derive(Serialize, Deserialize)]
struct Trailer<'a> {
    from: Node,
    number: u64,
    /// The account whose streams must have on disk what they were sent.
    account: Option<&'a str>,
    /// Over a gateway subscriptions take another way, so the receiver waits for this too.
    mark: Option<u64>,
}

/// A trailer that is lost with its route is never answered, so its sender forgets it by itself.
struct Sent(Arc<Context>, Node, u64);

impl Drop for Sent {
    fn drop(&mut self) {
        self.0.cluster.take_answer(self.1, self.2, None);
    }
}

impl Context {
    /// Ends when each server that is up has answered or gone down.
    pub(crate) fn trail(self: &Arc<Self>, account: Option<&str>) -> impl Future<Output = ()> + use<> {
        let (sender, all_dropped) = oneshot::channel::<()>();
        let (sender, mut relay, mut sent) = (Arc::new(sender), self.router.relay(), Vec::new());
        let mark = LazyCell::new(|| self.tenants.homeward.mark());
        for (system, node) in self.system.iter().cycle().zip(self.cluster.others()) {
            let sender = sender.clone();
            let number = self.cluster.await_answer(node, Asking::new(move |_| drop(sender)));
            let (trailer, subject) = (Sent(self.clone(), node, number), format!("{PREFIX}{node}"));
            let mark = (account.is_none() && self.cluster.is_remote(node)).then(|| *mark).flatten();
            let payload = &encode(&Trailer { from: self.cluster.node(), number, account, mark });
            let message = Message { subject: subject.as_bytes(), payload, ..Message::default() };
            if relay.offer(&system.account, message) {
                sent.push(trailer);
            }
        }
        drop(relay.finish());
        async move {
            _ = all_dropped.await;
            drop(sent);
        }
    }

    /// Its inbox is registered after the workers', and so gets a read's batch after theirs.
    pub(super) fn take_trailers(self: &Arc<Self>) -> Option<InternalSubscription> {
        let inbox = self.router.register_inbox(Arc::new(Door(Arc::downgrade(self), Handle::current())));
        let subject = format!("{PREFIX}{}", self.cluster.node());
        Some(self.system.as_ref()?.account.subscribe(subject.as_bytes(), &[], &inbox, 0))
    }
}

struct Door(Weak<Context>, Handle);

impl Inbox for Door {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        let Some(context) = self.0.upgrade() else { return };
        for Trailer { from, number, account, mark } in
            batch.iter().filter_map(|(_, sent)| decode(sent.payload).ok())
        {
            let answer = Arc::new(Arrived(context.clone(), from, number));
            if let Some(tenant) = account.and_then(|name| context.tenant(name)) {
                for worker in &context.workers {
                    worker.post(worker::Mail::AfterPublishes(tenant.index, answer.clone()));
                }
            }
            if let Some(mark) = mark {
                self.1.spawn(async move { answer.0.await_mark(mark).await });
            }
        }
    }

    fn is_congested(&self) -> bool {
        false
    }
}

/// Answers when the last thread lets go of it.
struct Arrived(Arc<Context>, Node, u64);

impl Drop for Arrived {
    fn drop(&mut self) {
        self.0.cluster.tell(self.1, self.2, None);
    }
}
