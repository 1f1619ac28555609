//! Finds the few subjects that match a wildcard filter among many, without visiting them all.
//!
//! Devices subscribe alike: `site/17/#`, `site/18/#`. So for each shape of filter that is used often, the
//! subjects are sorted by a hash of their tokens at that shape's literal places.

use std::hash::{BuildHasher, Hasher};
use std::io;

use foldhash::fast::RandomState;
use gannet_store::{MessageLog, SubjectIndex};
use gannet_subject::tokens;

/// Fewer messages than this are quick to walk over.
const FEW: u64 = 2048;
/// Each takes 16 bytes for a subject.
const MOST_SHAPES: usize = 4;
/// Sorting costs about as much as so many walks, and is done once that much has been spent on them.
const WALKS_PER_SORT: u64 = 8;

/// For a stream with one message for each subject.
#[derive(Default)]
pub(super) struct Directory {
    /// The one used last comes first.
    shapes: Vec<Shape>,
    hasher: RandomState,
}

#[derive(Default)]
struct Shape {
    /// A bit for each of a filter's first tokens that is no wildcard.
    literals: u64,
    /// Hashes and sequences.
    sorted: Vec<(u64, u64)>,
    /// The stream's last sequence when it was sorted.
    through: u64,
    /// The messages that have had to be walked over since.
    walked: u64,
}

fn hash(hasher: &RandomState, literals: u64, subject: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    let places = tokens(subject).zip(0..u64::BITS - literals.leading_zeros());
    places.filter(|(_, place)| literals >> place & 1 == 1).for_each(|(token, _)| state.write(token));
    state.finish()
}

impl Directory {
    /// The sequences of the messages that match, in order, up to the sequence that is given with them. The
    /// caller walks over the rest.
    pub fn look_up(&mut self, log: &mut MessageLog, filters: &[String]) -> io::Result<(Vec<u64>, u64)> {
        if log.count() < FEW || !filters.iter().any(|filter| gannet_subject::has_wildcards(filter.as_bytes()))
        {
            return Ok((Vec::new(), 0));
        }
        let (mut seqs, mut through) = (Vec::new(), u64::MAX);
        for filter in filters.iter().map(String::as_bytes) {
            if !gannet_subject::has_wildcards(filter) {
                seqs.extend(log.subjects().find(filter).map(|id| log.subjects().tally(id).last));
                continue;
            }
            let (candidates, sorted_through) = self.candidates(log, filter);
            if candidates.len() as u64 > FEW {
                return Ok((Vec::new(), 0));
            }
            for &(_, seq) in candidates {
                let subject = log.locate(seq)?.map(|found| log.subjects().name(found.subject));
                seqs.extend(subject.filter(|subject| gannet_subject::matches(filter, subject)).map(|_| seq));
            }
            through = through.min(sorted_through);
        }
        seqs.retain(|&seq| seq <= through);
        seqs.sort_unstable();
        seqs.dedup();
        Ok((seqs, through))
    }

    fn candidates(&mut self, log: &MessageLog, filter: &[u8]) -> (&[(u64, u64)], u64) {
        let places = tokens(filter).zip(0..u64::BITS).filter(|(token, _)| !matches!(*token, b"*" | b">"));
        let literals = places.fold(0, |bits, (_, place)| bits | 1 << place);
        let known = self.shapes.iter().position(|shape| shape.literals == literals);
        let shape = known.map_or(Shape { literals, ..Shape::default() }, |place| self.shapes.remove(place));
        self.shapes.insert(0, shape);
        self.shapes.truncate(MOST_SHAPES);

        let (shape, hasher) = (&mut self.shapes[0], &self.hasher);
        shape.walked += log.count_from(shape.through + 1);
        if shape.walked > WALKS_PER_SORT * log.count() {
            shape.sorted = log
                .subjects()
                .iter()
                .map(|(_, name, tally)| (hash(hasher, literals, name), tally.last))
                .collect();
            shape.sorted.sort_unstable_by_key(|&(hash, _)| hash);
            (shape.through, shape.walked) = (log.last_seq(), 0);
        }
        let wanted = hash(hasher, literals, filter);
        let from = &shape.sorted[shape.sorted.partition_point(|&(hash, _)| hash < wanted)..];
        (&from[..from.partition_point(|&(hash, _)| hash == wanted)], shape.through)
    }
}
