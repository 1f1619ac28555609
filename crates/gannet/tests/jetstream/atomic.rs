//! Batches that are stored whole or not at all.

use gannet_testkit::{Message, Server};
use serde_json::{Value, json};

use crate::advisories::expect;
use crate::restart::again;
use crate::support::*;

type Headers<'a> = &'a [(&'a str, &'a str)];

const COMMIT: (&str, &str) = ("Nats-Batch-Commit", "1");

fn start_atomic(changes: Value) -> (Server, Session) {
    start_with_stream(merged(changes, json!({"allow_atomic": true})))
}

fn send(js: &mut Session, id: &str, position: usize, subject: &str, more: Headers<'_>) -> Message {
    let position = position.to_string();
    js.request_with(
        subject,
        &[&[("Nats-Batch-Id", id), ("Nats-Batch-Sequence", &position)], more].concat(),
        "",
    )
}

/// Sends a message that does not end its batch, which gets an empty answer.
#[track_caller]
fn stage(js: &mut Session, id: &str, position: usize, subject: &str, more: Headers<'_>) {
    let answer = send(js, id, position, subject, more);
    assert_eq!((answer.headers.as_str(), answer.text()), ("", ""));
}

/// Sends a whole batch, and gives the first answer that is not empty.
#[track_caller]
pub fn batch(js: &mut Session, messages: &[(&str, Headers<'_>)]) -> Value {
    let ((subject, headers), staged) = messages.split_last().unwrap();
    for (at, (subject, headers)) in staged.iter().enumerate() {
        let answer = send(js, "b", at + 1, subject, headers);
        if !answer.payload.is_empty() {
            return answer.json();
        }
    }
    send(js, "b", messages.len(), subject, &[headers, &[COMMIT][..]].concat()).json()
}

#[track_caller]
fn expect_abandoned(js: &mut Session, id: &str, reason: &str) {
    expect(js, "STREAM.BATCH_ABANDONED.S", "stream_batch_abandoned", json!({"batch": id, "reason": reason}));
}

#[test]
fn batches_must_be_allowed() {
    let (_server, mut js) = start_with_stream(json!({}));
    assert_eq!(error(&send(&mut js, "b", 1, "s.a", &[]).json()), (10174, "atomic publish is disabled"));
    assert_eq!(js.update_stream(json!({"allow_atomic": true}))["config"]["metadata"]["_nats.req.level"], "2");
    stage(&mut js, "b", 1, "s.a", &[]);
    js.update_stream(json!({}));
    js.update_stream(json!({"allow_atomic": true}));
    assert_eq!(error(&send(&mut js, "b", 2, "s.a", &[COMMIT]).json()).0, 10176);
    let reply = js.try_update(json!({"allow_atomic": true, "persist_mode": "async"}));
    assert_eq!(error(&reply), (10052, "async persist mode is not supported with atomic batch publish"));
}

#[test]
fn nothing_shows_before_the_commit_and_then_all_in_a_row() {
    let (_server, mut js) = start_atomic(json!({}));
    stage(&mut js, "b", 1, "s.a", &[]);
    stage(&mut js, "c", 1, "s.c", &[]);
    assert_eq!((js.put("s.x", ""), js.span()), (1, [1, 1, 1]));
    let ack = send(&mut js, "b", 2, "s.b", &[COMMIT]).json();
    assert_eq!(ack, json!({"stream": "S", "seq": 3, "batch": "b", "count": 2}));
    let ack = send(&mut js, "c", 2, "s.unstored", &[("Nats-Batch-Commit", "eob")]).json();
    assert_eq!(ack, json!({"stream": "S", "seq": 4, "batch": "c", "count": 1}));
    let listing = [
        "1 s.x",
        "2 s.a [Nats-Batch-Id: b, Nats-Batch-Sequence: 1]",
        "3 s.b [Nats-Batch-Id: b, Nats-Batch-Sequence: 2, Nats-Batch-Commit: 1]",
        "4 s.c [Nats-Batch-Id: c, Nats-Batch-Sequence: 1, Nats-Batch-Commit: 1]",
    ];
    assert_eq!(js.listing("S"), listing);
    assert_eq!(batch(&mut js, &[("s.a", &[])]), json!({"stream": "S", "seq": 5, "batch": "b", "count": 1}));
}

#[test]
fn a_faulty_message_ends_its_batch() {
    let (_server, mut js) = start_atomic(json!({}));
    js.subscribe("$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.>", "events");
    assert_eq!(error(&js.try_put("s.a", &[("Nats-Batch-Id", "b")], "")).0, 10175);
    assert_eq!(error(&send(&mut js, &"b".repeat(65), 1, "s.a", &[]).json()).0, 10179);
    assert_eq!(
        error(&send(&mut js, "b", 2, "s.a", &[]).json()),
        (10176, "atomic publish batch is incomplete")
    );
    let faults: [(_, Headers<'_>, _, _); 4] = [
        (2, &[("Nats-Batch-Commit", "yes")], 10200, None),
        (3, &[], 10176, Some("incomplete")),
        (1, &[], 10176, Some("incomplete")),
        (2, &[("Nats-Required-Api-Level", "99")], 10185, Some("unsupported")),
    ];
    for (position, headers, code, reason) in faults {
        stage(&mut js, "b", 1, "s.a", &[]);
        assert_eq!(error(&send(&mut js, "b", position, "s.a", headers).json()).0, code);
        reason.inspect(|reason| expect_abandoned(&mut js, "b", reason));
        assert_eq!(error(&send(&mut js, "b", 2, "s.a", &[COMMIT]).json()).0, 10176);
    }
    assert_eq!(error(&send(&mut js, "b", 1, "s.a", &[("Nats-Batch-Commit", "eob")]).json()).0, 10176);
    assert_eq!(js.span(), [0, 0, 0]);
}

#[test]
fn one_failed_condition_refuses_the_whole_batch() {
    let (_server, mut js) = start_atomic(json!({"allow_rollup_hdrs": true}));
    js.put_with("s.a", &[("Nats-Msg-Id", "old")], "");
    let duplicate = "atomic publish batch contains duplicate message id";
    for (subject, header, code, text) in [
        ("s.c", ("Nats-Msg-Id", "old"), 10201, duplicate),
        ("s.c", ("Nats-Msg-Id", "new"), 10201, duplicate),
        ("s.c", ("Nats-Expected-Stream", "T"), 10060, "expected stream does not match"),
        ("s.c", ("Nats-Expected-Last-Sequence", "1"), 10071, "wrong last sequence: 2"),
        ("s.c", ("Nats-Expected-Last-Sequence", "2"), 10164, "wrong last sequence"),
        ("s.a", ("Nats-Expected-Last-Subject-Sequence", "0"), 10071, "wrong last sequence: 1"),
        ("s.b", ("Nats-Expected-Last-Subject-Sequence", "0"), 10164, "wrong last sequence"),
        ("s.b", ("Nats-Rollup", "sub"), 10111, "batch rollup sub invalid"),
        ("s.c", ("Nats-Rollup", "all"), 10111, "batch rollup all invalid"),
        ("s.c", ("Nats-TTL", "1s"), 10166, "per-message TTL is disabled"),
        ("s.c", ("Nats-TTL", "soon"), 10166, "per-message TTL is disabled"),
        (
            "s.c",
            ("Nats-Expected-Last-Msg-Id", "new"),
            10177,
            "atomic publish unsupported header used: Nats-Expected-Last-Msg-Id",
        ),
    ] {
        let reply = batch(&mut js, &[("s.b", &[("Nats-Msg-Id", "new")]), (subject, &[header]), ("s.d", &[])]);
        assert_eq!((error(&reply), js.span()), ((code, text), [1, 1, 1]));
    }
    let first = [("Nats-Msg-Id", "new"), ("Nats-Expected-Last-Sequence", "1")];
    let second = [("Nats-Expected-Last-Subject-Sequence", "1"), ("Nats-Rollup", "sub")];
    assert_eq!(batch(&mut js, &[("s.b", &first), ("s.a", &second)])["seq"], 3);
    assert_eq!(js.held(), [2, 3]);
    assert_eq!(js.try_put("s.b", &first[..1], ""), json!({"stream": "S", "seq": 2, "duplicate": true}));
}

#[test]
fn a_batch_that_does_not_fit_is_refused_whole() {
    let (_server, mut js) = start_atomic(json!({"max_msgs": 3, "discard": "new"}));
    js.fill("a");
    assert_eq!(error(&batch(&mut js, &[("s.a", &[][..]); 3])), (10077, "maximum messages exceeded"));
    assert_eq!(batch(&mut js, &[("s.a", &[][..]); 2])["seq"], 3);
}

#[test]
fn counters_and_transforms_work_within_a_batch() {
    let transform = json!({"src": "s.*", "dest": "sum"});
    let (_server, mut js) = start_atomic(json!({"allow_msg_counter": true, "subject_transform": transform}));
    let ack = batch(&mut js, &[("s.a", &[("Nats-Incr", "2")]), ("s.b", &[("Nats-Incr", "3")])]);
    assert_eq!(ack, json!({"stream": "S", "seq": 2, "batch": "b", "count": 2}));
    assert_eq!(decoded(&js.get(json!({"last_by_subj": "sum"}))["message"]["data"]), br#"{"val":"5"}"#);
}

fn with_batch_limits(limits: &str) -> (Server, Session) {
    let server = builder().config(format!("jetstream {{ limits {{ batch {{ {limits} }} }} }}")).start();
    let mut js = Session(server.client());
    js.create_stream(json!({"allow_atomic": true}));
    js.subscribe("$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.>", "events");
    (server, js)
}

#[test]
fn the_size_and_number_of_open_batches_are_bounded() {
    let (_server, mut js) =
        with_batch_limits("max_msgs: 2, max_inflight_per_stream: 2, max_inflight_total: 3");
    assert_eq!(
        error(&batch(&mut js, &[("s.a", &[][..]); 3])),
        (10199, "atomic publish batch is too large: 2")
    );
    expect_abandoned(&mut js, "b", "large");
    js.create_stream(json!({"name": "T", "subjects": ["t"], "allow_atomic": true}));
    for (subject, ids) in [("s.a", &["1", "2"][..]), ("t", &["1"])] {
        ids.iter().for_each(|id| stage(&mut js, id, 1, subject, &[]));
        assert_eq!(
            error(&send(&mut js, "3", 1, subject, &[]).json()),
            (10210, "atomic publish too many inflight")
        );
    }
    stage(&mut js, "1", 2, "s.a", &[]);
    assert_eq!(send(&mut js, "1", 3, "s.a", &[("Nats-Batch-Commit", "eob")]).json()["count"], 2);
    stage(&mut js, "3", 1, "t", &[]);
}

#[test]
fn an_idle_batch_is_dropped_with_nobody_asking() {
    let (_server, mut js) = with_batch_limits("timeout: '200ms'");
    stage(&mut js, "b", 1, "s.a", &[]);
    expect_abandoned(&mut js, "b", "timeout");
    assert_eq!(error(&send(&mut js, "b", 2, "s.a", &[COMMIT]).json()).0, 10176);
}

#[test]
fn a_kill_keeps_a_committed_batch_and_drops_an_open_one() {
    let (mut server, mut js) = start_atomic(json!({}));
    stage(&mut js, "open", 1, "s.a", &[]);
    succeeded(batch(&mut js, &[("s.b", &[][..]); 3]));
    js = again(&mut server, Server::kill);
    assert_eq!(error(&send(&mut js, "open", 2, "s.a", &[COMMIT]).json()).0, 10176);
    assert_eq!(js.held(), [1, 2, 3]);
}

#[test]
fn a_kill_amid_commits_leaves_each_batch_whole_or_absent() {
    const SIZE: u64 = 50;
    let (mut server, mut js) = start_atomic(json!({}));
    for round in 0..3 {
        let inbox = js.new_inbox();
        for id in 0..20 {
            for position in 1..=SIZE {
                let texts = [format!("{round}-{id}"), position.to_string()];
                let headers =
                    [("Nats-Batch-Id", texts[0].as_str()), ("Nats-Batch-Sequence", &texts[1]), COMMIT];
                let (reply, count) = if position == SIZE { (Some(inbox.as_str()), 3) } else { (None, 2) };
                js.publish_with("s.a", reply, &headers[..count], [0; 1000]);
            }
        }
        let acknowledged = succeeded(js.next_message_on(&inbox).json())["seq"].as_u64().unwrap();
        js = again(&mut server, Server::kill);
        let [messages, _, last_seq] = js.span();
        assert!(messages == last_seq && messages >= acknowledged && messages % SIZE == 0, "{:?}", js.span());
    }
}

#[test]
fn a_full_stream_takes_a_replacement_alone_but_not_in_a_batch() {
    let (_server, mut js) = start_atomic(json!({"discard": "new", "max_msgs": 1, "max_msgs_per_subject": 1}));
    js.fill("aa");
    assert_eq!(error(&batch(&mut js, &[("s.a", &[])])), (10077, "maximum messages exceeded"));
}

#[test]
fn a_schedule_or_its_cancellation_may_not_remove_a_message_of_its_own_batch() {
    let (_server, mut js) = start_atomic(json!({"allow_msg_schedules": true}));
    let schedule = [("Nats-Schedule", "@at 2200-01-01T00:00:00Z"), ("Nats-Schedule-Target", "s.b")];
    assert_eq!(
        error(&batch(&mut js, &[("s.a", &[]), ("s.a", &schedule)])),
        (10111, "batch rollup sub invalid")
    );
    let cancellation = [("Nats-Schedule-Next", "purge"), ("Nats-Scheduler", "s.a")];
    assert_eq!(error(&batch(&mut js, &[("s.a", &[]), ("s.b", &cancellation)])).0, 10212);
    assert_eq!(js.span(), [0, 0, 0]);
}
