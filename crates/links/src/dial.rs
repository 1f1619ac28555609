//! Connections that this server opens: to its configured routes, to peers that it has heard of, and
//! lanes and side channels to peers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gannet_config::{Address, RouteUrl, User};
use gannet_transport::s2::Accord;
use gannet_wire::route::{Connect, Info};

use crate::configured::{Reached, Ticket};
use crate::fault::Fault;
use crate::greeting::{agree, check_peer, own_info, read_info};
use crate::member::{Admitted, Arrival, Member};
use crate::node::Node;
use crate::pass::Pass;
use crate::plumbing::{Backoff, Failures, Mishap, Stream, connect, in_time, resolve};
use crate::pool::Layout;
use crate::route::Route;
use crate::side::SideChannel;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_WITH_BACKOFF: Duration = Duration::from_secs(30);
/// When nats-server and gannet dial each other at once, each may close the other's connection.
const CROSSED_ATTEMPTS: u32 = 5;

/// A peer that no configured route is known to lead to.
pub(crate) struct Lead {
    pub server_id: String,
    pub address: Address,
    /// There was a route to it until now.
    pub is_lost: bool,
}

/// The attempts to reach one URL.
struct Dialler<'a> {
    node: &'a Arc<Node>,
    url: &'a RouteUrl,
    /// If it is a configured route.
    ticket: Option<Ticket>,
    /// Addresses behind its name that turned out to be this server's.
    own_addresses: Vec<SocketAddr>,
    backoff: Backoff,
    failures: Failures,
}

/// A connection whose other end has said who it is.
struct Call {
    stream: Stream,
    address: SocketAddr,
    info: Info,
    pass: Pass,
    accord: Accord,
}

enum Outcome {
    Route(Box<Admitted>),
    /// Another connection to this server is a route, or about to be.
    Known(String),
    /// Of its addresses this one is this server's, and others are left to try.
    PartlyMyself,
    Myself,
}

/// Keeps a route to whichever server answers at the configured URL, unless that is this one, until a
/// reload takes the URL away.
pub(crate) async fn keep_configured(node: Arc<Node>, ticket: Ticket, url: RouteUrl) {
    let mut dialler = Dialler::new(&node, &url, Some(ticket));
    while node.members.is_configured(ticket) {
        let began = Instant::now();
        match dialler.attempt().await {
            Ok(Outcome::Myself) => return node.members.note_reached(ticket, Reached::Myself),
            Ok(Outcome::PartlyMyself) => continue,
            Ok(Outcome::Route(admitted)) => Route::serve(node.clone(), *admitted).await,
            Ok(Outcome::Known(id)) => {
                let mut view = node.members.view();
                _ = view.wait_for(|view| view.peers.iter().all(|peer| peer.server_id != id)).await;
            }
            Err(Fault::Shutdown) => return,
            Err(fault) => {
                dialler.report(&fault);
                dialler.wait().await;
                continue;
            }
        }
        // A route that ends as soon as it is made is not tried again at full speed.
        if began.elapsed() > LONGEST_PAUSE {
            dialler = Dialler::new(&node, dialler.url, Some(ticket));
        }
        dialler.failures.is_reconnect = true;
        dialler.wait().await;
    }
}

/// Dials a peer as often as `connect_retries` allows, and serves the route.
pub(crate) async fn follow(node: Arc<Node>, lead: Lead) {
    let url = RouteUrl { address: lead.address, login: node.settings().usual_login() };
    let mut dialler = Dialler::new(&node, &url, None);
    dialler.failures.is_reconnect = lead.is_lost;
    if lead.is_lost {
        dialler.wait().await;
    }
    let (mut crossings, mut route) = (0, None);
    while route.is_none() && !node.members.has(&lead.server_id) {
        match dialler.attempt().await {
            Ok(Outcome::Route(admitted)) => route = Some(admitted),
            Ok(Outcome::Known(_) | Outcome::PartlyMyself) | Err(Fault::Link(Mishap::Closed))
                if crossings < CROSSED_ATTEMPTS =>
            {
                crossings += 1;
                dialler.wait().await;
            }
            Ok(_) | Err(Fault::Shutdown) => break,
            Err(fault) => {
                dialler.report(&fault);
                if dialler.failures.count > node.settings().options.connect_retries {
                    break;
                }
                dialler.backoff.at_least(LONGEST_PAUSE);
                dialler.wait().await;
            }
        }
    }
    node.members.drop_lead(&lead.server_id);
    if let Some(admitted) = route {
        Route::serve(node.clone(), *admitted).await;
    }
}

