//! The JSON of the JetStream API, with its defaults and rules. Internal to gannet, with no stable API.
//!
//! Nothing here reads a clock, or any file but a time zone's. Field names and what is left out when empty
//! are nats-server's. Durations are `i64` nanoseconds, and a limit of -1 means none.
//!
//! A request takes these steps:
//!
//! 1. [`Api::parse`] names the operation from the subject.
//! 2. The request type's own `parse` reads the body, and refuses what is wrong with the body alone.
//! 3. A configuration goes through `checked`, then `same_as` or `check_update` if its name is taken.
//!    A stream's also goes through `check_among`, before those two.
//! 4. [`Reply::ok`] or [`Reply::error`] writes the answer.

mod ack;
mod advisory;
mod api;
mod cluster;
mod consumer;
mod duration;
mod fast_batch;
mod info;
mod json;
mod metadata;
mod path_trace;
mod policy;
mod pull;
mod request;
mod response;
mod rules;
mod schedule;
mod stream;
mod timestamp;
mod ttl;

pub use ack::Ack;
pub use advisory::{Action, Advisory, BatchEnd, ClientInfo, Event, UnpinReason};
pub use api::Api;
pub use cluster::{MoveRequest, PeerRequest, RescueRequest, Rescued, StepDownRequest};
pub use consumer::{ConsumerConfig, ConsumerContext, ConsumerRequest, ConsumerSubject};
pub use duration::{MILLISECOND, SECOND, format_duration, parse_duration};
pub use fast_batch::{FastBatch, FastOperation, FastReply, MAX_BATCH_ID_BYTES};
pub use info::{
    AccountInfo, AccountLimits, AccountUsage, ApiStats, ClusterInfo, ConsumerInfo, LogPosition, LostMessages,
    PeerInfo, PriorityGroupInfo, SequenceInfo, SourceInfo, StreamInfo, StreamState, stream_with_server_keys,
};
pub use json::{is_empty_request, parse, parse_or_default};
pub use metadata::{API_LEVEL, COMPATIBLE_VERSION, Metadata, check_required_level};
pub use path_trace::{PathTrace, TraceEvent, TraceStep, TracedConnection, TracedRequest};
pub use policy::{
    AckPolicy, Compression, ConsumerAction, DeliverPolicy, Discard, PersistMode, PriorityPolicy,
    ReplayPolicy, Retention, Storage,
};
pub use pull::PullRequest;
pub use request::{
    ConsumersRequest, MessageDeleteRequest, MessageGetRequest, PauseRequest, PurgeRequest, ResetRequest,
    StreamInfoRequest, StreamsRequest, UnpinRequest,
};
pub use response::{
    ConsumerList, ConsumerNames, ConsumerReset, Initiated, LIST_PAGE, MessageFound, NAMES_PAGE, Page, Paused,
    PublishAck, Purged, Reply, SUBJECTS_PAGE, Status, StoredMessage, StreamAlternate, StreamCreated,
    StreamInfoPage, StreamList, StreamNames, Success,
};
pub use rules::is_reserved_destination;
pub use schedule::Schedule;
pub use stream::{
    ConsumerLimits, External, MAX_SEQ, Placement, Republish, SourceConsumer, StreamConfig, StreamContext,
    StreamRequest, StreamSource, SubjectTransform,
};
pub use timestamp::Timestamp;
pub use ttl::Ttl;
