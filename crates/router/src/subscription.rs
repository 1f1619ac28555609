//! One subscription, and the set of those that share a filter.

mod moment;
mod remote;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::account::service::{ServiceImport, Side};
use crate::account::{Account, Shadow, StreamImport};
use crate::advertised::{LOOP_PREFIX, Source};
use crate::client::Client;
use crate::inbox::Registration;
use crate::neighbour::Bond;
pub(crate) use moment::Moment;
pub(crate) use remote::RemoteTarget;

/// Where a subscription's messages go. Each new kind of receiver is a variant here.
pub(crate) enum Target {
    Client(Arc<Client>),
    Inbox(Box<InboxTarget>),
    Remote(Box<RemoteTarget>),
    Crossing(Box<Crossing>),
}

/// A subscription that serves an import.
pub(crate) enum Crossing {
    Shadow(Shadow),
    /// In the importing account, it takes a service's requests.
    Requests(Arc<ServiceImport>),
    /// On this side, it takes what is published to the import's reply subjects.
    Responses(Arc<ServiceImport>, Side),
    /// It sees the responses that this server's clients give to peers' timed requests.
    Stopwatch,
    /// In the system account, it takes what peers have measured of this exporter's responders.
    RemoteHalves(Arc<Account>),
}

impl Crossing {
    pub fn subscription(self, filter: &[u8], queue: &[u8]) -> Arc<Subscription> {
        Subscription::new(Target::Crossing(Box::new(self)), filter, queue, b"")
    }

    #[inline(never)]
    fn spread(&self) -> Spread {
        match self {
            Self::Shadow(shadow) => shadow.original.spread(),
            Self::Requests(_) | Self::Stopwatch => Spread::LocalOnly,
            Self::Responses(..) | Self::RemoteHalves(_) => Spread::Everywhere,
        }
    }
}

/// What a subscription inside the server has to do with other servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    /// As a client's: peers learn of it, and it gets their messages.
    #[default]
    Everywhere,
    /// Peers do not learn of it, and it gets nothing that came over a link.
    LocalOnly,
    /// As `Everywhere`, but a message that is on this server goes to its queue group's members here.
    LocalFirst,
}

pub(crate) struct InboxTarget {
    pub inbox: Weak<Registration>,
    pub tag: u64,
    pub except_prefixes: &'static [&'static str],
    pub spread: Spread,
}

impl InboxTarget {
    #[inline]
    pub fn excludes(&self, subject: &[u8]) -> bool {
        self.except_prefixes.iter().any(|prefix| subject.starts_with(prefix.as_bytes()))
    }

    pub fn reads_consumers(&self) -> bool {
        self.inbox.upgrade().is_some_and(|registration| registration.inbox.reads_consumers(self.tag))
    }
}

/// Whether a subscription takes one more message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ticket {
    Granted,
    /// Granted, and the holder must remove the subscription.
    Last,
    Refused,
}

// In this order, what a delivery reads lies together.
#[repr(C)]
pub(crate) struct Subscription {
    pub target: Target,
    /// The tickets asked for so far.
    delivered: AtomicU64,
    /// The most messages that it takes in all; 0 once it is closed.
    limit: AtomicU64,
    sid: SmallVec<[u8; 16]>,
    pub filter: Box<[u8]>,
    /// Empty for a plain subscription.
    pub queue: Box<[u8]>,
    /// Its index in its list in [`Members`]. Used only under the account's write lock.
    position: AtomicU32,
    /// The [`Moment`] from which gateways are told of it, or 0.
    told_at: AtomicU32,
}

impl Subscription {
    pub fn new(target: Target, filter: &[u8], queue: &[u8], sid: &[u8]) -> Arc<Self> {
        Arc::new(Self {
            target,
            delivered: AtomicU64::new(0),
            limit: AtomicU64::new(u64::MAX),
            sid: sid.into(),
            filter: filter.into(),
            queue: queue.into(),
            position: AtomicU32::new(0),
            told_at: AtomicU32::new(0),
        })
    }

