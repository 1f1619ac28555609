//! The catalog's state: which streams exist, and which group holds each.
//!
//! These types are a stored format: add variants at the end, and change none.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use gannet_schema::Storage;
use gannet_store::{GroupId, decode};
use gannet_stream::Definition;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub group: GroupId,
    pub definition: Definition,
}

impl Listing {
    /// The change that deletes this stream.
    pub fn deletion(&self) -> Change {
        let Definition { account, config, .. } = &self.definition;
        Change::Delete { group: self.group, account: account.clone(), name: config.name.clone() }
    }

    /// The storage that the stream may come to use, if it says.
    pub fn reserved(&self) -> u64 {
        self.definition.config.max_bytes.max(0) as u64
    }
}

/// An entry of the catalog's log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Put(Box<Listing>),
    Delete { group: GroupId, account: String, name: String },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Listings {
    by_account: BTreeMap<String, BTreeMap<String, Listing>>,
    /// Deleted since the checkpoint, which records the earlier ones itself. Only these may lose their
    /// files: a group is never deleted just because it is not listed.
    #[serde(skip)]
    deleted: BTreeSet<GroupId>,
}

impl Listings {
    /// Applies one entry, and gives its change. Raft's own entries have none.
    pub fn apply(&mut self, control: &[u8]) -> io::Result<Option<Change>> {
        if control.is_empty() {
            return Ok(None);
        }
        let change = decode(control)?;
        match &change {
            Change::Put(listing) => self.insert((**listing).clone()),
            Change::Delete { group, account, name } => {
                self.by_account.get_mut(account).and_then(|streams| streams.remove(name));
                self.deleted.insert(*group);
            }
        }
        Ok(Some(change))
    }

    pub fn insert(&mut self, listing: Listing) {
        let Definition { account, config, .. } = &listing.definition;
        self.by_account.entry(account.clone()).or_default().insert(config.name.clone(), listing);
    }

    /// A lone server's memory streams end with it, as in nats-server.
    pub fn forget_memory_streams(&mut self) {
        for streams in self.by_account.values_mut() {
            streams.retain(|_, listing| listing.definition.config.storage == Storage::File);
        }
    }

    pub fn was_deleted(&self, group: GroupId) -> bool {
        self.deleted.contains(&group)
    }

    /// The workers have been told of every deletion so far.
    pub fn forget_deletions(&mut self) {
        self.deleted.clear();
    }

    pub fn get(&self, account: &str, name: &str) -> Option<&Listing> {
        self.by_account.get(account)?.get(name)
    }

    /// An account's streams, in the order of their names.
    pub fn of(&self, account: &str) -> impl Iterator<Item = &Listing> {
        self.by_account.get(account).into_iter().flat_map(BTreeMap::values)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Listing> {
        self.by_account.values().flat_map(BTreeMap::values)
    }

    /// The sum of `max_bytes` over one account's streams, or over all.
    pub fn reserved(&self, storage: Storage, account: Option<&str>) -> u64 {
        let accounts =
            self.by_account.iter().filter(|(name, _)| account.is_none_or(|account| account == *name));
        let listings = accounts.flat_map(|(_, streams)| streams.values());
        listings
            .filter(|listing| listing.definition.config.storage == storage)
            .map(Listing::reserved)
            .fold(0, u64::saturating_add)
    }
}
