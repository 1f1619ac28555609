//! What an account offers to others, and what it takes from them.

use std::collections::BTreeSet;
use std::time::Duration;

use gannet_subject::{
    Renaming, covers, has_wildcards, is_valid_filter, is_valid_subject, short_hash, tokens,
};

use super::Account;

/// Subjects that other accounts may import.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// A valid filter.
    pub subject: String,
    /// Who may import it.
    pub audience: Audience,
    /// `None` for a stream, whose messages go out to the importers. A service takes their requests in.
    pub service: Option<Service>,
}

/// Who may import an export.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// Every account.
    #[default]
    Public,
    /// The accounts with these names.
    Accounts(BTreeSet<String>),
    /// An account whose import has its own name as this token of the subject, counted from 1.
    TokenPosition(usize),
    /// An account whose import [is activated](Import::is_activated).
    Activated,
}

/// How an exported service answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// How many responses a request may get.
    pub responses: Responses,
    /// How long a request waits for its next response. Never zero.
    pub response_threshold: Duration,
    /// Only with [`Responses::Singleton`].
    pub latency: Option<Latency>,
    /// An importer's path traces go on in this account.
    pub allow_trace: bool,
}

impl Default for Service {
    fn default() -> Self {
        let response_threshold = Duration::from_secs(120);
        Self { responses: Responses::Singleton, response_threshold, latency: None, allow_trace: false }
    }
}

/// How many responses a request may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Responses {
    /// One.
    Singleton,
    /// Any number, up to an empty one.
    Stream,
    /// As [`Responses::Stream`]; they are parts of one answer.
    Chunked,
}

/// Which requests to a service are timed, and where the results go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latency {
    /// In the exporting account, without wildcards.
    pub subject: String,
    /// The share in percent, besides those whose tracing headers ask for it. 0 is `headers`.
    pub sampling: u8,
}

/// Subjects taken from another account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    /// The exporting account.
    pub account: String,
    /// Their names there and here.
    pub subjects: Renaming,
    /// Which way messages go.
    pub kind: ImportKind,
    /// The exporter has signed a token for it, which is valid now.
    pub is_activated: bool,
}

/// Which way an import's messages go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportKind {
    /// From the exporter's publishers to this account's subscribers.
    Stream {
        /// The exporter's path traces go on in this account.
        allow_trace: bool,
    },
    /// From this account's publishers to the exporter's subscribers.
    Service {
        /// The exporter learns which client asks, and not just its account.
        share: bool,
    },
}

