//! What a crash leaves is passed over, and damage stops the import.

use std::fs;

use serde_json::{Value, json};

use crate::forge::Forged;
use crate::support::*;

#[test]
fn what_a_crash_leaves_lying_about_changes_nothing() {
    let (store, expected) = Store::fixture("2.15-plain");
    for path in ["ORDERS/msgs/1.blk.tmp", "ORDERS/msgs/1.new", "ORDERS/meta.inf.tmp", "PURGED/__msgs__/1.blk"]
    {
        put(&store.stream(path), "half");
    }
    change(&store.stream("ORDERS/msgs/1.blk"), |bytes| bytes.extend([90, 0, 0, 0, 13]));
    change(&store.stream("BLOCKS/msgs/index.db"), |bytes| bytes.truncate(40));
    fs::remove_file(store.stream("QUEUE/msgs/index.db")).unwrap();
    let deleted = Forged::stream(&store, "$G", "DELETED", json!({}));
    fs::rename(deleted.folder, store.stream(".DELETED")).unwrap();
    fs::remove_file(Forged::stream(&store, "$G", "DELETING", json!({})).folder.join("meta.inf")).unwrap();

    let server = store.start("");
    assert_has_all(&survey(&mut server.client()), &expected, "after a crash");
    assert_says(
        &server.log(),
        &["1.blk\": it ends in 5 bytes", "index.db\": the checksum", "DELETING\": it has no meta.inf"],
    );
}

#[test]
fn a_consumer_that_is_ahead_of_a_torn_stream_misses_no_new_message() {
    let store = Store::empty();
    let stream = Forged::stream(&store, "$G", "S", json!({}));
    change(&stream.plain_block(1, 1..=3, 100), |bytes| bytes.truncate(bytes.len() - 50));
    stream.consumer("C", json!({"durable_name": "C", "ack_policy": "explicit"}));
    // It has had 1 to 3 and acknowledged them.
    put(&stream.folder.join("obs/C/o.dat"), [22, 2, 3, 3, 3, 3, 0, 0]);
    let server = store.start("");
    assert_eq!(publish(&mut server.client(), "s.a", &[], "")["seq"], 3);
    assert_eq!(delivery(&pull(&mut server.client(), "S", "C")), (1, 3));
}

/// The stream has the first of a batch's three messages, whose last has `commit`.
fn half_a_batch(config: Value, commit: &str) -> Store {
    let store = Store::empty();
    let message = |seq: u64| {
        let end = if seq == 3 { format!("\r\nNats-Batch-Commit: {commit}") } else { String::new() };
        (seq, format!("Nats-Batch-Id: uuid\r\nNats-Batch-Sequence: {seq}{end}"), b"part".to_vec())
    };
    let stream = Forged::stream(&store, "$G", "S", config);
    stream.block(1, [(7, message(1).1, message(1).2)]);
    // The folder's name is the short hash of the batch's id.
    Forged::at(stream.folder.join("batches"), "teeTx1wn", json!({})).block(1, (1..=3).map(message));
    store
}

#[test]
fn half_an_atomic_batch_is_finished_or_stops_the_import() {
    for (commit, expected) in [("1", json!([7, 8, 9])), ("eob", json!([7, 8]))] {
        let store = half_a_batch(json!({"allow_atomic": true}), commit);
        assert_eq!(store.survey("")["S sequences"], expected);
        let server = store.start("");
        let last = server.client().request(
            "$JS.API.STREAM.MSG.GET.S",
            json!({"seq": expected.as_array().unwrap().last()}).to_string(),
        );
        let headers = base64::Engine::decode(
            &base64::prelude::BASE64_STANDARD,
            last.json()["message"]["hdrs"].as_str().unwrap(),
        );
        assert!(headers.unwrap().ends_with(b"\r\nNats-Batch-Commit: 1\r\n\r\n"));
    }
    let counters = half_a_batch(json!({"allow_atomic": true, "allow_msg_counter": true}), "1");
    assert_says(
        &counters.refusal(""),
        &["atomic batch", "Starting and stopping nats-server once finishes it"],
    );
}

