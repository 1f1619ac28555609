//! Reading single messages, through the API and directly.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_message_comes_back_byte_for_byte() {
    let (_server, mut js) = start_with_stream(json!({}));
    let payload: Vec<u8> = (0..=255).collect();
    js.try_put("s.a", &[("K", "1"), ("k", "2"), ("K", "3")], &payload);
    js.put("s.b", "");
    let message = js.get(json!({"seq": 1}))["message"].take();
    assert_eq!(decoded(&message["hdrs"]), b"NATS/1.0\r\nK: 1\r\nk: 2\r\nK: 3\r\n\r\n");
    assert_eq!(decoded(&message["data"]), payload);
    assert_eq!(js.get(json!({"seq": 1, "no_hdr": true}))["message"].get("hdrs"), None);
    let empty = json!({
        "type": "io.nats.jetstream.api.v1.stream_msg_get_response",
        "message": {"subject": "s.b", "seq": 2, "time": "TIME"},
    });
    assert_eq!(masked(js.get(json!({"seq": 2}))), empty);
}

#[test]
fn both_kinds_of_get_find_the_same_message() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.fill("ababca");
    let third = js.get(json!({"seq": 3}))["message"]["time"].take();
    js.delete(1);
    js.delete(6);
    for (request, seq) in [
        (json!({"seq": 2}), Some(2)),
        (json!({"seq": 1}), None),
        (json!({"seq": 6}), None),
        (json!({"seq": u64::MAX}), None),
        (json!({"last_by_subj": "s.a"}), Some(3)),
        (json!({"last_by_subj": "s.*"}), Some(5)),
        (json!({"last_by_subj": "s.z"}), None),
        (json!({"next_by_subj": "s.a"}), Some(3)),
        (json!({"next_by_subj": "s.b", "seq": 2}), Some(2)),
        (json!({"next_by_subj": "*.b", "seq": 3}), Some(4)),
        (json!({"next_by_subj": "s.b", "seq": 5}), None),
        (json!({"start_time": third}), Some(3)),
        (json!({"start_time": third, "next_by_subj": "s.b"}), Some(4)),
        (json!({"start_time": "2001-01-01T00:00:00+02:00"}), Some(2)),
        (json!({"start_time": FAR_FUTURE}), None),
    ] {
        let reply = js.get(request.clone());
        let direct = js.call("DIRECT.GET.S", request.clone());
        assert_eq!(reply["message"]["seq"].as_u64(), seq, "{request}");
        assert_eq!(direct.header("Nats-Sequence").map(|seq| seq.parse().unwrap()), seq, "{request}");
        if seq.is_none() {
            assert_eq!(error(&reply), (10037, "no message found"));
            assert_eq!(direct.status(), Some("404 Message Not Found"));
        }
    }
}

#[test]
fn a_request_must_name_one_message() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.fill("a");
    for (request, code, status) in [
        (Value::Null, 10003, "408 Empty Request"),
        (json!({"seq": 0}), 10003, "408 Empty Request"),
        (json!("{"), 10025, "408 Malformed Request"),
        (json!({"seq": -1}), 10025, "408 Malformed Request"),
        (json!({"seq": 1, "last_by_subj": "s.a"}), 10003, "408 Bad Request"),
        (json!({"seq": 1, "start_time": FAR_FUTURE}), 10003, "408 Bad Request"),
        (json!({"next_by_subj": "s.a", "last_by_subj": "s.a"}), 10003, "408 Bad Request"),
        (json!({"batch": 2, "last_by_subj": "s.a"}), 10003, "408 Bad Request"),
    ] {
        assert_eq!(error(&js.get(request.clone())).0, code, "{request}");
        assert_eq!(js.call("DIRECT.GET.S", request).status(), Some(status));
    }
    assert_eq!(js.call("DIRECT.GET.S.s.a", json!({"seq": 1})).status(), Some("408 Bad Request"));
}

#[test]
fn a_direct_get_adds_its_headers_after_the_messages_own() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.put("s.a.b", "plain");
    js.try_put("s.c", &[("K", "v")], "headed");
    for (subject, seq, own, payload) in [("s.a.b", 1, "", "plain"), ("s.c", 2, "K: v\r\n", "headed")] {
        let time = js.get(json!({"seq": seq}))["message"]["time"].take();
        let headers = format!(
            "NATS/1.0\r\n{own}Nats-Stream: S\r\nNats-Subject: {subject}\r\nNats-Sequence: {seq}\r\n\
             Nats-Time-Stamp: {}\r\n\r\n",
            time.as_str().unwrap()
        );
        let message = js.call(&format!("DIRECT.GET.S.{subject}"), Value::Null);
        assert_eq!((&message.headers, message.text(), &message.reply), (&headers, payload, &None));
    }
    let bare = js.call("DIRECT.GET.S", json!({"seq": 2, "no_hdr": true}));
    assert_eq!((bare.headers.as_str(), bare.text()), ("", "headed"));
}

#[test]
fn direct_gets_follow_allow_direct() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.update_stream(json!({"allow_direct": true}));
    assert_eq!(js.call("DIRECT.GET.S", json!({"seq": 1})).text(), "x");
    js.update_stream(json!({}));
    let inbox = js.new_inbox();
    js.publish_with("$JS.API.DIRECT.GET.S.s.a", Some(&inbox), &[], "");
    js.state();
    assert!(js.drain().iter().all(|reply| reply.header("Nats-Sequence").is_none()));
}
