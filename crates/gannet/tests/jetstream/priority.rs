//! Priority groups: which of the waiting pulls is served.

use gannet_testkit::{Message, Server};
use serde_json::{Value, json};

use crate::advisories::expect;
use crate::restart::again;
use crate::support::*;

fn with_policy(policy: &str, changes: Value) -> (Server, Session) {
    let (server, mut js) = start_with_stream(json!({}));
    js.consumer(merged(json!({"priority_policy": policy, "priority_groups": ["g"]}), changes));
    (server, js)
}

/// Pulls one message in the group `g`, and gives the inbox.
fn pull(js: &mut Session, changes: Value) -> String {
    js.pull(merged(json!({"batch": 1, "group": "g"}), changes))
}

/// Like [`pull`], and waits until that many pulls wait.
fn queue(js: &mut Session, changes: Value, waiting: u64) -> String {
    let inbox = pull(js, changes);
    eventually(json!(waiting), || js.consumer_info()["num_waiting"].take());
    inbox
}

fn first_answer(js: &mut Session, changes: Value) -> Message {
    let inbox = pull(js, changes);
    js.next_message_on(&inbox)
}

fn pin_of(message: &Message) -> &str {
    message.header("Nats-Pin-Id").unwrap_or_else(|| panic!("no pin in {message:?}"))
}

#[test]
fn a_policy_and_its_groups_need_each_other() {
    let (_server, mut js) = start_with_stream(json!({}));
    let base = json!({"priority_policy": "pinned_client", "priority_groups": ["g", "A-z_0/9="]});
    for (changes, code) in [
        (json!({"deliver_subject": "out"}), 10178),
        (json!({"priority_groups": null}), 10159),
        (json!({"priority_groups": ["g", ""]}), 10161),
        (json!({"priority_groups": ["a.b"]}), 10162),
        (json!({"priority_groups": ["g".repeat(17)]}), 10162),
        (json!({"priority_policy": null}), 10196),
        (json!({"priority_policy": null, "priority_groups": null, "priority_timeout": 1}), 10197),
    ] {
        assert_eq!(error(&js.try_consumer(merged(base.clone(), changes))).0, code);
    }
    let info = js.consumer(base);
    assert_eq!(info["config"]["priority_timeout"], 120 * SECOND);
    assert_eq!(info["config"]["metadata"]["_nats.req.level"], "1");
    assert_eq!(info["priority_groups"], json!([{"group": "g", "pinned_ts": UNSET_TIME}]));
    assert_eq!(js.consumer(json!({})).get("priority_groups"), None);
}

#[test]
fn a_pull_must_fit_the_policy_and_name_a_group() {
    let (_server, mut js) = with_policy("prioritized", json!({}));
    for (changes, problem) in [
        (json!({"group": null}), "Priority Group missing"),
        (json!({"group": "h"}), "Invalid Priority Group"),
        (json!({"min_pending": 1}), "Not a Overflow Priority consumer"),
        (json!({"id": "x"}), "Not a Pinned Client Priority consumer"),
        (json!({"priority": 10}), "Priority must be between 0 and 9"),
    ] {
        assert_eq!(first_answer(&mut js, changes).status().unwrap(), format!("400 Bad Request - {problem}"));
    }
    js.fill("a");
    assert_eq!(delivery(&js.call("CONSUMER.MSG.NEXT.S.C", Value::Null)).stream_seq, 1);
}

#[test]
fn an_overflow_pull_is_served_from_its_threshold_on() {
    let (_server, mut js) = with_policy("overflow", json!({}));
    let backlog = queue(&mut js, json!({"min_pending": 3, "batch": 9}), 1);
    let unacked = queue(&mut js, json!({"min_ack_pending": 2}), 2);
    js.fill("ab");
    assert_eq!(js.progress().pending, 2);
    js.fill("c");
    assert_eq!(sequences(&js.receive(&backlog, 1)), [1]);
    assert_eq!(delivery(&first_answer(&mut js, json!({}))).stream_seq, 2);
    assert_eq!(sequences(&js.receive(&unacked, 1)), [3]);
}

#[test]
fn the_lowest_priority_is_served_first_and_equals_in_turn() {
    let (_server, mut js) = with_policy("prioritized", json!({}));
    let mut waiting = 0;
    let inboxes = [(9, 1), (1, 2), (1, 2), (0, 1)].map(|(priority, batch)| {
        waiting += 1;
        (queue(&mut js, json!({"priority": priority, "batch": batch}), waiting), batch)
    });
    js.fill("abcdef");
    let served = inboxes.map(|(inbox, batch)| sequences(&js.receive(&inbox, batch)));
    assert_eq!(served, [vec![6], vec![2, 4], vec![3, 5], vec![1]]);
}

