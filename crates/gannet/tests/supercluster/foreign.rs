//! Another JetStream behind a gateway: nats-server's, or that of gannets with another domain.

use gannet_testkit::links::{Plan, Site, delivered, pairings, wait_for_link};
use gannet_testkit::{RawClient, Server, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const ACCOUNTS: &str = "no_auth_user: a, accounts {
    A { users: [{ user: a, password: a }], jetstream: enabled }
    B { users: [{ user: b, password: b }], jetstream: enabled }
    $SYS { users: [{ user: sys, password: pw }] } }";

/// The answer, once it is known that no second follows.
#[track_caller]
fn only_answer(
    client: &mut RawClient,
    far: &Server,
    subject: &str,
    payload: &str,
) -> gannet_testkit::Message {
    let inbox = client.new_inbox();
    client.publish_with(subject, Some(&inbox), &[], payload);
    let answer = client.next_message_on(&inbox);
    // The far side has then had the request for as long as it takes to answer a later one.
    ask(far, "INFO", Value::Null);
    let others = delivered(&mut far.client(), client);
    assert!(others.is_empty(), "{subject}: {others:?}");
    answer
}

#[test]
fn each_side_keeps_its_streams_and_reaches_the_others_by_domain() {
    pairings(env!("CARGO_BIN_EXE_gannet"), |ours, theirs| {
        if !ours.is_gannet() {
            return;
        }
        let plan = |name, kind: &gannet_testkit::links::Kind, domain| {
            let config = format!("{ACCOUNTS}\njetstream {{ domain: {domain} }}");
            Plan::new(name, kind.server(&config).jetstream().monitoring()).servers(2).gateway("")
        };
        let old = plan("O", theirs, "old").start();
        let new = plan("N", ours, "new").gateway_to("O", old.plan.gateway_urls(), "").start();
        for (near, far) in old.iter().zip(new.iter()) {
            wait_for_link(&mut near.client(), &mut far.client());
            [near, far].into_iter().for_each(wait_until_healthy);
        }
        let sides = [(&old, &new, "old", "new"), (&new, &old, "new", "old")];
        for (site, _, domain, _) in sides {
            let bucket = json!({"name": "KV_B", "subjects": ["$KV.B.>"], "num_replicas": 2});
            create_stream(&site[0], bucket);
            create_stream(&site[0], json!({"subjects": [domain], "num_replicas": 2, "allow_direct": true}));
            create_consumer(&site[0], json!({"ack_policy": "none"}));
            (0..4)
                .for_each(|_| _ = succeeded(persist(&mut site[1].client(), domain, &[], domain.as_bytes())));
        }
        for (near, far, own, other) in sides {
            let mut client = near[1].client();
            for (prefix, domain) in [("$JS.API".to_owned(), own), (format!("$JS.{other}.API"), other)] {
                let get = format!("{prefix}.DIRECT.GET.S");
                wait_until("the domain", || {
                    client
                        .try_request(&get, &[], r#"{"seq":1}"#)
                        .is_some_and(|reply| reply.status().is_none())
                });
                let mut ask = |subject: &str, payload| only_answer(&mut client, &far[0], subject, payload);
                assert_eq!(ask(&get, r#"{"seq":1}"#).text(), domain);
                assert_eq!(ask(&format!("{prefix}.INFO"), "").json()["domain"], domain);
                assert_eq!(
                    ask(&format!("{prefix}.STREAM.INFO.S"), "").json()["config"]["subjects"][0],
                    domain
                );
                assert_eq!(ask(&format!("{prefix}.CONSUMER.MSG.NEXT.S.C"), "").text(), domain);
                let key = if domain == own { "$KV.B.key".to_owned() } else { format!("{prefix}.$KV.B.key") };
                assert_eq!(ask(&key, "").json()["domain"], domain);
            }
            mirror_from(near, other);
        }
        for (site, ..) in sides {
            assert_eq!(must(&site[0], "STREAM.INFO.KV_B", Value::Null)["state"]["messages"], 2);
            assert_eq!(site[0].get("/jsz").json()["meta_cluster"]["cluster_size"], 2);
        }

        let created = persist(&mut new[1].client(), "$JS.old.API.STREAM.CREATE.T", &[], br#"{"name":"T"}"#);
        assert_eq!(created["cluster"]["name"], "O", "{created}");

        // A client cannot name another account.
        let mut stranger = RawClient::connect_with(new[0].addr(), json!({"user": "b", "pass": "b"}));
        let forged = [("Nats-Request-Info", r#"{"acc":"A"}"#)];
        assert_eq!(code(&persist(&mut stranger, "$JS.old.API.STREAM.INFO.S", &forged, b"")), 10059);
    });
}

fn mirror_from(site: &Site, domain: &str) {
    let mirror = json!({"name": "S", "external": {"api": format!("$JS.{domain}.API")}});
    must(&site[0], "STREAM.CREATE.M", json!({"name": "M", "mirror": mirror}));
    succeeded(persist(&mut site[0].client(), domain, &[], domain.as_bytes()));
    wait_until("the mirror", || must(&site[0], "STREAM.INFO.M", Value::Null)["state"]["messages"] == 5);
}
