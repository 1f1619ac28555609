//! The starts that follow an import.

use std::fs;

use serde_json::{Value, json};

use crate::forge::Forged;
use crate::scenario::add_stream;
use crate::support::*;

/// Imported, and changed in gannet since.
fn moved_in() -> (Store, Survey) {
    let (store, _) = Store::fixture("2.15-plain");
    let mut server = store.start("");
    let client = &mut server.client();
    call(client, "STREAM.DELETE.BUCKET", Value::Null);
    call(client, "CONSUMER.DELETE.ORDERS.IDLE", Value::Null);
    call(client, "STREAM.MSG.DELETE.ORDERS", json!({"seq": 8}));
    publish(client, "new.a", &[], "only in gannet");
    let changed = survey(client);
    server.kill();
    (store, changed)
}

#[test]
fn a_restart_undoes_nothing_and_nor_does_copying_or_removing_the_originals() {
    let (store, changed) = moved_in();
    assert_eq!(store.survey(""), changed);
    assert_eq!(store.copy().survey(""), changed);
    fs::remove_dir_all(store.theirs()).unwrap();
    assert_eq!(store.survey(""), changed);
}

#[test]
fn originals_that_have_changed_stop_the_start_and_each_choice_works() {
    let (store, changed) = moved_in();
    Forged::stream(&store, "$G", "LATER", json!({})).plain_block(1, 1..=2, 1);
    change(&store.stream("ORDERS/obs/WORKER/o.dat"), |bytes| bytes[4] += 1);
    fs::remove_dir_all(store.stream("QUEUE")).unwrap();
    let (theirs, ours) = (format!("move {:?} away", store.theirs()), format!("move {:?} away", store.ours()));
    assert_says(
        &store.refusal(""),
        &["'$G > LATER', '$G > ORDERS', 1 streams that are gone", &theirs, &ours],
    );
    assert_eq!(store.import("", &["--check"]).0, 5);

    let other = store.copy();
    fs::rename(store.theirs(), store.path().join("jetstream.old")).unwrap();
    assert_eq!(store.survey(""), changed);
    fs::rename(other.ours(), other.path().join("gannet.old")).unwrap();
    let anew = other.survey("");
    assert_eq!([&anew["LATER messages"], &anew["BUCKET messages"], &anew["NEW messages"]], [2, 4, 0]);
}

#[test]
fn a_store_with_streams_of_its_own_is_not_imported_into() {
    let store = Store::empty();
    let server = store.start("");
    add_stream(&mut server.client(), "OWN", json!({}));
    drop(server);
    Forged::stream(&store, "$G", "S", json!({})).plain_block(1, 1..=2, 1);
    assert_says(&store.refusal(""), &["has streams of its own"]);
    fs::rename(store.theirs(), store.path().join("jetstream.old")).unwrap();
    assert_eq!(store.survey("")["streams"], json!(["OWN"]));
}

#[test]
fn a_store_whose_streams_were_all_deleted_is_imported_into() {
    let store = Store::empty();
    let server = store.start("");
    add_stream(&mut server.client(), "S", json!({}));
    publish(&mut server.client(), "s.a", &[], "gone");
    call(&mut server.client(), "STREAM.DELETE.S", Value::Null);
    drop(server);
    Forged::stream(&store, "$G", "S", json!({})).plain_block(1, 1..=2, 1);
    assert_eq!(store.survey("")["S sequences"], json!([1, 2]));
    assert!(!store.start("").log().contains("[WRN]"));
}

#[test]
fn a_marker_that_is_newer_or_damaged_is_not_guessed_at() {
    let (store, changed) = moved_in();
    let marker = store.ours().join("imported");
    assert!(fs::read_to_string(&marker).unwrap().starts_with(r#"{"version":1,"#));
    for (content, complaint) in [(r#"{"version":2}"#, "has format version 2"), ("{", "is damaged")] {
        put(&marker, content);
        assert_says(&store.refusal(""), &["imported", complaint]);
    }
    fs::rename(store.theirs(), store.path().join("jetstream.old")).unwrap();
    assert_eq!(store.survey(""), changed);
}
