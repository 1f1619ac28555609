//! `accounts`.

mod sharing;

use std::collections::HashSet;

use gannet_jwt::KeyKind;

use super::users::{permissions, users};
use super::{Block, Checked, Field, jetstream, mappings, set};
use crate::diagnostic::Position;
use crate::draft::{Draft, Setting};
use crate::syntax::Value;
use crate::{Account, AccountLimits, DEFAULT_SYSTEM_ACCOUNT, GLOBAL_ACCOUNT, MsgTrace, Options};

/// An account being read, and where its parts stand.
#[derive(Default)]
struct AccountDraft {
    account: Account,
    user_names: Vec<(String, Position)>,
    positions: sharing::Positions,
}

const ACCOUNT: Block<AccountDraft> = Block {
    keys: &[
        ("users", |a, f| set(&mut a.account.users, users(f, &mut a.user_names)?)),
        ("limits", |a, f| LIMITS.read(&mut a.account.limits, f)),
        ("jetstream", |a, f| set(&mut a.account.jetstream, jetstream::account(f)?)),
        ("mappings maps", |a, f| mappings::read(&mut a.account.mappings, &a.account.name, f)),
        ("msg_trace trace_dest", |a, f| set(&mut a.account.msg_trace, msg_trace(f)?)),
        ("default_permissions", |a, f| set(&mut a.account.default_permissions, Some(permissions(f)?))),
        ("exports", |a, f| sharing::exports(&mut a.account, &mut a.positions, f)),
        ("imports", |a, f| sharing::imports(&mut a.account, &mut a.positions, f)),
        ("nkey", |_, f| check_nkey(f)),
    ],
    not_built: "",
};

/// The destination and the sampling, as far as they are given.
const MSG_TRACE: Block<(Option<String>, Option<u8>)> = Block {
    keys: &[
        ("dest", |t, f| set(&mut t.0, Some(trace_destination(f)?))),
        ("sampling", |t, f| set(&mut t.1, Some(sampling(f)?))),
    ],
    not_built: "",
};

const LIMITS: Block<AccountLimits> = Block {
    keys: &[
        ("max_connections max_conn", |l, f| set(&mut l.max_connections, f.limit()?)),
        ("max_subscriptions max_subs", |l, f| set(&mut l.max_subscriptions, f.limit()?)),
        ("max_payload max_pay", |l, f| set(&mut l.max_payload, f.limit()?)),
        ("max_leafnodes max_leafs", |l, f| set(&mut l.max_leafnodes, f.limit()?)),
    ],
    not_built: "",
};

/// As in nats-server, the key is checked and has no further effect. A seed given by mistake is not shown.
fn check_nkey(field: Field) -> Checked<()> {
    if !KeyKind::Account.fits(field.text()?) {
        return Err(
            field.error("Not a valid public nkey for an account: it has 56 characters and starts with A")
        );
    }
    Ok(())
}

/// A subject, or a block.
fn msg_trace(field: Field) -> Checked<Option<MsgTrace>> {
    let mut given = (None, None);
    match field.value() {
        Value::Map(_) => MSG_TRACE.read(&mut given, field)?,
        Value::Text(_) => given.0 = Some(trace_destination(field)?),
        _ => return Err(field.mismatch("a subject, or a block like { dest: SUBJECT, sampling: 50% }")),
    }
    if let (None, Some(_)) = given {
        field.warn("Trace destination sampling ignored since no destination was set");
    }
    Ok(given.0.map(|destination| MsgTrace { destination, sampling: given.1.unwrap_or(100) }))
}

fn trace_destination(field: Field) -> Checked<String> {
    let subject = field.text()?;
    if !gannet_subject::is_valid_subject(subject.as_bytes()) {
        return Err(field
            .error(format!("Trace destination {subject:?} is not valid: give a subject without wildcards")));
    }
    Ok(subject.into())
}

fn sampling(field: Field) -> Checked<u8> {
    field.percent().filter(|&percent| percent > 0).ok_or_else(|| field.must_be("from 1 to 100, such as 50%"))
}

/// A block of accounts, or an array of their names.
pub(super) fn accounts(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.mark(Setting::Accounts, field.at());
    let mut names: HashSet<_> = draft.options.accounts.iter().map(|account| account.name.clone()).collect();
    let (mut positions, watch) = (Vec::new(), field.report.watch());
    let mut add = |name: &str, field: Field, read: AccountDraft| {
        check_name(name, field)?;
        if !names.insert(name.into()) {
            return Err(field.error(format!("Duplicate Account Entry: {name:?}")));
        }
        draft.user_names.extend(read.user_names);
        positions.push((name.into(), read.positions));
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
    // An export that could not be read would make its imports look wrong too.
    if watch.is_clean() {
        for fault in sharing::check(&draft.options.accounts, &positions) {
            field.report.record(Err(fault));
        }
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

impl Draft {
    /// Routes and gateways name the account in each frame, where a space would shift the words behind it.
    pub(crate) fn check_linked_accounts(&self) -> Checked<()> {
        let Options { accounts, cluster, gateway, .. } = &self.options;
        let has_blank = |account: &&Account| account.name.contains(|c: char| c.is_ascii_whitespace());
        match accounts.iter().find(has_blank) {
            Some(Account { name, .. }) if cluster.is_some() || gateway.is_some() => self.refuse(
                Setting::Accounts,
                format!("account name {name:?} cannot cross a route or a gateway: take its white space out"),
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_system_account(&self) -> Checked<()> {
        let Some(name) = self.options.system_account_name() else { return Ok(()) };
        let message = match self.options.accounts.iter().find(|account| account.name == name) {
            None if name != DEFAULT_SYSTEM_ACCOUNT && self.options.trust.operators.is_none() => {
                format!("system account {name:?} is not in accounts")
            }
            Some(account) if account.jetstream.is_some() && self.jetstream_enabled => {
                format!("Not allowed to enable JetStream on the system account {name:?}: use another account")
            }
            _ => return Ok(()),
        };
        self.refuse(Setting::SystemAccount, message)
    }
}
