//! The `leafnodes` block.

mod remotes;

use std::time::Duration;

use gannet_jwt::KeyKind;

use super::endpoint::{ENDPOINT_KEYS, Endpoint, advertised};
use super::link::{self, UPKEEP_KEYS};
use super::{Block, Checked, Field, set, set_some, tls, users};
use crate::diagnostic::{Diagnostic, Position};
use crate::{Draft, GLOBAL_ACCOUNT, LeafListener, LeafLogin, LeafOptions, LeafRemote, LeafUser, Options};
use remotes::RemoteDraft;

/// The first nats-server to tell its version to a hub.
const OLDEST_MIN_VERSION: [u32; 3] = [2, 8, 0];

/// The block as it is read.
#[derive(Clone, Default)]
pub(crate) struct LeafDraft {
    options: LeafOptions,
    listener: LeafListener,
    endpoint: Endpoint,
    login_timeout: Option<Duration>,
    dial_timeout: Option<Duration>,
    remotes: Vec<RemoteDraft>,
    at: Option<Position>,
}

pub(super) const LEAFNODES: Block<LeafDraft> = Block {
    keys: &[
        (ENDPOINT_KEYS, |l, f| l.endpoint.read(f)),
        ("advertise leafnode_advertise", |l, f| set(&mut l.listener.advertise, advertised(f)?)),
        ("no_advertise", |l, f| set(&mut l.listener.no_advertise, f.bool()?)),
        ("authorization", authorization),
        ("tls", |l, f| set(&mut l.listener.tls, Some(tls::block(f)?))),
        ("compression", |l, f| set_some(&mut l.listener.compression, link::compression(f, "s2_auto")?)),
        ("min_version minimum_version", |l, f| set(&mut l.listener.min_version, Some(version(f)?))),
        ("reconnect reconnect_delay reconnect_interval", |l, f| {
            set_some(&mut l.options.reconnect, f.interval()?)
        }),
        ("dial_timeout", |l, f| set(&mut l.dial_timeout, f.interval()?)),
        ("isolate_leafnode_interest isolate", |l, f| set(&mut l.options.isolate, f.bool()?)),
        (UPKEEP_KEYS, |l, f| link::upkeep(&mut l.options.upkeep, f)),
        ("remotes", |l, f| {
            f.items()?.for_each(|item| f.report.record(remotes::read(&mut l.remotes, item)));
            Ok(())
        }),
    ],
    not_built: "",
};

const AUTHORIZATION: Block<LeafDraft> = Block {
    keys: &[
        ("user username", |l, f| set(&mut l.listener.login.user.name, f.text()?.into())),
        ("password pass", |l, f| set(&mut l.listener.login.user.password, f.text()?.into())),
        ("nkey", |l, f| set(&mut l.listener.login.nkey, users::user_key(f)?)),
        ("account", |l, f| set(&mut l.listener.login.account, f.optional_text()?)),
        ("proxy_required", |l, f| set(&mut l.listener.login.proxy_required, f.bool()?)),
        ("timeout", |l, f| set(&mut l.login_timeout, users::login_timeout(f)?)),
        ("users", |l, f| f.items()?.try_for_each(|item| user(&mut l.listener.login.users, item))),
    ],
    not_built: "",
};

const USER: Block<LeafUser> = Block {
    keys: &[
        ("user username", |u, f| set(&mut u.user.name, f.text()?.into())),
        ("password pass", |u, f| set(&mut u.user.password, f.text()?.into())),
        ("account", |u, f| set(&mut u.account, f.optional_text()?)),
        ("proxy_required", |u, f| set(&mut u.user.proxy_required, f.bool()?)),
    ],
    not_built: "",
};

pub(super) fn read(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.leafnodes.at = Some(field.at());
    LEAFNODES.read(&mut draft.leafnodes, field)?;
    if draft.leafnodes.endpoint.port.is_none() && draft.leafnodes.listener != LeafListener::default() {
        field.warn(
            "the leafnodes block has no port, so its own tls, authorization, compression, advertise and \
             min_version have no effect: add a port, or give a remote its own tls and compression",
        );
    }
    Ok(())
}

fn authorization(draft: &mut LeafDraft, field: Field) -> Checked<()> {
    AUTHORIZATION.read(draft, field)?;
    let LeafLogin { user, nkey, users, account, proxy_required } = &draft.listener.login;
    if *proxy_required && user.name.is_empty() && nkey.is_none() && users.is_empty() {
        field.warn("proxy_required has no effect without a user, an nkey or users here: set it for the user");
    }
    if account.is_some() && !users.is_empty() {
        field.warn("account has no effect beside users: give each user its account");
    }
    if nkey.is_some() && !user.name.is_empty() {
        field.warn("nkey has no effect beside a user: keep one");
    }
    Err(field.error(match () {
        () if !users.is_empty() && !user.name.is_empty() => {
            "can not have a single user/pass and a users array: move it there"
        }
        () if !users.is_empty() && nkey.is_some() => "can not have a single nkey and a users array: keep one",
        () if user.name.is_empty() && !user.password.expose().is_empty() => {
            "a leafnode password without a user would never be asked for: add the user"
        }
        () => return Ok(()),
    }))
}

