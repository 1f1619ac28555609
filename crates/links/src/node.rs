//! What every route of one server can see.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use gannet_config::User;
use gannet_reason::Topic;
use gannet_router::Router;
use gannet_wire::route::{Connect, Info};
use tokio::sync::{broadcast, mpsc, watch};

use crate::dial::Lead;
use crate::members::Members;
use crate::plumbing::Complaints;
use crate::settings::Settings;
use crate::side::SideQueue;

/// The versions of the route protocol that brought accounts, and path traces.
pub(crate) const WITH_ACCOUNTS: u8 = 2;
pub(crate) const WITH_TRACES: u8 = 3;

/// More push the oldest out.
const UNREAD_GATEWAY_NEWS: usize = 1024;

pub(crate) struct Node {
    pub settings: watch::Sender<Arc<Settings>>,
    pub router: Arc<Router>,
    pub members: Members,
    pub max_pending: usize,
    /// Peers to dial that no configured route leads to.
    pub leads: mpsc::Sender<Lead>,
    pub side_channels: SideQueue,
    pub gateway_news: broadcast::Sender<(String, Vec<String>)>,
    /// Routes that were closed for these reasons.
    pub slow_routes: AtomicU64,
    pub stale_routes: AtomicU64,
    is_lame_duck: AtomicBool,
    pub complaints: Complaints,
}

impl Node {
    pub fn new(settings: Settings, router: Arc<Router>, leads: mpsc::Sender<Lead>) -> Self {
        Self {
            members: Members::new(&settings, router.clone()),
            settings: watch::Sender::new(Arc::new(settings)),
            max_pending: router.options().max_pending,
            leads,
            side_channels: SideQueue::default(),
            gateway_news: broadcast::Sender::new(UNREAD_GATEWAY_NEWS),
            slow_routes: 0.into(),
            stale_routes: 0.into(),
            is_lame_duck: false.into(),
            complaints: Complaints::new(router.clone(), Topic::Route),
            router,
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn info(&self) -> Info {
        let (cluster, ldm) = (self.members.cluster(), self.is_lame_duck.load(Ordering::SeqCst));
        Info {
            cluster: cluster.name,
            cluster_dynamic: cluster.is_made_up,
            ldm,
            lnoc: true,
            lnocu: true,
            ln: true,
            ..self.settings().info.clone()
        }
    }

    pub fn takes_headers(&self) -> bool {
        self.settings().info.headers
    }

    pub fn connect(&self, login: &User) -> Connect {
        let cluster = self.members.cluster();
        Connect {
            echo: true,
            lnoc: true,
            lnocu: true,
            ln: true,
            user: login.name.clone(),
            pass: login.password.expose().into(),
            headers: self.takes_headers(),
            name: self.router.server_id().into(),
            cluster: cluster.name,
            cluster_dynamic: cluster.is_made_up,
            ..Connect::default()
        }
    }

    pub fn enter_lame_duck(&self) {
        self.is_lame_duck.store(true, Ordering::SeqCst);
        self.members.tell_all(&self.info().to_line());
    }
}
