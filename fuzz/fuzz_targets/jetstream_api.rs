//! No subject or body makes the JetStream API's readers panic, and an accepted configuration can be stored.
#![no_main]

use gannet_schema::{
    Ack, Api, ConsumerConfig, ConsumerContext, MessageGetRequest, PullRequest, PurgeRequest, StreamConfig,
    StreamContext, StreamRequest, Timestamp, format_duration, parse, parse_duration,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (Api::parse(bytes), Ack::parse(bytes), PurgeRequest::parse(bytes, true));
    let _ = (MessageGetRequest::parse(bytes, true), MessageGetRequest::parse_direct(None, bytes));
    let _ = (
        PullRequest::parse(bytes, &ConsumerConfig::default()),
        StreamRequest::parse_create("S", bytes, true),
    );

    let text = String::from_utf8_lossy(bytes);
    if let Some(nanos) = parse_duration(&text) {
        assert_eq!(parse_duration(&format_duration(nanos)), Some(nanos));
    }
    if let Some(time) = Timestamp::parse(&text) {
        assert_eq!(Timestamp::parse(&time.to_string()), Some(time));
    }

    let check = |config: StreamConfig| config.checked(&StreamContext::default());
    if let Ok(stream) = parse(bytes, false).and_then(check) {
        assert_eq!(parse(&serde_json::to_vec(&stream).unwrap(), true), Ok(stream));
    }
    let stream = check(StreamConfig { name: "S".into(), ..Default::default() }).unwrap();
    let check = |config: ConsumerConfig| config.checked(&stream, &ConsumerContext::default());
    if let Ok(consumer) = parse(bytes, false).and_then(check) {
        assert_eq!(parse(&serde_json::to_vec(&consumer).unwrap(), true), Ok(consumer));
    }
});
