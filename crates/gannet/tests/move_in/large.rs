//! Stores that take several checkpoints, and what may happen meanwhile.

use std::fs;
use std::process::Stdio;

use base64::prelude::*;
use gannet_testkit::wait_until;
use serde_json::json;

use crate::disk::{Disk, MIB};
use crate::forge::Forged;
use crate::support::*;

const PAYLOAD: usize = 512 << 10;
const IN_A_BLOCK: u64 = 8;
/// An import makes a checkpoint after every eight of them.
const BLOCKS: u32 = 18;

fn forge(store: &Store) -> Forged {
    Forged::stream(store, "$G", "FIRST", json!({})).plain_block(1, 1..=2, 1);
    let stream = Forged::stream(store, "$G", "LARGE", json!({}));
    for number in 1..=BLOCKS {
        let last = u64::from(number) * IN_A_BLOCK;
        stream.plain_block(number, last + 1 - IN_A_BLOCK..=last, PAYLOAD);
    }
    stream
}

fn assert_whole(store: &Store, lost: &[u64]) {
    let server = store.start("");
    let client = &mut server.client();
    let last = u64::from(BLOCKS) * IN_A_BLOCK;
    assert_eq!(state(client, "FIRST")["messages"], 2);
    for seq in (1..=last).step_by(5).filter(|seq| !lost.contains(seq)) {
        let reply = call(client, "STREAM.MSG.GET.LARGE", json!({"seq": seq}));
        assert!(
            reply["message"]["data"] == BASE64_STANDARD.encode(vec![seq as u8; PAYLOAD]),
            "message {seq} differs"
        );
    }
    assert_eq!(state(client, "LARGE")["messages"], last - lost.len() as u64);
}

fn segment_bytes(store: &Store) -> u64 {
    let entries = fs::read_dir(store.ours()).into_iter().flatten().flatten();
    let segments = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("segment-"));
    segments.filter_map(|entry| entry.metadata().ok()).map(|facts| facts.len()).sum()
}

/// False if it had finished.
fn is_killed_at(store: &Store, bytes: u64) -> bool {
    let (mut command, _config) = store.import_command("", &[]);
    let mut import = command.stderr(Stdio::null()).spawn().unwrap();
    wait_until("the import to get that far", || segment_bytes(store) >= bytes);
    import.kill().unwrap();
    assert!(matches!(import.wait().unwrap().code(), None | Some(0)), "the import has failed");
    store.ours().join("importing").exists()
}

/// On a busy machine an import may outrun its kill, and is then begun anew.
fn kill_import_at(store: &Store, marks: &[u64]) {
    for _ in 0..10 {
        if marks.iter().all(|&bytes| is_killed_at(store, bytes)) {
            return;
        }
        fs::remove_dir_all(store.ours()).unwrap();
    }
    panic!("each import has ended before its kill");
}

#[test]
fn an_import_goes_on_after_each_kill() {
    let store = Store::empty();
    forge(&store);
    kill_import_at(&store, &[1, 40 * MIB, 68 * MIB]);
    assert_whole(&store, &[]);
}

#[test]
fn an_import_goes_on_within_a_stream() {
    let store = Store::empty();
    flip_middle(&forge(&store).folder.join("msgs/12.blk"));
    assert_says(&store.refusal(""), &["12.blk"]);
    let saved: Vec<_> = files(&store.ours())
        .into_keys()
        .filter(|name| name.to_str().unwrap().starts_with("segment-"))
        .collect();
    let (status, log) = store.import("", &["--skip-damaged"]);
    assert_eq!(status, 0, "{log}");
    // A stream that was begun anew would have another id, and so would its files.
    assert!(saved.len() > 8 && saved.iter().all(|name| store.ours().join(name).exists()));
    assert_whole(&store, &[93]);
}

#[test]
fn a_power_cut_during_an_import_or_right_after_it_loses_nothing() {
    let Some(disk) = Disk::new(256 * MIB) else { return };
    let store = Store::within(&disk.path());
    forge(&store);
    rustix::fs::syncfs(fs::File::open(store.path()).unwrap()).unwrap();
    kill_import_at(&store, &[50 * MIB]);
    disk.lose_power();
    assert_eq!(store.import("", &[]).0, 0);
    disk.lose_power();
    fs::remove_dir_all(store.theirs()).unwrap();
    assert_whole(&store, &[]);
}

#[test]
fn an_import_does_not_begin_without_room_and_fits_in_what_it_asks_for() {
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let store = Store::within(&disk.path());
    Forged::stream(&store, "$G", "S", json!({})).plain_block(1, 1..=16, PAYLOAD);
    disk.fill(6 * MIB);
    let refusal = store.refusal("");
    assert_eq!((store.import("", &["--check"]).0, segment_bytes(&store)), (4, 0));
    let needed: u64 =
        refusal.split("it needs about ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    fs::remove_dir_all(store.ours()).unwrap();
    disk.free();
    disk.fill(needed + MIB);
    assert_eq!(store.survey("")["S messages"], 16);
}
