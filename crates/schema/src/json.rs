//! Reads request bodies as tolerantly as Go does: keys in any letter case, the last of two equal keys, and
//! null for "not given".

use std::fmt::{self, Display};

use gannet_reason::{Code, Refusal};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Map, Value};

/// Reads a body into one of this crate's types, or refuses with 10025. An empty body is `{}`.
///
/// Unknown fields are refused if `strict`, and otherwise skipped.
pub fn parse<T: DeserializeOwned>(body: &[u8], strict: bool) -> Result<T, Refusal> {
    from_object(parse_object(body)?, strict)
}

/// [`parse`] for requests whose body is optional: what does not begin like JSON counts as none.
pub fn parse_or_default<T: DeserializeOwned + Default>(body: &[u8], strict: bool) -> Result<T, Refusal> {
    match body.trim_ascii_start().first() {
        Some(b'{' | b'[') => parse(body, strict),
        _ => Ok(T::default()),
    }
}

/// Whether the body is nothing, or an object with no fields.
pub fn is_empty_request(body: &[u8]) -> bool {
    let inside = body.trim_ascii().strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
    body.is_empty() || inside.is_some_and(|inside| inside.trim_ascii().is_empty())
}

/// Lenient [`parse`] for requests that come at the rate of messages; it builds no tree for a tidy body.
/// `T` must deny unknown fields, or a key in another letter case would be lost.
pub(crate) fn parse_frequent<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let tidy = body.starts_with(b"{").then(|| serde_json::from_slice(body).ok()).flatten();
    tidy.map_or_else(|| parse(body, false), Ok)
}

pub(crate) fn parse_object(body: &[u8]) -> Result<Map<String, Value>, Refusal> {
    if body.trim_ascii().is_empty() {
        return Ok(Map::new());
    }
    match serde_json::from_str::<Option<_>>(&String::from_utf8_lossy(body)) {
        Ok(object) => Ok(object.unwrap_or_default()),
        Err(error) => Err(Refusal::new(Code::InvalidJson)
            .detail(&error)
            .cause(format_args!("the body is not a JSON object: {error}"))),
    }
}

pub(crate) fn from_object<T: DeserializeOwned>(
    object: Map<String, Value>,
    strict: bool,
) -> Result<T, Refusal> {
    T::deserialize(Tolerant { value: Value::Object(object), field: "", strict }).map_err(Refusal::from)
}

/// For `skip_serializing_if`: Go's `omitempty`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug)]
enum Misfit {
    UnknownField(String),
    /// `field` is empty until the error has passed through the field's own deserializer.
    BadValue {
        field: &'static str,
        problem: String,
    },
}

impl Misfit {
    fn within(self, outer: &'static str) -> Self {
        match self {
            Self::BadValue { field: "", problem } => Self::BadValue { field: outer, problem },
            located => located,
        }
    }
}

impl Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownField(name) => write!(formatter, "json: unknown field {name:?}"),
            Self::BadValue { problem, .. } => formatter.write_str(problem),
        }
    }
}

impl std::error::Error for Misfit {}

impl de::Error for Misfit {
    fn custom<T: Display>(problem: T) -> Self {
        Self::BadValue { field: "", problem: problem.to_string() }
    }
}

impl From<Misfit> for Refusal {
    fn from(misfit: Misfit) -> Self {
        let refusal = Self::new(Code::InvalidJson).detail(&misfit);
        match misfit {
            Misfit::UnknownField(name) => refusal
                .cause(format_args!("this request has no field {name:?}"))
                .fix("correct or remove it, or set 'strict: false' in the server's jetstream block"),
            Misfit::BadValue { field, problem } => refusal
                .cause(format_args!("the value of {field} does not fit: {problem}"))
                .fix(format_args!("correct {field}; a duration is a whole number of nanoseconds")),
        }
    }
}

struct Tolerant {
    value: Value,
    field: &'static str,
    strict: bool,
}

impl IntoDeserializer<'_, Misfit> for Tolerant {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Hands out a struct's fields, and notes in an error which of them it was.
struct Fields {
    rest: std::vec::IntoIter<Tolerant>,
    current: Option<Tolerant>,
}

