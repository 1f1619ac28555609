//! Filters, sorts and pages a table, so that a browser gets only the rows that it shows.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::query::{Query, Refusal};

const USUAL_ROWS: usize = 50;
const MOST_ROWS: usize = 1000;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(super) enum Cell<'a> {
    Empty,
    Number(u64),
    Text(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }
}

pub(super) type Column<T> = (&'static str, for<'a> fn(&'a T) -> Cell<'a>);

/// The part of a table that is asked for.
pub(super) struct Wish {
    /// In lower case. Its words must all be in a row's texts.
    filter: String,
    /// A column, with `-` for falling order.
    sort: Option<String>,
    offset: usize,
    limit: usize,
}

impl Wish {
    pub fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let offset = query.count_up_to("offset", 0, u32::MAX as usize)?;
        let limit = query.count_up_to("limit", USUAL_ROWS, MOST_ROWS)?;
        let filter = query.text("filter")?.unwrap_or_default().to_lowercase();
        if filter.len() > 256 {
            return Err(Refusal::bad_request("'filter' must have at most 256 bytes".into()));
        }
        Ok(Self { filter, sort: query.text("sort")?, offset, limit })
    }
}

pub(super) fn page<T>(
    rows: impl Iterator<Item = T>,
    columns: &[Column<T>],
    wish: &Wish,
) -> Result<Value, Refusal> {
    let is_wanted = |row: &T| {
        wish.filter.split_whitespace().all(|word| {
            columns
                .iter()
                .any(|(_, cell)| matches!(cell(row), Cell::Text(text) if text.to_lowercase().contains(word)))
        })
    };
    let rows: Vec<_> = rows.filter(is_wanted).collect();
    let mut order: Vec<_> = rows.iter().collect();
    if let Some(sort) = &wish.sort {
        let names = || columns.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let unknown = || Refusal::bad_request(format!("'sort' must be one of {}", names()));
        let (_, cell) =
            columns.iter().find(|(name, _)| *name == sort.trim_start_matches('-')).ok_or_else(unknown)?;
        match sort.starts_with('-') {
            true => order.sort_by_cached_key(|row| std::cmp::Reverse(cell(row))),
            false => order.sort_by_cached_key(|row| cell(row)),
        }
    }
    let object = |row| {
        columns.iter().map(|(name, cell)| ((*name).to_owned(), json!(cell(row)))).collect::<Map<_, _>>()
    };
    let shown: Vec<_> = order.into_iter().skip(wish.offset).take(wish.limit).map(object).collect();
    Ok(json!({ "total": rows.len(), "rows": shown }))
}
