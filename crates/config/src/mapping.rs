//! An account's subject mappings.

use std::collections::{BTreeMap, HashMap, HashSet};

use gannet_subject::{Transform, TransformError};

use crate::account::expand_account_hashes;

/// The weight of all messages.
pub(crate) const ALL: u8 = 100;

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

impl Mapping {
    /// Checks a mapping of `account`. Each destination comes with its weight, and the cluster in which it
    /// applies or else an empty name.
    pub fn new(account: &str, source: &str, destinations: &[(&str, u8, &str)]) -> Result<Self, String> {
        Self::checked(account, source, destinations).map_err(|(_, message)| message)
    }

    /// A fault comes with the place of the destination that has it.
    pub(crate) fn checked(
        account: &str,
        as_written: &str,
        destinations: &[(&str, u8, &str)],
    ) -> Result<Self, (Option<usize>, String)> {
        let expand =
            |subject| expand_account_hashes(subject, account, None).map_err(|why| format!("a mapping {why}"));
        let source = expand(as_written).map_err(|why| (None, why))?;
        if source.is_empty() || Transform::new(&source, "").is_err() {
            let fix = TransformError::Source(source).fix();
            return Err((None, format!("Subject {as_written:?} is not a valid subject: {fix}")));
        }
        let mut in_cluster: BTreeMap<String, Vec<_>> = BTreeMap::new();
        let (mut subjects, mut totals) = (HashSet::new(), HashMap::<_, u32>::new());
        for (place, &(subject, weight, cluster)) in destinations.iter().enumerate() {
            let refuse = |why: String| (Some(place), format!("Error adding mapping for {source:?}: {why}"));
            let subject = expand(subject).map_err(|why| (Some(place), why))?;
            let transform = Transform::new(&source, &subject)
                .map_err(|error| refuse(format!("destination {subject:?}: {error}; {}", error.fix())))?;
            if let Some(twice) = subjects.replace(subject) {
                return Err(refuse(format!("duplicate entry for {twice:?}; list it once")));
            }
            in_cluster.entry(cluster.into()).or_default().push(Destination { transform, weight });
            let total = totals.entry(cluster).or_default();
            *total += u32::from(weight);
            if *total > ALL.into() {
                return Err(refuse(format!("total weight needs to be <= 100, but reaches {total}")));
            }
        }
        let remainder = if subjects.contains(&source) { Remainder::Dropped } else { Remainder::Kept };
        let destinations = in_cluster.remove("").unwrap_or_default();
        Ok(Self { source, destinations, in_cluster, remainder })
    }
}
