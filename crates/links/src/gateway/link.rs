//! A gateway link after its handshake. The router handles messages and interest, and leaves the rest to this.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use gannet_config::User;
use gannet_reason::Topic;
use gannet_router::{Control, GatewayTerms, LinkEnd, LinkGauge, LinkPeer};
use gannet_tls::Peer;
use gannet_transport::s2::Accord;
use parking_lot::Mutex;

use super::fault::Fault;
use super::hello::{GOSSIP, Info};
use super::remote::Target;
use super::settings::Settings;
use super::{GatewayReport, Node};
use crate::node::WITH_TRACES;
use crate::plumbing::{Carrier, Mishap, Pulse, Stream, Timing, cut, pump};
use crate::{SideChannel, Vitals};

/// What a peer has shown of itself. It is judged at the handshake, and again after each reload.
pub(super) struct Badge {
    /// The settings that it was last judged by.
    pub settings: Arc<Settings>,
    pub cluster: String,
    pub peer: Option<Peer>,
    /// `None` if this server dialled.
    pub login: Option<User>,
}

impl Badge {
    pub async fn check(&self, node: &Node) -> Result<(), Fault> {
        match &self.login {
            Some(login) => self.settings.gate.check(self.peer.as_ref(), Some(login)).await?,
            None => self.settings.gate_to(&self.cluster).check(self.peer.as_ref(), None).await?,
        }
        node.directory.check_cluster(&self.cluster)
    }

    pub fn into_side_channel(self, node: Arc<Node>, stream: Stream) -> SideChannel {
        SideChannel::new(stream, async move { io::Error::other(self.revocation(&node).await) })
    }

    /// Returns when a reload has brought settings that refuse this peer.
    async fn revocation(mut self, node: &Node) -> Fault {
        let mut reloads = node.settings.subscribe();
        loop {
            let changed = reloads.wait_for(|settings| !Arc::ptr_eq(settings, &self.settings)).await;
            let new = changed.map(|settings| settings.clone()).expect("the node outlives this");
            if std::mem::replace(&mut self.settings, new).streamer != self.settings.streamer {
                return Fault::NewJetStream;
            }
            if let Err(fault) = self.check(node).await {
                return fault;
            }
        }
    }
}

/// A connection whose handshake is over.
pub(super) struct Arrival {
    pub stream: Stream,
    pub address: SocketAddr,
    /// What the peer has said of itself, and what it was told.
    pub info: Info,
    pub sent: Info,
    pub badge: Badge,
    pub dialled: Option<Target>,
}

/// A link as the directory knows it.
pub(super) struct Seat {
    pub cluster: String,
    /// `None` if it is inbound.
    pub dialled: Option<Target>,
    pub is_gannet: bool,
    pub gauge: LinkGauge,
    server_id: String,
    server_name: String,
    address: SocketAddr,
    tls: Option<Peer>,
    vitals: Arc<Mutex<Vitals>>,
}

impl Seat {
    pub fn report(&self, is_configured: bool) -> GatewayReport {
        GatewayReport {
            cluster: self.cluster.clone(),
            server_id: self.server_id.clone(),
            server_name: self.server_name.clone(),
            address: self.address,
            is_configured,
            tls: self.tls.clone(),
            vitals: *self.vitals.lock(),
            gauge: self.gauge.clone(),
        }
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = if self.dialled.is_some() { "outbound" } else { "inbound" };
        write!(f, "{:?} (server {:?}, {way})", self.cluster, self.server_name)
    }
}

/// Gives the seat up however the task ends.
struct Occupancy<'a> {
    node: &'a Node,
    seat: Arc<Seat>,
}

impl Drop for Occupancy<'_> {
    fn drop(&mut self) {
        self.node.directory.remove(&self.seat);
    }
}

struct Link<'a, E> {
    end: E,
    place: Occupancy<'a>,
    is_foreign_jetstream: bool,
}

