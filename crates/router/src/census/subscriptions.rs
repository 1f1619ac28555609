//! Subscriptions as monitoring lists them.

use std::collections::HashMap;
use std::sync::Arc;

use gannet_subject::covers;

use crate::client::{Client, Kind};
use crate::subscription::{Subscription, Target};
use crate::values::text;
use crate::{Account, InternalSubscription, Router};

#[derive(Clone, Debug)]
pub struct SubscriptionReport {
    pub subject: String,
    /// Empty for a plain subscription.
    pub queue: String,
    /// Empty unless a NATS client has chosen it.
    pub sid: String,
    /// Counted only for a NATS client.
    pub delivered: u64,
    pub limit: Option<u64>,
    /// 0 inside the server.
    pub connection: u64,
}

/// A subscription that can be sorted without a copy of its texts.
pub struct SubscriptionRef {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) connection: u64,
}

impl SubscriptionRef {
    pub(super) fn all_of(client: &Client) -> Vec<Self> {
        let of_client = |subscription| Self { subscription, connection: client.peer.id };
        let mut all: Vec<_> = client.subscriptions.lock().iter().cloned().map(of_client).collect();
        all.extend(client.ledger.notes.lock().roll().map(of_client));
        all
    }

    /// What they are listed by.
    pub fn rank(&self) -> impl Ord {
        (self.connection, self.subscription.sid(), &*self.subscription.filter, &*self.subscription.queue)
    }

    pub fn report(&self) -> SubscriptionReport {
        let (subscription, (delivered, limit)) = (&self.subscription, self.subscription.tickets());
        SubscriptionReport {
            subject: text(&subscription.filter),
            queue: text(&subscription.queue),
            sid: text(subscription.sid()),
            delivered,
            limit: Some(limit).filter(|limit| (1..u64::MAX).contains(limit)),
            connection: self.connection,
        }
    }
}

/// Where a visitor enters the subscriptions inside the server that are really its own.
pub struct SubscriptionRoll(pub(crate) Arc<Client>);

impl SubscriptionRoll {
    /// It is listed for as long as it lives.
    pub fn enter(&self, guard: InternalSubscription) -> InternalSubscription {
        self.0.ledger.note_subscription(&guard.subscription);
        guard
    }
}

impl Router {
    /// Those on this server and its leaf links, or of them the ones that a message to `subject` would reach.
    pub fn subscriptions<'a>(
        &self,
        accounts: &'a [Arc<Account>],
        subject: Option<&[u8]>,
    ) -> Vec<(SubscriptionRef, &'a Account)> {
        let (mut found, mut visitors) = (Vec::new(), HashMap::new());
        for client in self.shared.clients.snapshot().iter().filter(|client| client.kind == Kind::Visitor) {
            visitors
                .extend(client.ledger.notes.lock().roll().map(|each| (Arc::as_ptr(&each), client.peer.id)));
        }
        for account in accounts {
            // The trie's lock holds up whoever subscribes, so nothing more is done under it.
            let mut all = Vec::new();
            account.subscriptions.visit_all(|subscription| all.push(subscription.clone()));
            for subscription in
                all.into_iter().filter(|each| subject.is_none_or(|it| covers(&each.filter, it)))
            {
                let connection = match &subscription.target {
                    Target::Client(client) => client.peer.id,
                    Target::Inbox(_) => visitors.get(&Arc::as_ptr(&subscription)).copied().unwrap_or(0),
                    Target::Remote(leaf) if subscription.casts_shadows() => leaf.neighbour.client.peer.id,
                    _ => continue,
                };
                found.push((SubscriptionRef { subscription, connection }, &**account));
            }
        }
        found
    }
}
