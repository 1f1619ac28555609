//! Runs the errands of the server's own parts.

use std::collections::BTreeSet;
use std::sync::Arc;

use gannet_reason::{Code, Refusal};
use gannet_schema::{Action, ConsumerConfig, Event, Retention};
use gannet_store::SubjectIndex;
use gannet_wire::Message;

use super::calls::{Change, read_failed};
use super::consumer_calls::make_room;
use super::flight::Behind;
use super::publish::{Origin, Verdict, reserve_uncounted};
use super::{Leader, Outlet, Waiter};
use crate::errand::{
    CONFLICT, Done, Edit, Edited, Edits, Epoch, Errand, NO_PASS, Page, Selection, Survey, Surveyed,
};
use crate::headers::Directives;
use crate::op::{ConsumerDefinition, ConsumerId, Op};
use crate::{Stream, limit};

/// The key in a consumer's metadata that lists its members.
const MEMBERS: &str = "members";

/// An errand, and how far it has come.
pub struct Running {
    errand: Errand,
    pass: Option<u64>,
    outcomes: Vec<Result<u64, Refusal>>,
}

impl Running {
    pub(super) fn new(errand: Errand, pass: Option<u64>) -> Self {
        Self { errand, pass, outcomes: Vec::new() }
    }
}

/// The part of an errand that waits for the entries in flight.
pub(super) enum Conclusion {
    Edited(Edited, Done<Edited>),
    /// It has stored a message, whose commit shows that this server still led.
    Stored(Edited, Done<Edited>),
    Scan(Selection, Done<Page>),
    Survey(Done<Survey>),
    /// Consumers that have been deleted, and one that has been put.
    Consumers {
        deleted: Vec<Change>,
        put: Option<(ConsumerId, String)>,
        done: Done<()>,
    },
}

fn members_of(config: &ConsumerConfig) -> impl Iterator<Item = &str> {
    config.metadata.get(MEMBERS).into_iter().flat_map(|list| list.split_whitespace())
}

fn with_members(config: &ConsumerConfig, members: BTreeSet<&str>) -> ConsumerConfig {
    let (mut config, list) = (config.clone(), Vec::from_iter(members).join(" "));
    config.metadata.extend((!list.is_empty()).then(|| (MEMBERS.to_owned(), list)));
    config
}

fn refuse(out: &mut impl Outlet, errand: Errand, refusal: Refusal) {
    match errand {
        Errand::Edit(_, done) => _ = out.answer_errand(done, Err(refusal)),
        Errand::Scan(_, done) | Errand::Fetch { done, .. } => _ = out.answer_errand(done, Err(refusal)),
        Errand::Survey(done) => _ = out.answer_errand(done, Err(refusal)),
        Errand::Follow(_, done)
        | Errand::Join { done, .. }
        | Errand::Leave { done, .. }
        | Errand::Unfollow { done, .. }
        | Errand::Settle { done, .. } => _ = out.answer_errand(done, Err(refusal)),
    }
}

impl Stream {
    pub(crate) fn epoch(&self) -> Epoch {
        self.definition.epoch()
    }

    fn survey(&self) -> Survey {
        let surveyed = |config: &ConsumerConfig| Surveyed {
            name: config.name.clone(),
            filters: config.filters().into(),
            members: members_of(config).map(str::to_owned).collect(),
        };
        Survey {
            consumers: self.consumer_configs().map(surveyed).collect(),
            claims: self.claims.iter().copied().collect(),
            last_seq: self.log.last_seq(),
        }
    }
}

