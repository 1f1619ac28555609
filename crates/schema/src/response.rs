//! Replies: the envelope, and the bodies that go in it.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gannet_reason::Refusal;
use serde::{Serialize, Serializer};

use crate::json::is_default;
use crate::{ConsumerInfo, StreamInfo, Timestamp};

/// Names in one reply to `NAMES`.
pub const NAMES_PAGE: usize = 1024;
/// Entries in one reply to `LIST`.
pub const LIST_PAGE: usize = 256;
/// Subjects in one reply to `STREAM.INFO`.
pub const SUBJECTS_PAGE: usize = 100_000;

macro_rules! replies {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The `type` of a reply. Each variant names the body that [`Reply::ok`] takes for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reply {
            $($(#[$doc])* $variant,)*
        }

        impl Reply {
            /// The value of `type`.
            pub fn type_name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("io.nats.jetstream.api.v1.", $name, "_response"),)*
                }
            }
        }
    };
}

replies! {
    /// [`AccountInfo`](crate::AccountInfo).
    AccountInfo = "account_info",
    /// [`StreamCreated`].
    StreamCreate = "stream_create",
    /// [`StreamInfo`].
    StreamUpdate = "stream_update",
    /// [`StreamInfoPage`].
    StreamInfo = "stream_info",
    /// [`StreamNames`].
    StreamNames = "stream_names",
    /// [`StreamList`].
    StreamList = "stream_list",
    /// [`Success`].
    StreamDelete = "stream_delete",
    /// [`Purged`].
    StreamPurge = "stream_purge",
    /// [`MessageFound`].
    MessageGet = "stream_msg_get",
    /// [`Success`].
    MessageDelete = "stream_msg_delete",
    /// [`ConsumerInfo`].
    ConsumerCreate = "consumer_create",
    /// [`ConsumerInfo`].
    ConsumerInfo = "consumer_info",
    /// [`ConsumerNames`].
    ConsumerNames = "consumer_names",
    /// [`ConsumerList`].
    ConsumerList = "consumer_list",
    /// [`Success`].
    ConsumerDelete = "consumer_delete",
    /// [`Paused`].
    ConsumerPause = "consumer_pause",
    /// [`ConsumerReset`].
    ConsumerReset = "consumer_reset",
    /// `()`.
    ConsumerUnpin = "consumer_unpin",
    /// For `STREAM.SNAPSHOT`.
    StreamSnapshot = "stream_snapshot",
    /// For `STREAM.RESTORE`.
    StreamRestore = "stream_restore",
    /// For `STREAM.LEADER.STEPDOWN`.
    StreamStepDown = "stream_leader_stepdown",
    /// For `STREAM.PEER.REMOVE`.
    StreamPeerRemove = "stream_remove_peer",
    /// For `STREAM.PEER.EVACUATE`.
    StreamPeerEvacuate = "stream_evacuate_peer",
    /// For both `CANCEL_MOVE`s.
    StreamCancelMove = "stream_cancel_move",
    /// For `CONSUMER.LEADER.STEPDOWN`.
    ConsumerStepDown = "consumer_leader_stepdown",
    /// For `CONSUMER.PEER.REMOVE`.
    ConsumerPeerRemove = "consumer_remove_peer",
    /// For `CONSUMER.PEER.EVACUATE`.
    ConsumerPeerEvacuate = "consumer_evacuate_peer",
    /// For `META.LEADER.STEPDOWN`.
    MetaStepDown = "meta_leader_stepdown",
    /// For `META.RESCUE`.
    MetaRescue = "meta_rescue",
    /// For `SERVER.REMOVE`.
    ServerRemove = "meta_server_remove",
    /// For `SERVER.EVACUATE`.
    ServerEvacuate = "meta_server_evacuate",
    /// For `ACCOUNT.PURGE`.
    AccountPurge = "account_purge",
    /// For a request that reaches no operation.
    System = "system",
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Refusal>,
    #[serde(flatten)]
    body: T,
}

impl Reply {
    /// The payload of a successful reply.
    pub fn ok(self, body: &impl Serialize) -> Vec<u8> {
        self.write(None, body)
    }

