//! Messages that have the server publish later, once or again and again.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::restart::again;
use crate::support::*;

const PAST: &str = "@at 2020-01-01T00:00:00Z";
const FIRED_ONCE: &str = "Nats-Scheduler: s.plan, Nats-Schedule-Next: purge";

fn start_scheduling(changes: Value) -> (Server, Session) {
    start_with_stream(merged(changes, json!({"allow_msg_schedules": true})))
}

/// Stores a schedule on `s.plan` whose target is `s.out`, unless `more` names another.
fn plan(js: &mut Session, when: &str, more: &[(&str, &str)]) -> Value {
    let mut headers = vec![("Nats-Schedule", when), ("Nats-Schedule-Target", "s.out")];
    headers.retain(|(name, _)| more.iter().all(|(other, _)| name != other));
    js.try_put("s.plan", &[&headers, more].concat(), "body")
}

fn in_seconds(seconds: u64) -> jiff::Timestamp {
    jiff::Timestamp::now() + std::time::Duration::from_secs(seconds)
}

/// Has what is stored on `s.out` pushed to the subscription `out`.
fn watch(js: &mut Session, deliver_policy: &str) {
    js.subscribe("out", "out");
    let config = json!({"durable_name": null, "deliver_subject": "out", "filter_subject": "s.out"});
    js.consumer(merged(config, json!({"deliver_policy": deliver_policy})));
}

#[test]
fn schedules_must_be_allowed_and_bring_rollups() {
    let (_server, mut js) = start_with_stream(json!({}));
    for when in [PAST, "nonsense"] {
        assert_eq!(error(&plan(&mut js, when, &[])), (10188, "message schedules is disabled"));
    }
    for (changes, code, text) in [
        (json!({"discard": "new"}), 10052, "message scheduling cannot use discard new"),
        (json!({"pedantic": true}), 10052, "message scheduling cannot be set if roll-ups are disabled"),
        (json!({"sources": [{"name": "T"}]}), 10187, "stream source can not also schedule messages"),
    ] {
        assert_eq!(
            error(&js.try_update(merged(changes, json!({"allow_msg_schedules": true})))),
            (code, text)
        );
    }
    assert_eq!(js.update_stream(json!({"allow_msg_schedules": true}))["config"]["allow_rollup_hdrs"], true);
    assert_eq!(error(&js.try_update(json!({}))), (10052, "message schedules can not be disabled"));
}

#[test]
fn a_faulty_schedule_is_refused() {
    let (_server, mut js) = start_scheduling(json!({}));
    for when in ["@at noon", "@every 999ms", "* * * * *", "0 0 0 * * 7", "0 0 0 L * *", "0 0 0 30 2 *"] {
        assert_eq!(
            error(&plan(&mut js, when, &[])),
            (10189, "message schedules pattern is invalid"),
            "{when}"
        );
    }
    assert_eq!(error(&plan(&mut js, PAST, &[("Nats-Schedule-Time-Zone", "UTC")])).0, 10189);
    for (name, value, code) in [
        ("Nats-Schedule-Time-Zone", "Mars/Olympus", 10223),
        ("Nats-Schedule-Target", "", 10190),
        ("Nats-Schedule-Target", "s.plan", 10190),
        ("Nats-Schedule-Target", "s.*", 10190),
        ("Nats-Schedule-Target", "elsewhere", 10190),
        ("Nats-Schedule-Source", "s.out", 10203),
        ("Nats-Schedule-Source", "s.plan", 10203),
        ("Nats-Schedule-Source", "s.*", 10203),
        ("Nats-Schedule-Source", "elsewhere", 10203),
        ("Nats-Schedule-TTL", "soon", 10191),
        ("Nats-Schedule-TTL", "1s", 10166),
        ("Nats-Schedule-Rollup", "all", 10192),
        ("Nats-Rollup", "all", 10192),
        ("Nats-Scheduler", "s.other", 10212),
    ] {
        assert_eq!(error(&plan(&mut js, "@daily", &[(name, value)])).0, code, "{name}: {value}");
    }
    assert_eq!(js.span(), [0, 0, 0]);
}

#[test]
fn a_delayed_message_comes_at_its_time_with_nobody_asking() {
    let (_server, mut js) = start_scheduling(json!({}));
    watch(&mut js, "all");
    let due = in_seconds(1);
    succeeded(plan(&mut js, &format!("@at {due}"), &[]));
    assert_eq!(js.next_message_on("out").text(), "body");
    assert!(jiff::Timestamp::now() >= due);
    js.await_listing("S", &[&format!("2 s.out [{FIRED_ONCE}] body")]);
}

#[test]
fn the_result_has_the_users_headers_and_those_asked_for() {
    let (_server, mut js) = start_scheduling(json!({"allow_msg_ttl": true}));
    js.put("s.out", "rolled up");
    let headers = [
        ("K", "v"),
        ("Nats-Msg-Id", "1"),
        ("Nats-Expected-Stream", "S"),
        ("Nats-TTL", "2h"),
        ("Nats-Schedule-TTL", "1h"),
        ("Nats-Schedule-Rollup", "sub"),
    ];
    succeeded(plan(&mut js, PAST, &headers));
    js.await_listing("S", &[&format!("3 s.out [K: v, {FIRED_ONCE}, Nats-TTL: 1h, Nats-Rollup: sub] body")]);
}

