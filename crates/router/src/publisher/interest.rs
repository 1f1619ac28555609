//! Who listens on a subject, for senders that would rather wait than send to nobody.

use std::sync::Arc;

use super::Staging;
use super::crossing::MOST_HOPS;
use crate::client::Client;
use crate::matches::Matches;
use crate::neighbour::Neighbour;
use crate::subscription::{Subscription, Target};

/// The subscriptions that listen on a subject, on any server, at one moment.
pub struct Interest<'a> {
    pub(super) matches: &'a Matches,
    pub(super) staging: &'a Staging,
    pub(super) to: &'a [u8],
}

impl Interest<'_> {
    /// Whether there is any.
    pub fn any(&self) -> bool {
        self.listeners().next().is_some()
    }

    /// How many there are. A peer counts once for each of its filters and queue groups.
    pub fn count(&self) -> usize {
        self.listeners().count()
    }

    /// Whether one names the subject without wildcards, in this queue group or, if that is empty, in none.
    /// A client that only watches `>` must not draw a consumer's messages.
    pub fn by_name(&self, queue: &[u8]) -> bool {
        self.listeners().any(|found| *found.filter == *self.to && *found.queue == *queue)
    }

    /// Whether any of the receivers is far behind, counting what this publisher has staged.
    pub fn is_congested(&self) -> bool {
        let mut visits_left = MOST_HOPS;
        self.listeners().any(|subscription| self.staging.is_behind(subscription, self.to, &mut visits_left))
    }

    /// The subscriptions outside the queue groups that one link has brought.
    pub(crate) fn over(&self, link: &Arc<Neighbour>) -> impl Iterator<Item = &Subscription> {
        let is_over = |found: &&Arc<Subscription>| {
            found.queue.is_empty()
                && found.remote().is_some_and(|remote| Arc::ptr_eq(&remote.neighbour, link))
        };
        self.remote().filter(is_over).map(|found| &**found)
    }

    fn remote(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.matches
            .remote
            .iter()
            .flat_map(|remote| &remote.subscriptions)
            .filter(|found| found.wants(self.to))
    }

    fn listeners(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.matches.all().filter(|found| found.wants(self.to))
    }
}

impl Staging {
    /// `visits_left` bounds how far it looks into other accounts.
    pub(super) fn is_behind(&self, subscription: &Subscription, to: &[u8], visits_left: &mut usize) -> bool {
        let is_behind = |client: &Arc<Client>| {
            client.outbox.pending() + self.stages.staged_for(client) >= self.congested_bytes
        };
        match &subscription.target {
            Target::Client(client) => is_behind(client),
            Target::Remote(remote) => is_behind(&remote.neighbour.client),
            Target::Inbox(target) => target.inbox.upgrade().is_some_and(|found| found.inbox.is_congested()),
            Target::Crossing(crossing) => self.is_behind_across(crossing, to, visits_left),
        }
    }
}