#[test]
fn a_damaged_block_stops_the_import_and_each_choice_works() {
    let (sound, expected) = Store::fixture("2.15-plain");
    let stopped = || {
        let store = sound.copy();
        flip_middle(&store.stream("ORDERS/msgs/1.blk"));
        let file = format!("{:?}: the checksum does not match", store.stream("ORDERS/msgs/1.blk"));
        assert_says(&store.refusal(""), &[&file, "mend it", "gannet import --skip-damaged"]);
        store
    };

    let mended = stopped();
    fs::copy(sound.stream("ORDERS/msgs/1.blk"), mended.stream("ORDERS/msgs/1.blk")).unwrap();
    assert_has_all(&mended.survey(""), &expected, "mended");

    let moved = stopped();
    fs::rename(moved.stream("ORDERS"), moved.path().join("ORDERS")).unwrap();
    assert_has_all(&moved.survey(""), &without(&expected, "ORDERS"), "moved out");

    let skipped = stopped();
    assert_eq!(skipped.import("", &["--skip-damaged"]).0, 0);
    let found = skipped.survey("");
    assert_has_all(&found, &without(&expected, "ORDERS"), "skipped");
    assert_eq!(
        (&found["ORDERS sequences"], &found["ORDERS last_seq"]),
        (&json!([2, 3, 4, 5, 8, 9, 10, 11]), &json!(12))
    );
}

#[test]
fn each_other_kind_of_damage_is_named_and_costs_no_other_stream() {
    type Harm = fn(&std::path::Path);
    let remove: Harm = |path| fs::remove_file(path).unwrap();
    let harms: [(&str, &str, Harm, &str); 8] = [
        ("2.15-plain", "ORDERS/meta.inf", |path| put(path, "{"), "invalid JSON"),
        ("2.15-plain", "ORDERS/meta.sum", flip_middle, "takes meta.inf as it is"),
        ("2.15-plain", "ORDERS/obs/WORKER/o.dat", |path| put(path, [22, 9]), "its version is 9"),
        ("2.15-plain", "ORDERS/msgs/1.new2", |path| put(path, ""), "writes no such file"),
        ("2.15-plain", "BLOCKS/msgs/2.blk", remove, "the file is missing"),
        ("2.15-plain", "BLOCKS/msgs/2.blk", flip_middle, "loses the messages of block 2"),
        ("2.15-chacha", "ORDERS/msgs/1.key", remove, "the file is missing"),
        ("2.15-chacha", "ORDERS/obs/IDLE/meta.key", flip_middle, "leaves the consumer out"),
    ];
    for (fixture, path, harm, complaint) in harms {
        let (store, expected) = Store::fixture(fixture);
        let config = if fixture.ends_with("plain") { String::new() } else { encrypted("right", "chacha") };
        harm(&store.stream(path));
        assert_says(&store.refusal(&config), &[path, complaint]);
        assert_eq!(store.import(&config, &["--skip-damaged"]).0, 0, "{path}");
        assert_has_all(&store.survey(&config), &without(&expected, path.split('/').next().unwrap()), path);
    }
}

#[test]
fn a_configuration_that_gannet_cannot_serve_stops_the_import() {
    for (config, complaint) in [
        (json!({"metadata": {"_nats.req.level": "99"}}), "API level 99"),
        (json!({"subjects": [">"]}), "no_ack"),
    ] {
        let store = Store::empty();
        Forged::stream(&store, "$G", "S", config);
        assert_says(&store.refusal(""), &["S/meta.inf", complaint]);
    }
}

#[test]
fn half_an_import_is_never_served_even_without_the_originals() {
    let (store, _) = Store::fixture("2.15-plain");
    flip_middle(&store.stream("ORDERS/msgs/1.blk"));
    store.refusal("");
    fs::remove_dir_all(store.theirs()).unwrap();
    assert_says(&store.refusal(""), &["holds half of an import"]);
    fs::remove_dir_all(store.ours()).unwrap();
    assert_eq!(store.survey("")["streams"], json!([]));
}

#[test]
fn streams_that_change_between_two_attempts_are_imported_anew() {
    let store = Store::empty();
    let [changed, deleted, kept, damaged] =
        ["A", "B", "C", "D"].map(|name| Forged::stream(&store, "$G", name, json!({})));
    [&changed, &deleted, &kept].iter().for_each(|stream| _ = stream.plain_block(1, 1..=2, 1));
    flip_middle(&damaged.plain_block(1, 1..=3, 100));
    store.refusal("");
    changed.plain_block(1, 2..=4, 1);
    [deleted, damaged].iter().for_each(|stream| fs::remove_dir_all(&stream.folder).unwrap());
    let server = store.start("");
    assert_says(&server.log(), &["Resuming an earlier import, which finished 1 streams"]);
    let found = survey(&mut server.client());
    assert_eq!([&found["streams"], &found["A sequences"]], [&json!(["A", "C"]), &json!([2, 3, 4])]);
    assert_eq!(
        files(&store.ours()).keys().filter(|name| name.to_str().unwrap().starts_with("segment-")).count(),
        2
    );
}
