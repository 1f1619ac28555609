//! The first pass over a tar: checks every file, and remembers all but the messages.

use std::collections::BTreeMap;
use std::io::Read;

use crate::error::{Locate, bounded, require};
use crate::fields::ReadFields;
use crate::filestore::block::{Block, Record};
use crate::filestore::index::{BlockIndex, StreamIndex};
use crate::filestore::ledger::Ledger;
use crate::filestore::{consumer_state, meta};
use crate::{Consumer, Error, Fault, Stream, limits};

const TAR_BLOCK: usize = 512;
/// What is charged for each file, so that many empty ones are bounded too.
const FILE_FOOTPRINT: u64 = 128;

/// Where a block is in the decompressed tar.
pub(super) struct BlockFile {
    pub number: u32,
    pub offset: u64,
    pub size: u64,
}

/// A consumer's folder, still encoded because that is far smaller.
#[derive(Default)]
pub(super) struct ConsumerFiles {
    meta: Option<Vec<u8>>,
    sum: Option<Vec<u8>>,
    state: Option<Vec<u8>>,
}

impl ConsumerFiles {
    pub fn decode(&self, stream: &str, name: &str) -> Result<Consumer, Error> {
        let path = |file| format!("obs/{}/{file}", name.escape_debug());
        let missing = |file| Fault::invalid("the file is missing").at(path(file));
        let json = self.meta.as_ref().ok_or_else(|| missing("meta.inf"))?;
        let sum = self.sum.as_ref().ok_or_else(|| missing("meta.sum"))?;
        let state = self.state.as_ref().ok_or_else(|| missing("o.dat"))?;
        let (config, created) = meta::consumer(stream, name, json, sum).at(path("meta.inf"))?;
        Ok(Consumer { config, created, progress: consumer_state::parse(state).at(path("o.dat"))? })
    }
}

/// What a tar holds.
#[derive(Default)]
pub(super) struct Catalog {
    pub stream: Stream,
    /// In the tar's order, which is by number.
    pub blocks: Vec<BlockFile>,
    pub consumers: BTreeMap<String, ConsumerFiles>,
    pub ledger: Ledger,
}

impl Catalog {
    pub fn scan(input: impl Read) -> Result<Self, Error> {
        let mut scan = Scan::default();
        let mut tar = tar::Archive::new(input);
        let mut place = "the start of the backup, which is neither NATSARC1 nor a tar".to_owned();
        // Raw, because the crate would read an extended header of any size into memory.
        let mut long_path = None;
        for entry in tar.entries().at(&place)?.raw(true) {
            let mut entry = entry.at(&place)?;
            if entry.header().entry_type().is_pax_local_extensions() {
                long_path = read_long_path(&mut entry).at(&place)?;
                continue;
            }
            let path = long_path.take().unwrap_or_else(|| entry.path_bytes().into_owned());
            // A server on Windows wrote the consumers' paths with backslashes.
            let path = String::from_utf8_lossy(&path).replace('\\', "/");
            scan.add_file(&path, &mut entry).at(path.escape_debug())?;
            place = format!("after {}", path.escape_debug());
        }
        // A tar ends with two blocks of zeros. The crate stops at the first, or as quietly without any.
        if tar.into_inner().array().at(&place)? != [0; TAR_BLOCK] {
            return Err(Fault::invalid("the tar's end marker is damaged").at(place));
        }
        scan.finish()
    }
}

fn read_file(entry: &mut tar::Entry<'_, impl Read>, limit: u64) -> Result<Vec<u8>, Fault> {
    let size = bounded("the file's size", entry.size(), limit)?;
    let mut bytes = Vec::new();
    entry.fill(&mut bytes, size)?;
    Ok(bytes)
}

fn read_long_path(entry: &mut tar::Entry<'_, impl Read>) -> Result<Option<Vec<u8>>, Fault> {
    let bytes = read_file(entry, limits::NAME)?;
    for field in tar::PaxExtensions::new(&bytes) {
        let field = field?;
        if field.key_bytes() == b"path" {
            return Ok(Some(field.value_bytes().to_vec()));
        }
    }
    Ok(None)
}

#[derive(Default)]
struct Scan {
    catalog: Catalog,
    meta: Option<Vec<u8>>,
    /// `meta.inf` and `meta.sum` have both come.
    has_stream: bool,
    stream_index: Option<StreamIndex>,
    last_block: (u32, [u8; 8]),
    footprint: u64,
}

