//! Which catalog a server belongs to. Empty servers found one only when all have answered and none has one.
//! Two catalogs never merge their logs: a server that is alone in its own joins the other, and offers its streams.
//! Larger ones that meet over gateways are the business of `merging`.

use gannet_reason::{Code, Refusal};
use gannet_replica::Assignment;
use gannet_schema::{Event, Reply, RescueRequest, Rescued, SECOND};

use super::listings::Status;
use super::{Catalog, Listings};
use crate::cluster::{Acquaintance, CatalogStatus};

const FIRST_REMINDER: i64 = SECOND;
const REMIND_EVERY: i64 = 10 * SECOND;
/// How long other clusters are waited for. One that is down may be nats-server's, and a later merger loses nothing.
const GATEWAY_PATIENCE: i64 = 3 * SECOND;

#[derive(Default)]
pub(super) struct Joining {
    pub has_news: bool,
    /// The catalog that it has founded or is joining, until that is in the listings.
    chosen: Option<u64>,
    /// The catalog that has absorbed its earlier one, and so lists its streams and their deletions.
    successor: Option<u64>,
    remind_at: Option<i64>,
    /// Until when it founds no catalog without the other clusters. It is set at the first look.
    patient_until: Option<i64>,
    /// It has said that it keeps its streams until the other catalog can admit it.
    is_holding_back: bool,
    /// Why another server's catalog and this one cannot become one.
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
        let least = if self.must_merge() { 2 } else { 1 };
        has_it.then(|| {
            (self.listings.members().count().max(least) as u64, self.listings.iter().next().is_some())
        })
    }

    /// Whether another catalog may have yielded to this one, which must then not just be given up.
    fn must_merge(&self) -> bool {
        let cluster = &self.context.cluster;
        cluster.own.server.has_gateways
            && self.listings.is_established()
            && self.listings.status_of(cluster.node()).is_some_and(Status::belongs)
    }

    pub(super) fn share_status(&self) {
        let survivor = self.replica.leaderless_since().map(|_| self.replica.survivor());
        let is_offering = self.adoptions.is_offering();
        self.context.set_catalog_status(CatalogStatus {
            id: self.catalog_id(),
            weight: self.weight(),
            survivor,
            is_offering,
            lineage: self.lineage(),
        });
    }

    /// Gives the time to look again.
    pub(super) fn join_or_found(&mut self) -> Option<i64> {
        let has_gateways = self.context.cluster.own.server.has_gateways;
        let patient_until = *self.joining.patient_until.get_or_insert(self.now + GATEWAY_PATIENCE);
        let is_patient = has_gateways && self.now < patient_until;
        if std::mem::take(&mut self.joining.has_news) || self.catalog_id().is_none() {
            let others = self.context.cluster.acquaintances();
            self.choose_catalog(&others, is_patient);
            self.guide_replica(&others);
            self.merger.may_yield = true;
        }
        if self.catalog_id().is_some() {
            self.joining.remind_at = None;
            return None;
        } else if is_patient {
            return Some(patient_until);
        }
        if *self.joining.remind_at.get_or_insert(self.now + FIRST_REMINDER) <= self.now {
            log::warn!("JetStream {}", self.why_not_founded());
            self.joining.remind_at = Some(self.now + REMIND_EVERY);
        }
        self.joining.remind_at
    }

    pub(super) fn why_not_founded(&self) -> String {
        match &self.context.cluster.awaited()[..] {
            [] if self.context.cluster.own.server.has_gateways && self.joining.remind_at.is_none() => {
                "has not formed its cluster, and waits briefly for its gateways".to_owned()
            }
            [] => "has not formed its cluster: another server is to found it, and waits for its own routes"
                .to_owned(),
            awaited => format!(
                "has not formed its cluster, and waits for {}: any of them might hold an earlier one. Start them, or \
                 take them out of `routes`",
                awaited.join(", ")
            ),
        }
    }

    fn note_rival(&mut self, others: &[Acquaintance], foreign: Option<&Acquaintance>) {
        let is_larger = |other: &&Acquaintance| other.catalog.weight.is_some_and(|(count, _)| count > 1);
        let rival = match self.context.cluster.own.server.has_gateways {
            true => self.namesake_among(others).filter(|_| self.listings.heir.is_none() && self.must_merge()).map(|name| {
                format!(
                    "JetStream cannot merge its catalog with another cluster's: both have a server named {name:?}. \
                     Nothing is lost. Give each server its own server_name"
                )
            }),
            false => foreign.filter(|_| self.replica.voter_count() > 1).filter(is_larger).map(|other| {
                format!(
                    "JetStream on server {:?} belongs to another cluster's catalog, and the two cannot merge. Nothing \
                     is lost. Take the routes between them away, and join the clusters by gateways",
                    other.profile.server.name
                )
            }),
        };
        if let Some(rival) = rival.as_ref().filter(|_| self.joining.rival.is_none()) {
            log::error!("{rival}");
        }
        self.joining.rival = rival;
    }

    fn defect_to(&mut self, other: &Acquaintance) {
        log::info!("JetStream joins the cluster of server {:?}", other.profile.server.name);
        self.replica.defect(fastrand::u64(..));
        (self.listings, self.joining.chosen) = (Listings::default(), other.catalog.id);
        // The workers must know that their streams may yet be listed.
        self.mind_admission();
        self.give_all_orders();
    }

    fn choose_catalog(&mut self, others: &[Acquaintance], is_patient: bool) {
        let standing = |other: &Acquaintance| other.catalog.weight.zip(other.catalog.id);
        let successor_of = |id: Option<u64>| others.iter().find(|other| other.catalog.has_absorbed(id));
        let (own, id) = (self.weight().zip(self.catalog_id()), self.catalog_id());
        if let Some(successor) = successor_of(id) {
            self.joining.successor = successor.catalog.id;
            return self.defect_to(successor);
        }
        let has_ended = |id: Option<u64>| {
            successor_of(id).is_some() || id.is_some_and(|id| self.listings.absorbed.contains(&id))
        };
        let living = others.iter().filter(|other| standing(other).is_some() && !has_ended(other.catalog.id));
        let best = living.max_by_key(|other| standing(other));
        let foreign = best.filter(|best| best.catalog.id != id);
        self.note_rival(others, foreign);

        // Until its copy has come it has no weight, and a third catalog that is larger must not draw it away.
        let awaits_its_copy = self.listings.id.is_none()
            && self.joining.successor == id
            && others.iter().any(|other| standing(other).is_some() && other.catalog.id == id);
        let may_defect = self.replica.voter_count() <= 1 && !self.must_merge() && !awaits_its_copy;
        match foreign {
            Some(other) if may_defect && standing(other) > own => {
                if !self.would_be_stranded_in(other.catalog.id, others) {
                    self.defect_to(other);
                } else if !std::mem::replace(&mut self.joining.is_holding_back, true) {
                    log::info!(
                        "JetStream joins cluster {:?} once that has a leader, and gateways on all its running servers",
                        other.profile.server.cluster
                    );
                }
            }
            _ if own.is_some() || best.is_some() => {}
            _ => {
                let cluster = &self.context.cluster;
                // A server of another cluster may wait for its own routes for ever.
                let mut competitors =
                    others.iter().filter(|other| is_patient || !cluster.is_remote(other.node));
                let founds = competitors.all(|other| other.node > cluster.node())
                    && cluster.awaited().is_empty()
                    && !(is_patient && cluster.awaits_gateways());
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
        if self.listings.heir.is_some() && self.replica.leader().is_some() {
            // The request may be meant for the heir, which could yet take over the state that it was sent.
            if self.context.cluster.acquaintances().iter().any(|other| self.is_of_the_heir(other)) {
                return Err(refusal("the meta group has a leader")
                    .cause("this catalog is being merged into that of another cluster, which is not gone"));
            }
            self.merger.must_retract = self.reign.is_some();
            let quorum = self.listings.members().count() / 2 + 1;
            return Ok(self.rescued(quorum, quorum));
        } else if self.replica.leader().is_some() || self.catalog_id().is_none() {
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
        Ok(self.rescued(prev_quorum, present / 2 + 1))
    }

    fn rescued(&mut self, prev_quorum: usize, new_quorum: usize) -> Vec<u8> {
        let (server, server_id) = (self.context.router.server_name(), self.context.router.server_id());
        if let Some(system) = &self.context.system {
            let cluster = &self.context.cluster.name();
            let event = Event::MetaRescue { server, server_id, prev_quorum, new_quorum, cluster };
            system.announce(&mut self.publisher, event, crate::now());
        }
        Reply::MetaRescue.ok(&Rescued { server, server_id, prev_quorum, new_quorum })
    }
}
