//! The subject index: for each subject with messages, how many there are and where.

use std::hash::BuildHasher;
use std::io;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{decode_next, encode_onto};

/// Stands for a subject while it has messages. Afterwards it may be given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubjectId(u32);

impl SubjectId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A subject's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    /// None of them lies before this sequence. It need not be one of them.
    pub first: u64,
    /// None of them lies behind this sequence.
    pub last: u64,
    /// `last` is one of them.
    pub last_is_exact: bool,
}

impl Tally {
    /// With a message that is newer than all others.
    fn with(self, seq: u64) -> Self {
        let first = if self.count == 0 { seq } else { self.first };
        Self { count: self.count + 1, first, last: seq, last_is_exact: true }
    }

    /// With one of its messages removed.
    pub(super) fn without(self, seq: u64) -> Self {
        Self {
            count: self.count.saturating_sub(1),
            first: self.first + u64::from(self.first == seq),
            last: self.last - u64::from(self.last == seq),
            last_is_exact: self.last_is_exact && self.last != seq,
        }
    }
}

/// What a message log needs of an index, wherever that is kept.
pub trait SubjectIndex {
    /// The number of subjects with messages.
    fn count(&self) -> usize;
    fn find(&self, subject: &[u8]) -> Option<SubjectId>;
    /// Empty if the id stands for nothing.
    fn name(&self, id: SubjectId) -> &[u8];
    fn tally(&self, id: SubjectId) -> Tally;
    fn iter(&self) -> impl Iterator<Item = (SubjectId, &[u8], Tally)>;
    /// Counts a message that is newer than all others.
    fn add(&mut self, subject: &[u8], seq: u64) -> SubjectId;
    /// A count of 0 forgets the subject.
    fn set(&mut self, id: SubjectId, tally: Tally);
    /// Whether new subjects can still be added.
    fn has_room(&self) -> bool;
}

/// Names start at multiples of this, so that 32 bits reach 16 GiB of them.
const NAME_UNIT: usize = 4;
const MOST_NAME_BYTES: usize = 15 << 30;
/// About what a subject takes in a checkpoint, besides its name.
pub(super) const SAVED_ENTRY: usize = 12;
const SAVED_PIECE: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The count, and above it whether `last` is exact.
    count_and_exact: u64,
    first: u64,
    last: u64,
    name_at: u32,
    name_len: u16,
    is_unsaved: bool,
    name_is_saved: bool,
}

impl Entry {
    const EXACT: u64 = 1 << 63;

    fn tally(&self) -> Tally {
        let (count, last_is_exact) =
            (self.count_and_exact & !Self::EXACT, self.count_and_exact >= Self::EXACT);
        Tally { count, first: self.first, last: self.last, last_is_exact }
    }

    fn set(&mut self, tally: Tally) {
        self.count_and_exact =
            tally.count | if tally.last_is_exact && tally.count > 0 { Self::EXACT } else { 0 };
        (self.first, self.last) = (tally.first, tally.last);
    }

    fn name<'a>(&self, names: &'a [u8]) -> &'a [u8] {
        &names[self.name_at as usize * NAME_UNIT..][..usize::from(self.name_len)]
    }
}

/// The index in memory: about 40 bytes and the name for each subject.
#[derive(Default)]
pub(super) struct MemoryIndex {
    entries: Vec<Entry>,
    names: Vec<u8>,
    unused_name_bytes: usize,
    by_name: HashTable<u32>,
    hasher: RandomState,
    vacant: Vec<u32>,
    unsaved: Vec<u32>,
}

impl SubjectIndex for MemoryIndex {
    fn count(&self) -> usize {
        self.by_name.len()
    }

    fn find(&self, subject: &[u8]) -> Option<SubjectId> {
        self.find_hashed(self.hasher.hash_one(subject), subject)
    }

    fn name(&self, id: SubjectId) -> &[u8] {
        self.entries[id.0 as usize].name(&self.names)
    }

    fn tally(&self, id: SubjectId) -> Tally {
        self.entries[id.0 as usize].tally()
    }

    fn iter(&self) -> impl Iterator<Item = (SubjectId, &[u8], Tally)> {
        let used = (0..).zip(&self.entries).filter(|(_, entry)| entry.tally().count > 0);
        used.map(|(id, entry)| (SubjectId(id), entry.name(&self.names), entry.tally()))
    }

    fn add(&mut self, subject: &[u8], seq: u64) -> SubjectId {
        let hash = self.hasher.hash_one(subject);
        let id = self.find_hashed(hash, subject).unwrap_or_else(|| {
            let id = self.vacant.pop().unwrap_or_else(|| {
                self.entries.push(Entry::default());
                self.entries.len() as u32 - 1
            });
            self.store_name(id, subject);
            self.link(hash, id);
            SubjectId(id)
        });
        let entry = self.touch(id);
        entry.set(entry.tally().with(seq));
        id
    }

    fn set(&mut self, id: SubjectId, tally: Tally) {
        if self.tally(id).count == 0 {
            return;
        }
        self.touch(id).set(tally);
        if tally.count == 0 {
            if let Ok(link) =
                self.by_name.find_entry(self.hasher.hash_one(self.name(id)), |&other| other == id.0)
            {
                link.remove();
            }
            self.drop_name(id.0);
            self.vacant.push(id.0);
        }
    }

    fn has_room(&self) -> bool {
        self.names.len() < MOST_NAME_BYTES
    }
}

impl MemoryIndex {
    fn find_hashed(&self, hash: u64, subject: &[u8]) -> Option<SubjectId> {
        self.by_name.find(hash, |&id| self.name(SubjectId(id)) == subject).map(|&id| SubjectId(id))
    }

