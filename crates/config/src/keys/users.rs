//! `authorization`, and users wherever they stand.

mod permissions;

use std::collections::HashSet;
use std::time::Duration;

use gannet_jwt::KeyKind;

use super::{Block, Blocks, Checked, Field, set, set_some, trust};
use crate::diagnostic::{Diagnostic, Position};
use crate::draft::{Draft, Setting};
use crate::syntax::Value;
use crate::{Authorization, ConnectionType, ListenerLogin, User};
pub(super) use permissions::{permissions, subjects};

/// A longer time to log in is probably a bare `1m`, which is a million.
const HIGH_TIMEOUT: Duration = Duration::from_secs(60);
/// With TLS, a login has so much longer than a handshake, unless the file says otherwise.
pub(super) const BEYOND_HANDSHAKE: Duration = Duration::from_secs(1);

pub(super) const SERVER: Block<Draft> = Block {
    keys: &[
        ("authorization", authorization),
        ("no_auth_user", |d, f| {
            set(&mut d.mark(Setting::NoAuthUser, f.at()).no_auth_user, f.optional_text()?)
        }),
        ("proxies", |d, f| PROXIES.read(&mut d.options.authorization.trusted_proxies, f)),
    ],
    not_built: "",
};

pub(super) const AUTHORIZATION: Blocks<Draft> = Blocks(&[&LOGINS, &trust::AUTHORIZATION]);

const LOGINS: Block<Draft> = Block {
    keys: &[
        ("user username", |d, f| set(&mut d.login.name, f.text()?.into())),
        ("password pass", |d, f| set(&mut d.login.password, f.text()?.into())),
        ("token", |d, f| set(&mut d.options.authorization.token, f.optional_text()?)),
        ("users", |d, f| set(&mut d.options.authorization.users, users(f, &mut d.user_names)?)),
        ("timeout", timeout),
        ("proxy_required", |d, f| set(&mut d.options.authorization.proxy_required, f.bool()?)),
        ("default_permissions default_permission permissions", |d, f| {
            set(&mut d.options.authorization.default_permissions, Some(permissions(f)?))
        }),
    ],
    not_built: "",
};

/// The `authorization` block of `mqtt` or `websocket`.
pub(super) const LISTENER: Block<ListenerLogin> = Block {
    keys: &[
        ("user username", |l, f| set(&mut l.user.name, f.text()?.into())),
        ("password pass", |l, f| set(&mut l.user.password, f.text()?.into())),
        ("token", |l, f| set(&mut l.token, f.optional_text()?)),
        ("timeout", |l, f| set(&mut l.timeout, f.seconds()?)),
    ],
    not_built: "",
};

/// The user, and its nkey if it has one.
const USER: Block<(User, Option<String>)> = Block {
    keys: &[
        ("user username", |u, f| set(&mut u.0.name, f.text()?.into())),
        ("password pass", |u, f| set(&mut u.0.password, f.text()?.into())),
        ("nkey", |u, f| set(&mut u.1, user_key(f)?)),
        ("permissions permission authorization", |u, f| set(&mut u.0.permissions, Some(permissions(f)?))),
        ("allowed_connection_types connection_types clients", |u, f| {
            set(&mut u.0.connection_types, connection_types(f)?)
        }),
        ("proxy_required", |u, f| set(&mut u.0.proxy_required, f.bool()?)),
    ],
    not_built: "",
};

const PROXIES: Block<Vec<String>> = Block {
    keys: &[("trusted", |keys, f| f.one_or_many().into_iter().try_for_each(|item| proxy(keys, item)))],
    not_built: "",
};

const PROXY: Block<Vec<String>> = Block {
    keys: &[("key public_key", |keys, f| {
        let key = f.text()?;
        if nkeys::KeyPair::from_public_key(key).is_err() {
            return Err(f.error("invalid proxy key: give the proxy's public nkey, not its seed"));
        }
        keys.push(key.into());
        Ok(())
    })],
    not_built: "",
};

fn proxy(keys: &mut Vec<String>, item: Field) -> Checked<()> {
    match item.value() {
        Value::Map(map) if !map.is_empty() => PROXY.read(keys, item),
        _ => Err(item.must_be("an array of blocks like { key: PUBLIC_NKEY }")),
    }
}

pub(super) fn user_key(field: Field) -> Checked<Option<String>> {
    match field.optional_text::<String>()? {
        Some(key) if !KeyKind::User.fits(&key) => Err(field.error(
            "Not a valid public nkey for a user: give the 56 characters that start with U, not the seed",
        )),
        key => Ok(key),
    }
}

fn connection_types(field: Field) -> Checked<Vec<ConnectionType>> {
    let read = |item: Field| item.text()?.parse().map_err(|problem: String| item.error(problem));
    field.one_or_many().into_iter().map(read).collect()
}

fn authorization(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.mark(Setting::Authorization, field.at()).authorization.block_defined = true;
    AUTHORIZATION.read(draft, field)?;
    let Authorization { token, users, default_permissions, proxy_required, .. } =
        &draft.options.authorization;
    if default_permissions.is_some() && users.is_empty() {
        field.warn("as in nats-server, these permissions hold only for this block's users array; move the login there");
    }
    if *proxy_required && token.is_none() && draft.login.name.is_empty() {
        field.warn("as in nats-server, this proxy_required holds only for a token or a single user; set it on each user");
    }
    Ok(())
}

