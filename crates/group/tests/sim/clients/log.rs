//! A stream with limits, TTLs, purges and deletions.

use std::collections::BTreeMap;

use gannet_schema::{MessageDeleteRequest, PurgeRequest, Reply, StreamConfig};
use gannet_stream::Call;

use super::publisher::{Publisher, Sent};
use super::{Ask, Asking, Contents, Used, Workload};
use crate::host::Answer;

/// It names only sequences that were in use when it was made, so it means the same whenever it is carried out.
#[derive(Clone, Copy)]
enum Removal {
    Delete(u64),
    Purge { below: u64, subject: Option<u8> },
}

impl Removal {
    fn covers(self, seq: u64, sent: Sent) -> bool {
        match self {
            Self::Delete(deleted) => seq == deleted,
            Self::Purge { below, subject } => {
                seq < below && subject.is_none_or(|subject| subject == sent.subject)
            }
        }
    }
}

pub struct Log {
    publisher: Publisher,
    config: StreamConfig,
    /// By the number of the request, with whether it was acknowledged.
    removals: BTreeMap<u64, (Removal, bool)>,
}

impl Log {
    pub fn new(publisher: Publisher, config: StreamConfig) -> Self {
        Self { publisher, config, removals: BTreeMap::new() }
    }

    /// Whether it and the messages behind it are more than the stream holds.
    fn is_beyond_a_limit(&self, seq: u64) -> bool {
        let (later, own) =
            (self.publisher.stored.range(seq..).map(|(_, sent)| sent), self.publisher.stored[&seq]);
        let exceeds = |limit: i64, amount: &dyn Fn(&Sent) -> u64| {
            limit > 0 && later.clone().map(amount).sum::<u64>() > limit as u64
        };
        exceeds(self.config.max_msgs, &|_| 1)
            || exceeds(self.config.max_bytes, &|sent| sent.stored_len())
            || exceeds(self.config.max_msgs_per_subject, &|sent| (sent.subject == own.subject).into())
    }
}

impl Workload for Log {
    fn ask(&mut self, asking: Asking<'_>) -> Option<Ask> {
        let (rng, stored) = (&mut *asking.rng, &self.publisher.stored);
        let (Some(&seq), false, chance @ 0..5) =
            (rng.choice(stored.keys()), asking.is_finishing, rng.u32(..80))
        else {
            return self.publisher.ask(asking);
        };
        let (removal, ask) = if chance == 0 {
            let (below, subject) = (seq + 1, rng.bool().then(|| rng.u8(..4)));
            let filter = subject.map_or(String::new(), |subject| format!("s.{subject}"));
            let purge = Call::Purge(PurgeRequest { seq: below, filter, keep: 0 });
            (Removal::Purge { below, subject }, Ask::Call(Reply::StreamPurge, purge))
        } else {
            let delete = Call::DeleteMessage(MessageDeleteRequest { seq, no_erase: chance > 1 });
            (Removal::Delete(seq), Ask::Call(Reply::MessageDelete, delete))
        };
        self.removals.insert(asking.number, (removal, false));
        Some(ask)
    }

    fn hear(&mut self, answer: &Answer, _: u64, _: u64) {
        match self.removals.get_mut(&answer.number) {
            Some((_, is_acknowledged)) => *is_acknowledged = !answer.is_refusal,
            None => self.publisher.hear(answer),
        }
    }

    fn is_done(&self) -> bool {
        self.publisher.is_done()
    }

    fn check(&self, contents: &Contents, used: &Used) {
        let stored = &self.publisher.stored;
        let removals_of =
            |seq| self.removals.values().filter(move |(removal, _)| removal.covers(seq, stored[&seq]));
        self.publisher.check(contents, used, |seq| {
            removals_of(seq).next().is_some() || self.is_beyond_a_limit(seq) || stored[&seq].expires
        });
        for &seq in contents.keys().filter(|seq| stored.contains_key(seq)) {
            assert!(
                removals_of(seq).all(|(_, is_acknowledged)| !is_acknowledged),
                "removed message {seq} is back"
            );
        }
    }
}
