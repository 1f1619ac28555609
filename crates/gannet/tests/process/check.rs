use std::process::Command;

use crate::{BINARY, assert_fails, failed_start, outcome, run, server};

fn check(text: &str, env: &[(&str, &str)]) -> (Option<i32>, String) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a.conf"), text).unwrap();
    let mut command = Command::new(gannet_testkit::binary(BINARY));
    outcome(command.args(["-t", "-c", "a.conf"]).envs(env.iter().copied()).current_dir(dir.path()))
}

#[test]
fn a_valid_file_gets_nats_servers_digest() {
    let (code, output) = check("port: 4222\nserver_tags: ['<a>']\nauthorization { timeout: 2.0 }", &[]);
    assert_eq!(code, Some(0));
    let digest = "sha256:e2c55a48ace9a30cf3dfaf4d2ab78941d0ba863d909c7fbf6906004f24ae31ee";
    assert!(output.ends_with(&format!("configuration file a.conf is valid ({digest})\n")), "{output}");
}

#[test]
fn errors_and_warnings_fail_the_check() {
    let expected = "a.conf:2:1: unknown field \"max_paylod\"; the nearest valid key is \"max_payload\"\n 2 | max_paylod: 1MB";
    assert_fails(check("port: 1\nmax_paylod: 1MB", &[]), 1, expected);
    assert_fails(check("max_payload: 1GB", &[]), 1, "cannot be higher than max_pending");
    assert_fails(check("ping_interval: 5", &[]), 1, "should be converted to a duration");
    assert_fails(check("", &[]), 1, "has no values");
    assert_fails(run(&["-t"]), 1, "must specify [-c, --config]");
    assert_fails(run(&["-t", "-c", "no-such.conf"]), 1, "no-such.conf: No such file");
}

#[test]
fn a_warning_does_not_stop_a_start_but_an_error_does() {
    server().config("ping_interval: 5").start().wait_for_log("should be converted to a duration");
    assert_fails(failed_start(server().config("prof_port: 7222")), 1, "\"prof_port\" is not built yet");
}

#[test]
fn environment_variables_are_parsed_as_values() {
    let server = server()
        .config("max_payload: $SIZE, server_name: $NAME, server_tags: $TAGS, client_advertise: $EMPTY")
        .env("SIZE", "2KB")
        .env("NAME", "$OTHER")
        .env("OTHER", "'quoted'\n")
        .env("TAGS", "[a, b]")
        .env("EMPTY", "")
        .monitoring()
        .start();
    let varz = server.get("/varz").json();
    assert_eq!((&varz["max_payload"], &varz["server_name"]), (&2048.into(), &"quoted".into()));
    assert_eq!(varz["tags"], serde_json::json!(["a", "b"]));
}

#[test]
fn a_bad_environment_variable_is_named_but_not_shown() {
    assert_fails(check("port: $A", &[("A", "$B"), ("B", "$A")]), 1, "cycle for \"A\"");
    for value in ["x hunter2", "x,hunter2", "$hunter2", "\"hunter2"] {
        let (code, output) = check("authorization { token: $T }", &[("T", value)]);
        assert!(!output.contains("hunter2"), "{output}");
        assert_fails((code, output), 1, "a.conf:1:24: in the environment variable \"T\"");
    }
}
