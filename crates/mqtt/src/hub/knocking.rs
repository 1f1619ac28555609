//! Keeps a borrower's line open, and finds out why if it cannot be.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use gannet_router::{Batch, Inbox, Message, Publisher};
use gannet_store::decode;
use gannet_stream::errand::Outcome;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::borrower::Touch;
use super::frame::{Down, Status, Up};
use super::line::{Break, Head, Terms, Unreadable};
use super::wire::{Wire, publish};
use super::{BORROWERS, Borrower, DOOR, FROM_A_LENDER, Outage, api_prefix, id_after, lenders, new_id};
use crate::cluster::{self, Wish};
use crate::stores::Store;
use crate::tenant::Tenant;

/// A knock that nobody listens for does not leave this server.
const KNOCK_UNHEARD_EVERY: Duration = Duration::from_millis(100);
const KNOCK_EVERY: Duration = Duration::from_millis(500);
/// So long may a domain's API answer before its lenders do, as while a hub starts.
const GRACE: Duration = Duration::from_secs(1);
/// The most that the hub may be waiting for. It asks once for each client that moves away.
const MOST_CALLS: usize = 1 << 16;

/// What comes outside a line.
enum News {
    Welcome(Arc<Wire<Outcome>>),
    Reset(u64),
    Verdict(Outage),
}

struct Door {
    lenders: String,
    terms: Terms,
    /// `None` while a welcome is wanted. That is taken here, since data follows it at once.
    wire: Mutex<Option<Arc<Wire<Outcome>>>>,
    news: mpsc::Sender<News>,
}

impl Door {
    fn take(&self, message: Message<'_>) -> Option<News> {
        let Some(lender) = id_after(FROM_A_LENDER, message.reply) else {
            // Any client could send this, so it only ever chooses the words of a refusal.
            let info: serde_json::Value = serde_json::from_slice(message.payload).ok()?;
            return Some(News::Verdict(info.get("error").map_or(Outage::NoLender, |_| Outage::NoJetStream)));
        };
        let mut wire = self.wire.lock();
        match (Head::parse(message.payload), &*wire) {
            (Err(Unreadable::Version(version)), None) => Some(News::Verdict(Outage::Version(version))),
            (Ok((Head::Welcome { line, terms }, _)), None) => {
                let new =
                    Wire::new(line, self.terms.agree(terms), &[self.lenders.as_bytes(), lender].concat());
                *wire = self.news.try_send(News::Welcome(new.clone())).ok().map(|()| new);
                None
            }
            (Ok((Head::Data { line, place }, bytes)), Some(wire)) if wire.id == line => {
                wire.handle_data(place, bytes);
                None
            }
            (Ok((Head::Reset(line), _)), Some(wire)) if wire.id == line => {
                wire.fail(Break::Reset);
                Some(News::Reset(line))
            }
            _ => None,
        }
    }
}

impl Inbox for Door {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        batch
            .iter()
            .filter_map(|(_, message)| self.take(message))
            .for_each(|news| _ = self.news.try_send(news));
    }

    fn is_congested(&self) -> bool {
        false
    }
}

struct Caller {
    tenant: Arc<Tenant>,
    borrower: Arc<Borrower>,
    address: String,
    door: Arc<Door>,
    news: mpsc::Receiver<News>,
    /// The outage that the log has last named.
    logged: Option<Outage>,
}

pub(crate) async fn keep_in_touch(tenant: Arc<Tenant>, borrower: Arc<Borrower>) {
    // What is under way when a line falls silent has time left to be tried on the next.
    let terms = Terms::new(tenant.broker.options.js_api_timeout / 5 * 3, tenant.max_payload());
    let (sender, news) = mpsc::channel(16);
    let door = Arc::new(Door { lenders: lenders(&borrower.domain), terms, wire: None.into(), news: sender });
    let (address, inbox) =
        (format!("{BORROWERS}{}", new_id()), tenant.broker.router.register_inbox(door.clone()));
    let _subscription = tenant.account.subscribe(address.as_bytes(), &[], &inbox, 0);
    let mut caller = Caller { tenant, borrower, address, door, news, logged: None };
    caller.note(Outage::Unanswered(api_prefix(&caller.borrower.domain)));
    loop {
        let wire = caller.knock().await;
        let fault = caller.serve(&wire).await;
        caller.note(Outage::Broken(fault));
        caller.hang_up(&wire).await;
    }
}

impl Caller {
    /// Gives the outage's age.
    fn note(&self, outage: Outage) -> Duration {
        let since = match *self.borrower.touch.borrow() {
            Touch::Lost(Some(since), _) => since,
            _ => Instant::now(),
        };
        self.borrower.touch.send_replace(Touch::Lost(Some(since), outage));
        since.elapsed()
    }

    fn complain(&mut self, outage: Outage) {
        let is_passing = matches!(outage, Outage::Unanswered(_));
        let is_due = self.note(outage.clone()) >= GRACE || !is_passing;
        if is_due && self.logged.replace(outage) != self.logged {
            let failure = self.borrower.outage().expect("it was just noted");
            log::warn!("MQTT takes no new clients in account '{}': {failure}", self.tenant.name());
        }
    }

