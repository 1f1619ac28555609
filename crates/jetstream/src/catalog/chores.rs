//! What the catalog's leader does unasked: it enrols servers, replaces those that have gone, and acts on what
//! groups report.

use std::collections::{BTreeMap, BTreeSet};

use gannet_replica::{Assignment, Node, Survivor, Survivors};
use gannet_schema::{SECOND, Storage};
use gannet_store::GroupId;
use serde::{Deserialize, Serialize};

use super::Catalog;
use super::adopting::{Offer, Response};
use super::listings::{Change, Enrolment, Status};
use super::placing::Placer;

/// One entry changes at most so many groups.
const MOST_AT_ONCE: usize = 512;
const REPEAT_EVERY: i64 = SECOND;

/// What servers tell the catalog's leader, or that tells them. It is a wire format: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// The index through which the sender has applied the catalog.
    Applied(u64),
    /// The group's members fit this revision of its assignment.
    Settled {
        group: GroupId,
        revision: u64,
    },
    /// The sender's replica finds no leader. `era` is the latest that the sender has from the catalog.
    Stranded {
        group: GroupId,
        era: u64,
        survivor: Survivor,
    },
    /// The sender has these deletions on disk.
    Forgot(Vec<GroupId>),
    Offer(Box<Offer>),
    /// From the leader.
    Response(GroupId, Response),
}

/// Each collection has at most one item for a group and a server.
#[derive(Default)]
pub(super) struct Chores {
    may_admit: bool,
    may_reassign: bool,
    /// The groups to look at even without that.
    adopted: BTreeSet<GroupId>,
    settled: BTreeMap<GroupId, u64>,
    survivors: BTreeMap<GroupId, Survivors>,
    /// The groups of which a survivor has just reported.
    stranded: BTreeSet<GroupId>,
    forgotten: BTreeMap<Node, Vec<GroupId>>,
    namesakes: BTreeSet<Node>,

    /// The deletions in this server's checkpoint under way, and in its last.
    saving: Vec<GroupId>,
    saved: Vec<GroupId>,
    report_at: i64,
}

impl Chores {
    pub fn look_at_servers(&mut self) {
        (self.may_admit, self.may_reassign) = (true, true);
    }

    /// The stream is about to be listed, and may have too few servers.
    pub fn look_at_adopted(&mut self, group: GroupId) {
        self.adopted.insert(group);
    }

    pub fn start_afresh(&mut self) {
        let (saving, saved) = (std::mem::take(&mut self.saving), std::mem::take(&mut self.saved));
        *self = Self { saving, saved, may_admit: true, may_reassign: true, ..Self::default() };
    }

    /// What was reported of the group no longer counts.
    pub fn forget_group(&mut self, group: GroupId) {
        self.survivors.remove(&group);
    }

    pub fn note_saved_deletions(&mut self, groups: Vec<GroupId>) {
        self.saving = groups;
    }

    pub fn report_soon(&mut self) {
        self.report_at = 0;
    }

    pub fn confirm_deletions(&mut self) {
        self.saved = std::mem::take(&mut self.saving);
    }
}

impl Catalog {
    /// Repeats what the leader has yet to act on. Gives the time to look again.
    pub(super) fn send_reports(&mut self) -> Option<i64> {
        if self.chores.saved.is_empty() && self.adoptions.orphans.is_empty() {
            return None;
        }
        if self.chores.report_at <= self.now && self.is_admitted {
            let unconfirmed: BTreeSet<_> =
                self.listings.unconfirmed_by(self.context.cluster.node()).collect();
            self.chores.saved.retain(|group| unconfirmed.contains(group));
            if !self.chores.saved.is_empty() {
                self.context.report(Report::Forgot(self.chores.saved.clone()));
            }
            self.adoptions
                .orphans
                .values()
                .for_each(|orphan| self.context.report(Report::Offer(orphan.offer.clone())));
            self.chores.report_at = self.now + REPEAT_EVERY;
        }
        Some(self.chores.report_at).filter(|&time| time > self.now)
    }

    pub(super) fn take_report(&mut self, from: Node, report: Report) {
        let listing = |group| self.listings.of_group(group);
        match report {
            Report::Response(group, response) => self.take_response(group, response),
            _ if self.reign.is_none() => {}
            Report::Applied(index) => _ = self.sequels.applied.insert(from, index),
            Report::Settled { group, revision } if listing(group).is_some() => {
                _ = self.chores.settled.insert(group, revision)
            }
            Report::Stranded { group, era, survivor }
                if survivor.node() == from
                    && listing(group).is_some_and(|listing| listing.assignment.era() == era) =>
            {
                self.chores.survivors.entry(group).or_default().hear(survivor, self.now);
                self.chores.stranded.insert(group);
            }
            Report::Forgot(groups) => _ = self.chores.forgotten.insert(from, groups),
            Report::Offer(offer) => self.take_offer(from, offer),
            Report::Settled { .. } | Report::Stranded { .. } => {}
        }
    }

    pub(super) fn next_chore(&mut self) -> Option<Change> {
        let assign = |assignments: Vec<_>| (!assignments.is_empty()).then_some(Change::Assign(assignments));
        let settled = self
            .replica
            .settled_revision()
            .filter(|&revision| self.listings.assignment.clone().settle(revision));
        let about_servers = self.next_admission().or(settled.map(Change::Settle));
        if about_servers.is_some() || self.listings.heir.is_some() {
            return about_servers.or_else(|| self.next_retraction());
        }
        self.next_merger_step()
            .or_else(|| assign(self.settle_groups()))
            .or_else(|| assign(self.found_groups_again()))
            .or_else(|| assign(self.reassign()))
            .or_else(|| self.next_departure())
            .or_else(|| self.chores.forgotten.pop_first().map(|(node, groups)| Change::Forget(node, groups)))
            .or_else(|| self.next_adoption())
    }

