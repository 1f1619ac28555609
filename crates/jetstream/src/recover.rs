//! Brings the catalog and every stream back from the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use gannet_group::Recovering;
use gannet_replica::{MemberId, Replay, Replica, SavedReplica};
use gannet_store::{Disk, GroupId, Item, OpenError, Recovered, Recovery, decode_next};
use gannet_stream::Stream;

use crate::catalog::{CATALOG, Listings};

pub(crate) struct Restored {
    pub store: Recovered,
    pub store_id: u64,
    /// The id under which this server founds groups on disk.
    pub founder: MemberId,
    pub catalog: (Replica, Listings),
    pub streams: BTreeMap<GroupId, (Replica, Stream)>,
}

pub(crate) fn restore(disk: &Arc<Disk>, is_clustered: bool) -> Result<Restored, OpenError> {
    let mut recovery = Recovery::begin(disk)?;
    let store_id = recovery.store_id();
    let (mut saved, mut founder) = (SavedReplica::founder(store_id), MemberId::of_store(store_id));
    let (mut listings, mut streams) = (Listings::default(), Recovering::new(disk.clone(), store_id));
    for group in recovery.groups() {
        if group == CATALOG {
            let head = recovery.head(group)?;
            let mut rest = &head[..];
            (saved, founder) = decode_next(&mut rest)?;
            listings = Listings::decode(rest)?;
        } else {
            streams.load(&mut recovery, group)?;
        }
    }

    if is_clustered && listings.id.is_none() {
        listings.forget_imported_copies();
    }
    let mut catalog = Replay::new(saved);
    let store = recovery.replay(|item: Item| {
        if item.group != CATALOG {
            return streams.push(item);
        }
        catalog.push(item);
        catalog.apply(false, |entry, _| listings.apply(&entry.control).map(drop))
    })?;

    if store.lost_bytes > 0 {
        catalog.doubt(is_clustered);
        // It may have lost a whole group that it has founded, with its promises.
        founder = if is_clustered { founder.another(disk.random()?) } else { founder };
    }
    catalog.apply(true, |entry, _| listings.apply(&entry.control).map(drop))?;
    if !is_clustered || listings.id.is_none() {
        listings.forget_memory_streams();
    }
    let (catalog, streams) =
        (catalog.finish(CATALOG, disk.random()?), streams.finish(store.lost_bytes, is_clustered)?);
    Ok(Restored { store, store_id, founder, catalog: (catalog, listings), streams })
}