fn user(users: &mut Vec<LeafUser>, item: Field) -> Checked<()> {
    let Some(entry) = USER.read_whole(item)? else { return Ok(()) };
    let name = &entry.user.name;
    if name.is_empty() {
        return Err(item.error("User entry requires a user: add user: NAME"));
    }
    if users.iter().any(|other| other.user.name == *name) {
        return Err(item.error(format!("duplicate user {name:?} detected in leafnode authorization")));
    }
    users.push(entry);
    Ok(())
}

fn version(field: Field) -> Checked<[u32; 3]> {
    let text = field.text()?;
    let release = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next().unwrap_or_default();
    let numbers: Option<Vec<u32>> = release.split('.').map(|number| number.parse().ok()).collect();
    match numbers.and_then(|numbers| numbers.try_into().ok()) {
        Some(version) if version >= OLDEST_MIN_VERSION => Ok(version),
        Some(_) => Err(field.error("the minimum version should be at least 2.8.0")),
        None => {
            Err(field.error("invalid leafnode's minimum version: give three numbers, such as \"2.10.0\""))
        }
    }
}

/// Checks the block against the accounts and the gateway, which are finished.
pub(crate) fn finish(draft: &mut Draft) -> Checked<()> {
    let LeafDraft { options, listener, endpoint, login_timeout, dial_timeout, remotes, at } =
        &draft.leafnodes;
    let server = &draft.options;
    check_login(&listener.login, server).map_err(|problem| Diagnostic::new(at.as_ref(), problem))?;
    for RemoteDraft { options: remote, at, .. } in remotes {
        check_account(&remote.account, "remote", server)
            .map_err(|problem| Diagnostic::new(at.as_ref(), problem))?;
    }
    if endpoint.port.is_some() && server.gateway.is_some() && server.system_account.is_none() {
        let message = "leaf nodes and gateways (both being defined) require a system account to also be \
                       configured: add system_account";
        return Err(Diagnostic::new(at.as_ref(), message));
    }
    // A server in no cluster gives its own name as that of its cluster.
    let stands_in =
        server.server_name.as_deref().filter(|_| server.cluster_name.is_none() && server.cluster.is_none());
    if let Some(flaw) = stands_in.filter(|_| !remotes.is_empty()).and_then(link::name_flaw) {
        return Err(Diagnostic::new(at.as_ref(), format!("on a leaf node, the server {flaw}")));
    }
    if endpoint.port.is_none() && listener.tls.as_ref().is_some_and(|tls| !tls.pinned_certs.is_empty()) {
        let message = "pinned_certs in the tls block of leafnodes needs a port there: move it to the tls \
                       block of each remote";
        return Err(Diagnostic::new(at.as_ref(), message));
    }
    let login_timeout = link::login_timeout(*login_timeout, listener.tls.as_ref());
    let listener = endpoint.port.map(|port| LeafListener {
        host: endpoint.host(),
        port,
        login_timeout,
        ..listener.clone()
    });
    let remotes = remotes.iter().map(|RemoteDraft { options, dial_timeout: own, .. }| LeafRemote {
        dial_timeout: own.or(*dial_timeout).unwrap_or(options.dial_timeout),
        ..options.clone()
    });
    draft.options.leafnodes = LeafOptions { listener, remotes: remotes.collect(), ..options.clone() };
    Ok(())
}

fn check_login(login: &LeafLogin, server: &Options) -> Result<(), String> {
    if server.trust.operators.is_some() && !login.users.is_empty() {
        return Err("operator mode does not allow specifying users in leafnode config".into());
    }
    let mut accounts = login.users.iter().flat_map(|user| &user.account).chain(&login.account);
    accounts.try_for_each(|name| check_account(name, "authorization", server))
}

fn check_account(name: &str, place: &str, server: &Options) -> Result<(), String> {
    if server.trust.operators.is_some() {
        return KeyKind::Account.fits(name).then_some(()).ok_or_else(|| {
            format!(
                "operator mode requires account nkeys in a leafnode {place}: set account to the 56 \
                 characters that start with A"
            )
        });
    }
    let is_known = name == GLOBAL_ACCOUNT
        || server.system_account_name() == Some(name)
        || server.accounts.iter().any(|account| account.name == name);
    is_known
        .then_some(())
        .ok_or_else(|| format!("cannot find local account {name:?} specified in leafnode {place}"))
}
