//! Which other servers there are, and how many connections each account has on them, so that its limits hold
//! across a cluster and its gateways.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gannet_links::gateway::GatewaysReport;
use gannet_router::{Account, Batch, Inbox, Publisher, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::from_slice;
use tokio::time::sleep;

use super::desk::Bell;
use super::events::{HEARTBEAT, count_subjects};
use crate::Monitor;
use crate::links::is_linked;

/// A server that is gone without a word counts for at most this long after its link has closed...
const ROLL_CALL: Duration = Duration::from_millis(500);
/// ...or, if this server has no link of its own with it, after its last heartbeat.
const LONGEST_SILENCE: Duration = HEARTBEAT.saturating_mul(4);
/// The bytes of the servers, and of the pairs of an account and a server; some 300,000 with keys for names.
const MOST_BYTES: usize = 64 << 20;
const ENTRY_OVERHEAD: usize = 96;

#[derive(Clone, Copy)]
enum News {
    Heartbeat,
    Count,
    LameDuck,
    Shutdown,
}

const ALL_NEWS: [News; 4] = [News::Heartbeat, News::Count, News::LameDuck, News::Shutdown];

#[derive(Deserialize)]
struct Server {
    id: String,
    #[serde(default)]
    cluster: String,
}

/// A heartbeat has only the `server`.
#[derive(Deserialize)]
struct Report {
    server: Server,
    #[serde(default)]
    acc: String,
    #[serde(default)]
    conns: u32,
    #[serde(default)]
    leafnodes: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Route,
    Gateway,
    /// Over a leaf link in the system account. Its connections are its own business.
    Leaf,
}

struct Peer {
    cluster: String,
    reach: Reach,
    heard: Instant,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Serving,
    /// It sends its clients away. Counting those would keep them from coming here.
    Leaving,
    /// It is remembered, so that its last counts do not bring it back.
    Stopped,
}

#[derive(Default)]
struct Roll {
    /// By id.
    servers: HashMap<String, Peer>,
    /// Clients and leaf nodes, by account and then by server. None is all zero.
    accounts: HashMap<String, HashMap<String, [u32; 2]>>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Peers {
    roll: Mutex<Roll>,
    /// Both ring for a server that is new here, which waits for this one's heartbeat and counts.
    pub(super) heartbeat_due: Arc<Bell>,
    pub(super) counts_due: Arc<Bell>,
}

impl Roll {
    fn count(&mut self, router: &Router, account: &str, server: &str, counts: [u32; 2]) {
        let bytes = account.len() + server.len() + ENTRY_OVERHEAD;
        let servers = self.accounts.entry(account.into()).or_default();
        self.bytes -= servers.remove(server).map_or(0, |_| bytes);
        if counts != [0; 2] && self.bytes + bytes <= MOST_BYTES {
            servers.insert(server.into(), counts);
            self.bytes += bytes;
        }
        let [clients, leaves] = [0, 1].map(|kind| servers.values().map(|counts| counts[kind] as usize).sum());
        if servers.is_empty() {
            self.accounts.remove(account);
        }
        router.set_connections_elsewhere(account, clients);
        router.set_leaves_elsewhere(account, leaves);
    }

    fn forget_counts(&mut self, router: &Router, server: &str) {
        let accounts = self.accounts.iter().filter(|(_, servers)| servers.contains_key(server));
        let names: Vec<_> = accounts.map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|account| self.count(router, account, server, [0; 2]));
    }

    fn forget(&mut self, router: &Router, id: &str) {
        self.bytes -=
            self.servers.remove(id).map_or(0, |peer| id.len() + peer.cluster.len() + ENTRY_OVERHEAD);
        self.forget_counts(router, id);
    }
}

struct Listener(Arc<Monitor>);

impl Inbox for Listener {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        let Self(monitor) = self;
        for (tag, message) in batch.iter() {
            let (news, is_routed) = (ALL_NEWS[tag as usize], batch.is_from_route());
            let part = |standing| from_slice(message.payload).map(|it| monitor.part(standing, it, is_routed));
            _ = match news {
                News::Heartbeat | News::Count => {
                    from_slice(message.payload).map(|it| monitor.hear(news, it, is_routed))
                }
                News::LameDuck => part(Standing::Leaving),
                News::Shutdown => part(Standing::Stopped),
            };
        }
    }

    fn is_congested(&self) -> bool {
        false
    }
}

