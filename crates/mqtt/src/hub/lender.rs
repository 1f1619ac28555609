//! Runs the errands of an account's leaves, behind this server's own gates. Nothing that they send is trusted.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use gannet_reason::{Code, Refusal};
use gannet_router::{Batch, Inbox, InboxHandle, InternalSubscription, Message, Publisher, Spread};
use gannet_store::decode;
use gannet_stream::errand::{self, Edit, Epoch, Outcome};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::claims::Claims;
use super::frame::{Down, Status, Up, is_a_leafs, overhead};
use super::line::{Break, Head, Terms, Unreadable, WINDOW};
use super::wire::Wire;
use super::{BORROWERS, DOOR, FROM_A_LENDER, id_after, lenders, new_id, own_domain};
use crate::cluster::{self, Presence, Wish};
use crate::fault::Fault;
use crate::session::Key;
use crate::stores::Store;
use crate::tenant::Tenant;
use crate::{Broker, headers};

/// For one account on one server.
const MOST_LINES: usize = 1 << 16;
/// The bytes of an account's frames, open errands and answers. Past it, lines that hold more than a few go.
const MOST_HELD: usize = 256 << 20;
const FEW_BYTES: usize = 16 << 10;
/// What an open errand counts as at least, and so does a call that the leaf has yet to answer.
const LEAST_OPEN: usize = 512;
/// While this much waits for a line, pages are dropped, and the leaf asks for them again.
const MOST_UNSENT: usize = 8 * WINDOW as usize;
/// How far sessions' records may take an account past its storage.
const OVERDRAFT: u64 = 64 << 20;

pub(crate) struct Lender {
    /// What leaves send to, and the reply subject that tells them of it.
    address: String,
    signature: String,
    /// Sets this server's count of losses apart from any other's.
    first_loss: u64,
    guests: Mutex<HashMap<u64, Arc<Guest>>>,
    held: AtomicUsize,
    pub claims: Claims,
    subscriptions: Mutex<Vec<InternalSubscription>>,
}

struct Guest {
    wire: Arc<Wire<Presence>>,
    /// 0 until the leaf has named one.
    tenure: AtomicU64,
}

impl Lender {
    pub fn new(broker: &Broker) -> Self {
        let id = new_id();
        let (address, signature) =
            (lenders(own_domain(&broker.server)) + &id, format!("{FROM_A_LENDER}{id}"));
        let (guests, held, claims, subscriptions) = Default::default();
        Self { address, signature, first_loss: fastrand::u64(..), guests, held, claims, subscriptions }
    }

    /// Answers knocks until [`Lender::close`]. The first has the account tapped.
    pub fn open(&self, tenant: &Arc<Tenant>, tap: &InboxHandle) {
        let Tenant { broker, account, .. } = &**tenant;
        let inbox = &broker.router.register_inbox(Arc::new(Door(Arc::downgrade(tenant), tap.clone())));
        let door = lenders(own_domain(&broker.server)) + DOOR;
        *self.subscriptions.lock() = vec![
            account.subscribe(self.address.as_bytes(), &[], inbox, 0),
            account.subscribe_with_spread(door.as_bytes(), b"_sys_", &[], Spread::LocalFirst, inbox, 0),
        ];
    }

    pub fn close(&self) {
        self.subscriptions.lock().clear();
    }

    /// The leaves' answers to a call. Only those that have something to do are asked.
    pub fn call(&self, wish: &Wish) -> Vec<oneshot::Receiver<Presence>> {
        let ask = |guest: &Arc<Guest>| {
            let own = Some(guest.tenure.load(Relaxed)).filter(|&tenure| tenure > 0)?;
            let (wire, (sender, presence)) = (&guest.wire, oneshot::channel());
            let tell = move |presence| _ = sender.send(presence);
            match *wish {
                Wish::Roll => tell(Presence::of_leaf(Some(own), Vec::new())),
                Wish::Seated => _ = wire.send(&Down::Seated { number: wire.expect(tell) }),
                Wish::Evict { ref key, tenure } if tenure == own => {
                    _ = wire.send(&Down::Evict { number: wire.expect(tell), key: key.clone(), tenure })
                }
                Wish::Evict { .. } => return None,
            }
            Some(presence)
        };
        self.guests.lock().values().filter_map(ask).collect()
    }
}

