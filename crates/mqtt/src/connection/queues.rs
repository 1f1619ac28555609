//! Reads the consumers of a session and of its shared subscriptions, a page at a time.
//!
//! In a cluster a page or an acknowledgement can be lost with a leader or a link. So acknowledgements are kept
//! until they are confirmed, and a fetch that ends without an answer has all unacknowledged deliveries come again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gannet_reason::Refusal;
use gannet_stream::errand::{Epoch, Errand, Page, Returned};
use tokio::sync::oneshot;

use super::subscriptions::Tag;
use crate::fault::Failure;
use crate::stores::Store;
use crate::tenant::Tenant;

/// The tag of the session's own queue.
pub(super) const OWN: Tag = 0;
/// How soon a consumer that is not there is asked again, if no gate opens before.
const RETRY: Duration = Duration::from_secs(1);

/// What is left to do of closing a queue.
pub(super) type Parting = BoxFuture<'static, Result<(), Failure>>;
type Fetched = oneshot::Receiver<Result<Page, Refusal>>;

enum State {
    Idle,
    Fetching {
        page: Fetched,
        has_failed: bool,
    },
    /// With the place of the next message to send.
    Sending(Page, usize),
    Waiting(BoxFuture<'static, ()>),
    Rewinding {
        rewound: BoxFuture<'static, Result<(), Failure>>,
        has_failed: bool,
    },
    Failed(Failure),
}

pub(super) struct Queue {
    pub consumer: Arc<str>,
    /// False once no subscription needs it. It stays while its messages are in flight.
    pub is_open: bool,
    state: State,
    /// The stream that `acked` is of.
    epoch: Epoch,
    acked: Vec<u64>,
    /// The acknowledgements that are on their way to a majority.
    confirming: Option<Box<(Vec<u64>, Parting)>>,
    /// For the session's own queue, which comes in order: what is no later has been sent before.
    sent_through: Option<u64>,
}

pub(super) type Queues = BTreeMap<Tag, Queue>;

impl Queue {
    pub fn new(consumer: &str) -> Self {
        Self {
            consumer: consumer.into(),
            is_open: false,
            state: State::Idle,
            epoch: Epoch::default(),
            acked: Vec::new(),
            confirming: None,
            sent_through: None,
        }
    }

    pub fn own(consumer: &str) -> Self {
        Self { sent_through: Some(0), ..Self::new(consumer) }
    }

    pub fn open(&mut self) {
        self.is_open = true;
        if matches!(self.state, State::Waiting(_)) {
            self.state = State::Idle;
        }
    }

    /// The page that is being sent, and the place in it. It is fetched, with at most `room` messages, if
    /// there is none.
    pub fn poll_page(
        &mut self,
        cx: &mut Context<'_>,
        tenant: &Arc<Tenant>,
        room: usize,
    ) -> Option<(&Page, &mut usize, &mut Vec<u64>)> {
        loop {
            self.state = match &mut self.state {
                State::Sending(page, place) if *place < page.messages.len() => break,
                State::Sending(..) => State::Idle,
                State::Idle if room == 0 || !self.is_open => return None,
                State::Idle => self.fetch(tenant, room, false),
                State::Fetching { page, has_failed } => match page.poll_unpin(cx) {
                    Poll::Pending => return None,
                    Poll::Ready(Ok(Ok(page))) => self.take(page, tenant),
                    Poll::Ready(_) if tenant.is_clustered() => State::Rewinding {
                        has_failed: *has_failed,
                        rewound: self.settling(tenant, Vec::new(), Returned::All),
                    },
                    Poll::Ready(_) if !self.is_open || room == 0 => State::Idle,
                    // The consumer may have been made again since this was asked.
                    Poll::Ready(_) if !*has_failed => self.fetch(tenant, room, true),
                    Poll::Ready(_) => wait(tenant.openings.subscribe()),
                },
                State::Rewinding { rewound, has_failed } => match rewound.poll_unpin(cx) {
                    Poll::Pending => return None,
                    Poll::Ready(Err(failure)) => State::Failed(failure),
                    Poll::Ready(Ok(())) if !self.is_open || room == 0 => State::Idle,
                    Poll::Ready(Ok(())) if !*has_failed => self.fetch(tenant, room, true),
                    Poll::Ready(Ok(())) => wait(tenant.openings.subscribe()),
                },
                State::Failed(_) => return None,
                State::Waiting(opening) => match opening.poll_unpin(cx) {
                    Poll::Pending => return None,
                    Poll::Ready(()) => State::Idle,
                },
            };
        }
        let State::Sending(page, place) = &mut self.state else { return None };
        Some((page, place, &mut self.acked))
    }