#[test]
fn one_client_is_pinned_until_it_is_unpinned() {
    let (_server, mut js) = with_policy("pinned_client", json!({}));
    js.subscribe("$JS.EVENT.ADVISORY.CONSUMER.>", "events");
    js.fill("a");
    let first = first_answer(&mut js, json!({}));
    let pin = pin_of(&first);
    assert_eq!(first.headers, format!("NATS/1.0\r\nNats-Pin-Id: {pin}\r\n\r\n"));
    let about =
        |field: &str, value: &str| json!({"account": "$G", "consumer": "C", "group": "g", field: value});
    expect(&mut js, "CONSUMER.PINNED.S.C", "consumer_group_pinned", about("pinned_id", pin));
    let group = js.consumer_info()["priority_groups"][0].take();
    assert!(group["pinned_client_id"] == pin && group["pinned_ts"] != UNSET_TIME, "{group}");

    let standby = queue(&mut js, json!({}), 1);
    js.put_with("s.b", &[("K", "v")], "");
    let second = first_answer(&mut js, json!({"id": pin}));
    assert_eq!(header_line(&second.headers), format!("K: v, Nats-Pin-Id: {pin}"));
    assert_eq!(first_answer(&mut js, json!({"id": "other"})).status(), Some("423 Nats-Pin-Id mismatch"));

    js.fill("c");
    let reply = js.api("CONSUMER.UNPIN.S.C", json!({"group": "g"}));
    assert_eq!(reply, json!({"type": "io.nats.jetstream.api.v1.consumer_unpin_response"}));
    expect(&mut js, "CONSUMER.UNPINNED.S.C", "consumer_group_unpinned", about("reason", "admin"));
    let third = js.next_message_on(&standby);
    assert_eq!((delivery(&third).stream_seq, pin_of(&third) == pin), (3, false));
    expect(&mut js, "CONSUMER.PINNED.S.C", "consumer_group_pinned", about("pinned_id", pin_of(&third)));
}

#[test]
fn a_waiting_pull_whose_pin_is_gone_is_told_at_the_next_message() {
    let (_server, mut js) = with_policy("pinned_client", json!({}));
    js.fill("a");
    let first = first_answer(&mut js, json!({}));
    let stale = queue(&mut js, json!({"id": pin_of(&first), "batch": 3}), 1);
    js.ok("CONSUMER.UNPIN.S.C", json!({"group": "g"}));
    js.fill("b");
    let status = "423 Nats-Wrong-Pin-Id, Nats-Pending-Messages: 3, Nats-Pending-Bytes: 0";
    assert_eq!(header_line(&js.next_message_on(&stale).headers), status);
}

#[test]
fn an_idle_client_loses_its_pin_with_nobody_asking() {
    let (_server, mut js) = with_policy("pinned_client", json!({"priority_timeout": 300 * MILLISECOND}));
    js.subscribe("$JS.EVENT.ADVISORY.CONSUMER.UNPINNED.>", "events");
    js.fill("ab");
    let [first, second] = [(); 2].map(|()| first_answer(&mut js, json!({})));
    assert_ne!(pin_of(&first), pin_of(&second));
    let fields = json!({"account": "$G", "consumer": "C", "group": "g", "reason": "timeout"});
    expect(&mut js, "CONSUMER.UNPINNED.S.C", "consumer_group_unpinned", fields);
}

#[test]
fn unpinning_needs_one_of_the_consumers_groups() {
    let (_server, mut js) = with_policy("pinned_client", json!({}));
    let reply = js.api("CONSUMER.UNPIN.S.C", json!({}));
    assert_eq!(error(&reply), (10025, "invalid JSON: consumer group not specified"));
    for (target, group, code) in
        [("T.C", "a b", 10162), ("T.C", "g", 10059), ("S.D", "g", 10014), ("S.C", "h", 10160)]
    {
        assert_eq!(error(&js.api(&format!("CONSUMER.UNPIN.{target}"), json!({"group": group}))).0, code);
    }
}

#[test]
fn after_a_kill_the_policy_holds_and_nobody_is_pinned() {
    let (mut server, mut js) = with_policy("pinned_client", json!({}));
    js.fill("ab");
    let before = first_answer(&mut js, json!({}));
    js = again(&mut server, Server::kill);
    assert_ne!(pin_of(&first_answer(&mut js, json!({}))), pin_of(&before));
}

#[test]
fn a_client_that_has_gone_is_not_pinned() {
    let (server, mut js) = with_policy("pinned_client", json!({}));
    let mut gone = Session(server.client());
    let stale = queue(&mut gone, json!({}), 1);
    let inbox = queue(&mut js, json!({}), 2);
    gone.send(format!("UNSUB {stale}\r\n"));
    gone.flush();
    js.fill("a");
    assert_eq!(delivery(&js.next_message_on(&inbox)).stream_seq, 1);
}
