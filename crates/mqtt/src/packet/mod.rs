//! The packets of MQTT 3.1.1 and 5, parsed in place.

mod parse;
mod properties;
mod reader;
pub(crate) mod write;

use serde::{Deserialize, Serialize};

pub use parse::{Frame, parse, parse_connect};
pub use properties::{Properties, Property, PropertyList, Value};
pub(crate) use reader::Reader;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 3.1.1.
    V3,
    V5,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub enum Qos {
    #[default]
    AtMostOnce,
    AtLeastOnce,
    ExactlyOnce,
}

impl From<Qos> for u8 {
    fn from(qos: Qos) -> Self {
        qos as Self
    }
}

impl TryFrom<u8> for Qos {
    type Error = PacketError;

    fn try_from(number: u8) -> Result<Self, PacketError> {
        let all = [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce];
        all.get(usize::from(number)).copied().ok_or(PacketError::Malformed("the QoS is above 2"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    #[error("malformed packet: {0}")]
    Malformed(&'static str),
    #[error("protocol error: {0}")]
    Forbidden(&'static str),
    #[error("malformed packet: the user name is not UTF-8 text")]
    UserName,
    #[error("the client speaks protocol level {0}, and the server 4 (MQTT 3.1.1) and 5")]
    Level(u8),
}

/// What a client may send once it is connected.
#[derive(Debug)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    Ack { kind: Ack, id: u16, is_refusal: bool },
    Subscribe { id: u16, filters: Vec<(&'a str, Wish)> },
    Unsubscribe { id: u16, filters: Vec<&'a str> },
    Ping,
    Disconnect { keeps_will: bool, session_expiry: Option<u32> },
}

/// The packets that carry a packet id and a reason code, by their first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    Puback = 0x40,
    Pubrec = 0x50,
    Pubrel = 0x62,
    Pubcomp = 0x70,
}

#[derive(Clone, Copy, Debug)]
pub struct Publish<'a> {
    /// Empty if an alias stands for it.
    pub topic: &'a str,
    /// 0 at QoS 0, and in a will.
    pub id: u16,
    pub qos: Qos,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

/// It holds a password, so it has no `Debug`.
pub struct Connect<'a> {
    pub client_id: &'a str,
    pub clean_start: bool,
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub will: Option<Publish<'a>>,
    pub user: &'a str,
    pub password: &'a [u8],
}

/// What a client asks of one subscription.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub options: Options,
    pub retained: Retained,
}

/// What a subscription keeps of its [`Wish`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub qos: Qos,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_local: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_retain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    /// It has replaced one above QoS 0, whose messages may still wait in the session's queue.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_queue: bool,
}

impl Options {
    /// Whether messages above QoS 0 come through a queue, and not as core messages.
    #[inline]
    pub fn is_queued(self) -> bool {
        self.qos > Qos::AtMostOnce || self.keeps_queue
    }
}

/// When a subscription is sent the retained messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retained {
    Always,
    IfNew,
    Never,
}

/// The reason codes of MQTT 5 that the server gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Success = 0,
    NoSubscriptionExisted = 0x11,
    Unspecified = 0x80,
    MalformedPacket = 0x81,
    ProtocolError = 0x82,
    UnsupportedVersion = 0x84,
    InvalidClientId = 0x85,
    BadUserName = 0x86,
    NotAuthorized = 0x87,
    ServerUnavailable = 0x88,
    ShuttingDown = 0x8B,
    BadAuthenticationMethod = 0x8C,
    KeepAliveTimeout = 0x8D,
    SessionTakenOver = 0x8E,
    InvalidFilter = 0x8F,
    InvalidTopic = 0x90,
    PacketIdNotFound = 0x92,
    ReceiveMaximumExceeded = 0x93,
    InvalidTopicAlias = 0x94,
    PacketTooLarge = 0x95,
    QuotaExceeded = 0x97,
    QosNotSupported = 0x9B,
}
