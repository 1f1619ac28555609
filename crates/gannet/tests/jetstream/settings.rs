//! Keys of the configuration that change JetStream's subjects.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_servers_domain_is_a_second_name_for_its_api_and_its_buckets() {
    let server = builder().config("jetstream { domain: hub }").start();
    let mut js = Session(server.client());
    let bucket = json!({"name": "KV_b", "subjects": ["$KV.b.>"], "allow_direct": true});
    succeeded(js.request("$JS.hub.API.STREAM.CREATE.KV_b", bucket.to_string()).json());
    js.subscribe("traces", "traces");
    let ack = js.try_put("$JS.hub.API.$KV.b.k", &[("Nats-Trace-Dest", "traces")], "v");
    assert_eq!(ack, json!({"stream": "KV_b", "domain": "hub", "seq": 1}));
    let events = js.next_message_on("traces").json()["events"].take();
    assert_eq!([&events[1]["to"], &events[2]["stream"]], ["$KV.b.k", "KV_b"]);
    for api in ["$JS.API", "$JS.hub.API"] {
        assert_eq!(js.request(&format!("{api}.INFO"), "").json()["domain"], "hub");
        assert_eq!(js.request(&format!("{api}.DIRECT.GET.KV_b.$KV.b.k"), "").text(), "v");
    }
    for subject in ["$JS.other.API.INFO", "$JS.hub.API.DIRECT.GET.T", "$JS.hub.API.UNKNOWN"] {
        assert_eq!(js.request(subject, "").status(), Some("503"), "{subject}");
    }
}

#[test]
fn an_accounts_default_domain_gets_its_requests() {
    let config = "accounts { A { users: [{ user: a, password: pw }] } }, default_js_domain { A: hub }";
    let server = builder().config(config).start();
    let mut client = Session::login(&server, "a");
    client.subscribe("$JS.hub.>", "hub");
    for (subject, in_domain) in [
        ("$JS.API.INFO", "$JS.hub.API.INFO"),
        ("$JS.API.STREAM.INFO.S", "$JS.hub.API.STREAM.INFO.S"),
        ("$KV.bucket.key", "$JS.hub.API.$KV.bucket.key"),
    ] {
        client.publish(subject, "");
        assert_eq!(client.next_message().subject, in_domain);
    }
}

#[test]
fn js_api_reply_v2_names_the_origin_in_a_mirrors_reply_subject() {
    let server = builder().config("feature_flags { js_api_reply_v2: true }").start();
    let mut js = Session(server.client());
    js.create_stream(json!({}));
    js.fill("a");
    js.subscribe("$JS.*.API.CONSUMER.CREATE.>", "requests");
    js.subscribe("$JSC.R.>", "replies");
    let mirror = |name, mirror| json!({"name": name, "subjects": Value::Null, "mirror": mirror});
    js.create_stream(mirror("NEAR", json!({"name": "S"})));
    js.await_listing("NEAR", &["1 s.a x"]);
    assert!(js.next_message_on("replies").subject.starts_with("$JSC.R._.szMpdrwD.S.JS_MIRROR_"));

    js.create_stream(mirror("FAR", json!({"name": "T", "external": {"api": "$JS.hub.API"}})));
    let reply = js.next_message_on("requests").reply.unwrap();
    assert!(
        reply.starts_with("$JSC.R.hub.szMpdrwD.T.JS_MIRROR_") && reply.split('.').count() == 7,
        "{reply}"
    );
}
