//! Brings streams back from their checkpoints and the journal.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use gannet_replica::{Replay, Replica, SavedReplica};
use gannet_store::{Disk, GroupId, Item, MessageLog, Recovery, decode_next};
use gannet_stream::Stream;

/// Call `load` for each stream that has a checkpoint, `push` for the journal's items, and `finish`.
pub struct Recovering {
    disk: Arc<Disk>,
    store_id: u64,
    streams: BTreeMap<GroupId, (Replay, Stream)>,
}

fn apply(replay: &mut Replay, stream: &mut Stream, is_at_end: bool) -> io::Result<()> {
    replay.apply(is_at_end, |entry, has_others| {
        stream.messages_mut().set_mendable(has_others);
        stream.apply(&entry.control, &entry.bulk)
    })
}

impl Recovering {
    pub fn new(disk: Arc<Disk>, store_id: u64) -> Self {
        Self { disk, store_id, streams: BTreeMap::new() }
    }

    pub fn load(&mut self, recovery: &mut Recovery, group: GroupId) -> io::Result<()> {
        let head = recovery.head(group)?;
        let mut rest = &head[..];
        let replay = Replay::new(decode_next(&mut rest)?);
        self.streams.insert(group, (replay, Stream::restore(self.disk.clone(), recovery, group, rest)?));
        Ok(())
    }

    pub fn push(&mut self, item: Item) -> io::Result<()> {
        let (replay, stream) = self.streams.entry(item.group).or_insert_with(|| {
            let replay = Replay::new(SavedReplica::founder(self.store_id));
            (replay, Stream::new(MessageLog::new(self.disk.clone(), item.group)))
        });
        replay.push(item);
        apply(replay, stream, false)
    }

    /// `lost_bytes` are those of the journal's writes that could not be read.
    pub fn finish(
        self,
        lost_bytes: u64,
        is_clustered: bool,
    ) -> io::Result<BTreeMap<GroupId, (Replica, Stream)>> {
        let random = self.disk.random()?;
        let finish = |(group, (mut replay, mut stream)): (GroupId, (Replay, Stream))| {
            let is_left_to_others = lost_bytes > 0 && replay.doubt(is_clustered);
            apply(&mut replay, &mut stream, true)?;
            if is_left_to_others {
                log::warn!(
                    "JetStream replica of '{}' may have lost its promises to damage in the journal. It joins its \
                     group anew, and takes what it lacks from the leader",
                    stream.label()
                );
            } else if lost_bytes > 0 {
                stream.skip_unknown(lost_bytes);
            }
            Ok((group, (replay.finish(group, random), stream)))
        };
        self.streams.into_iter().map(finish).collect()
    }
}
