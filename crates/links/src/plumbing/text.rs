//! The JSON of handshakes, and the names in it.

use gannet_config::SubjectRule;
use gannet_wire::route::Rule;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// In bytes.
pub(crate) const LONGEST_NAME: usize = 256;

/// As much of a peer's text as logs and reports have use for.
pub(crate) fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_NAME)].into()
}

/// As Go reads JSON, `null` is no field.
pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_slice(json).ok()?;
    fields.retain(|_, value| !value.is_null());
    serde_json::from_value(fields.into()).ok()
}

pub(crate) fn json_line(verb: &str, body: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(body).expect("plain fields always serialize");
    format!("{verb} {json}\r\n").into_bytes()
}

/// `None` for one that allows everything.
pub(crate) fn wire_rule(rule: &SubjectRule) -> Option<Rule> {
    (*rule != SubjectRule::default()).then(|| Rule { allow: rule.allow.clone(), deny: rule.deny.clone() })
}