impl<'de> de::MapAccess<'de> for Fields {
    type Error = Misfit;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Misfit> {
        self.current = self.rest.next();
        self.current.as_ref().map(|entry| seed.deserialize(entry.field.into_deserializer())).transpose()
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Misfit> {
        let entry = self.current.take().expect("serde asks for the key first");
        let field = entry.field;
        seed.deserialize(entry).map_err(|misfit| misfit.within(field))
    }
}

impl Tolerant {
    fn cannot_unmarshal(&self, problem: impl Display) -> Misfit {
        de::Error::custom(format_args!("json: cannot unmarshal into field {}: {problem}", self.field))
    }
}

impl<'de> Deserializer<'de> for Tolerant {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Misfit> {
        let inner = |value| Self { value, field: self.field, strict: self.strict };
        match self.value.take() {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(inner))),
            Value::Object(entries) => visitor
                .visit_map(MapDeserializer::new(entries.into_iter().map(|(key, value)| (key, inner(value))))),
            scalar => scalar.deserialize_any(visitor).map_err(|error| self.cannot_unmarshal(error)),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        let Value::Object(entries) = self.value.take() else {
            return Err(self.cannot_unmarshal("expected an object"));
        };
        let mut fields: Vec<Self> = Vec::new();
        for (key, value) in entries {
            match known.iter().find(|field| field.eq_ignore_ascii_case(&key)) {
                None if self.strict => return Err(Misfit::UnknownField(key)),
                Some(&field) if !value.is_null() => {
                    fields.retain(|earlier| earlier.field != field);
                    fields.push(Self { value, field, strict: self.strict });
                }
                _ => {}
            }
        }
        visitor.visit_map(Fields { rest: fields.into_iter(), current: None })
    }

    /// A null field never gets here, so there is always a value.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_some(self)
    }

    /// A null inside a list or a map is the empty text.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.value.is_null() { visitor.visit_str("") } else { self.deserialize_any(visitor) }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Discard, StreamConfig};

    fn refusal(body: &str) -> Refusal {
        parse::<StreamConfig>(body.as_bytes(), true).unwrap_err()
    }

    #[test]
    fn letter_case_nulls_and_repeats_are_tolerated() {
        let body = br#"{"NAME":"A","max_msgs":1,"max_msgs":2,"subjects":null,"placement":null,
            "discard":"New","metadata":{"Key":null}}"#;
        let expected = StreamConfig {
            name: "A".into(),
            max_msgs: 2,
            discard: Discard::New,
            metadata: [("Key".into(), String::new())].into(),
            ..Default::default()
        };
        assert_eq!(parse(body, true), Ok(expected));
    }

    #[test]
    fn an_unknown_field_at_any_depth_is_named_only_when_strict() {
        let body = r#"{"name":"A","consumer_limits":{"colour":null}}"#;
        assert_eq!(refusal(body).description(), r#"invalid JSON: json: unknown field "colour""#);
        assert!(refusal(body).reason().starts_with(r#"this request has no field "colour"; fix: "#));
        assert_eq!(parse::<StreamConfig>(body.as_bytes(), false).unwrap().name, "A");
    }

    #[test]
    fn a_bad_value_names_its_field() {
        for (body, field) in [
            (r#"{"max_age":"1h"}"#, "max_age"),
            (r#"{"max_msgs":1.5}"#, "max_msgs"),
            (r#"{"max_msg_size":2147483648}"#, "max_msg_size"),
            (r#"{"first_seq":-1}"#, "first_seq"),
            (r#"{"subjects":"a"}"#, "subjects"),
            (r#"{"name":["a"]}"#, "name"),
            (r#"{"placement":[]}"#, "placement"),
            (r#"{"placement":{"tags":[1]}}"#, "tags"),
            (r#"{"retention":"forever"}"#, "retention"),
        ] {
            assert_eq!(refusal(body).code(), Code::InvalidJson);
            assert!(
                refusal(body).reason().starts_with(&format!("the value of {field} ")),
                "{}",
                refusal(body)
            );
        }
    }

    #[test]
    fn only_an_object_is_a_request() {
        for body in ["[]", "1", "{", "{}x", &"[".repeat(100_000)] {
            assert_eq!(refusal(body).code(), Code::InvalidJson);
        }
        for body in ["", " \r\n", "null"] {
            assert_eq!(parse(body.as_bytes(), true), Ok(StreamConfig::default()));
        }
    }

    #[test]
    fn emptiness() {
        assert!(["", "{}", " {\n} "].iter().all(|body| is_empty_request(body.as_bytes())));
        assert!(![" ", "null", "[]", "{", r#"{"a":1}"#].iter().any(|body| is_empty_request(body.as_bytes())));
    }
}
