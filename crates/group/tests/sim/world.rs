//! Runs whichever thread of whichever server is due next, and carries what it says to the others.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use gannet_replica::{Assignment, Letter, MemberId, Node};
use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::fs::sim::Crash;
use gannet_store::{GroupId, OpenError, decode, encode};

use crate::catalog::{Catalog, Listing, Report};
use crate::clients::Clients;
use crate::damage::Wounds;
use crate::faults::Ambush;
use crate::forgery::Forger;
use crate::network::{Frame, Network};
use crate::plan::{Plan, pick};
use crate::referee::{Harm, Referee};
use crate::server::{Process, Server};
use crate::trace;
use crate::wire::OpenLetter;
use crate::worker::Mail;

const WALL_CLOCK_START: i64 = 1_800_000_000 * SECOND;
/// A thread that has run is not run again before this, so that time passes even if one spins.
const TURN_TIME: i64 = MILLISECOND / 100;
/// Far more than any run needs.
const MOST_TURNS: u64 = 2_000_000;

/// Of those that are due at once, the first goes first. So a worker finds several frames in one turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Thread {
    Start,
    Link(usize),
    Beat,
    Catalog,
    Journal,
    Keeper,
    Worker,
}

/// What happens outside the servers.
pub enum Event {
    Report(GroupId, Report),
    LateFrame { from: usize, to: usize, session: u64, frame: Frame },
    Reconnect(usize, usize),
    MendDisk(usize),
}

