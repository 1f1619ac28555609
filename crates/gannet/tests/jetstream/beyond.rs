//! Promises that gannet makes and nats-server does not.

use std::time::Instant;

use gannet_testkit::{Message, RawClient, Server};
use serde_json::{Value, json};

use crate::support::*;
use crate::{accounts, backups, reset, restart, sources};

#[track_caller]
fn reason(reply: &Message) -> &str {
    reply.header("Gannet-Reason").unwrap_or_else(|| panic!("no reason in {reply:?}"))
}

#[track_caller]
fn expect_reason(reply: &Message, parts: &[&str]) {
    let reason = reason(reply);
    assert!(parts.iter().chain(&["; fix: "]).all(|part| reason.contains(part)), "{parts:?} in {reason:?}");
}

#[test]
fn a_stream_survives_a_kill() {
    restart::stream_survives(Server::kill);
}

#[test]
fn sequences_are_not_reused_after_a_kill() {
    restart::sequences_are_never_reused(Server::kill);
}

#[test]
fn deletions_survive_a_kill() {
    restart::deletions_survive(Server::kill);
}

#[test]
fn a_consumer_and_its_confirmed_acks_survive_a_kill() {
    restart::consumer_survives(Server::kill);
}

#[test]
fn a_work_queue_survives_a_kill() {
    restart::work_queue_survives(Server::kill);
}

#[test]
fn the_id_of_a_purged_message_survives_a_kill() {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.try_put("s.a", &[("Nats-Msg-Id", "1")], "");
    js.purge(Value::Null);
    js = restart::again(&mut server, Server::kill);
    assert_eq!(
        js.try_put("s.a", &[("Nats-Msg-Id", "1")], ""),
        json!({"stream": "S", "seq": 1, "duplicate": true})
    );
}

#[test]
fn a_read_sees_the_publishes_before_it_without_their_acks() {
    let (_server, mut js) = start_with_stream(json!({}));
    for round in 1..=20 {
        for _ in 0..50 {
            js.publish("s.a", "x");
        }
        js.flush();
        assert_eq!(js.span()[0], round * 50);
    }
}

#[test]
fn a_flipped_byte_is_logged_with_the_name_of_its_stream() {
    let server = restart::read_past_damage();
    let is_report = |line: &str| {
        line.contains("> S'") && ["corrupt", "checksum", "damage"].iter().any(|word| line.contains(word))
    };
    eventually(true, || server.log().lines().any(is_report));
}

#[test]
fn a_second_server_on_the_store_is_refused_and_harms_nothing() {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    let (status, output) = builder().jetstream_in(server.store_dir()).run_to_exit();
    assert!(!status.success());
    assert!(output.contains(server.store_dir().to_str().unwrap()), "{output}");
    assert!(["lock", "in use", "another"].iter().any(|word| output.contains(word)), "{output}");
    js.fill("b");
    assert_eq!(restart::again(&mut server, Server::kill).held(), [1, 2]);
}

#[test]
fn a_message_that_is_too_large_is_explained_and_never_reaches_the_disk() {
    let (mut server, mut js) = start_with_stream(json!({"max_msg_size": 1000}));
    let reply = js.request_with("s.a", &[("Pad", &padding(300))], "refused...".repeat(80));
    assert_eq!(error(&reply.json()).0, 10054);
    expect_reason(&reply, &["limit max_msg_size=1000, present 1100"]);
    let warning = server.wait_for_log("JetStream message size exceeds limits for '$G > S'");
    assert!(["[WRN]", "1000", "1100"].iter().all(|part| warning.contains(part)), "{warning}");
    js.fill("a");
    server.stop();
    assert_eq!(restart::copies(&server.store_dir(), "refused...refused..."), []);
}

#[test]
fn oversized_headers_are_explained() {
    let (_server, mut js) = start_with_stream(json!({}));
    expect_reason(&js.request_with("s.a", &[("Pad", &padding(70_000))], ""), &["=6553", "present 70000"]);
}

