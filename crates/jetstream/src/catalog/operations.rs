//! What operators ask of a cluster: other leaders, and replicas on other servers.

use gannet_reason::{Code, Refusal};
use gannet_replica::Node;
use gannet_schema::{Event, MoveRequest, PeerRequest, Placement, StepDownRequest, StreamConfig, Success};
use gannet_stream::Definition;
use gannet_subject::short_hash;

use super::deciding::{Decision, Then};
use super::listings::{Change, Origin, Status};
use super::requests::stream_not_found;
use super::{Asker, Catalog, Listing};

pub(super) enum Operation {
    StepDown(Vec<Node>),
    /// Unless it is an evacuation, the operator gives up what the server has of the stream.
    RemovePeer {
        stream: String,
        peer: PeerRequest,
        is_evacuation: bool,
    },
    RemoveServer {
        peer: PeerRequest,
        is_evacuation: bool,
    },
    Move {
        account: String,
        stream: String,
        request: MoveRequest,
    },
    CancelMove {
        account: String,
        stream: String,
    },
}

fn in_progress() -> Refusal {
    Code::StreamMoveInProgress.into()
}

fn check_names_a_peer(PeerRequest { peer, peer_id }: &PeerRequest) -> Result<(), Refusal> {
    if peer.is_empty() && peer_id.is_empty() {
        return Err(Refusal::new(Code::BadRequest)
            .cause("the request names no peer")
            .fix("set peer to a server's name"));
    }
    Ok(())
}

/// The listing on other servers, from which it can be brought back until it has arrived.
fn moved(old: &Listing, definition: Definition, nodes: Vec<Node>) -> Listing {
    let origin =
        || Box::new(Origin { nodes: old.assignment.wanted().to_vec(), definition: old.definition.clone() });
    let mut listing = Listing { definition, ..old.clone() };
    if nodes != old.assignment.wanted() {
        listing.origin.get_or_insert_with(origin);
        listing.assignment.want(nodes);
    }
    listing
}

impl Catalog {
    /// The servers that a step-down allows to lead next.
    pub(super) fn heirs(&self, StepDownRequest { placement }: StepDownRequest) -> Result<Vec<Node>, Refusal> {
        let Placement { cluster, tags, preferred } = placement.unwrap_or_default();
        let refusal = |text: String| {
            Refusal::new(Code::ClusterNoPeers).cause(&text).detail(text).fix("name another server")
        };
        if preferred == self.context.router.server_name() {
            return Err(refusal(format!("preferred server {preferred:?} is already leader")));
        }
        let fit = self
            .listings
            .members()
            .filter(|&(node, server)| self.is_in(node, &cluster) && server.has_tags(&tags));
        let heirs: Vec<_> = fit
            .filter(|(_, server)| preferred.is_empty() || server.name == preferred)
            .map(|(node, _)| node)
            .collect();
        match () {
            () if !heirs.is_empty() => Ok(heirs),
            () if preferred.is_empty() => Err(refusal("no replacement peer connected".to_owned())),
            () => Err(refusal(format!("preferred server {preferred:?} not known"))),
        }
    }

    /// Any server is in a cluster that is not named.
    fn is_in(&self, node: Node, cluster: &str) -> bool {
        let known = self.listings.servers.get(&node);
        cluster.is_empty()
            || known.is_some_and(|known| self.context.cluster.name_for(&known.server) == cluster)
    }

    fn is_named(&self, node: Node, PeerRequest { peer, peer_id }: &PeerRequest) -> bool {
        let name = self.context.cluster.name_of(node);
        if peer_id.is_empty() {
            name == *peer || short_hash(&name) == *peer
        } else {
            short_hash(&name) == *peer_id
        }
    }

