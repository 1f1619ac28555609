//! Streams are used from another cluster as from their own.

use gannet_testkit::certs::Authority;
use gannet_testkit::mqtt::{Hello, MqttClient, message};
use gannet_testkit::{RawClient, wait_until};
use serde_json::{Value, json};

use crate::support::*;

/// Nothing is tried twice here: what an answer says exists can be used at once, also by a new connection.
#[test]
fn a_stream_in_another_cluster_is_used_as_soon_as_it_exists() {
    // On a pool, a request could overtake the publish before it.
    let pool = "pool_size: 3, accounts: ['$G']";
    let [e, _w] = supercluster(["E", "W"].map(|name| plan(name, 2, "").cluster(pool)));
    e[0].wait_for_log("[WRN] The cluster's pool_size and accounts have no effect with JetStream");
    assert_eq!(e[0].get("/routez").json()["num_routes"], 1);
    for round in 0..20 {
        let (name, mut client) = (format!("S{round}"), e[round % 2].client());
        let config = json!({"name": name, "num_replicas": 1 + round % 2, "placement": {"cluster": "W"}});
        succeeded(api(&mut client, &format!("STREAM.CREATE.{name}"), config));
        assert_eq!(client.request(&name, "first").json()["seq"], 1);
        let consumer = json!({"stream_name": name, "config": {"name": "C", "ack_policy": "explicit"}});
        succeeded(api(&mut client, &format!("CONSUMER.CREATE.{name}.C"), consumer));
        let pulled = e[round % 2].client().request(&format!("$JS.API.CONSUMER.MSG.NEXT.{name}.C"), "");
        assert_eq!((&*pulled.subject, pulled.text()), (&*name, "first"));
        assert_eq!(client.request(pulled.reply.as_ref().unwrap(), "").status(), None);
        client.publish(&name, "second");
        let info = succeeded(api(&mut client, &format!("CONSUMER.INFO.{name}.C"), Value::Null));
        assert_eq!(json!([info["num_ack_pending"], info["num_pending"]]), json!([0, 1]));
    }
    assert_eq!(must(&e[0], "STREAM.LIST", Value::Null)["streams"].as_array().unwrap().len(), 20);
}

