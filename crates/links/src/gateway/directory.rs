//! The other clusters, the links with them, and the gossip by which each learns of all.
//!
//! A cluster has an entry for exactly as long as a task dials it, and only that task removes the entry. So
//! there is never a second outbound link to one cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

use super::fault::Fault;
use super::hello::{GOSSIP, Info};
use super::link::Seat;
use super::remote::{MOST_SERVERS, Remote, Target, parse_url};
use super::settings::Settings;
use super::{GatewayView, GatewaysReport, RemoteCluster, RemoteGateway, Streamer};
use crate::plumbing::{LONGEST_NAME, Mishap, cut};
use crate::{Mesh, RoutePeer};

/// Configured ones are not held to it.
const MOST_CLUSTERS: usize = 256;
const MOST_INBOUND: usize = 4096;

/// A cluster to start dialling, and what cuts that task's pauses short.
pub(super) type Lead = (String, Arc<Notify>);

struct State {
    settings: Arc<Settings>,
    remotes: BTreeMap<String, Remote>,
    inbound: Vec<Arc<Seat>>,
    /// The other servers of this cluster.
    neighbours: Vec<RoutePeer>,
    is_closed: bool,
}

pub(super) struct Directory {
    state: Mutex<State>,
    view: watch::Sender<GatewayView>,
    /// It holds no more than one for each entry.
    leads: mpsc::UnboundedSender<Lead>,
    mesh: Option<Mesh>,
}

impl Directory {
    pub fn new(settings: Arc<Settings>, mesh: Option<Mesh>, leads: mpsc::UnboundedSender<Lead>) -> Self {
        let (remotes, inbound, neighbours, is_closed) = Default::default();
        let state = Mutex::new(State { settings: settings.clone(), remotes, inbound, neighbours, is_closed });
        let directory = Self { state, view: watch::Sender::default(), leads, mesh };
        directory.reconfigure(settings);
        directory
    }

    /// Starts dialling the clusters that are new in the settings.
    pub fn reconfigure(&self, settings: Arc<Settings>) {
        let mut state = self.state.lock();
        state.change_info(|state| state.settings = settings.clone());
        for name in settings.options.remotes.iter().map(|remote| &remote.name) {
            if *name != settings.options.name {
                self.enter(&mut state, name, false).is_from_route = false;
            }
        }
        self.publish(&state);
    }

    /// Has every cluster without a link dialled now.
    pub fn wake_diallers(&self) {
        self.state.lock().remotes.values().for_each(|remote| remote.news.notify_one());
    }

    /// Tells the other clusters where this one's servers are, and a new one of those where they are.
    pub fn note_neighbours(&self, neighbours: Vec<RoutePeer>) {
        let mut state = self.state.lock();
        let is_new = |peer: &RoutePeer| state.neighbours.iter().all(|old| old.server_id != peer.server_id);
        if neighbours.iter().any(is_new) {
            state.linked().for_each(|name| self.tell_neighbours(&state, name));
        }
        state.change_info(|state| state.neighbours = neighbours);
    }

    pub fn info(&self) -> Info {
        self.state.lock().info()
    }

    pub fn view(&self) -> watch::Receiver<GatewayView> {
        self.view.subscribe()
    }

    /// Whether links with that cluster are allowed.
    pub fn check_cluster(&self, name: &str) -> Result<(), Fault> {
        self.state.lock().check_cluster(name)
    }

    /// What a peer's first `INFO` must satisfy, whoever dialled.
    pub fn check_peer(&self, Info { server_name: name, gateway_iom, .. }: &Info) -> Result<(), Fault> {
        let state = self.state.lock();
        let mut own_names =
            state.neighbours.iter().map(|peer| &peer.name).chain([&state.settings.info.server_name]);
        match () {
            () if !gateway_iom => Err(Fault::TooOld),
            () if !name.is_empty() && own_names.any(|own| own == name) => Err(Fault::SameName(cut(name))),
            () => Ok(()),
        }
    }

    /// Takes somebody's word on where a cluster is, and dials it unless that is seen to already.
    pub fn hear_of(&self, name: &str, urls: &[String], is_from_route: bool) {
        self.hear(&mut self.state.lock(), name, urls, is_from_route);
    }

    /// Where to try next. `None` ends the task, and forgets the cluster: it is no longer allowed, or it is
    /// only hearsay, `has_given_up` is set, and it has no link to this server either.
    pub fn next_targets(&self, name: &str, has_given_up: bool) -> Option<Vec<Target>> {
        let mut state = self.state.lock();
        let is_wanted = !has_given_up
            || state.settings.is_configured(name)
            || state.inbound.iter().any(|seat| seat.cluster == name);
        if !is_wanted || state.check_cluster(name).is_err() {
            if !state.is_closed {
                log::info!("Gateway {name:?} is forgotten until it calls or is told of");
            }
            state.remotes.remove(name);
            return None;
        }
        Some(state.remotes.get(name)?.targets(name, &state.settings))
    }

