//! Connections and accounts in figures, each at one moment.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{CloseReason, Facts, Protocol, SubscriptionRef, SubscriptionReport};
use crate::client::{Client, Peer};
use crate::shared::Traffic;
use crate::{Account, LinkGauge, Router};

/// How much of a closed connection's subscriptions is remembered; about a hundred of the usual length.
const REMEMBERED_BYTES: usize = 12 << 10;

/// Messages, and the bytes of their headers and payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub messages: u64,
    pub bytes: u64,
}

impl From<&Traffic> for Flow {
    fn from(traffic: &Traffic) -> Self {
        Self { messages: traffic.messages.get(), bytes: traffic.bytes.get() }
    }
}

impl AddAssign for Flow {
    fn add_assign(&mut self, more: Self) {
        (self.messages, self.bytes) = (self.messages + more.messages, self.bytes + more.bytes);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Closed {
    pub at: SystemTime,
    pub reason: CloseReason,
}

#[derive(Clone)]
pub(super) enum Source {
    Open(Arc<Client>),
    Link(LinkGauge),
    Remembered(Arc<[SubscriptionReport]>),
}

/// Making one allocates nothing.
#[derive(Clone)]
pub struct ConnectionReport {
    pub id: u64,
    pub address: SocketAddr,
    pub start: SystemTime,
    /// Its last message in either direction, subscription or login.
    pub last_activity: SystemTime,
    pub round_trip: Option<Duration>,
    /// The bytes that its socket has not taken yet.
    pub pending: usize,
    /// From it, and to it.
    pub received: Flow,
    pub sent: Flow,
    /// How often it has held up a publisher.
    pub stalls: u64,
    pub subscriptions: usize,
    pub facts: Arc<Facts>,
    pub closed: Option<Closed>,
    pub(super) source: Source,
}

impl ConnectionReport {
    pub(super) fn if_open(client: &Arc<Client>) -> Option<Self> {
        let is_open = !client.ledger.notes.lock().is_closed;
        is_open.then(|| Self::of(client))
    }

    pub(super) fn of(client: &Arc<Client>) -> Self {
        let (ledger, pending, own) =
            (&client.ledger, client.outbox.pending(), client.subscriptions.lock().len());
        let notes = ledger.notes.lock();
        Self {
            id: client.peer.id,
            address: client.peer.address,
            start: ledger.start,
            last_activity: ledger.last_activity(),
            round_trip: notes.round_trip,
            pending,
            received: (&ledger.received).into(),
            sent: (&ledger.sent).into(),
            stalls: ledger.stalls.get(),
            subscriptions: own + notes.roll().count(),
            facts: notes.facts.clone(),
            closed: None,
            source: Source::Open(client.clone()),
        }
    }

    pub(super) fn of_stranger(Peer { id, address, .. }: Peer) -> Self {
        let (round_trip, pending, received, sent, stalls, subscriptions, facts, closed) = Default::default();
        let (start, source) = (SystemTime::now(), Source::Remembered(Arc::default()));
        let last_activity = start;
        Self {
            id,
            address,
            start,
            last_activity,
            round_trip,
            pending,
            received,
            sent,
            stalls,
            subscriptions,
            facts,
            closed,
            source,
        }
    }

    pub(super) fn close(self, reason: CloseReason) -> Self {
        let mut room = REMEMBERED_BYTES;
        let fits = |each: &SubscriptionReport| {
            let bytes = size_of_val(each) + each.subject.len() + each.queue.len() + each.sid.len();
            room.checked_sub(bytes).map(|rest| room = rest).is_some()
        };
        let kept = self.live_subscriptions().iter().map(SubscriptionRef::report).take_while(fits).collect();
        Self {
            closed: Some(Closed { at: SystemTime::now(), reason }),
            source: Source::Remembered(kept),
            ..self
        }
    }

    fn live_subscriptions(&self) -> Vec<SubscriptionRef> {
        let Source::Open(client) = &self.source else { return Vec::new() };
        SubscriptionRef::all_of(client)
    }

    /// Those that an open connection has now, or some that a closed one had.
    pub fn subscription_list(&self) -> Vec<SubscriptionReport> {
        match &self.source {
            Source::Open(_) => self.live_subscriptions().iter().map(SubscriptionRef::report).collect(),
            Source::Link(gauge) => gauge.interest().into_iter().flat_map(|(_, list)| list).collect(),
            Source::Remembered(list) => list.to_vec(),
        }
    }
}

/// An account's clients and leaf nodes on this server. The traffic includes those that have gone.
#[derive(Clone, Debug, Default)]
pub struct AccountReport {
    pub name: String,
    pub connections: usize,
    /// Those inside the server and those of peers included.
    pub subscriptions: usize,
    pub received: Flow,
    pub sent: Flow,
    /// The router knows only of those that have gone. Their traffic is part of the above.
    pub leaves: usize,
    pub received_from_leaves: Flow,
    pub sent_to_leaves: Flow,
    pub slow_consumers: u64,
}

impl AccountReport {
    /// Adds a closed connection, or a leaf node.
    pub fn add(&mut self, connection: &ConnectionReport) {
        if connection.facts.protocol == Protocol::Leaf {
            self.leaves += usize::from(connection.closed.is_none());
            self.received_from_leaves += connection.received;
            self.sent_to_leaves += connection.sent;
        }
        self.received += connection.received;
        self.sent += connection.sent;
        self.slow_consumers +=
            u64::from(connection.closed.is_some_and(|closed| closed.reason.is_slow_consumer()));
    }
}

impl Router {
    /// The open ones, in no order.
    pub fn connections(&self) -> Vec<ConnectionReport> {
        self.shared.clients.snapshot().iter().filter_map(ConnectionReport::if_open).collect()
    }

    /// The last `max_closed_clients`, in the order of their closing.
    pub fn closed_connections(&self) -> Vec<ConnectionReport> {
        self.shared
            .census
            .past
            .lock()
            .connections
            .iter()
            .map(|report| ConnectionReport::clone(report))
            .collect()
    }

    /// It looks at each connection, so that messages need no counter in common.
    pub fn reports_of(&self, accounts: &[Arc<Account>]) -> Vec<AccountReport> {
        let clients = self.shared.clients.snapshot();
        let places: HashMap<_, _> =
            accounts.iter().enumerate().map(|(place, each)| (each.name(), place)).collect();
        let past = self.shared.census.past.lock();
        let so_far = |account: &Arc<Account>| AccountReport {
            name: account.name().into(),
            subscriptions: account.subscription_count(),
            ..past.accounts.get(account.name()).cloned().unwrap_or_default()
        };
        let mut reports: Vec<_> = accounts.iter().map(so_far).collect();
        for Client { ledger, .. } in clients.iter().map(Arc::as_ref) {
            let notes = ledger.notes.lock();
            let account = notes.facts.account.as_deref().filter(|_| !notes.is_closed);
            let Some(&place) = account.and_then(|name| places.get(name)) else { continue };
            reports[place].connections += 1;
            reports[place].received += (&ledger.received).into();
            reports[place].sent += (&ledger.sent).into();
        }
        reports
    }
}
