//! Logins, and accounts as separate subject spaces.

use gannet_testkit::{RawClient, Server};
use serde_json::{Value, json};

use crate::{builder, expect_closed_with, expect_log, next_line, start};

const SECRET: &str = "a-long-enough-secret-word";
const SECRET_AS_BCRYPT: &str = "$2a$04$6a1/K/dNoj9BRRuWYHJ8xOYXoqwCOpMt/WpR9YzRmM7tmDST3fM82";

/// The account that the login leads to, or `None` if it is refused.
#[track_caller]
fn account_of(server: &Server, mut login: Value) -> Option<String> {
    (login["verbose"], login["protocol"]) = (json!(false), json!(1));
    let mut client = RawClient::open(server.addr());
    client.send(format!("CONNECT {login}\r\nPING\r\n"));
    if client.read_line() == "-ERR 'Authorization Violation'" {
        client.expect_closed();
        return None;
    }
    let info: Value = serde_json::from_str(&client.read_line()["INFO ".len()..]).unwrap();
    Some(info["remote_account"].as_str().unwrap().into())
}

#[test]
fn a_token_is_plain_or_hashed() {
    for configured in [SECRET, SECRET_AS_BCRYPT] {
        let server = start(&format!("authorization {{ token: \"{configured}\" }}"));
        assert_eq!(RawClient::open(server.addr()).info()["auth_required"], true);
        assert_eq!(account_of(&server, json!({"auth_token": SECRET})).as_deref(), Some("$G"));
        for wrong in [json!({}), json!({"auth_token": &SECRET[1..]}), json!({"auth_token": SECRET_AS_BCRYPT})]
        {
            assert_eq!(account_of(&server, wrong), None);
        }
        expect_log(&server, &["authentication error - the token is wrong"]);
    }
}

#[test]
fn a_password_is_plain_or_hashed_and_belongs_to_its_user() {
    for configured in [SECRET, SECRET_AS_BCRYPT] {
        let server = start(&format!("authorization {{ user: ann, password: \"{configured}\" }}"));
        assert_eq!(account_of(&server, json!({"user": "ann", "pass": SECRET})).as_deref(), Some("$G"));
        for (user, pass) in
            [("ann", ""), ("ann", "wrong"), ("ann", SECRET_AS_BCRYPT), ("bob", SECRET), ("", SECRET)]
        {
            assert_eq!(account_of(&server, json!({"user": user, "pass": pass})), None);
        }
        expect_log(&server, &["authentication error - User \"ann\"", "wrong password"]);
        expect_log(&server, &["authentication error - User \"bob\"", "not configured"]);
    }
}

#[test]
fn what_follows_connect_waits_for_the_hash_and_is_dropped_if_it_fails() {
    let server = start(&format!("authorization {{ token: \"{SECRET_AS_BCRYPT}\" }}"));
    let script = |token| format!("CONNECT {}\r\nSUB a 1\r\nPUB a 0\r\n\r\n", json!({"auth_token": token}));
    let (mut right, mut wrong) = (RawClient::open(server.addr()), RawClient::open(server.addr()));
    right.send(script(SECRET));
    right.expect_bytes("+OK\r\n+OK\r\n+OK\r\nMSG a 1 0\r\n\r\n");
    wrong.send(script("wrong"));
    expect_closed_with(&mut wrong, "Authorization Violation");
    assert_eq!(right.drain(), []);
}

#[test]
fn nothing_works_before_the_login() {
    let server = start("authorization { token: t }");
    for first in ["PING\r\n", "SUB > 1\r\n", "PUB a 0\r\n\r\n", "?"] {
        let mut client = RawClient::open(server.addr());
        client.send(first);
        expect_closed_with(&mut client, "Authorization Violation");
    }
}

#[test]
fn a_client_that_does_not_log_in_is_timed_out() {
    let server = start("authorization { token: t, timeout: 0.1 }");
    let mut client = RawClient::open(server.addr());
    client.send("CONNECT {");
    expect_closed_with(&mut client, "Authentication Timeout");
    expect_log(&server, &["Authentication Timeout", "100ms", "raise the timeout"]);
}

const TWO_ACCOUNTS: &str = "accounts {
    A { users: [{user: a, password: pa}] }
    B { users: [{user: b, password: pb}] }
}";

#[test]
fn accounts_are_separate_subject_spaces() {
    let server = start(TWO_ACCOUNTS);
    let log_in = |user: &str| {
        RawClient::connect_with(server.addr(), json!({"user": user, "pass": format!("p{user}")}))
    };
    let (mut listener_a, mut sender_a, mut b) = (log_in("a"), log_in("a"), log_in("b"));
    listener_a.subscribe("news", "1");
    listener_a.flush();
    for _ in 0..10 {
        sender_a.publish("news", "from a");
        sender_a.flush();
        assert_eq!(b.request("news", "from b").status(), Some("503"));
    }
    assert!(listener_a.drain().iter().map(|message| message.text()).eq(["from a"; 10]));
    assert_eq!(account_of(&server, json!({"user": "a", "pass": "pb"})), None);
    assert_eq!(account_of(&server, json!({})), None);
}

#[test]
fn a_second_login_leaves_the_first_accounts_subscriptions_behind() {
    let server = start(TWO_ACCOUNTS);
    let log_in = || RawClient::connect_with(server.addr(), json!({"user": "a", "pass": "pa"}));
    let mut mover = log_in();
    mover.send("SUB news 1\r\nCONNECT {\"user\":\"b\",\"pass\":\"pb\"}\r\n");
    mover.flush();
    assert_eq!(log_in().request("news", "").status(), Some("503"));
}

#[test]
fn no_auth_user_is_for_clients_without_credentials_only() {
    let server = start(&format!("{TWO_ACCOUNTS}\nno_auth_user: b"));
    assert_eq!(account_of(&server, json!({})).as_deref(), Some("B"));
    assert_eq!(account_of(&server, json!({"user": "a", "pass": "pa"})).as_deref(), Some("A"));
    for wrong in [json!({"user": "b"}), json!({"pass": "pb"}), json!({"auth_token": "t"})] {
        assert_eq!(account_of(&server, wrong), None);
    }
    let mut without_connect = RawClient::open(server.addr());
    assert_eq!(without_connect.info()["auth_required"], Value::Null);
    without_connect.send("PING\r\n");
    assert_eq!(next_line(&mut without_connect).as_deref(), Some("PONG"));
}

#[test]
fn a_login_for_the_system_account_alone_leaves_the_global_account_open() {
    let system = "accounts { SYS { users: [{user: admin, password: p}] } }\nsystem_account: SYS\n";
    let server = start(system);
    assert_eq!(account_of(&server, json!({})).as_deref(), Some("$G"));
    assert_eq!(account_of(&server, json!({"user": "admin", "pass": "p"})).as_deref(), Some("SYS"));
    for block in ["authorization { users: [{user: u, password: p}] }", "authorization { timeout: 2 }"] {
        assert_eq!(account_of(&builder(&format!("{system}{block}")).start(), json!({})), None, "{block}");
    }
}