    #[inline]
    pub fn sid(&self) -> &[u8] {
        &self.sid
    }

    #[inline]
    pub fn client(&self) -> Option<&Arc<Client>> {
        match &self.target {
            Target::Client(client) => Some(client),
            _ => None,
        }
    }

    #[inline]
    pub fn remote(&self) -> Option<&RemoteTarget> {
        match &self.target {
            Target::Remote(remote) => Some(remote),
            _ => None,
        }
    }

    pub fn crossing(&self) -> Option<&Crossing> {
        match &self.target {
            Target::Crossing(crossing) => Some(crossing),
            _ => None,
        }
    }

    /// The import that it is a shadow through.
    pub fn import(&self) -> Option<&Arc<StreamImport>> {
        match self.crossing() {
            Some(Crossing::Shadow(shadow)) => Some(&shadow.import),
            _ => self.remote()?.through.as_ref(),
        }
    }

    /// Whether it only carries messages between accounts.
    pub fn serves_an_import(&self) -> bool {
        self.crossing().is_some() || self.import().is_some()
    }

    /// Whether its receiver is of its account, and has no other server of the cluster to import for it.
    pub fn casts_shadows(&self) -> bool {
        match &self.target {
            Target::Client(_) | Target::Inbox(_) => true,
            Target::Remote(remote) => {
                matches!(remote.neighbour.bond, Bond::Leaf { .. })
                    && remote.through.is_none()
                    && !self.filter.starts_with(LOOP_PREFIX)
            }
            Target::Crossing(_) => false,
        }
    }

    /// How many subscribers it stands for.
    pub fn weight(&self) -> u32 {
        self.remote().map_or(1, |remote| remote.weight.load(Relaxed))
    }

    /// `None` if no other server learns of it.
    pub fn source(&self) -> Option<Source<'_>> {
        match (self.remote(), self.crossing()) {
            (Some(remote), _) => Some(remote.source()),
            (_, Some(Crossing::Requests(import))) if import.leads_to_jetstream() => {
                Some(Source::SoleEntrance)
            }
            (_, Some(Crossing::Requests(_))) => Some(Source::Entrance),
            _ => (self.spread() != Spread::LocalOnly).then_some(Source::Here),
        }
    }

    pub fn told_at(&self) -> Option<Moment> {
        NonZeroU32::new(self.told_at.load(Relaxed)).map(Moment)
    }

    pub fn note_told(&self) {
        self.told_at.store(Moment::now().0.get(), Relaxed);
    }

    #[inline]
    pub fn spread(&self) -> Spread {
        match &self.target {
            Target::Client(_) | Target::Remote(_) => Spread::Everywhere,
            Target::Inbox(inbox) => inbox.spread,
            Target::Crossing(crossing) => crossing.spread(),
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.delivered.load(Relaxed) < self.limit.load(Relaxed)
    }

    /// Whether a message to `subject`, which matches the filter, would be taken now.
    #[inline]
    pub fn wants(&self, subject: &[u8]) -> bool {
        self.is_open()
            && match &self.target {
                Target::Client(_) => true,
                Target::Remote(remote) => remote.admits(subject, &self.queue),
                Target::Inbox(inbox) => !inbox.excludes(subject),
                Target::Crossing(crossing) => match &**crossing {
                    Crossing::Shadow(shadow) => shadow.original.is_open(),
                    Crossing::Requests(_) | Crossing::Responses(..) => true,
                    Crossing::Stopwatch | Crossing::RemoteHalves(_) => false,
                },
            }
    }

    /// Counts a delivery. Of this and [`limit_to`](Self::limit_to), each writes before it reads, so when
    /// they race at least one sees that the limit is reached.
    #[inline]
    pub fn take_ticket(&self) -> Ticket {
        let number = self.delivered.fetch_add(1, SeqCst) + 1;
        match number.cmp(&self.limit.load(SeqCst)) {
            std::cmp::Ordering::Less => Ticket::Granted,
            std::cmp::Ordering::Equal => Ticket::Last,
            std::cmp::Ordering::Greater => Ticket::Refused,
        }
    }

    /// How many tickets were asked for, and its limit.
    pub fn tickets(&self) -> (u64, u64) {
        (self.delivered.load(Relaxed), self.limit.load(Relaxed))
    }

    /// Sets the most messages that it takes in all, and says whether it has had as many.
    pub fn limit_to(&self, limit: u64) -> bool {
        self.limit.store(limit, SeqCst);
        self.delivered.load(SeqCst) >= limit
    }
}

