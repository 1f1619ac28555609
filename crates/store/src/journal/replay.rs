//! Reads the journal from a checkpoint's position, and decides where it ends.
//!
//! | A write that is | and is followed by | is |
//! |---|---|---|
//! | whole | anything with a higher number, or nothing | replayed |
//! | anything | a write with the same number | a failed attempt, passed over |
//! | bad in its bulk | a higher number | replayed; its messages' own checksums tell which are lost |
//! | bad in both directories, or not found | a higher number | lost, and reported |
//! | bad | nothing | torn: it was never acknowledged, and is dropped |

use std::io;

use bytes::Bytes;

use super::files::LARGEST_FILE;
use super::format::{self, FIRST_WRITE, Write};
use super::{Item, Position};
use crate::crypto::FileKey;
use crate::fs::{BLOCK, Mode};
use crate::header::Header;
use crate::name::Name;
use crate::{Disk, OpenError};

/// A journal file that recovery needs.
pub(crate) struct LiveFile {
    pub number: u64,
    pub size: u64,
    pub(super) header: Option<Header>,
    pub(super) key: Option<FileKey>,
}

impl LiveFile {
    pub fn inspect(disk: &Disk, number: u64) -> Result<Self, OpenError> {
        let name = Name::Journal(number);
        let file = disk.open(name, Mode::Existing)?;
        let blocks = file.read(0, FIRST_WRITE as usize)?;
        let mut header = None;
        for block in blocks.chunks(BLOCK) {
            header = header.or(Header::decode(block, name)?);
        }
        let key = disk.key_for(header.and_then(|header| header.layout.mark), name)?;
        Ok(Self { number, size: file.size()?, header, key })
    }

    pub(super) fn read_from(&self, disk: &Disk, header: Header, from: u64) -> io::Result<Bytes> {
        let file = disk.open(Name::Journal(self.number), Mode::Existing)?;
        Ok(file.read(from, self.size.min(header.size).saturating_sub(from) as usize)?.into())
    }
}

pub(crate) struct Replayed {
    pub head: Position,
    /// At most this many bytes of acknowledged writes could not be read.
    pub lost_bytes: u64,
}

struct Reader<F> {
    deliver: F,
    /// The last write found. What it is depends on what follows.
    undecided: Option<(Position, Write)>,
    next_number: u64,
    /// Unreadable bytes since the last write found. They held writes only if numbers are missing.
    skipped: u64,
    /// Whether some of those bytes are gone for certain, rather than perhaps never written.
    file_is_broken: bool,
    lost_bytes: u64,
}

pub(crate) fn replay(
    disk: &Disk,
    files: &[LiveFile],
    from: Position,
    newest: Option<u64>,
    deliver: impl FnMut(Item) -> io::Result<()>,
) -> io::Result<Replayed> {
    let mut reader = Reader {
        deliver,
        undecided: None,
        next_number: from.write,
        skipped: 0,
        file_is_broken: false,
        lost_bytes: 0,
    };
    let mut next_file = from.file;
    let largest = files.iter().map(|file| file.size).fold(LARGEST_FILE, u64::max);
    for file in files {
        reader.skip((file.number - next_file).saturating_mul(largest));
        reader.read_file(disk, file, if file.number == from.file { from.offset } else { 0 })?;
        next_file = file.number + 1;
    }
    let newest = newest.max((from.offset > 0).then_some(from.file));
    if let Some(newest) = newest.filter(|&newest| newest >= next_file) {
        reader.broken(newest, "is missing", (newest - next_file + 1).saturating_mul(largest));
        next_file = newest + 1;
    }
    reader.finish(disk)?;
    Ok(Replayed {
        head: Position { file: next_file, offset: 0, write: reader.next_number },
        lost_bytes: reader.lost_bytes,
    })
}

impl<F: FnMut(Item) -> io::Result<()>> Reader<F> {
    fn skip(&mut self, bytes: u64) {
        self.skipped = self.skipped.saturating_add(bytes);
    }

    fn lose(&mut self, bytes: u64) {
        self.lost_bytes = self.lost_bytes.saturating_add(bytes);
    }

    fn broken(&mut self, file: u64, how: &str, bytes: u64) {
        log::error!("JetStream journal damage: {} {how}", Name::Journal(file));
        self.skip(bytes);
        self.file_is_broken = true;
    }

    fn read_file(&mut self, disk: &Disk, live: &LiveFile, from: u64) -> io::Result<()> {
        let Some(header) = live.header else {
            self.broken(live.number, "has no readable header", live.size.max(LARGEST_FILE));
            return Ok(());
        };
        let from = from.max(FIRST_WRITE);
        let bytes = live.read_from(disk, header, from)?;
        let mut offset = 0;
        while let Some(write) = format::find(&bytes, offset, header.seed, live.key.as_ref()) {
            self.skip((write.start - offset) as u64);
            offset = write.end;
            self.found(
                Position { file: live.number, offset: from + write.start as u64, write: write.number },
                write,
            )?;
        }
        self.skip(bytes.len().saturating_sub(offset) as u64);
        if live.size < header.size {
            self.broken(
                live.number,
                &format!("has {} of its {} bytes", live.size, header.size),
                header.size - live.size,
            );
        }
        Ok(())
    }

    fn found(&mut self, at: Position, write: Write) -> io::Result<()> {
        if let Some((earlier_at, earlier)) =
            self.undecided.take().filter(|(_, earlier)| earlier.number < write.number)
        {
            self.accept(earlier_at.file, earlier)?;
        }
        if write.number > self.next_number {
            let (first, last) = (self.next_number, write.number - 1);
            log::error!(
                "JetStream journal damage: writes {first} to {last}, in or before {}, are lost",
                Name::Journal(at.file)
            );
            self.lose(self.skipped.max(BLOCK as u64));
        }
        (self.skipped, self.file_is_broken) = (0, false);
        self.next_number = write.number;
        self.undecided = Some((at, write));
        Ok(())
    }

    fn accept(&mut self, file: u64, write: Write) -> io::Result<()> {
        self.next_number = write.number + 1;
        let Some(items) = write.items else {
            log::error!(
                "JetStream journal damage: write {} in {} is lost",
                write.number,
                Name::Journal(file)
            );
            self.lose((write.end - write.start) as u64);
            return Ok(());
        };
        items.into_iter().try_for_each(&mut self.deliver)
    }

    fn finish(&mut self, disk: &Disk) -> io::Result<()> {
        match self.undecided.take() {
            Some((at, write)) if self.file_is_broken => self.accept(at.file, write)?,
            Some((at, write)) if write.items.is_some() && write.bulk_is_whole => {
                write_again(disk, at, write.end - write.start)?;
                self.accept(at.file, write)?;
            }
            Some((at, write)) => log::warn!(
                "JetStream dropped the unfinished last write of its journal, number {} in {}",
                write.number,
                Name::Journal(at.file)
            ),
            None => {}
        }
        if self.file_is_broken {
            self.lose(self.skipped);
            // The gap in the numbers reports the loss again, if the next start comes before a checkpoint.
            self.next_number += 1;
        }
        Ok(())
    }
}

/// Every write but the last was synced before the next began. The last may be only in the page cache,
/// and it is about to be served. A sync alone would not do: after one that failed, it writes nothing.
fn write_again(disk: &Disk, at: Position, len: usize) -> io::Result<()> {
    let file = disk.open(Name::Journal(at.file), Mode::Existing)?;
    file.write_all_at(&file.read(at.offset, len)?, at.offset)?;
    file.sync()
}
