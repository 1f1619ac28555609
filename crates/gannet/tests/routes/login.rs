//! Who may join.

use gannet_testkit::{RawClient, Server};

use crate::{block, gannet, wait_for_mesh};

pub const GUARDED: &str = "name: C, authorization { user: peer, password: 'hunter2@/' }";
pub const LOGIN: &str = "peer:hunter2%40%2F@";

pub fn routes_flag(login: &str, seed: &Server) -> [String; 2] {
    ["--routes".into(), format!("nats-route://{login}{}", seed.route_addr())]
}

#[test]
fn discovered_servers_log_in_with_the_clusters_credentials() {
    let seed = gannet(&block(&[], GUARDED)).start();
    let others = [(); 2].map(|()| gannet(&block(&[], GUARDED)).args(routes_flag(LOGIN, &seed)).start());
    wait_for_mesh(&[&seed, &others[0], &others[1]]);
}

#[test]
fn a_hashed_password_lets_in_servers_that_have_it_in_a_route() {
    let hashed = "name: C, authorization { user: peer, password: '$2a$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm', timeout: 20 }";
    let seed = gannet(&block(&[], hashed)).start();
    let others =
        [(); 2].map(|()| gannet(&block(&[], hashed)).args(routes_flag("peer:hunter2@", &seed)).start());
    wait_for_mesh(&[&seed, &others[0], &others[1]]);
}

#[test]
fn wrong_credentials_are_refused_and_shown_nowhere() {
    for login in ["", "peer:hunter2@", "other:hunter2%40%2F@"] {
        let seed = gannet(&block(&[], GUARDED)).args(["-DVV"]).monitoring().start();
        let caller =
            gannet(&block(&[], GUARDED)).args(routes_flag(login, &seed)).args(["-DVV"]).monitoring().start();
        seed.wait_for_log("authentication error");
        assert!(caller.wait_for_log("Error trying to connect to route").contains("Authorization Violation"));
        for server in [&seed, &caller] {
            assert_eq!(server.get("/routez").json()["num_routes"], 0);
            assert!(!server.log().contains("hunter2") && !server.get("/varz").body.contains("hunter2"));
        }
    }
}

#[test]
fn another_cluster_and_a_second_server_of_one_name_are_refused() {
    let seed = gannet(&block(&[], "name: C")).args(["-n", "same"]).monitoring().start();
    let stranger = gannet(&block(&[&seed], "name: D")).start();
    stranger.wait_for_log("cluster name \"C\" does not match \"D\"");
    let twin = gannet(&block(&[&seed], "name: C")).args(["-n", "same"]).start();
    twin.wait_for_log("Remote server has a duplicate name: \"same\"");
    assert_eq!(seed.get("/routez").json()["num_routes"], 0);
}

#[test]
fn the_route_port_tells_a_caller_what_is_wrong() {
    let [patient, hasty] = [60, 1].map(|timeout| {
        let keys = format!("name: C, authorization {{ user: u, password: p, timeout: {timeout} }}");
        gannet(&block(&[], &keys)).start()
    });
    let login = r#"CONNECT {"user":"u","pass":"p","#;
    for (sent, error) in [
        (r#"CONNECT {"lang":"rust"}"#.to_owned(), "attempted to connect to route port"),
        (r#"CONNECT {"cluster":"C","gannet_side_channel":true}"#.into(), "Authorization Violation"),
        (
            format!(r#"{login}"cluster":"D"}}"#),
            r#"Rejecting connection, cluster name "D" does not match "C""#,
        ),
        (format!(r#"{login}"cluster":"C"}}"#), "Authentication Timeout"),
        ("RS+ $G >".into(), "Unknown Protocol Operation"),
        ("x".repeat(70_000), "Unknown Protocol Operation"),
    ] {
        let server = if error == "Authentication Timeout" { &hasty } else { &patient };
        let mut caller = RawClient::open(server.route_addr());
        caller.send(format!("{sent}\r\n"));
        caller.expect_line(&format!("-ERR '{error}'"));
        caller.expect_closed();
    }
}

#[test]
fn a_route_to_a_client_port_says_so() {
    let lone = gannet("").start();
    let caller = gannet(&block(&[], "name: C")).args(["--routes", &lone.url()]).start();
    caller.wait_for_log("this is its client port");
}

/// nats-server advisory 2026-16: `no_auth_user` let a caller on the route port skip its login.
#[test]
fn nothing_but_a_login_is_served_before_the_login() {
    let users = "authorization { users: [{ user: guest }] }, no_auth_user: guest\n";
    let server = gannet(&format!("{users}{}", block(&[], GUARDED))).monitoring().start();
    let mut client = server.client();
    client.subscribe(">", "1");
    client.flush();
    let info = r#"INFO {"server_id":"X","proto":3,"cluster":"C","compression":"s2_fast"}"#;
    for sent in [
        "RMSG $G news 2\r\nhi".to_owned(),
        "PING\r\nRS+ $G >".into(),
        "LMSG C $G news 2\r\nhi".into(),
        "LS+ C $G news".into(),
        format!("{info}\r\n{info}"),
        r#"CONNECT {"user":"guest","cluster":"C"}"#.into(),
        "CONNECT null".into(),
        "\u{ff}\u{6}\0\0S2sTwO".into(),
    ] {
        let mut caller = RawClient::open(server.route_addr());
        caller.send(format!("{sent}\r\n"));
        let lines: Vec<_> =
            std::iter::from_fn(|| caller.try_read_line()).filter(|line| line != "PONG").collect();
        assert!(matches!(&lines[..], [line] if line.starts_with("-ERR")), "{sent:?} gave {lines:?}");
    }
    assert_eq!((client.drain().len(), server.get("/routez").json()["num_routes"].as_u64()), (0, Some(0)));
}