    /// The payload of a refusal, with the empty fields that nats-server writes beside `error`.
    pub fn error(self, refusal: &Refusal) -> Vec<u8> {
        let error = Some(refusal);
        match self {
            Self::StreamInfo => self.write(error, Page::default()),
            Self::StreamNames => self.write(error, StreamNames::default()),
            Self::StreamList => self.write(error, StreamList::default()),
            Self::StreamPurge => self.write(error, Purged { success: false, purged: 0 }),
            Self::ConsumerNames => self.write(error, ConsumerNames::default()),
            Self::ConsumerList => self.write(error, ConsumerList::default()),
            Self::ConsumerPause => self.write(error, Paused::default()),
            Self::ConsumerReset => self.write(error, ConsumerReset::default()),
            _ => self.write(error, ()),
        }
    }

    fn write(self, error: Option<&Refusal>, body: impl Serialize) -> Vec<u8> {
        serde_json::to_vec(&Envelope { r#type: self.type_name(), error, body })
            .expect("a reply is a JSON object")
    }
}

/// A refusal that is sent as a status line with no payload, as pulls and direct gets are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Such as 409.
    pub code: u16,
    /// What follows the code; clients match on it.
    pub text: String,
    /// The explanation.
    pub refusal: Refusal,
}

impl Status {
    /// Puts the parts together.
    pub fn new(code: u16, text: impl Into<String>, refusal: Refusal) -> Self {
        Self { code, text: text.into(), refusal }
    }

    /// The reply's whole header block.
    pub fn header_block(&self) -> Vec<u8> {
        self.refusal.status_block(self.code, &self.text)
    }
}

/// Which part of a list a reply holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Page {
    /// The length of the whole list.
    pub total: usize,
    /// Where this part starts.
    pub offset: usize,
    /// How long a part may be.
    pub limit: usize,
}

impl Page {
    /// The part of a sorted list that a request's `offset` asks for.
    pub fn new(total: usize, offset: i64, limit: usize) -> Self {
        Self { total, offset: usize::try_from(offset).unwrap_or(0).min(total), limit }
    }

    /// The same for the subjects of `STREAM.INFO`, whose page is all zeros if none match.
    pub fn of_subjects(total: usize, offset: i64) -> Self {
        match total {
            0 => Self::default(),
            _ => Self { total, offset: usize::try_from(offset).unwrap_or(0), limit: SUBJECTS_PAGE },
        }
    }

    /// The indices of this part.
    pub fn range(&self) -> Range<usize> {
        self.offset.min(self.total)..self.offset.saturating_add(self.limit).min(self.total)
    }
}

/// A deletion has been done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Success {
    success: bool,
}

impl Success {
    /// The only value.
    pub const TRUE: Self = Self { success: true };
}

/// An account's streams have been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Initiated {
    initiated: bool,
}

impl Initiated {
    /// The only value.
    pub const TRUE: Self = Self { initiated: true };
}

/// A stream exists as asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct StreamCreated {
    /// The stream.
    #[serde(flatten)]
    pub info: StreamInfo,
    /// A lone nats-server says true for an identical stream too.
    #[serde(skip_serializing_if = "is_default")]
    pub did_create: bool,
}

/// A stream, with the page of its `state.subjects`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct StreamInfoPage {
    /// See [`Page::of_subjects`].
    #[serde(flatten)]
    pub page: Page,
    /// The stream.
    #[serde(flatten)]
    pub info: StreamInfo,
    /// In a cluster, the stream and its mirrors if it has any. Those in the asker's cluster come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alternates: Vec<StreamAlternate>,
}

/// A stream from which the same messages can be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StreamAlternate {
    /// The stream's.
    pub name: String,
    /// The server's JetStream domain.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub domain: String,
    /// Where its replicas are.
    pub cluster: String,
}

/// Names of streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct StreamNames {
    /// Of [`NAMES_PAGE`].
    #[serde(flatten)]
    pub page: Page,
    /// Sorted.
    #[serde(serialize_with = "null_if_empty")]
    pub streams: Vec<String>,
}

/// Streams.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StreamList {
    /// Of [`LIST_PAGE`].
    #[serde(flatten)]
    pub page: Page,
    /// Sorted by name.
    pub streams: Vec<Box<serde_json::value::RawValue>>,
    /// The names of those that have no leader, or whose leader has not answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

/// Names of a stream's consumers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ConsumerNames {
    /// Of [`NAMES_PAGE`].
    #[serde(flatten)]
    pub page: Page,
    /// Sorted.
    pub consumers: Vec<String>,
}

/// A stream's consumers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ConsumerList {
    /// Of [`LIST_PAGE`].
    #[serde(flatten)]
    pub page: Page,
    /// Sorted by name.
    pub consumers: Vec<ConsumerInfo>,
}