impl Scan {
    fn add_file(&mut self, path: &str, entry: &mut tar::Entry<'_, impl Read>) -> Result<(), Fault> {
        self.charge(FILE_FOOTPRINT + path.len() as u64)?;
        match path.split('/').collect::<Vec<_>>()[..] {
            ["errors.txt"] => {
                let text = read_file(entry, limits::NAME)?;
                let text = String::from_utf8_lossy(&text);
                return Err(Fault::invalid(format_args!("the server that made the backup failed: {text:?}")));
            }
            ["meta.inf"] if !self.has_stream => self.meta = Some(read_file(entry, limits::DOCUMENT)?),
            ["meta.sum"] if self.meta.is_some() => {
                let json = self.meta.take().unwrap_or_default();
                self.catalog.stream = meta::stream(&json, &read_file(entry, limits::NAME)?)?;
                self.has_stream = true;
            }
            ["meta.inf" | "meta.sum"] => return Err(Fault::invalid("the file is out of place")),
            ["msgs", file] => self.add_message_file(file, entry)?,
            ["obs", name, file @ ("meta.inf" | "meta.sum" | "o.dat")] => {
                let bytes = Some(read_file(entry, limits::CONSUMER)?);
                self.charge(entry.size())?;
                let files = self.catalog.consumers.entry(name.to_owned()).or_default();
                match file {
                    "meta.inf" => files.meta = bytes,
                    "meta.sum" => files.sum = bytes,
                    _ => files.state = bytes,
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Other files in `msgs`, such as `.fss`, only repeat what the blocks say.
    fn add_message_file(&mut self, file: &str, entry: &mut tar::Entry<'_, impl Read>) -> Result<(), Fault> {
        require!(self.has_stream, "meta.inf and meta.sum must come before it");
        let stream = &self.catalog.stream.config.name;
        let number = |stem: &str| stem.parse().map_err(|_| Fault::invalid("its name is no block's number"));
        if file == "index.db" {
            self.stream_index = Some(StreamIndex::parse(stream, &read_file(entry, limits::CATALOG)?)?);
        } else if let Some(stem) = file.strip_suffix(".idx") {
            let index = BlockIndex::parse(&read_file(entry, limits::BLOCK)?)?;
            self.charge(index.footprint())?;
            self.catalog.ledger.note_sequence(index.last_seq, index.last_time);
            self.catalog.ledger.block_indexes.insert(number(stem)?, index);
        } else if let Some(stem) = file.strip_suffix(".blk") {
            let file =
                BlockFile { number: number(stem)?, offset: entry.raw_file_position(), size: entry.size() };
            let block = Block::new(stream, file.number, read_file(entry, limits::BLOCK)?)?;
            self.add_block(file, &block)?;
        }
        Ok(())
    }

    fn add_block(&mut self, file: BlockFile, block: &Block) -> Result<(), Fault> {
        if let Some(previous) = self.catalog.blocks.last() {
            require!(previous.number < file.number, "it comes after block {}", previous.number);
        }
        let mut offset = 0;
        while offset < block.size() {
            let (record, next) = block
                .record_at(offset)
                .map_err(|fault| Fault::invalid(format_args!("{fault}, in the record at byte {offset}")))?;
            if let Record::Tombstone { seq, .. } = record {
                self.charge(size_of_val(&seq) as u64)?;
            }
            self.catalog.ledger.note_record(record);
            offset = next;
        }
        self.last_block = (file.number, block.last_checksum());
        self.catalog.blocks.push(file);
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> Result<(), Fault> {
        let what = "the size of the indexes, tombstones and consumers";
        self.footprint = bounded(what, self.footprint + bytes, limits::CATALOG)?;
        Ok(())
    }

    fn finish(self) -> Result<Catalog, Error> {
        if !self.has_stream {
            return Err(Fault::invalid("meta.inf or meta.sum is missing").at("the tar"));
        }
        let mut catalog = self.catalog;
        catalog.ledger.note_start(&catalog.stream.config);
        // The index is written after the blocks were copied. If the stream took messages in between, it may
        // call a key's value deleted whose successor is in no block here, so it must not be believed.
        if let Some(index) = self.stream_index.filter(|index| index.last_block == self.last_block) {
            catalog.ledger.believe(index);
        }
        Ok(catalog)
    }
}
