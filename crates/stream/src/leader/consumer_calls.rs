//! API requests that create, change, delete and describe consumers.

use std::collections::BTreeSet;
use std::io;

use gannet_reason::{Code, Refusal};
use gannet_schema::{
    AckPolicy, Action, ConsumerAction, ConsumerConfig, ConsumerContext, ConsumerInfo, ConsumerList,
    ConsumerNames, ConsumerRequest, ConsumerReset, DeliverPolicy, Event, LIST_PAGE, NAMES_PAGE, Page, Paused,
    Reply, Retention, SequenceInfo, StreamConfig, Timestamp, UnpinReason,
};
use gannet_store::{Fault, Filter, encode};

use serde::Serialize;

use super::calls::{Change, identity, read_failed};
use super::flight::Behind;
use super::sender::Sender;
use super::{Leader, Outlet, disk_refusal};
use crate::headers::Block;
use crate::op::{ConsumerDefinition, ConsumerId, Op};
use crate::state::{Consumer, Place, Progress, View};
use crate::{MAX_SEQ, Stream, generated_name, limit};

fn not_found(stream: &Stream, name: &str) -> Refusal {
    Refusal::new(Code::ConsumerNotFound)
        .cause(format_args!("stream '{}' has no consumer '{name}'", stream.config().name))
}

/// A reader whose place nobody will ask for after a restart, as key-value watchers are, costs no sync. In a
/// replicated stream it must outlast a change of leader, of which its client would hear nothing.
fn needs_the_log(stream: &Stream, config: &ConsumerConfig) -> bool {
    let is_fleeting = config.mem_storage && config.ack_policy == AckPolicy::None && !config.is_durable();
    !(is_fleeting || config.direct) || logs_every_consumer(stream.config())
}

/// Where acks remove messages, every replica must know every consumer.
pub(super) fn logs_every_consumer(stream: &StreamConfig) -> bool {
    stream.retention != Retention::Limits || stream.num_replicas > 1
}

pub(crate) fn starting_point(stream: &mut Stream, config: &ConsumerConfig) -> io::Result<Progress> {
    let (filter, end) = (Filter::new(config.filters()), stream.log.last_seq() + 1);
    let (mut selected, mut selected_through) = (Default::default(), 0);
    let start = match config.deliver_policy {
        DeliverPolicy::All => 0,
        DeliverPolicy::New => end,
        DeliverPolicy::ByStartSequence => config.opt_start_seq.min(MAX_SEQ),
        DeliverPolicy::ByStartTime => {
            stream.log.first_since(config.opt_start_time.map_or(0, |time| time.0))?.unwrap_or(end)
        }
        DeliverPolicy::Last if filter.is_all() => end - 1,
        DeliverPolicy::Last => stream.log.previous_matching(MAX_SEQ, &filter)?.map_or(0, |last| last.seq),
        DeliverPolicy::LastPerSubject if stream.config().max_msgs_per_subject == 1 => 0,
        DeliverPolicy::LastPerSubject => {
            let subjects: Vec<_> = stream.log.matching(&filter).map(|(subject, ..)| subject).collect();
            let lasts =
                subjects.into_iter().filter_map(|subject| stream.log.last_seq_of(subject).transpose());
            (selected, selected_through) = (lasts.collect::<io::Result<BTreeSet<u64>>>()?, end - 1);
            selected.first().copied().unwrap_or(end - 1)
        }
    };
    Ok(Progress {
        selected,
        selected_through,
        ..Progress::after(start.max(stream.first_seq()).saturating_sub(1))
    })
}

/// Whether it feeds a mirror or a source. Such a consumer is outside the limits on consumers.
fn is_copying(config: &ConsumerConfig) -> bool {
    config.direct || config.sourcing
}

