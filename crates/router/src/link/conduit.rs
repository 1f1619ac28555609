//! What every kind of link has: a socket, the bytes that wait for it, and a publisher for what it brings.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use gannet_wire::Limits;
use gannet_wire::route::{Interest, Queues, Routed};
use tokio::time::timeout;

use super::replies::Expected;
use super::wishes::{Admission, Wisher};
use super::{LinkError, LinkGauge, LinkPeer, MOST_QUEUE_NAME_BYTES};
use crate::account::Account;
use crate::account::latency::TIMED_SUFFIX;
use crate::advertised::Listener;
use crate::client::{Client, Kind, Peer};
use crate::connection::{FAREWELL, poll_write_backlog, write_all_pending};
use crate::laggards::Laggards;
use crate::neighbour::{Bond, Neighbour};
use crate::outbox::{Interruption, Outbox};
use crate::publisher::{Course, Publisher};
use crate::relay::Settling;
use crate::shared::{Shared, Tally};
use crate::socket::{Socket, must_retry};
use crate::visitor::Dismissal;
use crate::{path_trace, trace};

/// A peer may have higher limits than this server, and its own replies are bound by none.
const LEAST_MESSAGE_LIMIT: usize = 64 << 20;

/// What waits for a link's socket after an attempt to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    None,
    /// The socket took some bytes.
    Moving {
        written: usize,
        left: usize,
    },
    /// It took none.
    Stuck,
}

/// The accounts whose interest a link is told of.
enum Hearing {
    None,
    One(Arc<Account>),
    All,
}

/// Dropping it closes the connection.
pub struct Conduit {
    pub(super) shared: Arc<Shared>,
    pub(super) gauge: LinkGauge,
    socket: Arc<Socket>,
    pub(super) publisher: Publisher,
    laggards: Laggards,
    received: Tally,
    hearing: Hearing,
    pub(super) expected: Expected,
}

impl Conduit {
    pub(super) fn new(
        shared: &Arc<Shared>,
        socket: Socket,
        peer: Peer,
        to: &LinkPeer<'_>,
        bond: Bond,
    ) -> Self {
        let socket = Arc::new(socket);
        let outbox = Outbox::new(socket.clone(), shared.options.max_pending);
        let kind = match bond {
            Bond::Route(_) => Kind::Route,
            Bond::Leaf { .. } => Kind::Leaf,
            Bond::Gateway { .. } => Kind::Gateway,
        };
        let client = shared.clients.admit(peer, kind, outbox, usize::MAX).expect("there is no limit");
        client.set_takes_headers(to.takes_headers);
        client.profile.lock().name = to.name.into();
        let (takes_traces, is_gannet) = (to.takes_traces && to.takes_headers, to.is_gannet);
        let neighbour = Neighbour { client, bond, takes_traces, is_gannet, round_trip: u64::MAX.into() };
        Self {
            shared: shared.clone(),
            gauge: LinkGauge { neighbour: Arc::new(neighbour), inflow: Arc::default() },
            socket,
            publisher: Publisher::new(shared.clone()),
            laggards: Laggards::default(),
            received: Tally::default(),
            hearing: Hearing::None,
            expected: Expected::default(),
        }
    }

    pub fn gauge(&self) -> &LinkGauge {
        &self.gauge
    }

    pub(super) fn client(&self) -> &Arc<Client> {
        &self.gauge.neighbour.client
    }

    /// Has the peer told of the interest in one account, or else in all.
    pub(super) fn listen(&mut self, account: Option<&Arc<Account>>, listener: Listener) {
        self.hearing = match account {
            Some(account) => {
                account.subscriptions.attach(listener);
                Hearing::One(account.clone())
            }
            None => {
                self.shared.accounts.attach(self.client(), listener);
                Hearing::All
            }
        };
    }

    /// What a trusted peer may send.
    pub(super) fn limits(&self) -> Limits {
        let options = &self.shared.options;
        Limits {
            max_control_line: (2 * MOST_QUEUE_NAME_BYTES)
                .saturating_add(options.max_control_line.saturating_mul(3)),
            max_payload: options.max_pending.max(LEAST_MESSAGE_LIMIT),
            headers: true,
        }
    }

