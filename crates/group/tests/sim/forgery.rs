//! Changes letters on their way, mostly so little that they still get past the first checks.

use fastrand::Rng;
use gannet_store::{GroupId, encode, record};

use crate::plan::pick;
use crate::wire::{Blob, Entry, Kind, Mark, Note, OpenLetter};

const KINDS: [Kind; 9] = [
    Kind::Append,
    Kind::Appended,
    Kind::Heartbeat,
    Kind::HeartbeatAnswer,
    Kind::PreVote,
    Kind::PreVoteAnswer,
    Kind::Vote,
    Kind::VoteAnswer,
    Kind::TakeOver,
];

pub struct Forger {
    /// One letter in so many is changed, and one entry in so many.
    odds: [u32; 2],
    seed: u64,
    /// Earlier letters, whose notes come again from other senders.
    seen: Vec<OpenLetter>,
}

impl Forger {
    pub fn new(seed: u64) -> Self {
        let odds = pick(&mut Rng::with_seed(seed), &[[12, 1000], [100, 30], [1000, 6]]);
        Self { odds, seed, seen: Vec::new() }
    }

    /// What to send in the letter's place.
    pub fn tamper(&mut self, group: GroupId, mut letter: OpenLetter, rng: &mut Rng) -> Vec<u8> {
        self.seen.push(letter.clone());
        match &mut letter.note {
            Note::Raft(note) => note.entries.iter_mut().for_each(|entry| self.poison(group, entry)),
            Note::Piece { end: Some((_, summary)), .. } if rng.bool() => scramble(summary, rng),
            Note::Piece { records, .. } | Note::Lent { records, .. } if rng.bool() => {
                alter_records(records, group, rng)
            }
            _ => {}
        }
        if rng.u32(..self.odds[0]) != 0 {
            return encode(&letter);
        }
        for _ in 0..rng.u32(1..4) {
            let other = &self.seen[rng.usize(..self.seen.len())];
            match rng.u32(..40) {
                0 => nudge(&mut letter.era, rng),
                1 => letter.from ^= rng.u64(..4),
                2..6 => nudge(&mut letter.term, rng),
                6..12 => letter.note = other.note.clone(),
                12..16 => letter.note = invent(&letter, rng),
                _ => alter(&mut letter.note, [letter.from, letter.to, other.from], rng),
            }
        }
        log::trace!("forged: {letter:x?}");
        let mut bytes = Blob(encode(&letter).into());
        if rng.u32(..10) == 0 {
            scramble(&mut bytes, rng);
        }
        bytes.0.into()
    }

    /// Gives every follower the same false entry, so that it is committed and a later leader acts on it.
    fn poison(&self, group: GroupId, entry: &mut Entry) {
        let rng = &mut Rng::with_seed(self.seed ^ (entry.term << 40) ^ (entry.index << 20));
        if entry.kind != 0 || entry.control.0.is_empty() || rng.u32(..self.odds[1]) != 0 {
            return;
        }
        match rng.u32(..4) {
            0 => scramble(&mut entry.control, rng),
            1 => alter_records(&mut entry.bulk, group, rng),
            _ => entry.control.0 = [&entry.control.0[..], &invent_operation(rng)].concat().into(),
        }
    }
}

fn some_number(rng: &mut Rng) -> u64 {
    match rng.u32(..4) {
        0 => pick(rng, &[1 << 32, (1 << 62) - 1, (1 << 63) - 1, u64::MAX - 1, u64::MAX]),
        1 => rng.u64(..2),
        _ => rng.u64(..30),
    }
}

/// One of a stream's operations, as the numbers that it is encoded in. `None` stands for any number.
fn invent_operation(rng: &mut Rng) -> Vec<u8> {
    let (any, consumer) = (None, Some(1));
    let numbers = match rng.u32(..10) {
        0 => vec![Some(1), any, any],
        1 => vec![Some(2), Some(0), any],
        2 => vec![Some(3), any, Some(rng.u64(..2))],
        3 => vec![Some(pick(rng, &[5, 9])), any],
        // A reset, with two places, an unacknowledged delivery, three sets of one, and a sequence.
        4 | 5 => {
            [&[Some(7), consumer][..], &[any; 4], &[Some(1)], &[any; 4], &[Some(1), any].repeat(3), &[any]]
                .concat()
        }
        _ => {
            let step = rng.usize(..7);
            [vec![Some(6), consumer, Some(step as u64)], vec![any; [3, 3, 2, 1, 1, 2, 1][step]]].concat()
        }
    };
    numbers.into_iter().flat_map(|number| encode(&number.unwrap_or_else(|| some_number(rng)))).collect()
}

/// The checksums hold.
fn alter_records(records: &mut Blob, group: GroupId, rng: &mut Rng) {
    const HEADERS: [&[u8]; 4] =
        [b"", b"\r\n:", b"NATS/1.0\r\nNats-TTL: 1\r\n\r\n", b"NATS/1.0\r\nNats-Rollup: all\r\n\r\n"];
    let mut altered = Vec::new();
    for mut record in record::scan(&records.0, group).map(|(_, found)| found.record) {
        match rng.u32(..8) {
            0 => nudge(&mut record.seq, rng),
            1 => record.time = pick(rng, &[i64::MIN, -1, 0, i64::MAX]),
            2 => record.subject = pick(rng, &[&b""[..], b">", b"s.*", b"..", b"s.0", b"\xff \r\n"]),
            3 => record.headers = pick(rng, &HEADERS),
            4 => record.payload = b"",
            _ => {}
        }
        record.encode(group, &mut altered);
    }
    records.0 = altered.into();
}

