//! The side of a link that other tasks reach.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::wishes::Wishes;
use crate::census::{SubscriptionRef, SubscriptionReport};
use crate::neighbour::Neighbour;
use crate::shared::Traffic;

/// A link's counters at one moment, named as in `/routez`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    /// A leaf link is numbered among the clients, and a gateway among the routes.
    pub rid: u64,
    pub pending_size: usize,
    pub subscriptions: usize,
    pub in_msgs: u64,
    pub in_bytes: u64,
    pub out_msgs: u64,
    pub out_bytes: u64,
}

#[derive(Default)]
pub(super) struct Inflow {
    pub traffic: Traffic,
    pub wishes: parking_lot::Mutex<Wishes>,
}

#[derive(Clone)]
pub struct LinkGauge {
    pub(super) neighbour: Arc<Neighbour>,
    pub(super) inflow: Arc<Inflow>,
}

impl LinkGauge {
    /// Queues whole lines for the peer.
    pub fn send(&self, lines: &[u8]) {
        self.neighbour.client.outbox.enqueue(lines);
    }

    /// Has [`Conduit::poll_backlog`](super::Conduit::poll_backlog) give `Dismissal::Shutdown`.
    pub fn dismiss(&self) {
        self.neighbour.client.outbox.shut_down();
    }

    /// A queue group without members nearby is served over the gateway with the shortest.
    pub fn set_round_trip(&self, time: Duration) {
        self.neighbour.round_trip.store(time.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub fn stats(&self) -> LinkStats {
        let (client, read) =
            (&self.neighbour.client, |traffic: &Traffic| (traffic.messages.get(), traffic.bytes.get()));
        let (in_msgs, in_bytes) = read(&self.inflow.traffic);
        let (out_msgs, out_bytes) = read(&client.ledger.sent);
        LinkStats {
            rid: client.peer.id,
            pending_size: client.outbox.pending(),
            subscriptions: self.inflow.wishes.lock().granted(),
            in_msgs,
            in_bytes,
            out_msgs,
            out_bytes,
        }
    }

    /// What the peer listens to, by the names of the accounts and in their order.
    pub fn interest(&self) -> Vec<(String, Vec<SubscriptionReport>)> {
        let connection = self.neighbour.client.peer.id;
        let report = |subscription| SubscriptionRef { subscription, connection }.report();
        let mut all = self.inflow.wishes.lock().by_account();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all.into_iter().map(|(account, wishes)| (account, wishes.into_iter().map(report).collect())).collect()
    }
}
