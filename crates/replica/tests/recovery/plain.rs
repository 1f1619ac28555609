//! The plain model of a stream, and its comparison with a message log.

use std::collections::BTreeMap;

use fastrand::Rng;
use gannet_store::record::{self, Record};
use gannet_store::{Filter, GroupId, Located, MessageLog, SubjectIndex};

use crate::server::Command;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub seq: u64,
    pub time: i64,
    pub subject: String,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

/// What a message's payload starts and ends with, and no other's holds.
pub fn marker(group: GroupId, seq: u64) -> String {
    format!("<{:x}:{seq}>", group.0)
}

impl Message {
    pub fn new(group: GroupId, seq: u64, filler: usize, rng: &mut Rng) -> Self {
        let marker = marker(group, seq);
        let kinds = if rng.bool() { 3 } else { 40 };
        Self {
            seq,
            time: (seq / 3 * 10) as i64,
            subject: format!("{}.{}", ["a", "b"][rng.usize(..2)], rng.usize(..kinds)),
            headers: b"NATS/1.0\r\n\r\n".repeat(rng.usize(..2)),
            payload: [marker.as_bytes(), &vec![rng.u8(..); filler], marker.as_bytes()].concat(),
        }
    }

    pub fn record(&self) -> Record<'_> {
        let Self { seq, time, subject, headers, payload } = self;
        Record { seq: *seq, time: *time, subject: subject.as_bytes(), headers, payload }
    }

    pub fn len(&self) -> usize {
        record::stored_len(self.subject.as_bytes(), &self.headers, &self.payload)
    }
}

#[derive(Clone, Default)]
pub struct Plain {
    pub messages: BTreeMap<u64, Message>,
    pub last_seq: u64,
    pub is_deleted: bool,
}

const FILTERS: [&[&str]; 7] =
    [&[], &["a.0"], &["a.1", "b.2", "b.17"], &["a.*"], &["*.1", "b.0"], &["b.>", "a.2"], &["none"]];

fn matches(filters: &[&str], subject: &str) -> bool {
    let fits = |(want, has): (&str, &str)| want == has || want == "*" || want == ">";
    filters.is_empty() || filters.iter().any(|filter| filter.split('.').zip(subject.split('.')).all(fits))
}

fn seq_of(found: std::io::Result<Option<Located>>) -> Option<u64> {
    found.unwrap().map(|message| message.seq)
}

impl Plain {
    pub fn apply(&mut self, command: Command, messages: Vec<Message>) {
        match command {
            Command::Publish { last_seq } => {
                self.messages.extend(messages.into_iter().map(|message| (message.seq, message)));
                self.last_seq = last_seq;
            }
            Command::Remove { first, last, step } => {
                (first..=last).step_by(step).for_each(|seq| drop(self.messages.remove(&seq)));
            }
            Command::Compress(_) => {}
            Command::Clear => self.messages.clear(),
            Command::Erase(seq) => drop(self.messages.remove(&seq)),
            Command::DeleteGroup => self.is_deleted = true,
        }
    }

    /// Asserts that the log holds exactly these messages, and that its searches find them.
    pub fn compare(&self, log: &mut MessageLog, rng: &mut Rng) {
        assert!(log.seqs().eq(self.messages.keys().copied()), "the sequences differ");
        let counted = |message: &Message| match log.is_in_memory() {
            true => 16 + message.subject.len() + message.headers.len() + message.payload.len(),
            false => message.len(),
        };
        let bytes = self.messages.values().map(|message| counted(message) as u64).sum();
        assert_eq!((log.count(), log.bytes()), (self.messages.len() as u64, bytes));
        assert_eq!((log.first_seq(), log.last_seq()), (self.messages.keys().next().copied(), self.last_seq));
        for _ in 0..4 {
            self.compare_searches(log, rng);
        }
        self.compare_subjects(log, rng);
        let ahead = [0, 5, usize::MAX][rng.usize(..3)];
        for (&seq, message) in &self.messages {
            assert!(log.read(seq, ahead).unwrap() == Some(message.record()), "message {seq} differs");
        }
        assert_eq!(log.take_lost(), [0; 0]);
    }

    fn compare_searches(&self, log: &mut MessageLog, rng: &mut Rng) {
        let near = rng.choice(self.messages.keys()).map_or(1, |seq| seq + rng.u64(..3) - 1);
        let seq = [0, near, near, near, rng.u64(..self.last_seq + 3), u64::MAX][rng.usize(..6)];
        let (after, before) = (self.messages.range(seq..), self.messages.range(..=seq).rev());
        assert_eq!(log.contains(seq), self.messages.contains_key(&seq));
        assert_eq!(log.next_seq(seq), after.clone().next().map(|(&seq, _)| seq));
        assert_eq!(log.previous_seq(seq), before.clone().next().map(|(&seq, _)| seq));
        assert_eq!(log.count_from(seq), after.clone().count() as u64);

        let filters = FILTERS[rng.usize(..FILTERS.len())];
        let filter = Filter::new(filters);
        let wanted = |(&seq, message): (&u64, &Message)| matches(filters, &message.subject).then_some(seq);
        assert_eq!(seq_of(log.next_matching(seq, &filter)), after.clone().find_map(wanted));
        assert_eq!(seq_of(log.previous_matching(seq, &filter)), before.clone().find_map(wanted));
        assert_eq!(log.count_matching(seq, &filter).unwrap(), after.filter_map(wanted).count() as u64);
        let tallied: u64 = log.matching(&filter).map(|(.., tally)| tally.count).sum();
        assert_eq!(tallied, self.messages.iter().filter_map(wanted).count() as u64);

        let time = (near / 3 * 10) as i64 + rng.i64(-1..=1);
        let since = self.messages.values().find(|message| message.time >= time);
        assert_eq!(log.first_since(time).unwrap(), since.map(|message| message.seq));
    }

    fn compare_subjects(&self, log: &mut MessageLog, rng: &mut Rng) {
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for message in self.messages.values() {
            subjects.entry(message.subject.as_bytes()).or_default().push(message.seq);
        }
        assert_eq!((log.subjects().count(), log.subjects().iter().count()), (subjects.len(), subjects.len()));
        for (subject, seqs) in subjects {
            let id = log.subjects().find(subject).unwrap();
            let (tally, first, last) = (log.subjects().tally(id), seqs[0], seqs[seqs.len() - 1]);
            assert_eq!((log.subjects().name(id), tally.count), (subject, seqs.len() as u64));
            assert!(
                tally.first <= first && tally.last >= last && (!tally.last_is_exact || tally.last == last)
            );
            // Only sometimes, since a search tightens the tally.
            match rng.u32(..12) {
                0 => assert_eq!(seq_of(log.first_of(id)), Some(first)),
                1 => assert_eq!(seq_of(log.last_of(id)), Some(last)),
                2 => assert_eq!(log.last_seq_of(id).unwrap(), Some(last)),
                _ => {}
            }
        }
    }
}