#[test]
fn pushes_mirrors_sources_and_backups_cross_gateways() {
    let [e, w] = supercluster([plan("E", 2, ""), plan("W", 2, "")]);
    create_stream(&w[0], json!({"num_replicas": 2, "allow_direct": true}));
    let mut client = e[0].client();
    let inbox = client.new_inbox();
    create_consumer(&e[1], json!({"deliver_subject": inbox}));
    publish(&e[1], 1..=20);
    for number in 1..=20 {
        let pushed = client.next_message_on(&inbox);
        assert_eq!((&*pushed.subject, pushed.text()), (&*format!("s.{}", number % 10), &*payload(number)));
        client.publish(pushed.reply.as_ref().unwrap(), "");
    }
    wait_until("the acks", || must(&e[0], "CONSUMER.INFO.S.C", Value::Null)["ack_floor"]["stream_seq"] == 20);

    let answered_by = |client: &mut RawClient| {
        client.request("$JS.API.DIRECT.GET.S", r#"{"seq":3}"#).header("Nats-Stream").map(str::to_owned)
    };
    assert_eq!(answered_by(&mut client).unwrap(), "S");
    let copy = |changes| create_stream(&e[0], merged(json!({"subjects": [], "num_replicas": 1}), changes));
    copy(json!({"name": "M", "mirror": {"name": "S"}, "allow_direct": true, "mirror_direct": true}));
    copy(json!({"name": "SUM", "sources": [{"name": "S"}]}));
    publish(&w[1], 21..=30);
    for name in ["M", "SUM"] {
        wait_until("the copy", || {
            must(&w[0], &format!("STREAM.INFO.{name}"), Value::Null)["state"]["messages"] == 30
        });
    }
    for (site, nearest) in [(&e, "M"), (&w, "S")] {
        let mut client = site[1].client();
        let alternates = api(&mut client, "STREAM.INFO.S", Value::Null)["alternates"].take();
        assert_eq!((alternates.as_array().unwrap().len(), &alternates[0]["name"]), (2, &json!(nearest)));
        wait_until("the nearest's answer", || answered_by(&mut client).unwrap() == nearest);
        (0..20).for_each(|_| assert_eq!(answered_by(&mut client).unwrap(), nearest));
    }

    let inbox = client.new_inbox();
    let started = succeeded(api(&mut client, "STREAM.SNAPSHOT.S", json!({"deliver_subject": inbox})));
    let chunks = client.download(&inbox);
    // One of the two is not in the cluster of the catalog's leader.
    for (site, name) in [(&e, "E"), (&w, "W")] {
        must(&site[0], "STREAM.DELETE.S", Value::Null);
        let (mut client, request) =
            (site[0].client(), json!({"config": started["config"], "state": started["state"]}));
        let opened = api(&mut client, "STREAM.RESTORE.S", request);
        succeeded(client.upload(opened, &chunks));
        wait_until_in(&e[0], "S", name, 2);
        assert_holds(&e[0], [1, 20, 30]);
    }
}

#[tokio::test]
async fn a_bucket_is_used_from_another_cluster_over_tls() {
    use futures_util::StreamExt;
    let ca = Authority::new("ca");
    let tls = format!("tls {{ {} }}", ca.server().config());
    let [e, w] = supercluster(["E", "W"].map(|name| plan(name, 1, "").gateway(&tls)));
    let connect = async |url| async_nats::jetstream::new(async_nats::connect(url).await.unwrap());
    let config = async_nats::jetstream::kv::Config { bucket: "B".into(), ..Default::default() };
    let near = connect(w[0].url()).await.create_key_value(config).await.unwrap();
    wait_until("the bucket's interest", || {
        e[0].client().request("$JS.API.DIRECT.GET.KV_B", "{}").status() != Some("503")
    });
    let far = connect(e[0].url()).await.get_key_value("B").await.unwrap();
    let mut watch = far.watch_all().await.unwrap();
    assert_eq!(far.create("key", "one".into()).await.unwrap(), 1);
    assert_eq!(near.update("key", "two".into(), 1).await.unwrap(), 2);
    assert!(far.update("key", "stale".into(), 1).await.is_err());
    assert_eq!(far.get("key").await.unwrap().unwrap(), "two");
    while watch.next().await.unwrap().unwrap().value != "two" {}
}

#[test]
fn an_accounts_limits_count_all_clusters() {
    let config = "no_auth_user: a, accounts { A { users: [{ user: a }], jetstream { max_file: 100KB, max_streams: 2 } }
        $SYS { users: [{ user: sys, password: pw }] } }";
    let [e, w] = supercluster([plan("E", 1, config), plan("W", 1, config)]);
    create_stream(&e[0], json!({"num_replicas": 1}));
    create_stream(&w[0], json!({"name": "T", "subjects": ["t"], "num_replicas": 1}));
    assert_eq!(code(&ask(&e[0], "STREAM.CREATE.U", json!({"name": "U"}))), 10027);
    succeeded(e[0].client().request("s.a", [0; 60_000]).json());
    wait_until("the refusal", || {
        must(&w[0], "STREAM.PURGE.T", Value::Null);
        w[0].client().request("t", [0; 60_000]).json()["error"]["err_code"] == 10002
    });
}

#[test]
fn an_mqtt_session_follows_its_client_to_another_cluster() {
    let config = "mqtt { listen: '127.0.0.1:-1' }";
    let [e, w] = supercluster([plan("E", 2, config), plan("W", 1, config)]);
    let mut device = MqttClient::connect(w[0].mqtt_addr(), &Hello::kept(5, "device"));
    assert_eq!(device.subscribe("t/+", 2), 2);
    let mut publisher = MqttClient::connect(e[0].mqtt_addr(), &Hello::clean(5, "publisher"));
    publisher.publish(message("t/a", "live", 1).retained());
    assert_eq!(device.receive().text(), "live");
    device.ping();
    device.disconnect();

    publisher.publish(message("t/b", "kept", 2));
    let mut device = MqttClient::connect(e[1].mqtt_addr(), &Hello::kept(5, "device"));
    assert!(device.connack.session_present);
    assert_eq!(device.receive().text(), "kept");
    let mut late = MqttClient::connect(w[0].mqtt_addr(), &Hello::clean(5, "late"));
    late.subscribe("t/#", 0);
    assert_eq!(late.receive().text(), "live");
    publisher.publish(message("t/c", "fleeting", 0));
    assert_eq!(late.receive().text(), "fleeting");
    let sessions = must(&e[0], "STREAM.INFO.$MQTT_sess", Value::Null);
    let servers = if sessions["cluster"]["name"] == "E" { 2 } else { 1 };
    assert_eq!(sessions["config"]["num_replicas"], servers);
}
