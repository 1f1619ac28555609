//! What the checks of streams and consumers share.

use std::fmt::Display;

use gannet_reason::{Code, Refusal};

pub(crate) const MAX_NAME_BYTES: usize = 255;
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 4096;

/// Bounds the work of [`first_clash`]: 10,000 filters with wildcards, or far more with few of them.
const MAX_FILTER_COMPARISONS: u64 = 100_000_000;

pub(crate) type Checked = Result<(), Refusal>;

/// Leaves the function with the refusal if the condition holds. Checks are in nats-server's order, since
/// that decides which error a request with two faults gets.
macro_rules! refuse_if {
    ($condition:expr, $refusal:expr $(,)?) => {
        if $condition {
            return Err($refusal.into());
        }
    };
}
pub(crate) use refuse_if;

/// 10052, whose text is its own cause.
pub(crate) fn invalid(text: impl Display, fix: impl Display) -> Refusal {
    Refusal::new(Code::StreamInvalidConfig).detail(&text).cause(text).fix(fix)
}

/// 10157.
pub(crate) fn pedantic(text: impl Display) -> Refusal {
    Refusal::new(Code::Pedantic).detail(&text).cause(format_args!("pedantic forbids an adjustment: {text}"))
}

/// Turns 0, and anything below -1, into -1.
pub(crate) fn or_unlimited<T: Copy + Ord + From<i8>>(
    limit: &mut T,
    name: &str,
    is_pedantic: bool,
) -> Checked {
    refuse_if!(is_pedantic && *limit < T::from(-1), pedantic(format_args!("{name} must be set to -1")));
    if *limit <= T::from(0) {
        *limit = T::from(-1);
    }
    Ok(())
}

/// Whether a stream or consumer may have this name.
pub(crate) fn is_valid_name(name: &str) -> bool {
    !name.is_empty() && !name.contains([' ', '\t', '\r', '\n', '\x0c', '.', '*', '>', '\\', '/'])
}

pub(crate) fn has_path_separator(name: &str) -> bool {
    name.contains(['/', '\\'])
}

pub(crate) fn is_valid_filter(filter: &str) -> bool {
    gannet_subject::is_valid_filter(filter.as_bytes())
}

pub(crate) fn is_valid_subject(subject: &str) -> bool {
    gannet_subject::is_valid_subject(subject.as_bytes())
}

pub(crate) fn overlap(a: &str, b: &str) -> bool {
    gannet_subject::overlap(a.as_bytes(), b.as_bytes())
}

pub(crate) fn covers(wide: &str, narrow: &str) -> bool {
    gannet_subject::covers(wide.as_bytes(), narrow.as_bytes())
}

/// Refuses a list whose filters would take minutes to compare with each other.
pub(crate) fn check_comparable(filters: &[String]) -> Checked {
    let wild =
        filters.iter().filter(|filter| gannet_subject::has_wildcards(filter.as_bytes())).count() as u64;
    let comparisons = wild.saturating_mul(filters.len() as u64);
    refuse_if!(
        comparisons > MAX_FILTER_COMPARISONS,
        invalid("too many subjects with wildcards", "use fewer and wider ones").limit(
            "subjects * subjects with wildcards",
            MAX_FILTER_COMPARISONS,
            comparisons
        )
    );
    Ok(())
}

/// The first pair `(earlier, later)` of a list for which `clash` holds, where only overlapping filters clash.
///
/// Two different literals never overlap, so a long list of them costs a look-up each, not a pass.
pub(crate) fn first_clash(filters: &[String], clash: impl Fn(&str, &str) -> bool) -> Option<(usize, usize)> {
    let is_wild = |at: usize| gannet_subject::has_wildcards(filters[at].as_bytes());
    let mut later_wild = Vec::new();
    let mut later_literals = std::collections::HashMap::new();
    let mut found = None;
    for (at, filter) in filters.iter().enumerate().rev() {
        let clashes = |&later: &usize| clash(filter, &filters[later]);
        let partner = if is_wild(at) {
            later_wild.push(at);
            (at + 1..filters.len()).find(clashes)
        } else {
            let twin = later_literals.insert(filter, at);
            later_wild.iter().rev().copied().find(clashes).into_iter().chain(twin).min()
        };
        found = partner.map(|later| (at, later)).or(found);
    }
    found
}

/// A lone server has one replica of everything.
pub(crate) fn check_replicas(num_replicas: i64) -> Checked {
    refuse_if!(
        num_replicas > 1,
        Refusal::new(Code::StreamReplicasNotSupported).limit("num_replicas", 1, num_replicas as u64)
    );
    Ok(())
}

/// Whether a message to this subject would act as a request to the server, or as a routed reply. The server
/// sends none there on a client's word, or whoever may publish to a stream could use its rights.
pub fn is_reserved_destination(subject: &[u8]) -> bool {
    let mut tokens = gannet_subject::tokens(subject);
    matches!(
        [tokens.next(), tokens.next(), tokens.next()],
        [Some(b"_R_" | b"_GR_" | b"$GR"), Some(_), _]
            | [Some(b"$JS"), Some(b"API" | b"ACK" | b"FC" | b"SNAPSHOT" | b"EVENT"), _]
            | [Some(b"$JS"), _, Some(b"API")]
    )
}
