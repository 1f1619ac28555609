//! One key's value, read as the type that the key needs.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::diagnostic::{Diagnostic, Diagnostics, Position};
use crate::parse_duration;
use crate::syntax::{Map, Node, Value};

const A_DURATION: &str = "a duration in quotes, such as \"1m30s\" (units: ns, us, ms, s, m, h)";

pub(crate) type Checked<T> = Result<T, Diagnostic>;

/// Gathers what is wrong, so that one run shows all of it.
#[derive(Default)]
pub(crate) struct Report {
    pub errors: RefCell<Diagnostics>,
    pub warnings: RefCell<Diagnostics>,
}

impl Report {
    pub fn record(&self, outcome: Checked<()>) {
        if let Err(error) = outcome {
            self.errors.borrow_mut().push(error);
        }
    }

    /// Starts to watch for further errors.
    pub fn watch(&self) -> Watch<'_> {
        Watch { report: self, earlier: self.errors.borrow().len() }
    }
}

/// Tells whether a part was read without an error. Checks on a faulty part would only echo its errors.
pub(crate) struct Watch<'a> {
    report: &'a Report,
    earlier: usize,
}

impl Watch<'_> {
    pub fn is_clean(&self) -> bool {
        self.report.errors.borrow().len() == self.earlier
    }
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// As written.
    pub key: &'a str,
    pub node: &'a Node,
    pub report: &'a Report,
}

