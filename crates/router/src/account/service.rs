//! Service imports. One is a subscription in the importing account, which only leaves learn of: a request
//! changes accounts on the server that it was published on, and its responses come back through that server.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use gannet_config::Service;
use gannet_subject::{Renaming, tokens};
use parking_lot::{Mutex, RwLock};

use super::Account;
use crate::subscription::{Crossing, Subscription};

/// Starts each reply subject that stands for one in another account.
pub(crate) const REPLY_PREFIX: &[u8] = b"_R_.";

/// A number that cannot be told from those before it: SipHash of a counter, under a key from the system.
pub(crate) fn unguessable() -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static DRAWN: AtomicU64 = AtomicU64::new(0);
    KEY.hash_one(DRAWN.fetch_add(1, Relaxed))
}

/// One of a service import's two accounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Exporter,
    Importer,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Exporter { Self::Importer } else { Self::Exporter }
    }
}

/// What may change while requests are under way.
pub(crate) struct Terms {
    pub service: Service,
    pub shares_caller: bool,
}

pub(crate) struct ServiceImport {
    /// By [`Side`].
    accounts: [Arc<Account>; 2],
    pub subjects: Renaming,
    terms: RwLock<Arc<Terms>>,
    /// The second token of its reply subjects.
    name: u64,
    /// `None` once it is closed.
    doors: Mutex<Option<Doors>>,
}

struct Doors {
    requests: Arc<Subscription>,
    /// By [`Side`], from the first reply subject there. A response may itself ask for an answer.
    responses: [Option<Arc<Subscription>>; 2],
}

impl ServiceImport {
    pub fn open(
        exporter: &Arc<Account>,
        importer: &Arc<Account>,
        subjects: Renaming,
        terms: Terms,
    ) -> Arc<Self> {
        let import = Arc::new(Self {
            accounts: [exporter.clone(), importer.clone()],
            subjects,
            terms: Arc::new(terms).into(),
            name: unguessable(),
            doors: Mutex::default(),
        });
        let requests =
            Crossing::Requests(import.clone()).subscription(import.subjects.local().as_bytes(), b"");
        *import.doors.lock() = Some(Doors { requests: requests.clone(), responses: [None, None] });
        importer.add(&requests);
        import
    }

    /// Responses that are still awaited are cut off too.
    pub fn close(self: &Arc<Self>) {
        let Some(Doors { requests, responses }) = self.doors.lock().take() else { return };
        self.account(Side::Importer).remove(&requests);
        for (account, door) in self.accounts.iter().zip(responses) {
            door.iter().for_each(|door| account.remove(door));
            account.awaited().forget_all_through(self);
        }
    }

    pub fn leads_to_jetstream(&self) -> bool {
        self.subjects.remote().starts_with("$JS.")
    }

    pub fn is_open(&self) -> bool {
        self.doors.lock().is_some()
    }

    pub fn account(&self, side: Side) -> &Arc<Account> {
        &self.accounts[side as usize]
    }

    pub fn terms(&self) -> Arc<Terms> {
        self.terms.read().clone()
    }

    pub fn set_terms(&self, terms: Terms) {
        *self.terms.write() = Arc::new(terms);
    }

    /// The reply subject on `side` for the request `id`, which more tokens may follow. `None` once it is closed.
    pub fn reply_subject(self: &Arc<Self>, side: Side, id: u64) -> Option<Vec<u8>> {
        let mut subject = Vec::with_capacity(48);
        _ = write!(subject, "_R_.{:012x}.", self.name >> 16);
        self.doors.lock().as_mut()?.responses[side as usize].get_or_insert_with(|| {
            let door =
                Crossing::Responses(self.clone(), side).subscription(&[&subject, &b">"[..]].concat(), b"");
            self.account(side).add(&door);
            door
        });
        _ = write!(subject, "{id:016x}");
        Some(subject)
    }

    /// A reply subject with a subscription of its own, not yet added, so that every server sees when it goes.
    pub fn own_reply_subject(self: &Arc<Self>, side: Side, id: u64) -> Arc<Subscription> {
        let subject = format!("_R_.{:012x}p.{id:016x}", self.name >> 16);
        Crossing::Responses(self.clone(), side).subscription(subject.as_bytes(), b"")
    }
}

/// The request that one of those reply subjects is for.
pub(crate) fn request_id(reply: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(tokens(reply).nth(2)?).ok()?, 16).ok()
}
