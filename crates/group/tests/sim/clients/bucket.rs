//! A key-value bucket, whose history must be linearizable.
//!
//! Revisions put each key's writes in one order, so no search is needed. It is enough that no operation
//! sees or makes a revision below one that was seen before it began, that a revision has one value, and
//! that nothing lies between a compare-and-set and the revision that it expected.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use gannet_schema::{MessageGetRequest, Reply};
use gannet_stream::Call;

use super::{Ask, Asking, Contents, Used, Workload, json_of};
use crate::host::Answer;

const KEYS: usize = 3;
const NO_MESSAGE_FOUND: u64 = 10037;
const WRONG_LAST_SEQUENCE: u64 = 10071;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Put,
    CompareAndSet(u64),
}

/// A write's value is the number of its request.
#[derive(Clone, Copy)]
struct Operation {
    key: usize,
    action: Action,
    /// The key's latest revision that anyone had seen when it began.
    floor: u64,
    is_finishing: bool,
}

#[derive(Default)]
pub struct Bucket {
    /// It may hold values of an earlier era.
    inherits: bool,
    operations: BTreeMap<u64, Operation>,
    /// Those of each key that anyone has seen.
    revisions: [BTreeSet<u64>; KEYS],
    /// The value of each revision, and the revision of each value.
    values: BTreeMap<u64, u64>,
    written: BTreeMap<u64, u64>,
    refused: BTreeSet<u64>,
    has_read_since_faults: bool,
    has_written_since_faults: bool,
}

impl Bucket {
    pub fn new(inherits: bool) -> Self {
        Self { inherits, ..Self::default() }
    }

    fn latest(&self, key: usize) -> u64 {
        self.revisions[key].last().map_or(0, |&revision| revision)
    }

    fn see(&mut self, Operation { key, floor, .. }: Operation, revision: u64) {
        assert!(revision >= floor, "a stale read: key {key} is at {revision} after {floor} was acknowledged");
        self.revisions[key].insert(revision);
    }

    fn see_value(&mut self, key: usize, revision: u64, value: u64) {
        assert!(
            *self.values.entry(revision).or_insert(value) == value,
            "two values were acknowledged as {revision}"
        );
        assert!(
            *self.written.entry(value).or_insert(revision) == revision,
            "value {value} was written twice"
        );
        let Some(write) = self.operations.get(&value) else {
            return assert!(self.inherits, "a value was invented");
        };
        assert!(
            write.key == key && revision > write.floor,
            "revision {revision} lies before an acknowledged one"
        );
    }
}

fn value_of(payload: &[u8]) -> u64 {
    str::from_utf8(payload).unwrap().parse().unwrap()
}

impl Workload for Bucket {
    fn ask(&mut self, Asking { number, is_finishing, rng }: Asking<'_>) -> Option<Ask> {
        let key = rng.usize(..KEYS);
        let (floor, subject) = (self.latest(key), format!("s.{key}"));
        let action = crate::plan::pick(
            rng,
            &[
                Action::Get,
                Action::Get,
                Action::Put,
                Action::CompareAndSet(floor),
                Action::CompareAndSet(floor),
            ],
        );
        self.operations.insert(number, Operation { key, action, floor, is_finishing });
        let headers = match action {
            Action::Get => {
                let get = MessageGetRequest { last_by_subj: subject, ..Default::default() };
                return Some(Ask::Call(Reply::MessageGet, Call::Get(get.into())));
            }
            Action::Put => String::new(),
            Action::CompareAndSet(expected) => {
                format!("NATS/1.0\r\nNats-Expected-Last-Subject-Sequence: {expected}\r\n\r\n")
            }
        };
        Some(Ask::Publish { subject, headers, payload: number.to_string().into() })
    }

    fn hear(&mut self, answer: &Answer, _: u64, _: u64) {
        let (operation, json) = (self.operations[&answer.number], json_of(answer));
        match (operation.action, json["error"]["err_code"].as_u64()) {
            (Action::Get, None) => {
                let revision = json["message"]["seq"].as_u64().unwrap();
                let value =
                    base64::prelude::BASE64_STANDARD.decode(json["message"]["data"].as_str().unwrap());
                self.see(operation, revision);
                self.see_value(operation.key, revision, value_of(&value.unwrap()));
                self.has_read_since_faults |= operation.is_finishing;
            }
            (_, None) => {
                let revision = json["seq"].as_u64().unwrap();
                self.see(operation, revision);
                self.see_value(operation.key, revision, answer.number);
                self.has_written_since_faults |= operation.is_finishing;
            }
            (Action::Get, Some(NO_MESSAGE_FOUND)) => self.see(operation, 0),
            (Action::CompareAndSet(expected), Some(WRONG_LAST_SEQUENCE)) => {
                let description = json["error"]["description"].as_str().unwrap();
                let revision = value_of(description.rsplit(' ').next().unwrap().as_bytes());
                assert!(revision != expected, "a compare-and-set was refused though its revision was right");
                self.see(operation, revision);
                self.refused.insert(answer.number);
            }
            (_, Some(_)) => {}
        }
    }

    fn is_done(&self) -> bool {
        self.has_read_since_faults && self.has_written_since_faults
    }

    fn check(&self, contents: &Contents, _: &Used) {
        let (mut revisions, mut written) = (self.revisions.clone(), self.written.clone());
        let mut kept = [0; KEYS];
        for (&revision, value) in contents.iter().map(|(revision, payload)| (revision, value_of(payload))) {
            assert!(
                self.values.get(&revision).is_none_or(|&seen| seen == value),
                "acknowledged revision {revision} has changed"
            );
            assert!(*written.entry(value).or_insert(revision) == revision, "value {value} was written twice");
            let seen_in = || self.revisions.iter().position(|seen| seen.contains(&revision));
            if let Some(key) = self.operations.get(&value).map(|write| write.key).or_else(seen_in) {
                revisions[key].insert(revision);
                kept[key] = revision;
            }
        }
        (0..KEYS).for_each(|key| {
            assert!(kept[key] >= self.latest(key), "an acknowledged value of key {key} is lost")
        });
        for (value, &revision) in &written {
            assert!(!self.refused.contains(value), "refused value {value} was written");
            if let Some(&Operation { key, action: Action::CompareAndSet(expected), .. }) =
                self.operations.get(value)
            {
                let before = revisions[key].range(..revision).next_back().map_or(0, |&before| before);
                assert!(
                    before == expected,
                    "revision {revision} expected {expected}, and was acknowledged behind {before}"
                );
            }
        }
    }
}