    /// The cluster of a gannet with JetStream, and the addresses that may lead to it, its own first.
    pub fn targets_of(&self, server_id: &str) -> Option<(String, Vec<Target>)> {
        let state = self.state.lock();
        state.remotes.iter().find_map(|(name, remote)| {
            let address = parse_url(&remote.streamers.iter().find(|streamer| streamer.id == server_id)?.url)?;
            let is_configured = |at: &_| state.settings.configured(name).iter().any(|url| url.address == *at);
            let mut targets = remote.targets(name, &state.settings);
            targets.retain(|target| target.address == address || is_configured(&target.address));
            targets.sort_by_key(|target| target.address != address);
            Some((name.clone(), targets))
        })
    }

    pub fn note_failure(&self, name: &str, failures: u32, fault: &Fault) {
        if let Some(remote) = self.state.lock().remotes.get_mut(name) {
            (remote.failures, remote.last_fault) = (failures, Some(fault.to_string()));
        }
    }

    /// Registers a link. The caller of an inbound one is told of every other cluster, and is dialled in turn.
    pub fn admit(&self, seat: &Arc<Seat>, info: &Info, sent: &Info) -> Result<(), Fault> {
        let mut state = self.state.lock();
        state.check_cluster(&seat.cluster)?;
        if seat.dialled.is_some() {
            let remote = state.remotes.get_mut(&seat.cluster).expect("its task is running");
            (remote.outbound, remote.down_since) = (Some(seat.clone()), None);
            (remote.failures, remote.last_fault) = (0, None);
        } else if state.inbound.len() >= MOST_INBOUND {
            return Err(Fault::TooMany(MOST_INBOUND, "inbound links"));
        } else {
            state.inbound.push(seat.clone());
            state.remind(seat);
        }
        // The cluster may have grown during the handshake.
        let own = state.info();
        if own != *sent {
            seat.gauge.send(&own.to_line());
        }
        self.take_word(&mut state, seat, info);
        Ok(())
    }

    /// Takes what the peer of a link says later of its own cluster.
    pub fn note_news(&self, seat: &Seat, info: &Info) {
        self.take_word(&mut self.state.lock(), seat, info);
    }

    /// Tells the caller of an inbound link of all other clusters again, so that lost links are made again.
    pub fn remind(&self, seat: &Seat) {
        self.state.lock().remind(seat);
    }

    pub fn remove(&self, seat: &Arc<Seat>) {
        let mut state = self.state.lock();
        state.inbound.retain(|other| !Arc::ptr_eq(other, seat));
        if let Some(remote) = state.remotes.get_mut(&seat.cluster).filter(|_| seat.dialled.is_some()) {
            (remote.outbound, remote.down_since) = (None, Some(SystemTime::now()));
            self.publish(&state);
        }
    }

    /// Has every link end, and admits no more.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.outbound().chain(&state.inbound).for_each(|seat| seat.gauge.dismiss());
    }

    pub fn report(&self) -> GatewaysReport {
        let State { settings, remotes, inbound, .. } = &*self.state.lock();
        let link = |seat: &Arc<Seat>| seat.report(settings.is_configured(&seat.cluster));
        let remote = |(name, remote): (&String, &Remote)| RemoteGateway {
            name: name.clone(),
            urls: remote.urls(name, settings),
            is_configured: settings.is_configured(name),
            is_up: remote.outbound.is_some(),
            down_since: remote.down_since,
            failures: remote.failures,
            last_fault: remote.last_fault.clone(),
        };
        GatewaysReport {
            outbound: remotes.values().flat_map(|remote| &remote.outbound).map(link).collect(),
            inbound: inbound.iter().map(link).collect(),
            remotes: remotes.iter().map(remote).collect(),
            ..GatewaysReport::default()
        }
    }

    fn enter<'a>(&self, state: &'a mut State, name: &str, is_from_route: bool) -> &'a mut Remote {
        state.remotes.entry(name.into()).or_insert_with(|| {
            let remote = Remote::new(is_from_route);
            _ = self.leads.send((name.into(), remote.news.clone()));
            remote
        })
    }

    fn hear(&self, state: &mut State, name: &str, urls: &[String], is_from_route: bool) {
        let is_allowed = match state.check_cluster(name) {
            Err(Fault::Unknown(_)) => is_from_route,
            outcome => outcome.is_ok(),
        };
        if is_allowed && urls.iter().any(|url| parse_url(url).is_some()) {
            self.enter(state, name, is_from_route).add(urls);
        }
    }

    fn take_word(&self, state: &mut State, seat: &Seat, info: &Info) {
        let name = &seat.cluster;
        let Some(Target { is_vouched_for, .. }) = seat.dialled else {
            self.hear(state, name, &info.gateway_urls, false);
            return state.remotes.get(name).into_iter().for_each(|remote| remote.news.notify_one());
        };
        state.remotes.get_mut(name).into_iter().for_each(|remote| remote.replace(info, is_vouched_for));
        self.tell_neighbours(state, name);
        let gossip = state.gossip(name, "");
        state
            .inbound
            .iter()
            .filter(|other| other.cluster != *name)
            .for_each(|other| other.gauge.send(&gossip));
        self.publish(state);
    }

    /// With an id that is no server's, as nats-server does, lest it be taken for news of the sender.
    fn tell_neighbours(&self, state: &State, name: &str) {
        self.mesh.iter().for_each(|mesh| mesh.tell_all(&state.gossip(name, "GW")));
    }

    /// Called under the lock, so that the last change is the last one published.
    fn publish(&self, state: &State) {
        let mut view = GatewayView::default();
        for (name, Remote { outbound, streamers, .. }) in &state.remotes {
            if let Some(seat) = outbound {
                let (name, streamers) = (name.clone(), streamers.clone());
                view.clusters.push(RemoteCluster { name, is_gannet: seat.is_gannet, streamers });
            } else if state.settings.is_configured(name) {
                view.awaited.push(name.clone());
            }
        }
        self.view.send_if_modified(|known| std::mem::replace(known, view) != *known);
    }
}

