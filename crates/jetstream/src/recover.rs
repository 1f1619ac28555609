//! Brings the catalog and every stream back from the store.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use gannet_replica::{Replay, Replica, SavedReplica};
use gannet_store::{Disk, GroupId, Item, MessageLog, OpenError, Recovered, Recovery, decode, decode_next};
use gannet_stream::Stream;

use crate::catalog::Listings;

/// A group's state, and its log being replayed into it.
struct Replaying<S> {
    replay: Replay,
    state: S,
}

pub(crate) struct Restored {
    pub store: Recovered,
    /// Also the catalog's group, and this server's id in every group.
    pub store_id: u64,
    pub catalog: (Replica, Listings),
    pub streams: BTreeMap<GroupId, (Replica, Stream)>,
}

pub(crate) fn restore(disk: &Arc<Disk>) -> Result<Restored, OpenError> {
    let mut recovery = Recovery::begin(disk)?;
    let store_id = recovery.store_id();
    let founder = || Replay::new(SavedReplica::founder(store_id));
    let mut catalog = Replaying { replay: founder(), state: Listings::default() };
    let mut streams = BTreeMap::new();
    for group in recovery.groups() {
        let head = recovery.head(group)?;
        let mut rest = &head[..];
        let replay = Replay::new(decode_next(&mut rest)?);
        if group.0 == store_id {
            catalog = Replaying { replay, state: decode(rest)? };
        } else {
            streams.insert(
                group,
                Replaying { replay, state: Stream::restore(disk.clone(), &mut recovery, group, rest)? },
            );
        }
    }

    let store = recovery.replay(|item: Item| {
        let group = item.group;
        if group.0 == store_id {
            catalog.replay.push(item);
            return std::iter::from_fn(|| catalog.replay.pop_committed())
                .try_for_each(|entry| catalog.state.apply(&entry.control).map(drop));
        }
        let Replaying { replay, state } = streams.entry(group).or_insert_with(|| Replaying {
            replay: founder(),
            state: Stream::new(MessageLog::new(disk.clone(), group)),
        });
        replay.push(item);
        std::iter::from_fn(|| replay.pop_committed())
            .try_for_each(|entry| state.apply(&entry.control, &entry.bulk))
    })?;

    std::iter::from_fn(|| catalog.replay.pop_at_end())
        .try_for_each(|entry| catalog.state.apply(&entry.control).map(drop))?;
    catalog.state.forget_memory_streams();
    let finish = |(group, Replaying { mut replay, mut state }): (GroupId, Replaying<Stream>)| {
        std::iter::from_fn(|| replay.pop_at_end())
            .try_for_each(|entry| state.apply(&entry.control, &entry.bulk))?;
        if store.lost_bytes > 0 {
            state.skip_unknown(store.lost_bytes);
        }
        io::Result::Ok((group, (replay.finish(group), state)))
    };
    let streams = streams.into_iter().map(finish).collect::<io::Result<_>>()?;
    Ok(Restored {
        store,
        store_id,
        catalog: (catalog.replay.finish(GroupId(store_id)), catalog.state),
        streams,
    })
}