/// With the account's tap.
struct Door(Weak<Tenant>, InboxHandle);

impl Door {
    /// Gives the answer, if this one is to.
    fn take(&self, tenant: &Arc<Tenant>, lender: &Lender, message: Message<'_>) -> Option<Head> {
        let (head, bytes) = match Head::parse(message.payload) {
            Ok(parsed) => parsed,
            // The answer's first byte tells the leaf.
            Err(Unreadable::Version(_)) => return Some(Head::Reset(0)),
            Err(Unreadable::Damaged) => return None,
        };
        let mut guests = lender.guests.lock();
        let wire =
            |line| guests.get(&line).map(|guest| &guest.wire).filter(|wire| *wire.to == *message.reply);
        match head {
            Head::Data { line, place } => match wire(line) {
                Some(wire) => wire.handle_data(place, bytes),
                None => return Some(Head::Reset(line)),
            },
            Head::Reset(line) => match wire(line) {
                Some(wire) => wire.fail(Break::Reset),
                None => return Some(head),
            },
            Head::Knock(offered) if guests.len() < MOST_LINES => {
                let terms = Terms::new(Default::default(), tenant.max_payload()).agree(offered);
                let (line, tenure) = (fastrand::u64(1..), AtomicU64::new(0));
                let guest = Arc::new(Guest { wire: Wire::new(line, terms, message.reply), tenure });
                guests.insert(line, guest.clone());
                drop(guests);
                tenant.account.tap_headers(headers::PREFIX, &self.1, 0);
                tenant.activate();
                tenant.spawn(Visit::new(tenant.clone(), guest).run(terms));
            }
            Head::Knock(_) | Head::Welcome { .. } => {}
        }
        None
    }
}

impl Inbox for Door {
    fn accept(&self, batch: Batch, replies: &mut Publisher) {
        let Some(tenant) = self.0.upgrade() else { return };
        let Some(lender) = &tenant.lender else { return };
        let is_a_borrowers = |message: &Message<'_>| id_after(BORROWERS, message.reply).is_some();
        for message in batch.iter().map(|(_, message)| message).filter(is_a_borrowers) {
            if let Some(head) = self.take(&tenant, lender, message) {
                let (subject, reply, payload) =
                    (message.reply, lender.signature.as_bytes(), &head.to_packet());
                replies.publish(&tenant.account, subject, Message { subject, reply, headers: b"", payload });
            }
        }
    }

    fn is_congested(&self) -> bool {
        false
    }
}

type Coming = BoxFuture<'static, Option<Outcome>>;

/// One line, for as long as it or any of its errands lasts.
struct Visit {
    tenant: Arc<Tenant>,
    guest: Arc<Guest>,
    /// Each gives its number and the bytes that it counts as.
    open: FuturesUnordered<BoxFuture<'static, (u64, usize, Option<Outcome>)>>,
    open_bytes: usize,
    /// Its part of [`Lender::held`].
    held: usize,
    told: Option<Status>,
    /// Withdraws the fetches that still wait.
    end: watch::Sender<()>,
}

impl Visit {
    fn new(tenant: Arc<Tenant>, guest: Arc<Guest>) -> Self {
        let (open, end) = (FuturesUnordered::new(), watch::Sender::new(()));
        Self { tenant, guest, open, open_bytes: 0, held: 0, told: None, end }
    }

    fn lender(&self) -> &Lender {
        self.tenant.lender.as_ref().expect("only a lender has guests")
    }

