//! Makes one catalog of two that meet over a gateway. Their logs have nothing in common, so:
//!
//! 1. The younger logs that it *yields* to the older. From then on its list of streams does not change.
//! 2. It sends that last state, its *bequest*, to the older one's leader, which logs it in one entry.
//! 3. Each of its servers that hears of this joins the older as a new member, and finds its streams listed.
//!
//! The streams' own groups go on as they were. A server that was down does step 3 when it returns, and since the
//! bequest has the deletions too, it brings nothing back. Age never changes, so no two catalogs yield to each other.

use gannet_schema::SECOND;

use super::listings::Change;
use super::{Catalog, Listings};
use crate::cluster::{Acquaintance, Lineage};

pub(super) const MERGING: &str =
    "has handed its catalog to another cluster, and waits for that to take it over";
const REPEAT_EVERY: i64 = SECOND;

#[derive(Default)]
pub(super) struct Merger {
    /// Something has changed about the other servers.
    pub may_yield: bool,
    /// A stream has changed, which may have ended a clash.
    pub may_list: bool,
    /// An operator has said that the heir is gone for good.
    pub must_retract: bool,
    /// The latest that has come. Any other comes again.
    pub bequest: Option<Box<Listings>>,
    bequeath_at: i64,
}

fn is_receptive(other: &&Acquaintance) -> bool {
    other.catalog.lineage.as_ref().is_some_and(|lineage| lineage.receptive.is_some())
}

impl Catalog {
    pub(super) fn lineage(&self) -> Option<Lineage> {
        let Listings { founded, absorbed, heir, .. } = &self.listings;
        self.listings.is_established().then(|| Lineage {
            founded: *founded,
            absorbed: absorbed.clone(),
            has_yielded: heir.is_some(),
            receptive: self.may_merge().then(|| self.running().cloned().collect()),
        })
    }

    /// While a cluster gets its gateways one restart at a time, some of its servers cannot reach the others.
    fn may_merge(&self) -> bool {
        let can_reach = |(node, server): (_, &super::Server)| server.has_gateways || !self.peers.is_up(node);
        self.context.cluster.own.server.has_gateways
            && self.reign.is_some()
            && self.listings.is_established()
            && self.listings.heir.is_none()
            && self.listings.members().all(can_reach)
    }

    /// The name of a running server of this catalog that one of another has too. Either would take the other's place.
    pub(super) fn namesake_among<'a>(&self, others: &'a [Acquaintance]) -> Option<&'a String> {
        let foreign = others.iter().filter(|other| other.catalog.id != self.listings.id);
        let mut names =
            foreign.filter_map(|other| other.catalog.lineage.as_ref()?.receptive.as_ref()).flatten();
        names.find(|&name| self.running().any(|own| own == name))
    }

    /// Whether this server's streams would stop if it joined that catalog now, since no leader would admit it.
    pub(super) fn would_be_stranded_in(&self, catalog: Option<u64>, others: &[Acquaintance]) -> bool {
        let members = || others.iter().filter(|other| other.catalog.id == catalog);
        self.listings.iter().next().is_some()
            && members()
                .any(|other| other.catalog.lineage.is_some() && self.context.cluster.is_remote(other.node))
            && !members().any(|other| is_receptive(&other))
    }

    /// The heir may have been absorbed itself meanwhile.
    pub(super) fn is_of_the_heir(&self, other: &Acquaintance) -> bool {
        other.catalog.id == self.listings.heir || other.catalog.has_absorbed(self.listings.heir)
    }

    fn running(&self) -> impl Iterator<Item = &String> {
        let is_up = |&(node, _): &(_, _)| node == self.context.cluster.node() || self.peers.is_up(node);
        self.listings.members().filter(is_up).map(|(_, server)| &server.name)
    }

    pub(super) fn next_merger_step(&mut self) -> Option<Change> {
        self.next_absorption().or_else(|| self.next_listing()).or_else(|| self.next_yield())
    }

    fn next_yield(&mut self) -> Option<Change> {
        // Wishes that have been taken are decided first.
        if !self.wishes.is_empty() || !std::mem::take(&mut self.merger.may_yield) || !self.may_merge() {
            return None;
        }
        let age = |other: &Acquaintance| Some((other.catalog.lineage.as_ref()?.founded, other.catalog.id));
        let others = self.context.cluster.acquaintances();
        let oldest = others.iter().filter(is_receptive).min_by_key(|other| age(other))?;
        let is_younger = age(oldest) < Some((self.listings.founded, self.listings.id));
        (is_younger && self.namesake_among(&others).is_none()).then(|| {
            log::info!(
                "JetStream merges its catalog into that of cluster {:?}",
                oldest.profile.server.cluster
            );
            Change::Yield(oldest.catalog.id)
        })
    }

    pub(super) fn next_retraction(&mut self) -> Option<Change> {
        std::mem::take(&mut self.merger.must_retract).then(|| {
            log::info!("JetStream goes on with its own catalog, as an operator has asked");
            Change::Yield(None)
        })
    }

    /// Gives the time to look again.
    pub(super) fn bequeath(&mut self) -> Option<i64> {
        self.listings.heir.filter(|_| self.reign.is_some() || self.replica.leader().is_none())?;
        if self.merger.bequeath_at <= self.now {
            let others = self.context.cluster.acquaintances();
            let heir = others.iter().filter(is_receptive).find(|other| self.is_of_the_heir(other))?;
            self.context.cluster.bequeath(heir.node, &self.listings);
            self.merger.bequeath_at = self.now + REPEAT_EVERY;
        }
        Some(self.merger.bequeath_at)
    }

    fn next_absorption(&mut self) -> Option<Change> {
        let mut bequest = self.merger.bequest.take()?;
        let is_ours = |id: u64| self.listings.id == Some(id) || self.listings.absorbed.contains(&id);
        if !is_ours(bequest.heir?) || is_ours(bequest.id?) {
            return None;
        }
        // Servers that were cut off while they joined may have founded another catalog for their streams.
        bequest.forget(|listing| self.listings.knows(listing.group));
        let clashing = bequest.iter().filter_map(|listing| {
            let (label, refusal) = (listing.label(), self.check_no_clash(&listing.definition).err()?);
            log::error!(
                "JetStream keeps stream '{label}' on disk, but the cluster cannot adopt it yet: {refusal}"
            );
            Some(listing.group)
        });
        let clashing = clashing.collect();
        let (servers, streams) = (bequest.members().count(), bequest.iter().count());
        log::info!(
            "JetStream takes over another cluster's catalog, with {servers} servers and {streams} streams"
        );
        Some(Change::Absorb(bequest, clashing))
    }

    /// Lists a stream that was set aside, once nothing clashes with it.
    fn next_listing(&mut self) -> Option<Change> {
        if !std::mem::take(&mut self.merger.may_list) {
            return None;
        }
        let mut set_aside = self.listings.set_aside.values();
        let listing = set_aside.find(|listing| self.check_no_clash(&listing.definition).is_ok())?;
        log::info!("JetStream adopts stream '{}', which no longer clashes", listing.label());
        self.chores.look_at_servers();
        Some(Change::Put(Box::new(listing.clone())))
    }
}
