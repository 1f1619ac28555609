//! An entry of `remotes`: where it may be found, and the task that keeps a link to it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gannet_config::{Address, HandshakeFirst, HttpProxy, LeafRemote, LeafUrl, User};
use gannet_reason::Topic;
use gannet_router::Router;
use gannet_tls::{Role, Tls};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::fault::Fault;
use super::lines::Info;
use super::link::Link;
use super::report::{LeafFacts, RemoteReport};
use super::solicit;
use super::station::{Phase, Station};
use crate::plumbing::{Failures, names_for};

/// The most of a hub's other addresses that are kept.
const MOST_DISCOVERED: usize = 1024;

/// What a reload may change, as one value.
pub(super) struct Settings {
    pub options: LeafRemote,
    pub tls: Arc<Tls>,
    pub proxy_tls: Option<Arc<Tls>>,
}

impl Settings {
    pub fn is_tls_first(&self) -> bool {
        self.options.tls.as_ref().is_some_and(|tls| tls.handshake_first != HandshakeFirst::No)
    }

    /// The names of which the certificate at `host` must have one.
    pub fn names_for(&self, host: &str) -> Vec<String> {
        names_for(host, self.options.urls.iter().map(|url| url.address.host.as_str()))
    }

    /// Whether a link that was made with these can go on under `new`. Its own task sees to compression and pins.
    fn lasts_under(&self, new: &LeafRemote) -> bool {
        let binding = |options: &LeafRemote| LeafRemote {
            tls: options.tls.as_ref().map(|_| Default::default()),
            proxy: options.proxy.clone().map(|proxy| HttpProxy { tls: None, timeout: None, ..proxy }),
            compression: new.compression.clone(),
            first_info_timeout: new.first_info_timeout,
            dial_timeout: new.dial_timeout,
            no_randomize: new.no_randomize,
            ignore_discovered_servers: new.ignore_discovered_servers,
            migrate_after: new.migrate_after,
            ..options.clone()
        };
        binding(&self.options) == binding(new)
    }
}

struct State {
    settings: Arc<Settings>,
    /// The next to try comes first.
    urls: VecDeque<LeafUrl>,
    /// It has had TLS, so nobody on the way gets its password by posing as a hub without.
    has_had_tls: bool,
    /// It shows where the login leads, which a hub tells only after it has closed that link's twin. A reload
    /// forgets it, since the hub may have moved the user.
    last_link: Option<Arc<LeafFacts>>,
    is_cut_off: bool,
    report: RemoteReport,
}

pub(super) struct Remote {
    state: Mutex<State>,
    is_retired: watch::Sender<bool>,
}

fn in_order(options: &LeafRemote, mut urls: Vec<LeafUrl>) -> VecDeque<LeafUrl> {
    if !options.no_randomize {
        fastrand::shuffle(&mut urls);
    }
    urls.into()
}

impl Remote {
    fn new(settings: Arc<Settings>) -> Arc<Self> {
        let options = &settings.options;
        let report = RemoteReport {
            urls: options.urls.iter().map(LeafUrl::to_string).collect(),
            account: options.account.clone(),
            is_disabled: options.is_disabled,
            down_since: (!options.is_disabled).then(SystemTime::now),
            ..RemoteReport::default()
        };
        let (urls, is_retired) =
            (in_order(options, options.urls.clone()), watch::Sender::new(options.is_disabled));
        let state = State { settings, urls, has_had_tls: false, last_link: None, is_cut_off: false, report };
        Arc::new(Self { state: Mutex::new(state), is_retired })
    }

    /// The remotes of the router's options. Those of `old` that can go on do so, and the others are retired.
    pub fn reconcile(router: &Router, mut old: Vec<Arc<Self>>) -> Vec<Arc<Self>> {
        let (all, keyring) = (router.options(), router.keyring());
        let find = |(index, options): (usize, &LeafRemote)| {
            let tls = keyring.get(Role::LeafRemote(index)).expect("every remote has its certificates");
            let proxy_tls = keyring.get(Role::LeafProxy(index));
            let settings = Arc::new(Settings { options: options.clone(), tls, proxy_tls });
            let Some(at) = old.iter().position(|remote| remote.settings().lasts_under(options)) else {
                return Self::new(settings);
            };
            let remote = old.remove(at);
            let mut state = remote.state.lock();
            if options.ignore_discovered_servers {
                state.urls.retain(|url| options.urls.contains(url));
            }
            (state.settings, state.has_had_tls, state.last_link) = (settings, false, None);
            drop(state);
            remote
        };
        let new = all.leafnodes.remotes.iter().enumerate().map(find).collect();
        old.iter().for_each(|remote| _ = remote.is_retired.send_replace(true));
        new
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.state.lock().settings.clone()
    }

    pub fn report(&self) -> RemoteReport {
        self.state.lock().report.clone()
    }

    pub fn is_retired(&self) -> bool {
        *self.is_retired.borrow()
    }

    pub fn is_cut_off(&self) -> bool {
        let state = self.state.lock();
        state.is_cut_off && state.settings.options.migrate_after.is_some()
    }

    pub fn last_link(&self) -> Option<Arc<LeafFacts>> {
        self.state.lock().last_link.clone()
    }

