//! What is stored of a session.
//!
//! The JSON has nats-server's `id` and `subs`, so that nats-server can resume the subscriptions from a backup.
//! gannet reads its own part, under `gannet`.

use std::collections::BTreeMap;

use gannet_subject::{Trie, covers};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::packet::{Options, Qos};
use crate::publication::Kept;
use crate::stores::Store;
use crate::topic::{Filter, SHARE, filter_of_subject};

const VERSION: u32 = 1;
/// The expiry of a session that is kept for ever.
pub(crate) const NEVER: u32 = u32::MAX;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    #[serde(skip)]
    pub id: String,
    /// The seconds that it outlives its connection. With 0 it is not stored.
    pub expiry: u32,
    /// Its subscriptions. One that is not stored may leave out those that need no consumer.
    pub filters: BTreeMap<String, Options>,
    /// When it ends, in nanoseconds since 1970. Only while its client is away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<i64>,
    /// A delayed will, and when it is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub will: Option<(Kept, i64)>,
    /// For each filter, the retained messages that its client had not acknowledged when it left.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub owed_retained: BTreeMap<String, Owed>,
    /// In a cluster, the tenure of the server that alone may change it. A session that has one is always stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<u64>,
    /// In a cluster, the will of the connected client with its delay in seconds, in case its server fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_will: Option<(Kept, u32)>,
}

/// Sequences of the retained messages' stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owed {
    pub from: u64,
    /// The stream's end when the scan began. What is retained later reaches the client as it is published.
    pub through: Option<u64>,
    pub sent_through: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    id: String,
    /// By subject.
    #[serde(default)]
    subs: BTreeMap<String, Qos>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    clean: bool,
    #[serde(default, skip_serializing)]
    cons: BTreeMap<String, TheirConsumer>,
    #[serde(default)]
    gannet_version: u32,
    gannet: Option<R>,
}

#[derive(Deserialize)]
struct TheirConsumer {
    durable_name: String,
}

/// A record as it was read.
pub(crate) enum Found {
    Ours(Record),
    /// nats-server's, with the names of its consumers.
    Theirs(Record, Vec<String>),
    Newer(u32),
}

impl Record {
    /// No session.
    pub fn none(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }

    pub fn is_stored(&self) -> bool {
        self.expiry > 0
    }

    /// Whether the stream has it.
    pub fn is_written(&self) -> bool {
        self.is_stored() || self.holder.is_some()
    }

    pub fn decode(json: &[u8]) -> Result<Found, serde_json::Error> {
        let Stored::<&RawValue> { id, subs, clean, cons, gannet_version, gannet } =
            serde_json::from_slice(json)?;
        Ok(match gannet {
            _ if gannet_version > VERSION => Found::Newer(gannet_version),
            Some(own) => Found::Ours(Self { id, ..serde_json::from_str(own.get())? }),
            None => {
                let filter = |(subject, qos): (String, Qos)| {
                    (filter_of_subject(&subject), Options { qos, ..Options::default() })
                };
                let kept = Self {
                    expiry: NEVER,
                    filters: subs.into_iter().map(filter).collect(),
                    ..Self::none(&id)
                };
                let consumers = cons.into_values().map(|consumer| consumer.durable_name).collect();
                Found::Theirs(if clean { Self::none(&id) } else { kept }, consumers)
            }
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let plain = self.parsed().filter(|(_, filter, _)| filter.share.is_none());
        let stored = Stored {
            id: self.id.clone(),
            subs: plain
                .filter_map(|(_, filter, options)| Some((filter.subjects().next()?.to_owned(), options.qos)))
                .collect(),
            clean: !self.is_stored(),
            cons: BTreeMap::new(),
            gannet_version: VERSION,
            gannet: Some(self),
        };
        serde_json::to_vec(&stored).expect("plain data")
    }

    pub fn parsed(&self) -> impl Iterator<Item = (&str, Filter, Options)> {
        self.filters.iter().filter_map(|(text, &options)| Some((&**text, Filter::new(text).ok()?, options)))
    }

    /// The filters of the session's own consumer, of which none covers another. With none it has no consumer.
    pub fn consumer_filters(&self) -> Vec<String> {
        let own = self.parsed().filter(|(_, filter, options)| filter.share.is_none() && options.is_queued());
        let mut all: Vec<String> =
            own.flat_map(|(_, filter, _)| filter.subjects_in(Store::Messages)).collect();
        all.sort_unstable();
        all.dedup();
        let mut wide = Trie::default();
        for filter in all.iter().filter(|filter| gannet_subject::has_wildcards(filter.as_bytes())) {
            wide.update(filter.as_bytes(), |slot| *slot = Some(filter.clone()));
        }
        all.retain(|filter| {
            let mut is_covered = false;
            wide.visit_matches(filter.as_bytes(), |other| {
                is_covered |= other != filter && covers(other.as_bytes(), filter.as_bytes());
            });
            !is_covered
        });
        all
    }

    /// The filters of its shared subscriptions' consumers, by their names.
    pub fn shares(&self) -> BTreeMap<String, Vec<String>> {
        let shared = self.filters.keys().filter(|text| text.starts_with(SHARE));
        shared
            .filter_map(|text| Filter::new(text).ok())
            .filter_map(|filter| Some((filter.share.clone()?, filter.subjects_in(Store::Messages))))
            .collect()
    }
}
