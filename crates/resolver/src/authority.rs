//! The two ways of judging a login. Each refers weakly to what the router holds it for, and admits nobody
//! once that is gone.

use std::pin::Pin;
use std::sync::{Arc, Weak};

use gannet_auth::{Applicant, Authority, Denial, Identity, Petition, Principal};
use gannet_config::{AuthCallout, ConnectionType, GLOBAL_ACCOUNT};
use gannet_jwt::{Claims, User};
use gannet_router::Router;

use crate::callout::{self, Callout, Known};
use crate::grant::{Grant, Origin, cut, unsound};
use crate::lookup::Lookups;
use crate::signed::SignedAccount;

type Judgement<T = Identity> = Pin<Box<dyn Future<Output = Result<T, Denial>> + Send>>;

fn alive<T>(part: &Weak<T>) -> Result<Arc<T>, Denial> {
    part.upgrade().ok_or_else(|| Denial::Outside("the server is stopping".into()))
}

fn callout_is_new() -> Denial {
    Denial::Outside("the auth callout has changed since the login; the client must connect again".into())
}

/// The user's JWT that a client came with. MQTT has only the password for one.
fn shown_jwt(applicant: &Applicant) -> Option<Result<(&str, Claims<User>), gannet_jwt::Error>> {
    let offered = &applicant.offered;
    let is_password = applicant.arrival.connection_type.is_mqtt() && offered.jwt.is_empty();
    let token = gannet_jwt::undecorate(if is_password { &offered.password } else { &offered.jwt });
    (!token.is_empty()).then(|| Ok((token, Claims::decode(token)?)))
}

/// Operator mode, with the callouts of its accounts.
pub(crate) struct ByOperators(pub Weak<Lookups>);

impl Authority for ByOperators {
    fn judge(self: Arc<Self>, petition: Petition) -> Judgement {
        Box::pin(async move { admit(&alive(&self.0)?, &petition).await })
    }

    fn review(&self, identity: &Identity, _: ConnectionType) -> Result<Identity, Denial> {
        let (lookups, name) = (alive(&self.0)?, &identity.account);
        let grant = Grant::of(identity).ok_or_else(callout_is_new)?;
        if let Origin::Client { .. } = grant.origin {
            check_pinned(&lookups.store.ledger.router, name)?;
        }
        let account = lookups.store.ledger.get(name).ok_or(Denial::AccountExpired)?;
        let identity = grant.under(&account)?;
        if needs_callout(&grant, &account) {
            Err(callout_is_new())
        } else {
            Ok(guard(&grant, &account, identity))
        }
    }

    fn fetch_account(self: Arc<Self>, name: String) -> Judgement<()> {
        Box::pin(async move {
            let lookups = alive(&self.0)?;
            if name != GLOBAL_ACCOUNT {
                lookups.want_exporters(&*find(&lookups, &name).await?);
            }
            Ok(())
        })
    }
}

fn check_pinned(router: &Router, account: &str) -> Result<(), Denial> {
    let options = router.options();
    let mut pins = options.trust.operators.iter().map(|operators| &operators.pinned_accounts);
    if pins.all(|pins| pins.is_empty() || pins.contains(account))
        || options.system_account_name() == Some(account)
    {
        return Ok(());
    }
    Err(Denial::Outside(format!("account {account} is not pinned; add it to resolver_pinned_accounts")))
}

async fn find(lookups: &Arc<Lookups>, name: &str) -> Result<Arc<SignedAccount>, Denial> {
    lookups.find(name).await.map_err(|why| Denial::Outside(format!("account {name} is not known: {why}")))
}

/// Whether the account has a callout that must be asked about this user.
fn needs_callout(grant: &Grant, account: &SignedAccount) -> bool {
    let callout = &account.claims.nats.authorization;
    callout.is_on()
        && matches!(grant.origin, Origin::Client { .. })
        && !callout.auth_users.contains(&grant.user.subject)
}

/// Keeps the subjects of the account's callout, if it has one, from all but its service.
fn guard(grant: &Grant, account: &SignedAccount, identity: Identity) -> Identity {
    let callout = &account.claims.nats.authorization;
    let is_auth_user =
        matches!(grant.origin, Origin::Client { .. }) && callout.auth_users.contains(&grant.user.subject);
    if callout.is_on() { callout::guarded(identity, is_auth_user) } else { identity }
}

