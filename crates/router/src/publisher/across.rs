//! Chooses the links that a message goes to, and the queue groups that each is left.

use std::sync::Arc;

use gannet_wire::Message;
use gannet_wire::route::{Queues, Routed};
use smallvec::SmallVec;

use super::{Course, Delivery, Origin, Parcel, Publisher, Staging};
use crate::account::Account;
use crate::link::MOST_QUEUE_NAME_BYTES;
use crate::matches::{Matches, group_name};
use crate::neighbour::Bond;
use crate::remote::Remote;
use crate::subscription::{Group, RemoteTarget};

/// The lanes that get one message, in order. Each is listed with an empty name if it has interest outside the
/// queue groups, and with every group that it is left.
pub(super) type Hops<'a> = SmallVec<[(&'a RemoteTarget, &'a [u8]); 8]>;

/// Whether a group is among those that a message is left. Without a list, it is left all.
pub(super) fn is_left(queues: Option<Queues<'_>>, name: &[u8]) -> bool {
    queues.is_none_or(|queues| queues.contains(name))
}

impl Publisher {
    pub(crate) fn has_staged_for_links(&self) -> bool {
        self.staging.has_staged_for_links
    }

    /// Stages `message` only for the gateways that its subject is otherwise kept from, as another JetStream's.
    pub fn publish_abroad(&mut self, account: &Arc<Account>, message: Message<'_>) -> Delivery {
        let (to, staging) = (message.subject, &mut self.staging);
        let Some(remote) = &self.cache.get(account, to).remote else { return Delivery::Nobody };
        let is_abroad = |target: &RemoteTarget| {
            matches!(target.neighbour.bond, Bond::Gateway { .. }) && !target.admits(to, b"")
        };
        let mut hops: Hops<'_> =
            remote.plain().filter(|target| is_abroad(target)).map(|target| (target, &[][..])).collect();
        for group in &remote.groups {
            hops.extend(
                group.draw_elsewhere(is_abroad, &mut staging.random).map(|target| (target, group.name())),
            );
        }
        hops.sort_unstable_by_key(|(target, _)| target.lane());
        let mut parcel = Parcel::new(account, to, &message, Origin::Server);
        staging.deliver_to_hops(&hops, |staging, target, queues| {
            staging.deliver_to_link(target, queues, &mut parcel)
        })
    }

    /// Stages what a peer sent.
    #[inline(always)]
    pub(crate) fn relay_routed(
        &mut self,
        account: &Arc<Account>,
        routed: &Routed<'_>,
        queues: Option<Queues<'_>>,
        course: &Course<'_>,
    ) {
        let (matches, staging) = (self.cache.get(account, routed.to), &mut self.staging);
        let mut parcel = Parcel::new(account, routed.to, &routed.publish.message, Origin::Link(course));
        (parcel.verbatim, parcel.has_several_receivers) = (routed.publish.verbatim, matches.has_several());
        if let Some(remote) = matches.remote.as_ref().filter(|remote| course.to_routes || remote.has_leaves) {
            staging.deliver_across(matches, remote, &mut parcel, queues);
            return;
        }
        for subscription in &matches.plain {
            if course.is_for(subscription) {
                staging.deliver(subscription, &mut parcel);
            }
        }
        if queues.is_none_or(|queues| !queues.is_empty()) {
            staging.deliver_to_queues(matches, queues, &mut parcel);
        }
    }
}

impl Staging {
    #[inline(never)]
    fn deliver_to_queues(&mut self, matches: &Matches, queues: Option<Queues<'_>>, parcel: &mut Parcel<'_>) {
        for group in matches.groups.iter().filter(|group| is_left(queues, group_name(group))) {
            self.deliver_to_one(group, parcel);
        }
    }

    /// Delivers a message that peers have interest in.
    #[inline(never)]
    pub(super) fn deliver_across(
        &mut self,
        matches: &Matches,
        remote: &Remote,
        parcel: &mut Parcel<'_>,
        queues: Option<Queues<'_>>,
    ) -> Delivery {
        parcel.has_several_receivers = matches.plain.len() + remote.receivers() > 1;
        let (mut outcome, to, origin) = (Delivery::Nobody, parcel.to, parcel.origin);
        for subscription in matches.plain.iter().filter(|subscription| origin.is_for(subscription)) {
            outcome = outcome.max(self.deliver(subscription, parcel));
        }
        if remote.groups.is_empty() {
            for target in remote.plain().filter(|target| origin.reaches(target) && target.admits(to, b"")) {
                outcome = outcome.max(self.deliver_to_link(target, Queues::default(), parcel));
            }
            return outcome;
        }
        let (here, hops) = self
            .share_out(remote, to, origin, queues, |staging, group| staging.deliver_to_one(group, parcel));
        let there = self.deliver_to_hops(&hops, |staging, target, queues| {
            staging.deliver_to_link(target, queues, parcel)
        });
        outcome.max(here).max(there)
    }

    /// Draws a server for each queue group, and has `deliver_here` serve those that fall to this one.
    pub(super) fn share_out<'a>(
        &mut self,
        remote: &'a Remote,
        to: &[u8],
        origin: Origin<'_>,
        queues: Option<Queues<'_>>,
        mut deliver_here: impl FnMut(&mut Self, &Group) -> Delivery,
    ) -> (Delivery, Hops<'a>) {
        let plain = remote.plain().filter(|target| origin.reaches(target) && target.admits(to, b""));
        let mut hops: Hops<'a> = plain.map(|target| (target, &[][..])).collect();
        let (mut outcome, came_from) = (Delivery::Nobody, origin.course().map(|course| course.leaf_cluster));
        for group in remote.groups.iter().filter(|group| is_left(queues, group.name())) {
            // A route's peer would not send it back to its leaf cluster, and the group would go without.
            let leads_back =
                |target: &RemoteTarget| came_from.is_some() && target.leaf_cluster.as_deref() == came_from;
            let may_take = |target: &RemoteTarget| {
                origin.reaches(target) && !leads_back(target) && target.admits(to, group.name())
            };
            let target = group.draw(may_take, &mut self.random).or_else(|| {
                let here = group.local.as_ref().map_or(Delivery::Nobody, |local| deliver_here(self, local));
                outcome = outcome.max(here);
                if here == Delivery::Nobody { group.draw_elsewhere(may_take, &mut self.random) } else { None }
            });
            hops.extend(target.map(|target| (target, group.name())));
        }
        hops.sort_unstable_by_key(|(target, _)| target.lane());
        (outcome, hops)
    }

    /// Calls `deliver` once for each lane, with the queue groups that it is left.
    pub(super) fn deliver_to_hops(
        &mut self,
        hops: &Hops<'_>,
        mut deliver: impl FnMut(&mut Self, &RemoteTarget, Queues<'_>) -> Delivery,
    ) -> Delivery {
        let (mut names, mut outcome) = (std::mem::take(&mut self.queue_names), Delivery::Nobody);
        for to_one in hops.chunk_by(|a, b| a.0.lane() == b.0.lane()) {
            names.clear();
            for (_, name) in to_one.iter().filter(|(_, name)| !name.is_empty()) {
                // A longer line would make the peer close the link.
                if names.len() + name.len() < MOST_QUEUE_NAME_BYTES {
                    names.extend_from_slice(name);
                    names.push(b' ');
                }
            }
            let queues = Queues(names.strip_suffix(b" ").unwrap_or_default());
            outcome = outcome.max(deliver(self, to_one[0].0, queues));
        }
        self.queue_names = names;
        outcome
    }
}
