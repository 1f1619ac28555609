//! A `permissions` block.

use gannet_subject::is_valid_filter;

use crate::keys::{Block, Checked, Field, set};
use crate::syntax::Value;
use crate::{Permissions, ResponseRule, SubjectRule};

const PERMISSIONS: Block<Permissions> = Block {
    keys: &[
        ("publish pub import", |p, f| set(&mut p.publish, rule(f, false)?)),
        ("subscribe sub export", |p, f| set(&mut p.subscribe, rule(f, true)?)),
        ("allow_responses publish_allow_responses", |p, f| set(&mut p.responses, responses(f)?)),
    ],
    not_built: "",
};

/// The rule, and whether its entries may name queue groups.
const RULE: Block<(SubjectRule, bool)> = Block {
    keys: &[
        ("allow", |(rule, takes_queues), f| set(&mut rule.allow, allowed(f, *takes_queues)?)),
        ("deny", |(rule, takes_queues), f| set(&mut rule.deny, entries(f, *takes_queues)?)),
    ],
    not_built: "",
};

/// The number of answers, and the nanoseconds for them.
const RESPONSES: Block<(i64, i64)> = Block {
    keys: &[
        ("max max_msgs max_messages max_responses", |r, f| set(&mut r.0, f.integer()?)),
        ("expires expiration ttl", |r, f| set(&mut r.1, f.signed_nanos()?)),
    ],
    not_built: "",
};

pub(in crate::keys) fn permissions(field: Field) -> Checked<Permissions> {
    let mut permissions = Permissions::default();
    PERMISSIONS.read(&mut permissions, field)?;
    Ok(permissions)
}

/// A block, or just what is allowed.
fn rule(field: Field, takes_queues: bool) -> Checked<SubjectRule> {
    let mut read = (SubjectRule::default(), takes_queues);
    match field.value() {
        Value::Map(_) => RULE.read(&mut read, field)?,
        _ => read.0.allow = allowed(field, takes_queues)?,
    }
    Ok(read.0)
}

fn allowed(field: Field, takes_queues: bool) -> Checked<Vec<String>> {
    let entries = entries(field, takes_queues)?;
    if entries.is_empty() {
        field.warn("an empty list of allowed subjects restricts nothing; to allow none, write deny: \">\"");
    }
    Ok(entries)
}

/// One filter or an array of them, without queue groups.
pub(in crate::keys) fn subjects(field: Field) -> Checked<Vec<String>> {
    entries(field, false)
}

fn entries(field: Field, takes_queues: bool) -> Checked<Vec<String>> {
    let is_valid = |word: &str| is_valid_filter(word.as_bytes());
    let entry = |item: Field| {
        let text = item.text()?;
        let fix = match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            _ if is_valid(text) => return Ok(text.to_owned()),
            [subject, queue] if takes_queues && is_valid(subject) && is_valid(queue) => {
                return Ok(format!("{subject} {queue}"));
            }
            [_, _] if !takes_queues => "only a subscription has a queue group",
            _ => "give tokens that are not empty, with '>' only as the last, and at most one queue group",
        };
        Err(item.error(format!("subject {text:?} is not a valid subject: {fix}")))
    };
    field.one_or_many().into_iter().map(entry).collect()
}

fn responses(field: Field) -> Checked<Option<ResponseRule>> {
    let mut given = (0, 0);
    match field.value() {
        Value::Bool(false) => return Ok(None),
        Value::Bool(true) => {}
        Value::Map(_) => RESPONSES.read(&mut given, field)?,
        _ => return Err(field.mismatch("true, false, or a block like { max: 5, expires: \"1m\" }")),
    }
    Ok(Some(ResponseRule::new(given.0, given.1)))
}