    fn take(&mut self, page: Page, tenant: &Tenant) -> State {
        if std::mem::replace(&mut self.epoch, page.epoch) != page.epoch {
            (self.acked, self.confirming) = Default::default();
            self.sent_through = self.sent_through.and(Some(0));
        }
        let Some(through) = self.sent_through.as_mut().filter(|_| tenant.is_clustered()) else {
            return State::Sending(page, 0);
        };
        let place = page.messages.iter().take_while(|(stamp, _)| stamp.seq <= *through).count();
        *through = page.messages.iter().next_back().map_or(0, |(last, _)| last.seq).max(*through);
        State::Sending(page, place)
    }

    fn fetch(&self, tenant: &Tenant, most: usize, has_failed: bool) -> State {
        let (openings, (done, page)) = (tenant.openings.subscribe(), oneshot::channel());
        match tenant.send(Store::Messages, |_| Errand::Fetch { consumer: self.consumer.clone(), most, done })
        {
            true => State::Fetching { page, has_failed },
            false => wait(openings),
        }
    }

    /// Notes that the consumer is done with a message.
    #[inline]
    pub fn ack(&mut self, epoch: Epoch, seq: u64) {
        if epoch == self.epoch {
            self.acked.push(seq);
        }
    }

    pub fn has_acks(&self) -> bool {
        !self.acked.is_empty() || self.confirming.is_some()
    }

    /// On a lone server, posts the acknowledgements without waiting for the disk.
    pub fn flush(&mut self, tenant: &Tenant) {
        self.settle(tenant, Vec::new());
    }

    /// In a cluster, sees the acknowledgements to a majority, one batch at a time. It fails if they or the
    /// messages cannot be had.
    pub fn poll_acks(&mut self, cx: &mut Context<'_>, tenant: &Arc<Tenant>) -> Result<(), Failure> {
        if let State::Failed(failure) = &self.state {
            return Err(failure.clone());
        }
        loop {
            if let Some((acked, confirmed)) = self.confirming.as_deref_mut() {
                let Poll::Ready(outcome) = confirmed.poll_unpin(cx) else { return Ok(()) };
                self.acked.extend(acked.iter().filter(|_| outcome.is_err()));
                self.confirming = None;
                outcome?;
            }
            if self.acked.is_empty() {
                return Ok(());
            }
            let acked = std::mem::take(&mut self.acked);
            let confirmed = self.settling(tenant, acked.clone(), Returned::These(Vec::new()));
            self.confirming = Some(Box::new((acked, confirmed)));
        }
    }

