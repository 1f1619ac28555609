//! A leaf link is told of the interest that its role and isolation let it see, less its own cluster's.
//!
//! The counts are shared by all of an account's links, so memory does not grow with their number.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Change, Key, Source, interest_key, interest_of, introduce, tell};
use crate::account::service::unguessable;
use crate::client::Client;
use crate::link::Customs;
use crate::neighbour::LeafRole;

/// Interest that starts like this crosses leaf links of either role. If a server's own comes back, there is a loop.
pub(crate) const LOOP_PREFIX: &[u8] = b"$LDS.";
/// A hub sends a message to each server of a leaf cluster that has interest, but to one for a queue group.
/// So those servers ask for requests to JetStream under this name.
pub(crate) const SOLE_TAKER: &[u8] = b"_js_";

/// Each role, and whether the link is isolated.
const STANCES: [(LeafRole, bool); 4] =
    [(LeafRole::Hub, false), (LeafRole::Hub, true), (LeafRole::Spoke, false), (LeafRole::Spoke, true)];

/// The subscribers that each of the [`STANCES`] sees.
type Counts = [u64; STANCES.len()];

#[derive(Clone)]
pub(crate) struct LeafListener {
    pub link: Arc<Client>,
    pub role: LeafRole,
    /// It is not told of other leaves' interest.
    pub is_isolated: bool,
    pub cluster: Arc<[u8]>,
    pub customs: Customs,
}

impl LeafListener {
    fn stance(&self) -> usize {
        stance(self.role, self.is_isolated)
    }
}

/// The place among the [`STANCES`].
fn stance(role: LeafRole, is_isolated: bool) -> usize {
    2 * usize::from(role == LeafRole::Spoke) + usize::from(is_isolated)
}

pub(super) struct ToLeaves {
    /// Otherwise every entrance is an ordinary one.
    is_clustered: bool,
    loop_probe: Vec<u8>,
    totals: HashMap<Key, Counts>,
    /// The part of the totals that is each leaf cluster's or hub's.
    shares: HashMap<Box<[u8]>, HashMap<Key, Counts>>,
    pub listeners: Vec<LeafListener>,
}

fn sees((role, is_isolated): (LeafRole, bool), change: &Change<'_>) -> bool {
    let speaks_for_others = role == LeafRole::Hub;
    if change.filter.starts_with(LOOP_PREFIX) {
        // Each of many isolated leaves would otherwise have the probes of all the others.
        let is_a_leafs = matches!(change.source, Source::Leaf(_) | Source::LeafElsewhere(_));
        return !(is_isolated && speaks_for_others && is_a_leafs);
    }
    match change.source {
        Source::Here | Source::Entrance | Source::SoleEntrance => true,
        Source::Route | Source::Gateway => speaks_for_others,
        Source::Leaf(_) => !is_isolated,
        Source::LeafElsewhere(_) | Source::Hub(_) => speaks_for_others && !is_isolated,
    }
}

/// Gives the new counts. There is no entry for none.
fn count(all: &mut HashMap<Key, Counts>, key: &Key, is_seen: [bool; STANCES.len()], by: i64) -> Counts {
    let counts = all.entry_ref(&**key).or_default();
    for (count, _) in counts.iter_mut().zip(is_seen).filter(|(_, is_seen)| *is_seen) {
        *count = count.saturating_add_signed(by);
    }
    let counts = *counts;
    if counts == Counts::default() {
        all.remove(key);
    }
    counts
}

impl ToLeaves {
    pub fn new(is_clustered: bool) -> Self {
        let loop_probe = [LOOP_PREFIX, format!("{:016x}", unguessable()).as_bytes()].concat();
        Self {
            is_clustered,
            loop_probe,
            totals: HashMap::new(),
            shares: HashMap::new(),
            listeners: Vec::new(),
        }
    }

    pub fn apply(&mut self, change: Change<'_>) {
        if change.source == Source::SoleEntrance && self.is_clustered {
            self.apply_for(STANCES.map(|(role, _)| role == LeafRole::Hub), change);
            let in_group = Change { queue: SOLE_TAKER, ..change };
            self.apply_for(STANCES.map(|(role, _)| role == LeafRole::Spoke), in_group);
        } else {
            self.apply_for(STANCES.map(|stance| sees(stance, &change)), change);
        }
    }

    fn apply_for(&mut self, is_seen: [bool; STANCES.len()], change: Change<'_>) {
        let key = interest_key(change.filter, change.queue, b"");
        let totals = count(&mut self.totals, &key, is_seen, change.by);
        let cluster = match change.source {
            Source::Leaf(cluster) | Source::LeafElsewhere(cluster) | Source::Hub(cluster) => {
                let share = self.shares.entry_ref(cluster).or_default();
                count(share, &key, is_seen, change.by);
                if share.is_empty() {
                    self.shares.remove(cluster);
                }
                cluster
            }
            _ => b"",
        };
        let mut line = Vec::new();
        for listener in
            self.listeners.iter().filter(|each| is_seen[each.stance()] && *each.cluster != *cluster)
        {
            let count = self.seen_by(listener, &key, &totals);
            if change.is_news(count) && listener.customs.invites(change.filter) {
                line.clear();
                interest_of(b"", &key, count).write(&mut line);
                tell(&listener.link, &line);
            }
        }
    }

    fn seen_by(&self, listener: &LeafListener, key: &Key, totals: &Counts) -> u64 {
        self.of_others(listener, key, totals)[listener.stance()]
    }

    fn of_others(&self, listener: &LeafListener, key: &Key, totals: &Counts) -> Counts {
        let own = self.shares.get(&*listener.cluster).and_then(|share| share.get(key));
        std::array::from_fn(|stance| totals[stance] - own.map_or(0, |counts| counts[stance]))
    }

    /// Whether a probe that a link has brought is this server's own, or has also come from a leaf that the link is
    /// isolated from, and so will not get back to where it began.
    pub fn shows_loop(&self, listener: &LeafListener, probe: &[u8]) -> bool {
        let key = interest_key(probe, b"", b"");
        let is_hidden = |totals| {
            let others = self.of_others(listener, &key, totals);
            others[listener.stance()] < others[stance(listener.role, false)]
        };
        self.loop_probe == probe || self.totals.get(&key).is_some_and(is_hidden)
    }

    pub fn attach(&mut self, listener: LeafListener) {
        let mut lines = Vec::new();
        // It goes first, so that a loop is found before it has carried much.
        interest_of(b"", &self.loop_probe, 1).write(&mut lines);
        self.write_difference(None, &listener, &mut lines);
        introduce(&listener.link, &lines);
        self.listeners.push(listener);
    }

    pub fn replace(&mut self, listener: LeafListener) {
        let Some(place) = self.listeners.iter().position(|old| Arc::ptr_eq(&old.link, &listener.link)) else {
            return;
        };
        let mut lines = Vec::new();
        self.write_difference(Some(&self.listeners[place].customs), &listener, &mut lines);
        tell(&listener.link, &lines);
        self.listeners[place] = listener;
    }

    /// Writes what a link must hear that has been told what `earlier` invites.
    fn write_difference(&self, earlier: Option<&Customs>, listener: &LeafListener, out: &mut Vec<u8>) {
        for (key, totals) in &self.totals {
            let mut interest = interest_of(b"", key, self.seen_by(listener, key, totals));
            let was_told = earlier.is_some_and(|customs| customs.invites(interest.filter));
            if interest.weight > 0 && was_told != listener.customs.invites(interest.filter) {
                interest.weight *= u32::from(!was_told);
                interest.write(out);
            }
        }
    }
}
