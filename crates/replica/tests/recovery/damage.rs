//! Files that were harmed while the server was stopped: what that costs, and that it is reported.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use gannet_store::fs::Folder;
use gannet_store::fs::sim::{Crash, SimFolder};
use gannet_store::{Cipher, GroupId, Keys, OpenError, SubjectIndex};

use crate::plain::Plain;
use crate::server::{Command, Server};
use crate::world::{MIB, World, keys};

thread_local!(static WARNINGS: RefCell<String> = const { RefCell::new(String::new()) });

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|text| text.push_str(&format!("{}\n", record.args())));
    }

    fn flush(&self) {}
}

/// A stopped store with a sealed segment, a last one, and two checkpoints. Unless it stopped cleanly,
/// messages 13 to 15 and 16 to 18 are in two journal files and in no checkpoint.
struct Stopped {
    folder: Arc<SimFolder>,
    id: GroupId,
    plain: Plain,
    keys: Option<Keys>,
}

/// What a start found.
#[derive(Debug)]
struct Outcome {
    missing: Vec<u64>,
    /// The messages that the store named as lost.
    named: BTreeSet<u64>,
    lost_bytes: u64,
    last_seq: u64,
    warnings: String,
}

impl Stopped {
    fn new(is_clean: bool) -> Self {
        Self::with_keys(is_clean, None)
    }

    fn with_keys(is_clean: bool, keys: Option<Keys>) -> Self {
        // Whichever test comes first sets it.
        let _ = log::set_logger(&Warnings);
        log::set_max_level(log::LevelFilter::Warn);
        let (mut world, id) = World::with_keys(1, 4 * MIB, keys.clone());
        for erased in [Some(2), None] {
            assert_eq!(world.publish(id, 6, 4), 6);
            erased.into_iter().for_each(|seq| world.ask(id, Command::Erase(seq)));
            world.commit().unwrap();
            world.settle().unwrap();
        }
        for _ in 0..2 {
            assert_eq!(world.publish(id, 3, 4), 3);
            world.commit().unwrap();
            world.server().journal.vouch().unwrap();
            world.server().journal.seal();
        }
        if is_clean {
            world.stop().unwrap();
        }
        world.crash(Crash::Kill);
        Self { plain: world.expected[&id].plain.clone(), folder: world.folder, id, keys }
    }

    fn names(&self, kind: &str) -> Vec<String> {
        self.folder.list().unwrap().into_iter().filter(|name| name.starts_with(kind)).collect()
    }

    /// Starts on a harmed copy, and reads every message. None may have wrong bytes.
    fn start_after(&self, harm: impl FnOnce(&SimFolder)) -> Result<Outcome, OpenError> {
        let folder = self.folder.fork(1);
        harm(&folder);
        WARNINGS.take();
        let mut server = Server::open_with(folder, self.keys.clone())?;
        let (lost_bytes, log) = (server.lost_bytes, server.log(self.id));
        let mut missing = Vec::new();
        for (&seq, message) in &self.plain.messages {
            match log.read(seq, 2).unwrap() {
                Some(record) => assert_eq!(record, message.record()),
                None => missing.push(seq),
            }
        }
        let left = (self.plain.messages.len() - missing.len()) as u64;
        assert_eq!((log.count(), log.subjects().iter().map(|(.., tally)| tally.count).sum()), (left, left));
        let (named, last_seq) = (log.take_lost().into_iter().collect(), log.last_seq());
        Ok(Outcome { missing, named, lost_bytes, last_seq, warnings: WARNINGS.take() })
    }

    /// Removes, empties, shortens and zeroes a file, each on a copy of its own.
    fn each_loss(&self, name: &str, check: impl Fn(&str, Outcome)) {
        let bytes = &self.folder.files()[name];
        let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        for (how, left) in [
            ("missing", None),
            ("empty", Some(Vec::new())),
            ("shortened", Some(bytes[..used / 2].to_vec())),
            ("zeroed", Some(vec![0; bytes.len()])),
        ] {
            let harm = |folder: &SimFolder| match &left {
                Some(left) => folder.put(name, left),
                None => folder.remove(name).unwrap(),
            };
            check(how, self.start_after(harm).unwrap_or_else(|error| panic!("{name} {how}: {error}")));
        }
    }
}

/// Flips every byte that is within four of one that is not zero, and a sample of the padding.
fn flip_each_byte(store: &Stopped) {
    flip_bytes(store, 1);
}

