//! Publishes from a network thread on behalf of a connection that is no NATS client.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;

use gannet_wire::{Message, Publish};
use tokio::sync::oneshot;

use crate::account::Account;
use crate::inbox::Receipt;
use crate::laggards::Laggards;
use crate::publisher::{Delivery, Origin, Publisher};
use crate::shared::Shared;

thread_local! {
    static PUBLISHER: Cell<Option<Box<Publisher>>> = const { Cell::new(None) };
}

/// What a sender should wait for before it sends more.
pub type Settling = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Borrows its thread's publisher, so it must be finished before its task waits.
pub struct Relay {
    shared: Arc<Shared>,
    publisher: Box<Publisher>,
    laggards: Laggards,
    receipt: Option<(Receipt, oneshot::Receiver<()>)>,
    has_crossed: bool,
}

impl Relay {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        let kept = PUBLISHER.take().filter(|publisher| publisher.belongs_to(shared));
        let publisher = kept.unwrap_or_else(|| Box::new(Publisher::new(shared.clone())));
        Self {
            shared: shared.clone(),
            publisher,
            laggards: Laggards::default(),
            receipt: None,
            has_crossed: false,
        }
    }

    /// Has [`Relay::finish`] also wait until the streams that take a message have it on disk, or have
    /// refused it.
    pub fn confirmed(mut self) -> Self {
        let (sender, dropped) = oneshot::channel();
        self.receipt = Some((Receipt::new(sender), dropped));
        self
    }

    #[inline]
    pub fn publish(&mut self, account: &Arc<Account>, message: Message<'_>) {
        self.publisher.relay(account, &Publish { message, verbatim: None }, Origin::Server);
        if self.publisher.is_full() {
            self.flush();
        }
    }

    /// As [`Relay::publish`], for the server's own few messages. False if nobody listens.
    pub fn offer(&mut self, account: &Arc<Account>, message: Message<'_>) -> bool {
        self.publisher.publish(account, message.subject, message) != Delivery::Nobody
    }

    /// Whether a message has gone to another server.
    pub fn has_crossed(&self) -> bool {
        self.has_crossed || self.publisher.has_staged_for_links()
    }

    fn flush(&mut self) {
        self.has_crossed = self.has_crossed();
        if let Some((receipt, _)) = &self.receipt {
            self.publisher.ask_for(receipt);
        }
        self.publisher.flush_noting(&mut self.laggards);
    }

    pub fn finish(mut self) -> Option<Settling> {
        self.flush();
        let Self { shared, publisher, laggards, receipt, .. } = self;
        PUBLISHER.set(Some(publisher));
        let dropped = receipt.filter(|(receipt, _)| receipt.is_out()).map(|(_, dropped)| dropped);
        if laggards.is_empty() && dropped.is_none() {
            return None;
        }
        Some(Box::pin(async move {
            laggards.wait(&shared).await;
            if let Some(dropped) = dropped {
                _ = dropped.await;
            }
        }))
    }
}
