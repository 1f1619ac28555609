use crate::{assert_refused, options, refusal};

#[test]
fn an_unknown_key_gets_its_place_its_line_and_the_nearest_key() {
    let expected = "configuration:3:3: unknown field \"max_fiel\"; the nearest valid key is \"max_file\"\n \
                    3 |   max_fiel: 1GB\n   |   ^";
    assert_eq!(refusal("port: 1\r\njetstream {\r\n\t max_fiel: 1GB\r\n}"), expected);
    assert_refused("ADMIN: 1", "a variable is allowed only if it is used");
    assert_refused("prof_prt: 1", "\"prof_port\", which is not built yet");
    assert_refused("max_file_store: 1GB", "\"max_file_store\" belongs in jetstream { }");
}

#[test]
fn all_errors_come_at_once_in_the_order_of_the_file() {
    let errors = refusal("zzz: 1\nport: x\naaa: 1");
    let places: Vec<_> =
        errors.lines().filter_map(|line| line.strip_prefix("configuration:")?.get(..3)).collect();
    assert_eq!(places, ["1:1", "2:1", "3:1"]);
    let many: String = (0..1000).map(|n| format!("k{n}: 1, ")).collect();
    let errors = refusal(&many);
    assert!(errors.ends_with("and 980 more") && errors.len() < 20_000, "{errors}");
}

#[test]
fn secrets_stay_out_of_messages() {
    for text in [
        "authorization { user: a, password: hunter2, bogus: 1 }",
        "authorization { user: a, pasword: \"x \\\" hunter2\" }",
        "authorization { tokn = 'x hunter2' }",
        "{\"authorization\":{\"bogus\":1,\"token\":\"hunter2\"}}",
        "authorization { password: x hunter2 }",
        "authorization { password: \"hunter2 }",
        "authorization { password: $hunter2 }",
        "authorization { password: [x, hunter2] }",
        "authorization { user: a, password: hunter2, token: hunter2 }",
        "ADMIN_PASS = hunter2",
        "jetstream { key: hunter2, cipher: des }",
        "cluster { routes: [nats://a:hunter2@host:6222] }",
    ] {
        let refusal = refusal(text);
        assert!(!refusal.contains("hunter2") && refusal.contains("[REDACTED]"), "{refusal}");
    }
    assert_refused("authorization { password: $NO_SUCH_PASS }", "for \"NO_SUCH_PASS\" can not be found");
    assert!(!format!("{:?}", options("authorization { token: hunter2 }")).contains("hunter2"));
}

#[test]
fn the_caret_stays_under_its_key_behind_a_hidden_secret() {
    let refusal = refusal("authorization { token: s, bogus: 1 }");
    let lines: Vec<_> = refusal.lines().collect();
    assert_eq!(lines[1].find("bogus"), lines[2].find('^'));
}

#[test]
fn control_characters_are_escaped() {
    assert!(!refusal("a\x1b[2Jb: 1").contains('\x1b'));
}
