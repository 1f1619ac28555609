//! Bytes in, bytes out. In these tables `|` stands for CRLF.

use gannet_testkit::{RawClient, Server, is_overridden};
use serde_json::{Value, json};

use crate::{builder, next_line, start};

const QUIET: &str = r#"CONNECT {"verbose":false,"pedantic":false}|"#;
const HEADERS: &str = r#"CONNECT {"verbose":false,"pedantic":false,"headers":true,"no_responders":true}|"#;

/// All that the server answers to `input` and a PING, up to the PONG or its closing.
fn exchange(server: &Server, input: &str) -> String {
    let mut client = RawClient::open(server.addr());
    client.send(format!("{input}PING|").replace('|', "\r\n"));
    let mut output = String::new();
    loop {
        match next_line(&mut client) {
            None => return output + "closed",
            Some(line) if line == "PONG" => return output,
            Some(line) => output += &(line + "|"),
        }
    }
}

/// Each case has a server of its own, since the last one's subscriptions outlive its socket for a moment.
#[track_caller]
fn check(greeting: &str, cases: &[(&str, &str)]) {
    let outcomes = cases
        .iter()
        .map(|&(input, right)| (input, exchange(&start(""), &format!("{greeting}{input}")), right));
    let wrong: Vec<_> = outcomes.filter(|(_, found, right)| found != right).collect();
    assert!(wrong.is_empty(), "sent, received, expected: {wrong:#?}");
}

#[test]
fn operations_are_read_in_any_case_and_spacing() {
    check(
        QUIET,
        &[
            ("SUB a 1|PUB a 2|hi|", "MSG a 1 2|hi|"),
            ("sub a 1|pUb a r 0||", "MSG a 1 r 0||"),
            ("SUB\ta \t 1 |PUB  a\tr  2 |hi|", "MSG a 1 r 2|hi|"),
            ("SUB a 1\nPUB a 2\nhi|", "MSG a 1 2|hi|"),
            ("SUB a sid.*|PUB a 4|a|b|", "MSG a sid.* 4|a|b|"),
            ("SUB caf\u{e9} 1|PUB caf\u{e9} 0||", "MSG caf\u{e9} 1 0||"),
            ("PONG|pongs|+OK|INFO {}|", ""),
        ],
    );
}

#[test]
fn wildcards_match_whole_tokens() {
    check(
        QUIET,
        &[
            ("SUB a.* 1|PUB a 0||PUB a.b 0||PUB a.b.c 0||PUB a.c 0||", "MSG a.b 1 0||MSG a.c 1 0||"),
            ("SUB a.> 1|PUB a.b 0||PUB a 0||PUB a.b.c 0||", "MSG a.b 1 0||MSG a.b.c 1 0||"),
            ("SUB a* 1|PUB ab 0||PUB a* 0||", "MSG a* 1 0||"),
            ("SUB a.b 1|SUB a.* 2|PUB a.* 0||", "MSG a.* 2 0||"),
            ("SUB > 1|PUB a 0||PUB a..b 0||PUB a. 0||PUB .a 0||", "MSG a 1 0||"),
            (
                "SUB a..b 1|SUB >.a 1|SUB a. q 1|",
                "-ERR 'Invalid Subject'|-ERR 'Invalid Subject'|-ERR 'Invalid Subject'|",
            ),
        ],
    );
}

#[test]
fn unsub_counts_what_was_already_delivered() {
    check(
        QUIET,
        &[
            ("SUB a 1|UNSUB 1|PUB a 0||UNSUB 9|", ""),
            ("SUB a 1|UNSUB 1 2|PUB a 1|1|PUB a 1|2|PUB a 1|3|", "MSG a 1 1|1|MSG a 1 1|2|"),
            ("SUB a 1|PUB a 1|1|UNSUB 1 2|PUB a 1|2|PUB a 1|3|", "MSG a 1 1|1|MSG a 1 1|2|"),
            ("SUB a 1|PUB a 1|1|UNSUB 1 1|PUB a 1|2|", "MSG a 1 1|1|"),
            ("SUB a 1|UNSUB 1 1|UNSUB 1 2|PUB a 0||PUB a 0||PUB a 0||", "MSG a 1 0||MSG a 1 0||"),
            ("SUB a 1|UNSUB 1 1|PUB a 0||UNSUB 1 5|PUB a 0||", "MSG a 1 0||"),
            ("SUB a 1|UNSUB 1 x|PUB a 0||", ""),
            ("SUB a 1|SUB b 1|PUB b 0||PUB a 0||", "MSG a 1 0||"),
            ("SUB a 1|UNSUB 1 1|PUB a 0||SUB b 1|PUB b 0||", "MSG a 1 0||MSG b 1 0||"),
        ],
    );
}

