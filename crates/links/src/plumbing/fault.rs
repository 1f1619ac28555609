//! What can go wrong with any connection between two servers.

use std::io;
use std::time::Duration;

use gannet_config::Address;
use gannet_tls::HandshakeError;
use gannet_transport::s2::UnknownMode;
use gannet_transport::tunnel::Denial;
use gannet_transport::websocket::BadAnswer;
use tokio::time::timeout;

use super::{LONGEST_LINE, cut};

/// Each text starts with the words that nats-server logs, where it has some. A peer's words are escaped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mishap {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the peer closed the connection")]
    Closed,
    /// Its gauge was told to dismiss it.
    #[error("this server closed the connection")]
    Dismissed,
    #[error(
        "Protocol Violation: a line of the handshake has over {LONGEST_LINE} bytes; check the peer's port"
    )]
    LineTooLong,
    #[error(
        "Protocol Violation: {0} was expected; check the peer's port, and that both ends or neither have TLS"
    )]
    Expected(&'static str),
    #[error("the peer reports {0:?}; its log has the cause")]
    Reported(String),
    #[error("TLS handshake error: {0}")]
    Tls(#[from] HandshakeError),
    #[error("the cluster has TLS now, and this connection is plain")]
    NotEncrypted,
    #[error("certificate not pinned: a reload has taken the peer's key out of pinned_certs")]
    NotPinned,
    #[error(
        "authentication error - certificate {0} names neither the link's user (verify_and_map) nor the host \
         of a configured URL (verify_cert_and_check_known_urls)"
    )]
    Unnamed(String),
    #[error(
        "authentication error - User {0:?} or its password is not that of the link's authorization; \
         correct the peer's URL"
    )]
    Denied(String),
    #[error(
        "Authentication Timeout: the handshake took over {0:?}; check the peer and the network, and that both \
         ends or neither have TLS, or raise the timeout in the link's authorization"
    )]
    HandshakeTimeout(Duration),
    #[error("i/o timeout: nothing answered within {0:?}; check the address, the network and its firewalls")]
    DialTimeout(Duration),
    #[error("proxy CONNECT failed: {0}")]
    Proxy(#[from] Denial),
    #[error("proxy CONNECT failed: no connection to the proxy at {0}: {1}")]
    NoProxy(Address, Box<Mishap>),
    #[error("invalid websocket connection: {0}")]
    WebSocket(#[from] BadAnswer),
    #[error("Protocol Violation: {0}")]
    Compression(#[from] UnknownMode),
    #[error(
        "Stale Connection: {unanswered} PINGs, {interval:?} apart, got no answer; check the peer and the \
         network, or raise the link's ping_interval or ping_max"
    )]
    Stale { unanswered: u32, interval: Duration },
    #[error(
        "Slow Consumer Detected: MaxPending of {0} Exceeded; the peer or the network is slower than the \
         messages for it, so check both, or raise max_pending"
    )]
    MaxPending(usize),
    #[error(
        "Slow Consumer Detected: WriteDeadline of {0:?} exceeded; check the peer and the network, or raise \
         the link's write_deadline"
    )]
    WriteDeadline(Duration),
}

impl Mishap {
    /// From the text of a peer's `-ERR`.
    pub fn reported(text: &[u8]) -> Self {
        Self::Reported(cut(String::from_utf8_lossy(text).trim_matches('\'')))
    }

    /// Whether it happens between healthy servers.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() != io::ErrorKind::InvalidData,
            _ => matches!(self, Self::Closed | Self::Dismissed | Self::Tls(HandshakeError::Closed(_))),
        }
    }

    pub fn is_slow(&self) -> bool {
        matches!(self, Self::MaxPending(_) | Self::WriteDeadline(_))
    }

    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Stale { .. })
    }

    /// The text of the `-ERR`, if the peer is sent one.
    pub fn wire_text(&self) -> Option<&'static str> {
        Some(match self {
            Self::LineTooLong | Self::Expected(_) => "Unknown Protocol Operation",
            Self::Denied(_) | Self::Unnamed(_) => "Authorization Violation",
            Self::HandshakeTimeout(_) => "Authentication Timeout",
            Self::Compression(_) => "unsupported compression mode",
            Self::Stale { .. } => "Stale Connection",
            _ => return None,
        })
    }
}

/// Runs a handshake, or fails when it has taken too long.
pub(crate) async fn in_time<T, E: From<Mishap>>(
    patience: Duration,
    steps: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    timeout(patience, steps).await.map_err(|_| Mishap::HandshakeTimeout(patience))?
}
