//! A leaf's way to the streams of one account in its hub.

use std::sync::Arc;
use std::time::Duration;

use gannet_reason::{Code, Refusal};
use gannet_stream::errand::{Epoch, Errand, Outcome};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::Outage;
use super::frame::{Status, Up};
use super::wire::Wire;
use crate::fault::Failure;
use crate::session::Key;
use crate::stores::Store;

/// While this much waits for the line, edits are dropped, and their askers try again.
const MOST_UNSENT: usize = 16 << 20;

pub(crate) struct Borrower {
    /// Empty for the JetStream that answers without a domain.
    pub domain: String,
    pub(super) touch: watch::Sender<Touch>,
    /// The hub's last word, which outlasts a line.
    pub(super) status: Mutex<Status>,
}

pub(super) enum Touch {
    Open(Arc<Wire<Outcome>>),
    /// Since when, unless no client has come yet.
    Lost(Option<Instant>, Outage),
}

impl Borrower {
    pub fn new(domain: &str) -> Arc<Self> {
        let touch = watch::Sender::new(Touch::Lost(None, Outage::Unanswered(super::api_prefix(domain))));
        Arc::new(Self { domain: domain.to_owned(), touch, status: Mutex::default() })
    }

    fn wire(&self) -> Option<Arc<Wire<Outcome>>> {
        match &*self.touch.borrow() {
            Touch::Open(wire) => Some(wire.clone()),
            Touch::Lost(..) => None,
        }
    }

    /// Tells the hub that this tenure is here, and gives the streams. `None` while there is no line.
    pub fn report_in(&self, tenure: u64) -> Option<[Option<Epoch>; Store::ALL.len()]> {
        self.wire()?.send(&Up::Tenure(tenure)).ok()?;
        Some(self.status.lock().epochs)
    }

    /// Why nothing can be asked now, if the line is to blame.
    pub fn outage(&self) -> Option<Failure> {
        let Touch::Lost(_, outage) = &*self.touch.borrow() else { return None };
        Some(Failure::Away(self.domain.as_str().into(), outage.clone()))
    }

    /// What the hub says is wrong with a stream.
    pub fn trouble(&self, store: Store) -> Option<Failure> {
        let text = self.status.lock().troubles[store as usize].clone()?;
        Some(Failure::Missing(store, format!("on the hub {}", text.escape_debug()).into()))
    }

    /// Waits for the line, but only while the outage is younger than `patience` and its cause unknown.
    pub async fn reach(&self, patience: Duration) -> Result<(), Failure> {
        let mut touch = self.touch.subscribe();
        let Touch::Lost(since, _) = *touch.borrow() else { return Ok(()) };
        let is_settled =
            |touch: &Touch| !matches!(touch, Touch::Lost(_, Outage::Unanswered(_) | Outage::Broken(_)));
        _ = timeout_at(since.unwrap_or_else(Instant::now) + patience, touch.wait_for(is_settled)).await;
        self.outage().map_or(Ok(()), Err)
    }

    /// As [`gannet_jetstream::StreamHandle::send`].
    pub fn send(&self, store: Store, epoch: Epoch, errand: Errand, pass: Option<u64>) {
        let Some(wire) = self.wire() else { return };
        if matches!(errand, Errand::Edit(..)) && wire.line.lock().unsent() > MOST_UNSENT {
            return;
        }
        let (wish, awaited) = errand.split();
        let number = wire.expect(move |outcome| awaited.conclude(outcome));
        if let Err(limit) = wire.send(&Up::Errand { number, store, epoch, pass, wish }) {
            let refusal = Refusal::new(Code::StreamMessageExceedsMaximum)
                .cause(format_args!("the hub takes at most {limit} bytes in one piece"))
                .fix("send smaller messages, or raise max_payload on the hub");
            wire.conclude(number, Some(Outcome::Refused(refusal.pack().into())));
        }
    }

    /// Sends a request at once. True when the hub has done it.
    fn request<F: FnOnce(u64) -> Up>(&self, make: F) -> impl Future<Output = bool> + use<F> {
        let (done, outcome) = oneshot::channel();
        if let Some(wire) = self.wire() {
            _ = wire.send(&make(wire.expect(move |_| _ = done.send(()))));
        }
        async { outcome.await.is_ok() }
    }

    /// True if the server with this tenure has given the session up.
    pub async fn evict(&self, key: Key, tenure: u64) -> bool {
        self.request(|number| Up::Evict { number, key: key.as_str().into(), tenure }).await
    }

    /// True when the hub has taken in the subscriptions and messages that were sent to it, and with `is_stored`
    /// when its streams have those on disk.
    pub fn trail(&self, is_stored: bool) -> impl Future<Output = bool> + use<> {
        self.request(move |number| Up::Trail { number, is_stored })
    }
}
