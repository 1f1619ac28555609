//! Accounts' subject mappings.

use std::collections::BTreeMap;

use gannet_testkit::{RawClient, Server, is_overridden};
use serde_json::json;

use crate::{builder, expect_error, expect_log, start};

/// A client that hears everything in its account.
fn watcher(mut client: RawClient) -> RawClient {
    client.subscribe(">", "all");
    client
}

/// How many of `count` messages on `subject` arrive on each subject.
fn arrivals(client: &mut RawClient, subject: &str, count: usize) -> BTreeMap<String, usize> {
    client.send(format!("PUB {subject} 0\r\n\r\n").repeat(count));
    let mut arrivals = BTreeMap::new();
    client.drain().into_iter().for_each(|message| *arrivals.entry(message.subject).or_default() += 1);
    arrivals
}

#[track_caller]
fn expect_mapped(client: &mut RawClient, subject: &str, expected: &str) {
    assert_eq!(arrivals(client, subject, 1), [(expected.into(), 1)].into(), "from {subject}");
}

/// Of 2000 messages. The margin is over six standard deviations.
#[track_caller]
fn expect_shares(client: &mut RawClient, subject: &str, percents: &[(&str, usize)]) {
    let arrivals = arrivals(client, subject, 2000);
    assert!(arrivals.keys().eq(percents.iter().map(|(subject, _)| subject)), "{arrivals:?}");
    for (subject, percent) in percents {
        assert!(arrivals[*subject].abs_diff(percent * 20) < 150, "{arrivals:?}");
    }
}

fn log_in(server: &Server, user: &str) -> RawClient {
    RawClient::connect_with(server.addr(), json!({"user": user, "pass": "p"}))
}

#[test]
fn each_function_rewrites_the_subject() {
    let cases = [
        ("$2.$1", "xy.ab-cde"),
        ("$0", "f1"),
        ("{{ Wildcard(2) }}", "xy"),
        ("{{partition(1,1,2)}}.{{random(1)}}", "0.0"),
        ("{{split(1,-)}}", "ab.cde"),
        ("{{split(2,)}}", "x.y"),
        ("{{splitFromLeft(1, 1)}}", "a.b-cde"),
        ("{{splitfromright(1,1)}}", "ab-cd.e"),
        ("{{SliceFromLeft(1,4)}}", "ab-c.de"),
        ("{{sliceFromRight(1,4)}}", "ab.-cde"),
        ("{{left(1,2)}}.{{right(1,2)}}.{{left(2,9)}}", "ab.de.xy"),
    ];
    let lines = cases.iter().enumerate().map(|(n, (function, _))| format!("f{n}.*.*.>: 'to.{function}.>'\n"));
    let server = start(&format!("mappings {{\n{}}}", String::from_iter(lines)));
    let mut client = watcher(server.client());
    for (n, (_, expected)) in cases.iter().enumerate() {
        expect_mapped(&mut client, &format!("f{n}.ab-cde.xy.and.more"), &format!("to.{expected}.and.more"));
    }
}

#[test]
fn partitions_are_those_of_nats_server() {
    let server = start("maps { *.*: '{{partition(1000,2,1)}}', *: '{{partition(1000)}}' }");
    let mut client = watcher(server.client());
    expect_mapped(&mut client, "bar.foo", "720");
    expect_mapped(&mut client, "foobar", "720");
}

#[test]
fn a_message_is_mapped_once_and_keeps_all_but_its_subject() {
    let server = start("mappings { a: longer.b, longer.b: c, answer: elsewhere, one.*: two.$1 }");
    let mut client = watcher(server.client());
    client.subscribe("a", "source");
    client.flush();
    client.send("PUB a answer 2\r\nhi\r\nHPUB a 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\npub  a\t1\r\n!\r\n");
    client.expect_bytes("MSG longer.b all answer 2\r\nhi\r\n");
    client.expect_bytes("HMSG longer.b all 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\n");
    client.expect_bytes("MSG longer.b all 1\r\n!\r\n");
    for (subject, expected) in [("other", "other"), ("a.a", "a.a"), ("one.*", "two.*"), ("one.>", "one.>")] {
        expect_mapped(&mut client, subject, expected);
    }
}

