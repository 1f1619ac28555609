//! Connects a stream's leader to its account's clients.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use gannet_group::{Group, Host};
use gannet_reason::Refusal;
use gannet_replica::{Letter, Node, Replica};
use gannet_router::{Delivery, InboxHandle, InterestWatch, InternalSubscription, Message, Publisher};
use gannet_schema::{
    ClusterInfo, ConsumerConfig, Event, PathTrace, PersistMode, Reply, Storage, StreamConfig,
};
use gannet_store::GroupId;
use gannet_stream::errand::Loss;
use gannet_stream::{ConsumerId, LinkId, Listener, Outlet, Settings, consumer_replicas, disk_refusal};

use super::catching_up::CatchUps;
use super::inbox::{Purpose, Tag};
use crate::cluster::Reign;
use crate::context::Context;
use crate::keeper::Erasure;
use crate::tenant::{Tenant, Terms, Tier};

/// An auth callout's requests and answers, which hold passwords. No stream takes them.
const LOGIN_SUBJECTS: &[&str] = &["$SYS.REQ.USER.AUTH", "$SYS._INBOX."];

/// Whose messages a subscription carries.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub group: GroupId,
    pub part: Part,
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Stream,
    Consumer(ConsumerId),
    Link(LinkId),
}

/// What a worker's streams share.
pub(super) struct Desk {
    pub context: Arc<Context>,
    pub publisher: Publisher,
    pub inbox: InboxHandle,
    /// Numbers are never used again, so a batch under way cannot reach a successor.
    pub routes: HashMap<u64, Route>,
    last_route: u64,
    pub now: i64,
    letters: Vec<(GroupId, Letter)>,
    pub catch_ups: CatchUps,
    /// The leads that have begun or ended in this turn.
    pub leads: Vec<(GroupId, Option<Reign>)>,
}

impl Desk {
    pub fn new(inbox: InboxHandle, context: Arc<Context>) -> Self {
        let (publisher, (routes, letters, leads)) = (context.router.publisher(), Default::default());
        let catch_ups = CatchUps::new(context.options.max_outstanding_catchup / context.workers.len() as u64);
        Self {
            context,
            publisher,
            inbox,
            routes,
            last_route: 0,
            now: crate::now(),
            letters,
            catch_ups,
            leads,
        }
    }

    pub fn take_letters(&mut self, group: &mut Group) {
        let id = group.id();
        for letter in group.take_letters() {
            match letter.asks_for_a_piece() {
                true => self.catch_ups.hold(id, letter),
                false => self.letters.push((id, letter)),
            }
        }
    }

    /// Lets the requests for pieces go for which there is room. `now` is on the steady clock.
    pub fn release_catch_ups(&mut self, now: i64) {
        self.letters.extend(std::iter::from_fn(|| self.catch_ups.release(now)));
    }

    /// Sends what has gathered for other replicas and for clients.
    pub fn flush(&mut self) {
        self.context.cluster.send_letters(&mut self.letters);
        self.publisher.flush();
    }

    fn add_route(&mut self, route: Route) -> u64 {
        self.last_route += 1;
        self.routes.insert(self.last_route, route);
        self.last_route
    }
}

/// The subscriptions of one consumer or link.
struct Line {
    route: u64,
    _subscriptions: Vec<InternalSubscription>,
    watch: Option<InterestWatch>,
    /// The most replicas that a consumer counts as having.
    replicas: usize,
}

/// One stream's subscriptions, and what it counts against its account.
pub(super) struct Lines {
    pub group: GroupId,
    pub tenant: Arc<Tenant>,
    terms: Arc<Terms>,
    /// The tier that its bytes are counted in, and the number of replicas that it is configured with.
    tier: Tier,
    configured_replicas: usize,
    route: u64,
    /// The stream's name, once it is configured.
    name: String,
    by_filter: BTreeMap<String, InternalSubscription>,
    consumers: BTreeMap<ConsumerId, Line>,
    links: BTreeMap<LinkId, Line>,
    /// The stream whose direct gets it shares as a mirror.
    origin_gets: Option<(String, [InternalSubscription; 2])>,
    storage: Storage,
    charged: u64,
    /// The leader counts the bytes of all replicas against the account, and a follower none.
    replicas: u64,
    pub holders: Box<[Node]>,
}

