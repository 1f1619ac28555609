//! Operators, and what goes with them.

mod callout;
mod resolver;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};

use gannet_jwt::{Account, Claims, KeyKind, MAX_TOKEN, Operator, Rights, User, undecorate};

use super::{Block, Checked, Field, set, tls};
use crate::diagnostic::{Diagnostic, Position};

use crate::{Draft, Operators, Resolver, Secret, UserSigners};

/// How `{"` begins in base64, and so every JWT.
const JWT_START: &str = "eyJ";

/// What has been read of these keys.
#[derive(Clone, Default)]
pub(crate) struct TrustDraft {
    jwts: Vec<(String, Claims<Operator>)>,
    trusted_keys: Vec<String>,
    resolver: Option<Resolver>,
    preload: BTreeMap<String, String>,
    pinned_accounts: BTreeSet<String>,
    default_sentinel: Option<Secret>,
    /// Where each of these keys stands, by its first spelling.
    positions: BTreeMap<&'static str, Position>,
}

pub(super) const SERVER: Block<Draft> = Block {
    keys: &[
        ("operator operators root roots root_operator root_operators", |d, f| {
            set(&mut d.trust.mark("operator", f).jwts, each(f, operator)?)
        }),
        ("trusted_keys trusted", |d, f| {
            set(&mut d.trust.mark("trusted_keys", f).trusted_keys, each(f, |f| key(f, KeyKind::Operator))?)
        }),
        ("resolver account_resolver accounts_resolver", |d, f| {
            set(&mut d.trust.mark("resolver", f).resolver, Some(resolver::read(f)?))
        }),
        ("resolver_preload", |d, f| preload(&mut d.trust.mark("resolver_preload", f).preload, f)),
        ("resolver_tls", |d, f| {
            d.trust.mark("resolver_tls", f);
            set(&mut d.options.trust.resolver_tls, Some(tls::block(f)?))
        }),
        ("resolver_pinned_accounts", |d, f| {
            let accounts = each(f, |f| key(f, KeyKind::Account))?;
            set(&mut d.trust.mark("resolver_pinned_accounts", f).pinned_accounts, accounts)
        }),
        ("default_sentinel", |d, f| {
            set(&mut d.trust.mark("default_sentinel", f).default_sentinel, sentinel(f)?)
        }),
    ],
    not_built: "",
};

/// The keys of `authorization` that hand a login to another service.
pub(super) const AUTHORIZATION: Block<Draft> = Block {
    keys: &[("auth_callout auth_hook", |d, f| {
        d.trust.mark("auth_callout", f);
        set(&mut d.options.trust.callout, Some(callout::read(f)?))
    })],
    not_built: "",
};

/// One value, or an array of them.
fn each<T, All: FromIterator<T>>(field: Field, read: impl Fn(Field) -> Checked<T>) -> Checked<All> {
    field.one_or_many().into_iter().map(read).collect()
}

fn key(field: Field, kind: KeyKind) -> Checked<String> {
    let key = field.text()?.trim();
    if !kind.fits(key) {
        let name = format!("{kind:?}").to_lowercase();
        let letter = if kind == KeyKind::Curve { "X".into() } else { name[..1].to_uppercase() };
        return Err(field.must_be(&format!("a public {name} nkey: 56 characters that begin with {letter}")));
    }
    Ok(key.into())
}

/// A file's name, or the JWT itself.
fn operator(field: Field) -> Checked<(String, Claims<Operator>)> {
    let fault = |why: String| field.error(format!("error parsing operator JWT: {why}"));
    let text = field.text()?;
    let mut content = String::new();
    match File::open(text).and_then(|file| file.take(2 * MAX_TOKEN as u64).read_to_string(&mut content)) {
        Ok(_) => {}
        Err(_) if undecorate(text).starts_with(JWT_START) => content = text.into(),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            return Err(fault("the file is not UTF-8 text; save it as UTF-8".into()));
        }
        Err(error) => return Err(fault(format!("it is no JWT, and as a file it cannot be read: {error}"))),
    }
    let token = undecorate(&content);
    let claims = Claims::<Operator>::decode(token).map_err(|error| fault(error.to_string()))?;
    claims.validate().map_err(|error| fault(error.to_string()))?;
    Ok((token.into(), claims))
}

fn preload(accounts: &mut BTreeMap<String, String>, block: Field) -> Checked<()> {
    for field @ Field { key: name, .. } in block.entries()? {
        let token = undecorate(field.text()?);
        field.report.record(match Claims::<Account>::decode(token) {
            Err(error) => Err(field.error(format!("invalid account JWT: {error}"))),
            Ok(claims) if claims.subject != name => {
                Err(field
                    .error(format!("this JWT is for the account {:?}: list it under that", claims.subject)))
            }
            Ok(_) => set(accounts.entry(name.into()).or_default(), token.into()),
        });
    }
    Ok(())
}

fn sentinel(field: Field) -> Checked<Option<Secret>> {
    let Some(token) = field.optional_text()?.map(undecorate) else { return Ok(None) };
    let user = Claims::<User>::decode(token)
        .map_err(|error| field.error(format!("default sentinel JWT not valid: {error}")))?
        .nats;
    // A scope may make it one, which shows only when the account is known.
    let may_be_scoped = !user.issuer_account.is_empty() && user.rights == Rights::default();
    if !user.rights.bearer_token && !may_be_scoped {
        return Err(field.error("default sentinel must be a bearer token"));
    }
    Ok(Some(token.into()))
}

