//! Path traces across links.

use gannet_testkit::Server;
use gannet_testkit::links::supercluster;
use serde_json::Value;

use crate::support::{NOTHING, leaf, pairings, plan, seen, settle};

/// Each server's report as `server hop: step, step`, sorted. A step is its type, the kind of connection, and
/// the other server's name, the hop or the group if it has one.
#[track_caller]
fn path(from: &Server, to: &Server, servers: usize) -> Vec<String> {
    let (mut publisher, mut subscriber) = (from.client(), to.client());
    subscriber.send("SUB traced q 1\r\n");
    publisher.subscribe("reports", "1");
    settle([&mut publisher, &mut subscriber]);
    let [dry, real] = [("true", &NOTHING[..]), ("false", &["1 traced"])].map(|(only, delivered)| {
        publisher.publish_with(
            "traced",
            None,
            &[("Nats-Trace-Dest", "reports"), ("Nats-Trace-Only", only)],
            "",
        );
        let mut reports: Vec<_> = (0..servers).map(|_| summary(&publisher.next_message().json())).collect();
        assert_eq!(seen(&mut publisher, &mut subscriber), delivered);
        assert_eq!(seen(&mut subscriber, &mut publisher), NOTHING);
        reports.sort();
        reports
    });
    subscriber.send("UNSUB 1\r\n");
    publisher.send("UNSUB 1\r\n");
    settle([&mut publisher, &mut subscriber]);
    assert_eq!(dry, real);
    real
}

fn summary(report: &Value) -> String {
    let step = |event: &Value| {
        let kind = ["client", "route", "gateway", "system", "leaf"][event["kind"].as_u64().unwrap() as usize];
        let more = ["name", "hop", "queue", "error"].iter().filter_map(|key| event[key].as_str());
        [event["type"].as_str().unwrap(), kind].into_iter().chain(more).collect::<Vec<_>>().join(" ")
    };
    let steps: Vec<_> = report["events"].as_array().unwrap().iter().map(step).collect();
    let onward = steps.iter().filter(|step| step.starts_with("eg") && !step.starts_with("eg client")).count();
    assert_eq!(report["hops"].as_u64().unwrap_or(0), onward as u64, "{report}");
    let hop = report["request"]["header"]["Nats-Trace-Hop"][0].as_str().unwrap_or("-");
    format!("{} {hop}: {}", report["server"]["name"].as_str().unwrap(), steps.join(", "))
}

#[test]
fn a_trace_crosses_a_leaf_link_both_ways() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let leaf = leaf("L", b, &hub, 0);
        let down = ["H0 -: in client, eg leaf L0 1", "L0 1: in leaf H0, eg client q"];
        assert_eq!(path(&hub[0], &leaf[0], 2), down);
        let up = ["H0 1: in leaf L0, eg client q", "L0 -: in client, eg leaf H0 1"];
        assert_eq!(path(&leaf[0], &hub[0], 2), up);
    });
}

#[test]
fn a_trace_goes_from_a_leaf_through_a_gateway_to_another_leaf() {
    pairings(|a, b| {
        let [east, west] = supercluster([plan("E", a).hub(""), plan("W", b).hub("")]);
        let (near, far) = (leaf("L", b, &east, 0), leaf("M", a, &west, 0));
        let across = ["E0 -: in client, eg gateway W0 1", "W0 1: in gateway E0, eg client q"];
        assert_eq!(path(&east[0], &west[0], 2), across);
        let all_the_way = [
            "E0 1: in leaf L0, eg gateway W0 1.1",
            "L0 -: in client, eg leaf E0 1",
            "M0 1.1.1: in leaf W0, eg client q",
            "W0 1.1: in gateway E0, eg leaf M0 1.1.1",
        ];
        assert_eq!(path(&near[0], &far[0], 4), all_the_way);
    });
}
