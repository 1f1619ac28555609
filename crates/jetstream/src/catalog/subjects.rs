//! Finds the streams whose subjects overlap with some filters, without looking at the others.

use std::collections::{BTreeMap, BTreeSet};

use gannet_store::GroupId;
use gannet_subject::tokens;

/// Stands for the tokens that lead to it.
type Place = u64;

const ROOT: Place = 0;

/// A tree of tokens. Unlike a [`gannet_subject::Trie`] it can list what follows a place, as a wildcard needs.
#[derive(Clone, Default)]
pub(super) struct Subjects {
    edges: BTreeMap<(Place, Box<[u8]>), Edge>,
    /// Where each stream's subjects end.
    ends: BTreeSet<(Place, GroupId)>,
    last_place: Place,
    /// No subject has had more tokens.
    depth: usize,
}

#[derive(Clone)]
struct Edge {
    to: Place,
    /// The subjects that go this way.
    uses: usize,
}

impl Subjects {
    pub fn insert(&mut self, subject: &str, group: GroupId) {
        self.insert_tokens(tokens(subject.as_bytes()), group);
    }

    fn insert_tokens<'a>(&mut self, tokens: impl Iterator<Item = &'a [u8]>, group: GroupId) {
        let mut place = ROOT;
        for (token, depth) in tokens.zip(1..) {
            self.last_place += 1;
            let edge =
                self.edges.entry((place, token.into())).or_insert(Edge { to: self.last_place, uses: 0 });
            edge.uses += 1;
            (place, self.depth) = (edge.to, self.depth.max(depth));
        }
        self.ends.insert((place, group));
    }

    /// The subject must have been inserted.
    pub fn remove(&mut self, subject: &str, group: GroupId) {
        let mut place = ROOT;
        for token in tokens(subject.as_bytes()) {
            let key = (place, token.into());
            let edge = self.edges.get_mut(&key).expect("it was inserted");
            (place, edge.uses) = (edge.to, edge.uses - 1);
            if edge.uses == 0 {
                self.edges.remove(&key);
            }
        }
        self.ends.remove(&(place, group));
    }

    /// The filters become a tree too, and both are walked together. So what many filters share is followed once.
    pub fn overlapping(&self, filters: &[String]) -> BTreeSet<GroupId> {
        let mut asked = Self::default();
        for filter in filters {
            // Only a `>` of ours reaches further, and that does not look at the tokens.
            asked.insert_tokens(tokens(filter.as_bytes()).take(self.depth + 1), GroupId(0));
        }
        let (mut found, mut pairs) = (BTreeSet::new(), vec![(ROOT, ROOT)]);
        while let Some((here, there)) = pairs.pop() {
            if asked.ending_at(there).next().is_some() {
                found.extend(self.ending_at(here));
            }
            if asked.child(there, b">").is_some() {
                self.add_all_below(here, &mut found);
                continue;
            }
            let (ours, theirs) = (self.children(here), asked.children(there));
            if let Some(tail) = self.child(here, b">").filter(|_| theirs.clone().next().is_some()) {
                found.extend(self.ending_at(tail));
            }
            if let Some(star) = self.child(here, b"*") {
                pairs.extend(theirs.clone().map(|(_, next)| (star, next)));
            }
            if let Some(star) = asked.child(there, b"*") {
                pairs.extend(ours.clone().filter(|&(token, _)| token != b"*").map(|(_, next)| (next, star)));
            }
            // The tokens that both have are looked for among those of the side that has fewer.
            let least = ours.clone().zip(theirs.clone()).count();
            let fewer = if ours.clone().nth(least).is_none() { ours } else { theirs };
            let literals = fewer.filter(|&(token, _)| token != b"*");
            pairs.extend(
                literals.filter_map(|(token, _)| self.child(here, token).zip(asked.child(there, token))),
            );
        }
        found
    }

    fn add_all_below(&self, place: Place, found: &mut BTreeSet<GroupId>) {
        let mut places = vec![place];
        while let Some(place) = places.pop() {
            for (_, next) in self.children(place) {
                found.extend(self.ending_at(next));
                places.push(next);
            }
        }
    }

    fn child(&self, place: Place, token: &[u8]) -> Option<Place> {
        self.edges.get(&(place, token.into())).map(|edge| edge.to)
    }

    fn children(&self, place: Place) -> impl Iterator<Item = (&[u8], Place)> + Clone {
        let edges = self.edges.range((place, Box::default())..(place + 1, Box::default()));
        edges.map(|((_, token), edge)| (&**token, edge.to))
    }

    fn ending_at(&self, place: Place) -> impl Iterator<Item = GroupId> {
        self.ends.range((place, GroupId(0))..(place + 1, GroupId(0))).map(|&(_, group)| group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(random: &mut fastrand::Rng) -> String {
        let mut tokens: Vec<_> =
            (0..random.usize(..4)).map(|_| ["a", "b", "c", "*"][random.usize(..4)]).collect();
        tokens.push(["a", "b", "c", "*", ">"][random.usize(..5)]);
        tokens.join(".")
    }

    #[test]
    fn it_finds_what_comparing_every_pair_finds() {
        for seed in 0..300 {
            let (mut random, mut subjects) = (fastrand::Rng::with_seed(seed), Subjects::default());
            let mut listed = BTreeSet::<(String, GroupId)>::new();
            for _ in 0..30 {
                let entry = (filter(&mut random), GroupId(random.u64(1..20)));
                if listed.insert(entry.clone()) {
                    subjects.insert(&entry.0, entry.1);
                }
                listed
                    .extract_if(.., |_| random.u8(..8) == 0)
                    .for_each(|(gone, group)| subjects.remove(&gone, group));

                let asked: Vec<_> = (0..random.usize(..4)).map(|_| filter(&mut random)).collect();
                let overlaps = |own: &str| {
                    asked.iter().any(|each| gannet_subject::overlap(each.as_bytes(), own.as_bytes()))
                };
                let expected: BTreeSet<_> =
                    listed.iter().filter(|(own, _)| overlaps(own)).map(|&(_, group)| group).collect();
                assert_eq!(subjects.overlapping(&asked), expected, "{asked:?} among {listed:?}");
            }
            listed.into_iter().for_each(|(subject, group)| subjects.remove(&subject, group));
            assert!(subjects.edges.is_empty() && subjects.ends.is_empty());
        }
    }
}