impl Lines {
    pub fn new(
        group: GroupId,
        tenant: Arc<Tenant>,
        terms: Arc<Terms>,
        storage: Storage,
        desk: &mut Desk,
    ) -> Self {
        let route = desk.add_route(Route { group, part: Part::Stream });
        Self {
            group,
            tenant,
            tier: terms.tier(1),
            configured_replicas: 1,
            terms,
            route,
            name: String::new(),
            by_filter: BTreeMap::new(),
            consumers: BTreeMap::new(),
            links: BTreeMap::new(),
            origin_gets: None,
            storage,
            charged: 0,
            replicas: 0,
            holders: Box::default(),
        }
    }

    /// Makes `bytes` the stream's share of the server's storage, and `replicas` times that of the account's.
    pub fn charge(&mut self, context: &Context, bytes: u64, replicas: u64) {
        context.quota(self.storage).correct(self.charged, bytes);
        self.tenant
            .share(self.tier)
            .quota(self.storage)
            .correct(self.charged * self.replicas, bytes * replicas);
        (self.charged, self.replicas) = (bytes, replicas);
    }

    pub fn set_terms(&mut self, context: &Context, terms: Arc<Terms>) {
        self.change_tier(context, |lines| lines.terms = terms);
    }

    /// Moves the stream's bytes and consumers to the tiers that they are in after `change`.
    fn change_tier(&mut self, context: &Context, change: impl FnOnce(&mut Self)) {
        let (bytes, replicas) = (self.charged, self.replicas);
        let counted: Vec<_> = self.consumers.values().map(|line| self.tier_of(line)).collect();
        change(self);
        let tier = self.terms.tier(self.configured_replicas);
        if tier != self.tier {
            self.charge(context, bytes, 0);
            self.tier = tier;
            self.charge(context, bytes, replicas);
        }
        for (line, old) in self.consumers.values().zip(counted) {
            self.count_consumer(old, -1);
            self.count_consumer(self.tier_of(line), 1);
        }
    }

    fn tier_of(&self, consumer: &Line) -> Tier {
        self.terms.tier(consumer.replicas.min(self.configured_replicas))
    }

    fn count_consumer(&self, tier: Tier, more: i64) {
        self.tenant.share(tier).consumers.fetch_add(more as u64, Relaxed);
    }

    /// `None` for a lone server.
    pub fn describe(&self, context: &Context, replica: &Replica, since: Option<i64>) -> Option<ClusterInfo> {
        let mut info = context.cluster.describe(self.group, replica, since)?;
        if info.system_account && self.terms.limits.owns_cluster_traffic {
            (info.system_account, info.traffic_account) = (false, self.tenant.name().to_owned());
        }
        Some(info)
    }

    fn unsubscribe(&mut self, desk: &mut Desk) {
        self.consumers.values().for_each(|line| self.count_consumer(self.tier_of(line), -1));
        for line in
            std::mem::take(&mut self.consumers).values().chain(std::mem::take(&mut self.links).values())
        {
            desk.routes.remove(&line.route);
        }
        (self.by_filter, self.origin_gets) = Default::default();
    }

    pub fn close(mut self, desk: &mut Desk) {
        self.unsubscribe(desk);
        self.charge(&desk.context, 0, 0);
        desk.routes.remove(&self.route);
    }
}

pub(super) struct StreamOutlet<'a> {
    pub desk: &'a mut Desk,
    pub lines: &'a mut Lines,
}

impl StreamOutlet<'_> {
    fn tag(&self, route: u64, purpose: Purpose) -> u64 {
        Tag::new(self.lines.tenant.index, route, purpose).0
    }

    fn subscribe(&self, filter: &str, route: u64, purpose: Purpose) -> InternalSubscription {
        // One of a stream and its mirrors answers.
        let queue: &[u8] = if purpose == Purpose::DirectGet { b"_sys_" } else { b"" };
        let is_near_logins = gannet_subject::overlap(filter.as_bytes(), b"$SYS.>");
        self.lines.tenant.account.subscribe_inside(
            filter.as_bytes(),
            queue,
            if is_near_logins { LOGIN_SUBJECTS } else { &[] },
            &self.desk.inbox,
            self.tag(route, purpose),
        )
    }
}

fn direct_get_filters(stream: &str) -> [String; 2] {
    ["", ".>"].map(|rest| format!("$JS.API.DIRECT.GET.{stream}{rest}"))
}

