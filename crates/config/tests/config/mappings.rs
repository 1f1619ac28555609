use gannet_config::{Destination, Mapping, Remainder};
use gannet_subject::Transform;

use crate::{assert_refused, options, refusal};

fn mapping(source: &str, destinations: &[(&str, u8)], remainder: Remainder) -> Mapping {
    let destination =
        |&(subject, weight)| Destination { transform: Transform::new(source, subject).unwrap(), weight };
    Mapping {
        source: source.into(),
        destinations: destinations.iter().map(destination).collect(),
        in_cluster: Default::default(),
        remainder,
    }
}

#[test]
fn each_form_of_mapping_is_read() {
    let read = options(
        "mappings {
          a.*: b.$1
          c: { dest: d, weight: 5 }
          e.>: [{ destination: f.>, weight: 30% }, { destination: e.>, Weight: '20' }]
          g: [{ dest: h, weight: 100, cluster: west }, { dest: i, weight: 100, cluster: '' }]
        }
        accounts { A { mappings { x: y, z: [] }, maps { x: w } } }",
    );
    let global = [
        mapping("a.*", &[("b.$1", 100)], Remainder::Kept),
        mapping("c", &[("d", 5)], Remainder::Kept),
        mapping("e.>", &[("f.>", 30), ("e.>", 20)], Remainder::Dropped),
        Mapping {
            in_cluster: [("west".into(), mapping("g", &[("h", 100)], Remainder::Kept).destinations)].into(),
            ..mapping("g", &[("i", 100)], Remainder::Kept)
        },
    ];
    assert_eq!(read.mappings, global);
    let own = [mapping("z", &[], Remainder::Kept), mapping("x", &[("w", 100)], Remainder::Kept)];
    assert_eq!(read.accounts[0].mappings, own);
}

#[test]
fn a_bad_mapping_is_refused_at_its_place() {
    for (text, expected) in [
        ("a..b: c", "2:1: Subject \"a..b\" is not a valid subject"),
        ("'': c", "is not a valid subject"),
        ("a.*: b.*", "2:1: Error adding mapping for \"a.*\": destination \"b.*\": invalid subject; end both"),
        ("a.*: b.$2", "wildcard index out of range in $2: [2]; count"),
        ("a: ''", "Missing destination"),
        ("a: { weight: 5 }", "Missing destination"),
        ("a: { dest: b }", "Missing weight for mapping destination \"b\""),
        ("a: 5", "must be a subject, or blocks"),
        ("a: [b]", "2:5: \"a\" must be a subject, or blocks"),
        ("a: { dest: b, weight: 101% }", "2:15: Invalid weight"),
        ("a: { dest: b, weight: -1 }", "Invalid weight"),
        ("a: { dest: b, weight: 0.5 }", "Invalid weight"),
        ("a: { dest: b, wieght: 1 }", "the nearest valid key is \"weight\""),
        (
            "a: [{ dest: b, weight: 60 },\n{ dest: c, weight: 41 }]",
            "3:1: Error adding mapping for \"a\": total",
        ),
        ("a: [{ dest: b, weight: 99, cluster: w }, { dest: c, weight: 99, cluster: w }]", "reaches 198"),
        ("a: [{ dest: b, weight: 1 }, { dest: b, weight: 1, cluster: w }]", "duplicate entry for \"b\""),
        ("'{{account-hash-import()}}': b", "only {{account-hash()}}"),
    ] {
        assert_refused(&format!("mappings {{\n{text}\n}}"), expected);
    }
    assert_refused("mappings: [a]", "must be a block");
}

#[test]
fn one_fault_gives_one_message() {
    assert!(!refusal("mappings { a: { dest: b, weight: half } }").contains("Missing"));
}
