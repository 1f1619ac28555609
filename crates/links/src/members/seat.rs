//! A peer's place in the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use gannet_wire::route::Info;

use crate::member::Member;
use crate::mesh::RoutePeer;

/// Dropping it ends the lanes.
pub(super) struct Seat {
    pub member: Arc<Member>,
    /// What it last said of itself.
    pub latest: Info,
    /// Its further connections, by number.
    pub lanes: BTreeMap<usize, Arc<Member>>,
}

impl Seat {
    pub fn connections(&self) -> impl Iterator<Item = &Arc<Member>> {
        [&self.member].into_iter().chain(self.lanes.values())
    }

    pub fn summary(&self) -> RoutePeer {
        RoutePeer {
            server_id: self.member.info.server_id.clone(),
            name: self.member.info.server_name.clone(),
            is_gannet: self.member.is_gannet(),
            has_jetstream: self.latest.jetstream,
            leaf_url: self.latest.leafnode_urls.first().cloned(),
            gateway_url: self.latest.gateway_url.clone(),
            domain: self.latest.domain.clone(),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lanes.values().for_each(|lane| lane.gauge.dismiss());
    }
}
