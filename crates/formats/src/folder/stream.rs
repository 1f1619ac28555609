//! One stream's folder.

use std::collections::BTreeSet;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3Default;

use super::blocks::Blocks;
use super::meta::{self, Owner};
use super::tree::Tree;
use super::{Findings, Keys, Messages, atomic, consumers};
use crate::error::require;
use crate::filestore::crypto::FileKey;
use crate::filestore::meta::parse_stream;
use crate::filestore::places::{self, Due, Sources};
use crate::{Consumer, Fault, Stream, limits};

const MESSAGES: &str = "msgs";
/// A purge moves the old blocks here, to delete them later.
const PURGED: &str = "__msgs__";
/// Newer versions begin a purge by moving here the one block that will stay.
const SURVIVORS: &str = "__new_msgs__";
const SOURCES: &str = "sources.db";

/// `ACCOUNT/streams/NAME`, as it was when the store was listed.
pub struct StreamFolder {
    /// The account's name.
    pub account: String,
    /// The stream's name.
    pub name: String,
    pub(super) tree: Tree,
}

impl StreamFolder {
    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.tree.path
    }

    /// The size of its files.
    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    /// A hash of its files' names, sizes and times. Copying the folder may change it.
    pub fn stamp(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        self.tree.stamp(&mut hasher);
        hasher.digest()
    }

    /// A hash of its files' names, sizes and ends, which a copy keeps. It opens every file.
    pub fn digest(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        self.tree.digest(&mut hasher);
        hasher.digest()
    }

    /// `None` if there is no stream to be had from it. The findings say why.
    pub fn describe<'a>(&'a self, keys: &'a Keys, findings: &mut Findings) -> Option<Described<'a>> {
        let parse = |json: &[u8]| {
            let stream = parse_stream(json)?;
            let name = &stream.config.name;
            require!(*name == self.name, "it describes the stream {name:?}, which is not its folder's name");
            Ok(stream)
        };
        let owner = Owner { account: &self.account, stream: &self.name, consumer: None };
        let (stream, key) = owner.read(&self.tree, keys, parse, findings)?;
        findings.unknown_files(&self.tree, |name| name == SOURCES || meta::FILES.contains(&name));
        findings.unknown_folders(&self.tree, &[MESSAGES, PURGED, SURVIVORS, atomic::FOLDER, "obs"]);
        Some(Described { folder: self, stream, keys, key })
    }
}

/// A stream whose configuration has been read.
pub struct Described<'a> {
    /// Where it is.
    pub folder: &'a StreamFolder,
    /// Its configuration.
    pub stream: Stream,
    pub(super) keys: &'a Keys,
    pub(super) key: Option<FileKey>,
}

/// What a stream holds.
pub struct Contents<'a> {
    /// Their progress may lie beyond the stream's end: see [`Consumer::fit_to`].
    pub consumers: Vec<Consumer>,
    /// The names of those that have no progress yet, and start where their `deliver_policy` says.
    pub unstarted: BTreeSet<String>,
    /// The schedules' next times, which may be out of date.
    pub schedules: Vec<Due>,
    /// The sources' places, which may be out of date.
    pub sources: Sources,
    /// Yet to be read.
    pub messages: Messages<'a>,
}

impl<'a> Described<'a> {
    /// Reads all but the messages. Without an index that is up to date, that takes a pass over the blocks.
    pub fn open(&self, findings: &mut Findings) -> Contents<'a> {
        let (tree, blocks) = (&self.folder.tree, self.current_blocks(findings));
        let schedules =
            blocks.tree.and_then(|tree| read_places(tree, "sched.db", places::schedules, findings));
        let mut messages = Messages::open(self, blocks, findings);
        if let Some(purged) = tree.folders.get(PURGED).filter(|_| messages.last().0 == 0) {
            // In older versions the old blocks go first, and the last sequence is written down afterwards.
            let ignored = &mut Findings::default();
            messages.follow(Messages::open(self, Blocks::of(self, Some(purged)), ignored).last());
        }
        Contents {
            consumers: consumers::read(self.folder, self.keys, findings),
            unstarted: consumers::unstarted(self.folder),
            schedules: schedules.unwrap_or_default(),
            sources: read_places(tree, SOURCES, places::sources, findings).unwrap_or_default(),
            messages,
        }
    }

    /// A purge has happened once the block that stays is in its own folder.
    fn current_blocks(&self, findings: &mut Findings) -> Blocks<'a> {
        let folders = &self.folder.tree.folders;
        let survivors = Blocks::of(self, folders.get(SURVIVORS));
        if let Some(tree) = survivors.tree.filter(|_| !survivors.files.is_empty()) {
            findings
                .notice(&tree.path, "nats-server was stopped while it purged the stream. The purge counts");
            return survivors;
        }
        let mut blocks = Blocks::of(self, folders.get(MESSAGES));
        // This one was made for the purge, and its key has gone ahead.
        blocks.files.retain(|number, _| !survivors.has_key(*number));
        blocks
    }
}

/// These files are written in place, so a crash may leave half of one.
fn read_places<T>(
    tree: &Tree,
    name: &str,
    parse: fn(&[u8]) -> Result<T, Fault>,
    findings: &mut Findings,
) -> Option<T> {
    let parsed = tree.read(name, limits::CONSUMER).and_then(|bytes| bytes.as_deref().map(parse).transpose());
    let (path, cost) = (tree.path.join(name), "goes by the messages that are left");
    let report = |fault| match fault {
        Fault::Truncated => {
            findings.notice(&path, format_args!("{fault}, as after a crash. The import {cost}"))
        }
        _ => findings.fault(&path, &fault, cost),
    };
    parsed.map_err(report).ok()?
}
