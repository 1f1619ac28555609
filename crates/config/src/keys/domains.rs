//! JetStream domains, which are subject mappings: out of the server's own, and into an account's default.

use gannet_subject::Transform;

use super::{Checked, Field, jetstream};
use crate::diagnostic::{Diagnostic, Position};
use crate::draft::Draft;
use crate::{Account, DEFAULT_SYSTEM_ACCOUNT, Destination, GLOBAL_ACCOUNT, Mapping, Options, Remainder};

const API_SUBJECTS: [&str; 7] =
    ["INFO", "STREAM.>", "CONSUMER.>", "DIRECT.>", "META.>", "SERVER.>", "ACCOUNT.>"];
const BUCKET_SUBJECTS: [&str; 2] = ["$KV.>", "$OBJ.>"];

/// An entry of `default_js_domain`.
#[derive(Clone)]
pub(crate) struct DefaultDomain {
    account: String,
    /// An empty one lets the account's JetStream subjects cross leaf connections, and needs no mappings.
    domain: String,
    mappings: Vec<Mapping>,
    at: Position,
}

/// Each subject of JetStream, and what it is called in the domain.
fn subjects(domain: &str) -> impl Iterator<Item = (String, String)> {
    let plain =
        API_SUBJECTS.map(|rest| ("$JS.API.", rest)).into_iter().chain(BUCKET_SUBJECTS.map(|all| ("", all)));
    plain.map(move |(prefix, rest)| (format!("{prefix}{rest}"), format!("$JS.{domain}.API.{rest}")))
}

/// `None` if the domain's name would be read as a function.
fn mapping(source: String, destination: &str) -> Option<Mapping> {
    let destinations =
        vec![Destination { transform: Transform::new(&source, destination).ok()?, weight: 100 }];
    Some(Mapping { source, destinations, in_cluster: Default::default(), remainder: Remainder::Kept })
}

/// Lets every account reach JetStream by the server's domain too.
pub(crate) fn map_own_domain(options: &mut Options) {
    let domain = options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_deref());
    let all = options.accounts.iter_mut().map(|account| &mut account.mappings).chain([&mut options.mappings]);
    all.for_each(|mappings| add_mappings(domain, mappings));
}

impl Options {
    /// Lets an account that is not from the file reach JetStream by the server's domain too.
    pub fn map_own_domain(&self, account: &mut Account) {
        add_mappings(
            self.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_deref()),
            &mut account.mappings,
        );
    }
}

/// The account's own mappings come first.
fn add_mappings(domain: Option<&str>, mappings: &mut Vec<Mapping>) {
    for (plain, in_domain) in domain.into_iter().flat_map(subjects) {
        if mappings.iter().all(|own| own.source != in_domain) {
            mappings.extend(mapping(in_domain, &plain));
        }
    }
}

pub(super) fn read_defaults(draft: &mut Draft, block: Field) -> Checked<()> {
    for field in block.entries()? {
        block.report.record(DefaultDomain::read(field).map(|entry| draft.default_domains.push(entry)));
    }
    Ok(())
}

impl DefaultDomain {
    fn read(field: Field) -> Checked<Self> {
        let domain = jetstream::domain(field)?;
        let pairs = domain.as_deref().into_iter().flat_map(subjects);
        let mappings = pairs.map(|(plain, in_domain)| mapping(plain, &in_domain)).collect::<Option<_>>();
        let mappings = mappings.ok_or_else(|| field.must_be("the plain name of a domain"))?;
        Ok(Self { account: field.key.into(), domain: domain.unwrap_or_default(), mappings, at: field.at() })
    }

    /// Gives the account its mappings, in place of any with the same sources.
    pub fn apply(self, options: &mut Options) -> Checked<()> {
        let name = &self.account;
        let refuse = |message: String| Err(Diagnostic::new(Some(&self.at), message));
        if name == options.system_account.as_deref().unwrap_or(DEFAULT_SYSTEM_ACCOUNT) {
            return refuse(format!("system account {name:?} can not be in default_js_domain"));
        }
        let mappings = match options.accounts.iter_mut().find(|account| account.name == *name) {
            Some(account) if account.jetstream.is_some() && !self.mappings.is_empty() => {
                return refuse(format!(
                    "default_js_domain contains account name {name:?} with enabled JetStream: keep one of the two"
                ));
            }
            Some(account) => &mut account.mappings,
            None if name == GLOBAL_ACCOUNT => &mut options.mappings,
            None => return refuse(format!("default_js_domain references non existing account {name:?}")),
        };
        mappings.retain(|old| self.mappings.iter().all(|new| new.source != old.source));
        mappings.extend(self.mappings);
        options.default_js_domain.insert(self.account, self.domain);
        Ok(())
    }
}