    /// Reads what has arrived. 0 means that the peer has closed.
    pub fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.socket.poll_readable(cx))?;
            match self.socket.read(buffer) {
                Err(error) if must_retry(&error) => {}
                result => return Poll::Ready(result),
            }
        }
    }

    /// Writes what the socket takes. The task is woken when there is more to do.
    pub fn poll_backlog(&self, cx: &mut Context<'_>) -> Result<Backlog, Dismissal> {
        let (outbox, mut written) = (&self.client().outbox, None);
        loop {
            let errands = outbox.errands(cx.waker());
            match (errands.interruption, errands.backlog) {
                (Some(Interruption::Shutdown), _) => return Err(Dismissal::Shutdown),
                (Some(Interruption::Overflow), _) => return Err(Dismissal::Overflow),
                (None, None) => {
                    self.client().vain_stalls.reset();
                    return Ok(Backlog::None);
                }
                (None, Some(left)) => match poll_write_backlog(&self.socket, outbox, cx) {
                    Poll::Ready(count) => *written.get_or_insert(0) += count,
                    Poll::Pending => {
                        return Ok(
                            written.map_or(Backlog::Stuck, |written| Backlog::Moving { written, left })
                        );
                    }
                },
            }
        }
    }

    pub(super) fn set_interest(
        &mut self,
        interest: &Interest<'_>,
        omits_origin: bool,
        admission: Admission,
    ) -> Result<(), LinkError> {
        let wisher = Wisher { neighbour: &self.gauge.neighbour, omits_origin, admission };
        self.gauge.inflow.wishes.lock().set(&self.shared.accounts, interest, wisher)
    }

    /// Call it for each message, whatever becomes of it.
    #[inline(always)]
    pub(super) fn count(&mut self, routed: &Routed<'_>) {
        self.received.count(routed.publish.message.size());
    }

    #[inline(always)]
    pub(super) fn trace(&self, account: &Account, routed: &Routed<'_>) {
        if account.is_traced() {
            trace::routed(self.client(), "<<-", routed);
        }
    }

    /// Stages a message for the queue groups that it is left, or if none are given for all. `as_sent` is its
    /// subject before any mapping.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        account: &Arc<Account>,
        as_sent: &[u8],
        routed: &Routed<'_>,
        queues: Option<Queues<'_>>,
        course: &Course<'_>,
    ) {
        let message = &routed.publish.message;
        if account.times_services() && message.reply.ends_with(TIMED_SUFFIX) {
            account.stopwatch.start(message.reply);
        }
        if path_trace::may_be_wished(account, message.headers) {
            let ingress = (&*self.gauge.neighbour.client, as_sent);
            self.publisher.relay_routed_traced(account, routed, queues, course, ingress);
        } else {
            self.publisher.relay_routed(account, routed, queues, course);
        }
        self.flush_if_full();
    }

    #[inline(always)]
    pub(super) fn flush_if_full(&mut self) {
        if self.publisher.is_full() {
            self.publisher.flush_noting(&mut self.laggards);
        }
    }

    /// Sends what is staged. Slow receivers hold a link up as briefly as any publisher, other links only while
    /// that helps them, and inboxes never: the link is every other stream's too.
    pub fn flush(&mut self) -> Option<Settling> {
        let own = &self.gauge.neighbour.client;
        self.gauge.inflow.traffic.absorb(&mut self.received.clone());
        self.shared.counters.of(own.kind).received.absorb(&mut self.received);
        self.publisher.flush_noting(&mut self.laggards);
        let mut laggards = std::mem::take(&mut self.laggards);
        laggards.inboxes.clear();
        // What an inbox replied may have backed up this very link, and both ends must not wait for each other.
        let is_awaited = |client: &Arc<Client>| match own.kind {
            Kind::Leaf => !Arc::ptr_eq(client, own),
            kind => client.kind != kind,
        };
        laggards.clients.retain(|client| is_awaited(client) && !client.vain_stalls.are_too_many());
        if laggards.is_empty() {
            return None;
        }
        let shared = self.shared.clone();
        Some(Box::pin(async move { _ = laggards.wait(&shared).await }))
    }

    /// Forgets the peer's interest, briefly tries to write what is pending, and lets the peer read it.
    pub async fn close(mut self) {
        self.withdraw();
        _ = timeout(FAREWELL, write_all_pending(&self.socket, &self.client().outbox)).await;
        let socket = self.socket.clone();
        drop(self);
        socket.linger().await;
    }

    /// Takes the link out of all that happens in the server. Doing so twice is harmless.
    pub(super) fn withdraw(&mut self) {
        let (shared, neighbour) = (&self.shared, &self.gauge.neighbour);
        match std::mem::replace(&mut self.hearing, Hearing::None) {
            Hearing::None => {}
            Hearing::One(account) => account.subscriptions.advertised.lock().detach(&neighbour.client),
            Hearing::All => shared.accounts.detach(&neighbour.client),
        }
        match neighbour.bond {
            Bond::Route(_) => shared.routes.remove(neighbour),
            Bond::Gateway { .. } => shared.gateways.remove(neighbour),
            Bond::Leaf { .. } => {}
        }
        let wishes = std::mem::take(&mut *self.gauge.inflow.wishes.lock());
        wishes.withdraw();
    }

    pub(super) fn withdrawn(mut self) -> Self {
        self.withdraw();
        self
    }
}

impl Drop for Conduit {
    fn drop(&mut self) {
        self.withdraw();
        self.client().outbox.close();
        self.shared.clients.remove(self.client());
    }
}
