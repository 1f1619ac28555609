//! Whether an account and the servers have room for a stream: for one more, and for its `max_bytes`.

use gannet_reason::{Code, Refusal};
use gannet_schema::{Storage, StreamConfig};

use super::Catalog;
use super::index::Tally;
use super::listings::{Listing, replicas_of, reserved_by};
use crate::context::server_key;
use crate::tenant::{Terms, Tier, storage_limit};

impl Catalog {
    /// The account's other streams that share their limits with this one, for each number of replicas.
    fn in_tier_of(&self, terms: &Terms, config: &StreamConfig) -> impl Iterator<Item = (usize, Tally)> {
        let (account, tier) = (&terms.settings.account, terms.tier(replicas_of(config)));
        let old = self.listings.get(account, &config.name);
        let tallies =
            self.listings.tallies(account).filter(move |&(replicas, _)| terms.tier(replicas) == tier);
        tallies.map(move |(replicas, mut tally)| {
            if let Some(old) = old.filter(|old| old.replicas() == replicas) {
                tally.remove(&old.definition.config);
            }
            (replicas, tally)
        })
    }

    pub(super) fn check_room_for_new(&self, terms: &Terms, config: &StreamConfig) -> Result<(), Refusal> {
        self.check_stream_count(terms, config)?;
        check_max_consumers(terms, config)?;
        self.check_account_has_room(terms, config)?;
        // In a cluster, placement looks at each server.
        if self.is_clustered() {
            return Ok(());
        }
        // A stream without max_bytes still needs room for something.
        self.check_lone_server_has_room(config.storage, reserved_by(config).max(1))
    }

    /// A stream that asks for no more than it had passes, so that it can be changed after a limit has shrunk.
    pub(super) fn check_room_for_update(
        &self,
        terms: &Terms,
        old: &Listing,
        config: &StreamConfig,
    ) -> Result<(), Refusal> {
        let (before, replicas) = (&old.definition.config, replicas_of(config));
        let (tier, more) = (terms.tier(replicas), reserved_by(config).saturating_sub(old.reserved()));
        let changes_tier = tier != terms.tier(old.replicas());
        if changes_tier && replicas > old.replicas() {
            self.check_stream_count(terms, config)?;
        }
        if changes_tier || config.max_consumers != before.max_consumers {
            check_max_consumers(terms, config)?;
        }
        if changes_tier || weighed(tier, config) > weighed(tier, before) {
            self.check_account_has_room(terms, config)?;
        }
        if more == 0 {
            return Ok(());
        } else if !self.is_clustered() {
            return self.check_lone_server_has_room(config.storage, more);
        }
        let mut holders = self.listings.members().filter(|(node, _)| old.assignment.wanted().contains(node));
        holders.try_for_each(|(node, server)| {
            let (storage, reserved) = (config.storage, self.listings.reserved_on(node, config.storage));
            check_sum(
                storage,
                server_key(storage),
                server.limit(storage),
                reserved,
                more,
                "the jetstream block",
            )
        })
    }

    fn check_stream_count(&self, terms: &Terms, config: &StreamConfig) -> Result<(), Refusal> {
        let replicas = replicas_of(config);
        let count: u64 = self.in_tier_of(terms, config).map(|(_, others)| others.count).sum();
        match terms.limits_for(replicas)?.max_streams {
            Some(most) if count >= most => {
                Err(Refusal::new(Code::MaximumStreamsLimit).limit("max_streams", most, count).fix(
                    format_args!("delete a stream, or raise max_streams in {}", terms.tier(replicas).place()),
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_account_has_room(&self, terms: &Terms, config: &StreamConfig) -> Result<(), Refusal> {
        let (replicas, storage) = (replicas_of(config), config.storage);
        let Some(limit) = storage_limit(&terms.limits_for(replicas)?, storage) else { return Ok(()) };
        let tier = terms.tier(replicas);
        let weigh =
            |(replicas, others): (_, Tally)| others.reserved(storage).saturating_mul(tier.weight(replicas));
        let reserved = self.in_tier_of(terms, config).map(weigh).fold(0, u64::saturating_add);
        check_sum(
            storage,
            tier.storage_key(storage),
            limit,
            reserved,
            weighed(tier, config).max(1),
            &tier.place(),
        )
    }

    fn check_lone_server_has_room(&self, storage: Storage, more: u64) -> Result<(), Refusal> {
        let reserved = self.listings.reserved_on(self.context.cluster.node(), storage);
        let limit = self.context.quota(storage).limit();
        check_sum(storage, server_key(storage), limit, reserved, more, "the jetstream block")
    }
}

/// What the stream's `max_bytes` counts as against the tier's limit.
fn weighed(tier: Tier, config: &StreamConfig) -> u64 {
    reserved_by(config).saturating_mul(tier.weight(replicas_of(config)))
}

fn check_max_consumers(terms: &Terms, config: &StreamConfig) -> Result<(), Refusal> {
    let (replicas, wanted) = (replicas_of(config), config.max_consumers.max(0) as u64);
    match terms.limits_for(replicas)?.max_consumers {
        Some(most) if wanted > most => Err(Refusal::new(Code::MaximumConsumersLimit)
            .cause("the stream's max_consumers is above the account's")
            .limit("max_consumers", most, wanted)
            .fix(format_args!("lower it, or raise max_consumers in {}", terms.tier(replicas).place()))),
        _ => Ok(()),
    }
}

fn check_sum(
    storage: Storage,
    key: &'static str,
    limit: u64,
    reserved: u64,
    more: u64,
    place: &str,
) -> Result<(), Refusal> {
    let sum = reserved.saturating_add(more);
    if sum <= limit {
        return Ok(());
    }
    let code =
        if storage == Storage::File { Code::StorageResourcesExceeded } else { Code::MemoryResourcesExceeded };
    Err(Refusal::new(code)
        .cause(format_args!("the streams' max_bytes add up to {reserved}, and this one needs {more} more"))
        .limit(key, limit, sum)
        .fix(format_args!("lower a stream's max_bytes, or raise {key} in {place}")))
}
