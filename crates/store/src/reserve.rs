//! The file that keeps disk space for checkpoints. Only they give space back, so they must always fit.

use std::io;
use std::sync::atomic::Ordering;

use crate::Disk;
use crate::disk::Duty;
use crate::fs::Mode;
use crate::name::Name;

const SMALLEST: u64 = 256 << 10;
const LARGEST: u64 = 32 << 20;
/// Covers commits, frames, and the rounding of files to blocks.
pub(crate) const MARGIN: u64 = 16 << 10;

/// All in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reserve {
    pub held: u64,
    pub wanted: u64,
    /// The state that the last checkpoint holds.
    saved: u64,
}

impl Disk {
    /// Takes space for checkpoints of `bytes` more state, such as a new group's, before it is accepted.
    /// Subjects are counted without this.
    pub fn reserve_state(&self, bytes: u64) -> io::Result<()> {
        // What is refused counts too, until the next checkpoint: a round may have seen it.
        self.unsaved_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.check_reserve().inspect_err(|_| self.request_checkpoint())
    }

    /// Grows the reserve with the state. A spent one is left to the keeper, which knows when its
    /// checkpoint has had the space.
    pub(crate) fn check_reserve(&self) -> io::Result<()> {
        let mut reserve = self.reserve.lock();
        if reserve.held < reserve.wanted {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.grow(&mut reserve)
        }
    }

    /// Takes the reserve for `saved` bytes of state in the checkpoint, and for what has come since.
    pub(crate) fn keep_reserve(&self, saved: u64) -> io::Result<()> {
        let mut reserve = self.reserve.lock();
        reserve.saved = saved;
        self.grow(&mut reserve)
    }

    fn grow(&self, reserve: &mut Reserve) -> io::Result<()> {
        // A checkpoint may hold all of the state, and so does the rewrite that follows it. Each has
        // two copies.
        let state = reserve.saved + self.unsaved_bytes.load(Ordering::Relaxed);
        reserve.wanted = (4 * state + 2 * MARGIN).next_multiple_of(SMALLEST).min(LARGEST);
        let mut result = Ok(());
        if reserve.held < reserve.wanted {
            result = self.open(Name::Reserve, Mode::Create).and_then(|file| {
                let (size, wanted) = (file.size()?, reserve.wanted);
                let result = file.allocate(0, wanted).inspect_err(|_| drop(file.truncate(size)));
                reserve.held = if result.is_ok() { wanted } else { size.min(wanted - 1) };
                result
            });
        }
        self.report(Duty::Reserve, result.as_ref().err());
        result
    }

    /// Gives back what state that is gone once needed.
    pub(crate) fn trim_reserve(&self) -> io::Result<()> {
        let mut reserve = self.reserve.lock();
        if reserve.held >= reserve.wanted {
            reserve.held = reserve.wanted;
            self.open(Name::Reserve, Mode::Existing)?.truncate(reserve.wanted)?;
        }
        Ok(())
    }

    pub(crate) fn reserve(&self) -> Reserve {
        *self.reserve.lock()
    }

    /// Gives the reserve's space to work that makes room on a full disk.
    pub(crate) fn spend_reserve(&self) {
        let mut reserve = self.reserve.lock();
        // Reported first, so that publishers are turned away before the space is there to take.
        self.report(Duty::Reserve, Some(&io::ErrorKind::StorageFull.into()));
        reserve.held = 0;
        // Some file systems hand freed blocks out again only after a sync. The retry tells if it failed.
        let _ = self.remove(Name::Reserve).and_then(|()| self.folder.sync());
    }
}
