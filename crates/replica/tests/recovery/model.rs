//! Random work, crashes and failures, compared with a plain model.
//!
//! `GANNET_SEEDS=5000` runs that many seeds, and `GANNET_SEEDS=17..18` runs those.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gannet_store::fs::Folder;
use gannet_store::fs::sim::Crash;
use gannet_store::{Cipher, GroupId, Keys};
use gannet_testkit::seeds;

use crate::server::Command;
use crate::world::{ALL, MIB, World, keys};

const STEPS: usize = 600;

pub fn for_each_seed(usual: u64, run: impl Fn(u64)) {
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| run(seed))).is_err();
    let failed: Vec<_> = seeds(usual).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// Half of the seeds start with a plain store.
fn some_keys(seed: u64) -> Option<Keys> {
    keys("first", None, [Cipher::ChaCha, Cipher::Aes][seed as usize / 2 % 2]).filter(|_| seed % 2 == 1)
}

/// One seed's run. Each seed has its own mix, so that rare states last in some of them.
struct Run {
    world: World,
    capacity: u64,
    failure_odds: u32,
    /// A process lives for at most this many operations on its disk.
    longest_life: u64,
    largest_filler: usize,
    /// Groups may leave committed entries unapplied.
    is_lazy: bool,
    keeper_weight: u32,
    /// Some starts have a new key or cipher.
    changes_keys: bool,
    compresses: bool,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut world = World::new(seed, 0);
        let mut pick = |count| world.rng.usize(..count);
        let mut run = Self {
            capacity: [4, 4, 6, 64][pick(4)] * MIB,
            failure_odds: [0, 0, 15, 80][pick(4)],
            longest_life: [60, 300, 2000][pick(3)],
            largest_filler: [100, 5000, 60_000][pick(3)],
            is_lazy: pick(2) == 0,
            keeper_weight: [4, 20, 50][pick(3)],
            changes_keys: pick(3) == 0,
            compresses: pick(2) == 0,
            world,
        };
        run.world.folder.set_capacity(run.capacity);
        run.world.padding = [0, 2000, 20_000][run.world.rng.usize(..3)];
        run.world.keys = some_keys(seed);
        run
    }

    fn change_keys(&mut self) {
        let World { rng, keys, folder, .. } = &mut self.world;
        let previous_key = keys.take().map(|keys| keys.key);
        let (key, cipher) = (vec![rng.u8(..3)], [Cipher::ChaCha, Cipher::Aes][rng.usize(..2)]);
        *keys = Some(Keys { key, previous_key, cipher });
        // Room for the copy of a file, and for what encryption adds.
        self.capacity += 4 * MIB;
        folder.set_capacity(self.capacity);
    }

    fn some_crash(&mut self) -> Crash {
        if self.world.rng.bool() { Crash::Kill } else { Crash::PowerCut }
    }

    /// Crashes, and starts until a start is not cut short itself.
    fn restart(&mut self) {
        let changes_keys = self.changes_keys && self.world.rng.u32(..4) == 0;
        if changes_keys {
            self.change_keys();
        }
        loop {
            let crash = self.some_crash();
            self.world.crash(crash);
            let World { rng, folder, .. } = &mut self.world;
            let is_calm = rng.bool();
            folder.set_failure_odds(if is_calm { 0 } else { self.failure_odds });
            folder.stop_at((!is_calm).then(|| rng.u64(1..120)));
            match self.world.start() {
                Ok(()) if !self.world.folder.is_stopped() => break,
                Err(error) if is_calm => panic!("recovery failed: {error}"),
                _ => {}
            }
        }
        self.world.keys.iter_mut().for_each(|keys| keys.previous_key = None);
        if changes_keys {
            self.world.assert_unreadable();
        }
        self.calmly(|run| run.world.compare());
    }

    fn calmly(&mut self, work: impl FnOnce(&mut Self)) {
        self.world.folder.set_failure_odds(0);
        self.world.folder.stop_at(None);
        work(self);
        self.world.folder.set_failure_odds(self.failure_odds);
        self.world.folder.stop_at(Some(self.world.rng.u64(1..self.longest_life)));
    }

    /// With the disk working again, everything must come to an end.
    fn settle(&mut self) {
        let Err(error) = self.world.settle() else { return };
        // The journal may be the first to fail, waiting for the checkpoint that has this fault.
        let fault = self.world.server().disk.fault();
        if self.failure_odds > 0 && format!("{error} {fault:?}").contains("restart the server") {
            let crash = self.some_crash();
            self.world.restart(crash);
        } else {
            // Only entries that wait unapplied, or a failure, can keep a full disk from going on.
            let may_need_room = self.is_lazy || self.failure_odds > 0;
            let is_full = fault.is_some_and(|fault| fault.is_full);
            assert!(may_need_room && is_full, "stuck at {error}: {}", self.world.describe());
            self.capacity += 2 * MIB;
            self.world.folder.set_capacity(self.capacity);
        }
        self.settle();
    }

    fn most_applied(&mut self) -> usize {
        if self.is_lazy { [0, 1, ALL][self.world.rng.usize(..3)] } else { ALL }
    }

    /// Errors are left alone: each thread tries again in its next turn.
    fn step(&mut self) {
        let (ids, most) = (self.world.ids(), self.most_applied());
        let world = &mut self.world;
        let Some(&id) = world.rng.choice(&ids) else { return self.found() };
        match world.rng.u32(..100 + self.keeper_weight) {
            0..32 => self.client_step(id),
            32..42 => _ = world.server().journal.write_gathered(),
            42..50 => _ = world.server().journal.write_first(),
            50..52 => world.server().gathers_proposals ^= true,
            52..78 => _ = world.turn(id, most),
            78..81 => _ = world.server().journal.vouch(),
            81 => world.server().journal.seal(),
            82..86 => world.server().keeper.tidy(),
            86..90 => {
                let group = world.server().group(id);
                group.has_changed = true;
                _ = group.machine.log.compact();
            }
            90 | 91 => world.server().log(id).rest(),
            92 => world.server().log(id).evict_through(u64::MAX),
            93 if ids.len() < 4 => self.found(),
            93..97 => self.read(id),
            97 => self.rare_step(),
            _ => _ = world.keeper_step(most),
        }
    }

    fn found(&mut self) {
        let bytes = self.world.padding as u64;
        if self.world.server().disk.reserve_state(bytes).is_ok() {
            self.world.found();
        }
    }

    fn client_step(&mut self, id: GroupId) {
        let world = &mut self.world;
        let last = world.expected[&id].last_proposed_seq();
        let first = world.expected[&id].plain.messages.keys().next().copied().unwrap_or(last);
        let first = first.max(last.saturating_sub(2000));
        let (seq, count) = (world.rng.u64(first..=last), world.rng.u64(1..8));
        let (filler, step) = (world.rng.usize(..self.largest_filler), world.rng.usize(1..3));
        match world.rng.u32(..200) {
            0..8 if self.compresses => world.ask(id, Command::Compress(count > 2)),
            0..140 => _ = world.publish(id, count, filler),
            140 if self.largest_filler > 5000 => _ = world.publish(id, 1, 600_000),
            // A segment counts its sequences in 32 bits.
            141 => _ = world.publish_from(id, last + (1 << 32) - count, count, filler),
            140..165 => world.ask(id, Command::Remove { first: seq, last: seq + count * count, step }),
            165..178 => world.ask(id, Command::Remove { first, last: seq, step }),
            178..194 => world.ask(id, Command::Erase(seq)),
            194..197 => world.ask(id, Command::Clear),
            _ => world.ask(id, Command::DeleteGroup),
        }
    }

    /// A read may fail, but it neither gives wrong bytes nor gives up a message.
    fn read(&mut self, id: GroupId) {
        let messages = &self.world.expected[&id].plain.messages;
        let Some(message) = self.world.rng.choice(messages.values()).cloned() else { return };
        let log = self.world.server().log(id);
        if let Ok(Some(record)) = log.read(message.seq, 3) {
            assert!(record == message.record());
        }
        assert_eq!(log.take_lost(), [0; 0]);
    }

    fn rare_step(&mut self) {
        if self.world.rng.u32(..3) == 0 {
            _ = self.world.stop();
            return self.restart();
        }
        self.calmly(|run| {
            run.settle();
            run.world.compare();
        });
    }

    /// With every group deleted, only the store's own files are left, and it takes messages.
    fn finish(&mut self) {
        self.settle();
        self.world.compare();
        self.world.keys.iter().for_each(|_| self.world.assert_unreadable());
        self.world.ids().into_iter().for_each(|id| self.world.ask(id, Command::DeleteGroup));
        self.settle();
        let id = self.world.found();
        self.settle();
        let names = self.world.folder.list().unwrap();
        assert!(!names.iter().any(|name| name.starts_with("segment")), "files are left: {names:?}");
        assert_eq!(self.world.publish(id, 3, 1000), 3);
    }
}

