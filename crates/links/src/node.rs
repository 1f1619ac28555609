//! What every route of one server can see.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use gannet_config::User;
use gannet_reason::Topic;
use gannet_router::Router;
use gannet_wire::route::{Connect, Info};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::dial::Lead;
use crate::members::Members;
use crate::plumbing::Complaints;
use crate::settings::Settings;
use crate::side::{SideChannel, SideChannels, WAITING_SIDE_CHANNELS};

/// The versions of the route protocol that brought accounts, and path traces.
pub(crate) const WITH_ACCOUNTS: u8 = 2;
pub(crate) const WITH_TRACES: u8 = 3;

type SideSender = mpsc::Sender<(String, SideChannel)>;

pub(crate) struct Node {
    pub settings: watch::Sender<Arc<Settings>>,
    pub router: Arc<Router>,
    pub members: Members,
    pub max_pending: usize,
    /// Peers to dial that no configured route leads to.
    pub leads: mpsc::Sender<Lead>,
    /// Where accepted side channels go, and the other end until it is taken.
    side_channels: Mutex<(SideSender, Option<SideChannels>)>,
    /// One thread at a time compares bcrypt hashes.
    pub slow_logins: Arc<Semaphore>,
    /// Routes that were closed for these reasons.
    pub slow_routes: AtomicU64,
    pub stale_routes: AtomicU64,
    is_lame_duck: AtomicBool,
    pub complaints: Complaints,
}

impl Node {
    pub fn new(settings: Settings, router: Arc<Router>, leads: mpsc::Sender<Lead>) -> Self {
        let (side_channels, untaken) = mpsc::channel(WAITING_SIDE_CHANNELS);
        Self {
            members: Members::new(&settings, router.clone()),
            settings: watch::Sender::new(Arc::new(settings)),
            max_pending: router.options().max_pending,
            leads,
            side_channels: Mutex::new((side_channels, Some(untaken))),
            slow_logins: Arc::new(Semaphore::new(1)),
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
            user: login.name.clone(),
            pass: login.password.expose().into(),
            headers: self.takes_headers(),
            name: self.router.server_id().into(),
            cluster: cluster.name,
            cluster_dynamic: cluster.is_made_up,
            ..Connect::default()
        }
    }

    pub fn side_channels(&self) -> SideSender {
        self.side_channels.lock().0.clone()
    }

    pub fn take_side_channels(&self) -> SideChannels {
        let (sender, untaken) = &mut *self.side_channels.lock();
        untaken.take().unwrap_or_else(|| {
            let (new_sender, receiver) = mpsc::channel(WAITING_SIDE_CHANNELS);
            *sender = new_sender;
            receiver
        })
    }

    pub fn enter_lame_duck(&self) {
        self.is_lame_duck.store(true, Ordering::SeqCst);
        self.members.tell_all(&self.info().to_line());
    }
}
