//! What one trial works with: one server binary, one scratch folder, and the scale of the run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::client::excerpt;
use crate::options::Options;
use crate::os;

/// Who is measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    /// The candidate, always with its default settings.
    Candidate,
    /// The reference with its default settings: no fsync before an ack.
    Default,
    /// The reference with `sync_interval: always`.
    Sync,
    Mosquitto,
    /// No server at all.
    Machine,
}

impl Column {
    pub const BASELINES: [Self; 3] = [Self::Default, Self::Sync, Self::Mosquitto];

    pub fn name(self) -> &'static str {
        match self {
            Self::Candidate => "candidate",
            Self::Default => "default",
            Self::Sync => "sync",
            Self::Mosquitto => "mosquitto",
            Self::Machine => "machine",
        }
    }
}

/// A load stops sending at `count` messages or after `time`, whichever comes first.
#[derive(Clone, Copy)]
pub struct Budget {
    pub count: u64,
    pub time: Duration,
}

impl Budget {
    pub fn exactly(count: u64) -> Self {
        Self { count, time: Duration::MAX }
    }

    /// How many more messages may be sent.
    pub fn left(self, sent: u64, started: Instant) -> u64 {
        if sent == 0 || started.elapsed() < self.time { self.count.saturating_sub(sent) } else { 0 }
    }
}

pub struct Lab<'a> {
    pub column: Column,
    pub binary: Option<&'a Path>,
    pub folder: PathBuf,
    pub scale: f64,
}

impl<'a> Lab<'a> {
    pub fn new(options: &'a Options, column: Column) -> Result<Self> {
        let folder = options.dir.join(format!("yardstick-{:016x}", fastrand::u64(..)));
        fs::create_dir(&folder).map_err(|error| anyhow!("{}: {error}", folder.display()))?;
        Ok(Self { column, binary: options.binary(column), folder, scale: options.scale })
    }

    pub fn count(&self, full: u64) -> u64 {
        (full as f64 * self.scale).round() as u64
    }

    pub fn seconds(&self, full: u64) -> Duration {
        Duration::from_secs(full).mul_f64(self.scale)
    }

    /// For loads that leave nothing behind in the server.
    pub fn timed(&self) -> Budget {
        Budget { count: u64::MAX, time: self.seconds(2) }
    }

    /// For loads that are stored: the cap keeps a faster server from being charged for holding more.
    /// The `sync` column is not expected to reach the cap, and its rate is steady, so it gets less time.
    pub fn up_to(&self, count: u64) -> Budget {
        Budget {
            count: self.count(count),
            time: self.seconds(if self.column == Column::Sync { 2 } else { 5 }),
        }
    }

    /// The last lines that each server wrote.
    pub fn log_tails(&self) -> String {
        let mut tails = String::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let log = fs::read(entry.path().join("log")).unwrap_or_default();
            let lines: Vec<&[u8]> = log.split_inclusive(|&byte| byte == b'\n').collect();
            for line in &lines[lines.len().saturating_sub(3)..] {
                tails += &format!("\n    {}: {}", entry.file_name().display(), excerpt(line));
            }
        }
        tails
    }
}

impl Drop for Lab<'_> {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            eprintln!("could not remove {}: {error}", self.folder.display());
        }
        // Commit the removal now, or the next trial's first fsync pays for it.
        if let Some(parent) = self.folder.parent() {
            let _ = File::open(parent).and_then(|parent| parent.sync_all());
        }
    }
}

/// A sleep that a signal can end.
pub fn pause(time: Duration) -> Result<()> {
    os::poll(&mut [], time).map(drop)
}
