//! Streams that collect the messages of others, under sequences of their own.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::mirrors::{external, relay_request};
use crate::restart::again;
use crate::support::*;

/// A server with the streams `A` on `a.>` and `B` on `b.>`.
fn start_with_origins() -> (Server, Session) {
    let (server, mut js) = start();
    js.create_stream(json!({"name": "A", "subjects": ["a.>"]}));
    js.create_stream(json!({"name": "B", "subjects": ["b.>"]}));
    (server, js)
}

/// The payloads in `S`.
fn payloads(js: &mut Session) -> Vec<String> {
    js.messages_of("S").iter().map(|message| String::from_utf8(decoded(&message["data"])).unwrap()).collect()
}

#[track_caller]
fn await_payloads(js: &mut Session, expected: &str) {
    eventually(expected.to_owned(), || payloads(js).join(" "));
}

/// The listing of `S`, without the origin's identity that ends each `Nats-Stream-Source`.
fn listing(js: &mut Session) -> Vec<String> {
    let without_identity = |line: &String| {
        let (headers, payload) = line.split_once(']').unwrap();
        format!("{}]{payload}", headers.rsplit_once(' ').unwrap().0)
    };
    js.listing("S").iter().map(without_identity).collect()
}

#[test]
fn each_message_says_where_it_came_from() {
    let (_server, mut js) = start_with_origins();
    js.put("b.skipped", "");
    js.put_with("a.x", &[("K", "v"), ("Nats-Expected-Stream", "A")], "1");
    let transforms = json!([{"src": "b.*.x", "dest": "moved.$1"}]);
    js.create_stream(json!({"sources": [{"name": "A"}, {"name": "B", "subject_transforms": transforms}]}));
    await_payloads(&mut js, "1");
    js.put("b.y.x", "2");
    await_payloads(&mut js, "1 2");
    let expected = [
        "1 a.x [K: v, Nats-Stream-Source: A 1 > > a.x] 1",
        "2 moved.y [Nats-Stream-Source: B 2 b.*.x moved.$1 b.y.x] 2",
    ];
    assert_eq!(listing(&mut js), expected);
    assert_eq!(js.put("s.own", ""), 3);

    let mut infos = js.info_of("S")["sources"].as_array().unwrap().clone();
    infos.sort_by_key(|info| info["name"].to_string());
    assert!(infos.iter().all(|info| info["active"].as_i64().unwrap() >= 0));
    let infos: Vec<_> = infos.into_iter().map(|info| merged(info, json!({"active": null}))).collect();
    let second = json!({"name": "B", "lag": 0, "seq": 2, "subject_transforms": transforms});
    assert_eq!(infos, [json!({"name": "A", "lag": 0, "seq": 1}), second]);
}

#[test]
fn a_source_of_a_source_names_only_the_nearest() {
    let (_server, mut js) = start_with_origins();
    js.ok("STREAM.UPDATE.B", json!({"name": "B", "subjects": ["b.>"], "sources": [{"name": "A"}]}));
    js.put("b.x", "1");
    js.put("a.x", "2");
    let transform = json!({"src": "a.>", "dest": "t.>"});
    js.create_stream(
        json!({"sources": [{"name": "B", "filter_subject": "a.>"}], "subject_transform": transform}),
    );
    await_payloads(&mut js, "2");
    assert_eq!(listing(&mut js), ["1 t.x [Nats-Stream-Source: B 2 a.> > a.x] 2"]);
}

#[test]
fn sources_are_added_and_removed_by_updates() {
    let (_server, mut js) = start_with_origins();
    for (subject, payload) in [("a.x", "a1"), ("b.x", "b1"), ("b.x", "b2")] {
        js.put(subject, payload);
    }
    js.create_stream(json!({"sources": [{"name": "A"}]}));
    await_payloads(&mut js, "a1");
    let from_b = json!({"name": "B", "opt_start_seq": 2});
    js.update_stream(json!({"sources": [from_b]}));
    js.put("a.x", "a2");
    js.put("b.x", "b3");
    await_payloads(&mut js, "a1 b2 b3");
    js.update_stream(json!({"sources": [{"name": "A"}, from_b]}));
    await_payloads(&mut js, "a1 b2 b3 a2");
}

