//! Finding messages by subject and by time.

use std::io;
use std::ops::{ControlFlow, RangeInclusive};

use super::subjects::MemoryIndex;
use super::{Located, MessageLog, SubjectId, SubjectIndex, Tally};

/// Looking up so many subjects for each search is cheap, and may save reading a segment.
const FEW_LITERALS: usize = 16;

/// A set of subjects.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    literals: Vec<Box<[u8]>>,
    wildcards: Vec<Box<[u8]>>,
}

impl Filter {
    /// The subjects that match any of `filters`. No filter, or an empty one, means all subjects.
    pub fn new(filters: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut set = Self::default();
        for filter in filters {
            match filter.as_ref() {
                b"" | b">" => return Self::default(),
                filter if gannet_subject::has_wildcards(filter) => set.wildcards.push(filter.into()),
                filter => set.literals.push(filter.into()),
            }
        }
        set.literals.sort_unstable();
        set.literals.dedup();
        set
    }

    pub fn is_all(&self) -> bool {
        self.literals.is_empty() && self.wildcards.is_empty()
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        self.is_all()
            || self.literals.binary_search_by(|literal| (**literal).cmp(subject)).is_ok()
            || self.wildcards.iter().any(|filter| gannet_subject::matches(filter, subject))
    }

    /// Whether the subjects can be looked up, rather than searched for.
    fn is_literal(&self) -> bool {
        self.wildcards.is_empty() && !self.literals.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forwards,
    Backwards,
}

impl MessageLog {
    /// The subjects in the filter that have messages, in no order.
    pub fn matching<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = (SubjectId, &'a [u8], Tally)> {
        let looked_up = filter.literals.iter().filter(|_| filter.is_literal()).filter_map(|subject| {
            self.subjects.find(subject).map(|id| (id, &**subject, self.subjects.tally(id)))
        });
        let searched =
            (!filter.is_literal()).then(|| self.subjects.iter().filter(|(_, name, _)| filter.matches(name)));
        looked_up.chain(searched.into_iter().flatten())
    }

    /// The sequences among which the filter's messages lie, as far as that is quick to tell.
    fn span(&self, filter: &Filter) -> RangeInclusive<u64> {
        if !filter.is_literal() {
            return 0..=self.last_seq;
        }
        let (first, last) = self
            .matching(filter)
            .fold((u64::MAX, 0), |(first, last), (.., tally)| (first.min(tally.first), last.max(tally.last)));
        first..=last
    }

    /// Shows `visit` each message in `seqs` whose subject is `wanted`, until it breaks.
    fn walk(
        &mut self,
        seqs: RangeInclusive<u64>,
        direction: Direction,
        wanted: impl Fn(&MemoryIndex, SubjectId) -> bool,
        mut visit: impl FnMut(Located) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let (mut from, mut to) = seqs.into_inner();
        loop {
            let start =
                if direction == Direction::Forwards { self.next_seq(from) } else { self.previous_seq(to) };
            let Some(start) = start.filter(|start| (from..=to).contains(start)) else { return Ok(()) };
            let index = self.segment_index(start);
            if !self.load_table(index)? {
                continue;
            }
            let segment = &self.segments[index];
            let mut places = segment.slot_index(from)..segment.slot_index(to.saturating_add(1));
            let mut judged = None;
            let step = |place: usize| {
                let slot = segment.slots()[place];
                let (_, is_wanted) = *judged.insert(
                    judged
                        .filter(|&(id, _)| id == slot.subject)
                        .unwrap_or_else(|| (slot.subject, wanted(&self.subjects, slot.subject))),
                );
                if is_wanted && segment.live.contains(slot.relative) {
                    visit(self.located(index, place))
                } else {
                    ControlFlow::Continue(())
                }
            };
            let flow = if direction == Direction::Forwards {
                places.try_for_each(step)
            } else {
                places.rev().try_for_each(step)
            };
            match (flow, direction, self.segments.get(index + 1)) {
                (ControlFlow::Break(()), ..) | (_, Direction::Forwards, None) => return Ok(()),
                (_, Direction::Forwards, Some(next)) => from = next.base,
                (_, Direction::Backwards, _) => to = segment.base - 1,
            }
        }
    }

