//! Why a connection did not become a gateway link, or stopped being one.

use gannet_router::LinkError;

use crate::plumbing::Mishap;

/// Each text starts with the words that nats-server logs, where it has some. A peer's words are escaped.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Link(#[from] Mishap),
    #[error("Gateway parser ERROR: {0}")]
    Frame(#[from] LinkError),
    #[error("attempted to connect to gateway port: this is a client or a route; give it its own port")]
    NotAGateway,
    #[error("Attempt to connect to gateway {0:?} using wrong port; give the port of its gateway block")]
    WrongPort(String),
    #[error(
        "Failing connection to gateway {wanted:?}, remote gateway name is {found:?}; correct the name or the URL"
    )]
    WrongName { wanted: String, found: String },
    #[error("Rejecting connection from gateway {0:?}: reject_unknown_cluster is set; add it to gateways")]
    Unknown(String),
    #[error(
        "the peer's cluster name is this cluster's own, or is no name; give each cluster a name of its own"
    )]
    BadName,
    #[error(
        "Remote server has a duplicate name: {0:?}; give each server of all clusters its own server_name"
    )]
    SameName(String),
    #[error("the peer is older than nats-server 2.9, and does not tell of all its interest; upgrade it")]
    TooOld,
    #[error("this server has as many gateways as it may: {0} {1}")]
    TooMany(usize, &'static str),
    #[error("the JetStream of one end has changed, so the gateway link is made again")]
    NewJetStream,
    #[error("no gannet with that id is known in another cluster")]
    NoStreamer,
    #[error("nothing takes side channels at this gateway now")]
    NoSideChannels,
}

impl Fault {
    /// Whether it happens between healthy clusters.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Link(mishap) => mishap.is_routine(),
            _ => matches!(self, Self::NewJetStream | Self::NoSideChannels),
        }
    }

    /// The `-ERR` line for the peer, which may be empty. `own` is this cluster's name.
    pub fn wire_line(&self, own: &str) -> String {
        let text = match self {
            Self::Link(mishap) => mishap.wire_text().unwrap_or_default(),
            Self::NewJetStream => "",
            Self::NotAGateway => "attempted to connect to gateway port",
            Self::WrongPort(wanted) => &format!("Attempt to connect to gateway {wanted:?} using wrong port"),
            Self::WrongName { wanted, found } => &format!(
                "Connection from {own:?} rejected, wanted to connect to {wanted:?}, this is {found:?}"
            ),
            Self::Unknown(_) => &format!("Connection to gateway {own:?} rejected"),
            _ => &self.to_string(),
        };
        if text.is_empty() { String::new() } else { format!("-ERR '{text}'\r\n") }
    }
}
