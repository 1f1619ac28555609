//! A folder in memory that does the worst that a disk may do, chosen by a seed.
//!
//! - At a power cut, any subset of a file's unsynced 512-byte sectors survives, with any size that the
//!   file has had since its last sync; and any subset of the unsynced changes to names.
//! - At a kill the page cache stays, and is still unsynced. Either may come in the middle of a write.
//! - Any operation may fail. A failed write may be partly done. A failed sync writes some sectors, and
//!   marks the others clean or drops them, so that the next sync succeeds without them.
//! - The files' sizes, in whole blocks, are limited by a capacity.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{BLOCK, File, Folder, Mode};

const SECTOR: usize = 512;
const ZEROES: [u8; SECTOR] = [0; SECTOR];

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    Kill,
    PowerCut,
}

/// A file's bytes. A sector that is not there is zeroes, and so is everything behind `size`.
#[derive(Clone, Default)]
struct Content {
    sectors: BTreeMap<u64, Arc<[u8; SECTOR]>>,
    size: u64,
}

impl Content {
    fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let end = self.size.min(offset + buffer.len() as u64).max(offset);
        buffer[..(end - offset) as usize].fill(0);
        for (&number, sector) in self.sectors.range(sectors(offset, end)) {
            let start = number * SECTOR as u64;
            let (from, to) = (start.max(offset), end.min(start + SECTOR as u64));
            buffer[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&sector[(from - start) as usize..(to - start) as usize]);
        }
        (end - offset) as usize
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        self.read(&mut bytes, 0);
        bytes
    }

    fn write(&mut self, mut bytes: &[u8], mut offset: u64) {
        while !bytes.is_empty() {
            let (number, at) = (offset / SECTOR as u64, offset as usize % SECTOR);
            let (piece, rest) = bytes.split_at(bytes.len().min(SECTOR - at));
            let mut sector = self.sectors.remove(&number).map_or(ZEROES, |sector| *sector);
            sector[at..at + piece.len()].copy_from_slice(piece);
            if sector != ZEROES {
                self.sectors.insert(number, Arc::new(sector));
            }
            (bytes, offset) = (rest, offset + piece.len() as u64);
            self.size = self.size.max(offset);
        }
    }

    fn resize(&mut self, size: u64) {
        self.sectors.split_off(&size.div_ceil(SECTOR as u64));
        self.write(&ZEROES[..(size.next_multiple_of(SECTOR as u64) - size) as usize], size);
        self.size = size;
    }

    fn copy_sector(&mut self, from: &Self, number: u64) {
        match from.sectors.get(&number) {
            Some(sector) => self.sectors.insert(number, sector.clone()),
            None => self.sectors.remove(&number),
        };
    }
}

fn sectors(from: u64, to: u64) -> std::ops::Range<u64> {
    let first = from / SECTOR as u64;
    first..if to > from { to.div_ceil(SECTOR as u64) } else { first }
}

#[derive(Clone, Default)]
struct Inode {
    cache: Content,
    disk: Content,
    dirty: BTreeSet<u64>,
    unsynced_sizes: Vec<u64>,
    /// The sectors that were cut off since the last sync. Unlike data, a failed sync does not drop that.
    cut: BTreeSet<u64>,
    handles: usize,
}

impl Inode {
    fn resize(&mut self, size: u64) {
        self.cut.extend(self.disk.sectors.range(size.div_ceil(SECTOR as u64)..).map(|(&number, _)| number));
        if size < self.cache.size {
            self.dirty.insert(size / SECTOR as u64);
        }
        self.cache.resize(size);
        self.unsynced_sizes.push(size);
    }

    fn write(&mut self, bytes: &[u8], offset: u64) {
        self.cache.write(bytes, offset);
        self.dirty.extend(sectors(offset, offset + bytes.len() as u64));
        self.unsynced_sizes.push(self.cache.size);
    }

    fn sync(&mut self) {
        for number in std::mem::take(&mut self.dirty).union(&std::mem::take(&mut self.cut)) {
            self.disk.copy_sector(&self.cache, *number);
        }
        self.disk.resize(self.cache.size);
        self.unsynced_sizes.clear();
    }

    /// Writes some of the dirty sectors, and returns the others.
    fn write_back_some(&mut self, rng: &mut Rng) -> Vec<u64> {
        // With even odds alone, a long write would never be all there, or all but one sector.
        let odds = [0, 50, 95, 100][rng.usize(..4)];
        let (written, rest): (Vec<_>, _) =
            std::mem::take(&mut self.dirty).into_iter().partition(|_| rng.u32(..100) < odds);
        for number in written {
            self.disk.copy_sector(&self.cache, number);
            self.cut.remove(&number);
        }
        rest
    }

