//! Streams that a server has and the catalog does not list: from its time alone, or imported from a cluster of
//! nats-servers. Their server offers them until the leader has listed them.
//!
//! The servers of an imported cluster each offer a copy. The one with the latest messages is taken, with each
//! consumer from wherever that had come furthest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gannet_reason::{Code, Packed, Refusal};
use gannet_replica::Node;
use gannet_schema::SECOND;
use gannet_store::GroupId;
use gannet_stream::SavedConsumer;
use serde::{Deserialize, Serialize};

use super::listings::Change;
use super::{Catalog, Listing, Report};
use crate::cluster::Acquaintance;
use crate::worker::Order;

/// An offer is repeated well within this, as long as it stands.
const OFFER_LIFE: i64 = 5 * SECOND;
/// How long the last copies of an imported stream are waited for, once most have come.
const GRACE: i64 = 10 * SECOND;
/// After a server has joined, requests wait at most this long for its streams.
const SORTING_TIME: i64 = 15 * SECOND;

/// A stream of which a server has the only replica. It is a wire format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub listing: Listing,
    pub extent: Extent,
    /// Only of a stream that other servers may offer too.
    pub consumers: Vec<SavedConsumer>,
    /// It has been given the others' consumers, which fitted to its messages may look less advanced.
    pub has_inherited: bool,
}

/// How far a copy of a stream goes. It is a stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub created: i64,
    pub last_seq: u64,
    pub last_time: i64,
}

impl Extent {
    /// Sequences compare only within one stream, and a server that was down may hold a deleted one of the same
    /// name. Old releases of nats-server also give each replica its own time of creation.
    fn has_all_of(self, other: Self) -> bool {
        match self.created == other.created {
            true => self.last_seq >= other.last_seq,
            false => (self.last_time, self.last_seq) >= (other.last_time, other.last_seq),
        }
    }

    fn is_the_stream_of(self, later: Self) -> bool {
        self.created == later.created || self.last_time >= later.created
    }
}

/// What the leader says to an offer that it does not list. It is a wire format.
#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Declined(Packed),
    /// Another server's copy has been listed, and has all that this one has.
    Superseded,
    /// This copy is to be listed, once it has these consumers.
    Inherit(Vec<SavedConsumer>),
}

pub(super) struct Orphan {
    pub offer: Box<Offer>,
    pub refusal: Option<Refusal>,
}

/// An account and a stream.
type Name = (String, String);

#[derive(Default)]
pub(super) struct Adoptions {
    /// This server's groups that are not listed: those that their workers have yet to look at, and the others.
    pub unsorted: BTreeSet<GroupId>,
    pub orphans: BTreeMap<GroupId, Orphan>,

    /// On the leader: each server's offer, with the time at which that last came.
    offers: BTreeMap<Name, Offers>,
    fresh: BTreeSet<Name>,
    sorting_until: i64,
}

struct Offers {
    since: i64,
    by_server: BTreeMap<Node, (i64, Box<Offer>)>,
}

impl Adoptions {
    pub fn expect_offers(&mut self, now: i64) {
        self.sorting_until = now + SORTING_TIME;
    }

    /// Whether the leader has yet to hear of a stream on this server.
    pub fn is_offering(&self) -> bool {
        !self.unsorted.is_empty() || self.orphans.values().any(|orphan| orphan.refusal.is_none())
    }
}

fn progress(consumer: &SavedConsumer) -> (u64, u64, Reverse<usize>) {
    (consumer.ack_floor.stream_seq, consumer.delivered.consumer_seq, Reverse(consumer.unacked.len()))
}

impl Catalog {
    /// Hears from a worker what it has of a group that is not listed.
    pub(super) fn keep_orphan(&mut self, group: GroupId, offer: Option<Box<Offer>>) {
        self.adoptions.unsorted.remove(&group);
        if self.listings.knows(group) {
            return;
        }
        if let Some(offer) = offer {
            self.adoptions.orphans.insert(group, Orphan { offer, refusal: None });
            self.chores.report_soon();
        }
    }

    /// Why a stream that is not listed may exist all the same. A client that took it for missing would make an
    /// empty one in its place.
    pub(super) fn awaits_adoption(&self, account: &str, stream: Option<&str>) -> Option<Refusal> {
        let offers =
            stream.and_then(|name| self.adoptions.offers.get(&(account.to_owned(), name.to_owned())));
        let is_offered = offers
            .is_some_and(|offers| offers.by_server.values().any(|(time, _)| time + OFFER_LIFE > self.now))
            && stream.is_some_and(|name| self.listings.get(account, name).is_none());
        let has_streams_to_come = || {
            let is_alone_with_streams = |other: &Acquaintance| {
                other.catalog.id != self.catalog_id() && other.catalog.weight == Some((1, true))
            };
            let mut others = self.context.cluster.acquaintances().into_iter();
            self.adoptions.is_offering()
                || others.any(|other| other.catalog.is_offering || is_alone_with_streams(&other))
        };
        (is_offered || (self.now < self.adoptions.sorting_until && has_streams_to_come())).then(|| {
            let refusal = Refusal::new(Code::ClusterNotAvail)
                .cause("the cluster is adopting the streams that its servers have brought");
            refusal.fix("try again shortly; if it lasts, see /healthz on each server")
        })
    }

    pub(super) fn take_offer(&mut self, from: Node, offer: Box<Offer>) {
        let (listing, now) = (&offer.listing, self.now);
        if !self.listings.knows(listing.group) && listing.assignment.holders().eq([from]) {
            let name = (listing.definition.account.clone(), listing.definition.config.name.clone());
            let offers = self
                .adoptions
                .offers
                .entry(name.clone())
                .or_insert(Offers { since: now, by_server: BTreeMap::new() });
            offers.by_server.insert(from, (now, offer));
            self.adoptions.fresh.insert(name);
        }
    }

