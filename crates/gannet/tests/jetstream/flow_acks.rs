//! The ack policy `flow_control`, and the consumers that feed mirrors and sources.

use serde_json::{Value, json};

use crate::support::*;

fn config(changes: Value) -> Value {
    merged(json!({"ack_policy": "flow_control", "deliver_subject": "out"}), changes)
}

#[test]
fn the_policy_needs_a_push_consumer_that_never_redelivers() {
    let (_server, mut js) = start_with_stream(json!({}));
    for (changes, code) in [
        (json!({"deliver_subject": null}), 10218),
        (json!({"max_ack_pending": -1}), 10220),
        (json!({"ack_wait": SECOND}), 10221),
        (json!({"backoff": [SECOND]}), 10221),
        (json!({"max_deliver": 2}), 10222),
    ] {
        assert_eq!(error(&js.try_consumer(config(changes))).0, code);
    }
    for (changes, code) in
        [(json!({}), 10219), (json!({"flow_control": true, "idle_heartbeat": HOUR}), 10052)]
    {
        let request = json!({"stream_name": "S", "pedantic": true, "config": config(changes)});
        assert_eq!(error(&js.api("CONSUMER.CREATE.S.C", request)).0, code);
    }
    let settled = js.consumer(config(json!({"idle_heartbeat": HOUR})))["config"].take();
    let expected =
        json!({"flow_control": true, "idle_heartbeat": SECOND, "max_ack_pending": 1000, "ack_wait": null});
    assert_eq!(merged(settled.clone(), expected), settled);
    assert_eq!(settled["metadata"]["_nats.req.level"], "4");
}

#[test]
fn a_flow_control_reply_acknowledges_up_to_the_place_that_it_names() {
    let (_server, mut js) = start_with_stream(json!({"retention": "workqueue"}));
    js.fill("abc");
    js.subscribe("out", "out");
    js.consumer(config(json!({"max_ack_pending": 2})));
    let (mut received, mut last) = (Vec::new(), None::<Delivery>);
    while received.len() < 3 {
        let message = js.next_message_on("out");
        match (message.status(), &message.reply, last) {
            (None, ..) => {
                last = Some(delivery(&message));
                received.push(delivery(&message).stream_seq);
            }
            (Some("100 FlowControl Request"), Some(reply), Some(last)) => {
                let [consumer, stream] = [last.consumer_seq, last.stream_seq].map(|seq| seq.to_string());
                let headers = [("Nats-Last-Consumer", consumer.as_str()), ("Nats-Last-Stream", &stream)];
                js.publish_with(reply, None, &headers, "");
            }
            _ => {}
        }
    }
    assert_eq!(received, [1, 2, 3]);
    eventually(vec![3], || js.held());
    assert_eq!(js.progress().floor, (2, 2));
}

#[test]
fn a_direct_consumer_is_an_ephemeral_push_consumer() {
    let (_server, mut js) = start_with_stream(json!({}));
    assert_eq!(error(&js.try_consumer(json!({"direct": true}))).0, 10090);
    assert_eq!(error(&js.try_consumer(json!({"direct": true, "deliver_subject": "out"}))).0, 10091);
    js.consumer(json!({}));
    assert_eq!(error(&js.try_consumer(json!({"sourcing": true}))), (10012, "sourcing can not be updated"));
}