/// What an import's subjects are called in the importing account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalName<'a> {
    /// As in the exporting account.
    Same,
    /// The same behind these tokens, with or without a last dot.
    Prefix(&'a str),
    /// A filter, in which `$1` or `{{wildcard(1)}}` may stand for a `*`.
    Subject(&'a str),
}

impl Export {
    /// Checks an export of the account called `owner`, and fills in `{{account-hash()}}`.
    pub fn new(
        owner: &str,
        subject: &str,
        audience: Audience,
        service: Option<Service>,
    ) -> Result<Self, String> {
        let subject = expand_account_hashes(subject, owner, None)?;
        if !is_valid_filter(subject.as_bytes()) {
            return Err(gannet_subject::RenamingError::Invalid(subject).to_string());
        }
        if let Audience::TokenPosition(position) = audience
            && position.checked_sub(1).and_then(|index| subject.split('.').nth(index)) != Some("*")
        {
            return Err(format!("account_token_position {position} must be that of a `*`, counted from 1"));
        }
        if let Some(Service { latency: Some(latency), responses, .. }) = &service {
            let results = latency.subject.as_bytes();
            if *responses != Responses::Singleton {
                return Err("bad service response type: latency is tracked only for a singleton".into());
            } else if !is_valid_subject(results) {
                return Err(format!("latency subject {:?} must be one without wildcards", latency.subject));
            } else if covers(subject.as_bytes(), results) {
                return Err(format!("latency subject {:?} must lie outside the service", latency.subject));
            }
        }
        Ok(Self { subject, audience, service })
    }

    fn admits(&self, importer: &str, import: &Import) -> bool {
        match &self.audience {
            Audience::Public => true,
            Audience::Accounts(names) => names.contains(importer),
            Audience::TokenPosition(position) => {
                let token = tokens(import.subjects.remote().as_bytes()).nth(position.wrapping_sub(1));
                token.is_some_and(|token| token == importer.as_bytes() && !has_wildcards(token))
            }
            Audience::Activated => import.is_activated,
        }
    }
}

impl Import {
    /// Checks an import of `subject` from `exporter` into `importer`, and fills in `{{account-hash()}}` and
    /// `{{account-hash-import()}}`. It is not activated.
    pub fn new(
        importer: &str,
        exporter: &str,
        kind: ImportKind,
        subject: &str,
        name: LocalName,
    ) -> Result<Self, String> {
        let expand = |subject| expand_account_hashes(subject, importer, Some(exporter));
        let remote = expand(subject)?;
        let local = match name {
            LocalName::Same | LocalName::Prefix("") | LocalName::Subject("") => remote.clone(),
            LocalName::Prefix(prefix) if has_wildcards(prefix.as_bytes()) => {
                return Err(format!("stream import prefix {prefix:?} can not contain wildcard tokens"));
            }
            LocalName::Prefix(prefix) => {
                format!("{}.{remote}", expand(prefix.strip_suffix('.').unwrap_or(prefix))?)
            }
            LocalName::Subject(local) => expand(local)?,
        };
        let subjects = match kind {
            _ if local == remote => Renaming::unchanged(&remote),
            ImportKind::Stream { .. } => Renaming::of_stream(&remote, &local),
            ImportKind::Service { .. } => Renaming::of_service(&remote, &local),
        };
        let subjects = subjects.map_err(|error| error.to_string())?;
        Ok(Self { account: exporter.into(), subjects, kind, is_activated: false })
    }

    /// Whether requests go to the exporter.
    pub fn is_service(&self) -> bool {
        matches!(self.kind, ImportKind::Service { .. })
    }

    /// What two imports of one account must not have in common.
    pub fn identity(&self) -> (bool, &str, &str) {
        let subject = if self.is_service() { self.subjects.local() } else { self.subjects.remote() };
        (self.is_service(), &self.account, subject)
    }
}

impl Account {
    /// The export of this account under which `importer` may have `import`.
    pub fn export_for(&self, importer: &str, import: &Import) -> Option<&Export> {
        let wanted = import.subjects.remote();
        let covering = self.exports.iter().filter(|export| {
            export.service.is_some() == import.is_service()
                && covers(export.subject.as_bytes(), wanted.as_bytes())
        });
        // An export of the very subject decides, and of several such a private one.
        let rank = |export: &Export| match export.subject == wanted {
            true => 1 + u8::from(export.audience != Audience::Public),
            false => 0,
        };
        let best = covering.clone().map(rank).max()?;
        covering.filter(|export| rank(export) == best).find(|export| export.admits(importer, import))
    }
}

/// Replaces each token that is `{{account-hash()}}` or, in an import, `{{account-hash-import()}}`.
pub(crate) fn expand_account_hashes(
    subject: &str,
    account: &str,
    exporter: Option<&str>,
) -> Result<String, String> {
    expand_hashes(subject, account, exporter.map(|name| ("-import(", name)))
}

/// The same for a leaf's deny list, where `{{account-hash-leaf-remote()}}` is the account at the other end.
pub fn expand_leaf_hashes(subject: &str, account: &str, remote_account: &str) -> Result<String, String> {
    expand_hashes(subject, account, Some(("-leaf-remote(", remote_account)))
}

/// `other` is how the name of a second function ends, and the account that it stands for.
fn expand_hashes(subject: &str, account: &str, other: Option<(&str, &str)>) -> Result<String, String> {
    let expand = |token: &str| {
        let plain = token.split_ascii_whitespace().collect::<String>().to_ascii_lowercase();
        match (plain.strip_prefix("{{account-hash").and_then(|rest| rest.strip_suffix(")}}")), other) {
            (None, _) => Ok(token.to_owned()),
            (Some("("), _) => Ok(short_hash(account)),
            (Some(ending), Some((known, name))) if ending == known => Ok(short_hash(name)),
            (Some(_), _) => Err(format!("cannot use {token:?} here, only {{{{account-hash()}}}}")),
        }
    };
    Ok(subject.split('.').map(expand).collect::<Result<Vec<_>, _>>()?.join("."))
}
