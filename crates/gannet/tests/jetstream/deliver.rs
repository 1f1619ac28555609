//! Which messages a consumer delivers, and in what form.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_policy_and_filter_selects_its_messages() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("zabacbad");
    let fourth = js.get(json!({"seq": 4}))["message"]["time"].take();
    js.delete(1);
    js.delete(5);
    let from = |seq| json!({"deliver_policy": "by_start_sequence", "opt_start_seq": seq});
    let since = |time| json!({"deliver_policy": "by_start_time", "opt_start_time": time});
    for (config, expected) in [
        (json!({}), &[2, 3, 4, 6, 7, 8][..]),
        (json!({"filter_subject": "s.a"}), &[2, 4, 7]),
        (json!({"filter_subject": "*.b"}), &[3, 6]),
        (json!({"filter_subject": "elsewhere"}), &[]),
        (json!({"filter_subjects": ["s.d", "s.b"]}), &[3, 6, 8]),
        (json!({"deliver_policy": "new"}), &[]),
        (json!({"deliver_policy": "last"}), &[8]),
        (json!({"deliver_policy": "last", "filter_subject": "s.b"}), &[6]),
        (json!({"deliver_policy": "last", "filter_subject": "s.c"}), &[]),
        (json!({"deliver_policy": "last", "filter_subjects": ["s.a", "s.b"]}), &[7]),
        (json!({"deliver_policy": "last_per_subject", "filter_subject": ">"}), &[6, 7, 8]),
        (json!({"deliver_policy": "last_per_subject", "filter_subjects": ["s.d", "s.b"]}), &[6, 8]),
        (from(1), &[2, 3, 4, 6, 7, 8]),
        (from(5), &[6, 7, 8]),
        (merged(from(3), json!({"filter_subject": "s.a"})), &[4, 7]),
        (from(9), &[]),
        (since(fourth), &[4, 6, 7, 8]),
        (since("2001-01-01T00:00:00Z".into()), &[2, 3, 4, 6, 7, 8]),
        (since(FAR_FUTURE.into()), &[]),
    ] {
        assert_eq!(js.consumer(config.clone())["num_pending"], expected.len(), "{config}");
        for (at, &stream_seq) in expected.iter().enumerate() {
            let (consumer_seq, pending) = (at as u64 + 1, (expected.len() - at - 1) as u64);
            assert_eq!(
                delivery(&js.take(1)[0]),
                Delivery { count: 1, stream_seq, consumer_seq, pending },
                "{config}"
            );
        }
        js.expect_idle();
        js.ok("CONSUMER.DELETE.S.C", Value::Null);
    }
}

#[test]
fn a_new_consumer_reports_the_sequence_before_its_start() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcde");
    js.purge(json!({"seq": 3}));
    for (config, before) in [
        (json!({}), 2),
        (json!({"deliver_policy": "last"}), 4),
        (json!({"deliver_policy": "new"}), 5),
        (json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 4}), 3),
    ] {
        js.consumer(config.clone());
        assert_eq!(js.progress().delivered, (0, before), "{config}");
        js.ok("CONSUMER.DELETE.S.C", Value::Null);
    }
}

#[test]
fn a_start_beyond_the_end_waits_for_that_sequence() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.consumer(json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 4}));
    js.fill("bcde");
    assert_eq!(sequences(&js.take(2)), [4, 5]);
}

#[test]
fn after_the_last_of_each_subject_comes_everything_new() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abab");
    js.consumer(json!({"deliver_policy": "last_per_subject", "filter_subject": "s.*"}));
    js.fill("aa");
    assert_eq!(sequences(&js.take(4)), [3, 4, 5, 6]);
    assert_eq!(js.progress().pending, 0);
}

