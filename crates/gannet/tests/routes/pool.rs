//! Several connections to one peer: `pool_size` and `accounts`.

use gannet_testkit::links::{Cable, Way, delivered, wait_for_link};
use gannet_testkit::{RawClient, Server, wait_until};
use serde_json::{Value, json};

use crate::reference::both_orders;
use crate::{block, gannet};

const NAMES: [&str; 7] = ["A", "B", "C", "D", "E", "F", "SYS"];

fn config(seeds: &[&Server], keys: &str) -> String {
    let accounts =
        NAMES.map(|name| format!("{name} {{ users: [{{ user: {name}, password: p }}] }}")).join("\n");
    format!("accounts {{ {accounts} }}\nsystem_account: SYS\n{}\n", block(seeds, &format!("name: C, {keys}")))
}

fn client(server: &Server, account: &str) -> RawClient {
    RawClient::connect_with(server.addr(), json!({ "user": account, "pass": "p" }))
}

fn routes(server: &Server) -> Vec<Value> {
    server.get("/routez").json()["routes"].as_array().unwrap().clone()
}

#[track_caller]
fn expect_each_account_to_cross_once(one: &Server, other: &Server) {
    for (from, to) in [(one, other), (other, one)] {
        for name in NAMES {
            let (mut publisher, mut subscriber) = (client(from, name), client(to, name));
            subscriber.subscribe("news", "1");
            wait_for_link(&mut publisher, &mut subscriber);
            publisher.publish("news", name);
            let got = delivered(&mut publisher, &mut subscriber);
            assert_eq!(got.iter().map(|message| message.text()).collect::<Vec<_>>(), [name]);
        }
    }
}

#[test]
fn two_servers_have_the_connections_that_either_wants_unless_one_wants_no_pool() {
    for (first, second, count) in [
        ("", "", 1),
        ("pool_size: 2, compression: on", "pool_size: 3", 4),
        ("pool_size: 2, accounts: [A, SYS]", "accounts: [B, A, UNKNOWN]", 6),
        ("accounts: [A]", "", 2),
        ("pool_size: -1", "pool_size: 3, accounts: [A]", 1),
        ("pool_size: 3", "pool_size: -1", 1),
    ] {
        let seed = gannet(&config(&[], first)).monitoring().start();
        let caller = gannet(&config(&[&seed], second)).monitoring().start();
        expect_each_account_to_cross_once(&seed, &caller);
        wait_until("all connections", || [&seed, &caller].map(|end| routes(end).len()) == [count; 2]);
        assert!(!(seed.log() + &caller.log()).contains("[ERR]"));
    }
}

#[test]
fn accounts_are_spread_and_a_pinned_one_travels_alone() {
    let seed = gannet(&config(&[], "pool_size: 2, accounts: [A]")).monitoring().start();
    let caller = gannet(&config(&[&seed], "")).start();
    for (name, size) in
        [("A", 900_000), ("B", 50_000), ("C", 50_000), ("D", 50_000), ("E", 50_000), ("F", 50_000)]
    {
        let (mut publisher, mut subscriber) = (client(&seed, name), client(&caller, name));
        subscriber.subscribe("news", "1");
        wait_for_link(&mut publisher, &mut subscriber);
        publisher.publish("news", vec![0; size]);
        assert_eq!(delivered(&mut publisher, &mut subscriber).len(), 1);
    }
    let load = |route: &Value| {
        (route["account"].as_str().map(String::from), route["out_bytes"].as_u64().unwrap() / 50_000)
    };
    let loads: Vec<_> = routes(&seed).iter().map(load).collect();
    let [(system, 0), (None, first @ 1..), (None, second @ 1..), (pinned, 18)] = &loads[..] else {
        panic!("{loads:?}")
    };
    assert_eq!((system.as_deref(), first + second, pinned.as_deref()), (Some("SYS"), 5, Some("A")));
}

#[test]
fn a_connection_that_overflows_is_made_again_and_the_others_stay() {
    let seed = gannet(&(config(&[], "accounts: [A]") + "max_pending: 2MB")).monitoring().start();
    let cable = Cable::to(seed.route_addr());
    let caller = gannet(&config(&[], &format!("routes: ['{}']", cable.url()))).start();
    let (mut publisher, mut subscriber) = (client(&seed, "A"), client(&caller, "A"));
    subscriber.subscribe("flood", "1");
    wait_for_link(&mut publisher, &mut subscriber);
    let before = routes(&seed);
    cable.stall_one(Way::Back);
    wait_until("the overflow", || {
        (0..16).for_each(|_| publisher.publish("flood", [0; 64 << 10]));
        seed.log().contains("MaxPending of 2097152 Exceeded")
    });
    drop(subscriber);
    cable.restore();
    expect_each_account_to_cross_once(&seed, &caller);
    let after = routes(&seed);
    assert_eq!([0, 1].map(|place| before[place]["rid"] == after[place]["rid"]), [true, false]);
}

#[test]
fn a_server_with_jetstream_has_no_pool() {
    let seed = gannet(&(config(&[], "pool_size: 3") + "server_name: seed")).jetstream().monitoring().start();
    let caller = gannet(&config(&[&seed], "pool_size: 2")).monitoring().start();
    expect_each_account_to_cross_once(&seed, &caller);
    assert_eq!([&seed, &caller].map(|end| routes(end).len()), [1, 1]);
}

#[test]
fn the_pool_follows_a_reload_and_goes_with_its_peer() {
    let mut seed = gannet(&config(&[], "pool_size: 3")).monitoring().start();
    let mut caller = gannet(&config(&[&seed], "")).monitoring().start();
    wait_until("the pool", || routes(&seed).len() == 4);
    seed.reload(&config(&[], "accounts: [B]"));
    wait_until("the new pool", || routes(&caller).iter().any(|route| route["account"] == "B"));
    expect_each_account_to_cross_once(&seed, &caller);
    assert_eq!([&seed, &caller].map(|end| routes(end).len()), [2, 2]);
    caller.stop();
    wait_until("no route", || routes(&seed).is_empty());
}

#[test]
fn with_nats_server_one_connection_carries_every_account() {
    for (first, second) in both_orders() {
        let keys = "pool_size: 2, accounts: [A], compression: on";
        let seed = first(&config(&[], keys)).monitoring().start();
        let caller = second(&config(&[&seed], keys)).start();
        expect_each_account_to_cross_once(&seed, &caller);
        wait_until("one route", || routes(&seed).len() == 1);
    }
}
