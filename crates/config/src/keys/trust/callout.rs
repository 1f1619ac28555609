//! The `auth_callout` block.

use gannet_jwt::KeyKind;

use super::{each, key};
use crate::keys::{Block, Checked, Field, set, set_some};
use crate::{AuthCallout, GLOBAL_ACCOUNT, Options};

const CALLOUT: Block<AuthCallout> = Block {
    keys: &[
        ("issuer", |c, f| set(&mut c.issuer, key(f, KeyKind::Account)?)),
        ("account acc", |c, f| set_some(&mut c.account, f.optional_text()?)),
        ("auth_users users", |c, f| set(&mut c.auth_users, names(f)?)),
        ("xkey key", |c, f| set(&mut c.xkey, Some(key(f, KeyKind::Curve)?))),
        ("allowed_accounts", |c, f| set(&mut c.allowed_accounts, names(f)?)),
    ],
    not_built: "",
};

fn names(field: Field) -> Checked<Vec<String>> {
    each(field, |name| name.optional_text()?.ok_or_else(|| name.must_be("names that are not empty")))
}

pub(super) fn read(field: Field) -> Checked<AuthCallout> {
    let mut callout = AuthCallout { account: GLOBAL_ACCOUNT.into(), ..AuthCallout::default() };
    let watch = field.report.watch();
    CALLOUT.read(&mut callout, field)?;
    if !watch.is_clean() {
        Ok(callout)
    } else if callout.issuer.is_empty() {
        Err(field.error("Authorization callouts require an issuer to be specified"))
    } else if callout.auth_users.is_empty() {
        Err(field.error("Authorization callouts require authorized users to be specified: add auth_users"))
    } else {
        Ok(callout)
    }
}

/// Whether the accounts that it names exist.
pub(super) fn check(options: &Options) -> Result<(), String> {
    let Some(callout) = &options.trust.callout else { return Ok(()) };
    let exists =
        |name: &str| name == GLOBAL_ACCOUNT || options.accounts.iter().any(|account| account.name == name);
    if !exists(&callout.account) {
        return Err(format!("auth_callout account {:?} not found in configured accounts", callout.account));
    }
    match callout.allowed_accounts.iter().find(|name| !exists(name)) {
        Some(name) => Err(format!("auth_callout allowed account {name:?} not found in configured accounts")),
        None => Ok(()),
    }
}
