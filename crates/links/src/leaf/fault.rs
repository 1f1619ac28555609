//! Why a connection did not become a leaf link, or stopped being one.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use gannet_auth::BadCredentials;
use gannet_router::census::CloseReason;
use gannet_router::{LeafDenial, LinkError};

use crate::plumbing::{LONGEST_NAME, Mishap, cut};

/// Trying again cannot help with these before someone has changed a configuration.
const PAUSE_AFTER_MISTAKE: Duration = Duration::from_secs(30);
const SHORTER_PAUSE: Duration = Duration::from_secs(5);

const SAME_CLUSTER: &str = "remote leafnode has same cluster name";
const TOO_OLD: &str = "connection rejected since minimum version required is";
const LOOP: &str = "Loop detected";
const DUPLICATE: &str = "Duplicate Remote LeafNode Connection";

/// Each text starts with the words that nats-server logs, where it has some. A peer's words are escaped.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Link(Mishap),
    #[error(transparent)]
    Denied(#[from] LeafDenial),
    #[error("Leafnode parser ERROR: {0}; check the peer's log, and both ends' limits")]
    Frames(LinkError),
    #[error("Server Shutdown")]
    Shutdown,
    #[error("Kicked")]
    Kicked,
    #[error("a reload has removed, disabled or changed its remote")]
    Retired,
    #[error("the link is made again, since {0} changed")]
    Outdated(&'static str),
    #[error("Leafnode Error {0:?}; the peer's log has the cause")]
    Reported(String),
    #[error(
        "Duplicate Remote LeafNode Connection: the same server has connected again for the same accounts; \
         if that repeats, give each leaf its own server_name, and one remote for each account"
    )]
    Duplicate,
    #[error(
        "Loop detected for leafnode account={0:?}. Delaying attempt to reconnect for 30s; take out one of the \
         remotes that form the ring"
    )]
    Loop(String),
    #[error(
        "another remote has a link to that cluster for the same accounts, by {0:?}, and two would deliver \
         everything twice; put a cluster's addresses in the urls of one remote"
    )]
    Parallel(String),
    #[error(
        "remote leafnode has same cluster name {0:?}; give the two sides different cluster names, or \
         server names where they have no cluster"
    )]
    SameCluster(String),
    #[error(
        "cluster name cannot contain spaces, or be over 256 bytes long: {0:?}; rename the peer's cluster"
    )]
    BadClusterName(String),
    #[error("cluster name is reserved: \"_\"; rename the peer's cluster")]
    ReservedClusterName,
    #[error(
        "connection rejected since minimum version required is {wanted:?}, and the leaf has {offered:?}; \
         upgrade it, or lower min_version"
    )]
    TooOld { offered: String, wanted: String },
    #[error("attempted to connect to leaf node port: this is a client; give it the client port")]
    Client,
    #[error("Rejecting connection from gateway {0:?} on the leafnode port; give it the gateway port")]
    Gateway(String),
    #[error("attempted to connect to wrong port: that is no leaf node port; correct the remote's URL")]
    WrongPort,
    #[error("authentication error - the leaf did not start with CONNECT; it has to log in first")]
    NotLoggedIn,
    #[error(
        "Authentication Timeout: the handshake took over {0:?}; check the peer and the network, and that both \
         ends agree on TLS and handshake_first, or raise the timeout in the leafnodes authorization"
    )]
    LoginTimeout(Duration),
    #[error(
        "no INFO came within {0:?}; check the remote's URL, and whether the other end has handshake_first, or \
         raise first_info_timeout"
    )]
    NoInfo(Duration),
    #[error(
        "the remote has or had TLS, and the other end offers none; give both ends a tls block, or neither"
    )]
    NoTls,
    #[error("the leafnodes block has TLS now, and this connection is plain")]
    NotEncrypted,
    #[error(
        "certificate not pinned: the peer's key is not in pinned_certs; pin it, or give the peer another"
    )]
    NotPinned,
    #[error("Error reading LeafNode Remote Credentials file {0:?}: {1}; correct the remote's credentials")]
    Unreadable(PathBuf, io::Error),
    #[error("LeafNode Remote Credentials {0} malformed: {1}")]
    Malformed(String, BadCredentials),
    #[error("too many leaf nodes wait for their WebSocket login; they will try again")]
    Crowded,
}

impl From<Mishap> for Fault {
    fn from(mishap: Mishap) -> Self {
        match mishap {
            Mishap::Reported(text) => Self::Reported(text),
            mishap => Self::Link(mishap),
        }
    }
}

