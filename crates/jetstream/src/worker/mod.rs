//! A thread that runs streams. In each turn it answers what the journal has synced, takes in all that
//! has come, and gives the journal one entry for each stream that has changed.

mod group;
mod inbox;
mod outlet;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gannet_reason::{Code, Refusal};
use gannet_replica::Replica;
use gannet_router::{Batch, Message, Receipt};
use gannet_schema::{MILLISECOND, PathTrace, Reply, SECOND, Storage};
use gannet_store::{FileChanges, GroupId, MessageLog};
use gannet_stream::{Call, Request, Stream, Timers};

use crate::catalog::{Asker, Listing, Waiting};
use crate::context::Context;
use crate::keeper::Share;
use crate::mailbox::Mailbox;
use crate::tenant::Tenant;
use group::Group;
use inbox::{Door, Purpose, Tag, load_of};
use outlet::{Desk, Lines, Part, Route};

/// API requests get this much of a turn, so that a flood of costly ones does not stop messages.
const QUERY_TIME: Duration = Duration::from_millis(2);
const UPKEEP_EVERY: i64 = SECOND;
const TRIM_EVERY: i64 = 20 * MILLISECOND;

pub(crate) enum Mail {
    Batch(Batch),
    Interest(u64),
    Adopt(Newcomer),
    Query(Query),
    /// The server's own.
    Request(GroupId, Request),
    Delete {
        group: GroupId,
        reply: Box<[u8]>,
    },
    Checkpoint(mpsc::Sender<Share>),
    /// The caches are over their budget.
    Trim,
    /// Take nothing more, finish what was taken, then drop the sender.
    Drain(mpsc::Sender<()>),
    Exit,
}

/// A client's API request.
pub(crate) struct Query {
    pub group: GroupId,
    pub asker: Asker,
    pub call: Call,
    pub _waiting: Waiting,
}

/// A group for a worker to run.
pub(crate) struct Newcomer {
    pub group: GroupId,
    /// `None` if it is only to be kept.
    pub tenant: Option<Arc<Tenant>>,
    pub storage: Storage,
    /// `None` if it is new.
    pub restored: Option<Box<(Replica, Stream)>>,
}

impl Newcomer {
    pub fn founded(listing: &Listing, tenant: Arc<Tenant>) -> Self {
        Self {
            group: listing.group,
            tenant: Some(tenant),
            storage: listing.definition.config.storage,
            restored: None,
        }
    }
}

enum Phase {
    Serving,
    Draining { _until_drained: mpsc::Sender<()> },
    Drained,
    Exiting,
}

pub(crate) struct Worker {
    desk: Desk,
    door: Arc<Door>,
    waker: Waker,
    groups: HashMap<GroupId, Box<Group>>,
    /// Those that have had work in this turn.
    touched: Vec<GroupId>,
    /// Those that wait for the journal.
    unsettled: BTreeSet<GroupId>,
    /// Those that may have something to give back.
    awake: BTreeSet<GroupId>,
    queries: VecDeque<Query>,
    timers: Timers<GroupId>,
    upkeep_at: i64,
    trim_at: i64,
    deleted: Vec<(GroupId, FileChanges)>,
    phase: Phase,
}

impl Worker {
    pub fn new(context: Arc<Context>, mailbox: Arc<Mailbox<Mail>>) -> Self {
        let waker = Waker::from(mailbox.clone());
        let door = Arc::new(Door {
            context: context.clone(),
            mailbox,
            queued: Default::default(),
            taken: Default::default(),
            warnings: Default::default(),
        });
        let (publisher, inbox) = (context.router.publisher(), context.router.register_inbox(door.clone()));
        Self {
            desk: Desk {
                context,
                publisher,
                inbox,
                routes: HashMap::default(),
                last_route: 0,
                now: crate::now(),
            },
            door,
            waker,
            groups: HashMap::default(),
            touched: Vec::new(),
            unsettled: BTreeSet::new(),
            awake: BTreeSet::new(),
            queries: VecDeque::new(),
            timers: Timers::default(),
            upkeep_at: 0,
            trim_at: 0,
            deleted: Vec::new(),
            phase: Phase::Serving,
        }
    }

    pub fn run(mut self) {
        while !matches!(self.phase, Phase::Exiting) {
            let mail = self.door.mailbox.wait(self.time_to_wait());
            self.desk.now = crate::now();
            self.fire_timers();
            self.apply_committed();
            if !mail.is_empty() {
                // Clients can get on with their answers while the new work is taken in.
                self.desk.publisher.flush();
            }
            for mail in mail {
                self.handle(mail);
            }
            self.answer_queries();
            self.finish_turn();
            self.keep_up();
        }
    }

    fn time_to_wait(&self) -> Option<Duration> {
        if !self.queries.is_empty() {
            return Some(Duration::ZERO);
        }
        let upkeep = (!self.awake.is_empty()).then_some(self.upkeep_at);
        let due = self.timers.next().into_iter().chain(upkeep).min()?;
        Some(Duration::from_nanos(due.saturating_sub(crate::now()).max(0) as u64))
    }

