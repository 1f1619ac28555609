//! Stores that real servers wrote, read whole and after harm. gannet's `move_in` tests make the fixtures.

mod support;

use std::fs;

use gannet_formats::folder::Kind;
use serde_json::json;

use support::{Fixture, Reading};

const ALL: [&str; 7] =
    ["2.9-plain", "2.9-chacha", "2.9-aes", "2.10-aes", "2.12-plain", "2.15-plain", "2.15-chacha"];
const ORDERS: [u64; 9] = [2, 3, 4, 5, 7, 8, 9, 10, 11];

#[test]
fn each_stream_reads_as_its_server_showed_it() {
    for name in ALL {
        let fixture = Fixture::unpack(name);
        for stream in fixture.account["streams"].as_array().unwrap().iter().map(|name| name.as_str().unwrap())
        {
            let reading = fixture.read(stream);
            let found = json!([reading.sequences(), reading.last_seq, reading.consumers]);
            let said = ["sequences", "last_seq", "consumer_count"]
                .map(|fact| &fixture.account[format!("{stream} {fact}")]);
            assert_eq!((found, reading.worst()), (json!(said), None), "{name}, {stream}");
        }
    }
}

#[test]
fn no_flipped_byte_changes_or_hides_a_message_unnoticed() {
    for (name, stream, file) in [
        ("2.15-plain", "ORDERS", "msgs/1.blk"),
        ("2.15-plain", "ORDERS", "msgs/index.db"),
        ("2.15-plain", "BLOCKS", "msgs/1.blk"),
        ("2.15-chacha", "QUEUE", "msgs/1.blk"),
        ("2.15-chacha", "QUEUE", "msgs/1.key"),
        ("2.9-plain", "ORIGIN", "msgs/1.blk"),
        ("2.9-aes", "QUEUE", "msgs/1.idx"),
    ] {
        let fixture = Fixture::unpack(name);
        let (sound, path) = (fixture.read(stream), fixture.path(stream, file));
        let original = fs::read(&path).unwrap();
        for at in (0..original.len()).rev().step_by(original.len() / 200 + 1) {
            let mut bytes = original.clone();
            bytes[at] ^= 1 << (at % 8);
            fs::write(&path, bytes).unwrap();
            let (reading, place) = (fixture.read(stream), format!("{name}, {stream}/{file}, byte {at}"));
            let lacks_some = sound.messages.iter().any(|(seq, original)| match reading.messages.get(seq) {
                Some(message) => {
                    assert!(message == original, "{place}");
                    false
                }
                None => true,
            });
            assert!(!lacks_some || reading.worst() == Some(Kind::Damage), "{place}: {:?}", reading.findings);
        }
    }
}

#[test]
fn an_idx_that_contradicts_itself_is_told_of() {
    let fixture = Fixture::unpack("2.9-plain");
    let path = fixture.path("ORIGIN", "msgs/1.idx");
    let mut bytes = fs::read(&path).unwrap();
    // Behind the magic number and the version.
    bytes[2] += 2;
    fs::write(&path, bytes).unwrap();
    let reading = fixture.read("ORIGIN");
    assert_eq!((reading.sequences(), &reading.findings[0].path), (vec![1, 2, 3], &path));
}

#[test]
fn a_last_block_may_be_cut_anywhere() {
    for name in ["2.9-plain", "2.15-chacha"] {
        let fixture = Fixture::unpack(name);
        let (path, mut most) = (fixture.path("ORIGIN", "msgs/1.blk"), 0);
        let original = fs::read(&path).unwrap();
        for length in 0..original.len() {
            fs::write(&path, &original[..length]).unwrap();
            let reading = fixture.read("ORIGIN");
            assert_eq!((reading.worst(), reading.last_seq), (Some(Kind::Notice), 3), "{name}, {length}");
            assert_eq!(reading.messages.len(), 3 * length / original.len());
            most = reading.messages.len();
        }
        assert_eq!(most, 2);
    }
}

#[test]
fn a_mirror_goes_back_to_what_it_has() {
    let fixture = Fixture::unpack("2.15-plain");
    let block = fs::File::options().write(true).open(fixture.path("MIRROR", "msgs/1.blk")).unwrap();
    block.set_len(block.metadata().unwrap().len() - 1).unwrap();
    assert_eq!(fixture.read("MIRROR").last_seq, 2);
}

#[test]
fn a_block_before_the_last_may_not_be_cut() {
    let fixture = Fixture::unpack("2.15-plain");
    fs::write(fixture.path("BLOCKS", "msgs/2.blk"), "").unwrap();
    let reading = fixture.read("BLOCKS");
    assert_eq!(
        (reading.worst(), &reading.findings[0].path),
        (Some(Kind::Damage), &fixture.path("BLOCKS", "msgs/2.blk"))
    );
}

#[test]
fn without_an_index_tombstones_say_what_is_deleted() {
    for name in ["2.10-aes", "2.15-plain"] {
        let fixture = Fixture::unpack(name);
        for (stream, sequences, last_seq) in [("ORDERS", &ORDERS[..], 12), ("PURGED", &[], 3)] {
            fs::remove_file(fixture.path(stream, "msgs/index.db")).unwrap();
            let reading = fixture.read(stream);
            assert_eq!(
                (&reading.sequences()[..], reading.last_seq, reading.worst()),
                (sequences, last_seq, None)
            );
        }
    }
}

#[test]
fn a_purge_counts_from_the_moment_that_nats_server_says() {
    let outcome = |reading: Reading| (reading.messages.len(), reading.last_seq);
    let fixture = Fixture::unpack("2.15-chacha");
    let path = |file| fixture.path("BLOCKS", file);
    // The last block stands in for the one that a purge makes.
    fs::create_dir(path("__new_msgs__")).unwrap();
    fs::remove_file(path("msgs/index.db")).unwrap();
    fs::rename(path("msgs/4.key"), path("__new_msgs__/4.key")).unwrap();
    assert_eq!(outcome(fixture.read("BLOCKS")), (9, 9));
    fs::rename(path("msgs/4.blk"), path("__new_msgs__/4.blk")).unwrap();
    assert_eq!(outcome(fixture.read("BLOCKS")), (2, 11));

    let fixture = Fixture::unpack("2.9-plain");
    fs::rename(fixture.path("ORDERS", "msgs"), fixture.path("ORDERS", "__msgs__")).unwrap();
    assert_eq!(outcome(fixture.read("ORDERS")), (0, 12));
}

#[test]
fn reading_can_resume_behind_any_message() {
    for (name, stream, has_index) in
        [("2.15-plain", "BLOCKS", true), ("2.15-plain", "BLOCKS", false), ("2.9-plain", "ORDERS", true)]
    {
        let fixture = Fixture::unpack(name);
        if !has_index {
            fs::remove_file(fixture.path(stream, "msgs/index.db")).unwrap();
        }
        let whole = fixture.read(stream);
        for seq in whole.sequences() {
            let rest = fixture.read_behind(stream, seq);
            assert!(rest.messages.iter().eq(whole.messages.range(seq + 1..)), "{name}, {seq}");
            assert_eq!((rest.last_seq, rest.worst()), (whole.last_seq, None));
        }
    }
}
