//! The server's settings as plain typed values. Every `Default` is nats-server's.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{FeatureFlags, Mapping};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// The account of every client that belongs to no other.
pub const GLOBAL_ACCOUNT: &str = "$G";
/// The system account's name when `system_account` does not give one.
pub const DEFAULT_SYSTEM_ACCOUNT: &str = "$SYS";

/// Everything that flags and a configuration file can set.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The address that clients connect to: an IP address without brackets, or a name.
    pub host: String,
    /// The client port; 0 picks a free one (`-1` in flags and files).
    pub port: u16,
    /// The `host` or `host:port` that INFO gives instead of the listener's.
    pub client_advertise: Option<String>,
    /// The server's name; its id when `None`.
    pub server_name: Option<String>,
    /// Tags, in lower case and without repeats.
    pub server_tags: Vec<String>,
    /// Free-form labels.
    pub server_metadata: BTreeMap<String, String>,
    /// Where to write the process id.
    pub pid_file: Option<PathBuf>,
    /// The folder of the ports file.
    pub ports_file_dir: Option<PathBuf>,

    /// The most clients at once; 0 refuses them all.
    pub max_connections: usize,
    /// The largest message, headers included, in bytes. At most `max_pending` and `i32::MAX`.
    pub max_payload: usize,
    /// The most bytes waiting for one client before it is closed as a slow consumer.
    pub max_pending: usize,
    /// The longest protocol line, in bytes.
    pub max_control_line: usize,
    /// The most subscriptions of one connection.
    pub max_subscriptions: Option<usize>,
    /// The most tokens in a subscription's subject.
    pub max_sub_tokens: Option<usize>,

    /// The time between the server's PINGs. Never zero.
    pub ping_interval: Duration,
    /// How many PINGs may go unanswered.
    pub ping_max: u32,
    /// How long a write to a client may make no progress. Never zero.
    pub write_deadline: Duration,
    /// What happens when `write_deadline` passes.
    pub write_timeout: WriteTimeout,
    /// How long lame duck mode takes to close all clients, grace period included.
    pub lame_duck_duration: Duration,
    /// How long lame duck mode waits before closing the first client. Less than `lame_duck_duration`.
    pub lame_duck_grace_period: Duration,
    /// Never delay a publisher for a slow subscriber; drop its messages for that subscriber instead.
    pub no_fast_producer_stall: bool,
    /// Tell clients that headers are not supported.
    pub no_header_support: bool,

    /// What is logged, and where.
    pub log: LogOptions,
    /// The HTTP monitoring listener, if any.
    pub monitor: Option<MonitorOptions>,

    /// Logins for the global account, and the time allowed for any login.
    pub authorization: Authorization,
    /// Configured accounts. Names are unique and never `$G`; user names are unique across the server.
    pub accounts: Vec<Account>,
    /// The user that a client without credentials becomes. It is one of the configured users.
    pub no_auth_user: Option<String>,
    /// The system account: one of `accounts`, or `$SYS`. See [`Options::system_account_name`].
    pub system_account: Option<String>,
    /// Do not create `$SYS` when no system account is named.
    pub no_system_account: bool,
    /// The global account's subject mappings. Sources are unique.
    pub mappings: Vec<Mapping>,

    /// The route listener and its peers, if the server is in a cluster.
    pub cluster: Option<crate::ClusterOptions>,
    /// JetStream's settings, if it is on.
    pub jetstream: Option<JetStreamOptions>,
    /// The MQTT listener, if any. It needs JetStream.
    pub mqtt: Option<crate::MqttOptions>,
    /// The `feature_flags` block.
    pub feature_flags: FeatureFlags,
    /// Names in `feature_flags` that nats-server does not know either. They have no effect.
    pub unknown_feature_flags: Vec<String>,

    /// The configuration file, as it was named.
    pub config_file: Option<PathBuf>,
    /// `sha256:` and the hash of the configuration's content; empty without a configuration.
    pub config_digest: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            host: "0.0.0.0".into(),
            port: 4222,
            client_advertise: None,
            server_name: None,
            server_tags: Vec::new(),
            server_metadata: BTreeMap::new(),
            pid_file: None,
            ports_file_dir: None,
            max_connections: 65536,
            max_payload: MIB as usize,
            max_pending: 64 * MIB as usize,
            max_control_line: 4096,
            max_subscriptions: None,
            max_sub_tokens: None,
            ping_interval: Duration::from_secs(120),
            ping_max: 2,
            write_deadline: Duration::from_secs(10),
            write_timeout: WriteTimeout::Default,
            lame_duck_duration: Duration::from_secs(120),
            lame_duck_grace_period: Duration::from_secs(10),
            no_fast_producer_stall: false,
            no_header_support: false,
            log: LogOptions::default(),
            monitor: None,
            authorization: Authorization::default(),
            accounts: Vec::new(),
            no_auth_user: None,
            system_account: None,
            no_system_account: false,
            mappings: Vec::new(),
            cluster: None,
            jetstream: None,
            mqtt: None,
            feature_flags: FeatureFlags::default(),
            unknown_feature_flags: Vec::new(),
            config_file: None,
            config_digest: String::new(),
        }
    }
}

