//! A catalog that is always available. Its changes reach each server in order, and late.

use std::collections::{BTreeMap, BTreeSet};

use gannet_replica::{Assignment, Node, Survivor, Survivors};
use gannet_schema::Storage;
use gannet_store::GroupId;
use gannet_stream::Definition;

use crate::server::Server;

#[derive(Clone)]
pub struct Listing {
    pub group: GroupId,
    pub definition: Definition,
    pub assignment: Assignment,
}

impl Listing {
    pub fn is_in_memory(&self) -> bool {
        self.definition.config.storage == Storage::Memory
    }
}

#[derive(Debug)]
pub enum Report {
    Settled(u64),
    Stranded { era: u64, survivor: Survivor },
}

#[derive(Default)]
pub struct Catalog {
    pub changes: Vec<Listing>,
    pub listings: BTreeMap<GroupId, Listing>,
    survivors: BTreeMap<GroupId, Survivors>,
    /// The servers that have come back with an empty disk.
    replaced: BTreeSet<Node>,
}

impl Catalog {
    pub fn put(&mut self, listing: Listing) {
        log::debug!("catalog: {} {:x?}", listing.group, listing.assignment);
        self.survivors.remove(&listing.group);
        self.listings.insert(listing.group, listing.clone());
        self.changes.push(listing);
    }

    pub fn assign(&mut self, group: GroupId, change: impl FnOnce(&mut Assignment)) {
        let mut listing = self.listings[&group].clone();
        change(&mut listing.assignment);
        if listing.assignment != self.listings[&group].assignment {
            self.put(listing);
        }
    }

    /// The listings as they were after so many changes.
    pub fn as_of(&self, count: usize) -> impl Iterator<Item = Listing> + use<> {
        let listings = self.changes[..count].iter().map(|listing| (listing.group, listing.clone()));
        listings.collect::<BTreeMap<_, _>>().into_values()
    }

    pub fn replace(&mut self, old: Node, new: Node) {
        self.replaced.insert(old);
        for group in self.listings.keys().copied().collect::<Vec<_>>() {
            self.assign(group, |assignment| {
                assignment.want(
                    assignment.wanted().iter().map(|&node| if node == old { new } else { node }).collect(),
                )
            });
        }
    }

    /// True if the group is founded again, which for one on disk takes an operator who `gives_it_up`.
    pub fn take_report(
        &mut self,
        group: GroupId,
        report: Report,
        gives_it_up: bool,
        servers: &[Server],
        now: i64,
    ) -> bool {
        let listing = &self.listings[&group];
        let survivor = match report {
            Report::Stranded { era, survivor } if era == listing.assignment.era() => survivor,
            Report::Stranded { .. } => return false,
            Report::Settled(revision) => {
                self.assign(group, |assignment| _ = assignment.settle(revision));
                return false;
            }
        };
        let survivors = self.survivors.entry(group).or_default();
        survivors.hear(survivor, now);
        let is_led =
            servers.iter().filter_map(|server| server.group(group)).any(|group| group.reign().is_some());
        if is_led || !(listing.is_in_memory() || gives_it_up) {
            return false;
        }
        let Some(fresh) = survivors.confirmed(now) else { return false };
        let worker_on = |node| {
            let running =
                servers.iter().filter(|server| server.paused_until <= now).flat_map(|server| &server.process);
            running.map(|process| &process.worker).find(|worker| worker.node() == node)
        };
        let founder = listing
            .assignment
            .choose_founder(&fresh, |node| worker_on(node).is_some(), |node| self.replaced.contains(&node))
            .and_then(worker_on)
            .map(|worker| worker.founders.of(listing));
        founder.inspect(|&founder| self.assign(group, |assignment| assignment.found_again(founder))).is_some()
    }
}