#[test]
fn the_size_warning_comes_about_once_a_second_for_each_stream() {
    let (server, mut js) = start_with_stream(json!({"max_msg_size": 10}));
    for name in ["QUIET", "FINE"] {
        js.create_stream(json!({"name": name, "subjects": [name], "max_msg_size": 10}));
    }
    let started = Instant::now();
    js.put("FINE", "fits");
    for _ in 0..500 {
        assert_eq!(error(&js.try_put("s.a", &[], [0; 11])).0, 10054);
    }
    js.publish("QUIET", [0; 11]);
    let warning = |stream| format!("JetStream message size exceeds limits for '$G > {stream}'");
    server.wait_for_log(&warning("S"));
    server.wait_for_log(&warning("QUIET"));
    let [flooded, quiet, fine] =
        ["S", "QUIET", "FINE"].map(|stream| server.log().matches(&warning(stream)).count());
    assert!(flooded as u64 <= started.elapsed().as_secs() + 2, "{flooded} warnings");
    assert_eq!((quiet, fine), (1, 0));
}

#[test]
fn a_full_account_is_explained_and_logged() {
    let server = accounts::with_limits("max_file: 10000");
    let mut js = Session::login(&server, "a");
    js.create_stream(json!({}));
    js.put("s.a", [0; 9000]);
    let reply = js.request("s.a", [0; 9000]);
    assert_eq!(error(&reply.json()).0, 10002);
    expect_reason(&reply, &["limit max_file=10000, present "]);
    server.wait_for_log("JetStream account limits exceeded for 'A'");
}

#[test]
fn every_kind_of_refusal_has_a_reason_and_success_has_none() {
    let (_server, mut js) =
        start_with_stream(json!({"max_msgs": 1, "discard": "new", "max_consumers": 1, "allow_direct": true}));
    assert_eq!(js.request("s.a", "").headers, "");
    assert_eq!(js.call("STREAM.INFO.S", Value::Null).headers, "");
    js.consumer(json!({"max_batch": 5}));
    expect_reason(&js.request("s.a", ""), &["limit max_msgs=1"]);
    expect_reason(&js.call("STREAM.INFO.T", Value::Null), &[]);
    expect_reason(&js.call("STREAM.CREATE.T", json!({"name": "T", "max_msg": 1})), &["\"max_msg\""]);
    expect_reason(&js.call("STREAM.CREATE.T", json!({"name": "T", "max_age": 60})), &["60ns", "nanoseconds"]);
    expect_reason(&js.call("CONSUMER.CREATE.S.D", json!({"stream_name": "S"})), &["limit max_consumers=1"]);
    expect_reason(&js.call("CONSUMER.MSG.NEXT.S.C", json!(6)), &["limit max_batch=5, present 6"]);
    expect_reason(&js.call("DIRECT.GET.S", json!({})), &["names no message"]);
}

#[test]
fn a_users_text_cannot_break_the_header() {
    let (_server, mut js) = start();
    let subject = format!("\u{e9}\r\nInjected: yes {}", "x".repeat(5000));
    let reply = js.call("STREAM.CREATE.S", stream_config(json!({"subjects": [subject]})));
    assert_eq!(reply.headers, format!("NATS/1.0\r\nGannet-Reason: {}\r\n\r\n", reason(&reply)));
    assert!(reason(&reply).len() <= 1024 && reason(&reply).bytes().all(|byte| matches!(byte, b' '..=b'~')));
}

#[test]
fn a_client_without_headers_gets_the_bare_refusal() {
    let (server, _js) = start_with_stream(json!({"max_msg_size": 1}));
    let mut old = RawClient::connect_with(server.addr(), json!({"headers": false, "no_responders": false}));
    let reply = old.request("s.a", "too large");
    assert_eq!((reply.headers.as_str(), error(&reply.json()).0), ("", 10054));
}

#[test]
fn a_reset_survives_a_kill() {
    reset::reset_survives(Server::kill);
}

#[test]
fn what_was_sourced_and_purged_does_not_come_again_after_a_kill() {
    sources::purged_stays_away(Server::kill);
}

/// The statuses that end an empty pull at once, and at its expiry.
fn empty_pulls(js: &mut Session) -> [Message; 2] {
    [json!({"batch": 1, "no_wait": true}), json!({"batch": 1, "expires": 50 * MILLISECOND})].map(|pull| {
        let end = js.call("CONSUMER.MSG.NEXT.S.C", pull);
        assert!(matches!(end.status(), Some("404 No Messages" | "408 Request Timeout")), "{end:?}");
        end
    })
}