/// A purge has been done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Purged {
    /// True.
    #[serde(skip_serializing_if = "is_default")]
    pub success: bool,
    /// How many messages it removed.
    pub purged: u64,
}

/// A consumer's pause has been set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Paused {
    /// `pause_until` lies ahead.
    pub paused: bool,
    /// As requested.
    pub pause_until: Timestamp,
    /// How far ahead.
    #[serde(skip_serializing_if = "is_default")]
    pub pause_remaining: i64,
}

impl Paused {
    /// The reply to a pause until `pause_until`.
    pub fn new(pause_until: Timestamp, now: Timestamp) -> Self {
        let pause_remaining = pause_until.0.saturating_sub(now.0).max(0);
        Self { paused: pause_remaining > 0, pause_until, pause_remaining }
    }
}

/// A consumer has been moved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ConsumerReset {
    /// The consumer afterwards.
    #[serde(flatten)]
    pub info: Option<ConsumerInfo>,
    /// Where it goes on.
    pub reset_seq: u64,
}

/// The reply to `STREAM.MSG.GET`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MessageFound<'a> {
    /// The message.
    pub message: StoredMessage<'a>,
}

/// A message in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct StoredMessage<'a> {
    /// Bytes that are not UTF-8 are written as U+FFFD.
    #[serde(serialize_with = "lossy_text")]
    pub subject: &'a [u8],
    /// Its sequence.
    pub seq: u64,
    /// The whole header block.
    #[serde(skip_serializing_if = "is_default", serialize_with = "base64_text")]
    pub hdrs: &'a [u8],
    /// The payload.
    #[serde(skip_serializing_if = "is_default", serialize_with = "base64_text")]
    pub data: &'a [u8],
    /// When it was stored.
    pub time: Timestamp,
}

/// Writes one stream's replies to publishes. It escapes the names once, since there is a reply for each message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishAck {
    /// From after the opening brace to the sequence.
    before_seq: Vec<u8>,
    after_seq: Vec<u8>,
}

impl PublishAck {
    /// For this stream; `domain` may be empty.
    pub fn new(stream: &str, domain: &str) -> Self {
        let quoted = serde_json::Value::from;
        let after_seq =
            if domain.is_empty() { String::new() } else { format!(r#","domain":{}"#, quoted(domain)) };
        Self {
            before_seq: format!(r#""stream":{},"seq":"#, quoted(stream)).into(),
            after_seq: after_seq.into(),
        }
    }

    /// Appends the reply for a message that is stored, now or, if `duplicate`, earlier.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, seq: u64, duplicate: bool) {
        self.write_start(out, seq);
        out.extend_from_slice(if duplicate { br#","duplicate":true}"# } else { b"}" });
    }

    /// Appends the reply for an increment, with the counter's new `value` in decimal.
    pub fn write_counter(&self, out: &mut Vec<u8>, seq: u64, value: &str) {
        self.write_start(out, seq);
        out.extend_from_slice(br#","val":""#);
        out.extend_from_slice(value.as_bytes());
        out.extend_from_slice(br#""}"#);
    }

    /// Appends the reply that ends an atomic or a fast batch of `count` messages, the last of them at `seq`.
    pub fn write_batch(&self, out: &mut Vec<u8>, seq: u64, duplicate: bool, id: &[u8], count: u64) {
        self.write_start(out, seq);
        let duplicate = if duplicate { r#","duplicate":true"# } else { "" };
        let id = serde_json::Value::from(String::from_utf8_lossy(id));
        out.extend_from_slice(format!(r#"{duplicate},"batch":{id},"count":{count}}}"#).as_bytes());
    }

    #[inline]
    fn write_start(&self, out: &mut Vec<u8>, seq: u64) {
        out.push(b'{');
        out.extend_from_slice(&self.before_seq);
        out.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
        out.extend_from_slice(&self.after_seq);
    }

    /// The reply for a refused message.
    pub fn error(&self, refusal: &Refusal) -> Vec<u8> {
        let error = serde_json::to_vec(refusal).expect("a refusal is a JSON object");
        [br#"{"error":"#, &error[..], b",", &self.before_seq, b"0}"].concat()
    }
}

fn null_if_empty<S: Serializer>(names: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    Some(names).filter(|names| !names.is_empty()).serialize(serializer)
}

fn lossy_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

fn base64_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}
