//! Connections that this server opens: one link to each other cluster, and side channels.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use gannet_reason::Topic;
use tokio::time::{Instant, sleep};

use super::Node;
use super::directory::Lead;
use super::fault::Fault;
use super::hello::{Connect, Info};
use super::link::{self, Arrival, Badge};
use super::remote::Target;
use crate::SideChannel;
use crate::plumbing::{Backoff, Failures, Mishap, Stream, cut, dial, in_time, names_for};

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_WITH_BACKOFF: Duration = Duration::from_secs(30);

/// A connection to a server of the wanted cluster, which has not been given the login yet.
struct Call {
    stream: Stream,
    address: SocketAddr,
    info: Info,
    badge: Badge,
}

/// Keeps a link to any one server of the cluster, for as long as the directory wants one.
pub(super) async fn keep_linked(node: Arc<Node>, (name, news): Lead) {
    let (mut failures, mut backoff) = (Failures::default(), Backoff::new(SHORTEST_PAUSE));
    let has_given_up = |failures: &Failures| failures.count > node.settings().options.connect_retries;
    while let Some(targets) = node.directory.next_targets(&name, has_given_up(&failures)) {
        match attempt(&node, &name, targets).await {
            Ok(arrival) => {
                let began = Instant::now();
                link::serve(&node, arrival).await;
                failures = Failures::default();
                failures.is_reconnect = true;
                // A link that ends as soon as it is made is not tried again at full speed.
                if began.elapsed() > LONGEST_PAUSE {
                    backoff = Backoff::new(SHORTEST_PAUSE);
                }
            }
            Err(faults) => report(&node, &name, &mut failures, faults),
        }
        let settings = node.settings();
        // `connect_retries` counts attempts that are about a second apart.
        if failures.count > 0 && !settings.is_configured(&name) {
            backoff.at_least(LONGEST_PAUSE);
        }
        let longest =
            if settings.options.connect_backoff { LONGEST_PAUSE_WITH_BACKOFF } else { LONGEST_PAUSE };
        let woken = async { tokio::join!(sleep(SHORTEST_PAUSE), news.notified()) };
        tokio::select! {
            () = backoff.wait(longest) => {}
            _ = woken => {}
        }
    }
}

/// Tries all in random order, which spreads this cluster's links over the other's servers.
async fn attempt(node: &Node, name: &str, mut targets: Vec<Target>) -> Result<Arrival, Vec<(Target, Fault)>> {
    fastrand::shuffle(&mut targets);
    let mut faults = Vec::new();
    for target in &targets {
        match log_in(node, name, target, &targets).await {
            Ok(arrival) => return Ok(arrival),
            Err(fault) => faults.push((target.clone(), fault)),
        }
    }
    Err(faults)
}

/// One line for the attempt: a refusal if there was one, and for the same faults always the same line.
fn report(node: &Node, name: &str, failures: &mut Failures, faults: Vec<(Target, Fault)>) {
    let rank = |(target, fault): &(Target, Fault)| (fault.is_routine(), target.address.to_string());
    let Some((Target { address, .. }, fault)) = faults.into_iter().min_by_key(rank) else {
        failures.count = failures.count.saturating_add(1);
        return;
    };
    let (level, attempt) = (failures.note(&fault.to_string(), &node.router.options().log), failures.count);
    let line = if node.settings().is_configured(name) {
        format!("Error connecting to explicit gateway {name:?} at {address} (attempt {attempt}): {fault}")
    } else {
        format!("Error connecting to implicit gateway {name:?} at {address} (attempt {attempt}): {fault}")
    };
    log::log!(level, "{line}");
    let cause = if fault.is_routine() { line } else { fault.to_string() };
    node.router.refusals().note_fault(Topic::Gateway, &cause, &format_args!("{name:?} at {address}"));
    node.directory.note_failure(name, attempt, &fault);
}

async fn log_in(node: &Node, name: &str, target: &Target, all: &[Target]) -> Result<Arrival, Fault> {
    let call = call(node, name, target, all).await?;
    let (sent, connect) = (node.directory.info(), call.connect(target));
    let Call { mut stream, address, info, badge } = call;
    in_time(badge.settings.options.login_timeout, async {
        stream.send(&[connect.to_line(), sent.to_line(), b"PING\r\n".into()].concat()).await?;
        stream.await_welcome().await
    })
    .await?;
    Ok(Arrival { stream, address, info, sent, badge, dialled: Some(target.clone()) })
}

pub(super) async fn side_channel(node: &Arc<Node>, server_id: &str) -> Result<SideChannel, Fault> {
    let (name, targets) = node.directory.targets_of(server_id).ok_or(Fault::NoStreamer)?;
    let mut first_fault = None;
    for target in &targets {
        let opening = async {
            let call = call(node, &name, target, &targets).await?;
            if call.info.server_id != server_id {
                return Err(Fault::NoStreamer);
            }
            let connect = Connect { gannet_side_channel: true, ..call.connect(target) };
            let Call { mut stream, badge, .. } = call;
            in_time::<_, Mishap>(badge.settings.options.login_timeout, async {
                stream.send(&connect.to_line()).await?;
                stream.expect("+OK", |_| Some(())).await
            })
            .await?;
            Ok(badge.into_side_channel(node.clone(), stream))
        };
        match opening.await {
            Ok(channel) => return Ok(channel),
            Err(fault) => _ = first_fault.get_or_insert(fault),
        }
    }
    Err(first_fault.unwrap_or(Fault::NoStreamer))
}

/// With TLS, the certificate at an IP address may have the name of any configured URL instead.
async fn call(node: &Node, name: &str, target: &Target, all: &[Target]) -> Result<Call, Fault> {
    let (mut stream, address) = dial(&target.address, DIAL_TIMEOUT).await?;
    let settings = node.settings();
    let gate = settings.gate_to(name);
    let (peer, info) = in_time::<_, Mishap>(settings.patience(&gate), async {
        // What a configured cluster must prove is not for hearsay to say.
        let named = all.iter().filter(|other| other.is_vouched_for || !settings.is_configured(name));
        let names = names_for(&target.address.host, named.map(|other| other.address.host.as_str()));
        let peer = match &gate.tls {
            Some(tls) => Some(stream.connect_tls(tls, &names).await?),
            None => None,
        };
        Ok((peer, stream.expect("INFO", Info::parse).await?))
    })
    .await?;
    let outcome = match &*info.gateway {
        "" => Err(Fault::WrongPort(name.into())),
        found if found != name => Err(Fault::WrongName { wanted: name.into(), found: cut(found) }),
        _ => node.directory.check_peer(&info),
    };
    if let Err(fault) = outcome {
        stream.refuse(&fault.wire_line(&settings.options.name)).await;
        return Err(fault);
    }
    Ok(Call { stream, address, info, badge: Badge { settings, cluster: name.into(), peer, login: None } })
}

impl Call {
    fn connect(&self, Target { login, .. }: &Target) -> Connect {
        let own = &self.badge.settings.info;
        Connect {
            user: login.name.clone(),
            pass: login.password.expose().into(),
            tls_required: self.badge.peer.is_some(),
            name: own.server_id.clone(),
            gateway: own.gateway.clone(),
            ..Connect::default()
        }
    }
}
