//! Follows the accounts as they come, change and go. An account's streams are served while it has JetStream,
//! and kept while it has not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gannet_config::GLOBAL_ACCOUNT;
use gannet_reason::{Code, Refusal};
use gannet_router::{Account, AccountWatcher, InboxHandle, InternalSubscription, Unsettled};
use gannet_schema::{MILLISECOND, SECOND};
use parking_lot::Mutex;

use super::inbox::Door;
use super::requests::is_imported;
use super::{Catalog, Mail};
use crate::context::Context;
use crate::tenant::{News, Tenant};
use crate::worker;

/// The resolver is asked again for an account that has streams here and is not known. The pause doubles.
const FIRST_PAUSE: i64 = 2 * SECOND;
const LONGEST_PAUSE: i64 = 30 * SECOND;
/// The other servers have this long to load an account that one of them has just loaded.
const SPREADING: i64 = SECOND;
/// The list of the accounts that are served goes out whole, so a long one goes less often.
const PAUSE_FOR_EACH_ACCOUNT: i64 = MILLISECOND / 50;

/// Takes API requests in every account that there is. Dropping it unsubscribes.
pub(super) struct Reception {
    context: Arc<Context>,
    inbox: InboxHandle,
    /// By the tenant's index.
    subscriptions: Mutex<BTreeMap<usize, Vec<InternalSubscription>>>,
}

impl Reception {
    pub fn open(context: &Arc<Context>, door: &Arc<Door>) -> Arc<Self> {
        let inbox = context.router.register_inbox(door.clone());
        let reception = Arc::new(Self { context: context.clone(), inbox, subscriptions: Mutex::default() });
        context.router.watch_accounts(Arc::<Self>::downgrade(&reception));
        reception
    }
}

impl AccountWatcher for Reception {
    /// An account without JetStream is listened to as well, and told so.
    fn put(&self, account: &Arc<Account>, unsettled: &Unsettled) {
        let context = &self.context;
        let Some(tenant) = context.tenants.enrol(account) else { return };
        let mut limits = account.settings().jetstream.clone();
        if limits.take_if(|_| context.is_system(&tenant)).is_some() {
            log::error!(
                "Not allowed to enable JetStream on the system account {:?}: keep streams in another account",
                tenant.name()
            );
        }
        // As in nats-server, adding the first account does not cut the global one's clients off.
        if limits.is_none() && tenant.name() == GLOBAL_ACCOUNT && tenant.is_served() {
            return log::warn!(
                "Account '{GLOBAL_ACCOUNT}' keeps JetStream only until the next start, now that there are other \
                 accounts. Move its streams to one of those by backup and restore"
            );
        }
        if context.tenants.set_limits(&tenant, limits, Some(unsettled)) {
            context.catalog.post(Mail::Tenants);
        }
        // As in nats-server, one that borrows another's API finds no responder for the part that it has not imported.
        if !tenant.is_served() && !context.is_system(&tenant) && is_imported(&tenant, b"$JS.API.INFO") {
            return drop(self.subscriptions.lock().remove(&tenant.index));
        }
        let subscribe = || super::inbox::subscribe(context, &tenant, &self.inbox);
        self.subscriptions.lock().entry(tenant.index).or_insert_with(subscribe);
    }

    fn removed(&self, account: &Arc<Account>) {
        let Some(tenant) = self.context.tenants.get(account.name()) else { return };
        self.subscriptions.lock().remove(&tenant.index);
        if self.context.tenants.set_limits(&tenant, None, None) {
            self.context.catalog.post(Mail::Tenants);
        }
    }
}

#[derive(Default)]
pub(super) struct Tenancy {
    /// The accounts that have streams in the catalog and no JetStream here, and whether the log says so.
    unserved: BTreeMap<String, bool>,
    ask_at: i64,
    pause: i64,
    must_announce: bool,
    announce_at: i64,
}

