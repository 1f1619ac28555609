//! An account as MQTT sees it, and the gate in front of its streams.
//!
//! Errands are posted under the gate's lock. So once the supervisor has closed a stream's gate, it sees
//! everything that clients have asked of that stream, and nothing more is asked until it has finished.

mod elsewhere;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::time::Duration;

use gannet_jetstream::Trouble;
use gannet_reason::Refusal;
use gannet_router::Account;
use gannet_stream::errand::{Done, Edits, Epoch, Errand, Loss, Page, Selection};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::cluster::Tenure;
use crate::fault::Failure;
use crate::hub::{self, Borrower, Lender};
use crate::session::{self, Deadlines, Seats, Shares};
use crate::stores::Store;
use crate::{Broker, bridge, supervisor};
pub(crate) use elsewhere::Way;

/// How soon an errand that has met no leader is sent again.
const RETRY: Duration = Duration::from_millis(40);

/// The way to one stream.
#[derive(Default)]
struct Gate {
    stream: Option<Way>,
    is_open: bool,
    /// How often it has been closed.
    closings: u64,
    /// What is wrong with the stream, if more than that it is being looked after.
    trouble: Option<String>,
    /// The stream may be there whatever `trouble` says, and the supervisor cannot reach it.
    is_leaderless: bool,
}

pub(crate) struct Tenant {
    pub broker: Arc<Broker>,
    pub account: Arc<Account>,
    session_prefix: String,
    activation: Once,
    tasks: Mutex<JoinSet<()>>,
    is_retired: AtomicBool,
    gates: Mutex<[Gate; 5]>,
    /// Changes whenever a gate opens.
    pub openings: watch::Sender<()>,
    /// Has the supervisor look at the streams now.
    pub alarm: Notify,
    /// Old retained messages are being moved, so the stream cannot be read by subject yet. It is taken to be
    /// so until the supervisor has looked.
    pub is_migrating: watch::Sender<bool>,
    /// It is this server that moves them.
    pub runs_migration: AtomicBool,
    /// `None` on a lone server that shares its streams with no leaf.
    pub tenure: Option<Tenure>,
    /// Where the streams are, if not in this server's JetStream.
    pub hub: Option<Arc<Borrower>>,
    pub lender: Option<Lender>,
    pub has_neighbours: AtomicBool,
    pub seats: Seats,
    pub shares: Shares,
    pub deadlines: Deadlines,
    pub bridge: bridge::Queue,
}

impl Tenant {
    /// With a `borrowed` domain, the streams are there.
    pub fn new(broker: Arc<Broker>, account: Arc<Account>, borrowed: Option<&str>) -> Arc<Self> {
        let domain = borrowed.unwrap_or(hub::own_domain(&broker.server));
        let lends = borrowed.is_none() && hub::lends(&broker.server);
        Arc::new(Self {
            session_prefix: [Store::Sessions.prefix(), domain, if domain.is_empty() { "" } else { "." }]
                .concat(),
            tenure: (gannet_jetstream::is_clustered(&broker.server) || lends || borrowed.is_some())
                .then(Tenure::new),
            hub: borrowed.map(Borrower::new),
            lender: lends.then(|| Lender::new(&broker)),
            has_neighbours: AtomicBool::new(false),
            broker,
            account,
            activation: Once::new(),
            tasks: Mutex::default(),
            is_retired: AtomicBool::new(false),
            gates: Mutex::default(),
            openings: watch::Sender::new(()),
            alarm: Notify::new(),
            is_migrating: watch::Sender::new(true),
            runs_migration: AtomicBool::new(false),
            seats: Seats::default(),
            shares: Shares::default(),
            deadlines: Deadlines::default(),
            bridge: bridge::Queue::default(),
        })
    }

    pub fn name(&self) -> &str {
        self.account.name()
    }

    /// Whether other servers may use the same streams: those of its cluster, its hub or its leaves.
    pub fn is_clustered(&self) -> bool {
        self.tenure.is_some()
    }

    pub fn is_active(&self) -> bool {
        self.activation.is_completed()
    }

    /// What errands carry. A lone server needs none.
    pub fn pass(&self) -> Result<Option<u64>, Failure> {
        if self.is_retired.load(SeqCst) {
            return Err(Failure::Retired);
        }
        self.tenure.as_ref().map(|tenure| tenure.get().ok_or(Failure::Deposed)).transpose()
    }

    /// Ends the tenure with this pass, which a stream has turned down, and sends its clients away.
    pub fn end_tenure(&self, pass: Option<u64>) {
        if self.tenure.as_ref().is_some_and(|tenure| tenure.end(pass)) {
            log::warn!("MQTT closes its connections of account '{}': {}", self.name(), Failure::Deposed);
            Store::ALL.into_iter().for_each(|store| self.close(store));
            self.seats.depose(|_| true);
            self.alarm.notify_one();
        }
    }

