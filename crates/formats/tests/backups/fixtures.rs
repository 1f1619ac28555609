//! Backups that real servers made, against what each server's API said of the stream.

use std::io::Cursor;

use gannet_formats::{Format, Reader};
use gannet_schema::Timestamp;
use serde_json::Value;

use crate::support::{Backup, file, files_of, fixture, read_edited};

pub const VERSIONS: [&str; 3] = ["2.9", "2.12", "2.15"];

#[test]
fn each_holds_what_its_server_held() {
    for version in VERSIONS {
        for name in ["orders", "emptied", "new"] {
            let backup = Backup::read(&fixture(&format!("{version}-{name}.s2"))).unwrap();
            let expected: Value =
                serde_json::from_slice(&fixture(&format!("{version}-{name}.json"))).unwrap();
            assert_eq!(backup.account(), expected, "{version}-{name}");
            assert_eq!(Backup::read(&backup.write()).unwrap(), backup, "{version}-{name}");
        }
    }
}

#[test]
fn pending_deliveries_keep_their_sequences_counts_and_times() {
    for version in VERSIONS {
        let backup = Backup::read(&fixture(&format!("{version}-orders.s2"))).unwrap();
        assert_eq!(backup.sequences(), [3, 4, 6, 8, 10, 11]);
        let worker = backup.consumers.iter().find(|consumer| consumer.config.name == "worker").unwrap();
        let pending = &worker.progress.pending;
        assert_eq!(Vec::from_iter(pending.keys().copied()), [4, 6], "{version}");
        assert_eq!(pending[&6].consumer_seq, 3, "{version}");
        assert!(pending[&6].time.abs_diff(backup.messages[0].time) < 5_000_000_000, "{version}");
        assert_eq!(worker.progress.redelivered, [(4, 1)].into(), "{version}");
        assert_eq!(worker.created == Timestamp::UNSET, version == "2.15");
    }
}

#[test]
fn only_a_tar_describes_its_stream() {
    let tar = Reader::open(Cursor::new(fixture("2.9-orders.s2"))).unwrap();
    let stream = tar.stream().unwrap();
    assert_eq!((tar.format(), stream.config.name.as_str()), (Format::Tar, "S"));
    assert_eq!(stream.config.max_msgs_per_subject, 9);
    assert!(Timestamp::UNSET < stream.created && stream.created <= tar.state().first_ts);
    let archive = Reader::open(Cursor::new(fixture("2.15-orders.s2"))).unwrap();
    assert_eq!((archive.format(), archive.stream()), (Format::Archive, None));
}

#[test]
fn without_a_current_index_the_tombstones_decide() {
    let missing =
        read_edited("2.12-orders.s2", |files| files.retain(|(path, _)| path != "msgs/index.db")).unwrap();
    // Message 1 went by a limit, which leaves no tombstone.
    assert_eq!((missing.sequences(), missing.state.last_seq), (vec![1, 3, 4, 6, 8, 10, 11], 12));
    let stale = read_edited("2.12-orders.s2", |files| {
        *file(files, "msgs/index.db") =
            file(&mut files_of(&fixture("2.12-emptied.s2")), "msgs/index.db").clone();
    });
    assert_eq!(stale.unwrap(), missing);
}

#[test]
fn a_compressed_block_reads_like_a_plain_one() {
    let compressed = read_edited("2.12-orders.s2", |files| {
        let block = file(files, "msgs/1.blk");
        let (body, checksum) = block.split_at(block.len() - 8);
        let size = [block.len() as u8 | 0x80, (block.len() >> 7) as u8];
        *block = [b"cmp\x01".as_slice(), &size, &crate::support::compress(body), checksum].concat();
    });
    assert_eq!(compressed.unwrap(), Backup::read(&fixture("2.12-orders.s2")).unwrap());
}

#[test]
fn a_consumer_never_stands_beyond_the_messages() {
    let backup = read_edited("2.12-orders.s2", |files| {
        *file(files, "obs/worker/o.dat") = vec![22, 2, 20, 20, 21, 21, 1, 0, 1, 1, 0, 0];
    });
    let progress = &backup.unwrap().consumers[1].progress;
    assert_eq!(
        (progress.ack_floor.stream_seq, progress.delivered.stream_seq, progress.pending.len()),
        (12, 12, 0)
    );
}
