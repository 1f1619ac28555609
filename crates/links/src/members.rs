//! Who is in the cluster: one route for each peer, and what clients and the other peers are told of it.
//!
//! Two servers often dial each other at once. Between gannets the one with the lower id decides: it lets one
//! handshake with the other finish at a time, and only while it has no route there. The other takes whichever
//! finishes. So no route that has carried a message is given up for its twin. nats-server keeps its first
//! connection, and gannet does the same towards it.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::{Address, ClusterOptions, RouteUrl};
use gannet_router::{Link, LinkGauge, LinkPeer, Membership, Router};
use gannet_wire::route::Info;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::dial::Lead;
use crate::fault::Fault;
use crate::mesh::{MeshView, RoutePeer};
use crate::node::{Node, WITH_TRACES};
use crate::report::{RouteReport, Vitals};

/// The most routes, and the most peers being dialled.
pub(crate) const MOST_PEERS: usize = 1024;
/// The most addresses of one peer that clients are told.
const MOST_CLIENT_URLS: usize = 32;

#[derive(Clone)]
pub(crate) struct ClusterName {
    pub name: String,
    /// No server has it in its configuration, so it gives way to one that has, or to one that sorts later.
    pub is_made_up: bool,
}

/// Who answered at a configured route last.
#[derive(Clone, PartialEq)]
pub(crate) enum Reached {
    Nobody,
    Myself,
    Peer(String),
}

/// A connection whose handshake is over.
pub(crate) struct Arrival {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub info: Info,
    /// The URL, if this server dialled.
    pub dialled: Option<RouteUrl>,
}

/// A connection that has become a route.
pub(crate) struct Admitted {
    pub link: Link,
    pub member: Arc<Member>,
}

pub(crate) struct Member {
    /// As it is passed on: with the URL of its route port.
    pub info: Info,
    pub address: SocketAddr,
    /// How to open another connection to it.
    pub url: RouteUrl,
    pub has_dialled: bool,
    pub gauge: LinkGauge,
    pub vitals: Mutex<Vitals>,
}

struct Seat {
    member: Arc<Member>,
    is_lame_duck: bool,
}

struct State {
    cluster: ClusterName,
    /// By server id.
    seats: BTreeMap<String, Seat>,
    /// Servers that a connection of this one's is logging in to.
    claims: HashSet<String>,
    /// Servers that are being dialled on a peer's word.
    leads: HashSet<String>,
    configured: Vec<(RouteUrl, Reached)>,
    is_closed: bool,
}

pub(crate) struct Members {
    state: Mutex<State>,
    view: watch::Sender<MeshView>,
    router: Arc<Router>,
    /// Where clients reach this server; `None` if they are told of no server.
    client_urls: Option<Vec<String>>,
}

/// The right to log in to one peer.
pub(crate) struct Claim<'a>(&'a Members, String);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.state.lock().claims.remove(&self.1);
    }
}

impl Members {
    pub fn new(options: &ClusterOptions, client_urls: Vec<String>, router: Arc<Router>) -> Self {
        let made_up = || std::iter::repeat_with(fastrand::alphanumeric).take(22).collect();
        let name = options.name.clone().unwrap_or_else(made_up);
        let state = State {
            cluster: ClusterName { name, is_made_up: options.name.is_none() },
            seats: BTreeMap::new(),
            claims: HashSet::new(),
            leads: HashSet::new(),
            configured: options.routes.iter().map(|url| (url.clone(), Reached::Nobody)).collect(),
            is_closed: false,
        };
        let client_urls = (!options.no_advertise).then_some(client_urls);
        let members = Self { state: Mutex::new(state), view: watch::Sender::default(), router, client_urls };
        members.publish(&members.state.lock());
        members
    }

    pub fn view(&self) -> watch::Receiver<MeshView> {
        self.view.subscribe()
    }

    pub fn cluster(&self) -> ClusterName {
        self.state.lock().cluster.clone()
    }

