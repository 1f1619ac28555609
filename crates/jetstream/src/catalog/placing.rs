//! Chooses servers for a stream's replicas: all in one cluster, by tags and room, and then those with the fewest.

use std::collections::{BTreeMap, BTreeSet};

use gannet_reason::{Code, Refusal};
use gannet_replica::{Assignment, MemberId, Node};
use gannet_schema::StreamConfig;

use super::index::Load;
use super::listings::{Enrolment, Status, replicas_of};
use super::{Catalog, Listing, Listings, Server};
use crate::context::Context;

/// Why a server cannot take a replica, in nats-server's words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Offline,
    Evacuated,
    Tags,
    Storage,
    NotUnique,
    TooManyReplicated,
}

/// Why the clusters that were tried cannot hold a stream.
#[derive(Default)]
struct Shortfall<'a> {
    counts: Vec<String>,
    most_found: usize,
    by_obstacle: BTreeMap<Obstacle, Vec<&'a str>>,
}

impl Shortfall<'_> {
    fn refusal(self, config: &StreamConfig) -> Refusal {
        let tags =
            config.placement.iter().flat_map(|placement| &placement.tags).map(|tag| format!("'{tag}'"));
        let tags = format!("tags not matched [{}]", tags.collect::<Vec<_>>().join(", "));
        let (mut text, mut cause) = ("no suitable peers for placement".to_owned(), self.counts.join("; "));
        for (obstacle, names) in self.by_obstacle {
            let (wire_text, why) = match obstacle {
                Obstacle::Offline => ("peer offline", Some("down or without the account")),
                Obstacle::Evacuated => ("peer evacuated", None),
                Obstacle::Tags => (&*tags, None),
                Obstacle::Storage => ("insufficient storage", None),
                Obstacle::NotUnique => ("server tag not unique", None),
                Obstacle::TooManyReplicated => ("miscellaneous issue", Some("at max_ha_assets")),
            };
            text += &format!(", {wire_text}");
            cause += &format!("; {}: {}", why.unwrap_or(wire_text), names.join(", "));
        }
        Refusal::new(Code::ClusterNoPeers)
            .detail(text)
            .cause(cause)
            .limit("num_replicas", config.num_replicas.max(1) as u64, self.most_found as u64)
            .fix("start or add servers, or change num_replicas, placement or max_bytes")
    }
}

pub(super) struct Placer<'a> {
    context: &'a Context,
    listings: &'a Listings,
    /// Of the servers that it has chosen, with those replicas.
    loads: BTreeMap<Node, Load>,
    account: Option<&'a str>,
    /// The cluster of each server that has one on record.
    clusters: BTreeMap<Node, String>,
    /// The cluster that it chooses servers in.
    within: String,
    max_ha_assets: Option<u64>,
}

impl Catalog {
    /// It takes a server that lacks the account for one that is down.
    pub(super) fn placer_for<'a>(&'a self, account: &'a str) -> Placer<'a> {
        Placer { account: Some(account), ..Placer::new(&self.context, &self.listings) }
    }

    /// One that stays in the stream's cluster.
    pub(super) fn placer_around<'a>(&'a self, listing: &'a Listing) -> Placer<'a> {
        let mut placer = Placer::new(&self.context, &self.listings);
        placer.turn_to(listing);
        placer
    }
}

impl<'a> Placer<'a> {
    pub fn new(context: &'a Context, listings: &'a Listings) -> Self {
        let cluster_of = |(&node, known): (_, &Enrolment)| (node, context.cluster.name_for(&known.server));
        Self {
            context,
            listings,
            loads: BTreeMap::new(),
            account: None,
            clusters: listings.servers.iter().map(cluster_of).collect(),
            within: context.cluster.name(),
            max_ha_assets: context.tenants.server_limits().max_ha_assets,
        }
    }

    fn turn_to(&mut self, listing: &'a Listing) {
        self.account = Some(&listing.definition.account);
        let home = listing.assignment.holders().find_map(|node| self.clusters.get(&node));
        self.within = home.cloned().unwrap_or_else(|| self.context.cluster.name());
    }

    pub fn is_within(&self, node: Node) -> bool {
        self.clusters.get(&node) == Some(&self.within)
    }

