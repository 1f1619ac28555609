//! What the settings of routes, leaf nodes and gateways have in common.

use std::time::Duration;

use crate::WriteTimeout;

/// How a link is kept alive, where that differs from the server's way with clients.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upkeep {
    /// Never zero.
    pub ping_interval: Option<Duration>,
    pub ping_max: Option<u32>,
    /// Never zero.
    pub write_deadline: Option<Duration>,
    pub write_timeout: WriteTimeout,
}

/// A `compression` setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Behave as a server from before compression.
    NotSupported,
    /// Never, whatever the peer wants.
    Off,
    /// Only if the peer wants it.
    Accept,
    Fast,
    Better,
    Best,
    /// By the round trip: the longest for no compression, then for fast, for better and for best.
    /// There are one to four, in ascending order but for zeros, which skip a level. The last is not zero.
    Auto(Vec<Duration>),
}

impl Compression {
    /// `s2_auto` without thresholds of the file's own.
    pub fn auto() -> Self {
        Self::Auto([10, 50, 100].map(Duration::from_millis).into())
    }
}
