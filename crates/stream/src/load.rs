//! Fills a stream that no server runs yet. The entries are a restore's, applied without a log or a leader.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use gannet_store::record::Encoded;
use gannet_store::{MessageLog, encode, encode_onto};

use crate::headers::source_key;
use crate::leader::starting_point;
use crate::op::{ConsumerDefinition, ConsumerId, Op};
use crate::{Definition, MAX_SEQ, SavedConsumer, Stream};

/// How far a source has been copied.
pub struct SourcePlace {
    /// As in a `Nats-Stream-Source` header: the stream, the filters and the destinations.
    pub key: String,
    pub seq: u64,
    pub identity: String,
    /// No message of the stream is newer than this knowledge.
    pub is_latest: bool,
}

/// What a stream has besides its messages.
pub struct Ending {
    pub definition: Definition,
    /// The last sequence that was used, and when.
    pub last: (u64, i64),
    /// With checked configurations and distinct names.
    pub consumers: Vec<SavedConsumer>,
    /// The names of those that have yet to choose where they start.
    pub unstarted: BTreeSet<String>,
    /// A schedule's sequence, and a time before which it is not due.
    pub schedules: BTreeMap<u64, i64>,
    pub sources: Vec<SourcePlace>,
}

impl Stream {
    /// A stream that [`Stream::is_restoring`] until [`Stream::finish_loading`].
    pub fn begin_loading(log: MessageLog, definition: &Definition, now: i64) -> io::Result<Self> {
        let (mut stream, mut definition) = (Self::new(log), definition.clone());
        // The messages' own sequences count, also if they lie below this.
        definition.config.first_seq = 0;
        stream.apply_all(now, &[Op::Configure(Box::new(definition)), Op::BeginRestore])?;
        Ok(stream)
    }

    /// Stores messages as they are. Their sequences rise.
    pub fn load(&mut self, records: &Encoded) -> io::Result<()> {
        records.iter().try_for_each(|found| self.append(&found))?;
        self.ids.expire(self.time.saturating_sub(self.config().duplicate_window));
        self.log.flush()
    }

    /// From here on limits and ages apply, and they may remove messages at once.
    pub fn finish_loading(&mut self, ending: Ending, now: i64) -> io::Result<()> {
        let Ending { definition, last: (last_seq, last_time), consumers, unstarted, schedules, sources } =
            ending;
        self.log.end_at(last_seq.min(MAX_SEQ), last_time);
        sources.into_iter().for_each(|place| self.advance_source(place));
        // What told of a source may have gone. nats-server would go on from this time, and not copy all again.
        if self.first_seq() > 1 && last_time > 0 {
            self.sourced_until =
                definition.config.sources.iter().map(|it| (source_key(it), last_time)).collect();
        }
        self.postpone_schedules(&schedules)?;
        for (id, saved) in (1..).map(ConsumerId).zip(consumers) {
            let start = Some(Box::new(if unstarted.contains(&saved.config.name) {
                starting_point(self, &saved.config)?
            } else {
                saved.progress_in(self)
            }));
            let created = if saved.created == 0 { now } else { saved.created };
            let definition = Box::new(ConsumerDefinition { id, created, config: saved.config });
            self.apply_all(now, &[Op::PutConsumer { definition, start }])?;
        }
        self.apply_all(now, &[Op::Configure(Box::new(definition))])
    }

    /// Entries that put these consumers in place of any of their names.
    pub fn entries_for(&self, consumers: Vec<SavedConsumer>) -> impl Iterator<Item = Vec<u8>> {
        (self.consumers.last_id + 1..).map(ConsumerId).zip(consumers).map(|(new_id, saved)| {
            let (start, old) =
                (Box::new(saved.progress_in(self)), self.consumers.by_name.get(&saved.config.name));
            let op = match old {
                Some(&id) => Op::Reset(id, start),
                None => {
                    let definition = Box::new(ConsumerDefinition {
                        id: new_id,
                        created: saved.created,
                        config: saved.config,
                    });
                    Op::PutConsumer { definition, start: Some(start) }
                }
            };
            encode(&(self.time, op))
        })
    }

    fn apply_all(&mut self, time: i64, ops: &[Op]) -> io::Result<()> {
        self.apply(&ops.iter().fold(encode(&time), |control, op| encode_onto(op, control)), &[])
    }

    /// The messages that would tell may be gone, as in a work queue.
    fn advance_source(&mut self, SourcePlace { key, seq, identity, is_latest }: SourcePlace) {
        let is_news = |(known, of): &(u64, String)| is_latest || (*of == identity && *known < seq);
        if seq > 0 && self.sourced.get(&key).is_none_or(is_news) {
            self.sourced.insert(key, (seq, identity));
        }
    }

    /// A schedule whose last firing is gone would otherwise fire again at once.
    fn postpone_schedules(&mut self, times: &BTreeMap<u64, i64>) -> io::Result<()> {
        let later = |(due, seq)| times.get(&seq).filter(|&&time| time > due).map(|&time| (seq, time));
        for (seq, time) in self.schedules.iter().filter_map(later).collect::<Vec<_>>() {
            if let Some(record) = self.log.read(seq, 0)? {
                self.schedules.insert(record.subject, seq, time);
            }
        }
        Ok(())
    }

    /// Before 2.10, `Nats-Stream-Source` had only a stream and a sequence, or was the subject of an ack.
    /// It then stands for each source from that stream.
    pub(crate) fn note_early_provenance(&mut self, header: &[u8]) {
        let header = str::from_utf8(header).unwrap_or_default();
        let (origin, seq) = match header.split('.').collect::<Vec<_>>()[..] {
            ["$JS", "ACK", stream, _consumer, _deliveries, seq, _, _, _] => (stream, seq),
            _ => header.split_once(' ').unwrap_or_default(),
        };
        let Ok(seq) = seq.parse::<u64>() else { return };
        for source in &self.definition.config.sources {
            let key = source_key(source);
            let is_alone =
                || self.definition.config.sources.iter().filter(|other| other.name == origin).count() == 1;
            if key.split(' ').next() == Some(origin) || (source.name == origin && is_alone()) {
                self.sourced.insert(key, (seq.min(MAX_SEQ), String::new()));
            }
        }
    }
}
