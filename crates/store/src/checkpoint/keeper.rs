//! The background work of a store: checkpoints, spare journal files and the reserve.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::log::{CheckpointLog, Commit};
use super::{FileChanges, Round, Unsynced};
use crate::disk::{Duty, dropped_pages};
use crate::fs::{self, Mode};
use crate::header::HEADER_LEN;
use crate::journal::{FreeFile, Journal, SHORT_OF_SPACE, Ticket};
use crate::name::Name;
use crate::reserve::MARGIN;
use crate::{Disk, GroupId, parcel, record};

/// The log is rewritten when it is twice what it needs to be, and this much more.
const SLACK: u64 = 128 << 10;

/// Does a store's slow work, one step at a time. Its owner calls `begin`, has the groups add to the
/// round, and calls `commit` until that succeeds; and `tidy` in between.
pub struct Keeper {
    disk: Arc<Disk>,
    journal: Arc<Journal>,
    log: CheckpointLog,
    /// Deleted groups, each with a ticket behind which the journal has nothing of it.
    deleted: Vec<(GroupId, Ticket)>,
    copies: Copies,
    /// A failed rewrite may have left files that recovery would prefer to the log.
    may_have_successor: bool,
}

#[derive(PartialEq)]
enum Copies {
    Unchecked,
    Differ,
    Agree,
}

impl Keeper {
    pub(crate) fn new(disk: Arc<Disk>, journal: Arc<Journal>, log: CheckpointLog) -> Self {
        let deleted = log.commit.deleted.iter().map(|&group| (group, Ticket::default())).collect();
        disk.deleted.lock().extend(&log.commit.deleted);
        let keeper =
            Self { disk, journal, log, deleted, copies: Copies::Unchecked, may_have_successor: false };
        keeper.keep_reserve();
        keeper
    }