    fn link(&mut self, hash: u64, id: u32) {
        if self.by_name.len() == self.by_name.capacity() {
            self.relink(2 * self.by_name.len() + 1);
        }
        let Self { by_name, entries, names, hasher, .. } = self;
        by_name.insert_unique(hash, id, |&id| hasher.hash_one(entries[id as usize].name(names)));
    }

    /// Builds the table anew in the order of the entries, which reads memory in order. Growing by
    /// itself, it would visit them at random.
    fn relink(&mut self, capacity: usize) {
        let Self { by_name, entries, names, hasher, .. } = self;
        *by_name = HashTable::with_capacity(capacity);
        let hash = |&id: &u32| hasher.hash_one(entries[id as usize].name(names));
        for (id, _) in (0..).zip(entries.iter()).filter(|(_, entry)| entry.tally().count > 0) {
            by_name.insert_unique(hash(&id), id, hash);
        }
    }

    fn touch(&mut self, id: SubjectId) -> &mut Entry {
        let entry = &mut self.entries[id.0 as usize];
        if !std::mem::replace(&mut entry.is_unsaved, true) {
            self.unsaved.push(id.0);
        }
        entry
    }

    fn store_name(&mut self, id: u32, name: &[u8]) {
        let entry = &mut self.entries[id as usize];
        (entry.name_at, entry.name_len) = (push_name(&mut self.names, name), name.len() as u16);
        entry.name_is_saved = false;
    }

    fn drop_name(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        self.unused_name_bytes += usize::from(entry.name_len).next_multiple_of(NAME_UNIT);
        (entry.name_at, entry.name_len) = (0, 0);
        // Packing visits every entry, so it waits until that is paid for.
        if self.unused_name_bytes > (self.names.len() / 2).max(self.entries.len()).max(4096) {
            let mut packed = Vec::with_capacity(self.names.len() - self.unused_name_bytes);
            for entry in self.entries.iter_mut().filter(|entry| entry.name_len > 0) {
                entry.name_at = push_name(&mut packed, entry.name(&self.names));
            }
            (self.names, self.unused_name_bytes) = (packed, 0);
        }
    }

    /// Roughly what saving everything would take.
    pub fn saved_size(&self) -> usize {
        self.names.len() - self.unused_name_bytes + SAVED_ENTRY * self.count()
    }

    /// The entries that changed since the last call, or all of them, in pieces that start with `tag`.
    pub fn save(&mut self, everything: bool, tag: u8) -> Vec<Vec<u8>> {
        let changed = std::mem::take(&mut self.unsaved);
        changed.iter().for_each(|&id| self.entries[id as usize].is_unsaved = false);
        let ids = if everything { self.iter().map(|(id, ..)| id.0).collect() } else { changed };
        let mut pieces: Vec<Vec<u8>> = Vec::new();
        for id in ids {
            let entry = &mut self.entries[id as usize];
            let known = std::mem::replace(&mut entry.name_is_saved, true) && !everything;
            let name = Name(if known { &[] } else { entry.name(&self.names) });
            let Tally { count, first, last, last_is_exact } = entry.tally();
            let count = count << 1 | u64::from(last_is_exact);
            let piece = pieces.pop_if(|piece| piece.len() < SAVED_PIECE).unwrap_or_else(|| vec![tag]);
            pieces.push(encode_onto(&(id, count, first, last.wrapping_sub(first), name), piece));
        }
        pieces
    }

    /// Takes in one saved piece, without its tag. [`MemoryIndex::finish_loading`] follows the last.
    pub fn load(&mut self, mut piece: &[u8]) -> io::Result<()> {
        while !piece.is_empty() {
            let (id, count, first, span, name): (u32, u64, u64, u64, &[u8]) = decode_next(&mut piece)?;
            if id as usize >= self.entries.len() {
                self.entries.resize(id as usize + 1, Entry::default());
            }
            if count >> 1 == 0 || !name.is_empty() {
                self.drop_name(id);
            }
            if !name.is_empty() {
                self.store_name(id, name);
            }
            let entry = &mut self.entries[id as usize];
            entry.set(Tally {
                count: count >> 1,
                first,
                last: first.wrapping_add(span),
                last_is_exact: count & 1 == 1,
            });
            entry.name_is_saved = true;
        }
        Ok(())
    }

    pub fn finish_loading(&mut self) {
        self.vacant = (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.tally().count == 0)
            .map(|(id, _)| id)
            .collect();
        self.relink(self.entries.len() - self.vacant.len());
    }

    /// Replaces every tally. Ids stay, since cached tables hold them.
    pub fn adopt(&mut self, recount: &Recount) {
        for id in (0..self.entries.len() as u32).map(SubjectId) {
            let tally = recount.0.get(id.0 as usize).copied().unwrap_or_default();
            if tally != self.tally(id) {
                self.set(id, tally);
            }
        }
    }
}

/// Tallies that are made anew from the messages, oldest first.
#[derive(Default)]
pub(super) struct Recount(Vec<Tally>);

impl Recount {
    pub fn add(&mut self, id: SubjectId, seq: u64) {
        self.0.resize(self.0.len().max(id.0 as usize + 1), Tally::default());
        let tally = &mut self.0[id.0 as usize];
        *tally = tally.with(seq);
    }
}

fn push_name(names: &mut Vec<u8>, name: &[u8]) -> u32 {
    let at = names.len() / NAME_UNIT;
    names.extend_from_slice(name);
    names.resize(names.len().next_multiple_of(NAME_UNIT), 0);
    at as u32
}

/// Serialises as one copy, where a slice would go byte by byte.
struct Name<'a>(&'a [u8]);

impl serde::Serialize for Name<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