    fn find(
        &mut self,
        seqs: RangeInclusive<u64>,
        direction: Direction,
        wanted: impl Fn(&MemoryIndex, SubjectId) -> bool,
    ) -> io::Result<Option<Located>> {
        let mut found = None;
        self.walk(seqs, direction, wanted, |message| {
            found = Some(message);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    /// The first message in the filter at or behind `seq`.
    pub fn next_matching(&mut self, seq: u64, filter: &Filter) -> io::Result<Option<Located>> {
        let wanted = |index: &MemoryIndex, id: SubjectId| filter.matches(index.name(id));
        // The span takes a look-up for each literal, so as many messages are tried without it first.
        let near = seq..=seq.saturating_add(filter.literals.len() as u64);
        if filter.is_literal()
            && filter.literals.len() > FEW_LITERALS
            && let Some(found) = self.find(near, Direction::Forwards, wanted)?
        {
            return Ok(Some(found));
        }
        let span = self.span(filter);
        self.find(seq.max(*span.start())..=*span.end(), Direction::Forwards, wanted)
    }

    /// The last message in the filter at or before `seq`.
    pub fn previous_matching(&mut self, seq: u64, filter: &Filter) -> io::Result<Option<Located>> {
        let span = self.span(filter);
        self.find(*span.start()..=seq.min(*span.end()), Direction::Backwards, |index, id| {
            filter.matches(index.name(id))
        })
    }

    /// The number of messages in the filter at or behind `seq`.
    pub fn count_matching(&mut self, seq: u64, filter: &Filter) -> io::Result<u64> {
        if filter.is_all() || seq > self.last_seq {
            return Ok(self.count_from(seq));
        }
        let (mut count, mut undecided_through) = (0, 0);
        for (.., tally) in self.matching(filter).filter(|(.., tally)| tally.last >= seq) {
            if tally.first >= seq {
                count += tally.count
            } else {
                undecided_through = tally.last.max(undecided_through)
            }
        }
        let undecided =
            |index: &MemoryIndex, id| index.tally(id).first < seq && filter.matches(index.name(id));
        let before = self.count;
        self.walk(seq..=undecided_through, Direction::Forwards, undecided, |_| {
            count += 1;
            ControlFlow::Continue(())
        })?;
        // Damage that was found on the way has changed the tallies.
        if self.count == before { Ok(count) } else { self.count_matching(seq, filter) }
    }

    /// A subject's oldest message.
    pub fn first_of(&mut self, subject: SubjectId) -> io::Result<Option<Located>> {
        self.end_of(subject, Direction::Forwards)
    }

    /// A subject's newest message.
    pub fn last_of(&mut self, subject: SubjectId) -> io::Result<Option<Located>> {
        self.end_of(subject, Direction::Backwards)
    }

    /// The sequence of a subject's newest message. It seldom needs a table.
    pub fn last_seq_of(&mut self, subject: SubjectId) -> io::Result<Option<u64>> {
        let tally = self.subjects.tally(subject);
        if tally.last_is_exact {
            Ok(Some(tally.last))
        } else {
            Ok(self.last_of(subject)?.map(|message| message.seq))
        }
    }

    /// Searches between the subject's bounds, and tightens them to what it finds.
    fn end_of(&mut self, subject: SubjectId, direction: Direction) -> io::Result<Option<Located>> {
        let tally = self.subjects.tally(subject);
        let first = if tally.count == 1 && tally.last_is_exact { tally.last } else { tally.first };
        let found = match direction {
            Direction::Forwards => self.find_oldest(subject, first, tally.last)?,
            Direction::Backwards => self.find(first..=tally.last, direction, |_, id| id == subject)?,
        };
        let before = self.subjects.tally(subject);
        let after = match (found, direction) {
            (None, _) => before,
            (Some(message), Direction::Forwards) => Tally { first: message.seq, ..before },
            (Some(message), Direction::Backwards) => {
                Tally { last: message.seq, last_is_exact: true, ..before }
            }
        };
        if after != before {
            self.subjects.set(subject, after);
        }
        Ok(found)
    }

    /// All of the subject's messages lie in `from..=to`.
    fn find_oldest(&mut self, subject: SubjectId, mut from: u64, to: u64) -> io::Result<Option<Located>> {
        while let Some(start) = self.next_seq(from).filter(|&start| start <= to) {
            let index = self.segment_index(start);
            if !self.load_table(index)? {
                continue;
            }
            if let Some(place) = self.segments[index].first_place_of(subject, start) {
                return Ok(Some(self.located(index, place)));
            }
            let Some(next) = self.segments.get(index + 1) else { break };
            from = next.base;
        }
        Ok(None)
    }

    /// The first message stored at or after `time`. Times never fall as sequences rise.
    pub fn first_since(&mut self, time: i64) -> io::Result<Option<u64>> {
        loop {
            let index = self.segments.partition_point(|segment| segment.last_time < time);
            if index == self.segments.len() {
                return Ok(None);
            }
            if self.load_table(index)? {
                let segment = &self.segments[index];
                let slots = segment.slots();
                let earlier = slots[..slots.partition_point(|slot| slot.time < time)].last();
                return Ok(
                    self.next_seq(earlier.map_or(segment.base, |slot| segment.absolute(slot.relative) + 1))
                );
            }
        }
    }
}