/// A `stride` of 3 still meets every field of a parcel.
fn flip_bytes(store: &Stopped, stride: usize) {
    let mut costly = 0;
    for (name, bytes) in store.folder.files() {
        let is_used = |at: usize| bytes[at.saturating_sub(4)..bytes.len().min(at + 5)] != [0; 9];
        let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| bytes.len().min(last + 8192));
        for offset in (0..end).filter(|&at| is_used(at) || at % 509 == 0).step_by(stride) {
            let harm = |folder: &SimFolder| folder.flip(&name, offset as u64);
            let outcome = store.start_after(harm).unwrap();
            let is_small = outcome.missing.len() <= usize::from(!name.starts_with("checkpoints"));
            assert!(is_small && outcome.lost_bytes == 0, "{name} at {offset}: {outcome:?}");
            assert_eq!(outcome.last_seq, store.plain.last_seq, "{name} at {offset}");
            if name.starts_with("segment") {
                assert!(outcome.named.iter().eq(&outcome.missing), "{name} at {offset}: {outcome:?}");
            }
            costly += outcome.missing.len();
        }
    }
    assert!(costly > 0, "no flip met a message");
}

#[test]
fn a_flipped_byte_after_a_clean_stop_costs_at_most_one_message() {
    flip_each_byte(&Stopped::new(true));
}

#[test]
fn a_flipped_byte_in_a_vouched_journal_costs_at_most_one_message() {
    flip_each_byte(&Stopped::new(false));
}

#[test]
fn a_flipped_byte_in_an_encrypted_store_costs_at_most_one_message() {
    flip_bytes(&Stopped::with_keys(false, keys("key", None, Cipher::Aes)), 3);
}

#[test]
fn a_flipped_byte_right_after_a_change_of_key_costs_at_most_one_message() {
    let mut store = Stopped::with_keys(false, keys("old", None, Cipher::Aes));
    drop(Server::open_with(store.folder.clone(), keys("new", Some("old"), Cipher::ChaCha)).unwrap());
    store.keys = keys("new", None, Cipher::ChaCha);
    flip_bytes(&store, 17);
}

#[test]
fn a_change_of_key_neither_hides_damage_nor_adds_to_it() {
    for old in [None, keys("old", None, Cipher::Aes)] {
        let mut store = Stopped::with_keys(false, old.clone());
        for (name, bytes) in store.folder.files() {
            let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
            for &at in used.iter().step_by(used.len() / 12 + 1) {
                let flip = |folder: &SimFolder| folder.flip(&name, at as u64);
                let cut = |folder: &SimFolder| folder.put(&name, &bytes[..at]);
                for harm in [&flip as &dyn Fn(&SimFolder), &cut] {
                    let [before, after] =
                        [old.clone(), keys("new", Some("old"), Cipher::ChaCha)].map(|keys| {
                            store.keys = keys;
                            let outcome = store.start_after(harm).unwrap();
                            (outcome.missing, outcome.named, outcome.lost_bytes > 0, outcome.last_seq)
                        });
                    assert_eq!(before, after, "{name} at {at}");
                }
            }
        }
    }
}

#[test]
fn a_lost_segment_costs_only_its_messages_and_names_them() {
    let store = Stopped::new(true);
    let held = [vec![1, 3, 4, 5, 6], (7..=18).collect()];
    assert_eq!(store.names("segment").len(), held.len());
    for (name, held) in store.names("segment").iter().zip(held) {
        store.each_loss(name, |how, outcome| {
            let is_expected = match how {
                "shortened" => held[1..].ends_with(&outcome.missing) && !outcome.missing.is_empty(),
                _ => outcome.missing == held,
            };
            assert!(is_expected && outcome.named.iter().eq(&outcome.missing), "{name} {how}: {outcome:?}");
            assert_eq!(outcome.last_seq, 18);
        });
    }
}

#[test]
fn a_lost_journal_file_costs_only_its_messages_and_is_reported() {
    let store = Stopped::new(false);
    let names = store.names("journal");
    for (name, held) in names[names.len() - 2..].iter().zip([[13, 14, 15], [16, 17, 18]]) {
        store.each_loss(name, |how, outcome| {
            assert_eq!(outcome.missing, held, "{name} {how}");
            // The owner skips as many sequences as these bytes could have held.
            assert!(outcome.lost_bytes >= 4096, "{name} {how}: {outcome:?}");
            assert!(outcome.warnings.contains("journal damage"), "{name} {how}: {outcome:?}");
        });
    }
}

