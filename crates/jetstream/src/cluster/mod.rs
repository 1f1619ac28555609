//! What this server knows of JetStream's other servers, and its ways to them. A lone server has none.

mod asking;
mod describe;
mod errands;
mod frame;
pub(crate) mod homeward;
mod link;
pub(crate) mod network;
mod trailing;
mod watching;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use gannet_links::Mesh;
use gannet_replica::{Letter, MemberId, Node, Peers};
use gannet_schema::Storage;
use gannet_store::{GroupId, Ticket};
use parking_lot::Mutex;

use crate::catalog::{Listings, Report, Server};
pub(crate) use asking::Asking;
pub use describe::CatalogInfo;
use frame::{AccountUsage, Accounts, Frame, Status};
pub(crate) use frame::{Answer, CatalogStatus, Lineage, Profile, Question, Reign};
use link::Link;

pub(crate) struct Cluster {
    /// `None` for a server without routes.
    mesh: Option<Mesh>,
    /// As at the start. [`Cluster::profile`] has the tags and limits of now.
    pub own: Profile,
    system_account: String,
    state: Mutex<State>,
    /// Spares each publish the lock.
    is_any_at_limit: AtomicBool,
}

#[derive(Default)]
struct State {
    peers: BTreeMap<Node, Peer>,
    /// What JetStream's threads have last been told.
    view: Arc<Peers>,
    catalog: CatalogStatus,
    /// This server, if a reload has changed it.
    reloaded: Option<Profile>,
    leads: HashMap<GroupId, Reign>,
    usage: Vec<(String, AccountUsage)>,
    accounts: Accounts,
    /// The names of servers, also of those that have not been seen since the start.
    names: BTreeMap<Node, String>,
    /// The routes that have not answered. `None` until the routes are known.
    awaited: Option<Vec<String>>,
    /// The ids of the servers that have a route and JetStream.
    expected: Vec<String>,
    /// The same behind gateways. `None` while a configured gateway has not answered.
    expected_remotely: Option<Vec<String>>,
    fence: watching::Fence,
    /// nats-servers with JetStream that have been warned of.
    strangers: Vec<String>,
    /// The journal's last ticket on disk, and since when it has had more to write.
    unwritten: Option<(Ticket, i64)>,
    questions: asking::Questions,
}

/// A server that is linked.
struct Peer {
    server_id: String,
    profile: Profile,
    link: Arc<Link>,
    status: Status,
    /// The last status that it was sent.
    told: Option<Status>,
    heard_at: i64,
    leads: HashMap<GroupId, Reign>,
    usage: Vec<(String, AccountUsage)>,
    accounts: Accounts,
}

/// A linked server, as the catalog sees it.
pub(crate) struct Acquaintance {
    pub node: Node,
    pub profile: Profile,
    pub catalog: CatalogStatus,
}

impl State {
    fn has_answered(&self, server_id: &str) -> bool {
        self.peers.values().any(|peer| peer.server_id == server_id && peer.status.hears_you)
    }

    fn broadcast(&self, frame: &Frame) {
        let bytes = bytes::Bytes::from(frame.to_bytes());
        self.peers.values().for_each(|peer| peer.link.send(bytes.clone()));
    }
}

impl Profile {
    pub fn node(&self) -> Node {
        self.file_founder.node()
    }

    pub fn founder(&self, storage: Storage) -> MemberId {
        match storage {
            Storage::File => self.file_founder,
            Storage::Memory => self.memory_founder,
        }
    }
}

impl Cluster {
    pub fn new(own: Profile, system_account: String, mesh: Option<Mesh>) -> Self {
        let names = [(own.node(), own.server.name.clone())].into();
        Self {
            mesh,
            own,
            system_account,
            state: Mutex::new(State { names, ..State::default() }),
            is_any_at_limit: false.into(),
        }
    }

    pub fn is_clustered(&self) -> bool {
        self.mesh.is_some() || self.own.server.has_gateways
    }

    pub fn name(&self) -> String {
        self.mesh.as_ref().map_or_else(|| self.own.server.cluster.clone(), Mesh::cluster_name)
    }

    /// The name of the cluster that a server is in.
    pub fn name_for(&self, server: &Server) -> String {
        if server.cluster.is_empty() { self.name() } else { server.cluster.clone() }
    }

    /// Whether a linked server is behind a gateway.
    pub fn is_remote(&self, node: Node) -> bool {
        let own = &self.own.server;
        let is_elsewhere = |peer: &Peer| {
            let server = &peer.profile.server;
            server.has_gateways && server.cluster != own.cluster
        };
        own.has_gateways && self.state.lock().peers.get(&node).is_some_and(is_elsewhere)
    }

    pub fn node(&self) -> Node {
        self.own.node()
    }

    pub fn profile(&self) -> Profile {
        self.state.lock().reloaded.as_ref().unwrap_or(&self.own).clone()
    }

    pub fn is_up(&self, node: Node) -> bool {
        node == self.node() || self.state.lock().view.is_up(node)
    }

    pub fn name_of(&self, node: Node) -> String {
        self.state.lock().names.get(&node).cloned().unwrap_or_else(|| node.to_string())
    }