/// Carries the link until it ends.
pub(super) async fn serve(node: &Node, Arrival { stream, address, info, sent, badge, dialled }: Arrival) {
    let _running = node.running.subscribe();
    let peer = LinkPeer {
        address,
        name: &info.server_name,
        id: &info.server_id,
        takes_headers: info.headers && sent.headers,
        takes_traces: info.proto >= WITH_TRACES,
        is_gannet: info.is_gannet(),
    };
    let is_foreign_jetstream = badge.settings.is_foreign_jetstream(&info);
    let terms = GatewayTerms { own_name: &sent.gateway, remote_name: &badge.cluster, is_foreign_jetstream };
    let (is_outbound, socket) = (dialled.is_some(), stream.into_socket());
    let seat = |gauge: &LinkGauge| Seat {
        cluster: badge.cluster.clone(),
        dialled,
        is_gannet: info.is_gannet(),
        gauge: gauge.clone(),
        server_id: cut(&info.server_id),
        server_name: cut(&info.server_name),
        address,
        tls: badge.peer.clone(),
        vitals: Arc::new(Mutex::new(Vitals::new())),
    };
    if is_outbound {
        let end = node.router.outbound_gateway(socket, &peer, &terms);
        let place = Occupancy { node, seat: Arc::new(seat(end.conduit().gauge())) };
        Link { end, place, is_foreign_jetstream }.run(badge, info, sent).await
    } else {
        let end = node.router.inbound_gateway(socket, &peer, &terms);
        let place = Occupancy { node, seat: Arc::new(seat(end.conduit().gauge())) };
        Link { end, place, is_foreign_jetstream }.run(badge, info, sent).await
    }
}

impl<E: LinkEnd> Link<'_, E> {
    async fn run(mut self, badge: Badge, info: Info, sent: Info) {
        let (node, seat) = (self.place.node, self.place.seat.clone());
        let label = format!("{} - gid:{}", seat.address, seat.gauge.stats().rid);
        let fault = match node.directory.admit(&seat, &info, &sent) {
            Ok(()) => {
                let is_outbound = seat.dialled.is_some();
                let way = if is_outbound {
                    "Outbound gateway connection to"
                } else {
                    "Inbound gateway connection from"
                };
                log::info!(
                    "{label} - {way} {:?} ({}) registered",
                    seat.cluster,
                    seat.server_id.escape_debug()
                );
                // A login ends in a PING.
                let pulse = Pulse::new(seat.vitals.clone(), Accord::default(), is_outbound.into());
                tokio::select! {
                    biased;
                    fault = pump(&mut self, pulse, node.max_pending) => fault,
                    fault = badge.revocation(node) => fault,
                }
            }
            Err(fault) => fault,
        };
        let Self { end, place, .. } = self;
        let conduit = end.into_conduit();
        drop(place);
        if let Fault::Link(mishap) = &fault {
            node.slow_links.fetch_add(mishap.is_slow().into(), Relaxed);
            node.stale_links.fetch_add(mishap.is_stale().into(), Relaxed);
        }
        if !matches!(fault, Fault::Link(Mishap::Dismissed) | Fault::Unknown(_) | Fault::NewJetStream) {
            node.router.refusals().note_break(Topic::Gateway, &seat, &fault);
        }
        if fault.is_routine() {
            log::info!("{label} - {seat} - Gateway connection closed: {fault}");
        } else {
            node.router.refusals().note_fault(Topic::Gateway, &fault, &seat);
            log::warn!("{label} - {seat} - Gateway connection closed: {fault}");
        }
        seat.gauge.send(fault.wire_line(&sent.gateway).as_bytes());
        conduit.close().await;
    }

    fn handle_info(&self, json: &[u8]) -> Result<(), Fault> {
        let Occupancy { node, seat } = &self.place;
        let info = Info::parse(json).ok_or(Mishap::Expected("JSON after INFO"))?;
        match info.gateway_cmd {
            GOSSIP => node.directory.hear_of(&info.gateway, &info.gateway_urls, false),
            0 if info.gateway != seat.cluster => {
                return Err(Fault::WrongName { wanted: seat.cluster.clone(), found: cut(&info.gateway) });
            }
            0 if node.settings().is_foreign_jetstream(&info) != self.is_foreign_jetstream => {
                return Err(Fault::NewJetStream);
            }
            0 => node.directory.note_news(seat, &info),
            _ => {}
        }
        Ok(())
    }
}

impl<E: LinkEnd> Carrier for Link<'_, E> {
    type End = E;
    type Fault = Fault;

    fn end(&mut self) -> &mut E {
        &mut self.end
    }

    fn timing(&self) -> Timing {
        self.place.node.settings.borrow().timing
    }

    fn handle_input(&mut self, mut input: &[u8], pulse: &mut Pulse) -> Result<usize, Fault> {
        while let Some(control) = self.end.handle_frames(&mut input)? {
            match control {
                Control::Ping => self.place.seat.gauge.send(b"PONG\r\n"),
                Control::Pong => pulse.pong(),
                Control::Info(json) => self.handle_info(json)?,
                Control::Error(text) => return Err(Mishap::reported(text).into()),
            }
        }
        Ok(input.len())
    }

    fn pinged(&mut self) {
        let Occupancy { node, seat } = &self.place;
        if seat.dialled.is_none() {
            node.directory.remind(seat);
        }
    }
}