#[test]
fn connect_sets_the_modes() {
    check(
        "",
        &[
            ("SUB a 1|PUB a 0||UNSUB 1|", "+OK|+OK|MSG a 1 0||+OK|"),
            ("CONNECT {}|SUB * 1|PUB * 0||", "+OK|+OK|-ERR 'Invalid Publish Subject'|+OK|MSG * 1 0||"),
            (r#"connect{"VERBOSE":false,"echo":false}|SUB a 1|SUB a q 2|PUB a 0||"#, ""),
            (r#"CONNECT {"verbose":false}|SUB a 1|CONNECT {}|PUB a 0||"#, ""),
            (r#"CONNECT {"user":"anyone","pass":"anything"}|"#, "+OK|"),
            (r#"CONNECT {"protocol":2}|"#, "-ERR 'invalid client protocol'|closed"),
            (r#"CONNECT {"no_responders":true}|"#, "-ERR 'no responders requires headers support'|closed"),
            (r#"CONNECT {"account":"A"}|"#, "-ERR 'Authorization Violation'|closed"),
            (r#"CONNECT {"verbose":1}|"#, "closed"),
            ("CONNECT {|", "closed"),
            ("CONNECT|", "closed"),
        ],
    );
}

#[test]
fn headers_pass_untouched_and_requests_to_nobody_are_answered() {
    check(
        HEADERS,
        &[
            ("SUB a 1|HPUB a r 18 20|NATS/1.0|k: v||hi|", "HMSG a 1 r 18 20|NATS/1.0|k: v||hi|"),
            ("SUB a 1|hpub  a 4 4|junk|", "HMSG a 1 4 4|junk|"),
            ("SUB a 1|HPUB a 0 2|hi|", "MSG a 1 2|hi|"),
            ("SUB r.* 1|PUB a r.1 0||", "HMSG r.1 1 33 33|NATS/1.0 503|Nats-Subject: a|||"),
            ("SUB r q 1|PUB a r 0||PUB a elsewhere 0||", ""),
            ("HPUB a 3 2|hi|", "closed"),
            ("HPUB a 2|hi|", "closed"),
        ],
    );
    check(QUIET, &[("SUB r 1|PUB a r 0||", ""), ("HPUB a 2 2|hi|", "closed")]);
}

#[test]
fn subjects_that_are_the_servers_own_are_refused() {
    let reply = |reply| format!("-ERR 'Permissions Violation for Publish with Reply of \"{reply}\"'|");
    let subject = |subject| format!("-ERR 'Permissions Violation for Publish to \"{subject}\"'|");
    check(
        QUIET,
        &[
            ("SUB a 1|PUB a $JS.ACK.S.C.1 0||", &reply("$JS.ACK.S.C.1")),
            ("PUB a $JS.API.INFO 0||", &reply("$JS.API.INFO")),
            ("PUB a _R_.x\"y 0||", &reply("_R_.x\\\"y")),
            ("PUB a _GR_.x 0||", &reply("_GR_.x")),
            ("PUB a $GR.x 0||", &reply("$GR.x")),
            ("SUB a 1|PUB a _Reply 0||", "MSG a 1 _Reply 0||"),
            ("PUB _GR_.x 0||", &subject("_GR_.x")),
            ("PUB $NRG.x 0||", &subject("$NRG.x")),
            (
                "SUB a _sys_ 1|",
                "-ERR 'Permissions Violation for Subscription to \"a\" using queue \"_sys_\"'|",
            ),
        ],
    );
}

#[test]
fn a_malformed_frame_closes_its_connection_after_what_came_before_it() {
    let unknown = "-ERR 'Unknown Protocol Operation'|closed";
    check(
        QUIET,
        &[
            ("GET / HTTP/1.1|", unknown),
            ("|", unknown),
            (" PING|", unknown),
            ("PUBa 0||", unknown),
            ("SUB|", unknown),
            ("MSG a 1 0||", unknown),
            ("PUB a 1|hi|", unknown),
            ("PUB a 2|hi\n", unknown),
            ("SUB a 1|PUB a 0||?", "MSG a 1 0||-ERR 'Unknown Protocol Operation'|closed"),
            ("PUB a|", "closed"),
            ("PUB a x|", "closed"),
            ("PUB a -1|", "closed"),
            ("PUB a 1234567890|", "closed"),
            ("PUB a b c 0||", "closed"),
            ("SUB a|", "closed"),
            ("SUB a b c d|", "closed"),
            ("UNSUB 1 2 3|", "closed"),
            ("-ERR 'no'|", "closed"),
        ],
    );
}

#[test]
fn headers_are_stripped_for_a_client_that_did_not_ask_for_them() {
    let server = start("");
    let mut old = RawClient::connect_with(server.addr(), json!({"headers": false, "no_responders": false}));
    let mut new = server.client();
    old.subscribe("a", "1");
    old.flush();
    new.subscribe("a", "1");
    for payload in ["small".into(), "large".repeat(10_000)] {
        new.publish_with("a", None, &[("k", "v")], &payload);
        let (stripped, whole) = (old.next_message(), new.next_message());
        assert_eq!((&*stripped.headers, stripped.text()), ("", &*payload));
        assert_eq!((whole.header("k"), whole.text()), (Some("v"), &*payload));
    }
}

#[test]
fn info_describes_the_server_and_comes_again_after_the_first_pong() {
    let server = builder("server_name: one, max_payload: 1000, client_advertise: \"nats.example:7\"").start();
    let mut client = RawClient::open(server.addr());
    let expected = json!({
        "server_name": "one", "version": "2.15.3", "proto": 1, "host": "nats.example", "port": 7, "headers": true,
        "max_payload": 1000, "client_ip": "127.0.0.1", "api_lvl": 5, "auth_required": null, "jetstream": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&client.info()[field], value, "{field}");
    }
    assert!(is_overridden() || client.info()["gannet_version"] == env!("CARGO_PKG_VERSION"));
    client.send("CONNECT {\"verbose\":false,\"protocol\":1}\r\nPING\r\nPING\r\n");
    client.expect_line("PONG");
    let again: Value = serde_json::from_str(&client.read_line()["INFO ".len()..]).unwrap();
    assert_eq!((&again["connect_info"], &again["remote_account"]), (&json!(true), &json!("$G")));
    client.expect_line("PONG");
}

#[test]
fn headers_can_be_switched_off() {
    let server = start("no_header_support: true");
    assert_eq!(RawClient::open(server.addr()).info()["headers"], false);
    assert_eq!(exchange(&server, r#"CONNECT {"verbose":false,"headers":true}|HPUB a 2 2|hi|"#), "closed");
}
