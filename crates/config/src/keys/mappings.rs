//! `mappings`, at the top level and in an account.

use std::collections::HashSet;

use super::{Block, Checked, Field, set};
use crate::Mapping;
use crate::mapping::ALL;
use crate::syntax::Value;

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
    for field in block.entries()? {
        block.report.record(mapping(account, field).map(|mapping| mappings.push(mapping)));
    }
    let mut sources = HashSet::new();
    mappings.reverse();
    mappings.retain(|mapping| sources.insert(mapping.source.clone()));
    mappings.reverse();
    Ok(())
}

fn mapping(account: &str, field: Field) -> Checked<Mapping> {
    let mut entries = Vec::new();
    for item in field.one_or_many() {
        entries.extend(entry(item, field)?.map(|entry| (item, entry)));
    }
    let destinations: Vec<_> = entries
        .iter()
        .map(|(_, entry)| (&*entry.subject, entry.weight.unwrap_or(ALL), &*entry.cluster))
        .collect();
    Mapping::checked(account, field.key, &destinations)
        .map_err(|(place, message)| place.map_or(field, |place| entries[place].0).error(message))
}

/// Reads a mapping's value, or one item of it. `None` if its faults are already in the report.
fn entry(item: Field, mapping: Field) -> Checked<Option<Entry>> {
    let mut entry = Entry::default();
    let watch = item.report.watch();
    match (mapping.value(), item.value()) {
        (Value::Text(subject), _) => (entry.subject, entry.weight) = (subject.to_string(), Some(ALL)),
        (_, Value::Map(_)) => ENTRY.read(&mut entry, item)?,
        _ => return Err(item.mismatch("a subject, or blocks like { destination: SUBJECT, weight: 50% }")),
    }
    if !watch.is_clean() {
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
