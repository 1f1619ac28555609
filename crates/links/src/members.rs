//! Who is in the cluster: one route for each peer, and what clients and the other peers are told of it.
//!
//! Two servers often dial each other at once. Between gannets the one with the lower id decides: it lets one
//! handshake with the other finish at a time, and only while it has no route there. The other takes whichever
//! finishes. So no route that has carried a message is given up for its twin. nats-server keeps its first
//! connection, and gannet does the same towards it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use gannet_config::{Address, RouteUrl, User};
use gannet_router::{LinkEnd, LinkPeer, Membership, Router};
use gannet_wire::route::Info;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::configured::{Configured, Reached, Ticket};
use crate::dial::Lead;
use crate::fault::Fault;
use crate::member::{Admitted, Arrival, Member};
use crate::mesh::{MeshView, RoutePeer};
use crate::node::{Node, WITH_TRACES};
use crate::plumbing::Stream;
use crate::report::{RouteReport, Vitals};
use crate::settings::Settings;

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

struct Seat {
    member: Arc<Member>,
    /// What it last said of itself.
    latest: Info,
}

struct State {
    cluster: ClusterName,
    /// By server id.
    seats: BTreeMap<String, Seat>,
    /// Servers that a connection of this one's is logging in to.
    claims: HashSet<String>,
    /// Servers that are being dialled on a peer's word.
    leads: HashSet<String>,
    configured: Configured,
    /// What this server says of itself; `None` if its clients are told of no server.
    advertised: Option<Info>,
    is_closed: bool,
}

pub(crate) struct Members {
    state: Mutex<State>,
    view: watch::Sender<MeshView>,
    router: Arc<Router>,
    has_new_routes: Notify,
}

/// The right to log in to one peer.
pub(crate) struct Claim<'a>(&'a Members, String);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.state.lock().claims.remove(&self.1);
    }
}

impl Members {
    pub fn new(settings: &Settings, router: Arc<Router>) -> Self {
        let name = std::iter::repeat_with(fastrand::alphanumeric).take(22).collect();
        let state = Mutex::new(State {
            cluster: ClusterName { name, is_made_up: true },
            seats: BTreeMap::new(),
            claims: HashSet::new(),
            leads: HashSet::new(),
            configured: Configured::default(),
            advertised: None,
            is_closed: false,
        });
        let members = Self { state, view: watch::Sender::default(), router, has_new_routes: Notify::new() };
        members.reconfigure(settings);
        members
    }

    /// Takes up the cluster's name, the configured routes, and where clients reach this server.
    pub fn reconfigure(&self, Settings { options, info, .. }: &Settings) {
        let mut state = self.state.lock();
        if let Some(name) = &options.name {
            if *name != state.cluster.name {
                state.seats.values().for_each(|seat| seat.member.gauge.dismiss());
            }
            state.cluster = ClusterName { name: name.clone(), is_made_up: false };
        }
        for id in state.configured.replace(&options.routes) {
            state.seats.get(&id).inspect(|seat| seat.member.expel(Fault::Removed));
        }
        for Seat { member, .. } in state.seats.values() {
            if !member.accord.retune(&options.compression) {
                member.expel(Fault::NewCompression);
            }
        }
        state.advertised = (!options.no_advertise).then(|| info.clone());
        self.publish(&state);
        self.has_new_routes.notify_one();
    }

    /// Waits for a configured route that nobody dials yet.
    pub async fn next_configured(&self) -> (Ticket, RouteUrl) {
        loop {
            if let Some(route) = self.state.lock().configured.take_new() {
                return route;
            }
            self.has_new_routes.notified().await;
        }
    }

    pub fn is_configured(&self, ticket: Ticket) -> bool {
        self.state.lock().configured.has(ticket)
    }

    /// The login of the configured route to that server or address, or else the usual one.
    pub fn login_for(&self, node: &Node, server_id: &str, address: &Address) -> User {
        let configured = self.state.lock().configured.login_for(server_id, address);
        configured.unwrap_or_else(|| node.settings().usual_login())
    }

    /// Where else its route port may be. A peer with several addresses need not listen on the one that it dials from.
    pub fn other_addresses(&self, Member { info, listener, .. }: &Member) -> Vec<Address> {
        let is_specific = !info.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified());
        let bound = is_specific.then(|| Address { host: info.host.clone(), port: info.port });
        let configured = self.state.lock().configured.address_of(&info.server_id);
        configured.into_iter().chain(bound).filter(|address| address != listener).collect()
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

    pub fn gannet(&self, server_id: &str) -> Option<Arc<Member>> {
        self.state
            .lock()
            .seats
            .get(server_id)
            .map(|seat| seat.member.clone())
            .filter(|member| member.is_gannet())
    }

