//! Purging, and deleting single messages.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_purge_removes_what_its_fields_select() {
    let (_server, mut js) = start();
    for (request, held, first_seq) in [
        (Value::Null, &[][..], 7),
        (json!({}), &[], 7),
        (json!({"filter": ">"}), &[], 7),
        (json!({"seq": 4}), &[4, 5, 6], 4),
        (json!({"seq": 1}), &[1, 2, 3, 4, 5, 6], 1),
        (json!({"seq": 7}), &[], 7),
        (json!({"keep": 2}), &[5, 6], 5),
        (json!({"keep": 9}), &[1, 2, 3, 4, 5, 6], 1),
        (json!({"filter": "s.a"}), &[2, 4, 6], 2),
        (json!({"filter": "s.z"}), &[1, 2, 3, 4, 5, 6], 1),
        (json!({"filter": "s.a", "seq": 5}), &[2, 4, 5, 6], 2),
        (json!({"filter": "s.b", "keep": 1}), &[1, 3, 4, 5, 6], 1),
        (json!({"filter": "s.*", "keep": 3}), &[4, 5, 6], 4),
    ] {
        js.create_stream(json!({}));
        js.fill("ababac");
        assert_eq!(js.purge(request.clone()), 6 - held.len() as u64, "{request}");
        assert_eq!(js.held(), held, "{request}");
        assert_eq!(js.span(), [held.len() as u64, first_seq, 6], "{request}");
        assert_eq!(js.put("s.a", ""), 7, "{request}");
        js.ok("STREAM.DELETE.S", Value::Null);
    }
}

#[test]
fn a_purge_counts_only_messages_that_were_there() {
    let (_server, mut js) = start_with_stream(json!({}));
    assert_eq!(
        js.api("STREAM.PURGE.S", Value::Null),
        json!({"type": "io.nats.jetstream.api.v1.stream_purge_response", "success": true, "purged": 0})
    );
    js.fill("abcde");
    js.delete(2);
    js.delete(4);
    assert_eq!(js.purge(json!({"seq": 4})), 2);
    assert_eq!(js.span(), [1, 5, 5]);
    assert_eq!(error(&js.api("STREAM.PURGE.S", json!({"seq": 5, "keep": 1}))), (10003, "bad request"));
}

#[test]
fn deleting_moves_the_first_sequence_but_never_the_last() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcd");
    assert_eq!(
        js.api("STREAM.MSG.DELETE.S", json!({"seq": 2})),
        json!({"type": "io.nats.jetstream.api.v1.stream_msg_delete_response", "success": true})
    );
    js.delete(4);
    assert_eq!((js.span(), js.state()["deleted"].take()), ([2, 1, 4], json!([2, 4])));
    js.delete(1);
    assert_eq!((js.span(), js.state()["num_deleted"].take()), ([1, 3, 4], json!(1)));
    assert_eq!(js.state()["first_ts"], js.get(json!({"seq": 3}))["message"]["time"]);
    js.delete(3);
    assert_eq!((js.span(), js.state()["num_deleted"].take()), ([0, 5, 4], Value::Null));
}

#[test]
fn deleting_what_is_not_there_is_an_error() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcd");
    js.delete(1);
    js.delete(3);
    for (seq, expected) in [
        (1, (10057, "no message found")),
        (3, (10043, "sequence 3 not found")),
        (5, (10057, "stream store EOF")),
    ] {
        assert_eq!(error(&js.api("STREAM.MSG.DELETE.S", json!({"seq": seq}))), expected);
    }
    assert_eq!(error(&js.api("STREAM.MSG.DELETE.S", json!({}))).0, 10003);
}

#[test]
fn a_memory_stream_has_one_error_for_every_missing_message() {
    let (_server, mut js) = start_with_stream(json!({"storage": "memory"}));
    js.fill("abcd");
    js.delete(1);
    js.delete(3);
    for (seq, no_erase) in [1, 3, 5].into_iter().flat_map(|seq| [(seq, true), (seq, false)]) {
        let reply = js.api("STREAM.MSG.DELETE.S", json!({"seq": seq, "no_erase": no_erase}));
        assert_eq!(error(&reply), (10043, &*format!("sequence {seq} not found")));
    }
}

#[test]
fn a_stream_may_deny_both() {
    let (_server, mut js) = start_with_stream(json!({"deny_delete": true, "deny_purge": true}));
    js.fill("a");
    assert_eq!(error(&js.api("STREAM.PURGE.S", Value::Null)), (10110, "stream purge not permitted"));
    assert_eq!(
        error(&js.api("STREAM.MSG.DELETE.S", json!({"seq": 1}))),
        (10057, "message delete not permitted")
    );
    assert_eq!(js.held(), [1]);
}

#[test]
fn a_purge_moves_consumers_past_what_it_removed() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcde");
    js.consumer(json!({}));
    js.take(2);
    js.purge(Value::Null);
    let after = js.progress();
    assert_eq!((after.delivered, after.floor.1, after.unacked, after.pending), ((2, 5), 5, 0, 0));
    js.fill("f");
    assert_eq!(delivery(&js.take(1)[0]), Delivery { count: 1, stream_seq: 6, consumer_seq: 3, pending: 0 });
}

#[test]
fn a_filtered_purge_leaves_a_consumer_its_other_messages() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("babab");
    js.consumer(json!({}));
    js.purge(json!({"filter": "s.a"}));
    eventually(3, || js.progress().pending);
    assert_eq!(sequences(&js.take(3)), [1, 3, 5]);
}

#[test]
fn a_removed_message_is_neither_pending_nor_redelivered() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("abcd");
    js.consumer(json!({}));
    js.take(2);
    js.delete(1);
    js.delete(3);
    eventually(Progress { delivered: (2, 2), floor: (1, 1), unacked: 1, redelivered: 0, pending: 1 }, || {
        js.progress()
    });
    assert_eq!(sequences(&js.take(1)), [4]);
    js.expect_idle();
}

#[test]
fn a_rollup_on_a_subject_with_wildcards_takes_all_that_match() {
    let (_server, mut js) = start_with_stream(json!({"allow_rollup_hdrs": true}));
    for subject in ["s.a", "s.b", "s.c.d"] {
        js.put(subject, "");
    }
    js.put_with("s.*", &[("Nats-Rollup", "sub")], "");
    eventually(vec![3, 4], || js.held());
}

#[test]
fn only_a_purge_of_everything_changes_an_unused_stream() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (request, first_seq) in [(json!({"seq": 1}), 0), (json!({"keep": 1}), 0), (Value::Null, 1)] {
        assert_eq!((js.purge(request), js.span()), (0, [0, first_seq, 0]));
    }
}
