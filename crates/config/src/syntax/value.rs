//! The tree that a configuration parses to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::diagnostic::Position;

/// Cheap to clone, since each use of a variable is a clone.
#[derive(Clone)]
pub(crate) enum Value {
    Text(Rc<str>),
    Integer(i64),
    Float(f64),
    Bool(bool),
    Datetime(Rc<str>),
    Array(Rc<[Node]>),
    Map(Rc<Map>),
}

/// A value and where it stands: at its key in a map, or at itself in an array.
pub(crate) struct Node {
    pub value: Value,
    pub at: Position,
}

pub(crate) struct Entry {
    pub node: Node,
    /// A `$reference` resolved to this entry, so its key need not be a known one.
    pub is_variable: Cell<bool>,
    order: usize,
}

/// Keys as written. A repeated key replaces the earlier one.
#[derive(Default)]
pub(crate) struct Map {
    entries: BTreeMap<String, Entry>,
    inserted: usize,
}

impl Map {
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn insert(&mut self, key: String, node: Node) {
        self.entries.insert(key, Entry { node, is_variable: Cell::new(false), order: self.inserted });
        self.inserted += 1;
    }

    /// Takes over an included file's entries.
    pub fn append(&mut self, included: Map) {
        for (key, entry) in included.entries {
            self.entries.insert(key, Entry { order: self.inserted + entry.order, ..entry });
        }
        self.inserted += included.inserted;
    }

    /// The entries in the order in which they were written.
    pub fn in_order(&self) -> Vec<(&str, &Entry)> {
        let mut entries: Vec<_> = self.entries.iter().map(|(key, entry)| (key.as_str(), entry)).collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.order);
        entries
    }

    /// The hash of the content, whatever its layout, which tools compare with `/varz`'s.
    pub fn digest(&self) -> String {
        let json = serde_json::to_string(self).expect("every key is a string");
        // nats-server hashes Go's JSON, which escapes these three and ends with a newline.
        let json = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026") + "\n";
        format!("sha256:{:x}", Sha256::digest(json))
    }
}

impl Serialize for Map {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries.iter().map(|(key, entry)| (key, &entry.node.value)))
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) | Self::Datetime(text) => serializer.serialize_str(text),
            Self::Integer(number) => serializer.serialize_i64(*number),
            Self::Float(number) if number.fract() == 0.0 => serializer.serialize_i128(*number as i128),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Array(items) => serializer.collect_seq(items.iter().map(|item| &item.value)),
            Self::Map(map) => map.serialize(serializer),
        }
    }
}

impl Value {
    /// The kind of value, for messages, which never repeat a value: it could be a secret.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Text(_) => "a string",
            Self::Integer(_) => "a whole number",
            Self::Float(_) => "a fraction",
            Self::Bool(_) => "a boolean",
            Self::Datetime(_) => "a date",
            Self::Array(_) => "an array",
            Self::Map(_) => "a block",
        }
    }

    /// The bytes that this value would take if nothing were shared, and its levels of nesting.
    pub fn extent(&self) -> (usize, usize) {
        let add = |(bytes, depth): (usize, usize), (key, node): (&str, &Node)| {
            let inner = node.value.extent();
            (bytes + key.len() + inner.0, depth.max(inner.1 + 1))
        };
        let own = size_of::<Node>();
        match self {
            Self::Text(text) => (own + text.len(), 0),
            Self::Array(items) => items.iter().map(|item| ("", item)).fold((own, 1), add),
            Self::Map(map) => {
                map.entries.iter().map(|(key, entry)| (&**key, &entry.node)).fold((own, 1), add)
            }
            _ => (own, 0),
        }
    }
}