/// Keeps one of the further connections of a route that this server has dialled. It is dropped with the route.
pub(crate) async fn keep_lane(node: Arc<Node>, route: Arc<Member>, lane: usize) {
    let url = RouteUrl { address: route.listener.clone(), login: User::default() };
    let mut dialler = Dialler::new(&node, &url, None);
    while !node.members.is_closed() {
        match open_lane(&node, &route, lane).await {
            Ok(admitted) => {
                let began = Instant::now();
                Route::serve_lane(node.clone(), admitted).await;
                if began.elapsed() > LONGEST_PAUSE {
                    dialler = Dialler::new(&node, &url, None);
                }
            }
            // Most likely the route is ending, which this server has not noticed yet.
            Err(fault) if dialler.failures.count == 0 => {
                log::debug!("{url} - A further route connection failed: {fault}");
                dialler.failures.count = 1;
            }
            Err(fault) => dialler.report(&fault),
        }
        dialler.wait().await;
    }
}

async fn open_lane(node: &Node, route: &Member, lane: usize) -> Result<Admitted, Fault> {
    let (Call { mut stream, address, info, pass, accord }, url) = call_again(node, route).await?;
    let layout = route.layout.clone();
    let connect =
        Connect { gannet_pool: layout.to_wire(), gannet_lane: Some(lane), ..node.connect(&url.login) };
    in_time(pass.settings.patience(), log_in(node, &mut stream, &connect, &accord)).await?;
    let arrival = Arrival { stream, address, info, dialled: Some(url), pass, accord, layout, lane };
    node.members.admit(node, arrival).map_err(|(fault, _)| fault)
}

pub(crate) async fn side_channel(node: &Arc<Node>, server_id: &str) -> Result<SideChannel, Fault> {
    let member = node.members.gannet(server_id).ok_or(Fault::NoRoute)?;
    let (Call { mut stream, pass, .. }, url) = call_again(node, &member).await?;
    let connect = Connect { gannet_side_channel: true, ..node.connect(&url.login) };
    stream.send(&connect.to_line()).await?;
    in_time(pass.settings.patience(), stream.expect("+OK", |_| Some(()))).await?;
    Ok(pass.into_side_channel(node.clone(), stream))
}

/// Finds a peer that there is a route to. Gives the first failure if it is at none of its addresses.
async fn call_again(node: &Node, member: &Member) -> Result<(Call, RouteUrl), Fault> {
    let (settings, server_id, mut failure) = (node.settings(), &member.info.server_id, None);
    for address in node.members.addresses_of(member) {
        // A peer that dialled may be known by no name but those that its route has proved.
        let names = [settings.names_for(&address.host), member.proved_names.clone()].concat();
        let steps = async { call(node, &resolve(&address).await?, &names).await };
        match in_time(settings.patience(), steps).await {
            Ok(call) if call.info.server_id == *server_id => {
                return Ok((
                    call,
                    RouteUrl { login: node.members.login_for(node, server_id, &address), address },
                ));
            }
            outcome => failure = failure.or(outcome.err()),
        }
    }
    Err(failure.unwrap_or(Fault::NoRoute))
}

/// Connects to the first address that lets it, and reads the `INFO` there. With TLS, the certificate
/// there must have one of `names`.
async fn call(node: &Node, addresses: &[SocketAddr], names: &[String]) -> Result<Call, Fault> {
    let settings = node.settings();
    let (mut stream, address) = connect(addresses, settings.patience()).await?;
    let peer = match &settings.gate.tls {
        Some(tls) => Some(stream.connect_tls(tls, names).await?),
        None => None,
    };
    let (pass, asked) = (Pass { settings, peer, login: None }, Instant::now());
    let info = read_info(&mut stream).await?;
    Ok(Call { stream, address, accord: agree(&pass, &info, asked)?, info, pass })
}