    async fn run(mut self, terms: Terms) {
        let (wire, signature) = (self.guest.wire.clone(), self.lender().signature.clone());
        super::wire::publish(
            &self.tenant,
            &wire.to,
            &signature,
            &Head::Welcome { line: wire.id, terms }.to_packet(),
        );
        let Err(fault) = self.serve(&wire, &signature).await;
        self.report(fault);
        self.guest.tenure.store(0, Relaxed);
        wire.close(&self.tenant, &signature);
        self.end.send_replace(());
        // The streams still hold the other errands. A leaf must not get round the bound by opening new lines.
        while let Some((_, bytes, _)) = self.open.next().await {
            self.open_bytes -= bytes;
            _ = self.weigh();
        }
    }

    fn report(&self, fault: Break) {
        let who = format_args!("A leaf in account {:?}", self.tenant.name());
        match fault {
            Break::Garbled | Break::Overloaded => self.tenant.broker.report(who, &Fault::Leaf(fault)),
            Break::Silent(_) | Break::Gap | Break::Reset => {
                log::debug!("{who} - MQTT is out of touch: {fault}")
            }
        }
    }

    async fn serve(
        &mut self,
        wire: &Wire<Presence>,
        signature: &str,
    ) -> Result<std::convert::Infallible, Break> {
        let (tenant, mut openings) = (self.tenant.clone(), self.tenant.openings.subscribe());
        loop {
            let status = Some(tenant.status(self.lender().first_loss));
            if let Some(status) = status.filter(|status| self.told.as_ref() != Some(status)) {
                _ = wire.send(&Down::Status(self.told.insert(status).clone()));
            }
            tokio::select! {
                biased;
                Some(done) = self.open.next() => self.tell(done),
                _ = openings.changed() => {}
                frames = wire.turn(&tenant, signature) => {
                    frames?.iter().try_for_each(|frame| self.take(frame))?;
                    // Neither a flood nor a long run of answers may keep the thread.
                    tokio::task::coop::consume_budget().await;
                }
            }
            while let Some(Some(done)) = self.open.next().now_or_never() {
                self.tell(done);
            }
            self.weigh()?;
        }
    }

    fn weigh(&mut self) -> Result<(), Break> {
        let calls = LEAST_OPEN * self.guest.wire.unanswered();
        let held = self.open_bytes + calls + self.guest.wire.line.lock().held();
        let change = held.wrapping_sub(std::mem::replace(&mut self.held, held));
        self.lender().held.fetch_add(change, Relaxed);
        self.check_room(0)
    }

    fn check_room(&self, more: usize) -> Result<(), Break> {
        let in_all = self.lender().held.load(Relaxed) + more;
        if in_all > MOST_HELD && self.held + more > FEW_BYTES { Err(Break::Overloaded) } else { Ok(()) }
    }

    fn tell(&mut self, (number, bytes, mut outcome): (u64, usize, Option<Outcome>)) {
        let wire = &self.guest.wire;
        self.open_bytes -= bytes;
        match &mut outcome {
            Some(Outcome::Page(page))
                if !page.messages.is_empty() && wire.line.lock().unsent() > MOST_UNSENT =>
            {
                outcome = None
            }
            // A leaf only looks for tenures, and there is a consumer for every session.
            Some(Outcome::Survey(survey)) => survey.consumers.clear(),
            _ => {}
        }
        if let Err(limit) = wire.send(&Down::Told { number, outcome }) {
            let refusal = Refusal::new(Code::StreamMessageExceedsMaximum)
                .cause(format_args!("the leaf takes at most {limit} bytes in one piece"))
                .fix("raise max_payload on the leaf");
            _ = wire.send(&Down::Told { number, outcome: Some(Outcome::Refused(refusal.pack().into())) });
        }
    }

