//! Snapshots of a stream, and restoring them.

use gannet_formats::Writer;
use gannet_schema::{StreamState, Timestamp};
use gannet_testkit::{Builder, Server};
use serde_json::{Value, json};

use crate::restart::again;
use crate::support::*;

struct Backup {
    /// `config` and `state`, as a restore takes them.
    description: Value,
    chunks: Vec<Vec<u8>>,
}

fn snapshot(js: &mut Session, options: Value) -> Backup {
    let inbox = js.new_inbox();
    let reply = js.ok("STREAM.SNAPSHOT.S", merged(options, json!({"deliver_subject": inbox})));
    download(js, reply, &inbox)
}

fn download(js: &mut Session, reply: Value, sid: &str) -> Backup {
    assert_eq!(reply["type"], "io.nats.jetstream.api.v1.stream_snapshot_response");
    Backup { description: merged(reply, json!({"type": null})), chunks: js.download(sid) }
}

/// Gives the first refusal, or the final reply.
fn restore(js: &mut Session, backup: &Backup) -> Value {
    let opened = js.api("STREAM.RESTORE.S", backup.description.clone());
    js.upload(opened, &backup.chunks)
}

/// Gaps, headers, a deleted tail, and a consumer in mid-work.
fn furnish(js: &mut Session, config: Value) {
    js.create_stream(config);
    js.fill("abcde");
    js.put_with("s.f", &[("Nats-Msg-Id", "1")], "headed");
    js.fill("g");
    [1, 4, 7].into_iter().for_each(|seq| js.delete(seq));
    js.consumer(json!({"ack_wait": HOUR}));
    let messages = js.take(3);
    js.ack(&messages[0]);
    js.ack(&messages[2]);
}

fn describe(js: &mut Session) -> (Value, [u64; 3], Vec<Value>, Value, Progress) {
    let config = js.info_of("S")["config"].take();
    (
        masked(config),
        js.span(),
        js.messages_of("S"),
        masked(js.consumer_info()["config"].take()),
        js.progress(),
    )
}

/// Restores on `to` what `from` held.
fn carry_over(from: &Server, to: &Server, config: Value) -> Session {
    let [mut old, mut new] = [from, to].map(|server| Session(server.client()));
    furnish(&mut old, config);
    let backup = snapshot(&mut old, json!({}));
    assert_eq!(
        ["messages", "last_seq", "consumer_count"].map(|name| &backup.description["state"][name]),
        [4, 7, 1]
    );
    let reply = succeeded(restore(&mut new, &backup));
    assert_eq!(reply["type"], "io.nats.jetstream.api.v1.stream_create_response");
    assert_eq!(reply["state"]["messages"], 4);
    assert_eq!(describe(&mut new), describe(&mut old));
    new
}

#[test]
fn a_restored_stream_goes_on_where_the_old_one_stood() {
    for config in [json!({"description": "d"}), json!({"storage": "memory"}), json!({"compression": "s2"})] {
        let servers = [builder().start(), builder().start()];
        let mut js = carry_over(&servers[0], &servers[1], config);
        assert_eq!(
            js.try_put("s.a", &[("Nats-Msg-Id", "1")], ""),
            json!({"stream": "S", "seq": 6, "duplicate": true})
        );
        js.fill("h");
        assert_eq!(sequences(&js.take(2)), [6, 8]);
    }
}

#[test]
fn a_restored_stream_survives_a_kill() {
    let mut server = builder().start();
    let mut js = carry_over(&builder().start(), &server, json!({}));
    let before = (js.span(), js.messages_of("S"), js.consumer_info()["config"].take());
    js = again(&mut server, Server::kill);
    assert_eq!((js.span(), js.messages_of("S"), js.consumer_info()["config"].take()), before);
}

