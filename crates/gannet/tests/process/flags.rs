use std::net::TcpListener;

use gannet_testkit::RawClient;
use serde_json::json;

use crate::{assert_fails, failed_start, run, server};

#[test]
fn the_version_is_the_one_that_clients_are_told() {
    let version = server().start().client().info()["version"].as_str().unwrap().to_owned();
    for flag in ["-v", "--version", "-version", "version"] {
        assert_eq!(run(&[flag]), (Some(0), format!("nats-server: v{version}\n")));
    }
}

#[test]
fn help_lists_the_flags() {
    let (code, text) = run(&["-h"]);
    assert!(code == Some(0) && text.contains("-sd, --store_dir"), "{text}");
}

#[test]
fn flags_take_one_dash_or_two_and_override_the_file() {
    let server = server()
        .config("server_name: file, debug: true, authorization { user: u, password: p }")
        .args(["--n", "first", "-server_name=a=b", "-D=false", "-auth", "-t"])
        .start();
    let client = RawClient::connect_with(server.addr(), json!({ "auth_token": "-t" }));
    assert_eq!(client.info()["server_name"], "a=b");
    assert!(!server.log().contains("[DBG]"));
}

#[test]
fn cluster_advertise_is_what_a_peer_is_told() {
    let server =
        server().args(["--cluster", "nats://127.0.0.1:-1", "--cluster_advertise", "127.0.0.1:7"]).start();
    assert_eq!(RawClient::open(server.route_addr()).info()["ip"], "nats-route://127.0.0.1:7/");
}

#[test]
fn a_password_flag_completes_the_files_user() {
    let server = server().config("authorization { user: u, password: old }").args(["--pass", "new"]).start();
    RawClient::connect_with(server.addr(), json!({ "user": "u", "pass": "new" })).flush();
}

#[test]
fn bad_flags_are_refused_by_name() {
    for (args, expected) in [
        (&["--prot", "1"][..], "not defined: -prot; the nearest is -port"),
        (&["-p", "x"], "invalid value \"x\" for flag -p"),
        (&["-p", "70000"], "from 1 to 65535"),
        (&["-js=maybe"], "true or false"),
        (&["-n"], "flag needs an argument: -n"),
        (&["server.conf"], "needs -c"),
        (&["-routes", "x"], "flag -routes must be a URL such as"),
        (&["-profile=6060"], "flag -profile is not built yet"),
    ] {
        assert_fails(failed_start(server().args(args)), 2, expected);
    }
    assert_fails(failed_start(server().args(["--tls"])), 1, "pass --tlscert");
    server().args(["-tls=false"]).start().client().flush();
}

#[test]
fn a_login_that_would_be_ignored_is_refused() {
    assert_fails(failed_start(server().args(["--pass", "p"])), 1, "a password without a user");
    assert_fails(failed_start(server().args(["--auth", "t", "--user", "u"])), 1, "user/pass and token");
}

#[test]
fn a_taken_port_is_fatal_and_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let client = format!("[FTL] Error listening on port: 127.0.0.1:{port}, Address already in use");
    assert_fails(failed_start(server().args(["-p", &port, "-l", "file.log"])), 1, &client);
    assert_fails(failed_start(server().args(["-m", &port])), 1, "can't listen to the monitor port");
}
