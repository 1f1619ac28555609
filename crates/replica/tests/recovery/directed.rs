//! Orders of events that are too rare to leave to chance.

use std::sync::Arc;
use std::time::Duration;

use gannet_store::OpenError;
use gannet_store::fs::sim::Crash;
use gannet_store::fs::{Folder, OsFolder};

use crate::plain::Message;
use crate::server::{Command, Server};
use crate::world::{ALL, MIB, World};

/// Ends the process at each operation of `work` in turn, in several ways, and lets `then` go on.
fn stop_at_each_operation(
    prepare: impl Fn(u64) -> World,
    work: impl Fn(&mut World),
    then: impl Fn(&mut World),
) {
    for seed in 0..4 {
        for operation in 1.. {
            let mut world = prepare(seed * 1000 + operation);
            world.folder.stop_at(Some(operation));
            work(&mut world);
            let is_through = !world.folder.is_stopped();
            world.restart(if seed == 0 { Crash::Kill } else { Crash::PowerCut });
            then(&mut world);
            if is_through {
                break;
            }
        }
    }
}

#[test]
fn an_erasure_can_be_cut_short_anywhere() {
    let prepare = |seed| {
        let (mut world, id) = World::with_group(seed, 4 * MIB);
        world.publish(id, 5, 600);
        world.settle().unwrap();
        world.ask(id, Command::Erase(3));
        world
    };
    stop_at_each_operation(prepare, |world| _ = world.settle(), |world| world.settle().unwrap());
}

#[test]
fn a_rewrite_of_the_checkpoints_can_be_cut_short_and_the_next_checkpoint_torn() {
    let prepare = |seed| {
        let (mut world, id) = World::with_group(seed, 4 * MIB);
        world.publish(id, 5, 10);
        world.settle().unwrap();
        world.crash(Crash::Kill);
        world.folder.flip("checkpoints-00000001-1", 90);
        world.start().unwrap();
        world
    };
    let tear_a_checkpoint = |world: &mut World| {
        world.crash(Crash::Kill);
        let names = world.folder.list().unwrap();
        let name = names.iter().find(|name| name.starts_with("checkpoints")).unwrap();
        world.folder.put(name, &[&world.folder.files()[name][..], b"the start of a frame"].concat());
        world.restart(Crash::PowerCut);
    };
    stop_at_each_operation(prepare, |world| world.server().keeper.tidy(), tear_a_checkpoint);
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
fn a_real_folder_keeps_its_messages_and_keeps_a_second_server_out() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("new/store");
    let open = || Server::open(Arc::new(OsFolder::lock(&path)?));
    let id = gannet_store::GroupId(7);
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
