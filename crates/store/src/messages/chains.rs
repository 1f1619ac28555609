//! Finds a subject's oldest message in one table without a scan, for about six bytes a slot.

use roaring::RoaringBitmap;

use super::SubjectId;
use super::segment::Slot;

const END: u32 = u32::MAX;
const SLOTS_PER_CHAIN: usize = 4;

/// Links a table's slots, oldest first, into chains. All slots of one subject are in the same chain.
#[derive(Default)]
pub(super) struct Chains {
    /// Each chain's first and last slot. Their number is a power of two.
    ends: Vec<(u32, u32)>,
    /// For each slot, the next in its chain.
    next: Vec<u32>,
}

impl Chains {
    pub fn cost(&self) -> usize {
        size_of_val(&*self.ends) + self.next.capacity() * size_of::<u32>()
    }

    pub fn len(&self) -> usize {
        self.next.len()
    }

    fn chain_of(&self, subject: SubjectId) -> usize {
        // Ids are dense, so their low bits spread them evenly.
        subject.index() & (self.ends.len() - 1)
    }

    /// Links the slots that have come since the last call.
    pub fn catch_up(&mut self, slots: &[Slot]) {
        if slots.len() > 2 * SLOTS_PER_CHAIN * self.ends.len() {
            let ends = vec![(END, END); (slots.len() / SLOTS_PER_CHAIN).next_power_of_two()];
            *self = Self { ends, next: Vec::with_capacity(slots.len()) };
        }
        for slot in &slots[self.next.len()..] {
            let (place, chain) = (self.next.len() as u32, self.chain_of(slot.subject));
            self.next.push(END);
            self.link(chain, self.ends[chain].1, place);
            self.ends[chain].1 = place;
        }
    }

    /// Makes `place` follow `previous`, or start the chain if that is `END`.
    fn link(&mut self, chain: usize, previous: u32, place: u32) {
        match previous {
            END => self.ends[chain].0 = place,
            _ => self.next[previous as usize] = place,
        }
    }

    /// The subject's first slot that is live. Dead ones on the way are unlinked, so each is met once.
    pub fn first(&mut self, subject: SubjectId, slots: &[Slot], live: &RoaringBitmap) -> Option<usize> {
        let chain = self.chain_of(subject);
        let (mut previous, mut place) = (END, self.ends[chain].0);
        while place != END {
            let (slot, next) = (slots[place as usize], self.next[place as usize]);
            if !live.contains(slot.relative) {
                self.link(chain, previous, next);
            } else if slot.subject == subject {
                return Some(place as usize);
            } else {
                previous = place;
            }
            place = next;
        }
        self.ends[chain].1 = previous;
        None
    }
}