#[test]
fn an_empty_pull_from_a_paused_consumer_says_until_when() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({"pause_until": FAR_FUTURE}));
    empty_pulls(&mut js).iter().for_each(|end| expect_reason(end, &["paused", FAR_FUTURE]));
    js.fill("a");
    let end = js.call("CONSUMER.MSG.NEXT.S.C", json!({"batch": 1, "expires": 50 * MILLISECOND}));
    expect_reason(&end, &["paused", FAR_FUTURE]);
}

#[test]
fn an_empty_pull_at_max_ack_pending_names_the_limit() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abc");
    js.consumer(json!({"max_ack_pending": 2}));
    js.take(2);
    let end = js.call("CONSUMER.MSG.NEXT.S.C", json!({"batch": 1, "expires": 50 * MILLISECOND}));
    assert_eq!(end.status(), Some("408 Request Timeout"));
    expect_reason(&end, &["limit max_ack_pending=2, present 2"]);
}

#[test]
fn an_empty_pull_names_a_filter_that_matches_none_of_the_streams_subjects() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.consumer(json!({"filter_subject": "typo.a"}));
    empty_pulls(&mut js).iter().for_each(|end| expect_reason(end, &["typo.a", "s.>"]));
}

#[test]
fn a_pull_that_merely_finds_nothing_new_has_no_reason() {
    let (_server, mut js) = start_with_stream(json!({"subject_transform": {"src": "s.a", "dest": "t.a"}}));
    for filter in ["s.b", "t.a"] {
        js.consumer(json!({"filter_subject": filter}));
        assert_eq!(
            empty_pulls(&mut js).each_ref().map(|end| end.header("Gannet-Reason")),
            [None; 2],
            "{filter}"
        );
    }
}

#[test]
fn a_backup_keeps_a_key_that_is_overwritten_while_it_is_taken() {
    backups::a_key_that_is_overwritten_meanwhile_is_kept();
}

#[test]
fn creates_and_deletes_in_one_write_are_each_carried_out() {
    let (_server, mut js) = start();
    let inbox = js.new_inbox();
    for _ in 0..40 {
        js.publish_with("$JS.API.STREAM.CREATE.S", Some(&inbox), &[], r#"{"name": "S"}"#);
        js.publish_with("$JS.API.STREAM.DELETE.S", Some(&inbox), &[], "");
    }
    js.receive(&inbox, 80).iter().for_each(|reply| drop(succeeded(reply.json())));
}

#[test]
fn pulls_in_one_write_are_served_by_priority() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({"priority_policy": "prioritized", "priority_groups": ["g"]}));
    js.fill("ab");
    let inboxes = [js.new_inbox(), js.new_inbox()];
    js.send(
        [1, 0]
            .map(|priority| {
                let body = json!({"batch": 1, "group": "g", "priority": priority}).to_string();
                format!(
                    "PUB $JS.API.CONSUMER.MSG.NEXT.S.C {} {}\r\n{body}\r\n",
                    inboxes[priority],
                    body.len()
                )
            })
            .concat(),
    );
    assert_eq!(sequences(&inboxes.map(|inbox| js.next_message_on(&inbox))), [1, 2]);
}

#[test]
fn a_schedule_goes_on_after_a_firing_that_nobody_wanted() {
    let (_server, mut js) = start_with_stream(json!({"retention": "interest", "allow_msg_schedules": true}));
    js.consumer(json!({"durable_name": "KEEPER", "filter_subject": "s.plan"}));
    js.put_with("s.plan", &[("Nats-Schedule", "@every 1s"), ("Nats-Schedule-Target", "s.tick")], "");
    eventually(true, || js.span()[2] > 1);
    js.consumer(json!({"filter_subject": "s.tick"}));
    assert_eq!(js.take(1)[0].subject, "s.tick");
}

#[test]
fn a_restore_over_max_consumers_leaves_nothing() {
    backups::a_restore_over_max_consumers_leaves_nothing();
}

