//! Starting, reloading and stopping the links to other servers: routes, gateways and leaf nodes.

use gannet_config::{Address, GatewayOptions, Options};
use gannet_links::gateway::Gateways;
use gannet_links::leaf::Leaves;
use gannet_links::{ClientUrls, Mesh};
use gannet_router::Membership;
use tokio::net::TcpListener;

use super::Server;
use crate::listen::{client_urls, host_port, peer_address, websocket_urls};

#[derive(Default)]
pub(super) struct Links {
    pub mesh: Option<Mesh>,
    pub gateways: Option<Gateways>,
    /// Every server has them once it has started, since a reload may add a remote.
    pub leaves: Option<Leaves>,
}

impl Links {
    /// Routes and gateways carry on to the end. The future ends when the leaf nodes have been sent away.
    pub fn lame_duck(&self) -> impl Future<Output = ()> + use<> {
        self.mesh.iter().for_each(Mesh::enter_lame_duck);
        let leaves = self.leaves.as_ref().map(Leaves::lame_duck);
        async move {
            if let Some(leaves) = leaves {
                leaves.await;
            }
        }
    }

    /// From the outside in, so that what a link has brought can still be passed on.
    pub async fn shutdown(&self) {
        if let Some(leaves) = &self.leaves {
            leaves.shutdown().await;
        }
        if let Some(gateways) = &self.gateways {
            gateways.shutdown().await;
        }
        if let Some(mesh) = &self.mesh {
            mesh.shutdown().await;
        }
    }
}

impl Server {
    /// Starts routes and gateways, which JetStream needs to find its peers.
    pub(super) fn start_clusters(
        &mut self,
        options: &Options,
        routes: Option<TcpListener>,
        gateways: Option<TcpListener>,
    ) {
        let routing = options.cluster.as_ref().zip(routes).map(|(cluster, listener)| {
            let (mesh, routing) =
                Mesh::new(options, cluster, advertised_urls(options), self.router.clone(), listener);
            log::info!("Cluster name is {}", mesh.cluster_name());
            if cluster.name.is_none() {
                log::warn!("Cluster name was dynamically generated, consider setting one");
            }
            log::info!("Listening for route connections on {}", host_port(&cluster.host, cluster.port));
            self.monitor.watch_routes(mesh.clone());
            self.links.mesh = Some(mesh);
            routing
        });
        self.name_lone_cluster(options);
        if let Some((gateway, listener)) = options.gateway.as_ref().zip(gateways) {
            self.start_gateways(gateway, listener);
        }
        // Only now, lest the gateways miss what a route tells of other clusters.
        routing.map(|routing| self.listeners.spawn(routing));
    }

    fn start_gateways(&mut self, options: &GatewayOptions, listener: TcpListener) {
        let (name, address) = (&options.name, gateway_address(options));
        log::info!("Gateway name is {name}");
        log::info!("Listening for gateways connections on {}", host_port(&options.host, options.port));
        log::info!("Address for gateway {name:?} is {address}");
        let (gateways, linking) =
            Gateways::new(self.router.clone(), listener, self.links.mesh.clone(), address);
        self.monitor.watch_gateways(gateways.clone());
        self.listeners.spawn(linking);
        self.links.gateways = Some(gateways);
    }

    pub(super) fn start_leaves(&mut self, options: &Options, listener: Option<TcpListener>) {
        if let Some(hub) = &options.leafnodes.listener {
            log::info!("Listening for leafnode connections on {}", host_port(&hub.host, hub.port));
        }
        let (leaves, linking) =
            Leaves::new(self.router.clone(), listener, self.links.mesh.clone(), leaf_url(options));
        self.monitor.watch_leaves(leaves.clone());
        self.listeners.spawn(linking);
        self.links.leaves = Some(leaves);
    }

    /// Has JetStream hand its leads on while a remote with `jetstream_cluster_migrate` is down.
    pub(super) fn follow_leaves(&mut self) {
        if let Some((jetstream, leaves)) = self.jetstream.as_ref().zip(self.links.leaves.as_ref()) {
            self.listeners.spawn(jetstream.follow_leaves(leaves.view()));
        }
    }

    /// The router has the new options and certificates already.
    pub(super) fn reload_links(&self, options: &Options) {
        self.name_lone_cluster(options);
        self.links.mesh.iter().for_each(|mesh| mesh.reload(advertised_urls(options)));
        self.links.gateways.iter().for_each(Gateways::reload);
        self.links.leaves.iter().for_each(|leaves| leaves.reload(leaf_url(options)));
    }

    /// A server without routes may still have a name for its cluster.
    fn name_lone_cluster(&self, options: &Options) {
        if self.links.mesh.is_none() {
            self.router.set_membership(Membership {
                cluster: options.cluster_name.clone(),
                ..Membership::default()
            });
        }
    }
}

fn advertised_urls(options: &Options) -> ClientUrls {
    ClientUrls {
        nats: client_urls(options),
        websocket: websocket_urls(options),
        leaf: leaf_url(options),
        gateway: options.gateway.as_ref().map(|gateway| gateway_address(gateway).to_string()),
    }
}

fn gateway_address(options: &GatewayOptions) -> Address {
    peer_address(options.advertise.as_ref(), &options.host, options.port)
}

fn leaf_url(options: &Options) -> Option<String> {
    let hub = options.leafnodes.listener.as_ref().filter(|hub| !hub.no_advertise)?;
    Some(peer_address(hub.advertise.as_ref(), &hub.host, hub.port).to_string())
}
