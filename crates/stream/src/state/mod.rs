//! A stream and its consumers, as their log has made them.

mod append;
mod apply;
mod consumers;
mod copy;
mod expire;
mod follow;
mod ids;
mod mend;
mod progress;
mod remove;
mod save;
mod timed;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Weak;

use gannet_reason::Refusal;
use gannet_schema::{
    Compression, ConsumerConfig, LostMessages, SourceInfo, StreamConfig, StreamInfo, StreamState, Timestamp,
};
use gannet_store::{MessageLog, SubjectIndex};
use parking_lot::Mutex;

use crate::backup::Remainder;
use crate::op::{ConsumerId, Definition};
pub(crate) use consumers::{Consumer, Consumers};
pub(crate) use ids::IdHash;
use ids::Ids;
pub(crate) use progress::Progress;
pub use progress::{Place, Unacked};
use timed::{Lifetimes, Schedules};
pub(crate) use view::View;

/// A stream remembers this many of the sequences that damage has cost it.
const LOST_REMEMBERED: usize = 1024;

/// The state of one stream's group.
pub struct Stream {
    pub(crate) definition: Definition,
    pub(crate) log: MessageLog,
    pub(crate) consumers: Consumers,
    pub(crate) ids: Ids,
    /// Steps that span this stream and another, and whose part here is done.
    pub(crate) claims: BTreeSet<u64>,
    /// The id of the last message, or empty if that had none.
    pub(crate) last_msg_id: Vec<u8>,
    /// The time of the last entry. It never falls.
    pub(crate) time: i64,
    lifetimes: Lifetimes,
    pub(crate) schedules: Schedules,
    /// Messages that have expired, and wait for the leader to replace them with delete markers.
    pub(crate) overdue: BTreeSet<u64>,
    /// `max_age` has nothing to do before this sequence.
    ageing_from: u64,
    /// For each source: the last sequence taken from it, and the identity that its stream had.
    pub(crate) sourced: BTreeMap<String, (u64, String)>,
    /// For the imported sources of which no place is known, the time up to which they count as copied.
    pub(crate) sourced_until: BTreeMap<String, i64>,
    /// It is being filled from a backup, and the catalog does not list it yet.
    pub(crate) is_restoring: bool,
    was_purged: bool,
    lost: Vec<u64>,
    /// The latest messages that were erased, for replicas that have missed those entries.
    erased: VecDeque<u64>,
    unfinished: apply::Unfinished,
    gaps: mend::Gaps,
    /// The bytes of the parts in its checkpoint, dead ones included.
    saved_bytes: usize,
    /// Only on the leader.
    pub(crate) news: Option<News>,
    /// The snapshots under way.
    pub(crate) exports: Vec<Weak<Mutex<Remainder>>>,
    /// Only on the leader: its mirror or its sources, in the order of the configuration.
    pub(crate) feeds: Vec<FeedStatus>,
}

/// How copying from another stream goes.
#[derive(Clone, Default)]
pub(crate) struct FeedStatus {
    pub lag: u64,
    /// The last sequence taken.
    pub seq: u64,
    pub heard_at: Option<i64>,
    pub error: Option<Refusal>,
    /// The stream has refused the next message.
    pub is_stuck: bool,
}

/// What applying entries has done that the leader must act on.
#[derive(Default)]
pub(crate) struct News {
    /// Consumers that may be able to deliver.
    pub woken: BTreeSet<ConsumerId>,
    /// Deliveries whose messages were removed before their acks came.
    pub orphaned: Vec<(ConsumerId, u64, Unacked)>,
    /// How many messages the last purge removed.
    pub purged: u64,
    /// The disk had no room to erase the message that was deleted last.
    pub erasure_failed: bool,
}

impl Stream {
    /// A stream whose log is empty. Its first entry defines it.
    pub fn new(log: MessageLog) -> Self {
        Self {
            definition: Definition::default(),
            log,
            consumers: Consumers::default(),
            ids: Ids::default(),
            claims: BTreeSet::new(),
            last_msg_id: Vec::new(),
            time: 0,
            lifetimes: Lifetimes::default(),
            schedules: Schedules::default(),
            overdue: BTreeSet::new(),
            ageing_from: 0,
            sourced: BTreeMap::new(),
            sourced_until: BTreeMap::new(),
            is_restoring: false,
            was_purged: false,
            lost: Vec::new(),
            erased: VecDeque::new(),
            unfinished: Default::default(),
            gaps: Default::default(),
            saved_bytes: 0,
            news: None,
            exports: Vec::new(),
            feeds: Vec::new(),
        }
    }

