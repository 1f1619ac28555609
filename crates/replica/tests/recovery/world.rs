//! A server on a simulated disk, and what its clients have asked for and been told.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use fastrand::Rng;
use gannet_store::fs::sim::{Crash, SimFolder};
use gannet_store::{Cipher, GroupId, Keys};

use crate::plain::{Message, Plain, marker};
use crate::server::{Command, Server};

pub const ALL: usize = usize::MAX;
pub const MIB: u64 = 1 << 20;

pub fn keys(key: &str, previous_key: Option<&str>, cipher: Cipher) -> Option<Keys> {
    Some(Keys { key: key.into(), previous_key: previous_key.map(Into::into), cipher })
}

/// A group as its clients know it. A command counts as acknowledged once it has been applied.
#[derive(Clone, Default)]
pub struct Expected {
    pub plain: Plain,
    pub acknowledged: u64,
    pending: VecDeque<(Command, Vec<Message>)>,
}

impl Expected {
    fn acknowledge_through(&mut self, number: u64) {
        assert!(number >= self.acknowledged, "acknowledged command {} was lost", self.acknowledged);
        for _ in self.acknowledged..number {
            let (command, messages) = self.pending.pop_front().expect("a command was invented");
            self.plain.apply(command, messages);
        }
        self.acknowledged = number;
    }

    pub fn last_proposed_seq(&self) -> u64 {
        let last = self.pending.iter().rev().find_map(|(_, messages)| messages.last());
        last.map_or(self.plain.last_seq, |message| message.seq)
    }
}

pub struct World {
    pub rng: Rng,
    pub folder: Arc<SimFolder>,
    pub expected: BTreeMap<GroupId, Expected>,
    /// What each group adds to its checkpoint, so that the log is soon rewritten.
    pub padding: usize,
    /// For the next start.
    pub keys: Option<Keys>,
    server: Option<Server>,
}

impl World {
    pub fn new(seed: u64, capacity: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let folder = SimFolder::new(rng.u64(..), capacity);
        Self { rng, folder, expected: BTreeMap::new(), padding: 0, keys: None, server: None }
    }

    /// A running server with one group.
    pub fn with_group(seed: u64, capacity: u64) -> (Self, GroupId) {
        Self::with_keys(seed, capacity, None)
    }

    pub fn with_keys(seed: u64, capacity: u64, keys: Option<Keys>) -> (Self, GroupId) {
        let mut world = Self { keys, ..Self::new(seed, capacity) };
        world.start().unwrap();
        let id = world.found();
        world.settle().unwrap();
        (world, id)
    }

    /// A copy of a world whose server has crashed.
    pub fn fork(&self, seed: u64) -> Self {
        let (expected, keys) = (self.expected.clone(), self.keys.clone());
        Self { folder: self.folder.fork(seed), expected, keys, ..Self::new(seed, 0) }
    }

    pub fn server(&mut self) -> &mut Server {
        self.server.as_mut().unwrap()
    }

    pub fn found(&mut self) -> GroupId {
        let id = GroupId(self.rng.u64(..));
        self.server().found(id);
        self.expected.insert(id, Expected::default());
        id
    }

    pub fn ids(&mut self) -> Vec<GroupId> {
        self.server().groups.keys().copied().collect()
    }

    /// Proposes a command, if the group leads.
    pub fn ask(&mut self, id: GroupId, command: Command) {
        if self.server().group(id).replica.is_leading() {
            self.propose(id, command, Vec::new());
        }
    }

    fn propose(&mut self, id: GroupId, command: Command, messages: Vec<Message>) {
        let mut bulk = Vec::new();
        messages.iter().for_each(|message| message.record().encode(id, &mut bulk));
        let expected = self.expected.get_mut(&id).unwrap();
        expected.pending.push_back((command, messages));
        let number = expected.acknowledged + expected.pending.len() as u64;
        self.server().propose(id, number, command, bulk);
    }

    /// Proposes an entry of up to `count` messages, and says how many the store took.
    pub fn publish(&mut self, id: GroupId, count: u64, filler: usize) -> usize {
        self.publish_from(id, self.expected[&id].last_proposed_seq() + 1, count, filler)
    }

    pub fn publish_from(&mut self, id: GroupId, first: u64, count: u64, filler: usize) -> usize {
        let messages =
            (first..first + count).map(|seq| Message::new(id, seq, filler, &mut self.rng)).collect();
        self.offer(id, messages)
    }

    pub fn offer(&mut self, id: GroupId, mut messages: Vec<Message>) -> usize {
        let server = self.server();
        if !server.group(id).replica.is_leading()
            || server.disk.fault().is_some()
            || server.journal.check_room(messages.iter().map(Message::len).sum()).is_err()
        {
            return 0;
        }
        let taken =
            messages.iter().take_while(|message| server.log(id).reserve(message.len()).is_ok()).count();
        messages.truncate(taken);
        if let Some(last) = messages.last() {
            self.propose(id, Command::Publish { last_seq: last.seq }, messages);
        }
        taken
    }