/// The members of a queue group. Match caches share the list, and it is copied if it changes meanwhile.
pub(crate) type Group = Arc<Vec<Arc<Subscription>>>;

/// The subscriptions with one filter; never none.
pub(crate) enum Members {
    /// A lone plain subscription, which is the usual case and needs no list.
    One(Arc<Subscription>),
    Many(Box<Crowd>),
}

#[derive(Default)]
pub(crate) struct Crowd {
    pub plain: Vec<Arc<Subscription>>,
    pub groups: BTreeMap<Box<[u8]>, Group>,
    /// Those of peers, in a queue group or not. The other lists have none of them.
    pub remote: Vec<Arc<Subscription>>,
}

impl Members {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        let (only, crowd) = match self {
            Self::One(only) => (Some(only), None),
            Self::Many(crowd) => (None, Some(crowd)),
        };
        let all = crowd.into_iter().flat_map(|crowd| {
            crowd
                .plain
                .iter()
                .chain(&crowd.remote)
                .chain(crowd.groups.values().flat_map(|group| group.iter()))
        });
        only.into_iter().chain(all)
    }

    pub fn add(members: &mut Option<Self>, subscription: Arc<Subscription>) {
        let mut crowd = match members.take() {
            None if subscription.queue.is_empty() => return *members = Some(Self::One(subscription)),
            None => Box::default(),
            Some(Self::One(first)) => {
                let mut crowd = Box::<Crowd>::default();
                crowd.add(first);
                crowd
            }
            Some(Self::Many(crowd)) => crowd,
        };
        crowd.add(subscription);
        *members = Some(Self::Many(crowd));
    }

    /// Says whether it was there.
    pub fn remove(members: &mut Option<Self>, subscription: &Arc<Subscription>) -> bool {
        let (was_there, is_left_empty) = match members {
            None => return false,
            Some(Self::One(only)) => (Arc::ptr_eq(only, subscription), true),
            Some(Self::Many(crowd)) => (crowd.remove(subscription), crowd.is_empty()),
        };
        if was_there && is_left_empty {
            *members = None;
        }
        was_there
    }
}

impl Crowd {
    fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.groups.is_empty() && self.remote.is_empty()
    }

    fn add(&mut self, subscription: Arc<Subscription>) {
        let list = match &*subscription.queue {
            _ if subscription.remote().is_some() => &mut self.remote,
            [] => &mut self.plain,
            name => Arc::make_mut(self.groups.entry(name.into()).or_default()),
        };
        subscription.position.store(list.len() as u32, Relaxed);
        list.push(subscription);
    }

    fn remove(&mut self, subscription: &Arc<Subscription>) -> bool {
        if subscription.remote().is_some() {
            return remove_from(&mut self.remote, subscription);
        }
        if subscription.queue.is_empty() {
            return remove_from(&mut self.plain, subscription);
        }
        let Some(group) = self.groups.get_mut(&subscription.queue) else { return false };
        let was_there = remove_from(Arc::make_mut(group), subscription);
        if group.is_empty() {
            self.groups.remove(&subscription.queue);
        }
        was_there
    }
}

fn remove_from(list: &mut Vec<Arc<Subscription>>, subscription: &Arc<Subscription>) -> bool {
    let position = subscription.position.load(Relaxed) as usize;
    if !list.get(position).is_some_and(|found| Arc::ptr_eq(found, subscription)) {
        return false;
    }
    list.swap_remove(position);
    if let Some(moved) = list.get(position) {
        moved.position.store(position as u32, Relaxed);
    }
    true
}