    /// The group, marked as having work in this turn.
    fn touch<'a>(
        groups: &'a mut HashMap<GroupId, Box<Group>>,
        touched: &mut Vec<GroupId>,
        id: GroupId,
    ) -> Option<&'a mut Group> {
        let group = groups.get_mut(&id)?;
        if !std::mem::replace(&mut group.is_touched, true) {
            touched.push(id);
        }
        Some(group)
    }

    fn fire_timers(&mut self) {
        while let Some(id) = self.timers.pop_due(self.desk.now) {
            Self::touch(&mut self.groups, &mut self.touched, id);
        }
    }

    fn apply_committed(&mut self) {
        self.unsettled.retain(|&id| {
            let Some(group) = self.groups.get_mut(&id) else { return false };
            let has_applied = group.apply_committed(&mut self.desk, &self.waker);
            let is_settled = group.is_settled();
            if has_applied {
                Self::touch(&mut self.groups, &mut self.touched, id);
            }
            !is_settled
        });
    }

    fn handle(&mut self, mail: Mail) {
        match mail {
            Mail::Batch(mut batch) => {
                if matches!(self.phase, Phase::Serving) {
                    self.handle_batch(&mut batch);
                }
                self.door.queued.correct(load_of(&batch), (0, 0));
            }
            Mail::Interest(tag) => {
                if let Some(&Route { group, part: Part::Consumer(id) }) =
                    self.desk.routes.get(&Tag(tag).route())
                    && let Some(group) = Self::touch(&mut self.groups, &mut self.touched, group)
                {
                    group.lead(&mut self.desk, |leader, stream, out| leader.handle_interest(stream, out, id));
                }
            }
            Mail::Query(query) => self.queries.push_back(query),
            Mail::Adopt(newcomer) => self.adopt(newcomer),
            Mail::Request(group, request) => {
                if let Some(group) = Self::touch(&mut self.groups, &mut self.touched, group) {
                    group.handle_request(&mut self.desk, request);
                }
            }
            Mail::Delete { group, reply } => {
                let Some(deleted) = self.groups.remove(&group) else { return };
                self.timers.cancel(group);
                let (has_files, files) =
                    (!deleted.is_in_memory(), deleted.delete(&mut self.desk, &self.door.taken, &reply));
                if has_files {
                    self.deleted.push((group, files));
                    self.desk.context.disk.request_checkpoint();
                }
            }
            Mail::Checkpoint(keeper) => _ = keeper.send(self.save()),
            Mail::Trim => self.trim_caches(),
            Mail::Drain(sender) => self.phase = Phase::Draining { _until_drained: sender },
            Mail::Exit => self.phase = Phase::Exiting,
        }
    }

    fn answer_queries(&mut self) {
        let mut started = None;
        while let Some(Query { group, asker, call, .. }) = self.queries.pop_front() {
            let started = *started.get_or_insert_with(Instant::now);
            match Self::touch(&mut self.groups, &mut self.touched, group) {
                Some(group) => group
                    .handle_request(&mut self.desk, Request { reply: asker.reply, kind: asker.kind, call }),
                None => asker.answer(
                    &mut self.desk.publisher,
                    Err(Refusal::new(Code::StreamNotFound).cause("the stream has just been deleted")),
                ),
            }
            if started.elapsed() > QUERY_TIME {
                break;
            }
        }
    }

    fn handle_batch(&mut self, batch: &mut Batch) {
        let traces = batch.take_traces();
        let (mut messages, mut taken) = (batch.iter(), 0);
        for (position, trace) in traces {
            self.handle_messages(messages.by_ref().take(position - taken));
            let (tag, message) = messages.next().expect("a trace has its message");
            self.handle_traced(Tag(tag), message, trace);
            taken = position + 1;
        }
        self.handle_messages(messages);
        if let Some(receipt) = batch.receipt() {
            self.keep_until_applied(batch, receipt);
        }
    }

    /// Has each stream that the batch was for drop a copy of the receipt behind those messages.
    fn keep_until_applied(&mut self, batch: &Batch, receipt: &Receipt) {
        let routes: BTreeSet<u64> = batch.iter().map(|(tag, _)| Tag(tag).route()).collect();
        for route in routes {
            if let Some(group) =
                self.desk.routes.get(&route).and_then(|route| self.groups.get_mut(&route.group))
            {
                let receipt = receipt.clone();
                let call = Call::Inspect(Box::new(move |_| drop(receipt)));
                group.handle_request(
                    &mut self.desk,
                    Request { reply: Box::default(), kind: Reply::System, call },
                );
            }
        }
    }

    fn handle_traced(&mut self, tag: Tag, message: Message<'_>, trace: Box<PathTrace>) {
        let route = self.desk.routes.get(&tag.route());
        match route.and_then(|route| Self::touch(&mut self.groups, &mut self.touched, route.group)) {
            Some(group) => {
                group.lead(&mut self.desk, |leader, stream, out| {
                    leader.handle_traced_publish(stream, out, message, trace)
                });
            }
            None => {
                self.desk.publisher.report_trace(&self.desk.context.tenants[tag.tenant()].account, &trace);
                self.turn_away(tag, message);
            }
        }
    }

    fn handle_messages<'a>(&mut self, messages: impl Iterator<Item = (u64, Message<'a>)>) {
        let mut messages = messages.peekable();
        while let Some(&(tag, _)) = messages.peek() {
            let run =
                std::iter::from_fn(|| messages.next_if(|&(next, _)| next == tag)).map(|(_, message)| message);
            let route = self.desk.routes.get(&Tag(tag).route()).copied();
            match route.and_then(|route| {
                Some((Self::touch(&mut self.groups, &mut self.touched, route.group)?, route.part))
            }) {
                Some((group, part)) => run.for_each(|message| {
                    group.handle_message(&mut self.desk, Tag(tag).purpose(), part, message)
                }),
                None => run.for_each(|message| self.turn_away(Tag(tag), message)),
            }
        }
    }

    /// Answers a message whose stream or consumer went while it was under way, as if it had come later.
    fn turn_away(&mut self, tag: Tag, message: Message<'_>) {
        let refusal =
            Refusal::new(Code::StreamNotFound).cause("the stream or consumer has just been deleted");
        if matches!(tag.purpose(), Purpose::Publish | Purpose::DirectGet | Purpose::Pull) {
            let tenant = &self.desk.context.tenants[tag.tenant()];
            tenant.reply(
                &mut self.desk.publisher,
                message.reply,
                &refusal.status_block(503, "No Responders"),
                b"",
            );
        }
    }

    fn adopt(&mut self, Newcomer { group: id, tenant, storage, restored }: Newcomer) {
        let (member, disk) = (self.desk.context.member_id, self.desk.context.disk.clone());
        let (replica, stream) = match (restored, storage) {
            (Some(restored), _) => *restored,
            (None, Storage::File) => (Replica::found(id, member), Stream::new(MessageLog::new(disk, id))),
            (None, Storage::Memory) => {
                (Replica::found_in_memory(id, member), Stream::new(MessageLog::in_memory(disk, id)))
            }
        };
        let lines = tenant.map(|tenant| Lines::new(id, tenant, storage, &mut self.desk));
        self.groups.insert(id, Box::new(Group::new(id, replica, stream, lines)));
        Self::touch(&mut self.groups, &mut self.touched, id);
    }

    fn finish_turn(&mut self) {
        let mut has_appended = false;
        for id in self.touched.drain(..) {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.is_touched = false;
            let due = group.finish_turn(&mut self.desk, &self.waker, &self.door.taken);
            self.timers.set_by(id, due.unwrap_or(i64::MAX));
            if !group.is_settled() {
                self.unsettled.insert(id);
                has_appended |= !group.is_in_memory();
            }
            if !std::mem::replace(&mut group.is_busy, true) {
                self.awake.insert(id);
            }
        }
        if has_appended {
            self.desk.context.journal.wake();
        }
        if self.unsettled.is_empty()
            && self.queries.is_empty()
            && matches!(self.phase, Phase::Draining { .. })
        {
            self.groups.values_mut().for_each(|group| group.resign(&mut self.desk));
            self.desk.publisher.flush();
            self.phase = Phase::Drained;
        }
        self.desk.publisher.flush();
    }

    /// The journal's head was read before this mail was sent, so all that lies before it is applied here.
    fn save(&mut self) -> Share {
        self.finish_turn();
        self.apply_committed();
        let mut share = Share { deleted: std::mem::take(&mut self.deleted), ..Share::default() };
        self.groups.values_mut().for_each(|group| group.save(&self.desk, &self.waker, &mut share));
        self.desk.context.journal.wake();
        share
    }

    fn keep_up(&mut self) {
        // Also if the clock has been set back.
        let is_due = |time: &mut i64, every| {
            let is_due = !(self.desk.now + 1..=self.desk.now + every).contains(time);
            *time = if is_due { self.desk.now + every } else { *time };
            is_due
        };
        if self.desk.context.disk.cache_excess() > 0 && is_due(&mut self.trim_at, TRIM_EVERY) {
            self.desk.context.workers.iter().for_each(|worker| worker.post(Mail::Trim));
        }
        if is_due(&mut self.upkeep_at, UPKEEP_EVERY) {
            self.awake.retain(|id| self.groups.get_mut(id).is_some_and(|group| group.keep_up(&self.desk)));
        }
    }

    /// Drops the older quarter of this thread's cached tables. Every thread does, until the budget holds.
    fn trim_caches(&mut self) {
        let mut tables: Vec<_> =
            self.groups.values().flat_map(|group| group.stream.messages().cached()).collect();
        tables.sort_unstable();
        if let Some(&(stamp, _)) =
            tables.get(tables.len() / 4).filter(|_| self.desk.context.disk.cache_excess() > 0)
        {
            self.groups.values_mut().for_each(|group| group.stream.messages_mut().evict_through(stamp));
        }
    }
}
