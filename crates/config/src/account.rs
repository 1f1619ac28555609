//! An account's settings.

mod cycles;
mod sharing;

use crate::{AccountJetStreamLimits, Mapping, Permissions, User};
pub use sharing::*;

/// A separate subject space and its users.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    /// The account's name.
    pub name: String,
    /// What people call it, if its name is a key; else empty.
    pub name_tag: String,
    /// The tags in its JWT.
    pub tags: Vec<String>,
    /// The key that signed its JWT; else empty.
    pub issuer: String,
    /// Its JWT has run out, or is not valid yet.
    pub is_expired: bool,
    /// Who logs in to it.
    pub users: Vec<User>,
    /// For those of them that have no permissions of their own.
    pub default_permissions: Option<Permissions>,
    /// Limits on its connections.
    pub limits: AccountLimits,
    /// Its JetStream limits, or `None` if it may not use JetStream.
    pub jetstream: Option<AccountJetStreamLimits>,
    /// Its subject mappings. Sources are unique.
    pub mappings: Vec<Mapping>,
    /// How it traces the path of messages that have a sampled `traceparent`, if it does.
    pub msg_trace: Option<MsgTrace>,
    /// What it offers to other accounts.
    pub exports: Vec<Export>,
    /// What it takes from them.
    pub imports: Vec<Import>,
}

/// An account's `msg_trace`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MsgTrace {
    /// The subject that traces go to. It has no wildcards.
    pub destination: String,
    /// The share of those messages that is traced, from 1 to 100 percent.
    pub sampling: u8,
}

/// An account's `limits` block. `None` is unlimited, and 0 allows nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccountLimits {
    /// The most connections at once.
    pub max_connections: Option<usize>,
    /// The most subscriptions of one connection.
    pub max_subscriptions: Option<usize>,
    /// The largest message, in bytes.
    pub max_payload: Option<usize>,
    /// The most leaf nodes at once.
    pub max_leafnodes: Option<usize>,
}