    pub(super) fn operate(&mut self, asker: &Asker, operation: Operation) -> Result<Decision, Refusal> {
        let succeed = Then::Answer(asker.kind.ok(&Success::TRUE));
        let listing = |account: &str, name: &str| {
            let missing = || match self.context.router.account(account) {
                Some(_) => stream_not_found(account, name),
                None => Code::NoAccount.into(),
            };
            self.listings.get(account, name).ok_or_else(missing)
        };
        let put = |listing: Listing, then| Decision::Log(Change::Put(Box::new(listing)), then);
        match operation {
            Operation::StepDown(heirs) => {
                let is_done = self.replica.is_alone()
                    || self
                        .with_replica(|replica, at, _| replica.hand_over(at, |node| heirs.contains(&node)));
                is_done.then_some(Decision::Do(succeed)).ok_or_else(|| {
                    let refusal = Refusal::new(Code::ClusterNoPeers).detail("no replacement peer connected");
                    refusal
                        .cause("none of the servers that fit the request is up")
                        .fix("name a server that /jsz lists as current")
                })
            }
            Operation::RemovePeer { stream, peer, is_evacuation } => Ok(put(
                self.without_peer(listing(asker.tenant.name(), &stream)?, &peer, is_evacuation)?,
                succeed,
            )),
            Operation::RemoveServer { peer, is_evacuation } => {
                Ok(Decision::Log(self.remove_server(&peer, is_evacuation)?, succeed))
            }
            Operation::Move { account, stream, request } => {
                let old = listing(&account, &stream)?;
                Ok(put(self.moved_off(old, &request)?, Then::Describe(old.group)))
            }
            Operation::CancelMove { account, stream } => {
                let old = listing(&account, &stream)?;
                let origin = old.origin.as_ref().ok_or_else(|| {
                    let refusal = Refusal::new(Code::StreamReconfigureNotInProgress)
                        .cause("the stream is neither being moved nor scaled");
                    refusal.fix("move it back with another update")
                })?;
                let StreamConfig { num_replicas, placement, .. } = origin.definition.config.clone();
                let config = StreamConfig { num_replicas, placement, ..old.definition.config.clone() };
                let definition =
                    Definition { config, revision: old.definition.revision + 1, ..old.definition.clone() };
                let listing = Listing { origin: None, ..moved(old, definition, origin.nodes.clone()) };
                Ok(put(listing, Then::Describe(old.group)))
            }
        }
    }

    fn without_peer(
        &self,
        old: &Listing,
        peer: &PeerRequest,
        is_evacuation: bool,
    ) -> Result<Listing, Refusal> {
        check_names_a_peer(peer)?;
        // A server that has lost its disk is there twice, and the one that is down is meant.
        let named = old.assignment.holders().filter(|&node| self.is_named(node, peer));
        let node =
            named.min_by_key(|&node| self.context.cluster.is_up(node)).ok_or(Code::ClusterPeerNotMember)?;
        let mut nodes: Vec<_> =
            old.assignment.wanted().iter().copied().filter(|&other| other != node).collect();
        self.placer_around(old).fill(&old.definition.config, &mut nodes, |other, _| other != node);
        let is_needless = nodes.len() < old.replicas() && !is_evacuation && self.context.cluster.is_up(node);
        if nodes.is_empty() || is_needless {
            return Err(Refusal::new(Code::PeerRemap)
                .cause("no other server can take the replica")
                .limit("num_replicas", old.replicas() as u64, nodes.len() as u64)
                .fix("add a server, or lower num_replicas"));
        } else if nodes.len() < old.replicas() {
            log::warn!(
                "JetStream stream '{}' is short of replicas: {} of {} servers can hold it. Add a server",
                old.label(),
                nodes.len(),
                old.replicas()
            );
        }
        let mut listing = old.clone();
        listing.assignment.want(nodes);
        // One that can hand over the only copy is waited for, even if it is restarted meanwhile.
        let leads_alone = old.replicas() == 1 && self.context.cluster.leader_of(old.group) == Some(node);
        let hands_over = is_evacuation || leads_alone;
        listing.written_off.extend((!hands_over && !old.written_off.contains(&node)).then_some(node));
        Ok(listing)
    }

