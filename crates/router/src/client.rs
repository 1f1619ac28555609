//! The side of a connection that other threads reach, and the list of them all.

mod responses;
mod screening;

use std::fmt;
use std::hash::BuildHasher;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;
use slab::Slab;

use crate::census::Ledger;
use crate::laggards::VainStalls;
use crate::logins::{Login, Summons};
use crate::outbox::Outbox;
use crate::shared::Shared;
use crate::subscription::Subscription;
pub(crate) use screening::Screen;
use screening::Screening;

/// How the log names a connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub id: u64,
    pub address: SocketAddr,
    /// What a WebSocket's `X-Forwarded-For` claims. It is only for the log.
    pub forwarded_for: Option<IpAddr>,
}

impl Peer {
    /// Numbers a new connection.
    pub fn new(shared: &Shared, address: SocketAddr) -> Self {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { id: shared.counters.connections.increment(), address, forwarded_for: None }
    }

    /// Routes and gateways are numbered apart, since they do not count as connections.
    pub fn of_route(shared: &Shared, address: SocketAddr) -> Self {
        Self { id: shared.counters.routes.increment(), address, forwarded_for: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Nats,
    Visitor,
    Route,
    Leaf,
    Gateway,
}

impl Kind {
    pub fn is_link(self) -> bool {
        matches!(self, Self::Route | Self::Leaf | Self::Gateway)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.forwarded_for.iter().try_for_each(|origin| write!(f, "{origin}/"))?;
        write!(f, "{} - cid:{}", self.address, self.id)
    }
}

/// What a client has said of itself, and whom it has logged in as. Any of it may be empty.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: Box<str>,
    pub lang: Box<str>,
    pub version: Box<str>,
    pub user: Box<str>,
}

pub(crate) struct Client {
    pub peer: Peer,
    pub kind: Kind,
    /// A small number that no other open connection has.
    pub slot: usize,
    pub outbox: Outbox,
    /// Each points back here, so the connection empties the table when it ends.
    pub subscriptions: Mutex<SubscriptionTable>,
    pub profile: Mutex<Profile>,
    pub ledger: Ledger,
    /// Only a link has any.
    pub vain_stalls: VainStalls,
    /// `None` unless it is in an account, and while a login is being judged.
    pub login: Mutex<Option<Login>>,
    pub screening: Screening,
    pub summons: Mutex<Option<Box<Summons>>>,
    takes_headers: AtomicBool,
}

impl Client {
    #[inline]
    pub fn takes_headers(&self) -> bool {
        self.takes_headers.load(Ordering::Relaxed)
    }

    pub fn set_takes_headers(&self, takes_headers: bool) {
        self.takes_headers.store(takes_headers, Ordering::Relaxed);
    }
}

/// One client's subscriptions, by sid.
#[derive(Default)]
pub(crate) struct SubscriptionTable {
    table: HashTable<Arc<Subscription>>,
    hasher: RandomState,
}

impl SubscriptionTable {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn get(&self, sid: &[u8]) -> Option<&Arc<Subscription>> {
        self.table.find(self.hasher.hash_one(sid), |found| found.sid() == sid)
    }

    /// Its sid must be new.
    pub fn insert(&mut self, subscription: Arc<Subscription>) {
        let hash = |subscription: &Arc<Subscription>| self.hasher.hash_one(subscription.sid());
        self.table.insert_unique(hash(&subscription), subscription, hash);
    }

    /// Removes this very subscription, and not a later one with its sid.
    pub fn remove(&mut self, subscription: &Arc<Subscription>) {
        let hash = self.hasher.hash_one(subscription.sid());
        if let Ok(entry) = self.table.find_entry(hash, |found| Arc::ptr_eq(found, subscription)) {
            entry.remove();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.table.iter()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Arc<Subscription>> + use<> {
        std::mem::take(&mut self.table).into_iter()
    }
}

/// The open connections. Links have slots here, but are neither counted nor listed as clients.
#[derive(Default)]
pub(crate) struct Registry(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    all: Slab<Arc<Client>>,
    clients: usize,
}

impl Registry {
    /// Adds a client unless there are `limit` already.
    pub fn admit(&self, peer: Peer, kind: Kind, outbox: Outbox, limit: usize) -> Option<Arc<Client>> {
        let mut slots = self.0.lock();
        if slots.clients >= limit {
            return None;
        }
        slots.clients += usize::from(!kind.is_link());
        let entry = slots.all.vacant_entry();
        let (subscriptions, profile, ledger, login, screening, summons, takes_headers) = Default::default();
        let client = Client {
            peer,
            kind,
            slot: entry.key(),
            outbox,
            subscriptions,
            profile,
            ledger,
            vain_stalls: VainStalls::default(),
            login,
            screening,
            summons,
            takes_headers,
        };
        Some(entry.insert(Arc::new(client)).clone())
    }

    pub fn remove(&self, client: &Client) {
        *client.summons.lock() = None;
        let mut slots = self.0.lock();
        slots.all.remove(client.slot);
        slots.clients -= usize::from(!client.kind.is_link());
    }

    pub fn len(&self) -> usize {
        self.0.lock().clients
    }

    pub fn snapshot(&self) -> Vec<Arc<Client>> {
        let slots = self.0.lock();
        slots.all.iter().map(|(_, client)| client).filter(|client| !client.kind.is_link()).cloned().collect()
    }
}
