//! Orders of events that are too rare to leave to chance.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gannet_store::fs::sim::Crash;
use gannet_store::fs::{Folder, OsFolder};
use gannet_store::{GroupId, OpenError, SubjectIndex};

use crate::plain::Message;
use crate::server::{Command, Server};
use crate::world::{ALL, MIB, World};

/// How many outcomes of each power cut are tried.
const CUTS: u64 = 16;

/// Ends the process at each operation of `work` in turn, and shows `then` what a kill leaves.
fn stop_at_each_operation(before: &World, work: impl Fn(&mut World), then: impl Fn(&World)) {
    for operation in 1.. {
        let mut world = before.fork(operation);
        world.start().unwrap();
        world.folder.stop_at(Some(operation));
        work(&mut world);
        let is_through = !world.folder.is_stopped();
        world.crash(Crash::Kill);
        then(&world);
        if is_through {
            return;
        }
    }
}

/// Cuts the power at once, and after a recovery has acted on what the page cache held.
fn cut_power(killed: &World) {
    for seed in 0..CUTS {
        killed.fork(seed).restart(Crash::PowerCut);
    }
    let mut world = killed.fork(0);
    world.start().unwrap();
    world.crash(Crash::Kill);
    for seed in 0..CUTS {
        world.fork(seed).restart(Crash::PowerCut);
    }
}

/// A stopped store with five messages in a checkpoint.
fn five_messages() -> (World, GroupId) {
    let (mut world, id) = World::with_group(1, 4 * MIB);
    assert_eq!(world.publish(id, 5, 200), 5);
    world.settle().unwrap();
    world.stop().unwrap();
    world.crash(Crash::Kill);
    (world, id)
}

#[test]
fn an_erasure_can_be_cut_short_anywhere() {
    let (before, id) = five_messages();
    let erase = |world: &mut World| {
        if world.commit().is_ok() {
            world.ask(id, Command::Erase(3));
            let _ = world.commit().and_then(|()| world.checkpoint());
        }
    };
    stop_at_each_operation(&before, erase, cut_power);
}

#[test]
fn a_rewrite_of_the_checkpoints_can_be_cut_short_anywhere() {
    let (before, _) = five_messages();
    before.folder.flip("checkpoints-00000001-1", 90);
    stop_at_each_operation(&before, |world| world.server().keeper.tidy(), cut_power);
}

#[test]
fn a_torn_checkpoint_behind_an_unfinished_rewrite_is_not_taken_for_damage() {
    let (before, _) = five_messages();
    before.folder.flip("checkpoints-00000001-1", 90);
    let tear_a_checkpoint = |killed: &World| {
        let mut world = killed.fork(0);
        world.start().unwrap();
        world.crash(Crash::Kill);
        let (name, bytes) = world.folder.files().pop_first().unwrap();
        assert!(name.starts_with("checkpoints") && name.ends_with("-0"));
        world.folder.put(&name, &[&bytes[..], b"the start of a frame"].concat());
        world.restart(Crash::PowerCut);
    };
    stop_at_each_operation(&before, |world| world.server().keeper.tidy(), tear_a_checkpoint);
}

#[test]
fn an_erasure_takes_the_copy_that_compaction_left() {
    let (mut world, id) = five_messages();
    world.start().unwrap();
    world.commit().unwrap();
    world.ask(id, Command::Erase(1));
    world.ask(id, Command::Remove { first: 2, last: 4, step: 1 });
    world.settle().unwrap();
    assert!(world.server().log(id).compact().unwrap());
    world.ask(id, Command::Erase(5));
    world.settle().unwrap();
    assert!(!world.folder.any_file(|bytes| bytes.windows(3).any(|window| window == b":5>")));
}

