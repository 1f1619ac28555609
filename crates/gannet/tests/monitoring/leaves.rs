//! Leaf nodes in the routes, the requests and the events.

use gannet_testkit::links::{Kind, Plan, Site, pairings, wait_for_interest, wait_for_link};
use gannet_testkit::{RawClient, wait_until};
use serde_json::json;

use crate::{ACCOUNTS, BINARY, ask, assert_has, each, get, get_when, log_in};

pub fn plan(kind: &Kind, name: &str) -> Plan {
    Plan::new(name, kind.server(&format!("{ACCOUNTS} system_account: '$SYS'")).monitoring())
}

/// With a remote that logs in as `user`, for its own `account`.
pub fn dialling(leaf: Plan, hub: &Site, user: &str, account: &str) -> Plan {
    let url = format!("nats://{user}:pw-{user}@{}", hub.plan.leaf_addr(0));
    leaf.remote([url], &format!("account: '{account}'"))
}

#[test]
fn both_ends_list_a_link_with_its_traffic_and_its_subscriptions() {
    pairings(BINARY, |a, b| {
        let hub = plan(a, "H").hub("").start();
        let leaf = dialling(dialling(plan(b, "L"), &hub, "ada", "B"), &hub, "bob", "A").start();
        get_when(&hub[0], "/varz", |varz| varz["leafnodes"] == 2);
        let (mut ada, mut bob) = (log_in(&hub[0], "amy"), log_in(&leaf[0], "bob"));
        wait_for_link(&mut ada, &mut bob);
        bob.subscribe("orders.*", "1");
        wait_for_interest(&mut ada, &mut bob);
        let link = || get(&hub[0], "/leafz?acc=A&subs=1")["leafs"][0].take();
        let before = link();
        assert_has(&before, json!({ "name": "L0", "account": "A", "is_spoke": false, "ip": "127.0.0.1" }));
        assert!(before["subscriptions_list"].as_array().unwrap().contains(&json!("orders.*")), "{before}");
        ada.publish("orders.new", [b'x'; 5000]);
        bob.next_message_on("1");
        wait_until("the bytes", || link()["out_bytes"].as_u64() >= Some(5000));
        let leafz =
            get_when(&leaf[0], "/leafz?acc=B", |it| it["leafs"][0]["in_bytes"].as_u64() >= Some(5000));
        assert_eq!(leafz["leafnodes"], 1);
        assert_has(&leafz["leafs"][0], json!({ "name": "H0", "is_spoke": true, "subscriptions_list": null }));
        assert_eq!(get(&hub[0], "/leafz?acc=Z")["leafs"], json!([]));

        let connz = get(&hub[0], &format!("/connz?auth=1&subs=1&cid={}", before["id"]));
        let expected = json!({ "kind": "Leafnode", "type": null, "account": "A", "authorized_user": "ada" });
        assert_has(&connz["connections"][0], expected);
        assert_has(&get(&hub[0], "/varz"), json!({ "connections": 1, "total_connections": 1 }));
        let account = get(&hub[0], "/accountz?acc=A");
        assert_has(&account["account_detail"], json!({ "leafnode_connections": 1, "client_connections": 1 }));

        let mut admin = log_in(&hub[0], "admin");
        assert_eq!(ask(&mut admin, "LEAFZ", json!({}))["data"]["leafnodes"], 2);
        let of_b = admin.request("$SYS.REQ.ACCOUNT.B.LEAFZ", r#"{"account":"A"}"#).json();
        assert_eq!(each(&of_b["data"]["leafs"], "account"), json!(["B"]));
        let traffic = admin.request("$SYS.REQ.ACCOUNT.A.STATZ", "").json()["data"]["account_statz"][0].take();
        assert_has(&traffic, json!({ "conns": 1, "leafnodes": 1, "total_conns": 2 }));
        assert!(traffic["sent"]["leafs"]["bytes"].as_u64() >= Some(5000), "{traffic}");
        assert_eq!(admin.request("$SYS.REQ.ACCOUNT.A.CONNS", "").json()["leafnodes"], 1);
        for server in [&hub[0], &leaf[0]] {
            let paths = ["/varz", "/leafz?subs=1", "/connz?auth=1&state=all"];
            assert!(paths.iter().all(|path| !server.get(path).body.contains("pw-")));
        }
    });
}

#[test]
fn a_leaf_is_announced_kicked_and_remembered() {
    pairings(BINARY, |a, b| {
        let hub = plan(a, "H").hub("").gateway("").start();
        let mut admin = log_in(&hub[0], "admin");
        for event in ["CONNECT", "DISCONNECT", "LEAFNODE.CONNECT", "SERVER.CONNS"] {
            admin.subscribe(&format!("$SYS.ACCOUNT.A.{event}"), event);
        }
        admin.flush();
        let _leaf = dialling(plan(b, "L"), &hub, "ada", "A").start();
        let client = admin.next_message_on("CONNECT").json()["client"].take();
        assert_has(&client, json!({ "kind": "Leafnode", "acc": "A", "user": "ada", "client_type": null }));
        assert_eq!(admin.next_message_on("LEAFNODE.CONNECT").json()["acc"], "A");
        while admin.next_message_on("SERVER.CONNS").json()["leafnodes"] != 1 {}
        get_when(&hub[0], "/varz", |varz| varz["leafnodes"] == 1);

        assert!(ask(&mut admin, "KICK", json!({ "cid": client["id"] }))["error"].is_null());
        let gone = admin.next_message_on("DISCONNECT").json();
        assert_eq!((&gone["reason"], &gone["client"]["id"]), (&json!("Kicked"), &client["id"]));
        let path = format!("/connz?state=closed&cid={}", client["id"]);
        let closed = get_when(&hub[0], &path, |connz| connz["num_connections"] == 1);
        assert_has(&closed["connections"][0], json!({ "kind": "Leafnode", "reason": "Kicked" }));
        assert_ne!(admin.next_message_on("CONNECT").json()["client"]["id"], client["id"]);
    });
}

#[test]
fn a_refused_leaf_is_an_event_on_the_hub_and_fails_its_own_probe() {
    pairings(BINARY, |a, b| {
        let hub = plan(a, "H").hub("").start();
        let mut admin = log_in(&hub[0], "admin");
        admin.subscribe("$SYS.SERVER.*.CLIENT.AUTH.ERR", "1");
        admin.flush();
        let mut leaf = dialling(plan(b, "L"), &hub, "eve", "A").start();
        let event = admin.next_message_on("1").json();
        assert_has(&event["client"], json!({ "kind": "Leafnode", "user": "eve" }));
        assert_eq!(event["reason"], "Authentication Failure");

        let probe = "/healthz?leaf-remotes-connected=1";
        wait_until("an unhealthy leaf", || {
            let (plain, detailed) = (leaf[0].get(probe), leaf[0].get(&format!("{probe}&details=1")));
            assert!(!plain.body.contains("pw-"), "{}", plain.body);
            let error = plain.json()["error"].take();
            plain.status == 503
                && error.as_str().unwrap().starts_with("leafnode remote for account \"A\"")
                && plain.json()["status"] == "unavailable"
                && detailed.json()["errors"] == json!([{ "type": "CONNECTION", "error": error }])
        });
        get(&leaf[0], "/healthz");
        leaf.reload(|plan| dialling(plan.without_remotes(), &hub, "ada", "A"));
        wait_until("a healthy leaf", || leaf[0].get(probe).status == 200);
    });
}

#[test]
fn a_leaf_in_the_system_account_is_an_active_server_until_it_stops() {
    pairings(BINARY, |a, b| {
        let hub = plan(a, "H").hub("").start();
        let mut leaf = plan(b, "L").leafnodes("isolate: false").start();
        leaf.reload(|plan| dialling(plan, &hub, "admin", "$SYS"));
        let active =
            |admin: &mut RawClient| ask(admin, "STATSZ", json!({}))["statsz"]["active_servers"].take();
        let mut admins = [&hub[0], &leaf[0]].map(|server| log_in(server, "admin"));
        admins.iter_mut().for_each(|admin| wait_until("both servers", || active(admin) == 2));
        leaf[0].stop();
        // nats-server may close the link before it has said that it stops.
        if a.is_gannet() {
            wait_until("one server", || active(&mut admins[0]) == 1);
        }
    });
}

#[test]
fn an_accounts_limit_on_leaves_holds_across_a_cluster() {
    pairings(BINARY, |a, b| {
        let config = ACCOUNTS.replace("A { ", "A { limits { max_leafnodes: 1 }, ");
        let hub = Plan::new("H", a.server(&config).monitoring()).servers(2).hub("no_advertise: true").start();
        let mut admin = log_in(&hub[1], "admin");
        admin.subscribe("$SYS.SERVER.ACCOUNT.A.CONNS", "1");
        wait_for_link(&mut admin, &mut log_in(&hub[0], "admin"));
        let first = dialling(plan(b, "L"), &hub, "ada", "A").start();
        while admin.next_message_on("1").json()["leafnodes"] != 1 {}
        let url = format!("nats://ada:pw-ada@{}", hub.plan.leaf_addr(1));
        let _second = plan(b, "M").remote([url], "").start();
        hub[1].wait_for_log("account active connections exceeded");
        drop(first);
        get_when(&hub[1], "/leafz", |leafz| leafz["leafnodes"] == 1);
    });
}
