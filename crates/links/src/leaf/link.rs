//! A leaf link after its handshake: its control lines, and the changes of rules that end it.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gannet_config::{Compression, Options, Permissions};
use gannet_reason::Topic;
use gannet_router::{Control, LeafLink, LeafPass, LeafRole, LeafTerms, LinkEnd, LinkError, LinkPeer};
use gannet_tls::Role;
use gannet_transport::s2::Accord;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::fault::Fault;
use super::lines::Info;
use super::remote::Remote;
use super::report::{LeafEvent, LeafFacts};
use super::station::{Member, Phase, Station, domain};
use super::terms;
use crate::Vitals;
use crate::node::WITH_TRACES;
use crate::plumbing::{Carrier, Mishap, Pulse, Stream, Timing, pump};

/// What a handshake in either role has come to.
pub(super) struct Handshake {
    pub facts: LeafFacts,
    pub pass: LeafPass,
    pub permissions: Permissions,
    pub accord: Accord,
    /// The setting that `accord` came from.
    pub compression: Compression,
    pub takes_headers: bool,
    pub proto: u8,
    pub is_gannet: bool,
    pub origin: Origin,
}

/// Which side has made the connection.
pub(super) enum Origin {
    Dialled(Arc<Remote>),
    /// With the station's bulletins since the welcome.
    Accepted(watch::Receiver<Vec<u8>>),
}

pub(super) struct Link<'a> {
    carrier: Traffic<'a>,
    rules: Rules<'a>,
    seat: Seat<'a>,
    origin: Origin,
}

/// Takes the link off the list however its task ends.
struct Seat<'a> {
    station: &'a Station,
    member: Arc<Member>,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.station.members.send_modify(|members| drop(members.remove(&self.member.facts.id)));
    }
}

impl fmt::Display for LeafFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_websocket { "lid_ws" } else { "lid" };
        write!(f, "{} - {kind}:{} - {:?}", self.address, self.id, self.name)
    }
}

impl<'a> Link<'a> {
    pub fn new(station: &'a Station, stream: Stream, handshake: Handshake) -> Self {
        let Handshake { facts, pass, permissions, accord, compression, origin, .. } = handshake;
        let remote = match &origin {
            Origin::Dialled(remote) => Some(remote.clone()),
            Origin::Accepted(_) => None,
        };
        let (facts, options, limits) = (Arc::new(facts), station.router.options(), limits(&pass));
        let [max_payload, max_subscriptions] = limits;
        let peer = LinkPeer {
            address: facts.address,
            name: &facts.name,
            id: &facts.server_id,
            takes_headers: handshake.takes_headers && !options.no_header_support,
            takes_traces: handshake.proto >= WITH_TRACES,
            is_gannet: handshake.is_gannet,
        };
        let terms = LeafTerms {
            id: facts.id,
            account: pass.account().clone(),
            role: if facts.is_spoke { LeafRole::Spoke } else { LeafRole::Hub },
            cluster: facts.cluster.clone(),
            is_isolated: facts.is_isolated,
            permissions,
            passes_jetstream: passes_jetstream(&options, &facts.account),
            max_payload,
            max_subscriptions,
        };
        let end = station.router.leaf_link(stream.into_socket(), &peer, terms);
        let (gauge, vitals) = (end.conduit().gauge().clone(), Arc::new(Mutex::new(Vitals::new())));
        let member = Arc::new(Member { facts: facts.clone(), gauge, vitals, expulsion: Mutex::default() });
        station.members.send_modify(|members| drop(members.insert(facts.id, member.clone())));
        // Each of these may have come about while the handshake ended.
        station.expel_twins(&facts);
        station.check_not_mutual(&facts).unwrap_or_else(|fault| member.expel(fault));
        match *station.phase.borrow() {
            Phase::Open => {}
            Phase::LameDuck if facts.has_dialled() => {}
            _ => member.expel(Fault::Shutdown),
        }
        Self {
            carrier: Traffic { station, end, facts: facts.clone(), remote: remote.clone(), last_error: None },
            rules: Rules {
                station,
                member: member.clone(),
                pass,
                limits,
                options,
                accord,
                compression,
                remote,
            },
            seat: Seat { station, member },
            origin,
        }
    }

    pub fn facts(&self) -> &Arc<LeafFacts> {
        &self.seat.member.facts
    }