fn nudge(number: &mut u64, rng: &mut Rng) {
    *number = match rng.u32(..16) {
        0 => pick(rng, &[(1 << 60) - 1, 1 << 60, 1 << 62, u64::MAX]),
        1 | 2 => rng.u64(..3),
        3..6 => rng.u64(..=*number),
        6..10 => number.saturating_sub(rng.u64(1..4)),
        _ => number.saturating_add(rng.u64(1..4)),
    };
}

fn nudge_one<const N: usize>(numbers: [&mut u64; N], rng: &mut Rng) {
    nudge(numbers[rng.usize(..N)], rng);
}

fn scramble(blob: &mut Blob, rng: &mut Rng) {
    let mut bytes = blob.0.to_vec();
    let place = rng.usize(..=bytes.len());
    match (rng.u32(..6), bytes.get_mut(place)) {
        (0, _) => bytes.truncate(place),
        // Makes a huge number of a small one.
        (1, _) => drop(bytes.splice(place..place, vec![0xff; rng.usize(1..10)])),
        (2, Some(_)) => drop(bytes.splice(place..=place, encode(&some_number(rng)))),
        (3, Some(byte)) => *byte = rng.u8(..16),
        (_, Some(byte)) => *byte ^= 1 << rng.u32(..8),
        (_, None) => bytes.push(rng.u8(..)),
    }
    blob.0 = bytes.into();
}

fn invent(letter: &OpenLetter, rng: &mut Rng) -> Note {
    let (mut index, term) = match &letter.note {
        Note::Raft(note) => (note.index.max(note.commit), rng.u64(..=letter.term)),
        _ => (rng.u64(..50), letter.term),
    };
    nudge(&mut index, rng);
    let seqs = vec![rng.u64(..20), index];
    match rng.u32(..8) {
        0 => Note::Resigned,
        1 => Note::Here { is_outside: rng.bool() },
        2 => Note::Dismissed { applied: index },
        3 | 4 => Note::Behind { index, term },
        5 => Note::Want { after: rng.u64(..20), applied: (index, term) },
        6 => Note::Borrow { round: 1, seqs },
        _ => Note::Lent {
            round: 1,
            applied: index,
            records: Blob::default(),
            removed: seqs.clone(),
            damaged: seqs,
        },
    }
}

fn alter(note: &mut Note, members: [u64; 3], rng: &mut Rng) {
    match note {
        Note::Raft(note) => match (rng.u32(..12), rng.choice(&mut note.entries)) {
            (0 | 1, _) => note.kind = pick(rng, &KINDS),
            (2, _) => note.refusal = note.refusal.xor(Some(rng.u64(..=note.index))),
            (3, _) => {
                note.context =
                    Blob(pick(rng, &[&b"CampaignTransfer"[..], &[1, 0, 0, 0, 0, 0, 0, 0], b""]).into())
            }
            (4..8, Some(entry)) => alter_entry(entry, members, rng),
            _ => nudge_one(
                [
                    &mut note.index,
                    &mut note.log_term,
                    &mut note.commit,
                    &mut note.commit_term,
                    &mut note.spread,
                ],
                rng,
            ),
        },
        Note::Resigned | Note::Here { .. } => *note = Note::Here { is_outside: rng.bool() },
        Note::Dismissed { applied } => nudge(applied, rng),
        Note::Behind { index, term } => nudge_one([index, term], rng),
        Note::Want { after, applied } => nudge_one([after, &mut applied.0, &mut applied.1], rng),
        Note::Piece { records, end, .. } => match (rng.u32(..4), end) {
            (0 | 1, Some((mark, _))) => alter_mark(mark, members, rng),
            (2, Some((_, summary))) => scramble(summary, rng),
            _ => scramble(records, rng),
        },
        Note::Borrow { seqs, .. } => seqs.iter_mut().for_each(|seq| nudge(seq, rng)),
        Note::Lent { records, removed, damaged, .. } => {
            scramble(records, rng);
            rng.choice([removed, damaged]).unwrap().extend(0..rng.u64(..200));
        }
    }
}

fn alter_entry(entry: &mut Entry, members: [u64; 3], rng: &mut Rng) {
    match rng.u32(..6) {
        0 => nudge_one([&mut entry.term, &mut entry.index], rng),
        1 => scramble(&mut entry.bulk, rng),
        2 | 3 => scramble(&mut entry.control, rng),
        _ => {
            let (change, role) = (1u8, pick(rng, &[None, Some(0u8), Some(1)]));
            (entry.kind, entry.control) =
                (1, Blob(encode(&(change, pick(rng, &members), role, rng.u64(..4))).into()));
        }
    }
}

fn alter_mark(mark: &mut Mark, members: [u64; 3], rng: &mut Rng) {
    match rng.u32(..4) {
        0 => (mark.voters, mark.learners) = (vec![pick(rng, &members)], vec![pick(rng, &members)]),
        1 => std::mem::swap(&mut mark.voters, &mut mark.learners),
        _ => nudge_one([&mut mark.index, &mut mark.term, &mut mark.revision], rng),
    }
}
