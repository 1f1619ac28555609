//! Lets only so many replicas ask for a piece of their copy at once. A server that is behind in thousands of
//! streams would otherwise be sent more than its links hold, and its streams that are current would wait too.

use std::collections::VecDeque;

use foldhash::HashMap;
use gannet_replica::Letter;
use gannet_schema::SECOND;
use gannet_store::GroupId;

/// About what a leader sends for one request.
const PIECE_BYTES: u64 = 1 << 20;
/// A request that has had no answer for this long makes room for another.
const PATIENCE: i64 = SECOND;

pub(super) struct CatchUps<L = Letter> {
    most: usize,
    /// With the time until which each counts, in that order.
    asking: VecDeque<(GroupId, i64)>,
    waiting: VecDeque<GroupId>,
    /// The latest request of each that waits.
    held: HashMap<GroupId, L>,
}

impl<L> CatchUps<L> {
    pub fn new(most_bytes: u64) -> Self {
        let (asking, waiting, held) = Default::default();
        Self { most: (most_bytes / PIECE_BYTES).max(1) as usize, asking, waiting, held }
    }

    pub fn hold(&mut self, group: GroupId, request: L) {
        if self.held.insert(group, request).is_none() {
            self.waiting.push_back(group);
        }
    }

    pub fn note_piece(&mut self, group: GroupId) {
        if let Some(place) = self.asking.iter().position(|&(asker, _)| asker == group) {
            self.asking.remove(place);
            // It has repeated its request because the piece was slow.
            if self.held.remove(&group).is_some() {
                self.waiting.retain(|&other| other != group);
            }
        }
    }

    /// The next request that may go.
    pub fn release(&mut self, now: i64) -> Option<(GroupId, L)> {
        while self.asking.pop_front_if(|&mut (_, until)| until <= now).is_some() {}
        let group = self.waiting.pop_front_if(|_| self.asking.len() < self.most)?;
        self.asking.push_back((group, now + PATIENCE));
        self.held.remove_entry(&group)
    }

    pub fn due(&self) -> Option<i64> {
        self.asking.front().filter(|_| !self.waiting.is_empty()).map(|&(_, until)| until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn released(catch_ups: &mut CatchUps<&'static str>, now: i64) -> Vec<&'static str> {
        std::iter::from_fn(|| catch_ups.release(now)).map(|(_, request)| request).collect()
    }

    #[test]
    fn requests_take_turns_and_a_lost_one_makes_room() {
        let mut catch_ups = CatchUps::new(2 * PIECE_BYTES);
        for (group, request) in [(1, "a"), (2, "b"), (3, "stale"), (4, "d"), (3, "c")] {
            catch_ups.hold(GroupId(group), request);
        }
        assert_eq!(released(&mut catch_ups, 0), ["a", "b"]);

        catch_ups.hold(GroupId(1), "a again");
        catch_ups.note_piece(GroupId(1));
        catch_ups.hold(GroupId(1), "next of a");
        assert_eq!(released(&mut catch_ups, 1), ["c"]);

        assert_eq!(catch_ups.due(), Some(PATIENCE));
        assert_eq!(released(&mut catch_ups, PATIENCE), ["d"]);
        assert_eq!(released(&mut catch_ups, PATIENCE + 1), ["next of a"]);
        assert_eq!(catch_ups.due(), None);
    }
}
