//! Opens a store: the last checkpoint first, then the journal behind it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::checkpoint::log::{CheckpointLog, Commit};
use crate::fs::{self, BLOCK, Mode};
use crate::header::{FORMAT_VERSION, HEADER_LEN, Header};
use crate::journal::replay::{LiveFile, replay};
use crate::journal::{Files, FreeFile, SMALLEST_FILE};
use crate::name::Name;
use crate::{Disk, GroupId, Item, Journal, Keeper};

/// Why a store cannot be opened. But for `Io`, nothing in it has been changed.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "it is in use: another server holds its lock. Stop that server, or give this one its own store_dir"
    )]
    Locked,
    #[error(
        "{file} has format version {version}, and this release reads up to {FORMAT_VERSION}. Run the newer release that wrote it"
    )]
    NewerFormat { file: String, version: u16 },
    #[error(
        "{file} is encrypted or compressed in a way that this release does not know. Run the release that wrote it"
    )]
    UnknownEncoding { file: String },
    #[error(
        "{file} is encrypted, and no encryption key is configured. Nothing was changed. Set `key` in the jetstream block to the key that it was written with"
    )]
    NoKey { file: String },
    #[error(
        "{file} is encrypted with a key that is neither `key` nor `prev_key`. Nothing was changed. Set `key` in the jetstream block to the key that it was written with. To change keys, give the old one as `prev_key` until a start has finished"
    )]
    WrongKey { file: String },
    #[error(
        "its checkpoints are damaged: {0}. Nothing was changed. Restore the folder from a backup, or move it away to start empty"
    )]
    CheckpointsDamaged(String),
    #[error(
        "this user may not read and write {0:?}. Nothing was changed. Give it the whole folder, as with chown -R"
    )]
    Forbidden(PathBuf),
    #[error(
        "{0:?} is no folder, or a link to one that is missing. Mount its disk, or choose another store_dir"
    )]
    NoFolder(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A store being opened. Restore each of its `groups`, then `replay`.
pub struct Recovery {
    disk: Arc<Disk>,
    log: CheckpointLog,
    live: Vec<LiveFile>,
    free: Vec<FreeFile>,
    /// The number of the newest journal file that is known to have been started.
    newest: Option<u64>,
    segments: BTreeMap<GroupId, Vec<u64>>,
}

/// An open store.
pub struct Recovered {
    pub journal: Arc<Journal>,
    pub keeper: Keeper,
    /// At most this many bytes of acknowledged journal writes were too damaged to tell whose they were.
    pub lost_bytes: u64,
}

impl Recovery {
    /// Opens the store in a folder, or founds one if the folder has none.
    pub fn begin(disk: &Arc<Disk>) -> Result<Self, OpenError> {
        let mut names: Vec<Name> = disk.folder.list()?.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort_unstable();
        let mut log = find_log(disk, &names)?;
        let first_live = log.as_ref().map_or(0, |log| log.commit.position.file);
        let (mut live, mut free, mut segments) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut newest = None;
        for &name in &names {
            match name {
                Name::Journal(number) if number >= first_live => live.push(LiveFile::inspect(disk, number)?),
                Name::Journal(_) | Name::Spare(_) => {
                    let size = disk.open(name, Mode::Existing)?.size()? / BLOCK as u64 * BLOCK as u64;
                    free.push(FreeFile { name, size, soiled: size });
                }
                Name::Segment { group, file } => segments.entry(group).or_default().push(file),
                Name::Newest(number) => newest = Some(number),
                Name::Checkpoints { .. } | Name::Reserve | Name::Converting => {}
            }
        }
        if log.as_ref().is_some_and(|log| log.commit.is_converting || !disk.is_current(log.mark())) {
            check_segment_keys(disk, &names)?;
        }
        check_segment_versions(disk, &segments)?;

        // Every version and key has been checked, so from here on files may change. After a kill, the names
        // that were listed may not be on disk yet, and the removals below rely on them.
        log.as_mut().map_or(Ok(()), |log| log.settle(disk))?;
        disk.folder.sync()?;
        let kept = log.as_ref().map(CheckpointLog::generation);
        for &name in names.iter().rev() {
            if matches!(name, Name::Checkpoints { generation, .. } if Some(generation) != kept)
                || matches!(name, Name::Newest(number) if Some(number) != newest)
                || name == Name::Converting
            {
                disk.remove(name)?;
            }
        }
        // A crash can leave a file half made, on space that replay needs.
        free.extract_if(.., |file| file.size < SMALLEST_FILE).try_for_each(|file| disk.remove(file.name))?;
        let log = match log {
            Some(log) => log,
            None => {
                let mut log = CheckpointLog::blank(0, disk.random()?);
                log.rewrite(disk)?;
                log
            }
        };
        let mut recovery = Self { disk: disk.clone(), log, live, free, newest, segments };
        for group in recovery.log.commit.deleted.clone() {
            recovery.keep_only(group, |_| false)?;
        }
        recovery.begin_converting()?;
        Ok(recovery)
    }

    /// The checkpoints go first. From then on the store opens only with the new key, and says that
    /// other files may still need the old one. Segments follow as their groups are restored.
    fn begin_converting(&mut self) -> io::Result<()> {
        if !self.disk.is_current(self.log.mark()) {
            self.log.commit.key_changes += 1;
            self.log.commit.is_converting = true;
            self.log.rewrite(&self.disk)?;
        }
        if self.log.commit.is_converting {
            log::info!("JetStream is encrypting all of its files with the configured key and cipher");
        }
        self.disk.key_changes.store(self.log.commit.key_changes, Ordering::Relaxed);
        Ok(())
    }

    fn finish_converting(&mut self) -> io::Result<()> {
        let from = self.log.commit.position;
        for file in &mut self.live {
            file.convert(&self.disk, if file.number == from.file { from.offset } else { 0 })?;
        }
        for file in &mut self.free {
            fs::write_zeroes(&*self.disk.open(file.name, Mode::Existing)?, std::mem::take(&mut file.soiled))?;
        }
        // A power cut must not bring back a file that needs the old key.
        self.disk.remove_leftovers()?;
        self.disk.folder.sync()?;
        self.log.append(&self.disk, &[], &Commit { is_converting: false, ..self.log.commit.clone() })?;
        log::info!("JetStream has encrypted all of its files, and needs no prev_key from now on");
        Ok(())
    }

    /// A random number that was chosen when the store was founded.
    pub fn store_id(&self) -> u64 {
        self.log.commit.store_id
    }

    /// The groups that have a checkpoint.
    pub fn groups(&self) -> Vec<GroupId> {
        self.log.groups.keys().copied().collect()
    }

    /// Whether the checkpoint records a group's deletion.
    pub fn is_deleted(&self, group: GroupId) -> bool {
        self.log.commit.deleted.contains(&group)
    }

    /// The head of a group's checkpoint.
    pub fn head(&self, group: GroupId) -> io::Result<Vec<u8>> {
        self.log
            .read(self.log.groups.get(&group).and_then(|places| places.head).ok_or(io::ErrorKind::NotFound)?)
    }

    /// The parts of a group's checkpoint, oldest first.
    pub fn parts(&self, group: GroupId) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        self.log
            .groups
            .get(&group)
            .into_iter()
            .flat_map(|places| &places.parts)
            .map(|&part| self.log.read(part))
    }

    /// Removes the group's segments that its checkpoint does not name. The journal has their messages;
    /// if its first file is gone, they may be the only copy, and are set aside.
    pub(crate) fn keep_only(&mut self, group: GroupId, is_named: impl Fn(u64) -> bool) -> io::Result<()> {
        let from = self.log.commit.position;
        let journal_is_there = match self.live.first() {
            Some(file) => file.number == from.file,
            None => from.offset == 0 && self.newest < Some(from.file),
        };
        let files = self.segments.remove(&group).unwrap_or_default();
        for name in
            files.into_iter().filter(|&file| !is_named(file)).map(|file| Name::Segment { group, file })
        {
            if journal_is_there || self.is_deleted(group) {
                self.disk.remove(name)?;
            } else {
                log::warn!(
                    "JetStream keeps {name} as {name}.unclaimed: neither a checkpoint nor the journal accounts for it"
                );
                self.disk.folder.rename(&name.to_string(), &format!("{name}.unclaimed"))?;
            }
        }
        Ok(())
    }

    /// Hands over every item behind the checkpoint, in order.
    pub fn replay(mut self, mut deliver: impl FnMut(Item) -> io::Result<()>) -> Result<Recovered, OpenError> {
        let from = self.log.commit.position;
        let unsaved: Vec<_> =
            self.segments.keys().filter(|group| !self.log.groups.contains_key(group)).copied().collect();
        unsaved.into_iter().try_for_each(|group| self.keep_only(group, |_| false))?;
        if self.log.commit.is_converting {
            self.finish_converting()?;
        }

        self.disk.replay_bytes.store(self.live.iter().map(|file| file.size).sum(), Ordering::Relaxed);
        let deleted: BTreeSet<_> = self.log.commit.deleted.iter().copied().collect();
        let replayed = replay(&self.disk, &self.live, from, self.newest, |item| {
            if deleted.contains(&item.group) { Ok(()) } else { deliver(item) }
        })?;
        let as_live = |file: &LiveFile| {
            let size = file.size / BLOCK as u64 * BLOCK as u64;
            (file.number, FreeFile { name: Name::Journal(file.number), size, soiled: size })
        };
        let live: VecDeque<_> = self.live.iter().map(as_live).collect();
        if !live.is_empty() || replayed.lost_bytes > 0 {
            self.disk.request_checkpoint();
        }
        let journal =
            Journal::new(self.disk.clone(), Files::new(live, self.free, replayed.head), self.newest);
        let keeper = Keeper::new(self.disk, journal.clone(), self.log);
        Ok(Recovered { journal, keeper, lost_bytes: replayed.lost_bytes })
    }
}

