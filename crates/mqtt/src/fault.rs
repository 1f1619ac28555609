//! Every refusal: its reason code, and the cause and fix for the log and for clients of MQTT 5.

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use foldhash::HashMap;
use gannet_auth::Rejection;
use gannet_reason::{Code, Refusal, Throttle};
use gannet_router::census::CloseReason;
use gannet_stream::errand::NO_PASS;
use log::Level;
use parking_lot::Mutex;

use crate::hub::Outage;
use crate::hub::line::Break;
use crate::packet::{PacketError, Reason};
use crate::stores::Store;
use crate::topic::TopicError;

/// The start of a client's text, in quotes and on one line.
#[derive(Clone, Debug)]
pub(crate) struct Shown(Box<str>);

impl Shown {
    pub fn new(text: &str) -> Self {
        Self(text[..text.floor_char_boundary(200)].into())
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// Why a stream did not do what it was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("stream '{0}' refused: {1}")]
    Refused(Store, Refusal),
    #[error("stream '{0}' {1}")]
    Missing(Store, Box<str>),
    /// It may yet be done.
    #[error("stream '{0}' did not answer within {1:?}; check the disk, or raise js_api_timeout")]
    Silent(Store, Duration),
    /// It may have been done, in whole or in part.
    #[error("stream '{0}' has no leader; bring back most of its servers, which its info names")]
    Leaderless(Store),
    #[error(
        "the cluster has lost touch with this server, and has given its sessions up; connect again, and check the network"
    )]
    Deposed,
    /// It may have been done, in whole or in part.
    #[error("the streams in JetStream domain {0:?} are out of reach: {1}")]
    Away(Box<str>, Outage),
    #[error("JetStream is no longer enabled for the account, and MQTT needs it; enable it again")]
    Retired,
    #[error("a stream that takes the message did not have it on disk within {0:?}; check the disk")]
    Unconfirmed(Duration),
}

impl Failure {
    pub fn of(store: Store, refusal: Refusal) -> Self {
        if refusal.code() == NO_PASS { Self::Deposed } else { Self::Refused(store, refusal) }
    }

    /// Whether the same may work once the cluster has a majority again, or the hub is back.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Leaderless(_) | Self::Silent(..) | Self::Away(..))
    }

    pub fn is_refusal(&self, code: Code) -> bool {
        matches!(self, Self::Refused(_, why) if why.code() == code)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}; correct the client")]
    Packet(#[from] PacketError),
    #[error("the first packet is not CONNECT; check that this is an MQTT client, without TLS or WebSocket")]
    NoConnect,
    #[error(
        "no CONNECT came within {0:?}; check the client and its network, or raise the authorization timeout"
    )]
    ConnectTimeout(Duration),
    #[error("maximum payload exceeded: {size} vs {limit}; send smaller messages, or raise max_payload")]
    TooLarge { size: usize, limit: usize },
    #[error("CONNECT has {size} bytes, above the limit of {limit}; shorten its will and properties")]
    ConnectTooLarge { size: usize, limit: usize },
    #[error("{0}")]
    Rejected(#[from] Rejection),
    #[error("the server has no authentication method; log in with a user name and a password")]
    AuthenticationMethod,
    #[error("JetStream not enabled for account {0}, and MQTT needs it; give the account a jetstream setting")]
    NoJetStream(Shown),
    #[error("a session that is to be kept needs a client id; give one, or ask for a clean session")]
    EmptyClientId,
    #[error("the client id has the same hash as that of the stored session {0}; use another")]
    ClientIdClash(Shown),
    #[error("the session was stored by a newer gannet, in format {0}; run that version")]
    NewerSession(u32),
    #[error("the session's earlier connection did not end within {0:?}; check the disk, and try again")]
    SessionBusy(Duration),
    #[error("QoS 2 is switched off; publish at QoS 1, or remove reject_qos2_publish")]
    Qos2,
    #[error("topic {0} is not valid: {1}")]
    Topic(Shown, TopicError),
    #[error("topic filter {0} is not valid: {1}")]
    Filter(Shown, TopicError),
    #[error("topic {0} is reserved for the server; use another")]
    ReservedTopic(Shown),
    #[error(
        "Publish Violation - Subject {0}; publish to another topic, or allow it in the user's permissions"
    )]
    MayNotPublish(Shown),
    #[error(
        "Subscription Violation - Topic filter {0}; use another, or allow it in the user's permissions, where a/# needs both a.> and a"
    )]
    MayNotSubscribe(Shown),
    #[error(
        "Subscription Violation - {0} matches topics that the user may not see, which its group would lose; narrow the filter"
    )]
    MayNotShare(Shown),
    #[error(
        "maximum subscriptions exceeded: it has {count}, and the limit is now {limit}; subscribe to less, or raise max_subscriptions"
    )]
    TooManySubscriptions { count: usize, limit: usize },
    #[error("topic alias {alias} is not from 1 to {most}; correct the client")]
    Alias { alias: u32, most: u16 },
    #[error("more than {0} messages at QoS 2 await their PUBREL; keep to the server's Receive Maximum")]
    ReceiveMaximum(u16),
    #[error(
        "messages that await their PUBREL would take over {0} bytes; release them sooner, or raise max_pending"
    )]
    TooMuchHeld(usize),
    #[error(
        "subscription to {filter} is past the limit of {limit} on {what}; unsubscribe from some, or shorten it"
    )]
    SubscriptionLimit { filter: Shown, what: &'static str, limit: usize },
    #[error("unable to store: {0}")]
    Store(#[from] Failure),
    #[error(
        "nothing came for one and a half times the keep alive of {0:?}; check the client and its network"
    )]
    KeepAlive(Duration),
    #[error("Slow Consumer Detected: MaxPending of {0} Exceeded; speed up the client, or raise max_pending")]
    MaxPending(usize),
    #[error(
        "Slow Consumer Detected: WriteDeadline of {0:?} exceeded; speed up the client, or raise write_deadline"
    )]
    WriteDeadline(Duration),
    #[error("another connection has taken over the session; if both stay, give each a client id of its own")]
    TakenOver,
    #[error(
        "its MQTT has to begin anew with this hub, since {0}; run the same release of gannet on both, and check the disk"
    )]
    Leaf(Break),
    #[error("the server is shutting down")]
    Shutdown,
}