    /// What the log has last said of it.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub(crate) fn config(&self) -> &StreamConfig {
        &self.definition.config
    }

    fn is_compressed(&self) -> bool {
        self.config().compression == Compression::S2
    }

    /// Drops what only a leader has.
    pub(crate) fn forget_the_lead(&mut self) {
        let by_id = &mut self.consumers.by_id;
        by_id.values_mut().for_each(|consumer| consumer.view = None);
        let own = by_id.iter().filter(|(_, consumer)| consumer.logged.is_none() || consumer.awaits_its_entry);
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.consumers.remove(id);
        }
        (self.news, self.feeds) = Default::default();
        self.log.cancel_reservations();
    }

    /// `ACCOUNT > STREAM`, as log lines name it.
    pub fn label(&self) -> String {
        format!("{} > {}", self.definition.account, self.config().name)
    }

    /// Its messages.
    pub fn messages(&self) -> &MessageLog {
        &self.log
    }

    /// Its messages, for upkeep that changes none of them.
    pub fn messages_mut(&mut self) -> &mut MessageLog {
        &mut self.log
    }

    /// Gives up its messages.
    pub fn into_messages(self) -> MessageLog {
        self.log
    }

    /// Its consumers' configurations.
    pub fn consumer_configs(&self) -> impl ExactSizeIterator<Item = &ConsumerConfig> {
        self.consumers.by_id.values().map(|consumer| consumer.config())
    }

    /// The oldest message's sequence, or else the next one's. 0 in a stream that was never used.
    pub(crate) fn first_seq(&self) -> u64 {
        let was_used = self.was_purged || self.log.last_seq() > 0;
        self.log.first_seq().unwrap_or(self.log.last_seq() + u64::from(was_used))
    }

    /// What the API tells about it.
    pub fn info(&mut self, domain: &str, now: i64) -> StreamInfo {
        // The rest is worth telling even if the oldest segment cannot be read just now.
        let first_ts = Timestamp(self.oldest().ok().flatten().map_or(0, |oldest| oldest.time));
        self.mind_losses();
        let (messages, first_seq, last_seq) = (self.log.count(), self.first_seq(), self.log.last_seq());
        let state = StreamState {
            messages,
            bytes: self.log.bytes(),
            first_seq,
            first_ts,
            last_seq,
            last_ts: Timestamp(self.log.last_time()),
            num_subjects: self.log.subjects().count() as u64,
            num_deleted: if messages == 0 { 0 } else { last_seq - first_seq + 1 - messages },
            lost: (!self.lost.is_empty()).then(|| LostMessages { msgs: self.lost.clone(), bytes: 0 }),
            consumer_count: self.consumer_configs().filter(|config| !config.direct).count() as u64,
            ..StreamState::default()
        };
        let (config, created) = (self.config().clone(), Timestamp(self.definition.created));
        let mut origins = config
            .origins()
            .zip(self.feeds.iter().cloned().chain(std::iter::repeat(FeedStatus::default())))
            .map(|(origin, status)| {
                let active = status.heard_at.map_or(-1, |time| (now - time).max(0));
                let seq = if config.mirror.is_some() { 0 } else { status.seq };
                SourceInfo { lag: status.lag, seq, active, error: status.error, ..SourceInfo::new(origin) }
            });
        let mirror = config.mirror.as_ref().and_then(|_| origins.next());
        let sources = origins.collect();
        StreamInfo {
            config,
            created,
            state,
            domain: domain.to_owned(),
            cluster: None,
            mirror,
            sources,
            ts: Timestamp(now),
        }
    }

    /// Has the leader, if this is one, see whether the consumer can deliver.
    pub(crate) fn wake(&mut self, id: ConsumerId) {
        if let Some(news) = &mut self.news {
            news.woken.insert(id);
        }
    }

    /// Logs the messages that reading has found damaged, and has the consumers pass over them.
    /// True if there were any.
    pub fn mind_losses(&mut self) -> bool {
        let lost = self.log.take_lost();
        if lost.is_empty() {
            return false;
        }
        self.report_lost(&lost);
        self.forget_times_of_missing();
        for consumer in self.consumers.by_id.values_mut() {
            for &seq in &lost {
                consumer.forget(seq);
            }
        }
        self.recount_consumers();
        true
    }

    /// For when messages have gone without a note of each.
    fn recount_consumers(&mut self) {
        for view in self.consumers.by_id.values_mut().flat_map(|consumer| &mut consumer.view) {
            view.doubt_backlog();
        }
        if let Some(news) = &mut self.news {
            news.woken.extend(self.consumers.by_id.keys());
        }
    }

    fn report_lost(&mut self, lost: &[u64]) {
        let which = match lost {
            [] => return,
            [seq] => format!("message {seq}"),
            [first, .., last] => format!("{} messages from {first} to {last}", lost.len()),
        };
        log::error!(
            "JetStream stream '{}' has lost {which} to damage on disk: a checksum does not match, or a file is \
             cut short. No other copy exists. Publish the data again, and check the disk",
            self.label()
        );
        self.lost.extend(lost.iter().take(LOST_REMEMBERED.saturating_sub(self.lost.len())));
    }

    /// Passes over as many sequences as unreadable journal writes of this size could have used.
    pub fn skip_unknown(&mut self, lost_bytes: u64) {
        // A mirror gives out no sequences, and copies what it lacks again.
        if self.config().mirror.is_some() {
            return;
        }
        let last = self.log.last_seq();
        self.log.skip_to((last + lost_bytes / gannet_store::record::OVERHEAD as u64).min(crate::MAX_SEQ));
        log::warn!(
            "JetStream stream '{}' may have lost messages to damage in the journal. So that no sequence is used \
             twice, it goes on behind {} instead of {last}",
            self.label(),
            self.log.last_seq()
        );
    }
}
