//! An account as MQTT sees it, and the gate in front of its streams.
//!
//! Errands are posted under the gate's lock. So once the supervisor has closed a stream's gate, it sees
//! everything that clients have asked of that stream, and nothing more is asked until it has finished.

use std::sync::{Arc, Once};

use gannet_jetstream::{StreamHandle, Trouble};
use gannet_router::Account;
use gannet_stream::errand::{Done, Epoch, Errand, Loss, Page, Selection};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::fault::Failure;
use crate::session::{self, Deadlines, Seats, Shares};
use crate::stores::Store;
use crate::{Broker, bridge, supervisor};

/// The way to one stream.
#[derive(Default)]
struct Gate {
    stream: Option<StreamHandle>,
    is_open: bool,
    /// How often it has been closed.
    closings: u64,
    /// What is wrong with the stream, if more than that it is being looked after.
    trouble: Option<String>,
}

pub(crate) struct Tenant {
    pub broker: Arc<Broker>,
    pub account: Arc<Account>,
    session_prefix: String,
    activation: Once,
    gates: Mutex<[Gate; 5]>,
    /// Changes whenever a gate opens.
    pub openings: watch::Sender<()>,
    /// Has the supervisor look at the streams now.
    pub alarm: Notify,
    /// Old retained messages are being moved, so the stream cannot be read by subject yet. It is taken to be
    /// so until the supervisor has looked.
    pub is_migrating: watch::Sender<bool>,
    pub seats: Seats,
    pub shares: Shares,
    pub deadlines: Deadlines,
    pub bridge: bridge::Queue,
}

impl Tenant {
    pub fn new(broker: Arc<Broker>, account: Arc<Account>) -> Arc<Self> {
        let domain = broker.server.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_ref());
        let domain = domain.map_or_else(String::new, |domain| format!("{domain}."));
        Arc::new(Self {
            session_prefix: format!("{}{domain}", Store::Sessions.prefix()),
            broker,
            account,
            activation: Once::new(),
            gates: Mutex::default(),
            openings: watch::Sender::new(()),
            alarm: Notify::new(),
            is_migrating: watch::Sender::new(true),
            seats: Seats::default(),
            shares: Shares::default(),
            deadlines: Deadlines::default(),
            bridge: bridge::Queue::default(),
        })
    }

    pub fn name(&self) -> &str {
        self.account.name()
    }

    /// What the subjects of a stream start with.
    pub fn prefix(&self, store: Store) -> &str {
        if store == Store::Sessions { &self.session_prefix } else { store.prefix() }
    }

    /// Starts looking after the streams, which makes them if need be.
    pub fn activate(self: &Arc<Self>) {
        self.activation.call_once(|| {
            let (mut tasks, runtime) = (self.broker.tasks.lock(), &self.broker.runtime);
            tasks.spawn_on(supervisor::run(self.clone()), runtime);
            tasks.spawn_on(session::watch_deadlines(self.clone()), runtime);
            tasks.spawn_on(bridge::run(self.clone()), runtime);
        });
    }

    /// Lets go of the streams, because the server stops.
    pub fn retire(&self) {
        self.activation.call_once(|| {});
        self.gates.lock().iter_mut().for_each(|gate| *gate = Gate { closings: u64::MAX, ..Gate::default() });
    }

    /// Posts an errand, unless the gate is closed.
    pub fn send(&self, store: Store, make: impl FnOnce(Epoch) -> Errand) -> bool {
        let gate = &self.gates.lock()[store as usize];
        let open = gate.stream.as_ref().filter(|_| gate.is_open);
        open.map(|stream| stream.send(make(stream.epoch()))).is_some()
    }

    /// Posts an errand that is about messages of this very stream, and need not wait for the supervisor.
    pub fn send_to(&self, store: Store, epoch: Epoch, errand: Errand) {
        if let Some(stream) =
            self.gates.lock()[store as usize].stream.as_ref().filter(|own| own.epoch() == epoch)
        {
            stream.send(errand);
        }
    }

    /// Runs an errand. If the stream is being mended or goes meanwhile, it is made again for the next.
    pub async fn ask<T>(
        &self,
        store: Store,
        mut make: impl FnMut(Epoch, Done<T>) -> Errand,
    ) -> Result<T, Failure> {
        let patience = self.broker.options.js_api_timeout;
        let deadline = Instant::now() + patience;
        loop {
            let (mut openings, (done, outcome)) = (self.openings.subscribe(), oneshot::channel());
            if self.send(store, |epoch| make(epoch, done)) {
                match timeout_at(deadline, outcome).await {
                    Ok(Ok(result)) => return result.map_err(|refusal| Failure::Refused(store, refusal)),
                    Ok(Err(_)) => self.alarm.notify_one(),
                    Err(_) => return Err(Failure::Silent(store, patience)),
                }
            }
            if timeout_at(deadline, openings.changed()).await.is_err() {
                let trouble = self.gates.lock()[store as usize].trouble.clone();
                return Err(trouble
                    .map_or(Failure::Silent(store, patience), |text| Failure::Missing(store, text.into())));
            }
        }
    }

    pub async fn scan(&self, store: Store, selection: Selection) -> Result<Page, Failure> {
        self.ask(store, |_, done| Errand::Scan(selection.clone(), done)).await
    }

    /// Runs on the stream's thread, before whoever caused the loss is answered.
    pub fn handle_loss(&self, store: Store, loss: &Loss) {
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
    pub fn is_open_to(&self, store: Store, stream: &StreamHandle) -> bool {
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
    pub fn open(&self, store: Store, stream: &StreamHandle, closings: u64) {
        let mut gates = self.gates.lock();
        let gate = &mut gates[store as usize];
        if gate.closings != closings || closings == u64::MAX {
            return;
        }
        let had_trouble = gate.trouble.is_some();
        *gate = Gate { stream: Some(stream.clone()), is_open: true, closings, trouble: None };
        drop(gates);
        if had_trouble {
            log::info!("MQTT stream '{} > {store}' is back", self.name());
        }
        self.openings.send_replace(());
    }

    /// Notes what keeps a stream from being used. True if that is news.
    pub fn report(&self, store: Store, trouble: String) -> bool {
        let known = &mut self.gates.lock()[store as usize].trouble;
        known.replace(trouble) != *known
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