impl Leader {
    /// Gives the errand back if it must go on when an entry has been applied.
    pub(super) fn run_errand(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        Running { errand, pass, mut outcomes }: Running,
    ) -> Option<Running> {
        if pass.is_some_and(|pass| !self.claims.contains(&pass)) {
            refuse(out, errand, Refusal::new(NO_PASS).cause("the cluster has given the asking server up"));
            return None;
        }
        if self.meets_a_changing_consumer(&errand) {
            return Some(Running { errand, pass, outcomes });
        }
        let (behind, conclusion) = match errand {
            Errand::Edit(edits, done) => {
                let last_seq = self.last_seq(stream);
                if !self.edit_all(stream, out, &edits, &mut outcomes) {
                    return Some(Running { errand: Errand::Edit(edits, done), pass, outcomes });
                }
                let edited = Edited { epoch: stream.epoch(), outcomes };
                // A refusal for a full disk must not wait for that disk.
                if edited.outcomes.iter().all(Result::is_err) {
                    out.answer_errand(done, Ok(edited));
                    return None;
                }
                let has_stored = self.last_seq(stream) > last_seq;
                (
                    Behind::Changes,
                    if has_stored { Conclusion::Stored } else { Conclusion::Edited }(edited, done),
                )
            }
            Errand::Scan(selection, done) => (Behind::Changes, Conclusion::Scan(selection, done)),
            Errand::Survey(done) => (Behind::Changes, Conclusion::Survey(done)),
            Errand::Follow(following, done) => {
                (Behind::Changes, self.follow(stream, out, following.config(), &following.absorbed, done)?)
            }
            Errand::Join { following, members, done } => {
                let new = following.config();
                let old = stream.consumers.named(&new.name).map_or(&new, |consumer| consumer.config());
                let config =
                    with_members(old, members_of(old).chain(members.iter().map(|new| &**new)).collect());
                (Behind::Changes, self.follow(stream, out, config, &following.absorbed, done)?)
            }
            Errand::Leave { consumer, members, done } => {
                let leaving: BTreeSet<_> = members.iter().map(String::as_str).collect();
                let rest = stream.consumers.named(&consumer).map(|found| found.config()).and_then(|old| {
                    let rest: BTreeSet<_> = members_of(old).filter(|each| !leaving.contains(each)).collect();
                    (!rest.is_empty()).then(|| with_members(old, rest))
                });
                match rest {
                    Some(config) => (Behind::Changes, self.follow(stream, out, config, &[], done)?),
                    None => (Behind::Changes, self.unfollow(stream, &consumer, done)),
                }
            }
            Errand::Unfollow { consumer, done } => (Behind::Changes, self.unfollow(stream, &consumer, done)),
            Errand::Fetch { consumer, most, done } => {
                let id = *stream.consumers.by_name.get(&*consumer)?;
                self.senders.get_mut(&id)?.add_fetch(most, done);
                stream.wake(id);
                return None;
            }
            Errand::Settle { consumer, acked, returned, done } => {
                if let Some(&id) = stream.consumers.by_name.get(&*consumer)
                    && let Some(mut serving) = self.serving(stream, out, id)
                {
                    acked.into_iter().for_each(|seq| _ = serving.acknowledge(seq));
                    serving.take_back(returned);
                    stream.wake(id);
                }
                if done.is_closed() {
                    return None;
                }
                (Behind::Everything, Conclusion::Consumers { deleted: Vec::new(), put: None, done })
            }
        };
        self.after(stream, out, behind, Waiter::Errand(Box::new(conclusion)));
        None
    }

    fn unfollow(&mut self, stream: &mut Stream, consumer: &str, done: Done<()>) -> Conclusion {
        let deleted = self.delete_consumer(stream, consumer).into_iter().collect();
        Conclusion::Consumers { deleted, put: None, done }
    }

    fn meets_a_changing_consumer(&self, errand: &Errand) -> bool {
        let is_changing = |name: &String| self.consumers_in_flight.contains(name);
        match errand {
            Errand::Follow(following, _) | Errand::Join { following, .. } => {
                following.absorbed.iter().chain([&following.name]).any(is_changing)
            }
            Errand::Unfollow { consumer, .. } | Errand::Leave { consumer, .. } => is_changing(consumer),
            _ => false,
        }
    }