    /// Waits until there may be work, and says whether a checkpoint is wanted.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.disk.await_chores(timeout).checkpoint
    }

    /// Begins a checkpoint at the journal's head.
    pub fn begin(&self) -> Round {
        let files = self.journal.files.lock();
        Round {
            position: files.head(),
            ticket: files.head_ticket(),
            erases: false,
            unsaved_bytes: self.disk.unsaved_bytes.load(Ordering::Relaxed),
            sync_failed: false,
            groups: Vec::new(),
            deleted: Vec::new(),
            files: FileChanges::default(),
            needs: Ticket::default(),
        }
    }

    /// Begins a checkpoint after which no journal file holds anything that was written before now.
    pub fn begin_erasing(&mut self) -> io::Result<Round> {
        // Free files first, so that the journal has a clean one to move into.
        let soiled = self.journal.files.lock().take_soiled();
        self.free_files(soiled, true);
        self.free_files(self.journal.seal_and_take_soiled(), true);
        Ok(Round { erases: true, ..self.begin() })
    }

    /// Makes the round the store's checkpoint, and frees what only earlier ones needed.
    /// `WouldBlock` means that the journal has yet to write what the round waits for.
    pub fn commit(&mut self, round: &mut Round) -> io::Result<()> {
        if self.journal.durable() < round.needs {
            // The journal may in turn be waiting for this checkpoint.
            self.journal.files.lock().is_awaited = true;
            self.journal.wake();
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.journal.files.lock().is_awaited = false;
        self.deleted.retain(|&(_, ticket)| ticket > round.ticket);
        self.rewrite_while_it_fits(round);
        let mut result = self.write(round);
        if result.as_ref().is_err_and(fs::is_full) {
            self.drop_surplus(true);
            self.disk.spend_reserve();
            result = self.write(round);
        }
        let result = result.and_then(|()| self.release(round));
        self.disk.report(Duty::Checkpoint, result.as_ref().err());
        if result.is_ok() && self.keep_reserve() && self.is_short_of_space() {
            // A failure costs only space, until the next checkpoint.
            let _ = self.disk.trim_reserve();
        }
        result
    }

    fn is_short_of_space(&self) -> bool {
        self.disk.free_bytes().is_ok_and(|free| free < SHORT_OF_SPACE)
    }

    /// Checkpoints on a full disk live on the reserve's space. They would use it up, and then there
    /// would be no room to get rid of the old ones.
    fn rewrite_while_it_fits(&mut self, round: &Round) {
        let Ok(free) = self.disk.free_bytes() else { return };
        let (kept, added) = (self.log.needed_bytes(), round.size());
        let is_last_chance = free + self.disk.reserve().held < 2 * added + 2 * (kept + added) + 2 * MARGIN;
        if is_last_chance && self.log.garbage() > added.min(MARGIN) {
            if free < 2 * kept + MARGIN {
                self.disk.spend_reserve();
            }
            self.rewrite_log();
        }
    }

    fn keep_reserve(&self) -> bool {
        self.disk.keep_reserve(self.log.needed_bytes()).is_ok()
    }

    fn write(&mut self, round: &mut Round) -> io::Result<()> {
        if self.may_have_successor {
            self.log.remove_successor(&self.disk)?;
            self.may_have_successor = false;
        }
        while let Some(segment) = round.files.unsynced.last() {
            sync_segment(&self.disk, segment).inspect_err(|_| round.sync_failed = true)?;
            round.files.unsynced.pop();
        }
        // A failed sync also hits what was appended after its round's bytes, so the doubt lasts until
        // the next round has written that again.
        if !round.sync_failed {
            self.disk.doubted.lock().clear();
        }
        self.disk.folder.sync()?;
        let deleted =
            self.deleted.iter().map(|&(group, _)| group).chain(round.deleted.iter().copied()).collect();
        let commit = Commit { position: round.position, deleted, ..self.log.commit };
        let (before, now): (BTreeSet<_>, BTreeSet<_>) =
            (self.log.commit.deleted.iter().copied().collect(), commit.deleted.iter().copied().collect());
        self.log.append(&self.disk, &round.groups, &commit)?;
        self.disk.deleted.lock().retain(|group| now.contains(group) || !before.contains(group));
        round.groups.clear();
        self.disk.unsaved_bytes.fetch_sub(std::mem::take(&mut round.unsaved_bytes), Ordering::Relaxed);
        let appended = self.journal.appended();
        self.deleted.extend(round.deleted.drain(..).map(|group| (group, appended)));
        Ok(())
    }

    fn release(&mut self, round: &mut Round) -> io::Result<()> {
        let freed = self.journal.files.lock().take_before(round.position);
        self.free_files(freed, round.erases);
        if round.erases {
            let soiled = self.journal.files.lock().take_soiled();
            self.free_files(soiled, true);
        }
        self.journal.wake();
        while let Some(&name) = round.files.erased.last() {
            if let Some(file) = self.disk.open_if_present(name)? {
                fs::write_zeroes(&*file, file.size()?)?;
            }
            round.files.obsolete.extend(round.files.erased.pop());
        }
        round.files.obsolete.drain(..).for_each(|name| self.disk.discard(name));
        if round.erases {
            // Compaction may have left older copies, which a power cut must not bring back.
            self.disk.remove_leftovers()?;
            self.disk.folder.sync()?;
        }
        Ok(())
    }

    /// Offers files to the journal, zeroed if asked. One that cannot be zeroed is removed, since the
    /// journal would keep what it holds in a live file.
    fn free_files(&self, files: Vec<FreeFile>, zeroed: bool) {
        for file in files {
            let zero = || fs::write_zeroes(&*self.disk.open(file.name, Mode::Direct)?, file.soiled);
            if !zeroed {
                self.journal.files.lock().put_back(file);
            } else if zero().is_ok() {
                self.journal.files.lock().put_back(FreeFile { soiled: 0, ..file });
            } else {
                self.disk.discard(file.name);
            }
        }
    }

    fn drop_surplus(&self, is_short: bool) {
        let surplus = self.journal.files.lock().take_surplus(is_short);
        surplus.into_iter().for_each(|file| self.disk.discard(file.name));
    }

    /// Keeps the reserve, a spare journal file and two good copies of the checkpoints. What fails
    /// here is tried again at the next call.
    pub fn tidy(&mut self) {
        // Each was logged when its removal first failed.
        let _ = self.disk.remove_leftovers();
        let is_short = self.is_short_of_space();
        self.drop_surplus(is_short);
        if is_short && self.journal.files.lock().has_full_file() {
            self.disk.request_checkpoint();
        }
        if self.keep_reserve()
            && let Err(error) = self.fill_spare()
        {
            log::debug!("JetStream could not fill a journal file ahead: {error}");
        }
        if self.copies == Copies::Unchecked {
            self.copies = if self.log.copies_agree() { Copies::Agree } else { Copies::Differ };
            if self.copies == Copies::Differ {
                log::warn!(
                    "JetStream is mending a damaged or unfinished copy of its checkpoints from the other"
                );
            }
        }
        if self.copies == Copies::Differ || self.log.garbage() > self.log.needed_bytes() + SLACK {
            self.rewrite_log();
        }
    }

    fn rewrite_log(&mut self) {
        if self.disk.free_bytes().is_ok_and(|free| free < 2 * self.log.needed_bytes() + MARGIN) {
            return;
        }
        match self.log.remove_successor(&self.disk).and_then(|()| self.log.rewrite(&self.disk)) {
            Ok(()) => self.copies = Copies::Agree,
            Err(error) => {
                log::warn!("JetStream could not rewrite its checkpoints: {error}");
                self.may_have_successor = true;
            }
        }
    }

    fn fill_spare(&self) -> io::Result<()> {
        let free_bytes = self.disk.free_bytes()?;
        let Some(size) = self.journal.files.lock().spare_wanted(free_bytes) else { return Ok(()) };
        let name = Name::Spare(self.disk.random()?);
        let file = self.disk.open(name, Mode::Direct)?;
        file.allocate(0, size)
            .and_then(|()| fs::write_zeroes(&*file, size))
            .inspect_err(|_| self.disk.discard(name))?;
        self.journal.files.lock().put_back(FreeFile { name, size, soiled: 0 });
        Ok(())
    }
}

