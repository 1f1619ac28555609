//! Acknowledgements and redelivery.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::*;

#[test]
fn the_floor_rises_only_over_an_unbroken_run_of_acks() {
    let (_server, mut js) = start_with_consumer("ababab", json!({"filter_subject": "s.b"}));
    let messages = js.take(3);
    let mut expected = Progress { delivered: (3, 6), unacked: 3, ..Default::default() };
    assert_eq!(js.progress(), expected);
    for (at, body, floor, unacked) in
        [(1, "", (0, 0), 2), (1, "+ACK", (0, 0), 2), (0, "+OK", (2, 5), 1), (2, "+ACK", (3, 6), 0)]
    {
        js.answer(&messages[at], body);
        expected = Progress { floor, unacked, ..expected };
        assert_eq!(js.progress(), expected);
    }
}

#[test]
fn ack_all_covers_everything_before() {
    let (_server, mut js) = start_with_consumer("abcd", json!({"ack_policy": "all"}));
    let messages = js.take(4);
    js.ack(&messages[2]);
    js.ack(&messages[0]);
    assert_eq!(
        js.progress(),
        Progress { delivered: (4, 4), floor: (3, 3), unacked: 1, ..Default::default() }
    );
}

#[test]
fn without_acks_a_delivery_is_final() {
    let (_server, mut js) = start_with_consumer("abc", json!({"ack_policy": "none"}));
    js.take(2);
    assert_eq!(
        js.progress(),
        Progress { delivered: (2, 2), floor: (2, 2), pending: 1, ..Default::default() }
    );
}

#[test]
fn an_ack_needs_no_reply_subject_and_may_come_from_another_connection() {
    let (server, mut js) = start_with_consumer("a", json!({}));
    let message = js.take(1).remove(0);
    let mut other = server.client();
    other.publish(&message.reply.unwrap(), "");
    eventually((1, 1), || js.progress().floor);
}

#[test]
fn an_unknown_answer_is_confirmed_and_changes_nothing() {
    let (_server, mut js) = start_with_consumer("a", json!({}));
    let message = js.take(1).remove(0);
    js.answer(&message, "+MAYBE");
    assert_eq!(js.progress().unacked, 1);
}

#[test]
fn an_ack_for_what_was_never_delivered_skips_nothing() {
    let (_server, mut js) = start_with_consumer("abc", json!({}));
    for made_up in ["1.2.2.0.0", "1.99.99.0.0", "x.y.z.0.0", "1.99999999999999999999999.1.0.0"] {
        js.publish(&format!("$JS.ACK.S.C.{made_up}"), "+ACK");
    }
    js.consumer_info();
    assert_eq!(sequences(&js.take(3)), [1, 2, 3]);
    assert_eq!(js.progress(), Progress { delivered: (3, 3), unacked: 3, ..Default::default() });
}

#[test]
fn an_unacknowledged_message_comes_again_after_the_ack_wait() {
    let (_server, mut js) = start_with_consumer("a", json!({"ack_wait": 200 * MILLISECOND}));
    let asked = Instant::now();
    let first = js.take(1).remove(0);
    let second = js.take(1).remove(0);
    assert!(asked.elapsed() >= Duration::from_millis(200));
    assert_eq!(delivery(&second), Delivery { count: 2, stream_seq: 1, consumer_seq: 2, pending: 0 });
    assert_eq!(
        js.progress(),
        Progress { delivered: (2, 1), unacked: 1, redelivered: 1, ..Default::default() }
    );
    js.ack(&first);
    assert_eq!(js.progress(), Progress { delivered: (2, 1), floor: (2, 1), ..Default::default() });
}

#[test]
fn naks_come_again_in_their_order_and_before_new_messages() {
    let (_server, mut js) = start_with_consumer("abcd", json!({}));
    let messages = js.take(3);
    for at in [2, 0, 2] {
        js.answer(&messages[at], "-NAK");
    }
    let again: Vec<_> = js.take(3).iter().map(delivery).collect();
    let expected =
        [(2, 3, 4, 1), (2, 1, 5, 1), (1, 4, 6, 0)].map(|(count, stream_seq, consumer_seq, pending)| {
            Delivery { count, stream_seq, consumer_seq, pending }
        });
    assert_eq!(again, expected);
    assert_eq!(
        js.progress(),
        Progress { delivered: (6, 4), unacked: 4, redelivered: 2, ..Default::default() }
    );
}

#[test]
fn an_ack_cancels_a_nak_and_a_nak_cannot_undo_an_ack() {
    let (_server, mut js) = start_with_consumer("ab", json!({}));
    let messages = js.take(2);
    for (at, body) in [(0, "-NAK"), (0, "+ACK"), (1, "+ACK"), (1, "-NAK")] {
        js.answer(&messages[at], body);
    }
    js.expect_idle();
}

#[test]
fn a_nak_may_set_a_delay_shorter_than_the_ack_wait() {
    let (_server, mut js) = start_with_consumer("a", json!({"ack_wait": HOUR}));
    let mut message = js.take(1).remove(0);
    for body in ["-NAK 150ms", r#"-NAK {"delay":150000000}"#] {
        let asked = Instant::now();
        js.answer(&message, body);
        message = js.take(1).remove(0);
        assert!(asked.elapsed() >= Duration::from_millis(150));
    }
    js.answer(&message, "-NAK unreadable");
    assert_eq!(delivery(&js.take(1)[0]).count, 4);
}