    pub fn has(&self, server_id: &str) -> bool {
        self.state.lock().seats.contains_key(server_id)
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn url_of_gannet(&self, server_id: &str) -> Option<RouteUrl> {
        let state = self.state.lock();
        let member = &state.seats.get(server_id)?.member;
        member.is_gannet().then(|| member.url.clone())
    }

    pub fn report(&self, with_filters: bool) -> Vec<RouteReport> {
        let state = self.state.lock();
        let is_configured =
            |id: &String| state.configured.iter().any(|(_, to)| *to == Reached::Peer(id.clone()));
        let members: Vec<_> =
            state.seats.iter().map(|(id, seat)| (seat.member.clone(), is_configured(id))).collect();
        drop(state);
        let report = |(member, is_configured): (Arc<Member>, bool)| {
            let vitals = *member.vitals.lock();
            RouteReport {
                server_id: member.info.server_id.clone(),
                name: member.info.server_name.clone(),
                address: member.address,
                has_dialled: member.has_dialled,
                is_configured,
                vitals,
                stats: member.gauge.stats(),
                filters: if with_filters { member.gauge.filters() } else { Vec::new() },
            }
        };
        members.into_iter().map(report).collect()
    }

    /// Checks a peer's name for the cluster, and takes it if this server's has to give way.
    pub fn agree_on_cluster(&self, theirs: &str, is_made_up: bool) -> Result<(), Fault> {
        let mut state = self.state.lock();
        let ours = &state.cluster;
        if ours.name == theirs {
            state.cluster.is_made_up &= is_made_up;
            return Ok(());
        }
        let is_a_name = !theirs.is_empty() && !theirs.contains(|c: char| c.is_whitespace() || c.is_control());
        if !is_a_name || !ours.is_made_up || (is_made_up && theirs < ours.name.as_str()) {
            return Err(Fault::OtherCluster {
                theirs: theirs.chars().take(256).collect(),
                ours: ours.name.clone(),
            });
        }
        log::info!("Cluster name updated to {theirs}");
        state.cluster = ClusterName { name: theirs.into(), is_made_up };
        // The other peers learn the name when they connect again.
        state.seats.values().for_each(|seat| seat.member.gauge.dismiss());
        self.publish(&state);
        Ok(())
    }

    pub fn note_reached(&self, index: usize, reached: Reached) {
        let mut state = self.state.lock();
        state.configured[index].1 = reached;
        self.publish(&state);
    }

    /// `None` if there is a route to that server, or another connection is logging in there.
    pub fn claim(&self, server_id: &str) -> Option<Claim<'_>> {
        let mut state = self.state.lock();
        let is_free = !state.seats.contains_key(server_id) && state.claims.insert(server_id.into());
        is_free.then(|| Claim(self, server_id.into()))
    }

    /// Makes the connection the route to its server and tells the other peers, or gives it back.
    pub fn admit(&self, node: &Node, arrival: Arrival) -> Result<Admitted, (Fault, TcpStream)> {
        let Arrival { stream, address, mut info, dialled } = arrival;
        let mut state = self.state.lock();
        if let Err(fault) = state.check_room(self.router.server_id(), &info, dialled.is_some()) {
            return Err((fault, stream));
        }
        let advertised = RouteUrl::parse(&info.ip).map(|url| url.address);
        let seen = Address { host: address.ip().to_string(), port: info.port };
        info.ip = format!("nats-route://{}/", advertised.as_ref().unwrap_or(&seen));
        info.connect_urls.truncate(MOST_CLIENT_URLS);
        let configured = state
            .configured
            .iter()
            .find(|(url, _)| Some(&url.address) == advertised.as_ref().or(Some(&seen)));
        let known = dialled.as_ref().or(configured.map(|(url, _)| url));
        let url = RouteUrl {
            address: advertised.or(known.map(|url| url.address.clone())).unwrap_or(seen),
            login: known.map_or_else(|| node.usual_login(), |url| url.login.clone()),
        };
        let peer = LinkPeer {
            address,
            name: &info.server_name,
            takes_headers: info.headers && node.takes_headers(),
            takes_traces: info.proto >= WITH_TRACES,
        };
        let (link, vitals) = (self.router.link(stream, &peer), Mutex::new(Vitals::new()));
        let member = Arc::new(Member {
            info,
            address,
            url,
            has_dialled: dialled.is_some(),
            gauge: link.gauge().clone(),
            vitals,
        });
        let introduction = member.info.to_line();
        state.seats.retain(|_, seat| {
            let is_replaced = member.replaces(&seat.member);
            if is_replaced {
                seat.member.gauge.dismiss()
            } else {
                seat.member.gauge.send(&introduction)
            }
            !is_replaced
        });
        let seat = Seat { member: member.clone(), is_lame_duck: member.info.ldm };
        state.seats.insert(member.info.server_id.clone(), seat);
        self.publish(&state);
        Ok(Admitted { link, member })
    }

    /// Forgets a route that has ended. Its peer is dialled again, here if no configured route will.
    pub fn remove(&self, node: &Node, member: &Arc<Member>) {
        let (mut state, id) = (self.state.lock(), &member.info.server_id);
        if state.seats.get(id).is_some_and(|seat| Arc::ptr_eq(&seat.member, member)) {
            state.seats.remove(id);
            self.publish(&state);
            state.follow(node, Lead { server_id: id.clone(), url: member.url.clone(), is_lost: true });
        }
    }