#[test]
fn a_source_is_sampled_or_else_the_schedule_itself_is_sent() {
    let (_server, mut js) = start_scheduling(json!({}));
    let source = [("Nats-Schedule-Source", "s.in")];
    succeeded(plan(&mut js, PAST, &source));
    let own = format!("2 s.out [{FIRED_ONCE}] body");
    js.await_listing("S", &[&own]);
    js.put("s.in", "old");
    js.put_with("s.in", &[("K", "v")], "new");
    succeeded(plan(&mut js, PAST, &source));
    js.await_listing(
        "S",
        &[&own, "3 s.in old", "4 s.in [K: v] new", &format!("6 s.out [K: v, {FIRED_ONCE}] new")],
    );
}

#[test]
fn a_repeating_schedule_stays_and_names_its_next_time() {
    for (when, more) in
        [("@every 1s", &[][..]), ("* * * * * *", &[("Nats-Schedule-Time-Zone", "Asia/Tokyo")])]
    {
        let (_server, mut js) = start_scheduling(json!({}));
        watch(&mut js, "all");
        succeeded(plan(&mut js, when, more));
        let [first, second] = [(); 2].map(|()| {
            let message = js.next_message_on("out");
            assert_eq!((message.header("Nats-Scheduler"), message.text()), (Some("s.plan"), "body"));
            message.header("Nats-Schedule-Next").unwrap().parse::<jiff::Timestamp>().unwrap()
        });
        assert!(first < second && first.subsec_nanosecond() == 0, "{first} {second}");
        assert_eq!(js.held()[..3], [1, 2, 3]);
    }
}

#[test]
fn a_schedule_is_replaced_by_the_next_on_its_subject() {
    let (_server, mut js) = start_scheduling(json!({}));
    succeeded(plan(&mut js, "@every 2h", &[]));
    succeeded(plan(&mut js, "@every 1h", &[]));
    let stored = "2 s.plan [Nats-Schedule: @every 1h, Nats-Schedule-Target: s.out, Nats-Rollup: sub] body";
    assert_eq!(js.listing("S"), [stored]);
    succeeded(plan(&mut js, PAST, &[]));
    js.await_listing("S", &[&format!("4 s.out [{FIRED_ONCE}] body")]);
}

#[test]
fn a_publish_can_cancel_a_schedule() {
    let (_server, mut js) = start_scheduling(json!({}));
    js.fill("a");
    succeeded(plan(&mut js, "@every 1h", &[]));
    let cancel = |scheduler, next| [("Nats-Scheduler", scheduler), ("Nats-Schedule-Next", next)];
    for (scheduler, next) in [("s.plan", "later"), ("s.out", "purge"), ("s.a", "purge"), ("s.*", "purge")] {
        assert_eq!(error(&js.try_put("s.out", &cancel(scheduler, next), "")).0, 10212, "{scheduler} {next}");
    }
    js.put_with("s.out", &cancel("s.plan", "purge"), "");
    js.await_listing("S", &["1 s.a x", &format!("3 s.out [{FIRED_ONCE}]")]);
}

#[test]
fn a_schedule_that_is_removed_fires_no_more() {
    let removals: [fn(&mut Session); 3] = [
        |js| js.delete(1),
        |js| assert!(js.purge(json!({"filter": "s.plan"})) == 1),
        |js| assert!(js.purge(Value::Null) > 0),
    ];
    let mut scenes = removals.map(|remove| {
        let (server, mut js) = start_scheduling(json!({}));
        succeeded(plan(&mut js, "@every 1s", &[]));
        remove(&mut js);
        let witness =
            [("Nats-Schedule", &*format!("@at {}", in_seconds(2))), ("Nats-Schedule-Target", "s.late")];
        let seq = js.put_with("s.witness", &witness, "");
        (server, js, seq)
    });
    for (_, js, seq) in &mut scenes {
        eventually(json!(*seq + 1), || js.get(json!({"last_by_subj": "s.late"}))["message"]["seq"].take());
    }
}

#[test]
fn schedules_survive_a_kill_and_a_single_one_fires_once() {
    let (mut server, mut js) = start_scheduling(json!({}));
    succeeded(plan(&mut js, &format!("@at {}", in_seconds(2)), &[]));
    let fired = format!("2 s.out [{FIRED_ONCE}] body");
    for _ in 0..2 {
        js = again(&mut server, Server::kill);
        js.await_listing("S", &[&fired]);
    }
    assert_eq!(plan(&mut js, "@every 1s", &[])["seq"], 3);
    js = again(&mut server, Server::kill);
    watch(&mut js, "new");
    assert!(js.receive("out", 2).iter().all(|message| message.text() == "body"));
}
