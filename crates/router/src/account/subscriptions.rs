//! An account's subscriptions, and all that must follow when one comes or goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use gannet_subject::{Reach, Trie};
use parking_lot::{Mutex, RwLock};

use super::awaited::Awaited;
use super::shadows::{Shadows, StreamImport};
use crate::advertised::{Advertised, Listener, Source};
use crate::subscription::{Members, Subscription};
use crate::watch::Watches;

/// No two states of any accounts get the same number, so it alone tells whether a cached match still holds.
fn next_generation() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Apart from the account, so that guards can hold on to it.
pub(crate) struct Subscriptions {
    trie: RwLock<Trie<Members>>,
    /// Changes with the trie, under its write lock.
    generation: AtomicU64,
    /// Without those that only carry messages between accounts.
    pub count: AtomicUsize,
    pub ever: AtomicU64,
    pub watches: Arc<Watches>,
    /// Changes with the trie, under its write lock.
    pub advertised: Mutex<Advertised>,
    /// A trie may be locked while this is, never the other way round.
    shadows: Mutex<Shadows>,
    pub awaited: Awaited,
}

impl Subscriptions {
    pub fn new(advertised: Advertised) -> Self {
        Self {
            trie: RwLock::default(),
            generation: next_generation().into(),
            count: 0.into(),
            ever: 0.into(),
            watches: Arc::default(),
            advertised: advertised.into(),
            shadows: Mutex::default(),
            awaited: Awaited::default(),
        }
    }

    /// Tells a link of all interest, and from now on of each change.
    pub fn attach(&self, listener: Listener) {
        let trie = self.trie.read();
        self.advertised.lock().attach(listener, trie.values().flat_map(Members::iter));
    }

    fn advertise(&self, subscription: &Subscription) {
        let mut advertised = self.advertised.lock();
        if advertised.company.has_gateways
            && subscription.source().is_some_and(|source| source != Source::Gateway)
        {
            subscription.note_told();
        }
        advertised.change(subscription, subscription.weight().into());
    }

    /// Sets the number of members that a peer's subscription stands for. Only its link may call this.
    pub fn reweigh(&self, subscription: &Arc<Subscription>, weight: u32) {
        if subscription.is_open() {
            let shadows = self.shadows.lock();
            self.set_weight(subscription, weight);
            for (import, shadow) in shadows.of(subscription) {
                import.exporter.subscriptions.set_weight(shadow, weight);
            }
        } else {
            subscription.remote().iter().for_each(|remote| remote.weight.store(weight, Ordering::Relaxed));
        }
    }

    fn set_weight(&self, subscription: &Subscription, weight: u32) {
        let (mut advertised, Some(remote)) = (self.advertised.lock(), subscription.remote()) else { return };
        let earlier = remote.weight.swap(weight, Ordering::Relaxed);
        if earlier != weight {
            advertised.change(subscription, i64::from(weight) - i64::from(earlier));
        }
    }

    /// Its filter must be valid.
    pub fn add(&self, subscription: &Arc<Subscription>) {
        let mut trie = self.trie.write();
        trie.update(&subscription.filter, |members| Members::add(members, subscription.clone()));
        self.generation.store(next_generation(), Ordering::Release);
        self.count.fetch_add(usize::from(!subscription.serves_an_import()), Ordering::Relaxed);
        self.ever.fetch_add(u64::from(!subscription.serves_an_import()), Ordering::Relaxed);
        self.advertise(subscription);
        drop(trie);
        self.watches.notify(&subscription.filter);
        if subscription.casts_shadows() {
            self.shadows.lock().cast(subscription);
        }
    }

    pub fn remove(&self, subscription: &Arc<Subscription>) {
        subscription.limit_to(0);
        let mut trie = self.trie.write();
        if !trie.update(&subscription.filter, |members| Members::remove(members, subscription)) {
            return;
        }
        self.generation.store(next_generation(), Ordering::Release);
        self.count.fetch_sub(usize::from(!subscription.serves_an_import()), Ordering::Relaxed);
        self.advertised.lock().change(subscription, -i64::from(subscription.weight()));
        drop(trie);
        self.watches.notify(&subscription.filter);
        if subscription.casts_shadows() {
            let shadows = self.shadows.lock().take_of(subscription);
            shadows.into_iter().for_each(StreamImport::withdraw);
        }
        self.awaited.forget_unheard(&subscription.filter, |reply| self.has_listener(reply));
    }

    /// Has every subscription, those to come included, get what the import brings.
    pub fn add_stream_import(&self, import: &Arc<StreamImport>) {
        let mut shadows = self.shadows.lock();
        let mut own = Vec::new();
        self.visit_all(|subscription| own.extend(subscription.casts_shadows().then(|| subscription.clone())));
        shadows.add_import(import, &own);
    }

    pub fn remove_stream_import(&self, import: &Arc<StreamImport>) {
        let shadows = self.shadows.lock().take_import(import);
        shadows.into_iter().for_each(StreamImport::withdraw);
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Also gives the generation that the result belongs to.
    #[inline]
    pub fn visit_matches(&self, subject: &[u8], found: impl FnMut(&Members)) -> (u64, Reach) {
        let trie = self.trie.read();
        (self.generation(), trie.visit_matches(subject, found))
    }

    /// `found` runs under the trie's read lock.
    pub fn visit_all(&self, found: impl FnMut(&Arc<Subscription>)) {
        self.trie.read().values().flat_map(Members::iter).for_each(found);
    }

    /// Those that would take a message to `subject` now.
    pub fn listeners(&self, subject: &[u8]) -> Vec<Arc<Subscription>> {
        let mut found = Vec::new();
        self.visit_matches(subject, |members| {
            found.extend(members.iter().filter(|member| member.wants(subject)).cloned())
        });
        found
    }

    fn has_listener(&self, subject: &[u8]) -> bool {
        let mut found = false;
        self.visit_matches(subject, |members| found |= members.iter().any(|member| member.wants(subject)));
        found
    }
}