pub(super) fn login_timeout(field: Field) -> Checked<Option<Duration>> {
    let timeout = field.seconds()?;
    if let Some(high) = timeout.filter(|timeout| *timeout > HIGH_TIMEOUT) {
        field.warn(format!(
            "timeout of {} seconds is high; for a minute write \"1m\" in quotes",
            high.as_secs()
        ));
    }
    Ok(timeout)
}

fn timeout(draft: &mut Draft, field: Field) -> Checked<()> {
    let timeout = login_timeout(field)?;
    draft.options.authorization.timeout_defined = timeout.is_some();
    set_some(&mut draft.options.authorization.timeout, timeout)
}

pub(super) fn users(field: Field, names: &mut Vec<(String, Position)>) -> Checked<Vec<User>> {
    let mut users = Vec::new();
    for item in field.items()? {
        item.map().map_err(|_| item.mismatch("an array of blocks like { user: NAME, password: SECRET }"))?;
        let mut read = Default::default();
        let watch = field.report.watch();
        USER.read(&mut read, item)?;
        let user = match read {
            (user, None) => user,
            (user, Some(key)) if user.name.is_empty() && user.password.expose().is_empty() => {
                User { name: key, is_nkey: true, ..user }
            }
            _ => return Err(item.error("Nkey users do not take usernames or passwords: keep one")),
        };
        if !user.name.is_empty() {
            names.push((user.name.clone(), item.at()));
            users.push(user);
        } else if watch.is_clean() {
            return Err(item.error("User entry requires a user: add user: NAME, or nkey: KEY"));
        }
    }
    Ok(users)
}

/// Checks the logins against each other, once the flags are in.
pub(crate) fn finish(draft: &mut Draft) -> Checked<()> {
    draft.check_logins()?;
    draft.check_users()?;
    draft.options.authorization.user = Some(draft.login.clone()).filter(|login| !login.name.is_empty());
    if let Some(tls) =
        draft.options.tls.client.as_ref().filter(|_| !draft.options.authorization.timeout_defined)
    {
        draft.options.authorization.timeout = tls.timeout + BEYOND_HANDSHAKE;
    }
    Ok(())
}

impl ListenerLogin {
    /// Checks it against the server's users. `listener` is the name of its block.
    pub(crate) fn check(&self, listener: &str, draft: &Draft) -> Result<(), String> {
        let (has_user, has_users) = (!self.user.name.is_empty(), !draft.user_names.is_empty());
        let is_a_user = |name: &String| draft.user_names.iter().any(|(known, _)| known == name);
        let problem = match () {
            () if draft.options.trust.operators.is_some() && (has_user || self.token.is_some()) => {
                ": operators do not allow users to be configured directly"
            }
            () if has_users && has_user => {
                " authentication username not compatible with presence of users/nkeys: add it to the users"
            }
            () if has_users && self.token.is_some() => {
                " authentication token not compatible with presence of users/nkeys: keep one"
            }
            () if has_user && self.token.is_some() => " cannot have a user/pass and token: keep one",
            () if !has_user && !self.user.password.expose().is_empty() => {
                " password without a user would let everyone in: add the user"
            }
            () if !self.no_auth_user.iter().all(is_a_user) => {
                "'s no_auth_user is not in the users of authorization or of an account"
            }
            () => return Ok(()),
        };
        Err(format!("{listener}{problem}"))
    }
}

impl Draft {
    /// Only one way to log in can be in force, so a second would be ignored.
    fn check_logins(&self) -> Checked<()> {
        let has_user = !self.login.name.is_empty();
        let has_password = !self.login.password.expose().is_empty();
        let has_token = self.options.authorization.token.is_some();
        let has_users = !self.user_names.is_empty();
        let message = match () {
            () if has_token && (has_user || has_password) => "Cannot have a user/pass and token: keep one",
            () if has_user && has_users => "Can not have a single user/pass and a users array: move it there",
            () if has_token && has_users => "Can not have a token and a users array: keep one",
            () if has_password && !has_user => {
                "a password without a user would let everyone in: add the user"
            }
            () => return Ok(()),
        };
        self.refuse(Setting::Authorization, message)
    }

    fn check_users(&self) -> Checked<()> {
        let mut names = HashSet::new();
        if let Some((name, at)) = self.user_names.iter().find(|(name, _)| !names.insert(name)) {
            let message =
                format!("Duplicate user {name:?} detected: a name can be used once in all accounts");
            return Err(Diagnostic::new(Some(at), message));
        }
        match &self.options.no_auth_user {
            Some(name) if nkeys::KeyPair::from_seed(name).is_ok() => {
                self.refuse(Setting::NoAuthUser, "no_auth_user is a seed: give the user's public nkey")
            }
            Some(name) if !names.contains(name) => self.refuse(
                Setting::NoAuthUser,
                format!("no_auth_user: {name:?} is not in the users of authorization or of an account"),
            ),
            _ => Ok(()),
        }
    }
}
