//! Versions of the store's files that no fixture has.

use gannet_formats::filestore::consumer_state;
use gannet_formats::filestore::index::BlockIndex;
use gannet_formats::{Delivery, Position, Progress};
use gannet_schema::SECOND;

#[test]
fn the_first_version_of_a_consumers_state_counts_from_the_floor() {
    let progress = consumer_state::parse(&[22, 1, 5, 10, 4, 6, 1, 100, 3, 4, 1, 3, 2]).unwrap();
    let expected = Progress {
        ack_floor: Position { consumer_seq: 5, stream_seq: 10 },
        delivered: Position { consumer_seq: 8, stream_seq: 15 },
        pending: [(13, Delivery { consumer_seq: 0, time: 52 * SECOND })].into(),
        redelivered: [(13, 2)].into(),
    };
    assert_eq!(progress, expected);
}

#[test]
fn a_redelivery_below_the_floor_wraps_around() {
    let bytes = [&[22, 2, 5, 10, 5, 10, 0, 1][..], &[0xff; 9], &[1, 2]].concat();
    assert_eq!(consumer_state::parse(&bytes).unwrap().redelivered, [(9, 2)].into());
}

#[test]
fn an_unknown_version_is_named() {
    assert_eq!(
        consumer_state::parse(&[22, 3]).unwrap_err().to_string(),
        "its version is 3, and 1 to 2 are known"
    );
}

#[test]
fn both_sizes_of_bitmap_list_deletions() {
    for (version, words) in [(1, 64), (2, 32)] {
        let head = [22, 2, 97, 0, 3, 0, 100, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0];
        let mut bitmap = vec![0; words * 8];
        bitmap[70 / 8] = 1 << (70 % 8);
        let bytes = [&head[..], &[22, version, 1, 0, 0, 0, 1, 0, 0, 0], &[0; 8], &bitmap, &[1, 0]].concat();
        let index = BlockIndex::parse(&bytes).unwrap();
        assert_eq!(Vec::from_iter((1..200).filter(|&seq| index.is_deleted(seq))), [1, 2, 70]);
        assert!(BlockIndex::parse(&bytes[..bytes.len() - 1]).is_err());
    }
}