#[test]
fn no_order_of_work_crashes_and_failures_loses_or_invents_anything() {
    for_each_seed(32, |seed| {
        let mut run = Run::new(seed);
        run.restart();
        for _ in 0..STEPS {
            run.step();
            if run.world.folder.is_stopped() {
                run.restart();
            }
        }
        run.calmly(Run::finish);
    });
}

/// Publishes until the store refuses, with checkpoints only when the store asks for them.
fn fill(world: &mut World, id: GroupId) -> u64 {
    let filler = world.rng.usize(2000..120_000);
    let mut refusals = 0;
    while refusals < 3 {
        let count = world.rng.u64(1..4);
        refusals += u32::from(world.publish(id, count, filler) == 0);
        let is_written = world.commit().is_ok();
        if world.server().keeper.wait(std::time::Duration::ZERO) {
            world.checkpoint().unwrap();
        } else {
            assert!(is_written, "the journal waits for a checkpoint that it did not ask for");
        }
        world.server().keeper.tidy();
    }
    world.server().log(id).bytes()
}

#[test]
fn a_full_disk_of_4_mib_ends_when_messages_are_removed() {
    for_each_seed(4, |seed| {
        let (mut world, id) = World::with_keys(seed, 4 * MIB, some_keys(seed));
        for _ in 0..3 {
            world.settle().unwrap();
            let held = fill(&mut world, id);
            assert!(held > 3 * MIB / 2, "full at {held} bytes: {}", world.describe());
            // Someone else takes what is left.
            world.folder.set_capacity(4 * MIB - world.folder.free_bytes().unwrap());
            for crash in [Crash::Kill, Crash::PowerCut] {
                if world.rng.bool() {
                    world.restart(crash);
                }
            }
            world.settle().unwrap();
            let last = world.expected[&id].last_proposed_seq();
            let removal = [Command::Clear, Command::Remove { first: 1, last: last - 1, step: 1 }];
            let removal = removal[world.rng.usize(..2)];
            world.ask(id, removal);
            world.settle().unwrap();
            while world.server().log(id).compact().unwrap() {}
            world.server().group(id).has_changed = true;
            world.settle().unwrap();
            assert_eq!(world.publish(id, 1, 1000), 1, "{}", world.describe());
            world.folder.set_capacity(4 * MIB);
        }
        world.restart(Crash::PowerCut);
    });
}