    /// What the subjects of a stream start with.
    pub fn prefix(&self, store: Store) -> &str {
        if store == Store::Sessions { &self.session_prefix } else { store.prefix() }
    }

    /// Starts looking after the streams, which makes them if need be.
    pub fn activate(self: &Arc<Self>) {
        self.activation.call_once(|| {
            self.spawn(supervisor::run(self.clone()));
            self.spawn(session::watch_deadlines(self.clone()));
            self.spawn(bridge::run(self.clone()));
            if let Some(borrower) = &self.hub {
                if self.broker.options.stream_replicas.is_some() {
                    log::warn!(
                        "MQTT's stream_replicas has no effect for account '{}', whose streams are in a hub: set it there",
                        self.name()
                    );
                }
                self.spawn(hub::keep_in_touch(self.clone(), borrower.clone()));
            }
        });
    }

    /// Runs a task until the tenant retires.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        if !self.is_retired.load(SeqCst) {
            tasks.spawn_on(task, &self.broker.runtime);
        }
    }

    /// Lets go of the streams, and sends the clients away. The account has lost JetStream, or the server stops.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.activation.call_once(|| {});
        self.lender.iter().for_each(Lender::close);
        // Each task holds this tenant until the set is dropped.
        drop(std::mem::take(&mut *self.tasks.lock()));
        self.tenure.iter().for_each(|tenure| _ = tenure.end(tenure.get()));
        self.gates.lock().iter_mut().for_each(|gate| *gate = Gate { closings: u64::MAX, ..Gate::default() });
        self.openings.send_replace(());
        self.seats.evict_all();
    }

    /// Posts an errand, unless the gate is closed.
    pub fn send(&self, store: Store, make: impl FnOnce(Epoch) -> Errand) -> bool {
        self.pass().is_ok_and(|pass| self.send_with(pass, store, make))
    }

    fn send_with(&self, pass: Option<u64>, store: Store, make: impl FnOnce(Epoch) -> Errand) -> bool {
        let gate = &self.gates.lock()[store as usize];
        let open = gate.stream.as_ref().filter(|_| gate.is_open);
        open.map(|stream| stream.send(make(stream.epoch()), pass)).is_some()
    }

    /// Posts an errand that is about messages of this very stream, and need not wait for the supervisor.
    /// It is for a lone server, where no errand gets lost.
    pub fn send_to(&self, store: Store, epoch: Epoch, errand: Errand) {
        if let Some(stream) =
            self.gates.lock()[store as usize].stream.as_ref().filter(|own| own.epoch() == epoch)
        {
            stream.send(errand, None);
        }
    }

    /// Runs an errand. If the stream is being mended or goes meanwhile, it is made again for the next. So it is
    /// if the stream's leader changes, and it may then take effect twice.
    pub async fn ask<T>(
        &self,
        store: Store,
        mut make: impl FnMut(Epoch, Done<T>) -> Errand,
    ) -> Result<T, Failure> {
        let (patience, pass) = (self.broker.options.js_api_timeout, self.pass()?);
        let deadline = Instant::now() + patience;
        loop {
            let (mut openings, (done, outcome)) = (self.openings.subscribe(), oneshot::channel());
            let is_sent = self.send_with(pass, store, |epoch| make(epoch, done));
            if is_sent {
                match timeout_at(deadline, outcome).await {
                    Ok(Ok(Ok(value))) => return Ok(value),
                    Ok(Ok(Err(refusal))) => return Err(self.refused(pass, store, refusal)),
                    Ok(Err(_)) if pass.is_some() => {}
                    Ok(Err(_)) => self.alarm.notify_one(),
                    Err(_) => {
                        let outage = self.hub.as_ref().and_then(|hub| hub.outage());
                        return Err(outage.unwrap_or(Failure::Silent(store, patience)));
                    }
                }
            }
            let until = if pass.is_some() { deadline.min(Instant::now() + RETRY) } else { deadline };
            let is_late = timeout_at(until, openings.changed()).await.is_err() && until == deadline;
            if self.pass()? != pass {
                return Err(Failure::Deposed);
            } else if is_late {
                if let Some(failure) = self.hub.as_ref().and_then(|hub| hub.outage().or(hub.trouble(store))) {
                    return Err(failure);
                }
                let gate = &self.gates.lock()[store as usize];
                return Err(match &gate.trouble {
                    _ if gate.is_leaderless || (is_sent && pass.is_some()) => Failure::Leaderless(store),
                    Some(text) => Failure::Missing(store, text.as_str().into()),
                    None => Failure::Silent(store, patience),
                });
            }
        }
    }

    #[cold]
    fn refused(&self, pass: Option<u64>, store: Store, refusal: Refusal) -> Failure {
        let failure = Failure::of(store, refusal);
        if matches!(failure, Failure::Deposed) {
            self.end_tenure(pass);
        }
        failure
    }

    /// Runs edits, of which none may be refused.
    pub async fn edit(&self, store: Store, edits: Edits) -> Result<(), Failure> {
        let edits = Arc::new(edits);
        let edited = self.ask(store, |_, done| Errand::Edit(edits.clone(), done)).await?;
        edited.first_refusal().map_or(Ok(()), |refusal| Err(Failure::Refused(store, refusal)))
    }

    pub async fn scan(&self, store: Store, selection: Selection) -> Result<Page, Failure> {
        self.ask(store, |_, done| Errand::Scan(selection.clone(), done)).await
    }

    /// Finds out whether sessions can be changed now.
    pub async fn probe(&self) -> Result<(), Failure> {
        self.scan(Store::Sessions, Selection::These(Vec::new())).await.map(drop)
    }

    /// On the stream's server this runs before whoever caused the loss is answered.
    pub fn handle_loss(self: &Arc<Self>, store: Store, loss: &Loss) {
        if self.is_clustered() {
            self.activate();
        }
        if !self.activation.is_completed() {
            return;
        }
        let (label, contents) = (format!("MQTT stream '{} > {store}'", self.name()), store.contents());
        match loss {
            Loss::Stream { messages, .. } => {
                log::warn!("{label} was deleted, and is being made again. Lost: {messages} {contents}");
                self.report(store, "is missing, and is being made again".to_owned());
            }
            Loss::Messages(count) => {
                log::warn!("{label} was purged or had a message deleted. Lost: {count} {contents}")
            }
            Loss::Consumer(name) if session::is_our_consumer(name) => log::warn!(
                "{label} had its consumer {name:?} deleted, which is made again if it is in use. Lost: its {contents}"
            ),
            Loss::Consumer(_) => return,
        }
        if store == Store::Sessions || !matches!(loss, Loss::Messages(_)) {
            self.close(store);
            self.alarm.notify_one();
        }
    }

    /// Holds errands back until the supervisor has been over the stream.
    pub fn close(&self, store: Store) {
        // Sessions' records and their consumers are mended together.
        let together = [Store::Sessions, Store::Messages];
        let mut gates = self.gates.lock();
        for &store in if together.contains(&store) { &together[..] } else { std::slice::from_ref(&store) } {
            let gate = &mut gates[store as usize];
            (gate.is_open, gate.closings) = (false, gate.closings.saturating_add(1));
        }
    }

    /// Whether errands go to this very stream.
    pub fn is_open_to(&self, store: Store, stream: &Way) -> bool {
        let gate = &self.gates.lock()[store as usize];
        gate.is_open && gate.stream.as_ref().is_some_and(|own| own.epoch() == stream.epoch())
    }

    /// What [`Tenant::open`] asks for.
    pub fn closings(&self, store: Store) -> u64 {
        self.gates.lock()[store as usize].closings
    }

    /// Closes a gate for the supervisor itself.
    pub fn hold_back(&self, store: Store) {
        self.gates.lock()[store as usize].is_open = false;
    }

    /// Opens the gate, unless more was lost since `closings` was read.
    pub fn open(&self, store: Store, stream: &Way, closings: u64) {
        let mut gates = self.gates.lock();
        let gate = &mut gates[store as usize];
        if gate.closings != closings || closings == u64::MAX {
            return;
        }
        let had_trouble = gate.trouble.is_some();
        *gate = Gate { stream: Some(stream.clone()), is_open: true, closings, ..Gate::default() };
        drop(gates);
        if had_trouble {
            log::info!("MQTT stream '{} > {store}' is back", self.name());
        }
        self.openings.send_replace(());
    }

    /// Notes what keeps a stream from being used. True if that is news.
    pub fn report(&self, store: Store, trouble: String) -> bool {
        let gate = &mut self.gates.lock()[store as usize];
        gate.is_leaderless = false;
        gate.trouble.replace(trouble) != gate.trouble
    }

    pub fn report_leaderless(&self, store: Store) {
        self.gates.lock()[store as usize].is_leaderless = true;
    }

    pub fn leads(&self, store: Store) -> bool {
        self.gates.lock()[store as usize].stream.as_ref().is_some_and(Way::is_led_here)
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let gates = self.gates.lock();
        let trouble = |store: Store| {
            let error = gates[store as usize].trouble.clone()?;
            Some(Trouble::Stream { account: self.name().to_owned(), stream: store.name().to_owned(), error })
        };
        Store::ALL.into_iter().filter_map(trouble).collect()
    }
}
