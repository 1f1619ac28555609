//! The `gateway` block.

use std::time::Duration;

use super::endpoint::{ENDPOINT_KEYS, Endpoint, advertised};
use super::link::{self, UPKEEP_KEYS};
use super::{Block, Checked, Field, set, tls};
use crate::diagnostic::{Diagnostic, Position};
use crate::{Draft, GatewayOptions, RemoteGateway, RouteUrl};

/// The port of a URL that names none.
const DEFAULT_PORT: u16 = 7222;
const MAX_PING_INTERVAL: Duration = Duration::from_secs(15);

/// The block as it is read.
#[derive(Clone, Default)]
pub(crate) struct GatewayDraft {
    options: GatewayOptions,
    endpoint: Endpoint,
    login_timeout: Option<Duration>,
    at: Option<Position>,
}

pub(super) const GATEWAY: Block<GatewayDraft> = Block {
    keys: &[
        ("name", |g, f| set(&mut g.options.name, name(f)?)),
        (ENDPOINT_KEYS, |g, f| g.endpoint.read(f)),
        ("advertise", |g, f| set(&mut g.options.advertise, advertised(f)?)),
        ("authorization", |g, f| AUTHORIZATION.read(g, f)),
        ("tls", |g, f| set(&mut g.options.tls, Some(tls::route_block(f)?))),
        ("connect_retries", |g, f| set(&mut g.options.connect_retries, f.limit()?.unwrap_or(0))),
        ("connect_backoff", |g, f| set(&mut g.options.connect_backoff, f.bool()?)),
        ("reject_unknown_cluster reject_unknown", |g, f| set(&mut g.options.reject_unknown, f.bool()?)),
        (UPKEEP_KEYS, |g, f| link::upkeep(&mut g.options.upkeep, f)),
        ("gateways", |g, f| f.items()?.try_for_each(|item| remote(&mut g.options.remotes, item))),
    ],
    not_built: "",
};

const AUTHORIZATION: Block<GatewayDraft> = Block {
    keys: &[
        ("user username", |g, f| set(&mut g.options.login.name, f.text()?.into())),
        ("password pass", |g, f| set(&mut g.options.login.password, f.text()?.into())),
        ("timeout", |g, f| set(&mut g.login_timeout, f.seconds()?)),
        ("users token auth_callout permissions default_permission default_permissions", |_, f| {
            Err(f.error(format!("Gateway authorization does not support {:?}: give one user", f.key)))
        }),
    ],
    not_built: "",
};

const REMOTE: Block<RemoteGateway> = Block {
    keys: &[
        ("name", |r, f| set(&mut r.name, name(f)?)),
        ("url urls", |r, f| {
            let form = "a URL such as nats://host:7222 or nats://user:password@host:7222";
            r.urls.extend(link::urls(f, |text| RouteUrl::parse_with_port(text, DEFAULT_PORT), form)?);
            Ok(())
        }),
        ("tls", |r, f| set(&mut r.tls, Some(tls::route_block(f)?))),
    ],
    not_built: "",
};

fn name(field: Field) -> Checked<String> {
    let name = field.text()?;
    link::name_flaw(name).map_or(Ok(name.into()), |flaw| Err(field.error(format!("gateway {flaw}"))))
}

/// As in nats-server, a second entry for a name takes the place of the first.
fn remote(remotes: &mut Vec<RemoteGateway>, item: Field) -> Checked<()> {
    let Some(remote) = REMOTE.read_whole(item)? else { return Ok(()) };
    let RemoteGateway { name, urls, .. } = &remote;
    if name.is_empty() {
        return Err(item.error(format!("gateway in the list {} has no name", remotes.len())));
    }
    if urls.is_empty() {
        return Err(item.error(format!("gateway {name:?} has no URL")));
    }
    if let Some(earlier) = remotes.iter().position(|other| other.name == *name) {
        item.warn(format!("gateway {name:?} is listed twice, and only this entry counts: join their urls"));
        remotes.remove(earlier);
    }
    remotes.push(remote);
    Ok(())
}

pub(super) fn read(draft: &mut Draft, field: Field) -> Checked<()> {
    let gateway = &mut draft.gateway;
    gateway.at = Some(field.at());
    GATEWAY.read(gateway, field)?;
    if gateway.options.upkeep.ping_interval.is_some_and(|interval| interval > MAX_PING_INTERVAL) {
        field.warn("Gateway 'ping_interval' will reset to 15s which is the max for gateways");
    }
    if gateway.options.name.is_empty() && gateway.endpoint.port.is_none() {
        field.warn("the gateway block has no name and no port, so gateways are off");
    }
    Ok(())
}

/// Checks the block, and gives its name to the cluster.
pub(crate) fn finish(draft: &mut Draft) -> Checked<()> {
    let GatewayDraft { options, endpoint, login_timeout, at } = draft.gateway.clone();
    let GatewayOptions { name, login, .. } = &options;
    let cluster_name = &mut draft.cluster.options.name;
    let message = match endpoint.port {
        None if name.is_empty() => return Ok(()),
        None => format!("gateway {name:?} has no port specified (select -1 for random port)"),
        Some(_) if name.is_empty() => "gateway has no name: give it that of its cluster".into(),
        Some(_) if cluster_name.as_ref().is_some_and(|cluster| cluster != name) => {
            "cluster name conflicts between cluster and gateway definitions: give both the same".into()
        }
        Some(_) if login.name.is_empty() && !login.password.expose().is_empty() => {
            "a gateway password without a user would let every server in: add the user".into()
        }
        Some(port) => {
            *cluster_name = Some(name.clone());
            let login_timeout = link::login_timeout(login_timeout, options.tls.as_ref());
            let options = GatewayOptions { host: endpoint.host(), port, login_timeout, ..options };
            return set(&mut draft.options.gateway, Some(options));
        }
    };
    Err(Diagnostic::new(at.as_ref(), message))
}
