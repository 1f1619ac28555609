//! What the writer takes, the reader gives back.

use gannet_formats::{Consumer, Delivery, Message, Position, Progress, Writer};
use gannet_schema::{ConsumerConfig, StreamState, Timestamp};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Backup, Stored};

fn named(name: &str, progress: Progress) -> Consumer {
    Consumer {
        config: ConsumerConfig { name: name.into(), ..ConsumerConfig::default() },
        created: Timestamp(7),
        progress,
    }
}

fn state(first_seq: u64, last_seq: u64, consumer_count: u64) -> StreamState {
    StreamState { first_seq, last_seq, consumer_count, ..StreamState::default() }
}

prop_compose! {
    fn consumer()(
        name in "[a-zé]{1,9}",
        pending in btree_map(11..=99_u64, (any::<u64>(), any::<i64>()), 0..9),
        redelivered in btree_map(1..=99_u64, 1..9_u64, 0..9),
    ) -> Consumer {
        named(&name, Progress {
            delivered: Position { consumer_seq: 120, stream_seq: 99 },
            ack_floor: Position { consumer_seq: 8, stream_seq: 10 },
            pending: pending.into_iter().map(|(seq, (consumer_seq, time))| (seq, Delivery { consumer_seq, time })).collect(),
            redelivered,
        })
    }
}

prop_compose! {
    fn backup()(
        first_seq in 1..1_u64 << 61,
        consumers in vec(consumer(), 0..3),
        messages in btree_map(0..500_u64, (any::<i64>(), "[!-~]{1,20}", vec(any::<u8>(), 0..9), vec(any::<u8>(), 0..300)), 0..20),
    ) -> Backup {
        let messages = messages.into_iter().map(|(distance, (time, subject, headers, payload))| {
            Stored { seq: first_seq + distance, time, subject, headers, payload }
        });
        Backup { state: state(first_seq, first_seq + 499, consumers.len() as u64), consumers, messages: messages.collect() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_backup_comes_back(backup in backup()) {
        prop_assert_eq!(Backup::read(&backup.write()).unwrap(), backup);
    }
}

#[test]
fn the_archive_comes_out_as_it_grows() {
    const CHUNK: usize = 128 << 10;
    let mut random = fastrand::Rng::with_seed(2);
    let mut backup = Backup { state: state(1, 12, 0), ..Backup::default() };
    let mut writer = Writer::new(&backup.state, Timestamp(1)).unwrap();
    let (mut fed, mut archive) = (0, Vec::new());
    for seq in 1..=12 {
        let mut payload = vec![0; random.usize(..600_000)];
        random.fill(&mut payload);
        fed += payload.len();
        let message = Stored { seq, subject: "a".into(), payload, ..Stored::default() };
        writer.message(message.borrowed()).unwrap();
        backup.messages.push(message);
        while let Some(chunk) = writer.next_chunk(CHUNK) {
            assert_eq!(chunk.len(), CHUNK);
            archive.extend_from_slice(&chunk);
        }
        assert!(fed < archive.len() + 3 * CHUNK);
    }
    writer.finish().unwrap();
    archive.extend(std::iter::from_fn(|| writer.next_chunk(CHUNK)).flatten());
    assert!(Backup::read(&archive).unwrap() == backup);
}

#[test]
fn the_writer_refuses_what_could_not_be_restored() {
    assert!(Writer::new(&state(9, 3, 0), Timestamp(1)).is_err());
    let mut writer = Writer::new(&state(5, 6, 1), Timestamp(1)).unwrap();
    let message = |seq| Message { seq, subject: b"a", ..Message::default() };
    assert!(writer.message(message(5)).is_err() && writer.finish().is_err());
    assert!(writer.consumer(&Consumer::default()).is_err());
    writer.consumer(&named("a", Progress::default())).unwrap();
    assert!(writer.consumer(&named("b", Progress::default())).is_err());
    assert!(writer.message(message(4)).is_err() && writer.message(message(7)).is_err());
    writer.message(message(5)).unwrap();
    assert!(writer.message(message(5)).is_err());
    writer.finish().unwrap();
    assert!(writer.message(message(6)).is_err());
    assert_eq!(Backup::read(&writer.next_chunk(usize::MAX).unwrap()).unwrap().sequences(), [5]);
}

#[test]
fn an_ack_floor_is_kept_below_what_is_pending() {
    let at = |seq| Position { consumer_seq: seq, stream_seq: seq };
    let pending = [4, 9].map(|seq| (seq, Delivery::default())).into();
    let consumer =
        named("a", Progress { delivered: at(8), ack_floor: at(6), pending, ..Progress::default() });
    let backup = Backup { state: state(1, 9, 1), consumers: vec![consumer], messages: Vec::new() };
    let progress = &Backup::read(&backup.write()).unwrap().consumers[0].progress;
    assert_eq!((progress.ack_floor.stream_seq, Vec::from_iter(progress.pending.keys())), (3, vec![&4]));
}