pub struct World {
    pub plan: Plan,
    pub rng: Rng,
    pub now: i64,
    pub servers: Vec<Server>,
    pub network: Network,
    pub catalog: Catalog,
    pub clients: Clients,
    pub referee: Referee,
    pub wounds: Wounds,
    pub ambush: Option<Ambush>,
    pub has_faults: bool,
    pub last_letter_at: i64,
    forger: Forger,
    agenda: BTreeMap<(i64, u64), Event>,
    /// When each server's worker may run again.
    rested_at: Vec<i64>,
    turns: u64,
    history: DefaultHasher,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        trace::enter(0, None);
        log::debug!("{plan:?}");
        let mut rng = Rng::with_seed(!plan.seed);
        let mut world = Self {
            servers: (0..plan.servers).map(|_| Server::new(rng.u64(..))).collect(),
            network: Network::new(plan.servers),
            clients: Clients::new(&plan),
            rested_at: vec![0; plan.servers],
            forger: Forger::new(plan.seed),
            plan,
            rng,
            now: SECOND,
            catalog: Catalog::default(),
            referee: Referee::default(),
            wounds: Wounds::default(),
            ambush: None,
            has_faults: true,
            last_letter_at: 0,
            agenda: BTreeMap::new(),
            turns: 0,
            history: DefaultHasher::new(),
        };
        world.run_for(MILLISECOND);
        (0..world.plan.streams.len()).for_each(|stream| world.create(stream));
        world
    }

    fn create(&mut self, stream: usize) {
        let (group, definition) = (GroupId(stream as u64), self.plan.streams[stream].1.clone());
        let listing = Listing { group, definition, assignment: Assignment::default() };
        let mut founders = Vec::new();
        for (place, server) in self.some_servers().into_iter().enumerate() {
            let founder = self.process(server).unwrap().worker.founders.of(&listing);
            // The catalog places a replica on a server that is down if the others are a majority.
            founders.push(if place == 2 && self.rng.u32(..8) == 0 {
                MemberId::absent(founder.node())
            } else {
                founder
            });
        }
        let mut harm = Harm { fewest_voters: founders.len(), ..Harm::default() };
        harm.servers
            .extend(founders.iter().any(|&id| id == MemberId::absent(id.node())).then_some(usize::MAX));
        self.referee.harm.insert(group, harm);
        self.catalog.put(Listing { assignment: Assignment::founded_by(founders), ..listing });
    }

    /// As many as a stream may have.
    pub fn some_servers(&mut self) -> Vec<usize> {
        let mut servers: Vec<_> = (0..self.servers.len()).collect();
        self.rng.shuffle(&mut servers);
        servers.truncate(self.plan.some_replica_count(&mut self.rng));
        servers
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        (0..self.plan.streams.len() as u64).map(GroupId)
    }

    pub fn process(&mut self, server: usize) -> Option<&mut Process> {
        self.servers[server].process.as_mut()
    }

    pub fn post(&mut self, server: usize, mail: Mail) {
        self.process(server)
            .into_iter()
            .zip([mail])
            .for_each(|(process, mail)| process.worker.mail.push(mail));
    }

    pub fn server_of(&self, node: Node) -> Option<usize> {
        self.servers.iter().position(|server| server.node == Some(node))
    }

    /// Those that take themselves for the group's leader.
    pub fn leaders(&self, group: GroupId) -> Vec<usize> {
        let leads =
            |&server: &usize| self.servers[server].group(group).is_some_and(|group| group.reign().is_some());
        (0..self.servers.len()).filter(leads).collect()
    }

    /// Stands for every letter that was sent, and its time.
    pub fn fingerprint(&self) -> u64 {
        self.history.finish()
    }

    pub fn schedule(&mut self, time: i64, event: Event) {
        self.agenda.insert((time, self.rng.u64(..)), event);
    }

    /// A time that is usually within `usual` from now.
    fn soon(&mut self, usual: i64) -> i64 {
        let most = if self.has_faults && self.rng.u32(..50) == 0 { 20 * usual } else { usual };
        self.now + self.rng.i64(1..=most)
    }

    /// Clients work, and faults strike.
    pub fn suffer(&mut self) {
        for _ in 0..self.plan.steps {
            let round_trip = self.plan.latency + self.plan.sync_time;
            let pause =
                pick(&mut self.rng, &[0, 0, round_trip, round_trip, 4 * round_trip, 150 * MILLISECOND]);
            let pause = if self.rng.u32(..60) == 0 { 3 * SECOND } else { pause };
            let pause = self.rng.i64(0..=pause);
            self.run_for(pause);
            if self.rng.u32(..self.plan.fault_odds) == 0 {
                self.strike();
            } else {
                let group = GroupId(self.rng.u64(..self.plan.streams.len() as u64));
                self.ask(group);
            }
        }
    }

    pub fn ask(&mut self, group: GroupId) {
        let Some(server) = self.rng.choice(self.leaders(group)) else { return };
        let reign = self.servers[server].group(group).unwrap().reign().unwrap();
        if let Some((number, ask)) = self.clients.ask(group, reign, !self.has_faults, &mut self.rng) {
            self.post(server, Mail::Ask { group, reign, number, ask });
        }
    }

    pub fn run_for(&mut self, duration: i64) {
        let end = self.now + duration;
        loop {
            let threads = (0..self.servers.len()).map(|server| (self.next_thread(server), server));
            let ((time, thread), server) = threads.min().unwrap();
            if let Some(event) = self.agenda.first_entry().filter(|event| event.key().0 <= time.min(end)) {
                self.now = self.now.max(event.key().0);
                trace::enter(self.now, None);
                let event = event.remove();
                self.handle(event);
            } else if time <= end {
                (self.now, self.turns) = (time, self.turns + 1);
                assert!(self.turns < MOST_TURNS, "a thread spins");
                trace::enter(self.now, Some(server));
                self.run(server, thread);
            } else {
                self.now = end;
                return trace::enter(end, None);
            }
        }
    }

    fn next_thread(&self, index: usize) -> (i64, Thread) {
        let server = &self.servers[index];
        let Some(process) = &server.process else { return (server.start_at.max(self.now), Thread::Start) };
        let earliest = self.now.max(server.paused_until);
        let mut next = (process.watch.beat_at.max(earliest), Thread::Beat);
        let mut consider = |due: Option<i64>, not_before: i64, thread| {
            next = due.map_or(next, |due| next.min((due.max(not_before).max(earliest), thread)));
        };
        if let Some((arrival, from)) = self.network.next_arrival(index) {
            consider(Some(arrival), 0, Thread::Link(from));
        }
        let lags = server.catalog_applied < self.catalog.changes.len();
        consider(process.catalog_due.or(lags.then_some(0)), 0, Thread::Catalog);
        consider(process.journal_due.or(process.vouch_at), server.stalled_until, Thread::Journal);
        consider(process.keeper.due, server.stalled_until, Thread::Keeper);
        consider(process.worker.due(), self.rested_at[index], Thread::Worker);
        next
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Report(group, report) => {
                let is_lost = self.referee.harm[&group].may_have_cost_the_majority();
                let is_founded_again =
                    self.catalog.take_report(group, report, is_lost, &self.servers, self.now);
                assert!(
                    is_lost || !is_founded_again || self.plan.forges,
                    "{group} is founded again without need"
                );
            }
            Event::LateFrame { from, to, session, frame } => {
                self.network.send(from, to, session, self.now, frame)
            }
            Event::Reconnect(one, other) => self.connect(one, other),
            Event::MendDisk(server) => self.mend_disk(server),
        }
    }

    fn run(&mut self, index: usize, thread: Thread) {
        let (now, synced_at) = (self.now, self.soon(self.plan.sync_time));
        let server = &mut self.servers[index];
        let Some(process) = &mut server.process else { return self.start(index) };
        let peers_version = process.watch.view.version();
        match thread {
            Thread::Start => unreachable!("it runs"),
            Thread::Link(from) => {
                let frame = self.network.receive(from, index);
                if let (Some(sender), Frame::Letters(letters)) =
                    (process.watch.hear(from, &frame, now), frame)
                {
                    let letters = letters
                        .iter()
                        .filter_map(|(group, bytes)| Some((*group, decode::<Letter>(bytes).ok()?)));
                    process.worker.mail.push(Mail::Letters(
                        letters.filter(|(_, letter)| letter.sender() == sender).collect(),
                    ));
                }
            }
            Thread::Beat => process.watch.beat(&process.journal, now),
            Thread::Catalog if process.catalog_due.take().is_none() => {
                process.catalog_due = Some(now + self.rng.i64(0..=self.plan.catalog_lag));
            }
            Thread::Catalog => {
                let known = self.rng.usize(server.catalog_applied + 1..=self.catalog.changes.len());
                let news =
                    &self.catalog.changes[std::mem::replace(&mut server.catalog_applied, known)..known];
                process.worker.mail.extend(news.iter().cloned().map(Box::new).map(Mail::Listed));
            }
            Thread::Journal if process.journal_due.take().is_none() => {
                _ = (process.vouch_at.take(), process.journal.vouch())
            }
            Thread::Journal => {
                process.journal_due = process.journal.write_first().err().map(|_| now + 100 * MILLISECOND);
                process.vouch_at = Some(now + SECOND);
            }
            Thread::Keeper => {
                process.keeper.step(&mut process.worker, server.catalog_applied, now, synced_at)
            }
            Thread::Worker => {
                process.worker.take_turn(now, WALL_CLOCK_START + now + server.clock_offset);
                self.rested_at[index] = now + self.rng.i64(TURN_TIME..=TURN_TIME.max(self.plan.latency / 4));
            }
        }
        if self.servers[index].folder.is_stopped() {
            let crash = pick(&mut self.rng, &[Crash::Kill, Crash::PowerCut]);
            return self.crash(index, crash);
        }
        let process = self.process(index).unwrap();
        if process.watch.view.version() != peers_version {
            process.worker.mail.push(Mail::Peers(process.watch.view.clone()));
        }
        if matches!(thread, Thread::Worker | Thread::Journal | Thread::Keeper) {
            process.keeper.listen(&process.worker, synced_at);
            if process.journal.appended() > process.journal.durable() {
                process.journal_due.get_or_insert(synced_at);
            }
        }
        for (to, session, frame) in std::mem::take(&mut process.watch.outgoing) {
            self.send(index, to, session, frame);
        }
        if thread == Thread::Worker {
            self.collect(index);
        }
    }

    /// Takes what a worker has said in its turn.
    fn collect(&mut self, index: usize) {
        let worker = &mut self.servers[index].process.as_mut().unwrap().worker;
        let (letters, reports) = (std::mem::take(&mut worker.letters), std::mem::take(&mut worker.reports));
        // A forged letter can make a replica say anything.
        if self.plan.forges {
            worker.desk.answers.drain(..).for_each(|answer| self.clients.overhear(answer));
        } else {
            worker.desk.answers.drain(..).for_each(|answer| self.clients.hear(answer));
            // With a lost sync, it is the clients' checks that have to show their worth.
            if self.plan.sabotage != Some(crate::sabotage::Sabotage::RemovedSync) {
                worker.groups.values().for_each(|hosted| self.referee.see_group(&hosted.group));
            }
        }
        for (group, report) in reports {
            log::debug!("reports of {group}: {report:x?}");
            let arrival = self.soon(self.plan.latency);
            self.schedule(arrival, Event::Report(group, report));
        }
        let mut is_ambushed = false;
        for (group, letter) in letters {
            let (receiver, mut bytes) = (letter.receiver(), encode(&letter));
            let letter: OpenLetter = decode(&bytes).unwrap();
            log::trace!("{} to s{:?}: {letter:x?}", group.0, self.server_of(receiver));
            (self.now, &bytes[..bytes.len().min(64)]).hash(&mut self.history);
            self.last_letter_at = self.now;
            is_ambushed |= self.ambush.take_if(|ambush| ambush.is_sprung_by(&letter)).is_some();
            if self.plan.forges {
                bytes = self.forger.tamper(group, letter, &mut self.rng);
            } else {
                self.referee.see_letter(group, &letter);
            }
            if let Some((to, session)) = self.process(index).unwrap().watch.route_to(receiver) {
                self.send(index, to, session, Frame::Letters(vec![(group, bytes)]));
            }
        }
        if is_ambushed {
            self.spring_ambush(index);
        }
    }

    fn send(&mut self, from: usize, to: usize, session: u64, frame: Frame) {
        let may_garble = self.plan.garbles && self.has_faults && matches!(frame, Frame::Letters(_));
        let (is_lost, comes_late) = match self.rng.u32(..30) {
            chance if may_garble => (chance < 2, (1..3).contains(&chance)),
            _ => (false, false),
        };
        if comes_late {
            let delay = pick(&mut self.rng, &[4 * self.plan.latency, SECOND]);
            let arrival = self.soon(delay);
            self.schedule(arrival, Event::LateFrame { from, to, session, frame: frame.clone() });
        }
        if !is_lost {
            let arrival = self.soon(self.plan.latency);
            self.network.send(from, to, session, arrival, frame);
        }
    }

    /// Begins a new session, if both run.
    pub fn connect(&mut self, one: usize, other: usize) {
        let nodes = [one, other].map(|server| self.process(server).map(|process| process.worker.node()));
        if let [Some(node), Some(others_node)] = nodes {
            let session = self.network.end_session(one, other);
            self.send(one, other, session, Frame::Hello(node, session));
            self.send(other, one, session, Frame::Hello(others_node, session));
        }
    }

    pub fn others(&self, server: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.servers.len()).filter(move |&other| other != server)
    }

    fn start(&mut self, index: usize) {
        let server = &mut self.servers[index];
        if let Err(error) = server.start(&self.plan, &mut self.rng) {
            log::debug!("cannot start: {error}");
            if server.may_lack_checkpoints && matches!(error, OpenError::CheckpointsDamaged(_)) {
                // The operator does as the error says.
                return server.replace_disk(self.rng.u64(..));
            }
            let is_excused = self.has_faults && matches!(error, OpenError::Io(_));
            assert!(is_excused || self.plan.forges, "a server cannot start: {error}");
            server.start_at = self.now + SECOND;
            return server.crash(Crash::Kill);
        }
        let worker = &mut server.process.as_mut().unwrap().worker;
        let node = worker.node();
        log::debug!("has started as {node}");
        worker.mail.extend(self.catalog.as_of(server.catalog_applied).map(Box::new).map(Mail::Listed));
        worker.mail.extend(self.rng.bool().then_some(Mail::Scrub));
        if let Some(old) = server.node.replace(node).filter(|&old| old != node) {
            self.catalog.replace(old, node);
        }
        for other in self.others(index) {
            let time = self.soon(10 * self.plan.latency);
            self.schedule(time, Event::Reconnect(index, other));
        }
    }

    /// Its peers notice a kill at once, and a power cut by the silence.
    pub fn crash(&mut self, index: usize, crash: Crash) {
        log::debug!("s{index} ends: {crash:?}");
        let downtime = pick(&mut self.rng, &[MILLISECOND, 100 * MILLISECOND, SECOND, 5 * SECOND]);
        self.servers[index].crash(crash);
        self.servers[index].start_at = self.now + self.rng.i64(0..=downtime);
        for other in self.others(index) {
            let session = self.network.end_session(index, other);
            if crash == Crash::Kill && self.servers[other].process.is_some() {
                self.send(index, other, session, Frame::Closed);
            }
        }
        for listing in self.catalog.listings.values().filter(|listing| listing.is_in_memory()) {
            self.referee.harm.get_mut(&listing.group).unwrap().servers.insert(index);
        }
    }
}
