//! An account: a subject space of its own, with its subscriptions and limits.

pub(crate) mod awaited;
mod caller;
mod laps;
pub(crate) mod latency;
pub(crate) mod service;
mod shadows;
mod subscriptions;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use gannet_config::{AccountLimits, Options};
use gannet_subject::{Reach, is_valid_filter};
use parking_lot::{Mutex, RwLock};

use crate::advertised::{Advertised, Company, Source};
use crate::fault::Fault;
use crate::inbox::InboxHandle;
use crate::mappings::{Mappings, is_in_own_domain};
use crate::subscription::{InboxTarget, Members, Spread, Subscription, Target};
use crate::watch::InterestWatch;
use awaited::Awaited;
pub(crate) use caller::{CALLER_HEADER, Caller};
use laps::Laps;
use latency::Stopwatch;
pub(crate) use shadows::{Shadow, StreamImport};
use subscriptions::Subscriptions;

/// Only servers may ask for an answer on subjects that start like this.
const RESERVED_REPLIES: [&[u8]; 4] = [b"_R_.", b"$JS.", b"_GR_.", b"$GR."];
/// Gateways route replies on these.
const RESERVED_SUBJECTS: [&[u8]; 2] = [b"_GR_.", b"$GR."];
/// Consensus traffic, which is for the system account alone.
const SYSTEM_SUBJECTS: &[u8] = b"$NRG.";
/// Servers pass on any account's JetStream requests on these, so no client may pose as one.
const FORWARDED_REQUESTS: &[u8] = b"$NRG.API.";

/// A subject space. What is published in one reaches another only through an import.
pub struct Account {
    name: String,
    settings: RwLock<Arc<gannet_config::Account>>,
    updated_at: Mutex<SystemTime>,
    is_present: AtomicBool,
    pub(crate) mappings: Mappings,
    /// Its settings have `msg_trace`.
    samples_traces: AtomicBool,
    /// It exports a service, or is the system account.
    vouches_for_callers: AtomicBool,
    /// One of its services has `latency`.
    times_services: AtomicBool,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) laps: Laps,
    last_warning: Mutex<Option<Instant>>,
    pub(crate) tap: OnceLock<Tap>,
    pub(crate) is_system: bool,
    is_traced: AtomicBool,
    pub(crate) subscriptions: Arc<Subscriptions>,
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

impl Account {
    /// An account without settings, which nobody can join.
    pub(crate) fn absent(name: &str, is_system: bool, company: Company) -> Arc<Self> {
        let subscriptions = Arc::new(Subscriptions::new(Advertised::new(name, company)));
        Arc::new(Self {
            name: name.into(),
            settings: Arc::new(gannet_config::Account { name: name.into(), ..Default::default() }).into(),
            updated_at: SystemTime::now().into(),
            is_present: false.into(),
            mappings: Mappings::default(),
            samples_traces: false.into(),
            vouches_for_callers: is_system.into(),
            times_services: false.into(),
            stopwatch: Stopwatch::default(),
            laps: Laps::default(),
            last_warning: Mutex::default(),
            tap: OnceLock::new(),
            is_system,
            is_traced: (!is_system).into(),
            subscriptions,
            connections: 0.into(),
        })
    }

    /// Makes it present with these settings, and says whether that is a change.
    pub(crate) fn adopt(&self, settings: gannet_config::Account, options: &Options) -> bool {
        self.is_traced.store(!self.is_system || options.log.trace_verbose, Ordering::Relaxed);
        // The cluster's name may have changed, though the settings have not.
        self.mappings.set(&settings.mappings, options.cluster_name.as_deref());
        if self.is_present() && *self.settings() == settings {
            return false;
        }
        let entrance = |source: &[u8]| {
            (
                source.into(),
                if is_in_own_domain(options, source) { Source::SoleEntrance } else { Source::Entrance },
            )
        };
        let mapped = settings.mappings.iter().map(|mapping| entrance(mapping.source.as_bytes())).collect();
        self.subscriptions.advertised.lock().set_mapped(mapped);
        self.samples_traces.store(settings.msg_trace.is_some(), Ordering::Relaxed);
        let services = || settings.exports.iter().filter_map(|export| export.service.as_ref());
        self.vouches_for_callers.store(self.is_system || services().next().is_some(), Ordering::Relaxed);
        self.times_services.store(services().any(|service| service.latency.is_some()), Ordering::Relaxed);
        *self.settings.write() = Arc::new(settings);
        *self.updated_at.lock() = SystemTime::now();
        self.is_present.store(true, Ordering::SeqCst);
        true
    }

    pub(crate) fn retire(&self) {
        self.is_present.store(false, Ordering::SeqCst);
    }

    /// False once it is removed. If its name comes back, this very account does.
    pub(crate) fn is_present(&self) -> bool {
        self.is_present.load(Ordering::SeqCst)
    }

    /// Its settings now, or its last ones if it is removed. It takes a lock: not for each message.
    pub fn settings(&self) -> Arc<gannet_config::Account> {
        self.settings.read().clone()
    }

    /// When its settings last changed.
    pub fn updated_at(&self) -> SystemTime {
        *self.updated_at.lock()
    }

    /// The limits in its settings.
    pub fn limits(&self) -> AccountLimits {
        self.settings.read().limits
    }

    #[inline]
    pub(crate) fn samples_traces(&self) -> bool {
        self.samples_traces.load(Ordering::Relaxed)
    }

    /// Whether `Nats-Request-Info` is taken out of what its own clients publish, so that only imports bring it.
    #[inline]
    pub fn vouches_for_callers(&self) -> bool {
        self.vouches_for_callers.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn times_services(&self) -> bool {
        self.times_services.load(Ordering::Relaxed)
    }

    /// Its requests to other accounts.
    pub(crate) fn awaited(&self) -> &Awaited {
        &self.subscriptions.awaited
    }

    /// True at most once in each `gap`.
    pub(crate) fn may_warn(&self, gap: Duration) -> bool {
        let mut last = self.last_warning.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= gap);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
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

    /// The same since the start.
    pub fn subscriptions_ever(&self) -> u64 {
        self.subscriptions.ever.load(Ordering::Relaxed)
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
        self.mappings.may_apply(subject).then(|| self.mappings.apply(subject, buffer))?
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

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.subscriptions.generation()
    }

    /// Also gives the generation that the result belongs to.
    #[inline]
    pub(crate) fn visit_matches(&self, subject: &[u8], found: impl FnMut(&Members)) -> (u64, Reach) {
        self.subscriptions.visit_matches(subject, found)
    }

    /// Counts one more connection, or gives the limit that forbids it.
    pub(crate) fn join(&self) -> Result<(), usize> {
        let limit = self.limits().max_connections.unwrap_or(usize::MAX);
        let one_more = |count| (count < limit).then_some(count + 1);
        self.connections.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).map(drop).or(Err(limit))
    }

    pub(crate) fn leave(&self) {
        self.connections.fetch_sub(1, Ordering::Relaxed);
    }

    /// Whether its traffic goes to the log.
    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        log::log_enabled!(log::Level::Trace) && self.is_traced.load(Ordering::Relaxed)
    }
}

/// A subscription inside the server. Dropping it unsubscribes; batches under way may still carry its tag.
#[must_use = "dropping it unsubscribes"]
pub struct InternalSubscription {
    subscriptions: Arc<Subscriptions>,
    pub(crate) subscription: Arc<Subscription>,
    _inbox: InboxHandle,
}

impl Drop for InternalSubscription {
    fn drop(&mut self) {
        self.subscriptions.remove(&self.subscription);
    }
}
