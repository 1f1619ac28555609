//! `default_js_domain`: accounts without JetStream whose requests go to a domain.

use gannet_subject::Transform;

use super::{Checked, Field, jetstream};
use crate::diagnostic::{Diagnostic, Position};
use crate::draft::Draft;
use crate::{DEFAULT_SYSTEM_ACCOUNT, Destination, GLOBAL_ACCOUNT, Mapping, Options, Remainder};

const API_SUBJECTS: [&str; 7] =
    ["INFO", "STREAM.>", "CONSUMER.>", "DIRECT.>", "META.>", "SERVER.>", "ACCOUNT.>"];
const BUCKET_SUBJECTS: [&str; 2] = ["$KV.>", "$OBJ.>"];

#[derive(Clone)]
pub(crate) struct DefaultDomain {
    account: String,
    /// None for an empty domain, which matters only to leaf nodes.
    mappings: Vec<Mapping>,
    at: Position,
}

pub(super) fn read(draft: &mut Draft, block: Field) -> Checked<()> {
    for (key, entry) in block.map()?.in_order() {
        let field = Field { key, node: &entry.node, ..block };
        block.report.record(mappings(field).map(|mappings| {
            draft.default_domains.push(DefaultDomain { account: key.into(), mappings, at: field.at() });
        }));
    }
    Ok(())
}

fn mappings(field: Field) -> Checked<Vec<Mapping>> {
    let Some(domain) = jetstream::domain(field)? else { return Ok(Vec::new()) };
    let sources =
        API_SUBJECTS.map(|rest| ("$JS.API.", rest)).into_iter().chain(BUCKET_SUBJECTS.map(|all| ("", all)));
    let mapping = |(prefix, rest): (&str, &str)| {
        let source = format!("{prefix}{rest}");
        let transform = Transform::new(&source, &format!("$JS.{domain}.API.{rest}"))
            .map_err(|_| field.must_be("the plain name of a domain"))?;
        let destinations = vec![Destination { transform, weight: 100 }];
        Ok(Mapping { source, destinations, remainder: Remainder::Kept })
    };
    sources.map(mapping).collect()
}

impl DefaultDomain {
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
        Ok(())
    }
}