async fn admit(lookups: &Arc<Lookups>, petition: &Petition) -> Result<Identity, Denial> {
    let router = &lookups.store.ledger.router;
    let options = router.options();
    let sentinel = options.trust.operators.as_ref().and_then(|operators| operators.default_sentinel.as_ref());
    let (token, user) = match (shown_jwt(&petition.applicant), sentinel) {
        (Some(Ok(shown)), _) => shown,
        (_, Some(sentinel)) => (sentinel.expose(), Claims::decode(sentinel.expose()).map_err(unsound)?),
        (Some(Err(error)), None) => return Err(unsound(error)),
        (None, None) => {
            return Err(Denial::Outside(
                "the client gave no user JWT; give it a creds file, or set default_sentinel".into(),
            ));
        }
    };
    let origin =
        Origin::Client { token: token.into(), signature: petition.applicant.has_signed_as(&user.subject) };
    let grant = Grant::new(user, origin, petition)?;
    check_pinned(router, grant.user.account())?;
    let account = find(lookups, grant.user.account()).await?;
    let identity = grant.under(&account).map_err(|denial| grant.named(denial))?;
    if !needs_callout(&grant, &account) {
        lookups.want_exporters(&account);
        return Ok(guard(&grant, &account, identity));
    }

    let (name, settings) = (account.name(), &account.claims.nats.authorization);
    let xkey = Some(settings.xkey.as_str()).filter(|xkey| !xkey.is_empty());
    let callout = Callout { router, account: name, issuer: name, xkey };
    let user = callout
        .ask(petition, Known { token, identity: Some(&identity) }, |response| {
            ["", name].contains(&response.nats.issuer_account.as_str())
                && (response.issuer == name || account.signer(&response.issuer).is_some())
        })
        .await?;
    let principal = callout::principal(&user, petition, Some(&identity));
    let grant = Grant::new(user, Origin::Callout { principal, configured: None }, petition)?;
    let target = grant.user.account();
    if target != name && !settings.allows(target) {
        return Err(callout
            .denial(format!("may not put users in account {target}; add that to its allowed_accounts")));
    }
    let target = find(lookups, target).await?;
    let identity = grant.under(&target)?;
    lookups.want_exporters(&target);
    Ok(guard(&grant, &target, identity))
}

/// The `auth_callout` of a configuration.
pub(crate) struct ByCallout {
    router: Weak<Router>,
    settings: Arc<AuthCallout>,
}

impl ByCallout {
    pub fn new(router: &Arc<Router>, settings: &AuthCallout) -> Self {
        Self { router: Arc::downgrade(router), settings: Arc::new(settings.clone()) }
    }

    fn is_auth_user(&self, name: &str) -> bool {
        self.settings.auth_users.iter().any(|user| user == name)
    }

    /// A configured user, if it bypasses the callout. As in nats-server, `allowed_accounts` spares no leaf.
    fn exempt(&self, identity: &Identity, way: ConnectionType) -> Option<Identity> {
        let is_auth_user = match &identity.principal {
            Principal::User(name) | Principal::Nkey(name) => self.is_auth_user(name),
            _ => false,
        };
        let allowed = &self.settings.allowed_accounts;
        let is_delegated = way.is_leaf()
            || identity.account == GLOBAL_ACCOUNT
            || allowed.is_empty()
            || allowed.contains(&identity.account);
        (is_auth_user || !is_delegated).then(|| self.guard(identity.clone(), is_auth_user))
    }

    fn guard(&self, identity: Identity, is_auth_user: bool) -> Identity {
        if identity.account == self.settings.account {
            callout::guarded(identity, is_auth_user)
        } else {
            identity
        }
    }

    /// The answer's audience names the account.
    fn place(&self, grant: &Arc<Grant>) -> Result<Identity, Denial> {
        let (user, name) = (&grant.user, &grant.user.audience);
        let account =
            alive(&self.router)?.account(name).ok_or_else(|| Denial::UnknownAccount(cut(name).into()))?;
        let identity =
            grant.identity(name, &user.nats.rights, account.settings().default_permissions.as_ref())?;
        Ok(self.guard(identity, false))
    }

    async fn admit(&self, petition: &Petition) -> Result<Identity, Denial> {
        let offered = &petition.applicant.offered;
        let identity = match &petition.configured {
            Ok(identity) => Some(identity),
            Err(denial @ (Denial::ProxyRequired | Denial::ProxyNotTrusted)) => return Err(denial.clone()),
            // The service is not asked about its own login, nor shown the attempts at it.
            Err(denial) if self.is_auth_user(&offered.user) || self.is_auth_user(&offered.nkey) => {
                return Err(denial.clone());
            }
            Err(_) => None,
        };
        let way = petition.applicant.arrival.connection_type;
        if let Some(identity) = identity.and_then(|identity| self.exempt(identity, way)) {
            return Ok(identity);
        }
        let (router, AuthCallout { issuer, account, xkey, .. }) = (alive(&self.router)?, &*self.settings);
        let callout = Callout { router: &router, account, issuer, xkey: xkey.as_deref() };
        let token = shown_jwt(&petition.applicant).and_then(Result::ok).map_or("", |(token, _)| token);
        let user =
            callout.ask(petition, Known { token, identity }, |response| response.issuer == *issuer).await?;
        if !user.nats.issuer_account.is_empty() {
            return Err(
                callout.denial("used issuer_account, which is for operator mode; name the account in aud")
            );
        } else if user.issuer != *issuer {
            return Err(
                callout.denial(format!("signed the user with {}, and not with its issuer", user.issuer))
            );
        }
        let (principal, configured) =
            (callout::principal(&user, petition, identity), Some(self.settings.clone()));
        self.place(&Grant::new(user, Origin::Callout { principal, configured }, petition)?)
    }
}

impl Authority for ByCallout {
    fn judge(self: Arc<Self>, petition: Petition) -> Judgement {
        Box::pin(async move { self.admit(&petition).await })
    }

    fn review(&self, identity: &Identity, way: ConnectionType) -> Result<Identity, Denial> {
        let Some(grant) = Grant::of(identity) else {
            return self.exempt(identity, way).ok_or_else(callout_is_new);
        };
        match &grant.origin {
            Origin::Callout { configured: Some(then), .. } if *then == self.settings => self.place(&grant),
            _ => Err(callout_is_new()),
        }
    }
}
