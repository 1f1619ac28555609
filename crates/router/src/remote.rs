//! The peers' subscriptions that match a subject, arranged so that each peer gets a message once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::matches::group_name;
use crate::neighbour::Bond;
use crate::subscription::{Group, RemoteTarget, Spread, Subscription};

type Few = SmallVec<[Arc<Subscription>; 2]>;

#[derive(Default)]
pub(crate) struct Remote {
    pub subscriptions: Few,
    /// One for each lane with interest outside the queue groups.
    plain: Few,
    /// Every queue group that matches, those without members elsewhere included.
    pub groups: Vec<SpreadGroup>,
    /// Otherwise a message from a route goes no further.
    pub has_leaves: bool,
}

/// A queue group's members on all servers. It has some.
#[derive(Default)]
pub(crate) struct SpreadGroup {
    pub local: Option<Group>,
    is_local_first: bool,
    remote: Few,
}

fn targets(subscriptions: &[Arc<Subscription>]) -> impl Iterator<Item = &RemoteTarget> + Clone {
    subscriptions.iter().filter_map(|subscription| subscription.remote())
}

impl Remote {
    #[inline(always)]
    pub fn plain(&self) -> impl Iterator<Item = &RemoteTarget> {
        targets(&self.plain)
    }

    /// How many copies of a message it may take.
    #[inline(always)]
    pub fn receivers(&self) -> usize {
        self.plain.len() + self.groups.len()
    }

    /// Fills the lists from the subscriptions. `local` is in order of name.
    #[inline(never)]
    pub fn arrange(&mut self, local: &[Group]) {
        self.has_leaves =
            targets(&self.subscriptions).any(|target| matches!(target.neighbour.bond, Bond::Leaf { .. }));
        self.groups.extend(local.iter().map(|group| SpreadGroup {
            is_local_first: group.iter().any(|member| member.spread() == Spread::LocalFirst),
            local: Some(group.clone()),
            remote: SmallVec::new(),
        }));
        self.subscriptions.sort_unstable_by(|a, b| a.queue.cmp(&b.queue));
        for members in self.subscriptions.chunk_by(|a, b| a.queue == b.queue) {
            let name = &*members[0].queue;
            if name.is_empty() {
                self.plain = members.into();
                continue;
            }
            match local.binary_search_by(|group| group_name(group).cmp(name)) {
                Ok(position) => self.groups[position].remote = members.into(),
                Err(_) => self.groups.push(SpreadGroup { remote: members.into(), ..SpreadGroup::default() }),
            }
        }
        // A link's subscriptions have one screen or none, so the first of each lane takes all that the rest would.
        let rank =
            |target: &RemoteTarget| (target.lane(), target.reply_prefix.is_empty(), target.screen.is_some());
        self.plain.sort_unstable_by_key(|subscription| subscription.remote().map(rank));
        self.plain.dedup_by_key(|subscription| subscription.remote().map(RemoteTarget::lane));
    }
}

impl SpreadGroup {
    pub fn name(&self) -> &[u8] {
        self.local.as_ref().map_or_else(|| &*self.remote[0].queue, group_name)
    }

    /// Draws among the cluster's own members, each with the same chance, and gives its route unless it is on this
    /// server. Only those count that `may_take` the message.
    pub fn draw(
        &self,
        may_take: impl Fn(&RemoteTarget) -> bool + Copy,
        random: &mut fastrand::Rng,
    ) -> Option<&RemoteTarget> {
        if self.is_local_first {
            return None;
        }
        let local = self.local.as_ref().map_or(0, |group| group.len() as u64);
        self.draw_among(local, |target| target.is_in_cluster() && may_take(target), random)
    }

    /// Draws among the members on other servers: in the cluster, or else on leaves, or else in the nearest
    /// other cluster.
    pub fn draw_elsewhere(
        &self,
        may_take: impl Fn(&RemoteTarget) -> bool + Copy,
        random: &mut fastrand::Rng,
    ) -> Option<&RemoteTarget> {
        self.draw_among(0, |target| target.is_in_cluster() && may_take(target), random)
            .or_else(|| {
                self.draw_among(0, |target| target.leaf_cluster.is_some() && may_take(target), random)
            })
            .or_else(|| {
                let gateways = targets(&self.remote).filter(|target| may_take(target));
                gateways.min_by_key(|target| target.neighbour.round_trip.load(Relaxed))
            })
    }

    fn draw_among(
        &self,
        local: u64,
        counts: impl Fn(&RemoteTarget) -> bool + Copy,
        random: &mut fastrand::Rng,
    ) -> Option<&RemoteTarget> {
        let weight = |target: &RemoteTarget| u64::from(target.weight.load(Relaxed));
        let members = || targets(&self.remote).filter(|target| counts(target));
        let total = local + members().map(weight).sum::<u64>();
        let mut left = random.u64(..total.max(1)).checked_sub(local)?;
        let drawn =
            members().find(|target| left.checked_sub(weight(target)).map(|rest| left = rest).is_none());
        // A weight may have shrunk since it was added up.
        drawn.or_else(|| members().next())
    }
}
