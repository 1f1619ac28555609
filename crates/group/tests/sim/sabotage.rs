//! Flaws that are planted in a run, to show that the checks would find them.

use std::io;
use std::sync::Arc;

use gannet_store::fs::sim::SimFolder;
use gannet_store::fs::{File, Folder, Mode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// The journal's writes are not synced.
    RemovedSync,
    /// A start passes over the votes in the journal.
    ForgottenVote,
}

/// A folder whose journal files say that they have synced. Their headers do, so that the loss leaves no trace.
pub struct LyingFolder(pub Arc<SimFolder>);

impl Folder for LyingFolder {
    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn File>> {
        let file = self.0.open(name, mode)?;
        Ok(if mode == Mode::Direct {
            Box::new(LyingFile { file, first_sync: Default::default() })
        } else {
            file
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.0.free_bytes()
    }

    fn random(&self) -> io::Result<u64> {
        self.0.random()
    }
}

struct LyingFile {
    file: Box<dyn File>,
    first_sync: std::sync::OnceLock<()>,
}

impl File for LyingFile {
    fn sync(&self) -> io::Result<()> {
        self.first_sync.set(()).map_or(Ok(()), |()| self.file.sync())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        self.file.allocate(from, to)
    }
}
