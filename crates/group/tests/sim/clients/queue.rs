//! A work queue or an interest stream, whose workers wait for the confirmation of their acks.

use std::collections::{BTreeMap, BTreeSet};

use gannet_schema::{ConsumerRequest, MILLISECOND, Reply, Retention, parse};
use gannet_stream::Call;
use serde_json::json;

use super::publisher::Publisher;
use super::{Ask, Asking, Contents, Used, Workload};
use crate::host::Answer;

const ACK_WAIT: i64 = 150 * MILLISECOND;

/// When an ack was confirmed: by the leader of which term, and before which request.
#[derive(Clone, Copy)]
struct Confirmation {
    term: u64,
    next_number: u64,
}

pub struct Queue {
    publisher: Publisher,
    creations: BTreeSet<u64>,
    has_consumer: bool,
    retention: Retention,
    /// The sequence of each ack, by the number of the request.
    acks: BTreeMap<u64, u64>,
    /// These three are by sequence.
    delivered: Contents,
    ack_subjects: BTreeMap<u64, String>,
    confirmed: BTreeMap<u64, Confirmation>,
}

impl Queue {
    pub fn new(publisher: Publisher, retention: Retention) -> Self {
        let (creations, acks, delivered, ack_subjects, confirmed) = Default::default();
        Self {
            publisher,
            creations,
            has_consumer: false,
            retention,
            acks,
            delivered,
            ack_subjects,
            confirmed,
        }
    }

    fn take_delivery(&mut self, answer: &Answer, term: u64) {
        let seq: u64 = answer.ack_subject.rsplit('.').nth(3).unwrap().parse().unwrap();
        // An earlier leader's delivery to an earlier pull may as well have been slow on its way.
        let is_too_late =
            |confirmed: &Confirmation| term >= confirmed.term || answer.number >= confirmed.next_number;
        match self.confirmed.get(&seq) {
            Some(confirmed) => {
                assert!(!is_too_late(confirmed), "message {seq} is delivered after its confirmed ack")
            }
            None => _ = self.ack_subjects.insert(seq, answer.ack_subject.clone()),
        }
        let first = self.delivered.entry(seq).or_insert_with(|| answer.payload.clone());
        assert!(*first == answer.payload, "two messages were delivered as {seq}");
    }
}

impl Workload for Queue {
    fn ask(&mut self, asking: Asking<'_>) -> Option<Ask> {
        let rng = &mut *asking.rng;
        let would_be_kept = self.has_consumer || self.retention != Retention::Interest;
        match rng.u32(..5) {
            0 | 1 if would_be_kept && !self.publisher.is_done() => self.publisher.ask(asking),
            _ if !self.has_consumer => {
                self.creations.insert(asking.number);
                let config =
                    json!({"name": "C", "durable_name": "C", "ack_policy": "explicit", "ack_wait": ACK_WAIT});
                let config = parse(config.to_string().as_bytes(), true).unwrap();
                let request = ConsumerRequest {
                    stream_name: "S".into(),
                    config,
                    action: Default::default(),
                    pedantic: false,
                };
                Some(Ask::Call(
                    Reply::ConsumerCreate,
                    Call::PutConsumer { request: request.into(), identity: String::new(), reader: None },
                ))
            }
            chance => match rng.choice(&self.ack_subjects).filter(|_| chance != 2) {
                Some((&seq, subject)) => {
                    self.acks.insert(asking.number, seq);
                    Some(Ask::Ack(subject.clone()))
                }
                None => Some(Ask::Pull(json!({"batch": rng.u32(1..6), "expires": 3 * ACK_WAIT}).to_string())),
            },
        }
    }

    fn hear(&mut self, answer: &Answer, term: u64, next_number: u64) {
        if self.creations.contains(&answer.number) {
            self.has_consumer |= !answer.is_refusal;
        } else if let Some(&seq) = self.acks.get(&answer.number).filter(|_| !answer.is_refusal) {
            self.ack_subjects.remove(&seq);
            self.confirmed.entry(seq).or_insert(Confirmation { term, next_number });
        } else if !answer.ack_subject.is_empty() {
            self.take_delivery(answer, term);
        } else {
            self.publisher.hear(answer);
        }
    }

    fn overhear(&mut self, answer: &Answer) {
        self.has_consumer |= self.creations.contains(&answer.number) && !answer.is_refusal;
        if !answer.ack_subject.is_empty() {
            self.ack_subjects.insert(answer.number % 8, answer.ack_subject.clone());
        }
    }

    /// A message that is lost is never delivered, so this is not true before each has been.
    fn is_done(&self) -> bool {
        self.publisher.is_done()
            && self.ack_subjects.is_empty()
            && self.publisher.stored.keys().all(|seq| self.confirmed.contains_key(seq))
    }

    fn check(&self, contents: &Contents, used: &Used) {
        self.publisher.check(&self.delivered, used, |_| false);
        assert!(
            self.confirmed.keys().all(|seq| !contents.contains_key(seq)),
            "a message outlives its confirmed ack"
        );
    }
}