    pub(super) fn take_response(&mut self, group: GroupId, response: Response) {
        let Some(orphan) = self.adoptions.orphans.get_mut(&group) else { return };
        let label = orphan.offer.listing.label();
        match response {
            Response::Declined(refusal) => {
                let refusal = Refusal::unpack(refusal);
                let level = if refusal.code() == Code::ClusterNotAvail {
                    log::Level::Info
                } else {
                    log::Level::Error
                };
                if orphan.refusal.as_ref() != Some(&refusal) {
                    log::log!(
                        level,
                        "JetStream keeps stream '{label}' on disk, but the cluster cannot adopt it yet: {refusal}"
                    );
                }
                orphan.refusal = Some(refusal);
            }
            Response::Superseded if orphan.offer.listing.replicas() > 1 => {
                log::info!(
                    "JetStream drops its imported copy of '{label}': the cluster has taken one that has all of it"
                );
                self.adoptions.orphans.remove(&group);
                self.hosted.remove(&group);
                self.context.order(group, Order::Delete);
            }
            Response::Superseded => {}
            Response::Inherit(consumers) => self.context.order(group, Order::Inherit(consumers)),
        }
    }

    fn respond(&mut self, to: Node, group: GroupId, response: Response) {
        match to == self.context.cluster.node() {
            true => self.take_response(group, response),
            false => self.context.cluster.send_report(to, Report::Response(group, response)),
        }
    }

    pub(super) fn next_adoption(&mut self) -> Option<Change> {
        while let Some(name) = self.adoptions.fresh.pop_first() {
            let Some(mut offers) = self.adoptions.offers.remove(&name) else { continue };
            offers.by_server.retain(|_, (time, offer)| {
                *time + OFFER_LIFE > self.now && self.listings.of_group(offer.listing.group).is_none()
            });
            let chosen = self.choose(&offers);
            if let Some(node) = chosen
                && let Some((_, offer)) = offers.by_server.remove(&node)
            {
                let Offer { listing, extent, .. } = *offer;
                log::info!(
                    "JetStream adopts stream '{}' from server {:?}",
                    listing.label(),
                    self.context.cluster.name_of(node)
                );
                self.chores.look_at_adopted(listing.group);
                // The others are told once it is listed.
                self.adoptions.offers.insert(name.clone(), offers);
                self.adoptions.fresh.insert(name);
                let imported_through = (listing.replicas() > 1).then_some(extent);
                return Some(Change::Put(Box::new(Listing { imported_through, ..listing })));
            } else if self.listings.get(&name.0, &name.1).is_none() && !offers.by_server.is_empty() {
                self.adoptions.offers.insert(name, offers);
            }
        }
        None
    }

    /// The server whose offer is to be listed now. Otherwise each is told what stands in the way.
    fn choose(&mut self, Offers { since, by_server }: &Offers) -> Option<Node> {
        let all = || by_server.iter().map(|(&node, (_, offer))| (node, offer));
        let (best_node, best) =
            all().reduce(|best, next| if best.1.extent.has_all_of(next.1.extent) { best } else { next })?;
        let (definition, replicas) = (&best.listing.definition, best.listing.replicas());
        let obstacle = self
            .check_no_clash(definition)
            .and_then(|()| self.check_enough_copies(by_server.len(), replicas, *since));
        if let Err(refusal) = obstacle {
            let through = self
                .listings
                .get(&definition.account, &definition.config.name)
                .and_then(|listed| listed.imported_through);
            for (node, offer) in all() {
                let is_superseded = offer.listing.replicas() > 1
                    && through.is_some_and(|through| through.has_all_of(offer.extent));
                let response =
                    if is_superseded { Response::Superseded } else { Response::Declined(refusal.pack()) };
                self.respond(node, offer.listing.group, response);
            }
            return None;
        }
        let mut furthest: BTreeMap<&str, (Node, &SavedConsumer)> = BTreeMap::new();
        let others = all().filter(|&(node, offer)| {
            node != best_node && replicas > 1 && offer.extent.is_the_stream_of(best.extent)
        });
        for (node, offer) in [(best_node, best)].into_iter().chain(others) {
            for consumer in &offer.consumers {
                let known = furthest.entry(&consumer.config.name).or_insert((node, consumer));
                *known = if progress(consumer) > progress(known.1) { (node, consumer) } else { *known };
            }
        }
        let inherited = furthest.into_values().filter(|&(node, _)| node != best_node && !best.has_inherited);
        let inherited: Vec<_> = inherited.map(|(_, consumer)| consumer.clone()).collect();
        if inherited.is_empty() {
            return Some(best_node);
        }
        self.respond(best_node, best.listing.group, Response::Inherit(inherited));
        None
    }

    /// Any copy may be the only one with the last messages that were acknowledged.
    fn check_enough_copies(&self, copies: usize, replicas: usize, since: i64) -> Result<(), Refusal> {
        let cluster = &self.context.cluster;
        let is_whole = self.listings.members().count() >= replicas
            && self.listings.members().all(|(node, _)| cluster.is_up(node))
            && cluster.awaited().is_empty();
        if copies >= replicas || (since + GRACE <= self.now && (2 * copies > replicas || is_whole)) {
            return Ok(());
        }
        Err(Refusal::new(Code::ClusterNotAvail)
            .cause("other servers may have more of this imported stream")
            .limit("num_replicas", replicas as u64, copies as u64)
            .fix("start gannet on the stores of its other servers"))
    }
}