/// Where acks remove messages, a mirror or a source needs a consumer that keeps them while it is away.
/// Elsewhere each of its connections gets a fleeting one.
fn adapt_for_copying(stream: &Stream, config: &mut ConsumerConfig, random: u64) {
    if stream.config().retention == Retention::Limits {
        config.name = format!("{}-{}", config.name, generated_name(random));
        return;
    }
    (config.direct, config.durable_name, config.ack_policy) =
        (false, config.name.clone(), AckPolicy::FlowControl);
    (config.ack_wait, config.max_deliver, config.inactive_threshold) = (0, 0, 0);
    if let Some(old) = stream.consumers.named(&config.name).map(Consumer::config) {
        (config.deliver_policy, config.opt_start_seq, config.opt_start_time) =
            (old.deliver_policy, old.opt_start_seq, old.opt_start_time);
    }
}

/// A work queue gives each message to one consumer.
fn check_unique(stream: &Stream, config: &ConsumerConfig, is_new: bool) -> Result<(), Refusal> {
    if stream.config().retention != Retention::WorkQueue || is_copying(config) {
        return Ok(());
    }
    let others = stream
        .consumers
        .by_id
        .values()
        .filter(|other| other.config().name != config.name && !is_copying(other.config()));
    for other in others {
        let cause =
            format!("consumer '{}' of this work queue takes some of the same subjects", other.config().name);
        let overlaps =
            |own: &String| other.filters().any(|theirs| gannet_subject::overlap(own.as_bytes(), theirs));
        if config.filters().is_empty() && is_new {
            return Err(Refusal::new(Code::ConsumerWorkQueueMultipleUnfiltered).cause(cause));
        }
        if config.filters().is_empty() || config.filters().iter().any(overlaps) {
            return Err(Refusal::new(Code::ConsumerWorkQueueConsumerNotUnique).cause(cause));
        }
    }
    Ok(())
}

/// An entry that the disk has no room for would hold up the journal, and so the removals that make room.
pub(super) fn make_room(out: &mut impl Outlet, logged: &impl Serialize) -> Result<(), Refusal> {
    let len = encode(logged).len();
    out.make_room(2 * len, len)
        .map_err(|error| disk_refusal(&Fault::new("take space for the consumer", &error)))
}

impl Leader {
    /// Whether the decision depends on entries in flight.
    pub(super) fn must_wait_to_put(&self, stream: &Stream, request: &ConsumerRequest) -> bool {
        let (config, in_flight) = (&request.config, self.consumers_in_flight.len() as u64);
        let could_be_full = self
            .most_consumers(stream, config)
            .is_some_and(|(_, most)| stream.consumers.by_id.len() as u64 + in_flight >= most);
        let starts_by_state =
            !matches!(config.deliver_policy, DeliverPolicy::All | DeliverPolicy::ByStartSequence);
        self.consumers_in_flight.contains(&config.name)
            || (in_flight > 0 && (could_be_full || stream.config().retention == Retention::WorkQueue))
            || ((starts_by_state || !needs_the_log(stream, config)) && !self.flight.is_clear(Behind::Changes))
    }

    /// The lowest of the limits on the number of consumers that hold for this one.
    fn most_consumers(&self, stream: &Stream, config: &ConsumerConfig) -> Option<(&'static str, u64)> {
        let in_tier =
            self.settings.limits_on(config, stream.config()).ok().and_then(|tier| tier.max_consumers);
        let own = limit(stream.config().max_consumers).into_iter().chain(in_tier).min();
        own.map(|most| ("max_consumers", most))
            .or(self.settings.default_max_consumers.map(|most| ("default_max_consumers", most)))
    }

