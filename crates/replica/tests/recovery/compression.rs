//! Compressed segments, with and without encryption.

use gannet_store::fs::sim::Crash;
use gannet_store::{Cipher, GroupId, Keys};

use crate::plain::Message;
use crate::server::Command;
use crate::world::{MIB, World, keys};

fn both() -> [Option<Keys>; 2] {
    [None, keys("key", None, Cipher::Aes)]
}

fn segments(world: &World) -> Vec<(String, Vec<u8>)> {
    world.folder.files().into_iter().filter(|(name, _)| name.starts_with("segment")).collect()
}

fn compact(world: &mut World, id: GroupId) {
    while world.server().log(id).compact().unwrap() {}
    world.server().group(id).has_changed = true;
    world.settle().unwrap();
}

/// Two segments that have ended, and a last one.
fn filled(keys: Option<Keys>) -> (World, GroupId) {
    let (mut world, id) = World::with_keys(1, 64 * MIB, keys);
    for _ in 0..11 {
        assert_eq!(world.publish(id, 100, 1000), 100);
        world.commit().unwrap();
    }
    world.ask(id, Command::Compress(true));
    world.settle().unwrap();
    (world, id)
}

#[test]
fn ended_segments_shrink_and_count_as_before() {
    for keys in both() {
        let (mut world, id) = filled(keys);
        world.restart(Crash::PowerCut);
        compact(&mut world, id);
        let sizes: Vec<_> = segments(&world).iter().map(|(_, bytes)| bytes.len()).collect();
        assert!(sizes.len() == 3 && sizes.iter().sum::<usize>() < 400_000, "{sizes:?}");
        world.compare();
        world.restart(Crash::PowerCut);
        world.settle().unwrap();

        world.ask(id, Command::Compress(false));
        world.ask(id, Command::Remove { first: 1, last: 400, step: 1 });
        world.settle().unwrap();
        compact(&mut world, id);
        assert_eq!(segments(&world).iter().filter(|(_, bytes)| bytes[10] == 1).count(), 1);
        world.restart(Crash::PowerCut);
    }
}

#[test]
fn a_flipped_byte_costs_one_block_whether_or_not_its_table_is_cached() {
    for keys in both() {
        let (mut before, id) = filled(keys);
        compact(&mut before, id);
        before.crash(Crash::Kill);
        let (name, bytes) = segments(&before).pop().unwrap();
        for (offset, is_cached) in [80, 85, 90, 100, bytes.len() / 2, bytes.len() - 1]
            .into_iter()
            .zip([true, false].into_iter().cycle())
        {
            let mut world = before.fork(1);
            world.start().unwrap();
            let messages = world.expected[&id].plain.messages.clone();
            if is_cached {
                world.server().log(id).locate(700).unwrap();
            }
            world.folder.flip(&name, offset as u64);
            let (log, mut missing) = (world.server().log(id), Vec::new());
            for (&seq, message) in &messages {
                match log.read(seq, 0).unwrap() {
                    Some(record) => assert!(record == message.record()),
                    None => missing.push(seq),
                }
            }
            assert!((1..=32).contains(&missing.len()), "at {offset}: {missing:?}");
            assert_eq!(log.take_lost(), missing);
        }
    }
}

#[test]
fn what_cannot_be_compressed_is_kept_and_can_be_erased() {
    let (mut world, id) = World::with_group(1, 64 * MIB);
    world.ask(id, Command::Compress(true));
    for (seq, len) in (1..).zip([0, 100, 32_000, 33_000, 200_000, 1, 400_000, 10]) {
        let mut message = Message::new(id, seq, 0, &mut world.rng);
        message.payload.extend((0..len).map(|_| world.rng.u8(..)));
        assert_eq!(world.offer(id, vec![message]), 1);
        world.commit().unwrap();
    }
    compact(&mut world, id);
    world.compare();
    let secret = world.expected[&id].plain.messages[&3].payload[1000..1032].to_vec();
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, &secret).is_some();
    assert!(segments(&world).iter().any(|(_, bytes)| bytes[10] == 1 && holds(bytes)));
    world.ask(id, Command::Erase(3));
    world.settle().unwrap();
    assert!(!world.folder.any_file(holds));
    world.restart(Crash::PowerCut);
}

#[test]
fn a_failed_sync_of_a_compressed_segment_is_not_trusted() {
    for keys in both() {
        let (mut before, id) = filled(keys);
        before.crash(Crash::Kill);
        for seed in 0..8 {
            let mut world = before.fork(seed);
            world.start().unwrap();
            assert!(world.server().log(id).compact().unwrap());
            (0..2).for_each(|_| world.keeper_step(0).unwrap());
            world.folder.set_failure_odds(2);
            (0..3).for_each(|_| _ = world.server().has_round().then(|| world.keeper_step(0)));
            world.folder.set_failure_odds(0);
            if let Err(error) = world.settle() {
                assert!(error.to_string().contains("restart the server"), "{error}");
            }
            world.restart(Crash::PowerCut);
        }
    }
}