/// Logs in as a route, and waits to be welcome.
async fn log_in(node: &Node, stream: &mut Stream, connect: &Connect, accord: &Accord) -> Result<(), Fault> {
    let (mut lines, info) = (connect.to_line(), own_info(node, accord.announced()));
    if accord.is_on() {
        // nats-server loses whatever comes behind this INFO before it has answered. A refusal is still plain.
        stream.send(&[std::mem::take(&mut lines), info.clone()].concat()).await?;
        stream.await_welcome().await?;
        stream.compress(accord);
        read_info(stream).await?;
    }
    stream.send(&[lines, info, b"PING\r\n".into()].concat()).await?;
    Ok(stream.await_welcome().await?)
}

impl<'a> Dialler<'a> {
    fn new(node: &'a Arc<Node>, url: &'a RouteUrl, ticket: Option<Ticket>) -> Self {
        let (own_addresses, failures) = Default::default();
        Self { node, url, ticket, own_addresses, backoff: Backoff::new(FIRST_PAUSE), failures }
    }

    async fn attempt(&mut self) -> Result<Outcome, Fault> {
        if self.node.members.is_closed() {
            return Err(Fault::Shutdown);
        }
        in_time(self.node.settings().patience(), self.shake_hands()).await
    }

    async fn shake_hands(&mut self) -> Result<Outcome, Fault> {
        let (node, mut addresses) = (self.node, resolve(&self.url.address).await?);
        addresses.retain(|address| !self.own_addresses.contains(address));
        // `localhost` stands for one machine, though this server may listen on only one of its addresses.
        let is_own_loopback = self.own_addresses.iter().any(|address| address.ip().is_loopback())
            && addresses.iter().all(|address| address.ip() == std::net::Ipv6Addr::LOCALHOST);
        if is_own_loopback || (addresses.is_empty() && !self.own_addresses.is_empty()) {
            return Ok(Outcome::Myself);
        }
        let names = node.settings().names_for(&self.url.address.host);
        let Call { mut stream, address, info, pass, accord } = call(node, &addresses, &names).await?;
        if info.server_id == node.router.server_id() {
            self.own_addresses.push(address);
            return Ok(Outcome::PartlyMyself);
        }
        check_peer(node, &info)?;
        // A peer whose name is made up takes this one's when it reads the CONNECT.
        match node.members.agree_on_cluster(&info.cluster, info.cluster_dynamic) {
            Err(fault) if !info.cluster_dynamic => return Err(fault),
            _ => {}
        }
        let id = info.server_id.clone();
        if let Some(ticket) = self.ticket {
            node.members.note_reached(ticket, Reached::Peer(id.clone()));
        }
        let Some(_claim) = node.members.claim(&id) else { return Ok(Outcome::Known(id)) };
        let layout = Layout::choose(&pass.settings, &info);
        let connect = Connect { gannet_pool: layout.to_wire(), ..node.connect(&self.url.login) };
        let welcome = log_in(node, &mut stream, &connect, &accord).await;
        let arrival = |stream| Arrival {
            stream,
            address,
            info,
            dialled: Some(self.url.clone()),
            pass,
            accord,
            layout,
            lane: 0,
        };
        match welcome.and_then(|()| node.members.admit(node, arrival(stream)).map_err(|(fault, _)| fault)) {
            Ok(admitted) => Ok(Outcome::Route(Box::new(admitted))),
            Err(Fault::Duplicate) => Ok(Outcome::Known(id)),
            // nats-server closes a duplicate without a word.
            Err(Fault::Link(Mishap::Closed | Mishap::Io(_))) if node.members.has(&id) => {
                Ok(Outcome::Known(id))
            }
            Err(fault) => Err(fault),
        }
    }

    fn report(&mut self, fault: &Fault) {
        let level = self.failures.note(&fault.to_string(), &self.node.router.options().log);
        let (attempt, url) = (self.failures.count, self.url);
        log::log!(level, "Error trying to connect to route (attempt {attempt}): {url}: {fault}");
    }

    async fn wait(&mut self) {
        let backs_off = self.node.settings().options.connect_backoff;
        self.backoff.wait(if backs_off { LONGEST_PAUSE_WITH_BACKOFF } else { LONGEST_PAUSE }).await;
    }
}
