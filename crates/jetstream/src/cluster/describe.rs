//! Groups, as the API and monitoring show them.

use gannet_replica::{Replica, Seat};
use gannet_schema::{ClusterInfo, LogPosition, PeerInfo, Timestamp};
use gannet_store::GroupId;
use gannet_subject::short_hash;

use super::Cluster;
use crate::catalog::CATALOG;

/// The catalog's group, which nats-server calls the meta cluster.
#[derive(Clone, Debug)]
pub struct CatalogInfo {
    /// A server that follows a leader lists no replicas.
    pub cluster: ClusterInfo,
    /// How many servers belong to it.
    pub size: usize,
}

impl Cluster {
    /// `None` for a lone server.
    pub fn describe(
        &self,
        group: GroupId,
        replica: &Replica,
        leader_since: Option<i64>,
    ) -> Option<ClusterInfo> {
        if !self.is_clustered() {
            return None;
        }
        let (name, leader) =
            (self.name(), replica.leader().map(|node| self.name_of(node)).unwrap_or_default());
        let (state, now) = (self.state.lock(), crate::steady());
        let peer = |Seat { node, is_voter, is_current, lag }| {
            let name = state.names.get(&node).cloned().unwrap_or_else(|| node.to_string());
            // An idle group says nothing, and operators' checks must not take that for a fault.
            let active = state.peers.get(&node).map_or(0, |peer| (now - peer.heard_at).max(1));
            let (offline, peer) = (!state.view.is_up(node), short_hash(&name));
            // A follower knows nothing of how far the other followers are.
            PeerInfo {
                name,
                current: is_current || replica.leader() == Some(node),
                offline,
                active,
                lag,
                peer,
                pending: !is_voter,
            }
        };
        let mut replicas: Vec<_> = replica.seats(&state.view).into_iter().map(peer).collect();
        replicas.sort_by(|a, b| a.name.cmp(&b.name));
        let (raft_group, leader_since) = (format!("S-{group}"), leader_since.map(Timestamp));
        let system_account = group != CATALOG && !replicas.is_empty();
        let traffic_account = if system_account { self.system_account.clone() } else { String::new() };
        Some(ClusterInfo {
            name,
            raft_group,
            leader,
            leader_since,
            system_account,
            traffic_account,
            replicas,
            position: LogPosition {
                term: replica.reign().1,
                last: replica.last_index(),
                committed: replica.committed(),
                applied: replica.applied(),
            },
        })
    }
}
