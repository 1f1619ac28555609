//! Finds messages that go round and round through imports and links.
//!
//! No server sees such a ring whole, and a hop count would change every message that crosses. So one message
//! that keeps coming back gets a mark. If the mark returns, there is a ring, and all are marked while it lasts.

use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use parking_lot::Mutex;

/// The same bytes that pass so often, each time within the longest lap, are marked once.
const SUSPICIOUS_LAPS: u32 = 100;
const LONGEST_LAP: Duration = Duration::from_secs(1);
/// So a client that repeats itself is seldom marked.
const BETWEEN_MARKS: Duration = Duration::from_secs(10);
/// A ring counts as gone when no mark has returned for this long.
const RING_MEMORY: Duration = Duration::from_secs(60);

/// Watches the messages that came over a link and leave one account by its imports.
#[derive(Default)]
pub(crate) struct Laps {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    suspect: Option<Suspect>,
    marked_at: Option<Instant>,
    returned_at: Option<Instant>,
}

struct Suspect {
    hash: u64,
    laps: u32,
    seen_at: Instant,
}

impl Laps {
    /// The mark of one way out of the account.
    pub fn mark(&self, way: impl Hash) -> u64 {
        self.hasher.hash_one(way)
    }

    pub fn note_return(&self, now: Instant) {
        self.state.lock().returned_at = Some(now);
    }

    /// Notes a message that passes, and says whether to mark it.
    pub fn is_to_be_marked(&self, passing: impl Hash, now: Instant) -> bool {
        let is_within = |then: Option<Instant>, span| then.is_some_and(|then| now - then < span);
        let (hash, mut state) = (self.hasher.hash_one(passing), self.state.lock());
        if is_within(state.returned_at, RING_MEMORY) {
            return true;
        }
        if is_within(state.marked_at, BETWEEN_MARKS) {
            return false;
        }
        state.suspect.take_if(|suspect| now - suspect.seen_at > LONGEST_LAP);
        let suspect = state.suspect.get_or_insert(Suspect { hash, laps: 0, seen_at: now });
        if suspect.hash == hash {
            (suspect.laps, suspect.seen_at) = (suspect.laps + 1, now);
        }
        let is_due = state.suspect.take_if(|suspect| suspect.laps == SUSPICIOUS_LAPS).is_some();
        if is_due {
            state.marked_at = Some(now);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The marked ones among messages that come 10 ms apart.
    fn marked(laps: &Laps, start: Instant, messages: impl Iterator<Item = u32>) -> Vec<u32> {
        let at = |place| start + Duration::from_millis(10) * place;
        let is_marked = |(place, message)| laps.is_to_be_marked(message, at(place)).then_some(place);
        (0..).zip(messages).filter_map(is_marked).collect()
    }

    #[test]
    fn messages_that_differ_are_never_marked() {
        assert_eq!(marked(&Laps::default(), Instant::now(), 0..5000), [0; 0]);
    }

    #[test]
    fn a_repeated_message_is_seldom_marked() {
        assert_eq!(marked(&Laps::default(), Instant::now(), (0..2000).map(|_| 7)), [99, 1198]);
    }

    #[test]
    fn one_of_many_in_a_ring_is_marked_though_another_came_first() {
        let messages = [99].into_iter().chain((0..20).cycle()).take(2500);
        assert_eq!(marked(&Laps::default(), Instant::now(), messages), [101 + 99 * 20]);
    }

    #[test]
    fn all_are_marked_for_a_minute_after_a_mark_has_returned() {
        let (laps, start) = (Laps::default(), Instant::now());
        laps.note_return(start);
        assert_eq!(marked(&laps, start, 0..7000), Vec::from_iter(0..6000));
    }
}
