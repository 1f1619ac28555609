//! Reads the consumers of a session and of its shared subscriptions, a page at a time.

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
use crate::stores::Store;
use crate::tenant::Tenant;

/// The tag of the session's own queue.
pub(super) const OWN: Tag = 0;
/// How soon a consumer that is not there is asked again, if no gate opens before.
const RETRY: Duration = Duration::from_secs(1);

enum State {
    Idle,
    Fetching {
        page: oneshot::Receiver<Result<Page, Refusal>>,
        has_failed: bool,
    },
    /// With the place of the next message to send.
    Sending(Page, usize),
    Waiting(BoxFuture<'static, ()>),
}

pub(super) struct Queue {
    pub consumer: Arc<str>,
    /// False once no subscription needs it. It stays while its messages are in flight.
    pub is_open: bool,
    state: State,
    /// The stream that `acked` is of.
    epoch: Epoch,
    acked: Vec<u64>,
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
        }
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
        tenant: &Tenant,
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
                    Poll::Ready(Ok(Ok(page))) => {
                        if std::mem::replace(&mut self.epoch, page.epoch) != page.epoch {
                            self.acked.clear();
                        }
                        State::Sending(page, 0)
                    }
                    Poll::Ready(_) if !self.is_open || room == 0 => State::Idle,
                    // The consumer may have been made again since this was asked.
                    Poll::Ready(_) if !*has_failed => self.fetch(tenant, room, true),
                    Poll::Ready(_) => wait(tenant.openings.subscribe()),
                },
                State::Waiting(opening) => match opening.poll_unpin(cx) {
                    Poll::Pending => return None,
                    Poll::Ready(()) => State::Idle,
                },
            };
        }
        let State::Sending(page, place) = &mut self.state else { return None };
        Some((page, place, &mut self.acked))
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

    /// Posts the acknowledgements, without waiting for the disk.
    pub fn flush(&mut self, tenant: &Tenant) {
        self.settle(tenant, Vec::new());
    }

    /// Stops reading, and leaves to other readers what was not sent, along with these messages.
    pub fn close(&mut self, tenant: &Tenant, unfinished: impl Iterator<Item = (Epoch, u64)>) {
        self.is_open = false;
        let (page, place) = match std::mem::replace(&mut self.state, State::Idle) {
            State::Fetching { mut page, .. } => {
                page.close();
                (page.try_recv().ok().and_then(Result::ok), 0)
            }
            State::Sending(page, place) => (Some(page), place),
            State::Idle | State::Waiting(_) => (None, 0),
        };
        self.flush(tenant);
        self.epoch = page.as_ref().map_or(self.epoch, |page| page.epoch);
        let unsent =
            page.iter().flat_map(|page| page.messages.iter().skip(place)).map(|(stamp, _)| stamp.seq);
        let sent = unfinished.filter(|&(epoch, _)| epoch == self.epoch).map(|(_, seq)| seq);
        let returned = unsent.chain(sent).collect();
        self.settle(tenant, returned);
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

fn wait(mut openings: tokio::sync::watch::Receiver<()>) -> State {
    State::Waiting(Box::pin(async move { _ = tokio::time::timeout(RETRY, openings.changed()).await }))
}