    /// Every cluster, and those of these servers first.
    pub fn clusters_from(&self, near: &[Node]) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let nodes = near.iter().copied().chain(self.listings.members().map(|(node, _)| node));
        let clusters = nodes.filter_map(|node| self.clusters.get(&node));
        clusters.filter(|&cluster| seen.insert(cluster)).cloned().collect()
    }

    /// The same, unless the stream's `placement` names one.
    pub fn clusters_for(&self, config: &StreamConfig, near: &[Node]) -> Vec<String> {
        let named = config.placement.as_ref().map(|placement| &placement.cluster);
        named
            .filter(|name| !name.is_empty())
            .map_or_else(|| self.clusters_from(near), |name| vec![name.clone()])
    }

    /// The servers in the first of the clusters where `choose` finds enough.
    pub fn find_within(
        &mut self,
        clusters: &[String],
        config: &StreamConfig,
        choose: impl Fn(&mut Self, &mut Vec<Node>),
    ) -> Result<Vec<Node>, Refusal> {
        let mut shortfall = Shortfall::default();
        for cluster in clusters {
            self.within.clone_from(cluster);
            let mut nodes = Vec::new();
            choose(self, &mut nodes);
            if nodes.len() >= replicas_of(config) {
                return Ok(nodes);
            }
            self.note(&mut shortfall, config, &nodes);
        }
        Err(shortfall.refusal(config))
    }

    fn load(&self, node: Node) -> Load {
        self.loads.get(&node).copied().unwrap_or_else(|| self.listings.load(node))
    }

    /// Whether it is up, and is not known to lack the account.
    fn serves(&self, node: Node) -> bool {
        let cluster = &self.context.cluster;
        cluster.is_up(node) && self.account.is_none_or(|account| cluster.serves(node, account) != Some(false))
    }

    fn has_its_fill(&self, node: Node) -> bool {
        self.max_ha_assets.is_some_and(|most| self.load(node).replicas.replicated >= most)
    }

    /// Whether the server is in the cluster in question, and has the tags of the stream's `placement`.
    pub fn suits(&self, node: Node, config: &StreamConfig) -> bool {
        let server = self.listings.servers.get(&node).map(|enrolment| &enrolment.server);
        let tags = config.placement.as_ref().map_or(&[][..], |placement| &placement.tags);
        self.is_within(node) && server.is_some_and(|server| server.has_tags(tags))
    }

    fn obstacle(
        &self,
        node: Node,
        server: &Server,
        config: &StreamConfig,
        taken: &[Node],
    ) -> Option<Obstacle> {
        let needed =
            self.load(node).replicas.reserved(config.storage).saturating_add(config.max_bytes.max(1) as u64);
        let tags = config.placement.as_ref().map_or(&[][..], |placement| &placement.tags);
        // A stream that asks for one zone has said that its replicas may share it.
        let prefix = self.context.options.unique_tag.as_deref();
        let prefix = prefix.filter(|prefix| !tags.iter().any(|tag| tag.to_lowercase().starts_with(prefix)));
        let zone = |server: &Server, prefix| server.tags.iter().find(|tag| tag.starts_with(prefix)).cloned();
        let shares_a_zone = prefix.is_some_and(|prefix| {
            let mut others = taken.iter().filter_map(|node| self.listings.servers.get(node));
            zone(server, prefix)
                .is_none_or(|own| others.any(|other| zone(&other.server, prefix).as_ref() == Some(&own)))
        });
        match () {
            () if self.listings.status_of(node) != Some(Status::Active) => Some(Obstacle::Evacuated),
            () if !self.suits(node, config) => Some(Obstacle::Tags),
            () if needed > server.limit(config.storage) => Some(Obstacle::Storage),
            () if shares_a_zone && config.num_replicas > 1 => Some(Obstacle::NotUnique),
            () if self.has_its_fill(node) && config.num_replicas > 1 => Some(Obstacle::TooManyReplicated),
            () => (!self.serves(node)).then_some(Obstacle::Offline),
        }
    }

    /// Adds servers that are up and allowed until the stream has enough, or none is left.
    pub fn fill(
        &mut self,
        config: &StreamConfig,
        nodes: &mut Vec<Node>,
        is_allowed: impl Fn(Node, &Server) -> bool,
    ) {
        self.fill_despite(None, config, nodes, is_allowed);
    }

    fn fill_despite(
        &mut self,
        despite: Option<Obstacle>,
        config: &StreamConfig,
        nodes: &mut Vec<Node>,
        is_allowed: impl Fn(Node, &Server) -> bool,
    ) {
        while nodes.len() < replicas_of(config) {
            let free = self
                .listings
                .members()
                .filter(|&(node, server)| !nodes.contains(&node) && is_allowed(node, server));
            let fit = free.filter(|&(node, server)| self.obstacle(node, server, config, nodes) == despite);
            let Some((node, _)) =
                fit.min_by_key(|&(node, _)| (self.load(node).replicas.count, fastrand::u32(..)))
            else {
                return;
            };
            self.loads.entry(node).or_insert(self.listings.load(node)).replicas.add(config);
            nodes.push(node);
        }
    }

    /// As [`Placer::fill`], but a minority may be servers that are down.
    pub fn complete(&mut self, config: &StreamConfig, nodes: &mut Vec<Node>) {
        self.fill(config, nodes, |_, _| true);
        if 2 * nodes.len() > replicas_of(config) {
            self.fill_despite(Some(Obstacle::Offline), config, nodes, |_, _| true);
        }
    }

    fn note(&self, shortfall: &mut Shortfall<'a>, config: &StreamConfig, found: &[Node]) {
        let servers: Vec<_> = self.listings.members().filter(|&(node, _)| self.is_within(node)).collect();
        for &(node, server) in servers.iter().filter(|(node, _)| !found.contains(node)) {
            if let Some(obstacle) = self.obstacle(node, server, config, found) {
                shortfall.by_obstacle.entry(obstacle).or_default().push(&server.name);
            }
        }
        shortfall.most_found = shortfall.most_found.max(found.len());
        shortfall.counts.push(match servers.len() {
            0 => format!("no server is in cluster {:?}", self.within),
            all => format!(
                "{} of the {all} servers of cluster {:?} can hold the stream",
                found.len(),
                self.within
            ),
        });
    }

    /// `origin` is the server of the client that asks.
    pub fn place_new(&mut self, config: &StreamConfig, origin: Node) -> Result<Assignment, Refusal> {
        let (cluster, clusters) = (&self.context.cluster, self.clusters_for(config, &[origin]));
        let mut nodes =
            self.find_within(&clusters, config, |placer, nodes| placer.complete(config, nodes))?;
        nodes.sort_by_cached_key(|&node| (!self.serves(node), self.load(node).firsts, fastrand::u32(..)));
        let founder = |node| cluster.founder_on(node, config.storage).unwrap_or(MemberId::absent(node));
        Ok(Assignment::founded_by(nodes.into_iter().map(founder).collect()))
    }

    /// The servers for a stream that has too few that are active. `None` if nothing is to change.
    pub fn replace_the_gone(&mut self, listing: &'a Listing) -> Option<Vec<Node>> {
        let (wanted, config) = (listing.assignment.wanted(), &listing.definition.config);
        let (mut nodes, gone): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|&&node| self.listings.status_of(node) == Some(Status::Active));
        if gone.is_empty() && nodes.len() >= listing.replicas() {
            return None;
        }
        let listings = self.listings;
        let names: Vec<_> =
            gone.iter().filter_map(|node| listings.servers.get(node)).map(|gone| &gone.server.name).collect();
        self.turn_to(listing);
        self.fill(config, &mut nodes, |_, server| names.contains(&&server.name));
        self.fill(config, &mut nodes, |node, _| !listing.written_off.contains(&node));
        if nodes.is_empty() {
            // Its cluster has no server left for it.
            let fill = |placer: &mut Self, nodes: &mut _| placer.fill(config, nodes, |_, _| true);
            nodes = self.find_within(&self.clusters_for(config, &[]), config, fill).unwrap_or_default();
        }
        if nodes.len() < listing.replicas() && !gone.is_empty() {
            log::warn!(
                "JetStream stream '{}' is short of replicas: {} of {} servers can hold it. {}",
                listing.label(),
                nodes.len(),
                listing.replicas(),
                if nodes.is_empty() {
                    "It stays where it is until a server is added"
                } else {
                    "Add a server"
                }
            );
        }
        (!nodes.is_empty() && nodes != wanted).then_some(nodes)
    }
}
