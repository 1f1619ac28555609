//! The accounts of one server, which come, change and go while it runs.
//!
//! There is one [`Account`] for a name as long as anything holds it. One that is removed, or that only a
//! peer has named so far, is *absent*: nobody finds it, but it keeps the peers' interest for when it comes.

mod sweeper;
mod wiring;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use gannet_config::{GLOBAL_ACCOUNT, Options};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::account::latency::REMOTE_HALVES;
use crate::account::service::unguessable;
use crate::advertised::{Company, Listener};
use crate::client::Client;
use crate::{Account, Router};
pub(crate) use sweeper::Sweeper;
use wiring::Wiring;

/// The longest wait for the watchers to be ready for an account's clients.
const SETTLING: Duration = Duration::from_secs(2);

type Finder = dyn Fn(&str) + Send + Sync;

pub(crate) struct Accounts {
    present: RwLock<BTreeMap<String, Arc<Account>>>,
    known: Mutex<Known>,
    /// Held through each change, so that changes and their news come one at a time.
    changes: Mutex<Changes>,
    finder: RwLock<Option<Box<Finder>>>,
    unsettled: watch::Sender<()>,
    system: Option<String>,
    /// The token by which peers address what they measure for this server.
    pub node: String,
    pub company: Company,
    sweeper: Sweeper,
}

/// Every account, present or absent, and the routes and gateways that each tells of its interest.
struct Known {
    accounts: HashMap<String, Weak<Account>>,
    /// The number of them at which the dead are next cleared out.
    crowded_at: usize,
    links: Vec<(Arc<Client>, Listener)>,
}

#[derive(Default)]
struct Changes {
    watchers: Vec<Weak<dyn AccountWatcher>>,
    wiring: Wiring,
}

/// Follows the accounts. Calls come one at a time, and must neither block nor change an account.
pub trait AccountWatcher: Send + Sync {
    /// The account is new, and cannot be found by name yet; or its settings have changed.
    fn put(&self, account: &Arc<Account>, unsettled: &Unsettled);

    /// It can no longer be found.
    fn removed(&self, account: &Arc<Account>);
}

/// [`Router::accounts_settled`] waits for every copy of this to be dropped.
#[derive(Clone)]
pub struct Unsettled {
    _receiver: watch::Receiver<()>,
}

/// The global and system accounts are there even if the file does not list them.
fn configured(options: &Options) -> BTreeMap<String, gannet_config::Account> {
    let named = |name: &str| gannet_config::Account { name: name.into(), ..Default::default() };
    let global = gannet_config::Account {
        mappings: options.mappings.clone(),
        jetstream: options.global_jetstream(),
        ..named(GLOBAL_ACCOUNT)
    };
    let system = options.system_account_name().map(named);
    let accounts = [global].into_iter().chain(system).chain(options.accounts.iter().cloned());
    accounts.map(|account| (account.name.clone(), account)).collect()
}

impl Accounts {
    pub fn new(options: &Options) -> Self {
        let known = Known { accounts: HashMap::new(), crowded_at: 0, links: Vec::new() };
        let (present, changes, finder, unsettled, sweeper) = Default::default();
        let system = options.system_account_name().map(str::to_owned);
        let node = gannet_subject::short_hash(unguessable().to_ne_bytes());
        let company =
            Company { is_clustered: options.cluster.is_some(), has_gateways: options.gateway.is_some() };
        let accounts =
            Self { present, known: known.into(), changes, finder, unsettled, system, node, company, sweeper };
        accounts.change(configured(options).into_values().collect(), &[], options);
        accounts
    }

    pub fn get(&self, name: &str) -> Option<Arc<Account>> {
        self.present.read().get(name).cloned()
    }

    pub fn system(&self) -> Option<Arc<Account>> {
        self.system.as_ref().map(|name| self.present_or_absent(name))
    }

