//! The streams on this server, for monitoring.

use std::sync::atomic::Ordering::Relaxed;

use gannet_schema::{ConsumerInfo, Storage, StreamInfo};

use crate::checkup::Gathering;
use crate::tenant::{Tenant, Tier};
use crate::{JetStream, Usage, catalog, worker};

/// One account's use of JetStream.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    pub account: String,
    /// Without the server's folder, limits and number of accounts. As in nats-server, what is reserved is the
    /// account's limit: `u64::MAX` for none, and 0 if it has tiers.
    pub usage: Usage,
    /// In order of name.
    pub streams: Vec<StreamInfo>,
}

impl JetStream {
    /// Calls `answer` with every account that may use JetStream, in order of name, on another thread.
    pub fn inventory(&self, answer: impl FnOnce(Vec<Holdings>) + Send + 'static) {
        let context = self.context.clone();
        let answer = |mut accounts: Vec<Holdings>| {
            accounts
                .iter_mut()
                .for_each(|each| each.streams.sort_by(|a, b| a.config.name.cmp(&b.config.name)));
            accounts.sort_by(|a, b| a.account.cmp(&b.account));
            answer(accounts);
        };
        let inspect = move |listings: &catalog::Listings| {
            let tenants = context.tenants.served();
            let gathering = Gathering::new(tenants.iter().map(|tenant| holdings(tenant)).collect(), answer);
            for (place, tenant) in tenants.iter().enumerate() {
                for listing in listings.of(tenant.name()) {
                    let gathering = gathering.clone();
                    let add = Box::new(move |info| gathering.lock()[place].streams.push(info));
                    context.worker_of(listing.group).post(worker::Mail::Describe(listing.group, add));
                }
            }
        };
        self.context.catalog.post(catalog::Mail::Inspect(Box::new(inspect)));
    }

    /// Calls `answer` with the consumers of each of the account's streams that this server leads.
    pub fn led_consumers(
        &self,
        account: String,
        answer: impl FnOnce(Vec<Vec<ConsumerInfo>>) + Send + 'static,
    ) {
        let context = self.context.clone();
        let inspect = move |listings: &catalog::Listings| {
            let gathering = Gathering::new(Vec::new(), answer);
            for listing in listings.of(&account) {
                let gathering = gathering.clone();
                let add = Box::new(move |infos| gathering.lock().push(infos));
                context.worker_of(listing.group).post(worker::Mail::DescribeConsumers(listing.group, add));
            }
        };
        self.context.catalog.post(catalog::Mail::Inspect(Box::new(inspect)));
    }
}

fn holdings(tenant: &Tenant) -> Holdings {
    let limit = |storage| tenant.share(Tier::FLAT).quota(storage).limit();
    let usage = Usage {
        memory: tenant.used(Storage::Memory),
        storage: tenant.used(Storage::File),
        reserved_memory: limit(Storage::Memory),
        reserved_storage: limit(Storage::File),
        requests: tenant.requests.load(Relaxed),
        refusals: tenant.refusals.load(Relaxed),
        ..Usage::default()
    };
    Holdings { account: tenant.name().to_owned(), usage, streams: Vec::new() }
}