    /// Stops reading, and leaves to other readers what was not sent, along with these messages.
    pub fn close(
        &mut self,
        tenant: &Arc<Tenant>,
        unfinished: impl Iterator<Item = (Epoch, u64)>,
    ) -> Option<Parting> {
        self.is_open = false;
        let (mut fetched, mut is_in_doubt) = (None, false);
        let (page, place) = match std::mem::replace(&mut self.state, State::Idle) {
            State::Fetching { page, .. } if tenant.is_clustered() => {
                fetched = Some(page);
                (None, 0)
            }
            State::Fetching { mut page, .. } => {
                page.close();
                (page.try_recv().ok().and_then(Result::ok), 0)
            }
            State::Sending(page, place) => (Some(page), place),
            State::Rewinding { .. } | State::Failed(_) => {
                is_in_doubt = true;
                (None, 0)
            }
            State::Idle | State::Waiting(_) => (None, 0),
        };
        if !tenant.is_clustered() {
            self.flush(tenant);
        }
        self.epoch = page.as_ref().map_or(self.epoch, |page| page.epoch);
        let unsent =
            page.iter().flat_map(|page| page.messages.iter().skip(place)).map(|(stamp, _)| stamp.seq);
        let sent = unfinished.filter(|&(epoch, _)| epoch == self.epoch).map(|(_, seq)| seq);
        let returned: Vec<_> = unsent.chain(sent).collect();
        if !tenant.is_clustered() {
            self.settle(tenant, returned);
            return None;
        }
        (is_in_doubt || fetched.is_some() || self.has_acks() || !returned.is_empty()).then(|| {
            self.part(tenant, if is_in_doubt { Returned::All } else { Returned::Leaving(returned) }, fetched)
        })
    }

    /// A fetch cannot be withdrawn from another server, so its page is awaited and given back.
    fn part(&mut self, tenant: &Arc<Tenant>, returned: Returned, fetched: Option<Fetched>) -> Parting {
        let mut acked = std::mem::take(&mut self.acked);
        acked.extend(self.confirming.take().into_iter().flat_map(|confirming| confirming.0));
        let (left, tenant, consumer) =
            (self.settling(tenant, acked, returned), tenant.clone(), self.consumer.clone());
        Box::pin(async move {
            left.await?;
            let Some(fetched) = fetched else { return Ok(()) };
            let (epoch, returned) = match tokio::time::timeout(RETRY, fetched).await {
                Ok(Ok(Ok(page))) if page.messages.is_empty() => return Ok(()),
                Ok(Ok(Ok(page))) => {
                    (page.epoch, Returned::These(page.messages.iter().map(|(stamp, _)| stamp.seq).collect()))
                }
                _ => (Epoch::default(), Returned::All),
            };
            settle_surely(tenant, consumer, epoch, Vec::new(), returned).await
        })
    }

    fn settling(&self, tenant: &Arc<Tenant>, acked: Vec<u64>, returned: Returned) -> Parting {
        Box::pin(settle_surely(tenant.clone(), self.consumer.clone(), self.epoch, acked, returned))
    }

    fn settle(&mut self, tenant: &Tenant, returned: Vec<u64>) {
        if !self.acked.is_empty() || !returned.is_empty() {
            let (consumer, acked, done) =
                (self.consumer.clone(), std::mem::take(&mut self.acked), oneshot::channel().0);
            let errand = Errand::Settle { consumer, acked, returned: Returned::These(returned), done };
            tenant.send_to(Store::Messages, self.epoch, errand);
        }
    }
}

/// The sequences are of the stream with this epoch, and mean nothing to a later one.
async fn settle_surely(
    tenant: Arc<Tenant>,
    consumer: Arc<str>,
    of: Epoch,
    acked: Vec<u64>,
    returned: Returned,
) -> Result<(), Failure> {
    let errand = |epoch, done| {
        let (acked, returned) = match &returned {
            _ if epoch == of => (acked.clone(), returned.clone()),
            Returned::All => (Vec::new(), Returned::All),
            Returned::These(_) | Returned::Leaving(_) => (Vec::new(), Returned::Leaving(Vec::new())),
        };
        Errand::Settle { consumer: consumer.clone(), acked, returned, done }
    };
    match tenant.ask(Store::Messages, errand).await {
        Err(Failure::Missing(..)) => Ok(()),
        outcome => outcome,
    }
}

fn wait(mut openings: tokio::sync::watch::Receiver<()>) -> State {
    State::Waiting(Box::pin(async move { _ = tokio::time::timeout(RETRY, openings.changed()).await }))
}
