//! Brings a live journal file under the configured key.
//!
//! The copy replays as the original would: its first write is where the checkpoint expects it, and
//! writes keep their numbers, their flaws and the gaps between them.

use std::io;

use super::format::{self, FIRST_WRITE, Plan, Write};
use super::replay::LiveFile;
use crate::Disk;
use crate::crypto::Encryptor;
use crate::fs::{self, BLOCK, Mode};
use crate::header::{HEADER_LEN, Header, Layout};
use crate::name::Name;

impl LiveFile {
    /// What lies before `from` is not replayed, and is left out.
    pub fn convert(&mut self, disk: &Disk, from: u64) -> io::Result<()> {
        let name = Name::Journal(self.number);
        let Some(old) = self.header else {
            // Nothing in it can be replayed, but it may still show messages.
            return fs::write_zeroes(&*disk.open(name, Mode::Existing)?, self.size);
        };
        if disk.is_current(old.layout.mark) {
            return Ok(());
        }
        let (seed, mut encryptor) = (disk.random()?, disk.new_encryptor()?);
        let from = from.max(FIRST_WRITE);
        let (bytes, mut copy, mut offset) = (self.read_from(disk, old, from)?, vec![0; from as usize], 0);
        while let Some(write) = format::find(&bytes, offset, old.seed, self.key.as_ref()) {
            copy.resize(copy.len() + write.start - offset, 0);
            offset = write.end;
            copy_write(&write, seed, encryptor.as_mut(), &mut copy);
        }
        let size = (copy.len() + bytes.len().saturating_sub(offset)) as u64;
        let lacking = old.size.saturating_sub(self.size);
        let header = Header { seed, size: size + lacking, layout: Layout::of(encryptor.as_ref(), false) };
        for block in copy[..FIRST_WRITE as usize].chunks_mut(BLOCK) {
            block[..HEADER_LEN].copy_from_slice(&header.encode(name));
        }
        disk.replace(name, &copy, size)?;
        (self.size, self.header, self.key) = (size, Some(header), encryptor.map(|encryptor| encryptor.key));
        Ok(())
    }
}

fn copy_write(write: &Write, seed: u64, encryptor: Option<&mut Encryptor>, copy: &mut Vec<u8>) {
    let (items, start, mut plan) = (write.items.iter().flatten(), copy.len(), Plan::default());
    plan.fill(items.clone(), usize::MAX, encryptor.is_some());
    copy.resize(start + plan.len().max(write.end - write.start), 0);
    plan.encode(items, write.number, seed, encryptor, &mut copy[start..]);
    format::copy_flaws(write, seed, &mut copy[start..]);
}
