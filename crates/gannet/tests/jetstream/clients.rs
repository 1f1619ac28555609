//! The official Rust client, used as its own documentation shows.

use std::time::Duration;

use async_nats::jetstream::consumer::{pull, push};
use async_nats::jetstream::{self, Context, kv, stream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use gannet_testkit::{PATIENCE, Server};

use crate::support::builder;

pub async fn connect(server: &Server) -> Context {
    let mut context = jetstream::new(async_nats::connect(server.url()).await.unwrap());
    context.set_timeout(PATIENCE);
    context
}

pub async fn next<T, E: std::fmt::Debug>(items: &mut (impl Stream<Item = Result<T, E>> + Unpin)) -> T {
    tokio::time::timeout(PATIENCE, items.next()).await.unwrap().unwrap().unwrap()
}

/// A stream whose messages are the numbers from 1 to `count`.
async fn numbers(context: &Context, count: u64) -> stream::Stream {
    let config = stream::Config {
        name: "S".into(),
        subjects: vec!["s.*".into()],
        allow_direct: true,
        ..Default::default()
    };
    let stream = context.create_stream(config).await.unwrap();
    let mut acks = Vec::new();
    for number in 1..=count {
        acks.push(context.publish(format!("s.{}", number % 3), number.to_string().into()).await.unwrap());
    }
    for (ack, seq) in acks.into_iter().zip(1..) {
        assert_eq!(ack.await.unwrap().sequence, seq);
    }
    stream
}

async fn bucket(context: &Context, history: i64) -> kv::Store {
    context.create_key_value(kv::Config { bucket: "B".into(), history, ..Default::default() }).await.unwrap()
}

#[tokio::test]
async fn a_stream_is_managed() {
    let server = builder().start();
    let context = connect(&server).await;
    let mut stream = numbers(&context, 10).await;
    assert_eq!(stream.get_raw_message(2).await.unwrap().payload, "2");
    assert_eq!(stream.direct_get_last_for_subject("s.0").await.unwrap().payload, "9");
    assert!(stream.delete_message(10).await.unwrap());
    assert_eq!(stream.purge().filter("s.1").await.unwrap().purged, 3);
    let config = stream::Config { max_messages: 4, ..stream.info().await.unwrap().config.clone() };
    assert_eq!(context.update_stream(config).await.unwrap().state.messages, 4);
    assert_eq!(context.stream_by_subject("s.1").await.unwrap(), "S");
    assert_eq!(context.streams().try_collect::<Vec<_>>().await.unwrap().len(), 1);
    assert!(context.delete_stream("S").await.unwrap().success);
    assert_eq!(context.stream_names().try_collect::<Vec<_>>().await.unwrap(), [""; 0]);
    assert_eq!(context.query_account().await.unwrap().streams, 0);
}

#[tokio::test]
async fn a_refusal_reaches_the_caller_as_its_own_kind() {
    let server = builder().start();
    let context = connect(&server).await;
    numbers(&context, 1).await;
    let publish = jetstream::message::PublishMessage::build().expected_last_sequence(7);
    let refusal = context.send_publish("s.1", publish).await.unwrap().await.unwrap_err();
    assert_eq!(refusal.kind(), jetstream::context::PublishErrorKind::WrongLastSequence);
}

#[tokio::test]
async fn a_pull_consumer_fetches_and_then_streams() {
    let server = builder().start();
    let stream = numbers(&connect(&server).await, 3000).await;
    let config = pull::Config { durable_name: Some("C".into()), ..Default::default() };
    let mut consumer = stream.create_consumer(config).await.unwrap();
    let mut batch = consumer.fetch().max_messages(10).messages().await.unwrap();
    for number in 1..=10 {
        let message = next(&mut batch).await;
        assert_eq!(message.payload, number.to_string());
        message.double_ack().await.unwrap();
    }
    let mut messages = consumer.messages().await.unwrap();
    for number in 11..=3000 {
        let message = next(&mut messages).await;
        assert_eq!(
            (message.info().unwrap().stream_sequence, message.info().unwrap().pending),
            (number, 3000 - number)
        );
        if number < 3000 { message.ack().await } else { message.double_ack().await }.unwrap();
    }
    assert_eq!(consumer.info().await.unwrap().ack_floor.stream_sequence, 3000);
}

#[tokio::test]
async fn ordered_consumers_read_everything_in_order() {
    let server = builder().start();
    let stream = numbers(&connect(&server).await, 3000).await;
    let pushed = push::OrderedConfig { deliver_subject: "out".into(), ..Default::default() };
    let mut pushed = stream.create_consumer(pushed).await.unwrap().messages().await.unwrap();
    let mut pulled =
        stream.create_consumer(pull::OrderedConfig::default()).await.unwrap().messages().await.unwrap();
    for number in 1..=3000 {
        assert_eq!(next(&mut pushed).await.payload, number.to_string());
        assert_eq!(next(&mut pulled).await.payload, number.to_string());
    }
}

#[tokio::test]
async fn a_pause_ends_by_itself() {
    let server = builder().start();
    let stream = numbers(&connect(&server).await, 1).await;
    let until = stream.cached_info().created + Duration::from_secs(1);
    let config = pull::Config { pause_until: Some(until), ..Default::default() };
    next(&mut stream.create_consumer(config).await.unwrap().messages().await.unwrap()).await;
    assert!(std::time::SystemTime::now() >= std::time::SystemTime::from(until));
}

#[tokio::test]
async fn a_bucket_checks_revisions_and_keeps_history() {
    let server = builder().start();
    let bucket = bucket(&connect(&server).await, 2).await;
    assert_eq!(bucket.get("k").await.unwrap(), None);
    assert_eq!(bucket.create("k", "1".into()).await.unwrap(), 1);
    assert_eq!(bucket.create("k", "2".into()).await.unwrap_err().kind(), kv::CreateErrorKind::AlreadyExists);
    assert_eq!(bucket.update("k", "2".into(), 1).await.unwrap(), 2);
    assert_eq!(
        bucket.update("k", "3".into(), 1).await.unwrap_err().kind(),
        kv::UpdateErrorKind::WrongLastRevision
    );
    bucket.delete("k").await.unwrap();
    assert_eq!(bucket.get("k").await.unwrap(), None);
    assert_eq!(bucket.create("k", "4".into()).await.unwrap(), 4);

    let history = async || -> Vec<_> {
        bucket
            .history("k")
            .await
            .unwrap()
            .map_ok(|entry| (entry.revision, entry.operation))
            .try_collect()
            .await
            .unwrap()
    };
    assert_eq!(history().await, [(3, kv::Operation::Delete), (4, kv::Operation::Put)]);
    bucket.purge("k").await.unwrap();
    assert_eq!(history().await, [(5, kv::Operation::Purge)]);
}

#[tokio::test]
async fn a_watch_gives_the_present_values_and_then_the_changes() {
    let server = builder().start();
    let bucket = bucket(&connect(&server).await, 5).await;
    for (key, value) in [("a", "old"), ("b", "1"), ("a", "2"), ("c.d", "3")] {
        bucket.put(key, value.into()).await.unwrap();
    }
    let mut watch = bucket.watch_with_history("*").await.unwrap();
    for (key, value, delta) in [("b", "1", 1), ("a", "2", 0)] {
        let entry = next(&mut watch).await;
        assert_eq!((entry.key.as_str(), &entry.value[..], entry.delta), (key, value.as_bytes(), delta));
    }
    bucket.delete("b").await.unwrap();
    assert_eq!(next(&mut watch).await.operation, kv::Operation::Delete);
    assert_eq!(bucket.keys().await.unwrap().try_collect::<Vec<_>>().await.unwrap(), ["a", "c.d"]);
}

#[tokio::test]
async fn a_bucket_survives_a_kill() {
    let mut server = builder().start();
    let before = bucket(&connect(&server).await, 1).await;
    for key in 0..50 {
        let revision = before.put(key.to_string(), "old".into()).await.unwrap();
        before.update(key.to_string(), "new".into(), revision).await.unwrap();
    }
    drop(before);
    server.kill();
    server.restart_on_new_port();
    let after = connect(&server).await.get_key_value("B").await.unwrap();
    for key in 0..50 {
        let entry = after.entry(key.to_string()).await.unwrap().unwrap();
        assert_eq!((&entry.value[..], entry.revision), (&b"new"[..], 2 * key + 2));
    }
}