#[test]
fn an_upload_is_refused_once_it_is_larger_than_the_room_for_its_stream() {
    let server = accounts::with_limits("max_file: 100000");
    let mut js = Session::login(&server, "a");
    let opened = js.ok("STREAM.RESTORE.S", json!({"config": stream_config(json!({})), "state": {}}));
    let answers = (0..100).map(|_| js.request(opened["deliver_subject"].as_str().unwrap(), [1; 100_000]));
    let (taken, refusal) = answers.enumerate().find(|(_, answer)| !answer.payload.is_empty()).unwrap();
    assert_eq!((taken, error(&refusal.json()).0), (11, 10023));
    expect_reason(&refusal, &["limit room=100000, present 1200000"]);
    assert_eq!(js.create_stream(json!({}))["did_create"], true);
}

#[test]
fn a_restored_message_from_the_future_ages_no_other() {
    backups::a_message_from_the_future_ages_no_other();
}

#[test]
fn a_limit_below_what_is_stored_is_told_at_the_start_and_to_publishers() {
    let (mut server, mut js) = start_with_stream(json!({}));
    js.put("s.a", [0; 100_000]);
    server.set_config("jetstream { max_file_store: 50000 }");
    js = restart::again(&mut server, restart::stop);
    server.wait_for_log("JetStream holds 100033 bytes, above its max_file_store of 50000");
    expect_reason(&js.request("s.a", "x"), &["limit max_file_store=50000, present 1000"]);
    js.purge(Value::Null);
    assert_eq!(js.put("s.a", "x"), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn many_small_streams_take_less_memory_than_they_hold() {
    const STREAMS: usize = 100;
    let server = builder().config("jetstream { max_cache: 8MB }").start();
    let mut js = Session(server.client());
    for round in 0..2 * STREAMS {
        let name = format!("S{}", round % STREAMS);
        js.ok(&format!("STREAM.CREATE.{name}"), json!({"name": name, "max_bytes": 1 << 20}));
        (0..250).for_each(|_| js.publish(&name, [0; 4000]));
        js.put(&name, "");
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != "RssAnon:");
    let kib: usize = words.nth(1).unwrap().parse().unwrap();
    assert!(kib < STREAMS << 9, "{kib} KiB for {STREAMS} MiB of messages");
}

#[test]
fn a_sealed_stream_is_updated_and_restored_as_it_is() {
    backups::a_sealed_stream_is_updated_and_restored_as_it_is();
}

#[test]
fn a_first_seq_beyond_the_last_sequence_is_refused() {
    const LAST: u64 = (1 << 62) - 1;
    let (_server, mut js) = start();
    let reply = js.call("STREAM.CREATE.S", stream_config(json!({"first_seq": LAST + 1})));
    expect_reason(&reply, &[&format!("first_seq={LAST}"), "lower first_seq"]);
    js.create_stream(json!({"first_seq": LAST}));
    assert_eq!(js.put("s.a", ""), LAST);
}

#[test]
fn a_delivery_that_goes_with_its_filter_is_no_longer_awaited() {
    let (_server, mut js) = start_with_stream(json!({"retention": "interest"}));
    let config = json!({"max_ack_pending": 1, "ack_wait": HOUR});
    js.consumer(config.clone());
    js.fill("ab");
    js.take(1);
    js.consumer(merged(config, json!({"filter_subject": "s.b"})));
    assert_eq!((js.held(), js.progress().unacked), (vec![2], 0));
    assert_eq!(sequences(&js.take(1)), [2]);
}

#[test]
fn a_second_source_of_one_origin_comes_and_goes_and_leaves_nothing() {
    sources::a_second_source_of_one_origin_comes_and_goes_and_leaves_nothing();
}

#[test]
fn a_delete_marker_may_be_larger_than_max_msg_size() {
    let config = json!({"max_msg_size": 8, "max_age": SECOND / 5, "subject_delete_marker_ttl": HOUR});
    let (_server, mut js) = start_with_stream(config);
    js.fill("a");
    eventually(2, || js.span()[2]);
}

#[test]
fn an_interest_stream_keeps_its_messages_while_its_sources_are_replaced() {
    sources::an_interest_stream_keeps_its_messages_while_its_sources_are_replaced();
}