    pub(super) fn conclude_errand(&mut self, stream: &mut Stream, out: &mut impl Outlet, end: Conclusion) {
        match end {
            Conclusion::Stored(edited, done) => _ = done.send(Ok(edited)),
            Conclusion::Edited(edited, done) => _ = out.answer_errand(done, Ok(edited)),
            Conclusion::Scan(_, done) if done.is_closed() => {}
            Conclusion::Scan(selection, done) => {
                _ = out.answer_errand(done, stream.scan(selection, &mut self.directory).map_err(read_failed))
            }
            Conclusion::Survey(done) => _ = out.answer_errand(done, Ok(stream.survey())),
            Conclusion::Consumers { deleted, put, done } => {
                for change in deleted {
                    if let Change::ConsumerDeleted { id, config } = change {
                        self.consumers_in_flight.remove(&config.name);
                        self.close_consumer(out, id, &stream.config().name, &config);
                    }
                }
                if let Some((id, name)) = put {
                    self.consumers_in_flight.remove(&name);
                    if !self.senders.contains_key(&id) {
                        let (stream, action) = (&stream.config().name, Action::Create);
                        out.announce(Event::Consumer { stream, consumer: &name, action });
                    }
                    self.open_consumer(stream, out, id);
                }
                out.answer_errand(done, Ok(()));
            }
        }
    }

    /// False if the rest has to wait.
    fn edit_all(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        edits: &Arc<Edits>,
        outcomes: &mut Vec<Result<u64, Refusal>>,
    ) -> bool {
        self.stamp(out);
        outcomes.reserve(edits.len() - outcomes.len());
        while let Some((edit, message)) = edits.get(outcomes.len()) {
            outcomes.push(match self.edit(stream, out, edit, message) {
                Ok(seq) | Err(Verdict::Duplicate(seq)) => Ok(seq),
                Err(Verdict::Refused(refusal) | Verdict::NoRoom(refusal)) => Err(refusal),
                Err(Verdict::Wait) => return false,
            });
        }
        true
    }

    fn edit(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        edit: Edit,
        message: Message<'_>,
    ) -> Result<u64, Verdict> {
        let op = match edit {
            Edit::Put => return self.put(stream, out, message),
            Edit::PutOnce(claim) if self.claims.contains(&claim) => return Ok(0),
            Edit::PutOnce(claim) => {
                let seq = self.put(stream, out, message)?;
                if seq > 0 {
                    self.claims.insert(claim);
                    self.flight.push(Op::Claim(claim));
                }
                return Ok(seq);
            }
            Edit::Unclaim(claim) if self.claims.remove(&claim) => Op::Unclaim(claim),
            Edit::Unclaim(_) => return Ok(0),
            Edit::Claim(claim) => {
                if self.claims.insert(claim) {
                    // A claim opens no entry of its own.
                    self.flight.tick();
                    self.flight.push(Op::Claim(claim));
                }
                return Ok(0);
            }
            Edit::Ensure => return self.ensure(stream, out, message),
            Edit::Swap(expected) => {
                if expected.is_some() && expected != Some(self.last_of(stream, message)?) {
                    return Err(Refusal::new(CONFLICT)
                        .cause("another server has changed the message")
                        .into());
                }
                return Ok(self.put_uncounted(stream, out, message)?);
            }
            Edit::Move(seq) if stream.log.locate(seq)?.is_none() => return Ok(0),
            Edit::Move(seq) => {
                let copy =
                    if self.has(stream, message) { 0 } else { self.put_uncounted(stream, out, message)? };
                self.flight.push(Op::Delete { seq, erase: false });
                return Ok(copy);
            }
            Edit::Remove(seq) => Op::Delete { seq, erase: false },
            Edit::Clear if stream.log.count() + self.ahead.count == 0 => return Ok(0),
            Edit::Clear if !gannet_subject::has_wildcards(message.subject) && !self.has(stream, message) => {
                return Ok(0);
            }
            Edit::Clear => Op::Purge {
                filter: String::from_utf8_lossy(message.subject).into_owned(),
                below: self.last_seq(stream) + 1,
            },
        };
        self.flight.push(op);
        Ok(0)
    }

