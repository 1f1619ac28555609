//! Keys of the configuration that change JetStream's subjects.

use serde_json::{Value, json};

use crate::support::*;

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
