//! Whatever happens to the files of a real store of nats-server's, reading it never panics, sequences rise,
//! and no message comes back changed.
#![no_main]

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gannet_formats::folder::{Findings, Keys, Store};
use tempfile::TempDir;

const STORES: [&str; 4] = ["2.9-plain", "2.9-aes", "2.15-plain", "2.15-chacha"];
const STREAMS: [&str; 4] = ["ORDERS", "BLOCKS", "PURGED", "SOURCED"];

type Messages = BTreeMap<u64, (i64, Vec<u8>)>;

/// One stream's files, and its messages.
struct Sound {
    files: Vec<(PathBuf, Vec<u8>)>,
    messages: Messages,
}

fn read(files: &[(PathBuf, Vec<u8>)]) -> Messages {
    // Memory, where the system has such a folder: a disk would set the pace.
    let root = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
    for (path, bytes) in files {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), bytes).unwrap();
    }
    let (keys, findings, mut found) = (Keys::new(["right"]), &mut Findings::default(), Messages::new());
    for folder in &Store::list(root.path()).unwrap().streams {
        let Some(stream) = folder.describe(&keys, findings) else { continue };
        let mut contents = stream.open(findings);
        while let Some(batch) = contents.messages.next_batch(findings) {
            for message in batch.messages() {
                assert!(found.keys().next_back() < Some(&message.seq));
                found.insert(
                    message.seq,
                    (message.time, [message.subject, message.headers, message.payload].concat()),
                );
            }
        }
        let (last_seq, _) = contents.messages.last();
        assert!(found.keys().all(|&seq| seq <= last_seq));
        contents.consumers.iter_mut().for_each(|consumer| consumer.fit_to(last_seq));
    }
    found
}

fn unpack(store: &str, stream: &str) -> Sound {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/formats/tests/fixtures/stores");
    let archive = fs::File::open(fixtures.join(format!("{store}.tar.s2"))).unwrap();
    let mut files = Vec::new();
    for mut entry in tar::Archive::new(minlz::s2::Reader::new(archive)).entries().unwrap().map(Result::unwrap)
    {
        let (path, mut bytes) = (entry.path().unwrap().into_owned(), Vec::new());
        if entry.header().entry_type().is_file() && path.iter().any(|part| part == stream) {
            entry.read_to_end(&mut bytes).unwrap();
            files.push((path, bytes));
        }
    }
    Sound { messages: read(&files), files }
}

static SOUND: LazyLock<Vec<Sound>> = LazyLock::new(|| {
    let all = STORES.iter().flat_map(|store| STREAMS.map(|stream| unpack(store, stream)));
    all.filter(|sound| !sound.files.is_empty()).collect()
});

/// A file, what to do to it, an offset and bytes.
type Harm<'a> = (u8, u8, u16, &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Harm<'_>>)| {
    let sound = &SOUND[usize::from(input.0) % SOUND.len()];
    let mut files = sound.files.clone();
    for (file, how, offset, bytes) in input.1.into_iter().take(4) {
        let file = usize::from(file) % files.len();
        let (path, content) = &mut files[file];
        let at = usize::from(offset) % (content.len() + 1);
        match how % 6 {
            0 => drop(content.splice(at..content.len().min(at + bytes.len()), bytes.iter().copied())),
            1 => drop(content.splice(at.., bytes.iter().copied())),
            2 => drop(content.splice(at..at, bytes.iter().copied())),
            3 => content.extend_from_within(at..),
            4 => *path = path.with_file_name(format!("{}.blk", offset % 8)),
            _ => *path = path.with_file_name(".removed"),
        }
    }
    for (seq, message) in read(&files) {
        // Without its index or tombstone, a deleted message may come back.
        assert!(sound.messages.get(&seq).is_none_or(|original| *original == message));
    }
});
