//! What a tenant has to do with other servers: its peers, its hub and its leaves.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{OptionFuture, join};
use gannet_jetstream::StreamHandle;
use gannet_stream::errand::{Epoch, Errand};

use super::Tenant;
use crate::hub::Borrower;
use crate::hub::frame::Status;
use crate::stores::Store;

/// One stream, wherever it is. It never comes to stand for a later stream of the same name.
#[derive(Clone)]
pub(crate) enum Way {
    Here(StreamHandle),
    Hub(Arc<Borrower>, Store, Epoch),
}

impl Way {
    pub fn epoch(&self) -> Epoch {
        match self {
            Self::Here(stream) => stream.epoch(),
            Self::Hub(.., epoch) => *epoch,
        }
    }

    pub fn is_led_here(&self) -> bool {
        matches!(self, Self::Here(stream) if stream.is_led_here())
    }

    /// As [`StreamHandle::send`].
    pub fn send(&self, errand: Errand, pass: Option<u64>) {
        match self {
            Self::Here(stream) => stream.send(errand, pass),
            Self::Hub(hub, store, epoch) => hub.send(*store, *epoch, errand, pass),
        }
    }
}

impl Tenant {
    /// The largest message that the server takes in this account.
    pub fn max_payload(&self) -> usize {
        self.broker.server.max_payload.min(self.account.limits().max_payload.unwrap_or(usize::MAX))
    }

    /// Waits until the peers and the hub know of the subscriptions here, as long as the links take.
    pub async fn spread_interest(&self) {
        if self.is_clustered() {
            _ = tokio::time::timeout(self.broker.options.js_api_timeout, self.trail(false)).await;
        }
    }

    /// True when the peers and the hub have taken in what was sent to them, and with `is_stored` when their
    /// streams have it on disk.
    pub fn trail(&self, is_stored: bool) -> impl Future<Output = bool> + use<> {
        let jetstream = self.broker.jetstream.upgrade();
        let peers = jetstream.map(|jetstream| jetstream.trail_routes(is_stored.then(|| self.name())));
        let hub = self.hub.as_ref().map(|hub| hub.trail(is_stored));
        async { join(OptionFuture::from(peers), OptionFuture::from(hub)).await.1 != Some(false) }
    }

    /// The hub's part of a leaf's [`Tenant::trail`].
    pub fn trail_a_leaf(&self, is_stored: bool) -> impl Future<Output = ()> + use<> {
        let jetstream = self.broker.jetstream.upgrade().filter(|_| is_stored);
        let here = OptionFuture::from(jetstream.map(|jetstream| jetstream.after_publishes(self.name())));
        let peers = self.trail(is_stored);
        async { _ = join(here, peers).await }
    }

    /// Posts an errand with the leaf's own pass, if the gate is open to this very stream.
    pub fn send_for_a_leaf(&self, store: Store, epoch: Epoch, errand: Errand, pass: Option<u64>) {
        let gate = &self.gates.lock()[store as usize];
        if let Some(stream) = gate.stream.as_ref().filter(|own| gate.is_open && own.epoch() == epoch) {
            stream.send(errand, pass);
        }
    }

    /// The streams as leaves are told of them. Losses are counted from `first_loss`.
    pub fn status(&self, first_loss: u64) -> Status {
        let is_migrating = *self.is_migrating.borrow();
        let gates = self.gates.lock();
        Status {
            epochs: gates.each_ref().map(|gate| gate.stream.as_ref().map(Way::epoch)),
            troubles: gates.each_ref().map(|gate| gate.trouble.clone().filter(|_| !gate.is_leaderless)),
            losses: first_loss.wrapping_add(gates[Store::Sessions as usize].closings),
            is_migrating,
            has_neighbours: self.has_neighbours.load(Relaxed),
        }
    }
}
