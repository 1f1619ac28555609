//! What crosses a route.

use gannet_testkit::{RawClient, wait_for_route, wait_until};
use serde_json::{Value, json};

use crate::cluster;

#[test]
fn a_message_reaches_each_subscription_once_with_its_headers_and_reply() {
    let servers = cluster(3, "");
    let mut publisher = servers[0].client();
    let mut subscribers = [0, 1, 2].map(|index| servers[index].client());
    for subscriber in &mut subscribers {
        subscriber.subscribe("a.*", "1");
        subscriber.subscribe("a.b", "2");
        wait_for_route(&mut publisher, subscriber);
    }
    let large = "x".repeat(900_000);
    publisher.publish_with("a.b", Some("back"), &[("Key", "value")], "small");
    publisher.publish("a.b", &large);
    for subscriber in &mut subscribers {
        for sid in ["1", "2"] {
            let first = subscriber.next_message_on(sid);
            assert_eq!(
                (first.text(), first.header("Key"), first.reply.as_deref()),
                ("small", Some("value"), Some("back"))
            );
            assert_eq!(subscriber.next_message_on(sid).text(), large);
        }
        wait_for_route(&mut publisher, subscriber);
        assert_eq!(subscriber.drain().len(), 0);
    }
}

#[test]
fn a_queue_group_shares_messages_by_its_members_on_all_servers() {
    const SENT: usize = 4000;
    let servers = cluster(3, "");
    let mut publisher = servers[0].client();
    let mut workers = [(0, 1), (1, 1), (2, 6)].map(|(index, members)| {
        let mut worker = servers[index].client();
        (0..members).for_each(|sid| worker.send(format!("SUB jobs workers {sid}\r\n")));
        worker.send("SUB jobs auditors audit\r\n");
        wait_for_route(&mut publisher, &mut worker);
        worker
    });
    (0..SENT).for_each(|_| publisher.publish("jobs", "job"));
    workers.iter_mut().for_each(|worker| wait_for_route(&mut publisher, worker));
    assert_eq!(workers.iter_mut().map(|worker| worker.discard("audit")).sum::<usize>(), SENT);
    let shares = workers.map(|mut worker| worker.drain().len());
    assert_eq!(shares.iter().sum::<usize>(), SENT);
    // Each bound is over nine standard deviations away.
    assert!((300..700).contains(&shares[0]) && (300..700).contains(&shares[1]), "{shares:?}");
}

#[test]
fn a_request_has_no_responders_only_while_no_server_has_one() {
    let servers = cluster(2, "");
    let (mut asker, mut service) = (servers[0].client(), servers[1].client());
    wait_for_route(&mut asker, &mut service);
    assert_eq!(asker.request("help", "").status(), Some("503"));
    service.send("SUB help helpers 1\r\n");
    wait_for_route(&mut asker, &mut service);
    let inbox = asker.new_inbox();
    asker.publish_with("help", Some(&inbox), &[], "");
    let reply = service.next_message().reply.unwrap();
    service.publish(&reply, "here");
    assert_eq!(asker.next_message().text(), "here");
    drop(service);
    wait_until("the interest to go", || {
        asker.publish_with("help", Some(&inbox), &[], "");
        asker.drain().iter().any(|answer| answer.status() == Some("503"))
    });
}

#[test]
fn accounts_stay_apart() {
    let servers =
        cluster(2, "accounts { A { users: [{ user: a, pass: a }] }, B { users: [{ user: b, pass: b }] } }");
    let log_in = |index: usize, user| {
        RawClient::connect_with(servers[index].addr(), json!({"user": user, "pass": user}))
    };
    let mut pairs = ["a", "b"].map(|user| (user, log_in(0, user), log_in(1, user)));
    for (_, publisher, subscriber) in &mut pairs {
        subscriber.subscribe("news", "1");
        wait_for_route(publisher, subscriber);
    }
    for (user, publisher, subscriber) in &mut pairs {
        publisher.publish("news", *user);
        wait_for_route(publisher, subscriber);
    }
    for (user, _, subscriber) in &mut pairs {
        assert_eq!(subscriber.drain().iter().map(|message| message.text()).collect::<Vec<_>>(), [*user]);
    }
}

#[test]
fn a_subject_is_mapped_once_and_by_the_clusters_own_destinations() {
    let servers =
        cluster(2, "mappings { a: [{ dest: b, weight: 100, cluster: C }, { dest: x, weight: 100 }], b: c }");
    let (mut publisher, mut subscriber) = (servers[0].client(), servers[1].client());
    ["b", "c", "x"].iter().for_each(|subject| subscriber.subscribe(subject, subject));
    wait_for_route(&mut publisher, &mut subscriber);
    publisher.publish("a", "");
    assert_eq!(subscriber.next_message().subject, "b");
}

#[test]
fn a_trace_is_reported_by_both_servers() {
    let servers = cluster(2, "");
    expect_trace_across(servers[0].client(), servers[1].client());
}

/// A dry run first, and then a real message.
pub fn expect_trace_across(mut publisher: RawClient, mut subscriber: RawClient) {
    subscriber.send("SUB traced q 1\r\n");
    publisher.subscribe("reports", "1");
    wait_for_route(&mut publisher, &mut subscriber);
    wait_for_route(&mut subscriber, &mut publisher);
    for only in ["true", "false"] {
        publisher.publish_with(
            "traced",
            None,
            &[("Nats-Trace-Dest", "reports"), ("Nats-Trace-Only", only)],
            only,
        );
        let mut reports = [(); 2].map(|()| publisher.next_message().json());
        reports.sort_by_key(|report| report["hops"].is_null());
        let steps = |report: &Value| {
            let step = |step: &Value| json!([step["type"], step["kind"], step["hop"], step["queue"]]);
            report["events"].as_array().unwrap().iter().map(step).collect::<Value>()
        };
        let [near, far] = &reports;
        assert_eq!(steps(near), json!([["in", 0, null, null], ["eg", 1, "1", null]]));
        assert_eq!(steps(far), json!([["in", 1, null, null], ["eg", 0, null, "q"]]));
        assert_eq!((&near["hops"], &far["request"]["header"]["Nats-Trace-Hop"]), (&json!(1), &json!(["1"])));
        assert_eq!(near["events"][1]["name"], far["server"]["name"]);
    }
    assert_eq!(subscriber.next_message().text(), "false");
}