#[test]
fn a_nak_may_set_a_delay_longer_than_the_ack_wait() {
    let (_server, mut js) = start_with_consumer("ab", json!({"ack_wait": SECOND}));
    let messages = js.take(2);
    js.answer(&messages[0], "-NAK 1h");
    assert_eq!(sequences(&js.take(1)), [2]);
}

#[test]
fn progress_starts_the_ack_wait_again() {
    let (_server, mut js) = start_with_consumer("ab", json!({"ack_wait": SECOND}));
    let messages = js.take(2);
    js.expect_idle();
    let asked = Instant::now();
    js.answer(&messages[0], "+WPI");
    let again = js.take(1);
    assert_eq!(sequences(&again), [2]);
    js.ack(&again[0]);
    assert_eq!(sequences(&js.take(1)), [1]);
    assert!(asked.elapsed() >= Duration::from_secs(1));
}

#[test]
fn term_ends_a_message_like_an_ack() {
    let (_server, mut js) = start_with_consumer("a", json!({}));
    let message = js.take(1).remove(0);
    js.answer(&message, "+TERM");
    assert_eq!(js.progress(), Progress { delivered: (1, 1), floor: (1, 1), ..Default::default() });
    assert_eq!(js.held(), [1]);
}

#[test]
fn next_acknowledges_and_pulls() {
    let (_server, mut js) = start_with_consumer("abcd", json!({}));
    let first = js.take(1).remove(0);
    let second = js.request(first.reply.as_deref().unwrap(), "+NXT");
    let inbox = js.new_inbox();
    js.publish_with(second.reply.as_deref().unwrap(), Some(&inbox), &[], r#"+NXT {"batch":2}"#);
    assert_eq!(sequences(&js.receive(&inbox, 2)), [3, 4]);
    assert_eq!(js.progress().floor, (2, 2));
}

#[test]
fn max_deliver_gives_up_on_a_message_and_frees_its_place() {
    let (_server, mut js) = start_with_consumer("ab", json!({"max_deliver": 2, "max_ack_pending": 1}));
    for count in [1, 2] {
        let message = js.take(1).remove(0);
        assert_eq!((delivery(&message).stream_seq, delivery(&message).count), (1, count));
        js.answer(&message, "-NAK");
    }
    let next = js.take(1).remove(0);
    assert_eq!(delivery(&next), Delivery { count: 1, stream_seq: 2, consumer_seq: 3, pending: 0 });
    js.ack(&next);
    let progress = js.progress();
    assert_eq!((progress.floor, progress.unacked), ((3, 2), 0));
    assert_eq!(js.held(), [1, 2]);
}

#[test]
fn max_deliver_ends_a_message_that_nobody_answers() {
    let (_server, mut js) = start_with_consumer("a", json!({"max_deliver": 2, "ack_wait": 50 * MILLISECOND}));
    assert_eq!(sequences(&js.take(2)), [1, 1]);
    eventually(0, || {
        js.expect_idle();
        js.progress().unacked
    });
}

#[test]
fn backoff_lengthens_the_waits_and_its_last_step_repeats() {
    let (_server, mut js) =
        start_with_consumer("a", json!({"backoff": [20 * MILLISECOND, 200 * MILLISECOND]}));
    let asked = Instant::now();
    assert_eq!(delivery(&js.take(4)[3]).count, 4);
    assert!(asked.elapsed() >= Duration::from_millis(420));
}

#[test]
fn max_ack_pending_holds_back_new_messages_but_not_redeliveries() {
    let (_server, mut js) = start_with_consumer("abcde", json!({"max_ack_pending": 2}));
    let messages = js.take(2);
    js.expect_idle();
    js.answer(&messages[1], "-NAK");
    assert_eq!(sequences(&js.take(1)), [2]);
    let inbox = js.pull(json!({"batch": 3}));
    js.ack(&messages[1]);
    assert_eq!(sequences(&js.receive(&inbox, 1)), [3]);
    assert_eq!(js.progress().pending, 2);
    js.consumer(json!({"max_ack_pending": -1}));
    assert_eq!(sequences(&js.receive(&inbox, 2)), [4, 5]);
}

#[test]
fn a_shorter_ack_wait_applies_to_what_is_already_out() {
    let (_server, mut js) = start_with_consumer("a", json!({"ack_wait": HOUR}));
    js.take(1);
    js.consumer(json!({"ack_wait": 50 * MILLISECOND}));
    assert_eq!(delivery(&js.take(1)[0]).count, 2);
}

#[test]
fn progress_that_comes_after_a_nak_does_not_take_it_back() {
    let (_server, mut js) = start_with_stream(json!({}));
    js.fill("a");
    js.consumer(json!({"ack_wait": HOUR}));
    let message = js.take(1).remove(0);
    js.answer(&message, "-NAK");
    js.answer(&message, "+WPI");
    assert_eq!(delivery(&js.take(1)[0]).count, 2);
}

#[test]
fn a_longer_ack_wait_does_not_put_off_a_refused_message() {
    let (_server, mut js) = start_with_consumer("ab", json!({"ack_wait": HOUR}));
    let first = js.take(1);
    js.answer(&first[0], "-NAK");
    js.consumer(json!({"ack_wait": 2 * HOUR}));
    assert_eq!(sequences(&js.take(1)), [1]);
}