/// Checks these keys against the others, once the flags are in.
pub(crate) fn finish(draft: &mut Draft) -> Checked<()> {
    let trust = std::mem::take(&mut draft.trust);
    if trust.jwts.is_empty() && trust.trusted_keys.is_empty() {
        let is_idle = |key: &&&str| {
            key.starts_with("resolver") || trust.default_sentinel.is_some() && **key == "default_sentinel"
        };
        if let Some(key) = trust.positions.keys().find(is_idle) {
            return Err(trust.error(key, format!("{key} requires an operator: add one, or remove it")));
        }
        return callout::check(&draft.options).map_err(|why| trust.error("auth_callout", why));
    }
    let resolver = trust.resolver(draft);
    // Even when it is refused, so that no later check complains of a missing operator.
    draft.options.trust.operators = Some(trust.with(resolver.clone().unwrap_or(Resolver::Memory)));
    resolver.map(drop)
}

impl TrustDraft {
    fn mark(&mut self, key: &'static str, field: Field) -> &mut Self {
        self.positions.insert(key, field.at());
        self
    }

    fn error(&self, key: &str, message: impl Into<String>) -> Diagnostic {
        let at = [key, "operator", "trusted_keys"].into_iter().find_map(|key| self.positions.get(key));
        Diagnostic::new(at, message)
    }

    /// Settles the resolver and the system account.
    fn resolver(&self, draft: &mut Draft) -> Checked<Resolver> {
        if let Some((key, message)) = self.conflict(draft) {
            return Err(self.error(key, message));
        }
        let resolver = match (&self.resolver, &self.jwts[..]) {
            (Some(resolver), _) => resolver.clone(),
            (None, [(_, only)]) if !only.nats.account_server_url.is_empty() => {
                let url = format!("{}/accounts", only.nats.account_server_url.trim_end_matches('/'));
                resolver::url(&url).ok_or_else(|| {
                    self.error(
                        "operator",
                        "the operator's account server is not http or https: add a resolver",
                    )
                })?
            }
            _ => return Err(self.error("operator", "operators require an account resolver to be configured")),
        };
        let named: Vec<_> =
            self.jwts.iter().map(|(_, jwt)| &jwt.nats.system_account).filter(|a| !a.is_empty()).collect();
        let system = &mut draft.options.system_account;
        if system.is_none() {
            *system =
                self.jwts.first().map(|(_, jwt)| jwt.nats.system_account.clone()).filter(|a| !a.is_empty());
        }
        let (key, message) = match (&resolver, &*system) {
            (_, Some(system)) if !named.is_empty() && !named.contains(&system) => {
                ("operator", "system_account in config and operator JWT must be identical")
            }
            (_, Some(system)) if !KeyKind::Account.fits(system) => {
                ("operator", "with an operator, system_account must be that account's public key")
            }
            (Resolver::Folder(_), None) => (
                "resolver",
                "using nats based account resolver - the system account needs to be specified in configuration \
                 or the operator jwt",
            ),
            (Resolver::Url(_), _) if !self.preload.is_empty() => (
                "resolver_preload",
                "resolver preloads only available for writeable resolver types MEM/DIR/CACHE_DIR",
            ),
            (Resolver::Memory | Resolver::Folder(_), _) if draft.options.trust.resolver_tls.is_some() => {
                ("resolver_tls", "resolver_tls is only for a URL resolver: remove it")
            }
            _ => return Ok(resolver),
        };
        Err(self.error(key, message))
    }

    /// A setting that would have no effect beside an operator.
    fn conflict(&self, draft: &Draft) -> Option<(&'static str, &'static str)> {
        let options = &draft.options;
        let authorization = &options.authorization;
        let has_login =
            authorization.user.is_some() || authorization.token.is_some() || !authorization.users.is_empty();
        let conflicts = [
            (
                !self.jwts.is_empty() && !self.trusted_keys.is_empty(),
                "trusted_keys",
                "conflicting options for 'TrustedKeys' and 'TrustedOperators': keep operator or trusted_keys",
            ),
            (
                !options.accounts.is_empty(),
                "operator",
                "operators do not allow Accounts to be configured directly",
            ),
            (
                !options.mappings.is_empty(),
                "operator",
                "operators do not allow mappings here: put them in an account's JWT",
            ),
            (has_login, "operator", "operators do not allow users to be configured directly"),
            (
                options.no_auth_user.is_some(),
                "operator",
                "no_auth_user not compatible with Trusted Operator: use default_sentinel",
            ),
            (
                options.trust.callout.is_some(),
                "auth_callout",
                "operators do not allow authorization callouts to be configured directly",
            ),
        ];
        conflicts.into_iter().find_map(|(holds, key, message)| holds.then_some((key, message)))
    }

    fn with(&self, resolver: Resolver) -> Operators {
        let mut signers: BTreeMap<_, _> =
            self.trusted_keys.iter().map(|key| (key.clone(), UserSigners::AccountOrSigningKeys)).collect();
        for (_, Claims { subject, nats, .. }) in &self.jwts {
            let is_strict = nats.strict_signing_key_usage;
            let users =
                if is_strict { UserSigners::SigningKeysOnly } else { UserSigners::AccountOrSigningKeys };
            let keys = nats.signing_keys.iter().chain((!is_strict).then_some(subject));
            signers.extend(keys.map(|key| (key.clone(), users)));
        }
        Operators {
            jwts: self.jwts.clone(),
            signers,
            resolver,
            preload: self.preload.clone(),
            pinned_accounts: self.pinned_accounts.clone(),
            default_sentinel: self.default_sentinel.clone(),
        }
    }
}