    /// The headers are the message's own, and say nothing to this stream.
    fn put(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> Result<u64, Verdict> {
        let may_be_wanted = stream.config().retention != Retention::Interest
            || !self.consumers_in_flight.is_empty()
            || stream.would_keep(message.subject);
        if !may_be_wanted {
            return Ok(0);
        }
        Ok(self.offer(stream, out, message, &Directives::default(), Origin::Errand)?.seq)
    }

    fn has(&self, stream: &Stream, Message { subject, .. }: Message<'_>) -> bool {
        stream.log.subjects().find(subject).is_some() || self.ahead.last_of(subject).is_some()
    }

    /// The sequence of the subject's last message, or 0. It waits for one that is in flight.
    fn last_of(&self, stream: &mut Stream, Message { subject, .. }: Message<'_>) -> Result<u64, Verdict> {
        if self.ahead.last_of(subject).is_some() {
            return Err(Verdict::Wait);
        }
        let Some(id) = stream.log.subjects().find(subject) else { return Ok(0) };
        Ok(stream.log.last_of(id)?.map_or(0, |last| last.seq))
    }

    fn ensure(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> Result<u64, Verdict> {
        if let seq @ 1.. = self.last_of(stream, message)?
            && let Some(last) = stream.log.read(seq, 0)?
            && (last.headers, last.payload) == (message.headers, message.payload)
        {
            // A change in flight may be its removal.
            return if self.flight.is_clear(Behind::Changes) { Ok(seq) } else { Err(Verdict::Wait) };
        }
        self.put(stream, out, message)
    }

    /// Passes over the limits of the stream and the account.
    fn put_uncounted(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        message: Message<'_>,
    ) -> Result<u64, Refusal> {
        self.check_capacity(stream, message, Origin::Errand)?;
        reserve_uncounted(stream, out, message)?;
        Ok(self.propose_message(stream, out, message, &Directives::default(), Origin::Errand))
    }

    /// `None` if it is answered already.
    fn follow(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        mut config: ConsumerConfig,
        absorbed: &[String],
        done: Done<()>,
    ) -> Option<Conclusion> {
        let limits = match self.settings.limits_on(&config, stream.config()) {
            Ok(limits) => limits,
            Err(refusal) => {
                out.answer_errand(done, Err(refusal));
                return None;
            }
        };
        let ceilings = [limits.max_ack_pending, self.settings.consumer_context.server_max_ack_pending];
        config.max_ack_pending = ceilings.into_iter().filter(|&most| most > 0).min().unwrap_or(-1);
        let existing = stream.consumers.named(&config.name).map(|consumer| &consumer.definition);
        let is_the_same = |old: &ConsumerConfig| {
            old.filters() == config.filters() && members_of(old).eq(members_of(&config))
        };
        if absorbed.is_empty() && existing.is_some_and(|old| is_the_same(&old.config)) {
            out.answer_errand(done, Ok(()));
            return None;
        }
        let (name, is_one_more) = (config.name.clone(), existing.is_none() && absorbed.is_empty());
        let id = existing.map_or(ConsumerId(self.last_consumer_id + 1), |old| old.id);
        let created = existing.map_or(self.stamp(out), |old| old.created);
        let definition = Box::new(ConsumerDefinition { id, created, config });
        let has_place = if is_one_more { self.check_set_limit(stream, limits.max_consumers) } else { Ok(()) };
        if let Err(refusal) = has_place.and_then(|()| make_room(out, &definition)) {
            out.answer_errand(done, Err(refusal));
            return None;
        }
        self.last_consumer_id = self.last_consumer_id.max(id.0);
        self.consumers_in_flight.insert(name.clone());
        let ids = absorbed.iter().filter_map(|name| stream.consumers.by_name.get(name).copied());
        self.flight.push(Op::Follow { definition, absorbed: ids.collect() });
        let deleted = absorbed.iter().filter_map(|name| self.delete_consumer(stream, name).ok()).collect();
        Some(Conclusion::Consumers { deleted, put: Some((id, name)), done })
    }

    /// `default_max_consumers` does not count here: a limit on sessions is one that an operator has set.
    fn check_set_limit(&self, stream: &Stream, in_tier: Option<u64>) -> Result<(), Refusal> {
        let most = limit(stream.config().max_consumers).into_iter().chain(in_tier).min();
        let Some(most) = most else { return Ok(()) };
        let coming = self.consumers_in_flight.iter().filter(|name| stream.consumers.named(name).is_none());
        match (stream.consumers.by_id.len() + coming.count()) as u64 {
            count if count < most => Ok(()),
            count => Err(Refusal::new(Code::MaximumConsumersLimit).limit("max_consumers", most, count)),
        }
    }
}
