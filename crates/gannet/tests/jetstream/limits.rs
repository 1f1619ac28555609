//! A stream's limits by count, bytes, age, subject and message size.

use serde_json::json;

use crate::support::*;

const TOO_LARGE: (u64, &str) = (10054, "message size exceeds maximum allowed");

#[test]
fn the_oldest_messages_make_room() {
    for limit in [json!({"max_msgs": 3}), json!({"max_bytes": 3 * 34}), json!({"max_bytes": 4 * 34 - 1})] {
        let (_server, mut js) = start_with_stream(limit);
        js.fill("abcde");
        assert_eq!(js.span(), [3, 3, 5]);
        assert_eq!([&js.state()["bytes"], &js.state()["num_subjects"]], [3 * 34, 3]);
    }
}

#[test]
fn a_gap_counts_as_room() {
    let (_server, mut js) = start_with_stream(json!({"max_msgs": 3}));
    js.fill("abc");
    js.delete(2);
    js.fill("d");
    assert_eq!(js.held(), [1, 3, 4]);
    js.fill("e");
    assert_eq!(js.span(), [3, 3, 5]);
}

#[test]
fn one_large_message_pushes_out_several() {
    let (_server, mut js) = start_with_stream(json!({"max_bytes": 200}));
    js.fill("abcde");
    js.put("s.f", [0; 99]);
    assert_eq!(js.held(), [4, 5, 6]);
    assert_eq!(js.state()["bytes"], 200);
}

#[test]
fn discard_new_refuses_without_using_a_sequence_or_an_id() {
    for (limit, text) in [
        (json!({"max_msgs": 2}), "maximum messages exceeded"),
        (json!({"max_bytes": 140}), "maximum bytes exceeded"),
    ] {
        let (_server, mut js) = start_with_stream(merged(limit, json!({"discard": "new"})));
        js.put("s.a", [0; 30]);
        js.put("s.a", [0; 30]);
        let reply = js.try_put("s.a", &[("Nats-Msg-Id", "1")], "");
        assert_eq!((error(&reply), &reply["error"]["code"]), ((10077, text), &json!(503)));
        js.delete(1);
        assert_eq!(js.try_put("s.a", &[("Nats-Msg-Id", "1")], ""), json!({"stream": "S", "seq": 3}));
    }
}

#[test]
fn each_subject_keeps_its_newest() {
    let (_server, mut js) = start_with_stream(json!({"max_msgs_per_subject": 2}));
    js.fill("baaaba");
    assert_eq!(js.held(), [1, 4, 5, 6]);
    assert_eq!(js.state()["deleted"], json!([2, 3]));
    js.fill("b");
    assert_eq!(js.span(), [4, 4, 7]);
}

#[test]
fn a_full_stream_still_takes_a_message_that_replaces_one() {
    for limit in [json!({"max_msgs": 2}), json!({"max_bytes": 2 * 34 + 1})] {
        let (_server, mut js) =
            start_with_stream(merged(limit, json!({"max_msgs_per_subject": 1, "discard": "new"})));
        js.fill("aba");
        assert_eq!(error(&js.try_put("s.c", &[], "x")).0, 10077);
        assert_eq!(js.held(), [2, 3]);
    }
}

#[test]
fn the_subjects_limit_makes_room_before_the_streams() {
    let (_server, mut js) = start_with_stream(json!({"max_msgs": 3, "max_msgs_per_subject": 1}));
    js.fill("abcc");
    assert_eq!(js.held(), [1, 2, 4]);
}

#[test]
fn discard_new_per_subject_refuses_only_the_full_subject() {
    let (_server, mut js) = start_with_stream(
        json!({"max_msgs_per_subject": 1, "discard": "new", "discard_new_per_subject": true}),
    );
    js.fill("a");
    assert_eq!(error(&js.try_put("s.a", &[], "")), (10077, "maximum messages per subject exceeded"));
    assert_eq!(js.put("s.b", ""), 2);
}

