//! Why a connection has ended, in nats-server's words.

use std::fmt;

use gannet_auth::Denial;

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    ClientClosed,
    ReadError,
    ParseError,
    ProtocolViolation,
    BadProtocolVersion,
    NoRespondersWithoutHeaders,
    TlsHandshake,
    LoginTimeout,
    LoginRefused,
    LoginExpired,
    Revoked,
    ProxyNotTrusted,
    ProxyRequired,
    MaxPending,
    WriteDeadline,
    Stale,
    MaxConnections,
    MaxAccountConnections,
    MaxPayload,
    MaxControlLine,
    MaxSubscriptions,
    DuplicateClientId,
    /// MQTT's streams have failed it. nats-server has no name for that.
    StoreFailed,
    Kicked,
    Shutdown,
    /// Leaf nodes have more reasons, and word them themselves.
    OfLeaf(&'static str),
}

impl CloseReason {
    pub fn text(self) -> &'static str {
        match self {
            Self::ClientClosed => "Client Closed",
            Self::ReadError => "Read Error",
            Self::ParseError => "Parse Error",
            Self::ProtocolViolation => "Protocol Violation",
            Self::BadProtocolVersion => "Bad Client Protocol Version",
            Self::NoRespondersWithoutHeaders => "No Responders Requires Headers",
            Self::TlsHandshake => "TLS Handshake Failure",
            Self::LoginTimeout => "Authentication Timeout",
            Self::LoginRefused => "Authentication Failure",
            Self::LoginExpired => "Authentication Expired",
            Self::Revoked => "Credentials Revoked",
            Self::ProxyNotTrusted => "Proxy Not Trusted",
            Self::ProxyRequired => "Proxy Required",
            Self::MaxPending => "Slow Consumer (Pending Bytes)",
            Self::WriteDeadline => "Slow Consumer (Write Deadline)",
            Self::Stale => "Stale Connection",
            Self::MaxConnections => "Maximum Connections Exceeded",
            Self::MaxAccountConnections => "Maximum Account Connections Exceeded",
            Self::MaxPayload => "Maximum Message Payload Exceeded",
            Self::MaxControlLine => "Maximum Control Line Exceeded",
            Self::MaxSubscriptions => "Maximum Subscriptions Exceeded",
            Self::DuplicateClientId => "Duplicate Client ID",
            Self::StoreFailed => "JetStream Unavailable",
            Self::Kicked => "Kicked",
            Self::Shutdown => "Server Shutdown",
            Self::OfLeaf(text) => text,
        }
    }

    pub fn is_slow_consumer(self) -> bool {
        [Self::MaxPending, Self::WriteDeadline].map(Self::text).contains(&self.text())
    }

    pub(super) fn is_refused_login(self) -> bool {
        [Self::LoginRefused, Self::ProxyNotTrusted, Self::ProxyRequired]
            .map(Self::text)
            .contains(&self.text())
    }

    pub(crate) fn of(fault: &Fault) -> Self {
        match fault {
            Fault::Reported(_) => Self::ParseError,
            Fault::MaxControlLine(_) => Self::MaxControlLine,
            Fault::MaxPayload { .. } => Self::MaxPayload,
            Fault::MaxConnections(_) => Self::MaxConnections,
            Fault::MaxAccountConnections { .. } => Self::MaxAccountConnections,
            Fault::MaxSubscriptions { .. } => Self::MaxSubscriptions,
            Fault::Withdrawn(Denial::Revoked) => Self::Revoked,
            Fault::Withdrawn(Denial::UserExpired | Denial::AccountExpired) => Self::LoginExpired,
            Fault::Denied(Denial::ProxyNotTrusted) => Self::ProxyNotTrusted,
            Fault::Denied(Denial::ProxyRequired) => Self::ProxyRequired,
            Fault::Denied(_)
            | Fault::Withdrawn(_)
            | Fault::LeftAccount(_)
            | Fault::NotLoggedIn
            | Fault::NamesAccount => Self::LoginRefused,
            Fault::LoginTimeout(_) | Fault::LoginsBackedUp(_) | Fault::NoVerdict(_) => Self::LoginTimeout,
            Fault::BadProtocol(_) => Self::BadProtocolVersion,
            Fault::NoRespondersWithoutHeaders => Self::NoRespondersWithoutHeaders,
            Fault::Stale { .. } => Self::Stale,
            Fault::MaxPending(_) => Self::MaxPending,
            Fault::WriteDeadline { .. } => Self::WriteDeadline,
            _ => Self::ProtocolViolation,
        }
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
