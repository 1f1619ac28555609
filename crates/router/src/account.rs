//! An account: a subject space of its own, with its subscriptions and limits.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gannet_config::{AccountLimits, MsgTrace, Options};
use gannet_subject::{Reach, Trie, is_valid_filter};
use parking_lot::{Mutex, RwLock};

use crate::advertised::Advertised;
use crate::fault::Fault;
use crate::inbox::InboxHandle;
use crate::mappings::Mappings;
use crate::subscription::{InboxTarget, Members, Spread, Subscription, Target};
use crate::watch::{InterestWatch, Watches};

/// Only servers may ask for an answer on subjects that start like this.
const RESERVED_REPLIES: [&[u8]; 4] = [b"_R_.", b"$JS.", b"_GR_.", b"$GR."];
/// Gateways route replies on these.
const RESERVED_SUBJECTS: [&[u8]; 2] = [b"_GR_.", b"$GR."];
/// Consensus traffic, which is for the system account alone.
const SYSTEM_SUBJECTS: &[u8] = b"$NRG.";
/// Servers pass on any account's JetStream requests on these, so no client may pose as one.
const FORWARDED_REQUESTS: &[u8] = b"$NRG.API.";

/// No two states of any accounts get the same number, so it alone tells whether a cached match still holds.
fn next_generation() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// A subject space. Nothing published in one account reaches another.
pub struct Account {
    name: String,
    pub limits: AccountLimits,
    pub(crate) mappings: Option<Mappings>,
    pub(crate) msg_trace: Option<MsgTrace>,
    pub(crate) tap: OnceLock<Tap>,
    pub(crate) is_system: bool,
    is_traced: bool,
    subscriptions: Arc<Subscriptions>,
    connections: AtomicUsize,
}

/// Takes what clients publish with certain headers, whatever the subject.
pub(crate) struct Tap {
    pub target: InboxTarget,
    name: memchr::memmem::Finder<'static>,
}

impl Tap {
    pub fn wants(&self, headers: &[u8]) -> bool {
        self.name.find(headers).is_some()
    }
}

/// Apart from the account, so that guards can hold on to it.
struct Subscriptions {
    trie: RwLock<Trie<Members>>,
    /// Changes with the trie, under its write lock.
    generation: AtomicU64,
    count: AtomicUsize,
    watches: Arc<Watches>,
    /// Only in a cluster. Changes with the trie, under its write lock.
    advertised: Option<Mutex<Advertised>>,
}

impl Subscriptions {
    fn advertise(&self, subscription: &Subscription, change: fn(&mut Advertised, &Subscription)) {
        if let Some(advertised) =
            self.advertised.as_ref().filter(|_| subscription.spread() != Spread::LocalOnly)
        {
            change(&mut advertised.lock(), subscription);
        }
    }

    fn add(&self, subscription: &Arc<Subscription>) {
        let mut trie = self.trie.write();
        trie.update(&subscription.filter, |members| Members::add(members, subscription.clone()));
        self.generation.store(next_generation(), Ordering::Release);
        self.count.fetch_add(1, Ordering::Relaxed);
        self.advertise(subscription, Advertised::add);
        drop(trie);
        self.watches.notify(&subscription.filter);
    }

    fn remove(&self, subscription: &Arc<Subscription>) {
        subscription.limit_to(0);
        let mut trie = self.trie.write();
        if trie.update(&subscription.filter, |members| Members::remove(members, subscription)) {
            self.generation.store(next_generation(), Ordering::Release);
            self.count.fetch_sub(1, Ordering::Relaxed);
            self.advertise(subscription, Advertised::remove);
            drop(trie);
            self.watches.notify(&subscription.filter);
        }
    }
}

impl Account {
    pub(crate) fn new(configured: &gannet_config::Account, options: &Options) -> Arc<Self> {
        let is_system = options.system_account_name() == Some(&configured.name);
        let subscriptions = Arc::new(Subscriptions {
            trie: RwLock::default(),
            generation: AtomicU64::new(next_generation()),
            count: AtomicUsize::new(0),
            watches: Arc::default(),
            advertised: options.cluster.as_ref().map(|_| Mutex::new(Advertised::new(&configured.name))),
        });
        let cluster = options.cluster.as_ref().and_then(|cluster| cluster.name.as_deref());
        let is_traced = !is_system || options.log.trace_verbose;
        Arc::new(Self {
            name: configured.name.clone(),
            limits: configured.limits,
            mappings: Mappings::new(&configured.mappings, cluster),
            msg_trace: configured.msg_trace.clone(),
            tap: OnceLock::new(),
            is_system,
            is_traced,
            subscriptions,
            connections: 0.into(),
        })
    }

    /// The configured name; `$G` for the global account.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many clients are logged in to it.
    pub fn connection_count(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    /// How many subscriptions it has, those inside the server and those of peers included.
    pub fn subscription_count(&self) -> usize {
        self.subscriptions.count.load(Ordering::Relaxed)
    }

    /// Has messages that match `filter` put in the inbox's batches, under `tag`, until the guard is dropped.
    ///
    /// Subjects that start with one of `except_prefixes` do not match, and an invalid filter matches nothing.
    pub fn subscribe(
        &self,
        filter: &[u8],
        except_prefixes: &'static [&'static str],
        inbox: &InboxHandle,
        tag: u64,
    ) -> InternalSubscription {
        self.subscribe_inside(filter, b"", except_prefixes, inbox, tag)
    }

