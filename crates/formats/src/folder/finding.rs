//! What reading a store has to tell.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use super::tree::Tree;
use crate::Fault;

/// How much a [`Finding`] weighs, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// What a crash leaves behind, or another thing that nats-server would pass over too.
    Notice,
    /// A file is damaged or unknown. What is read lacks what it held.
    Damage,
    /// The system would not let a file be read. It may be sound.
    Access,
    /// A stream is encrypted, and no configured key fits.
    Key,
}

/// One thing about one file or folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// How much it weighs.
    pub kind: Kind,
    /// What it is about.
    pub path: PathBuf,
    /// What was found, and what that costs.
    pub text: String,
}

impl Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.path, self.text)
    }
}

/// Findings in the order in which they were made. Each file causes a few at most.
#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    /// Adds one.
    pub fn add(&mut self, kind: Kind, path: &Path, text: impl Display) {
        self.0.push(Finding { kind, path: path.to_owned(), text: text.to_string() });
    }

    pub(super) fn notice(&mut self, path: &Path, text: impl Display) {
        self.add(Kind::Notice, path, text);
    }

    pub(super) fn damage(&mut self, path: &Path, text: impl Display) {
        self.add(Kind::Damage, path, text);
    }

    /// `cost` says what going on without the file means.
    pub(super) fn fault(&mut self, path: &Path, fault: &Fault, cost: impl Display) {
        match fault {
            Fault::Io(error) if is_refusal(error) => self.add(Kind::Access, path, error),
            _ => self.damage(path, format_args!("{fault}. Going on without it {cost}")),
        }
    }

    pub(super) fn unknown_files(&mut self, tree: &Tree, is_known: impl Fn(&str) -> bool) {
        // Both are written in place of another file, or to try a folder, and mean nothing after a crash.
        let is_leftover = |name: &str| name.ends_with(".tmp") || name.starts_with("_test_");
        for name in tree.files.keys().filter(|name| !is_known(name) && !is_leftover(name)) {
            self.damage(&tree.path.join(name), "nats-server 2.9 to 2.15 writes no such file");
        }
    }

    pub(super) fn unknown_folders(&mut self, tree: &Tree, known: &[&str]) {
        for (_, folder) in tree.folders.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            self.damage(&folder.path, "nats-server 2.9 to 2.15 makes no such folder");
        }
    }
}

/// Whether the system has refused, as against the disk having failed or the bytes being wrong.
pub(super) fn is_refusal(error: &io::Error) -> bool {
    const DISK_FAILED: i32 = 5;
    error.raw_os_error().is_some_and(|code| code != DISK_FAILED)
}