#[test]
fn backups_move_to_and_from_nats_server() {
    let Some(reference) = std::env::var_os("GANNET_REFERENCE_SERVER") else {
        eprintln!("skipped: GANNET_REFERENCE_SERVER is not set");
        return;
    };
    let theirs = || Builder::exactly(&reference).jetstream().start();
    carry_over(&builder().start(), &theirs(), json!({}));
    carry_over(&theirs(), &builder().start(), json!({}));
}

#[test]
fn chunks_have_the_size_asked_for_and_consumers_can_stay_behind() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({}));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        js.put("s.a", Vec::from_iter((0..20_000).map(|_| rng.u8(..))));
    }
    let before = js.messages_of("S");
    let backup = snapshot(
        &mut js,
        json!({"chunk_size": 4096, "window_size": 8192, "no_consumers": true, "jsck": true}),
    );
    assert_eq!(backup.chunks.iter().map(Vec::len).max(), Some(4096));
    js.ok("STREAM.DELETE.S", Value::Null);
    succeeded(restore(&mut js, &backup));
    assert!(js.messages_of("S") == before);
    assert_eq!(js.state()["consumer_count"], 0);
}

#[test]
fn a_faulty_request_is_refused() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (operation, body, code) in [
        ("SNAPSHOT.S", Value::Null, 10003),
        ("SNAPSHOT.T", json!({"deliver_subject": "out"}), 10059),
        ("SNAPSHOT.S", json!({"deliver_subject": "out.*"}), 10015),
        ("SNAPSHOT.S", json!({"deliver_subject": "$JS.API.INFO"}), 10015),
        ("SNAPSHOT.S", json!({"deliver_subject": "_R_.a"}), 10015),
        ("RESTORE.T", Value::Null, 10003),
        ("RESTORE.T", json!({"config": {"name": "U"}}), 10056),
        ("RESTORE.T", json!({"config": {"name": "T", "max_age": 1}}), 10052),
        ("RESTORE.S", json!({"config": {"name": "S"}}), 10130),
    ] {
        assert_eq!(error(&js.api(&format!("STREAM.{operation}"), body)).0, code, "{operation}");
    }
}

#[test]
fn a_damaged_or_cut_archive_leaves_no_stream() {
    let (_server, mut js) = start();
    furnish(&mut js, json!({}));
    let whole = snapshot(&mut js, json!({}));
    js.ok("STREAM.DELETE.S", Value::Null);
    let bytes = whole.chunks.concat();
    let mut flipped = bytes.clone();
    flipped[bytes.len() - 20] ^= 1;
    for archive in [b"no archive".to_vec(), bytes[..bytes.len() - 20].to_vec(), flipped] {
        let reply =
            restore(&mut js, &Backup { description: whole.description.clone(), chunks: vec![archive] });
        assert_eq!(error(&reply).0, 10062, "{reply}");
        eventually(json!(0), || js.ok("STREAM.NAMES", Value::Null)["total"].take());
    }
    succeeded(restore(&mut js, &whole));
}

#[test]
fn both_are_announced_at_their_start_and_end() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    let steps = ["SNAPSHOT_CREATE", "SNAPSHOT_COMPLETE", "RESTORE_CREATE", "RESTORE_COMPLETE"];
    steps.iter().for_each(|step| js.subscribe(&format!("$JS.EVENT.ADVISORY.STREAM.{step}.S"), step));
    let backup = snapshot(&mut js, json!({}));
    js.ok("STREAM.DELETE.S", Value::Null);
    succeeded(restore(&mut js, &backup));
    let [created, completed, _, restored] = steps.map(|step| {
        let advisory = js.next_message_on(step).json();
        assert_eq!(advisory["type"], format!("io.nats.jetstream.advisory.v1.{}", step.to_lowercase()));
        assert_eq!([&advisory["stream"], &advisory["client"]["acc"]], ["S", "$G"]);
        advisory
    });
    assert_eq!(created["state"]["messages"], 1);
    assert!(
        [completed, restored.clone()].iter().all(|end| end["start"].is_string() && end["end"].is_string())
    );
    assert_eq!(restored["bytes"], backup.chunks.concat().len());
}

