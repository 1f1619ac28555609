//! A log file that rotates by size.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;

/// What a backup has after the log's name and a dot. In UTC, so that names sort by age all year.
const STAMP: &str = "%Y.%m.%d.%H.%M.%S%.9f";

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    /// Bytes that count towards the next rotation.
    size: u64,
    size_limit: Option<u64>,
    max_files: Option<usize>,
}

impl LogFile {
    pub fn open(path: &Path, size_limit: Option<u64>, max_files: Option<usize>) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o640).open(path)?;
        let metadata = file.metadata()?;
        // Rotating /dev/stdout or /dev/null would rename the device.
        let size_limit = size_limit.filter(|_| metadata.is_file() && !path.starts_with("/dev"));
        Ok(Self { path: std::path::absolute(path)?, file, size: metadata.len(), size_limit, max_files })
    }

    pub fn reopen(&mut self) -> io::Result<()> {
        *self = Self::open(&self.path, self.size_limit, self.max_files)?;
        Ok(())
    }

    pub fn append(&mut self, line: &str) -> io::Result<()> {
        self.file.write_all(line.as_bytes())?;
        self.size += line.len() as u64;
        Ok(())
    }

    /// Starts a new file if this one is past its limit, and gives the old one's new name.
    pub fn rotate_if_full(&mut self) -> io::Result<Option<PathBuf>> {
        if self.size_limit.is_none_or(|limit| self.size <= limit) {
            return Ok(None);
        }
        // After a failure, the next attempt is a whole limit away, and not at every line.
        self.size = 0;
        let mut backup = self.path.clone().into_os_string();
        backup.push(format!(".{}", Timestamp::now().strftime(STAMP)));
        // A log that someone has removed cannot be renamed, but reopening mends it.
        let renamed = fs::rename(&self.path, &backup);
        if renamed.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound) {
            self.reopen()?;
        }
        renamed?;
        self.remove_old_backups()?;
        Ok(Some(backup.into()))
    }

    fn remove_old_backups(&self) -> io::Result<()> {
        let (Some(max_files), Some(folder)) = (self.max_files, self.path.parent()) else { return Ok(()) };
        let prefix = [self.path.as_os_str().as_encoded_bytes(), b"."].concat();
        let is_backup = |path: &PathBuf| {
            let stamp = path.as_os_str().as_encoded_bytes().strip_prefix(&prefix[..]);
            stamp.is_some_and(|stamp| DateTime::strptime(STAMP, stamp).is_ok())
        };
        let mut backups: Vec<_> =
            fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_backup).collect();
        backups.sort_unstable();
        backups.iter().rev().skip(max_files - 1).try_for_each(fs::remove_file)
    }
}