    fn put_consumer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        mut request: ConsumerRequest,
    ) -> Result<Change, Refusal> {
        if request.config.direct && request.config.sourcing && !request.config.name.is_empty() {
            adapt_for_copying(stream, &mut request.config, out.random());
        }
        let context = self.settings.context_for(&request.config, stream.config())?;
        let context = ConsumerContext { pedantic: request.pedantic, ..context };
        let mut config = request.config.checked(stream.config(), &context)?;
        if let Some(existing) = stream.consumers.named(&config.name) {
            let old = existing.config();
            if request.action == ConsumerAction::Create && !config.same_as(old) {
                return Err(Code::ConsumerAlreadyExists.into());
            }
            check_unique(stream, &config, false)?;
            config.check_update(old)?;
            if config.deliver_subject != old.deliver_subject
                && out.is_bound(old.deliver_subject.as_bytes(), old.deliver_group.as_bytes())
                && !(config.sourcing && self.has_lost_its_reader(existing, out.now()))
            {
                let refusal = Refusal::new(Code::ConsumerNameExist)
                    .cause("a client listens on the consumer's deliver_subject");
                return Err(refusal.fix("change deliver_subject while nobody listens"));
            }
            let definition = ConsumerDefinition { config, ..existing.definition };
            make_room(out, &definition)?;
            if definition.config.sourcing {
                self.reset_consumer(stream, out, &definition.config.name, 0)?;
            }
            return Ok(self.update_consumer(stream, definition));
        }
        if request.action == ConsumerAction::Update {
            return Err(Code::ConsumerDoesNotExist.into());
        }
        self.check_newcomer(stream, &config)?;
        while config.name.is_empty() || stream.consumers.by_name.contains_key(&config.name) {
            config.name = generated_name(out.random());
        }
        let start = starting_point(stream, &config).map_err(read_failed)?;
        self.last_consumer_id += 1;
        let (id, name) = (ConsumerId(self.last_consumer_id), config.name.clone());
        let definition = ConsumerDefinition { id, created: self.flight.time, config };
        if needs_the_log(stream, &definition.config) {
            make_room(out, &(&definition, &start))?;
            self.propose_consumer(definition, Some(start));
        } else {
            stream.consumers.insert(definition, None, Some(start));
        }
        Ok(Change::ConsumerPut { id, name })
    }

    fn has_lost_its_reader(&self, consumer: &Consumer, now: i64) -> bool {
        let sender = self.senders.get(&consumer.definition.id).zip(consumer.view.as_ref());
        consumer.config().sourcing
            && sender.is_some_and(|(sender, view)| sender.has_lost_its_reader(view, now))
    }

    /// Also remembers a mirror or a source that is refused the consumer, since it will ask again.
    pub(super) fn put_consumer_for(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        request: ConsumerRequest,
        reader: Option<i64>,
    ) -> Result<Change, Refusal> {
        let existing = stream.consumers.by_name.get(&request.config.name).copied();
        let outcome = self.put_consumer(stream, out, request);
        let id = if let Ok(Change::ConsumerPut { id, .. }) = outcome { Some(id) } else { existing };
        if let Some((id, reader)) = id.zip(reader) {
            let latest = self.readers.entry(id).or_insert(reader);
            *latest = reader.max(*latest);
        }
        outcome
    }

    /// Keeps a mirror or a source from deleting a consumer that a later one has asked for.
    pub(super) fn check_reader(
        &self,
        stream: &Stream,
        name: &str,
        reader: Option<i64>,
    ) -> Result<(), Refusal> {
        let latest = stream.consumers.by_name.get(name).and_then(|id| self.readers.get(id));
        if reader.zip(latest).is_some_and(|(reader, &latest)| reader < latest) {
            let refusal =
                Refusal::new(Code::ConsumerNameExist).cause("a later mirror or source uses the consumer");
            return Err(refusal.fix("delete that stream instead"));
        }
        Ok(())
    }

    /// Checks a new consumer against the others.
    pub(super) fn check_newcomer(&self, stream: &Stream, config: &ConsumerConfig) -> Result<(), Refusal> {
        if is_copying(config) {
            return Ok(());
        }
        self.check_count(stream, config)?;
        config.check_work_queue(stream.config())?;
        check_unique(stream, config, true)
    }

    /// The stream's limit counts all its consumers, and the account's those in the newcomer's tier.
    fn check_count(&self, stream: &Stream, config: &ConsumerConfig) -> Result<(), Refusal> {
        let could_be_full = self
            .most_consumers(stream, config)
            .filter(|&(_, most)| stream.consumers.by_id.len() as u64 >= most);
        let Some((name, lowest)) = could_be_full else { return Ok(()) };
        let in_tier = self.settings.limits_on(config, stream.config())?.max_consumers;
        let in_stream = limit(stream.config().max_consumers).or(in_tier.is_none().then_some(lowest));
        let counted = || stream.consumer_configs().filter(|other| !is_copying(other));
        let alike = counted().filter(|other| self.settings.share_a_tier([config, other], stream.config()));
        for (most, count) in [(in_tier, alike.count() as u64), (in_stream, counted().count() as u64)] {
            if let Some(most) = most.filter(|&most| count >= most) {
                return Err(Refusal::new(Code::MaximumConsumersLimit).limit(name, most, count));
            }
        }
        Ok(())
    }

    /// Has the consumer go on at `seq`, or with 0 behind its ack floor, as if it were new.
    pub(super) fn reset_consumer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        name: &str,
        seq: u64,
    ) -> Result<Change, Refusal> {
        let consumer = stream.consumers.named(name).ok_or_else(|| not_found(stream, name))?;
        let (id, config) = (consumer.definition.id, consumer.config().clone());
        let floor = consumer.view.as_ref().map_or(0, |view| view.progress.ack_floor.stream_seq);
        let mut start = starting_point(stream, &config).map_err(read_failed)?;
        let problem = match config.deliver_policy {
            _ if seq == 0 => None,
            DeliverPolicy::All => None,
            DeliverPolicy::ByStartSequence => (seq < config.opt_start_seq).then_some("below start seq"),
            DeliverPolicy::ByStartTime => (seq <= start.delivered.stream_seq).then_some("below start time"),
            _ => Some("not allowed"),
        };
        if let Some(problem) = problem {
            let cause =
                format!("a consumer with deliver_policy {} cannot go to {seq}", config.deliver_policy);
            return Err(Refusal::new(Code::ConsumerInvalidReset).detail(problem).cause(cause));
        }
        let after = if seq == 0 { floor } else { seq.min(MAX_SEQ) - 1 };
        start = Progress {
            selected: start.selected.split_off(&(after + 1)),
            selected_through: start.selected_through,
            ..Progress::after(after)
        };
        make_room(out, &start)?;
        if let (Some(consumer), Some(sender)) =
            (stream.consumers.by_id.get_mut(&id), self.senders.get_mut(&id))
        {
            if consumer.logged.is_some() {
                self.consumers_in_flight.insert(name.to_owned());
                self.flight.push(Op::Reset(id, Box::new(start.clone())));
            }
            consumer.view = Some(View::new(&config, start));
            sender.forget_deliveries();
        }
        Ok(Change::ConsumerPut { id, name: name.to_owned() })
    }

    pub(super) fn unpin_consumer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        name: &str,
        group: &str,
    ) -> Result<(), Refusal> {
        let consumer = stream.consumers.named(name).ok_or_else(|| not_found(stream, name))?;
        consumer.config().check_has_group(group)?;
        let id = consumer.definition.id;
        if let Some(mut serving) = self.serving(stream, out, id) {
            serving.unpin(UnpinReason::Admin);
        }
        self.serve(stream, out, id);
        Ok(())
    }

    fn propose_consumer(&mut self, definition: ConsumerDefinition, start: Option<Progress>) {
        self.consumers_in_flight.insert(definition.config.name.clone());
        self.flight.push(Op::PutConsumer { definition: Box::new(definition), start: start.map(Box::new) });
    }

    fn update_consumer(&mut self, stream: &mut Stream, definition: ConsumerDefinition) -> Change {
        let (id, name) = (definition.id, definition.config.name.clone());
        match stream.consumers.by_id.get_mut(&id).map(Box::as_mut) {
            Some(existing) if *existing.config() == definition.config => {}
            Some(Consumer { logged: None, view, .. }) => {
                let progress = view.take().map(|view| view.progress);
                stream.consumers.insert(definition, None, progress);
            }
            _ => self.propose_consumer(definition, None),
        }
        Change::ConsumerPut { id, name }
    }

    pub(super) fn log_all_consumers(&mut self, stream: &mut Stream) {
        for consumer in stream.consumers.by_id.values_mut().filter(|consumer| consumer.logged.is_none()) {
            consumer.logged = consumer.view.as_ref().map(|view| view.progress.clone());
            consumer.awaits_its_entry = true;
            let (definition, start) =
                (Box::new(consumer.definition.clone()), consumer.logged.clone().map(Box::new));
            self.flight.push(Op::PutConsumer { definition, start });
        }
    }

    pub(super) fn pause_consumer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        name: &str,
        until: Timestamp,
    ) -> Result<Change, Refusal> {
        let mut definition =
            stream.consumers.named(name).ok_or_else(|| not_found(stream, name))?.definition.clone();
        definition.config.set_pause(until);
        make_room(out, &definition)?;
        Ok(self.update_consumer(stream, definition))
    }

    pub(super) fn delete_consumer(&mut self, stream: &mut Stream, name: &str) -> Result<Change, Refusal> {
        let consumer = stream.consumers.named(name).ok_or_else(|| not_found(stream, name))?;
        let (id, config) = (consumer.definition.id, Box::new(consumer.config().clone()));
        if consumer.logged.is_some() {
            self.consumers_in_flight.insert(name.to_owned());
            self.flight.push(Op::DeleteConsumer(id));
        } else {
            stream.consumers.remove(id);
        }
        Ok(Change::ConsumerDeleted { id, config })
    }

    /// Starts serving a consumer, or follows its update.
    pub(super) fn open_consumer(&mut self, stream: &mut Stream, out: &mut impl Outlet, id: ConsumerId) {
        let Some(consumer) = stream.consumers.by_id.get(&id) else { return };
        out.open_consumer(id, consumer.config());
        let sender = self.senders.entry(id).or_insert_with(|| {
            Sender::new(stream, consumer.config(), &self.settings.ack_scope, out.now()).into()
        });
        sender.follow(&stream.config().name, consumer.config(), out);
        stream.wake(id);
    }

    pub(super) fn close_consumer(
        &mut self,
        out: &mut impl Outlet,
        id: ConsumerId,
        stream: &str,
        config: &ConsumerConfig,
    ) {
        out.close_consumer(id);
        self.readers.remove(&id);
        if let Some(mut sender) = self.senders.remove(&id) {
            self.timers.cancel(id);
            sender.dismiss_pulls(out, "409 Consumer Deleted");
        }
        if !config.direct {
            out.announce(Event::Consumer { stream, consumer: &config.name, action: Action::Delete });
        }
    }

    pub(super) fn report_consumer(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        to: &[u8],
        kind: Reply,
        id: ConsumerId,
        name: &str,
    ) {
        self.consumers_in_flight.remove(name);
        let is_new = !self.senders.contains_key(&id);
        self.open_consumer(stream, out, id);
        let info = match self.consumer_info(stream, out, name) {
            Ok(info) => info,
            Err(refusal) => return out.answer(to, kind, Err(refusal)),
        };
        if is_new && !info.config.direct {
            out.announce(Event::Consumer {
                stream: &stream.config().name,
                consumer: name,
                action: Action::Create,
            });
        }
        let is_for_a_copy = is_copying(&info.config) || info.config.ack_policy == AckPolicy::FlowControl;
        let answer = match kind {
            Reply::ConsumerPause => {
                kind.ok(&Paused::new(info.config.pause_until.unwrap_or(Timestamp::UNSET), info.ts))
            }
            Reply::ConsumerReset => kind.ok(&ConsumerReset {
                reset_seq: info.ack_floor.stream_seq.saturating_add(1),
                info: Some(info),
            }),
            _ => kind.ok(&info),
        };
        if is_for_a_copy {
            let headers =
                Block::extending(b"", &mut self.scratch).with_text("Nats-Stream-Identity", identity(stream));
            out.answer_with_headers(to, headers.finish(), &answer);
        } else {
            out.answer(to, kind, Ok(answer));
        }
    }

    /// Those that the API would list, in order of name.
    pub fn consumer_infos(&mut self, stream: &mut Stream, out: &mut impl Outlet) -> Vec<ConsumerInfo> {
        let names: Vec<String> = stream.consumers.by_name.keys().cloned().collect();
        let infos = names.iter().filter_map(|name| self.consumer_info(stream, out, name).ok());
        infos.filter(|info| !info.config.direct).collect()
    }

    pub(super) fn consumer_info(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        name: &str,
    ) -> Result<ConsumerInfo, Refusal> {
        let id = stream.consumers.by_name.get(name).copied();
        let consumer = id.and_then(|id| stream.consumers.by_id.get_mut(&id));
        let (Some(Consumer { definition, filter, view: Some(view), .. }), Some(sender)) =
            (consumer.map(Box::as_mut), id.and_then(|id| self.senders.get_mut(&id)))
        else {
            return Err(not_found(stream, name));
        };
        let (config, now) = (&definition.config, Timestamp(out.now()));
        let num_pending = view.backlog(&mut stream.log, filter).map_err(read_failed)?;
        let (progress, pause_remaining) = (&view.progress, config.pause_remaining(now));
        let place = |place: Place, last_active: Option<i64>| SequenceInfo {
            consumer_seq: place.consumer_seq,
            stream_seq: place.stream_seq,
            last_active: last_active.map(Timestamp),
        };
        Ok(ConsumerInfo {
            stream_name: stream.definition.config.name.clone(),
            name: name.to_owned(),
            created: Timestamp(definition.created),
            config: config.clone(),
            delivered: place(progress.delivered, sender.last_delivery),
            ack_floor: place(progress.ack_floor, sender.last_ack),
            num_ack_pending: progress.unacked.len() as u64,
            num_redelivered: if config.max_deliver == 1 {
                0
            } else {
                view.deadlines.redelivered + progress.given_up.len() as u64
            },
            num_waiting: sender.count_pulls(out),
            num_pending,
            cluster: out.cluster(),
            push_bound: config.is_push()
                && out.is_bound(config.deliver_subject.as_bytes(), config.deliver_group.as_bytes()),
            paused: pause_remaining > 0,
            pause_remaining,
            priority_groups: sender.priority_groups(config),
            ts: now,
        })
    }

    pub(super) fn list_consumers(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        kind: Reply,
        offset: i64,
    ) -> Result<Vec<u8>, Refusal> {
        let is_listed = |(_, id): &(&String, &ConsumerId)| {
            stream.consumers.by_id.get(id).is_some_and(|consumer| !consumer.config().direct)
        };
        let names: Vec<&String> =
            stream.consumers.by_name.iter().filter(is_listed).map(|(name, _)| name).collect();
        let page =
            Page::new(names.len(), offset, if kind == Reply::ConsumerNames { NAMES_PAGE } else { LIST_PAGE });
        let consumers: Vec<String> = names[page.range()].iter().map(|&name| name.clone()).collect();
        if kind == Reply::ConsumerNames {
            return Ok(kind.ok(&ConsumerNames { page, consumers }));
        }
        // One that the entry just applied has created is not served yet, and is left out.
        let infos = consumers.iter().map(|name| self.consumer_info(stream, out, name));
        let infos = infos
            .filter(|info| !info.as_ref().is_err_and(|refusal| refusal.code() == Code::ConsumerNotFound));
        Ok(kind.ok(&ConsumerList { page, consumers: infos.collect::<Result<_, _>>()? }))
    }
}
