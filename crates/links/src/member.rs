//! One peer, from the end of its handshake on.

use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::{Address, RouteUrl};
use gannet_router::{Link, LinkGauge};
use gannet_transport::s2::Accord;
use gannet_wire::route::Info;
use parking_lot::Mutex;

use crate::fault::Fault;
use crate::pass::Pass;
use crate::plumbing::Stream;
use crate::report::Vitals;

/// A connection whose handshake is over.
pub(crate) struct Arrival {
    pub stream: Stream,
    pub address: SocketAddr,
    pub info: Info,
    /// The URL, if this server dialled.
    pub dialled: Option<RouteUrl>,
    pub pass: Pass,
    pub accord: Accord,
}

/// A connection that has become a route.
pub(crate) struct Admitted {
    pub link: Link,
    pub pass: Pass,
    pub member: Arc<Member>,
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
    /// Why it was dismissed, if not for a twin or a shutdown.
    pub expulsion: Mutex<Option<Fault>>,
}

impl Member {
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
