//! Stores with a `key`.

use std::path::Path;

use gannet_testkit::Server;
use serde_json::json;

use crate::support::*;

const SECRETS: [&str; 6] = ["VAULT", "vault.", "hidden", "crown jewels", "treasure", "watchman"];

/// A stream and a consumer, with 40 messages in a checkpoint and 5 more in the journal of a killed server.
fn fill(store: &Path, settings: &str) {
    let mut server = builder(store, settings).start();
    let mut client = server.client();
    configure(&mut client, "CREATE", "none");
    let consumer =
        json!({"stream_name": "VAULT", "config": {"durable_name": "watchman", "ack_policy": "explicit"}});
    api(&mut client, "CONSUMER.CREATE.VAULT.watchman", consumer);
    publish(&mut client, 1..=40);
    server.restart_on_new_port();
    publish(&mut server.client(), 41..=45);
    server.kill();
}

#[track_caller]
fn assert_whole(server: &Server) {
    let mut client = server.client();
    assert_eq!(missing(&mut client, 1..=45), [0; 0]);
    assert_eq!(api(&mut client, "CONSUMER.INFO.VAULT.watchman", json!({}))["num_pending"], 45);
}

fn readable(store: &Path) -> Vec<&'static str> {
    SECRETS.into_iter().filter(|secret| any_file_shows(store, secret)).collect()
}

/// The log of a start that must fail, and leave every file as it was.
#[track_caller]
fn refusal(store: &Path, settings: &str) -> String {
    let before = files(store, "");
    let (status, log) = builder(store, settings).run_to_exit();
    assert!(!status.success() && files(store, "") == before, "{log}");
    log
}

#[test]
fn nothing_can_be_read_in_the_files_with_either_cipher() {
    for settings in ["key: sesame", "key: sesame, cipher: aes"] {
        let store = tempfile::tempdir().unwrap();
        fill(store.path(), settings);
        assert_eq!(readable(store.path()), [""; 0]);
        assert!(!any_file_shows(store.path(), "sesame"));
        assert_whole(&builder(store.path(), settings).start());
    }
}

#[test]
fn a_wrong_key_or_none_opens_nothing_and_destroys_nothing() {
    let store = tempfile::tempdir().unwrap();
    fill(store.path(), "key: sesame");
    let log = refusal(store.path(), "key: barley");
    assert!(log.contains("neither `key` nor `prev_key`") && !log.contains("barley"), "{log}");
    assert!(refusal(store.path(), "").contains("no encryption key is configured"));
    assert_whole(&builder(store.path(), "key: sesame").start());
}

#[test]
fn one_start_encrypts_a_plain_store() {
    let store = tempfile::tempdir().unwrap();
    fill(store.path(), "");
    assert_eq!(readable(store.path()), SECRETS);
    builder(store.path(), "key: sesame").start().kill();
    assert_eq!(readable(store.path()), [""; 0]);
    assert_whole(&builder(store.path(), "key: sesame").start());
}

#[test]
fn one_start_changes_the_cipher_or_the_key() {
    let store = tempfile::tempdir().unwrap();
    fill(store.path(), "key: sesame");
    builder(store.path(), "key: sesame, cipher: aes").start().kill();
    builder(store.path(), "key: barley, prev_key: sesame").start().kill();
    assert!(refusal(store.path(), "key: sesame").contains("neither `key` nor `prev_key`"));
    assert_whole(&builder(store.path(), "key: barley").start());
}

#[test]
fn a_flipped_byte_costs_one_message() {
    let store = tempfile::tempdir().unwrap();
    fill(store.path(), "key: sesame");
    flip(store.path(), files(store.path(), "segment").keys().next().unwrap());
    let server = builder(store.path(), "key: sesame").start();
    assert_eq!(missing(&mut server.client(), 1..=45).len(), 1);
}
