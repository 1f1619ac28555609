//! Publishes with ids, and repeats each until it is acknowledged. So it ends up knowing every sequence.

use std::collections::{BTreeMap, BTreeSet};

use gannet_store::record::stored_len;

use super::{Ask, Asking, Contents, Used, json_of};
use crate::host::Answer;

/// Its id is the number of the request that first sent it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sent {
    id: u64,
    pub subject: u8,
    filler: usize,
    pub expires: bool,
}

impl Sent {
    fn parts(self) -> (String, String, Vec<u8>) {
        let ttl = if self.expires { "Nats-TTL: 2\r\n" } else { "" };
        let headers = format!("NATS/1.0\r\nNats-Msg-Id: {}\r\n{ttl}\r\n", self.id);
        (format!("s.{}", self.subject), headers, self.payload())
    }

    pub fn payload(self) -> Vec<u8> {
        [self.id.to_string().into_bytes(), vec![b'a' + (self.id % 26) as u8; self.filler]].concat()
    }

    pub fn stored_len(self) -> u64 {
        let (subject, headers, payload) = self.parts();
        stored_len(subject.as_bytes(), headers.as_bytes(), &payload) as u64
    }
}

pub struct Publisher {
    largest_payload: usize,
    sets_ttls: bool,
    /// The stream may hold messages of an earlier era.
    inherits: bool,
    /// By the number of the request.
    sent: BTreeMap<u64, Sent>,
    unacknowledged: BTreeSet<u64>,
    seqs: BTreeMap<u64, u64>,
    /// By sequence.
    pub stored: BTreeMap<u64, Sent>,
    has_sent_since_faults: bool,
}

impl Publisher {
    pub fn new(largest_payload: usize, sets_ttls: bool, inherits: bool) -> Self {
        let (sent, unacknowledged, seqs, stored) = Default::default();
        Self {
            largest_payload,
            sets_ttls,
            inherits,
            sent,
            unacknowledged,
            seqs,
            stored,
            has_sent_since_faults: false,
        }
    }

    pub fn ask(&mut self, Asking { number, is_finishing, rng }: Asking<'_>) -> Option<Ask> {
        let has_sent_the_last = std::mem::replace(&mut self.has_sent_since_faults, is_finishing);
        let again = match rng.u32(..10) {
            _ if has_sent_the_last => Some(*rng.choice(&self.unacknowledged)?),
            _ if is_finishing => None,
            0 => rng.choice(self.sent.keys()).copied(),
            1 | 2 => rng.choice(&self.unacknowledged).copied(),
            _ => None,
        };
        let sent = again.map(|earlier| self.sent[&earlier]).unwrap_or_else(|| {
            self.unacknowledged.insert(number);
            let (filler, expires) =
                (rng.usize(..=self.largest_payload), self.sets_ttls && !is_finishing && rng.bool());
            Sent { id: number, subject: rng.u8(..4), filler, expires }
        });
        self.sent.insert(number, sent);
        let (subject, headers, payload) = sent.parts();
        Some(Ask::Publish { subject, headers, payload })
    }

    pub fn hear(&mut self, answer: &Answer) {
        let Some(&sent) = self.sent.get(&answer.number).filter(|_| !answer.is_refusal) else { return };
        let seq = json_of(answer)["seq"].as_u64().unwrap();
        self.unacknowledged.remove(&sent.id);
        let first = *self.seqs.entry(sent.id).or_insert(seq);
        assert!(first == seq, "one id was acknowledged as message {first} and as {seq}");
        assert!(*self.stored.entry(seq).or_insert(sent) == sent, "two messages were acknowledged as {seq}");
    }

    pub fn is_done(&self) -> bool {
        self.has_sent_since_faults && self.unacknowledged.is_empty()
    }

    /// Each message is there as it was sent unless it `may_be_gone`, and none is there twice.
    pub fn check(
        &self,
        contents: &Contents,
        &Used { last_seq, ref forgone }: &Used,
        may_be_gone: impl Fn(u64) -> bool,
    ) {
        for (&seq, sent) in &self.stored {
            match contents.get(&seq) {
                Some(payload) => {
                    assert!(*payload == sent.payload(), "acknowledged message {seq} has changed")
                }
                None => assert!(seq <= last_seq && may_be_gone(seq), "acknowledged message {seq} is lost"),
            }
        }
        let first = if self.inherits { *self.stored.keys().next().unwrap() } else { 1 };
        let seqs = (first..=last_seq).filter(|seq| !forgone.contains(seq));
        assert!(self.stored.keys().copied().eq(seqs), "a message was stored twice, or invented");
    }
}
