//! Puts writes into journal files, and moves on to the next file.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::files::{Files, FreeFile, SMALLEST_FILE};
use super::format::{FIRST_WRITE, Plan};
use super::{Item, Position};
use crate::Disk;
use crate::crypto::Encryptor;
use crate::fs::{AlignedBuffer, BLOCK, File, Mode};
use crate::header::{HEADER_LEN, Header, Layout};
use crate::name::Name;

/// Larger writes gain nothing, and their first items would wait for their last.
const LARGEST_WRITE: u64 = 2 << 20;
/// A file that fills within this time was too small.
const QUICK_FILL: Duration = Duration::from_secs(5);
const SMALL_WRITE: u64 = 32 << 10;

struct Present {
    file: Box<dyn File>,
    header: Header,
    encryptor: Option<Encryptor>,
    offset: u64,
    started: Instant,
    writes: u64,
    name_is_synced: bool,
}

pub(super) struct Writer {
    present: Option<Present>,
    /// The number of the present file, or of the next if there is none.
    file_number: u64,
    write_number: u64,
    /// The number in the name of the [`Name::Newest`] file, if there is one.
    newest: Option<u64>,
    /// Kept until they are synced: after a failure they are written again from here.
    items: VecDeque<Item>,
    plan: Plan,
    buffer: AlignedBuffer,
    last_had_items: bool,
}

impl Writer {
    pub fn new(head: Position, newest: Option<u64>) -> Self {
        Self {
            present: None,
            file_number: head.file,
            write_number: head.write,
            newest,
            items: VecDeque::new(),
            plan: Plan::default(),
            buffer: AlignedBuffer::default(),
            last_had_items: false,
        }
    }

    pub fn take(&mut self, items: &mut Vec<Item>) {
        self.items.extend(items.drain(..));
    }

    pub fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    /// Gives back the buffers, and says whether the last write still needs an empty one behind it.
    pub fn rest(&mut self) -> bool {
        (self.plan, self.buffer) = Default::default();
        self.last_had_items
    }

    pub fn position(&self) -> Position {
        let offset = self.present.as_ref().map_or(0, |present| present.offset);
        Position { file: self.file_number, offset, write: self.write_number }
    }

    pub fn leave_file(&mut self) {
        if self.present.take().is_some() {
            self.file_number += 1;
        }
    }

    fn room(&self) -> u64 {
        self.present.as_ref().map_or(0, |present| present.header.size - present.offset)
    }

    fn fill_plan(&mut self, disk: &Disk) {
        self.plan.fill(self.items.iter(), self.room().min(LARGEST_WRITE) as usize, disk.keys.is_some());
    }

    /// Makes one write, and says how many items it held.
    pub fn write(&mut self, disk: &Disk, files: &Mutex<Files>) -> io::Result<usize> {
        self.fill_plan(disk);
        if self.plan.len() as u64 > self.room() {
            self.next_file(disk, files)?;
            self.fill_plan(disk);
        }
        let present = self.present.as_mut().expect("there is room, so there is a file");
        if !present.name_is_synced {
            // The name must be on disk before any write in the file is acknowledged.
            disk.folder.sync()?;
            present.name_is_synced = true;
            self.newest = mark_newest(disk, self.newest, self.file_number);
        }
        let bytes = self.buffer.get(self.plan.len());
        let (seed, encryptor) = (present.header.seed, present.encryptor.as_mut());
        self.plan.encode(self.items.iter(), self.write_number, seed, encryptor, bytes);
        if let Err(error) =
            present.file.write_all_at(bytes, present.offset).and_then(|()| present.file.sync())
        {
            // Nothing is known about this part of the file now. The same items go to the next file
            // under the same number, which tells recovery to pass over this attempt.
            files.lock().soil_present();
            self.abandon_file(files);
            return Err(error);
        }
        present.offset += bytes.len() as u64;
        present.writes += 1;
        self.write_number += 1;
        self.last_had_items = self.plan.items > 0;
        self.items.drain(..self.plan.items);
        Ok(self.plan.items)
    }

