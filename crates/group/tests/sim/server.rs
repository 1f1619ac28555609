//! A machine with its disk, and the process that runs on it.

use std::sync::Arc;

use fastrand::Rng;
use gannet_group::{Group, Recovering};
use gannet_replica::{MemberId, Node};
use gannet_store::fs::Folder;
use gannet_store::fs::sim::{Crash, SimFolder};
use gannet_store::{Body, Cipher, Disk, GroupId, Journal, Keys, OpenError, Recovered, Recovery, decode};

use crate::host::Desk;
use crate::keeper::{CATALOG, KeeperThread};
use crate::plan::Plan;
use crate::sabotage::{LyingFolder, Sabotage};
use crate::watch::Watch;
use crate::worker::{Founders, Worker};

/// On a larger disk the size of the journal's files would depend on how fast the test runs.
pub const CAPACITY: u64 = 60 << 20;
/// Small enough for tables to be evicted.
const CACHE_BUDGET: u64 = 8 << 10;

pub struct Process {
    pub worker: Worker,
    pub keeper: KeeperThread,
    pub watch: Watch,
    pub journal: Arc<Journal>,
    pub journal_due: Option<i64>,
    /// When an empty write follows the last.
    pub vouch_at: Option<i64>,
    pub catalog_due: Option<i64>,
}

pub struct Server {
    pub folder: Arc<SimFolder>,
    pub process: Option<Process>,
    /// `None` until its store has been founded.
    pub node: Option<Node>,
    pub start_at: i64,
    pub paused_until: i64,
    pub stalled_until: i64,
    pub clock_offset: i64,
    /// How many of the catalog's changes it has applied.
    pub catalog_applied: usize,
    /// It may have lost what it had on disk.
    pub has_journal_damage: bool,
    pub may_lack_checkpoints: bool,
}

impl Server {
    pub fn new(seed: u64) -> Self {
        Self {
            folder: SimFolder::new(seed, CAPACITY),
            process: None,
            node: None,
            start_at: 0,
            paused_until: 0,
            stalled_until: 0,
            clock_offset: 0,
            catalog_applied: 0,
            has_journal_damage: false,
            may_lack_checkpoints: false,
        }
    }

    pub fn replace_disk(&mut self, seed: u64) {
        *self = Self { node: self.node, start_at: self.start_at, ..Self::new(seed) };
    }

    pub fn group(&self, id: GroupId) -> Option<&Group> {
        Some(&self.process.as_ref()?.worker.groups.get(&id)?.group)
    }

    pub fn crash(&mut self, crash: Crash) {
        self.process = None;
        self.folder.crash(crash);
        self.paused_until = 0;
    }

    pub fn start(&mut self, plan: &Plan, rng: &mut Rng) -> Result<(), OpenError> {
        let folder: Arc<dyn Folder> = match plan.sabotage {
            Some(Sabotage::RemovedSync) => Arc::new(LyingFolder(self.folder.clone())),
            _ => self.folder.clone(),
        };
        let keys = Keys { key: b"key".into(), previous_key: None, cipher: Cipher::ChaCha };
        let disk = match plan.is_encrypted {
            true => Disk::encrypted(folder, CACHE_BUDGET, keys),
            false => Disk::new(folder, CACHE_BUDGET),
        };
        let mut recovery = Recovery::begin(&disk)?;
        let store_id = recovery.store_id();
        let mut streams = Recovering::new(disk.clone(), store_id);
        let (mut catalog_saved, mut file) = (0, MemberId::of_store(store_id));
        for group in recovery.groups() {
            match group {
                CATALOG => (catalog_saved, file) = decode(&recovery.head(group)?)?,
                _ => streams.load(&mut recovery, group)?,
            }
        }
        let Recovered { journal, keeper, lost_bytes } = recovery.replay(|item| match item.body {
            Body::Vote { .. } if plan.sabotage == Some(Sabotage::ForgottenVote) => Ok(()),
            _ => streams.push(item),
        })?;
        let may_have_lost = self.has_journal_damage || plan.sabotage.is_some();
        assert!(lost_bytes == 0 || may_have_lost, "a crash was taken for damage");
        let groups = streams.finish(lost_bytes, true)?.into_values();
        let groups = groups.map(|(replica, stream)| Group::new(replica, stream)).collect();

        let file = if lost_bytes > 0 { file.another(rng.u64(..)) } else { file };
        let founders = Founders { file, memory: file.another(rng.u64(..)) };
        let desk =
            Desk { wall_clock: 0, rng: rng.fork(), disk, journal: journal.clone(), answers: Vec::new() };
        // The journal may not know that the catalog's last entries were committed.
        self.catalog_applied = rng.usize(catalog_saved..=self.catalog_applied);
        self.process = Some(Process {
            worker: Worker::new(founders, desk, groups, plan.is_short_of_memory),
            keeper: KeeperThread::new(keeper),
            watch: Watch::default(),
            journal,
            journal_due: None,
            vouch_at: None,
            catalog_due: None,
        });
        Ok(())
    }
}
