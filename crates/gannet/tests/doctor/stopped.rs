//! `gannet doctor` on a store that no server runs on.

use std::fs;
use std::path::Path;

use crate::cluster::{cluster_with_stream, damage, settled_leader};
use crate::move_in::{Store, files};
use crate::support::*;

/// It also checks that nothing is changed.
#[track_caller]
fn examine(store_dir: &Path, flags: &[&dyn AsRef<std::ffi::OsStr>]) -> (i32, String) {
    let before = files(store_dir);
    let (status, out, err) = run(&[&[&"doctor" as &dyn AsRef<_>, &store_dir], flags].concat());
    assert!(files(store_dir) == before, "the store has changed");
    (status, out + &err)
}

#[track_caller]
fn assert_finds(store_dir: &Path, status: i32, phrases: &[&str]) {
    let (found, text) = examine(store_dir, &[]);
    assert_eq!(found, status, "{text}");
    assert_has(&text, phrases);
}

#[test]
fn a_killed_servers_journal_is_replayed_in_memory() {
    let mut server = with_stream("", json!({"max_msgs": 100, "discard": "new", "compression": "s2"}));
    publish(&server, 1..=50);
    server.kill();
    assert_finds(&server.store_dir(), 0, &["No findings in the store in"]);
    server.restart_on_new_port();
    publish(&server, 51..=95);
    server.kill();
    assert_finds(&server.store_dir(), 1, &["it holds 95 of its max_msgs of 100"]);
}

#[test]
fn damage_is_found_before_anyone_reads_it_and_goes_once_the_server_has_dropped_it() {
    let mut server = with_stream("", json!({}));
    publish(&server, 1..=9);
    server.stop();
    damage(&server, 4, 20);
    assert_finds(&server.store_dir(), 2, &["CRITICAL damage: stream $G > S", "1 of its 9 messages"]);
    server.restart_on_new_port();
    crate::cluster::ask(&server, "STREAM.MSG.GET.S", json!({"seq": 4}));
    server.stop();
    assert_finds(&server.store_dir(), 0, &[]);
}

#[test]
fn a_cluster_members_damage_is_only_a_warning() {
    let (mut servers, _) = cluster_with_stream(json!({}));
    publish(&servers[0], 1..=9);
    settled_leader(&servers[0], 3);
    // So that the followers have applied what is damaged.
    wait_until("the replica", || servers[0].get("/jsz").json()["messages"] == 9);
    servers[0].stop();
    assert_finds(&servers[0].store_dir(), 0, &[]);
    damage(&servers[0], 4, 20);
    assert_finds(&servers[0].store_dir(), 1, &["takes them from other replicas"]);
}

#[test]
fn a_bad_copy_of_the_checkpoints_is_a_warning_and_two_keep_the_server_from_starting() {
    let mut server = with_stream("", json!({}));
    publish(&server, 1..=3);
    server.stop();
    let store = server.store_dir();
    let copies = || {
        files(&store)
            .into_keys()
            .filter(|path| path.to_string_lossy().contains("checkpoints-"))
            .collect::<Vec<_>>()
    };
    fs::write(store.join(&copies()[0]), "").unwrap();
    assert_finds(&store, 1, &["uses its other copy", "a start mends it"]);
    server.restart_on_new_port();
    server.stop();
    assert_finds(&store, 0, &[]);
    copies().iter().for_each(|path| fs::write(store.join(path), "").unwrap());
    assert_finds(&store, 2, &["would not start", "Restore the folder from a backup"]);
}

#[test]
fn a_store_of_a_newer_format_is_not_called_damaged() {
    let mut server = with_stream("", json!({}));
    publish(&server, 1..=3);
    server.stop();
    // Only a journal that checkpoints do not cover is read.
    server.restart_on_new_port();
    publish(&server, 4..=4);
    server.kill();
    let store = server.store_dir();
    for kind in ["journal-", "checkpoints-", "segment-"] {
        let of_kind = || files(&store).into_keys().filter(|path| path.to_string_lossy().contains(kind));
        let set_version = |version: u16| {
            for path in of_kind().map(|path| store.join(path)) {
                let mut bytes = fs::read(&path).unwrap();
                bytes[6..8].copy_from_slice(&version.to_le_bytes());
                let checksum = xxhash_rust::xxh3::xxh3_64(&bytes[..76]) as u32;
                bytes[76..80].copy_from_slice(&checksum.to_le_bytes());
                fs::write(path, bytes).unwrap();
            }
        };
        set_version(2);
        assert_finds(&store, 2, &["CRITICAL unavailable", kind, "format version 2", "Run the newer release"]);
        set_version(1);
    }
    assert_finds(&store, 0, &[]);
}

#[test]
fn an_encrypted_store_takes_its_configuration() {
    let config = "jetstream { key: right }";
    let mut server = with_stream(config, json!({}));
    publish(&server, 1..=3);
    server.kill();
    assert_finds(&server.store_dir(), 2, &["no encryption key is configured", "with -c"]);
    let file = server.dir().join("key.conf");
    fs::write(&file, config).unwrap();
    assert_eq!(examine(&server.store_dir(), &[&"-c", &file]).0, 0);
}

#[test]
fn an_import_that_is_due_or_was_cut_short_is_reported_until_it_is_done() {
    let (store, _) = Store::fixture("2.15-plain");
    assert_finds(store.path(), 1, &["WARNING migration", "have not been imported", "gannet import"]);
    assert_eq!(store.import("", &[]).0, 0);
    // As a kill before the import's last step leaves it.
    fs::rename(store.ours().join("imported"), store.ours().join("importing")).unwrap();
    assert_finds(store.path(), 1, &["was cut short"]);
    assert_eq!(store.import("", &[]).0, 0);
    let (_, text) = examine(store.path(), &[]);
    assert!(text.contains(" in the store in ") && !text.contains("import"), "{text}");
}
