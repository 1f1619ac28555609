//! An account, as its operator signed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Body, Claims, Error, Export, Import, KeyKind, Permissions, Scope, require, sharing};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Account {
    pub imports: Vec<Import>,
    pub exports: Vec<Export>,
    pub limits: Limits,
    /// Other keys that sign for it, some with a scope that their users get.
    #[serde(deserialize_with = "signing_keys")]
    pub signing_keys: BTreeMap<String, Option<Scope>>,
    pub revocations: Revocations,
    /// For users that have none of their own.
    pub default_permissions: Permissions,
    pub mappings: BTreeMap<String, Vec<WeightedSubject>>,
    pub authorization: ExternalAuthorization,
    pub trace: Option<Trace>,
    pub cluster_traffic: String,
    pub tags: Vec<String>,
}

impl Body for Account {
    const TYPE: &'static str = "account";
    const ISSUERS: &'static [KeyKind] = &[KeyKind::Operator, KeyKind::Account];
}

/// What the operator allows. A negative number is no limit; one that is left out is 0, and allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// For each connection.
    pub subs: i64,
    pub payload: i64,
    pub imports: i64,
    pub exports: i64,
    /// Whether exports may have wildcards, where their number is limited.
    pub wildcards: bool,
    pub disallow_bearer: bool,
    pub conn: i64,
    pub leaf: i64,
    /// Of no effect beside `tiered_limits`.
    #[serde(flatten)]
    pub jetstream: JetStreamLimits,
    /// By `R1`, `R3` and so on.
    pub tiered_limits: BTreeMap<String, JetStreamLimits>,
}

/// A negative size is no limit, and 0 allows nothing. The other numbers limit only when positive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct JetStreamLimits {
    pub mem_storage: i64,
    pub disk_storage: i64,
    pub streams: i64,
    pub consumer: i64,
    pub max_ack_pending: i64,
    pub mem_max_stream_bytes: i64,
    pub disk_max_stream_bytes: i64,
    pub max_bytes_required: bool,
}

/// By public key or `*`: the time up to which, inclusive, all that was issued to it is void.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Revocations(BTreeMap<String, i64>);

impl Revocations {
    pub fn cover<T>(&self, claims: &Claims<T>) -> bool {
        [&claims.subject, "*"]
            .iter()
            .filter_map(|key| self.0.get(*key))
            .any(|until| claims.issued_at <= *until)
    }
}

/// One destination of a mapping.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct WeightedSubject {
    pub subject: String,
    /// In percent; 0 stands for 100.
    pub weight: u8,
    pub cluster: String,
}

/// An auth callout, which is on when it has `auth_users`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExternalAuthorization {
    /// The users that answer it, and so bypass it.
    pub auth_users: Vec<String>,
    /// Other accounts that it may put users in, or `*`.
    pub allowed_accounts: Vec<String>,
    pub xkey: String,
}

/// Where path traces go.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub dest: String,
    /// In percent; 0 stands for 100.
    pub sampling: u8,
}

fn signing_keys<'de, D: Deserializer<'de>>(list: D) -> Result<BTreeMap<String, Option<Scope>>, D::Error> {
    let read = |entry: Value| match entry {
        Value::String(key) => Ok((key, None)),
        scope if scope["kind"] == "user_scope" => {
            let key = scope["key"].as_str().unwrap_or_default().to_owned();
            Ok((key, Some(Scope::deserialize(scope).map_err(serde::de::Error::custom)?)))
        }
        _ => Err(serde::de::Error::custom("unknown signing key scope")),
    };
    Vec::deserialize(list)?.into_iter().map(read).collect()
}

impl Claims<Account> {
    /// Checks all but the mappings, which are checked as they are compiled.
    pub fn validate(&self) -> Result<(), Error> {
        let account = &self.nats;
        KeyKind::Account.check(&self.subject, "the subject")?;
        account.signing_keys.keys().try_for_each(|key| KeyKind::Account.check(key, "a signing key"))?;
        account.check_limits()?;
        sharing::check_exports(&account.exports)?;
        sharing::check_imports(&account.imports, &self.subject)?;
        account.default_permissions.validate()?;
        account.authorization.validate()?;
        if let Some(Trace { dest, sampling }) = &account.trace {
            require!(
                gannet_subject::is_valid_subject(dest.as_bytes()),
                "trace subject {dest:?} is not valid"
            );
            require!(*sampling <= 100, "trace sampling {sampling} is not from 1 to 100");
        }
        let traffic = account.cluster_traffic.as_str();
        require!(matches!(traffic, "" | "system" | "owner"), "unknown cluster traffic option: {traffic:?}");
        Ok(())
    }
}

impl Account {
    fn check_limits(&self) -> Result<(), Error> {
        let Limits { imports, exports, wildcards, ref tiered_limits, .. } = self.limits;
        for (what, count, most) in
            [("imports", self.imports.len(), imports), ("exports", self.exports.len(), exports)]
        {
            require!(
                usize::try_from(most).ok().is_none_or(|most| count <= most),
                "the account contains more {what} than allowed by the operator: {count}, of {most}"
            );
        }
        let is_wild = |export: &Export| gannet_subject::has_wildcards(export.subject.as_bytes());
        require!(
            exports < 0 || wildcards || !self.exports.iter().any(is_wild),
            "the account contains wildcard exports that are not allowed by the operator"
        );
        require!(!tiered_limits.contains_key(""), "a tier of JetStream limits has no name");
        Ok(())
    }
}

impl ExternalAuthorization {
    pub fn is_on(&self) -> bool {
        !self.auth_users.is_empty()
    }

    /// Whether it may put users in this other account.
    pub fn allows(&self, account: &str) -> bool {
        self.allowed_accounts.iter().any(|allowed| allowed == "*" || allowed == account)
    }

    fn validate(&self) -> Result<(), Error> {
        require!(
            self.is_on() || self.allowed_accounts.is_empty(),
            "external authorization cannot have accounts without users"
        );
        self.auth_users.iter().try_for_each(|user| KeyKind::User.check(user, "one of auth_users"))?;
        if self.allowed_accounts != ["*"] {
            let check = |account: &String| KeyKind::Account.check(account, "one of allowed_accounts");
            self.allowed_accounts.iter().try_for_each(check)?;
        }
        KeyKind::Curve.check_if_set(&self.xkey, "xkey")
    }
}
