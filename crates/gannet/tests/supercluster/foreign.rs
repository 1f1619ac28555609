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
            let flags = format!("feature_flags {{ js_ack_fc_v2: {} }}", domain == "new");
            let config = format!("{ACCOUNTS}\njetstream {{ domain: {domain} }}\n{flags}");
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

        acks_stay_on_their_side(&old, &new);

        // MQTT's messages cross, and its records of clients do not.
        let (mut watcher, mut publisher) = (new[0].client(), old[0].client());
        watcher.subscribe("$MQTT.>", "mqtt");
        wait_for_link(&mut watcher, &mut publisher);
        for subject in ["$MQTT.sess.a", "$MQTT.qos2.in.a.1", "$MQTT.out.pubrel.a", "$MQTT.msgs.a"] {
            publisher.publish(subject, "");
        }
        let crossed = delivered(&mut publisher, &mut watcher);
        assert_eq!(Vec::from_iter(crossed.iter().map(|message| &*message.subject)), ["$MQTT.msgs.a"]);

        let created = persist(&mut new[1].client(), "$JS.old.API.STREAM.CREATE.T", &[], br#"{"name":"T"}"#);
        assert_eq!(created["cluster"]["name"], "O", "{created}");

        // A client cannot name another account.
        let mut stranger = RawClient::connect_with(new[0].addr(), json!({"user": "b", "pass": "b"}));
        let forged = [("Nats-Request-Info", r#"{"acc":"A"}"#)];
        assert_eq!(code(&persist(&mut stranger, "$JS.old.API.STREAM.INFO.S", &forged, b"")), 10059);
    });
}

/// Each side has the work queue `Q` with two messages, and acknowledges another of them.
fn acks_stay_on_their_side(old: &Site, new: &Site) {
    for (site, subject) in [(old, "q.old"), (new, "q.new")] {
        let queue = json!({"name": "Q", "subjects": [subject], "retention": "workqueue", "num_replicas": 1});
        create_stream(&site[0], queue);
        let consumer = json!({"stream_name": "Q", "config": {"durable_name": "C", "ack_policy": "explicit"}});
        must(&site[0], "CONSUMER.CREATE.Q.C", consumer);
        (0..2).for_each(|_| _ = succeeded(persist(&mut site[0].client(), subject, &[], b"")));
    }
    let pull = |site: &Site| [(); 2].map(|()| site[0].client().request("$JS.API.CONSUMER.MSG.NEXT.Q.C", ""));
    let ([first, _], [_, second]) = (pull(old), pull(new));
    for (near, far, message) in [(old, new, first), (new, old, second)] {
        let mut client = near[0].client();
        far.iter().for_each(|server| wait_for_link(&mut client, &mut server.client()));
        assert_eq!(client.request(message.reply.as_ref().unwrap(), "").status(), None);
        far.iter().for_each(|server| _ = delivered(&mut client, &mut server.client()));
    }
    for (site, left) in [(old, 2), (new, 1)] {
        wait_until("one message in the queue", || {
            let state = must(&site[0], "STREAM.INFO.Q", Value::Null)["state"].take();
            state["messages"] == 1 && state["first_seq"] == left
        });
    }
    assert!(!new[0].log().contains("shares its ack subjects"));
}

fn mirror_from(site: &Site, domain: &str) {
    let mirror = json!({"name": "S", "external": {"api": format!("$JS.{domain}.API")}});
    must(&site[0], "STREAM.CREATE.M", json!({"name": "M", "mirror": mirror}));
    succeeded(persist(&mut site[0].client(), domain, &[], domain.as_bytes()));
    wait_until("the mirror", || must(&site[0], "STREAM.INFO.M", Value::Null)["state"]["messages"] == 5);
}
