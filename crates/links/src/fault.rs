//! Why a connection did not become a route, or stopped being one.

use gannet_router::LinkError;
use gannet_tls::HandshakeError;
use gannet_wire::route;

use crate::plumbing::{LONGEST_LINE, Mishap};

/// What a server that has a route to the caller already tells it.
const DUPLICATE: &str = "Duplicate Route";

/// What a server tells a gannet that is not to dial it again.
const REMOVED: &str = "Route Removed";

/// Each text starts with the words that nats-server logs, where it has some. A peer's words are escaped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Link(Mishap),
    #[error("Server Shutdown")]
    Shutdown,
    #[error("Duplicate Route: there is another connection to that server")]
    Duplicate,
    #[error("Route Removed: the peer has connected again, or the cluster's name has changed")]
    Replaced,
    #[error("Route Removed: a reload has taken it out of the configuration")]
    Removed,
    #[error("the permissions of one end have changed, so the route is made again")]
    NewPermissions,
    #[error("{0} has changed, so the route is made again")]
    NewSetting(&'static str),
    #[error("it is meant for one account, and gannet has one route for all")]
    ForOneAccount,
    #[error("there is no route to a gannet with that id")]
    NoRoute,
    #[error(
        "Route parser ERROR: {0}; check that the other end is a server's route port, and that both or neither have TLS"
    )]
    Unparsable(#[from] route::Error),
    #[error("Route parser ERROR: {0} was expected; check that the other end is a server's route port")]
    Expected(&'static str),
    #[error("attempted to connect to route port: this is a client or a gateway; give it its own port")]
    WrongPort,
    #[error(
        "the peer speaks a route protocol without accounts, or this is its client port; use its route port"
    )]
    NoRoutePort,
    #[error("the peer requires TLS; add a tls block to the cluster")]
    TlsRequired,
    #[error("TLS route handshake error: {0}")]
    Tls(HandshakeError),
    #[error(
        "Rejecting connection, cluster name {theirs:?} does not match {ours:?}; give all servers the same \
         cluster name"
    )]
    OtherCluster { theirs: String, ours: String },
    #[error("Remote server has a duplicate name: {0:?}; give each server its own server_name")]
    SameName(String),
    #[error("there are routes to {0} servers already")]
    TooManyPeers(usize),
    #[error("nothing here takes side channels now")]
    NoSideChannels,
    #[error("Route Error {0:?}; the peer's log has the cause")]
    Reported(String),
    #[error("{0}; have its clients use wildcards")]
    TooMuchInterest(LinkError),
}

impl From<LinkError> for Fault {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Malformed(error) => error.into(),
            _ => Self::TooMuchInterest(error),
        }
    }
}

impl From<Mishap> for Fault {
    fn from(mishap: Mishap) -> Self {
        match mishap {
            Mishap::Reported(text) if text == DUPLICATE => Self::Duplicate,
            Mishap::Reported(text) if text == REMOVED => Self::Removed,
            // nats-server finds out only now that the connection it opened for the system account is unwanted.
            Mishap::Reported(text) if text.starts_with("Not possible to have a dedicated route") => {
                Self::ForOneAccount
            }
            Mishap::Reported(text) => Self::Reported(text),
            Mishap::LineTooLong => route::Error::LineTooLong { limit: LONGEST_LINE }.into(),
            Mishap::Expected(what) => Self::Expected(what),
            Mishap::Tls(error) => Self::Tls(error),
            _ => Self::Link(mishap),
        }
    }
}

impl Fault {
    /// Whether it happens in a healthy cluster.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Link(mishap) => mishap.is_routine(),
            _ => self.is_deliberate() || matches!(self, Self::Tls(HandshakeError::Closed(_))),
        }
    }

    /// Whether one of the ends has chosen it.
    pub fn is_deliberate(&self) -> bool {
        use Fault::*;
        matches!(
            self,
            Shutdown | Replaced | Removed | NewPermissions | NewSetting(_) | Duplicate | ForOneAccount
        )
    }

    /// The `-ERR` line, if the peer is sent one. nats-server would log a duplicate as an error.
    pub fn wire_line(&self, is_to_gannet: bool) -> Option<String> {
        let text = match self {
            Self::Duplicate if is_to_gannet => DUPLICATE,
            Self::Removed if is_to_gannet => REMOVED,
            Self::Unparsable(_) | Self::Expected(_) => "Unknown Protocol Operation",
            Self::WrongPort => "attempted to connect to route port",
            Self::Link(mishap) => mishap.wire_text()?,
            Self::OtherCluster { theirs, ours } => {
                &format!("Rejecting connection, cluster name {theirs:?} does not match {ours:?}")
            }
            Self::SameName(_) | Self::TooManyPeers(_) | Self::NoSideChannels | Self::TooMuchInterest(_) => {
                &self.to_string()
            }
            _ => return None,
        };
        Some(format!("-ERR '{text}'\r\n"))
    }
}
