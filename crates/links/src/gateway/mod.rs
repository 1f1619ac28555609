//! Gateways: the links between clusters.
//!
//! Each server dials one server of every other cluster. Its messages go out over that link, and the other
//! cluster's interest comes back over it. A connection starts in `accept` or `dial`, takes its place in
//! `directory`, and goes on in `link`.

mod accept;
mod dial;
mod directory;
mod fault;
mod hello;
mod link;
mod remote;
mod report;
mod settings;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gannet_config::{Address, Options};
use gannet_reason::Topic;
use gannet_router::Router;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::plumbing::{Complaints, Door, Mishap};
use crate::side::SideQueue;
use crate::{Mesh, SideChannel, SideChannels};
use directory::{Directory, Lead};
use fault::Fault;
pub use report::{GatewayReport, GatewayView, GatewaysReport, RemoteCluster, RemoteGateway, Streamer};
use settings::Settings;

/// How long a shutdown waits for the links to write what is pending.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);

/// One server's links with other clusters.
#[derive(Clone)]
pub struct Gateways(Arc<Node>);

/// What every gateway connection of one server can see.
struct Node {
    settings: watch::Sender<Arc<Settings>>,
    router: Arc<Router>,
    directory: Directory,
    /// Where other clusters reach this server.
    address: Address,
    max_pending: usize,
    complaints: Complaints,
    side_channels: SideQueue,
    /// Links that were closed for these reasons.
    slow_links: AtomicU64,
    stale_links: AtomicU64,
    /// Each link holds a receiver until it has written its last.
    running: watch::Sender<()>,
}

impl Node {
    fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }
}

impl Gateways {
    /// The router's options have a `gateway` block, and other clusters reach `listener` at `address`. Nothing
    /// happens before the future runs; dropping it closes the listener and every link.
    pub fn new(
        router: Arc<Router>,
        listener: TcpListener,
        mesh: Option<Mesh>,
        address: Address,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (leads, wanted) = mpsc::unbounded_channel();
        let settings = Arc::new(Settings::new(&router, &address));
        let node = Arc::new(Node {
            directory: Directory::new(settings.clone(), mesh.clone(), leads),
            settings: watch::Sender::new(settings),
            address,
            max_pending: router.options().max_pending,
            complaints: Complaints::new(router.clone(), Topic::Gateway),
            side_channels: SideQueue::default(),
            slow_links: 0.into(),
            stale_links: 0.into(),
            running: watch::Sender::default(),
            router,
        });
        let mut tasks = JoinSet::new();
        mesh.iter().for_each(|mesh| _ = tasks.spawn(follow_routes(node.clone(), mesh)));
        (Self(node.clone()), serve(node, Door::new(listener), wanted, tasks))
    }

    /// The keys of `gateway` that differ though only a restart can change them, the listener aside.
    pub fn fixed_changes(old: &Options, new: &Options) -> Vec<String> {
        let Some((old, new)) = old.gateway.as_ref().zip(new.gateway.as_ref()) else { return Vec::new() };
        let name =
            (old.name != new.name).then(|| format!("gateway name (from {:?} to {:?})", old.name, new.name));
        name.into_iter().chain((old.advertise != new.advertise).then(|| "gateway advertise".into())).collect()
    }

    /// Takes up the router's options and certificates, which have just been replaced. Links that they no
    /// longer allow are closed, and new ones dialled.
    pub fn reload(&self) {
        let settings = Arc::new(Settings::new(&self.0.router, &self.0.address));
        // The directory comes first, since the links ask it when they see the change.
        self.0.directory.reconfigure(settings.clone());
        self.0.settings.send_replace(settings);
        self.0.directory.wake_diallers();
    }

    pub fn view(&self) -> watch::Receiver<GatewayView> {
        self.0.directory.view()
    }

    /// The links now.
    pub fn report(&self) -> GatewaysReport {
        let (slow_links, stale_links) = (self.0.slow_links.load(Relaxed), self.0.stale_links.load(Relaxed));
        GatewaysReport { slow_links, stale_links, ..self.0.directory.report() }
    }

    /// Opens a connection to a [`Streamer`] of another cluster, for a protocol of the caller's. Its own address
    /// is tried, and then its cluster's configured ones. It does not end with the gateway link.
    pub async fn dial_side(&self, server_id: &str) -> io::Result<SideChannel> {
        dial::side_channel(&self.0, server_id).await.map_err(|fault| match fault {
            Fault::Link(Mishap::Io(error)) => error,
            Fault::NoStreamer => io::Error::new(io::ErrorKind::NotConnected, fault),
            _ => io::Error::other(fault),
        })
    }

    /// The other ends of [`Gateways::dial_side`]. A later call takes them from an earlier one.
    pub fn take_side_channels(&self) -> SideChannels {
        self.0.side_channels.take()
    }

    /// Closes every link, after a brief attempt to write what is pending, and makes no more.
    pub async fn shutdown(&self) {
        self.0.directory.close();
        _ = timeout(LONGEST_SHUTDOWN, self.0.running.closed()).await;
    }
}

async fn serve(
    node: Arc<Node>,
    door: Door,
    mut wanted: mpsc::UnboundedReceiver<Lead>,
    mut tasks: JoinSet<()>,
) {
    loop {
        tokio::select! {
            Some(_) = tasks.join_next() => {}
            Some(lead) = wanted.recv() => drop(tasks.spawn(dial::keep_linked(node.clone(), lead))),
            caller = door.next() => match caller {
                Ok(caller) => _ = tasks.spawn(accept::serve(node.clone(), caller)),
                Err(error) => node.complaints.report("Gateway Accept Error", &error),
            },
        }
    }
}

/// Keeps the directory in step with this cluster's other servers, and with the clusters that they tell of.
fn follow_routes(node: Arc<Node>, mesh: &Mesh) -> impl Future<Output = ()> + use<> {
    let (mut view, mut news) = (mesh.view(), mesh.gateway_news());
    view.mark_changed();
    async move {
        loop {
            tokio::select! {
                Ok(()) = view.changed() => {
                    let peers = view.borrow_and_update().peers.clone();
                    node.directory.note_neighbours(peers);
                }
                heard = news.recv() => if let Ok((name, urls)) = heard {
                    node.directory.hear_of(&name, &urls, true);
                },
            }
        }
    }
}
