//! The server's settings as plain typed values. Every `Default` is nats-server's.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{
    Account, Authorization, FeatureFlags, JetStreamOptions, Mapping, MonitorOptions, ServerTls,
    TransportOptions, TrustOptions,
};

const KIB: u64 = 1024;
pub(crate) const MIB: u64 = 1024 * KIB;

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
    /// How many closed connections monitoring remembers.
    pub max_closed_clients: usize,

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

    /// TLS on the client port, and OCSP.
    pub tls: ServerTls,
    /// What else may carry a client's bytes: the PROXY protocol and WebSocket.
    pub transport: TransportOptions,
    /// Others whose word admits a client: an operator and an auth callout.
    pub trust: TrustOptions,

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
    /// The name that the `cluster` or `gateway` block gives the cluster, even without a route listener.
    pub cluster_name: Option<String>,
    /// The links to other clusters, if any.
    pub gateway: Option<crate::GatewayOptions>,
    /// The listener for leaf nodes, and the servers of which this is one.
    pub leafnodes: crate::LeafOptions,
    /// JetStream's settings, if it is on.
    pub jetstream: Option<JetStreamOptions>,
    /// For each account that has one, the domain that its JetStream requests go to. It may be empty.
    pub default_js_domain: BTreeMap<String, String>,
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
            max_closed_clients: 10_000,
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
            tls: ServerTls::default(),
            transport: TransportOptions::default(),
            trust: TrustOptions::default(),
            authorization: Authorization::default(),
            accounts: Vec::new(),
            no_auth_user: None,
            system_account: None,
            no_system_account: false,
            mappings: Vec::new(),
            cluster: None,
            cluster_name: None,
            gateway: None,
            leafnodes: crate::LeafOptions::default(),
            jetstream: None,
            default_js_domain: BTreeMap::new(),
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

/// What happens to a connection whose write deadline has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteTimeout {
    /// Not configured: clients are closed, and links between servers keep trying.
    #[default]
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
    /// Log to this machine's syslog, unless there is a file or a remote one.
    pub syslog: bool,
    /// Log to this syslog, unless there is a file.
    pub remote_syslog: Option<crate::SyslogUrl>,
    /// Log a route's unchanged failure to connect again after this many attempts.
    pub connect_error_reports: Option<u32>,
    /// The same for a route that was connected before.
    pub reconnect_error_reports: Option<u32>,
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
            syslog: false,
            remote_syslog: None,
            connect_error_reports: None,
            reconnect_error_reports: None,
        }
    }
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
