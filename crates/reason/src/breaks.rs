//! Remembers when links to other servers broke, so that one which flaps can be told.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::Topic;
use crate::refusal::printable;

/// A new peer pushes out the one whose link has held longest.
const MOST_PEERS: usize = 256;
const MOST_TIMES: usize = 32;
const MOST_PEER_BYTES: usize = 240;
const MOST_CAUSE_BYTES: usize = 700;

/// The ends of the links to one peer.
#[derive(Clone, Debug)]
pub struct Breaks {
    pub topic: Topic,
    pub peer: String,
    /// The latest last. Never empty.
    pub times: VecDeque<Instant>,
    /// Of the latest.
    pub cause: String,
}

#[derive(Default)]
pub(crate) struct BreakLog {
    /// The latest last.
    peers: VecDeque<Breaks>,
    pub totals: BTreeMap<Topic, u64>,
}

impl BreakLog {
    pub fn note(&mut self, topic: Topic, peer: &dyn Display, fault: &dyn Display) {
        let (peer, line) = (printable(&peer.to_string(), MOST_PEER_BYTES), fault.to_string());
        let known = self.peers.iter().position(|each| each.topic == topic && each.peer == peer);
        let mut times = known.and_then(|at| self.peers.remove(at)).map(|it| it.times).unwrap_or_default();
        times.push_back(Instant::now());
        times.drain(..times.len().saturating_sub(MOST_TIMES));
        let cause = printable(topic.without_input(&line), MOST_CAUSE_BYTES);
        self.peers.push_back(Breaks { topic, peer, times, cause });
        self.peers.drain(..self.peers.len().saturating_sub(MOST_PEERS));
        *self.totals.entry(topic).or_default() += 1;
    }

    pub fn within(&self, window: Duration) -> Vec<Breaks> {
        let recent = |breaks: &Breaks| {
            let times: VecDeque<_> =
                breaks.times.iter().copied().filter(|at| at.elapsed() <= window).collect();
            (!times.is_empty()).then(|| Breaks { times, ..breaks.clone() })
        };
        self.peers.iter().filter_map(recent).collect()
    }
}

#[test]
fn peers_and_their_breaks_are_bounded_and_all_are_counted() {
    let mut log = BreakLog::default();
    (0..1000).for_each(|number| log.note(Topic::Leaf, &number, &"gone"));
    (0..100).for_each(|_| log.note(Topic::Leaf, &"a\nb", &"x".repeat(9000)));
    let (all, total) = (log.within(Duration::MAX), log.totals[&Topic::Leaf]);
    let last = all.last().unwrap();
    assert_eq!((all.len(), total, last.times.len(), &*last.peer), (MOST_PEERS, 1100, MOST_TIMES, "a\\nb"));
    assert!(last.cause.len() <= MOST_CAUSE_BYTES);
}
