//! A folder of message blocks, with their keys and indexes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::tree::Tree;
use super::{Described, Findings, Keys, StreamFolder};
use crate::filestore::block::Block;
use crate::filestore::crypto::FileKey;
use crate::filestore::index::{BlockIndex, StreamIndex};
use crate::{Fault, limits};

pub(super) const INDEX: &str = "index.db";

pub(super) struct Blocks<'a> {
    pub stream: &'a StreamFolder,
    pub keys: &'a Keys,
    is_encrypted: bool,
    /// `None` if there is no such folder.
    pub tree: Option<&'a Tree>,
    /// Each block's size, by its number.
    pub files: BTreeMap<u32, u64>,
}

/// The number and the ending of `NUMBER.ENDING`.
fn numbered(name: &str) -> Option<(u32, &str)> {
    let (stem, ending) = name.split_once('.')?;
    stem.parse().ok().filter(|number: &u32| number.to_string() == stem).zip(Some(ending))
}

impl<'a> Blocks<'a> {
    pub fn of(stream: &Described<'a>, tree: Option<&'a Tree>) -> Self {
        let mut blocks = Self {
            stream: stream.folder,
            keys: stream.keys,
            is_encrypted: stream.key.is_some(),
            tree,
            files: BTreeMap::new(),
        };
        blocks.files = blocks.ending_in("blk").collect();
        blocks
    }

    /// The numbers and sizes of the files with this ending.
    pub fn ending_in(&self, wanted: &'static str) -> impl Iterator<Item = (u32, u64)> + use<'a> {
        self.tree.into_iter().flat_map(|tree| &tree.files).filter_map(move |(name, facts)| {
            numbered(name).filter(|&(_, ending)| ending == wanted).map(|(number, _)| (number, facts.size))
        })
    }

    pub fn report_unknown(&self, findings: &mut Findings) {
        let Some(tree) = self.tree else { return };
        // `.fss` and `thw.db` repeat what the blocks say, and `.new` is a compaction that was not finished.
        findings.unknown_files(tree, |name| match numbered(name) {
            Some((_, ending)) => ["blk", "key", "idx", "fss", "new"].contains(&ending),
            None => [INDEX, "thw.db", "sched.db"].contains(&name),
        });
        findings.unknown_folders(tree, &[]);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.tree.map_or(self.stream.path(), |tree| &tree.path).join(name)
    }

    pub fn block_path(&self, number: u32) -> PathBuf {
        self.path(&format!("{number}.blk"))
    }

    fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Fault> {
        self.tree.map_or(Ok(None), |tree| tree.read(name, limit))
    }

    pub fn has_key(&self, number: u32) -> bool {
        self.tree.is_some_and(|tree| tree.files.contains_key(&format!("{number}.key")))
    }

    fn key(&self, number: u32) -> Result<Option<FileKey>, Fault> {
        let StreamFolder { account, name, .. } = self.stream;
        let unwrap = |file: Vec<u8>| self.keys.unwrap(account, &format!("{name}:{number}"), &file);
        self.read(&format!("{number}.key"), limits::NAME)?.map(unwrap).transpose()
    }

    /// `None` if it cannot be read. The findings say why.
    pub fn load(&self, number: u32, findings: &mut Findings) -> Option<Block> {
        let (name, key_path) = (&self.stream.name, || self.path(&format!("{number}.key")));
        let mut fail = |path: PathBuf, fault: Fault| {
            findings.fault(&path, &fault, format_args!("loses the messages of block {number}"))
        };
        let file = self.read(&format!("{number}.blk"), limits::BLOCK);
        let file = file.map_err(|fault| fail(self.block_path(number), fault)).ok()?.unwrap_or_default();
        // A crash may have come between an empty block and its key.
        let key = if file.is_empty() { Ok(None) } else { self.key(number) };
        let key = key.map_err(|fault| fail(key_path(), fault)).ok()?;
        let block = match &key {
            Some(key) => Block::decrypt(name, number, file, key),
            None => Block::new(name, number, file),
        };
        let block = block.map_err(|fault| fail(self.block_path(number), fault)).ok()?;
        // An encrypted stream has plain blocks until it has been converted.
        if self.is_encrypted && key.is_none() && block.size() > 0 && block.record_at(0).is_err() {
            fail(key_path(), Fault::invalid("the file is missing"));
            return None;
        }
        Some(block)
    }

    /// `index.db`, if there is one that can be read.
    pub fn stream_index(&self, key: Option<&FileKey>, findings: &mut Findings) -> Option<StreamIndex> {
        let parse = |file: Vec<u8>| {
            let stored = StreamIndex::verify(&self.stream.name, &file)?;
            let decrypted = key.map(|key| key.decrypt(stored)).transpose()?;
            StreamIndex::parse_verified(decrypted.as_deref().unwrap_or(stored))
        };
        let index = self.read(INDEX, limits::CATALOG).and_then(|file| file.map(parse).transpose());
        index.map_err(|fault| self.report_index(INDEX, &fault, findings)).ok()?
    }

    /// An `.idx`, if it can be read.
    pub fn block_index(&self, number: u32, findings: &mut Findings) -> Option<BlockIndex> {
        let name = format!("{number}.idx");
        // Loading the block tells of a bad key.
        let key = self.key(number).ok()?;
        let parse = |file: Vec<u8>| match &key {
            Some(key) => BlockIndex::parse(&key.decrypt_block_index(&file)?),
            None => BlockIndex::parse(&file),
        };
        let index = self.read(&name, limits::BLOCK).and_then(|file| file.map(parse).transpose());
        index.map_err(|fault| self.report_index(&name, &fault, findings)).ok()?
    }

    /// Indexes are written in place, so a crash may leave half of one.
    fn report_index(&self, name: &str, fault: &Fault, findings: &mut Findings) {
        let (path, cost) = (self.path(name), "goes by the blocks, so deleted messages may come back");
        match fault {
            Fault::Truncated | Fault::Checksum => findings.notice(
                &path,
                format_args!("{fault}, as after a crash. Like nats-server, the import {cost}"),
            ),
            _ => findings.fault(&path, fault, cost),
        }
    }
}
