//! The logins of the `leafnodes` block. Where there are any, a leaf gets in with no other.

use std::collections::BTreeMap;

use gannet_config::{GLOBAL_ACCOUNT, LeafListener, Secret, User};

use super::{Case, Member};
use crate::secret::is_whole_hash;
use crate::{Denial, Identity, Principal, Verdict, shown_nkey};

#[derive(Default)]
pub(super) struct LeafLogins {
    users: BTreeMap<String, Member>,
    nkey: Option<Member>,
    /// As in nats-server, a certificate names one of `users`, but not the single user.
    maps_certificates: bool,
    decoy: Option<Secret>,
    /// Where a leaf goes that needs no login.
    pub account: Option<String>,
}

impl LeafLogins {
    pub fn new(LeafListener { login, tls, .. }: &LeafListener) -> Self {
        let member = |user: &User, principal, account: &Option<String>| Member {
            password: user.password.clone(),
            connection_types: Vec::new(),
            proxy_required: user.proxy_required || login.proxy_required,
            identity: Identity::new(account.as_deref().unwrap_or(GLOBAL_ACCOUNT), principal),
        };
        let listed = login.users.iter().map(|each| (&each.user, &each.account));
        let named = listed.chain([(&login.user, &login.account)]).filter(|(user, _)| !user.name.is_empty());
        let users: BTreeMap<_, _> = named
            .map(|(user, account)| {
                (user.name.clone(), member(user, Principal::User(user.name.clone()), account))
            })
            .collect();
        Self {
            nkey: login.nkey.clone().map(|key| member(&login.user, Principal::Nkey(key), &login.account)),
            maps_certificates: !login.users.is_empty() && tls.as_ref().is_some_and(|tls| tls.map),
            decoy: users.values().map(|member| &member.password).find(|it| is_whole_hash(it)).cloned(),
            account: login.account.clone(),
            users,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.nkey.is_none()
    }
}

impl Case<'_> {
    pub(super) fn by_leaf_login(&self) -> Result<Verdict, Denial> {
        let (leaves, offered) = (&self.logins.leaves, &self.applicant.offered);
        if let Some(member) = leaves.nkey.as_ref().filter(|_| leaves.users.is_empty()) {
            member.check_way(self.way(), self.is_proxied)?;
            if *offered.nkey != *member.identity.principal.name() {
                return Err(Denial::UnknownNkey(shown_nkey(&offered.nkey).into()));
            }
            self.applicant.has_signed_as(&offered.nkey)?;
            return Ok(Verdict::Known(Ok(member.identity.clone())));
        } else if leaves.maps_certificates {
            return self.by_certificate(&leaves.users);
        }
        let by_name = || {
            let member = leaves.users.get(&*offered.user).ok_or_else(|| self.unknown_name())?;
            member.check_way(self.way(), self.is_proxied)?;
            Ok::<_, Denial>(self.by_password(&member.password, member.identity.clone()))
        };
        Ok(self.disguise(by_name().unwrap_or_else(Verdict::from), leaves.decoy.as_ref()))
    }
}