#[test]
fn lowering_a_limit_removes_messages_at_once() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("aaabbbcd");
    assert_eq!(js.update_stream(json!({"max_msgs_per_subject": 2}))["state"]["messages"], 6);
    assert_eq!(js.held(), [2, 3, 5, 6, 7, 8]);
    js.update_stream(json!({"max_msgs": 4, "max_bytes": 70, "discard": "new"}));
    assert_eq!(js.span()[0], 6, "discard new never removes to make room");
    js.update_stream(json!({"max_msgs": 4}));
    assert_eq!(js.held(), [5, 6, 7, 8]);
    js.update_stream(json!({"max_bytes": 70}));
    assert_eq!(js.held(), [7, 8]);
    js.update_stream(json!({"max_age": 100 * MILLISECOND}));
    eventually([0, 9, 8], || js.span());
}

#[test]
fn messages_age_out_with_no_traffic_to_prompt_it() {
    let (_server, mut js) = start_with_stream(json!({"max_age": 100 * MILLISECOND}));
    for last in [2, 4] {
        js.fill("ab");
        eventually([0, last + 1, last], || js.span());
    }
    let state = json!({
        "messages": 0, "bytes": 0, "first_seq": 5, "first_ts": UNSET_TIME, "last_seq": 4, "last_ts": "TIME",
        "consumer_count": 0,
    });
    assert_eq!(masked(js.state()), state);
}

#[test]
fn headers_and_payload_may_add_up_to_exactly_max_msg_size() {
    let (_server, mut js) = start_with_stream(json!({"max_msg_size": 1000}));
    assert_eq!(error(&js.try_put("s.a", &[], [0; 1001])), TOO_LARGE);
    assert_eq!(js.put("s.a", [0; 1000]), 1);
    for (size, seq) in [(300, 2), (1000, 3)] {
        let headers = [("Pad", &*padding(size))];
        assert_eq!(error(&js.try_put("s.a", &headers, vec![0; 1001 - size])), TOO_LARGE);
        assert_eq!(js.try_put("s.a", &headers, vec![0; 1000 - size])["seq"], seq);
    }
    assert_eq!(error(&js.try_put("s.a", &[("Pad", &padding(1001))], "")), TOO_LARGE);
    assert_eq!(js.span(), [3, 1, 3]);
}

#[test]
fn a_message_that_is_too_large_leaves_no_trace_but_reaches_subscribers() {
    let (_server, mut js) = start_with_stream(json!({"max_msg_size": 100}));
    let reply = js.try_put("s.a", &[("Nats-Msg-Id", "1")], [0; 100]);
    assert_eq!((error(&reply), &reply["stream"]), (TOO_LARGE, &json!("S")));
    js.subscribe("s.b", "listener");
    js.publish("s.b", [0; 101]);
    assert_eq!(js.next_message_on("listener").payload.len(), 101);
    assert_eq!(js.try_put("s.a", &[("Nats-Msg-Id", "1")], "smaller"), json!({"stream": "S", "seq": 1}));
}

#[test]
fn a_new_max_msg_size_holds_at_once_and_spares_stored_messages() {
    let (_server, mut js) = start_with_stream(json!({"max_msg_size": 10}));
    js.update_stream(json!({"max_msg_size": 20}));
    js.put("s.a", [7; 20]);
    js.update_stream(json!({"max_msg_size": 10}));
    assert_eq!(error(&js.try_put("s.a", &[], [7; 20])), TOO_LARGE);
    assert_eq!(decoded(&js.get(json!({"seq": 1}))["message"]["data"]), [7; 20]);
}

#[test]
fn headers_stop_short_of_64_kib() {
    let (_server, mut js) = start_with_stream(json!({}));
    let reply = js.try_put("s.a", &[("Pad", &padding(65536))], "x");
    assert_eq!(error(&reply), (10097, "header size exceeds maximum allowed of 64k"));
    assert_eq!(js.try_put("s.a", &[("Pad", &padding(65535))], "x")["seq"], 1);
    assert_eq!(decoded(&js.get(json!({"seq": 1}))["message"]["hdrs"]).len(), 65535);
}

#[test]
fn a_stream_as_large_as_the_servers_limit_keeps_taking_messages() {
    for (key, storage) in [("max_file_store", "file"), ("max_memory_store", "memory")] {
        let server = builder().config(format!("jetstream {{ {key}: 1MB }}")).start();
        let mut js = Session(server.client());
        js.create_stream(json!({"max_bytes": 1 << 20, "storage": storage}));
        for seq in 1..=30 {
            assert_eq!(js.put("s.a", [0; 50_000]), seq);
        }
        assert_eq!(js.span(), [20, 11, 30]);
    }
}
