//! The checkpoint log: frames appended to two identical files. Frames count once a commit follows them.
//!
//! A frame is its length, a checksum seeded by the file and the offset, a kind, a group and a body.
//! The first copy is synced before the second is written, so a torn append shows in one copy only.
//! In an encrypted log each body is encrypted, and is bound to its frame's offset, kind and group.

use std::collections::BTreeMap;
use std::io;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::GroupCheckpoint;
use crate::crypto::{self, Encryptor, FileKey, KeyMark};
use crate::fs::{File, Mode};
use crate::header::{HEADER_LEN, Header, Layout};
use crate::journal::Position;
use crate::name::Name;
use crate::{Disk, GroupId, OpenError, checksum, decode, encode};

const FRAME_HEAD: usize = 4 + 4 + 1 + 8;
/// The most that a frame adds to its body.
pub(super) const FRAME_OVERHEAD: usize = FRAME_HEAD + crypto::OVERHEAD;
const HEAD: u8 = 1;
const PART: u8 = 2;
const CLEAR_PARTS: u8 = 3;
const COMMIT: u8 = 4;
const BUFFER: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Commit {
    #[serde(with = "postcard::fixint::le")]
    pub store_id: u64,
    /// Recovery replays the journal from here.
    pub position: Position,
    /// Groups that are gone, but may still have entries behind that position.
    pub deleted: Vec<GroupId>,
    /// How often the key or the cipher has changed.
    pub key_changes: u64,
    /// Other files may not have followed the last change yet.
    pub is_converting: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Place {
    offset: u64,
    len: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Places {
    pub head: Option<Place>,
    pub parts: Vec<Place>,
}

type Listed = (u8, GroupId, Place);

pub(crate) struct CheckpointLog {
    generation: u64,
    seed: u64,
    key: Option<FileKey>,
    copies: [Option<Box<dyn File>>; 2],
    /// Where the last checkpoint starts, and where its commit does.
    last: (u64, u64),
    end: u64,
    /// An append has failed, and may have left some of its bytes behind `end`.
    may_be_torn: bool,
    pub groups: BTreeMap<GroupId, Places>,
    pub commit: Commit,
}

fn name(generation: u64, copy: usize) -> Name {
    Name::Checkpoints { generation, copy: copy as u64 }
}

fn context(offset: u64, frame: &[u8]) -> Vec<u8> {
    [&offset.to_le_bytes(), &frame[8..FRAME_HEAD]].concat()
}

impl CheckpointLog {
    /// Reads a generation and changes nothing. `None` if it has no commit.
    pub fn open(disk: &Disk, generation: u64) -> Result<Option<Self>, OpenError> {
        let copies = [disk.open_if_present(name(generation, 0))?, disk.open_if_present(name(generation, 1))?];
        let mut header = None;
        for (copy, file) in copies.iter().enumerate() {
            let bytes = file.as_ref().map_or(Ok(Vec::new()), |file| file.read(0, HEADER_LEN))?;
            header = header.or(Header::decode(&bytes, name(generation, copy))?);
        }
        let Some(header) = header else { return Ok(None) };
        let mut log = Self { seed: header.seed, copies, ..Self::blank(generation, 0) };
        let (mut offset, mut listed, mut frame) = (log.end, Vec::new(), Vec::new());
        while log.read_frame(offset, &mut frame)? {
            let (kind, group) = (frame[8], GroupId((&frame[9..]).get_u64_le()));
            listed.push((kind, group, Place { offset, len: frame.len() as u64 }));
            offset += frame.len() as u64;
            if kind == COMMIT {
                // Only now, since a generation that was never finished needs no key.
                if log.key.is_none() {
                    log.key = disk.key_for(header.layout.mark, name(generation, 0))?;
                }
                let commit = decode(&log.body_of(frame.clone(), offset - frame.len() as u64)?)?;
                log.adopt(std::mem::take(&mut listed), commit, offset);
            }
        }
        // A copy that is shorter has been cut off, and does not show that the rest of the other was torn.
        let mut one_ends_here = false;
        for file in log.copies.iter().flatten() {
            one_ends_here |= file.size()? == log.end;
        }
        match (log.end > HEADER_LEN as u64, one_ends_here) {
            (false, _) => Ok(None),
            (true, true) => Ok(Some(log)),
            (true, false) => Err(OpenError::CheckpointsDamaged(format!(
                "no copy of {} can be read at byte {offset}",
                name(generation, 0)
            ))),
        }
    }

    /// A log without files. [`CheckpointLog::rewrite`] makes them.
    pub fn blank(generation: u64, store_id: u64) -> Self {
        let commit = Commit {
            store_id,
            position: Position { file: 1, offset: 0, write: 1 },
            deleted: Vec::new(),
            key_changes: 0,
            is_converting: false,
        };
        Self {
            generation,
            seed: 0,
            key: None,
            copies: [None, None],
            last: (0, 0),
            end: HEADER_LEN as u64,
            may_be_torn: false,
            groups: BTreeMap::new(),
            commit,
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn mark(&self) -> Option<KeyMark> {
        self.key.as_ref().map(|key| key.mark)
    }

    fn adopt(&mut self, listed: Vec<Listed>, commit: Commit, end: u64) {
        for (kind, group, place) in listed {
            match kind {
                COMMIT => self.last = (self.end, place.offset),
                HEAD => self.groups.entry(group).or_default().head = Some(place),
                PART => self.groups.entry(group).or_default().parts.push(place),
                CLEAR_PARTS => self.groups.entry(group).or_default().parts.clear(),
                _ => {}
            }
        }
        for group in &commit.deleted {
            self.groups.remove(group);
        }
        (self.commit, self.end) = (commit, end);
    }

    /// Reads the frame at `offset` from whichever copy has it whole.
    fn read_frame(&self, offset: u64, frame: &mut Vec<u8>) -> io::Result<bool> {
        let mut outcome = Ok(false);
        for file in self.copies.iter().flatten() {
            match self.read_copy(&**file, offset, frame) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn read_copy(&self, file: &dyn File, offset: u64, frame: &mut Vec<u8>) -> io::Result<bool> {
        file.read_into(frame, offset, 4)?;
        let len = frame.as_slice().try_get_u32_le().unwrap_or(0) as usize;
        if len < FRAME_HEAD || offset + len as u64 > file.size()? {
            return Ok(false);
        }
        file.read_into(frame, offset, len)?;
        Ok(frame.len() == len && (&frame[4..]).get_u32_le() == checksum(&frame[8..], self.seed ^ offset))
    }

    /// The body of a head or a part.
    pub fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        let mut frame = Vec::new();
        if !self.read_frame(place.offset, &mut frame)? {
            let text =
                format!("no copy of {} can be read at byte {}", name(self.generation, 0), place.offset);
            return Err(io::Error::new(io::ErrorKind::InvalidData, text));
        }
        self.body_of(frame, place.offset)
    }

    fn body_of(&self, mut frame: Vec<u8>, offset: u64) -> io::Result<Vec<u8>> {
        let Some(key) = &self.key else { return Ok(frame.split_off(FRAME_HEAD)) };
        let mut body = Vec::new();
        if !key.decrypt(&frame[FRAME_HEAD..], &context(offset, &frame), &mut body) {
            let name = name(self.generation, 0);
            let text = format!("{name} was altered at byte {offset}. Restore the folder from a backup");
            return Err(io::Error::new(io::ErrorKind::InvalidData, text));
        }
        Ok(body)
    }

    /// Cuts off a torn append, and syncs what was read.
    pub fn settle(&mut self, disk: &Disk) -> io::Result<()> {
        for copy in 0..2 {
            // Even a second copy of zeroes tells a torn append to the first from damage.
            if self.copies[copy].is_none() {
                self.copies[copy] = Some(disk.open(name(self.generation, copy), Mode::Create)?);
            }
        }
        for (copy, file) in self.copies.iter().flatten().enumerate() {
            if !self.read_copy(&**file, self.last.1, &mut Vec::new())? {
                let name = name(self.generation, copy);
                log::warn!("JetStream found {name} damaged or unfinished, and uses its other copy");
                self.write_last_again()?;
            }
            if file.size()? != self.end {
                file.truncate(self.end)?;
            }
        }
        self.copies.iter().flatten().try_for_each(|file| file.sync())
    }

    /// A checkpoint that never reached the second copy may have failed its sync in the first, and be
    /// only in the page cache, where no later sync would find it.
    fn write_last_again(&self) -> io::Result<()> {
        let start = if self.last.0 == HEADER_LEN as u64 { 0 } else { self.last.0 };
        for file in self.copies.iter().flatten() {
            for offset in (start..self.end).step_by(BUFFER) {
                file.write_all_at(&file.read(offset, BUFFER.min((self.end - offset) as usize))?, offset)?;
            }
        }
        Ok(())
    }

    /// Whether both copies are there, and the same.
    pub fn copies_agree(&self) -> bool {
        let [Some(first), Some(second)] = &self.copies else { return false };
        (0..self.end).step_by(BUFFER).all(|offset| {
            let len = BUFFER.min((self.end - offset) as usize);
            matches!((first.read(offset, len), second.read(offset, len)), (Ok(a), Ok(b)) if a == b)
        })
    }

    /// The bytes that a rewrite would keep.
    pub fn needed_bytes(&self) -> u64 {
        self.groups
            .values()
            .flat_map(|group| group.head.iter().chain(&group.parts))
            .map(|place| place.len)
            .sum()
    }

    /// The bytes that a rewrite would drop.
    pub fn garbage(&self) -> u64 {
        self.end - self.needed_bytes()
    }

    /// Appends a checkpoint to both copies. After an error, call it again with the same checkpoint:
    /// everything is written anew, so no failed sync is trusted.
    pub fn append(&mut self, disk: &Disk, groups: &[GroupCheckpoint], commit: &Commit) -> io::Result<()> {
        let encryptor = self.key.clone().map(|key| Encryptor::new(disk, key)).transpose()?;
        if std::mem::replace(&mut self.may_be_torn, true)
            && let (Some(_), Some(second)) = (&encryptor, &self.copies[1])
        {
            // With new nonces the bytes differ from the last attempt's, so a crash could tear the first
            // copy while the second is still torn. That would look like damage.
            second.truncate(self.end)?;
            second.sync()?;
        }
        let mut written = None;
        for file in self.copies.iter().flatten() {
            let mut out = Appender::new(&**file, self.seed, encryptor.as_ref(), self.end);
            for checkpoint in groups {
                if checkpoint.replaces_parts {
                    out.frame(CLEAR_PARTS, checkpoint.group, &[])?;
                }
                checkpoint.parts.iter().try_for_each(|part| out.frame(PART, checkpoint.group, part))?;
                out.frame(HEAD, checkpoint.group, &checkpoint.head)?;
            }
            written = Some(out.commit(commit)?);
        }
        let (listed, end) = written.ok_or_else(|| io::Error::other("the checkpoint log has no files"))?;
        self.adopt(listed, commit.clone(), end);
        self.may_be_torn = false;
        Ok(())
    }

    /// Copies what is still needed into the next generation, under the configured key, and removes this one.
    pub fn rewrite(&mut self, disk: &Disk) -> io::Result<()> {
        let mut next =
            Self { seed: disk.random()?, ..Self::blank(self.generation + 1, self.commit.store_id) };
        if let Err(error) = self.copy_into(&mut next, disk) {
            return next.remove(disk).and(Err(error));
        }
        let old = std::mem::replace(self, next).generation;
        (0..2).for_each(|copy| disk.discard(name(old, copy)));
        Ok(())
    }

    /// Removes what a failed [`CheckpointLog::rewrite`] may have left. Recovery prefers the newer
    /// generation, so that must be gone, and the folder synced, before this one grows again.
    pub fn remove_successor(&self, disk: &Disk) -> io::Result<()> {
        Self::blank(self.generation + 1, 0).remove(disk)
    }

    fn remove(&self, disk: &Disk) -> io::Result<()> {
        (0..2).rev().try_for_each(|copy| disk.remove(name(self.generation, copy)))
    }

    fn copy_into(&self, next: &mut Self, disk: &Disk) -> io::Result<()> {
        let (mut written, encryptor) = ((Vec::new(), 0), disk.new_encryptor()?);
        let header = Header { seed: next.seed, size: 0, layout: Layout::of(encryptor.as_ref(), false) };
        for copy in 0..2 {
            let name = name(next.generation, copy);
            let file = disk.open(name, Mode::Create)?;
            let mut out = Appender::new(&*file, next.seed, encryptor.as_ref(), 0);
            out.buffer.extend(header.encode(name));
            for (&group, places) in &self.groups {
                places.parts.iter().try_for_each(|&part| out.frame(PART, group, &self.read(part)?))?;
                places.head.iter().try_for_each(|&head| out.frame(HEAD, group, &self.read(head)?))?;
            }
            written = out.commit(&self.commit)?;
            next.copies[copy] = Some(file);
        }
        disk.folder.sync()?;
        next.key = encryptor.map(|encryptor| encryptor.key);
        next.adopt(written.0, self.commit.clone(), written.1);
        Ok(())
    }
}

struct Appender<'a> {
    file: &'a dyn File,
    seed: u64,
    encryptor: Option<Encryptor>,
    /// Where the buffer goes.
    offset: u64,
    buffer: Vec<u8>,
    listed: Vec<Listed>,
}

impl<'a> Appender<'a> {
    /// Both copies get the same frames, and must come out the same.
    fn new(file: &'a dyn File, seed: u64, encryptor: Option<&Encryptor>, offset: u64) -> Self {
        Self {
            file,
            seed,
            encryptor: encryptor.map(Encryptor::twin),
            offset,
            buffer: Vec::new(),
            listed: Vec::new(),
        }
    }

    fn frame(&mut self, kind: u8, group: GroupId, body: &[u8]) -> io::Result<()> {
        let overhead = if self.encryptor.is_some() { FRAME_OVERHEAD } else { FRAME_HEAD };
        let len = u32::try_from(overhead + body.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let (start, buffer) = (self.buffer.len(), &mut self.buffer);
        let offset = self.offset + start as u64;
        buffer.put_u32_le(len);
        buffer.put_u32_le(0);
        buffer.put_u8(kind);
        buffer.put_u64_le(group.0);
        match &mut self.encryptor {
            Some(encryptor) => encryptor.encrypt(body, &context(offset, &buffer[start..]), buffer),
            None => buffer.put_slice(body),
        }
        let sum = checksum(&buffer[start + 8..], self.seed ^ offset);
        buffer[start + 4..start + 8].copy_from_slice(&sum.to_le_bytes());
        self.listed.push((kind, group, Place { offset, len: len.into() }));
        if self.buffer.len() >= BUFFER { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.buffer, self.offset)?;
        self.offset += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn commit(mut self, commit: &Commit) -> io::Result<(Vec<Listed>, u64)> {
        self.frame(COMMIT, GroupId(0), &encode(commit))?;
        self.flush()?;
        self.file.sync()?;
        Ok((self.listed, self.offset))
    }
}
