//! `mappings`, at the top level and in an account.

use std::collections::{BTreeMap, HashMap, HashSet};

use gannet_subject::{Transform, TransformError};

use super::{Block, Checked, Field, set};
use crate::syntax::Value;
use crate::{Destination, Mapping, Remainder};

const ALL: u8 = 100;

/// One destination as written.
#[derive(Default)]
struct Entry {
    subject: String,
    weight: Option<u8>,
    /// Empty if it applies everywhere.
    cluster: String,
}

const ENTRY: Block<Entry> = Block {
    keys: &[
        ("destination dest", |e, f| set(&mut e.subject, f.text()?.into())),
        ("weight", |e, f| set(&mut e.weight, Some(weight(f)?))),
        ("cluster", |e, f| set(&mut e.cluster, f.text()?.into())),
    ],
    not_built: "",
};

/// Adds the block's mappings to those of `account`. A later one replaces an earlier one with its source.
pub(super) fn read(mappings: &mut Vec<Mapping>, account: &str, block: Field) -> Checked<()> {
    for (key, entry) in block.map()?.in_order() {
        let field = Field { key, node: &entry.node, ..block };
        block.report.record(mapping(account, field).map(|mapping| mappings.push(mapping)));
    }
    let mut sources = HashSet::new();
    mappings.reverse();
    mappings.retain(|mapping| sources.insert(mapping.source.clone()));
    mappings.reverse();
    Ok(())
}

fn mapping(account: &str, field: Field) -> Checked<Mapping> {
    let source = expand(field.key, account, field)?;
    if source.is_empty() || Transform::new(&source, "").is_err() {
        let fix = TransformError::Source(source).fix();
        return Err(field.error(format!("Subject {:?} is not a valid subject: {fix}", field.key)));
    }
    let mut in_cluster: BTreeMap<String, Vec<_>> = BTreeMap::new();
    let mut subjects = HashSet::new();
    let mut totals: HashMap<String, u8> = HashMap::new();
    for item in field.items().map_or_else(|_| vec![field], Iterator::collect) {
        let refuse = |why: String| item.error(format!("Error adding mapping for {source:?}: {why}"));
        let Some(Entry { subject, weight: Some(weight), cluster }) = entry(item, field)? else { continue };
        let subject = expand(&subject, account, item)?;
        let transform = Transform::new(&source, &subject)
            .map_err(|error| refuse(format!("destination {subject:?}: {error}; {}", error.fix())))?;
        if let Some(twice) = subjects.replace(subject) {
            return Err(refuse(format!("duplicate entry for {twice:?}; list it once")));
        }
        in_cluster.entry(cluster.clone()).or_default().push(Destination { transform, weight });
        let total = totals.entry(cluster).or_default();
        *total += weight;
        if *total > ALL {
            return Err(refuse(format!("total weight needs to be <= 100, but reaches {total}")));
        }
    }
    let remainder = if subjects.contains(&source) { Remainder::Dropped } else { Remainder::Kept };
    let destinations = in_cluster.remove("").unwrap_or_default();
    Ok(Mapping { source, destinations, in_cluster, remainder })
}

/// Reads a mapping's value, or one item of it. `None` if its faults are already in the report.
fn entry(item: Field, mapping: Field) -> Checked<Option<Entry>> {
    let mut entry = Entry::default();
    let earlier_errors = item.report.errors.borrow().len();
    match (mapping.value(), item.value()) {
        (Value::Text(subject), _) => (entry.subject, entry.weight) = (subject.to_string(), Some(ALL)),
        (_, Value::Map(_)) => ENTRY.read(&mut entry, item)?,
        _ => return Err(item.mismatch("a subject, or blocks like { destination: SUBJECT, weight: 50% }")),
    }
    if item.report.errors.borrow().len() > earlier_errors {
        Ok(None)
    } else if entry.subject.is_empty() {
        Err(item.error(format!("Missing destination in the mapping for {:?}: name a subject", item.key)))
    } else if entry.weight.is_none() {
        let subject = entry.subject;
        Err(item.error(format!(
            "Missing weight for mapping destination {subject:?}: add one, such as weight: 100%"
        )))
    } else {
        Ok(Some(entry))
    }
}

fn weight(field: Field) -> Checked<u8> {
    field.percent().ok_or_else(|| {
        field.error("Invalid weight for mapping destination: give a whole number from 0 to 100, such as 50%")
    })
}

/// Replaces each `{{account-hash()}}` token.
fn expand(subject: &str, account: &str, field: Field) -> Checked<String> {
    let expand_token = |token: &str| {
        let plain = token.split_ascii_whitespace().collect::<String>().to_ascii_lowercase();
        match plain.strip_prefix("{{account-hash").and_then(|rest| rest.strip_suffix(")}}")) {
            None => Ok(token.to_owned()),
            Some("(") => Ok(gannet_subject::short_hash(account)),
            Some(_) => {
                Err(field.error(format!("a mapping cannot use {token:?}, only {{{{account-hash()}}}}")))
            }
        }
    };
    Ok(subject.split('.').map(expand_token).collect::<Checked<Vec<_>>>()?.join("."))
}
