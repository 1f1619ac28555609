//! One log for all groups. Whatever has gathered is written at once and shares one sync.

mod convert;
mod files;
mod format;
pub(crate) mod replay;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::disk::Duty;
use crate::fs::Mode;
use crate::{Disk, GroupId};
pub(crate) use files::{Files, FreeFile, SHORT_OF_SPACE, SMALLEST_FILE};
use writer::Writer;

/// After this long without work an empty write follows, which proves that the one before was not torn.
const IDLE: Duration = Duration::from_secs(1);
/// A file's header and a write's frames, directory and padding fit in this.
const WRITE_OVERHEAD: u64 = 32 << 10;
/// What encryption is taken to add to one entry at most. That is enough for 50,000 records.
const MOST_FOR_PARCELS: usize = 2 << 20;
const RETRY: Duration = Duration::from_millis(100);

/// One fact about one group.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub group: GroupId,
    /// The group's commit index when the item was appended.
    pub commit: u64,
    pub body: Body,
}

/// What an [`Item`] records.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Vote { term: u64, vote: u64 },
    Entry(Entry),
}

/// An entry of a group's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub term: u64,
    pub index: u64,
    /// Raft's entry type.
    pub kind: u8,
    /// Commands. They are stored twice, so that no single flaw loses one.
    pub control: Bytes,
    /// Message records, which carry their own checksums and are stored once.
    pub bulk: Bytes,
}

/// Counts items. All those appended before a ticket was given are on disk once the ticket is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// The ticket of the item that was appended this many before.
    pub fn earlier_by(self, items: u64) -> Self {
        Self(self.0 - items)
    }
}

/// Where a write is, or will be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub file: u64,
    /// 0 if the file has not been started.
    pub offset: u64,
    pub write: u64,
}

#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    appended: Ticket,
    waiters: VecDeque<(Ticket, Waker)>,
    closing: bool,
    /// Another thread than the journal's writes, and wakes that if it leaves anything.
    has_guest: bool,
    /// Such a thread has left items with the writer.
    has_leftovers: bool,
}

/// The journal. Its queue is bounded by those who append: each limits what it has in flight.
pub struct Journal {
    disk: Arc<Disk>,
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// Held for the whole of a write, so that one is in flight at a time.
    writer: Mutex<Writer>,
    pub(crate) files: Mutex<Files>,
    durable: AtomicU64,
}

