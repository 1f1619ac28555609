//! A publisher's cache of which subscriptions match a subject.
//!
//! Where wildcards make the end of a subject irrelevant, as with `_INBOX.abc.*`, one entry stands for all
//! such subjects. So a stream of replies or acks, each to a new subject, takes no lock and evicts nothing.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use gannet_subject::Rest;

use crate::account::Account;
use crate::remote::Remote;
use crate::subscription::{Group, Members, Subscription};

/// Entries that each stand for many subjects. They are searched in turn.
const WIDE_ENTRIES: usize = 4;
/// Entries for one subject each, found by its hash.
const EXACT_ENTRIES: usize = 256;
/// A longer list is freed rather than reused when its entry is replaced.
const KEPT_CAPACITY: usize = 64;

/// The subscriptions that match a subject.
#[derive(Default)]
pub(crate) struct Matches {
    pub plain: Vec<Arc<Subscription>>,
    /// None is empty, and no two have the same name.
    pub groups: Vec<Group>,
    /// Those of peers, if there are any. The other lists have none of them.
    pub remote: Option<Box<Remote>>,
}

pub(crate) fn group_name(group: &Group) -> &[u8] {
    &group[0].queue
}

impl Matches {
    #[inline]
    pub fn has_several(&self) -> bool {
        self.plain.len() + self.groups.len() > 1
    }

    /// Those of peers included.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        let members = self.groups.iter().flat_map(|group| group.iter());
        self.plain.iter().chain(members).chain(self.remote.iter().flat_map(|remote| &remote.subscriptions))
    }

    fn clear(&mut self) {
        self.plain.clear();
        self.groups.clear();
        self.remote = None;
        self.plain.shrink_to(KEPT_CAPACITY);
        self.groups.shrink_to(KEPT_CAPACITY);
    }

    #[inline]
    fn add(&mut self, members: &Members) {
        match members {
            Members::One(only) if only.remote().is_some() => self.add_remote(std::slice::from_ref(only)),
            Members::One(only) => self.plain.push(only.clone()),
            Members::Many(crowd) => {
                self.plain.extend_from_slice(&crowd.plain);
                self.groups.extend(crowd.groups.values().cloned());
                if !crowd.remote.is_empty() {
                    self.add_remote(&crowd.remote);
                }
            }
        }
    }

    #[inline(never)]
    fn add_remote(&mut self, subscriptions: &[Arc<Subscription>]) {
        self.remote.get_or_insert_default().subscriptions.extend(subscriptions.iter().cloned());
    }

    /// Members with the same queue name are one group, whatever their filters.
    fn merge_groups(&mut self) {
        self.groups.sort_by(|a, b| group_name(a).cmp(group_name(b)));
        self.groups.dedup_by(|later, first| {
            let is_same = group_name(later) == group_name(first);
            if is_same {
                Arc::make_mut(first).extend_from_slice(later);
            }
            is_same
        });
    }
}

#[derive(Default)]
struct Entry {
    /// 0, which no account has, while the entry is unused.
    generation: u64,
    prefix: Vec<u8>,
    rest: Rest,
    matches: Matches,
}

impl Entry {
    #[inline(always)]
    fn holds_for(&self, generation: u64, subject: &[u8]) -> bool {
        let Some((start, rest)) = subject.split_at_checked(self.prefix.len()) else { return false };
        self.generation == generation && same_bytes(start, &self.prefix) && self.rest.admits(rest)
    }
}

/// Compares slices of equal length. Subjects are short and differ near their ends, so this beats `memcmp`.
#[inline(always)]
pub(crate) fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    if let (Some(end_of_a), Some(end_of_b)) = (a.last_chunk::<8>(), b.last_chunk::<8>()) {
        return end_of_a == end_of_b
            && a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).all(|(a, b)| a == b);
    }
    if let (Some(end_of_a), Some(end_of_b)) = (a.last_chunk::<4>(), b.last_chunk::<4>()) {
        return end_of_a == end_of_b && a.first_chunk::<4>() == b.first_chunk::<4>();
    }
    a.iter().zip(b).all(|(a, b)| a == b)
}

pub(crate) struct MatchCache {
    /// The wide entries, then the exact ones.
    entries: Vec<Entry>,
    last_used: usize,
    last_wide_written: usize,
    /// Filled by a miss, then swapped with the entry that it replaces.
    spare: Entry,
    hasher: RandomState,
}

impl Default for MatchCache {
    fn default() -> Self {
        let entries = std::iter::repeat_with(Entry::default).take(WIDE_ENTRIES + EXACT_ENTRIES).collect();
        Self {
            entries,
            last_used: 0,
            last_wide_written: 0,
            spare: Entry::default(),
            hasher: RandomState::default(),
        }
    }
}

impl MatchCache {
    #[inline(always)]
    pub fn get(&mut self, account: &Account, subject: &[u8]) -> &Matches {
        let generation = account.generation();
        if !self.entries[self.last_used].holds_for(generation, subject) {
            self.last_used = self.find_or_load(account, generation, subject);
        }
        &self.entries[self.last_used].matches
    }

    fn find_or_load(&mut self, account: &Account, generation: u64, subject: &[u8]) -> usize {
        for (index, entry) in self.entries[..WIDE_ENTRIES].iter().enumerate() {
            if index != self.last_used && entry.holds_for(generation, subject) {
                return index;
            }
        }
        let exact = WIDE_ENTRIES + self.hasher.hash_one(subject) as usize % EXACT_ENTRIES;
        if self.entries[exact].holds_for(generation, subject) {
            return exact;
        }
        self.spare.load(account, subject);
        let index = if self.spare.rest == Rest::Nothing {
            exact
        } else {
            self.last_wide_written = (self.last_wide_written + 1) % WIDE_ENTRIES;
            self.last_wide_written
        };
        std::mem::swap(&mut self.entries[index], &mut self.spare);
        self.spare.matches.clear();
        index
    }
}

impl Entry {
    /// Its matches must be empty.
    fn load(&mut self, account: &Account, subject: &[u8]) {
        let (generation, reach) = account.visit_matches(subject, |members| self.matches.add(members));
        if self.matches.groups.len() > 1 {
            self.matches.merge_groups();
        }
        if let Some(remote) = &mut self.matches.remote {
            remote.arrange(&self.matches.groups);
        }
        (self.generation, self.rest) = (generation, reach.rest);
        self.prefix.clear();
        self.prefix.extend_from_slice(&subject[..reach.prefix]);
    }
}

#[test]
fn a_difference_is_found_at_every_position_of_every_length() {
    for length in 0..40 {
        let original = vec![b'a'; length];
        assert!(same_bytes(&original, &original));
        for position in 0..length {
            let mut changed = original.clone();
            changed[position] = b'b';
            assert!(!same_bytes(&original, &changed), "byte {position} of {length}");
        }
    }
}
