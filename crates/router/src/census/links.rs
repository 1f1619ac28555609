//! Links to other servers in the form of connections. Leaf nodes are listed, announced and remembered as clients are.

use std::net::SocketAddr;
use std::sync::Arc;

use super::reports::Source;
use super::{CloseReason, ConnectionEvent, ConnectionReport, Facts, Flow};
use crate::client::Peer;
use crate::{LinkGauge, Router};

impl ConnectionReport {
    /// One that has just begun, and has done nothing.
    pub fn of_caller(id: u64, address: SocketAddr, facts: Facts) -> Self {
        Self { facts: facts.into(), ..Self::of_stranger(Peer { id, address, forwarded_for: None }) }
    }

    /// With the traffic and the subscriptions of a link.
    pub fn gauged_by(self, gauge: &LinkGauge) -> Self {
        let stats = gauge.stats();
        Self {
            pending: stats.pending_size,
            received: Flow { messages: stats.in_msgs, bytes: stats.in_bytes },
            sent: Flow { messages: stats.out_msgs, bytes: stats.out_bytes },
            subscriptions: stats.subscriptions,
            source: Source::Link(gauge.clone()),
            ..self
        }
    }
}

impl Router {
    pub fn note_leaf_connected(&self, report: ConnectionReport) {
        self.shared.census.emit(ConnectionEvent::Connected(report.into()));
    }

    /// For one that was refused too. The reason is in nats-server's words.
    pub fn note_leaf_closed(&self, report: ConnectionReport, reason: &'static str) {
        self.shared.remember(Arc::new(report.close(CloseReason::OfLeaf(reason))), || {});
    }
}
