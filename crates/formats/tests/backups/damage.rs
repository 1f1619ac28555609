//! Damage is an error that names its place.

use std::io::Cursor;

use gannet_formats::{Error, Reader};

use crate::fixtures::VERSIONS;
use crate::support::{Backup, compress, decompress, file, fixture, read_edited};

fn text(outcome: Result<Backup, Error>) -> String {
    outcome.unwrap_err().to_string()
}

fn archive(entries: &[&[u8]]) -> Vec<u8> {
    let state = br#"{"first_seq":5,"last_seq":6}"#;
    compress(
        &[b"NATSARC1\x0a\0\0\0", &[state.len() as u8][..], b"state.json", state, &entries.concat()].concat(),
    )
}

const END: &[u8] = &[0; 5];

#[test]
fn no_cut_goes_unnoticed() {
    for version in VERSIONS {
        let whole = fixture(&format!("{version}-orders.s2"));
        for length in 0..whole.len() {
            assert!(Backup::read(&whole[..length]).is_err(), "{version} cut to {length}");
        }
        let plain = decompress(&whole);
        // A tar's parts begin at multiples of 512.
        for length in (0..plain.len()).step_by(if version == "2.15" { 1 } else { 64 }) {
            assert!(Backup::read(&compress(&plain[..length])).is_err(), "{version} cut inside to {length}");
        }
    }
}

#[test]
fn no_flipped_bit_changes_what_is_read() {
    for version in VERSIONS {
        let whole = fixture(&format!("{version}-orders.s2"));
        let original = Backup::read(&whole).unwrap();
        for offset in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[offset] ^= 1 << (offset % 8);
            assert!(
                Backup::read(&damaged).ok().is_none_or(|backup| backup == original),
                "{version} at {offset}"
            );
        }
    }
}

#[test]
fn damage_under_the_compression_never_panics_or_disorders() {
    let mut random = fastrand::Rng::with_seed(4);
    for name in ["2.9-orders.s2", "2.12-orders.s2"] {
        for _ in 0..300 {
            let outcome = read_edited(name, |files| {
                let (_, bytes) = random.choice(files.iter_mut()).unwrap();
                let offset = random.usize(..bytes.len());
                bytes[offset] = random.u8(..);
            });
            assert!(outcome.ok().is_none_or(|backup| backup.sequences().is_sorted()));
        }
    }
    let plain = decompress(&fixture("2.15-orders.s2"));
    for offset in 0..plain.len() {
        let mut damaged = plain.clone();
        damaged[offset] = random.u8(..);
        assert!(Backup::read(&compress(&damaged)).ok().is_none_or(|backup| backup.sequences().is_sorted()));
    }
}

#[test]
fn a_damaged_file_in_a_tar_is_named() {
    for (path, expected) in [
        ("msgs/1.blk", "msgs/1.blk: the checksum does not match, in the record at byte 0"),
        ("msgs/index.db", "msgs/index.db: the checksum does not match"),
        ("obs/worker/meta.inf", "obs/worker/meta.inf: the checksum does not match"),
    ] {
        assert_eq!(text(read_edited("2.12-orders.s2", |files| file(files, path)[25] ^= 1)), expected);
    }
}

#[test]
fn a_missing_part_of_a_tar_is_named() {
    let without =
        |path: &str| text(read_edited("2.9-orders.s2", |files| files.retain(|file| file.0 != path)));
    assert_eq!(
        without("msgs/1.blk"),
        "msgs/1.blk, which is missing: the index counts 6 messages, and 0 are there"
    );
    assert_eq!(without("obs/worker/o.dat"), "obs/worker/o.dat: the file is missing");
    assert_eq!(without("meta.inf"), "meta.sum: the file is out of place");
    assert_eq!(
        text(read_edited("2.9-orders.s2", |files| file(files, "msgs/1.blk").clear())),
        "msgs/1.blk: the index counts 6 messages, and 0 are there"
    );
}

#[test]
fn a_failure_that_the_server_recorded_is_passed_on() {
    let outcome =
        read_edited("2.12-orders.s2", |files| files.push(("errors.txt".into(), b"bad disk".into())));
    assert_eq!(text(outcome), r#"errors.txt: the server that made the backup failed: "bad disk""#);
}

#[test]
fn a_bad_entry_is_named() {
    let cases: [(&[&[u8]], &str); 6] = [
        (&[b"\x01\0\x05\0\0a"], "after message 5: the data is cut short"),
        (&[b"\x01\0\x04\0\0a", END], "message 4: out of order: the sequence must be above 4"),
        (
            &[b"\x01\0\x06\0\0a", b"\x01\0\x06\0\0a", END],
            "message 6: out of order: the sequence must be above 6",
        ),
        (&[b"\x03\0\x05\0\0a b", END], "message 5: the subject is empty or holds white space"),
        (&[b"\x01\0\0\0\0a"], "before the first message: an entry is neither a message nor the end marker"),
        (
            &[b"\x01\0\x05\0\x80\x80\x80\x80\x10a"],
            "message 5: the size is 4294967296, and the most allowed is 134217728",
        ),
    ];
    for (entries, expected) in cases {
        assert_eq!(text(Backup::read(&archive(entries))), expected);
    }
}

#[test]
fn an_edited_archive_may_run_past_its_state() {
    assert_eq!(Backup::read(&archive(&[b"\x01\0\x09\0\0a", END])).unwrap().state.last_seq, 9);
}

#[test]
fn a_reader_that_failed_never_reaches_the_end() {
    let mut reader = Reader::open(Cursor::new(archive(&[b"\x01\0\x04\0\0a", END]))).unwrap();
    assert!(reader.next_item().is_err());
    assert!(reader.next_item().is_err());
}

#[test]
fn frames_are_bounded() {
    let start = b"\xff\x06\0\0S2sTwO".as_slice();
    let claim = text(Backup::read(&[start, b"\0\x08\0\0sum!\x80\x80\x80\x40"].concat()));
    assert!(
        claim.ends_with("is 134217728, and the most allowed is 4194304, in the S2 frame at byte 10"),
        "{claim}"
    );
    let padded = [start, &b"\xfe\0\0\0".repeat(200_000), &archive(&[END])].concat();
    assert_eq!(Backup::read(&padded).unwrap().state.last_seq, 6);
}

#[test]
fn another_kind_of_file_is_refused() {
    assert!(text(Backup::read(b"just some text here")).contains("this is not S2-compressed data"));
    assert!(text(Backup::read(&compress(&[b'x'; 2000]))).contains("neither NATSARC1 nor a tar"));
}