    /// Carries the link until it ends, and says why it has.
    pub async fn serve(self) -> Fault {
        let Self { mut carrier, mut rules, seat, origin } = self;
        let (station, member) = (seat.station, seat.member.clone());
        let (facts, pulse) = (&member.facts, Pulse::new(member.vitals.clone(), rules.accord.clone(), 0));
        announce(&rules.options, facts);
        station.emit(LeafEvent::Connected(member.report()));
        let max_pending = rules.options.max_pending;
        let fault = tokio::select! {
            biased;
            Err(fault) = rules.enforce() => fault,
            Some(never) = pass_on(origin, &member) => match never {},
            fault = pump(&mut carrier, pulse, max_pending) => fault,
        };
        let fault = match fault {
            Fault::Link(Mishap::Dismissed) => member.expulsion.lock().take().unwrap_or(Fault::Shutdown),
            Fault::Link(Mishap::Closed | Mishap::Io(_)) => carrier.last_error.take().unwrap_or(fault),
            fault => fault,
        };
        note_end(station, &member, &fault);
        if let Some(line) = fault.wire_line() {
            member.gauge.send(line.as_bytes());
        }
        let conduit = carrier.end.into_conduit();
        drop(rules);
        // A shutdown waits for the seats, and so for what is pending. Any other end is news at once.
        let _seat = matches!(fault, Fault::Shutdown).then_some(seat);
        // Only now, since whoever hears of it counts the links that are left.
        station.emit(LeafEvent::Disconnected(member.report(), fault.reason()));
        conduit.close().await;
        fault
    }
}

/// Sends a leaf that has called each new bulletin.
async fn pass_on(origin: Origin, member: &Member) -> Option<Infallible> {
    let Origin::Accepted(mut bulletin) = origin else { return None };
    loop {
        bulletin.changed().await.ok()?;
        member.gauge.send(&bulletin.borrow_and_update());
    }
}

fn limits(pass: &LeafPass) -> [Option<usize>; 2] {
    [pass.max_payload(), pass.max_subscriptions()]
}

/// Such an account uses the JetStream at the other end by its plain subjects.
fn passes_jetstream(options: &Options, account: &str) -> bool {
    options.default_js_domain.get(account).is_some_and(String::is_empty)
}

fn announce(options: &Options, facts: &LeafFacts) {
    let (account, name, ours, theirs) = (&facts.account, &facts.name, domain(options), &facts.domain);
    log::info!("{facts} - Leafnode connection created for account: {account}");
    if ours != theirs {
        log::info!("{facts} - JetStream using domains: local {ours:?}, remote {theirs:?}");
    } else if options.jetstream.is_some() && options.system_account_name() == Some(account) {
        log::warn!(
            "JetStream is not extended over the leaf connection to {name:?}, though it shares the system \
             account and the domain {ours:?}: each side keeps its own streams. Give each side its own \
             jetstream domain, or on a server without JetStream set default_js_domain"
        );
    }
}

fn note_end(station: &Station, member: &Member, fault: &Fault) {
    let (facts, refusals) = (&member.facts, station.router.refusals());
    match fault {
        Fault::Link(mishap) if mishap.is_slow() => _ = station.slow_links.fetch_add(1, Relaxed),
        Fault::Link(mishap) if mishap.is_stale() => _ = station.stale_links.fetch_add(1, Relaxed),
        _ => {}
    }
    let level = if fault.is_routine() { log::Level::Info } else { log::Level::Warn };
    log::log!(level, "{facts} - Leafnode connection closed: {fault}");
    if !fault.is_routine() {
        refusals.note_fault(Topic::Leaf, fault, facts);
    }
    if !fault.is_own_choice() {
        refusals.note_break(
            Topic::Leaf,
            &format_args!("{:?} in account {}", facts.name, facts.account),
            fault,
        );
    }
}

/// The frames that come in.
struct Traffic<'a> {
    station: &'a Station,
    end: LeafLink,
    facts: Arc<LeafFacts>,
    remote: Option<Arc<Remote>>,
    /// nats-server keeps a link after some of its errors. This one explains an end that follows soon.
    last_error: Option<Fault>,
}

