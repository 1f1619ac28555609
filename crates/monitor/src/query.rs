//! A request's options, from a URL or from the JSON of a system request.

use hyper::StatusCode;
use serde_json::{Map, Value};

use crate::reports::Layout;
use crate::subsz::Depth;

/// Why a request gets no data.
pub(crate) struct Refusal {
    pub status: StatusCode,
    pub description: String,
}

impl Refusal {
    pub fn new(status: StatusCode, description: String) -> Self {
        Self { status, description }
    }

    pub fn bad_request(description: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, description)
    }

    pub fn no_such_page() -> Self {
        Self::new(StatusCode::NOT_FOUND, "404 page not found\n".into())
    }

    pub fn of_go(what: &str) -> Self {
        Self::new(
            StatusCode::NOT_IMPLEMENTED,
            format!("{what} describes Go's runtime, which gannet does not have"),
        )
    }
}

/// Options that are unknown are ignored, and empty ones are unset.
pub(crate) enum Query<'a> {
    Url(&'a str),
    Json(Map<String, Value>),
}

impl Query<'_> {
    pub fn from_json(body: &[u8]) -> Result<Self, Refusal> {
        let fields = if body.is_empty() { Ok(None) } else { serde_json::from_slice(body) };
        let fields = fields
            .map_err(|error| Refusal::bad_request(format!("the request is no JSON object: {error}")))?;
        // Go matches names in any case.
        let lowered = |fields: Map<_, _>| {
            fields.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect()
        };
        Ok(Self::Json(fields.map(lowered).unwrap_or_default()))
    }

    /// Overrides an option of a system request.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        if let Self::Json(fields) = &mut self {
            fields.insert(name.into(), value.into());
        }
        self
    }

    /// How its answer is written.
    pub fn layout(&self) -> Layout {
        if matches!(self, Self::Url(_)) { Layout::Lines } else { Layout::Compact }
    }

    /// Of an option's two names, the one that applies.
    pub fn name<'a>(&self, in_url: &'a str, in_json: &'a str) -> &'a str {
        if matches!(self, Self::Url(_)) { in_url } else { in_json }
    }

    /// Reads an option with the first function if it is in a URL, and with the second if it is JSON.
    fn read<T: Default>(
        &self,
        name: &str,
        kind: &str,
        from_url: impl FnOnce(&str) -> Option<T>,
        from_json: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T, Refusal> {
        let value = match self {
            Self::Url(query) => {
                let found = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
                found.filter(|(_, text)| !text.is_empty()).map(|(_, text)| from_url(&text))
            }
            Self::Json(fields) => fields.get(name).filter(|value| !value.is_null()).map(from_json),
        };
        let refusal =
            || Refusal::bad_request(format!("Error decoding {kind} for '{name}': it has another type"));
        value.map_or_else(|| Ok(T::default()), |value| value.ok_or_else(refusal))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Refusal> {
        let text =
            self.read(name, "string", |text| Some(text.to_owned()), |value| Some(value.as_str()?.into()))?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>, Refusal> {
        self.read(name, "list", |_| None, |value| serde_json::from_value(value.clone()).ok())
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        let from_url = |text: &str| match text {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
            _ => None,
        };
        self.read(name, "boolean", from_url, Value::as_bool)
    }

    pub fn number(&self, name: &str) -> Result<i64, Refusal> {
        self.read(name, "int", |text| text.parse().ok(), Value::as_i64)
    }

    pub fn count(&self, name: &str) -> Result<u64, Refusal> {
        self.read(name, "uint64", |text| text.parse().ok(), Value::as_u64)
    }

    /// `usual` if there is none.
    pub fn count_up_to(&self, name: &str, usual: usize, most: usize) -> Result<usize, Refusal> {
        let Some(text) = self.text(name)? else { return Ok(usual) };
        let refusal = || Refusal::bad_request(format!("'{name}' must be a whole number from 0 to {most}"));
        text.parse().ok().filter(|&count| count <= most).ok_or_else(refusal)
    }

    pub fn subscriptions(&self) -> Result<Depth, Refusal> {
        let is_detail = |text: String| text.eq_ignore_ascii_case("detail");
        let wants_details = match self {
            Self::Url(_) => self.text("subs")?.is_some_and(is_detail),
            Self::Json(_) => self.flag("subscriptions_detail")?,
        };
        if wants_details {
            return Ok(Depth::Details);
        }
        Ok(if self.flag(self.name("subs", "subscriptions"))? { Depth::Subjects } else { Depth::Count })
    }
}
