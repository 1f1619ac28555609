//! Tells the formats apart.

use std::io::{Read, Seek};

use gannet_schema::StreamState;

use crate::archive::{ArchiveReader, MAGIC};
use crate::error::Locate;
use crate::fields::ReadFields;
use crate::legacy::TarReader;
use crate::s2::Decompressor;
use crate::{Error, Fault, Item, Stream};

/// The formats of a backup. Both are S2-compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `NATSARC1`, from nats-server 2.15.
    Archive,
    /// A tar of store files, to nats-server 2.14.
    Tar,
}

/// Reads a backup in either format.
///
/// The backup is whole only once [`next_item`](Self::next_item) has given `Ok(None)`. After an error, what
/// came before it must be thrown away.
pub struct Reader<R> {
    source: Source<R>,
    phase: Phase,
}

enum Source<R> {
    Archive(Box<ArchiveReader<R>>),
    Tar(Box<TarReader<R>>),
}

#[derive(Clone, Copy)]
enum Phase {
    Reading,
    Ended,
    Failed,
}

impl<R: Read + Seek> Reader<R> {
    /// Opens the backup that is all of `input`, which stands at its start.
    ///
    /// `NATSARC1` is read once and never sought in. A tar says only at its end which messages are deleted,
    /// so it is read twice here, to check it and to count, and once more for the items.
    pub fn open(input: R) -> Result<Self, Error> {
        let mut input = Decompressor::new(input);
        let source = if &input.array().at("the start of the backup")? == MAGIC {
            Source::Archive(Box::new(ArchiveReader::open(input)?))
        } else {
            Source::Tar(Box::new(TarReader::open(input)?))
        };
        Ok(Self { source, phase: Phase::Reading })
    }

    /// Which format it is.
    pub fn format(&self) -> Format {
        match self.source {
            Source::Archive(_) => Format::Archive,
            Source::Tar(_) => Format::Tar,
        }
    }

    /// The stream's own description, which only a tar has.
    pub fn stream(&self) -> Option<&Stream> {
        match &self.source {
            Source::Archive(_) => None,
            Source::Tar(reader) => Some(reader.stream()),
        }
    }

    /// No message is below `first_seq`, and `consumer_count` is exact.
    ///
    /// In `NATSARC1`, `messages` and `bytes` are a claim, and `last_seq` is final only after the last item:
    /// a stream may change while it is backed up, and a backup may be edited.
    pub fn state(&self) -> &StreamState {
        match &self.source {
            Source::Archive(reader) => &reader.state,
            Source::Tar(reader) => &reader.state,
        }
    }

    /// The next consumer or message, or `None` at the end of a whole backup.
    pub fn next_item(&mut self) -> Result<Option<Item<'_>>, Error> {
        let item = match (self.phase, &mut self.source) {
            (Phase::Ended, _) => Ok(None),
            (Phase::Failed, _) => Err(Fault::invalid("reading it has already failed").at("the backup")),
            (Phase::Reading, Source::Archive(reader)) => reader.next_item(),
            (Phase::Reading, Source::Tar(reader)) => reader.next_item(),
        };
        self.phase = match item {
            Ok(Some(_)) => Phase::Reading,
            Ok(None) => Phase::Ended,
            Err(_) => Phase::Failed,
        };
        item
    }
}