impl Options {
    /// The system account in force: the configured one, else `$SYS` unless that is switched off.
    pub fn system_account_name(&self) -> Option<&str> {
        self.system_account.as_deref().or((!self.no_system_account).then_some(DEFAULT_SYSTEM_ACCOUNT))
    }
}

/// What happens to a client whose write deadline has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteTimeout {
    /// Not configured: clients are closed.
    Default,
    /// Close the connection.
    Close,
    /// Keep trying while some bytes get through, up to `max_pending`.
    Retry,
}

/// What is logged, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct LogOptions {
    /// Log debug lines (`-D`).
    pub debug: bool,
    /// Log the protocol (`-V`).
    pub trace: bool,
    /// Trace the system account's traffic too (`-VV`).
    pub trace_verbose: bool,
    /// Trace messages' headers, but not their payloads.
    pub trace_headers: bool,
    /// The most bytes of a payload in a trace line.
    pub max_traced_msg_len: Option<usize>,
    /// Start each line with the date and time.
    pub time: bool,
    /// Give that time in UTC.
    pub utc: bool,
    /// The log file; standard error when `None`.
    pub file: Option<PathBuf>,
    /// Rotate the file when it grows past this many bytes.
    pub size_limit: Option<u64>,
    /// The most log files to keep, the current one included.
    pub max_files: Option<usize>,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            debug: false,
            trace: false,
            trace_verbose: false,
            trace_headers: false,
            max_traced_msg_len: None,
            time: true,
            utc: false,
            file: None,
            size_limit: None,
            max_files: None,
        }
    }
}

/// The HTTP monitoring listener.
#[derive(Clone, Debug, PartialEq)]
pub struct MonitorOptions {
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// The prefix of every route, as configured; empty for none.
    pub base_path: String,
}

/// An encryption key, or a password or token, plain or a bcrypt hash. `Debug` hides it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text itself. Keep it out of logs and monitoring.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[REDACTED]")
    }
}

/// The `authorization` block. At most one of `token`, `user` and `users` is set.
#[derive(Clone, Debug, PartialEq)]
pub struct Authorization {
    /// The token that every client must give.
    pub token: Option<Secret>,
    /// The single user of `user` and `password`.
    pub user: Option<User>,
    /// Users of the global account.
    pub users: Vec<User>,
    /// How long a client has to log in. Never zero.
    pub timeout: Duration,
    /// The file has this block, even an empty one. Without it, a server whose only configured account
    /// is the system account lets clients without credentials into the global account.
    pub block_defined: bool,
}

impl Default for Authorization {
    fn default() -> Self {
        Self {
            token: None,
            user: None,
            users: Vec::new(),
            timeout: Duration::from_secs(2),
            block_defined: false,
        }
    }
}

/// A name and its password.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    /// The name; never empty.
    pub name: String,
    /// The password; empty if the user has none.
    pub password: Secret,
}

/// A separate subject space and its users.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    /// The account's name.
    pub name: String,
    /// Who logs in to it.
    pub users: Vec<User>,
    /// Limits on its connections.
    pub limits: AccountLimits,
    /// Its JetStream limits, or `None` if it may not use JetStream.
    pub jetstream: Option<AccountJetStreamLimits>,
    /// Its subject mappings. Sources are unique.
    pub mappings: Vec<Mapping>,
    /// How it traces the path of messages that have a sampled `traceparent`, if it does.
    pub msg_trace: Option<MsgTrace>,
}

/// An account's `msg_trace`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MsgTrace {
    /// The subject that traces go to. It has no wildcards.
    pub destination: String,
    /// The share of those messages that is traced, from 1 to 100 percent.
    pub sampling: u8,
}

/// An account's `limits` block. `None` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccountLimits {
    /// The most connections at once.
    pub max_connections: Option<usize>,
    /// The most subscriptions of one connection.
    pub max_subscriptions: Option<usize>,
    /// The largest message, in bytes.
    pub max_payload: Option<usize>,
}

/// An account's `jetstream` block. `None` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccountJetStreamLimits {
    /// Bytes in all memory streams.
    pub max_memory: Option<u64>,
    /// Bytes in all file streams.
    pub max_store: Option<u64>,
    /// The most streams.
    pub max_streams: Option<u64>,
    /// The most consumers of one stream.
    pub max_consumers: Option<u64>,
    /// The highest `max_ack_pending` of a consumer.
    pub max_ack_pending: Option<u64>,
    /// Every stream must set `max_bytes`.
    pub max_bytes_required: bool,
    /// The highest `max_bytes` of a memory stream.
    pub mem_max_stream_bytes: Option<u64>,
    /// The highest `max_bytes` of a file stream.
    pub disk_max_stream_bytes: Option<u64>,
}