impl Host for StreamOutlet<'_> {
    fn settings(&self) -> Arc<Settings> {
        self.lines.terms.settings.clone()
    }

    fn close_stream(&mut self) {
        self.lines.unsubscribe(self.desk);
    }

    fn describe(&self, replica: &Replica, leader_since: i64) -> Option<ClusterInfo> {
        self.lines.describe(&self.desk.context, replica, Some(leader_since))
    }
}

impl Outlet for StreamOutlet<'_> {
    fn now(&self) -> i64 {
        self.desk.now
    }

    fn random(&mut self) -> u64 {
        fastrand::u64(..)
    }

    fn deliver(&mut self, to: &[u8], group: &[u8], message: Message<'_>) -> Listener {
        let (publisher, account) = (&mut self.desk.publisher, &self.lines.tenant.account);
        match if group.is_empty() {
            publisher.publish(account, to, message)
        } else {
            publisher.publish_to_group(account, to, group, message)
        } {
            Delivery::Nobody => Listener::Nobody,
            Delivery::Sent => Listener::Ready,
            Delivery::Congested => Listener::Congested,
        }
    }

    fn listener(&mut self, subject: &[u8]) -> Listener {
        match self.desk.publisher.interest(&self.lines.tenant.account, subject) {
            interest if !interest.any() => Listener::Nobody,
            interest if interest.is_congested() => Listener::Congested,
            _ => Listener::Ready,
        }
    }

    fn is_bound(&mut self, subject: &[u8], group: &[u8]) -> bool {
        self.desk.publisher.interest(&self.lines.tenant.account, subject).by_name(group)
    }

    fn announce(&mut self, event: Event<'_>) {
        self.lines.tenant.announce(&mut self.desk.publisher, event, self.desk.now);
    }

    fn report_trace(&mut self, trace: &PathTrace) {
        self.desk.publisher.report_trace(&self.lines.tenant.account, trace);
    }

    fn answer(&mut self, to: &[u8], kind: Reply, answer: Result<Vec<u8>, Refusal>) {
        self.lines.tenant.answer(&mut self.desk.publisher, to, kind, answer);
    }

    fn answer_with_headers(&mut self, to: &[u8], headers: &[u8], answer: &[u8]) {
        self.lines.tenant.send_answer(&mut self.desk.publisher, to, headers, answer);
    }

    fn answer_when_erased(&mut self, to: &[u8], answer: Vec<u8>) {
        if self.lines.storage == Storage::Memory {
            return self.answer(to, Reply::MessageDelete, Ok(answer));
        }
        let context = &self.desk.context;
        context.erasures.lock().push(Erasure { tenant: self.lines.tenant.clone(), reply: to.into(), answer });
        context.disk.wake_keeper();
    }

    fn admit(&mut self, len: u64) -> Result<(), Refusal> {
        self.desk.context.check_followers(&self.lines.holders, self.lines.storage)?;
        self.desk.context.admit(
            (&self.lines.tenant, self.lines.tier),
            self.lines.storage,
            len,
            self.lines.replicas,
            self.desk.now,
        )?;
        self.lines.charged += len;
        Ok(())
    }

    fn has_room_for(&self, len: u64) -> bool {
        len <= self.desk.context.room(
            &self.lines.tenant,
            self.lines.tier,
            self.lines.storage,
            self.lines.replicas,
        )
    }

    fn disk_trouble(&self) -> Option<Refusal> {
        self.desk
            .context
            .disk
            .fault()
            .filter(|_| self.lines.storage == Storage::File)
            .as_ref()
            .map(disk_refusal)
    }

    fn make_room(&mut self, entry: usize, state: usize) -> io::Result<()> {
        let Context { journal, disk, .. } = &*self.desk.context;
        match self.lines.storage {
            Storage::Memory => Ok(()),
            Storage::File if state == 0 => journal.check_room(entry),
            Storage::File => journal.check_room(entry).and_then(|()| disk.reserve_state(state as u64)),
        }
    }

    fn note_refusal(&mut self, reply: &[u8], refusal: &Refusal) {
        self.desk.publisher.note_refusal(&self.lines.tenant.account, &self.lines.name, reply, refusal);
    }

    fn report_full_disk(&mut self) {
        self.desk.context.has_met_full_disk.store(true, Relaxed);
    }

    fn report_loss(&mut self, loss: Loss) {
        self.desk.context.report_loss(self.lines.tenant.name(), &self.lines.name, loss);
    }

    fn open_stream(&mut self, config: &StreamConfig) {
        if self.lines.name.is_empty() && config.persist_mode == PersistMode::Async {
            let label = format!("{} > {}", self.lines.tenant.name(), config.name);
            log::info!(
                "JetStream stream '{label}' has persist_mode async: a crash can lose the messages last acknowledged"
            );
        }
        self.lines.name.clone_from(&config.name);
        let (context, replicas) = (&self.desk.context, config.num_replicas.max(1) as usize);
        self.lines.change_tier(context, |lines| lines.configured_replicas = replicas);
        self.lines.charge(context, self.lines.charged, replicas as u64);
        let gets = direct_get_filters(&config.name).map(|filter| (filter, Purpose::DirectGet));
        let subjects = config.subjects.iter().map(|subject| (subject.clone(), Purpose::Publish));
        // A subscription that stays is kept, so that no message is missed or taken twice.
        let mut old = std::mem::take(&mut self.lines.by_filter);
        let wanted: Vec<_> = subjects
            .chain(gets.into_iter().filter(|_| config.allow_direct))
            .map(|(filter, purpose)| (old.remove(&filter), filter, purpose))
            .collect();
        drop(old);
        for (kept, filter, purpose) in wanted {
            let subscription = kept.unwrap_or_else(|| self.subscribe(&filter, self.lines.route, purpose));
            self.lines.by_filter.insert(filter, subscription);
        }
    }

    fn open_consumer(&mut self, id: ConsumerId, config: &ConsumerConfig) {
        let old = self.lines.consumers.remove(&id);
        old.iter().for_each(|line| self.lines.count_consumer(self.lines.tier_of(line), -1));
        let mut line = old.unwrap_or_else(|| {
            let route = self.desk.add_route(Route { group: self.lines.group, part: Part::Consumer(id) });
            let names = format!("{}.{}", self.lines.name, config.name);
            let mut subscriptions =
                vec![self.subscribe(&format!("$JS.API.CONSUMER.MSG.NEXT.{names}"), route, Purpose::Pull)];
            let short_form = (!self.desk.context.has_own_acks()).then_some("");
            for scope in short_form.into_iter().chain([&*self.lines.tenant.ack_scope]) {
                subscriptions.push(self.subscribe(
                    &format!("$JS.ACK.{scope}{names}.*.*.*.*.*"),
                    route,
                    Purpose::Ack,
                ));
                subscriptions.extend(config.flow_control.then(|| {
                    self.subscribe(&format!("$JS.FC.{scope}{names}.*"), route, Purpose::FlowControl)
                }));
            }
            Line { route, _subscriptions: subscriptions, watch: None, replicas: 0 }
        });
        line.replicas = consumer_replicas(config, usize::MAX);
        self.lines.count_consumer(self.lines.tier_of(&line), 1);
        let (account, tag) = (&self.lines.tenant.account, self.tag(line.route, Purpose::Pull));
        line.watch = config
            .is_push()
            .then(|| account.watch_interest(config.deliver_subject.as_bytes(), &self.desk.inbox, tag));
        self.lines.consumers.insert(id, line);
    }

    fn open_link(&mut self, id: LinkId, subjects: [&str; 2]) {
        let route = self.desk.add_route(Route { group: self.lines.group, part: Part::Link(id) });
        let _subscriptions = subjects.map(|subject| self.subscribe(subject, route, Purpose::Link)).into();
        self.lines.links.insert(id, Line { route, _subscriptions, watch: None, replicas: 0 });
    }

    fn close_link(&mut self, id: LinkId) {
        if let Some(line) = self.lines.links.remove(&id) {
            self.desk.routes.remove(&line.route);
        }
    }

    fn share_direct_gets(&mut self, origin: Option<&str>) {
        if self.lines.origin_gets.as_ref().map(|(name, _)| name.as_str()) != origin {
            let subscribe = |filter: String| self.subscribe(&filter, self.lines.route, Purpose::DirectGet);
            self.lines.origin_gets =
                origin.map(|name| (name.to_owned(), direct_get_filters(name).map(subscribe)));
        }
    }

    fn close_consumer(&mut self, id: ConsumerId) {
        if let Some(line) = self.lines.consumers.remove(&id) {
            self.desk.routes.remove(&line.route);
            self.lines.count_consumer(self.lines.tier_of(&line), -1);
        }
    }
}
