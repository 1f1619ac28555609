use std::collections::BTreeMap;
use std::time::Duration;

use gannet_config::parse_duration;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{options, read};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "{", "}", "[", "]", "(", "\n)\n", "\"", "'", "\\", "\\x", ":", "=", ",", ";", " ", "\n", "\r", "#", "//", "$",
    "-", ".", "1", "9999999999", "kb", "E", "s", "é", "\u{a0}", "a", "$a", "true", "include ", "://", "@", "port",
    "listen", "jetstream", "accounts", "users", "password", "max_file", "ping_interval", "2024-01-01T",
];

fn quoted(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\x{byte:02x}") }
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_refusal_has_a_place(pieces in prop::collection::vec(select(PIECES), 0..16)) {
        if let Err(errors) = read(&pieces.concat()) {
            prop_assert!(errors.to_string().starts_with("configuration:"), "{errors}");
        }
    }

    #[test]
    fn any_strings_survive_any_layout(
        map in prop::collection::btree_map("[a-h][a-z_0-9]{0,8}", "\\PC{0,12}", 0..5),
        assign in select(&[":", " = ", " ", "\t:\n"][..]),
        end in select(&[",", ";", "\n", "\r\n", " # a \"comment\n", ", // }\n"][..]),
    ) {
        let entries: String = map.iter().map(|(key, text)| format!("{key}{assign}{}{end}", quoted(text))).collect();
        prop_assert_eq!(options(&format!("server_metadata {{ {entries} }}")).server_metadata, map);
    }

    #[test]
    fn json_is_valid_input(map: BTreeMap<u16, u32>, pretty: bool) {
        let map: BTreeMap<_, _> = map.iter().take(8).map(|(key, n)| (key.to_string(), format!("\"{n}\\\n"))).collect();
        let json = serde_json::json!({ "server_metadata": map });
        let text = if pretty { format!("{json:#}") } else { json.to_string() };
        prop_assert_eq!(options(&text).server_metadata, map);
    }

    #[test]
    fn durations_add_up(hours in 0..9999_u64, millis in 0..99_999_u64, nanos in 0..9999_u64) {
        let text = format!("{hours}h{}.{:03}s{nanos}ns", millis / 1000, millis % 1000);
        let sum = Duration::from_millis(hours * 3_600_000 + millis) + Duration::from_nanos(nanos);
        prop_assert_eq!(parse_duration(&text), Some(sum));
    }
}