impl Monitor {
    /// How many servers answer the system account, this one included. The `nats` command waits for so many.
    pub(crate) fn active_servers(&self) -> usize {
        let is_afar = |peer: &&Peer| peer.reach != Reach::Route && peer.standing != Standing::Stopped;
        let routes = self.route_peers().len();
        1 + routes + self.peers.roll.lock().servers.values().filter(is_afar).count()
    }

    /// Only what has come over a route or a gateway can be the word of a server there.
    fn hear(&self, news: News, Report { server, acc, conns, leafnodes }: Report, is_routed: bool) {
        if server.id == self.router.server_id() {
            return;
        }
        let roll = &mut *self.peers.roll.lock();
        if !roll.servers.contains_key(&server.id) {
            let (reach, bytes) =
                (self.reach(&server), server.id.len() + server.cluster.len() + ENTRY_OVERHEAD);
            if roll.bytes + bytes > MOST_BYTES {
                return;
            }
            let peer =
                Peer { cluster: server.cluster, reach, heard: Instant::now(), standing: Standing::Serving };
            roll.servers.insert(server.id.clone(), peer);
            roll.bytes += bytes;
            self.peers.heartbeat_due.ring();
            self.peers.counts_due.ring();
        }
        let peer = roll.servers.get_mut(&server.id).expect("it is entered");
        peer.heard = Instant::now();
        if matches!(news, News::Count)
            && is_routed
            && peer.reach != Reach::Leaf
            && peer.standing == Standing::Serving
        {
            roll.count(&self.router, &acc, &server.id, [conns, leafnodes]);
        }
    }

    fn part(&self, standing: Standing, Server { id, .. }: Server, is_routed: bool) {
        let roll = &mut *self.peers.roll.lock();
        let Some(peer) = roll.servers.get_mut(&id).filter(|peer| is_routed || peer.reach == Reach::Leaf)
        else {
            return;
        };
        peer.standing = peer.standing.max(standing);
        roll.forget_counts(&self.router, &id);
    }

    fn reach(&self, Server { id, cluster }: &Server) -> Reach {
        if self.route_peers().contains(id) {
            Reach::Route
        } else if self.gateways_report().remotes.iter().any(|remote| remote.name == *cluster) {
            Reach::Gateway
        } else {
            Reach::Leaf
        }
    }

    /// The links are asked for under the lock, so that a peer which has just come stays.
    fn call_the_roll(&self) {
        let roll = &mut *self.peers.roll.lock();
        if roll.servers.is_empty() {
            return;
        }
        let (routes, GatewaysReport { outbound, inbound, .. }) = (self.route_peers(), self.gateways_report());
        let clusters: HashSet<_> = outbound.iter().chain(&inbound).map(|link| &link.cluster).collect();
        // A leaf's link may be another server's.
        let has_links = LazyCell::new(|| {
            !routes.is_empty() || !clusters.is_empty() || !self.leaves_report().links.is_empty()
        });
        let is_there = |id: &str, peer: &Peer| match peer.reach {
            Reach::Route => routes.contains(id),
            _ if routes.contains(id) || peer.heard.elapsed() > LONGEST_SILENCE => false,
            Reach::Gateway => clusters.contains(&peer.cluster),
            Reach::Leaf => *has_links,
        };
        let gone: Vec<_> =
            roll.servers.iter().filter(|(id, peer)| !is_there(id, peer)).map(|(id, _)| id.clone()).collect();
        gone.iter().for_each(|id| roll.forget(&self.router, id));
    }

    /// A lone server has nothing to do here, until a reload gives it a remote.
    pub(super) fn follow_peers(self: Arc<Self>, system: &Arc<Account>) -> impl Future<Output = ()> + use<> {
        let (system, monitor) = (system.clone(), self.clone());
        let subscribe = move || {
            is_linked(&monitor.router.options()).then(|| {
                let inbox = monitor.router.register_inbox(Arc::new(Listener(monitor.clone())));
                let filter = |news| match news {
                    News::Heartbeat => "$SYS.SERVER.*.STATSZ".into(),
                    News::Count => count_subjects("*")[1].clone(),
                    News::LameDuck => "$SYS.SERVER.*.LAMEDUCK".into(),
                    News::Shutdown => "$SYS.SERVER.*.SHUTDOWN".into(),
                };
                ALL_NEWS.map(|news| system.subscribe(filter(news).as_bytes(), &[], &inbox, news as u64))
            })
        };
        let mut subscriptions = subscribe();
        async move {
            while subscriptions.is_none() {
                self.reloaded.notified().await;
                subscriptions = subscribe();
            }
            loop {
                sleep(ROLL_CALL).await;
                self.call_the_roll();
            }
        }
    }
}
