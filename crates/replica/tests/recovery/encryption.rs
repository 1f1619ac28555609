//! Wrong keys, changes of key, and nonces.

use std::collections::BTreeMap;

use gannet_store::fs::Folder;
use gannet_store::fs::sim::Crash;
use gannet_store::{Cipher, GroupId, Keys, OpenError};

use crate::plain::Message;
use crate::server::{Command, Server};
use crate::world::{MIB, World, keys};

/// A killed store with a compressed segment, a last one, and messages that only the journal has.
fn killed(keys: Option<Keys>) -> (World, GroupId) {
    let (mut world, id) = World::with_keys(1, 8 * MIB, keys);
    world.ask(id, Command::Compress(true));
    assert_eq!(world.publish(id, 5, 200), 5);
    world.ask(id, Command::Erase(2));
    world.settle().unwrap();
    assert_eq!(world.publish(id, 5, 200), 5);
    world.settle().unwrap();
    assert_eq!(world.publish(id, 5, 200), 5);
    world.commit().unwrap();
    world.crash(Crash::Kill);
    (world, id)
}

/// Shows `then` what a crash leaves at each operation of a start with `keys`.
fn stop_each_start(before: &World, keys: &Option<Keys>, then: impl Fn(World)) {
    for operation in 1.. {
        let mut world = before.fork(operation);
        world.keys = keys.clone();
        world.folder.stop_at(Some(operation));
        let is_through = world.start().is_ok() && !world.folder.is_stopped();
        world.crash(Crash::Kill);
        for (seed, crash) in [(0, Crash::Kill), (1, Crash::PowerCut), (2, Crash::PowerCut)] {
            let mut world = world.fork(operation + seed);
            world.crash(crash);
            then(world);
        }
        if is_through {
            return;
        }
    }
}

/// Starts with these keys, and after a power cut without the previous one.
fn finish_change(world: &mut World, keys: Option<Keys>) {
    world.keys = keys;
    world.restart(Crash::Kill);
    world.keys.iter_mut().for_each(|keys| keys.previous_key = None);
    world.restart(Crash::PowerCut);
}

#[test]
fn a_wrong_key_or_none_is_refused_with_every_file_untouched() {
    let (world, _) = killed(keys("right", None, Cipher::ChaCha));
    let before = world.folder.files();
    let refusal = |keys| Server::open_with(world.folder.clone(), keys).err().unwrap();
    assert!(matches!(refusal(None), OpenError::NoKey { .. }));
    for previous in [None, Some("also wrong")] {
        assert!(matches!(refusal(keys("wrong", previous, Cipher::ChaCha)), OpenError::WrongKey { .. }));
    }
    assert!(world.folder.files() == before);
}

#[test]
fn encryption_can_be_switched_on_through_a_crash_anywhere() {
    let new = keys("new", None, Cipher::Aes);
    stop_each_start(&killed(None).0, &new, |mut world| {
        finish_change(&mut world, new.clone());
        world.assert_unreadable();
    });
}

#[test]
fn the_cipher_can_be_changed_through_a_crash_anywhere() {
    let new = keys("key", None, Cipher::Aes);
    stop_each_start(&killed(keys("key", None, Cipher::ChaCha)).0, &new, |mut world| {
        finish_change(&mut world, new.clone());
        let files = world.folder.files();
        let headers: Vec<_> = files.values().filter(|bytes| bytes.starts_with(b"gannet")).collect();
        assert!(!headers.is_empty() && headers.iter().all(|header| header[9] == Cipher::Aes as u8));
    });
}

#[test]
fn a_change_of_key_that_was_cut_short_can_be_finished_or_taken_back() {
    let new = keys("new", Some("old"), Cipher::ChaCha);
    stop_each_start(&killed(keys("old", None, Cipher::ChaCha)).0, &new, |world| {
        finish_change(&mut world.fork(1), new.clone());
        finish_change(&mut world.fork(1), keys("old", Some("new"), Cipher::ChaCha));
        // One key alone opens all of it, or nothing.
        for key in ["old", "new"] {
            let mut alone = world.fork(1);
            alone.keys = keys(key, None, Cipher::ChaCha);
            match alone.start() {
                Ok(()) => alone.compare(),
                Err(OpenError::WrongKey { .. }) => assert!(alone.folder.files() == world.folder.files()),
                Err(error) => panic!("{error}"),
            }
        }
    });
}