impl Journal {
    pub(crate) fn new(disk: Arc<Disk>, files: Files, newest: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            writer: Mutex::new(Writer::new(files.head(), newest)),
            files: Mutex::new(files),
            disk,
            queue: Mutex::default(),
            has_work: Condvar::new(),
            durable: AtomicU64::new(0),
        })
    }

    /// Queues the items, leaving the vector empty. `waker` is woken when they are on disk.
    /// Call [`Journal::wake`] after the last of a batch of appends, so that they share a write.
    pub fn append(&self, items: &mut Vec<Item>, waker: &Waker) -> Ticket {
        let mut queue = self.queue.lock();
        let ticket = Ticket(queue.appended.0 + items.len() as u64);
        if !items.is_empty() {
            queue.appended = ticket;
            queue.items.append(items);
            queue.waiters.push_back((ticket, waker.clone()));
        }
        ticket
    }

    /// The ticket of the last item that was appended.
    pub fn appended(&self) -> Ticket {
        self.queue.lock().appended
    }

    /// The ticket of the last item that is on disk.
    pub fn durable(&self) -> Ticket {
        Ticket(self.durable.load(Ordering::Acquire))
    }

    /// Makes sure that the journal has a file for an entry of `len` bytes: its bulk, and its control
    /// bytes twice. Without one, the entry would hold up the deletions that a full disk waits for.
    /// The largest file is always kept, so this seldom touches the disk, and never below 200 KiB.
    pub fn check_room(&self, len: usize) -> io::Result<()> {
        // A parcel for each record may more than double a run of small ones.
        let len = len + if self.disk.keys.is_some() { (len / 3 * 4).min(MOST_FOR_PARCELS) } else { 0 };
        let needed = (len as u64 + WRITE_OVERHEAD).next_multiple_of(SMALLEST_FILE / 8);
        if needed <= SMALLEST_FILE || self.files.lock().sizes().any(|size| size >= needed) {
            return Ok(());
        }
        // With the writer held, no file is on its way from free to live.
        let _writer = self.writer.lock();
        let unmade = FreeFile::unmade(self.disk.random()?);
        let mut free = self.files.lock().take_largest().unwrap_or(unmade);
        let result = self.disk.open(free.name, Mode::Create).and_then(|file| free.grow(&*file, needed));
        self.files.lock().put_back(free);
        result
    }

    /// Writes and syncs all that has gathered. After an error nothing is lost, and a later call goes on.
    /// `WouldBlock` means that a checkpoint must free files first.
    pub fn write_gathered(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        writer.take(&mut self.queue.lock().items);
        while writer.has_items() {
            self.write_once(&mut writer)?;
        }
        Ok(())
    }

    /// Makes only the first write of [`Journal::write_gathered`], so that a test can act between two.
    #[cfg(feature = "sim")]
    pub fn write_first(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        writer.take(&mut self.queue.lock().items);
        if writer.has_items() { self.write_once(&mut writer) } else { Ok(()) }
    }

    fn write_once(&self, writer: &mut Writer) -> io::Result<()> {
        if self.disk.replay_bytes.load(Ordering::Relaxed) > 0 {
            // Groups apply their last entries after the journal has been read, so replay ends only here.
            self.disk.replay_bytes.store(0, Ordering::Relaxed);
        }
        let result = self.disk.meter.time_write(|| writer.write(&self.disk, &self.files));
        self.disk
            .report(Duty::Journal, result.as_ref().err().filter(|e| e.kind() != io::ErrorKind::WouldBlock));
        let durable = Ticket(self.durable().0 + result? as u64);
        // A checkpoint reads the head and then asks the groups, which must by then see this ticket.
        self.durable.store(durable.0, Ordering::Release);
        self.files.lock().advance(writer.position(), durable);
        loop {
            let Some((_, waker)) = self.queue.lock().waiters.pop_front_if(|(ticket, _)| *ticket <= durable)
            else {
                return Ok(());
            };
            waker.wake();
        }
    }

    /// Follows the last write with an empty one, so that damage to it is not taken for a torn write.
    pub fn vouch(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        if writer.rest() { self.write_once(&mut writer) } else { Ok(()) }
    }

    /// Ends the present file, so that a checkpoint can free it.
    pub fn seal(&self) {
        self.leave_file(&mut self.writer.lock());
    }

    /// In one step, so that the journal cannot move into a file that still holds old messages.
    pub(crate) fn seal_and_take_soiled(&self) -> Vec<FreeFile> {
        let mut writer = self.writer.lock();
        self.leave_file(&mut writer);
        self.files.lock().take_soiled()
    }

    fn leave_file(&self, writer: &mut Writer) {
        writer.leave_file();
        self.files.lock().advance(writer.position(), self.durable());
    }

    /// The body of the journal's thread. It returns after [`Journal::close`].
    pub fn run(&self) {
        let mut failed = false;
        loop {
            let mut queue = self.queue.lock();
            let idle = if failed {
                self.has_work.wait_for(&mut queue, RETRY);
                false
            } else {
                let no_work =
                    |queue: &mut Queue| queue.items.is_empty() && !queue.has_leftovers && !queue.closing;
                self.has_work.wait_while_for(&mut queue, no_work, IDLE).timed_out()
            };
            let closing = queue.closing;
            queue.has_leftovers = false;
            drop(queue);
            failed = self.write_gathered().is_err();
            if idle || closing {
                // A failure is reported as the disk's fault, and costs only this proof.
                let _ = self.vouch();
            }
            if closing {
                return self.seal();
            }
        }
    }

    /// Has the journal's thread look for work.
    pub fn wake(&self) {
        if !self.queue.lock().has_guest {
            self.has_work.notify_one();
        }
    }

    /// Makes one write on the caller's thread, if the journal is idle and `may_wait` agrees, and says whether
    /// it did. Whatever is left is for the journal's thread.
    pub fn write_or_wake(&self, may_wait: impl FnOnce() -> bool) -> bool {
        let has_work = |queue: &Queue| !queue.items.is_empty() && !queue.closing;
        let idle = self.writer.try_lock().filter(|writer| !writer.has_items());
        let Some(mut writer) = idle.filter(|_| has_work(&self.queue.lock())).filter(|_| may_wait()) else {
            self.wake();
            return false;
        };
        let mut queue = self.queue.lock();
        queue.has_guest = true;
        writer.take(&mut queue.items);
        drop(queue);
        // After a failure the items stay with the writer.
        let _ = self.write_once(&mut writer);
        let mut queue = self.queue.lock();
        (queue.has_guest, queue.has_leftovers) = (false, writer.has_items());
        drop(writer);
        if queue.has_leftovers || queue.closing || !queue.items.is_empty() {
            self.has_work.notify_one();
        }
        true
    }

    /// Makes [`Journal::run`] write what is queued, and return.
    pub fn close(&self) {
        self.queue.lock().closing = true;
        self.wake();
    }
}