impl State {
    fn outbound(&self) -> impl Iterator<Item = &Arc<Seat>> {
        self.remotes.values().flat_map(|remote| &remote.outbound)
    }

    fn linked(&self) -> impl Iterator<Item = &str> {
        self.outbound().map(|seat| seat.cluster.as_str())
    }

    fn check_cluster(&self, name: &str) -> Result<(), Fault> {
        let (settings, remote) = (&self.settings, self.remotes.get(name));
        let is_a_name = (1..=LONGEST_NAME).contains(&name.len())
            && !name.contains(|c: char| c.is_whitespace() || c.is_control());
        match () {
            () if self.is_closed => Err(Mishap::Dismissed.into()),
            () if name == settings.options.name => Err(Fault::BadName),
            () if settings.is_configured(name) || remote.is_some_and(|remote| remote.is_from_route) => Ok(()),
            () if !is_a_name => Err(Fault::BadName),
            () if remote.is_none() && self.remotes.len() >= MOST_CLUSTERS => {
                Err(Fault::TooMany(MOST_CLUSTERS, "clusters"))
            }
            () if settings.options.reject_unknown => Err(Fault::Unknown(name.into())),
            () => Ok(()),
        }
    }

    fn info(&self) -> Info {
        let Settings { info, streamer, .. } = &*self.settings;
        let others = self.neighbours.iter().filter_map(|peer| Some((peer, peer.gateway_url.clone()?)));
        let others = others.filter(|(_, url)| parse_url(url).is_some()).take(MOST_SERVERS - 1);
        let streamers = others.clone().filter(|(peer, _)| peer.is_gannet && peer.has_jetstream);
        let streamers = streamers.map(|(peer, url)| Streamer {
            id: peer.server_id.clone(),
            domain: peer.domain.clone(),
            url,
        });
        let mut gateway_urls: Vec<_> = others.map(|(_, url)| url).chain([info.gateway_url.clone()]).collect();
        gateway_urls.sort();
        gateway_urls.dedup();
        Info {
            gateway_urls,
            gannet_streamers: streamer.iter().cloned().chain(streamers).collect(),
            ..info.clone()
        }
    }

    /// Tells every peer if the change shows in this server's `INFO`.
    fn change_info(&mut self, change: impl FnOnce(&mut Self)) {
        let old = self.info();
        change(self);
        if let Some(line) = Some(self.info()).filter(|new| *new != old).map(|new| new.to_line()) {
            self.outbound().chain(&self.inbound).for_each(|seat| seat.gauge.send(&line));
        }
    }

    fn gossip(&self, name: &str, id_prefix: &str) -> Vec<u8> {
        let own = &self.settings.info;
        let gossip = Info {
            server_id: format!("{id_prefix}{}", own.server_id),
            server_name: own.server_name.clone(),
            gateway: name.into(),
            gateway_urls: self.remotes.get(name).map(|it| it.urls(name, &self.settings)).unwrap_or_default(),
            gateway_cmd: GOSSIP,
            ..Info::default()
        };
        gossip.to_line()
    }

    fn remind(&self, seat: &Seat) {
        self.linked()
            .filter(|name| *name != seat.cluster)
            .for_each(|name| seat.gauge.send(&self.gossip(name, "")));
    }
}