#[test]
fn ids_are_compared_only_if_there_is_a_window() {
    for (window, expected) in [(0, "a b end"), (HOUR, "a end")] {
        let (_server, mut js) = start_with_origins();
        js.create_stream(json!({"sources": [{"name": "A"}, {"name": "B"}], "duplicate_window": window}));
        js.put_with("a.x", &[("Nats-Msg-Id", "1")], "a");
        await_payloads(&mut js, "a");
        js.put_with("b.x", &[("Nats-Msg-Id", "1")], "b");
        js.put("b.x", "end");
        await_payloads(&mut js, expected);
    }
}

#[test]
fn a_full_stream_takes_the_rest_when_it_has_room() {
    let (_server, mut js) = start_with_origins();
    for payload in ["1", "2", "3"] {
        js.put("a.x", payload);
    }
    js.create_stream(json!({"sources": [{"name": "A"}], "max_msgs": 2, "discard": "new"}));
    await_payloads(&mut js, "1 2");
    js.delete(1);
    await_payloads(&mut js, "2 3");
}

#[test]
fn an_interest_stream_keeps_a_message_until_it_is_sourced() {
    let (_server, mut js) = start();
    js.create_stream(json!({"name": "A", "subjects": ["a.>"], "retention": "interest"}));
    js.create_stream(json!({"sources": [{"name": "A"}]}));
    eventually(true, || js.info_of("S")["sources"][0]["active"].as_i64().unwrap() >= 0);
    js.put("a.x", "1");
    await_payloads(&mut js, "1");
    js.await_listing("A", &[]);
}

#[test]
fn a_source_reads_through_external_prefixes() {
    let (server, mut js) = start_with_origins();
    js.put("a.x", "1");
    js.put("a.y", "2");
    let source = json!({"name": "A", "filter_subject": "a.y", "external": external()});
    relay_request(&server, || drop(js.create_stream(json!({"sources": [source]}))));
    await_payloads(&mut js, "2");
    // After the name comes a hash of the API prefix.
    assert_eq!(listing(&mut js), ["1 a.y [Nats-Stream-Source: A:FSO3NYyZ 2 a.y > a.y] 2"]);
}

#[test]
fn sourcing_goes_on_after_a_kill_without_a_gap_or_a_repeat() {
    let (mut server, mut js) = start_with_origins();
    js.create_stream(json!({"sources": [{"name": "A"}, {"name": "B"}]}));
    for round in 0..3 {
        for number in round * 50..(round + 1) * 50 {
            js.publish("a.x", format!("a{number}"));
            js.publish("b.x", format!("b{number}"));
        }
        js.put("a.x", "round");
        js.put("b.x", "round");
        js = again(&mut server, Server::kill);
    }
    eventually(306, || js.span()[0]);
    let payloads = payloads(&mut js);
    for origin in ['a', 'b'] {
        let numbers = payloads.iter().filter_map(|payload| payload.strip_prefix(origin)?.parse().ok());
        assert_eq!(numbers.collect::<Vec<u32>>(), Vec::from_iter(0..150));
    }
}

#[test]
fn what_was_sourced_and_purged_does_not_come_again_after_a_restart() {
    purged_stays_away(crate::restart::stop);
}

pub fn purged_stays_away(end: crate::restart::End) {
    let (mut server, mut js) = start_with_origins();
    js.create_stream(json!({"sources": [{"name": "A"}]}));
    js.put("a.x", "old");
    await_payloads(&mut js, "old");
    js.purge(Value::Null);
    js = again(&mut server, end);
    js.put("a.x", "new");
    await_payloads(&mut js, "new");
}

