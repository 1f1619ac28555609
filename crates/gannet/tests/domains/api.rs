//! The API, key-value and consumers of one domain, from another.

use async_nats::jetstream;
use futures_util::StreamExt;

use crate::support::*;

/// Uses a bucket and both kinds of consumer as applications do.
fn use_jetstream(server: &Server, domain: Option<&str>, bucket: &str) {
    let work = async {
        let client = async_nats::connect(server.url()).await.unwrap();
        let js = domain
            .map_or_else(|| jetstream::new(client.clone()), |it| jetstream::with_domain(client.clone(), it));
        let store =
            js.create_key_value(jetstream::kv::Config { bucket: bucket.into(), ..Default::default() });
        let store = store.await.unwrap();
        assert_eq!(store.put("key", "one".into()).await.unwrap(), 1);
        assert_eq!(store.get("key").await.unwrap().unwrap(), "one");
        let entry = store.watch_with_history("key").await.unwrap().next().await.unwrap().unwrap();
        assert_eq!((&*entry.key, &*entry.value), ("key", &b"one"[..]));

        let config =
            jetstream::consumer::pull::Config { durable_name: Some("C".into()), ..Default::default() };
        let mut consumer = js.create_consumer_on_stream(config, format!("KV_{bucket}")).await.unwrap();
        let pulled =
            consumer.fetch().max_messages(1).messages().await.unwrap().next().await.unwrap().unwrap();
        assert_eq!(pulled.subject.as_str(), format!("$KV.{bucket}.key"));
        pulled.double_ack().await.unwrap();
        assert_eq!(consumer.info().await.unwrap().ack_floor.stream_sequence, 1);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(gannet_testkit::PATIENCE, work).await }).unwrap();
}

/// The domains of all that answer a request. A marker from each of the other clients closes the count.
fn answers(client: &mut RawClient, other: &mut RawClient, subject: &str) -> Vec<Value> {
    let inbox = client.new_inbox();
    client.publish_with(subject, Some(&inbox), &[], "");
    let first = client.next_message_on(&inbox).json();
    wait_for_link(client, other);
    ask(other, "$JS.API.INFO", Value::Null);
    let rest = delivered(other, client).into_iter().map(|message| message.json());
    [first].into_iter().chain(rest).map(|answer| answer["domain"].clone()).collect()
}

#[test]
fn each_domain_is_reached_from_the_other_by_name_only() {
    pairings(GANNET, |of_hub, of_leaf| {
        let (hub, leaf, _cable) = two_domains(of_hub, of_leaf, "");
        for (here, there, own, other) in
            [(&hub[0], &leaf[0], "hub", "edge"), (&leaf[0], &hub[0], "edge", "hub")]
        {
            let (mut near, mut far) = (here.client(), there.client());
            ask(&mut near, &format!("$JS.{other}.API.INFO"), Value::Null);
            assert_eq!(answers(&mut near, &mut far, "$JS.API.INFO"), [own]);
            assert_eq!(answers(&mut near, &mut far, &format!("$JS.{own}.API.INFO")), [own]);
            assert_eq!(answers(&mut near, &mut far, &format!("$JS.{other}.API.INFO")), [other]);
            use_jetstream(here, Some(other), other);
            assert_eq!(near.request(&format!("$KV.{other}.key"), "stray").status(), Some("503"));
            assert_eq!(info(&mut far, &format!("KV_{other}"))["state"]["last_seq"], 1);
        }
    });
}

#[test]
fn a_leaf_without_jetstream_uses_its_hubs_by_name_or_by_default() {
    pairings(GANNET, |of_hub, of_leaf| {
        let hub = hub(of_hub.server(&domain("hub")));
        let plain = leaf("P", of_leaf.server(""), hub.leaf_url(0));
        let accounts = "accounts { A { users: [{ user: a, password: a }] } }, no_auth_user: a\n";
        let defaulting = of_leaf.server(&format!("{accounts}default_js_domain {{ A: hub }}"));
        let defaulting = Plan::new("D", defaulting).remote([hub.leaf_url(0)], "account: A").start();

        ask(&mut plain[0].client(), "$JS.hub.API.INFO", Value::Null);
        use_jetstream(&plain[0], Some("hub"), "named");
        let unnamed = plain[0].client().request("$JS.API.INFO", "");
        assert!(unnamed.status() == Some("503") || !unnamed.json()["error"].is_null());
        assert_eq!(ask(&mut defaulting[0].client(), "$JS.API.INFO", Value::Null)["domain"], "hub");
        use_jetstream(&defaulting[0], None, "unnamed");
    });
}

#[test]
fn a_shared_system_account_extends_nothing() {
    let accounts = "accounts { A { jetstream: true, users: [{ user: a, password: a }] }
                               SYS { users: [{ user: sys, password: sys }] } }
                    system_account: SYS, no_auth_user: a\n";
    let builder = || gannet(&(domain("same") + accounts)).jetstream();
    let hub = hub(builder());
    let url = |user: &str| [format!("nats://{user}:{user}@{}", hub.plan.leaf_addr(0))];
    let leaf =
        Plan::new("L", builder()).remote(url("a"), "account: A").remote(url("sys"), "account: SYS").start();
    [&hub[0], &leaf[0]].iter().for_each(|server| _ = server.wait_for_log("JetStream is not extended"));
    let (mut near, mut far) = (leaf[0].client(), hub[0].client());
    wait_for_link(&mut near, &mut far);
    for subject in ["$JS.API.INFO", "$JS.same.API.INFO"] {
        assert_eq!(answers(&mut near, &mut far, subject).len(), 1);
        assert_eq!(answers(&mut far, &mut near, subject).len(), 1);
    }
    ask(&mut near, "$JS.same.API.STREAM.CREATE.S", json!({"name": "S"}));
    wait_for_link(&mut near, &mut far);
    assert_eq!(ask(&mut far, "$JS.API.INFO", Value::Null)["streams"], 0);
}
