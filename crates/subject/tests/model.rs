//! The rules and the trie, against brute force over every short subject.

use std::collections::BTreeSet;

use gannet_subject::{Trie, covers, has_wildcards, is_valid_filter, is_valid_subject, matches, overlap};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LONG_TOKEN: &str = "a-token-of-over-sixteen-bytes";

/// Every subject of up to four tokens, each one of `tokens`.
fn subjects(tokens: &[&str]) -> Vec<String> {
    let mut level: Vec<String> = tokens.iter().map(|token| token.to_string()).collect();
    let mut all = level.clone();
    for _ in 1..4 {
        level =
            level.iter().flat_map(|start| tokens.iter().map(move |last| format!("{start}.{last}"))).collect();
        all.extend(level.clone());
    }
    all
}

fn naive_match(filter: &str, subject: &str) -> bool {
    fn from(filter: &[&str], subject: &[&str]) -> bool {
        match (filter, subject) {
            ([], []) | ([">"], [_, ..]) => true,
            ([wanted, filter @ ..], [token, subject @ ..]) => {
                (*wanted == "*" || wanted == token) && from(filter, subject)
            }
            _ => false,
        }
    }
    let subject: Vec<_> = subject.split('.').collect();
    !subject.contains(&"") && from(&filter.split('.').collect::<Vec<_>>(), &subject)
}

fn filter() -> impl Strategy<Value = String> {
    let tokens = prop::collection::vec(prop::sample::select(&["a", LONG_TOKEN, "*"][..]), 1..4);
    (tokens, prop::bool::weighted(0.3)).prop_map(|(mut tokens, has_tail)| {
        if has_tail {
            tokens.pop();
            tokens.push(">");
        }
        tokens.join(".")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_rules_agree_with_the_sets_of_matching_subjects(a in filter(), b in filter()) {
        let (mut some_match_both, mut a_matches_all_of_b) = (false, true);
        for subject in subjects(&["a", LONG_TOKEN, "other"]) {
            let (in_a, in_b) = (naive_match(&a, &subject), naive_match(&b, &subject));
            prop_assert_eq!(matches(a.as_bytes(), subject.as_bytes()), in_a);
            some_match_both |= in_a && in_b;
            a_matches_all_of_b &= in_a || !in_b;
        }
        prop_assert_eq!(overlap(a.as_bytes(), b.as_bytes()), some_match_both);
        prop_assert_eq!(covers(a.as_bytes(), b.as_bytes()), a_matches_all_of_b);
    }

    #[test]
    fn the_trie_finds_the_matching_filters_and_its_reach_holds(
        toggles in prop::collection::vec(filter(), 0..14),
        sampled in prop::collection::vec(any::<prop::sample::Index>(), 12),
    ) {
        let (mut trie, mut model) = (Trie::default(), BTreeSet::new());
        for filter in &toggles {
            let is_added = model.insert(filter.clone()) || !model.remove(filter);
            trie.update(filter.as_bytes(), |value| *value = is_added.then(|| filter.clone()));
        }
        let all = subjects(&["a", LONG_TOKEN, "*", ""]);
        let mut results = Vec::new();
        for subject in &all {
            let mut found = Vec::new();
            let reach = trie.visit_matches(subject.as_bytes(), |filter| found.push(filter.clone()));
            found.sort();
            prop_assert!(found.iter().eq(model.iter().filter(|filter| naive_match(filter, subject))), "{subject}");
            results.push((subject, reach, found));
        }
        for (subject, reach, found) in sampled.iter().map(|index| index.get(&results)) {
            for (other, _, found_for_other) in &results {
                let rest = other.strip_prefix(&subject[..reach.prefix]);
                if rest.is_some_and(|rest| reach.rest.admits(rest.as_bytes())) {
                    prop_assert_eq!(found, found_for_other, "{} reaches {}", subject, other);
                } else {
                    prop_assert_ne!(subject, other);
                }
            }
        }
        model.iter().for_each(|filter| trie.update(filter.as_bytes(), |value| *value = None));
        prop_assert!(trie.is_empty());
    }
}

#[test]
fn one_lookup_stands_for_every_ack_of_a_consumer() {
    let mut trie = Trie::default();
    for filter in ["$JS.ACK.S.C.>", "$JS.API.>", "_INBOX.abc.*"] {
        trie.update(filter.as_bytes(), |value| *value = Some(()));
    }
    let reach = trie.visit_matches(b"$JS.ACK.S.C.1.17.17.1700000000.0", |()| {});
    assert_eq!(reach.prefix, "$JS.ACK.S.C.".len());
    assert!(reach.rest.admits(b"1.18.18.1700000001.5"));
}

#[test]
fn a_filter_with_very_many_tokens_does_not_overflow_the_stack() {
    let (mut trie, filter) = (Trie::default(), vec!["*"; 200_000].join("."));
    trie.update(filter.as_bytes(), |value| *value = Some(()));
    let mut found = 0;
    trie.visit_matches(filter.replace('*', "a").as_bytes(), |()| found += 1);
    assert_eq!(found, 1);
}

#[test]
fn wildcards_count_only_as_whole_tokens() {
    // The text, and whether it is a subject, is a filter, and has wildcards.
    let cases = [
        ("a.b", true, true, false),
        ("a*.>b", true, true, false),
        ("a.*", false, true, true),
        (">", false, true, true),
        (">.a", false, false, true),
        ("", false, false, false),
        ("a..b", false, false, false),
        (".a", false, false, false),
        ("a.", false, false, false),
        ("a b", false, false, false),
        ("a\r\n", false, false, false),
    ];
    for (text, subject, filter, wildcards) in cases {
        let bytes = text.as_bytes();
        let found = (is_valid_subject(bytes), is_valid_filter(bytes), has_wildcards(bytes));
        assert_eq!(found, (subject, filter, wildcards), "{text:?}");
    }
}
