//! A small server that uses the store as the real one does, with each thread's steps as methods.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use gannet_replica::{Replay, Replica, SavedReplica};
use gannet_store::fs::{self, Folder};
use gannet_store::{
    Disk, Entry, GroupCheckpoint, GroupId, Journal, Keeper, Keys, MessageLog, OpenError, Recovered, Recovery,
    Round, decode, encode, record,
};
use serde::{Deserialize, Serialize};

/// Small enough for tables to be evicted.
const CACHE_BUDGET: u64 = 24 << 10;

/// What an entry asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Publish {
        last_seq: u64,
    },
    /// Every `step`th sequence of a range.
    Remove {
        first: u64,
        last: u64,
        step: usize,
    },
    Clear,
    Compress(bool),
    Erase(u64),
    DeleteGroup,
}

/// A group's state machine.
pub struct Machine {
    pub log: MessageLog,
    /// Commands are numbered from 1. This is the number of the last that was applied.
    pub applied: u64,
    /// Commands that never came.
    pub skipped: u64,
    pub is_deleted: bool,
    /// The sequences that were erased since a round last began.
    erased: Vec<u64>,
}

impl Machine {
    fn new(log: MessageLog, applied: u64) -> Self {
        Self { log, applied, skipped: 0, is_deleted: false, erased: Vec::new() }
    }

    /// After an error, the same entry is applied again.
    fn apply(&mut self, entry: &Entry) -> io::Result<()> {
        if entry.control.is_empty() || self.is_deleted {
            return Ok(());
        }
        let (number, command): (u64, Command) = decode(&entry.control).unwrap();
        assert!(number > self.applied, "command {number} came again");
        match command {
            Command::Publish { last_seq } => self.append(&entry.bulk, last_seq)?,
            Command::Remove { first, last, step } => {
                (first..=last).step_by(step).try_for_each(|seq| self.remove(seq))?;
            }
            Command::Clear => self.log.clear(),
            Command::Compress(is_on) => self.log.set_compression(is_on),
            Command::Erase(seq) if self.log.contains(seq) => match self.log.erase(seq) {
                Ok(()) => self.erased.push(seq),
                // Waiting for room would hold up the removals behind it.
                Err(error) if fs::is_full(&error) => self.remove(seq)?,
                Err(error) => return Err(error),
            },
            Command::Erase(_) => {}
            Command::DeleteGroup => self.is_deleted = true,
        }
        self.skipped += number - self.applied - 1;
        self.applied = number;
        Ok(())
    }

    fn append(&mut self, bulk: &[u8], last_seq: u64) -> io::Result<()> {
        let group = self.log.group();
        for (_, found) in record::scan(bulk, group) {
            if found.record.seq > self.log.last_seq() && found.is_whole(group) {
                self.log.append(&found)?;
            }
        }
        self.log.skip_to(last_seq);
        Ok(())
    }

    fn remove(&mut self, seq: u64) -> io::Result<()> {
        self.log.locate(seq)?.into_iter().for_each(|message| self.log.remove(message));
        Ok(())
    }
}

pub struct Group {
    pub replica: Replica,
    pub machine: Machine,
    /// The next round must include it.
    pub has_changed: bool,
}

struct OpenRound {
    round: Round,
    awaited: Vec<GroupId>,
    erased: Vec<(GroupId, u64)>,
}

pub struct Server {
    pub disk: Arc<Disk>,
    pub journal: Arc<Journal>,
    pub keeper: Keeper,
    pub groups: BTreeMap<GroupId, Group>,
    pub lost_bytes: u64,
    /// Stands for the rest of a group's state.
    pub padding: usize,
    /// Proposals wait for the group's next turn, which then appends them together.
    pub gathers_proposals: bool,
    round: Option<OpenRound>,
}

fn restore(disk: &Arc<Disk>, recovery: &mut Recovery, id: GroupId) -> io::Result<(Replay, Machine)> {
    let (saved, applied, head): (SavedReplica, u64, Bytes) = decode(&recovery.head(id)?)?;
    let log = MessageLog::restore(disk.clone(), recovery, id, &head, |_| Ok(()))?;
    Ok((Replay::new(saved), Machine::new(log, applied)))
}

impl Server {
    pub fn open(folder: Arc<dyn Folder>) -> Result<Self, OpenError> {
        Self::open_with(folder, None)
    }

