//! The configuration grammar and typed options. Internal to gannet, with no stable API.
//!
//! `syntax` turns text into a tree, `keys` reads the tree into a [`Draft`], flags change the draft,
//! and [`Draft::finish`] checks it as a whole and gives the [`Options`].

mod account;
mod cluster;
mod diagnostic;
mod draft;
mod duration;
mod excerpt;
mod feature_flags;
mod gateway;
mod jetstream;
mod keys;
mod leafnodes;
mod link;
mod mapping;
mod monitor;
mod mqtt;
mod options;
mod syntax;
mod syslog;
mod tls;
mod transport;
mod trust;
mod users;

pub use account::*;
pub use cluster::*;
pub use diagnostic::Diagnostics;
pub use draft::{Draft, port_number};
pub use duration::parse_duration;
pub use feature_flags::FeatureFlags;
pub use gateway::*;
pub use jetstream::*;
pub use keys::ClusterDraft;
pub use leafnodes::*;
pub use link::*;
pub use mapping::{Destination, Mapping, Remainder};
pub use monitor::*;
pub use mqtt::*;
pub use options::*;
pub use syslog::SyslogUrl;
pub use tls::*;
pub use transport::*;
pub use trust::*;
pub use users::*;
