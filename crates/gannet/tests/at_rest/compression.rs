//! Streams with `compression: s2`.

use std::path::Path;

use gannet_testkit::wait_until;
use serde_json::json;

use crate::support::*;

/// Enough for four segments to end, with 2.1 MB in all.
const COUNT: u64 = 134;

fn wait_until_compressed(store: &Path) {
    let size = || files(store, "segment").values().map(Vec::len).sum::<usize>();
    wait_until("the segments to shrink", || size() < 400_000);
}

#[test]
fn a_compressed_stream_takes_less_disk_and_counts_the_same() {
    for settings in ["", "key: sesame"] {
        let store = tempfile::tempdir().unwrap();
        let mut server = builder(store.path(), settings).start();
        let mut client = server.client();
        configure(&mut client, "CREATE", "s2");
        publish(&mut client, 1..=COUNT);
        wait_until_compressed(store.path());
        server.kill();
        server.restart_on_new_port();
        let mut client = server.client();
        assert_eq!(
            state(&mut client)["bytes"],
            COUNT * (30 + "vault.hidden".len() + payload(1).len()) as u64
        );
        assert_eq!(missing(&mut client, 1..=COUNT), [0; 0]);
    }
}

#[test]
fn compression_can_be_switched_on_and_off_and_messages_erased() {
    let store = tempfile::tempdir().unwrap();
    let mut server = builder(store.path(), "").start();
    let mut client = server.client();
    configure(&mut client, "CREATE", "none");
    publish(&mut client, 1..=COUNT);
    configure(&mut client, "UPDATE", "s2");
    wait_until_compressed(store.path());
    configure(&mut client, "UPDATE", "none");
    assert!(any_file_shows(store.path(), "number 00007"));
    api(&mut client, "STREAM.MSG.DELETE.VAULT", json!({"seq": 7}));
    assert!(!any_file_shows(store.path(), "number 00007"));
    server.restart_on_new_port();
    assert_eq!(missing(&mut server.client(), 1..=COUNT), [7]);
}

#[test]
fn a_flipped_byte_costs_one_block() {
    let store = tempfile::tempdir().unwrap();
    let mut server = builder(store.path(), "").start();
    let mut client = server.client();
    configure(&mut client, "CREATE", "s2");
    publish(&mut client, 1..=COUNT);
    wait_until_compressed(store.path());
    server.stop();
    let (smallest, _) =
        files(store.path(), "segment").into_iter().min_by_key(|(_, bytes)| bytes.len()).unwrap();
    flip(store.path(), &smallest);
    server.restart_on_new_port();
    let lost = missing(&mut server.client(), 1..=COUNT);
    assert!((1..=2).contains(&lost.len()), "{lost:?}");
}
