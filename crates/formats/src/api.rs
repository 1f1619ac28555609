//! The JSON and the numbers of `STREAM.SNAPSHOT` and `STREAM.RESTORE`.

use std::time::Duration;

use gannet_reason::{Code, Refusal};
use gannet_schema::{StreamConfig, StreamState, Timestamp, is_empty_request, parse};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::documents::DeclaredState;

/// How long a snapshot waits for a subscriber to its `deliver_subject`, before it starts regardless.
pub const INTEREST_WAIT: Duration = Duration::from_secs(2);
/// How long a snapshot with a full window waits for an ack, and a restore for its next chunk.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// The headers of the empty message that ends a whole snapshot.
pub const END_COMPLETE: &[u8] = b"NATS/1.0 204\r\n\r\n";
/// The same when the subscriber has gone.
pub const END_NO_INTEREST: &[u8] = b"NATS/1.0 408 No Interest\r\n\r\n";
/// The same after [`STALL_TIMEOUT`].
pub const END_NO_FLOW_RESPONSE: &[u8] = b"NATS/1.0 408 No Flow Response\r\n\r\n";

/// The same when the stream could not be read.
pub fn end_failed(problem: &str) -> Vec<u8> {
    format!("NATS/1.0 500 {}\r\n\r\n", problem.replace(char::is_control, " ")).into_bytes()
}

/// The reply subject of a snapshot's chunk. `id` is unique to the snapshot, and `number` counts from 1.
pub fn ack_subject(stream: &str, id: &str, size: usize, number: u64) -> String {
    format!("$JS.SNAPSHOT.ACK.{stream}.{id}.{size}.{number}")
}

/// Where a client sends the chunks of a restore. `id` is unique to the restore.
pub fn restore_subject(stream: &str, id: &str) -> String {
    format!("$JS.SNAPSHOT.RESTORE.{stream}.{id}")
}

/// `STREAM.SNAPSHOT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct SnapshotRequest {
    /// Where the chunks go. The caller must still refuse one that the server itself acts on.
    pub deliver_subject: String,
    /// Leave the consumers out.
    pub no_consumers: bool,
    chunk_size: i64,
    window_size: i64,
    /// Verify every message's checksum.
    pub jsck: bool,
}

impl SnapshotRequest {
    /// Reads the body.
    pub fn parse(body: &[u8], strict: bool) -> Result<Self, Refusal> {
        refuse_empty(body, "deliver_subject")?;
        let request: Self = parse(body, strict)?;
        if !gannet_subject::is_valid_subject(request.deliver_subject.as_bytes()) {
            return Err(Refusal::new(Code::SnapshotDeliverSubjectInvalid)
                .cause(format_args!("nothing can be published to {:?}", request.deliver_subject))
                .fix("set deliver_subject to an inbox, without wildcards"));
        }
        Ok(request)
    }

    /// Bytes in each chunk but the last: 128 KiB unless asked, and from 1 KiB to 1 MiB.
    pub fn chunk_size(&self) -> usize {
        size_within(self.chunk_size, 128 << 10, 1 << 20)
    }

    /// How many chunks may await their ack: at least one, and otherwise 8 MiB unless asked, up to 32 MiB.
    pub fn window_chunks(&self) -> usize {
        (size_within(self.window_size, 8 << 20, 32 << 20) / self.chunk_size()).max(1)
    }
}

fn size_within(asked: i64, default: usize, most: i64) -> usize {
    if asked == 0 { default } else { asked.clamp(1 << 10, most) as usize }
}

fn refuse_empty(body: &[u8], needed: &str) -> Result<(), Refusal> {
    if is_empty_request(body) {
        return Err(Refusal::new(Code::BadRequest)
            .cause("the request is empty")
            .fix(format_args!("give {needed}")));
    }
    Ok(())
}

/// The body for `Reply::StreamSnapshot`. Clients save it as `backup.json`, and send it back to restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SnapshotStarted<'a> {
    /// As stored, without the metadata that describes the server.
    pub config: &'a StreamConfig,
    /// With the stream's true `consumer_count`, even if consumers are left out.
    pub state: &'a StreamState,
}

/// `STREAM.RESTORE`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RestoreRequest {
    /// Not yet checked. It holds for the restored stream, whatever the archive says, and may be sealed.
    pub config: StreamConfig,
    /// What the client expects the archive to hold.
    pub state: StreamState,
}

impl RestoreRequest {
    /// Reads the body of `STREAM.RESTORE.<stream>`.
    pub fn parse(stream: &str, body: &[u8], strict: bool) -> Result<Self, Refusal> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            config: StreamConfig,
            state: Value,
        }
        refuse_empty(body, "config and state, as in the backup's backup.json")?;
        let Fields { mut config, state } = parse(body, strict)?;
        let state: DeclaredState = parse(state.to_string().as_bytes(), false)?;
        if config.name.is_empty() {
            stream.clone_into(&mut config.name);
        }
        if config.name != stream {
            return Err(Refusal::new(Code::StreamMismatch)
                .cause(format_args!("the subject names the stream {stream:?}, the body {:?}", config.name)));
        }
        if stream.contains(['/', '\\']) {
            return Err(Refusal::new(Code::StreamNameContainsPathSeparators));
        }
        Ok(Self { config, state: state.into() })
    }
}

/// The body for `Reply::StreamRestore`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RestoreStarted<'a> {
    /// See [`restore_subject`].
    pub deliver_subject: &'a str,
}

/// A step of a snapshot or restore. The fields are those of its JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum BackupEvent<'a> {
    /// A snapshot began.
    SnapshotCreate { state: &'a StreamState },
    /// A snapshot ended; `error` is empty if it is whole.
    SnapshotComplete {
        start: Timestamp,
        end: Timestamp,
        #[serde(skip_serializing_if = "str::is_empty")]
        error: &'a str,
    },
    /// A restore began.
    RestoreCreate {},
    /// A restore ended, well or not, after `bytes` were uploaded.
    RestoreComplete { start: Timestamp, end: Timestamp, bytes: u64 },
}

/// The announcement of a [`BackupEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct BackupAdvisory<'a, Client> {
    /// Unique to this advisory.
    pub id: &'a str,
    /// When it happened.
    pub timestamp: Timestamp,
    /// The stream's name.
    pub stream: &'a str,
    /// What happened.
    #[serde(flatten)]
    pub event: BackupEvent<'a>,
    /// Who asked, as the API's audit advisory describes a client.
    pub client: Client,
    /// The server's JetStream domain; may be empty.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub domain: &'a str,
}

impl<Client: Serialize> BackupAdvisory<'_, Client> {
    /// Where it is published, in the stream's account.
    pub fn subject(&self) -> String {
        format!("$JS.EVENT.ADVISORY.STREAM.{}.{}", self.kind().to_ascii_uppercase(), self.stream)
    }

    /// The payload for [`BackupAdvisory::subject`].
    pub fn payload(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Typed<T> {
            r#type: String,
            #[serde(flatten)]
            advisory: T,
        }
        let typed =
            Typed { r#type: format!("io.nats.jetstream.advisory.v1.{}", self.kind()), advisory: self };
        serde_json::to_vec(&typed).expect("an advisory is a JSON object")
    }

    fn kind(&self) -> &'static str {
        match self.event {
            BackupEvent::SnapshotCreate { .. } => "snapshot_create",
            BackupEvent::SnapshotComplete { .. } => "snapshot_complete",
            BackupEvent::RestoreCreate {} => "restore_create",
            BackupEvent::RestoreComplete { .. } => "restore_complete",
        }
    }
}
