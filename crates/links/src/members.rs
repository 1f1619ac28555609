//! Who is in the cluster: one route for each peer, and what clients and the other peers are told of it.
//!
//! Two servers often dial each other at once. Between gannets the one with the lower id decides: it lets one
//! handshake with the other finish at a time, and only while it has no route there. The other takes whichever
//! finishes. So no route that has carried a message is given up for its twin. nats-server keeps its first
//! connection, and gannet does the same towards it.

mod seat;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use gannet_config::{Address, RouteUrl, User};
use gannet_router::{Membership, Router};
use gannet_wire::route::Info;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::configured::{Configured, Reached, Ticket};
use crate::dial::Lead;
use crate::fault::Fault;
use crate::member::{Admitted, Arrival, Member, trim_client_urls};
use crate::mesh::MeshView;
use crate::node::Node;
use crate::plumbing::{Stream, cut};
use crate::report::RouteReport;
use crate::settings::Settings;
use seat::Seat;

/// The most routes, and the most peers being dialled.
pub(crate) const MOST_PEERS: usize = 1024;

#[derive(Clone)]
pub(crate) struct ClusterName {
    pub name: String,
    /// No server has it in its configuration, so it gives way to one that has, or to one that sorts later.
    pub is_made_up: bool,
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
        for member in state.seats.values().flat_map(Seat::connections) {
            if !member.accord.retune(&options.compression) {
                member.expel(Fault::NewSetting("compression"));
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

    /// Where its route port may be, the likeliest first. A peer with several addresses need not listen on the
    /// one that it dials from, and a name may stand for several servers.
    pub fn addresses_of(&self, Member { info, listener, address, has_dialled, .. }: &Member) -> Vec<Address> {
        let is_specific = !info.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified());
        let bound = is_specific.then(|| Address { host: info.host.clone(), port: info.port });
        let configured = self.state.lock().configured.address_of(&info.server_id);
        let dialled = has_dialled.then(|| Address { host: address.ip().to_string(), port: address.port() });
        let mut all = Vec::new();
        for address in dialled.into_iter().chain([listener.clone()]).chain(configured).chain(bound) {
            if !all.contains(&address) {
                all.push(address);
            }
        }
        all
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
        let all = state.seats.values().flat_map(Seat::connections);
        let members: Vec<_> =
            all.map(|member| (member.clone(), state.configured.leads_to(&member.info.server_id))).collect();
        drop(state);
        members.iter().map(|(member, is_configured)| member.report(*is_configured)).collect()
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
            return Err(Fault::OtherCluster { theirs: cut(theirs), ours: ours.name.clone() });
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
        let mut state = self.state.lock();
        if arrival.lane > 0 {
            return state.admit_lane(node, arrival);
        } else if let Err(fault) =
            state.check_room(self.router.server_id(), &arrival.info, arrival.dialled.is_some())
        {
            return Err((fault, arrival.stream));
        }
        let admitted = arrival.into_member(node);
        let member = &admitted.member;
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
        let seat = Seat { member: member.clone(), latest: member.info.clone(), lanes: BTreeMap::new() };
        state.seats.insert(member.info.server_id.clone(), seat);
        self.publish(&state);
        Ok(admitted)
    }

    /// Forgets a route that has ended. Its peer is dialled again, here if no configured route will,
    /// unless a reload has removed it.
    pub fn remove(&self, node: &Node, member: &Arc<Member>, is_wanted: bool) {
        let (mut state, id) = (self.state.lock(), &member.info.server_id);
        let Some(seat) = state.seats.get_mut(id) else { return };
        seat.lanes.retain(|_, lane| !Arc::ptr_eq(lane, member));
        if Arc::ptr_eq(&seat.member, member) {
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
        let Some(Seat { member, latest, .. }) = state.seats.get_mut(&info.server_id) else { return };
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
        state.seats.values().flat_map(Seat::connections).for_each(|member| member.gauge.dismiss());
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

    /// A lane takes the place of an earlier one, which its peer has given up.
    fn admit_lane(&mut self, node: &Node, arrival: Arrival) -> Result<Admitted, (Fault, Stream)> {
        let fits = |route: &Member| {
            route.layout == arrival.layout
                && arrival.lane < route.layout.lanes()
                && route.has_dialled == arrival.dialled.is_some()
        };
        let seat = self.seats.get_mut(&arrival.info.server_id).filter(|seat| fits(&seat.member));
        let Some(seat) = seat.filter(|_| !self.is_closed) else {
            return Err((Fault::NoRoute, arrival.stream));
        };
        let admitted =
            Admitted { lane_of: Some(seat.member.open_lanes.subscribe()), ..arrival.into_member(node) };
        seat.lanes.insert(admitted.member.lane, admitted.member.clone()).inspect(|old| old.gauge.dismiss());
        Ok(admitted)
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
