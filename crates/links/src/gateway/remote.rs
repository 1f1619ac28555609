//! What is known of one other cluster.

use std::sync::Arc;
use std::time::SystemTime;

use gannet_config::{Address, RouteUrl, User};
use tokio::sync::Notify;

use super::Streamer;
use super::hello::Info;
use super::link::Seat;
use super::settings::Settings;

/// The most servers of one cluster that are told of or remembered. So many fit in one `INFO`.
pub(super) const MOST_SERVERS: usize = 128;
/// The longest `host:port`: a DNS name has at most 253 letters.
const LONGEST_URL: usize = 260;

/// A gateway port to try.
#[derive(Clone)]
pub(super) struct Target {
    pub address: Address,
    pub login: User,
    /// The file names it, or a server that was reached at such a one did.
    pub is_vouched_for: bool,
}

pub(super) struct Remote {
    /// What the cluster last said of itself, and then what others have said.
    learnt: Vec<Address>,
    /// How many at the start of `learnt` are vouched for.
    vouched: usize,
    /// A server of this cluster told of it first, so `reject_unknown_cluster` lets it in.
    pub is_from_route: bool,
    pub outbound: Option<Arc<Seat>>,
    pub streamers: Vec<Streamer>,
    pub down_since: Option<SystemTime>,
    pub failures: u32,
    pub last_fault: Option<String>,
    /// Cuts the pause before the next attempt short.
    pub news: Arc<Notify>,
}

pub(super) fn parse_url(url: &str) -> Option<Address> {
    Address::parse(url, 0).filter(|address| url.len() <= LONGEST_URL && address.can_be_dialled())
}

impl Remote {
    pub fn new(is_from_route: bool) -> Self {
        let (learnt, vouched, outbound, streamers, failures, last_fault, news) = Default::default();
        let down_since = Some(SystemTime::now());
        Self { learnt, vouched, is_from_route, outbound, streamers, down_since, failures, last_fault, news }
    }

    /// Takes the cluster's own word, in place of all that was learnt before.
    pub fn replace(&mut self, info: &Info, is_vouched_for: bool) {
        (self.learnt, self.vouched) = Default::default();
        self.add(&info.gateway_urls);
        self.vouched = if is_vouched_for { self.learnt.len() } else { 0 };
        let streamers = info.gannet_streamers.iter().filter(|streamer| parse_url(&streamer.url).is_some());
        self.streamers = streamers.take(MOST_SERVERS).cloned().collect();
    }

    /// Takes hearsay. When there is no room, the oldest hearsay gives way.
    pub fn add(&mut self, urls: &[String]) {
        for address in urls.iter().take(MOST_SERVERS).filter_map(|url| parse_url(url)) {
            if !self.learnt.contains(&address) {
                self.learnt.push(address);
            }
        }
        self.learnt.drain(self.vouched..self.vouched + self.learnt.len().saturating_sub(MOST_SERVERS));
    }

    /// The configured ones first. The login in a configured URL goes to no address that is mere hearsay.
    pub fn targets(&self, name: &str, settings: &Settings) -> Vec<Target> {
        let configured = settings.configured(name);
        // A hash would be of no use as a password.
        let own = Some(&settings.options.login).filter(|login| !gannet_auth::is_bcrypt(&login.password));
        let given = |url: &RouteUrl| Some(url.login.clone()).filter(|login| !login.name.is_empty());
        let target = |address: &Address, login: Option<User>, is_vouched_for| Target {
            address: address.clone(),
            login: login.or(own.cloned()).unwrap_or_default(),
            is_vouched_for,
        };
        let learnt = self.learnt.iter().enumerate();
        let learnt = learnt.filter(|(_, address)| configured.iter().all(|url| url.address != **address));
        let learnt = learnt.map(|(at, address)| {
            let is_vouched_for = at < self.vouched;
            target(address, configured.iter().find_map(given).filter(|_| is_vouched_for), is_vouched_for)
        });
        configured.iter().map(|url| target(&url.address, given(url), true)).chain(learnt).collect()
    }

    pub fn urls(&self, name: &str, settings: &Settings) -> Vec<String> {
        self.targets(name, settings).iter().map(|target| target.address.to_string()).collect()
    }
}

#[test]
fn hearsay_is_bounded_and_never_pushes_out_the_clusters_own_word() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut urls = || -> Vec<_> {
        (0..random.usize(..300)).map(|_| format!("h{}:{}", random.u8(..), random.u8(..4))).collect()
    };
    for _ in 0..50 {
        let mut remote = Remote::new(false);
        remote.replace(&Info { gateway_urls: urls(), ..Info::default() }, true);
        let own = remote.learnt.clone();
        for _ in 0..4 {
            remote.add(&urls());
            assert!(remote.learnt.len() <= MOST_SERVERS && remote.learnt[..remote.vouched] == own);
            assert!(remote.learnt.iter().all(Address::can_be_dialled));
        }
    }
}
