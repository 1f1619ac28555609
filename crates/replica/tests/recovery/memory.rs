//! Groups in memory: the same model, on a disk that refuses everything.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use gannet_store::{Filter, GroupId, Ticket};

use crate::model::for_each_seed;
use crate::plain::Message;
use crate::server::Command;
use crate::world::{ALL, MIB, World};

const ID: GroupId = GroupId(7);

fn world_in_memory(seed: u64) -> World {
    let mut world = World::new(seed, 4 * MIB);
    world.start().unwrap();
    world.folder.set_failure_odds(1);
    world.server().found_in_memory(ID);
    world.expected.insert(ID, Default::default());
    world.turn(ID, ALL).unwrap();
    world
}

fn remove(world: &mut World, first: u64, last: u64, step: usize) {
    world.ask(ID, Command::Remove { first, last, step });
    world.turn(ID, ALL).unwrap();
}

#[test]
fn a_group_in_memory_follows_the_model_without_the_disk() {
    for_each_seed(8, |seed| {
        let mut world = world_in_memory(seed);
        let filler = [10, 2000, 30_000][world.rng.usize(..3)];
        for _ in 0..400 {
            let last = world.expected[&ID].last_proposed_seq();
            let seq = world.rng.u64(last.saturating_sub(400)..=last);
            let (count, step) = (world.rng.u64(1..12), world.rng.usize(1..3));
            match world.rng.u32(..100) {
                0..50 => assert_eq!(world.publish(ID, count, filler), count as usize),
                50 => _ = world.publish_from(ID, last + (1 << 32) - count, count, filler),
                51..75 => remove(&mut world, seq, seq + count * count, step),
                75..83 => world.ask(ID, Command::Erase(seq)),
                83 => world.ask(ID, Command::Clear),
                84..90 => _ = world.server().log(ID).compact().unwrap(),
                90..93 => world.server().log(ID).evict_through(u64::MAX),
                93..96 => world.server().log(ID).rest(),
                _ => world.compare(),
            }
            world.turn(ID, ALL).unwrap();
            assert!(world.server().group(ID).replica.is_settled());
        }
        world.compare();
        let server = world.server();
        assert_eq!((server.journal.appended(), server.disk.cache_excess()), (Ticket::default(), 0));
        assert!(!server.log(ID).holds_obsolete_files());
    });
}

#[test]
fn memory_comes_back_as_messages_go() {
    let mut world = world_in_memory(1);
    assert_eq!(world.publish(ID, 1, 10), 1);
    world.turn(ID, ALL).unwrap();
    assert!(world.server().log(ID).resident_bytes() < 256);
    (0..40).for_each(|_| assert_eq!(world.publish(ID, 100, 1000), 100));
    world.turn(ID, ALL).unwrap();
    assert!(world.server().log(ID).resident_bytes() > 4_000_000);
    // One message in a hundred stays, so that no segment becomes empty.
    (0..40).for_each(|hundred| remove(&mut world, hundred * 100 + 2, hundred * 100 + 100, 1));
    assert!(world.server().log(ID).resident_bytes() < 400_000);
    assert!(!world.server().log(ID).compact().unwrap());
    assert!(world.server().log(ID).resident_bytes() < 100_000);
    world.compare();
    remove(&mut world, 1, 4001, 1);
    assert_eq!(world.server().log(ID).resident_bytes(), 0);
}

#[test]
fn a_commit_in_memory_wakes_its_owner() {
    #[derive(Default)]
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (mut world, flag) = (world_in_memory(1), Arc::new(Flag::default()));
    let (journal, waker) = (world.server().journal.clone(), Waker::from(flag.clone()));
    let replica = &mut world.server().group(ID).replica;
    replica.advance(&journal, &waker);
    assert!(!flag.0.load(Ordering::Relaxed));
    replica.propose("command".into(), Default::default()).unwrap();
    replica.advance(&journal, &waker);
    assert!(flag.0.load(Ordering::Relaxed) && replica.next_committed().is_some());
}

#[test]
fn a_filter_of_many_subjects_is_not_looked_up_for_each_of_its_messages() {
    const COUNT: u64 = 40_000;
    let mut world = world_in_memory(1);
    for first in (1..2 * COUNT).step_by(1000) {
        let message =
            |seq: u64| Message { subject: seq.to_string(), ..Message::new(ID, seq, 0, &mut world.rng) };
        let messages = (first..first + 1000).map(message).collect();
        assert_eq!(world.offer(ID, messages), 1000);
    }
    world.turn(ID, ALL).unwrap();
    // The last lies further on than the filter has subjects.
    let wanted = || (1..COUNT - 1).chain([2 * COUNT]);
    let (filter, log) = (Filter::new(wanted().map(|seq| seq.to_string())), world.server().log(ID));
    let (mut from, start) = (0, Instant::now());
    for seq in wanted() {
        assert_eq!(log.next_matching(from, &filter).unwrap().map(|found| found.seq), Some(seq));
        assert!(start.elapsed() < Duration::from_secs(30), "it has only come to {seq}");
        from = seq + 1;
    }
    assert_eq!(log.next_matching(from, &filter).unwrap(), None);
}