    fn fail_sync(&mut self, rng: &mut Rng) {
        let drops_pages = rng.u32(..4) == 0;
        for number in self.write_back_some(rng) {
            if self.cut.remove(&number) {
                self.disk.sectors.remove(&number);
            }
            if drops_pages {
                self.cache.copy_sector(&self.disk, number);
            }
        }
        self.cache.resize(self.cache.size);
    }

    fn cut_power(&mut self, rng: &mut Rng) {
        if rng.bool() {
            self.dirty.append(&mut self.cut);
        }
        self.write_back_some(rng);
        let size = match rng.u32(..3) {
            0 => self.disk.size,
            1 => self.cache.size,
            _ => rng.choice(&self.unsynced_sizes).copied().unwrap_or(self.disk.size),
        };
        self.disk.resize(size);
        *self = Self { cache: self.disk.clone(), disk: self.disk.clone(), ..Self::default() };
    }
}

#[derive(Clone)]
struct State {
    rng: Rng,
    inodes: BTreeMap<u64, Inode>,
    last_inode: u64,
    names: BTreeMap<String, u64>,
    synced_names: BTreeMap<String, u64>,
    /// Each gives a file a name, or takes its name away.
    unsynced_names: Vec<(u64, Option<String>)>,
    capacity: u64,
    operations_left: Option<u64>,
    failure_odds: u32,
}

impl State {
    /// Counts an operation. On an error it may still be partly done, unless the process was gone before.
    fn operate(&mut self) -> io::Result<()> {
        self.operations_left = self.operations_left.map(|left| left.saturating_sub(1));
        if self.is_stopped() {
            Err(io::Error::other("the process has ended"))
        } else if self.failure_odds > 0 && self.rng.u32(..self.failure_odds) == 0 {
            Err(io::Error::other("simulated failure"))
        } else {
            Ok(())
        }
    }

    fn is_stopped(&self) -> bool {
        self.operations_left == Some(0)
    }

    fn inode(&mut self, id: u64) -> &mut Inode {
        self.inodes.get_mut(&id).expect("a file is kept while it has a name or a handle")
    }

    fn free_bytes(&self) -> u64 {
        let named: BTreeSet<_> = self.names.values().collect();
        let kept = self.inodes.iter().filter(|(id, inode)| inode.handles > 0 || named.contains(id));
        let used = kept.map(|(_, inode)| inode.cache.size.next_multiple_of(BLOCK as u64)).sum();
        self.capacity.saturating_sub(used)
    }

    /// How much of the way to `end` the file has room to go.
    fn reach(&mut self, id: u64, end: u64) -> u64 {
        let has = self.inode(id).cache.size.next_multiple_of(BLOCK as u64);
        if end <= has { end } else { end.min(has + self.free_bytes() / BLOCK as u64 * BLOCK as u64) }
    }

    fn create(&mut self, name: &str) -> u64 {
        self.last_inode += 1;
        self.inodes.insert(self.last_inode, Inode::default());
        self.set_name(self.last_inode, Some(name));
        self.last_inode
    }

    fn set_name(&mut self, id: u64, name: Option<&str>) {
        set_name(&mut self.names, id, name);
        self.unsynced_names.push((id, name.map(Into::into)));
    }

    fn sync_names(&mut self) {
        self.synced_names = self.names.clone();
        self.unsynced_names.clear();
        let named: BTreeSet<_> = self.names.values().collect();
        self.inodes.retain(|id, inode| inode.handles > 0 || named.contains(id));
    }
}

fn set_name(names: &mut BTreeMap<String, u64>, id: u64, name: Option<&str>) {
    names.retain(|_, other| *other != id);
    names.extend(name.map(|name| (name.into(), id)));
}

/// The simulated folder.
pub struct SimFolder(Arc<Mutex<State>>);