    /// As [`Account::subscribe`], as a member of a queue group unless `queue` is empty.
    pub fn subscribe_in_group(
        &self,
        filter: &[u8],
        queue: &[u8],
        inbox: &InboxHandle,
        tag: u64,
    ) -> InternalSubscription {
        self.subscribe_inside(filter, queue, &[], inbox, tag)
    }

    /// As [`Account::subscribe`] and [`Account::subscribe_in_group`] together.
    pub fn subscribe_inside(
        &self,
        filter: &[u8],
        queue: &[u8],
        except_prefixes: &'static [&'static str],
        inbox: &InboxHandle,
        tag: u64,
    ) -> InternalSubscription {
        self.subscribe_with_spread(filter, queue, except_prefixes, Spread::Everywhere, inbox, tag)
    }

    /// As [`Account::subscribe_inside`], with a say in what the rest of a cluster has to do with it.
    pub fn subscribe_with_spread(
        &self,
        filter: &[u8],
        queue: &[u8],
        except_prefixes: &'static [&'static str],
        spread: Spread,
        inbox: &InboxHandle,
        tag: u64,
    ) -> InternalSubscription {
        let target = InboxTarget { inbox: inbox.downgrade(), tag, except_prefixes, spread };
        let subscription = Subscription::new(Target::Inbox(Box::new(target)), filter, queue, b"");
        if is_valid_filter(filter) {
            self.subscriptions.add(&subscription);
        }
        InternalSubscription {
            subscriptions: self.subscriptions.clone(),
            subscription,
            _inbox: inbox.clone(),
        }
    }

    /// Has [`Inbox::interest_changed`](crate::Inbox::interest_changed) called with `tag` after a subscription
    /// that matches the literal `subject` comes or goes, until the guard is dropped.
    pub fn watch_interest(&self, subject: &[u8], inbox: &InboxHandle, tag: u64) -> InterestWatch {
        self.subscriptions.watches.add(subject, inbox, tag)
    }

    /// Has the inbox given, for as long as it lives, each message that a client publishes with a header whose
    /// name starts with `prefix`. Only the first call counts.
    pub fn tap_headers(&self, prefix: &str, inbox: &InboxHandle, tag: u64) {
        let target =
            InboxTarget { inbox: inbox.downgrade(), tag, except_prefixes: &[], spread: Spread::LocalOnly };
        let name = memchr::memmem::Finder::new(&format!("\n{prefix}")).into_owned();
        self.tap.get_or_init(|| Tap { target, name });
    }

    /// The subject that a client's message goes to instead, if any. That of a dropped message is empty.
    #[inline]
    pub fn map_subject<'a>(&self, subject: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        self.mappings.as_ref()?.apply(subject, buffer)
    }

    /// Whether a client may publish to this subject, and ask for an answer on that one.
    #[inline]
    pub fn takes_from_clients(&self, subject: &[u8], reply: &[u8]) -> bool {
        self.check_not_reserved(subject, reply).is_ok()
    }

    #[inline]
    pub(crate) fn check_not_reserved(&self, subject: &[u8], reply: &[u8]) -> Result<(), Fault> {
        if RESERVED_SUBJECTS.iter().any(|prefix| subject.starts_with(prefix))
            || (subject.starts_with(SYSTEM_SUBJECTS)
                && (!self.is_system || subject.starts_with(FORWARDED_REQUESTS)))
        {
            return Err(Fault::ReservedSubject(subject.into()));
        }
        if RESERVED_REPLIES.iter().any(|prefix| reply.starts_with(prefix)) {
            return Err(Fault::ReservedReply(reply.into()));
        }
        Ok(())
    }

    /// Its filter must be valid.
    pub(crate) fn add(&self, subscription: &Arc<Subscription>) {
        self.subscriptions.add(subscription);
    }

    /// Closes the subscription and removes it, here and from its client. Doing so twice is harmless.
    pub(crate) fn remove(&self, subscription: &Arc<Subscription>) {
        self.subscriptions.remove(subscription);
        if let Some(client) = subscription.client() {
            client.subscriptions.lock().remove(subscription);
        }
    }

    pub(crate) fn advertised(&self) -> Option<&Mutex<Advertised>> {
        self.subscriptions.advertised.as_ref()
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.subscriptions.generation.load(Ordering::Acquire)
    }

    /// Also gives the generation that the result belongs to.
    #[inline]
    pub(crate) fn visit_matches(&self, subject: &[u8], found: impl FnMut(&Members)) -> (u64, Reach) {
        let trie = self.subscriptions.trie.read();
        (self.generation(), trie.visit_matches(subject, found))
    }

    /// Counts one more connection, or gives the limit that forbids it.
    pub(crate) fn join(&self) -> Result<(), usize> {
        let limit = self.limits.max_connections.unwrap_or(usize::MAX);
        let one_more = |count| (count < limit).then_some(count + 1);
        self.connections.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).map(drop).or(Err(limit))
    }

    pub(crate) fn leave(&self) {
        self.connections.fetch_sub(1, Ordering::Relaxed);
    }

    /// Whether its traffic goes to the log.
    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        log::log_enabled!(log::Level::Trace) && self.is_traced
    }
}

/// A subscription inside the server. Dropping it unsubscribes; batches under way may still carry its tag.
#[must_use = "dropping it unsubscribes"]
pub struct InternalSubscription {
    subscriptions: Arc<Subscriptions>,
    subscription: Arc<Subscription>,
    _inbox: InboxHandle,
}

impl Drop for InternalSubscription {
    fn drop(&mut self) {
        self.subscriptions.remove(&self.subscription);
    }
}
