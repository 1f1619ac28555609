//! Transforms, by example and against their stated bounds.

use std::collections::BTreeSet;

use gannet_subject::{Transform, matches, tokens};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn apply(source: &str, destination: &str, subject: &str) -> Option<String> {
    let mut out = b"left over".to_vec();
    let matched = Transform::new(source, destination).unwrap().apply(subject.as_bytes(), &mut out);
    assert_eq!(matched, !out.is_empty());
    matched.then(|| String::from_utf8(out).unwrap())
}

#[test]
fn each_function_rewrites_its_token() {
    for (function, token, expected) in [
        ("$1", "abcde", "abcde"),
        ("{{ Wildcard ( 1 ) }}", "abcde", "abcde"),
        ("$0", "abcde", "in"),
        ("$G", "abcde", "$G"),
        ("x{{wildcard(1)}}", "abcde", "x{{wildcard(1)}}"),
        ("{{splitFromLeft(1,2)}}", "abcde", "ab.cde"),
        ("{{splitfromright(1, 2)}}", "abcde", "abc.de"),
        ("{{SliceFromLeft(1,2)}}", "abcde", "ab.cd.e"),
        ("{{sliceFromRight(1,2)}}", "abcde", "a.bc.de"),
        ("{{sliceFromRight(1,2)}}", "abcd", "ab.cd"),
        ("{{left(1,2)}}", "abcde", "ab"),
        ("{{right(1,2)}}", "abcde", "de"),
        ("{{right(1,5)}}", "abcde", "abcde"),
        ("{{left(1,0)}}", "abcde", "abcde"),
        ("{{sliceFromLeft(1,-1)}}", "abcde", "abcde"),
        ("{{split(1,-)}}", "-a--b-", "a.b"),
        ("{{split(1,-)}}", "--a", "a"),
        ("{{split(1,-)}}", "--", "--"),
        ("{{split(1, ab)}}", "1ab2a3", "1.2a3"),
        ("{{split(1,)}}", "aéb", "a.é.b"),
        // The published FNV-1a hash of "foobar" is 3214735720.
        ("{{partition(1000,1)}}", "foobar", "720"),
        ("{{partition(0,1)}}", "foobar", "0"),
        ("{{random(0)}}", "a", "0"),
    ] {
        let result = apply("in.*", &format!("out.{function}.end"), &format!("in.{token}"));
        assert_eq!(result, Some(format!("out.{expected}.end")), "{function} of {token}");
    }
}

#[test]
fn whole_subjects_are_rewritten_or_left_out() {
    for (source, destination, subject, expected) in [
        ("a.*.*.>", "$2.$1.>", "a.b.c.d.e", Some("c.b.d.e")),
        ("", "copy.>", "a.b", Some("copy.a.b")),
        ("a.*", "", "a.b", Some("a.b")),
        ("a.*", "b", "a.b", Some("b")),
        ("*.*", "{{partition(1000,2,1)}}", "bar.foo", Some("720")),
        ("*", "{{partition(1000)}}", "foobar", Some("720")),
        ("foobar", "{{partition(1000,7)}}", "foobar", Some("720")),
        ("a.*", "", "b.b", None),
        ("a.>", "b.>", "a", None),
        ("a.*.c", "$1", "a..c", None),
        (">", ">", "", None),
    ] {
        assert_eq!(apply(source, destination, subject).as_deref(), expected, "{source} to {destination}");
    }
}

#[test]
fn random_reaches_every_number_below_its_count() {
    fastrand::seed(1);
    let seen: BTreeSet<_> = (0..200).filter_map(|_| apply("a", "{{random(3)}}", "a")).collect();
    assert_eq!(Vec::from_iter(seen), ["0", "1", "2"]);
}

#[test]
fn a_refusal_has_the_text_of_nats_server() {
    let invalid = "function argument is invalid or in the wrong format";
    for (source, destination, fault, place) in [
        ("*", "a..b", "invalid transform", ""),
        ("*", "a b", "invalid transform", ""),
        (">", ">.a", "invalid transform", " in a"),
        ("*", "$2.{{nope(1)}}", "unknown function", " in {{nope(1)}}"),
        ("*", "{{WILDCARD(1)}}", "unknown function", " in {{WILDCARD(1)}}"),
        ("*", "{{account-hash()}}", "function is not available in this context", " in {{account-hash()}}"),
        ("*", "$2", "wildcard index out of range", " in $2: [2]"),
        ("a", "$1", "wildcard index out of range", " in $1"),
        ("*", "{{wildcard()}}", "not enough arguments passed to the function", " in {{wildcard()}}"),
        ("*", "{{random(1,2)}}", "not enough arguments passed to the function", " in {{random(1,2)}}"),
        ("*", "{{left(1,2,3)}}", "too many arguments passed to the function", " in {{left(1,2,3)}}"),
        ("*", "{{partition()}}", invalid, " in {{partition()}}"),
        ("*", "{{partition(2147483648)}}", invalid, " in {{partition(2147483648)}}"),
        ("*", "{{split(1,- )}}", invalid, " in {{split(1,- )}}"),
        ("*", &["$1"; 17].join("."), "one wildcard is used more than 16 times", " in $1"),
    ] {
        let error = Transform::new(source, destination).unwrap_err();
        assert_eq!(error.to_string(), format!("invalid mapping destination: {fault}{place}"));
        assert!(!error.is_source());
    }
    for (source, destination) in [("a.*", "b.*"), ("a.>", "b"), ("a", "b.>"), ("", "b")] {
        let error = Transform::new(source, destination).unwrap_err();
        assert_eq!((error.to_string().as_str(), error.is_source()), ("invalid subject", false));
    }
    let error = Transform::new("a..b", "c").unwrap_err();
    assert_eq!((error.to_string().as_str(), error.is_source()), ("invalid subject a..b", true));
}

fn cut() -> impl Strategy<Value = String> {
    let names =
        ["split", "splitFromLeft", "splitFromRight", "sliceFromLeft", "sliceFromRight", "left", "right"];
    (select(names.to_vec()), 0..3, -1..5)
        .prop_map(|(name, index, size)| format!("{{{{{name}({index},{size})}}}}"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_result_is_bounded_and_has_no_empty_token(
        cuts in prop::collection::vec(cut(), 1..16),
        subject in prop::collection::vec(select(b"a01*\xc3\xa9\xff.".to_vec()), 0..40),
    ) {
        let destination = cuts.join(".") + ".{{partition(7)}}.>";
        let mut out = Vec::new();
        let matched = Transform::new("*.*.>", &destination).unwrap().apply(&subject, &mut out);
        let is_whole = |subject: &[u8]| tokens(subject).all(|token| !token.is_empty());
        prop_assert_eq!(matched, matches(b"*.*.>", &subject) && is_whole(&subject));
        prop_assert_eq!(matched, is_whole(&out));
        prop_assert!(out.len() <= destination.len() + 34 * subject.len());
    }

    #[test]
    fn slicing_and_splitting_lose_nothing(
        name in select(vec!["splitFromLeft", "splitFromRight", "sliceFromLeft", "sliceFromRight"]),
        size in -1..12,
        token in "[a-z]{1,10}",
    ) {
        let result = apply("*", &format!("{{{{{name}(1,{size})}}}}"), &token).unwrap();
        prop_assert_eq!(result.replace('.', ""), token);
    }
}