/// The `nats` command has a wildcard over all its inboxes, and subscribes to the chunks after the reply.
#[test]
fn a_snapshot_waits_for_a_subscription_to_its_very_subject() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("ab");
    js.subscribe("chunks.*", "wildcard");
    let reply = js.ok("STREAM.SNAPSHOT.S", json!({"deliver_subject": "chunks.s"}));
    assert_eq!(js.span(), [2, 1, 2]);
    js.subscribe("chunks.s", "literal");
    let backup = download(&mut js, reply, "literal");
    js.ok("STREAM.DELETE.S", Value::Null);
    assert_eq!(succeeded(restore(&mut js, &backup))["state"]["messages"], 2);
}

pub fn a_key_that_is_overwritten_meanwhile_is_kept() {
    let (_server, mut js) = start_with_stream(json!({"max_msgs_per_subject": 1}));
    js.fill("abc");
    let reply = js.ok("STREAM.SNAPSHOT.S", json!({"deliver_subject": "chunks"}));
    let before = js.messages_of("S");
    js.fill("c");
    js.subscribe("chunks", "chunks");
    let backup = download(&mut js, reply, "chunks");
    js.ok("STREAM.DELETE.S", Value::Null);
    succeeded(restore(&mut js, &backup));
    assert_eq!(js.messages_of("S"), before);
}

pub fn a_sealed_stream_is_updated_and_restored_as_it_is() {
    for feature in [
        json!({"allow_msg_counter": true}),
        json!({"allow_msg_schedules": true}),
        json!({"subject_delete_marker_ttl": HOUR}),
    ] {
        let (_server, mut js) = start_with_stream(feature.clone());
        let sealed = js.update_stream(merged(feature, json!({"sealed": true})))["config"].take();
        assert_eq!(js.ok("STREAM.UPDATE.S", sealed.clone())["config"], sealed);
        let backup = snapshot(&mut js, json!({}));
        js.ok("STREAM.DELETE.S", Value::Null);
        assert_eq!(succeeded(restore(&mut js, &backup))["config"], sealed);
    }
}

pub fn a_restore_over_max_consumers_leaves_nothing() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.consumer(json!({}));
    js.consumer(json!({"durable_name": "D"}));
    let mut backup = snapshot(&mut js, json!({}));
    js.ok("STREAM.DELETE.S", Value::Null);
    backup.description["config"]["max_consumers"] = json!(1);
    assert_eq!(
        error(&restore(&mut js, &backup)),
        (10062, r#"restore failed: failed to add consumer "D": maximum consumers limit reached (10026)"#)
    );
    assert_eq!(error(&js.api("STREAM.INFO.S", Value::Null)).0, 10059);
}

pub fn a_message_from_the_future_ages_no_other() {
    let now = jiff::Timestamp::now().as_nanosecond() as i64;
    let state = StreamState { messages: 2, first_seq: 1, last_seq: 2, ..StreamState::default() };
    let mut writer = Writer::new(&state, Timestamp(now)).unwrap();
    for (seq, time) in [(1, now), (2, now + 1000 * HOUR)] {
        writer.message(gannet_formats::Message { seq, time, subject: b"s.a", ..Default::default() }).unwrap();
    }
    writer.finish().unwrap();
    let backup = Backup {
        description: json!({"config": stream_config(json!({"max_age": HOUR})), "state": state}),
        chunks: std::iter::from_fn(|| writer.next_chunk(1 << 16)).map(Vec::from).collect(),
    };
    let (mut server, mut js) = start();
    succeeded(restore(&mut js, &backup));
    js.fill("b");
    assert_eq!(js.held(), [1, 2, 3]);
    assert_eq!(again(&mut server, Server::kill).held(), [1, 2, 3]);
}