/// At other times every segment has the key of the checkpoints, and a start need not open them.
fn check_segment_keys(disk: &Disk, names: &[Name]) -> Result<(), OpenError> {
    for &name in names.iter().filter(|name| matches!(name, Name::Segment { .. })) {
        let header = Header::decode(&disk.open(name, Mode::Existing)?.read(0, HEADER_LEN)?, name)?;
        disk.key_for(header.and_then(|header| header.layout.mark), name)?;
    }
    Ok(())
}

/// File numbers rise, so a later release's segments are a group's last. The others are left unread, which keeps
/// the start's time apart from the store's size.
fn check_segment_versions(disk: &Disk, segments: &BTreeMap<GroupId, Vec<u64>>) -> Result<(), OpenError> {
    for name in
        segments.iter().filter_map(|(&group, files)| Some(Name::Segment { group, file: *files.last()? }))
    {
        // One that cannot be read is its stream's trouble, not the server's.
        if let Ok(header) = disk.open(name, Mode::Existing).and_then(|file| file.read(0, HEADER_LEN)) {
            Header::decode(&header, name)?;
        }
    }
    Ok(())
}

/// The newest generation that has a commit. `None` for a store that has never held anything.
fn find_log(disk: &Disk, names: &[Name]) -> Result<Option<CheckpointLog>, OpenError> {
    for name in names.iter().rev() {
        if let &Name::Checkpoints { generation, .. } = name
            && let Some(log) = CheckpointLog::open(disk, generation)?
        {
            return Ok(Some(log));
        }
    }
    if names.iter().any(|name| matches!(name, Name::Journal(_) | Name::Newest(_) | Name::Segment { .. })) {
        return Err(OpenError::CheckpointsDamaged("no checkpoints file can be read".into()));
    }
    Ok(None)
}
