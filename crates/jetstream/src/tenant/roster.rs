//! The accounts that JetStream has met, and the terms that each has now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gannet_config::{AccountJetStreamLimits, JetStreamLimits, JetStreamOptions, Options, TierLimits, Tiers};
use gannet_router::{Account, Router, Unsettled};
use gannet_schema::ConsumerContext;
use gannet_stream::{BatchSettings, BatchSlots, ConsumerLimits, ConsumerTiers, Settings};
use parking_lot::{Mutex, RwLock};

use super::{Tenant, Terms, Tier, or_unlimited};
use crate::cluster::homeward::Homeward;

/// What a subscription's tag has room for.
pub(crate) const MOST_TENANTS: usize = 1 << 21;

/// A name keeps its tenant and its index until JetStream stops. So a message under way, which carries the
/// index, can never come to count as another account's.
pub(crate) struct Roster {
    router: Arc<Router>,
    /// As at the start.
    options: JetStreamOptions,
    pub homeward: Arc<Homeward>,
    /// Open batches are counted over all accounts.
    batch_slots: [BatchSlots; 2],
    table: RwLock<Table>,
    /// Held through each change of terms.
    news: Mutex<News>,
}

#[derive(Default)]
struct Table {
    by_index: Vec<Arc<Tenant>>,
    by_name: BTreeMap<String, Arc<Tenant>>,
}

/// The changes that the catalog has yet to act on.
#[derive(Default)]
pub(crate) struct News {
    pub accounts: BTreeSet<String>,
    pub unsettled: Option<Unsettled>,
}

impl Roster {
    pub fn new(router: Arc<Router>, options: JetStreamOptions, homeward: Homeward) -> Self {
        let (batch_slots, table, news) = Default::default();
        Self { router, options, homeward: Arc::new(homeward), batch_slots, table, news }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Tenant>> {
        self.table.read().by_name.get(name).cloned()
    }

    pub fn at(&self, index: usize) -> Arc<Tenant> {
        self.table.read().by_index[index].clone()
    }

    /// In the order of their indexes.
    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.table.read().by_index.clone()
    }

    /// Those that may use JetStream, in the order of their names.
    pub fn served(&self) -> Vec<Arc<Tenant>> {
        self.table.read().by_name.values().filter(|tenant| tenant.is_served()).cloned().collect()
    }

    /// The account's tenant, which starts without JetStream. `None` if there is no room for another.
    pub fn enrol(&self, account: &Arc<Account>) -> Option<Arc<Tenant>> {
        let mut table = self.table.write();
        let (name, index) = (account.name(), table.by_index.len());
        if let Some(known) = table.by_name.get(name) {
            return Some(known.clone());
        } else if index >= MOST_TENANTS {
            log::error!(
                "JetStream cannot serve account {name:?}: it has met {MOST_TENANTS} since its start. Restart the server"
            );
            return None;
        }
        let domain = self.options.domain.clone().unwrap_or_default();
        let tenant = Arc::new(Tenant::new(
            index,
            account.clone(),
            self.router.server_name().into(),
            domain,
            self.homeward.clone(),
        ));
        table.by_index.push(tenant.clone());
        table.by_name.insert(name.to_owned(), tenant.clone());
        Some(tenant)
    }

    /// The server's `limits` block as last reloaded.
    pub fn server_limits(&self) -> JetStreamLimits {
        self.router.options().jetstream.as_ref().unwrap_or(&self.options).limits
    }

    /// Gives the tenant these limits, or takes JetStream away. False if it had them already.
    pub fn set_limits(
        &self,
        tenant: &Tenant,
        limits: Option<AccountJetStreamLimits>,
        unsettled: Option<&Unsettled>,
    ) -> bool {
        let (mut news, old) = (self.news.lock(), tenant.terms());
        if old.as_ref().map(|terms| &terms.limits) == limits.as_ref() {
            return false;
        }
        let since = old.map_or_else(crate::steady, |terms| terms.since);
        tenant.set_terms(limits.map(|limits| self.terms(tenant, limits, since)));
        news.accounts.insert(tenant.name().to_owned());
        news.unsettled = news.unsettled.take().or(unsettled.cloned());
        true
    }

    /// Has all terms follow the server's options.
    pub fn renew_terms(&self) {
        let mut news = self.news.lock();
        for tenant in self.all() {
            if let Some(old) = tenant.terms() {
                tenant.set_terms(Some(self.terms(&tenant, old.limits.clone(), old.since)));
                news.accounts.insert(tenant.name().to_owned());
            }
        }
    }

    pub fn take_news(&self) -> News {
        std::mem::take(&mut self.news.lock())
    }

    fn terms(&self, tenant: &Tenant, limits: AccountJetStreamLimits, since: i64) -> Terms {
        let settings = Arc::new(self.settings(tenant, &limits.tiers, &self.router.options()));
        Terms { limits, settings, since }
    }

    fn settings(&self, tenant: &Tenant, tiers: &Tiers, options: &Options) -> Settings {
        let (limits, [atomic_slots, fast_slots]) = (self.server_limits(), self.batch_slots.clone());
        let batch = limits.batch;
        let for_consumers = |TierLimits { max_consumers, max_ack_pending, .. }| ConsumerLimits {
            max_consumers,
            max_ack_pending: or_unlimited(max_ack_pending),
        };
        let tier = |tier: &Tier| Some((tier.index(), for_consumers(tiers.for_replicas(tier.index())?)));
        Settings {
            server_name: tenant.server_name.clone(),
            domain: tenant.domain.clone(),
            consumer_context: ConsumerContext {
                server_max_ack_pending: or_unlimited(limits.max_ack_pending),
                max_request_batch: or_unlimited(limits.max_request_batch),
                ..ConsumerContext::default()
            },
            consumer_tiers: match tiers {
                Tiers::Flat(limits) => ConsumerTiers::Flat(for_consumers(*limits)),
                Tiers::ByName(_) => {
                    ConsumerTiers::ByReplicas(Tier::ALL[1..].iter().filter_map(tier).collect())
                }
            },
            default_max_consumers: limits.default_max_consumers,
            max_buffered_msgs: self.options.max_buffered_msgs as u64,
            max_buffered_size: self.options.max_buffered_size,
            max_payload: options.max_payload as u64,
            max_pending: options.max_pending as u64,
            account: tenant.name().to_owned(),
            ack_scope: if options.feature_flags.js_ack_fc_v2 {
                tenant.ack_scope.clone()
            } else {
                String::new()
            },
            scopes_replies: options.feature_flags.js_api_reply_v2,
            batches: BatchSettings {
                max_msgs: batch.max_msgs as u64,
                timeout: i64::try_from(batch.timeout.as_nanos()).unwrap_or(i64::MAX),
                most_atomic: [batch.max_inflight_per_stream as u64, batch.max_inflight_total as u64],
                most_fast: [batch.max_fast_inflight_per_stream as u64, batch.max_fast_inflight_total as u64],
                atomic_slots,
                fast_slots,
            },
        }
    }
}
