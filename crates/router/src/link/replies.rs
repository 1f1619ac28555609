//! Replies that must not race their interest.
//!
//! A request and the interest in its reply cross a gateway on different connections. So while that interest
//! is recent, the request's reply subject gets a prefix that names its server. Where it arrives, the prefix is
//! taken off and stands in for the interest, as a subscription that ends by itself. A reply that nobody else
//! here wants goes back with the prefix, straight to that server.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gannet_subject::{has_wildcards, is_valid_subject};
use gannet_wire::route::Routed;
use gannet_wire::{Message, Publish};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Conduit;
use crate::account::Account;
use crate::neighbour::{Neighbour, ReplyPrefix};
use crate::publisher::Course;
use crate::subscription::{Moment, RemoteTarget, Subscription};

/// Interest is taken to have reached every cluster after this long.
const SPREADING: Duration = Duration::from_secs(2);
/// The most memory for the stand-ins that one link has brought, beyond which the oldest end early...
const MOST_BYTES: usize = 16 << 20;
/// ...each counted as this and three copies of its subject.
const STAND_IN_BYTES: usize = 256;

/// Whether other clusters may not know of the subscription yet.
pub(crate) fn is_recent(subscription: &Subscription, now: Moment) -> bool {
    subscription.told_at().is_some_and(|then| now.since(then) <= SPREADING)
}

#[derive(Default)]
struct StandIns {
    /// The oldest first, each with its end.
    queue: VecDeque<(Instant, Arc<Account>, Arc<Subscription>)>,
    bytes: usize,
    has_sweeper: bool,
}

impl StandIns {
    fn end_oldest(&mut self) {
        if let Some((_, account, stand_in)) = self.queue.pop_front() {
            self.bytes -= STAND_IN_BYTES + 3 * stand_in.filter.len();
            account.remove(&stand_in);
        }
    }

    /// Gives the end of the next.
    fn end_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while self.queue.front().is_some_and(|(end, ..)| *end <= now) {
            self.end_oldest();
        }
        self.has_sweeper = !self.queue.is_empty();
        self.queue.front().map(|(end, ..)| *end)
    }
}

/// The replies that one link's requests still wait for.
#[derive(Default)]
pub(super) struct Expected(Arc<Mutex<StandIns>>);

impl Expected {
    fn add(&self, account: &Arc<Account>, stand_in: Arc<Subscription>) {
        account.add(&stand_in);
        let mut all = self.0.lock();
        all.bytes += STAND_IN_BYTES + 3 * stand_in.filter.len();
        all.queue.push_back((Instant::now() + SPREADING, account.clone(), stand_in));
        while all.bytes > MOST_BYTES {
            all.end_oldest();
        }
        if !std::mem::replace(&mut all.has_sweeper, true) {
            let all = self.0.clone();
            let next_end = move || all.lock().end_due();
            tokio::spawn(async move {
                while let Some(end) = next_end() {
                    sleep_until(end).await;
                }
            });
        }
    }
}

impl Conduit {
    /// If the request's reply subject has a prefix, has its replies go to the cluster that it names.
    pub(super) fn expect_reply_over_gateway(&mut self, account: &Arc<Account>, request: &Routed<'_>) {
        if !request.reply_prefix.is_empty()
            && let Some(gateway) =
                self.shared.gateways.get(ReplyPrefix(request.reply_prefix).cluster(), account.name())
        {
            self.expect_reply(account, request, &gateway);
        }
    }

    pub(super) fn expect_reply(
        &mut self,
        account: &Arc<Account>,
        request: &Routed<'_>,
        over: &Arc<Neighbour>,
    ) {
        let reply = request.publish.message.reply;
        // Who only watches `>` or `_INBOX.>` shows nothing about the requester's interest.
        let is_requesters = |found: &Subscription| {
            let dot = memchr::memchr_iter(b'.', &found.filter).nth(1);
            !has_wildcards(&found.filter[..dot.unwrap_or(found.filter.len())])
        };
        if is_valid_subject(reply) && !self.publisher.interest(account, reply).over(over).any(is_requesters) {
            let target =
                RemoteTarget { reply_prefix: request.reply_prefix.into(), ..RemoteTarget::new(over, 1) };
            self.expected.add(account, target.subscription(reply, b""));
        }
    }

    /// Delivers a reply that came with this server's prefix before `to`. Nobody else has had it.
    pub(super) fn deliver_reply(&mut self, account: &Arc<Account>, routed: &Routed<'_>, to: &[u8]) {
        let whole = routed.publish.message;
        let message =
            Message { subject: if whole.subject == routed.to { to } else { whole.subject }, ..whole };
        let reply = Routed { to, publish: Publish { message, ..routed.publish }, ..*routed };
        self.deliver(account, to, &reply, None, &Course::of_returned_reply(to, routed.reply_prefix));
    }
}
