//! The names, sizes and times of a folder's files, taken once.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::Xxh3Default;

use super::RAFT_FOLDER;
use crate::error::bounded;
use crate::{Fault, limits};

/// `ACCOUNT/streams/STREAM/batches/ID/msgs` is the deepest folder. The bound also ends a loop of links.
const DEEPEST: usize = 6;
/// How much of each end of a file a digest covers.
const DIGESTED: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct FileFacts {
    pub size: u64,
    /// In nanoseconds since the Unix epoch.
    modified: u128,
    /// Opening a pipe or a device could wait for ever.
    is_regular: bool,
}

#[derive(Clone, Default)]
pub(super) struct Tree {
    pub path: PathBuf,
    pub files: BTreeMap<String, FileFacts>,
    pub folders: BTreeMap<String, Tree>,
}

fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

impl Tree {
    /// `None` if there is no such folder.
    pub fn list(path: &Path) -> io::Result<Option<Self>> {
        match fs::metadata(path) {
            Ok(facts) if facts.is_dir() => Self::list_within(path.to_owned(), DEEPEST, &mut 0).map(Some),
            Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Err(naming(path)(error))
            }
            _ => Ok(None),
        }
    }

    fn list_within(path: PathBuf, depth: usize, count: &mut u64) -> io::Result<Self> {
        let mut tree = Self { path, ..Self::default() };
        for entry in fs::read_dir(&tree.path).map_err(naming(&tree.path))? {
            let entry = entry.map_err(naming(&tree.path))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // nats-server puts a dot before the name of what it is deleting or staging.
            if name.starts_with('.') || (name == "lost+found" && depth == DEEPEST) {
                continue;
            }
            *count = bounded("the number of files", *count + 1, limits::FILES).map_err(io::Error::other)?;
            let path = entry.path();
            let follow =
                |facts: fs::Metadata| if facts.is_symlink() { fs::metadata(&path) } else { Ok(facts) };
            let facts = entry.metadata().and_then(follow).map_err(naming(&path))?;
            if !facts.is_dir() {
                let modified =
                    facts.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
                let (modified, is_regular) = (modified.unwrap_or_default().as_nanos(), facts.is_file());
                tree.files.insert(name, FileFacts { size: facts.len(), modified, is_regular });
            } else if depth == 0 || (name == RAFT_FOLDER && depth == DEEPEST - 1) {
                tree.folders.insert(name, Self { path, ..Self::default() });
            } else {
                tree.folders.insert(name, Self::list_within(path, depth - 1, count)?);
            }
        }
        Ok(tree)
    }

    /// `None` if the folder had no such file.
    pub fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Fault> {
        let Some(facts) = self.files.get(name) else { return Ok(None) };
        if !facts.is_regular {
            return Err(Fault::invalid("it is not a regular file"));
        }
        let mut bytes = Vec::with_capacity(bounded("the file's size", facts.size, limit)? as usize);
        File::open(self.path.join(name))?.take(facts.size).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// The size of all files in it and below.
    pub fn size(&self) -> u64 {
        let sizes = self.files.values().map(|facts| facts.size).chain(self.folders.values().map(Self::size));
        sizes.fold(0, u64::saturating_add)
    }

    pub fn stamp(&self, hasher: &mut Xxh3Default) {
        for (name, facts) in &self.files {
            add_name(hasher, name, facts.size);
            hasher.update(&facts.modified.to_le_bytes());
        }
        for (name, tree) in &self.folders {
            add_name(hasher, name, tree.files.len() as u64);
            tree.stamp(hasher);
        }
    }

    /// Whatever nats-server changes shows in a file's size or near one of its ends: records and checksums
    /// are added at the end, and a consumer's counters stand at the start.
    pub fn digest(&self, hasher: &mut Xxh3Default) {
        let mut ends = Vec::with_capacity(2 * DIGESTED as usize);
        for (name, facts) in self.files.iter().filter(|(_, facts)| facts.is_regular) {
            add_name(hasher, name, facts.size);
            ends.clear();
            // What cannot be read counts as changed once it can.
            let _ = read_ends(&self.path.join(name), facts.size, &mut ends);
            hasher.update(&ends);
        }
        // Some ways of copying leave empty folders out.
        for (name, tree) in self.folders.iter().filter(|(_, tree)| tree.size() > 0) {
            add_name(hasher, name, tree.files.len() as u64);
            tree.digest(hasher);
        }
    }
}

fn add_name(hasher: &mut Xxh3Default, name: &str, number: u64) {
    [name.as_bytes(), b"/", &number.to_le_bytes()].iter().for_each(|part| hasher.update(part));
}

fn read_ends(path: &Path, size: u64, ends: &mut Vec<u8>) -> io::Result<()> {
    let mut file = File::open(path)?;
    if size > 2 * DIGESTED {
        (&file).take(DIGESTED).read_to_end(ends)?;
        file.seek(SeekFrom::Start(size - DIGESTED))?;
    }
    file.take(size.min(2 * DIGESTED)).read_to_end(ends).map(drop)
}