/// A leaf's cluster is named in the lines that routes carry, where `_` stands for none.
pub(super) fn check_cluster_name(name: &str) -> Result<(), Fault> {
    let is_unfit = |letter: char| letter == ' ' || letter.is_control();
    match name {
        "_" => Err(Fault::ReservedClusterName),
        _ if name.len() > LONGEST_NAME || name.contains(is_unfit) => Err(Fault::BadClusterName(cut(name))),
        _ => Ok(()),
    }
}

impl Fault {
    /// Whether the peer has found a loop. It is the one `-ERR` that ends a link from this side.
    pub fn is_reported_loop(&self) -> bool {
        matches!(self, Self::Reported(text) if text.contains(LOOP))
    }

    /// Whether this server has chosen to end the link.
    pub fn is_own_choice(&self) -> bool {
        matches!(self, Self::Shutdown | Self::Kicked | Self::Retired | Self::Outdated(_))
    }

    /// Whether it happens between healthy servers.
    pub fn is_routine(&self) -> bool {
        self.is_own_choice() || matches!(self, Self::Link(mishap) if mishap.is_routine())
    }

    /// How much longer than usual a remote is left alone after it.
    pub fn penalty(&self) -> Duration {
        match self {
            Self::Loop(_) => PAUSE_AFTER_MISTAKE,
            Self::Reported(text) if text.contains(LOOP) || text.contains(SAME_CLUSTER) => PAUSE_AFTER_MISTAKE,
            Self::Reported(text) if text.contains(TOO_OLD) => SHORTER_PAUSE,
            Self::Parallel(_) => SHORTER_PAUSE,
            _ => Duration::ZERO,
        }
    }

    /// The `-ERR` line, if the peer is sent one.
    pub fn wire_line(&self) -> Option<String> {
        let text = match self {
            Self::Denied(denial) => return denial.wire_line(),
            Self::Link(mishap) => mishap.wire_text()?,
            Self::Frames(error) => frames_text(error),
            Self::Duplicate => DUPLICATE,
            Self::Loop(account) => {
                &format!("{LOOP} for leafnode account={account:?}. Delaying attempt to reconnect for 30s")
            }
            Self::SameCluster(_) => SAME_CLUSTER,
            Self::BadClusterName(_) => "cluster name cannot contain spaces",
            Self::ReservedClusterName => "cluster name is reserved",
            Self::TooOld { wanted, .. } => &format!("{TOO_OLD} {wanted:?}"),
            Self::Client => "attempted to connect to leaf node port",
            Self::Gateway(name) => {
                &format!("Rejecting connection from gateway {name:?} on the leafnode port")
            }
            Self::NotLoggedIn => "Authorization Violation",
            Self::LoginTimeout(_) => "Authentication Timeout",
            _ => return None,
        };
        Some(format!("-ERR '{text}'\r\n"))
    }

    /// What events call it, in nats-server's words.
    pub fn reason(&self) -> &'static str {
        let reason = match self {
            Self::Duplicate => return DUPLICATE,
            Self::SameCluster(_) => return "Cluster Names Identical",
            Self::TooOld { .. } => return "Minimum Version Required",
            Self::Client | Self::WrongPort => return "Incorrect Port",
            Self::Gateway(_) => return "Wrong Gateway",
            Self::Denied(denial) => denial.reason(),
            Self::NotLoggedIn | Self::NotEncrypted | Self::NotPinned => CloseReason::LoginRefused,
            Self::LoginTimeout(_) => CloseReason::LoginTimeout,
            Self::Shutdown => CloseReason::Shutdown,
            Self::Kicked => CloseReason::Kicked,
            Self::Link(Mishap::Closed) | Self::Retired | Self::Outdated(_) | Self::Reported(_) => {
                CloseReason::ClientClosed
            }
            Self::Link(Mishap::Io(_)) => CloseReason::ReadError,
            Self::Link(Mishap::MaxPending(_)) => CloseReason::MaxPending,
            Self::Link(Mishap::WriteDeadline(_)) => CloseReason::WriteDeadline,
            Self::Link(Mishap::Stale { .. }) => CloseReason::Stale,
            _ => CloseReason::ProtocolViolation,
        };
        reason.text()
    }
}

fn frames_text(error: &LinkError) -> &'static str {
    match error {
        LinkError::TooMuchInterest { .. } | LinkError::TooManySubscriptions { .. } => {
            "maximum subscriptions exceeded"
        }
        LinkError::Malformed(gannet_wire::route::Error::PayloadTooLarge { .. }) => {
            "Maximum Payload Violation"
        }
        _ => "Unknown Protocol Operation",
    }
}
