//! The accounts that may use MQTT, which are those that have JetStream here or in a hub.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gannet_router::{Account, AccountWatcher, Unsettled};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::bridge::Tap;
use crate::tenant::Tenant;
use crate::{Broker, headers, hub, stores};

/// How often a server of a cluster looks whether an account that it has not served has MQTT's streams.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// The accounts' taps without their tenants. They must pass from a server's MQTT to its next, if a reload ends
/// one, since an account can be tapped only once.
#[derive(Default)]
pub struct Taps(BTreeMap<String, Tap>);

/// An account that regains JetStream gets a new tenant, which starts from its streams as after a restart.
pub(crate) struct Roster {
    broker: Arc<Broker>,
    /// An account can be tapped only once, so its tap stays when its tenant goes.
    taps: RwLock<BTreeMap<String, Tap>>,
    /// The tenants whose streams have yet to be looked for.
    fresh: Mutex<Vec<Arc<Tenant>>>,
    has_fresh: Notify,
}

impl Roster {
    /// JetStream must watch the accounts already, so that it knows of each change first.
    pub fn open(broker: Arc<Broker>, Taps(taps): Taps) -> Arc<Self> {
        let (router, (fresh, has_fresh)) = (broker.router.clone(), Default::default());
        let roster = Arc::new(Self { broker, taps: RwLock::new(taps), fresh, has_fresh });
        router.watch_accounts(Arc::<Self>::downgrade(&roster));
        roster
    }

    pub fn take_taps(&self) -> Taps {
        let taps = std::mem::take(&mut *self.taps.write());
        taps.values().filter_map(|tap| tap.replace(None)).for_each(|tenant| tenant.retire());
        Taps(taps)
    }

    pub fn get(&self, account: &str) -> Option<Arc<Tenant>> {
        self.taps.read().get(account)?.tenant()
    }

    /// A tenant that has to do with this server's own JetStream and its peers.
    pub fn of_the_cluster(&self, account: &str) -> Option<Arc<Tenant>> {
        self.get(account)
            .filter(|tenant| tenant.hub.is_none() && (self.broker.has_a_port() || tenant.is_active()))
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.taps.read().values().filter_map(Tap::tenant).collect()
    }

    /// Activates those of the new tenants that have streams, and gives the others.
    pub async fn take_up_fresh(&self) -> Vec<Arc<Tenant>> {
        let fresh = std::mem::take(&mut *self.fresh.lock());
        take_up(fresh).await
    }

    /// Goes on doing so. In a cluster the streams of the `unused` may yet come, with the catalog.
    pub async fn keep_taking_up(self: Arc<Self>, mut unused: Vec<Arc<Tenant>>) {
        let mut looks = tokio::time::interval_at(tokio::time::Instant::now() + LOOK_EVERY, LOOK_EVERY);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            unused.retain(|_| gannet_jetstream::is_clustered(&self.broker.server));
            tokio::select! {
                () = self.has_fresh.notified() => unused.extend(self.take_up_fresh().await),
                _ = looks.tick(), if !unused.is_empty() => unused = take_up(unused).await,
            }
        }
    }
}

impl AccountWatcher for Roster {
    fn put(&self, account: &Arc<Account>, _: &Unsettled) {
        let (broker, name) = (&self.broker, account.name());
        let is_served = broker.jetstream.upgrade().is_some_and(|jetstream| jetstream.serves(name));
        let domain = hub::borrowed_domain(&broker.server, name, is_served);
        if !is_served && domain.is_none() {
            return self.removed(account);
        }
        let mut taps = self.taps.write();
        let tap = taps.entry(name.to_owned()).or_insert_with(|| Tap::new(&broker.router));
        if broker.has_a_port() {
            account.tap_headers(headers::PREFIX, &tap.inbox, 0);
        }
        if tap.tenant().is_some_and(|tenant| tenant.hub.is_some() == domain.is_some()) {
            return;
        }
        let tenant = Tenant::new(broker.clone(), account.clone(), domain);
        tenant.lender.iter().for_each(|lender| lender.open(&tenant, &tap.inbox));
        let old = tap.replace(Some(tenant.clone()));
        drop(taps);
        old.inspect(|old| old.retire());
        if broker.has_a_port() && domain.is_none() {
            self.fresh.lock().push(tenant);
            self.has_fresh.notify_one();
        }
    }

    fn removed(&self, account: &Arc<Account>) {
        let tenant = self.taps.read().get(account.name()).and_then(|tap| tap.replace(None));
        tenant.inspect(|tenant| tenant.retire());
    }
}

async fn take_up(tenants: Vec<Arc<Tenant>>) -> Vec<Arc<Tenant>> {
    let mut others = Vec::new();
    for tenant in tenants.into_iter().filter(|tenant| !tenant.is_active()) {
        let Some(jetstream) = tenant.broker.jetstream.upgrade() else { break };
        match jetstream.streams(tenant.name(), stores::PREFIX).await.is_empty() {
            true => others.push(tenant),
            false => tenant.activate(),
        }
    }
    others
}