    pub fn turn(&mut self, id: GroupId, most: usize) -> io::Result<()> {
        let result = self.server().turn(id, most);
        self.acknowledge();
        result
    }

    fn acknowledge(&mut self) {
        let groups = &self.server.as_ref().unwrap().groups;
        for (id, expected) in &mut self.expected {
            if let Some(group) = groups.get(id) {
                assert_eq!(group.machine.skipped, 0, "a command was skipped");
                expected.acknowledge_through(group.machine.applied);
            }
        }
    }

    pub fn keeper_step(&mut self, most_applied: usize) -> io::Result<()> {
        let saves_everything = self.rng.u32(..4) == 0;
        self.server().padding = self.padding;
        let result = self.server().keeper_step(most_applied, saves_everything);
        self.acknowledge();
        let groups = &self.server.as_ref().unwrap().groups;
        for (_, expected) in self.expected.iter_mut().filter(|(id, _)| !groups.contains_key(id)) {
            // It applied its deletion and left in one step.
            expected.plain.is_deleted = true;
        }
        for (id, seq) in result? {
            let marker = marker(id, seq);
            let holds = |bytes: &[u8]| memchr::memmem::find(bytes, marker.as_bytes()).is_some();
            assert!(!self.folder.any_file(holds), "erased message {marker} is still on disk");
        }
        Ok(())
    }

    /// Writes the journal and applies everything, without a checkpoint.
    pub fn commit(&mut self) -> io::Result<()> {
        self.ids().into_iter().try_for_each(|id| self.turn(id, ALL))?;
        self.server().journal.write_gathered()?;
        self.ids().into_iter().try_for_each(|id| self.turn(id, ALL))
    }

    /// Ends the round that is open, or makes a whole one.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        loop {
            // The journal may need this round first.
            let _ = self.server().journal.write_gathered();
            match self.keeper_step(ALL) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.server().journal.write_gathered()?;
                }
                result => result?,
            }
            if !self.server().has_round() {
                self.server().keeper.tidy();
                return Ok(());
            }
        }
    }

    /// Lets all threads work until everything is applied and in a checkpoint.
    pub fn settle(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        for _ in 0..8 {
            let was_open = self.server().has_round();
            outcome = self.commit().and(self.checkpoint());
            if outcome.is_ok() && !was_open {
                assert!(self.server().groups.values().all(|group| group.replica.is_settled()));
                break;
            }
            self.server().keeper.tidy();
        }
        outcome
    }

    /// Ends the process as a signal does.
    pub fn stop(&mut self) -> io::Result<()> {
        let journal = self.server().journal.clone();
        journal.close();
        journal.run();
        while self.server().has_round() {
            self.keeper_step(ALL)?;
        }
        self.keeper_step(ALL)?;
        while self.server().has_round() {
            self.keeper_step(ALL)?;
        }
        Ok(())
    }

    /// The files and the store's fault, for a test that has failed.
    pub fn describe(&mut self) -> String {
        let sizes: Vec<_> =
            self.folder.files().into_iter().map(|(name, bytes)| (name, bytes.len())).collect();
        format!("{:?} in {sizes:?}", self.server().disk.fault())
    }

    pub fn crash(&mut self, crash: Crash) {
        self.server = None;
        self.folder.crash(crash);
    }

    /// Recovers. Everything acknowledged must be there, and of the rest each group keeps a beginning.
    pub fn start(&mut self) -> Result<(), gannet_store::OpenError> {
        let server = self.server.insert(Server::open_with(self.folder.clone(), self.keys.clone())?);
        assert_eq!(server.lost_bytes, 0, "a crash was taken for damage");
        assert!(server.groups.keys().all(|id| self.expected.contains_key(id)), "a group was invented");
        self.expected.retain(|id, expected| match server.groups.get(id) {
            Some(group) => {
                assert!(group.machine.is_deleted || !expected.plain.is_deleted, "a deleted group is back");
                true
            }
            None => {
                assert!(expected.plain.is_deleted || expected.acknowledged == 0, "a group was lost");
                expected.plain.is_deleted
            }
        });
        self.acknowledge();
        self.expected.values_mut().for_each(|expected| expected.pending.clear());
        Ok(())
    }

    /// Compares every group with its model. No entry may be half applied.
    pub fn compare(&mut self) {
        for (id, group) in &mut self.server.as_mut().unwrap().groups {
            self.expected[id].plain.compare(&mut group.machine.log, &mut self.rng);
        }
    }

    /// No file shows a payload, a header or a group's padding, now or after a power cut.
    pub fn assert_unreadable(&self) {
        let mut texts: Vec<_> = self.expected.keys().map(|id| format!("<{:x}:", id.0).into_bytes()).collect();
        texts.extend([b"NATS/1.0".to_vec(), vec![1; 64]]);
        let shows = |bytes: &[u8]| texts.iter().any(|text| memchr::memmem::find(bytes, text).is_some());
        assert!(!self.folder.any_file(shows), "a file can be read without the key");
    }

    pub fn restart(&mut self, crash: Crash) {
        self.crash(crash);
        self.start().unwrap();
        self.compare();
    }
}