#[test]
fn a_source_whose_destination_has_spaces_keeps_its_place() {
    let (mut server, mut js) = start_with_origins();
    let transform = json!({"src": "a.*", "dest": "copy.{{ wildcard( 1 ) }}"});
    js.create_stream(json!({"sources": [{"name": "A", "subject_transforms": [transform]}]}));
    js.put("a.x", "old");
    await_payloads(&mut js, "old");
    js = again(&mut server, crate::restart::stop);
    js.put("a.x", "new");
    await_payloads(&mut js, "old new");
}

#[test]
fn an_origin_that_is_created_again_is_read_from_its_start() {
    let (_server, mut js) = start_with_origins();
    js.create_stream(json!({"sources": [{"name": "A"}]}));
    js.put("a.x", "old");
    await_payloads(&mut js, "old");
    js.ok("STREAM.DELETE.A", Value::Null);
    js.create_stream(json!({"name": "A", "subjects": ["a.>"]}));
    js.put("a.x", "new");
    await_payloads(&mut js, "old new");
}

#[test]
fn only_a_mirror_answers_its_origins_direct_gets() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.put("s.a", "origin");
    let other = json!({"name": "X", "subjects": ["x"]});
    js.ok("STREAM.CREATE.X", other.clone());
    js.put("x", "foreign");
    js.ok("STREAM.UPDATE.X", merged(other, json!({"sources": [{"name": "S"}], "mirror_direct": true})));
    eventually(json!(2), || js.info_of("X")["state"]["messages"].take());
    for _ in 0..20 {
        assert_eq!(js.request("$JS.API.DIRECT.GET.S", r#"{"seq": 1}"#).text(), "origin");
    }
}

pub fn a_second_source_of_one_origin_comes_and_goes_and_leaves_nothing() {
    for retention in ["workqueue", "interest"] {
        let (mut server, mut js) = start();
        js.create_stream(json!({"name": "A", "subjects": ["a.>"], "retention": retention}));
        js.create_stream(json!({}));
        let mut expected = Vec::new();
        for filters in [&["a.x"][..], &["a.x", "a.y"], &["a.x"]] {
            let sources = filters.iter().map(|filter| json!({"name": "A", "filter_subject": filter}));
            js.update_stream(json!({"sources": sources.collect::<Value>()}));
            for has_restarted in [false, true] {
                eventually(json!(filters.len()), || js.info_of("A")["state"]["consumer_count"].take());
                expected.push(js.put("a.x", (expected.len() + 1).to_string()).to_string());
                await_payloads(&mut js, &expected.join(" "));
                if !has_restarted {
                    js = again(&mut server, Server::kill);
                }
            }
        }
        js.await_listing("A", &[]);
    }
}

pub fn an_interest_stream_keeps_its_messages_while_its_sources_are_replaced() {
    let (_server, mut js) = start();
    js.create_stream(json!({"name": "A", "subjects": ["a.>"], "retention": "interest"}));
    let source = |filter| json!({"name": "A", "filter_subject": filter});
    // While the copy is full, the message waits in its origin.
    js.create_stream(json!({"sources": [source("a.x"), source("a.y")], "max_msgs": 1, "discard": "new"}));
    js.put("s.a", "own");
    eventually(json!(2), || js.info_of("A")["state"]["consumer_count"].take());
    js.put("a.x", "waiting");
    js.update_stream(json!({"sources": [source("a.>")]}));
    await_payloads(&mut js, "own waiting");
    eventually(json!(1), || js.info_of("A")["state"]["consumer_count"].take());
}

#[test]
fn a_mirror_can_become_a_source_of_its_origin() {
    let (_server, mut js) = start_with_origins();
    js.create_stream(json!({"subjects": null, "mirror": {"name": "A"}}));
    js.put("a.x", "mirrored");
    await_payloads(&mut js, "mirrored");
    js.update_stream(json!({"sources": [{"name": "A", "opt_start_seq": 2}]}));
    js.put("s.a", "own");
    js.put("a.x", "sourced");
    await_payloads(&mut js, "mirrored own sourced");
}
