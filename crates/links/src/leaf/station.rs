//! What every leaf link of one server can see: who this server is, and which links there are.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use gannet_config::{Address, Options, Verify};
use gannet_reason::Topic;
use gannet_router::{API_LEVEL, LinkGauge, NATS_VERSION, Router};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::fault::Fault;
use super::lines::Info;
use super::remote::Remote;
use super::report::{LeafEvent, LeafFacts, LeafReport, LeavesView};
use crate::node::WITH_TRACES;
use crate::plumbing::Complaints;
use crate::{Mesh, Vitals};

/// An established link, as other tasks reach it.
pub(super) struct Member {
    pub facts: Arc<LeafFacts>,
    pub gauge: LinkGauge,
    pub vitals: Arc<Mutex<Vitals>>,
    /// Why it has been told to end.
    pub expulsion: Mutex<Option<Fault>>,
}

impl Member {
    pub fn expel(&self, fault: Fault) {
        self.expulsion.lock().get_or_insert(fault);
        self.gauge.dismiss();
    }

    pub fn report(&self) -> LeafReport {
        LeafReport { facts: self.facts.clone(), vitals: *self.vitals.lock(), gauge: self.gauge.clone() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// No caller is admitted.
    LameDuck,
    Closed,
}

pub(super) struct Station {
    pub router: Arc<Router>,
    pub mesh: Option<Mesh>,
    /// Where leaves reach this server.
    pub url: Mutex<Option<String>>,
    /// By id. A link leaves it once its interest has been withdrawn.
    pub members: watch::Sender<BTreeMap<u64, Arc<Member>>>,
    pub remotes: watch::Sender<Vec<Arc<Remote>>>,
    /// Held while a dialled link is compared with the others and joins them.
    pub admission: Mutex<()>,
    pub phase: watch::Sender<Phase>,
    /// Touched when the options or the cluster have changed.
    pub news: watch::Sender<()>,
    /// The latest `INFO` for the leaves that have called.
    pub bulletin: watch::Sender<Vec<u8>>,
    pub view: watch::Sender<LeavesView>,
    pub events: OnceLock<mpsc::Sender<LeafEvent>>,
    pub complaints: Complaints,
    pub slow_links: AtomicU64,
    pub stale_links: AtomicU64,
}

impl Station {
    pub fn new(router: Arc<Router>, mesh: Option<Mesh>) -> Self {
        Self {
            complaints: Complaints::new(router.clone(), Topic::Leaf),
            router,
            mesh,
            url: Mutex::default(),
            members: watch::Sender::default(),
            remotes: watch::Sender::default(),
            admission: Mutex::default(),
            phase: watch::Sender::new(Phase::Open),
            news: watch::Sender::default(),
            bulletin: watch::Sender::default(),
            view: watch::Sender::default(),
            events: OnceLock::new(),
            slow_links: 0.into(),
            stale_links: 0.into(),
        }
    }

    /// A lone spoke stands for a cluster of one, by which its hub's servers know what came from it.
    pub fn cluster_name(&self) -> String {
        let options = self.router.options();
        let alone = || (!options.leafnodes.remotes.is_empty()).then(|| self.router.server_name().into());
        let named = self.mesh.as_ref().map(Mesh::cluster_name).or_else(|| options.cluster_name.clone());
        named.or_else(alone).unwrap_or_default()
    }

    /// What is the same for every link.
    pub fn info(&self) -> Info {
        let (router, options, url) = (&self.router, self.router.options(), self.url.lock().clone());
        let listener = options.leafnodes.listener.as_ref();
        let tls = listener.and_then(|listener| listener.tls.as_ref());
        let bound = listener.map(|listener| Address { host: listener.host.clone(), port: listener.port });
        let address = url.as_deref().and_then(|url| Address::parse(url, 0)).or(bound);
        let mut leafnode_urls: Vec<_> = url.into_iter().collect();
        if let Some(mesh) = &self.mesh {
            leafnode_urls.extend(mesh.view().borrow().peers.iter().filter_map(|peer| peer.leaf_url.clone()));
        }
        leafnode_urls.sort_unstable();
        leafnode_urls.dedup();
        Info {
            server_id: router.server_id().into(),
            server_name: router.server_name().into(),
            version: NATS_VERSION.into(),
            gannet_version: env!("CARGO_PKG_VERSION").into(),
            proto: WITH_TRACES,
            ip: address.as_ref().map(Address::to_string).unwrap_or_default(),
            port: address.as_ref().map_or(0, |address| address.port.into()),
            host: address.map(|address| address.host).unwrap_or_default(),
            headers: !options.no_header_support,
            auth_required: true,
            tls_required: tls.is_some(),
            tls_verify: tls.is_some_and(|tls| tls.verify == Verify::Required),
            max_payload: options.max_payload as i64,
            jetstream: options.jetstream.is_some(),
            api_lvl: API_LEVEL,
            cluster: self.cluster_name(),
            domain: domain(&options).into(),
            leafnode_urls,
            ws_connect_urls: router.membership().ws_connect_urls.clone(),
            info_on_connect: true,
            ..Info::default()
        }
    }

    /// The links that are wanted, oldest first.
    pub fn members_where(&self, is_wanted: impl Fn(&LeafFacts) -> bool) -> Vec<Arc<Member>> {
        self.members.borrow().values().filter(|member| is_wanted(&member.facts)).cloned().collect()
    }

    /// Returns when they have withdrawn their interest.
    pub async fn await_departure(&self, leaving: &[Arc<Member>]) {
        let mut members = self.members.subscribe();
        _ = members.wait_for(|all| leaving.iter().all(|member| !all.contains_key(&member.facts.id))).await;
    }

    /// Ends the links that a caller replaces: it may have seen them break before this server has.
    pub fn expel_twins(&self, new: &LeafFacts) -> Vec<Arc<Member>> {
        fn ends(link: &LeafFacts) -> (bool, [&str; 4]) {
            (link.has_dialled(), [&link.name, &link.cluster, &link.account, &link.remote_account])
        }
        if new.has_dialled() || new.name.is_empty() || new.remote_account.is_empty() {
            return Vec::new();
        }
        let twins = self.members_where(|old| old.id != new.id && ends(old) == ends(new));
        twins.iter().for_each(|twin| twin.expel(Fault::Duplicate));
        twins
    }

    /// Refuses a second link to one cluster for the same accounts, over which every message would come again.
    /// Loop detection misses that. A hub that gets both links itself closes the older.
    pub fn check_single(&self, new: &LeafFacts) -> Result<(), Fault> {
        self.refuse_beside(new, |old| {
            old.server_id != new.server_id && old.cluster == new.cluster && !new.cluster.is_empty()
        })
    }

    /// Refuses a link that would make a cluster this server's leaf and also the one that it dials. No probe shows
    /// that loop, as interest is never sent back to the cluster that it came from.
    pub fn check_not_mutual(&self, new: &LeafFacts) -> Result<(), Fault> {
        let is_mutual = |old: &LeafFacts| {
            let accepted = if new.has_dialled() { old } else { new };
            old.has_dialled() != new.has_dialled()
                && !accepted.is_spoke
                && (&old.account, &old.cluster) == (&new.account, &new.cluster)
        };
        match new.cluster.is_empty() || self.members_where(is_mutual).is_empty() {
            true => Ok(()),
            false => Err(Fault::Loop(new.account.clone())),
        }
    }

    /// Refuses to make a link again while another remote's has its place. The hub would close that one in turn.
    pub fn check_not_replaced(&self, lost: &LeafFacts) -> Result<(), Fault> {
        self.refuse_beside(lost, |other| other.server_id == lost.server_id)
    }

    /// Fails if another remote has a link between the same accounts, and that `is_rival`.
    fn refuse_beside(&self, link: &LeafFacts, is_rival: impl Fn(&LeafFacts) -> bool) -> Result<(), Fault> {
        let rivals = self.members_where(|other| {
            other.has_dialled()
                && other.account == link.account
                && other.remote_account == link.remote_account
                && is_rival(other)
        });
        rivals.first().map_or(Ok(()), |rival| Err(Fault::Parallel(rival.facts.name.clone())))
    }

    pub fn emit(&self, event: LeafEvent) {
        _ = self.events.get().map(|events| events.try_send(event));
    }

    pub fn publish_cut_off(&self) {
        self.view.send_if_modified(|view| {
            let remotes = self.remotes.borrow();
            let down = remotes.iter().filter(|remote| remote.is_cut_off());
            let accounts = down.map(|remote| remote.settings().options.account.clone()).collect();
            std::mem::replace(&mut view.cut_off, accounts) != view.cut_off
        });
    }
}

/// Empty for none.
pub(super) fn domain(options: &Options) -> &str {
    options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_deref()).unwrap_or_default()
}
