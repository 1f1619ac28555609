//! What may cross a link, from the login and the deny lists. As for any user, `publish` is what the peer may
//! send here, and `subscribe` what it may be sent.

use gannet_auth::Identity;
use gannet_config::{LeafRemote, Permissions, SubjectRule, expand_leaf_hashes};
use gannet_wire::route::Rule;

use super::lines::{Connect, Info};

/// `own` and `other` are the accounts at the list's own end and at the other.
fn expanded<'a>(list: &'a [String], own: &'a str, other: &'a str) -> impl Iterator<Item = String> + 'a {
    list.iter()
        .map(move |subject| expand_leaf_hashes(subject, own, other).unwrap_or_else(|_| subject.clone()))
}

/// The user's own.
pub(super) fn of_user(identity: &Identity) -> Permissions {
    identity.rights.as_ref().map(|rights| rights.permissions().clone()).unwrap_or_default()
}

pub(super) fn of_caller(identity: &Identity, connect: &Connect) -> Permissions {
    let mut permissions = of_user(identity);
    permissions.subscribe.deny.extend(expanded(
        &connect.deny_pub,
        &connect.remote_account,
        &identity.account,
    ));
    permissions
}

/// `hub` is the `INFO` that has told this server its own permissions there.
pub(super) fn of_hub(remote: &LeafRemote, remote_account: &str, hub: &Info) -> Permissions {
    let rule = |told: &Option<Rule>, denied| {
        let Rule { allow, mut deny } = told.clone().unwrap_or_default();
        deny.extend(expanded(denied, &remote.account, remote_account));
        SubjectRule { allow, deny }
    };
    Permissions {
        publish: rule(&hub.import, &remote.deny_imports),
        subscribe: rule(&hub.export, &remote.deny_exports),
        responses: None,
    }
}