    fn remove_server(&mut self, peer: &PeerRequest, is_evacuation: bool) -> Result<Change, Refusal> {
        check_names_a_peer(peer)?;
        // One that has been replaced can still be given up, with what only it had.
        let is_meant = |node| {
            self.listings
                .status_of(node)
                .is_some_and(|status| status.belongs() || (status == Status::Replaced && !is_evacuation))
        };
        let named =
            self.listings.servers.iter().filter(|&(&node, _)| is_meant(node) && self.is_named(node, peer));
        let named = named
            .filter(|&(&node, enrolment)| enrolment.status.belongs() || self.listings.holds_something(node));
        let (&node, enrolment) = named
            .min_by_key(|(_, enrolment)| enrolment.status.belongs())
            .ok_or(Code::ClusterServerNotMember)?;
        let (name, cluster) =
            (enrolment.server.name.clone(), &self.context.cluster.name_for(&enrolment.server));
        if self.listings.members().map(|(other, _)| other).eq([node]) {
            return Err(Refusal::new(Code::BadRequest)
                .cause("it is the cluster's last server")
                .fix("add another first"));
        }
        log::info!("JetStream {} server {name:?}", if is_evacuation { "evacuates" } else { "removes" });
        if let Some(system) = self.context.system.as_ref().filter(|_| !is_evacuation) {
            let server_id = &short_hash(&name);
            system.announce(
                &mut self.publisher,
                Event::ServerRemoved { server: &name, server_id, cluster },
                crate::now(),
            );
        }
        let status = match () {
            () if is_evacuation => Status::Evacuated,
            () if self.context.cluster.is_up(node) && self.listings.holds_something(node) => Status::Leaving,
            () => Status::Removed,
        };
        Ok(Change::Mark(node, status))
    }

    fn moved_off(
        &self,
        old: &Listing,
        MoveRequest { server, cluster, domain, tags }: &MoveRequest,
    ) -> Result<Listing, Refusal> {
        if old.origin.is_some() {
            return Err(in_progress());
        }
        let is_our_domain = domain.is_empty() || Some(domain) == self.context.options.domain.as_ref();
        let is_meant = |&node: &Node| {
            is_our_domain
                && self.is_in(node, cluster)
                && (server.is_empty() || self.context.cluster.name_of(node) == *server)
        };
        let (config, wanted) = (&old.definition.config, old.assignment.wanted());
        let from = wanted.iter().copied().find(is_meant).ok_or(Code::ClusterPeerNotMember)?;
        // As in nats-server, the whole stream leaves a cluster that has no other server for the replica.
        let mut placer = self.placer_for(&old.definition.account);
        let nodes = placer.find_within(&placer.clusters_from(wanted), config, |placer, nodes| {
            nodes.extend(wanted.iter().filter(|&&node| node != from && placer.is_within(node)));
            placer.fill(config, nodes, |node, server| node != from && server.has_tags(tags));
        })?;
        Ok(moved(old, old.definition.clone(), nodes))
    }

    /// The listing after an update, which may change the number of replicas or their placement.
    pub(super) fn relocated(
        &self,
        old: &Listing,
        definition: Definition,
        origin: Node,
    ) -> Result<Listing, Refusal> {
        let (before, after) = (&old.definition.config, &definition.config);
        let (is_scaled, is_moved) =
            (before.num_replicas != after.num_replicas, before.placement != after.placement);
        if !self.is_clustered() || !(is_scaled || is_moved) {
            return Ok(Listing { definition, ..old.clone() });
        }
        let (mut placer, cluster) = (self.placer_around(old), &self.context.cluster);
        let mut kept = old.assignment.wanted().to_vec();
        let (home, mut clusters) =
            (placer.clusters_from(&kept), placer.clusters_for(after, &[&kept[..], &[origin]].concat()));
        let must_move = is_moved
            && (clusters.first() != home.first() || !kept.iter().all(|&node| placer.suits(node, after)));
        if must_move && is_scaled {
            return Err(Code::StreamMoveAndScale.into());
        } else if must_move && old.origin.is_some() {
            return Err(in_progress());
        }
        if !must_move {
            clusters = home.into_iter().take(1).collect();
        }
        if kept.len() > after.num_replicas as usize {
            let leader = cluster.leader_of(old.group);
            kept.sort_by_key(|&node| (Some(node) != leader, !cluster.is_up(node)));
            kept.truncate(after.num_replicas as usize);
        }
        let nodes = placer.find_within(&clusters, after, |placer, nodes| {
            nodes.extend(kept.iter().filter(|&&node| !must_move || placer.suits(node, after)));
            placer.complete(after, nodes);
        })?;
        Ok(moved(old, definition, nodes))
    }
}