impl SimFolder {
    /// An empty folder on a disk of `capacity` bytes.
    pub fn new(seed: u64, capacity: u64) -> Arc<Self> {
        Arc::new(Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            inodes: BTreeMap::new(),
            last_inode: 0,
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            capacity,
            operations_left: None,
            failure_odds: 0,
        }))))
    }

    /// A copy that goes its own way, with nothing open.
    pub fn fork(&self, seed: u64) -> Arc<Self> {
        let mut state = State { rng: Rng::with_seed(seed), ..self.0.lock().clone() };
        state.inodes.values_mut().for_each(|inode| inode.handles = 0);
        Arc::new(Self(Arc::new(Mutex::new(state))))
    }

    /// Changes the size of the disk. It may be less than what the files have.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = bytes;
    }

    /// Makes one operation in `odds` fail; none for 0.
    pub fn set_failure_odds(&self, odds: u32) {
        self.0.lock().failure_odds = odds;
    }

    /// Ends the process within the operation with this number, counted from 1: all later ones fail and
    /// do nothing, until [`SimFolder::crash`]. `None` calls that off.
    pub fn stop_at(&self, operation: Option<u64>) {
        self.0.lock().operations_left = operation;
    }

    /// Whether the operation given to [`SimFolder::stop_at`] has come.
    pub fn is_stopped(&self) -> bool {
        self.0.lock().is_stopped()
    }

    /// Leaves the folder as the next process finds it. All files must have been closed.
    pub fn crash(&self, crash: Crash) {
        let state = &mut *self.0.lock();
        assert!(state.inodes.values().all(|inode| inode.handles == 0), "a file is still open");
        state.operations_left = None;
        if crash == Crash::PowerCut {
            state.names = state.synced_names.clone();
            for (id, name) in state.unsynced_names.iter().filter(|_| state.rng.bool()) {
                set_name(&mut state.names, *id, name.as_deref());
            }
            state.sync_names();
            state.inodes.values_mut().for_each(|inode| inode.cut_power(&mut state.rng));
        }
    }

    /// Every file as a reader would see it.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        state.names.iter().map(|(name, id)| (name.clone(), state.inodes[id].cache.bytes())).collect()
    }

    /// Whether any file's bytes pass the test, now or as a power cut might leave them.
    pub fn any_file(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        let state = self.0.lock();
        state.inodes.values().any(|inode| test(&inode.cache.bytes()) || test(&inode.disk.bytes()))
    }

    /// Makes a file, or replaces what it holds, on disk at once.
    pub fn put(&self, name: &str, bytes: &[u8]) {
        let mut state = self.0.lock();
        let id = state.names.get(name).copied().unwrap_or_else(|| state.create(name));
        let inode = state.inode(id);
        inode.resize(0);
        inode.write(bytes, 0);
        inode.sync();
        state.sync_names();
    }

    /// Inverts one byte of a file, in the cache and on disk.
    pub fn flip(&self, name: &str, offset: u64) {
        let mut state = self.0.lock();
        let id = state.names[name];
        let inode = state.inode(id);
        for content in [&mut inode.cache, &mut inode.disk] {
            let mut byte = [0];
            if content.read(&mut byte, offset) == 1 {
                content.write(&[!byte[0]], offset);
            }
        }
    }
}

impl Folder for SimFolder {
    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn File>> {
        let mut state = self.0.lock();
        state.operate()?;
        let id = match state.names.get(name) {
            Some(&id) => id,
            None if mode == Mode::Existing => return Err(io::ErrorKind::NotFound.into()),
            None => state.create(name),
        };
        state.inode(id).handles += 1;
        Ok(Box::new(SimFile { state: self.0.clone(), id, mode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.operate()?;
        let id = *state.names.get(from).ok_or(io::ErrorKind::NotFound)?;
        state.set_name(id, Some(to));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.operate()?;
        if let Some(&id) = state.names.get(name) {
            state.set_name(id, None);
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut state = self.0.lock();
        state.operate().map(|()| state.names.keys().cloned().collect())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        state.operate().map(|()| state.sync_names())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let mut state = self.0.lock();
        state.operate().map(|()| state.free_bytes())
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.0.lock().rng.u64(..))
    }
}

struct SimFile {
    state: Arc<Mutex<State>>,
    id: u64,
    mode: Mode,
}

impl File for SimFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut state = self.state.lock();
        state.operate().map(|()| state.inode(self.id).cache.read(buffer, offset))
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let is_aligned = (bytes.as_ptr().addr() | bytes.len() | offset as usize).is_multiple_of(BLOCK);
        assert!(is_aligned || self.mode != Mode::Direct, "direct I/O must be aligned");
        let mut state = self.state.lock();
        let (was_stopped, outcome) = (state.is_stopped(), state.operate());
        let room = state.reach(self.id, offset + bytes.len() as u64).saturating_sub(offset) as usize;
        let len = if outcome.is_ok() { room } else { state.rng.usize(..=room) };
        if !was_stopped {
            state.inode(self.id).write(&bytes[..len], offset);
        }
        outcome.and(if len < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) })
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let (outcome, mut rng) = (state.operate(), state.rng.fork());
        if outcome.is_ok() {
            state.inode(self.id).sync();
        } else if !state.is_stopped() {
            state.inode(self.id).fail_sync(&mut rng);
        }
        outcome
    }

    fn size(&self) -> io::Result<u64> {
        let mut state = self.state.lock();
        state.operate().map(|()| state.inode(self.id).cache.size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        state.operate().map(|()| state.inode(self.id).resize(size))
    }

    fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        assert!(from < to, "the system refuses an empty range");
        let mut state = self.state.lock();
        state.operate()?;
        let reach = state.reach(self.id, to);
        let inode = state.inode(self.id);
        inode.resize(reach.max(inode.cache.size));
        if reach < to { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.state.lock().inode(self.id).handles -= 1;
    }
}