#[test]
fn a_disk_that_fills_with_subjects_has_room_for_their_checkpoint() {
    let (mut world, id) = World::with_group(1, 4 * MIB);
    for first in (1..).step_by(20) {
        let message =
            |seq| Message { subject: format!("{seq:0300}"), ..Message::new(id, seq, 0, &mut world.rng) };
        let messages = (first..first + 20).map(message).collect();
        if world.offer(id, messages) < 20 {
            break;
        }
        world.commit().unwrap();
    }
    assert!(world.server().log(id).count() > 500);
    world.folder.set_capacity(4 * MIB - world.folder.free_bytes().unwrap());
    world.settle().unwrap();
    world.ask(id, Command::Clear);
    world.settle().unwrap();
    assert_eq!(world.publish(id, 1, 10), 1);
}

#[test]
fn a_reused_file_never_shows_its_earlier_life() {
    let (mut world, id) = World::with_group(1, 4 * MIB);
    for writes in [20, 10, 5, 1] {
        for _ in 0..writes {
            assert_eq!(world.publish(id, 1, 100), 1);
            world.commit().unwrap();
        }
        let files = world.folder.files();
        let (_, newest) = files.iter().rfind(|(name, _)| name.starts_with("journal")).unwrap();
        let written = newest.chunks(4096).filter(|block| block.iter().any(|&byte| byte != 0)).count();
        assert!(writes > 1 || written >= 10, "the last file should be a reused one");
        world.restart(Crash::PowerCut);
        // Frees the file before the new leader's entry asks for one.
        (0..3).for_each(|_| world.keeper_step(ALL).unwrap());
        world.commit().unwrap();
    }
    assert_eq!(world.server().log(id).count(), 36);
}