    /// Dials a server that a peer has spoken of, unless that is seen to already.
    pub fn hear_of(&self, node: &Node, info: Info) {
        if let Some(RouteUrl { address, .. }) = RouteUrl::parse(&info.ip)
            && info.server_id != self.router.server_id()
        {
            let url = RouteUrl { address, login: node.usual_login() };
            self.state.lock().follow(node, Lead { server_id: info.server_id, url, is_lost: false });
        }
    }

    pub fn drop_lead(&self, server_id: &str) {
        self.state.lock().leads.remove(server_id);
    }

    /// Tells a peer of all others again, so that a mesh that has lost a route becomes whole.
    pub fn remind(&self, member: &Member) {
        let state = self.state.lock();
        let others = state.seats.iter().filter(|(id, _)| **id != member.info.server_id);
        others.for_each(|(_, seat)| member.gauge.send(&seat.member.info.to_line()));
    }

    pub fn note_lame_duck(&self, server_id: &str) {
        let mut state = self.state.lock();
        state.seats.get_mut(server_id).into_iter().for_each(|seat| seat.is_lame_duck = true);
        self.publish(&state);
    }

    pub fn tell_all(&self, line: &[u8]) {
        self.state.lock().seats.values().for_each(|seat| seat.member.gauge.send(line));
    }

    /// Has every route end, and admits no more.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.seats.values().for_each(|seat| seat.member.gauge.dismiss());
    }

    /// Called under the lock, so that the last change is the last one published.
    fn publish(&self, state: &State) {
        let is_awaited = |reached: &Reached| match reached {
            Reached::Nobody => true,
            Reached::Myself => false,
            Reached::Peer(id) => !state.seats.contains_key(id),
        };
        let awaited = state.configured.iter().filter(|(_, reached)| is_awaited(reached));
        let view = MeshView {
            peers: state.seats.values().map(|seat| seat.member.summary()).collect(),
            awaited: awaited.map(|(url, _)| url.to_string()).collect(),
        };
        self.view.send_if_modified(|known| std::mem::replace(known, view) != *known);
        let staying = state.seats.values().filter(|seat| !seat.is_lame_duck);
        let others = staying.flat_map(|seat| &seat.member.info.connect_urls);
        let connect_urls = self.client_urls.as_ref().map(|own| own.iter().chain(others).cloned().collect());
        let cluster = Some(state.cluster.name.clone());
        self.router.set_membership(Membership { cluster, connect_urls: connect_urls.unwrap_or_default() });
    }
}

impl State {
    fn check_room(&self, own_id: &str, info: &Info, has_dialled: bool) -> Result<(), Fault> {
        let id = info.server_id.as_str();
        let decides = info.gannet_version.is_empty() || own_id < id;
        match () {
            () if self.is_closed => Err(Fault::Shutdown),
            () if decides && (self.seats.contains_key(id) || (!has_dialled && self.claims.contains(id))) => {
                Err(Fault::Duplicate)
            }
            () if self.seats.len() >= MOST_PEERS => Err(Fault::TooManyPeers(MOST_PEERS)),
            () => Ok(()),
        }
    }

    fn follow(&mut self, node: &Node, lead: Lead) {
        let id = lead.server_id.clone();
        let is_configured = |(url, reached): &(RouteUrl, Reached)| match reached {
            Reached::Peer(known) if *known == id => true,
            Reached::Myself => false,
            _ => url.address == lead.url.address,
        };
        let is_seen_to = self.seats.contains_key(&id)
            || self.leads.contains(&id)
            || self.configured.iter().any(is_configured);
        if !is_seen_to
            && !self.is_closed
            && self.leads.len() < MOST_PEERS
            && node.leads.try_send(lead).is_ok()
        {
            self.leads.insert(id);
        }
    }
}

impl Member {
    pub fn is_gannet(&self) -> bool {
        !self.info.gannet_version.is_empty()
    }

    /// Also true of a server that has started again before its old route was found dead.
    fn replaces(&self, old: &Self) -> bool {
        let (new, old) = (&self.info, &old.info);
        new.server_id == old.server_id || (new.server_name == old.server_name && new.ip == old.ip)
    }

    fn summary(&self) -> RoutePeer {
        RoutePeer {
            server_id: self.info.server_id.clone(),
            name: self.info.server_name.clone(),
            is_gannet: self.is_gannet(),
            has_jetstream: self.info.jetstream,
        }
    }
}