    async fn knock(&mut self) -> Arc<Wire<Outcome>> {
        let (api, knock) = (api_prefix(&self.borrower.domain), Head::Knock(self.door.terms).to_packet());
        let (door, info) = (format!("{}{DOOR}", self.door.lenders), format!("{api}INFO"));
        // Since when something else has answered in a lender's place, and when it last did.
        let mut verdicts: Option<(Instant, Instant)> = None;
        let (began, patience) = (Instant::now(), self.tenant.broker.options.js_api_timeout);
        loop {
            let mut is_heard = publish(&self.tenant, door.as_bytes(), &self.address, &knock);
            if !is_heard || began.elapsed() >= KNOCK_EVERY {
                is_heard |= publish(&self.tenant, info.as_bytes(), &self.address, b"");
            }
            let until = Instant::now() + if is_heard { KNOCK_EVERY } else { KNOCK_UNHEARD_EVERY };
            while let Ok(Some(news)) = timeout_at(until, self.news.recv()).await {
                match news {
                    News::Welcome(wire) => return wire,
                    News::Verdict(Outage::NoLender) if matches!(self.logged, Some(Outage::Version(_))) => {}
                    News::Verdict(outage) => {
                        let first = verdicts.map_or_else(Instant::now, |(first, _)| first);
                        verdicts = Some((first, Instant::now()));
                        if first.elapsed() >= GRACE {
                            self.complain(outage);
                        }
                    }
                    News::Reset(_) => {}
                }
            }
            verdicts.take_if(|(_, last)| last.elapsed() >= patience);
            if verdicts.is_none() {
                self.complain(Outage::Unanswered(api.clone()));
            }
        }
    }

    async fn serve(&mut self, wire: &Arc<Wire<Outcome>>) -> Break {
        let mut calls = FuturesUnordered::new();
        loop {
            let frames = tokio::select! {
                Some(present) = calls.next() => {
                    _ = wire.send(&present);
                    continue;
                }
                frames = wire.turn(&self.tenant, &self.address) => frames,
            };
            for frame in match frames {
                Ok(frames) => frames,
                Err(fault) => return fault,
            } {
                match decode(&frame) {
                    Ok(Down::Told { number, outcome }) => wire.conclude(number, outcome),
                    Ok(Down::Status(status)) => self.follow(wire, status),
                    _ if calls.len() >= MOST_CALLS => return Break::Overloaded,
                    Ok(Down::Seated { number }) => {
                        calls.push(answer(self.tenant.clone(), number, Wish::Seated))
                    }
                    Ok(Down::Evict { number, key, tenure }) => {
                        calls.push(answer(self.tenant.clone(), number, Wish::Evict { key, tenure }))
                    }
                    Err(_) => return Break::Garbled,
                }
            }
        }
    }

    /// Closes the gates to what is no longer as it was, for the supervisor to open them again.
    fn follow(&mut self, wire: &Arc<Wire<Outcome>>, status: Status) {
        let (tenant, old) =
            (&self.tenant, std::mem::replace(&mut *self.borrower.status.lock(), status.clone()));
        for store in Store::ALL {
            let has_lost = store == Store::Sessions && old.losses != status.losses;
            if has_lost || old.epochs[store as usize] != status.epochs[store as usize] {
                tenant.close(store);
            }
        }
        tenant.is_migrating.send_replace(status.is_migrating);
        tenant.has_neighbours.store(status.has_neighbours, Relaxed);
        if self.borrower.outage().is_some() {
            // Ahead of any errand.
            tenant.pass().into_iter().flatten().for_each(|tenure| _ = wire.send(&Up::Tenure(tenure)));
            self.borrower.touch.send_replace(Touch::Open(wire.clone()));
            self.logged = None;
            log::info!(
                "MQTT of account '{}' reaches its streams in domain {:?}",
                tenant.name(),
                self.borrower.domain
            );
        }
        tenant.alarm.notify_one();
    }

    /// Returns when nothing that is left on the line can take effect.
    async fn hang_up(&mut self, wire: &Wire<Outcome>) {
        let end = wire.instant(wire.line.lock().lease_end() + 1);
        'waiting: loop {
            wire.close(&self.tenant, &self.address);
            let until = end.min(Instant::now() + KNOCK_EVERY);
            while let Ok(Some(news)) = timeout_at(until, self.news.recv()).await {
                if matches!(news, News::Reset(line) if line == wire.id) {
                    break 'waiting;
                }
            }
            if until == end {
                break;
            }
        }
        *self.door.wire.lock() = None;
    }
}

async fn answer(tenant: Arc<Tenant>, number: u64, wish: Wish) -> Up {
    let presence = cluster::presence(tenant, wish).await;
    Up::Present { number, tenure: presence.tenure, seated: presence.seated }
}
