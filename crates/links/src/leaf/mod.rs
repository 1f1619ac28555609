//! Leaf nodes: links that join one account of this server with one of another, in either role.
//!
//! Each connection has one task. It starts in `accept`, or in `remote`, which has `solicit` dial until a hub
//! admits it. Both go on in `link`, which carries it until it breaks or the rules no longer allow it.

mod accept;
mod fault;
mod lines;
mod link;
mod remote;
mod report;
mod solicit;
mod station;
mod terms;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gannet_auth::Arrival;
use gannet_config::ConnectionType;
use gannet_router::{Router, Socket};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Mesh;
use crate::plumbing::{Caller, Door, Stream};
use fault::Fault;
use remote::Remote;
pub use report::{LeafEvent, LeafFacts, LeafReport, LeavesReport, LeavesView, RemoteReport};
use station::{Phase, Station};

/// WebSocket callers that have not logged in yet.
const MOST_WEBSOCKET_HANDSHAKES: usize = 1024;
/// More events than this are dropped.
const WAITING_EVENTS: usize = 1 << 16;
/// How long a shutdown waits for the links to write what is pending.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);
/// Lame duck mode closes links at least this often.
const LONGEST_CLOSING_GAP: Duration = Duration::from_secs(1);

/// One server's leaf links.
#[derive(Clone)]
pub struct Leaves {
    station: Arc<Station>,
    upgraded: mpsc::Sender<(Socket, Arrival)>,
}

impl Leaves {
    /// `url` says where leaves reach this server, as `host:port`, if they are to be told. Nothing happens
    /// before the future runs; dropping it closes the listener and every link.
    pub fn new(
        router: Arc<Router>,
        listener: Option<TcpListener>,
        mesh: Option<Mesh>,
        url: Option<String>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (upgraded, callers) = mpsc::channel(MOST_WEBSOCKET_HANDSHAKES);
        let leaves = Self { station: Arc::new(Station::new(router, mesh)), upgraded };
        leaves.reload(url);
        let station = leaves.station.clone();
        let task = async move {
            tokio::join!(answer(&station, listener, callers), keep_remotes(&station), spread_news(&station));
        };
        (leaves, task)
    }

    /// Takes up the router's options and certificates, which have just been replaced. Links that they no
    /// longer allow are closed, and new remotes dialled.
    pub fn reload(&self, url: Option<String>) {
        let station = &self.station;
        *station.url.lock() = url;
        let old = station.remotes.borrow().clone();
        station.remotes.send_replace(Remote::reconcile(&station.router, old));
        station.publish_cut_off();
        station.news.send_replace(());
    }

    /// Takes over a connection that has asked the WebSocket port for `/leafnode`.
    pub fn welcome(&self, socket: Socket, arrival: Arrival) {
        let address = arrival.address;
        if self.upgraded.try_send((socket, arrival)).is_err() {
            self.station.complaints.report(address, &Fault::Crowded);
        }
    }

    pub fn view(&self) -> watch::Receiver<LeavesView> {
        self.station.view.subscribe()
    }

    /// The links and the remotes now.
    pub fn report(&self) -> LeavesReport {
        let station = &self.station;
        let links = station.members_where(|_| true).iter().map(|member| member.report()).collect();
        LeavesReport {
            links,
            remotes: station.remotes.borrow().iter().map(|remote| remote.report()).collect(),
            slow_links: station.slow_links.load(Relaxed),
            stale_links: station.stale_links.load(Relaxed),
        }
    }

    /// Events are kept from now on. Only the first caller gets any.
    pub fn take_events(&self) -> mpsc::Receiver<LeafEvent> {
        let (sender, events) = mpsc::channel(WAITING_EVENTS);
        _ = self.station.events.set(sender);
        events
    }

    /// Closes a link, and says whether there was one.
    pub fn kick(&self, id: u64) -> bool {
        self.station.members.borrow().get(&id).map(|member| member.expel(Fault::Kicked)).is_some()
    }

