//! What monitoring asks of JetStream.

use std::path::PathBuf;
use std::pin::Pin;

/// An answer that may have to come from another thread.
pub type Answer<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A running JetStream, as monitoring sees it.
pub trait JetStreamProbe: Send + Sync {
    /// The figures for `/varz`.
    fn snapshot(&self) -> Answer<'_, JetStreamSnapshot>;

    /// What is wrong within `scope`, for `/healthz`; empty if all is well.
    fn faults<'a>(&'a self, scope: &'a Scope) -> Answer<'a, Vec<Fault>>;
}

/// JetStream's limits in force, and its use of them. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
pub struct JetStreamSnapshot {
    /// The folder that holds the data.
    pub store_dir: PathBuf,
    /// The limit on memory streams.
    pub max_memory: u64,
    /// The limit on file streams.
    pub max_storage: u64,
    /// Used by memory streams.
    pub memory: u64,
    /// Used by file streams.
    pub storage: u64,
    /// Promised to memory streams.
    pub reserved_memory: u64,
    /// Promised to file streams.
    pub reserved_storage: u64,
    /// Accounts that may use JetStream.
    pub accounts: usize,
    /// API requests so far.
    pub api_total: u64,
    /// Those that were answered with an error.
    pub api_errors: u64,
}

/// What a health check is about. A field is set only if the one before it is; none means everything.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// One account.
    pub account: Option<String>,
    /// One of its streams.
    pub stream: Option<String>,
    /// One of that stream's consumers.
    pub consumer: Option<String>,
}

/// A reason why JetStream is not healthy.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The scope's account does not exist or has no JetStream.
    AccountNotFound,
    /// The scope's stream does not exist.
    StreamNotFound,
    /// The scope's consumer does not exist.
    ConsumerNotFound,
    /// A stream cannot do its work.
    Stream {
        /// The stream's account.
        account: String,
        /// The stream's name.
        stream: String,
        /// The cause.
        error: String,
    },
    /// JetStream as a whole cannot, for this cause.
    Unavailable(String),
}