#[test]
fn a_gap_in_a_groups_entries_is_logged_with_its_group() {
    let store = Stopped::new(false);
    let names = store.names("journal");
    let warnings =
        store.start_after(|folder| folder.remove(&names[names.len() - 2]).unwrap()).unwrap().warnings;
    assert!(warnings.contains(&format!("entries 5 to 5 of group {} are missing", store.id)), "{warnings}");
    assert_eq!(store.start_after(|_| {}).unwrap().warnings, "");
}

#[test]
fn a_loss_at_the_end_of_the_journal_is_reported_until_a_checkpoint_has_passed_it() {
    let store = Stopped::new(false);
    let folder = store.folder.fork(1);
    folder.remove(store.names("journal").last().unwrap()).unwrap();
    for _ in 0..2 {
        let mut server = Server::open(folder.clone()).unwrap();
        assert!(server.lost_bytes > 0);
        server.turn(store.id, 0).unwrap();
        server.journal.write_gathered().unwrap();
    }
    let mut server = Server::open(folder.clone()).unwrap();
    // One step each to begin, to save the group, and to commit.
    (0..3).for_each(|_| drop(server.keeper_step(usize::MAX, false).unwrap()));
    drop(server);
    assert_eq!(Server::open(folder).unwrap().lost_bytes, 0);
}

#[test]
fn a_lost_copy_of_the_checkpoints_costs_nothing_and_is_reported() {
    for store in [Stopped::new(true), Stopped::new(false)] {
        assert_eq!(store.names("checkpoints").len(), 2);
        for name in store.names("checkpoints") {
            store.each_loss(&name, |how, outcome| {
                assert!(outcome.missing.is_empty() && outcome.warnings.contains(&name), "{how}: {outcome:?}");
            });
        }
    }
}

#[test]
fn a_damaged_copy_of_the_checkpoints_is_mended_before_the_other_is_hit() {
    let store = Stopped::new(true);
    let folder = store.folder.fork(1);
    for copy in 0..2 {
        let name =
            folder.list().unwrap().into_iter().filter(|name| name.starts_with("checkpoints")).nth(copy);
        folder.flip(&name.unwrap(), 90);
        let mut server = Server::open(folder.clone()).unwrap();
        server.keeper.tidy();
        assert_eq!(server.log(store.id).count(), 17);
    }
}

#[test]
fn without_a_readable_checkpoint_the_store_is_refused_and_left_alone() {
    let store = Stopped::new(true);
    let harms: [fn(&SimFolder, &str); 3] = [
        |folder, name| folder.remove(name).unwrap(),
        |folder, name| folder.put(name, &[0; 4096]),
        |folder, name| folder.flip(name, folder.files()[name].len() as u64 - 1),
    ];
    for harm in harms {
        let folder = store.folder.fork(1);
        store.names("checkpoints").iter().for_each(|name| harm(&folder, name));
        let before = folder.files();
        assert!(matches!(Server::open(folder.clone()), Err(OpenError::CheckpointsDamaged(_))));
        assert!(folder.files() == before);
    }
}

#[test]
fn files_that_hold_nothing_of_use_cost_nothing() {
    let store = Stopped::new(true);
    for name in ["journal", "spare", "newest", "reserve"].iter().flat_map(|kind| store.names(kind)) {
        store.each_loss(&name, |how, outcome| {
            assert!(outcome.missing.is_empty() && outcome.lost_bytes == 0, "{name} {how}: {outcome:?}");
        });
    }
}

#[test]
fn a_newer_format_is_refused_with_every_file_untouched() {
    let store = Stopped::new(false);
    let newest = ["journal", "segment"].map(|kind| store.names(kind).pop().unwrap());
    for name in store.names("checkpoints").into_iter().chain(newest) {
        let folder = store.folder.fork(1);
        let mut bytes = folder.files().remove(&name).unwrap();
        bytes[6..8].copy_from_slice(&(gannet_store::FORMAT_VERSION + 1).to_le_bytes());
        let sum = xxhash_rust::xxh3::xxh3_64(&bytes[..76]) as u32;
        bytes[76..80].copy_from_slice(&sum.to_le_bytes());
        folder.put(&name, &bytes);
        let before = folder.files();
        let refusal = Server::open(folder.clone()).err().unwrap();
        assert!(matches!(refusal, OpenError::NewerFormat { .. }) && refusal.to_string().contains(&name));
        assert!(folder.files() == before);
    }
}