impl Catalog {
    /// Has the workers take up the terms of the accounts that have changed.
    pub(super) fn follow_tenants(&mut self) {
        let News { accounts, unsettled } = self.context.tenants.take_news();
        if accounts.is_empty() {
            return;
        }
        for account in &accounts {
            let groups: Vec<_> = self.listings.of(account).map(|listing| listing.group).collect();
            if self.context.tenant(account).is_some() && self.tenancy.unserved.remove(account) == Some(true) {
                log::info!("JetStream serves the {} streams of account '{account}' again", groups.len());
            }
            groups.into_iter().for_each(|group| self.give_order(group));
        }
        let unsettled = Arc::new(unsettled);
        self.context
            .workers
            .iter()
            .for_each(|worker| worker.post(worker::Mail::AfterTurn(unsettled.clone())));
        self.context.recount_usage();
        self.tenancy.must_announce = true;
        self.parked.retry_soon();
    }

    /// Notes that the account has a stream, and asks for the account if it is not known.
    pub(super) fn expect_account(&mut self, account: &str) {
        if self.context.tenant(account).is_some() || self.tenancy.unserved.contains_key(account) {
            return;
        }
        let router = &self.context.router;
        let may_come = router.account(account).is_none() && router.options().trust.operators.is_some();
        if may_come {
            router.want_account(account);
            (self.tenancy.ask_at, self.tenancy.pause) = (self.now + FIRST_PAUSE, FIRST_PAUSE);
        } else {
            self.warn_of(account, "no such account has JetStream. Enable it, or purge the account");
        }
        self.tenancy.unserved.insert(account.to_owned(), !may_come);
    }

    fn warn_of(&self, account: &str, why: &str) {
        let mut streams = self.listings.of(account);
        let Some(first) = streams.next() else { return };
        let (label, others) = (first.label(), streams.count());
        let others = if others > 0 { format!(", nor the account's {others} others") } else { String::new() };
        log::warn!("JetStream keeps stream '{label}' but cannot serve it{others}: {why}");
    }

    /// Asks for the accounts that are missing, and tells the other servers of those that are served. Gives
    /// the time to look again.
    pub(super) fn mind_tenants(&mut self) -> Option<i64> {
        if self.tenancy.must_announce && self.tenancy.announce_at <= self.now {
            self.announce_accounts();
        }
        if self.tenancy.ask_at <= self.now && !self.tenancy.unserved.is_empty() {
            self.ask_for_accounts();
        }
        let Tenancy { unserved, ask_at, must_announce, announce_at, .. } = &self.tenancy;
        (!unserved.is_empty())
            .then_some(*ask_at)
            .into_iter()
            .chain(must_announce.then_some(*announce_at))
            .min()
    }

    pub(super) fn announce_accounts(&mut self) {
        self.tenancy.must_announce = false;
        if self.is_clustered() {
            let served: BTreeSet<_> =
                self.context.tenants.served().iter().map(|tenant| tenant.name().to_owned()).collect();
            self.tenancy.announce_at = self.now + served.len() as i64 * PAUSE_FOR_EACH_ACCOUNT;
            self.context.cluster.announce_accounts(self.is_admitted.then_some(served));
            self.chores.look_at_servers();
        }
    }

    fn ask_for_accounts(&mut self) {
        let mut unserved = std::mem::take(&mut self.tenancy.unserved);
        unserved.retain(|account, _| self.listings.of(account).next().is_some());
        for (account, is_logged) in &mut unserved {
            let is_known = self.context.router.account(account).is_some();
            if !is_known {
                self.context.router.want_account(account);
            }
            if self.context.tenant(account).is_none() && !std::mem::replace(is_logged, true) {
                let why = match is_known {
                    true => "the account's JWT has no JetStream limits. Give it some, or purge the account",
                    false => "the resolver has not given the account's JWT. Push it, or purge the account",
                };
                self.warn_of(account, why);
            }
        }
        let pause = (2 * self.tenancy.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.tenancy = Tenancy { unserved, ask_at: self.now + pause, pause, ..self.tenancy };
    }

    /// Why a new stream should wait to be placed: servers that could hold it are still loading its account.
    pub(super) fn awaits_account(&self, tenant: &Tenant) -> Option<Refusal> {
        let cluster = &self.context.cluster;
        tenant.terms().filter(|terms| self.now < terms.since + SPREADING)?;
        let lacks_it = |node| cluster.is_up(node) && cluster.serves(node, tenant.name()) == Some(false);
        let (_, server) = self.listings.members().find(|&(node, _)| lacks_it(node))?;
        let cause = format!("server {:?} is still loading account '{}'", server.name, tenant.name());
        Some(Refusal::new(Code::ClusterNotAvail).cause(cause).fix("try again"))
    }
}
