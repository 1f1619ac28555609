//! One heartbeat between two servers stands for all their groups. JetStream's threads are told when a server
//! comes up or goes down.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use gannet_links::MeshView;
use gannet_links::gateway::{GatewayView, RemoteCluster};
use gannet_replica::Node;
use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::GroupId;

use super::frame::{AccountUsage, Accounts, Frame, Hello, Status, VERSIONS};
use super::link::Link;
use super::{CatalogStatus, Cluster, Peer, Profile, Reign, State, note_leads};
use crate::context::Context;
use crate::tenant::Tier;
use crate::{catalog, steady, worker};

/// A server that has not been heard for this long is down.
const SILENCE: i64 = 1500 * MILLISECOND;
/// A server whose journal has written nothing for this long, and has something to write, gives up its leads.
const STALL: i64 = 3 * SECOND;
const MOST_LEADS: usize = 300_000;

impl Cluster {
    pub(super) fn hear(&self, node: Node) {
        self.state.lock().peers.entry(node).and_modify(|peer| peer.heard_at = steady());
    }
}

/// Only a server with JetStream keeps another JetStream's requests from crossing its gateways.
#[derive(Default)]
pub(super) struct Fence {
    /// A server of this cluster that has none.
    gap: Option<String>,
    /// A cluster that may have another.
    beyond: Option<String>,
}

impl Fence {
    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let was_open = self.gap.is_some() && self.beyond.is_some();
        change(self);
        if let (false, Some(server), Some(cluster)) = (was_open, &self.gap, &self.beyond) {
            log::warn!(
                "Server {server:?} has no JetStream, and so lets another JetStream's requests in from cluster \
                 {cluster:?}, if that has one. Both would answer them. Enable JetStream on every server of this cluster"
            );
        }
    }
}

fn greeting(profile: &Profile) -> Frame {
    Frame::Hello(Hello { versions: VERSIONS, profile: profile.clone() })
}

impl Context {
    pub(super) fn follow_routes(&self, view: &MeshView, expected: Vec<String>) {
        let mut state = self.cluster.state.lock();
        let strangers = view.peers.iter().filter(|peer| peer.has_jetstream && !peer.is_gannet);
        for stranger in strangers.clone().filter(|peer| !state.strangers.contains(&peer.server_id)) {
            log::error!(
                "JetStream cannot share a cluster with the JetStream of nats-server {:?}: requests get answers from \
                 both. Switch JetStream off on one side. To move, stop the whole cluster and start gannet on its \
                 stores, as docs/moving-in.md says",
                stranger.name
            );
        }
        state.strangers = strangers.map(|peer| peer.server_id.clone()).collect();
        (state.awaited, state.expected) = (Some(view.awaited.clone()), expected);
        let gap = view.peers.iter().find(|peer| !peer.has_jetstream).map(|peer| peer.name.clone());
        state.fence.change(|fence| fence.gap = gap);
        self.catalog.post(catalog::Mail::Peers(state.view.clone()));
    }

    pub(super) fn follow_gateways(&self, view: &GatewayView, expected: Vec<String>) {
        let mut state = self.cluster.state.lock();
        let is_foreign = |cluster: &&RemoteCluster| {
            !cluster.is_gannet || cluster.streamers.iter().any(|other| !expected.contains(&other.id))
        };
        let beyond = view.clusters.iter().find(is_foreign).map(|cluster| cluster.name.clone());
        state.fence.change(|fence| fence.beyond = beyond);
        state.expected_remotely = view.awaited.is_empty().then_some(expected);
        self.catalog.post(catalog::Mail::Peers(state.view.clone()));
    }

    /// The error says why the two cannot work together.
    pub(super) fn open_link(&self, server_id: &str, hello: Hello, link: &Arc<Link>) -> Result<Node, String> {
        let (Hello { versions, profile }, mut state) = (hello, self.cluster.state.lock());
        let node = profile.node();
        if versions.0 > VERSIONS.1 || versions.1 < VERSIONS.0 {
            return Err(format!(
                "it speaks the versions {versions:?} of the protocol, and this release {VERSIONS:?}. Upgrade the older"
            ));
        }
        let is_heard = |peer: &Peer| peer.server_id != server_id && steady() - peer.heard_at < SILENCE;
        let is_a_twin = state
            .peers
            .get(&node)
            .is_some_and(|peer| is_heard(peer) && peer.profile.server.name != profile.server.name);
        if node == self.cluster.node() || profile.memory_founder.node() != node || is_a_twin {
            return Err("its store is a copy of another server's. Start it on an empty store_dir".to_owned());
        }
        if let Some(earlier) = state.peers.get(&node).map(|peer| peer.link.clone()) {
            earlier.close("a new link has taken its place");
            self.drop_peer(&mut state, node);
        }
        state.reloaded.iter().for_each(|profile| link.send(greeting(profile).to_bytes()));
        link.send(Frame::Accounts(state.accounts.clone()).to_bytes());
        link.send(
            Frame::Leads(state.leads.iter().map(|(&group, &reign)| (group, Some(reign))).collect())
                .to_bytes(),
        );
        link.send(Frame::Usage(state.usage.clone()).to_bytes());
        state.names.insert(node, profile.server.name.clone());
        let (server_id, link, (status, told, leads, usage, accounts)) =
            (server_id.to_owned(), link.clone(), Default::default());
        state.peers.insert(
            node,
            Peer { server_id, profile, link, status, told, heard_at: steady(), leads, usage, accounts },
        );
        self.review(&mut state, false);
        Ok(node)
    }