/// After a failed sync the kernel may have dropped the pages or marked them clean, and a second sync
/// would succeed without writing them. So they are written again, if their checksums still hold.
fn sync_segment(disk: &Disk, segment: &Unsynced) -> io::Result<()> {
    let name = Name::Segment { group: segment.group, file: segment.file };
    // A segment that someone has deleted is found and reported by its first reader.
    let Some(file) = disk.open_if_present(name)? else { return Ok(()) };
    let key = (segment.group, segment.file);
    if disk.doubted.lock().contains(&key) {
        let len = (segment.bytes.end - segment.bytes.start) as usize;
        let bytes = file.read(segment.bytes.start, len)?;
        let header = if segment.bytes.start == 0 { HEADER_LEN } else { 0 };
        if header + whole_len(&bytes, segment) != len {
            return Err(dropped_pages(name));
        }
        file.write_all_at(&bytes, segment.bytes.start)?;
    }
    file.sync().inspect_err(|_| _ = disk.doubted.lock().insert(key))
}

/// How many of the bytes are in records, or parcels, whose checksums hold.
fn whole_len(bytes: &[u8], segment: &Unsynced) -> usize {
    if segment.has_parcels {
        let whole = parcel::scan(bytes, segment.group.0).filter(|(_, parcel)| parcel.is_whole());
        whole.map(|(_, parcel)| parcel.bytes.len()).sum()
    } else {
        let whole = record::scan(bytes, segment.group).filter(|(_, found)| found.is_whole(segment.group));
        whole.map(|(_, found)| found.bytes.len()).sum()
    }
}