    fn abandon_file(&mut self, files: &Mutex<Files>) {
        self.leave_file();
        let mut files = files.lock();
        let ticket = files.head_ticket();
        files.advance(self.position(), ticket);
    }

    fn next_file(&mut self, disk: &Disk, files: &Mutex<Files>) -> io::Result<()> {
        if let Some(full) = &self.present {
            let small = full.offset < full.writes * SMALL_WRITE;
            let free_bytes = disk.free_bytes().unwrap_or(0);
            files.lock().adapt(full.started.elapsed() < QUICK_FILL, small, free_bytes);
        }
        self.abandon_file(files);
        let result = self.start_file(disk, files);
        if result.is_err() || files.lock().wants_checkpoint() {
            disk.request_checkpoint();
        } else {
            disk.wake_keeper();
        }
        result
    }

    fn start_file(&mut self, disk: &Disk, files: &Mutex<Files>) -> io::Result<()> {
        if files.lock().is_at_limit() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let reserve = disk.reserve();
        if reserve.held < reserve.wanted && files.lock().can_wait_for_file() {
            // What is left of the disk belongs to that checkpoint.
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let (seed, encryptor) = (disk.random()?, disk.new_encryptor()?);
        let layout = Layout::of(encryptor.as_ref(), false);
        let free = files.lock().take_largest();
        let mut free = free.unwrap_or(FreeFile::unmade(seed));
        let wanted = files.lock().wanted_size(&free);
        match self.claim(disk, &mut free, wanted, seed, layout) {
            Ok(file) => {
                let header = Header { seed, size: free.size, layout };
                self.present = Some(Present {
                    file,
                    header,
                    encryptor,
                    offset: FIRST_WRITE,
                    started: Instant::now(),
                    writes: 0,
                    name_is_synced: false,
                });
                files.lock().start(self.file_number, free);
                Ok(())
            }
            Err(error) => {
                files.lock().put_back(free);
                Err(error)
            }
        }
    }

    /// Gives a free file its size, its new header and then its new name. In the other order, a crash
    /// would leave a live name on an old header, which looks like damage.
    fn claim(
        &mut self,
        disk: &Disk,
        free: &mut FreeFile,
        wanted: u64,
        seed: u64,
        layout: Layout,
    ) -> io::Result<Box<dyn File>> {
        let name = Name::Journal(self.file_number);
        let file = disk.open(free.name, Mode::Direct)?;
        let needed = (FIRST_WRITE + self.plan.len() as u64).max(SMALLEST_FILE);
        free.grow(&*file, wanted.max(needed)).or_else(|_| free.grow(&*file, needed))?;

        let header = Header { seed, size: free.size, layout }.encode(name);
        let blocks = self.buffer.get(FIRST_WRITE as usize);
        blocks.fill(0);
        for block in blocks.chunks_mut(BLOCK) {
            block[..HEADER_LEN].copy_from_slice(&header);
        }
        file.write_all_at(blocks, 0)?;
        file.sync()?;
        disk.folder.rename(&free.name.to_string(), &name.to_string())?;
        free.name = name;
        Ok(file)
    }
}

/// Moves the mark to a file whose name is on disk, and says where it then is. Without it, the loss of
/// that file would go unnoticed, with the votes in it. A failure costs only that, so the journal goes on.
fn mark_newest(disk: &Disk, marked: Option<u64>, number: u64) -> Option<u64> {
    let name = Name::Newest(number);
    let moved = match marked {
        Some(marked) => disk.folder.rename(&Name::Newest(marked).to_string(), &name.to_string()),
        None => disk.open(name, Mode::Create).map(drop),
    };
    moved.inspect(|()| _ = disk.folder.sync()).is_ok().then_some(number)
}