    pub(super) fn close_link(&self, node: Node, link: &Arc<Link>) {
        let mut state = self.cluster.state.lock();
        if state.peers.get(&node).is_some_and(|peer| Arc::ptr_eq(&peer.link, link)) {
            self.drop_peer(&mut state, node);
        }
        drop(state);
        self.cluster.give_up_on_absent();
    }

    fn drop_peer(&self, state: &mut State, node: Node) {
        state.peers.remove(&node);
        self.share_view(state, vec![(node, false)]);
    }

    pub(super) fn take_status(&self, node: Node, status: Status) {
        let mut state = self.cluster.state.lock();
        let Some(peer) = state.peers.get_mut(&node) else { return };
        let is_news = peer.status != status;
        peer.status = status;
        let is_any_at_limit = state.peers.values().any(|peer| peer.status.is_at_limit != (false, false));
        self.cluster.is_any_at_limit.store(is_any_at_limit, Relaxed);
        self.review(&mut state, false);
        if is_news {
            self.catalog.post(catalog::Mail::Peers(state.view.clone()));
        }
    }

    pub(super) fn take_leads(&self, node: Node, leads: Vec<(GroupId, Option<Reign>)>) {
        self.cluster.state.lock().peers.entry(node).and_modify(|peer| {
            note_leads(&mut peer.leads, &leads);
            if peer.leads.len() > MOST_LEADS {
                peer.leads.clear();
                peer.link.close(&format!("it says that it leads over {MOST_LEADS} streams"));
            }
        });
        self.catalog.post(catalog::Mail::Leads);
    }

    pub(super) fn take_accounts(&self, node: Node, accounts: Accounts) {
        self.cluster.state.lock().peers.entry(node).and_modify(|peer| peer.accounts = accounts);
        self.catalog.post(catalog::Mail::Accounts);
    }

    pub(super) fn take_usage(&self, node: Node, usage: Vec<(String, AccountUsage)>) {
        let mut state = self.cluster.state.lock();
        state.peers.entry(node).and_modify(|peer| peer.usage = usage);
        self.add_up_usage(&state);
    }

    /// Counts what the other servers use also for accounts that have only just come.
    pub(crate) fn recount_usage(&self) {
        self.add_up_usage(&self.cluster.state.lock());
    }

    fn add_up_usage(&self, state: &State) {
        let mut sums = HashMap::<&str, [AccountUsage; Tier::ALL.len()]>::default();
        let heard = state.peers.iter().filter(|&(&node, _)| state.view.is_up(node));
        for tiers in heard.flat_map(|(_, peer)| peer.usage.chunk_by(|one, next| one.0 == next.0)) {
            for (sum, (_, usage)) in sums.entry(&tiers[0].0).or_default().iter_mut().zip(tiers) {
                sum.file = sum.file.saturating_add(usage.file);
                sum.memory = sum.memory.saturating_add(usage.memory);
                sum.consumers = sum.consumers.saturating_add(usage.consumers);
            }
        }
        for tenant in self.tenants.all() {
            for (tier, sum) in Tier::ALL.into_iter().zip(sums.remove(tenant.name()).unwrap_or_default()) {
                let share = tenant.share(tier);
                share.file.set_elsewhere(sum.file);
                share.memory.set_elsewhere(sum.memory);
                share.consumers_elsewhere.store(sum.consumers, Relaxed);
            }
        }
    }

    /// Tells the other servers of these tags and of the storage limits, if they are new.
    pub(crate) fn renew_profile(&self, tags: Vec<String>) {
        let (old, max_file, max_memory) =
            (self.cluster.profile(), self.file_storage.limit(), self.memory_storage.limit());
        let server = catalog::Server { tags, max_file, max_memory, ..old.server.clone() };
        if server != old.server {
            let (profile, mut state) = (Profile { server, ..old }, self.cluster.state.lock());
            state.broadcast(&greeting(&profile));
            state.reloaded = Some(profile);
            self.catalog.post(catalog::Mail::Accounts);
        }
    }