impl<'a> Field<'a> {
    pub fn value(&self) -> &'a Value {
        &self.node.value
    }

    pub fn at(&self) -> Position {
        self.node.at.clone()
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Some(&self.node.at), message)
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.report.warnings.borrow_mut().push(self.error(message));
    }

    pub fn must_be(&self, wanted: &str) -> Diagnostic {
        self.error(format!("{:?} must be {wanted}", self.key))
    }

    pub fn mismatch(&self, wanted: &str) -> Diagnostic {
        self.must_be(&format!("{wanted}, but is {}", self.value().kind()))
    }

    /// For a feature that is not built: `false` or 0 asks for nothing.
    pub fn only_off(&self) -> Checked<()> {
        match self.value() {
            Value::Bool(false) | Value::Integer(0) => Ok(()),
            _ => {
                Err(self
                    .error(format!("{:?} is not built yet in gannet; remove it to run without it", self.key)))
            }
        }
    }

    pub fn bool(&self) -> Checked<bool> {
        match self.value() {
            Value::Bool(flag) => Ok(*flag),
            _ => Err(self.mismatch("true or false, without quotes")),
        }
    }

    pub fn text(&self) -> Checked<&'a str> {
        match self.value() {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch("a string in quotes")),
        }
    }

    /// A string, where an empty one means that the key is not set.
    pub fn optional_text<T: From<&'a str>>(&self) -> Checked<Option<T>> {
        Ok(Some(self.text()?).filter(|text| !text.is_empty()).map(T::from))
    }

    pub fn path(&self) -> Checked<Option<PathBuf>> {
        self.optional_text()
    }

    pub fn integer(&self) -> Checked<i64> {
        match self.value() {
            Value::Integer(number) => Ok(*number),
            _ => Err(self.mismatch("a whole number without quotes, such as 100 or 8MB")),
        }
    }

    pub fn within<T: TryFrom<i64>>(&self, range: RangeInclusive<i64>) -> Checked<T> {
        let number = self.integer()?;
        let outside = || match range.end() {
            &i64::MAX => self.must_be(&format!("at least {}, but is {number}", range.start())),
            end => self.must_be(&format!("from {} to {end}, but is {number}", range.start())),
        };
        T::try_from(number).ok().filter(|_| range.contains(&number)).ok_or_else(outside)
    }

    /// A number up to `most`, where 0 stands for `default`.
    pub fn count_or<T: TryFrom<i64>>(&self, default: T, most: i64) -> Checked<T> {
        if self.integer()? == 0 { Ok(default) } else { self.within(1..=most) }
    }

    /// A limit that a negative number lifts; 0 allows nothing.
    pub fn limit<T: TryFrom<i64>>(&self) -> Checked<Option<T>> {
        Ok(T::try_from(self.integer()?).ok())
    }

    /// A limit that 0 lifts too.
    pub fn positive_limit<T: TryFrom<i64>>(&self) -> Checked<Option<T>> {
        if self.integer()? == 0 { Ok(None) } else { self.limit() }
    }

    /// A whole number up to 100, with or without `%`.
    pub fn percent(&self) -> Option<u8> {
        let percent = match self.value() {
            Value::Integer(number) => u8::try_from(*number).ok(),
            Value::Text(text) => text.strip_suffix('%').unwrap_or(text).parse().ok(),
            _ => None,
        };
        percent.filter(|percent| *percent <= 100)
    }

    /// A JetStream size, which may be quoted and is then a power of 1024. `None` if negative.
    pub fn storage_size(&self) -> Checked<Option<u64>> {
        let Value::Text(text) = self.value() else { return self.limit() };
        let scaled = |(unit, shift): (char, u32)| {
            text.strip_suffix(unit)?.parse::<i64>().ok()?.checked_mul(1 << shift)
        };
        let size = [('K', 10), ('M', 20), ('G', 30), ('T', 40)].into_iter().find_map(scaled);
        let size = size.or(text.is_empty().then_some(0));
        let size =
            size.ok_or_else(|| self.must_be("a size such as 10GB, or in quotes with K, M, G or T alone"))?;
        Ok(size.try_into().ok())
    }

    /// A duration in Go's syntax. `None` for zero, which stands for the default.
    pub fn duration(&self) -> Checked<Option<Duration>> {
        let nanos = u64::try_from(self.signed_nanos()?).map_err(|_| self.must_be(A_DURATION))?;
        Ok((nanos > 0).then(|| Duration::from_nanos(nanos)))
    }

    /// A duration that may be negative, in nanoseconds.
    pub fn signed_nanos(&self) -> Checked<i64> {
        let Value::Text(text) = self.value() else { return Err(self.mismatch(A_DURATION)) };
        gannet_schema::parse_duration(text).ok_or_else(|| self.must_be(A_DURATION))
    }

    /// A number of seconds, or a duration.
    pub fn seconds(&self) -> Checked<Option<Duration>> {
        let seconds = match *self.value() {
            Value::Integer(seconds) => seconds as f64,
            Value::Float(seconds) => seconds,
            _ => return self.duration(),
        };
        let duration = parse_duration(&format!("{seconds}s"));
        let duration = duration.ok_or_else(|| self.must_be("between 0 seconds and 292 years"))?;
        Ok(Some(duration).filter(|duration| !duration.is_zero()))
    }

    /// A duration; a number of seconds works, with a warning, since a bare `2m` is two million.
    pub fn interval(&self) -> Checked<Option<Duration>> {
        let Value::Integer(seconds) = self.value() else { return self.duration() };
        self.warn(format!(
            "{} should be converted to a duration in quotes, such as \"2m\"; it is read as {seconds} seconds",
            self.key
        ));
        self.seconds()
    }

    pub fn map(&self) -> Checked<&'a Map> {
        match self.value() {
            Value::Map(map) => Ok(map),
            _ => Err(self.mismatch("a block in { }")),
        }
    }

    /// A block's entries in the order of the file, each under its own key.
    pub fn entries(self) -> Checked<impl Iterator<Item = Field<'a>>> {
        Ok(self.map()?.in_order().into_iter().map(move |(key, entry)| Field {
            key,
            node: &entry.node,
            ..self
        }))
    }

    /// An array's items, or the value itself.
    pub fn one_or_many(self) -> Vec<Field<'a>> {
        self.items().map_or_else(|_| vec![self], Iterator::collect)
    }

    /// An array's items, each under this field's key.
    pub fn items(self) -> Checked<impl Iterator<Item = Field<'a>>> {
        match self.value() {
            Value::Array(items) => Ok(items.iter().map(move |node| Field { node, ..self })),
            _ => Err(self.mismatch("an array in [ ]")),
        }
    }
}
