//! Accounts in the file, which a reload changes.

use crate::support::*;

const ON: &str = "jetstream: enabled";

#[test]
fn an_account_that_a_reload_adds_has_jetstream_from_its_first_request() {
    let mut server = builder(&accounts(&[("A", ON)])).start();
    server.reload(&accounts(&[("A", ON), ("B", ON), ("C", "")]));
    let mut b = Session::login(&server, "b");
    b.create("S", json!({}));
    assert_eq!(b.put("s.a", "x"), 1);
    assert_refused(&Session::login(&server, "a").call("STREAM.INFO.S", Value::Null), NO_STREAM, &[]);
    assert_refused(
        &Session::login(&server, "c").call("INFO", Value::Null),
        NOT_FOR_ACCOUNT,
        &["'C'", "jetstream block"],
    );
    assert_eq!(server.get("/jsz").json()["accounts"], 2);
}

/// nats-server forgets a memory stream here.
#[test]
fn streams_wait_unserved_while_their_account_has_no_jetstream() {
    let mut server = builder(&accounts(&[("A", ON), ("B", ON)])).start();
    let [mut a, mut b] = ["a", "b"].map(|user| Session::login(&server, user));
    a.create("S", json!({"allow_direct": true}));
    a.create("M", json!({"storage": "memory"}));
    b.create("S", json!({}));
    a.consumer("S", "C", json!({}));
    assert_eq!([a.put("s.a", "one"), a.put("s.a", "two"), a.put("m.a", "kept")], [1, 2, 1]);
    let first = a.request("$JS.API.CONSUMER.MSG.NEXT.S.C", "");
    a.request(first.reply.as_ref().unwrap(), "+ACK");
    let before = a.account_info();

    server.reload(&accounts(&[("A", ""), ("B", ON)]));
    assert_refused(&a.call("STREAM.INFO.S", Value::Null), NOT_FOR_ACCOUNT, &[]);
    assert_refused(&a.call("STREAM.DELETE.S", Value::Null), NOT_FOR_ACCOUNT, &[]);
    for subject in
        ["s.a", "m.a", "$JS.API.CONSUMER.MSG.NEXT.S.C", "$JS.API.DIRECT.GET.S.s.a", &first.reply.unwrap()]
    {
        assert!(!a.is_heard_on(subject), "{subject}");
    }
    assert_eq!(b.put("s.a", "x"), 1);
    server.wait_for_log("keeps stream 'A > M' but cannot serve it");
    assert_eq!(server.get("/healthz").status, 200);

    server.reload(&accounts(&[("A", ON), ("B", ON)]));
    let after = a.account_info();
    for figure in ["storage", "memory", "streams", "consumers"] {
        assert_eq!(after[figure], before[figure], "{figure}");
    }
    assert_eq!(a.request("$JS.API.CONSUMER.MSG.NEXT.S.C", "").text(), "two");
    assert_eq!([a.put("s.a", ""), a.put("m.a", "")], [3, 2]);
}

#[test]
fn a_removed_accounts_streams_outlast_a_restart_and_come_back_with_it() {
    let mut server = builder(&accounts(&[("A", ON), ("B", ON)])).start();
    let mut a = Session::login(&server, "a");
    a.create("S", json!({}));
    a.put("s.a", "x");
    server.reload(&accounts(&[("B", ON)]));
    server.restart_on_new_port();
    server.reload(&accounts(&[("A", ON), ("B", ON)]));
    assert_eq!(Session::login(&server, "a").put("s.a", "x"), 2);
}

#[test]
fn a_removed_accounts_streams_can_be_purged() {
    let mut server = builder(&accounts(&[("A", ON), ("B", ON)])).start();
    Session::login(&server, "a").create("S", json!({}));
    server.reload(&accounts(&[("B", ON)]));
    Session::login(&server, "sys").ok("ACCOUNT.PURGE.A", Value::Null);
    server.reload(&accounts(&[("A", ON), ("B", ON)]));
    assert_eq!(Session::login(&server, "a").account_info()["streams"], 0);
}

