//! Routes, leaf nodes and gateways in one form, for what treats them alike.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::SystemTime;

use gannet_config::Options;
use gannet_links::gateway::GatewaysReport;
use gannet_links::leaf::LeavesReport;
use gannet_links::{MeshReport, Vitals};
use gannet_reason::Topic;
use gannet_router::census::{ConnectionReport, Flow};
use gannet_router::{LinkStats, Stats};

use crate::Monitor;

pub(crate) const KINDS: [Topic; 3] = [Topic::Route, Topic::Leaf, Topic::Gateway];

/// A server's traffic in one direction.
pub(crate) struct Traffic {
    pub clients: Flow,
    /// For each of [`KINDS`].
    pub links: [Flow; 3],
}

impl Traffic {
    /// What was received, and what was sent.
    pub fn of(stats: &Stats) -> [Self; 2] {
        let received = [
            (stats.in_msgs, stats.in_bytes),
            (stats.in_route_msgs, stats.in_route_bytes),
            (stats.in_leaf_msgs, stats.in_leaf_bytes),
            (stats.in_gateway_msgs, stats.in_gateway_bytes),
        ];
        let sent = [
            (stats.out_msgs, stats.out_bytes),
            (stats.out_route_msgs, stats.out_route_bytes),
            (stats.out_leaf_msgs, stats.out_leaf_bytes),
            (stats.out_gateway_msgs, stats.out_gateway_bytes),
        ];
        [received, sent].map(|all| {
            let [clients, links @ ..] = all.map(|(messages, bytes)| Flow { messages, bytes });
            Self { clients, links }
        })
    }

    pub fn total(&self) -> Flow {
        let mut total = self.clients;
        self.links.into_iter().for_each(|flow| total += flow);
        total
    }
}

/// All links at one moment.
pub(crate) struct Links {
    pub mesh: MeshReport,
    pub leaves: LeavesReport,
    pub gateways: GatewaysReport,
}

/// One that is up.
pub(crate) struct Link<'a> {
    pub kind: Topic,
    pub server: &'a str,
    /// A leaf node's account here, or a gateway's cluster.
    pub scope: &'a str,
    pub has_dialled: bool,
    pub address: SocketAddr,
    pub vitals: Vitals,
    pub stats: LinkStats,
}

/// A leaf remote or a gateway that this server dials in vain.
pub(crate) struct Outage<'a> {
    pub kind: Topic,
    pub scope: &'a str,
    pub urls: &'a [String],
    pub since: Option<SystemTime>,
    /// Attempts in a row.
    pub failures: u32,
    pub fault: &'a str,
}

/// Whether its JetStream, if it has one, is shared with other servers.
pub(crate) fn is_clustered(options: &Options) -> bool {
    options.cluster.is_some() || options.gateway.is_some()
}

/// Whether it may have to do with other servers.
pub(crate) fn is_linked(options: &Options) -> bool {
    let has_leaves = options.leafnodes.listener.is_some() || !options.leafnodes.remotes.is_empty();
    is_clustered(options) || has_leaves
}

/// A link's times, in the report of it as a connection.
pub(crate) fn timed(mut report: ConnectionReport, vitals: &Vitals) -> ConnectionReport {
    (report.start, report.last_activity, report.round_trip) =
        (vitals.start, vitals.last_heard, vitals.round_trip);
    report
}

impl Monitor {
    pub(crate) fn mesh_report(&self) -> MeshReport {
        self.mesh.get().map(|mesh| mesh.routes()).unwrap_or_default()
    }

    /// The ids of the servers with a route to this one, or a pool of them.
    pub(crate) fn route_peers(&self) -> HashSet<String> {
        self.mesh_report().routes.into_iter().map(|route| route.server_id).collect()
    }

    pub(crate) fn leaves_report(&self) -> LeavesReport {
        self.leaves.get().map(|leaves| leaves.report()).unwrap_or_default()
    }

    pub(crate) fn gateways_report(&self) -> GatewaysReport {
        self.gateways.get().map(|gateways| gateways.report()).unwrap_or_default()
    }

    pub(crate) fn links(&self) -> Links {
        Links { mesh: self.mesh_report(), leaves: self.leaves_report(), gateways: self.gateways_report() }
    }
}

impl Links {
    pub fn up(&self) -> impl Iterator<Item = Link<'_>> {
        let routes = self.mesh.routes.iter().map(|route| Link {
            kind: Topic::Route,
            server: &route.name,
            scope: "",
            has_dialled: route.has_dialled,
            address: route.address,
            vitals: route.vitals,
            stats: route.stats,
        });
        let leaves = self.leaves.links.iter().map(|leaf| Link {
            kind: Topic::Leaf,
            server: &leaf.facts.name,
            scope: &leaf.facts.account,
            has_dialled: leaf.facts.has_dialled(),
            address: leaf.facts.address,
            vitals: leaf.vitals,
            stats: leaf.gauge.stats(),
        });
        let ways = [(&self.gateways.outbound, true), (&self.gateways.inbound, false)];
        let gateways = ways.into_iter().flat_map(|(all, has_dialled)| {
            all.iter().map(move |gateway| Link {
                kind: Topic::Gateway,
                server: &gateway.server_name,
                scope: &gateway.cluster,
                has_dialled,
                address: gateway.address,
                vitals: gateway.vitals,
                stats: gateway.gauge.stats(),
            })
        });
        routes.chain(leaves).chain(gateways)
    }

    /// One whose first attempt is under way is not among them.
    pub fn outages(&self) -> impl Iterator<Item = Outage<'_>> {
        let leaves = self.leaves.remotes.iter().filter(|remote| remote.link.is_none() && !remote.is_disabled);
        let leaves = leaves.filter_map(|remote| {
            Some(Outage {
                kind: Topic::Leaf,
                scope: &remote.account,
                urls: &remote.urls,
                since: remote.down_since,
                failures: remote.failures,
                fault: remote.last_fault.as_ref()?,
            })
        });
        let gateways = self.gateways.remotes.iter().filter(|remote| !remote.is_up).filter_map(|remote| {
            Some(Outage {
                kind: Topic::Gateway,
                scope: &remote.name,
                urls: &remote.urls,
                since: remote.down_since,
                failures: remote.failures,
                fault: remote.last_fault.as_ref()?,
            })
        });
        leaves.chain(gateways)
    }

    /// The links of each of [`KINDS`] that were closed for being slow.
    pub fn slow(&self) -> [u64; 3] {
        [self.mesh.slow_routes, self.leaves.slow_links, self.gateways.slow_links]
    }

    /// The same for those that did not answer.
    pub fn stale(&self) -> [u64; 3] {
        [self.mesh.stale_routes, self.leaves.stale_links, self.gateways.stale_links]
    }
}
