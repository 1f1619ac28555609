//! The `cluster` block.

use super::endpoint::{ENDPOINT_KEYS, Endpoint};
use super::link::{self, UPKEEP_KEYS};
use super::{Block, Checked, Field, set, set_some};
use crate::diagnostic::{Diagnostic, Position};
use crate::{Address, ClusterOptions, Draft, Permissions, RoutePermissions, RoutePool, RouteUrl};

/// The block as it is read, for flags to change. It has no effect without a port.
#[derive(Clone, Default)]
pub struct ClusterDraft {
    /// All but the listener's address and the advertised one.
    pub options: ClusterOptions,
    /// `host` or `host:port`.
    pub advertise: Option<String>,
    endpoint: Endpoint,
    permissions: Option<RoutePermissions>,
    pinned: Vec<String>,
    at: Option<Position>,
}

pub(super) const CLUSTER: Block<ClusterDraft> = Block {
    keys: &[
        ("name", |c, f| set(&mut c.options.name, f.optional_text()?)),
        (ENDPOINT_KEYS, |c, f| c.endpoint.read(f)),
        ("advertise cluster_advertise", |c, f| set(&mut c.advertise, f.optional_text()?)),
        ("no_advertise", |c, f| set(&mut c.options.no_advertise, f.bool()?)),
        ("routes", |c, f| {
            let url = |item: Field| RouteUrl::parse(item.text()?).ok_or_else(|| item.must_be(RouteUrl::FORM));
            set(&mut c.options.routes, f.items()?.map(url).collect::<Checked<_>>()?)
        }),
        ("authorization", |c, f| AUTHORIZATION.read(&mut c.options, f)),
        ("permissions", |c, f| set(&mut c.permissions, Some(permissions(f)?))),
        ("tls", |c, f| set(&mut c.options.tls, Some(super::tls::route_block(f)?))),
        ("connect_retries", |c, f| set(&mut c.options.connect_retries, f.limit()?.unwrap_or(0))),
        ("connect_backoff", |c, f| set(&mut c.options.connect_backoff, f.bool()?)),
        (UPKEEP_KEYS, |c, f| link::upkeep(&mut c.options.upkeep, f)),
        ("compression", |c, f| set_some(&mut c.options.compression, link::compression(f, "s2_fast")?)),
        ("pool_size", |c, f| match usize::try_from(f.integer()?) {
            Ok(size) if size > RoutePool::MOST => Err(f.must_be(&format!("at most {}", RoutePool::MOST))),
            size => set(&mut c.options.pool, size.ok().map(|size| RoutePool { size, accounts: Vec::new() })),
        }),
        ("accounts", |c, f| set(&mut c.pinned, pinned_accounts(f)?)),
    ],
    not_built: "",
};

const AUTHORIZATION: Block<ClusterOptions> = Block {
    keys: &[
        ("user username", |c, f| set(&mut c.login.name, f.text()?.into())),
        ("password pass", |c, f| set(&mut c.login.password, f.text()?.into())),
        ("timeout", |c, f| set_some(&mut c.login_timeout, f.seconds()?)),
        ("permissions default_permissions default_permission", |c, f| {
            f.warn("setting \"permissions\" within cluster authorization block is deprecated: move it up");
            set(&mut c.permissions, permissions(f)?)
        }),
    ],
    not_built: "",
};

fn pinned_accounts(field: Field) -> Checked<Vec<String>> {
    let mut names = Vec::new();
    for item in field.items()? {
        let name = item.text()?.to_owned();
        if names.contains(&name) {
            return Err(item.error(format!("found duplicate account name {name:?} in pinned accounts list")));
        } else if names.len() == RoutePool::MOST {
            return Err(field.must_be(&format!("a list of at most {} accounts", RoutePool::MOST)));
        }
        names.push(name);
    }
    Ok(names)
}

fn permissions(field: Field) -> Checked<RoutePermissions> {
    let Permissions { publish: import, subscribe: export, responses } = super::users::permissions(field)?;
    if responses.is_some() {
        return Err(field.error("Cluster permissions do not support dynamic responses"));
    }
    match export.allow.iter().chain(&export.deny).find(|entry| entry.contains(' ')) {
        Some(entry) => Err(field.error(format!("cluster export {entry:?} cannot name a queue group"))),
        None => Ok(RoutePermissions { import, export }),
    }
}

pub(super) fn read(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.cluster.at = Some(field.at());
    CLUSTER.read(&mut draft.cluster, field)
}

impl ClusterDraft {
    /// Takes the listener and the login from a URL, as `--cluster` gives them. False if it is none.
    pub fn listen_at(&mut self, url: &str) -> bool {
        let Some(RouteUrl { address, login }) = RouteUrl::parse_listener(url) else { return false };
        let host = Some(address.host).filter(|host| !host.is_empty());
        self.endpoint = Endpoint { host, port: Some(address.port) };
        self.options.login = login;
        true
    }

    pub(crate) fn finish(&self) -> Checked<Option<ClusterOptions>> {
        let ClusterOptions { name, login, routes, .. } = &self.options;
        let advertise = self.advertise.as_deref().map(|text| Address::parse(text.trim(), 0));
        if let Some(flaw) = name.as_deref().and_then(link::name_flaw) {
            return Err(Diagnostic::new(self.at.as_ref(), format!("cluster {flaw}")));
        }
        let message = match () {
            () if self.endpoint.port.is_none() && !routes.is_empty() => {
                "solicited routes require cluster capabilities: give the cluster a port, or pass --cluster"
            }
            () if login.name.is_empty() && !login.password.expose().is_empty() => {
                "a cluster password without a user would let every server in: add the user"
            }
            () if self.options.pool.is_none() && !self.pinned.is_empty() => {
                "pool_size cannot be negative if pinned accounts are specified"
            }
            () if advertise
                .as_ref()
                .is_some_and(|found| found.as_ref().is_none_or(|a| a.host.is_empty())) =>
            {
                "the cluster's advertise must be host or host:port, not a URL"
            }
            () => {
                let permissions = self.permissions.as_ref().unwrap_or(&self.options.permissions).clone();
                let (advertise, accounts) = (advertise.flatten(), self.pinned.clone());
                let pool = self.options.pool.as_ref().map(|pool| RoutePool { size: pool.size, accounts });
                let options = ClusterOptions { advertise, permissions, pool, ..self.options.clone() };
                let host = self.endpoint.host();
                return Ok(self.endpoint.port.map(|port| ClusterOptions { host, port, ..options }));
            }
        };
        Err(Diagnostic::new(self.at.as_ref(), message))
    }
}