#[test]
fn keys_can_change_there_and_back_without_a_checkpoint_between() {
    let (mut world, id) = killed(keys("a", None, Cipher::ChaCha));
    for (key, previous) in [("b", "a"), ("a", "b"), ("c", "a")] {
        finish_change(&mut world, keys(key, Some(previous), Cipher::ChaCha));
    }
    world.settle().unwrap();
    assert_eq!(world.publish(id, 1, 10), 1);
    world.settle().unwrap();
    world.restart(Crash::PowerCut);
}

#[test]
fn a_change_of_key_without_room_says_so_and_goes_on_with_room() {
    let (mut world, _) = killed(keys("old", None, Cipher::Aes));
    world.keys = keys("new", Some("old"), Cipher::Aes);
    world.folder.set_capacity(8 * MIB - world.folder.free_bytes().unwrap() + (64 << 10));
    let refusal = world.start().unwrap_err().to_string();
    assert!(refusal.contains("free bytes") && refusal.contains("start again"), "{refusal}");
    world.folder.set_capacity(8 * MIB);
    finish_change(&mut world, keys("new", Some("old"), Cipher::Aes));
}

#[test]
fn a_checkpoint_that_is_tried_again_and_again_is_never_torn_in_both_copies() {
    let (before, _) = killed(keys("key", None, Cipher::Aes));
    for seed in 0..60 {
        let mut world = before.fork(seed);
        world.start().unwrap();
        world.padding = 3000;
        (0..2).for_each(|_| world.keeper_step(0).unwrap());
        world.folder.set_failure_odds(4);
        for _ in 0..seed % 12 + 2 {
            _ = world.server().has_round().then(|| world.keeper_step(0));
        }
        world.folder.set_failure_odds(0);
        world.restart(Crash::PowerCut);
    }
}

#[test]
fn subjects_cannot_be_read_in_the_journal_a_segment_or_a_checkpoint() {
    let (mut world, id) = World::with_keys(1, 4 * MIB, keys("key", None, Cipher::ChaCha));
    let message = Message { subject: "secret.subject".into(), ..Message::new(id, 1, 0, &mut world.rng) };
    assert_eq!(world.offer(id, vec![message]), 1);
    world.settle().unwrap();
    assert!(!world.folder.any_file(|bytes| memchr::memmem::find(bytes, b"secret").is_some()));
}

/// The nonce, ciphertext and tag of each parcel of a segment, or each frame of a checkpoint log.
fn encrypted_pieces<'a>(name: &str, file: &'a [u8]) -> Vec<&'a [u8]> {
    let (mut rest, mut pieces) = (&file[80..], Vec::new());
    while rest.len() > 17 && rest[..12] != [0; 12] {
        let number = |at: usize| u32::from_le_bytes(rest[at..at + 4].try_into().unwrap()) as usize;
        let body = if name.starts_with("segment") { 12..12 + number(8) } else { 17..number(0) };
        pieces.push(&rest[body.clone()]);
        rest = &rest[body.end..];
    }
    pieces
}

#[test]
fn a_file_that_is_cut_back_and_written_again_repeats_no_nonce() {
    let (before, id) = killed(keys("key", None, Cipher::Aes));
    let mut seen = BTreeMap::new();
    // Each life goes on from the same files, with other messages at the same offsets.
    for life in 0..4 {
        let mut world = before.fork(life);
        world.start().unwrap();
        world.commit().unwrap();
        assert_eq!(world.publish(id, 3, 50), 3);
        world.settle().unwrap();
        let files = world.folder.files();
        for (name, file) in
            files.iter().filter(|(name, _)| name.starts_with("seg") || name.starts_with("che"))
        {
            for piece in encrypted_pieces(name, file) {
                let salt_and_nonce = [&file[36..52], &piece[..12]].concat();
                assert_eq!(seen.entry(salt_and_nonce).or_insert_with(|| piece.to_vec()), piece);
            }
        }
    }
    assert!(seen.len() > 4 * 8);
}
