//! Which catalog a server belongs to. Empty servers found one only when all have answered and none has one.
//! Two catalogs never merge their logs: a server that is alone in its own joins the other, and offers its streams.

use gannet_reason::{Code, Refusal};
use gannet_replica::Assignment;
use gannet_schema::{Reply, RescueRequest, Rescued, SECOND};

use super::{Catalog, Listings};
use crate::cluster::{Acquaintance, CatalogStatus};

const FIRST_REMINDER: i64 = SECOND;
const REMIND_EVERY: i64 = 10 * SECOND;

#[derive(Default)]
pub(super) struct Joining {
    pub has_news: bool,
    /// The catalog that it has founded or is joining, until that is in the listings.
    chosen: Option<u64>,
    remind_at: Option<i64>,
    /// The name of a server with another catalog that cannot be joined.
    pub rival: Option<String>,
}

impl Catalog {
    pub(super) fn catalog_id(&self) -> Option<u64> {
        let has_streams = || self.listings.iter().next().is_some();
        self.listings.id.or(self.joining.chosen).or_else(|| has_streams().then_some(self.context.store_id))
    }

    /// `None` if it has nothing of a catalog.
    fn weight(&self) -> Option<(u64, bool)> {
        let has_it = self.listings.id.is_some() || self.catalog_id() == Some(self.context.store_id);
        has_it.then(|| (self.listings.members().count().max(1) as u64, self.listings.iter().next().is_some()))
    }

    pub(super) fn share_status(&self) {
        let survivor = self.replica.leaderless_since().map(|_| self.replica.survivor());
        let is_offering = self.adoptions.is_offering();
        self.context.set_catalog_status(CatalogStatus {
            id: self.catalog_id(),
            weight: self.weight(),
            survivor,
            is_offering,
        });
    }

    /// Gives the time to look again.
    pub(super) fn join_or_found(&mut self) -> Option<i64> {
        if std::mem::take(&mut self.joining.has_news) {
            let others = self.context.cluster.acquaintances();
            self.choose_catalog(&others);
            self.guide_replica(&others);
        }
        if self.catalog_id().is_some() {
            self.joining.remind_at = None;
            return None;
        }
        if *self.joining.remind_at.get_or_insert(self.now + FIRST_REMINDER) <= self.now {
            log::warn!("JetStream {}", self.why_not_founded());
            self.joining.remind_at = Some(self.now + REMIND_EVERY);
        }
        self.joining.remind_at
    }

    pub(super) fn why_not_founded(&self) -> String {
        match &self.context.cluster.awaited()[..] {
            [] => "has not formed its cluster: another server is to found it, and waits for its own routes"
                .to_owned(),
            awaited => format!(
                "has not formed its cluster, and waits for {}: any of them might hold an earlier one. Start them, or \
                 take them out of `routes`",
                awaited.join(", ")
            ),
        }
    }

    fn choose_catalog(&mut self, others: &[Acquaintance]) {
        let standing = |other: &Acquaintance| other.catalog.weight.zip(other.catalog.id);
        let (own, id) = (self.weight().zip(self.catalog_id()), self.catalog_id());
        let best =
            others.iter().filter(|other| standing(other).is_some()).max_by_key(|other| standing(other));
        let foreign = best.filter(|best| best.catalog.id != id);
        let rival = foreign.filter(|other| {
            self.replica.voter_count() > 1 && standing(other).is_some_and(|((count, _), _)| count > 1)
        });
        let rival = rival.map(|other| other.profile.server.name.clone());
        if let Some(name) = rival.as_ref().filter(|_| self.joining.rival.is_none()) {
            log::error!(
                "JetStream on server {name:?} belongs to another cluster's catalog, and the two cannot merge. Nothing \
                 is lost. Take the routes between them away, and move streams by backup or mirror"
            );
        }
        self.joining.rival = rival;

        match foreign {
            Some(other) if self.replica.voter_count() <= 1 && standing(other) > own => {
                log::info!("JetStream joins the cluster of server {:?}", other.profile.server.name);
                self.replica.defect(fastrand::u64(..));
                (self.listings, self.joining.chosen) = (Listings::default(), other.catalog.id);
                self.give_all_orders();
            }
            _ if own.is_some() || best.is_some() => {}
            _ => {
                let is_first = others.iter().all(|other| other.node > self.context.cluster.node());
                let founds = is_first && self.context.cluster.awaited().is_empty();
                self.joining.chosen = founds.then_some(self.context.store_id);
                if founds {
                    log::info!("JetStream founds its cluster");
                    if !self.replica.is_sole_voter() {
                        self.replica.found_again(fastrand::u64(..));
                    }
                }
            }
        }
    }

    /// A replica that is not in the catalog yet asks every server of it.
    fn guide_replica(&mut self, others: &[Acquaintance]) {
        let mut everyone = Assignment::default();
        everyone.want(others.iter().map(|other| other.node).collect());
        let assignment = if self.replica.is_outside() { &everyone } else { &self.listings.assignment };
        assignment.guide(&mut self.replica, self.context.cluster.own.file_founder, fastrand::u64(..));
    }

    /// Every server is asked. The one that has most of the catalog founds it again, and the others join that.
    pub(super) fn rescue(
        &mut self,
        RescueRequest { quorum_needed }: RescueRequest,
    ) -> Result<Vec<u8>, Refusal> {
        let refusal = |text: &str| Refusal::new(Code::ClusterRescue).detail(text);
        if self.replica.leader().is_some() || self.catalog_id().is_none() {
            return Err(refusal("the meta group has a leader"));
        }
        let mut others = self.context.cluster.acquaintances();
        others.retain(|other| self.peers.is_up(other.node));
        let (present, prev_quorum) = (others.len() + 1, self.listings.members().count() / 2 + 1);
        if !(1..=present as i64).contains(&quorum_needed) {
            return Err(refusal("quorum_needed is out of range")
                .cause(format_args!("{present} servers are up, and quorum_needed is {quorum_needed}"))
                .fix("set quorum_needed to the number of servers that are left"));
        }
        let own = self.replica.survivor();
        if others
            .iter()
            .all(|other| other.catalog.survivor.as_ref().is_some_and(|other| other.rank() < own.rank()))
        {
            log::warn!(
                "JetStream founds its catalog again on this server, as an operator has asked. Remove the servers that \
                 are gone, so that their streams go on from the replicas that are left"
            );
            self.replica.found_again(fastrand::u64(..));
        }
        let (server, server_id) = (self.context.router.server_name(), self.context.router.server_id());
        Ok(Reply::MetaRescue.ok(&Rescued { server, server_id, prev_quorum, new_quorum: present / 2 + 1 }))
    }
}