    fn next_admission(&mut self) -> Option<Change> {
        if !self.chores.may_admit {
            return None;
        }
        let (cluster, catalog) = (&self.context.cluster, self.catalog_id()?);
        // Until all have answered, one of them may have a catalog that this one should join.
        let may_grow = self.listings.members().count() > 1 || cluster.awaited().is_empty();
        let others =
            cluster.acquaintances().into_iter().filter(|other| may_grow && self.peers.is_up(other.node));
        for profile in [cluster.profile()].into_iter().chain(others.map(|other| other.profile)) {
            let (node, server) = (profile.node(), profile.server);
            let namesakes = || {
                self.listings.members().filter(|&(other, known)| other != node && known.name == server.name)
            };
            let is_taken = namesakes().any(|(other, _)| cluster.is_up(other));
            let known = self.listings.servers.get(&node);
            // Only a restart ends an evacuation or a removal, and a reload of tags or limits does not.
            let is_settled = |known: &Enrolment| match known.status {
                // A merger may bring in the store that it had before.
                Status::Active => known.server == server && (is_taken || namesakes().next().is_none()),
                Status::Replaced => false,
                Status::Evacuated | Status::Leaving | Status::Removed => known.server.boot == server.boot,
            };
            if known.is_some_and(is_settled) {
                continue;
            } else if !is_taken {
                if known.is_none_or(|known| !known.status.belongs()) {
                    log::info!("JetStream admits server {:?} to the cluster", server.name);
                    self.adoptions.expect_offers(self.now);
                }
                return Some(Change::Admit { catalog, time: crate::now(), node, server });
            } else if self.chores.namesakes.insert(node) {
                log::error!(
                    "JetStream admits no second server named {:?}. Give each its own server_name",
                    server.name
                );
            }
        }
        self.chores.may_admit = false;
        None
    }

    fn next_departure(&self) -> Option<Change> {
        let leaving =
            self.listings.servers.iter().filter(|(_, enrolment)| enrolment.status == Status::Leaving);
        let done = leaving.map(|(&node, _)| node).find(|&node| !self.listings.holds_something(node));
        done.map(|node| Change::Mark(node, Status::Removed))
    }

    fn settle_groups(&mut self) -> Vec<(GroupId, Assignment)> {
        let reports = std::iter::from_fn(|| self.chores.settled.pop_first());
        let settled = reports.filter_map(|(group, revision)| {
            let mut assignment = self.listings.of_group(group)?.assignment.clone();
            assignment.settle(revision).then_some((group, assignment))
        });
        settled.take(MOST_AT_ONCE).collect()
    }

    fn found_groups_again(&mut self) -> Vec<(GroupId, Assignment)> {
        let mut assignments = Vec::new();
        while assignments.len() < MOST_AT_ONCE
            && let Some(group) = self.chores.stranded.pop_first()
        {
            assignments.extend(self.found_again(group).map(|assignment| (group, assignment)));
        }
        assignments
    }

    /// What is in memory is gone with its server. To give up what is on a disk takes an operator's word.
    fn found_again(&self, group: GroupId) -> Option<Assignment> {
        let (listing, cluster) = (self.listings.of_group(group)?, &self.context.cluster);
        let storage = listing.definition.config.storage;
        let is_written_off = |node| {
            listing.written_off.contains(&node) || self.listings.status_of(node) == Some(Status::Removed)
        };
        let is_allowed = storage == Storage::Memory || listing.assignment.holders().any(is_written_off);
        if !is_allowed || cluster.leader_of(group).is_some() {
            return None;
        }
        let survivors = self.chores.survivors.get(&group)?.confirmed(self.now)?;
        let is_gone = |node| {
            is_written_off(node)
                || (storage == Storage::Memory && self.listings.status_of(node) == Some(Status::Replaced))
        };
        let founder = listing.assignment.choose_founder(&survivors, |node| cluster.is_up(node), is_gone)?;
        let mut assignment = listing.assignment.clone();
        assignment.found_again(cluster.founder_on(founder, storage)?);
        log::warn!(
            "JetStream stream '{}' has lost most of its replicas for good, and goes on from what server {:?} has. \
             Messages that only the others had are lost",
            listing.label(),
            cluster.name_of(founder)
        );
        Some(assignment)
    }

    /// Finds other servers for the replicas of those that have gone, and for streams that have too few.
    fn reassign(&mut self) -> Vec<(GroupId, Assignment)> {
        let adopted = std::mem::take(&mut self.chores.adopted);
        if !self.chores.may_reassign && adopted.is_empty() {
            return Vec::new();
        }
        let listings: Vec<_> = match self.chores.may_reassign {
            true => self.listings.iter().collect(),
            false => adopted.into_iter().filter_map(|group| self.listings.of_group(group)).collect(),
        };
        let mut placer = Placer::new(&self.context, &self.listings);
        let reassigned = listings.into_iter().filter_map(|listing| {
            let nodes = placer.replace_the_gone(listing)?;
            let mut assignment = listing.assignment.clone();
            assignment.want(nodes);
            Some((listing.group, assignment))
        });
        let assignments: Vec<_> = reassigned.take(MOST_AT_ONCE).collect();
        self.chores.may_reassign = assignments.len() == MOST_AT_ONCE;
        assignments
    }
}