    pub fn learn_names<'a>(&self, names: impl Iterator<Item = (Node, &'a String)>) {
        self.state.lock().names.extend(names.map(|(node, name)| (node, name.clone())));
    }

    /// The id under which a server founds a group, if it is up.
    pub fn founder_on(&self, node: Node, storage: Storage) -> Option<MemberId> {
        let state = self.state.lock();
        let peer = state.peers.get(&node).filter(|_| state.view.is_up(node)).map(|peer| &peer.profile);
        Some(if node == self.node() { &self.own } else { peer? }.founder(storage))
    }

    /// The linked servers that have said where they stand.
    pub fn acquaintances(&self) -> Vec<Acquaintance> {
        let state = self.state.lock();
        let known = state.peers.iter().filter(|(_, peer)| peer.status.hears_you);
        known
            .map(|(&node, peer)| Acquaintance {
                node,
                profile: peer.profile.clone(),
                catalog: peer.status.catalog.clone(),
            })
            .collect()
    }

    /// The configured routes and the routed servers that have yet to answer.
    pub fn awaited(&self) -> Vec<String> {
        let state = self.state.lock();
        let silent =
            state.expected.iter().filter(|id| !state.has_answered(id)).map(|id| format!("server {id}"));
        state
            .awaited
            .clone()
            .unwrap_or_else(|| vec!["its routes".to_owned()])
            .into_iter()
            .chain(silent)
            .collect()
    }

    /// Whether a configured gateway, or a server behind any, has yet to answer.
    pub fn awaits_gateways(&self) -> bool {
        let state = self.state.lock();
        state.expected_remotely.as_ref().is_none_or(|ids| !ids.iter().all(|id| state.has_answered(id)))
    }

    /// Of the servers that are up and say that they lead the group, the latest to have been elected.
    pub fn leader_of(&self, group: GroupId) -> Option<Node> {
        let state = self.state.lock();
        let others = state.peers.iter().filter(|&(&node, _)| state.view.is_up(node));
        let claims = others.map(|(&node, peer)| (node, &peer.leads)).chain([(self.node(), &state.leads)]);
        claims.filter_map(|(node, leads)| Some((*leads.get(&group)?, node))).max().map(|(_, node)| node)
    }

    /// Tells every server which groups this one has begun or ceased to lead.
    pub fn announce_leads(&self, leads: Vec<(GroupId, Option<Reign>)>) {
        let mut state = self.state.lock();
        note_leads(&mut state.leads, &leads);
        state.broadcast(&Frame::Leads(leads));
    }

    /// Tells every server whose streams this one serves.
    pub fn announce_accounts(&self, accounts: Accounts) {
        let mut state = self.state.lock();
        state.broadcast(&Frame::Accounts(accounts.clone()));
        state.accounts = accounts;
    }

    /// `None` unless the catalog has admitted the server.
    pub fn serves(&self, node: Node, account: &str) -> Option<bool> {
        let state = self.state.lock();
        let accounts = if node == self.node() { &state.accounts } else { &state.peers.get(&node)?.accounts };
        Some(accounts.as_ref()?.contains(account))
    }

    pub fn is_admitted(&self) -> bool {
        self.state.lock().accounts.is_some()
    }

    /// One of these servers that has reached its limit for the storage.
    pub fn find_at_limit(&self, nodes: &[Node], storage: Storage) -> Option<Server> {
        let state = self.is_any_at_limit.load(Relaxed).then(|| self.state.lock())?;
        let mut peers =
            nodes.iter().filter(|&&node| state.view.is_up(node)).filter_map(|node| state.peers.get(node));
        let full = peers.find(|peer| match (peer.status.is_at_limit, storage) {
            ((is_full, _), Storage::File) | ((_, is_full), Storage::Memory) => is_full,
        });
        full.map(|peer| peer.profile.server.clone())
    }

    fn link_to(&self, node: Node) -> Option<Arc<Link>> {
        let state = self.state.lock();
        state.peers.get(&node).filter(|_| state.view.is_up(node)).map(|peer| peer.link.clone())
    }

    /// The frame is dropped unless the server is up.
    fn send(&self, to: Node, frame: &Frame) {
        self.link_to(to).inspect(|link| link.send(frame.to_bytes()));
    }

    /// Sends each server its letters in one frame, and leaves the vector empty.
    pub fn send_letters(&self, letters: &mut Vec<(GroupId, Letter)>) {
        while let Some(to) = letters.first().map(|(_, letter)| letter.receiver()) {
            self.send(
                to,
                &Frame::Letters(letters.extract_if(.., |(_, letter)| letter.receiver() == to).collect()),
            );
        }
    }

    pub fn send_report(&self, to: Node, report: Report) {
        self.send(to, &Frame::Report(report));
    }

    /// Sends a catalog that has yielded to a server of its heir, which is not up for it.
    pub fn bequeath(&self, to: Node, listings: &Listings) {
        let link = self.state.lock().peers.get(&to).map(|peer| peer.link.clone());
        if let Some(link) = link.filter(|link| link.queued_bytes() == 0) {
            link.send(Frame::Bequest(Box::new(listings.clone())).to_bytes());
        }
    }

    /// Whether the server may send frames of any size.
    fn may_send_much(&self, node: Node) -> bool {
        let state = self.state.lock();
        let lineage = state.peers.get(&node).and_then(|peer| peer.status.catalog.lineage.as_ref());
        state.view.is_up(node) || lineage.is_some_and(|lineage| lineage.has_yielded)
    }
}

fn note_leads(known: &mut HashMap<GroupId, Reign>, leads: &[(GroupId, Option<Reign>)]) {
    for &(group, reign) in leads {
        match reign {
            Some(reign) => known.insert(group, reign),
            None => known.remove(&group),
        };
    }
}
