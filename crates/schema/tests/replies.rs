//! Replies, byte for byte.

use gannet_reason::{Code, Refusal};
use gannet_schema::*;

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[test]
fn an_error_comes_after_the_type_and_before_the_empty_fields() {
    let refusal = Refusal::new(Code::StreamNotFound);
    let error = r#""error":{"code":404,"err_code":10059,"description":"stream not found"}"#;
    for (reply, beside) in [
        (Reply::StreamDelete, ""),
        (Reply::StreamPurge, r#","purged":0"#),
        (Reply::StreamNames, r#","total":0,"offset":0,"limit":0,"streams":null"#),
        (Reply::ConsumerReset, r#","reset_seq":0"#),
    ] {
        assert_eq!(
            text(reply.error(&refusal)),
            format!(r#"{{"type":"{}",{error}{beside}}}"#, reply.type_name())
        );
    }
}

#[test]
fn a_message_is_in_base64_and_its_subject_is_always_text() {
    let message =
        StoredMessage { subject: b"a\xff", seq: 1, hdrs: b"", data: b"hi", time: Timestamp(SECOND) };
    let expected = concat!(
        r#"{"type":"io.nats.jetstream.api.v1.stream_msg_get_response","message":"#,
        "{\"subject\":\"a\u{fffd}\",",
        r#""seq":1,"data":"aGk=","time":"1970-01-01T00:00:01Z"}}"#
    );
    assert_eq!(text(Reply::MessageGet.ok(&MessageFound { message })), expected);
}

#[test]
fn a_publish_ack_escapes_its_names() {
    let mut out = Vec::new();
    PublishAck::new("S", "").write(&mut out, 1, false);
    PublishAck::new("a\"b", "hub").write(&mut out, 2, true);
    assert_eq!(
        text(out),
        r#"{"stream":"S","seq":1}{"stream":"a\"b","seq":2,"domain":"hub","duplicate":true}"#
    );
}

#[test]
fn a_page_never_reaches_outside_its_list() {
    assert_eq!([-1, 0, 4, i64::MAX].map(|offset| Page::new(5, offset, 2).range()), [0..2, 0..2, 4..5, 5..5]);
    assert_eq!(Page::of_subjects(5, i64::MAX).range(), 5..5);
}

#[test]
fn an_advisory_has_its_subject_and_type() {
    let event = Event::MaxDeliveries { stream: "S", consumer: "C", stream_seq: 7, deliveries: 3 };
    assert_eq!(event.subject(), "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.C");
    let expected = concat!(
        r#"{"type":"io.nats.jetstream.advisory.v1.max_deliver","id":"1","timestamp":"1970-01-01T00:00:01Z","#,
        r#""stream":"S","consumer":"C","stream_seq":7,"deliveries":3}"#
    );
    assert_eq!(
        text(Advisory { id: "1", timestamp: Timestamp(SECOND), account: "", event, domain: "" }.payload()),
        expected
    );
}

#[test]
fn counters_and_batches_add_to_the_publish_ack() {
    let (ack, mut out) = (PublishAck::new("S", ""), Vec::new());
    ack.write_counter(&mut out, 1, "-5");
    ack.write_batch(&mut out, 4, false, b"a\"b", 3);
    assert_eq!(
        text(out),
        r#"{"stream":"S","seq":1,"val":"-5"}{"stream":"S","seq":4,"batch":"a\"b","count":3}"#
    );
    assert_eq!(
        text(FastReply::Gap { last_seq: 2, seq: 4 }.payload()),
        r#"{"type":"gap","last_seq":2,"seq":4}"#
    );
}

#[test]
fn the_servers_own_advisories_have_their_fields() {
    let written = |event: Event<'_>| {
        let payload = text(
            Advisory { id: "1", timestamp: Timestamp(SECOND), account: "", event, domain: "" }.payload(),
        );
        let common = r#"","id":"1","timestamp":"1970-01-01T00:00:01Z","#;
        let payload = payload.replace(r#"{"type":"io.nats.jetstream.advisory.v1."#, "").replace(common, " ");
        format!("{} {payload}", event.subject())
    };
    assert_eq!(
        written(Event::OutOfStorage { server: "n", server_id: "N", stream: "", cluster: "" }),
        r#"$JS.EVENT.ADVISORY.SERVER.OUT_OF_STORAGE server_out_of_space "server":"n","server_id":"N","cluster":""}"#
    );
    assert_eq!(
        written(Event::ApiLimitReached { server: "n", dropped: 2 }),
        r#"$JS.EVENT.ADVISORY.API.LIMIT_REACHED api_limit_reached "server":"n","dropped":2}"#
    );
}