    fn take(&mut self, frame: &[u8]) -> Result<(), Break> {
        let (tenant, patience) = (self.tenant.clone(), self.tenant.broker.options.js_api_timeout);
        let mut bytes = LEAST_OPEN + frame.len();
        let (number, coming) = match decode(frame).or(Err(Break::Garbled))? {
            Up::Tenure(tenure) => {
                self.guest.tenure.store(tenure, Relaxed);
                return Ok(());
            }
            Up::Present { number, tenure, seated } => {
                self.guest.wire.conclude(number, Some(Presence::of_leaf(tenure, seated)));
                return Ok(());
            }
            Up::Errand { number, store, epoch, pass, wish } => {
                bytes += overhead(&wish);
                self.check_room(bytes)?;
                (number, self.begin(store, epoch, pass, wish)?)
            }
            // It would be copied to every server and leaf that is asked.
            Up::Evict { key, .. } if Key::parse(key.as_bytes()).is_none() => return Err(Break::Garbled),
            Up::Evict { number, key, tenure } => {
                let evicted = async move {
                    let wish = Wish::Evict { key, tenure };
                    let has_answered = match tenant.pass().ok().flatten() == Some(tenure) {
                        true => cluster::presence(tenant, wish).await.tenure == Some(tenure),
                        false => cluster::has_answer_of(&tenant, wish, tenure).await,
                    };
                    has_answered.then_some(Outcome::Done)
                };
                (number, evicted.boxed())
            }
            Up::Trail { number, is_stored } => {
                let trail = timeout(patience, tenant.trail_a_leaf(is_stored));
                (number, trail.map(|ended| ended.ok().map(|()| Outcome::Done)).boxed())
            }
        };
        self.open_bytes += bytes;
        self.open.push(coming.map(move |outcome| (number, bytes, outcome)).boxed());
        self.weigh()
    }

    /// Bounds what the account's limits do not count.
    fn admit(&self, store: Store, edits: &errand::Edits) -> Result<(), Refusal> {
        let tenant = &self.tenant;
        if store == Store::Sessions
            && edits.iter().any(|(edit, _)| matches!(edit, Edit::Swap(_)))
            && tenant.broker.jetstream.upgrade().is_some_and(|own| own.overdraft(tenant.name()) > OVERDRAFT)
        {
            return Err(Refusal::new(Code::AccountResourcesExceeded)
                .cause(format_args!("the account is more than {OVERDRAFT} bytes past its storage on the hub"))
                .fix("remove messages there, or raise the account's limit"));
        }
        self.lender().claims.admit(store, edits)
    }

    /// Posts the errand at once. One that meets a closed gate or a later stream has no outcome.
    fn begin(
        &self,
        store: Store,
        epoch: Epoch,
        pass: Option<u64>,
        wish: errand::Wish,
    ) -> Result<Coming, Break> {
        let (tenant, tenure) = (&self.tenant, self.guest.tenure.load(Relaxed));
        if tenure == 0 {
            return Ok(std::future::ready(None).boxed());
        } else if !is_a_leafs(&wish, store, tenant.prefix(store), pass, tenure) {
            return Err(Break::Garbled);
        }
        let refuse =
            |refusal: Refusal| Ok(std::future::ready(Some(Outcome::Refused(refusal.pack().into()))).boxed());
        if let errand::Wish::Edit(edits) = &wish
            && let Err(refusal) = self.admit(store, edits)
        {
            return refuse(refusal);
        }
        let is_a_fetch = matches!(wish, errand::Wish::Fetch { .. });
        // A client's topic can make a subject that the stream would not take, so that is no fault of the leaf's.
        let Some((errand, coming)) = wish.into_errand() else {
            return refuse(Refusal::new(Code::BadRequest).cause("a subject or a name is not well formed"));
        };
        tenant.send_for_a_leaf(store, epoch, errand, pass);
        let mut end = self.end.subscribe();
        Ok(Box::pin(async move {
            tokio::select! {
                outcome = coming => outcome,
                _ = end.changed(), if is_a_fetch => None,
            }
        }))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let (lender, wire) = (self.lender(), &self.guest.wire);
        lender.held.fetch_sub(self.held, Relaxed);
        lender.guests.lock().remove(&wire.id);
        wire.close(&self.tenant, &lender.signature);
    }
}
