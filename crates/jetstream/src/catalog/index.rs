//! What is derived from the listings, so that a request need not look at every stream. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use gannet_replica::Node;
use gannet_schema::{Storage, StreamConfig};
use gannet_store::GroupId;
use gannet_stream::Definition;

use super::listings::{Listing, replicas_of, reserved_by};
use super::subjects::Subjects;

/// Some streams, or replicas of streams, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub count: u64,
    /// Those that have several replicas.
    pub replicated: u64,
    /// The sums of `max_bytes`. They must not saturate, or a stream could not be taken out again.
    file: u128,
    memory: u128,
}

impl Tally {
    pub fn reserved(self, storage: Storage) -> u64 {
        u64::try_from(if storage == Storage::File { self.file } else { self.memory }).unwrap_or(u64::MAX)
    }

    fn sum_mut(&mut self, storage: Storage) -> &mut u128 {
        if storage == Storage::File { &mut self.file } else { &mut self.memory }
    }

    pub(super) fn add(&mut self, config: &StreamConfig) {
        self.count += 1;
        self.replicated += u64::from(replicas_of(config) > 1);
        *self.sum_mut(config.storage) += u128::from(reserved_by(config));
    }

    pub(super) fn remove(&mut self, config: &StreamConfig) {
        self.count -= 1;
        self.replicated -= u64::from(replicas_of(config) > 1);
        *self.sum_mut(config.storage) -= u128::from(reserved_by(config));
    }
}

/// What is wanted of one server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub replicas: Tally,
    /// The streams that it is asked first to lead.
    pub firsts: u64,
}

#[derive(Clone, Default)]
pub(super) struct Index {
    /// Each group's account and stream.
    pub names: HashMap<GroupId, (String, String)>,
    pub loads: BTreeMap<Node, Load>,
    pub accounts: HashMap<String, AccountIndex>,
}

#[derive(Clone, Default)]
pub(super) struct AccountIndex {
    /// By the number of replicas, since an account may gain or lose its tiers at any time.
    pub tallies: BTreeMap<usize, Tally>,
    pub subjects: Subjects,
    /// The mirrors of each stream within the account.
    pub mirrors: HashMap<String, BTreeSet<GroupId>>,
}

fn local_origin(config: &StreamConfig) -> Option<&String> {
    config.mirror.as_ref().filter(|origin| origin.external.is_none()).map(|origin| &origin.name)
}

impl Index {
    pub fn add(&mut self, listing: &Listing) {
        let (group, Definition { account, config, .. }) = (listing.group, &listing.definition);
        self.names.insert(group, (account.clone(), config.name.clone()));
        self.add_replicas(listing);
        let AccountIndex { tallies, subjects, mirrors } = self.accounts.entry(account.clone()).or_default();
        tallies.entry(replicas_of(config)).or_default().add(config);
        config.subjects.iter().for_each(|subject| subjects.insert(subject, group));
        if let Some(origin) = local_origin(config) {
            mirrors.entry(origin.clone()).or_default().insert(group);
        }
    }

    /// The listing must be as it was added.
    pub fn remove(&mut self, listing: &Listing) {
        let (group, Definition { account, config, .. }) = (listing.group, &listing.definition);
        self.names.remove(&group);
        self.remove_replicas(listing);
        let AccountIndex { tallies, subjects, mirrors } =
            self.accounts.get_mut(account).expect("it was added");
        tallies.entry(replicas_of(config)).or_default().remove(config);
        config.subjects.iter().for_each(|subject| subjects.remove(subject, group));
        if let Some(origin) = local_origin(config)
            && mirrors.get_mut(origin).is_some_and(|groups| groups.remove(&group) && groups.is_empty())
        {
            mirrors.remove(origin);
        }
        tallies.retain(|_, tally| tally.count > 0);
        if tallies.is_empty() {
            self.accounts.remove(account);
        }
    }

    pub fn add_replicas(&mut self, Listing { definition, assignment, .. }: &Listing) {
        for (place, &node) in assignment.wanted().iter().enumerate() {
            let load = self.loads.entry(node).or_default();
            load.replicas.add(&definition.config);
            load.firsts += u64::from(place == 0);
        }
    }

    pub fn remove_replicas(&mut self, Listing { definition, assignment, .. }: &Listing) {
        for (place, node) in assignment.wanted().iter().enumerate() {
            let load = self.loads.get_mut(node).expect("they were added");
            load.replicas.remove(&definition.config);
            load.firsts -= u64::from(place == 0);
            if load.replicas.count == 0 {
                self.loads.remove(node);
            }
        }
    }
}
