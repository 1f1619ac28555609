//! An account's subject mappings.

use std::collections::BTreeMap;

use gannet_subject::Transform;

/// Sends what clients publish on one filter to other subjects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// A valid filter.
    pub source: String,
    /// Their weights add up to 100 at most.
    pub destinations: Vec<Destination>,
    /// By a cluster's name: what takes the place of `destinations` there.
    pub in_cluster: BTreeMap<String, Vec<Destination>>,
    /// What becomes of the messages that the weights leave over.
    pub remainder: Remainder,
}

/// Where a share of a mapping's messages goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// Its source is the mapping's.
    pub transform: Transform,
    /// The share, in percent.
    pub weight: u8,
}

/// What becomes of the messages that no destination takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remainder {
    /// They keep their subject.
    Kept,
    /// They reach nobody. This is asked for by listing the source as a destination.
    Dropped,
}
