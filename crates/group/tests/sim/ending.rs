//! Once the faults have ended, the cluster must heal, finish its clients' work, agree, and fall asleep.

use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::{GroupId, encode};

use crate::clients::{Contents, Used};
use crate::faults::{Fault, MOST_SKEW};
use crate::plan::DUPLICATE_WINDOW;
use crate::worker::Mail;
use crate::world::World;

const PATIENCE: i64 = 60 * SECOND;
/// Longer than any pause between a replica's attempts.
const QUIET: i64 = 3 * SECOND;

impl World {
    pub fn recover(&mut self) {
        self.end_faults();
        self.await_wholeness();
        (0..self.servers.len()).for_each(|server| self.post(server, Mail::Scrub));
        self.await_that("clients do not get their work done", |world| {
            let unfinished: Vec<_> =
                world.groups().filter(|&group| !world.clients.is_done(group, world.era(group))).collect();
            unfinished.iter().for_each(|&group| (0..8).for_each(|_| world.ask(group)));
            unfinished.is_empty()
        });
        self.await_wholeness();
        self.await_that("letters do not cease", |world| world.now > world.last_letter_at + QUIET);
        self.groups().for_each(|group| self.compare_replicas(group));
        self.check_sleep();
    }

    fn era(&self, group: GroupId) -> u64 {
        self.catalog.listings[&group].assignment.era()
    }

    fn end_faults(&mut self) {
        log::debug!("FAULTS END");
        (self.has_faults, self.ambush) = (false, None);
        self.network.mend_all();
        for index in 0..self.servers.len() {
            self.mend_disk(index);
            let server = &mut self.servers[index];
            server.folder.stop_at(None);
            (server.start_at, server.paused_until, server.stalled_until) = (0, 0, 0);
            // Log time never goes back, so redeliveries would wait for a clock that is behind it.
            server.clock_offset = MOST_SKEW;
            if self.plan.garbles {
                (0..index).for_each(|other| self.connect(index, other));
            }
        }
    }

    fn await_that(&mut self, complaint: &str, mut has_come: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + PATIENCE;
        while !has_come(self) {
            assert!(self.now < deadline, "{complaint}\n{}", self.describe());
            self.run_for(200 * MILLISECOND);
        }
    }

    fn await_wholeness(&mut self) {
        self.await_that("the members do not come to fit the assignment", |world| {
            let fits = |group| {
                let holders = world.servers.iter().filter_map(|server| server.group(group)).count();
                world.is_whole(group) && holders == world.catalog.listings[&group].assignment.wanted().len()
            };
            world.groups().all(fits)
        });
    }

    fn compare_replicas(&mut self, group: GroupId) {
        let (mut copies, mut forgone) = (Vec::new(), Vec::new());
        for process in self.servers.iter_mut().flat_map(|server| &mut server.process) {
            let Some(stream) = process.worker.groups.get_mut(&group).map(|hosted| &mut hosted.group.stream)
            else {
                continue;
            };
            let (mut contents, messages) = (Contents::new(), stream.messages_mut());
            for seq in messages.seqs().collect::<Vec<_>>() {
                let record = messages.read(seq, 0).expect("damage is left").unwrap();
                contents.insert(seq, record.payload.to_vec());
            }
            // It has the consumers' progress, the duplicate ids and all else but the records.
            let summary = stream.give_copy(u64::MAX).unwrap().1.unwrap();
            // Equal sets of sequences may be encoded in different ways.
            let messages = stream.messages();
            let state = summary.strip_suffix(&encode(&messages.outline())[..]).unwrap().to_vec();
            copies.push((contents, (state, messages.last_seq(), messages.last_time())));
            forgone = stream.info("", 0).state.lost.map_or(Vec::new(), |lost| lost.msgs);
        }
        let (contents, state @ (_, last_seq, _)) = &copies[0];
        assert!(copies.iter().all(|copy| copy.0 == *contents), "replicas of {group} have different messages");
        for (_, other) in &copies {
            assert!(other == state, "replicas of {group} have different states\n{state:?}\n{other:?}");
        }
        assert!(
            forgone.is_empty() || self.plan.faults.contains(&Fault::JournalDamage),
            "{forgone:?} are lost"
        );
        self.clients.check(group, self.era(group), contents, &Used { last_seq: *last_seq, forgone });
    }

    /// A leader's last timer is for the end of the duplicate window.
    fn check_sleep(&mut self) {
        for server in &mut self.servers {
            server.clock_offset += 2 * DUPLICATE_WINDOW;
            let process = server.process.as_mut().unwrap();
            process.worker.mail.push(Mail::Peers(process.watch.view.clone()));
        }
        self.run_for(SECOND);
        self.await_that("idle groups do not sleep", |world| {
            let mut processes = world.servers.iter().flat_map(|server| &server.process);
            world.now > world.last_letter_at + SECOND
                && processes.all(|process| process.worker.due().is_none())
        });
    }

    fn describe(&self) -> String {
        let mut lines = Vec::new();
        for (&id, listing) in &self.catalog.listings {
            lines.push(format!("{id}: {:x?}", listing.assignment));
            for (index, process) in self
                .servers
                .iter()
                .enumerate()
                .filter_map(|(index, server)| Some((index, server.process.as_ref()?)))
            {
                let Some(hosted) = process.worker.groups.get(&id) else { continue };
                let (group, replica) = (&hosted.group, hosted.group.replica());
                let (survivor, reign, applied) = (replica.survivor(), replica.reign(), replica.applied());
                let (leader, ailment, due) = (replica.leader(), group.ailment(), hosted.due);
                lines.push(format!("  s{index} {survivor:x?} {reign:x?} applied {applied:x} leader {leader:x?} {ailment:?} due {due:?}"));
            }
        }
        lines.join("\n")
    }
}