/// The `jetstream` block.
#[derive(Clone, Debug, PartialEq)]
pub struct JetStreamOptions {
    /// The folder as configured. The data goes in a folder below it.
    pub store_dir: PathBuf,
    /// Bytes for memory streams; 75% of RAM when `None`.
    pub max_memory_store: Option<u64>,
    /// Bytes for file streams; 75% of the free disk when `None`.
    pub max_file_store: Option<u64>,
    /// Refuse API requests that have unknown fields.
    pub strict: bool,
    /// Shown in the log and in monitoring; syncing never waits for it.
    pub sync_interval: SyncInterval,
    /// The JetStream domain: one valid subject token.
    pub domain: Option<String>,
    /// A stream's replicas go to servers that differ in the tag which starts like this. In lower case.
    pub unique_tag: Option<String>,
    /// The most messages queued for one stream.
    pub max_buffered_msgs: usize,
    /// The most bytes queued for one stream.
    pub max_buffered_size: u64,
    /// The most API requests queued.
    pub request_queue_limit: usize,
    /// The most API requests queued that only ask for information; `request_queue_limit` unless configured.
    pub info_queue_limit: usize,
    /// How the store is encrypted, if it is.
    pub encryption: Option<Encryption>,
    /// Limits on every account's streams and consumers.
    pub limits: JetStreamLimits,
    /// Bytes for all of the store's caches together. Gannet's own key.
    pub max_cache: u64,
    /// Threads that run streams, 1 to 64; chosen from the cores when `None`. Gannet's own key.
    pub stream_threads: Option<usize>,
    /// The most operations of the store on its disk at once; at least 4.
    pub max_concurrent_io: usize,
    /// The most bytes that replicas which catch up have asked for at once.
    pub max_outstanding_catchup: u64,
}

impl JetStreamOptions {
    /// The threads that `max_concurrent_io` leaves for streams. A thread does one operation at a time,
    /// and the journal, the checkpoints and the catalog have one each.
    pub fn most_stream_threads(&self) -> usize {
        self.max_concurrent_io - 3
    }
}

impl Default for JetStreamOptions {
    fn default() -> Self {
        Self {
            store_dir: std::env::temp_dir().join("nats"),
            max_memory_store: None,
            max_file_store: None,
            strict: true,
            sync_interval: SyncInterval::Always,
            domain: None,
            unique_tag: None,
            max_buffered_msgs: 100_000,
            max_buffered_size: 128 * MIB,
            request_queue_limit: 10_000,
            info_queue_limit: 10_000,
            encryption: None,
            limits: JetStreamLimits::default(),
            max_cache: 64 * MIB,
            stream_threads: None,
            max_concurrent_io: 4096,
            max_outstanding_catchup: 16 * MIB,
        }
    }
}

/// Encryption at rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encryption {
    /// The key in force; never empty.
    pub key: Secret,
    /// The key that it replaces; never empty.
    pub previous_key: Option<Secret>,
    /// The cipher for what is written from now on.
    pub cipher: Cipher,
}

/// A cipher for encryption at rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cipher {
    /// `chacha` or `chachapoly`.
    #[default]
    ChaCha,
    /// `aes`.
    Aes,
}

/// The `sync_interval` as configured. Either way, messages are synced before they are acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncInterval {
    /// `always`, or not set.
    Always,
    /// A duration, never zero.
    Every(Duration),
}

/// The `jetstream.limits` block. `None` is unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JetStreamLimits {
    /// The most consumers of a stream that sets no limit itself.
    pub default_max_consumers: Option<u64>,
    /// The highest `max_ack_pending` of a consumer.
    pub max_ack_pending: Option<u64>,
    /// The largest batch of a pull request.
    pub max_request_batch: Option<u64>,
    /// The most replicated streams on one server.
    pub max_ha_assets: Option<u64>,
    /// The longest duplicate window of a stream.
    pub duplicate_window: Option<Duration>,
    /// Limits on publishing in batches.
    pub batch: BatchLimits,
}

impl Default for JetStreamLimits {
    fn default() -> Self {
        Self {
            default_max_consumers: Some(1000),
            max_ack_pending: None,
            max_request_batch: None,
            max_ha_assets: None,
            duplicate_window: None,
            batch: BatchLimits::default(),
        }
    }
}

/// The `jetstream.limits.batch` block. Nothing here is zero.
///
/// Atomic and fast batches have different defaults, and each `max_inflight` key sets the limit for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimits {
    /// The most atomic batches open on one stream.
    pub max_inflight_per_stream: usize,
    /// The most atomic batches open on the server.
    pub max_inflight_total: usize,
    /// The most fast batches open on one stream.
    pub max_fast_inflight_per_stream: usize,
    /// The most fast batches open on the server.
    pub max_fast_inflight_total: usize,
    /// The most messages in an atomic batch.
    pub max_msgs: usize,
    /// How long a batch may go without a message before it is abandoned.
    pub timeout: Duration,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self {
            max_inflight_per_stream: 50,
            max_inflight_total: 1000,
            max_fast_inflight_per_stream: 1000,
            max_fast_inflight_total: 50_000,
            max_msgs: 1000,
            timeout: Duration::from_secs(10),
        }
    }
}