#[test]
fn changed_limits_hold_at_once_and_remove_nothing() {
    let limits = |keys: &str| accounts(&[("A", &format!("jetstream {{ {keys} }}"))]);
    let mut server = builder(&limits("max_file: 35000, max_streams: 1, max_consumers: 1")).start();
    let mut a = Session::login(&server, "a");
    a.create("S", json!({}));
    a.consumer("S", "C", json!({}));
    assert_eq!(a.fill("s.a").0, 3);
    assert_refused(&a.try_create("T", json!({})), TOO_MANY_STREAMS, &["max_streams=1"]);
    assert_refused(&a.try_consumer("S", "D", json!({})), TOO_MANY_CONSUMERS, &["max_consumers=1"]);

    server.reload(&limits("max_file: 55000, max_streams: 2, max_consumers: 2, max_ack_pending: 7"));
    assert_eq!(a.fill("s.a").0, 2);
    assert_refused(
        &a.try_create("T", json!({"max_consumers": 3})),
        TOO_MANY_CONSUMERS,
        &["max_consumers=2, present 3"],
    );
    a.create("T", json!({}));
    assert_eq!(a.consumer("S", "D", json!({}))["config"]["max_ack_pending"], 7);

    server.reload(&limits("max_file: 15000, max_streams: 1"));
    assert_refused(&a.request("s.a", "x"), ACCOUNT_FULL, &["max_file=15000", "raise max_file"]);
    assert_eq!((a.messages_in("S"), &a.account_info()["streams"]), (5, &json!(2)));
    succeeded(a.try_update("S", json!({"max_msgs": 1})).json());
    assert_eq!(a.put("s.a", "x"), 6);
}

#[test]
fn the_global_account_loses_jetstream_at_the_first_start_with_other_accounts() {
    let global = "authorization { users: [{ user: g, password: pw }] }\n";
    let mut server = builder(&(global.to_owned() + &accounts(&[]))).start();
    Session::login(&server, "g").create("S", json!({}));
    server.reload(&(global.to_owned() + &accounts(&[("A", ON)])));
    assert_eq!(Session::login(&server, "g").put("s.a", "x"), 1);
    server.restart_on_new_port();
    assert_refused(&Session::login(&server, "g").call("INFO", Value::Null), NOT_FOR_ACCOUNT, &[]);
    server.reload(&(global.to_owned() + &accounts(&[])));
    assert_eq!(Session::login(&server, "g").put("s.a", "x"), 2);
}

#[test]
fn nothing_acknowledged_is_lost_while_jetstream_comes_and_goes_under_load() {
    let mut server = builder(&accounts(&[("A", ON)])).start();
    let mut a = Session::login(&server, "a");
    a.create("S", json!({}));
    let (inbox, mut acknowledged) = (a.new_inbox(), Vec::new());
    for round in 0..8 {
        (0..300).for_each(|count| a.publish_with("s.a", Some(&inbox), &[], format!("{round}.{count}")));
        server.reload(&accounts(&[("A", if round % 2 == 0 { "" } else { ON })]));
        let answers = (0..300).map(|_| a.next_message_on(&inbox)).filter(|ack| ack.status().is_none());
        acknowledged.extend(answers.filter_map(|ack| ack.json()["seq"].as_u64().filter(|&seq| seq > 0)));
    }
    assert!(
        !acknowledged.is_empty() && acknowledged.is_sorted_by(|one, next| one < next),
        "{acknowledged:?}"
    );
    let state = a.ok("STREAM.INFO.S", Value::Null)["state"].take();
    assert!(state["messages"].as_u64() >= acknowledged.last().copied(), "{state}");
    assert_eq!(a.account_info()["storage"], state["bytes"]);
}
