//! Spoils files behind the servers' backs, and always leaves a good copy of each message somewhere.

use std::collections::{BTreeMap, BTreeSet};

use gannet_schema::Compression;
use gannet_store::fs::sim::{Crash, SimFolder};
use gannet_store::fs::{Folder, Mode};
use gannet_store::{GroupId, record};

use crate::faults::Fault;
use crate::plan::pick;
use crate::worker::Mail;
use crate::world::World;

const BLOCK: usize = 4096;

/// The servers on which each message has ever been damaged.
#[derive(Default)]
pub struct Wounds(BTreeMap<(GroupId, u64), BTreeSet<usize>>);

fn files_named(folder: &SimFolder, prefix: &str) -> Vec<String> {
    folder.list().unwrap_or_default().into_iter().filter(|name| name.starts_with(prefix)).collect()
}

fn read(folder: &SimFolder, name: &str) -> Vec<u8> {
    let file = folder.open(name, Mode::Existing).unwrap();
    file.read(0, file.size().unwrap() as usize).unwrap()
}

fn truncate(folder: &SimFolder, name: &str, len: usize) {
    let file = folder.open(name, Mode::Existing).unwrap();
    file.truncate(len as u64).and_then(|()| file.sync()).unwrap();
}

/// A copy of the checkpoints that ends with a whole one makes the rest of the other look like a torn append.
fn is_between_frames(checkpoints: &[u8], offset: usize) -> bool {
    let len =
        checkpoints.get(offset..offset + 4).map_or(0, |len| u32::from_le_bytes(len.try_into().unwrap()));
    offset + len as usize <= checkpoints.len() && matches!(checkpoints.get(offset + 8), Some(1..=4))
}

impl World {
    /// The folder, with its pending faults called off so that the harm is done whole.
    fn open_folder(&mut self, server: usize) -> std::sync::Arc<SimFolder> {
        self.mend_disk(server);
        self.servers[server].folder.stop_at(None);
        self.servers[server].folder.clone()
    }

    pub fn damage_segment(&mut self, server: usize, group: GroupId, truncates: bool) {
        if !self.is_whole(group) {
            return;
        }
        let folder = self.open_folder(server);
        let Some(name) = self.rng.choice(files_named(&folder, &format!("segment-{group}"))) else { return };
        let bytes = read(&folder, &name);
        let is_compressed = self.catalog.listings[&group].definition.config.compression == Compression::S2;
        let records: Vec<_> = record::scan(&bytes, group).filter(|_| !is_compressed).collect();
        let (offset, hit): (_, Vec<_>) =
            match (self.rng.choice(0..records.len()), self.servers[server].group(group)) {
                (Some(first), _) => {
                    let hit = if truncates { &records[first..] } else { &records[first..=first] };
                    let offset = hit[0].0 + self.rng.usize(..hit[0].1.bytes.len());
                    (offset, hit.iter().map(|(_, found)| found.record.seq).collect())
                }
                // Compressed or encrypted, so it may hit any message.
                (None, Some(held)) => {
                    let Some(offset) =
                        self.rng.choice(0..bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0))
                    else {
                        return;
                    };
                    (offset, (1..=held.stream.messages().last_seq()).take(1 << 16).collect())
                }
                (None, None) => return,
            };