#[test]
fn a_delivery_has_its_stored_subject_headers_and_time() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.put("s.a", "plain");
    js.try_put("s.b", &[("K", "v")], "");
    js.consumer(json!({}));
    let messages = js.take(2);
    let seen: Vec<_> =
        messages.iter().map(|message| (&*message.subject, &*message.headers, message.text())).collect();
    assert_eq!(seen, [("s.a", "", "plain"), ("s.b", "NATS/1.0\r\nK: v\r\n\r\n", "")]);

    let reply = messages[0].reply.as_deref().unwrap();
    let nanos = reply.strip_prefix("$JS.ACK.S.C.1.1.1.").unwrap().strip_suffix(".1").unwrap();
    let fraction = format!(".{}", &nanos[10..]).trim_end_matches(['0', '.']).to_owned() + "Z";
    assert!(js.state()["first_ts"].as_str().unwrap().ends_with(&fraction), "{reply}");
}

#[test]
fn headers_only_gives_the_size_in_place_of_the_payload() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.put("s.a", "12345");
    js.try_put("s.b", &[("K", "v")], "123");
    js.consumer(json!({"headers_only": true}));
    let seen: Vec<_> =
        js.take(2).into_iter().map(|message| (message.headers, message.payload.len())).collect();
    let expected = ["NATS/1.0\r\nNats-Msg-Size: 5\r\n\r\n", "NATS/1.0\r\nK: v\r\nNats-Msg-Size: 3\r\n\r\n"];
    assert_eq!(seen, expected.map(|headers| (headers.to_owned(), 0)));
}

#[test]
fn num_pending_follows_publishes_and_every_kind_of_removal() {
    let (_server, mut js) = start_with_stream(json!({"max_msgs": 5, "max_msgs_per_subject": 3}));
    js.consumer(json!({"filter_subject": "s.a"}));
    for (letters, pending) in [("aab", 2), ("aa", 3), ("cc", 2), ("dd", 1)] {
        js.fill(letters);
        eventually(pending, || js.progress().pending);
    }
    js.delete(5);
    eventually(0, || js.progress().pending);
}

#[test]
fn a_new_filter_applies_from_where_the_consumer_stands() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("babbab");
    js.consumer(json!({"filter_subject": "s.a"}));
    let first = js.take(1);
    js.ack(&first[0]);
    assert_eq!(js.consumer(json!({"filter_subject": "s.b"}))["num_pending"], 3);
    assert_eq!(sequences(&js.take(3)), [3, 4, 6]);
}

#[test]
fn a_paused_consumer_delivers_nothing_until_it_is_resumed() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.consumer(json!({}));
    let paused = js.ok("CONSUMER.PAUSE.S.C", json!({"pause_until": FAR_FUTURE}));
    assert_eq!((&paused["paused"], &paused["pause_until"]), (&json!(true), &json!(FAR_FUTURE)));
    let info = js.consumer(json!({"description": "an update keeps the pause"}));
    assert_eq!(
        (&info["paused"], &info["config"]["metadata"]["_nats.req.level"]),
        (&json!(true), &json!("1"))
    );
    assert!(info["pause_remaining"].as_i64().unwrap() > HOUR);

    let inbox = js.pull(json!({"batch": 1}));
    eventually(json!(1), || js.consumer_info()["num_waiting"].take());
    assert_eq!(js.drain(), []);
    assert_eq!(
        js.api("CONSUMER.PAUSE.S.C", Value::Null),
        json!({"type": "io.nats.jetstream.api.v1.consumer_pause_response", "paused": false, "pause_until": UNSET_TIME})
    );
    assert_eq!(sequences(&js.receive(&inbox, 1)), [1]);
    assert_eq!(js.consumer_info()["config"].get("pause_until"), None);
}

#[test]
fn large_messages_arrive_whole_and_in_order() {
    let (_server, mut js) = start_with_stream(json!({}));
    let payloads: Vec<_> = (0..24).map(|at| vec![at as u8; [1024 * 1024, 0, 70_000][at % 3]]).collect();
    for payload in &payloads {
        js.put("s.a", payload);
    }
    js.consumer(json!({}));
    assert!(js.take(24).iter().map(|message| &message.payload).eq(&payloads));
}
