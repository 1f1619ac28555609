//! A stream's contents in a form that can leave it for a backup, and come back.

use std::collections::BTreeMap;
use std::io;

use gannet_schema::ConsumerConfig;
use gannet_store::record::{self, Record};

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
pub struct SavedConsumer {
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

impl Stream {
    /// Copies of the messages from `from` through `to`, until they pass `bytes`.
    pub fn export_messages(&mut self, mut from: u64, to: u64, bytes: usize) -> io::Result<Vec<OwnedRecord>> {
        let (mut records, mut taken) = (Vec::new(), 0);
        while taken < bytes
            && let Some(seq) = self.log.next_seq(from).filter(|&seq| seq <= to)
        {
            from = seq + 1;
            if let Some(record) = self.log.read(seq, usize::MAX)?.map(OwnedRecord::from) {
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
