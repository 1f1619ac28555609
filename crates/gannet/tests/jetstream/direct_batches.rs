//! Direct gets of several messages: `batch` and `multi_last`.

use gannet_testkit::{Message, Server};
use serde_json::{Value, json};

use crate::support::*;

fn filled(letters: &str) -> (Server, Session) {
    let (server, mut js) = start_with_stream(json!({"allow_direct": true}));
    js.fill(letters);
    (server, js)
}

/// The replies, up to the status that ends them.
pub fn replies(js: &mut Session, request: &Value) -> Vec<Message> {
    let inbox = js.new_inbox();
    js.publish_with("$JS.API.DIRECT.GET.S", Some(&inbox), &[], request.to_string());
    let mut replies = vec![js.next_message_on(&inbox)];
    while replies.last().unwrap().status().is_none() {
        replies.push(js.next_message_on(&inbox));
    }
    replies
}

/// The sequences, and the last reply's status and headers.
fn outcome(js: &mut Session, request: &Value) -> (Vec<u64>, String) {
    let mut replies = replies(js, request);
    let end = header_line(&replies.pop().unwrap().headers);
    (replies.iter().map(|reply| reply.header("Nats-Sequence").unwrap().parse().unwrap()).collect(), end)
}

fn end_of_batch(pending: u64, last: u64) -> String {
    format!("204 EOB, Nats-Num-Pending: {pending}, Nats-Last-Sequence: {last}")
}

#[test]
fn each_message_says_what_came_before_and_how_many_follow() {
    let (_server, mut js) = filled("a");
    js.put_with("s.b", &[("K", "v")], "headed");
    js.fill("a");
    for (request, first, end) in [
        (json!({"seq": 1, "batch": 2}), ["s.a", "1", "2", "0"], end_of_batch(1, 2)),
        (
            json!({"multi_last": ["s.>"], "up_to_seq": 2}),
            ["s.a", "1", "1", "0"],
            end_of_batch(0, 2) + ", Nats-UpTo-Sequence: 2",
        ),
    ] {
        let [subject, seq, pending, last] = first;
        let replies = replies(&mut js, &request);
        let time = js.get(json!({"seq": 1}))["message"]["time"].take();
        let headers = format!(
            "NATS/1.0\r\nNats-Stream: S\r\nNats-Subject: {subject}\r\nNats-Sequence: {seq}\r\n\
             Nats-Time-Stamp: {}\r\nNats-Num-Pending: {pending}\r\nNats-Last-Sequence: {last}\r\n\r\n",
            time.as_str().unwrap()
        );
        assert_eq!(replies[0].headers, headers);
        assert!(header_line(&replies[1].headers).starts_with("K: v, Nats-Stream: S, Nats-Subject: s.b, "));
        assert_eq!((replies[1].header("Nats-Last-Sequence"), replies[1].text()), (Some("1"), "headed"));
        assert_eq!((header_line(&replies[2].headers), replies[2].text()), (end, ""));
    }
}

#[test]
fn a_batch_passes_over_gaps_and_ends_at_its_count_or_size() {
    let (_server, mut js) = filled("abcabcab");
    js.delete(2);
    let time = js.get(json!({"seq": 6}))["message"]["time"].take();
    for (request, sequences, pending) in [
        (json!({"seq": 2, "batch": 3}), vec![3, 4, 5], 3),
        (json!({"seq": 7, "batch": 100}), vec![7, 8], 0),
        (json!({"seq": 1, "batch": 1}), vec![1], 6),
        (json!({"next_by_subj": "s.a", "batch": 2}), vec![1, 4], 1),
        (json!({"next_by_subj": "s.*", "seq": 6, "batch": 2}), vec![6, 7], 1),
        (json!({"start_time": time, "batch": 2}), vec![6, 7], 1),
        (json!({"start_time": time, "next_by_subj": "s.b", "batch": 2}), vec![8], 0),
        // Subject and payload take 4 bytes, and the message that reaches the size is still sent.
        (json!({"seq": 3, "batch": 9, "max_bytes": 8}), vec![3, 4], 4),
        (json!({"seq": 3, "batch": 9, "max_bytes": 9}), vec![3, 4, 5], 3),
    ] {
        let end = end_of_batch(pending, *sequences.last().unwrap());
        assert_eq!(outcome(&mut js, &request), (sequences, end), "{request}");
    }
    for request in [json!({"seq": 9, "batch": 5}), json!({"next_by_subj": "s.z", "batch": 5})] {
        assert_eq!(outcome(&mut js, &request), (vec![], "404 Message Not Found".into()), "{request}");
    }
}

#[test]
fn a_batch_without_headers_still_ends_with_its_status() {
    let (_server, mut js) = filled("ab");
    let replies = replies(&mut js, &json!({"seq": 1, "batch": 2, "no_hdr": true}));
    assert!(replies[..2].iter().all(|reply| reply.headers.is_empty() && reply.text() == "x"));
    assert_eq!(replies[2].status(), Some("204 EOB"));
}

#[test]
fn the_last_of_each_subject_is_read_as_of_a_sequence_or_time() {
    let (_server, mut js) = filled("abcabca");
    let time = js.get(json!({"seq": 5}))["message"]["time"].take();
    for (changes, sequences, pending, up_to) in [
        (json!({}), vec![5, 6, 7], 0, 7),
        (json!({"multi_last": ["s.a", "s.z", "s.c"]}), vec![6, 7], 0, 7),
        (json!({"multi_last": ["s.a", "s.*"]}), vec![5, 6, 7], 0, 7),
        (json!({"up_to_seq": 4}), vec![2, 3, 4], 0, 4),
        (json!({"up_to_time": time}), vec![2, 3, 4], 0, 4),
        (json!({"batch": 2}), vec![5, 6], 1, 7),
        (json!({"seq": 6}), vec![6, 7], 0, 7),
        (json!({"max_bytes": 1}), vec![5], 2, 7),
    ] {
        let request = merged(json!({"multi_last": ["s.>"]}), changes);
        let end =
            format!("{}, Nats-UpTo-Sequence: {up_to}", end_of_batch(pending, *sequences.last().unwrap()));
        assert_eq!(outcome(&mut js, &request), (sequences, end), "{request}");
    }
    for (request, status) in [
        (json!({"multi_last": ["s.z"]}), "404 No Results"),
        (json!({"multi_last": ["s.c"], "up_to_seq": 2}), "404 No Results"),
        (json!({"multi_last": ["s.>"], "up_to_time": "2000-01-01T00:00:00Z"}), "404 No Results"),
        (json!({"multi_last": ["s.>"], "up_to_seq": 1, "up_to_time": FAR_FUTURE}), "408 Bad Request"),
        (json!({"multi_last": ["s.>"], "next_by_subj": "s.a"}), "408 Bad Request"),
    ] {
        assert_eq!(outcome(&mut js, &request), (vec![], status.into()), "{request}");
    }
}

#[test]
fn at_most_1024_subjects_are_read_at_once() {
    let (_server, mut js) = filled("");
    (1..1024).for_each(|number| js.publish(&format!("s.{number}"), ""));
    js.fill("a");
    let request = json!({"multi_last": ["s.>"]});
    assert_eq!(outcome(&mut js, &request).0, Vec::from_iter(1..=1024));
    js.fill("b");
    assert_eq!(outcome(&mut js, &request), (vec![], "413 Too Many Results".into()));
}
