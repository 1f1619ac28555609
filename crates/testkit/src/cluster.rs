//! Several servers with routes to each other.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Builder, RawClient, Server, wait_until};

/// Below the ports that systems hand out by themselves.
const RESERVABLE_PORTS: Range<u16> = 12_000..30_000;

/// A port that stays free for one server while that is down.
pub struct ReservedPort {
    pub number: u16,
    /// Tests in other processes skip a port whose UDP twin is taken.
    _lock: UdpSocket,
}

impl ReservedPort {
    pub fn any() -> Self {
        let reserve = |number| {
            let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok().map(|_| Self { number, _lock })
        };
        // Never one that was just given up: a server of another test may still be dialling it.
        static TRIED: AtomicU64 = AtomicU64::new(0);
        let count = RESERVABLE_PORTS.len() as u64;
        let next = || (u64::from(std::process::id()) * 997 + TRIED.fetch_add(1, Ordering::Relaxed)) % count;
        (0..count).find_map(|_| reserve(RESERVABLE_PORTS.start + next() as u16)).expect("a free port")
    }
}

/// Servers `n0`, `n1`... of the cluster `C`, each with all of them as its routes. It is a slice of
/// [`Server`]s, which keep their ports and stores when they are stopped, killed and restarted.
pub struct Cluster {
    servers: Vec<Server>,
    _ports: Vec<ReservedPort>,
}

impl Cluster {
    /// Starts `count` servers from what `describe` gives for each index, which may have any configuration
    /// but the cluster's name, listener and routes. See [`Cluster::wait_for_routes`].
    #[track_caller]
    pub fn start(count: usize, describe: impl Fn(usize) -> Builder) -> Self {
        let ports: Vec<_> = std::iter::repeat_with(ReservedPort::any).take(2 * count).collect();
        let (for_clients, for_routes) = ports.split_at(count);
        let urls: Vec<_> =
            for_routes.iter().map(|port| format!("nats-route://127.0.0.1:{}", port.number)).collect();
        let start = |index: usize| {
            let builder = describe(index).port(for_clients[index].number);
            let builder = builder.args(["--name", &format!("n{index}"), "--cluster_name", "C"]);
            builder.args(["--cluster", &urls[index], "--routes", &urls.join(",")]).start()
        };
        Self { servers: (0..count).map(start).collect(), _ports: ports }
    }

    /// Waits until messages pass between all servers that run. Clients must get in without credentials.
    #[track_caller]
    pub fn wait_for_routes(&mut self) {
        let running = self.servers.iter_mut().filter_map(|server| server.is_running().then_some(&*server));
        let running: Vec<_> = running.collect();
        for from in &running {
            for to in &running {
                wait_for_route(&mut from.client(), &mut to.client());
            }
        }
    }
}

impl Deref for Cluster {
    type Target = [Server];

    fn deref(&self) -> &[Server] {
        &self.servers
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Server] {
        &mut self.servers
    }
}

/// Waits until the server of `from` knows of all that `to` has subscribed to, and `to` has been sent all that
/// `from` has published. Other messages stay where they are.
#[track_caller]
pub fn wait_for_route(from: &mut RawClient, to: &mut RawClient) {
    let probe = to.new_inbox();
    wait_until("a route", || {
        from.publish(&probe, "");
        from.flush();
        to.discard(&probe) > 0
    });
    to.send(format!("UNSUB {probe}\r\n"));
    to.discard(&probe);
}