    pub fn open_with(folder: Arc<dyn Folder>, keys: Option<Keys>) -> Result<Self, OpenError> {
        let disk = match keys {
            Some(keys) => Disk::encrypted(folder, CACHE_BUDGET, keys),
            None => Disk::new(folder, CACHE_BUDGET),
        };
        let mut recovery = Recovery::begin(&disk)?;
        let mut replays = BTreeMap::new();
        for id in recovery.groups() {
            replays.insert(id, restore(&disk, &mut recovery, id)?);
        }
        let Recovered { journal, keeper, lost_bytes } = recovery.replay(|item| {
            let (replay, machine) = replays.entry(item.group).or_insert_with(|| {
                let log = MessageLog::new(disk.clone(), item.group);
                (Replay::new(SavedReplica::founder(1)), Machine::new(log, 0))
            });
            replay.push(item);
            replay.apply(false, |entry, _| machine.apply(entry))
        })?;
        let mut groups = BTreeMap::new();
        for (id, (mut replay, mut machine)) in replays {
            replay.apply(true, |entry, _| machine.apply(entry))?;
            // Nobody waits for an answer any more.
            machine.erased.clear();
            groups.insert(id, Group { replica: replay.finish(id, 0), machine, has_changed: true });
        }
        Ok(Self {
            disk,
            journal,
            keeper,
            groups,
            lost_bytes,
            padding: 0,
            gathers_proposals: false,
            round: None,
        })
    }

    pub fn found(&mut self, id: GroupId) {
        let machine = Machine::new(MessageLog::new(self.disk.clone(), id), 0);
        self.groups.insert(id, Group { replica: Replica::found(id, 1), machine, has_changed: true });
    }

    pub fn found_in_memory(&mut self, id: GroupId) {
        let machine = Machine::new(MessageLog::in_memory(self.disk.clone(), id), 0);
        self.groups
            .insert(id, Group { replica: Replica::found_in_memory(id, 1), machine, has_changed: false });
    }

    pub fn group(&mut self, id: GroupId) -> &mut Group {
        self.groups.get_mut(&id).unwrap()
    }

    pub fn log(&mut self, id: GroupId) -> &mut MessageLog {
        &mut self.group(id).machine.log
    }

    pub fn propose(&mut self, id: GroupId, number: u64, command: Command, bulk: Vec<u8>) {
        let group = self.groups.get_mut(&id).unwrap();
        group.replica.propose(encode(&(number, command)).into(), bulk.into()).unwrap();
        if !self.gathers_proposals {
            group.replica.advance(&self.journal, Waker::noop());
        }
        group.has_changed = true;
    }

    /// A group's turn, in which it applies at most `most` entries.
    pub fn turn(&mut self, id: GroupId, most: usize) -> io::Result<()> {
        let Group { replica, machine, .. } = self.groups.get_mut(&id).unwrap();
        replica.advance(&self.journal, Waker::noop());
        for _ in 0..most {
            let Some(entry) = replica.next_committed() else { break };
            machine.apply(entry)?;
            replica.mark_applied();
        }
        Ok(())
    }

    pub fn has_round(&self) -> bool {
        self.round.is_some()
    }

    /// Begins a round, has one group add to it, or commits it. Then it names what has been erased.
    pub fn keeper_step(
        &mut self,
        most_applied: usize,
        saves_everything: bool,
    ) -> io::Result<Vec<(GroupId, u64)>> {
        let Some(open) = &mut self.round else { return self.begin_round().map(|()| Vec::new()) };
        if let Some(&id) = open.awaited.last() {
            // An entry that cannot be applied yet must not hold up the checkpoint.
            let _ = self.turn(id, most_applied);
            return self.save(id, saves_everything).map(|()| Vec::new());
        }
        self.keeper.commit(&mut open.round)?;
        Ok(self.round.take().unwrap().erased)
    }

    fn begin_round(&mut self) -> io::Result<()> {
        let erases = self.groups.values().any(|group| !group.machine.erased.is_empty());
        let round = if erases { self.keeper.begin_erasing()? } else { self.keeper.begin() };
        let mut open = OpenRound { round, awaited: Vec::new(), erased: Vec::new() };
        for (&id, group) in self.groups.iter_mut().filter(|(_, group)| group.has_changed) {
            open.awaited.push(id);
            open.erased.extend(group.machine.erased.drain(..).map(|seq| (id, seq)));
        }
        self.round = Some(open);
        Ok(())
    }

    fn save(&mut self, id: GroupId, everything: bool) -> io::Result<()> {
        let (open, group) = (self.round.as_mut().unwrap(), self.groups.get_mut(&id).unwrap());
        if group.machine.is_deleted {
            open.round.delete(id, self.groups.remove(&id).unwrap().machine.log.into_files());
        } else {
            let messages = group.machine.log.save(everything)?;
            let (replica, ticket) = group.replica.save(&self.journal, Waker::noop());
            open.round.wait_for(ticket);
            open.round.add(GroupCheckpoint {
                group: id,
                head: [encode(&(replica, group.machine.applied, messages.head)), vec![1; self.padding]]
                    .concat(),
                parts: messages.parts,
                replaces_parts: messages.is_whole,
                files: messages.files,
            });
            group.has_changed = !group.replica.is_settled() || !group.machine.erased.is_empty();
        }
        open.awaited.pop();
        Ok(())
    }
}