    /// Admits no more leaves. After the grace period the future closes those that have called, spread over
    /// `lame_duck_duration`, and ends when none is left. Remotes stay, for the clients that are still here.
    pub fn lame_duck(&self) -> impl Future<Output = ()> + Send + use<> {
        let station = self.station.clone();
        station.phase.send_replace(Phase::LameDuck);
        async move {
            let (options, mut callers) =
                (station.router.options(), station.members_where(|it| !it.has_dialled()));
            fastrand::shuffle(&mut callers);
            let span = options.lame_duck_duration.saturating_sub(options.lame_duck_grace_period);
            let gap = (span / callers.len().max(1) as u32).min(LONGEST_CLOSING_GAP);
            let closing = async {
                sleep(options.lame_duck_grace_period).await;
                for member in &callers {
                    member.expel(Fault::Shutdown);
                    sleep(gap).await;
                }
            };
            tokio::select! {
                () = closing => {}
                () = station.await_departure(&callers) => {}
            }
        }
    }

    /// Closes every link, after a brief attempt to write what is pending, and makes no more.
    pub async fn shutdown(&self) {
        self.station.phase.send_replace(Phase::Closed);
        let members = self.station.members_where(|_| true);
        members.iter().for_each(|member| member.expel(Fault::Shutdown));
        _ = timeout(LONGEST_SHUTDOWN, self.station.await_departure(&members)).await;
    }
}

/// Serves those who call, on the leaf port or the WebSocket port.
async fn answer(
    station: &Arc<Station>,
    listener: Option<TcpListener>,
    mut upgraded: mpsc::Receiver<(Socket, Arrival)>,
) {
    let (mut tasks, mut door, mut phase) =
        (JoinSet::new(), listener.map(Door::new), station.phase.subscribe());
    let turns = Arc::new(Semaphore::new(MOST_WEBSOCKET_HANDSHAKES));
    loop {
        let next_upgraded = async {
            let turn = turns.clone().acquire_owned().await.expect("it is never closed");
            Some((upgraded.recv().await?, turn))
        };
        tokio::select! {
            Some(_) = tasks.join_next() => {}
            true = async { phase.wait_for(|phase| *phase != Phase::Open).await.is_ok() }, if door.is_some() => {
                door = None;
            }
            Some(caller) = async { Some(door.as_ref()?.next().await) } => match caller {
                Ok(Caller { stream, address, turn }) => {
                    let arrival = Arrival::new(ConnectionType::Leafnode, address);
                    tasks.spawn(accept::serve(station.clone(), stream, arrival, turn));
                }
                Err(error) => station.complaints.report("Leafnode Accept Error", &error),
            },
            Some(((socket, arrival), turn)) = next_upgraded => {
                let arrival = Arrival { connection_type: ConnectionType::LeafnodeWs, ..arrival };
                tasks.spawn(accept::serve(station.clone(), Stream::from(socket), arrival, turn));
            }
            else => pending().await,
        }
    }
}

/// Gives each remote its task, which ends by itself once a reload has retired the remote.
async fn keep_remotes(station: &Arc<Station>) {
    let (mut tasks, mut remotes, mut kept) = (JoinSet::new(), station.remotes.subscribe(), Vec::new());
    loop {
        let now = remotes.borrow_and_update().clone();
        for remote in now.iter().filter(|remote| !kept.iter().any(|old| Arc::ptr_eq(old, remote))) {
            tasks.spawn(remote.clone().keep(station.clone()));
        }
        kept = now;
        while tasks.try_join_next().is_some() {}
        _ = remotes.changed().await;
    }
}

/// Tells the leaves where else they can go, whenever that changes.
async fn spread_news(station: &Station) {
    let (mut cluster, mut news, mut told) =
        (station.mesh.as_ref().map(Mesh::view), station.news.subscribe(), station.info());
    loop {
        tokio::select! {
            _ = news.changed() => {}
            Some(()) = async { cluster.as_mut()?.changed().await.ok() } => {}
        }
        let info = station.info();
        if info.cluster != told.cluster {
            // The hubs know this server's interest by that name.
            let dialled = station.members_where(LeafFacts::has_dialled);
            dialled.iter().for_each(|member| member.expel(Fault::Outdated("the cluster's name")));
        }
        if info != told {
            station.bulletin.send_replace(info.to_line());
        }
        told = info;
    }
}
