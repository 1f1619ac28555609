//! Whatever bytes a compressed or encrypted segment holds, reading it never panics, and no message comes
//! back changed.
#![no_main]

use std::sync::{Arc, LazyLock};

use gannet_store::fs::sim::SimFolder;
use gannet_store::record::{Encoded, Record};
use gannet_store::{Cipher, Disk, GroupCheckpoint, GroupId, Keys, MessageLog, Recovered, Recovery};

const GROUP: GroupId = GroupId(0x0123_4567_89ab_cdef);
const MESSAGES: u64 = 8;
/// A segment's header, behind which its first parcel starts.
const HEADER: usize = 80;
/// A cipher, and whether to compress.
const LAYOUTS: [(Option<Cipher>, bool); 4] =
    [(None, true), (Some(Cipher::ChaCha), false), (Some(Cipher::Aes), false), (Some(Cipher::Aes), true)];

fn message(seq: u64) -> Record<'static> {
    // No segment reaches from the first half to the second, so the first is ended and compressed.
    let seq = if seq > MESSAGES / 2 { seq << 32 } else { seq };
    Record { seq, time: 0, subject: b"orders", headers: b"NATS/1.0\r\n\r\n", payload: &[b'x'; 100] }
}

fn open(folder: Arc<SimFolder>, cipher: Option<Cipher>) -> (Recovered, MessageLog) {
    let disk = match cipher {
        Some(cipher) => {
            Disk::encrypted(folder, 1 << 20, Keys { key: b"key".into(), previous_key: None, cipher })
        }
        None => Disk::new(folder, 1 << 20),
    };
    let mut recovery = Recovery::begin(&disk).unwrap();
    let log = match recovery.head(GROUP) {
        Ok(head) => MessageLog::restore(disk, &mut recovery, GROUP, &head, |_| Ok(())).unwrap(),
        Err(_) => MessageLog::new(disk, GROUP),
    };
    (recovery.replay(|_| Ok(())).unwrap(), log)
}

static SOUND: LazyLock<[Arc<SimFolder>; 4]> = LazyLock::new(|| {
    LAYOUTS.map(|(cipher, compresses)| {
        let folder = SimFolder::new(1, 64 << 20);
        let (mut store, mut log) = open(folder.clone(), cipher);
        log.set_compression(compresses);
        Encoded::new((1..=MESSAGES).map(message), GROUP, 0)
            .iter()
            .for_each(|found| _ = log.append(&found).unwrap());
        assert_eq!(log.compact().unwrap(), compresses);
        let (mut round, saved) = (store.keeper.begin(), log.save(true).unwrap());
        let (head, parts, files) = (saved.head.into(), saved.parts, saved.files);
        round.add(GroupCheckpoint { group: GROUP, head, parts, replaces_parts: true, files });
        store.keeper.commit(&mut round).unwrap();
        folder
    })
});

/// Makes the first parcel's checksums fit, so that its body reaches the cipher and the decompressor.
fn forge_checksums(segment: &mut [u8]) {
    let checksum = |bytes: &[u8]| (xxhash_rust::xxh3::xxh3_64_with_seed(bytes, GROUP.0) as u32).to_le_bytes();
    let Some((head, rest)) = segment.get_mut(HEADER..).and_then(<[u8]>::split_first_chunk_mut::<12>) else {
        return;
    };
    let len = rest.len().min(u32::from_le_bytes(*head.last_chunk().unwrap()) as usize);
    head[8..].copy_from_slice(&(len as u32).to_le_bytes());
    head[4..8].copy_from_slice(&checksum(&rest[..len]));
    let head_sum = checksum(&head[4..]);
    head[..4].copy_from_slice(&head_sum);
}

/// A segment, whether to forge its checksums, an offset and bytes.
type Harm<'a> = (u8, bool, u16, &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Harm<'_>>)| {
    let layout = usize::from(input.0) % LAYOUTS.len();
    let folder = SOUND[layout].fork(1);
    let mut segments: Vec<_> =
        folder.files().into_iter().filter(|(name, _)| name.starts_with("segment")).collect();
    for (segment, forges, offset, bytes) in input.1.into_iter().take(4) {
        let segment = usize::from(segment) % segments.len();
        let (name, content) = &mut segments[segment];
        let at = HEADER + usize::from(offset) % (content.len() - HEADER);
        content.splice(at..content.len().min(at + bytes.len()), bytes.iter().copied());
        if forges {
            forge_checksums(content);
        }
        folder.put(name, content);
    }
    let (_store, mut log) = open(folder, LAYOUTS[layout].0);
    for original in (1..=MESSAGES).map(message) {
        assert!(log.read(original.seq, 2).unwrap().is_none_or(|record| record == original));
    }
    assert_eq!(log.count() + log.take_lost().len() as u64, MESSAGES);
    log.compact().unwrap();
});