    pub fn report(&self) -> Vec<RouteReport> {
        let state = self.state.lock();
        let members: Vec<_> = state
            .seats
            .iter()
            .map(|(id, seat)| (seat.member.clone(), state.configured.leads_to(id)))
            .collect();
        drop(state);
        let report = |(member, is_configured): (Arc<Member>, bool)| {
            let vitals = Vitals { compression: member.accord.name(), ..*member.vitals.lock() };
            RouteReport {
                server_id: member.info.server_id.clone(),
                name: member.info.server_name.clone(),
                address: member.address,
                has_dialled: member.has_dialled,
                is_configured,
                vitals,
                stats: member.gauge.stats(),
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

    pub fn note_reached(&self, ticket: Ticket, reached: Reached) {
        let mut state = self.state.lock();
        state.configured.note(ticket, reached);
        self.publish(&state);
    }

    /// `None` if there is a route to that server, or another connection is logging in there.
    pub fn claim(&self, server_id: &str) -> Option<Claim<'_>> {
        let mut state = self.state.lock();
        let is_free = !state.seats.contains_key(server_id) && state.claims.insert(server_id.into());
        is_free.then(|| Claim(self, server_id.into()))
    }

    /// Makes the connection the route to its server and tells the other peers, or gives it back.
    pub fn admit(&self, node: &Node, arrival: Arrival) -> Result<Admitted, (Fault, Stream)> {
        let Arrival { stream, address, mut info, dialled, pass, accord } = arrival;
        let mut state = self.state.lock();
        if let Err(fault) = state.check_room(self.router.server_id(), &info, dialled.is_some()) {
            return Err((fault, stream));
        }
        let advertised = RouteUrl::parse(&info.ip).map(|url| url.address);
        let seen = Address { host: address.ip().to_string(), port: info.port };
        info.ip = format!("nats-route://{}/", advertised.as_ref().unwrap_or(&seen));
        trim_client_urls(&mut info);
        let listener = advertised.or(dialled.as_ref().map(|url| url.address.clone())).unwrap_or(seen);
        // A wildcard is no host, but any label in its place is.
        let proved_names =
            pass.peer.iter().flat_map(|peer| peer.dns_names()).map(|name| name.replace('*', "any"));
        let peer = LinkPeer {
            address,
            name: &info.server_name,
            id: &info.server_id,
            is_gannet: !info.gannet_version.is_empty(),
            takes_headers: info.headers && node.takes_headers(),
            takes_traces: info.proto >= WITH_TRACES,
        };
        let (link, vitals) = (
            self.router.link(stream.into_socket(), &peer, info.lnocu || info.ln, None),
            Arc::new(Mutex::new(Vitals::new())),
        );
        let member = Arc::new(Member {
            info,
            address,
            listener,
            proved_names: proved_names.collect(),
            has_dialled: dialled.is_some(),
            gauge: link.conduit().gauge().clone(),
            vitals,
            accord,
            expulsion: Mutex::default(),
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
        let seat = Seat { member: member.clone(), latest: member.info.clone() };
        state.seats.insert(member.info.server_id.clone(), seat);
        self.publish(&state);
        Ok(Admitted { link, pass, member })
    }

    /// Forgets a route that has ended. Its peer is dialled again, here if no configured route will,
    /// unless a reload has removed it.
    pub fn remove(&self, node: &Node, member: &Arc<Member>, is_wanted: bool) {
        let (mut state, id) = (self.state.lock(), &member.info.server_id);
        if state.seats.get(id).is_some_and(|seat| Arc::ptr_eq(&seat.member, member)) {
            state.seats.remove(id);
            self.publish(&state);
            if is_wanted {
                state.follow(
                    node,
                    Lead { server_id: id.clone(), address: member.listener.clone(), is_lost: true },
                );
            }
        }
    }

    /// Dials a server that a peer has spoken of, unless that is seen to already.
    pub fn hear_of(&self, node: &Node, info: Info) {
        if let Some(RouteUrl { address, .. }) = RouteUrl::parse(&info.ip)
            && info.server_id != self.router.server_id()
        {
            self.state.lock().follow(node, Lead { server_id: info.server_id, address, is_lost: false });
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

    /// Takes what a peer says of itself later: of nats-server's words, only lame duck mode.
    pub fn note_news(&self, mut info: Info) {
        let mut state = self.state.lock();
        let Some(Seat { member, latest }) = state.seats.get_mut(&info.server_id) else { return };
        trim_client_urls(&mut info);
        let ldm = latest.ldm || info.ldm;
        *latest = Info { ldm, ..if member.is_gannet() { info } else { latest.clone() } };
        self.publish(&state);
    }

    pub fn expel_all(&self, fault: fn() -> Fault) {
        self.state.lock().seats.values().for_each(|seat| seat.member.expel(fault()));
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
        let view = MeshView {
            peers: state.seats.values().map(Seat::summary).collect(),
            awaited: state.configured.awaited(|id| state.seats.contains_key(id)),
        };
        let others = state.seats.values().map(|seat| &seat.latest).filter(|info| !info.ldm);
        let servers: Vec<_> =
            state.advertised.iter().flat_map(|own| [own].into_iter().chain(others.clone())).collect();
        self.router.set_membership(Membership {
            cluster: Some(state.cluster.name.clone()),
            connect_urls: servers.iter().flat_map(|info| info.connect_urls.clone()).collect(),
            ws_connect_urls: servers.iter().flat_map(|info| info.ws_connect_urls.clone()).collect(),
        });
        // Last, since those who watch it read the membership.
        self.view.send_if_modified(|known| std::mem::replace(known, view) != *known);
    }
}

fn trim_client_urls(info: &mut Info) {
    info.connect_urls.truncate(MOST_CLIENT_URLS);
    info.ws_connect_urls.truncate(MOST_CLIENT_URLS);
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
        let is_seen_to = self.seats.contains_key(&id)
            || self.leads.contains(&id)
            || self.configured.covers(&id, &lead.address);
        if !is_seen_to
            && !self.is_closed
            && self.leads.len() < MOST_PEERS
            && node.leads.try_send(lead).is_ok()
        {
            self.leads.insert(id);
        }
    }
}

impl Seat {
    fn summary(&self) -> RoutePeer {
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
