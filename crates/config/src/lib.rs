//! The configuration grammar and typed options. Internal to gannet, with no stable API.
//!
//! `syntax` turns text into a tree, `keys` reads the tree into a [`Draft`], flags change the draft,
//! and [`Draft::finish`] checks it as a whole and gives the [`Options`].

mod cluster;
mod diagnostic;
mod draft;
mod duration;
mod excerpt;
mod feature_flags;
mod keys;
mod mapping;
mod mqtt;
mod options;
mod syntax;

pub use cluster::{Address, ClusterOptions, RouteUrl};
pub use diagnostic::Diagnostics;
pub use draft::{Draft, port_number};
pub use duration::parse_duration;
pub use feature_flags::FeatureFlags;
pub use keys::ClusterDraft;
pub use mapping::{Destination, Mapping, Remainder};
pub use mqtt::MqttOptions;
pub use options::*;