    pub fn wants_tls(&self) -> bool {
        let State { settings, has_had_tls, .. } = &*self.state.lock();
        *has_had_tls || settings.options.tls.is_some() || settings.options.urls.iter().any(LeafUrl::is_tls)
    }

    pub fn insist_on_tls(&self) {
        self.state.lock().has_had_tls = true;
    }

    /// Takes a hub's word for where the rest of its cluster is. Those come first, since the configured
    /// address is likely the one that has just failed.
    pub fn discover(&self, info: &Info) {
        let state = &mut *self.state.lock();
        let (options, first) = (&state.settings.options, &state.settings.options.urls[0]);
        let told = if first.is_websocket() { &info.ws_connect_urls } else { &info.leafnode_urls };
        if options.ignore_discovered_servers || (info.leafnode_urls.is_empty() && told.is_empty()) {
            return;
        }
        let addresses = told.iter().take(MOST_DISCOVERED).filter_map(|url| Address::parse(url, 0));
        let is_new = |address: &Address| options.urls.iter().all(|url| url.address != *address);
        let url = |address| LeafUrl { address, path: String::new(), login: User::default(), ..first.clone() };
        let mut urls =
            in_order(options, addresses.filter(Address::can_be_dialled).filter(is_new).map(url).collect());
        urls.extend(state.urls.drain(..).filter(|url| options.urls.contains(url)));
        state.urls = urls;
    }

    fn next_url(&self) -> LeafUrl {
        let urls = &mut self.state.lock().urls;
        urls.rotate_left(1);
        urls.back().expect("the configured ones stay").clone()
    }

    /// Keeps a link up, until the remote is retired or the server stops.
    pub async fn keep(self: Arc<Self>, station: Arc<Station>) {
        let (mut retirement, mut phase) = (self.is_retired.subscribe(), station.phase.subscribe());
        // A bad file would otherwise show only once the hub can be reached.
        if let Some(path) = &self.settings().options.credentials
            && let Err(fault) = solicit::read_creds(path).await
        {
            station.complaints.report("Leafnode remote", &fault);
        }
        let mut pause = None;
        loop {
            let link = tokio::select! {
                biased;
                _ = retirement.wait_for(|is_retired| *is_retired) => return,
                _ = phase.wait_for(|phase| *phase == Phase::Closed) => return,
                link = self.reach(&station, pause) => link,
                never = self.note_outage(&station) => match never {},
            };
            let facts = link.facts().clone();
            self.note_link(&station, Ok(facts.id));
            let fault = link.serve().await;
            self.state.lock().last_link = Some(facts);
            self.note_link(&station, Err(&fault));
            pause = Some(station.router.options().leafnodes.reconnect.saturating_add(fault.penalty()));
        }
    }

    fn note_link(&self, station: &Station, link: Result<u64, &Fault>) {
        let mut state = self.state.lock();
        (state.is_cut_off, state.report.failures, state.report.link) = (false, 0, link.ok());
        state.report.down_since = link.is_err().then(SystemTime::now);
        state.report.last_fault = link.err().map(Fault::to_string).or(state.report.last_fault.take());
        drop(state);
        station.publish_cut_off();
    }

    /// Tries its addresses in turn, for ever. There is a first `pause` if a link has just ended.
    async fn reach<'a>(self: &Arc<Self>, station: &'a Station, pause: Option<Duration>) -> Link<'a> {
        let mut failures = Failures::default();
        failures.is_reconnect = pause.is_some();
        let mut pause = pause.unwrap_or_default();
        loop {
            sleep(pause).await;
            let url = self.next_url();
            let fault = match Box::pin(solicit::attempt(station, self, &url)).await {
                Ok(link) => return link,
                Err(fault) => fault,
            };
            let (options, text) = (station.router.options(), fault.to_string());
            let (level, host) = (failures.note(&text, &options.log), url.address.to_string());
            let line = format!("remote server {host:?} (attempt {}): {text}", failures.count);
            log::log!(level, "Error trying to connect as leafnode to {line}");
            let refusal = format_args!("Error trying to connect as leafnode to remote server: {text}");
            station.router.refusals().note_fault(Topic::Leaf, &refusal, &url);
            let report = &mut self.state.lock().report;
            (report.failures, report.last_fault) = (failures.count, Some(text));
            // A hub's leaves have all lost it at once, and should not all come back at once.
            let jitter = options.leafnodes.reconnect.min(Duration::from_secs(3600)).mul_f32(fastrand::f32());
            pause = options.leafnodes.reconnect.saturating_add(jitter).saturating_add(fault.penalty());
        }
    }

    /// Tells JetStream once the link has been down for long enough: a mere reconnection moves no leader.
    async fn note_outage(&self, station: &Station) -> Infallible {
        let (reconnect, mut news) = (station.router.options().leafnodes.reconnect, station.news.subscribe());
        let delay = loop {
            match self.settings().options.migrate_after {
                Some(delay) => break delay,
                None => _ = news.changed().await,
            }
        };
        sleep(reconnect.saturating_add(delay.max(reconnect))).await;
        self.state.lock().is_cut_off = true;
        station.publish_cut_off();
        pending().await
    }
}
