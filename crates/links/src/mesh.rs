//! The routes as the rest of the server sees them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gannet_config::{ClusterOptions, Options};
use gannet_router::Router;
use tokio::net::TcpListener;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::fault::Fault;
use crate::members::MOST_PEERS;
use crate::node::Node;
use crate::plumbing::{Door, Mishap};
use crate::report::MeshReport;
use crate::settings::{ClientUrls, Settings};
use crate::side::{SideChannel, SideChannels};
use crate::{accept, dial};

/// How long a shutdown waits for the routes to write what is pending.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);

/// The cluster at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MeshView {
    /// The servers that this one has a route to, in order of id.
    pub peers: Vec<RoutePeer>,
    /// The configured routes, without credentials, that lead neither to one of `peers` nor to this server.
    /// One whose peer is lost is awaited again.
    pub awaited: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutePeer {
    /// New for each start of that server.
    pub server_id: String,
    pub name: String,
    pub is_gannet: bool,
    pub has_jetstream: bool,
    /// Where leaf nodes reach it.
    pub leaf_url: Option<String>,
    /// Where other clusters do.
    pub gateway_url: Option<String>,
    /// Its JetStream domain, or empty.
    pub domain: String,
}

/// One server's routes.
#[derive(Clone)]
pub struct Mesh(Arc<Node>);

impl Mesh {
    /// Both options hold the ports that were really bound, and `client_urls` says where clients reach this
    /// server. Nothing happens before the future runs; dropping it closes the listener and every route.
    pub fn new(
        options: &Options,
        cluster: &ClusterOptions,
        client_urls: ClientUrls,
        router: Arc<Router>,
        listener: TcpListener,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (leads, wanted) = mpsc::channel(MOST_PEERS);
        let settings = Settings::new(options, cluster, client_urls, &router);
        let node = Arc::new(Node::new(settings, router, leads));
        (Self(node.clone()), serve(node, listener, wanted))
    }

    /// The keys of `cluster` that differ though only a restart can change them, the listener aside.
    pub fn fixed_changes(old: &Options, new: &Options) -> Vec<String> {
        let name = |options: &Options| options.cluster.as_ref().and_then(|cluster| cluster.name.clone());
        match (name(old), name(new)) {
            // Streams are placed by it.
            (from, Some(to)) if from.as_ref() != Some(&to) && old.jetstream.is_some() => {
                vec![format!("cluster name with JetStream (from {:?} to {to:?})", from.unwrap_or_default())]
            }
            _ => Vec::new(),
        }
    }

    /// Takes up the router's options and certificates, which have just been replaced. Routes that they
    /// no longer allow are closed, and new ones dialled.
    pub fn reload(&self, client_urls: ClientUrls) {
        let (node, options) = (&self.0, self.0.router.options());
        let Some(cluster) = &options.cluster else { return };
        let settings = Arc::new(Settings::new(&options, cluster, client_urls, &node.router));
        let (old, old_info) = (node.settings(), node.info().to_line());
        node.settings.send_replace(settings.clone());
        node.members.reconfigure(&settings);
        if cluster.permissions != old.options.permissions {
            node.members.expel_all(|| Fault::NewPermissions);
        } else if settings.info.gannet_pool != old.info.gannet_pool {
            node.members.expel_all(|| Fault::NewSetting("pool_size or accounts"));
        } else if node.info().to_line() != old_info {
            node.members.tell_all(&node.info().to_line());
        }
    }

    pub fn view(&self) -> watch::Receiver<MeshView> {
        self.0.members.view()
    }

    /// The configured name, or the one that the servers have agreed on so far.
    pub fn cluster_name(&self) -> String {
        self.0.router.membership().cluster.clone().unwrap_or_default()
    }

    /// The routes now.
    pub fn routes(&self) -> MeshReport {
        MeshReport {
            routes: self.0.members.report(),
            slow_routes: self.0.slow_routes.load(Relaxed),
            stale_routes: self.0.stale_routes.load(Relaxed),
        }
    }

    /// Opens another connection to a gannet among the peers, for a protocol of the caller's. Each of the peer's
    /// four addresses at most, and the login, take as long as a route's handshake. It does not end with the route.
    pub async fn dial_side(&self, server_id: &str) -> io::Result<SideChannel> {
        dial::side_channel(&self.0, server_id).await.map_err(|fault| match fault {
            Fault::Link(Mishap::Io(error)) => error,
            Fault::NoRoute => io::Error::new(io::ErrorKind::NotConnected, fault),
            Fault::Link(Mishap::HandshakeTimeout(_) | Mishap::DialTimeout(_)) => {
                io::Error::new(io::ErrorKind::TimedOut, fault)
            }
            _ => io::Error::other(fault),
        })
    }

    /// The other ends of the peers' [`Mesh::dial_side`]. A later call takes them from an earlier one.
    pub fn take_side_channels(&self) -> SideChannels {
        self.0.side_channels.take()
    }

    /// The other clusters that peers tell of from now on, each with the addresses of its gateway ports.
    pub(crate) fn gateway_news(&self) -> broadcast::Receiver<(String, Vec<String>)> {
        self.0.gateway_news.subscribe()
    }

    pub(crate) fn tell_all(&self, line: &[u8]) {
        self.0.members.tell_all(line);
    }

    /// Has the peers stop sending clients to this server.
    pub fn enter_lame_duck(&self) {
        self.0.enter_lame_duck();
    }

    /// Closes every route, after a brief attempt to write what is pending, and makes no more.
    pub async fn shutdown(&self) {
        self.0.members.close();
        _ = timeout(LONGEST_SHUTDOWN, self.view().wait_for(|view| view.peers.is_empty())).await;
    }
}

async fn serve(node: Arc<Node>, listener: TcpListener, mut wanted: mpsc::Receiver<dial::Lead>) {
    let (mut tasks, door) = (JoinSet::new(), Door::new(listener));
    loop {
        tokio::select! {
            Some(_) = tasks.join_next() => {}
            (ticket, url) = node.members.next_configured() => {
                tasks.spawn(dial::keep_configured(node.clone(), ticket, url));
            }
            Some(lead) = wanted.recv() => drop(tasks.spawn(dial::follow(node.clone(), lead))),
            caller = door.next() => match caller {
                Ok(caller) => drop(tasks.spawn(accept::serve(node.clone(), caller))),
                Err(error) => node.complaints.report("Route Accept Error", &error),
            },
        }
    }
}
