//! `/accountz` and `/accstatz`.

use gannet_testkit::jwt::{self, Key, Operator};
use gannet_testkit::{RawClient, is_overridden};
use serde_json::{Value, json};

use crate::{ACCOUNTS, assert_has, each, get, get_when, log_in, server};

pub const SHARING: &str = "accounts {
    A {
        users: [{ user: ada, password: pw-ada }], jetstream: enabled
        mappings { 'old.*': [{ destination: 'new.{{wildcard(1)}}', weight: 100% }] }
        exports: [{ stream: 'news.>', accounts: [B] }, { service: help, latency: { sampling: 50, subject: times } }]
    }
    B {
        users: [{ user: bob, password: pw-bob }]
        imports: [{ stream: { account: A, subject: 'news.>' }, prefix: a }, { service: { account: A, subject: help }, to: ask }]
    }
    $SYS { users: [{ user: admin, password: pw-admin }] }
}\n";

fn find<'a>(list: &'a Value, field: &str, wanted: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item[field] == wanted);
    found.unwrap_or_else(|| panic!("no {wanted} in {list}"))
}

#[test]
fn an_account_shows_what_it_shares() {
    let server = server(SHARING).jetstream().start();
    let _ada = log_in(&server, "ada");
    let list = get(&server, "/accountz");
    assert_eq!((&list["system_account"], list["accounts"].as_array().unwrap().len()), (&json!("$SYS"), 4));

    let a = &get(&server, "/accountz?acc=A")["account_detail"];
    let mappings = json!({ "old.*": [{ "subject": "new.{{wildcard(1)}}", "weight": 100 }] });
    assert_has(
        a,
        json!({ "jetstream_enabled": true, "client_connections": 1, "is_system": null, "mappings": mappings }),
    );
    assert_has(
        find(&a["exports"], "subject", "news.>"),
        json!({ "type": "stream", "approved_accounts": ["B"] }),
    );
    let latency = json!({ "sampling": 50, "results": "times" });
    assert_has(
        find(&a["exports"], "subject", "help"),
        json!({ "response_type": "Singleton", "service_latency": latency }),
    );

    let b = &get(&server, "/accountz?acc=B")["account_detail"];
    assert_has(b, json!({ "jetstream_enabled": false, "client_connections": 0, "complete": true }));
    let expected = json!({ "account": "A", "local_subject": "a.news.>", "invalid": false });
    assert_has(find(&b["imports"], "subject", "news.>"), expected);
    assert_has(find(&b["imports"], "subject", "help"), json!({ "local_subject": "ask", "latency": latency }));
    assert_eq!(get(&server, "/accountz?acc=$SYS")["account_detail"]["is_system"], true);
}

#[test]
fn an_accounts_traffic_outlasts_its_connections() {
    let server = server(ACCOUNTS).start();
    let [mut ada, mut amy] = ["ada", "amy"].map(|user| log_in(&server, user));
    amy.send("SUB a 1\r\nSUB * 2\r\n");
    amy.flush();
    ada.publish("a", "12345");
    ada.flush();
    let traffic = |account: &Value| {
        json!(["received", "sent"].map(|way| [&account[way]["msgs"], &account[way]["bytes"]]))
    };
    let used =
        get_when(&server, "/accstatz", |all| traffic(&all["account_statz"][0]) == json!([[1, 5], [2, 10]]));
    assert_eq!(each(&used["account_statz"], "acc"), json!(["A"]));
    assert_has(&used["account_statz"][0], json!({ "conns": 2, "total_conns": 2 }));

    drop((ada, amy));
    get_when(&server, "/accstatz", |all| all["account_statz"] == json!([]));
    let all = get(&server, "/accstatz?unused=1");
    assert_eq!(traffic(find(&all["account_statz"], "acc", "A")), json!([[1, 5], [2, 10]]));
    assert_eq!(traffic(find(&all["account_statz"], "acc", "B")), json!([[0, 0], [0, 0]]));
}

#[test]
fn operators_and_their_accounts_go_by_their_claims() {
    let (operator, account, lapsed) = (Operator::new(), Key::account(), Key::account());
    let jwts = [
        operator.account(&account, json!({ "name": "Acme", "nats": { "tags": ["eu"] } })),
        operator.account(&lapsed, json!({ "exp": jwt::now() - 5 })),
    ];
    let server = server(&operator.memory_config(&[&jwts[0], &jwts[1]])).start();
    let user = account.user(json!({ "nats": { "tags": ["team:a"] } }));
    let mut client = RawClient::open(server.addr());
    client.send(format!(
        "CONNECT {}\r\n",
        jwt::merged(user.answer(client.info()), json!({ "verbose": false }))
    ));
    client.flush();

    let varz = get(&server, "/varz");
    assert_eq!(varz["trusted_operators_claim"][0]["sub"], operator.key.id);
    assert_eq!(jwt::claims(varz["trusted_operators_jwt"][0].as_str().unwrap())["sub"], operator.key.id);
    let expected = json!({
        "authorized_user": user.key.id, "account": account.id, "issuer_key": account.id, "name_tag": "Acme", "tags": ["team:a"],
    });
    assert_has(&get(&server, "/connz?auth=1")["connections"][0], expected);
    let detail = |key: &Key| get(&server, &format!("/accountz?acc={}", key.id))["account_detail"].take();
    assert_has(
        &detail(&account),
        json!({ "name_tag": "Acme", "tags": ["eu"], "issuer_key": operator.key.id, "expired": false }),
    );
    // nats-server loads an account only when it is needed.
    assert!(is_overridden() || detail(&lapsed)["expired"] == true);
}

#[test]
fn listing_consumers_is_no_request_to_the_api() {
    let server = server(SHARING).jetstream().start();
    let mut ada = log_in(&server, "ada");
    for (stream, consumer) in [("S", "D"), ("S", "C"), ("T", "E")] {
        ada.request(&format!("$JS.API.STREAM.CREATE.{stream}"), json!({ "name": stream }).to_string());
        let request = json!({ "stream_name": stream, "config": { "durable_name": consumer } });
        ada.request(&format!("$JS.API.CONSUMER.CREATE.{stream}.{consumer}"), request.to_string());
    }
    ada.request("S", "x");
    let before = get(&server, "/jsz")["api"]["total"].take();
    for (query, has_config) in [("", false), ("&config=1", true)] {
        let jsz = get(&server, &format!("/jsz?acc=A&consumers=1{query}"));
        let consumers =
            |stream| &find(&jsz["account_details"][0]["stream_detail"], "name", stream)["consumer_detail"];
        assert_eq!(each(consumers("S"), "num_pending"), json!([1, 1]));
        assert_eq!(find(consumers("T"), "name", "E")["config"].is_object(), has_config);
    }
    assert_eq!(get(&server, "/jsz")["api"]["total"], before);
}

#[test]
fn an_accounts_reserved_storage_is_its_limit() {
    let server =
        server(&SHARING.replace("jetstream: enabled", "jetstream { max_file: 5000 }")).jetstream().start();
    let limits = json!({ "reserved_storage": 5000, "reserved_memory": u64::MAX });
    assert_has(&get(&server, "/jsz?acc=A")["account_details"][0], limits);
}