impl Fault {
    pub fn close_reason(&self) -> CloseReason {
        match self {
            Self::ConnectTimeout(_) => CloseReason::LoginTimeout,
            Self::TooLarge { .. } | Self::ConnectTooLarge { .. } => CloseReason::MaxPayload,
            Self::NoJetStream(_) | Self::SessionBusy(_) | Self::Store(_) => CloseReason::StoreFailed,
            Self::KeepAlive(_) => CloseReason::Stale,
            Self::MaxPending(_) => CloseReason::MaxPending,
            Self::WriteDeadline(_) => CloseReason::WriteDeadline,
            Self::TakenOver => CloseReason::DuplicateClientId,
            Self::Shutdown => CloseReason::Shutdown,
            // A rejection has left its own reason already.
            _ => CloseReason::ProtocolViolation,
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Packet(PacketError::Malformed(_)) => Reason::MalformedPacket,
            Self::Packet(PacketError::Forbidden(_)) | Self::NoConnect | Self::ConnectTimeout(_) => {
                Reason::ProtocolError
            }
            Self::Packet(PacketError::UserName) => Reason::BadUserName,
            Self::Packet(PacketError::Level(_)) => Reason::UnsupportedVersion,
            Self::TooLarge { .. } | Self::ConnectTooLarge { .. } => Reason::PacketTooLarge,
            Self::Rejected(Rejection::Unauthorized(_))
            | Self::MayNotPublish(_)
            | Self::MayNotSubscribe(_)
            | Self::MayNotShare(_)
            | Self::ReservedTopic(_) => Reason::NotAuthorized,
            Self::AuthenticationMethod => Reason::BadAuthenticationMethod,
            Self::EmptyClientId | Self::ClientIdClash(_) => Reason::InvalidClientId,
            Self::Qos2 => Reason::QosNotSupported,
            Self::Topic(..) => Reason::InvalidTopic,
            Self::Filter(..) => Reason::InvalidFilter,
            Self::Alias { .. } => Reason::InvalidTopicAlias,
            Self::ReceiveMaximum(_) => Reason::ReceiveMaximumExceeded,
            Self::Rejected(Rejection::Crowded(_))
            | Self::TooMuchHeld(_)
            | Self::TooManySubscriptions { .. }
            | Self::SubscriptionLimit { .. }
            | Self::Store(Failure::Refused(..))
            | Self::MaxPending(_)
            | Self::WriteDeadline(_) => Reason::QuotaExceeded,
            Self::Rejected(Rejection::Undecided(_))
            | Self::NoJetStream(_)
            | Self::NewerSession(_)
            | Self::SessionBusy(_)
            | Self::Leaf(_)
            | Self::Store(_) => Reason::ServerUnavailable,
            Self::KeepAlive(_) => Reason::KeepAliveTimeout,
            Self::TakenOver => Reason::SessionTakenOver,
            Self::Shutdown => Reason::ShuttingDown,
        }
    }

    /// What the client is told. A stranger learns nothing about logins.
    pub fn explanation(&self) -> String {
        if matches!(self, Self::Rejected(Rejection::Unauthorized(_) | Rejection::Undecided(_))) {
            String::new()
        } else {
            self.to_string()
        }
    }

    fn level(&self) -> Level {
        match self {
            Self::Shutdown => Level::Debug,
            Self::KeepAlive(_) | Self::TakenOver | Self::ConnectTimeout(_) => Level::Info,
            Self::MaxPending(_) | Self::WriteDeadline(_) => Level::Info,
            Self::Filter(..) | Self::ReservedTopic(_) | Self::SubscriptionLimit { .. } => Level::Warn,
            _ => Level::Error,
        }
    }
}

/// Logs one fault of each kind a second, so that no client can flood the log.
#[derive(Default)]
pub(crate) struct FaultLog(Mutex<HashMap<Discriminant<Fault>, Throttle>>);

impl crate::Broker {
    pub fn report(&self, who: impl fmt::Display, fault: &Fault) {
        self.router.refusals().note_fault(gannet_reason::Topic::Mqtt, fault, &who);
        self.faults.report(who, fault);
    }
}

impl FaultLog {
    pub fn report(&self, who: impl fmt::Display, fault: &Fault) {
        let admitted = self.0.lock().entry(discriminant(fault)).or_default().admit_nanos(crate::now() as u64);
        match admitted {
            None => log::debug!("{who} - {fault}"),
            Some(0) => log::log!(fault.level(), "{who} - {fault}"),
            Some(more) => log::log!(fault.level(), "{who} - {fault} ({more} more like this not logged)"),
        }
    }
}
