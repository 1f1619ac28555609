//! A message log's share of its group's checkpoint.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::MessageLog;
use super::segment::Segment;
use super::tail::Growing;
use crate::{Disk, FileChanges, GroupId, Recovery, decode, encode, fs};

/// The first byte of the checkpoint parts that hold the subject index.
const SUBJECTS_PART: u8 = 0;

#[derive(Serialize, Deserialize)]
struct Head<S> {
    segments: S,
    /// The last segment still grows.
    has_tail: bool,
    last_file: u64,
    last_seq: u64,
    last_time: i64,
    compresses: bool,
    /// The store's count then. If that has risen, the segments' layouts and lengths may be out of date.
    key_changes: u64,
}

/// What a checkpoint must hold of a message log.
pub struct SavedMessages {
    pub head: Bytes,
    /// Each starts with a zero. The owner's own parts must start with another byte.
    pub parts: Vec<Vec<u8>>,
    /// The parts are the whole index, and replace the earlier ones.
    pub is_whole: bool,
    pub files: FileChanges,
}

impl MessageLog {
    /// Roughly the size of the parts, if all were saved.
    pub fn saved_size(&self) -> usize {
        self.subjects.saved_size()
    }

    /// Hands over what changed since the last call, or everything. It must reach a checkpoint.
    /// A log in memory has nothing to hand over, and gives what an empty log would.
    pub fn save(&mut self, everything: bool) -> io::Result<SavedMessages> {
        if self.is_in_memory {
            return Self::new(self.disk.clone(), self.group).save(true);
        }
        if self.flush().as_ref().is_err_and(fs::is_full) {
            // Replay appends without reservations, and only this checkpoint can give space back.
            self.disk.spend_reserve();
        }
        self.flush()?;
        let mut files = std::mem::take(&mut self.files);
        for segment in &mut self.segments {
            if segment.saved_len < segment.len {
                files.unsynced.push(segment.unsynced(self.group));
                segment.saved_len = segment.len;
            }
            segment.live.optimize();
        }
        let Self { last_file, last_seq, last_time, compresses, .. } = *self;
        let key_changes = self.disk.key_changes.load(Ordering::Relaxed);
        let head = Head {
            segments: &self.segments,
            has_tail: self.tail.is_some(),
            last_file,
            last_seq,
            last_time,
            compresses,
            key_changes,
        };
        let is_whole = std::mem::take(&mut self.subjects_replaced) || everything;
        Ok(SavedMessages {
            head: encode(&head).into(),
            parts: self.subjects.save(is_whole, SUBJECTS_PART),
            is_whole,
            files,
        })
    }

    /// The log as its checkpoint has it. `each_part` is shown every part, since some are its owner's.
    pub fn restore(
        disk: Arc<Disk>,
        recovery: &mut Recovery,
        group: GroupId,
        head: &[u8],
        mut each_part: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let Head::<VecDeque<Segment>> {
            segments,
            has_tail,
            last_file,
            last_seq,
            last_time,
            compresses,
            key_changes,
        } = decode(head)?;
        let mut log = Self { segments, last_file, last_seq, last_time, compresses, ..Self::new(disk, group) };
        for segment in &mut log.segments {
            segment.saved_len = segment.len;
            log.count += segment.live.len();
            log.bytes += segment.live_bytes;
        }
        for part in recovery.parts(group) {
            let part = part?;
            if let [SUBJECTS_PART, piece @ ..] = &part[..] {
                log.subjects.load(piece)?;
            }
            each_part(&part)?;
        }
        log.subjects.finish_loading();
        let mut named: Vec<u64> = log.segments.iter().map(|segment| segment.file).collect();
        named.sort_unstable();
        recovery.keep_only(group, |file| named.binary_search(&file).is_ok())?;
        let ends_in_copy = key_changes != log.disk.key_changes.load(Ordering::Relaxed) && log.convert()?;
        match log.segments.back().filter(|_| has_tail) {
            Some(_) if ends_in_copy => log.drop_if_empty(log.segments.len() - 1),
            Some(last) => log.tail = Some(Growing::resume(&log.disk, group, last)?),
            None => {}
        }
        Ok(log)
    }
}