    /// Takes the tags and limits from a peer's later greeting.
    pub(super) fn take_greeting(&self, node: Node, hello: Hello) {
        let catalog::Server { tags, max_file, max_memory, .. } = hello.profile.server;
        if let Some(server) =
            self.cluster.state.lock().peers.get_mut(&node).map(|peer| &mut peer.profile.server)
        {
            (server.tags, server.max_file, server.max_memory) = (tags, max_file, max_memory);
        }
        self.catalog.post(catalog::Mail::Accounts);
    }

    /// Tells the peers which catalog this server belongs to.
    pub(crate) fn set_catalog_status(&self, catalog: CatalogStatus) {
        let mut state = self.cluster.state.lock();
        if state.catalog != catalog {
            state.catalog = catalog;
            self.review(&mut state, false);
        }
    }

    pub(super) fn beat(&self) {
        let (mut state, durable, now) = (self.cluster.state.lock(), self.journal.durable(), steady());
        state.unwritten = (self.journal.appended() > durable)
            .then(|| state.unwritten.filter(|&(then, _)| then == durable).unwrap_or((durable, now)));
        let is_stalled = state.unwritten.is_some_and(|(_, since)| now - since >= STALL);
        if is_stalled != state.view.is_stalled {
            match is_stalled {
                true => log::error!(
                    "JetStream's disk has stalled, so other servers take over its streams. Check the disk"
                ),
                false => log::info!("JetStream's disk goes on"),
            }
            Arc::make_mut(&mut state.view).is_stalled = is_stalled;
            // The others have given this server up meanwhile, and dropped its letters.
            let all = state.peers.keys().map(|&node| (node, state.view.is_up(node))).collect();
            self.share_view(&mut state, all);
        }
        self.review(&mut state, true);
        self.share_usage(&mut state);
        drop(state);
        self.cluster.give_up_on_absent();
    }

    fn share_usage(&self, state: &mut State) {
        let mut usage = Vec::new();
        for tenant in self.tenants.all() {
            let tiers = Tier::ALL.map(|tier| tenant.share(tier)).map(|share| AccountUsage {
                file: share.file.used_here(),
                memory: share.memory.used_here(),
                consumers: share.consumers.load(Relaxed),
            });
            let used =
                tiers.iter().rposition(|usage| *usage != AccountUsage::default()).map_or(0, |last| last + 1);
            usage.extend(tiers[..used].iter().map(|&usage| (tenant.name().to_owned(), usage)));
        }
        if usage != state.usage {
            state.broadcast(&Frame::Usage(usage.clone()));
            state.usage = usage;
        }
    }

    /// Sends each peer this server's status if that has changed, and finds out who is up. The status goes
    /// first, so that a peer takes this server for up before it gets a letter.
    fn review(&self, state: &mut State, is_a_beat: bool) {
        let (now, mut changes) = (steady(), Vec::new());
        let is_at_limit = (self.file_storage.room() == 0, self.memory_storage.room() == 0);
        for (&node, peer) in &mut state.peers {
            let hears_you = now - peer.heard_at < SILENCE;
            let status = Status {
                hears_you,
                is_stalled: state.view.is_stalled,
                is_at_limit,
                catalog: state.catalog.clone(),
            };
            if is_a_beat || peer.told.as_ref() != Some(&status) {
                peer.link.send(Frame::Status(status.clone()).to_bytes());
                peer.told = Some(status);
            }
            let is_ours = state.catalog.id.is_some() && peer.status.catalog.id == state.catalog.id;
            let is_up = hears_you && peer.status.hears_you && !peer.status.is_stalled && is_ours;
            changes.extend((is_up != state.view.is_up(node)).then_some((node, is_up)));
        }
        if !changes.is_empty() {
            self.share_view(state, changes);
        }
    }

    fn share_view(&self, state: &mut State, changes: Vec<(Node, bool)>) {
        for (node, is_up) in changes {
            if is_up != state.view.is_up(node) {
                let (name, how) = (&state.names[&node], if is_up { "up" } else { "down" });
                log::log!(
                    if is_up { log::Level::Info } else { log::Level::Warn },
                    "JetStream peer {name:?} is {how}"
                );
            }
            Arc::make_mut(&mut state.view).set(node, is_up);
        }
        self.add_up_usage(state);
        self.catalog.post(catalog::Mail::Peers(state.view.clone()));
        self.workers.iter().for_each(|worker| worker.post(worker::Mail::Peers(state.view.clone())));
    }
}
