use std::time::Duration;

use gannet_config::parse_duration;

use crate::{assert_refused, options};

#[track_caller]
fn string(value: &str) -> String {
    options(&format!("server_metadata {{\n v: {value}\n}}")).server_metadata["v"].clone()
}

#[test]
fn every_way_to_write_entries_means_the_same() {
    let plain = options("port: 1\nauthorization {\n token: t\n}");
    for text in [
        "port = 1; authorization = { token = t; };",
        "port 1, authorization { token t }",
        "'port':1\n\"authorization\":{'token':'t'}",
        "# one\nport: 1 // two\n\n\tauthorization\n{ # three\n token:\n t, // four\n}",
        "{\n  \"port\": 1,\n  \"authorization\":\n  {\"token\": \"t\"}\n}\n",
        "{ port: 1 }\n{ authorization { token: t } }",
        "\u{feff}port: 1\r\nauthorization {\r\n token: t\r\n}\r\n",
        "port:\u{a0}1\u{a0}\rauthorization { token: t }",
        "port: 9\nport: 1\nauthorization { token: t }\n}\n",
    ] {
        assert_eq!(options(text), plain, "{text:?}");
    }
    assert_eq!(options("PORT: 1\nAuthorization { TOKEN: t }").authorization, plain.authorization);
}

#[test]
fn strings_of_each_kind() {
    for (written, meant) in [
        ("bare", "bare"),
        ("a#b//c", "a#b//c"),
        ("nats://a:4222", "nats://a:4222"),
        ("127.0.0.1:4222", "127.0.0.1:4222"),
        ("10s", "10s"),
        ("2m30s", "2m30s"),
        (r"'raw\n$x'", r"raw\n$x"),
        (r#""\t\n\r\"\\\x41\xc3\xa9 é""#, "\t\n\r\"\\Aé é"),
        (r"a\x20b", "a b"),
        ("\"$NOT_A_VARIABLE\"", "$NOT_A_VARIABLE"),
        ("\"true\"", "true"),
        ("$2a$11$abc./DEF", "$2a$11$abc./DEF"),
        ("(\none ) \"two\"\n)", "\none ) \"two\"\n"),
        ("(\r\none\r\n)\r", "\none\n"),
    ] {
        assert_eq!(string(written), meant, "{written}");
    }
}

#[test]
fn sizes_are_decimal_unless_they_say_otherwise() {
    for (written, bytes) in [
        ("7", 7),
        ("2k", 2000),
        ("2KB", 2048),
        ("2Ki", 2048),
        ("3M", 3_000_000),
        ("3MiB", 3 << 20),
        ("1g", 1_000_000_000),
        ("1tb", 1 << 40),
        ("1P", 10_u64.pow(15)),
        ("7EB", 7 << 60),
        ("\"1G\"", 1 << 30),
    ] {
        let jetstream = options(&format!("jetstream {{ max_file: {written} }}")).jetstream.unwrap();
        assert_eq!(jetstream.max_file_store, Some(bytes), "{written}");
    }
    assert_refused("jetstream { max_file: 8EB }", "does not fit in 64 bits");
    assert_refused("jetstream { max_file: \"9999999999T\" }", "must be a size");
    assert_refused("jetstream { max_file: 1.5GB }", "a fraction takes no unit");
    assert_refused("jetstream { max_file: 1 GB }", "no space before a unit");
}

#[test]
fn booleans_have_three_spellings() {
    for (on, off) in [("true", "false"), ("YES", "No"), ("on", "OFF")] {
        let log = options(&format!("debug: {on}, logtime: {off}")).log;
        assert!(log.debug && !log.time);
    }
}

#[test]
fn durations_follow_go() {
    for (text, millis) in [("0", 0), ("1m30s", 90_000), ("1.5h", 5_400_000), (".5s", 500), ("+2000µs", 2)] {
        assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "1", "s", "1d", "-1s", "1.2.3s", "1 s", "1s2", ".s", "2562048h"] {
        assert_eq!(parse_duration(text), None, "{text}");
    }
}

#[test]
fn variables_resolve_from_the_inside_out() {
    assert_refused("WHEN: 2024-02-29T10:00:00Z, port: $WHEN", "but is a date");
    assert_refused("UNUSED: 1", "unknown field \"UNUSED\"");
    let options = options(
        "PW: outer, server_tags: [$PW]
        accounts {
          BOB: { user: bob, password: $PW }
          A { PW: inner, users: [{ user: ann, password: $PW }, $BOB] }
        }",
    );
    assert_eq!(options.server_tags, ["outer"]);
    assert_eq!(options.accounts.len(), 1);
    let passwords: Vec<_> = options.accounts[0].users.iter().map(|user| user.password.expose()).collect();
    assert_eq!(passwords, ["inner", "outer"]);
    assert_refused("port: $LATER\nLATER: 1", "variable reference for \"LATER\" can not be found");
}

#[test]
fn broken_syntax_is_refused_where_it_starts() {
    for (text, expected) in [
        ("port: 1\njetstream {\n", "2:11: this '{' is never closed"),
        ("server_tags: [a\n", "1:14: this '[' is never closed"),
        ("server_name: \"a\n", "1:14: this quote is never closed"),
        ("server_name: (\na", "1:14: this '(' needs a ')'"),
        ("port:\n1", "1:1: this key has no value"),
        ("port", "1:1: this key has no value"),
        ("jetstream { domain }", "1:13: this key has no value"),
        (": 1", "1:1: expected a key"),
        ("server_name: é b", "1:16: expected a new line"),
        ("server_tags: [a,,b]", "1:17: expected a value"),
        (r#"pid_file: "C:\dir""#, "1:14: invalid escape"),
        (r#"server_name: "\xff""#, "not UTF-8"),
        ("server_name: 2023-02-29T10:00:00Z", "start a date"),
        ("server_name: -x", "must be a number"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn nesting_and_expansion_are_bounded() {
    assert_refused(&format!("a: {}", "[".repeat(100_000)), "more than 64 deep");
    assert_refused(&"a {".repeat(100_000), "more than 64 deep");
    assert_refused(&format!("a: 1\n{}", "a: [$a]\n".repeat(100)), "more than 64 deep");
    assert_refused(&format!("a: {}\n{}", "x".repeat(10_000), "a: [$a, $a]\n".repeat(60)), "exceeds 256 MiB");
}