    /// Where peers send what they measure for this server.
    fn remote_halves(&self) -> String {
        format!("{REMOTE_HALVES}{}", self.node)
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Account>> {
        self.present.read().values().cloned().collect()
    }

    /// The account with this name, which is made absent if there is none.
    pub fn present_or_absent(&self, name: &str) -> Arc<Account> {
        let mut known = self.known.lock();
        if let Some(account) = known.accounts.get(name).and_then(Weak::upgrade) {
            return account;
        }
        if known.accounts.len() >= known.crowded_at {
            known.accounts.retain(|_, account| account.strong_count() > 0);
            known.crowded_at = 2 * known.accounts.len();
        }
        let account = Account::absent(name, self.system.as_deref() == Some(name), self.company);
        known.links.iter().for_each(|(_, listener)| account.subscriptions.attach(listener.clone()));
        known.accounts.insert(name.into(), Arc::downgrade(&account));
        account
    }

    /// Asks for an account that is absent, if anyone can bring it.
    pub fn look_for(&self, name: &str) {
        self.finder.read().iter().for_each(|finder| finder(name));
    }

    /// Tells a link of the interest in every account, now and from now on.
    pub fn attach(&self, link: &Arc<Client>, listener: Listener) {
        let mut known = self.known.lock();
        for account in known.accounts.values().filter_map(Weak::upgrade) {
            account.subscriptions.attach(listener.clone());
        }
        known.links.push((link.clone(), listener));
    }

    pub fn detach(&self, link: &Arc<Client>) {
        let mut known = self.known.lock();
        for account in known.accounts.values().filter_map(Weak::upgrade) {
            account.subscriptions.advertised.lock().detach(link);
        }
        known.links.retain(|(other, _)| !Arc::ptr_eq(other, link));
    }

    fn change(&self, put: Vec<gannet_config::Account>, removed: &[String], options: &Options) {
        let mut changes = self.changes.lock();
        let mut changed = Vec::new();
        for settings in put {
            let account = self.present_or_absent(&settings.name);
            if account.adopt(settings, options) {
                changed.push(account);
            }
        }
        let gone: Vec<_> = removed.iter().filter_map(|name| self.present.write().remove(name)).collect();
        gone.iter().for_each(|account| account.retire());
        changes.wiring.follow(self, &changed.iter().chain(&gone).collect::<Vec<_>>());
        changes.watchers.retain(|watcher| watcher.strong_count() > 0);
        for watcher in changes.watchers.iter().filter_map(Weak::upgrade) {
            gone.iter().for_each(|account| watcher.removed(account));
            changed.iter().for_each(|account| watcher.put(account, &self.unsettled()));
        }
        self.present.write().extend(changed.into_iter().map(|account| (account.name().to_owned(), account)));
    }

    fn unsettled(&self) -> Unsettled {
        Unsettled { _receiver: self.unsettled.subscribe() }
    }
}

impl Router {
    /// The account with this name.
    pub fn account(&self, name: &str) -> Option<Arc<Account>> {
        self.shared.accounts.get(name)
    }

    /// Every account in order of name, the global and system accounts included.
    pub fn accounts(&self) -> Vec<Arc<Account>> {
        self.shared.accounts.all()
    }

    /// Adds accounts or changes them in place, with their subscriptions and connections, and makes the
    /// `removed` absent. That ends what they import and export, but does not close their clients.
    ///
    /// An import that cannot work once all this is done is logged, and starts when its exporter allows it.
    pub fn change_accounts(&self, put: Vec<gannet_config::Account>, removed: &[String]) {
        self.shared.accounts.change(put, removed, &self.shared.current());
    }

    /// Puts the accounts of `options`, and removes those that it lacks. Under an operator, accounts come
    /// from elsewhere, and only the global one is put.
    pub fn reload_accounts(&self, options: &Options) {
        let (accounts, mut wanted) = (&self.shared.accounts, configured(options));
        let mut removed: Vec<_> = accounts.present.read().keys().cloned().collect();
        removed.retain(|name| !wanted.contains_key(name));
        if options.trust.operators.is_some() {
            wanted.retain(|name, _| name == GLOBAL_ACCOUNT);
            removed.clear();
        }
        accounts.change(wanted.into_values().collect(), &removed, options);
    }

    /// Tells `watcher` of each account that there is, and from now on of each change before the call that
    /// made it returns. Earlier watchers are told first.
    pub fn watch_accounts(&self, watcher: Weak<dyn AccountWatcher>) {
        let accounts = &self.shared.accounts;
        let mut changes = accounts.changes.lock();
        if let Some(watcher) = watcher.upgrade() {
            accounts.all().iter().for_each(|account| watcher.put(account, &accounts.unsettled()));
        }
        changes.watchers.push(watcher);
    }

    /// Waits, for two seconds at most, until the watchers are ready for the clients of what has been put.
    pub async fn accounts_settled(&self) {
        _ = tokio::time::timeout(SETTLING, self.shared.accounts.unsettled.closed()).await;
    }

    /// Asks the resolver, if there is one, for an account that is not here. It does not wait.
    pub fn want_account(&self, name: &str) {
        self.shared.accounts.look_for(name);
    }

    /// Has `finder` told the name of an account that is not here, when it is wanted, a peer first has
    /// interest in it or an account imports from it. It must not block, nor change accounts before it returns.
    pub fn on_unknown_account(&self, finder: impl Fn(&str) + Send + Sync + 'static) {
        *self.shared.accounts.finder.write() = Some(Box::new(finder));
    }
}
