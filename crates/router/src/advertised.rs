//! The interest that one account's links have been told of.
//!
//! Each kind of link has its own counts, which are kept from when the first such link comes. A change is
//! queued on each link at once, so a peer learns of a reply subject before the request comes.

mod gateways;
mod leaves;
mod routes;

use std::sync::Arc;

use gannet_wire::route::Interest;
use hashbrown::HashMap;

use crate::client::Client;
use crate::subscription::Subscription;
use crate::trace;
pub(crate) use gateways::GatewayListener;
use gateways::ToGateways;
use leaves::ToLeaves;
pub(crate) use leaves::{LOOP_PREFIX, LeafListener, SOLE_TAKER};
pub(crate) use routes::RouteListener;
use routes::ToRoutes;

/// Where interest comes from, which decides who is told of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source<'a> {
    /// A client, or the server itself.
    Here,
    /// A mapping or a service import. Those act where a message enters the cluster, so only leaves are told.
    Entrance,
    /// An entrance to JetStream, which only one server of a cluster may take a request through.
    SoleEntrance,
    Route,
    Gateway,
    /// A leaf of this server, with its cluster.
    Leaf(&'a [u8]),
    /// A leaf of another server of the cluster.
    LeafElsewhere(&'a [u8]),
    /// A hub of this server.
    Hub(&'a [u8]),
}

/// So many more subscribers, or fewer.
#[derive(Clone, Copy)]
struct Change<'a> {
    source: Source<'a>,
    filter: &'a [u8],
    queue: &'a [u8],
    by: i64,
}

impl<'a> Change<'a> {
    fn of(subscription: &'a Subscription, by: i64) -> Option<Self> {
        Some(Self {
            source: subscription.source()?,
            filter: &subscription.filter,
            queue: &subscription.queue,
            by,
        })
    }

    fn of_mapping((filter, source): &'a MappedFilter, by: i64) -> Self {
        Self { source: *source, filter, queue: b"", by }
    }

    /// Whether a peer that is told of weights has to hear that there are now `count`.
    fn is_news(&self, count: u64) -> bool {
        !self.queue.is_empty() || self.is_first_or_last(count)
    }

    fn is_first_or_last(&self, count: u64) -> bool {
        count == 0 || count as i64 == self.by
    }
}

/// A filter, a queue name and a leaf's cluster in one. None of them has a space.
pub(crate) type Key = Box<[u8]>;

pub(crate) fn interest_key(filter: &[u8], queue: &[u8], origin: &[u8]) -> Key {
    [filter, b" ", queue, b" ", origin].concat().into()
}

fn interest_of<'a>(account: &'a [u8], key: &'a [u8], count: u64) -> Interest<'a> {
    let mut parts = key.split(|&byte| byte == b' ');
    let [filter, queue, origin] = [(); 3].map(|()| parts.next().unwrap_or_default());
    // nats-server keeps a weight in 31 bits.
    Interest { origin, account, filter, queue, weight: count.min(i32::MAX as u64) as u32 }
}

/// Gives the new count. There is no entry for 0.
fn count(counts: &mut HashMap<Key, u64>, key: &Key, by: i64) -> u64 {
    let count = counts.entry_ref(&**key).or_default();
    *count = count.saturating_add_signed(by);
    let count = *count;
    if count == 0 {
        counts.remove(key);
    }
    count
}

/// However much interest there is, a link must be able to form.
fn introduce(link: &Client, lines: &[u8]) {
    link.outbox.allow_more(lines.len());
    tell(link, lines);
}

fn tell(link: &Client, lines: &[u8]) {
    if log::log_enabled!(log::Level::Trace) {
        lines.split_inclusive(|&byte| byte == b'\n').for_each(|line| trace::on_link(link, "->>", line));
    }
    link.outbox.enqueue(lines);
}

/// A link that is told of interest.
#[derive(Clone)]
pub(crate) enum Listener {
    Route(RouteListener),
    Leaf(LeafListener),
    Gateway(GatewayListener),
}

/// A mapping's source, and the kind of entrance that it is.
pub(crate) type MappedFilter = (Box<[u8]>, Source<'static>);

/// The other servers that this one is configured to have.
#[derive(Clone, Copy)]
pub(crate) struct Company {
    pub is_clustered: bool,
    pub has_gateways: bool,
}

impl Company {
    /// Whether a request may be answered on another server that times it.
    pub fn has_peers(self) -> bool {
        self.is_clustered || self.has_gateways
    }
}

pub(crate) struct Advertised {
    account: Box<str>,
    pub company: Company,
    mapped: Vec<MappedFilter>,
    routes: Option<Box<ToRoutes>>,
    leaves: Option<Box<ToLeaves>>,
    gateways: Option<Box<ToGateways>>,
}

impl Advertised {
    pub fn new(account: &str, company: Company) -> Self {
        let account = account.into();
        Self { account, company, mapped: Vec::new(), routes: None, leaves: None, gateways: None }
    }

    pub fn change(&mut self, subscription: &Subscription, by: i64) {
        let Some(change) = Change::of(subscription, by) else { return };
        self.routes.iter_mut().for_each(|routes| routes.apply(self.account.as_bytes(), change));
        self.leaves.iter_mut().for_each(|leaves| leaves.apply(change));
        self.gateways.iter_mut().for_each(|gateways| gateways.apply(self.account.as_bytes(), change));
    }

    pub fn set_mapped(&mut self, mapped: Vec<MappedFilter>) {
        let earlier = std::mem::replace(&mut self.mapped, mapped);
        if let Some(leaves) = &mut self.leaves {
            self.mapped.iter().for_each(|filter| leaves.apply(Change::of_mapping(filter, 1)));
            earlier.iter().for_each(|filter| leaves.apply(Change::of_mapping(filter, -1)));
        }
    }

    /// Tells a link of all interest, and from now on of each change. `all` are the account's subscriptions.
    pub fn attach<'a>(&mut self, listener: Listener, all: impl Iterator<Item = &'a Arc<Subscription>>) {
        let all = all.filter_map(|subscription| Change::of(subscription, subscription.weight().into()));
        let account = self.account.as_bytes();
        match listener {
            Listener::Route(RouteListener { carries: Some(carries), .. }) if !carries(&self.account) => {}
            Listener::Route(listener) => {
                let routes = self.routes.get_or_insert_with(|| {
                    let mut routes = Box::<ToRoutes>::default();
                    all.for_each(|change| routes.apply(account, change));
                    routes
                });
                routes.attach(account, listener);
            }
            Listener::Leaf(listener) => {
                let leaves = self.leaves.get_or_insert_with(|| {
                    let mut leaves = Box::new(ToLeaves::new(self.company.is_clustered));
                    all.for_each(|change| leaves.apply(change));
                    self.mapped.iter().for_each(|filter| leaves.apply(Change::of_mapping(filter, 1)));
                    leaves
                });
                leaves.attach(listener);
            }
            Listener::Gateway(listener) => {
                let gateways = self.gateways.get_or_insert_with(|| {
                    let mut gateways = Box::<ToGateways>::default();
                    all.for_each(|change| gateways.apply(account, change));
                    gateways
                });
                gateways.attach(account, listener);
            }
        }
    }

    pub fn detach(&mut self, link: &Arc<Client>) {
        let is_other = |other: &Arc<Client>| !Arc::ptr_eq(other, link);
        self.routes.iter_mut().for_each(|routes| routes.listeners.retain(|each| is_other(&each.link)));
        self.leaves.iter_mut().for_each(|leaves| leaves.listeners.retain(|each| is_other(&each.link)));
        self.gateways.iter_mut().for_each(|gateways| gateways.listeners.retain(|each| is_other(&each.link)));
    }

    /// The same link, with other permissions.
    pub fn replace_leaf(&mut self, listener: LeafListener) {
        if let Some(leaves) = &mut self.leaves {
            leaves.replace(listener);
        }
    }

    pub fn shows_loop(&self, listener: &LeafListener, probe: &[u8]) -> bool {
        self.leaves.as_ref().is_some_and(|leaves| leaves.shows_loop(listener, probe))
    }
}
