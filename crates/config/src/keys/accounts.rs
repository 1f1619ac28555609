//! `authorization` and `accounts`.

use std::collections::HashSet;
use std::time::Duration;

use super::{Block, Checked, Field, jetstream, mappings, set, set_some};
use crate::diagnostic::Position;
use crate::draft::{Draft, Setting};
use crate::syntax::Value;
use crate::{Account, AccountLimits, GLOBAL_ACCOUNT, User};

/// A longer time to log in is probably a bare `1m`, which is a million.
const HIGH_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) const AUTHORIZATION: Block<Draft> = Block {
    keys: &[
        ("user username", |d, f| set(&mut d.login.name, f.text()?.into())),
        ("password pass", |d, f| set(&mut d.login.password, f.text()?.into())),
        ("token", |d, f| set(&mut d.options.authorization.token, f.optional_text()?)),
        ("users", |d, f| set(&mut d.options.authorization.users, users(f, &mut d.user_names)?)),
        ("timeout", timeout),
        ("proxy_required", |_, f| f.only_off()),
    ],
    not_built: "default_permissions default_permission permissions auth_callout auth_hook",
};

const USER: Block<User> = Block {
    keys: &[
        ("user username", |u, f| set(&mut u.name, f.text()?.into())),
        ("password pass", |u, f| set(&mut u.password, f.text()?.into())),
        ("proxy_required", |_, f| f.only_off()),
    ],
    not_built: "nkey permissions permission authorization allowed_connection_types connection_types clients",
};

/// An account being read, and where each of its users stands.
#[derive(Default)]
struct AccountDraft {
    account: Account,
    user_names: Vec<(String, Position)>,
}

const ACCOUNT: Block<AccountDraft> = Block {
    keys: &[
        ("users", |a, f| set(&mut a.account.users, users(f, &mut a.user_names)?)),
        ("limits", |a, f| LIMITS.read(&mut a.account.limits, f)),
        ("jetstream", |a, f| set(&mut a.account.jetstream, jetstream::account(f)?)),
        ("mappings maps", |a, f| mappings::read(&mut a.account.mappings, &a.account.name, f)),
    ],
    not_built: "nkey default_permissions exports imports msg_trace trace_dest",
};

const LIMITS: Block<AccountLimits> = Block {
    keys: &[
        ("max_connections max_conn", |l, f| set(&mut l.max_connections, f.limit()?)),
        ("max_subscriptions max_subs", |l, f| set(&mut l.max_subscriptions, f.limit()?)),
        ("max_payload max_pay", |l, f| set(&mut l.max_payload, f.limit()?)),
    ],
    not_built: "max_leafnodes max_leafs",
};

pub(super) fn authorization(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.mark(Setting::Authorization, field.at()).authorization.block_defined = true;
    AUTHORIZATION.read(draft, field)
}

fn timeout(draft: &mut Draft, field: Field) -> Checked<()> {
    let timeout = field.seconds()?;
    if let Some(high) = timeout.filter(|timeout| *timeout > HIGH_TIMEOUT) {
        field.warn(format!(
            "timeout of {} seconds is high; for a minute write \"1m\" in quotes",
            high.as_secs()
        ));
    }
    set_some(&mut draft.options.authorization.timeout, timeout)
}

fn users(field: Field, names: &mut Vec<(String, Position)>) -> Checked<Vec<User>> {
    let mut users = Vec::new();
    for item in field.items()? {
        item.map().map_err(|_| item.mismatch("an array of blocks like { user: NAME, password: SECRET }"))?;
        let mut user = User::default();
        let earlier_errors = field.report.errors.borrow().len();
        USER.read(&mut user, item)?;
        if !user.name.is_empty() {
            names.push((user.name.clone(), item.at()));
            users.push(user);
        } else if field.report.errors.borrow().len() == earlier_errors {
            return Err(item.error("User entry requires a user: add user: NAME"));
        }
    }
    Ok(users)
}

/// A block of accounts, or an array of their names.
pub(super) fn accounts(draft: &mut Draft, field: Field) -> Checked<()> {
    let mut names: HashSet<_> = draft.options.accounts.iter().map(|account| account.name.clone()).collect();
    let mut add = |name: &str, field: Field, read: AccountDraft| {
        check_name(name, field)?;
        if !names.insert(name.into()) {
            return Err(field.error(format!("Duplicate Account Entry: {name:?}")));
        }
        draft.user_names.extend(read.user_names);
        draft.options.accounts.push(Account { name: name.into(), ..read.account });
        Ok(())
    };
    if let Value::Array(_) = field.value() {
        return field.items()?.try_for_each(|item| add(item.text()?, item, AccountDraft::default()));
    }
    for (key, entry) in field.map()?.in_order().into_iter().filter(|(_, entry)| !entry.is_variable.get()) {
        let block = Field { key, node: &entry.node, ..field };
        let mut read = AccountDraft::default();
        read.account.name = key.into();
        field.report.record(ACCOUNT.read(&mut read, block).and_then(|()| add(key, block, read)));
    }
    Ok(())
}

fn check_name(name: &str, field: Field) -> Checked<()> {
    match name {
        GLOBAL_ACCOUNT => Err(field.error("\"$G\" is a Reserved Account; its users go in authorization { }")),
        "" => Err(field.error("an account needs a name")),
        _ => Ok(()),
    }
}
