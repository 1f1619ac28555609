//! The message ids of the duplicate window.

use std::collections::VecDeque;
use std::io;

use gannet_store::{GroupId, decode_next, encode_onto};
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

/// The first byte of the checkpoint parts that hold ids.
pub(super) const IDS_PART: u8 = 1;
const IDS_IN_A_PART: usize = 8192;

/// Stands for an id, so that each costs the same however long it is. 128 bits do not collide by
/// chance, and the seed is unknown to clients.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct IdHash([u8; 16]);

impl IdHash {
    pub fn of(id: &[u8], group: GroupId) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128_with_seed(id, group.0).to_le_bytes())
    }

    fn short(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub id: IdHash,
    pub seq: u64,
    pub time: i64,
}

#[derive(Default)]
pub(crate) struct Ids {
    oldest_first: VecDeque<Seen>,
    /// Each id's place in the queue, counted from the first that was ever in it.
    places: HashTable<u64>,
    expired: u64,
    /// Ids before this place are in a checkpoint.
    saved: u64,
}

impl Ids {
    pub fn len(&self) -> usize {
        self.oldest_first.len()
    }

    pub fn get(&self, id: IdHash) -> Option<Seen> {
        let seen = |&place: &u64| self.oldest_first[(place - self.expired) as usize];
        self.places.find(id.short(), |place| seen(place).id == id).map(seen)
    }

    pub fn newest_time(&self) -> Option<i64> {
        self.oldest_first.back().map(|seen| seen.time)
    }

    pub fn insert(&mut self, seen: Seen) {
        let Self { oldest_first, places, expired, .. } = self;
        let place = *expired + oldest_first.len() as u64;
        oldest_first.push_back(seen);
        let id_at = |&place: &u64| oldest_first[(place - *expired) as usize].id;
        places
            .entry(seen.id.short(), |other| id_at(other) == seen.id, |other| id_at(other).short())
            .insert(place);
    }

    /// Forgets the ids that were seen at or before `time`.
    pub fn expire(&mut self, time: i64) {
        while let Some(seen) = self.oldest_first.pop_front_if(|seen| seen.time <= time) {
            if let Ok(entry) = self.places.find_entry(seen.id.short(), |&place| place == self.expired) {
                entry.remove();
            }
            self.expired += 1;
            if self.oldest_first.is_empty() {
                (self.oldest_first, self.places) = Default::default();
            }
        }
    }

    pub fn saved_size(&self) -> usize {
        self.len() * size_of::<Seen>()
    }

    /// The ids that came since the last call, or all of them.
    pub fn save(&mut self, everything: bool) -> Vec<Vec<u8>> {
        let from = if everything { 0 } else { self.saved.saturating_sub(self.expired) as usize };
        self.saved = self.expired + self.len() as u64;
        self.parts(from)
    }

    /// All but the oldest `from`.
    pub fn parts(&self, from: usize) -> Vec<Vec<u8>> {
        let part = |start: usize| {
            let ids = self.oldest_first.range(start..).take(IDS_IN_A_PART);
            ids.fold(vec![IDS_PART], |part, seen| encode_onto(seen, part))
        };
        (from..self.len()).step_by(IDS_IN_A_PART).map(part).collect()
    }

    /// Takes in the ids of a saved part that were seen after `time`.
    pub fn load(&mut self, mut part: &[u8], time: i64) -> io::Result<()> {
        while !part.is_empty() {
            let seen: Seen = decode_next(&mut part)?;
            if seen.time > time {
                self.insert(seen);
            }
        }
        self.saved = self.len() as u64;
        Ok(())
    }
}
