//! Sound stores, and what a configuration means for them.

use std::fs;

use gannet_testkit::RawClient;
use serde_json::{Value, json};

use crate::forge::Forged;
use crate::scenario::{SECRET, assert_goes_on};
use crate::support::*;

fn shows_secret(folder: &std::path::Path) -> bool {
    files(folder).values().any(|bytes| {
        [SECRET, "ORDERS", "WORKER"].iter().any(|text| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    })
}

#[test]
fn each_version_and_cipher_moves_in_whole_goes_on_and_is_left_as_it_was() {
    for name in FIXTURES {
        let (store, expected) = Store::fixture(name);
        let cipher = name.split_once('-').unwrap().1;
        let config = if cipher == "plain" { String::new() } else { encrypted("right", cipher) };
        let originals = files(&store.theirs());
        let mut server = store.start(&config);
        assert_has_all(&survey(&mut server.client()), &expected, name);
        assert_goes_on(&mut server.client());
        let log = server.log();
        let (imported, ready) =
            (log.find("Imported stream '$G > ORDERS': 9 messages"), log.find("Server is ready"));
        assert!(imported.is_some() && imported < ready && !log.contains("[WRN]"), "{name}: {log}");
        server.stop();
        assert!(files(&store.theirs()) == originals, "{name} was changed");
        assert_eq!(shows_secret(&store.ours()), cipher == "plain", "{name}");
    }
}

#[test]
fn a_wrong_or_missing_key_founds_nothing_and_cannot_be_skipped() {
    let (store, expected) = Store::fixture("2.15-chacha");
    let wrong = encrypted("hunter2", "chacha");
    let refusal = store.refusal(&wrong);
    assert_says(&refusal, &["meta.key", "neither `key` nor `prev_key` decrypts it"]);
    assert!(!refusal.contains("hunter2"));
    assert_says(&store.refusal(""), &["no `key` is configured"]);
    assert_eq!(store.import(&wrong, &["--skip-damaged"]).0, 3);
    assert!(files(&store.ours()).is_empty());
    assert_has_all(&store.survey(&encrypted("right", "chacha")), &expected, "the right key");
}

#[test]
fn the_move_can_change_key_and_cipher_or_begin_to_encrypt() {
    for name in ["2.9-aes", "2.15-plain"] {
        let (store, expected) = Store::fixture(name);
        assert_has_all(&store.survey("jetstream { key: new, prev_key: right }"), &expected, name);
        assert_has_all(&store.survey("jetstream { key: new }"), &expected, name);
        assert!(!shows_secret(&store.ours()));
    }
}

fn accounts(second: &str) -> String {
    format!("accounts {{ A {{ jetstream: enabled, users: [{{user: a, password: pw}}] }}\n{second} }}")
}

fn login(server: &gannet_testkit::Server, user: &str) -> RawClient {
    RawClient::connect_with(server.addr(), json!({"user": user, "pass": "pw"}))
}

#[test]
fn the_streams_of_an_account_without_jetstream_wait_for_it() {
    let store = Store::empty();
    Forged::stream(&store, "A", "S", json!({})).plain_block(1, 1..=2, 1);
    Forged::stream(&store, "B", "S", json!({})).plain_block(1, 1..=3, 1);
    let server = store.start(&accounts(""));
    assert_says(
        &server.log(),
        &["Account 'B' is not in the configuration, or has no JetStream. Its 1 streams"],
    );
    assert_eq!(state(&mut login(&server, "a"), "S")["messages"], 2);
    drop(server);
    let server = store.start(&accounts("B { jetstream: enabled, users: [{user: b, password: pw}] }"));
    assert_eq!(state(&mut login(&server, "b"), "S")["messages"], 3);
}

#[test]
fn streams_above_the_limits_move_in_whole_and_take_no_more() {
    let store = Store::empty();
    for name in ["S", "T"] {
        let stream = Forged::stream(&store, "B", name, json!({}));
        stream.plain_block(1, 1..=5, 1000);
        stream.consumer("C", json!({"durable_name": "C", "ack_policy": "explicit", "max_ack_pending": 500}));
    }
    let limits = "jetstream { max_file: 2000, max_streams: 1, max_ack_pending: 10 }";
    let server = store.start(&accounts(&format!("B {{ {limits}, users: [{{user: b, password: pw}}] }}")));
    assert_says(
        &server.log(),
        &["10330 bytes, above its max_file of 2000", "2 streams, above its max_streams of 1"],
    );
    let client = &mut login(&server, "b");
    assert_eq!([state(client, "S")["messages"].take(), state(client, "T")["messages"].take()], [5, 5]);
    assert_eq!(delivery(&pull(client, "S", "C")), (1, 1));
    assert_eq!(client.request("s.a", "more").json()["error"]["err_code"], 10002);
}

#[test]
fn a_clustered_servers_store_takes_the_operators_word() {
    let store = Store::empty();
    let stream = Forged::stream(&store, "$G", "S", json!({"num_replicas": 3}));
    stream.plain_block(1, 1..=2, 1);
    stream.consumer("C", json!({"durable_name": "C", "ack_policy": "explicit", "num_replicas": 3}));
    put(&store.theirs().join("$SYS/_js_/_meta_/tav.idx"), "raft");
    assert_says(&store.refusal(""), &["is from a server of a cluster", "gannet import --from-cluster"]);
    assert_eq!(store.import("", &["--check"]).0, 5);
    let (status, log) = store.import("", &["--from-cluster"]);
    assert_eq!(status, 0, "{log}");
    assert_says(&log, &["the stream had 3 replicas"]);
    let found = store.survey("");
    assert_eq!(
        [&found["S messages"], &found["S config num_replicas"], &found["S consumer_count"]],
        [2, 1, 1]
    );
}

#[test]
fn ages_and_limits_apply_to_what_has_moved_in() {
    let store = Store::empty();
    Forged::stream(&store, "$G", "AGED", json!({"max_age": 3600 * SECOND})).plain_block(1, 1..=3, 1);
    Forged::stream(&store, "$G", "FEW", json!({"max_msgs": 2})).plain_block(1, 1..=3, 1);
    let lives =
        [(1, "Nats-TTL: 1h"), (2, "Nats-TTL: never")].map(|(seq, ttl)| (seq, ttl.to_owned(), Vec::new()));
    Forged::stream(&store, "$G", "TIMED", json!({"allow_msg_ttl": true, "max_age": 3600 * SECOND}))
        .block(1, lives);
    let found = store.survey("");
    let held = ["AGED", "FEW", "TIMED"].map(|name| found[&format!("{name} sequences")].clone());
    assert_eq!((held, &found["AGED last_seq"]), ([json!([]), json!([2, 3]), json!([2])], &json!(3)));
}

#[test]
fn a_schedule_whose_firings_are_gone_is_not_due_before_its_stored_time() {
    let store = Store::empty();
    let stream =
        Forged::stream(&store, "$G", "S", json!({"allow_msg_schedules": true, "allow_rollup_hdrs": true}));
    let rule = "Nats-Schedule: @every 1h\r\nNats-Schedule-Target: s.tick".to_owned();
    stream.block(1, [(1, rule, Vec::new())]);
    let overdue = store.copy();
    // Version, count, stamp; the subject, a time of 2 to the 62nd, and the sequence.
    let time = [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1];
    let file = [&[1][..], &1_u64.to_le_bytes(), &2_u64.to_le_bytes(), b"\x03\0s.a", &time, &[1]].concat();
    put(&stream.folder.join("msgs/sched.db"), file);
    for (store, next_seq) in [(overdue, 3), (store, 2)] {
        let server = store.start("");
        assert_eq!(publish(&mut server.client(), "s.b", &[], "")["seq"], next_seq);
    }
}

#[test]
fn a_consumer_without_a_state_file_starts_where_its_policy_says() {
    let store = Store::empty();
    let stream = Forged::stream(&store, "$G", "S", json!({}));
    stream.plain_block(1, 1..=3, 1);
    for policy in ["all", "last"] {
        stream.consumer(
            policy,
            json!({"durable_name": policy, "ack_policy": "explicit", "deliver_policy": policy}),
        );
    }
    let server = store.start("");
    assert_eq!(
        ["all", "last"].map(|name| delivery(&pull(&mut server.client(), "S", name))),
        [(1, 1), (1, 3)]
    );
}

#[test]
fn a_folder_without_streams_is_no_import() {
    let store = Store::empty();
    fs::create_dir_all(store.theirs().join("$G/streams")).unwrap();
    assert_eq!(store.survey("")["streams"], Value::Array(Vec::new()));
    assert!(!store.ours().join("imported").exists());
    Forged::stream(&store, "$G", "S", json!({})).plain_block(1, 1..=2, 1);
    assert_eq!(store.survey("")["S messages"], 2);
}

#[test]
fn a_source_of_which_no_message_tells_goes_on_from_the_streams_last_time() {
    let store = Store::empty();
    let mut origin = Forged::stream(&store, "$G", "O", json!({}));
    origin.plain_block(1, 1..=3, 1);
    let mut copy = Forged::stream(&store, "$G", "C", json!({"sources": [{"name": "O"}]}));
    copy.time += SECOND;
    copy.plain_block(1, 4..=4, 1);
    origin.time += 2 * SECOND;
    origin.plain_block(2, 4..=4, 1);
    // The time must outlast the import's own process.
    assert_eq!(store.import("", &[]).0, 0);
    let server = store.start("");
    let mut client = server.client();
    crate::scenario::await_last_seq(&mut client, "C", 5);
    assert_eq!(call(&mut client, "STREAM.MSG.GET.C", json!({"seq": 5}))["message"]["data"], "BA==");
}
