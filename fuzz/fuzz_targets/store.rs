//! Whatever bytes a store's files hold, opening it never panics, and no message comes back changed.
#![no_main]

use std::sync::{Arc, LazyLock};
use std::task::Waker;

use gannet_store::fs::Folder;
use gannet_store::fs::sim::SimFolder;
use gannet_store::record::{self, Record};
use gannet_store::{
    Body, Disk, Entry, GroupCheckpoint, GroupId, Item, MessageLog, OpenError, Recovered, Recovery,
};

const GROUP: GroupId = GroupId(0x0123_4567_89ab_cdef);
const MESSAGES: u64 = 6;

fn message(seq: u64) -> Record<'static> {
    Record { seq, time: 0, subject: b"orders", headers: b"", payload: b"payload" }
}

fn append(log: &mut MessageLog, bulk: &[u8]) -> std::io::Result<()> {
    for (_, found) in record::scan(bulk, GROUP) {
        if found.record.seq > log.last_seq() && found.is_whole(GROUP) {
            log.append(&found)?;
        }
    }
    Ok(())
}

fn open(folder: Arc<SimFolder>) -> Result<(Recovered, MessageLog), OpenError> {
    let disk = Disk::new(folder, 1 << 20);
    let mut recovery = Recovery::begin(&disk)?;
    let mut log = MessageLog::new(disk.clone(), GROUP);
    if recovery.groups().contains(&GROUP) {
        let head = recovery.head(GROUP)?;
        log = MessageLog::restore(disk, &mut recovery, GROUP, &head, |_| Ok(()))?;
    }
    let store = recovery.replay(|item| match item.body {
        Body::Entry(entry) => append(&mut log, &entry.bulk),
        Body::Vote { .. } => Ok(()),
    })?;
    Ok((store, log))
}

fn checkpoint(store: &mut Recovered, log: &mut MessageLog) {
    let (mut round, saved) = (store.keeper.begin(), log.save(true).unwrap());
    let (head, parts, files) = (saved.head.into(), saved.parts, saved.files);
    round.add(GroupCheckpoint { group: GROUP, head, parts, replaces_parts: true, files });
    store.keeper.commit(&mut round).unwrap();
}

/// Half of its messages are in a checkpoint, and half only in the journal.
static SOUND: LazyLock<Arc<SimFolder>> = LazyLock::new(|| {
    let folder = SimFolder::new(1, 64 << 20);
    let (mut store, mut log) = open(folder.clone()).unwrap();
    for seq in 1..=MESSAGES {
        let mut bulk = Vec::new();
        message(seq).encode(GROUP, &mut bulk);
        append(&mut log, &bulk).unwrap();
        let entry = Entry { term: 1, index: seq, kind: 0, control: "publish".into(), bulk: bulk.into() };
        let item = Item { group: GROUP, commit: seq, body: Body::Entry(entry) };
        store.journal.append(&mut vec![item], Waker::noop());
        store.journal.write_gathered().unwrap();
        if seq == MESSAGES / 2 {
            checkpoint(&mut store, &mut log);
        }
    }
    folder
});

// Each harm is a file, what to do to it, an offset and bytes. Random files alone would get no further
// than a header's checksum.
libfuzzer_sys::fuzz_target!(|harms: Vec<(u8, u8, u16, &[u8])>| {
    let folder = SOUND.fork(1);
    let mut files: Vec<_> = folder.files().into_iter().collect();
    for (file, how, offset, bytes) in harms.into_iter().take(8) {
        let file = usize::from(file) % files.len();
        let (name, content) = &mut files[file];
        let at = usize::from(offset) % (content.len() + 1);
        match how % 5 {
            0 => drop(content.splice(at..content.len().min(at + bytes.len()), bytes.iter().copied())),
            1 => drop(content.splice(at.., bytes.iter().copied())),
            2 => drop(content.splice(at..at, bytes.iter().copied())),
            3 => {
                let kind = name.split('-').next().unwrap();
                let number = bytes.iter().fold(0, |number: u64, &byte| number << 8 | u64::from(byte));
                folder.put(&format!("{kind}-{number:08x}"), content);
            }
            _ => {
                folder.remove(name).unwrap();
                continue;
            }
        }
        folder.put(name, content);
    }
    let Ok((mut store, mut log)) = open(folder.clone()) else { return };
    for seq in 1..=MESSAGES {
        assert!(log.read(seq, 2).unwrap().is_none_or(|record| record == message(seq)));
    }
    // What could be opened must go on working.
    checkpoint(&mut store, &mut log);
    store.keeper.tidy();
    let count = log.count();
    drop((store, log));
    assert_eq!(open(folder).unwrap().1.count(), count);
});
