//! What every connection and publisher of one router can see.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use gannet_config::Options;
use gannet_tls::Keyring;
use nkeys::{KeyPair, XKey};
use parking_lot::{Mutex, RwLock};

use crate::accounts::Accounts;
use crate::census::Census;
use crate::client::{Kind, Registry};
use crate::fault::FaultLog;
use crate::logins::Logins;
pub(crate) use crate::membership::Membership;
use crate::neighbour::Directory;

pub(crate) struct Shared {
    /// The options at the start, for those that a reload cannot change.
    pub options: Options,
    pub current: RwLock<Arc<Options>>,
    pub server_id: String,
    pub server_key: KeyPair,
    pub server_xkey: XKey,
    pub keyring: Keyring,
    pub accounts: Accounts,
    pub logins: Logins,
    pub clients: Registry,
    /// By the peers' ids.
    pub routes: Directory,
    /// The outbound ones, by their clusters' names.
    pub gateways: Directory,
    pub census: Census,
    pub counters: Counters,
    pub faults: FaultLog,
    pub is_lame_duck: AtomicBool,
    pub membership: Mutex<Arc<Membership>>,
}

impl Shared {
    /// The options as last reloaded. It takes a lock: not for each message.
    pub fn current(&self) -> Arc<Options> {
        self.current.read().clone()
    }

    pub fn server_name(&self) -> &str {
        self.options.server_name.as_deref().unwrap_or(&self.server_id)
    }

    /// The backlog from which a client holds up those who publish to it.
    pub fn stall_threshold(&self) -> usize {
        self.options.max_pending / 4 * 3
    }

    pub fn membership(&self) -> Arc<Membership> {
        self.membership.lock().clone()
    }
}

/// A total that only grows.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Gives the new total.
    pub fn increment(&self) -> u64 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Messages and their bytes, as one thread adds them up.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    messages: u64,
    bytes: u64,
}

impl Tally {
    pub(crate) fn is_empty(&self) -> bool {
        self.messages == 0
    }

    pub(crate) fn add(&mut self, more: Self) {
        (self.messages, self.bytes) = (self.messages + more.messages, self.bytes + more.bytes);
    }

    #[inline]
    pub fn count(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes as u64;
    }
}

/// Messages and their bytes, over all threads.
#[derive(Default)]
pub(crate) struct Traffic {
    pub messages: Counter,
    pub bytes: Counter,
}

impl Traffic {
    /// Moves the tally into the totals.
    pub fn absorb(&self, tally: &mut Tally) {
        let Tally { messages, bytes } = std::mem::take(tally);
        if messages > 0 {
            self.messages.0.fetch_add(messages, Ordering::Relaxed);
            self.bytes.0.fetch_add(bytes, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
pub(crate) struct LinkTraffic {
    pub received: Traffic,
    pub sent: Traffic,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub received: Traffic,
    pub sent: Traffic,
    pub on_routes: LinkTraffic,
    pub on_leaves: LinkTraffic,
    pub on_gateways: LinkTraffic,
    pub connections: Counter,
    pub routes: Counter,
    pub slow_consumers: Counter,
    pub stale_connections: Counter,
    pub stalls: Counter,
    /// Messages in which the server describes itself, which are numbered.
    pub reports: Counter,
}

impl Counters {
    /// `kind` is that of a link.
    pub fn of(&self, kind: Kind) -> &LinkTraffic {
        match kind {
            Kind::Leaf => &self.on_leaves,
            Kind::Gateway => &self.on_gateways,
            _ => &self.on_routes,
        }
    }
}
