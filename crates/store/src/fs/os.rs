//! A folder of the operating system's.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FallocateFlags};
use rustix::io::Errno;

use super::{File, Folder, Mode};
use crate::OpenError;
use crate::name::Name;

/// A store's folder, locked against a second server for as long as this value lives.
pub struct OsFolder {
    path: PathBuf,
    /// Carries the lock. It is on the folder itself, as a lock file could be deleted from under it.
    handle: fs::File,
}

impl OsFolder {
    /// Makes the folder if it is missing, and locks it.
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => OpenError::NoFolder(path.clone()),
            _ => error.into(),
        })?;
        check_access(&path)?;
        for parent in path.ancestors().skip(1).take(missing) {
            fs::File::open(parent)?.sync_all()?;
        }
        let handle = fs::File::open(&path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle }),
            Err(TryLockError::WouldBlock) => Err(OpenError::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Lets another open the store, though this is still held. Nothing may be written afterwards.
    pub fn unlock(&self) -> io::Result<()> {
        self.handle.unlock()
    }

    /// Writes out the whole file system, where that can be asked for. Syncing thousands of new files is
    /// far quicker afterwards, since none needs a commit of its own.
    pub fn write_back(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&self.handle)?;
        Ok(())
    }
}

/// A run as root leaves files that would otherwise fail one stream at a time, long after the start.
fn check_access(folder: &Path) -> Result<(), OpenError> {
    let check = |path: PathBuf| match rustix::fs::accessat(
        CWD,
        &path,
        Access::READ_OK | Access::WRITE_OK,
        AtFlags::EACCESS,
    ) {
        Err(Errno::ACCESS) => Err(OpenError::Forbidden(path)),
        _ => Ok(()),
    };
    check(folder.into())?;
    let mut ours = fs::read_dir(folder)?
        .flatten()
        .filter(|file| file.file_name().to_str().and_then(Name::parse).is_some());
    ours.try_for_each(|file| check(file.path()))
}

impl Folder for OsFolder {
    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(mode != Mode::Existing).mode(0o600);
        let file = options.open(self.path.join(name))?;
        #[cfg(target_os = "linux")]
        if mode == Mode::Direct {
            // A file system without direct I/O refuses the flag, and is only slower without it.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let figures = rustix::fs::fstatvfs(&self.handle)?;
        Ok(figures.f_bavail.saturating_mul(figures.f_frsize))
    }

    fn random(&self) -> io::Result<u64> {
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, FallocateFlags::empty(), from, to - from) {
            // Where space cannot be taken ahead, a full disk shows at the write, which is then retried.
            Err(Errno::OPNOTSUPP) => self.set_len(to.max(self.size()?)),
            result => Ok(result?),
        }
    }
}