#[test]
fn weights_share_the_messages_out() {
    let server = start(
        "mappings {
          all: [{ dest: a, weight: 80% }, { dest: b, weight: 20 }, { dest: never, weight: 0 }]
          some.*: { dest: canary.$1, weight: 25% }
          lossy.>: [{ dest: lossy.>, weight: 50% }, { dest: c.>, weight: 20% }]
          placed: [{ dest: west, weight: 100, cluster: west }, { dest: anywhere, weight: 40 }]
          away: { dest: east, weight: 100, cluster: east }
        }",
    );
    let mut client = watcher(server.client());
    expect_shares(&mut client, "all", &[("a", 80), ("b", 20)]);
    expect_shares(&mut client, "some.x", &[("canary.x", 25), ("some.x", 75)]);
    expect_shares(&mut client, "lossy.x", &[("c.x", 20), ("lossy.x", 50)]);
    expect_shares(&mut client, "placed", &[("anywhere", 40), ("placed", 60)]);
    expect_shares(&mut client, "away", &[("away", 100)]);
}

#[test]
fn no_responders_goes_by_the_mapped_subject() {
    let server = start("mappings { a: b, dropped: { dest: dropped, weight: 0 } }");
    let (mut client, mut listener) = (server.client(), server.client());
    listener.subscribe("a", "1");
    listener.flush();
    let answer = client.request("a", "");
    assert_eq!((answer.status(), answer.header("Nats-Subject")), (Some("503"), Some("b")));
    let mut listener = watcher(listener);
    listener.flush();
    assert_eq!(client.request("dropped", "").headers, "NATS/1.0 503\r\nNats-Subject: \r\n\r\n");
    assert_eq!(listener.drain(), []);
}

#[test]
fn reserved_subjects_are_checked_after_the_mapping_and_pedantry_before() {
    let server =
        start("mappings { in: '$NRG.x', '$NRG.y': out, any.*: out, gone: { dest: gone, weight: 0 } }");
    let mut client = watcher(RawClient::connect_with(server.addr(), json!({"pedantic": true})));
    client.publish("in", "");
    expect_error(&mut client, "Permissions Violation for Publish to \"$NRG.x\"");
    expect_mapped(&mut client, "$NRG.y", "out");
    assert_eq!(arrivals(&mut client, "gone", 1), [].into());
    client.publish("any.*", "");
    expect_error(&mut client, "Invalid Publish Subject");
    assert_eq!(client.next_message().subject, "out");
}

#[test]
fn mappings_belong_to_their_account() {
    let server = start(
        "mappings { a: global }
        authorization { users: [{ user: g, password: p }] }
        accounts {
          A { users: [{ user: a, password: p }], mappings { a: 'own.{{account-hash()}}' } }
          B { users: [{ user: b, password: p }] }
        }",
    );
    for (user, expected) in [("g", "global"), ("a", "own.NUmM6cRx"), ("b", "a")] {
        expect_mapped(&mut watcher(log_in(&server, user)), "a", expected);
    }
}

#[test]
fn streams_see_the_mapped_subject_and_the_servers_own_messages_are_not_mapped() {
    let server = builder("mappings { old.*: new.$1, answer: astray }").jetstream().start();
    let mut client = server.client();
    client.request("$JS.API.STREAM.CREATE.S", r#"{"name":"S","subjects":["new.*"]}"#);
    client.subscribe("answer", "ack");
    client.send("PUB old.x answer 0\r\n\r\n");
    assert_eq!(client.next_message_on("ack").json()["seq"], 1);
    let stored = client.request("$JS.API.STREAM.MSG.GET.S", r#"{"seq":1}"#).json();
    assert_eq!(stored["message"]["subject"], "new.x");
}

#[test]
fn the_most_specific_source_wins() {
    if is_overridden() {
        // nats-server picks among them anew at each start.
        return;
    }
    let server = start("mappings { a.>: rest.>, *.b: late, a.*: star, a.c: exact }");
    let mut client = watcher(server.client());
    for (subject, expected) in [("a.c", "exact"), ("a.b", "star"), ("x.b", "late"), ("a.b.c", "rest.b.c")] {
        expect_mapped(&mut client, subject, expected);
    }
}

#[test]
fn the_trace_shows_each_mapping() {
    let server = start("trace: true, mappings { a: b }");
    expect_mapped(&mut watcher(server.client()), "a", "b");
    expect_log(&server, &["<<- [MAPPING a -> b]"]);
}