impl Carrier for Traffic<'_> {
    type End = LeafLink;
    type Fault = Fault;

    fn end(&mut self) -> &mut LeafLink {
        &mut self.end
    }

    fn timing(&self) -> Timing {
        let options = self.station.router.options();
        Timing::new(&options.leafnodes.upkeep, &options)
    }

    fn handle_input(&mut self, mut input: &[u8], pulse: &mut Pulse) -> Result<usize, Fault> {
        loop {
            match self.end.handle_frames(&mut input) {
                Ok(None) => return Ok(input.len()),
                Ok(Some(Control::Ping)) => self.end.conduit().gauge().send(b"PONG\r\n"),
                Ok(Some(Control::Pong)) => pulse.pong(),
                Ok(Some(Control::Info(json))) => self.handle_info(json)?,
                Ok(Some(Control::Error(text))) => self.handle_error(Mishap::reported(text).into())?,
                Err(LinkError::Loop) => return Err(Fault::Loop(self.facts.account.clone())),
                Err(error) => return Err(Fault::Frames(error)),
            }
        }
    }

    fn pinged(&mut self) {
        self.last_error = None;
    }
}

impl Traffic<'_> {
    /// Only a server that this one has dialled is believed.
    fn handle_info(&mut self, json: &[u8]) -> Result<(), Fault> {
        let info = Info::parse(json).ok_or(Mishap::Expected("JSON after INFO"))?;
        let Some(remote) = &self.remote else { return Ok(()) };
        remote.discover(&info);
        if info.import.is_some() || info.export.is_some() {
            self.end.set_permissions(terms::of_hub(
                &remote.settings().options,
                &self.facts.remote_account,
                &info,
            ));
        }
        Ok(())
    }

    fn handle_error(&mut self, fault: Fault) -> Result<(), Fault> {
        if fault.is_reported_loop() {
            return Err(fault);
        }
        self.station.complaints.report(&self.facts, &fault);
        self.last_error = Some(fault);
        Ok(())
    }
}

/// What the link was made under.
struct Rules<'a> {
    station: &'a Station,
    member: Arc<Member>,
    pass: LeafPass,
    limits: [Option<usize>; 2],
    options: Arc<Options>,
    accord: Accord,
    compression: Compression,
    remote: Option<Arc<Remote>>,
}

impl Rules<'_> {
    /// Returns when a reload, an operator or the clock no longer allows the link as it is. What the peer has
    /// been told, or has been refused, changes only with a new link.
    async fn enforce(&mut self) -> Result<Infallible, Fault> {
        let (mut news, granted) =
            (self.station.news.subscribe(), self.member.facts.identity.as_deref().map(terms::of_user));
        loop {
            self.check_settings()?;
            tokio::select! {
                _ = news.changed() => {}
                () = self.pass.summoned() => self.pass.review().await?,
            }
            if self.pass.identity().map(|identity| terms::of_user(identity)) != granted {
                return Err(Fault::Outdated("the user's permissions"));
            } else if limits(&self.pass) != self.limits {
                return Err(Fault::Outdated("its limits"));
            }
        }
    }

    fn check_settings(&mut self) -> Result<(), Fault> {
        let (router, facts) = (&self.station.router, &self.member.facts);
        let (options, settings) = (router.options(), self.remote.as_ref().map(|remote| remote.settings()));
        let own_tls = router.keyring().get(Role::Leaf).filter(|_| facts.has_dialled() || !facts.is_websocket);
        let mut blocks = own_tls.iter().chain(settings.iter().map(|settings| &settings.tls));
        if self.remote.as_ref().is_some_and(|remote| remote.is_retired()) {
            return Err(Fault::Retired);
        } else if facts.tls.is_none() && own_tls.is_some() && !facts.has_dialled() {
            return Err(Fault::NotEncrypted);
        } else if facts.tls.as_ref().is_some_and(|peer| blocks.any(|tls| !tls.admits(peer))) {
            return Err(Fault::NotPinned);
        } else if options.leafnodes.isolate != self.options.leafnodes.isolate {
            return Err(Fault::Outdated("isolate"));
        }
        let of_listener = options.leafnodes.listener.as_ref().map(|listener| &listener.compression);
        let compression = settings.as_ref().map(|settings| &settings.options.compression).or(of_listener);
        if let Some(new) = compression.filter(|new| **new != self.compression) {
            self.compression = new.clone();
            self.accord.retune(new).then_some(()).ok_or(Fault::Outdated("compression"))?;
            self.member.vitals.lock().compression = self.accord.name();
        }
        Ok(())
    }
}
