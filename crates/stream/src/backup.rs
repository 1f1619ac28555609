//! A stream's contents in a form that can leave it for a backup, and come back.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use gannet_schema::ConsumerConfig;
use gannet_store::record::{self, Record};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Stream;
use crate::state::{Place, Progress, Unacked};

/// A copy of a stored message.
pub struct OwnedRecord {
    pub seq: u64,
    pub time: i64,
    pub subject: Vec<u8>,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

impl OwnedRecord {
    /// Its length in the store.
    pub fn stored_len(&self) -> usize {
        record::stored_len(&self.subject, &self.headers, &self.payload)
    }
}

impl From<Record<'_>> for OwnedRecord {
    fn from(Record { seq, time, subject, headers, payload }: Record<'_>) -> Self {
        Self { seq, time, subject: subject.into(), headers: headers.into(), payload: payload.into() }
    }
}

/// A consumer and how far it has come.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedConsumer {
    #[serde(with = "crate::op::as_json")]
    pub config: ConsumerConfig,
    pub created: i64,
    pub delivered: Place,
    pub ack_floor: Place,
    pub unacked: BTreeMap<u64, Unacked>,
    /// The messages that have had all their deliveries.
    pub given_up: Vec<u64>,
}

impl SavedConsumer {
    /// Its progress, less what concerns messages that the stream does not have.
    pub(crate) fn progress_in(&self, stream: &Stream) -> Progress {
        let unacked = self.unacked.iter().filter(|&(&seq, _)| stream.log.contains(seq));
        Progress {
            delivered: self.delivered,
            ack_floor: self.ack_floor,
            unacked: unacked
                .map(|(&seq, &old)| {
                    (
                        seq,
                        Unacked {
                            consumer_seq: old.consumer_seq.max(1),
                            deliveries: old.deliveries.max(1),
                            ..old
                        },
                    )
                })
                .collect(),
            given_up: self.given_up.iter().copied().filter(|&seq| stream.log.contains(seq)).collect(),
            ..Progress::default()
        }
    }
}

/// A snapshot fails if its stream replaces more than this before it has been copied.
const MOST_RESCUED: usize = 256 << 20;

/// A snapshot's place in the messages that its stream had when it began.
#[derive(Clone)]
pub struct Export(Arc<Mutex<Remainder>>);

pub(crate) struct Remainder {
    seqs: RangeInclusive<u64>,
    /// Those that newer messages have replaced since. Without them, a key that is written during the
    /// snapshot would be in it with neither of its values.
    rescued: BTreeMap<u64, OwnedRecord>,
    rescued_bytes: usize,
}

impl Stream {
    /// Begins a snapshot of the messages.
    pub fn begin_export(&mut self) -> Export {
        let remainder = Arc::new(Mutex::new(Remainder {
            seqs: 0..=self.log.last_seq(),
            rescued: BTreeMap::new(),
            rescued_bytes: 0,
        }));
        self.exports.retain(|export| export.strong_count() > 0);
        self.exports.push(Arc::downgrade(&remainder));
        Export(remainder)
    }

    /// Keeps a copy of a message that is about to be replaced, for the snapshots that have yet to reach it.
    pub(crate) fn rescue(&mut self, seq: u64) -> io::Result<()> {
        for export in self.exports.iter().filter_map(Weak::upgrade) {
            let mut remainder = export.lock();
            if remainder.seqs.contains(&seq)
                && remainder.rescued_bytes <= MOST_RESCUED
                && let Some(record) = self.log.read(seq, 0)?.map(OwnedRecord::from)
            {
                remainder.rescued_bytes += record.stored_len();
                remainder.rescued.insert(seq, record);
            }
        }
        Ok(())
    }

    /// Copies of the snapshot's next messages, until they pass `bytes`. None are its end.
    pub fn export_messages(&mut self, export: &Export, bytes: usize) -> io::Result<Vec<OwnedRecord>> {
        let (mut records, mut taken, mut remainder) = (Vec::new(), 0, export.0.lock());
        if Arc::weak_count(&export.0) == 0 {
            return Err(io::Error::other("this replica has fallen behind the stream's new leader"));
        }
        if remainder.rescued_bytes > MOST_RESCUED {
            return Err(io::Error::other(format!(
                "over {MOST_RESCUED} bytes of messages were replaced before they could be sent"
            )));
        }
        while taken < bytes {
            let stored =
                self.log.next_seq(*remainder.seqs.start()).filter(|seq| remainder.seqs.contains(seq));
            let Some(seq) = stored.into_iter().chain(remainder.rescued.keys().next().copied()).min() else {
                break;
            };
            remainder.seqs = seq + 1..=*remainder.seqs.end();
            let rescued = remainder.rescued.remove(&seq);
            remainder.rescued_bytes -= rescued.as_ref().map_or(0, OwnedRecord::stored_len);
            if let Some(record) = self.log.read(seq, usize::MAX)?.map(OwnedRecord::from).or(rescued) {
                taken += record.stored_len();
                records.push(record);
            }
        }
        Ok(records)
    }

    /// The consumers that clients can see.
    pub fn export_consumers(&self) -> Vec<SavedConsumer> {
        let visible = self.consumers.by_id.values().filter(|consumer| !consumer.config().direct);
        visible
            .filter_map(|consumer| {
                let progress =
                    consumer.view.as_ref().map(|view| &view.progress).or(consumer.logged.as_ref())?;
                Some(SavedConsumer {
                    config: consumer.config().clone(),
                    created: consumer.definition.created,
                    delivered: progress.delivered,
                    ack_floor: progress.ack_floor,
                    unacked: progress.unacked.clone(),
                    given_up: progress.given_up.iter().copied().collect(),
                })
            })
            .collect()
    }

    /// Whether it is being filled from a backup.
    pub fn is_restoring(&self) -> bool {
        self.is_restoring
    }
}
