//! One peer, from the end of its handshake on.

use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::{Address, RouteUrl};
use gannet_router::{AccountFilter, Link, LinkEnd, LinkGauge, LinkPeer};
use gannet_transport::s2::Accord;
use gannet_wire::route::Info;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::fault::Fault;
use crate::node::{Node, WITH_TRACES};
use crate::pass::Pass;
use crate::plumbing::Stream;
use crate::pool::Layout;
use crate::report::{RouteReport, Vitals};

/// The most addresses of one peer that clients are told.
const MOST_CLIENT_URLS: usize = 32;

/// A connection whose handshake is over.
pub(crate) struct Arrival {
    pub stream: Stream,
    pub address: SocketAddr,
    pub info: Info,
    /// The URL, if this server dialled.
    pub dialled: Option<RouteUrl>,
    pub pass: Pass,
    pub accord: Accord,
    pub layout: Layout,
    pub lane: usize,
}

/// A connection that has become a route.
pub(crate) struct Admitted {
    pub link: Link,
    pub pass: Pass,
    pub member: Arc<Member>,
    /// Of its route's `open_lanes`, if it is a further connection.
    pub lane_of: Option<watch::Receiver<()>>,
}

pub(crate) struct Member {
    /// As it is passed on: with the URL of its route port.
    pub info: Info,
    pub address: SocketAddr,
    /// Where to open another connection to it.
    pub listener: Address,
    /// The hosts that its certificate is good for.
    pub proved_names: Vec<String>,
    pub has_dialled: bool,
    pub gauge: LinkGauge,
    pub vitals: Arc<Mutex<Vitals>>,
    pub accord: Accord,
    pub layout: Layout,
    pub lane: usize,
    /// Each further connection holds a receiver until it has been closed.
    pub open_lanes: watch::Sender<()>,
    /// Why it was dismissed, if not for a twin or a shutdown.
    pub expulsion: Mutex<Option<Fault>>,
}

impl Arrival {
    /// Hands the connection to the router.
    pub fn into_member(self, node: &Node) -> Admitted {
        let Self { stream, address, mut info, dialled, pass, accord, layout, lane } = self;
        let advertised = RouteUrl::parse(&info.ip).map(|url| url.address);
        let seen = Address { host: address.ip().to_string(), port: info.port };
        info.ip = format!("nats-route://{}/", advertised.as_ref().unwrap_or(&seen));
        info.gannet_pool = None;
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
        let own = layout.clone();
        let carries: AccountFilter = Arc::new(move |account| own.lane_of(account) == lane);
        let carries = (layout.lanes() > 1).then_some(carries);
        let link = node.router.link(stream.into_socket(), &peer, info.lnocu || info.ln, carries);
        let member = Arc::new(Member {
            info,
            address,
            listener,
            proved_names: proved_names.collect(),
            has_dialled: dialled.is_some(),
            gauge: link.conduit().gauge().clone(),
            vitals: Arc::new(Mutex::new(Vitals::new())),
            accord,
            layout,
            lane,
            open_lanes: watch::Sender::default(),
            expulsion: Mutex::default(),
        });
        Admitted { link, pass, member, lane_of: None }
    }
}

pub(crate) fn trim_client_urls(info: &mut Info) {
    info.connect_urls.truncate(MOST_CLIENT_URLS);
    info.ws_connect_urls.truncate(MOST_CLIENT_URLS);
}

impl Member {
    pub fn report(&self, is_configured: bool) -> RouteReport {
        let vitals = Vitals { compression: self.accord.name(), ..*self.vitals.lock() };
        RouteReport {
            server_id: self.info.server_id.clone(),
            name: self.info.server_name.clone(),
            address: self.address,
            has_dialled: self.has_dialled,
            is_configured,
            account: self.layout.account_of(self.lane).map(String::from),
            vitals,
            stats: self.gauge.stats(),
            gauge: self.gauge.clone(),
        }
    }

    pub fn is_gannet(&self) -> bool {
        !self.info.gannet_version.is_empty()
    }

    /// Also true of a server that has started again before its old route was found dead.
    pub fn replaces(&self, old: &Self) -> bool {
        let (new, old) = (&self.info, &old.info);
        new.server_id == old.server_id || (new.server_name == old.server_name && new.ip == old.ip)
    }

    pub fn expel(&self, fault: Fault) {
        self.expulsion.lock().get_or_insert(fault);
        self.gauge.dismiss();
    }
}