        let wanted = self.catalog.listings[&group].assignment.wanted().iter();
        let replicas = wanted.filter_map(|&node| self.servers[self.server_of(node)?].group(group));
        let everywhere = replicas.map(|group| group.stream.messages().last_seq()).min().unwrap();
        let replicas_may_go =
            [Fault::WipedDisk, Fault::JournalDamage, Fault::DamageToBothCheckpoints, Fault::Reassignment];
        let most = if replicas_may_go.iter().any(|fault| self.plan.faults.contains(fault)) { 1 } else { 2 };
        let is_all = hit.len() >= records.len();
        let seqs = || hit.iter().copied();
        let others = |seq| {
            self.wounds.0.get(&(group, seq)).map_or(0, |on| on.len() - usize::from(on.contains(&server)))
        };
        if seqs().any(|seq| seq > everywhere || others(seq) >= most) {
            return;
        }
        log::debug!("{name} is damaged at {offset}, in {:?}", seqs().collect::<Vec<_>>());
        seqs().for_each(|seq| _ = self.wounds.0.entry((group, seq)).or_default().insert(server));
        if truncates && is_all && self.rng.bool() {
            self.crash(server, Crash::Kill);
            folder.remove(&name).unwrap();
        } else if truncates {
            truncate(&folder, &name, offset)
        } else {
            folder.flip(&name, offset as u64)
        }
        match self.rng.u32(..4) {
            0 => self.post(server, Mail::Scrub),
            1 => self.crash(server, Crash::Kill),
            _ => {}
        }
    }

    pub fn damage_journal(&mut self, server: usize) {
        let folder = self.open_folder(server);
        let Some(journal) = self.process(server).map(|process| process.journal.clone()) else { return };
        // Damage to the very last write cannot be told from a write that was torn.
        if !self.can_spare(server) || journal.vouch().is_err() {
            return;
        }
        drop(journal);
        self.crash(server, Crash::Kill);
        let Some(name) = files_named(&folder, "journal-").pop() else { return };
        let mut bytes = read(&folder, &name);
        let is_used = |&start: &usize| bytes[start..start + 64].iter().any(|&byte| byte != 0);
        let used: Vec<_> = (0..bytes.len() / BLOCK).map(|block| block * BLOCK).filter(is_used).collect();
        let Some(start) = self.rng.choice(used) else { return };
        let harm = self.rng.u32(..6);
        log::debug!("{name} is damaged at {start}, in way {harm}");
        match harm {
            0 => truncate(&folder, &name, start),
            1 => folder.remove(&name).unwrap(),
            2 | 3 => {
                bytes[start..start + BLOCK].fill(0);
                folder.put(&name, &bytes);
            }
            _ => folder.flip(&name, (start + self.rng.usize(..300)) as u64),
        }
        self.servers[server].has_journal_damage = true;
        self.note_lost_replicas(server);
    }

    /// The server may refuse to start.
    pub fn damage_both_checkpoints(&mut self, server: usize) {
        if !self.can_spare(server) {
            return;
        }
        self.crash(server, Crash::Kill);
        let folder = self.open_folder(server);
        let (truncates, is_at_one_place) = (self.rng.u32(..3) == 0, self.rng.bool());
        let mut place = self.rng.f64();
        for name in files_named(&folder, "checkpoints-") {
            let len = read(&folder, &name).iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            place = if is_at_one_place { place } else { self.rng.f64() };
            let mut offset = (len as f64 * place) as usize;
            offset += usize::from(truncates && is_between_frames(&read(&folder, &name), offset));
            log::debug!("{name} is damaged at {offset} of {len}, and cut off there: {truncates}");
            if truncates { truncate(&folder, &name, offset) } else { folder.flip(&name, offset as u64) }
        }
        (self.servers[server].has_journal_damage, self.servers[server].may_lack_checkpoints) = (true, true);
        self.note_lost_replicas(server);
    }

    /// Always the same copy on one server, which may not have mended it yet.
    pub fn damage_checkpoints(&mut self, server: usize) {
        let crash = pick(&mut self.rng, &[Crash::Kill, Crash::PowerCut]);
        self.crash(server, crash);
        let folder = self.open_folder(server);
        let mut copies = files_named(&folder, "checkpoints-");
        // With an append torn in one copy, a cut in the other would be damage to both.
        if copies.windows(2).any(|pair| read(&folder, &pair[0]).len() != read(&folder, &pair[1]).len()) {
            return;
        }
        copies.retain(|name| name.ends_with(["0", "1"][server % 2]));
        let Some(name) = copies.pop() else { return };
        let Some(offset) = self.rng.choice(0..read(&folder, &name).len()) else { return };
        match self.rng.u32(..4) {
            0 => truncate(&folder, &name, offset),
            1 => folder.remove(&name).unwrap(),
            _ => folder.flip(&name, offset as u64),
        }
    }
}