#[test]
fn a_journal_at_its_limit_and_a_checkpoint_do_not_wait_for_each_other() {
    let (mut world, id) = World::with_group(1, 64 * MIB);
    loop {
        assert_eq!(world.publish(id, 1, 10), 1);
        if world.server().journal.write_gathered().is_err() {
            break;
        }
        world.server().journal.seal();
    }
    assert!(world.server().keeper.wait(Duration::ZERO));
    // The group applies nothing, so its entries must be written again before any file is freed.
    (0..2).for_each(|_| world.keeper_step(0).unwrap());
    assert_eq!(world.keeper_step(0).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    world.server().journal.write_gathered().unwrap();
    world.keeper_step(0).unwrap();
    let proposed = world.expected[&id].last_proposed_seq();
    world.restart(Crash::PowerCut);
    assert_eq!(world.server().log(id).count(), proposed);
}

#[test]
fn a_checkpoint_between_two_writes_of_one_append_loses_none_of_its_entries() {
    let (mut world, id) = World::with_group(1, 64 * MIB);
    world.server().gathers_proposals = true;
    // More than one write can hold.
    (0..30).for_each(|_| assert_eq!(world.publish(id, 1, 100_000), 1));
    world.turn(id, ALL).unwrap();
    world.server().journal.write_first().unwrap();
    (0..3).for_each(|_| world.keeper_step(ALL).unwrap());
    assert!(!world.server().has_round());
    world.commit().unwrap();
    world.restart(Crash::Kill);
    assert_eq!(world.server().log(id).count(), 30);
}

#[test]
fn a_disk_that_fills_in_the_middle_of_an_append_does_not_hold_up_the_checkpoint() {
    let (mut world, id) = World::with_group(1, 8 * MIB);
    world.server().gathers_proposals = true;
    // More than the journal's files can hold.
    (0..25).for_each(|_| assert_eq!(world.publish(id, 1, 100_000), 1));
    world.folder.set_capacity(8 * MIB - world.folder.free_bytes().unwrap());
    if let Err(error) = world.settle() {
        panic!("stuck at {error}: {}", world.describe());
    }
    world.restart(Crash::PowerCut);
    assert_eq!(world.server().log(id).count(), 25);
}

#[test]
fn a_failed_sync_is_not_trusted_for_what_was_appended_after_the_round_began() {
    for seed in 0..40 {
        let (mut world, id) = World::with_group(seed, 4 * MIB);
        world.publish(id, 1, 10);
        world.commit().unwrap();
        (0..2).for_each(|_| world.keeper_step(ALL).unwrap());
        world.publish(id, 4, 2000);
        world.commit().unwrap();
        world.server().log(id).flush().unwrap();
        world.folder.set_failure_odds(2);
        let _ = world.keeper_step(ALL);
        world.folder.set_failure_odds(0);
        if let Err(error) = world.settle() {
            assert!(error.to_string().contains("restart the server"), "{error}");
        }
        world.restart(Crash::PowerCut);
    }
}

#[test]
fn a_disk_that_stays_full_has_room_for_any_number_of_checkpoints() {
    let (mut world, id) = World::with_group(1, 4 * MIB);
    assert_eq!(world.publish(id, 3000, 0), 3000);
    world.ask(id, Command::Remove { first: 1, last: 3000, step: 2 });
    world.settle().unwrap();
    world.folder.set_capacity(4 * MIB - world.folder.free_bytes().unwrap());
    for seq in (2..1000).step_by(2) {
        world.ask(id, Command::Remove { first: seq, last: seq, step: 1 });
        world.settle().unwrap();
    }
    assert!(world.server().disk.fault().is_some_and(|fault| fault.is_full));
    world.folder.set_capacity(4 * MIB);
    world.server().keeper.tidy();
    assert_eq!(world.publish(id, 1, 10), 1);
}

#[test]
fn a_large_entry_that_was_admitted_is_written_though_the_disk_fills() {
    let (mut world, id) = World::with_group(1, 8 * MIB);
    assert_eq!(world.publish(id, 1, MIB as usize), 1);
    world.folder.set_capacity(8 * MIB - world.folder.free_bytes().unwrap());
    world.settle().unwrap();
    world.restart(Crash::PowerCut);
    assert_eq!(world.server().log(id).count(), 1);
}

#[test]
fn the_oldest_message_of_each_of_many_subjects_is_found_again_and_again() {
    const SUBJECTS: usize = 500;
    let (mut world, id) = World::with_group(1, 64 * MIB);
    let mut held = vec![VecDeque::new(); SUBJECTS];
    for first in (1..20_000).step_by(100) {
        let subjects: Vec<_> = (0..100).map(|_| world.rng.usize(..SUBJECTS)).collect();
        let messages = (first..).zip(&subjects).map(|(seq, &subject)| {
            held[subject].push_back(seq);
            Message { subject: subject.to_string(), ..Message::new(id, seq, 0, &mut world.rng) }
        });
        let messages = messages.collect();
        assert_eq!(world.offer(id, messages), 100);
        world.commit().unwrap();
        let log = world.server().log(id);
        for subject in subjects {
            // Some subjects vanish, and their ids go to others.
            while held[subject].len() > subject % 4 {
                let known = log.subjects().find(subject.to_string().as_bytes()).unwrap();
                let oldest = log.first_of(known).unwrap().unwrap();
                assert_eq!(Some(oldest.seq), held[subject].pop_front());
                log.remove(oldest);
            }
        }
    }
    world.server().log(id).evict_through(u64::MAX);
    assert_eq!(world.server().disk.cache_excess(), 0);
}

#[test]
fn a_real_folder_keeps_its_messages_and_keeps_a_second_server_out() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("new/store");
    let open = || Server::open(Arc::new(OsFolder::lock(&path)?));
    let id = GroupId(7);
    let message = Message::new(id, 1, 5000, &mut fastrand::Rng::with_seed(1));
    let mut bulk = Vec::new();
    message.record().encode(id, &mut bulk);

    let mut server = open().unwrap();
    assert!(matches!(open(), Err(OpenError::Locked)));
    server.found(id);
    server.turn(id, ALL).unwrap();
    server.journal.write_gathered().unwrap();
    server.turn(id, ALL).unwrap();
    server.log(id).reserve(bulk.len()).unwrap();
    server.propose(id, 1, Command::Publish { last_seq: 1 }, bulk);
    server.journal.write_gathered().unwrap();
    drop(server);

    // First from the journal, then from a checkpoint.
    for _ in 0..2 {
        let mut server = open().unwrap();
        assert_eq!(server.log(id).read(1, 0).unwrap(), Some(message.record()));
        (0..3).for_each(|_| drop(server.keeper_step(ALL, false).unwrap()));
        server.keeper.tidy();
    }
}
