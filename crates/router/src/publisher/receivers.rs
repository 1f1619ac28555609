//! Stages a message for the clients and inboxes on this server.

use std::sync::{Arc, Weak};

use gannet_wire::Message;
use gannet_wire::route::Queues;

use super::{CONGESTED_BYTES, Delivery, OpenBatch, Origin, Parcel, Staging};
use crate::client::Client;
use crate::inbox::{Batch, Registration};
use crate::matches::{Matches, group_name};
use crate::shared::Shared;
use crate::subscription::{Group, InboxTarget, Subscription, Target, Ticket};

/// So many open batches are searched in turn.
const FEW_BATCHES: usize = 4;

impl Staging {
    #[inline(always)]
    pub(super) fn deliver_all(
        &mut self,
        matches: &Matches,
        parcel: &mut Parcel<'_>,
        only_group: Option<&[u8]>,
    ) -> Delivery {
        if let Some(remote) = &matches.remote {
            // The loop below keeps its registers if the compiler favours it.
            std::hint::cold_path();
            return self.deliver_across(matches, remote, parcel, only_group.map(Queues));
        }
        parcel.has_several_receivers = matches.has_several();
        let mut outcome = Delivery::Nobody;
        for subscription in &matches.plain {
            outcome = outcome.max(self.deliver(subscription, parcel));
        }
        for group in &matches.groups {
            if only_group.is_none_or(|name| name == group_name(group)) {
                outcome = outcome.max(self.deliver_to_one(group, parcel));
            }
        }
        outcome
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, subscription: &Arc<Subscription>, parcel: &mut Parcel<'_>) -> Delivery {
        match &subscription.target {
            Target::Client(client) if subscription.is_open() => {
                self.deliver_to_client(client, subscription, parcel)
            }
            Target::Inbox(target) if subscription.is_open() && !target.excludes(parcel.to) => {
                if parcel.to.as_ptr() == parcel.message.subject.as_ptr() {
                    self.deliver_to_inbox(target, parcel.message, parcel.origin)
                } else {
                    self.deliver_stored_to_inbox(target, parcel)
                }
            }
            Target::Crossing(crossing) if subscription.is_open() => {
                std::hint::cold_path();
                self.cross(crossing, &subscription.filter, parcel, None)
            }
            // Matches keep links apart, since a peer gets one copy for all its subscriptions.
            _ => Delivery::Nobody,
        }
    }

    /// Starts at a random member, and goes on until one takes the message.
    pub(super) fn deliver_to_one(&mut self, group: &Group, parcel: &mut Parcel<'_>) -> Delivery {
        let (before, from) = group.split_at(self.random.usize(..group.len()));
        let origin = parcel.origin;
        for member in from.iter().chain(before).filter(|member| origin.is_for(member)) {
            match self.deliver(member, parcel) {
                Delivery::Nobody => {}
                outcome => return outcome,
            }
        }
        Delivery::Nobody
    }

    #[inline(always)]
    fn deliver_to_client(
        &mut self,
        client: &Arc<Client>,
        subscription: &Arc<Subscription>,
        parcel: &mut Parcel<'_>,
    ) -> Delivery {
        if matches!(parcel.origin, Origin::WithoutEcho(sender) if Arc::ptr_eq(sender, client)) {
            return Delivery::Nobody;
        }
        // The stage is opened before the ticket is taken, so that a fence after an UNSUB covers this message.
        let stage = self.stages.of(client);
        let staged = stage.tape.len();
        if stage.backlog + staged >= self.congested_bytes
            && !admits_more(&self.shared, client, stage.backlog, staged, parcel.origin)
        {
            return Delivery::Nobody;
        }
        if client.is_screened() && !stage.screen.admits(client, subscription, parcel.to, parcel.message) {
            self.has_hidden_delivery |= parcel.to != parcel.message.subject;
            return Delivery::Nobody;
        }
        match subscription.take_ticket() {
            Ticket::Granted => {}
            Ticket::Last => self.spent.push((parcel.account.clone(), subscription.clone())),
            Ticket::Refused => return Delivery::Nobody,
        }
        parcel.encode(client, subscription.sid(), &mut stage.tape);
        stage.sent.count(parcel.message.size());
        let length = stage.tape.len();
        self.staged_bytes += length - staged;
        if length > self.stage_bytes {
            self.has_full_stage = true;
        }
        if stage.backlog + length >= self.congested_bytes { Delivery::Congested } else { Delivery::Sent }
    }

    #[inline(always)]
    pub(super) fn deliver_to_inbox(
        &mut self,
        target: &InboxTarget,
        message: &Message<'_>,
        origin: Origin<'_>,
    ) -> Delivery {
        let Some(position) =
            self.place_of_batch(&target.inbox).or_else(|| self.open_batch(&target.inbox, origin))
        else {
            return Delivery::Nobody;
        };
        let open = &mut self.batches[position];
        let before = open.batch.bytes();
        open.batch.push(target.tag, *message);
        self.staged_bytes += open.batch.bytes() - before;
        if open.was_congested || open.batch.bytes() >= CONGESTED_BYTES {
            Delivery::Congested
        } else {
            Delivery::Sent
        }
    }

    #[inline]
    fn place_of_batch(&self, inbox: &Weak<Registration>) -> Option<usize> {
        let is_open = |open: &OpenBatch| Arc::as_ptr(&open.registration) == inbox.as_ptr();
        let found = self.batches.iter().take(FEW_BATCHES).position(is_open);
        found.or_else(|| self.batch_places.get(&inbox.as_ptr().addr()).copied())
    }

    fn open_batch(&mut self, inbox: &Weak<Registration>, origin: Origin<'_>) -> Option<usize> {
        let registration = inbox.upgrade()?;
        let was_congested = registration.inbox.is_congested();
        let sender = match origin {
            Origin::Server | Origin::Link(_) => Weak::new(),
            Origin::Client(client) | Origin::WithoutEcho(client) => Arc::downgrade(client),
        };
        let mut capacity = self.last_batch_bytes + self.last_batch_bytes / 8;
        if self.batches.len() >= FEW_BATCHES {
            self.batch_places.insert(inbox.as_ptr().addr(), self.batches.len());
            capacity = 0;
        }
        let mut batch = Batch::with_capacity(capacity, sender);
        batch.is_from_route = origin.is_a_peers();
        self.batches.push(OpenBatch { registration, was_congested, batch });
        Some(self.batches.len() - 1)
    }
}

/// Whether one more message may be staged for a client that is behind.
#[cold]
pub(super) fn admits_more(
    shared: &Shared,
    client: &Client,
    backlog: usize,
    staged: usize,
    origin: Origin<'_>,
) -> bool {
    let drops_instead_of_stalling =
        shared.options.no_fast_producer_stall && !matches!(origin, Origin::Server);
    if drops_instead_of_stalling && backlog + staged >= shared.stall_threshold() {
        return false;
    }
    if staged > shared.options.max_pending {
        client.outbox.overflow();
        return false;
    }
    true
}
