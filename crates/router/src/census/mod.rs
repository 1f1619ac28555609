//! Who is connected, who was, and what they have sent: all that monitoring knows of clients.

mod ledger;
mod links;
mod reason;
mod reports;
mod subscriptions;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use gannet_auth::Identity;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::client::{Client, Peer};
use crate::shared::{Counter, Shared};
use crate::{Account, Router};
pub(crate) use ledger::Ledger;
pub use ledger::{Facts, Protocol};
pub use reason::CloseReason;
pub use reports::{AccountReport, Closed, ConnectionReport, Flow};
pub use subscriptions::{SubscriptionRef, SubscriptionReport, SubscriptionRoll};

/// More events than this are dropped. It has room for all of the usual `max_connections` to close at once.
const WAITING_EVENTS: usize = 1 << 17;

/// A client or a leaf node has come or gone.
pub enum ConnectionEvent {
    Connected(Arc<ConnectionReport>),
    /// Only for one that had logged in.
    Disconnected(Arc<ConnectionReport>),
    /// Its login has failed or been withdrawn.
    Refused(Arc<ConnectionReport>),
    /// The callout that runs in this account has refused its login, for this reason.
    RefusedByCallout(Arc<ConnectionReport>, Arc<Account>, String),
    /// One has left this account for another.
    Moved(Box<str>),
}

/// Why an order about one client is not carried out. The texts are nats-server's.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("no such client or leafnode id")]
    NotToBeKicked,
    #[error("no such client id")]
    NotToBeMoved,
    #[error("client does not support Lame Duck Mode or is not ready to receive the notification")]
    Deaf,
}

#[derive(Default)]
pub(crate) struct Census {
    /// A connection is marked as closed under this lock, so that its traffic is never counted twice.
    past: Mutex<Past>,
    events: OnceLock<mpsc::Sender<ConnectionEvent>>,
    /// By account: its connections on the cluster's other servers.
    elsewhere: Mutex<HashMap<String, usize>>,
    /// How many of the connections' numbers have gone to leaf links, which are no clients.
    pub leaf_ids: Counter,
}

#[derive(Default)]
struct Past {
    /// The oldest comes first.
    connections: VecDeque<Arc<ConnectionReport>>,
    accounts: HashMap<Box<str>, AccountReport>,
}

impl Census {
    pub fn connections_elsewhere(&self, account: &str) -> usize {
        self.elsewhere.lock().get(account).copied().unwrap_or(0)
    }

    fn emit(&self, event: ConnectionEvent) {
        _ = self.events.get().map(|events| events.try_send(event));
    }
}

impl Past {
    fn remember(&mut self, report: Arc<ConnectionReport>, most: usize) {
        self.connections.push_back(report);
        self.connections.drain(..self.connections.len().saturating_sub(most));
    }
}

impl Shared {
    /// For a new login, and after each review of one.
    pub fn note_login(&self, client: &Arc<Client>, identity: &Identity) {
        let before = client.ledger.facts().account.clone();
        client.ledger.note_identity(identity);
        if before.as_deref() != Some(&identity.account) {
            before.into_iter().for_each(|account| self.census.emit(ConnectionEvent::Moved(account)));
            self.census.emit(ConnectionEvent::Connected(ConnectionReport::of(client).into()));
        }
    }

    /// Before its subscriptions are removed. Only the first call counts, and so does the first reason.
    pub fn note_close(&self, client: &Arc<Client>, reason: CloseReason) {
        let reason = client.ledger.note_reason(reason);
        let Some(report) = ConnectionReport::if_open(client) else { return };
        self.remember(Arc::new(report.close(reason)), || client.ledger.notes.lock().is_closed = true);
    }

    fn remember(&self, report: Arc<ConnectionReport>, mark_as_closed: impl FnOnce()) {
        let (most, mut past) = (self.current().max_closed_clients, self.census.past.lock());
        mark_as_closed();
        past.remember(report.clone(), most);
        if let Some(account) = &report.facts.account {
            past.accounts.entry(account.clone()).or_default().add(&report);
        }
        drop(past);
        if report.closed.is_some_and(|closed| closed.reason.is_refused_login()) {
            self.census.emit(ConnectionEvent::Refused(report.clone()));
        }
        if report.facts.account.is_some() {
            self.census.emit(ConnectionEvent::Disconnected(report));
        }
    }

    /// For a connection that ends before it has become a client.
    pub fn note_turned_away(&self, peer: Peer, reason: CloseReason) {
        let (report, most) =
            (ConnectionReport::of_stranger(peer).close(reason), self.current().max_closed_clients);
        self.census.past.lock().remember(report.into(), most);
    }
}

impl Router {
    /// Events are kept from now on. Only the first caller gets any.
    pub fn take_connection_events(&self) -> mpsc::Receiver<ConnectionEvent> {
        let (sender, events) = mpsc::channel(WAITING_EVENTS);
        _ = self.shared.census.events.set(sender);
        events
    }

    /// Tells the account that an auth callout runs in of a login that has failed there.
    pub fn note_callout_refusal(&self, id: u64, account: Arc<Account>, reason: String) {
        let Some(client) = self.client(id) else { return };
        let report = ConnectionReport::of(&client).close(CloseReason::LoginRefused);
        self.shared.census.emit(ConnectionEvent::RefusedByCallout(report.into(), account, reason));
    }

    /// Closes a client's connection.
    pub fn kick(&self, id: u64) -> Result<(), Unreachable> {
        let client = self.client(id).ok_or(Unreachable::NotToBeKicked)?;
        client.ledger.note_reason(CloseReason::Kicked);
        client.outbox.shut_down();
        Ok(())
    }

    /// Tells one client that the server is in lame duck mode, so that it connects to another.
    pub fn ask_to_move(&self, id: u64) -> Result<(), Unreachable> {
        let client = self.client(id).ok_or(Unreachable::NotToBeMoved)?;
        client.ledger.takes_news.load(Relaxed).then_some(()).ok_or(Unreachable::Deaf)?;
        client.ledger.is_asked_to_move.store(true, Relaxed);
        client.outbox.announce_news();
        Ok(())
    }

    /// Counts an account's connections on other servers towards its limit. Where that is passed, the newest go.
    pub fn set_connections_elsewhere(&self, name: &str, count: usize) {
        let mut elsewhere = self.shared.census.elsewhere.lock();
        let before = if count == 0 { elsewhere.remove(name) } else { elsewhere.insert(name.into(), count) };
        drop(elsewhere);
        if let Some(account) = self.account(name).filter(|_| count > before.unwrap_or(0))
            && let Some(limit) = account.limits().max_connections
            && account.connection_count() > limit.saturating_sub(count)
        {
            drop(self.review_clients(name));
        }
    }

    fn client(&self, id: u64) -> Option<Arc<Client>> {
        self.shared.clients.snapshot().into_iter().find(|client| client.peer.id == id)
    }
}
