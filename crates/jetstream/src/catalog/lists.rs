//! Answers about a whole account.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use gannet_config::{TierLimits, Tiers};
use gannet_schema::{
    AccountInfo, AccountLimits, AccountUsage, ApiStats, LIST_PAGE, NAMES_PAGE, Page, Storage,
    StreamAlternate, StreamList, StreamNames, StreamsRequest,
};
use serde_json::value::RawValue;

use super::listings::Listing;
use super::{Asker, Catalog, Mail};
use crate::checkup::Gathering;
use crate::cluster::{Answer, Asking, Question};
use crate::tenant::{Share, Tenant, Terms, Tier, or_unlimited};

fn shown(limits: &TierLimits) -> AccountLimits {
    AccountLimits {
        max_memory: or_unlimited(limits.max_memory),
        max_storage: or_unlimited(limits.max_store),
        max_streams: or_unlimited(limits.max_streams),
        max_consumers: or_unlimited(limits.max_consumers),
        max_ack_pending: or_unlimited(limits.max_ack_pending),
        memory_max_stream_bytes: or_unlimited(limits.mem_max_stream_bytes),
        storage_max_stream_bytes: or_unlimited(limits.disk_max_stream_bytes),
        max_bytes_required: limits.max_bytes_required,
    }
}

/// The limits of a tier that the account lacks, and of a whole account that has tiers.
const NO_LIMITS: AccountLimits = AccountLimits {
    max_memory: 0,
    max_storage: 0,
    max_streams: 0,
    max_consumers: 0,
    max_ack_pending: 0,
    memory_max_stream_bytes: 0,
    storage_max_stream_bytes: 0,
    max_bytes_required: false,
};

impl Catalog {
    pub(super) fn account_info(&self, tenant: &Tenant, terms: &Terms) -> AccountInfo {
        let (mut usage, mut tiers) = (self.usage_in(tenant, terms, &Tier::ALL), BTreeMap::new());
        match &terms.limits.tiers {
            Tiers::Flat(limits) => usage.limits = shown(limits),
            Tiers::ByName(by_name) => {
                let unused = self.usage_in(tenant, terms, &[]);
                let each = Tier::ALL[1..]
                    .iter()
                    .map(|&tier| (tier.to_string(), self.usage_in(tenant, terms, &[tier])));
                tiers.extend(each.filter(|(_, usage)| *usage != unused));
                for (name, limits) in by_name {
                    tiers.entry(name.clone()).or_insert_with(|| unused.clone()).limits = shown(limits);
                }
            }
        }
        let api = ApiStats {
            total: tenant.requests.load(Relaxed),
            errors: tenant.refusals.load(Relaxed),
            ..ApiStats::default()
        };
        AccountInfo { usage, domain: tenant.domain.clone(), api, tiers }
    }

    fn usage_in(&self, tenant: &Tenant, terms: &Terms, tiers: &[Tier]) -> AccountUsage {
        let tallies = || {
            self.listings
                .tallies(tenant.name())
                .filter(|&(replicas, _)| tiers.contains(&terms.tier(replicas)))
        };
        let reserved =
            |storage| tallies().map(|(_, tally)| tally.reserved(storage)).fold(0, u64::saturating_add);
        let sum = |part: fn(&Share) -> u64| {
            tiers.iter().map(|&tier| part(tenant.share(tier))).fold(0, u64::saturating_add)
        };
        AccountUsage {
            memory: sum(|share| share.memory.used()),
            storage: sum(|share| share.file.used()),
            reserved_memory: reserved(Storage::Memory),
            reserved_storage: reserved(Storage::File),
            streams: tallies().map(|(_, tally)| tally.count).sum(),
            consumers: sum(Share::all_consumers),
            limits: NO_LIMITS,
        }
    }

    fn page(&self, asker: &Asker, request: &StreamsRequest, limit: usize) -> (Page, Vec<&Listing>) {
        let mut listings = match &request.subject {
            subject if subject.is_empty() => self.listings.of(asker.tenant.name()).collect(),
            subject => self.listings.overlapping(asker.tenant.name(), std::slice::from_ref(subject)),
        };
        let page = Page::new(listings.len(), request.offset, limit);
        (page, listings.drain(page.range()).collect())
    }

    pub(super) fn alternates(
        &self,
        Asker { tenant, origin, .. }: &Asker,
        stream: &str,
    ) -> Vec<StreamAlternate> {
        let cluster_of =
            |node| Some(self.context.cluster.name_for(&self.listings.servers.get(&node)?.server));
        let alternate = |Listing { definition, assignment, .. }: &Listing| {
            let (name, cluster) =
                (definition.config.name.clone(), assignment.holders().find_map(cluster_of)?);
            Some(StreamAlternate { name, domain: tenant.domain.clone(), cluster })
        };
        let listings = self.is_clustered().then(|| self.listings.with_mirrors(tenant.name(), stream));
        let (mut all, near) =
            (Vec::from_iter(listings.into_iter().flatten().filter_map(alternate)), cluster_of(*origin));
        all.sort_by_key(|alternate| Some(&alternate.cluster) != near.as_ref());
        if all.len() > 1 { all } else { Vec::new() }
    }

    pub(super) fn stream_names(&self, asker: &Asker, request: &StreamsRequest) -> StreamNames {
        let (page, listings) = self.page(asker, request, NAMES_PAGE);
        StreamNames {
            page,
            streams: listings.iter().map(|listing| listing.definition.config.name.clone()).collect(),
        }
    }

    pub(super) fn list_streams(&self, asker: &Asker, request: &StreamsRequest) {
        let (page, listings) = self.page(asker, request, LIST_PAGE);
        let (asker, catalog) = (asker.clone(), self.context.catalog.clone());
        let gathering = Gathering::new(BTreeMap::new(), move |infos| {
            let mut list = StreamList { page, ..StreamList::default() };
            for (name, info) in infos {
                match info {
                    Some(info) => list.streams.push(info),
                    None => list.missing.push(name),
                }
            }
            let payload = asker.kind.ok(&list);
            catalog.post(Mail::Answer(asker, Ok(payload)));
        });
        for listing in listings {
            let (gathering, name) = (gathering.clone(), listing.definition.config.name.clone());
            let asking = Asking::new(move |answer| {
                let info = match answer {
                    Some(Answer::Info(json)) => RawValue::from_string(json).ok(),
                    _ => None,
                };
                gathering.lock().insert(name, info);
            });
            self.context.ask(listing.group, Question::Describe, asking);
        }
    }
}
