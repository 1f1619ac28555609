//! Gateways in the routes and the requests, and the system account across them.

use std::collections::BTreeSet;

use gannet_testkit::links::{Plan, pairings, supercluster, wait_for_interest, wait_for_link};
use gannet_testkit::{wait_for, wait_until};
use serde_json::json;

use crate::cluster::{limited, try_log_in};
use crate::leaves::plan;
use crate::{BINARY, ask, assert_has, each, get, get_when, log_in};

#[test]
fn a_server_lists_its_gateways_and_what_they_want() {
    pairings(BINARY, |a, b| {
        let [east, west] = supercluster([plan(a, "E"), plan(b, "W").servers(2)]);
        let (mut ada, mut amy) = (log_in(&east[0], "ada"), log_in(&west[0], "amy"));
        wait_for_link(&mut ada, &mut amy);
        amy.send("SUB orders.* workers 1\r\n");
        let path = "/gatewayz?gw_name=W&acc_name=A&subs=detail";
        let gatewayz = get_when(&east[0], path, |it| {
            let queues = &it["outbound_gateways"]["W"]["accounts"][0]["num_queue_subs"];
            *queues == 1 && it["inbound_gateways"]["W"][1]["accounts"].is_array()
        });
        assert_has(&gatewayz, json!({ "name": "E", "port": east.plan.gateway_addr(0).port() }));
        let outbound = &gatewayz["outbound_gateways"]["W"];
        assert_eq!(
            (&outbound["configured"], &outbound["connection"]["kind"]),
            (&json!(true), &json!("Gateway"))
        );
        assert_eq!(each(&outbound["accounts"], "name"), json!(["A"]));
        assert_eq!(outbound["accounts"][0]["interest_mode"], "Interest-Only");
        let details = outbound["accounts"][0]["subscriptions_list_detail"].as_array().unwrap();
        assert!(
            details.iter().any(|it| it["subject"] == "orders.*" && it["qgroup"] == "workers"),
            "{outbound}"
        );
        assert_eq!(each(&gatewayz["inbound_gateways"]["W"][0]["accounts"], "name"), json!(["A"]));
        assert!(get(&east[0], "/gatewayz")["outbound_gateways"]["W"]["accounts"].is_null());
        assert_eq!(get(&east[0], "/gatewayz?gw_name=Z")["inbound_gateways"], json!({}));

        wait_for_interest(&mut ada, &mut amy);
        ada.publish("orders.new", vec![b'x'; 500_000]);
        amy.next_message_on("1");
        let mut admin = log_in(&east[0], "admin");
        let stats = ask(&mut admin, "STATSZ", json!({}))["statsz"]["gateways"][0].take();
        assert_has(
            &stats,
            json!({ "name": "W", "inbound_connections": 2, "gwid": outbound["connection"]["cid"] }),
        );
        assert!(stats["sent"]["bytes"].as_u64() >= Some(500_000), "{stats}");
        let asked =
            ask(&mut admin, "GATEWAYZ", json!({ "name": "W", "account_name": "A", "subscriptions": true }));
        let subjects = &asked["data"]["outbound_gateways"]["W"]["accounts"][0]["subscriptions_list"];
        assert!(subjects.as_array().unwrap().contains(&json!("orders.*")), "{asked}");
        let varz = get(&east[0], "/varz");
        assert_eq!(each(&varz["gateway"]["gateways"], "name"), json!(["W"]));
        assert!(varz["out_bytes"].as_u64() >= Some(500_000) && varz["cluster"]["name"] == "E", "{varz}");
    });
}

#[test]
fn every_server_of_a_supercluster_is_counted_and_answers() {
    pairings(BINARY, |a, b| {
        let [east, mut west] = supercluster([plan(a, "E").servers(2), plan(b, "W").servers(2)]);
        let mut admins: Vec<_> =
            east.iter().chain(west.iter()).map(|server| log_in(server, "admin")).collect();
        let active = |admin: &mut _| ask(admin, "STATSZ", json!({}))["statsz"]["active_servers"].take();
        admins.iter_mut().for_each(|admin| wait_until("four servers", || active(admin) == 4));
        let admin = &mut admins[0];
        let mut answers = |filter: &str, count| {
            let inbox = admin.new_inbox();
            admin.publish_with("$SYS.REQ.SERVER.PING", Some(&inbox), &[], filter);
            let name =
                |_| admin.next_message_on(&inbox).json()["server"]["name"].as_str().unwrap().to_owned();
            Vec::from_iter((0..count).map(name).collect::<BTreeSet<_>>())
        };
        assert_eq!(answers("", 4), ["E0", "E1", "W0", "W1"]);
        assert_eq!(answers(r#"{"cluster":"W"}"#, 2), ["W0", "W1"]);
        if a.is_gannet() && b.is_gannet() {
            west[1].stop();
            wait_until("three servers", || active(admin) == 3);
            west[0].kill();
            wait_until("two servers", || active(admin) == 2);
        }
    });
}

#[test]
fn an_accounts_limit_counts_the_clients_of_other_clusters() {
    pairings(BINARY, |a, b| {
        let [east, west] =
            supercluster([("E", a), ("W", b)].map(|(name, kind)| Plan::new(name, kind.server(&limited()))));
        let mut admin = log_in(&west[0], "admin");
        admin.subscribe("$SYS.SERVER.ACCOUNT.A.CONNS", "1");
        wait_for_link(&mut admin, &mut log_in(&east[0], "admin"));
        let [ada, _amy] = ["ada", "amy"].map(|user| log_in(&east[0], user));
        while admin.next_message_on("1").json()["conns"] != 2 {}
        wait_until("a refusal", || try_log_in(&west[0]).is_none());
        drop(ada);
        wait_for("a free place", || try_log_in(&west[0]));
    });
}
